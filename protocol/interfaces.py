"""The interfaces that `holeshot.clients.fly` requires of a simulator, camera or vehicle.

They are structural: a class needs the members, and need not inherit from them.
"""

from typing import Protocol, runtime_checkable

from holeshot.protocol import Frame, Hello, Reply


class FrameSource(Protocol):
    """Produces frames and applies controls."""

    @property
    def done(self) -> bool:
        """True ends the flight."""

    def hello(self) -> Hello:
        """Return the camera, vehicle, course and frame rate. `fly` sets the other fields."""

    def capture(self) -> Frame | None:
        """Return the newest frame without blocking, or None if there is no new frame."""

    def apply(self, reply: Reply) -> None:
        """Apply a control until the next call.

        Args:
            reply: On status `failsafe`, level and brake, or return control to the pilot.
        """


class SteppedSource(FrameSource, Protocol):
    """A simulator whose time advances only in `advance`. It can run in lockstep."""

    def advance(self, dt_s: float) -> None:
        """Advance simulated time by `dt_s` seconds."""


@runtime_checkable
class RealTimeSource(FrameSource, Protocol):
    """A camera or simulator that runs on its own clock."""

    def fileno(self) -> int:
        """Return a descriptor that is readable when a frame is ready; `capture` drains it."""
