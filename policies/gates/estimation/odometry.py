"""Validation of odometry, and its use as a measurement whose errors are estimated."""

import math

import numpy as np

from holeshot.policies.gates.estimation.kalman import (
    ATTITUDE,
    HEADING,
    HEADING_ERROR,
    ODOMETRY_POSITION,
    ODOMETRY_YAW,
    POSITION,
    VELOCITY,
    VELOCITY_BIAS,
    propagate_dependency,
)
from holeshot.policies.gates.vectors import (
    State,
    add,
    compiled,
    compiled_helper,
    compose_rotations,
    get_quaternion,
    get_rotation_vector,
    get_vector,
    invert_quaternion,
    norm,
    rotate_vector,
    rotation_from_vector,
    set_vector,
    subtract,
)
from holeshot.protocol import Odometry, Vehicle
from holeshot.protocol.units import GRAVITY_MPS2, Vector

# Discontinuities beyond the vehicle's dynamics that count as a fault.
_JUMP_M = 0.4
_JUMP_MPS = 3.0
_JUMP_RAD = 0.35
# White noise of each value.
_POSITION_SIGMA_M = 0.02
_VELOCITY_SIGMA_MPS = 0.05
_ATTITUDE_SIGMA_RAD = 0.005
# Random walks in one second, as large as those of GPS with a compass.
_POSITION_WALK_M = 0.15
_VELOCITY_WALK_MPS = 0.1
_YAW_WALK_RAD = 0.02
_HEADING_WALK_RAD = 0.05
# The walks end here, or a long wait with no gate in view would make the gates' priors useless.
_MAX_SIGMA_M = 1.0
_MAX_YAW_SIGMA_RAD = 0.15


def validate_odometry(odometry: Odometry | None) -> State | None:
    """Return the odometry as floats with a unit quaternion, or None if it is invalid."""
    if odometry is None:
        return None
    x, y, z = map(float, odometry.position_m)
    u, v, w = map(float, odometry.velocity_mps)
    i, j, k, s = map(float, odometry.world_from_body)
    p, q, r = map(float, odometry.rates_radps)
    magnitude = math.hypot(i, j, k, s)
    is_bounded = math.hypot(x, y, z) < 1e8 and math.hypot(u, v, w, p, q, r) < 1e3
    if not (is_bounded and 0.5 < magnitude < 2):
        return None
    attitude = i / magnitude, j / magnitude, k / magnitude, s / magnitude
    return (x, y, z), (u, v, w), attitude, (p, q, r)


def get_body_rotation(previous: State, current: State) -> Vector:
    """Return the rotation vector from one attitude to the next, in body axes."""
    return get_rotation_vector(compose_rotations(invert_quaternion(previous[2]), current[2]))


def describe_jump(previous: State, current: State, dt_s: float, vehicle: Vehicle) -> str | None:
    """Return a description of a change that `vehicle` cannot make in `dt_s`, or None."""
    max_change_mps = (vehicle.max_thrust_mps2 + GRAVITY_MPS2) * dt_s
    expected_m = [
        position + (before + after) * dt_s / 2
        for position, before, after in zip(previous[0], previous[1], current[1], strict=True)
    ]
    if (jump_m := math.dist(expected_m, current[0])) > _JUMP_M + max_change_mps * dt_s / 4:
        return f"odometry jumped by {jump_m:.3g} m"
    if (jump_mps := math.dist(previous[1], current[1])) > _JUMP_MPS + max_change_mps:
        return f"odometry's velocity jumped by {jump_mps:.3g} m/s"
    max_rate = max(math.hypot(*previous[3]), math.hypot(*current[3]), 3.0)
    jump_rad = math.hypot(*get_body_rotation(previous, current))
    if jump_rad > _JUMP_RAD + 2 * max_rate * dt_s:
        return f"odometry turned by {math.degrees(jump_rad):.0f} degrees at once"
    return None


def align_odometry(
    state: np.ndarray, covariance: np.ndarray, attitude: np.ndarray, odometry: State
) -> None:
    """Align the odometry's origin and yaw with the estimate, after a gap or a jump."""
    i, j, k, w = attitude.tolist()
    _, _, z, w = compose_rotations((i, j, k, w), invert_quaternion(odometry[2]))
    state[ODOMETRY_YAW] = 2 * math.atan2(z, w) - state[HEADING_ERROR]
    covariance[ODOMETRY_YAW, ODOMETRY_YAW] += 0.05**2
    state[ODOMETRY_POSITION:VELOCITY_BIAS] = state[POSITION:VELOCITY]
    for index in range(ODOMETRY_POSITION, VELOCITY_BIAS):
        covariance[index, index] += 10.0**2


@compiled_helper
def _add_random_walk(
    covariance: np.ndarray, index: int, walk: float, max_sigma: float, dt_s: float
) -> None:
    is_saturated = covariance[index, index] > max_sigma * max_sigma
    covariance[index, index] += walk * walk * dt_s * (0.01 if is_saturated else 1.0)


@compiled
def linearize_odometry(
    state: np.ndarray,
    covariance: np.ndarray,
    attitude: np.ndarray,
    odometry: State,
    previous_m: Vector,
    dt_s: float,
) -> np.ndarray:
    """Propagate the odometry's error states, and return its nine rows for `update_filter`."""
    map_from_odometry = rotation_from_vector((0.0, 0.0, state[ODOMETRY_YAW]))
    step = rotate_vector(map_from_odometry, subtract(odometry[0], previous_m))
    position = add(get_vector(state, ODOMETRY_POSITION), step)
    set_vector(state, ODOMETRY_POSITION, position)
    propagate_dependency(covariance, ODOMETRY_POSITION, ODOMETRY_YAW, -step[1])
    propagate_dependency(covariance, ODOMETRY_POSITION + 1, ODOMETRY_YAW, step[0])
    _add_random_walk(covariance, ODOMETRY_YAW, _YAW_WALK_RAD, _MAX_YAW_SIGMA_RAD, dt_s)
    _add_random_walk(covariance, HEADING_ERROR, _HEADING_WALK_RAD, _MAX_YAW_SIGMA_RAD, dt_s)
    velocity = rotate_vector(map_from_odometry, odometry[1])
    heading = rotation_from_vector((0.0, 0.0, state[ODOMETRY_YAW] + state[HEADING_ERROR]))
    measured_attitude = compose_rotations(heading, odometry[2])
    rotation = get_rotation_vector(
        compose_rotations(measured_attitude, invert_quaternion(get_quaternion(attitude)))
    )
    scale_walk_mps = 0.01 * norm(velocity)
    size = len(state)
    rows = np.zeros((9, size + 1))
    for i in range(3):
        _add_random_walk(covariance, ODOMETRY_POSITION + i, _POSITION_WALK_M, _MAX_SIGMA_M, dt_s)
        covariance[VELOCITY_BIAS + i, VELOCITY_BIAS + i] += (
            _VELOCITY_WALK_MPS**2 + scale_walk_mps * scale_walk_mps
        ) * dt_s
        rows[i, POSITION + i] = 1 / _POSITION_SIGMA_M
        rows[i, ODOMETRY_POSITION + i] = -1 / _POSITION_SIGMA_M
        rows[i, size] = (position[i] - state[POSITION + i]) / _POSITION_SIGMA_M
        residual_mps = velocity[i] - state[VELOCITY_BIAS + i] - state[VELOCITY + i]
        rows[VELOCITY + i, VELOCITY + i] = 1 / _VELOCITY_SIGMA_MPS
        rows[VELOCITY + i, VELOCITY_BIAS + i] = 1 / _VELOCITY_SIGMA_MPS
        rows[VELOCITY + i, size] = residual_mps / _VELOCITY_SIGMA_MPS
        rows[ATTITUDE + i, ATTITUDE + i] = 1 / _ATTITUDE_SIGMA_RAD
        rows[ATTITUDE + i, size] = rotation[i] / _ATTITUDE_SIGMA_RAD
        # A residual over four sigmas is attributed to the IMU, which may be slow or mistimed.
        excess = residual_mps * residual_mps - 16 * _VELOCITY_SIGMA_MPS**2
        covariance[VELOCITY + i, VELOCITY + i] += max(excess, 0.0)
        excess = rotation[i] * rotation[i] - 16 * _ATTITUDE_SIGMA_RAD**2
        covariance[ATTITUDE + i, ATTITUDE + i] += max(excess, 0.0)
    rows[VELOCITY, ODOMETRY_YAW] = velocity[1] / _VELOCITY_SIGMA_MPS
    rows[VELOCITY + 1, ODOMETRY_YAW] = -velocity[0] / _VELOCITY_SIGMA_MPS
    rows[HEADING, ODOMETRY_YAW] = rows[HEADING, HEADING_ERROR] = -1 / _ATTITUDE_SIGMA_RAD
    return rows
