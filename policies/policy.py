"""The interface that every policy implements."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from holeshot.protocol import Control, Frame, Gate, Hello
from holeshot.protocol.messages import ControlKind, RequiredInput
from holeshot.protocol.units import Vector


@dataclass(frozen=True, slots=True)
class SeenGate:
    confidence: float
    corners_px: tuple[tuple[float, float], ...]  # of the opening, in the frame's pixels


@dataclass(frozen=True, slots=True)
class Insight:
    """A policy's detections, gate map and planned path, for the web UI and recordings."""

    seen: tuple[SeenGate, ...] = ()
    gates: tuple[Gate, ...] = ()  # the estimated gate poses
    plan_m: tuple[Vector, ...] = ()


@dataclass(frozen=True, slots=True)
class Failsafe:
    """Returned by `Policy.act` when the policy cannot compute a safe control.

    The reply has the status `failsafe` and this `cause`. It is not a fault: the policy keeps its
    state and receives the next frame.
    """

    cause: str


type Action = Control | Sequence[Control] | Failsafe


class Policy(ABC):
    """Computes a control from each frame. Each flight has its own instance.

    The same Hello and frames must give the same controls, or a replay will differ: take the time
    from `frame.captured_s`, never from a clock. Frames may be skipped.
    """

    needs: tuple[RequiredInput, ...] = ()  # a flight that lacks one is refused
    gives: ControlKind | None = None  # if known, checked against the vehicle
    simulation_only: ClassVar[bool] = False  # if True, a real vehicle is refused this policy

    is_batchable: bool = True  # set it to False to disable an inherited `act_batch`
    next_gate: int | None = None  # gates passed; later policies get it as `frame.next_gate`
    notice: str | None = None  # sent to the client as the reply's `cause`
    scalars: dict[str, float] | None = None  # named numbers for the web UI and recordings
    model: str | None = None  # identifies the weights in recordings

    def start(self, hello: Hello) -> None:
        """Prepare for a flight. Called once before the first frame, with no deadline.

        Args:
            hello: The flight's vehicle, camera and course; also available as `self.hello`.

        Raises:
            PolicyError: To refuse the flight.
        """
        self.hello = hello

    def export_state(self) -> dict[str, Any] | None:
        """Return the state that the next policy needs at a swap, without modifying this policy.

        Returns:
            Plain msgpack data (dicts with str keys, lists, numbers, str, bytes, None), or None.
        """
        return None

    def import_state(self, state: dict[str, Any] | None) -> None:  # noqa: B027
        """Continue from the previous policy's state. Called at a swap, between two frames.

        Args:
            state: The result of the previous policy's `export_state` after a msgpack round trip
                (tuples become lists). None if it exported nothing or is faulty.

        Raises:
            PolicyError: To refuse the swap; the previous policy remains active.
        """

    @abstractmethod
    def act(self, frame: Frame) -> Action:
        """Compute the control for one frame. An exception restarts the policy.

        Args:
            frame: The newest frame. The policy may keep or modify its image.

        Returns:
            A control of a kind in `hello.controls`, or a list of them with one per frame period
            from this frame's capture, or Failsafe if there is no safe control.
        """

    @classmethod
    def act_batch(cls, policies: Sequence[Self], frames: Sequence[Frame]) -> Sequence[Action]:
        """Override this to compute the controls of several flights in one model call.

        All flights of the policy then run in one process, so load the model once, at module or
        class level. Lockstep flights and replays call `act`.

        Args:
            policies: Each flight's instance.
            frames: Each flight's newest frame, in the same order.

        Returns:
            What `act` would return for each. If it raises, each frame is retried alone.
        """
        return [policy.act(frame) for policy, frame in zip(policies, frames, strict=True)]

    def insight(self) -> Insight | None:
        """Describe the last `act`. Called only while the flight is watched or recorded.

        It must not modify the policy. It may run on another thread; errors become notices.

        Returns:
            What to draw, or None.
        """
        return None
