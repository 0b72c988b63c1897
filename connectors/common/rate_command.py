"""Convert controls for simulators that accept only body rates and a throttle."""

import math
from dataclasses import dataclass

from holeshot.connectors.common.control_timeout import ControlTimeout
from holeshot.connectors.common.thrust_curve import ThrustCurve
from holeshot.connectors.common.workers import Clock
from holeshot.protocol import Control, Hello, Odometry, Reply
from holeshot.protocol.rotations import convert_ned_vector
from holeshot.protocol.units import Vector
from holeshot.simulators.stabiliser import Stabiliser

_MAX_STEP_S = 0.1


class RateCommandAdapter:
    """Brakes on a failsafe or an expired control, and resumes with the next `ok` control."""

    def __init__(self, hello: Hello, curve: ThrustCurve, clock: Clock) -> None:
        """`clock` times the controls' expiry: simulated time in lockstep, otherwise real time."""
        self._vehicle = hello.vehicle
        self._curve = curve
        self._clock = clock
        self._stabiliser = Stabiliser(hello.vehicle)
        self._timeout = ControlTimeout(hello)
        self._time_s = math.inf

    def handle_reply(self, reply: Reply) -> None:
        self._timeout.handle_reply(reply, self._clock())

    def start_braking(self) -> None:
        self.handle_reply(Reply(0, Control.sticks(), "failsafe"))

    @property
    def needs_updates(self) -> bool:
        """Whether the command changes with the state or with time, between replies."""
        return not self._timeout.is_constant(self._clock())

    def get_control(self) -> Control | None:
        """Return the control to fly, or None if the vehicle must brake."""
        return self._timeout.get_control(self._clock())

    def compute_command(self, state: Odometry, time_s: float) -> tuple[Vector, float]:
        """Return body rates in FRD axes, and the throttle."""
        dt_s = min(max(time_s - self._time_s, 0.0), _MAX_STEP_S)
        self._time_s = time_s
        stabiliser = self._stabiliser
        control = self.get_control()
        rates = (
            stabiliser.compute_rates(control, state, dt_s)
            if control
            else stabiliser.compute_braking_rates(state, dt_s)
        )
        thrust_mps2 = rates.values[0] * self._vehicle.max_thrust_mps2
        return convert_ned_vector(*rates.values[1:]), self._curve.get_throttle(thrust_mps2)


@dataclass(slots=True)
class RaceProgress:
    """Race progress. The field names are the keys of `holeshot race --json`."""

    gates_total: int = 0  # 0 if the flight has no course
    gates_passed: int = 0
    finished: bool = False
    time_s: float | None = None
    reason: str | None = None  # why it ended unfinished

    @property
    def is_over(self) -> bool:
        return self.finished or self.reason is not None

    def __str__(self) -> str:
        return f"gate {self.gates_passed} of {self.gates_total}" if self.gates_total else ""
