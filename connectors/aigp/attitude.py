"""Tilt estimated from the IMU alone, for flying sticks and for levelling in a failsafe."""

import math

from holeshot.connectors.common.state_buffer import UNKNOWN_VECTOR
from holeshot.protocol import ImuSample, Odometry
from holeshot.protocol.rotations import (
    euler_to_quaternion,
    integrate_rates,
    invert_quaternion,
    rotate_vector,
)
from holeshot.protocol.units import GRAVITY_MPS2, Quaternion

_TILT_GAIN_PER_S = 0.1  # low, since in flight the accelerometer equals gravity only on average
_MAX_STEP_S = 0.1


class ImuAttitude:
    def __init__(self) -> None:
        self._attitude: Quaternion = (0.0, 0.0, 0.0, 1.0)
        self._rest_means = [0.0] * 6  # of the gyro and the accelerometer
        self._rest_sample_count = 0
        self._time_s = -math.inf

    def update(self, sample: ImuSample, is_at_rest: bool) -> Odometry:
        dt_s = min(max(sample.time_s - self._time_s, 0), _MAX_STEP_S)
        self._time_s = sample.time_s
        if is_at_rest:
            self._rest_sample_count = min(self._rest_sample_count + 1, 200)
            pairs = zip(self._rest_means, sample.gyro_radps + sample.accel_mps2, strict=True)
            self._rest_means = [
                mean + (value - mean) / self._rest_sample_count for mean, value in pairs
            ]
            x, y, z = self._rest_means[3:]
            self._attitude = euler_to_quaternion(
                math.atan2(y, z), math.atan2(-x, math.hypot(y, z)), 0.0
            )
            return Odometry(UNKNOWN_VECTOR, UNKNOWN_VECTOR, self._attitude)
        p, q, r = (
            rate - bias for rate, bias in zip(sample.gyro_radps, self._rest_means, strict=False)
        )
        ux, uy, uz = rotate_vector(
            invert_quaternion(self._attitude), (0.0, 0.0, _TILT_GAIN_PER_S / GRAVITY_MPS2)
        )
        x, y, z = sample.accel_mps2
        corrected_rates = p + y * uz - z * uy, q + z * ux - x * uz, r + x * uy - y * ux
        self._attitude = integrate_rates(self._attitude, corrected_rates, dt_s)
        return Odometry(UNKNOWN_VECTOR, UNKNOWN_VECTOR, self._attitude, (p, q, r))
