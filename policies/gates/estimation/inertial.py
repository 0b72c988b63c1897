"""A buffer of recent IMU samples, and the filter's prediction step over them.

A sample is the mean over the interval that it ends. Samples may be newer than the frame that
carries them, because a camera's delay exceeds an IMU's.
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from holeshot.policies.gates.estimation.kalman import (
    ACCEL_BIAS,
    ACCEL_SCALE,
    ATTITUDE,
    FRAME_JITTER,
    GATES,
    GYRO_BIAS,
    GYRO_SCALE,
    POSITION,
    VELOCITY,
    propagate_dependency,
    reset_variance,
)
from holeshot.policies.gates.snapshot import Stateful
from holeshot.policies.gates.vectors import (
    AXES,
    IDENTITY,
    State,
    add_scaled,
    compiled,
    compiled_helper,
    compose_rotations,
    cross,
    get_quaternion,
    get_vector,
    rotate_vector,
    rotation_from_vector,
    scale_vector,
    set_quaternion,
    set_vector,
)
from holeshot.protocol import ImuSample
from holeshot.protocol.units import GRAVITY_MPS2, Quaternion, Vector

MAX_CAMERA_DELAY_S = 0.2  # the history that is kept, and the maximum lead of a sample
# Columns of a sample. The noise columns are variance per second of angle and of velocity.
_TIME = 0
_GYRO = 1
_ACCEL = 4
_GYRO_NOISE = 7
_ACCEL_NOISE = 8
_MIN_GYRO_NOISE = 0.002**2
_MIN_ACCEL_NOISE = 0.04**2
_MODELLED_GYRO_NOISE = 0.1**2
_MODELLED_ACCEL_NOISE = 0.8**2
_MAX_SAMPLE_PERIOD_S = 0.01  # a longer sample replaces lost ones, so it gets more noise
_VIBRATION_TIME_CONSTANT_S = 0.1
_MIN_PAD_SLOPE_RAD = 0.04  # a smaller one is within the accelerometer's noise
_MAX_SAMPLE_COUNT = 8192
_JITTER_SIGMA_S = 0.003
_GATE_NOISE = 0.01**2  # m^2/s; detector errors are correlated, so no gate becomes certain


class ImuBuffer(Stateful):
    state_fields = ("samples", "measured_s", "_vibration")
    resizable_fields = ("samples",)

    def __init__(self) -> None:
        self.samples = np.empty((0, _ACCEL_NOISE + 1))
        self.measured_s = -math.inf  # the time of the newest measured sample
        self._vibration = np.zeros(2)  # variance of one gyroscope and one accelerometer value

    @property
    def newest_s(self) -> float:
        return self.samples.item(-1, _TIME) if len(self.samples) else -math.inf

    def clear(self) -> None:
        self.samples = self.samples[:0]
        self.measured_s = -math.inf

    def add_measured(self, samples: Iterable[ImuSample], from_s: float, to_s: float) -> None:
        """Add the valid, new `samples` of a frame that advances the filter over this interval."""
        rows = []
        newest_s = self.newest_s
        for sample in samples:
            values = (*sample.gyro_radps, *sample.accel_mps2)
            if newest_s < sample.time_s < to_s + MAX_CAMERA_DELAY_S and math.hypot(*values) < 1e4:
                newest_s = self.measured_s = float(sample.time_s)
                rows.append((newest_s, *values, 0.0, 0.0))
        if rows:
            self._append(rows, from_s)
            first_index = max(len(self.samples) - len(rows), 0)
            _estimate_noise(self.samples, first_index, from_s, self._vibration)

    def add_modelled(self, from_s: float, to_s: float, gyro: Vector, accel: Vector) -> None:
        """Add a sample that a model of the vehicle predicts, in place of missing ones."""
        self._append([(to_s, *gyro, *accel, _MODELLED_GYRO_NOISE, _MODELLED_ACCEL_NOISE)], from_s)

    def _append(self, rows: Sequence[tuple[float, ...]], from_s: float) -> None:
        first_index = self.samples[:, _TIME].searchsorted(from_s - MAX_CAMERA_DELAY_S)
        self.samples = np.concatenate([self.samples[first_index:], rows])[-_MAX_SAMPLE_COUNT:]


def measure_tilt_at_rest(samples: Sequence[ImuSample]) -> tuple[float, float] | None:
    """Return the roll and pitch of a sloping start pad, or None if `samples` do not show one."""
    if not samples:
        return None
    x, y, z = np.mean([sample.accel_mps2 for sample in samples], axis=0).tolist()
    rate_radps = math.hypot(*np.mean([sample.gyro_radps for sample in samples], axis=0))
    is_at_rest = rate_radps < 0.2 and abs(math.hypot(x, y, z) - GRAVITY_MPS2) < 1.0
    if not is_at_rest or math.atan2(math.hypot(x, y), z) < _MIN_PAD_SLOPE_RAD:
        return None
    return math.atan2(y, z), math.atan2(-x, math.hypot(y, z))


@compiled
def _estimate_noise(
    samples: np.ndarray, first_index: int, from_s: float, vibration: np.ndarray
) -> None:
    """Fill the noise columns from `first_index` on. Second differences measure vibration."""
    for i in range(first_index, len(samples)):
        period_s = max(samples[i, _TIME] - (samples[i - 1, _TIME] if i else from_s), 0.0)
        gap_ratio = max(period_s / _MAX_SAMPLE_PERIOD_S, 1.0)
        for sensor in range(2):
            if i >= 2:
                variance = 0.0
                for k in range(_GYRO + 3 * sensor, _ACCEL + 3 * sensor):
                    difference = samples[i, k] - 2 * samples[i - 1, k] + samples[i - 2, k]
                    variance += difference * difference / 18
                fraction = min(period_s / _VIBRATION_TIME_CONSTANT_S, 0.2)
                vibration[sensor] += fraction * (variance - vibration[sensor])
            noise = (_MIN_ACCEL_NOISE if sensor else _MIN_GYRO_NOISE) * gap_ratio * gap_ratio
            noise += vibration[sensor] * min(period_s, _MAX_SAMPLE_PERIOD_S)
            samples[i, _GYRO_NOISE + sensor] = noise


@compiled_helper
def _get_overlap_s(samples: np.ndarray, index: int, from_s: float, to_s: float) -> float:
    """Return how much of the interval a sample covers. The first and last samples are extended."""
    start_s = max(samples[index - 1, _TIME], from_s) if index else from_s
    end_s = min(samples[index, _TIME], to_s) if index < len(samples) - 1 else to_s
    return end_s - start_s


@compiled_helper
def _get_rates(state: np.ndarray, samples: np.ndarray, index: int) -> Vector:
    return (
        samples[index, _GYRO] * (1 - state[GYRO_SCALE]) - state[GYRO_BIAS],
        samples[index, _GYRO + 1] * (1 - state[GYRO_SCALE + 1]) - state[GYRO_BIAS + 1],
        samples[index, _GYRO + 2] * (1 - state[GYRO_SCALE + 2]) - state[GYRO_BIAS + 2],
    )


@compiled
def integrate_imu(
    state: np.ndarray,
    attitude: np.ndarray,
    samples: np.ndarray,
    from_s: float,
    to_s: float,
    transition: np.ndarray,
) -> tuple[State, float, float]:
    """Return the drone's state at `to_s`, and the added variance of its attitude and velocity.

    The error state's transition matrix, less the identity, is added to `transition`.
    """
    q = get_quaternion(attitude)
    position = get_vector(state, POSITION)
    velocity = get_vector(state, VELOCITY)
    rates = _get_rates(state, samples, len(samples) - 1)
    angle_variance = velocity_variance = 0.0
    for index in range(len(samples)):
        dt_s = _get_overlap_s(samples, index, from_s, to_s)
        if dt_s <= 0:
            continue
        rates = _get_rates(state, samples, index)
        half_rotation = rotation_from_vector(scale_vector(dt_s / 2, rates))
        q = compose_rotations(q, half_rotation)
        body_force = (
            samples[index, _ACCEL] - state[ACCEL_BIAS],
            samples[index, _ACCEL + 1] - state[ACCEL_BIAS + 1],
            samples[index, _ACCEL + 2] * (1 - state[ACCEL_SCALE]) - state[ACCEL_BIAS + 2],
        )
        force = rotate_vector(q, body_force)
        for i in range(3):
            axis = rotate_vector(q, AXES[i])
            force_gradient = cross(AXES[i], force)
            transition[POSITION + i, VELOCITY + i] += dt_s
            for k in range(3):
                transition[VELOCITY + k, ATTITUDE + i] += force_gradient[k] * dt_s
                transition[VELOCITY + k, ACCEL_BIAS + i] -= axis[k] * dt_s
                transition[ATTITUDE + k, GYRO_BIAS + i] -= axis[k] * dt_s
                transition[ATTITUDE + k, GYRO_SCALE + i] -= axis[k] * rates[i] * dt_s
                if i == 2:
                    transition[VELOCITY + k, ACCEL_SCALE] -= axis[k] * body_force[2] * dt_s
        q = compose_rotations(q, half_rotation)
        acceleration = force[0], force[1], force[2] - GRAVITY_MPS2
        position = add_scaled(add_scaled(position, dt_s, velocity), dt_s * dt_s / 2, acceleration)
        velocity = add_scaled(velocity, dt_s, acceleration)
        angle_variance += samples[index, _GYRO_NOISE] * dt_s
        velocity_variance += samples[index, _ACCEL_NOISE] * dt_s
    return (position, velocity, q, rates), angle_variance, velocity_variance


@compiled
def predict_from_imu(
    state: np.ndarray,
    covariance: np.ndarray,
    attitude: np.ndarray,
    samples: np.ndarray,
    from_s: float,
    to_s: float,
) -> None:
    """Advance the filter from one frame's time to the next one's."""
    transition = np.zeros((GYRO_BIAS, ACCEL_SCALE + 1))
    motion, angle_variance, velocity_variance = integrate_imu(
        state, attitude, samples, from_s, to_s, transition
    )
    set_vector(state, POSITION, motion[0])
    set_vector(state, VELOCITY, motion[1])
    set_quaternion(attitude, motion[2])
    dt_s = to_s - from_s
    for i in range(3):
        covariance[VELOCITY + i, VELOCITY + i] += velocity_variance
        covariance[ATTITUDE + i, ATTITUDE + i] += angle_variance
        covariance[GYRO_BIAS + i, GYRO_BIAS + i] += 4e-4**2 * dt_s
        covariance[ACCEL_BIAS + i, ACCEL_BIAS + i] += 0.007**2 * dt_s
    for i in range(GYRO_BIAS):  # in this order, because `transition` is upper triangular
        for j in range(i + 1, ACCEL_SCALE + 1):
            if transition[i, j] != 0:
                propagate_dependency(covariance, i, j, transition[i, j])
    for i in range(GATES, len(state)):
        covariance[i, i] += _GATE_NOISE * dt_s
    state[FRAME_JITTER] = 0.0
    reset_variance(covariance, FRAME_JITTER, _JITTER_SIGMA_S**2)


@compiled
def get_past_rotation(
    state: np.ndarray, samples: np.ndarray, now_s: float, delay_s: float
) -> tuple[Quaternion, Vector]:
    """Return the rotation from the body axes `delay_s` ago to those now, and the rates then."""
    rotation = IDENTITY
    rates = _get_rates(state, samples, len(samples) - 1)
    for index in range(len(samples) - 1, -1, -1):
        dt_s = _get_overlap_s(samples, index, now_s - max(delay_s, 1e-6), now_s)
        if dt_s > 0:
            rates = _get_rates(state, samples, index)
            step = scale_vector(-dt_s - min(delay_s, 0.0), rates)
            rotation = compose_rotations(rotation, rotation_from_vector(step))
    return rotation, rates
