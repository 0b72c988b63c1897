"""The extended Kalman filter's state layout and its update step.

The state is the drone, the sensors' errors, then four values per gate. Attitude is stored
separately as a quaternion; its three state entries are a small rotation in world axes.
"""

import math

import numpy as np

from holeshot.policies.gates.vectors import (
    compiled,
    compiled_helper,
    compose_rotations,
    get_quaternion,
    get_vector,
    rotation_from_vector,
    set_quaternion,
)

POSITION = 0
VELOCITY = 3
ATTITUDE = 6
HEADING = ATTITUDE + 2
GYRO_BIAS = 9
ACCEL_BIAS = 12
GYRO_SCALE = 15  # relative error of each axis
ACCEL_SCALE = 18  # relative error along the thrust axis
ODOMETRY_POSITION = 19  # the integral of the odometry's position increments, in map axes
VELOCITY_BIAS = 22  # of the odometry, in map axes
ODOMETRY_YAW = 25  # rotation from the axes of the odometry's position and velocity to the map's
HEADING_ERROR = 26  # additional rotation of the odometry's attitude, as from a compass error
MOUNTING = 27  # the camera's rotation from its declared mounting, in body axes
CAMERA_DELAY = 30  # seconds from the middle image row's exposure to `captured_s`
FRAME_JITTER = 31  # this frame's additional delay
READOUT = 32  # seconds from the top row's exposure to the bottom row's
FOCAL_SCALE = 33  # relative error of the focal length
RANGE_BIAS = 34  # logarithm of the range scale error, from the gate size or the detector
GATES = 35  # x, y, z and yaw of each gate follow


def create_initial_sigmas() -> np.ndarray:
    """Return the prior standard deviations for a drone at rest in a known pose."""
    sigmas = np.zeros(GATES)
    sigmas[:ODOMETRY_POSITION] = np.repeat(
        [0.01, 0.03, 0.005, 0.012, 0.12, 0.007, 0.007], [3, 3, 3, 3, 3, 3, 1]
    )
    sigmas[MOUNTING:CAMERA_DELAY] = 0.015
    sigmas[CAMERA_DELAY] = 0.015
    sigmas[READOUT] = 0.008
    sigmas[FOCAL_SCALE] = 0.012
    sigmas[RANGE_BIAS] = 0.05
    return sigmas


@compiled_helper
def update_covariance(
    covariance: np.ndarray, rows: np.ndarray, correction: np.ndarray, bias_fraction: float
) -> tuple[float, float]:
    """Apply each row as a scalar update, and write the state change to `correction`.

    A row is a Jacobian and then the innovation, scaled to unit noise variance. `bias_fraction` of
    that variance is correlated between updates. Returns chi squared and
    the log determinant of the innovation covariance.
    """
    size = len(covariance)
    chi_squared = 0.0
    log_determinant = 0.0
    gain = np.empty(size)
    for i in range(size):
        correction[i] = 0.0
    for index in range(len(rows)):
        innovation = rows[index, size]
        variance = 1.0
        for i in range(size):
            gain[i] = 0.0
        for i in range(size):
            slope = rows[index, i]
            if slope != 0:
                innovation -= slope * correction[i]
                for k in range(size):
                    gain[k] += slope * covariance[i, k]
        for i in range(size):
            variance += rows[index, i] * gain[i]
        # Averaging cannot remove a bias, so the gain falls to 0 near the bias's variance.
        bias_ratio = bias_fraction / (variance - 1 + 1e-9)
        inflated_variance = variance + 10 * bias_ratio * bias_ratio
        for i in range(size):
            factor = gain[i] / inflated_variance
            correction[i] += factor * innovation
            for k in range(size):
                covariance[i, k] -= factor * gain[k]
        chi_squared += innovation * innovation / variance
        log_determinant += math.log(variance)
    return chi_squared, log_determinant


@compiled
def update_filter(
    state: np.ndarray,
    covariance: np.ndarray,
    attitude: np.ndarray,
    rows: np.ndarray,
    bias_fraction: float,
) -> None:
    """Update `state`, `covariance` and `attitude` with `rows`; see `update_covariance`."""
    correction = np.empty(len(state))
    update_covariance(covariance, rows, correction, bias_fraction)
    for i in range(len(state)):
        state[i] += correction[i]
    rotation = rotation_from_vector(get_vector(correction, ATTITUDE))
    set_quaternion(attitude, compose_rotations(rotation, get_quaternion(attitude)))


@compiled_helper
def reset_variance(covariance: np.ndarray, index: int, variance: float) -> None:
    """Make one state entry independent of all others."""
    for k in range(len(covariance)):
        covariance[index, k] = covariance[k, index] = 0.0
    covariance[index, index] = variance


@compiled_helper
def propagate_dependency(covariance: np.ndarray, target: int, source: int, slope: float) -> None:
    """Update `covariance` for the transition state[target] += slope * state[source]."""
    for k in range(len(covariance)):
        covariance[target, k] += slope * covariance[source, k]
    for k in range(len(covariance)):
        covariance[k, target] += slope * covariance[k, source]
