"""Simulated sensors: drifting odometry, a biased IMU, and the camera's timing and mounting.

A state array holds position (3), velocity (3), attitude (4) and body rates (3).
"""

import math
from typing import Any

import numpy as np

from holeshot.protocol import ImuSample, Odometry
from holeshot.protocol.rotations import (
    dot,
    euler_to_quaternion,
    invert_quaternion,
    multiply_quaternions,
    rotate_vector,
    subtract,
)
from holeshot.protocol.units import Vector
from holeshot.simulators.compiled import (
    DROP_CHANNEL,
    JITTER_CHANNEL,
    ODOMETRY_CHANNEL,
    add_scaled,
    compiled,
    get_quaternion,
    get_smooth_noise,
    get_uniform,
    get_vector,
    store,
)
from holeshot.simulators.conditions import NO_PERTURBATION, Perturbation

STATE_LENGTH = 13
# At full light. A tracking camera finds fewer features in the dark, so both grow as 1 / light.
_DRIFT_FRACTION = 0.0025  # of the distance flown
_YAW_DRIFT_RADPS = math.radians(0.06)
_MIN_LIGHT = 0.05
_DRIFT_CORRELATION_S = 30.0
_WANDER_PERIOD_S = 10.0
_POSITION_NOISE_M = 0.005
_VELOCITY_NOISE_MPS = 0.03
_ATTITUDE_NOISE_RAD = 0.003
_RATE_NOISE_RADPS = 0.02
ODOMETRY_NOISE_LENGTH = 17  # unit normal values for each reading

IMU_RATE_HZ = 240
_IMU_NOISE = np.repeat([0.015, 0.25], 3)  # rad/s and m/s^2 in each sample
_IMU_BIAS = np.repeat([0.01, 0.1], 3)
_IMU_BIAS_WALK = np.repeat([3e-4, 5e-3], 3) / math.sqrt(IMU_RATE_HZ)

_HISTORY_TICKS = 16  # 62 ms, which must exceed the camera's longest delay

ODOMETRY_DTYPE = np.dtype(
    [
        ("drift_fraction", float),
        ("yaw_drift_radps", float),
        ("drift_noise", float, 5),  # direction (3), position rate, yaw rate
        ("previous_true_m", float, 3),
        ("position_m", float, 3),
        ("time_s", float),
        ("yaw_error_rad", float),
        ("noise_seed", np.int64),
        ("wander", float, 3),  # limits for position, velocity and yaw
    ],
    align=True,
)
CAMERA_DTYPE = np.dtype(
    [
        ("delay_s", float),
        ("declared_delay_s", float),
        ("jitter_s", float),
        ("drop_probability", float),
        ("mount_error", float, 4),
        ("noise_seed", np.int64),
        ("tick_count", np.int64),
        ("history", float, (_HISTORY_TICKS, STATE_LENGTH)),  # a ring buffer of true states
    ],
    align=True,
)


def pack_state(state: Odometry) -> np.ndarray:
    values = *state.position_m, *state.velocity_mps, *state.world_from_body, *state.rates_radps
    return np.array(values, float)


def unpack_state(array: np.ndarray) -> Odometry:
    x, y, z, vx, vy, vz, qx, qy, qz, qw, p, q, r = array[:STATE_LENGTH].tolist()
    return Odometry((x, y, z), (vx, vy, vz), (qx, qy, qz, qw), (p, q, r))


class DriftingOdometry:
    """Rotates each displacement by the yaw error, and adds drift in a slowly varying direction."""

    def __init__(
        self, state: Odometry, light: float, seed: int, perturbation: Perturbation = NO_PERTURBATION
    ) -> None:
        self._rng = np.random.default_rng([seed, 3])
        drift_scale = 1 / max(light, _MIN_LIGHT)
        conditions = perturbation.conditions
        self.record = record = np.zeros(1, ODOMETRY_DTYPE)
        record["drift_fraction"] = _DRIFT_FRACTION * drift_scale
        record["yaw_drift_radps"] = _YAW_DRIFT_RADPS * drift_scale * self._rng.choice([-1, 1])
        record["drift_noise"] = self._rng.normal(size=5)
        record["previous_true_m"] = record["position_m"] = state.position_m
        record["noise_seed"] = perturbation.noise_seed
        record["wander"] = (
            conditions.position_wander_m,
            conditions.velocity_wander_mps,
            conditions.yaw_wander_rad,
        )

    @property
    def yaw_error_rad(self) -> float:
        """The accumulated drift in yaw, without the wander."""
        return float(self.record["yaw_error_rad"][0])

    def read(self, state: Odometry, time_s: float) -> Odometry:
        array = pack_state(state)
        noise = self._rng.normal(size=ODOMETRY_NOISE_LENGTH)
        _measure_first(self.record, array, float(time_s), noise)
        return unpack_state(array)


@compiled
def _measure_first(sensors: Any, state: np.ndarray, time_s: float, noise: np.ndarray) -> None:
    measure_odometry(sensors[0], state, time_s, noise)


@compiled
def measure_odometry(sensor: Any, state: np.ndarray, time_s: float, noise: np.ndarray) -> None:
    """Advance the ODOMETRY_DTYPE record `sensor`, and overwrite the true `state` with a reading."""
    dt_s = max(time_s - sensor.time_s, 0.0)
    sensor.time_s += dt_s
    decay = math.exp(-dt_s / _DRIFT_CORRELATION_S)
    drift_noise = sensor.drift_noise
    for index in range(5):
        drift_noise[index] *= decay
        drift_noise[index] += math.sqrt(1 - decay * decay) * noise[12 + index]
    sensor.yaw_error_rad += sensor.yaw_drift_radps * (1 + 0.2 * abs(drift_noise[4])) * dt_s
    direction = get_vector(drift_noise, 0)
    fraction = sensor.drift_fraction * (1 + 0.2 * abs(drift_noise[3]))
    drift = add_scaled((0.0, 0.0, 0.0), direction, fraction / math.sqrt(dot(direction, direction)))
    heading = math.cos(sensor.yaw_error_rad), math.sin(sensor.yaw_error_rad)

    true_m = get_vector(state, 0)
    step_m = _apply_drift(subtract(true_m, get_vector(sensor.previous_true_m, 0)), heading, drift)
    store(sensor.previous_true_m, 0, true_m)
    store(sensor.position_m, 0, add_scaled(get_vector(sensor.position_m, 0), step_m, 1.0))
    velocity_mps = _apply_drift(get_vector(state, 3), heading, drift)
    for axis in range(3):
        state[axis] = sensor.position_m[axis] + _POSITION_NOISE_M * noise[axis]
        state[3 + axis] = velocity_mps[axis] + _VELOCITY_NOISE_MPS * noise[3 + axis]
        state[10 + axis] += _RATE_NOISE_RADPS * noise[9 + axis]
    yaw_error_rad = sensor.yaw_error_rad
    if sensor.wander[0] > 0:
        seed = sensor.noise_seed
        phase = time_s / _WANDER_PERIOD_S
        for index in range(6):
            wander = get_smooth_noise(seed, ODOMETRY_CHANNEL + index, phase)
            state[index] += sensor.wander[index // 3] * wander
        yaw_error_rad += sensor.wander[2] * get_smooth_noise(seed, ODOMETRY_CHANNEL + 6, phase)
    roll, pitch, yaw = add_scaled(
        (0.0, 0.0, yaw_error_rad), get_vector(noise, 6), _ATTITUDE_NOISE_RAD
    )
    error = euler_to_quaternion(roll, pitch, yaw)
    store(state, 6, multiply_quaternions(error, get_quaternion(state, 6)))


@compiled
def _apply_drift(vector: Vector, heading: tuple[float, float], drift: Vector) -> Vector:
    x, y, z = vector
    cos, sin = heading
    rotated = x * cos - y * sin, x * sin + y * cos, z
    return add_scaled(rotated, drift, math.sqrt(dot(vector, vector)))


class CameraTiming:
    """The camera's delay, dropped frames and mounting error. It stores recent true states."""

    def __init__(self, state: Odometry, perturbation: Perturbation) -> None:
        conditions = perturbation.conditions
        self.record = record = np.zeros(1, CAMERA_DTYPE)
        record["delay_s"] = conditions.camera_delay_s
        record["declared_delay_s"] = conditions.declared_delay_s
        record["jitter_s"] = conditions.camera_jitter_s
        record["drop_probability"] = conditions.drop_probability
        record["mount_error"] = perturbation.mount_error
        record["noise_seed"] = perturbation.noise_seed
        record["history"] = pack_state(state)

    def add_state(self, state: Odometry) -> None:
        """Call it at each tick of the IMU."""
        _add_to_first(self.record, pack_state(state))

    def capture(self, frame_index: int, time_s: float) -> tuple[Odometry, Odometry] | None:
        """Return the state to render from and the state at `captured_s`, or None if dropped."""
        states = np.empty((2, STATE_LENGTH))
        if not _capture_first(self.record, frame_index, float(time_s), states):
            return None
        return unpack_state(states[0]), unpack_state(states[1])


@compiled
def _add_to_first(cameras: Any, state: np.ndarray) -> None:
    add_to_history(cameras[0], state)


@compiled
def _capture_first(cameras: Any, frame_index: int, time_s: float, states: np.ndarray) -> bool:
    return capture_delayed(cameras[0], frame_index, time_s, states[0], states[1])


@compiled
def add_to_history(camera: Any, state: np.ndarray) -> None:
    camera.tick_count += 1
    for index in range(STATE_LENGTH):
        camera.history[camera.tick_count % _HISTORY_TICKS, index] = state[index]


@compiled
def capture_delayed(
    camera: Any, frame_index: int, time_s: float, camera_state: np.ndarray, state: np.ndarray
) -> bool:
    """Fill `camera_state` and `state` as CameraTiming.capture does. Return False if dropped."""
    seed = camera.noise_seed
    chance = (get_uniform(seed, DROP_CHANNEL, frame_index) + 1) / 2
    if frame_index > 0 and chance < camera.drop_probability:
        return False
    jitter = 0.0  # a sum of three uniform values has unit variance, and is bounded
    for channel in range(JITTER_CHANNEL, JITTER_CHANNEL + 3):
        jitter += get_uniform(seed, channel, frame_index)
    _interpolate_history(camera, time_s - camera.declared_delay_s, state)
    _interpolate_history(camera, time_s - camera.delay_s - jitter * camera.jitter_s, camera_state)
    mount_error = get_quaternion(camera.mount_error, 0)
    store(camera_state, 6, multiply_quaternions(get_quaternion(camera_state, 6), mount_error))
    rates_radps = rotate_vector(invert_quaternion(mount_error), get_vector(camera_state, 10))
    store(camera_state, 10, rates_radps)
    return True


@compiled
def _interpolate_history(camera: Any, time_s: float, state: np.ndarray) -> None:
    tick = min(max(time_s * IMU_RATE_HZ, 0.0), camera.tick_count)
    index = int(tick)
    for column in range(STATE_LENGTH):
        before = camera.history[index % _HISTORY_TICKS, column]
        after = camera.history[(index + 1) % _HISTORY_TICKS, column]
        state[column] = before + (tick - index) * (after - before)
    norm = math.sqrt(state[6] ** 2 + state[7] ** 2 + state[8] ** 2 + state[9] ** 2)
    for column in range(6, 10):
        state[column] /= norm


class Imu:
    """Each sample is the mean over the interval that it ends, plus noise and a random-walk bias."""

    def __init__(self, seed: int, perturbation: Perturbation = NO_PERTURBATION) -> None:
        conditions = perturbation.conditions
        self._rng = np.random.default_rng([seed, 4])
        self._bias = self._rng.normal(size=6) * _IMU_BIAS
        self._scales = np.array(perturbation.imu_scales)
        vibration = conditions.gyro_vibration_radps, conditions.accel_vibration_mps2
        self._vibration = np.repeat(vibration, 3)
        self._ranges = np.repeat([math.inf, conditions.accel_range_mps2], 3)
        self._pending: list[tuple[float, np.ndarray, float]] = []

    def add_sample(self, time_s: float, rates_and_force: np.ndarray, thrust: float) -> None:
        """Store a true sample. Vibration is proportional to `thrust`, from 0 to 1."""
        self._pending.append((time_s, rates_and_force, thrust))

    def read(self) -> tuple[ImuSample, ...]:
        """Return the samples since the last call."""
        if not self._pending:
            return ()
        times_s, true_samples, thrusts = zip(*self._pending, strict=True)
        self._pending = []
        noise = self._rng.normal(size=(len(times_s) + 1, 6))
        self._bias += noise[-1] * (_IMU_BIAS_WALK * math.sqrt(len(times_s)))
        deviations = np.hypot(_IMU_NOISE, np.outer(thrusts, self._vibration))
        rows = noise[:-1] * deviations + self._bias + true_samples * self._scales
        rows = np.minimum(np.maximum(rows, -self._ranges), self._ranges)
        return tuple(
            ImuSample(time_s, (p, q, r), (x, y, z))
            for time_s, (p, q, r, x, y, z) in zip(times_s, rows.tolist(), strict=True)
        )
