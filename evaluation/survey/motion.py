"""Motion models for the survey's error-state Kalman filter.

Each error state begins with position (3) and attitude (3), both in world axes.
"""

from typing import Protocol

import numpy as np
from scipy.spatial.transform import Rotation

from holeshot.protocol import InputError, Odometry, Pose
from holeshot.protocol.headers import FrameHeader

POSITION, ATTITUDE = slice(0, 3), slice(3, 6)
_GRAVITY_MPS2 = np.array([0.0, 0.0, -9.81])
_MAX_SPEED_MPS = 40.0  # a faster step of the odometry is a jump
_MAX_IMU_GAP_S = 0.25


class MotionModel(Protocol):
    position_m: np.ndarray
    world_from_body: np.ndarray
    initial_sigmas: np.ndarray

    def predict(self, header: FrameHeader) -> tuple[np.ndarray, np.ndarray]:
        """Advance to this frame. Return the error state's transition matrix and added variances."""

    def correct(self, error: np.ndarray) -> None:
        """Add an estimated error to the state."""


def make_cross_matrix(vector: np.ndarray) -> np.ndarray:
    x, y, z = vector
    return np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])


def _to_matrix(rotation_vector: np.ndarray) -> np.ndarray:
    return Rotation.from_rotvec(rotation_vector).as_matrix()


def is_usable(odometry: Odometry | None) -> bool:
    if odometry is None:
        return False
    values = [*odometry.position_m, *odometry.world_from_body]
    return bool(np.isfinite(values).all() and any(odometry.world_from_body))


class OdometryMotion:
    """Follows the odometry's increments, and estimates its drift per metre and its yaw drift."""

    _DRIFT = slice(6, 9)
    _YAW_RATE = 9
    initial_sigmas = np.array([0, 0, 0, 0.005, 0.005, 0, 0.004, 0.004, 0.004, 0.002])

    def __init__(self, odometry: Odometry, time_s: float) -> None:
        self.position_m = np.array(odometry.position_m)
        self._previous_m = np.array(odometry.position_m)
        self._odometry_from_body = Rotation.from_quat(odometry.world_from_body).as_matrix()
        self._world_from_odometry = np.eye(3)
        self.world_from_body = self._odometry_from_body
        self._drift = np.zeros(3)
        self._yaw_rate_radps = 0.0
        self._time_s = time_s

    def predict(self, header: FrameHeader) -> tuple[np.ndarray, np.ndarray]:
        transition = np.eye(10)
        if header.odometry is None or not is_usable(header.odometry):
            return transition, np.zeros(10)
        dt_s = max(header.captured_s - self._time_s, 0.0)
        step_m = self._world_from_odometry @ (header.odometry.position_m - self._previous_m)
        distance_m = float(np.linalg.norm(step_m))
        if distance_m > 0.3 + _MAX_SPEED_MPS * dt_s:
            raise InputError(
                f"the odometry jumps {distance_m:.1f} m at captured_s={header.captured_s:.2f}; "
                "record the lap again"
            )
        self._time_s = header.captured_s
        self._previous_m = np.array(header.odometry.position_m)
        self._odometry_from_body = Rotation.from_quat(header.odometry.world_from_body).as_matrix()
        self.position_m = self.position_m + step_m + self._drift * distance_m
        self._rotate(np.array([0, 0, self._yaw_rate_radps * dt_s]))
        transition[POSITION, ATTITUDE] = -make_cross_matrix(step_m)
        transition[POSITION, self._DRIFT] = np.eye(3) * distance_m
        transition[5, self._YAW_RATE] = dt_s
        walks = np.repeat([0.005, 3e-4, 1e-3, 3e-4], [3, 3, 3, 1])  # per root second
        return transition, walks**2 * dt_s

    def correct(self, error: np.ndarray) -> None:
        self.position_m = self.position_m + error[POSITION]
        self._rotate(error[ATTITUDE])
        self._drift += error[self._DRIFT]
        self._yaw_rate_radps += error[self._YAW_RATE]

    def _rotate(self, rotation_vector: np.ndarray) -> None:
        self._world_from_odometry = _to_matrix(rotation_vector) @ self._world_from_odometry
        self.world_from_body = self._world_from_odometry @ self._odometry_from_body


class ImuMotion:
    """Strapdown integration with gyro and accelerometer biases. It starts at rest, near level."""

    _VELOCITY, _GYRO_BIAS, _ACCEL_BIAS = slice(6, 9), slice(9, 12), slice(12, 15)
    initial_sigmas = np.array([0, 0, 0, 0.15, 0.15, 0, *[0.2] * 3, *[0.015] * 3, *[0.15] * 3])
    _WALKS = np.repeat([0, 1.5e-3, 0.03, 4e-4, 6e-3], 3)  # per root second

    def __init__(self, start: Pose, accel_mps2: np.ndarray, time_s: float) -> None:
        x, y, z = accel_mps2
        angles_rad = np.arctan2(y, z), np.arctan2(-x, np.hypot(y, z)), start.yaw_rad
        self.position_m = np.array(start.position_m, float)
        self.world_from_body = Rotation.from_euler("xyz", angles_rad).as_matrix()
        self._velocity_mps = np.zeros(3)
        self._gyro_bias_radps = np.zeros(3)
        self._accel_bias_mps2 = np.zeros(3)
        self._time_s = time_s
        self._pending: list[tuple[float, ...]] = []

    def predict(self, header: FrameHeader) -> tuple[np.ndarray, np.ndarray]:
        self._pending += [(each.time_s, *each.gyro_radps, *each.accel_mps2) for each in header.imu]
        transition = np.eye(15)
        started_s = self._time_s
        while self._pending and self._pending[0][0] <= header.captured_s + 1e-6:
            sample = np.array(self._pending.pop(0))
            if sample[0] > self._time_s and np.isfinite(sample).all():
                transition = self._integrate(sample[0], sample[1:4], sample[4:]) @ transition
        if header.captured_s - self._time_s > _MAX_IMU_GAP_S:
            raise InputError(f"IMU samples are missing after captured_s={self._time_s:.2f}")
        return transition, self._WALKS**2 * (self._time_s - started_s)

    def correct(self, error: np.ndarray) -> None:
        self.position_m = self.position_m + error[POSITION]
        self.world_from_body = _to_matrix(error[ATTITUDE]) @ self.world_from_body
        self._velocity_mps += error[self._VELOCITY]
        self._gyro_bias_radps += error[self._GYRO_BIAS]
        self._accel_bias_mps2 += error[self._ACCEL_BIAS]

    def _integrate(
        self, time_s: float, gyro_radps: np.ndarray, accel_mps2: np.ndarray
    ) -> np.ndarray:
        dt_s = time_s - self._time_s
        self._time_s = time_s
        half_step = _to_matrix((gyro_radps - self._gyro_bias_radps) * dt_s / 2)
        middle = self.world_from_body @ half_step
        self.world_from_body = middle @ half_step
        force_mps2 = middle @ (accel_mps2 - self._accel_bias_mps2)
        change_mps = (force_mps2 + _GRAVITY_MPS2) * dt_s
        self.position_m = self.position_m + (self._velocity_mps + change_mps / 2) * dt_s
        self._velocity_mps += change_mps
        transition = np.eye(15)
        transition[POSITION, self._VELOCITY] = np.eye(3) * dt_s
        transition[ATTITUDE, self._GYRO_BIAS] = -middle * dt_s
        transition[self._VELOCITY, ATTITUDE] = -make_cross_matrix(force_mps2) * dt_s
        transition[self._VELOCITY, self._ACCEL_BIAS] = -middle * dt_s
        return transition
