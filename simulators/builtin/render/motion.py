"""The camera's motion during one image: its exposure, and the readout of a rolling shutter."""

import math

import numpy as np

from holeshot.protocol.rotations import dot, rotate_vector
from holeshot.simulators.builtin.render.faces import SAMPLES
from holeshot.simulators.compiled import compiled, get_vector, store


@compiled
def compute_camera_motion(
    position_m: np.ndarray,
    world_from_camera: np.ndarray,
    velocity_mps: np.ndarray,
    rates_radps: np.ndarray,
    exposure_s: float,
    readout_s: float,
    row_count: int,
) -> tuple[tuple[np.ndarray, np.ndarray, float, tuple[float, float]], np.ndarray]:
    """Return the last four arguments of `prepare_faces`, and the `row_motion` of `draw_faces`.

    `velocity_mps` is in world axes, and `rates_radps` in camera axes.
    """
    origins = np.empty((SAMPLES, 3))
    axes = np.empty((SAMPLES, 3, 3))
    rates = get_vector(rates_radps, 0)
    velocity = get_vector(velocity_mps, 0)
    speed_radps = max(math.sqrt(dot(rates, rates)), 1e-12)
    for sample in range(SAMPLES):
        time_s = ((sample + 0.5) / SAMPLES - 0.5) * exposure_s
        half_angle_rad = speed_radps * time_s / 2
        scale = -math.sin(half_angle_rad) / speed_radps
        rotation = rates[0] * scale, rates[1] * scale, rates[2] * scale, math.cos(half_angle_rad)
        for axis in range(3):
            origins[sample, axis] = position_m[axis] + velocity[axis] * time_s
            column = rotate_vector(rotation, get_vector(world_from_camera[axis], 0))
            store(axes[sample, :, axis], 0, column)
    row_motion = np.empty((2, 3), np.float32)
    for axis in range(3):
        row_motion[0, axis] = rates[axis] * readout_s / row_count
        camera_axis = get_vector(world_from_camera[:, axis], 0)
        row_motion[1, axis] = dot(velocity, camera_axis) * readout_s / row_count
    rotation_rad = speed_radps * exposure_s * (SAMPLES - 1) / SAMPLES
    readout_motion = speed_radps * readout_s / 2, math.sqrt(dot(velocity, velocity)) * readout_s / 2
    return (origins, axes, rotation_rad, readout_motion), row_motion
