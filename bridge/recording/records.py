"""The JSON records of a recording. docs/recording.md describes the format.

A field's name is its stored key, unless its metadata declares another. The tests pin every key.
"""

import dataclasses
import json
import math
import re
import types
import typing
from dataclasses import dataclass, field
from typing import Any, Literal

from holeshot.bridge.flights.events import Notice
from holeshot.policies import SeenGate
from holeshot.protocol import Control, Gate, Hello, Odometry, Reply
from holeshot.protocol.codec import parse_dataclass, to_builtins
from holeshot.protocol.headers import FrameHeader
from holeshot.protocol.units import Vector

VERSION = 1
METADATA = "holeshot"
SUFFIX = ".mcap"
STAGES = ("send", "uplink", "queue", "decode", "policy")


@dataclass(frozen=True, slots=True)
class StartRecord:
    hello: Hello
    flight: int
    budget_s: float
    policy: str
    started: str  # UTC, as ISO 8601
    model: str | None = None
    lossy: bool = False
    in_flight: bool = False  # recording began after the flight's first frame
    version: int = VERSION


@dataclass(frozen=True, slots=True)
class FrameRecord:
    """A frame that reached the bridge, including one that was superseded."""

    header: FrameHeader
    saved: bool = True  # False if its pixels were dropped


@dataclass(slots=True)
class PolicyResultRecord:
    """A policy's result for one frame, on time or late. It has a control or a fault."""

    header: FrameHeader  # the policy's input, with the IMU samples of superseded frames
    policy: str
    instance: int
    model: str | None = None
    shadow: bool = False
    control: Control | None = None
    next_gate: int | None = None
    notice: str | None = None
    fault: str | None = None
    stages_s: dict[str, float] = field(default_factory=dict)
    seen: tuple[SeenGate, ...] = ()
    # The instance whose state was imported just before this frame.
    previous_instance_id: int | None = field(default=None, metadata={"key": "heir_of"})
    imported_state: str | None = None  # that state as msgpack in base64, or "" for None
    airborne: bool = False  # the instance was started in mid-flight
    failsafe_cause: str | None = None  # the policy returned Failsafe
    chunk: tuple[Control, ...] | None = None  # the controls after `control`


@dataclass(frozen=True, slots=True)
class PlanRecord:
    """The active policy's gate map and path, valid until the next such record."""

    gates: tuple[Gate, ...] = ()
    plan_m: tuple[Vector, ...] = ()


@dataclass(frozen=True, slots=True)
class SwapRecord:
    policy: str
    model: str | None = None

    @property
    def description(self) -> str:
        return f"{self.policy} takes over"


@dataclass(frozen=True, slots=True)
class RaceResultRecord:
    """The outcome of the race, as reported by the simulator."""

    finished: bool
    gates_passed: int
    gates_total: int
    track: str = ""
    reason: str | None = None
    time_s: float | None = None
    lap_times_s: tuple[float, ...] = ()
    gates: tuple[Gate, ...] = ()  # ground truth
    gate_times_s: tuple[float, ...] = ()  # of each pass, since the start
    frames: int | None = None  # as the client counted them
    late_frames: int | None = None
    conditions: str | None = None  # the value of `--conditions`
    vehicle_file: str | None = None  # the simulated airframe, as TOML for `--vehicle`

    @property
    def description(self) -> str:
        if self.finished:
            return "finished" if self.time_s is None else f"finished in {self.time_s:.2f} s"
        return self.reason or "did not finish"


@dataclass(frozen=True, slots=True)
class ScalarsRecord:
    """The numbers that the active policy published with its result for one frame."""

    values: dict[str, float]


@dataclass(frozen=True, slots=True)
class TruthRecord:
    """Samples of a simulator's true state, on the clock of `captured_s`. No policy sees them."""

    times_s: tuple[float, ...]
    states: tuple[Odometry, ...]


@dataclass(frozen=True, slots=True)
class EndRecord:
    frames: int
    saved: int
    dropped: int
    problem: str | None = None  # why it stopped before the flight did


@dataclass(frozen=True, slots=True)
class RecordFormat:
    """The stored names of a record type. Released names must never change."""

    topic: str
    schema_name: str


FORMATS: dict[type, RecordFormat] = {
    StartRecord: RecordFormat("/flight/opening", "holeshot.Opening"),
    FrameRecord: RecordFormat("/flight/frame", "holeshot.Sent"),
    PolicyResultRecord: RecordFormat("/flight/turn", "holeshot.Turn"),
    Reply: RecordFormat("/flight/reply", "holeshot.Reply"),
    PlanRecord: RecordFormat("/flight/plan", "holeshot.Plan"),
    SwapRecord: RecordFormat("/flight/swap", "holeshot.Swap"),
    Notice: RecordFormat("/flight/notice", "holeshot.Notice"),
    RaceResultRecord: RecordFormat("/flight/result", "holeshot.Result"),
    EndRecord: RecordFormat("/flight/closing", "holeshot.Closing"),
    ScalarsRecord: RecordFormat("/flight/scalars", "holeshot.Scalars"),
    TruthRecord: RecordFormat("/flight/truth", "holeshot.Truth"),
}
RECORD_TYPES = {stored.topic: record_type for record_type, stored in FORMATS.items()}
RAW = "/camera/image"
JPEG = "/camera/jpeg"
DEPTH = "/camera/depth"
EXTRA_IMAGES = "/camera/extra"
EXTRA_ARRAYS = "/flight/extras"
# Channels are numbered in this order, so that a file whose first chunk is lost can still be read.
# New topics go at the end.
TOPICS = (
    *("/flight/opening", "/flight/frame", "/flight/turn", "/flight/reply", "/flight/plan"),
    *("/flight/swap", "/flight/notice", "/flight/result", "/flight/closing", RAW, JPEG),
    *("/camera/calibration", "/camera/gates", "/tf", "/pose", "/map", "/log"),
    *("/flight/scalars", "/flight/truth", DEPTH, EXTRA_IMAGES, EXTRA_ARRAYS),
)


_serialize = json.JSONEncoder(
    separators=(",", ":"), default=to_builtins, check_circular=False
).encode
_NON_FINITE_PATTERN = re.compile(r'"(?:\\.|[^"\\])*"|NaN|Infinity')
_JSON_REPLACEMENTS = {"NaN": "null", "Infinity": "1e999"}
_JSON_TYPES = {float: "number", int: "integer", str: "string", bool: "boolean"}


def encode_json(record: object) -> bytes:
    """Encode as strict JSON that round-trips floats: NaN becomes null, infinity 1e999."""
    text = _serialize(record)
    if "NaN" in text or "Infinity" in text:
        text = _NON_FINITE_PATTERN.sub(
            lambda match: _JSON_REPLACEMENTS.get(match[0], match[0]), text
        )
    return text.encode()


def decode_record(topic: str, data: bytes) -> Any:
    value = json.loads(data)
    record: Any = parse_dataclass(
        RECORD_TYPES[topic], _restore_nan(value) if b"null" in data else value, topic
    )
    numbers = record.values if type(record) is ScalarsRecord else getattr(record, "stages_s", {})
    if not all(type(number) in (int, float) for number in numbers.values()):
        raise ValueError(f"{topic}: a stage time or scalar is not a number")
    return record


def _restore_nan(value: Any) -> Any:
    """Replace null by NaN. Fields that are None are omitted, so this is unambiguous."""
    if isinstance(value, dict):
        return {key: _restore_nan(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_restore_nan(item) for item in value]
    return math.nan if value is None else value


def build_json_schema(annotation: Any) -> dict[str, Any]:
    """Build a JSON Schema. Nested arrays are omitted, because Foxglove rejects them."""
    origin = typing.get_origin(annotation)
    arguments = typing.get_args(annotation)
    if annotation is ScalarsRecord:  # its keys are the policy's own
        return {"type": "object", "properties": {"values": {"type": "object", "properties": {}}}}
    if dataclasses.is_dataclass(annotation):
        hints = typing.get_type_hints(annotation)
        fields = {
            member.metadata.get("key", member.name): build_json_schema(hints[member.name])
            for member in dataclasses.fields(annotation)
        }
        flat = {
            name: schema
            for name, schema in fields.items()
            if "items" not in schema.get("items", {})
        }
        return {"type": "object", "properties": flat}
    if origin is dict:
        return {"type": "object", "properties": {stage: {"type": "number"} for stage in STAGES}}
    if origin is tuple:
        return {"type": "array", "items": build_json_schema(arguments[0])}
    if origin in (types.UnionType, typing.Union):
        return build_json_schema(arguments[0])
    return {"type": _JSON_TYPES[type(arguments[0]) if origin is Literal else annotation]}
