"""Advances the filter to each frame with the IMU and odometry, and reports sensor faults."""

import math

import numpy as np

from holeshot.policies.gates import vectors
from holeshot.policies.gates.estimation import inertial, kalman, odometry
from holeshot.policies.gates.estimation.gate_map import GateMap
from holeshot.policies.gates.estimation.gate_measurement import Exposure
from holeshot.policies.gates.snapshot import Stateful
from holeshot.policies.gates.vectors import State
from holeshot.protocol import Frame, Hello, Pose, rotations
from holeshot.protocol.units import GRAVITY_MPS2, Vector

_RECOVERY_TIME_S = 3.0  # odometry is trusted again after this long without a fault
_MAX_RACING_SIGMA_MPS = 1.0  # of the velocity estimate
_MAX_BRAKING_SIGMA_MPS = 2.0
_IMU_TIMEOUT_S = 0.03  # the newest sample is held for this long, and then a model replaces it


class StateEstimator(Stateful):
    """The filter stays at the frame's `captured_s`; `get_state` adds any newer IMU samples."""

    state_fields = (
        "is_initialized",
        "has_odometry",
        "time_s",
        "dt_s",
        "_imu",
        "_odometry",
        "_frame_s",
        "_fault",
        "_fault_s",
        "_started_airborne",
    )

    def __init__(self, hello: Hello, gate_map: GateMap, start: Pose | None) -> None:
        self.is_initialized = False  # whether the pose is known
        self.has_odometry = False  # whether this frame's odometry was used
        self.time_s = 0.0  # of `get_state`
        self.dt_s = 0.0  # since the previous frame's `time_s`
        self.exposure = Exposure(0.0, vectors.IDENTITY, vectors.ZERO)  # of the latest frame
        self._map = gate_map
        self._hello = hello
        self._start = start
        self._imu = inertial.ImuBuffer()
        self._odometry: State | None = None  # at the latest frame, if valid
        self._frame_s = -math.inf
        self._fault = ""
        self._fault_s = -math.inf
        self._started_airborne = hello.airborne
        self._unused_transition = np.zeros((kalman.GATES, kalman.GATES))

    @property
    def fault_reason(self) -> str | None:
        """Why the estimate is unfit for racing, or None."""
        if self._frame_s < self._fault_s + _RECOVERY_TIME_S:
            return self._fault
        if not self.has_odometry and self.velocity_sigma_mps > _MAX_RACING_SIGMA_MPS:
            return "lost: no gate has been seen for too long to fly on the IMU"
        return None

    @property
    def can_brake(self) -> bool:
        """Whether the velocity estimate is accurate enough to brake with."""
        return self.has_odometry or self.velocity_sigma_mps <= _MAX_BRAKING_SIGMA_MPS

    @property
    def velocity_sigma_mps(self) -> float:
        """The standard deviation of the vertical and the forward velocity, whichever is larger.

        The lateral one includes the heading's uncertainty, which rotates the whole map with it.
        """
        block = slice(kalman.VELOCITY, kalman.ATTITUDE)
        (xx, xy, _), (_, yy, _), (_, _, zz) = self._map.covariance[block, block].tolist()
        x, y, _ = self._map.state[block].tolist()
        x += 1e-3
        forward = (xx * x * x + 2 * xy * x * y + yy * y * y) / (x * x + y * y + 1e-12)
        return math.sqrt(max(forward, zz, 0.0))

    @property
    def odometry_yaw_rad(self) -> float:
        """The map's heading of a drone whose odometry reports a heading of 0."""
        return self._map.state.item(kalman.ODOMETRY_YAW) + self._map.state.item(
            kalman.HEADING_ERROR
        )

    def get_state(self) -> State:
        """Return the drone's state at `time_s`."""
        position, velocity, attitude, rates = inertial.integrate_imu(
            self._map.state, self._map.attitude, self._imu.samples, self._frame_s, self.time_s,
            self._unused_transition,
        )[0]  # fmt: skip
        if self._odometry and self.time_s - self._frame_s < 1e-3:
            rates = self._odometry[3]
        return position, velocity, attitude, rates

    def _find_exposure(self) -> Exposure:
        """Return the drone's rotation since this frame's estimated exposure time."""
        state = self._map.state
        delay_s = min(max(state.item(kalman.CAMERA_DELAY), -0.05), inertial.MAX_CAMERA_DELAY_S)
        rotation, rates = inertial.get_past_rotation(
            state, self._imu.samples, self._frame_s, delay_s
        )
        return Exposure(delay_s, rotation, rates)

    def advance(self, frame: Frame, commanded: tuple[float, ...]) -> None:
        """Advance to `frame`. `commanded` is the latest thrust in m/s^2 and body rates."""
        now_s = float(frame.captured_s)
        previous_s = min(self._frame_s, now_s) if self.is_initialized else now_s
        if now_s < self._frame_s:  # the clock was reset
            self._imu.clear()
            self._fault_s += now_s - self._frame_s
        self._frame_s = now_s
        previous = self._odometry
        current = odometry.validate_odometry(frame.odometry) if self._hello.odometry else None
        self._odometry = current
        if self._hello.odometry and current is None:
            self._record_fault("odometry is NaN" if frame.odometry else "odometry is missing")
        dt_s = now_s - previous_s
        vehicle = self._hello.vehicle
        if (
            previous
            and current
            and (jump := odometry.describe_jump(previous, current, dt_s, vehicle))
        ):
            self._record_fault(jump)
            previous = None
        is_first = not self.is_initialized
        if is_first and not self._initialize(frame, current):
            return
        self._imu.add_measured(frame.imu, previous_s, now_s)
        if self._imu.measured_s < now_s - _IMU_TIMEOUT_S and self._imu.newest_s < now_s:
            gyro, accel = self._model_imu_sample(commanded)
            if previous and current and dt_s > 1e-6:
                gyro = vectors.scale_vector(1 / dt_s, odometry.get_body_rotation(previous, current))
            self._imu.add_modelled(previous_s, now_s, gyro, accel)
        filter_arrays = self._map.state, self._map.covariance, self._map.attitude
        inertial.predict_from_imu(*filter_arrays, self._imu.samples, previous_s, now_s)
        if current:
            if not (previous or is_first):
                odometry.align_odometry(*filter_arrays, current)
            previous_m = (previous or current)[0]
            rows = odometry.linearize_odometry(*filter_arrays, current, previous_m, dt_s)
            kalman.update_filter(*filter_arrays, rows, 0.0)
        self.has_odometry = current is not None
        time_s = max(now_s, self._imu.newest_s)
        self.dt_s = 0.0 if is_first else max(time_s - self.time_s, 0.0)
        self.time_s = time_s
        self.exposure = self._find_exposure()

    def _record_fault(self, fault: str) -> None:
        self._fault = fault
        self._fault_s = self._frame_s

    def _initialize(self, frame: Frame, current: State | None) -> bool:
        """Set the initial state from odometry or the start pose. Return whether one is known."""
        state = self._map.state
        sigmas = kalman.create_initial_sigmas()
        self._started_airborne |= bool(frame.next_gate)
        if current:
            state[:3], state[3:6], self._map.attitude[:], _ = current
            state[kalman.ODOMETRY_POSITION : kalman.VELOCITY_BIAS] = current[0]
            # The first odometry update sets these variances.
            sigmas[kalman.VELOCITY : kalman.GYRO_BIAS] = 1.0
            sigmas[kalman.ODOMETRY_POSITION : kalman.VELOCITY_BIAS] = 1.0
            sigmas[kalman.VELOCITY_BIAS : kalman.ODOMETRY_YAW] = 0.15
            sigmas[kalman.HEADING_ERROR] = 0.1
            if self._started_airborne:  # the odometry has drifted since the start
                sigmas[:3] = 0.3
                sigmas[kalman.ODOMETRY_YAW] = 0.04
        elif self._hello.odometry:
            return False
        elif self._start and not self._started_airborne:
            state[:3] = self._start.position_m
            tilt_rad = inertial.measure_tilt_at_rest(frame.imu)
            roll_rad, pitch_rad = tilt_rad or (0.0, 0.0)
            yaw_rad = self._start.yaw_rad
            self._map.attitude[:] = rotations.euler_to_quaternion(roll_rad, pitch_rad, yaw_rad)
            sigmas[kalman.ATTITUDE : kalman.HEADING] = 0.03 if tilt_rad else 0.01
        else:
            self._record_fault("lost: without odometry the policy must begin at the course's start")
            return False
        self._map.covariance[: kalman.GATES, : kalman.GATES] = np.diag(sigmas**2)
        self.is_initialized = True
        return True

    def _model_imu_sample(self, commanded: tuple[float, ...]) -> tuple[Vector, Vector]:
        """Return the rates and specific force of an ideal vehicle, which suffice for braking."""
        thrust, p, q, r = commanded
        vehicle = self._hello.vehicle
        drag = vehicle.drag_per_s * math.sqrt(thrust / GRAVITY_MPS2)
        body_from_world = vectors.invert_quaternion(vectors.get_quaternion(self._map.attitude))
        velocity = vectors.get_vector(self._map.state, kalman.VELOCITY)
        x, y, z = vectors.rotate_vector(body_from_world, velocity)
        return (p, q, r), (-drag * x, -drag * y, thrust - drag * z)
