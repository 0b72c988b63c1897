"""Message headers other than Hello and Reply. docs/protocol.md describes each."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from holeshot.protocol.arrays import ArrayRef, split_payload, unpack_arrays
from holeshot.protocol.camera import MAX_SIDE_PX
from holeshot.protocol.errors import InputError
from holeshot.protocol.framing import MAX_PAYLOAD_BYTES, pack_frame_header
from holeshot.protocol.link import LinkStatistics
from holeshot.protocol.messages import Frame, ImuSample, Odometry, Reply
from holeshot.protocol.units import require_finite, require_within

Encoding = Literal["rgb", "bgr", "rgba", "bgra", "grey", "jpeg"]
CHANNELS = {"rgb": 3, "bgr": 3, "rgba": 4, "bgra": 4, "grey": 1}
MAX_IMU_SAMPLES = 1024  # carried over from superseded frames to the next one
MAX_DOWNSCALE = 4
MAX_UPLOAD_BYTES = 512 << 20  # all files of one `holeshot load`
WEBSOCKET_PATH = "/fly"


@dataclass(frozen=True, slots=True)
class SharedMemoryRef:
    """The location of a frame's pixels in shared memory; the message then has no payload."""

    name: str
    offset: int
    size: int


@dataclass(slots=True)
class FrameHeader:
    id: int
    width: int
    height: int
    encoding: Encoding = "rgb"
    captured_s: float = 0.0
    sent_s: float | None = None  # the client's monotonic clock
    age_s: float = 0.0  # from capture to sending
    odometry: Odometry | None = None
    imu: tuple[ImuSample, ...] = ()
    next_gate: int | None = None
    shared: SharedMemoryRef | None = None
    overridden: bool = False
    imu_index: int | None = None  # of imu[0] among the flight's samples, to drop repeats
    downscale: Literal[1, 2, 4] = 1  # the JPEG has width / downscale columns, rounded up
    arrays: tuple[ArrayRef, ...] = ()  # they follow the main image in the payload

    def __post_init__(self) -> None:
        require_image_size(self.width, self.height)
        require_within("id", self.id, 0, 2**63)
        require_within("imu_index", self.imu_index or 0, 0, 2**63)
        require_within("age_s", self.age_s, 0, 1e9)
        require_within("next_gate", self.next_gate or 0, 0, 2**31)
        require_finite("captured_s and sent_s", self.captured_s, self.sent_s or 0)

    @property
    def jpeg_size(self) -> tuple[int, int]:
        """The width and height of the JPEG in the payload."""
        return -(-self.width // self.downscale), -(-self.height // self.downscale)

    def get_image_payload(self, payload: memoryview) -> memoryview:
        """Return the main image's bytes. Raises ProtocolError if `arrays` exceed `payload`."""
        return split_payload(self.arrays, payload)[0] if self.arrays else payload

    def to_frame(self, image: np.ndarray, payload: memoryview | None = None) -> Frame:
        """Return the policy's input, both in flight and in a replay.

        `payload` ends with the bytes of `arrays`, which become views of it.
        """
        images, depth_m, extras = (
            unpack_arrays(self.arrays, split_payload(self.arrays, payload)[1])
            if self.arrays and payload is not None
            else ({}, None, {})
        )
        return Frame(
            image,
            self.captured_s,
            self.odometry,
            self.imu,
            self.next_gate,
            self.id,
            overridden=self.overridden,
            images=images,
            depth_m=depth_m,
            extras=extras,
        )


@dataclass(frozen=True, slots=True)
class Ping:
    sent_s: float
    previous_excess_s: float | None = None  # the previous ping's round trip above the minimum
    link: LinkStatistics | None = None

    def __post_init__(self) -> None:
        require_finite("sent_s and previous_excess_s", self.sent_s, self.previous_excess_s or 0)


@dataclass(frozen=True, slots=True)
class Welcome:
    flight: int
    policy: str
    budget_s: float
    bridge: str = ""  # identifies this run of the bridge
    resume_token: str = field(default="", repr=False)  # empty unless the Hello is `resumable`
    resumed: bool = False  # the Hello's `resume_token` matched, so this is the same flight
    max_downscale: int = 1  # the largest `downscale` of a frame that the bridge accepts


@dataclass(frozen=True, slots=True)
class Request:
    """An action for the bridge, sent on a connection that has no flight."""

    action: str
    flight: int | None = None  # None means every flight
    policy: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    bridge: str | None = None  # from the Welcome; any other bridge refuses the request


def require_image_size(width: int, height: int) -> None:
    has_valid_sides = 0 < width <= MAX_SIDE_PX and 0 < height <= MAX_SIDE_PX
    if not has_valid_sides or width * height * 3 > MAX_PAYLOAD_BYTES:
        raise InputError(
            f"an image of {width}x{height} is outside the limits: sides of 1 to {MAX_SIDE_PX}, "
            f"and {MAX_PAYLOAD_BYTES >> 20} MiB as RGB"
        )


def pack_reply(reply: Reply) -> bytes:
    header = {
        "type": "reply",
        "frame_id": reply.frame_id,
        "control": {"kind": reply.control.kind, "values": reply.control.values},
        "status": reply.status,
        "policy": reply.policy,
        "stages_s": reply.stages_s,
    }
    if reply.cause is not None:
        header["cause"] = reply.cause
    if reply.next_gate is not None:
        header["next_gate"] = reply.next_gate
    if reply.chunk:
        header["chunk"] = reply.chunk
    return pack_frame_header(header)
