"""The filter's measurement model for a gate's pose, including the camera's calibration errors."""

import math
from typing import NamedTuple

import numpy as np

from holeshot.policies.gates.estimation.kalman import (
    ATTITUDE,
    CAMERA_DELAY,
    FOCAL_SCALE,
    FRAME_JITTER,
    GATES,
    HEADING,
    MOUNTING,
    POSITION,
    RANGE_BIAS,
    READOUT,
    VELOCITY,
)
from holeshot.policies.gates.vectors import (
    UP,
    add_scaled,
    compiled,
    compiled_helper,
    cross,
    dot,
    get_vector,
    invert_quaternion,
    multiply_matrix,
    norm,
    normalize,
    rotate_vector,
    scale_vector,
    set_vector,
    subtract,
)
from holeshot.protocol.units import Quaternion, Vector

# A gate of width 1, in the body axes at the frame's `captured_s`.
MEASUREMENT = np.dtype(
    [
        ("is_valid", bool),
        ("centre", float, 3),
        ("covariance", float, (3, 3)),  # of the centre
        ("normal", float, 3),
        ("normal_sigma_rad", float),
        ("focal_gradient", float, 3),  # of the ray to the centre, by FOCAL_SCALE
        ("row_offset", float),  # above the middle image row, in image heights
        ("delay_s", float),  # the camera delay that has been compensated
        ("rates_radps", float, 3),  # at the exposure
    ],
    align=True,
)
BIAS_FRACTION = 0.08  # of a measurement's variance that is correlated between frames


class Exposure(NamedTuple):
    delay_s: float  # before the frame's `captured_s`
    body_from_exposure: Quaternion
    rates_radps: Vector


@compiled
def fill_measurement(
    measurements: np.ndarray,
    detection_index: int,
    fit_index: int,
    body_from_camera: np.ndarray,
    is_fisheye: bool,
    centre: np.ndarray,
    covariance: np.ndarray,
    normal: np.ndarray,
    normal_sigma_rad: float,
) -> None:
    """Convert a pose from camera axes, and store it in `measurements`."""
    measurement = measurements[detection_index, fit_index]
    measurement["is_valid"] = True
    measurement["normal_sigma_rad"] = normal_sigma_rad
    set_vector(measurement["centre"], 0, multiply_matrix(body_from_camera, get_vector(centre, 0)))
    set_vector(measurement["normal"], 0, multiply_matrix(body_from_camera, get_vector(normal, 0)))
    x, y, z = normalize(get_vector(centre, 0))
    sine = math.sqrt(x * x + y * y + 1e-12)
    scale = math.atan2(sine, z) / sine if is_fisheye else z
    gradient = scale_vector(scale, (x * z, y * z, -sine * sine))
    set_vector(measurement["focal_gradient"], 0, multiply_matrix(body_from_camera, gradient))
    for i in range(3):
        row = multiply_matrix(covariance, get_vector(body_from_camera[i], 0))
        set_vector(measurement["covariance"][i], 0, multiply_matrix(body_from_camera, row))


@compiled_helper
def get_gate_offset(state: np.ndarray, slot: int) -> Vector:
    """Return the vector to the gate from where the drone was at the exposure."""
    offset = subtract(get_vector(state, GATES + 4 * slot), get_vector(state, POSITION))
    return add_scaled(offset, state[CAMERA_DELAY], get_vector(state, VELOCITY))


@compiled_helper
def linearize_measurement(
    state: np.ndarray,
    q: Quaternion,
    measurement: np.void,
    slot: int,
    record: np.void,
    linearization_m: Vector,
    rows: np.ndarray,
) -> None:
    """Fill `rows` with four unit-variance measurements: the Jacobian, then the innovation.

    They are two bearings, log range and yaw, linearized at the drone-to-gate vector
    `linearization_m`. In Cartesian coordinates, bearing noise would bias the range low.
    """
    size = len(state)
    gate = GATES + 4 * slot
    body_from_world = invert_quaternion(q)
    centre = get_vector(measurement["centre"], 0)
    range_in_sizes = norm(centre)
    ray = rotate_vector(q, normalize(centre))
    direction = normalize(linearization_m)
    distance = norm(linearization_m)
    lateral = normalize(cross(UP, direction))
    deviation = subtract(get_gate_offset(state, slot), linearization_m)
    rates = rotate_vector(q, get_vector(measurement["rates_radps"], 0))
    focal_gradient = rotate_vector(q, get_vector(measurement["focal_gradient"], 0))
    row_delay_s = state[FRAME_JITTER] + state[READOUT] * measurement["row_offset"]
    delay_error_s = state[CAMERA_DELAY] - measurement["delay_s"]
    for i in range(4):
        for k in range(size + 1):
            rows[i, k] = 0.0
    for i in range(3):
        is_range = i == 2
        axis = (lateral, cross(direction, lateral), direction)[i]
        error_axis = ray if is_range else normalize(add_scaled(axis, -dot(axis, ray), ray))
        body_axis = rotate_vector(body_from_world, error_axis)
        variance = dot(body_axis, multiply_matrix(measurement["covariance"], body_axis))
        min_sigma = 0.04 + 0.006 * range_in_sizes if is_range else 0.005 + 0.02 / range_in_sizes
        weight = _compute_weight(variance / (range_in_sizes * range_in_sizes), min_sigma)
        attitude_gradient = cross(axis, direction)
        mounting_gradient = rotate_vector(body_from_world, attitude_gradient)
        rotation_rate = -dot(rates, attitude_gradient)
        delay_slope = rotation_rate + dot(axis, get_vector(state, VELOCITY)) / distance
        focal_slope = -1.0 if is_range else dot(axis, focal_gradient)
        predicted = dot(axis, deviation) / distance + focal_slope * state[FOCAL_SCALE]
        predicted += dot(mounting_gradient, get_vector(state, MOUNTING))
        predicted += delay_slope * row_delay_s + rotation_rate * delay_error_s
        if is_range:
            measured = math.log(range_in_sizes * record["size_m"] / distance) - state[RANGE_BIAS]
            rows[i, RANGE_BIAS] = weight
        else:
            measured = dot(axis, ray)
        rows[i, size] = weight * (measured - predicted)
        rows[i, CAMERA_DELAY] = rows[i, FRAME_JITTER] = weight * delay_slope
        rows[i, READOUT] = weight * delay_slope * measurement["row_offset"]
        rows[i, FOCAL_SCALE] = weight * focal_slope
        for k in range(3):
            rows[i, gate + k] = weight / distance * axis[k]
            rows[i, POSITION + k] = -weight / distance * axis[k]
            rows[i, ATTITUDE + k] = weight * attitude_gradient[k]
            rows[i, MOUNTING + k] = weight * mounting_gradient[k]
    normal = rotate_vector(q, get_vector(measurement["normal"], 0))
    # The normal of a horizontal gate does not depend on its yaw.
    sigma_rad = measurement["normal_sigma_rad"]
    weight = _compute_weight(sigma_rad * sigma_rad, 0.12) * math.cos(record["pitch_rad"])
    yaw_error = math.atan2(normal[1], normal[0]) - state[gate + 3]
    yaw_error -= math.pi * math.floor(yaw_error / math.pi + 0.5)  # both faces look the same
    weight /= max(1.0, abs(yaw_error * weight) / 3)  # Huber weight: the pose may be mirrored
    rows[3, gate + 3] = weight
    rows[3, HEADING] = -weight
    rows[3, size] = weight * yaw_error


@compiled_helper
def _compute_weight(variance: float, min_sigma: float) -> float:
    """Return 1 / sigma, with `variance` doubled because detectors underestimate it."""
    return 1 / math.sqrt(2 * variance + min_sigma * min_sigma)
