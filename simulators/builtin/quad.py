"""A quadrotor with six degrees of freedom, four lagging motors, drag and a rate controller."""

import math
from typing import Any

import numpy as np

from holeshot.protocol import Control, Odometry, Pose
from holeshot.protocol.rotations import (
    dot,
    invert_quaternion,
    multiply_quaternions,
    rotate_vector,
    subtract,
)
from holeshot.protocol.units import GRAVITY_MPS2, Quaternion, Vector
from holeshot.simulators.airframe import Airframe
from holeshot.simulators.base import Physics
from holeshot.simulators.compiled import (
    GUST_CHANNEL,
    add_scaled,
    compiled,
    get_quaternion,
    get_smooth_noise,
    get_vector,
    inlined,
    store,
)
from holeshot.simulators.conditions import NO_PERTURBATION, Perturbation
from holeshot.simulators.sensors import unpack_state

_DAMPING_RATIO = 0.96 / math.sqrt(1.6)  # of the rate loop: 3% overshoot
_GUST_PERIOD_S = 2.0
_MAX_THRUST_SAG = 0.2
_DELAY_LINE_MS = 32
_STEP_S = 1.1e-3
# Rotors in an X: front left, rear left, rear right, front right. Signs of x, y and yaw torque.
ROTORS = np.array([[1.0, 1.0, -1.0], [-1.0, 1.0, 1.0], [-1.0, -1.0, -1.0], [1.0, -1.0, 1.0]])
# The layout of Quad.state.
POSITION = slice(0, 3)
VELOCITY = slice(3, 6)
ATTITUDE = slice(6, 10)
RATES = slice(10, 13)
ROTOR_SPEEDS = slice(13, 17)  # as fractions of the top speed

QUAD_DTYPE = np.dtype(
    [
        ("state", float, 17),
        ("time_s", float),
        ("imu_integrals", float, 6),  # of body rates and specific force, over the last step
        ("inverse_mass", float),
        ("rotor_n", float),  # one rotor's nominal top thrust, which the mixer assumes
        ("lever_m", float),
        ("torque_per_thrust_m", float),
        ("inverse_motor_lag", float),
        ("rotor_drag", float),  # N for each m/s, at top speed
        ("body_drag", float),  # N for each (m/s)^2
        ("inertia", float, 3),
        ("inverse_inertia", float, 3),
        ("mixer_gains", float, 3),  # differential thrust for each rad/s^2
        ("max_rates", float, 3),
        ("rate_gain", float),
        ("damping_gain", float),
        ("thrust_scale", float),
        ("thrust_sag_per_s", float),
        ("gust_mps", float),
        ("noise_seed", np.int64),
        ("delay_ms", np.int64),
        ("commands", float, (_DELAY_LINE_MS, 4)),  # a ring buffer, one row a millisecond
    ],
    align=True,
)
Four = tuple[float, float, float, float]
# Velocity, attitude, body rates and rotor speeds, or their derivatives.
Motion = tuple[Vector, Quaternion, Vector, Four]


class Quad(Physics):
    """The dynamics of `airframe`, starting in a hover at `start`."""

    def __init__(
        self, airframe: Airframe, start: Pose, perturbation: Perturbation = NO_PERTURBATION
    ) -> None:
        conditions = perturbation.conditions
        mass_kg = airframe.mass_kg
        hover_speed = airframe.thrust_to_weight**-0.5
        rotor_n = airframe.thrust_to_weight * mass_kg * GRAVITY_MPS2 / 4
        lever_m = airframe.arm_m / math.sqrt(2)
        drag_kg = mass_kg * perturbation.drag_scale
        levers_m = np.array([lever_m, lever_m, airframe.torque_per_thrust_m])
        self.record = record = np.zeros(1, QUAD_DTYPE)
        record["inverse_mass"] = 1 / mass_kg
        record["rotor_n"] = rotor_n
        record["lever_m"] = lever_m
        record["torque_per_thrust_m"] = airframe.torque_per_thrust_m
        record["inverse_motor_lag"] = 1 / airframe.motor_lag_s
        record["rotor_drag"] = drag_kg * airframe.rotor_drag_per_s / (4 * hover_speed)
        record["body_drag"] = drag_kg * airframe.body_drag_per_m
        record["inertia"] = airframe.inertia_kgm2
        record["inverse_inertia"] = 1 / record["inertia"]
        record["mixer_gains"] = record["inertia"] / (4 * levers_m * rotor_n)
        record["max_rates"] = airframe.max_rates_radps
        gains = design_rate_loop(airframe, conditions.rate_overshoot)
        record["rate_gain"], record["damping_gain"] = gains
        record["thrust_scale"] = perturbation.thrust_scale
        record["thrust_sag_per_s"] = conditions.thrust_sag_per_s
        record["gust_mps"] = conditions.gust_mps
        record["noise_seed"] = perturbation.noise_seed
        record["delay_ms"] = round(1000 * conditions.command_delay_s)
        true_hover_speed = min(hover_speed / math.sqrt(perturbation.thrust_scale), 1.0)
        record["commands"] = (true_hover_speed**2, 0, 0, 0)
        self.state[POSITION] = start.position_m
        self.state[ATTITUDE] = 0, 0, math.sin(start.yaw_rad / 2), math.cos(start.yaw_rad / 2)
        self.state[ROTOR_SPEEDS] = true_hover_speed

    @property
    def state(self) -> np.ndarray:
        """A writable view, indexed by POSITION, VELOCITY, ATTITUDE, RATES and ROTOR_SPEEDS."""
        return self.record["state"][0]

    @property
    def position_m(self) -> Vector:
        x, y, z = self.state[POSITION].tolist()
        return x, y, z

    def get_true_state(self) -> Odometry:
        return unpack_state(self.state)

    def fly(
        self, rates: Control, dt_s: float, imu_integrals: np.ndarray, floor_m: float = -math.inf
    ) -> None:
        _fly_first(self.record, rates.values, float(dt_s), imu_integrals, float(floor_m))

    def step_rotors(self, rotor_speeds: np.ndarray, dt_s: float) -> None:
        """Command the rotors directly, with no rate controller."""
        _step_rotors_of_first(self.record, rotor_speeds, dt_s)


def design_rate_loop(airframe: Airframe, overshoot: float | None) -> tuple[float, float]:
    """Return the proportional and derivative gains that give the declared `response_s`.

    With a first-order motor the loop is of second order, and its mean lag is 2 zeta / omega.
    """
    damping_ratio = _DAMPING_RATIO
    rotor_damping = 0.0  # what the rotors' drag adds to the derivative gain
    if overshoot is not None:
        damping_ratio = -math.log(overshoot) / math.hypot(math.pi, math.log(overshoot))
        drag_nms = airframe.rotor_drag_per_s * airframe.mass_kg * airframe.arm_m**2 / 2
        rotor_damping = airframe.motor_lag_s * drag_nms / airframe.inertia_kgm2[0]
    response_s = airframe.vehicle.response_s
    rate_gain = (2 * damping_ratio / response_s) ** 2 * airframe.motor_lag_s
    return rate_gain, response_s * rate_gain - 1 - rotor_damping


@compiled
def _fly_first(
    quads: Any, command: Four, dt_s: float, imu_integrals: np.ndarray, floor_m: float
) -> None:
    fly_quad(quads[0], command, dt_s, floor_m)
    for index in range(6):
        imu_integrals[index] += quads[0].imu_integrals[index]


@compiled
def _step_rotors_of_first(quads: Any, rotor_speeds: np.ndarray, dt_s: float) -> None:
    quad = quads[0]
    _integrate(quad, get_quaternion(rotor_speeds, 0), quad.rotor_n, (0.0, 0.0, 0.0), dt_s)


@compiled
def fly_quad(quad: Any, command: Four, dt_s: float, floor_m: float) -> None:
    """Advance the QUAD_DTYPE record `quad` by `dt_s`, tracking a thrust and body rates."""
    state = quad.state
    step_count = int(dt_s / _STEP_S) + 1
    step_s = dt_s / step_count
    sag = min(quad.thrust_sag_per_s * quad.time_s, _MAX_THRUST_SAG)
    rotor_n = quad.rotor_n * quad.thrust_scale * (1 - sag)
    wind_mps = _get_wind_mps(quad)
    motion = _load_motion(state)
    angular_acceleration = _compute_derivative(quad, motion, motion[3], rotor_n, wind_mps)[2]
    gyro_integral = force_integral = (0.0, 0.0, 0.0)
    for _ in range(step_count):
        delayed = _delay_command(quad, command, step_s) if quad.delay_ms else command
        rotor_speeds = _control_rates(quad, delayed, angular_acceleration)
        derivative = _integrate(quad, rotor_speeds, rotor_n, wind_mps, step_s)
        acceleration, _, angular_acceleration, _ = derivative
        if state[2] < floor_m:
            acceleration = add_scaled(acceleration, get_vector(state, 3), -1 / step_s)
            store(state, 2, (floor_m, 0.0, 0.0, 0.0))
        specific_force = rotate_vector(
            invert_quaternion(get_quaternion(state, 6)),
            (acceleration[0], acceleration[1], acceleration[2] + GRAVITY_MPS2),
        )
        mean_rates = add_scaled(get_vector(state, 10), angular_acceleration, -step_s / 2)
        gyro_integral = add_scaled(gyro_integral, mean_rates, step_s)
        force_integral = add_scaled(force_integral, specific_force, step_s)
        quad.time_s += step_s
    store(quad.imu_integrals, 0, gyro_integral)
    store(quad.imu_integrals, 3, force_integral)


@compiled
def _get_wind_mps(quad: Any) -> Vector:
    if not quad.gust_mps:
        return 0.0, 0.0, 0.0
    phase = quad.time_s / _GUST_PERIOD_S
    return (
        quad.gust_mps * get_smooth_noise(quad.noise_seed, GUST_CHANNEL, phase),
        quad.gust_mps * get_smooth_noise(quad.noise_seed, GUST_CHANNEL + 1, phase),
        quad.gust_mps * get_smooth_noise(quad.noise_seed, GUST_CHANNEL + 2, phase),
    )


@compiled
def _delay_command(quad: Any, command: Four, step_s: float) -> Four:
    """Write `command` for the coming step, and return the command of `delay_ms` earlier."""
    start_ms = round(1000 * quad.time_s)
    for time_ms in range(start_ms, round(1000 * (quad.time_s + step_s))):
        for index in range(4):
            quad.commands[time_ms % _DELAY_LINE_MS, index] = command[index]
    row = (start_ms - quad.delay_ms) % _DELAY_LINE_MS
    commands = quad.commands
    return commands[row, 0], commands[row, 1], commands[row, 2], commands[row, 3]


@inlined
def _control_rates(quad: Any, command: Four, angular_acceleration: Vector) -> Four:
    """Return the rotor speeds for `command`. At saturation, rates have priority over thrust."""
    state = quad.state
    # Feed forward the rotors' damping torque, in place of an integral term.
    damping = quad.rotor_drag * quad.lever_m**2 * (state[13] + state[14] + state[15] + state[16])
    roll = _control_axis(quad, 0, command[1], angular_acceleration[0], damping)
    pitch = _control_axis(quad, 1, command[2], angular_acceleration[1], damping)
    yaw = _control_axis(quad, 2, command[3], angular_acceleration[2], 2 * damping)
    yaw = min(max(yaw, -0.15), 0.15)
    spread = abs(roll) + abs(pitch) + abs(yaw)
    scale = 0.5 / spread if spread > 0.5 else 1.0
    thrust = min(max(command[0], spread * scale), 1 - spread * scale)
    return (
        math.sqrt(max(thrust + scale * (roll - pitch - yaw), 0.0)),
        math.sqrt(max(thrust + scale * (roll + pitch + yaw), 0.0)),
        math.sqrt(max(thrust + scale * (-roll + pitch - yaw), 0.0)),
        math.sqrt(max(thrust + scale * (-roll - pitch + yaw), 0.0)),
    )


@inlined
def _control_axis(
    quad: Any, axis: int, target_radps: float, acceleration: float, damping: float
) -> float:
    rate_radps = quad.state[10 + axis]
    error_radps = min(max(target_radps, -quad.max_rates[axis]), quad.max_rates[axis]) - rate_radps
    demand = quad.rate_gain * error_radps - quad.damping_gain * acceleration
    return (demand + damping * quad.inverse_inertia[axis] * rate_radps) * quad.mixer_gains[axis]


@inlined
def _integrate(
    quad: Any, target_speeds: Four, rotor_n: float, wind_mps: Vector, dt_s: float
) -> Motion:
    """Take one step of the midpoint method, and return the derivative at the midpoint."""
    state = quad.state
    motion = _load_motion(state)
    derivative = _compute_derivative(quad, motion, target_speeds, rotor_n, wind_mps)
    midpoint = _extrapolate(motion, derivative, dt_s / 2)
    derivative = _compute_derivative(quad, midpoint, target_speeds, rotor_n, wind_mps)
    velocity, (x, y, z, w), rates, speeds = _extrapolate(motion, derivative, dt_s)
    scale = 1 / math.sqrt(x * x + y * y + z * z + w * w)
    store(state, 0, add_scaled(get_vector(state, 0), midpoint[0], dt_s))
    store(state, 3, velocity)
    store(state, 6, (x * scale, y * scale, z * scale, w * scale))
    store(state, 10, rates)
    store(state, 13, speeds)
    return derivative


@compiled
def _load_motion(state: np.ndarray) -> Motion:
    attitude = get_quaternion(state, 6)
    return get_vector(state, 3), attitude, get_vector(state, 10), get_quaternion(state, 13)


@compiled
def _extrapolate(motion: Motion, derivative: Motion, dt_s: float) -> Motion:
    return (
        add_scaled(motion[0], derivative[0], dt_s),
        _add_scaled_four(motion[1], derivative[1], dt_s),
        add_scaled(motion[2], derivative[2], dt_s),
        _add_scaled_four(motion[3], derivative[3], dt_s),
    )


@compiled
def _add_scaled_four(a: Four, b: Four, factor: float) -> Four:
    return a[0] + b[0] * factor, a[1] + b[1] * factor, a[2] + b[2] * factor, a[3] + b[3] * factor


@inlined
def _compute_derivative(
    quad: Any, motion: Motion, target_speeds: Four, rotor_n: float, wind_mps: Vector
) -> Motion:
    velocity, attitude, (p, q, r), speeds = motion
    airspeed = rotate_vector(invert_quaternion(attitude), subtract(velocity, wind_mps))
    u, v, w = airspeed
    # Each rotor's thrust is quadratic in its speed and its drag is linear, so sums over the rotors
    # suffice: plain, and signed by the rotor's x, by its y, and by their product.
    speed_sum, speed_x, speed_y, speed_xy = _sum_over_rotors(speeds)
    a, b, c, d = speeds
    thrust_sum, thrust_x, thrust_y, thrust_xy = _sum_over_rotors((a * a, b * b, c * c, d * d))
    lever = quad.lever_m
    drag = quad.rotor_drag
    total_drag = drag * speed_sum + quad.body_drag * math.sqrt(dot(airspeed, airspeed))
    force = (
        drag * lever * r * speed_y - total_drag * u,
        -drag * lever * r * speed_x - total_drag * v,
        rotor_n * thrust_sum - drag * lever * (p * speed_y - q * speed_x) - total_drag * w,
    )
    roll = rotor_n * thrust_y - drag * (w * speed_y + lever * (p * speed_sum - q * speed_xy))
    pitch = drag * (w * speed_x + lever * (p * speed_xy - q * speed_sum)) - rotor_n * thrust_x
    yaw = drag * lever * (u * speed_y - v * speed_x - 2 * lever * r * speed_sum)
    yaw -= rotor_n * thrust_xy * quad.torque_per_thrust_m
    ixx, iyy, izz = get_vector(quad.inertia, 0)
    lag = quad.inverse_motor_lag
    return (
        add_scaled((0.0, 0.0, -GRAVITY_MPS2), rotate_vector(attitude, force), quad.inverse_mass),
        multiply_quaternions(attitude, (p / 2, q / 2, r / 2, 0.0)),
        (
            (lever * roll - (izz - iyy) * q * r) * quad.inverse_inertia[0],
            (lever * pitch - (ixx - izz) * r * p) * quad.inverse_inertia[1],
            (yaw - (iyy - ixx) * p * q) * quad.inverse_inertia[2],
        ),
        (
            (target_speeds[0] - a) * lag,
            (target_speeds[1] - b) * lag,
            (target_speeds[2] - c) * lag,
            (target_speeds[3] - d) * lag,
        ),
    )


@compiled
def _sum_over_rotors(values: Four) -> Four:
    a, b, c, d = values  # in the order of ROTORS
    return (a + b) + (c + d), (a - b) - (c - d), (a + b) - (c + d), (a - b) + (c - d)
