"""The interface between `RealVehicle` and one firmware's protocol."""

from abc import ABC, abstractmethod
from collections import deque

from holeshot.connectors.common.ports import Port
from holeshot.connectors.common.state_buffer import OdometryBuffer
from holeshot.connectors.common.thrust_curve import ThrustCurve
from holeshot.protocol import Control, ImuSample, InputError, Odometry
from holeshot.protocol.units import Vector

MAX_COMMAND_TIMEOUT_S = 0.5  # the longest that firmware may keep flying holeshot's last command
STATE_TIMEOUT_S = 0.2


class UnsafeSetupError(InputError):
    def __init__(self, title: str, problems: list[str]) -> None:
        lines = "".join(f"\n  - {problem}" for problem in problems)
        super().__init__(f"{title} is not set up safely for holeshot:{lines}")


class Autopilot(ABC):
    """Reads the firmware's version and settings on construction. Never arms or changes mode."""

    title: str  # firmware name and version
    ports: list[Port]
    problems: list[str]  # unsafe settings, each with its fix
    curve: ThrustCurve
    max_rates_radps: Vector
    odometry_buffer: OdometryBuffer
    imu: deque[ImuSample]
    last_status_s: float  # when the last status message arrived
    armed = False
    pilot_has_throttle = False  # holeshot commands only roll, pitch and yaw
    needs_setpoint_stream = False  # before the pilot can hand over

    @abstractmethod
    def poll(self, now_s: float) -> None:
        """Process received messages, and send the requests that are due."""

    @abstractmethod
    def get_switch_state(self, now_s: float) -> bool | None:
        """Return whether the handover switch is on, or None if its state is unknown."""

    @abstractmethod
    def get_blocking_fault(self, now_s: float) -> str | None:
        """Return why the autopilot cannot follow controls now, or None if it can."""

    @abstractmethod
    def get_handover_fault(self, now_s: float) -> str | None:
        """Return why a handover would be unsafe now, such as a throttle stick far from hover."""

    @abstractmethod
    def send(self, rates: Control, thrust_mps2: float, now_s: float) -> None: ...

    @abstractmethod
    def format_command(self, rates: Control, thrust_mps2: float) -> str:
        """Return a description of the message that `send` would transmit."""

    def send_native(self, control: Control, thrust_mps2: float, state: Odometry | None) -> bool:
        """Send an attitude or velocity for the firmware's own controller, if it can track it now.

        `thrust_mps2` applies to an attitude only. Returns whether the control was sent.
        """
        return False

    def get_pilot_rates(self) -> Control | None:
        """Return the pilot's sticks as thrust and body rates, if that is what they command."""
        return None

    def get_state(self, now_s: float) -> Odometry | None:
        is_fresh = now_s - self.odometry_buffer.newest_s < STATE_TIMEOUT_S
        return self.odometry_buffer.get_state_at(now_s) if is_fresh else None
