"""The events of a flight. Times are `time.perf_counter()`.

An observer is called with each event on the event loop, after any control has been sent. It must
return immediately, and must not modify the event.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from holeshot.policies import Insight
from holeshot.protocol import Control, Reply
from holeshot.protocol.headers import FrameHeader


@dataclass(slots=True)
class FrameReceived:
    """A frame as received, with its payload still encoded."""

    id: int
    header: FrameHeader
    payload: memoryview
    arrived_s: float
    due_s: float = math.inf


@dataclass(slots=True)
class PolicyOutput:
    """A policy's validated output for one frame."""

    control: Control  # the failsafe control if `failsafe_cause` is set
    next_gate: int | None = None
    notice: str | None = None
    insight: Insight | None = None
    failsafe_cause: str | None = None  # set if the policy returned Failsafe
    chunk: tuple[Control, ...] = ()  # the controls after `control`, one per frame period
    scalars: dict[str, float] | None = None


@dataclass(slots=True)
class PolicyResult:
    """The result of one policy call, whether or not it met the deadline: an output or a fault."""

    frame: FrameReceived
    output: PolicyOutput | None
    fault: str | None
    policy: str
    model: str | None
    instance_id: int  # changes with each new policy instance, after a swap or a fault
    stages_s: dict[str, float]
    previous_instance_id: int | None = (
        None  # set if `import_state` ran before this frame: the exporter
    )
    imported_state: bytes | None = None  # its argument, as msgpack
    airborne: bool = False  # `Hello.airborne` as this instance was started with it
    shadow: bool = False


@dataclass(frozen=True, slots=True)
class PolicySwapped:
    policy: str
    model: str | None


@dataclass(frozen=True, slots=True)
class Notice:
    text: str


@dataclass(frozen=True, slots=True)
class FlightEnded:
    pass


type Event = FrameReceived | PolicyResult | Reply | PolicySwapped | Notice | FlightEnded
type Observer = Callable[[Event], None]
