"""A gate policy without its detector: state estimation, planning and control."""

import math
from collections.abc import Sequence

import numpy as np

from holeshot.policies.gates import vectors
from holeshot.policies.gates.control.controller import Controller
from holeshot.policies.gates.detectors import Detection
from holeshot.policies.gates.estimation.gate_counter import GateCounter
from holeshot.policies.gates.estimation.gate_map import GateMap
from holeshot.policies.gates.estimation.gate_observer import GateObserver
from holeshot.policies.gates.estimation.state_estimator import StateEstimator
from holeshot.policies.gates.planning.state_machine import FlightStateMachine
from holeshot.policies.gates.snapshot import Stateful
from holeshot.policies.policy import Failsafe
from holeshot.protocol import Camera, Control, Frame, Hello, PolicyError
from holeshot.protocol.units import GRAVITY_MPS2


class NavigationPipeline(Stateful):
    """For each frame, call `advance` and then `compute_control`.

    Raises:
        PolicyError: If `hello` lacks a required sensor or control kind.
    """

    state_fields = (
        "map",
        "estimator",
        "gate_counter",
        "state_machine",
        "controller",
        "notice",
        "_is_applied",
    )

    def __init__(self, hello: Hello) -> None:
        camera = hello.camera
        course = hello.course
        if camera is None or course is None:
            raise PolicyError("racing needs a camera and a course in the Hello")
        if not (hello.odometry or (hello.imu and course.start)):
            raise PolicyError("racing needs odometry, or else an IMU and the course's start pose")
        if not {"rates", "attitude"} & set(hello.controls):
            raise PolicyError("racing gives rates or attitude, which this vehicle does not take")
        self.camera = camera
        self.map = GateMap(course, hello.vehicle.radius_m)
        self.estimator = StateEstimator(hello, self.map, course.start)
        self.gate_counter = GateCounter(self.map, course.laps * len(course.gates))
        self.state_machine = FlightStateMachine(hello, course, camera, self.map)
        self.controller = Controller(hello)
        self.notice: str | None = None
        self._observer = GateObserver(self.map, camera)
        self._is_applied = True  # whether the previous frame gave a control, not a Failsafe

    def advance(self, frame: Frame) -> None:
        """Propagate the estimate with the frame's IMU samples and odometry."""
        controller = self.controller
        is_first_frame = not self.estimator.is_initialized
        hover = (GRAVITY_MPS2, 0.0, 0.0, 0.0)
        self.estimator.advance(frame, controller.get_command() if self._is_applied else hover)
        if is_first_frame and frame.imu:
            controller.set_initial_thrust(frame.imu[-1].accel_mps2[2])

    def predict_corners(self, camera: Camera) -> np.ndarray | None:
        """Return the corners (n, 4, 2) of the gates that were detected in the previous frame.

        Returns None if there are none, or if the next gate has yet to be found.
        """
        estimator = self.estimator
        pass_index = self.gate_counter.pass_index
        if not estimator.is_initialized or self.map.get_uncertainty_ratio(pass_index) >= 1:
            return None
        since_s = estimator.time_s - 1.5 * estimator.dt_s
        return self._observer.predict_corners(camera, estimator.exposure, since_s)

    def compute_control(
        self, frame: Frame, detections: Sequence[Detection], camera: Camera
    ) -> Control | Failsafe:
        """Update the estimate with `detections`. `camera` is scaled to the frame's size."""
        estimator = self.estimator
        machine = self.state_machine
        if not estimator.is_initialized:
            return self._enter_failsafe(estimator.fault_reason)
        now_s = estimator.time_s
        prior = estimator.get_state()
        self._observer.update_map(
            detections, camera, estimator.exposure, self.gate_counter.pass_index, now_s
        )
        self.gate_counter.update(prior[0], frame.next_gate, now_s)
        pass_index = self.gate_counter.pass_index
        has_search_failed = machine.search.has_failed and machine.search.pass_index == pass_index
        is_lost = has_search_failed and self.map.get_last_seen_s(pass_index) < now_s
        if is_lost and not frame.overridden:
            return self._enter_failsafe(machine.search.notice)
        state = estimator.get_state()
        shift_m = vectors.subtract(state[0], prior[0])
        shift_mps = vectors.subtract(state[1], prior[1])
        fault_reason = estimator.fault_reason
        dt_s = estimator.dt_s if self._is_applied and not frame.overridden else math.inf
        prediction = self.controller.predict(state, shift_mps, dt_s)
        setpoint, camera_direction = machine.update(
            state,
            prediction,
            self.controller.get_performance(),
            shift_m,
            now_s,
            dt_s,
            pass_index,
            fault_reason,
        )
        # The IMU alone can brake the drone, but cannot hold its position.
        is_braking_over = machine.has_stopped or not estimator.can_brake
        if fault_reason and not estimator.has_odometry and is_braking_over:
            return self._enter_failsafe(fault_reason)
        self.notice = machine.notice
        self._is_applied = True
        return self.controller.compute_control(
            prediction.state, setpoint, camera_direction, estimator.odometry_yaw_rad
        )

    def _enter_failsafe(self, cause: str | None) -> Failsafe:
        self.notice = cause or "the pose is unknown"
        self._is_applied = False
        return Failsafe(self.notice)
