"""In-flight identification of the vehicle's thrust, drag, unmodelled forces and delay."""

import math

import numpy as np

from holeshot.policies.gates.estimation.kalman import update_covariance
from holeshot.policies.gates.vectors import (
    UP,
    ZERO,
    State,
    add,
    add_scaled,
    clamp_norm,
    compiled,
    compiled_helper,
    compose_rotations,
    dot,
    get_vector,
    norm,
    rotate_vector,
    rotation_from_vector,
    scale_vector,
    set_vector,
    subtract,
)
from holeshot.protocol import Hello
from holeshot.protocol.units import GRAVITY_MPS2, Vector

# The force model's parameters, which a Kalman filter estimates.
THRUST_SCALE = 0  # true thrust over commanded
ROTOR_DRAG = 1  # deceleration per m/s at hover thrust
BODY_DRAG = 2  # deceleration per (m/s)^2
UNMODELLED = 3  # acceleration in world axes, such as from wind
_INITIAL_SIGMAS = np.array([0.12, 0.15, 0.006, 0.3, 0.3, 0.3])
_RANDOM_WALKS = np.array([0.01, 0.01, 3e-4, 1.0, 1.0, 1.0])  # in one second
_LOWER_BOUNDS = np.array([0.5, 0.0, 0.0, -6.0, -6.0, -6.0])
_UPPER_BOUNDS = np.array([1.6, 10.0, 0.1, 6.0, 6.0, 6.0])
_PARAMETER_COUNT = len(_INITIAL_SIGMAS)
_UNMODELLED_DECAY_PER_S = 0.5

VEHICLE_MODEL = np.dtype(
    [
        # From the Hello.
        ("max_thrust_mps2", float),
        ("max_rates_radps", float, 3),
        ("lag_s", float),
        ("nominal_delay_s", float),  # from the state's time until a command takes effect
        ("min_delay_s", float),
        ("hold_s", float),  # half a frame period
        # Estimated.
        ("parameters", float, _PARAMETER_COUNT),
        ("covariance", float, (_PARAMETER_COUNT, _PARAMETER_COUNT)),
        ("angle_error_rad", float, 3),  # integral of commanded minus actual rates
        ("filtered_rates_radps", float, 3),  # high-passed like `angle_error_rad`
        ("error_rate_sum", float),
        ("rate_square_sum", float),
        ("settled_s", float),  # since the high-pass filters were reset
        # At the previous frame.
        ("commanded_mps2", float),
        ("commanded_radps", float, 3),
        ("pending_radps", float, 3),  # mean of the commands that have not yet taken effect
        ("thrust_mps2", float),  # `commanded_mps2` after the delay
        ("velocity_mps", float, 3),
        ("rates_radps", float, 3),
        ("up", float, 3),
    ]
)
_COMPUTE_TIME_S = 0.004
_PRIOR_WEIGHT = 0.1  # of the nominal delay, in (rad/s)^2 s
# Feedback and fallback controls bias the estimate low, which raises the gain until it oscillates.
_MIN_DELAY_FRACTION = 0.7
MAX_STEP_S = 0.2  # after a longer gap, the last command is assumed not to have been applied


def create_vehicle_model(hello: Hello) -> np.ndarray:
    vehicle = hello.vehicle
    model = np.zeros(1, VEHICLE_MODEL)
    link_s = 0.0 if hello.lockstep else hello.round_trip_s + _COMPUTE_TIME_S
    nominal_delay_s = vehicle.response_s + link_s
    model["max_thrust_mps2"] = vehicle.max_thrust_mps2
    model["max_rates_radps"] = vehicle.max_rates_radps
    model["lag_s"] = vehicle.response_s
    model["nominal_delay_s"] = nominal_delay_s
    model["min_delay_s"] = max(0.01 + link_s, _MIN_DELAY_FRACTION * nominal_delay_s)
    model["settled_s"] = math.inf
    model["hold_s"] = 0.5 / hello.fps
    model["parameters"][0, :UNMODELLED] = 1.0, vehicle.drag_per_s, vehicle.body_drag_per_m
    model["covariance"] = np.diag(_INITIAL_SIGMAS**2)
    model["commanded_mps2"] = model["thrust_mps2"] = GRAVITY_MPS2
    return model


@compiled_helper
def get_drag_per_s(model: np.void, thrust_mps2: float, speed_mps: float) -> float:
    """Return the deceleration per m/s. Rotor drag is proportional to rotor speed."""
    rotor_speed = math.sqrt(max(thrust_mps2, 0.0) / GRAVITY_MPS2)
    parameters = model["parameters"]
    return parameters[ROTOR_DRAG] * rotor_speed + parameters[BODY_DRAG] * speed_mps


@compiled_helper
def get_delay_s(model: np.void) -> float:
    weighted_sum = model["error_rate_sum"] + _PRIOR_WEIGHT * model["nominal_delay_s"]
    estimate_s = weighted_sum / (model["rate_square_sum"] + _PRIOR_WEIGHT)
    return max(min(estimate_s, 0.25), model["min_delay_s"])


@compiled
def predict_state(
    vehicle_model: np.ndarray, state: State, correction_mps: Vector, dt_s: float
) -> tuple[State, Vector, float, bool]:
    """Update the model, and predict the state at which the next command takes effect.

    `correction_mps` is the part of the velocity's change that is a correction of the estimate.
    Returns that state, its acceleration, the lead time in seconds, and whether the drone responds
    to commands (it does not on the ground or under a pilot).
    """
    model = vehicle_model[0]
    parameters = model["parameters"]
    position, velocity, attitude, rates = state
    up = rotate_vector(attitude, UP)
    is_responding = dt_s < MAX_STEP_S + 4 * model["hold_s"] and (
        dt_s == 0 or _update_delay_estimate(model, rates, dt_s)
    )
    delay_s = get_delay_s(model)
    lead_s = delay_s + model["hold_s"]
    lag_s = min(0.7 * model["lag_s"], lead_s)
    if not is_responding:
        _reset_transients(model, up)
    if is_responding and dt_s > 0:
        previous_mps2 = model["thrust_mps2"]
        fraction = 1 - math.exp(-dt_s / delay_s)
        model["thrust_mps2"] += fraction * (model["commanded_mps2"] - previous_mps2)
        thrust = add_scaled(
            scale_vector(previous_mps2 / 2, get_vector(model["up"], 0)),
            model["thrust_mps2"] / 2,
            up,
        )
        _update_force_model(model, subtract(velocity, correction_mps), thrust, dt_s)
        pending = get_vector(model["pending_radps"], 0)
        change = subtract(get_vector(model["commanded_radps"], 0), pending)
        fraction = min(2 * dt_s / (lead_s - lag_s + dt_s), 1.0)
        set_vector(model["pending_radps"], 0, add_scaled(pending, fraction, change))
    else:
        set_vector(model["commanded_radps"], 0, rates)
        set_vector(model["pending_radps"], 0, rates)
    set_vector(model["velocity_mps"], 0, velocity)
    set_vector(model["rates_radps"], 0, rates)
    set_vector(model["up"], 0, up)
    thrust_mps2 = model["thrust_mps2"] * parameters[THRUST_SCALE]
    acceleration = add_scaled(get_vector(parameters, UNMODELLED), -GRAVITY_MPS2, UP)
    acceleration = add_scaled(acceleration, thrust_mps2, up)
    drag_per_s = get_drag_per_s(model, thrust_mps2, norm(velocity))
    acceleration = add_scaled(acceleration, -drag_per_s, velocity)
    pending = get_vector(model["pending_radps"], 0)
    rotation = add_scaled(scale_vector(lag_s, rates), lead_s - lag_s, pending)
    attitude = compose_rotations(attitude, rotation_from_vector(rotation))
    commanded_mps2 = model["commanded_mps2"] * parameters[THRUST_SCALE]
    change = add_scaled(scale_vector(commanded_mps2, rotate_vector(attitude, UP)), -thrust_mps2, up)
    position = add_scaled(position, lead_s, velocity)
    position = add_scaled(position, lead_s * lead_s / 2, add_scaled(acceleration, 1 / 3, change))
    velocity = add_scaled(velocity, lead_s, add_scaled(acceleration, 0.5, change))
    return (position, velocity, attitude, rates), add(acceleration, change), lead_s, is_responding


@compiled_helper
def _reset_transients(model: np.void, up: Vector) -> None:
    """Discard what was estimated from commands that may not have been applied."""
    set_vector(model["parameters"], UNMODELLED, ZERO)
    set_vector(model["angle_error_rad"], 0, ZERO)
    set_vector(model["filtered_rates_radps"], 0, ZERO)
    model["error_rate_sum"] *= 0.5
    model["rate_square_sum"] *= 0.5
    model["settled_s"] = 0.0
    model["parameters"][THRUST_SCALE] = 1.0
    model["thrust_mps2"] = model["commanded_mps2"] = GRAVITY_MPS2 / max(up[2], 0.4)
    covariance = model["covariance"]
    for i in range(_PARAMETER_COUNT):
        for k in range(_PARAMETER_COUNT):
            covariance[i, k] = _INITIAL_SIGMAS[i] * _INITIAL_SIGMAS[k] if i == k else 0.0


@compiled_helper
def _update_force_model(model: np.void, velocity: Vector, thrust: Vector, dt_s: float) -> None:
    """Update the parameters with the velocity change that the nominal `thrust` has caused."""
    parameters = model["parameters"]
    covariance = model["covariance"]
    for i in range(_PARAMETER_COUNT):
        covariance[i, i] += _RANDOM_WALKS[i] * _RANDOM_WALKS[i] * dt_s
    previous = get_vector(model["velocity_mps"], 0)
    mean_velocity = scale_vector(0.5, add(velocity, previous))
    speed = norm(mean_velocity)
    thrust_mps2 = norm(thrust) * parameters[THRUST_SCALE]
    expected = add_scaled(get_vector(parameters, UNMODELLED), -GRAVITY_MPS2, UP)
    expected = add_scaled(expected, parameters[THRUST_SCALE], thrust)
    expected = add_scaled(expected, -get_drag_per_s(model, thrust_mps2, speed), mean_velocity)
    measured = scale_vector(1 / dt_s, subtract(velocity, previous))
    residual = clamp_norm(subtract(measured, expected), 15.0)
    weight = math.sqrt(dt_s) / (0.2 + 0.008 * thrust_mps2)
    rows = np.zeros((3, _PARAMETER_COUNT + 1))
    for i in range(3):
        rows[i, THRUST_SCALE] = weight * thrust[i]
        rows[i, ROTOR_DRAG] = -weight * math.sqrt(thrust_mps2 / GRAVITY_MPS2) * mean_velocity[i]
        rows[i, BODY_DRAG] = -weight * speed * mean_velocity[i]
        rows[i, UNMODELLED + i] = weight
        rows[i, _PARAMETER_COUNT] = weight * residual[i]
    correction = np.empty(_PARAMETER_COUNT)
    update_covariance(covariance, rows, correction, 0.0)
    decay = math.exp(-_UNMODELLED_DECAY_PER_S * dt_s)
    for i in range(_PARAMETER_COUNT):
        factor = decay if i >= UNMODELLED else 1.0
        value = factor * (parameters[i] + correction[i])
        parameters[i] = min(max(value, _LOWER_BOUNDS[i]), _UPPER_BOUNDS[i])
        for k in range(_PARAMETER_COUNT):
            covariance[i, k] *= factor * (decay if k >= UNMODELLED else 1.0)


@compiled_helper
def _update_delay_estimate(model: np.void, rates: Vector, dt_s: float) -> bool:
    """Fit angle error = delay * rate. Return whether the data are consistent with that model."""
    delay_s = get_delay_s(model)
    high_pass = math.exp(-dt_s / 0.3)
    forgetting = math.exp(-dt_s / 5.0)
    angle_error = model["angle_error_rad"]
    filtered_rates = model["filtered_rates_radps"]
    for axis in range(2):
        previous_rate = model["rates_radps"][axis]
        rate_error = model["commanded_radps"][axis] - (rates[axis] + previous_rate) / 2
        angle_error[axis] = high_pass * angle_error[axis] + dt_s * rate_error
        filtered_rates[axis] = high_pass * filtered_rates[axis] + rates[axis] - previous_rate
    error = get_vector(angle_error, 0)
    rate = get_vector(filtered_rates, 0)
    model["settled_s"] += dt_s
    if model["settled_s"] > 0.5:
        weight = dt_s / (1 + dot(rate, rate) / 9)  # large rates may saturate the motors
        model["error_rate_sum"] = forgetting * model["error_rate_sum"] + weight * dot(error, rate)
        model["rate_square_sum"] = forgetting * model["rate_square_sum"] + weight * dot(rate, rate)
    activity_radps = norm(rate) + norm(get_vector(model["commanded_radps"], 0))
    return norm(add_scaled(error, -delay_s, rate)) < 0.4 + 0.04 * activity_radps
