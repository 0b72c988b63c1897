"""The interface to one firmware's SITL: its true state, a scripted pilot and fault switches."""

import math
import threading
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable

from holeshot.connectors.autopilots.autopilot import Autopilot
from holeshot.connectors.common.state_buffer import OdometryBuffer
from holeshot.connectors.common.workers import TICK_S, PollingThread
from holeshot.connectors.sitl.ports import FaultyPort
from holeshot.protocol import Control, HoleshotError, InputError, Odometry, Pose, Vehicle
from holeshot.protocol.rotations import euler_to_quaternion, quaternion_to_euler, rotate_vector
from holeshot.protocol.units import GRAVITY_MPS2

# The scale of the scripted pilot's sticks.
PILOT_LIMITS = Vehicle(stick_tilt_rad=0.5, stick_climb_mps=2.0, stick_yaw_radps=2.0)
_MAX_SPEED_MPS = 3.5
_POSITION_GAIN_PER_S = 1.1
_VELOCITY_GAIN_PER_S = 2.6
_HEIGHT_GAIN_PER_S = 1.5
_HEADING_GAIN_PER_S = 2.5
_MIN_CRUISE_HEIGHT_M = 0.5


class NotSimulatedError(InputError):
    def __init__(self, address: str, missing_evidence: str) -> None:
        super().__init__(
            f"{address} has not proved itself a simulation ({missing_evidence}), so it is not "
            "armed; for a real vehicle use `holeshot connect`"
        )


class SitlError(HoleshotError):
    """The simulated vehicle did not reach a state that the rehearsal needs."""


class Simulation(ABC):
    """A subclass's constructor raises NotSimulatedError before it sends any pilot input."""

    name: str  # as on the command line
    connector_port: FaultyPort
    worker: PollingThread  # exchanges state and pilot input with the firmware
    is_armed = False

    def __init__(self) -> None:
        self.goal: Pose | None = None  # where the pilot flies; None centres the sticks
        self.is_handed_over = False
        self._true_states = OdometryBuffer()
        self._lock = threading.Lock()

    @abstractmethod
    def connect_autopilot(self, skipped: Counter[str]) -> Autopilot:
        """Create the connector that a real vehicle would have, on `connector_port`."""

    @abstractmethod
    def arm(self) -> None:
        """Arm on the ground, with the throttle low. Raises SitlError on a timeout."""

    @abstractmethod
    def set_handover(self, is_on: bool) -> None: ...

    @abstractmethod
    def set_radio(self, is_working: bool) -> None: ...

    @abstractmethod
    def set_position_source(self, is_working: bool) -> None: ...

    @abstractmethod
    def close(self) -> None:
        """Land or disarm, and stop `worker`."""

    def set_angle_mode(self, is_on: bool) -> None:
        raise InputError(f"{self.name} has no ANGLE mode")

    def get_true_state(self, time_s: float | None = None) -> Odometry:
        """Return the state at `time_s` of time.perf_counter(); by default, the current state."""
        with self._lock:
            state = self._true_states.get_state_at(time_s or time.perf_counter())
        assert state is not None  # the constructor waits for the first sample
        return state

    def wait_until(self, condition: Callable[[], object], timeout_s: float) -> bool:
        """Return whether `condition` became true within `timeout_s`."""
        deadline_s = time.perf_counter() + timeout_s
        while not condition():
            self.worker.raise_if_failed()
            if time.perf_counter() > deadline_s:
                return False
            time.sleep(TICK_S)
        return True

    def _add_true_state(self, time_s: float, state: Odometry) -> None:
        with self._lock:
            self._true_states.add(time_s, state)

    def _compute_pilot_sticks(self) -> Control:
        """Return sticks, on the scale of PILOT_LIMITS, that fly to `goal` and stop there."""
        if (goal := self.goal) is None:
            return Control.sticks()
        state = self.get_true_state()
        x, y, z = state.position_m
        goal_x, goal_y, goal_z = goal.position_m
        distance_m = math.hypot(goal_x - x, goal_y - y)
        gain = min(_POSITION_GAIN_PER_S, _MAX_SPEED_MPS / max(distance_m, 1e-6))
        if z < _MIN_CRUISE_HEIGHT_M:
            gain = 0.0
        acceleration_mps2 = (
            _VELOCITY_GAIN_PER_S * (gain * (goal_x - x) - state.velocity_mps[0]),
            _VELOCITY_GAIN_PER_S * (gain * (goal_y - y) - state.velocity_mps[1]),
            0.0,
        )
        yaw_rad = quaternion_to_euler(state.world_from_body)[2]
        forward, left, _ = rotate_vector(euler_to_quaternion(0, 0, -yaw_rad), acceleration_mps2)
        yaw_error_rad = math.remainder(goal.yaw_rad - yaw_rad, math.tau)
        sticks = (
            _HEIGHT_GAIN_PER_S * (goal_z - z) / PILOT_LIMITS.stick_climb_mps,
            math.atan2(-left, GRAVITY_MPS2) / PILOT_LIMITS.stick_tilt_rad,
            math.atan2(forward, GRAVITY_MPS2) / PILOT_LIMITS.stick_tilt_rad,
            -_HEADING_GAIN_PER_S * yaw_error_rad / PILOT_LIMITS.stick_yaw_radps,
        )
        return Control.sticks(*(min(max(stick, -1.0), 1.0) for stick in sticks))
