"""Geometric tracking controller, acting on the state predicted for when a command takes effect."""

import math

import numpy as np

from holeshot.policies.gates.control.system_identification import (
    THRUST_SCALE,
    UNMODELLED,
    get_delay_s,
    get_drag_per_s,
)
from holeshot.policies.gates.vectors import (
    UP,
    Motion,
    State,
    add_scaled,
    clamp_norm,
    compiled,
    compiled_helper,
    cross,
    get_vector,
    invert_quaternion,
    norm,
    normalize,
    rotate_vector,
    scale_vector,
    set_vector,
    subtract,
)
from holeshot.protocol.units import GRAVITY_MPS2, Vector

# Bandwidth of each loop relative to the next inner one; the innermost is 1 / delay.
_TILT_GAIN_RATIO = 0.75
_VELOCITY_GAIN_RATIO = 0.42
_POSITION_GAIN_RATIO = 0.4
_MAX_TILT_GAIN_PER_S = 16.0
_MAX_YAW_GAIN_PER_S = 7.0
_MAX_FORCE_MPS2 = 70.0


@compiled
def compute_rates(
    vehicle_model: np.ndarray, predicted: State, setpoint: Motion, camera_direction: Vector
) -> tuple[float, Vector, float]:
    """Track `setpoint` and yaw towards `camera_direction`.

    Returns the thrust from 0 to 1, the body rates, and the attitude loop's gain in 1/s.
    """
    model = vehicle_model[0]
    position, velocity, attitude, _ = predicted
    max_thrust_mps2 = model["max_thrust_mps2"] * model["parameters"][THRUST_SCALE]
    max_rates_radps = model["max_rates_radps"]
    tilt_gain = min(
        _MAX_TILT_GAIN_PER_S, _TILT_GAIN_RATIO / (get_delay_s(model) + model["hold_s"] + 0.005)
    )
    velocity_gain = tilt_gain * _VELOCITY_GAIN_RATIO
    position_error = clamp_norm(subtract(setpoint[0], position), 1.0)
    velocity_error = add_scaled(
        subtract(setpoint[1], velocity), velocity_gain * _POSITION_GAIN_RATIO, position_error
    )
    force = subtract(
        add_scaled(setpoint[2], GRAVITY_MPS2, UP), get_vector(model["parameters"], UNMODELLED)
    )
    drag = get_drag_per_s(model, norm(force), norm(velocity))
    force = _saturate_force(
        add_scaled(add_scaled(force, drag, velocity), velocity_gain, velocity_error),
        min(max_thrust_mps2, _MAX_FORCE_MPS2),
    )
    body_from_world = invert_quaternion(attitude)
    up = rotate_vector(body_from_world, normalize(force))
    tilt_sine = math.sqrt(up[0] * up[0] + up[1] * up[1] + 1e-12)
    jerk = rotate_vector(body_from_world, add_scaled(setpoint[3], drag, setpoint[2]))
    tilt_rate = add_scaled(
        scale_vector(tilt_gain * math.atan2(tilt_sine, up[2]) / tilt_sine, up),
        1 / max(norm(force), 4.0),
        jerk,
    )
    roll, pitch, _ = clamp_norm(cross(UP, tilt_rate), min(max_rates_radps[0], max_rates_radps[1]))
    line_of_sight = rotate_vector(body_from_world, normalize(camera_direction))
    horizontal_square = 1 - line_of_sight[2] * line_of_sight[2]
    # Feedforward: roll and pitch move a target above or below the x axis sideways in the image.
    yaw = (
        line_of_sight[2]
        * (roll * line_of_sight[0] + pitch * line_of_sight[1])
        / max(horizontal_square, 0.3)
    )
    yaw += (
        min(_MAX_YAW_GAIN_PER_S, tilt_gain / 2)
        * math.atan2(line_of_sight[1], line_of_sight[0])
        * min(4 * horizontal_square, 1.0)
    )
    yaw = min(max(yaw, -max_rates_radps[2]), max_rates_radps[2])
    thrust = min(max(norm(force) * up[2], 1.0) / max_thrust_mps2, 1.0)
    set_vector(model["commanded_radps"], 0, (roll, pitch, yaw))
    model["commanded_mps2"] = thrust * model["max_thrust_mps2"]
    return thrust, (roll, pitch, yaw), tilt_gain


@compiled_helper
def _saturate_force(force: Vector, max_thrust_mps2: float) -> Vector:
    """Return the nearest feasible force, giving priority to the vertical component."""
    # A negative minimum allows a tilt over 90 degrees.
    min_vertical = 0.5 - 0.25 * min(math.hypot(force[0], force[1]), max_thrust_mps2)
    vertical = min(max(force[2], min_vertical), 0.95 * max_thrust_mps2)
    x, y, _ = clamp_norm(
        (force[0], force[1], 0.0),
        math.sqrt((max_thrust_mps2 - vertical) * (max_thrust_mps2 + vertical)),
    )
    return x, y, vertical
