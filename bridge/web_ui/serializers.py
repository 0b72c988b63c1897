"""Payloads for the web UI, shared by live flights and recordings."""

import itertools
import math
import struct
from typing import Any

import numpy as np

from holeshot.bridge.recording import records
from holeshot.bridge.recording.images import encode_jpeg, get_stick_positions
from holeshot.bridge.recording.records import STAGES
from holeshot.policies import SeenGate
from holeshot.protocol import Control, Frame, Hello, Reply
from holeshot.protocol.headers import FrameHeader

COLUMNS = (
    *("time", "x", "y", "z", "heading", "speed", "status", "gate"),
    *("throttle", "roll", "pitch", "yaw", *STAGES),
)
STATUSES = ("ok", "late", "failsafe", "superseded")
MAX_SCALARS = 12
_MAX_EXTRA_CAMERAS = 4
_MAX_EXTRA_SIDE_PX = 400
_MID_GREY_DEPTH_M = 5
_QUALITY = 80
_MAX_SIDE_PX = 960
_UNKNOWN = math.nan


def pack_message(body: dict[str, Any], *jpegs: bytes | memoryview) -> bytes:
    """Pack a little-endian u32 length, that many bytes of JSON, then the JPEGs."""
    text = records.encode_json(body | {"jpeg_sizes": [len(jpeg) for jpeg in jpegs]})
    return b"".join((struct.pack("<I", len(text)), text, *jpegs))


def build_row(time_s: float, header: FrameHeader, reply: Reply | None, hello: Hello) -> list[float]:
    """Return one frame's values in the order of COLUMNS. Stages are in milliseconds."""
    motion = [_UNKNOWN] * 5
    if odometry := header.odometry:
        x, y, z, w = odometry.world_from_body
        heading = math.atan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z))
        motion = [*odometry.position_m, heading, math.hypot(*odometry.velocity_mps)]
    gate = _UNKNOWN if header.next_gate is None else header.next_gate
    if reply is None:
        return [time_s, *motion, STATUSES.index("superseded"), gate, *[_UNKNOWN] * 9]
    return [
        *(time_s, *motion, STATUSES.index(reply.status), gate),
        *get_stick_positions(reply.control, hello.vehicle),
        *(1000 * reply.stages_s.get(stage, 0) for stage in STAGES),
    ]


def round_rows(rows: Any) -> list[list[float]]:
    """Round all columns except the time, which must stay equal to that of the frame's events."""
    table = np.array(rows).reshape(-1, len(COLUMNS))
    with np.errstate(all="ignore"):
        table[:, 1:] = table[:, 1:].round(3)
    return table.tolist()


def describe_flight(hello: Hello, budget_s: float) -> dict[str, Any]:
    """Return the properties that are constant during a flight."""
    return {
        "name": hello.name,
        "course": hello.course,
        "lockstep": hello.lockstep,
        "budget_ms": 1000 * budget_s,
    }


def describe_frame(
    header: FrameHeader,
    frame: Frame | None,
    seen: tuple[SeenGate, ...],
    shadow: Control | None,
    hello: Hello,
) -> tuple[dict[str, Any], list[bytes | memoryview]]:
    """Return a frame's overlays, and the JPEGs of its main image and its `extra_images`."""
    extra_images = _list_extra_images(frame) if frame else []
    info = {
        "frame": header.id,
        "width": frame.image.shape[1] if frame else header.width,
        "height": frame.image.shape[0] if frame else header.height,
        "seen": seen,
        "shadow": shadow and get_stick_positions(shadow, hello.vehicle),
        "extra_images": [label for label, _ in extra_images],
    }
    jpegs = [encode_jpeg(rgb, _QUALITY, _MAX_EXTRA_SIDE_PX) for _, rgb in extra_images]
    return info, [encode_image(frame.image if frame else None), *jpegs]


def _list_extra_images(frame: Frame) -> list[tuple[str, np.ndarray]]:
    images = [(f"Camera {name}", rgb) for name, rgb in frame.images.items()][:_MAX_EXTRA_CAMERAS]
    if frame.depth_m is not None:
        stride = max(frame.depth_m.shape) // _MAX_EXTRA_SIDE_PX + 1
        depth_m = np.nan_to_num(frame.depth_m[::stride, ::stride], nan=np.inf).clip(0, 1e6)
        grey = np.where(depth_m > 0, 255 / (1 + depth_m / _MID_GREY_DEPTH_M), 0).astype(np.uint8)
        images.append((f"Depth: mid grey is {_MID_GREY_DEPTH_M} m", np.dstack([grey] * 3)))
    return images


def select_scalars(scalars: dict[str, float]) -> dict[str, float]:
    return dict(itertools.islice(scalars.items(), MAX_SCALARS))


def encode_image(rgb: np.ndarray | None) -> bytes | memoryview:
    return b"" if rgb is None else encode_jpeg(rgb, _QUALITY, _MAX_SIDE_PX)
