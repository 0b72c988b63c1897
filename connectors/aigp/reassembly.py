"""Reassembly of video frames and the track from chunks that may be lost or reordered."""

import math
import struct
from collections import Counter

from holeshot.connectors.common.gate_transforms import get_heading_rad, translate_point
from holeshot.protocol import Gate, InputError
from holeshot.protocol.rotations import (
    convert_ned_quaternion,
    convert_ned_vector,
    is_attitude,
    rotate_vector,
)

_VIDEO_HEADER = struct.Struct("<IHHIIQ")
_MAX_JPEG_BYTES = 4 << 20
_MAX_PARTIAL_FRAMES = 4
_RESTART_FRAMES = 30  # an id this far back means that the simulator has started again
_GATE = struct.Struct("<H9f")
_MAX_TRACK_CHUNKS = 64
_OPENING_TO_OUTER_RATIO = 1.5 / 2.72  # a gate's stated width is its outer one
# From the gate's origin up to its centre: 1.04 m of the stated 2.72 m, fitted to recorded frames.
_CENTRE_TO_HEIGHT_RATIO = 1.04 / 2.72
_NORMAL = (0.0, -1.0, 0.0)  # the gate's own +y, in our axes


class VideoReassembler:
    def __init__(self, skipped: Counter[str]) -> None:
        self._skipped = skipped
        self._partial_frames: dict[int, tuple[float, dict[int, bytes]]] = {}
        self._newest_frame_id = -1

    def add(self, datagram: bytes, time_s: float) -> tuple[bytes, float] | None:
        """Return a completed JPEG and the `time_s` of its earliest chunk, or None."""
        if len(datagram) < _VIDEO_HEADER.size:
            self._skipped["damaged video chunks"] += 1
            return None
        frame_id, index, count, jpeg_bytes, size, _ = _VIDEO_HEADER.unpack_from(datagram)
        chunk = datagram[_VIDEO_HEADER.size :]
        # All chunks but the last are full, so this bounds what a frame can hold.
        fits = size * (count - 1) <= jpeg_bytes <= _MAX_JPEG_BYTES
        if index >= count or size != len(chunk) or not fits:
            self._skipped["damaged video chunks"] += 1
            return None
        if self._newest_frame_id - _RESTART_FRAMES < frame_id <= self._newest_frame_id:
            return None  # a duplicate, or part of a frame already counted as lost
        first_s, chunks = self._partial_frames.setdefault(frame_id, (time_s, {}))
        chunks[index] = chunk
        if len(chunks) >= count or sum(map(len, chunks.values())) > jpeg_bytes:
            return self._assemble_frame(frame_id, jpeg_bytes, first_s)
        if len(self._partial_frames) > _MAX_PARTIAL_FRAMES:
            del self._partial_frames[next(iter(self._partial_frames))]
            self._skipped["frames with lost chunks"] += 1
        return None

    def _assemble_frame(
        self, frame_id: int, jpeg_bytes: int, first_s: float
    ) -> tuple[bytes, float] | None:
        chunks = self._partial_frames.pop(frame_id)[1]
        jpeg = b"".join(chunk for _, chunk in sorted(chunks.items()))
        if len(jpeg) != jpeg_bytes:
            self._skipped["damaged video chunks"] += 1
            return None
        self._newest_frame_id = frame_id
        for older in [other for other in self._partial_frames if other < frame_id]:
            del self._partial_frames[older]
            self._skipped["frames with lost chunks"] += 1
        return jpeg, first_s


class TrackReassembler:
    """`gates` is None until a track is complete, and empty if its poses are withheld."""

    def __init__(self, skipped: Counter[str]) -> None:
        self._skipped = skipped
        self.gates: tuple[Gate, ...] | None = None
        self.count = 0
        self._transfer_id: int | None = None
        self._chunk_count: int | None = None
        self._received_chunks: dict[int, bytes] = {}

    def announce(self, transfer_id: int, chunk_count: int) -> None:
        self._start_transfer(transfer_id)
        self._chunk_count = chunk_count
        self._assemble_track()

    def add(self, index: int, data: bytes) -> None:
        self._start_transfer(int.from_bytes(data[1:3], "little"))
        if index < _MAX_TRACK_CHUNKS:
            self._received_chunks[index] = data[3:]
            self._assemble_track()

    def _start_transfer(self, transfer_id: int) -> None:
        if transfer_id != self._transfer_id:
            self._skipped["tracks with lost chunks"] += bool(self._received_chunks)
            self._transfer_id = transfer_id
            self._chunk_count = None
            self._received_chunks = {}

    def _assemble_track(self) -> None:
        if not self._chunk_count or any(
            index not in self._received_chunks for index in range(self._chunk_count)
        ):
            return
        data = b"".join(self._received_chunks[index] for index in range(self._chunk_count))
        self._received_chunks = {}
        count = int.from_bytes(data[:2], "little")
        try:
            records = sorted(_GATE.unpack_from(data, 2 + i * _GATE.size) for i in range(count))
            withheld = not any(any(record[1:4]) or record[8] for record in records)
            self.gates = () if withheld else tuple(_parse_gate(*record[1:]) for record in records)
            self.count = count
        except struct.error, InputError:
            self._skipped["damaged tracks"] += 1


def _parse_gate(*values: float) -> Gate:
    attitude = convert_ned_quaternion(*values[3:7])
    width_m, height_m = values[7:]
    if not is_attitude(attitude) or math.isnan(width_m + height_m):
        raise InputError("a gate has no attitude or size")
    centre_m = translate_point(
        convert_ned_vector(*values[:3]),
        rotate_vector(attitude, (0.0, 0.0, height_m * _CENTRE_TO_HEIGHT_RATIO)),
    )
    outer_m = min(width_m, height_m)
    size_m = outer_m * _OPENING_TO_OUTER_RATIO
    return Gate(centre_m, get_heading_rad(attitude, _NORMAL), size_m, (outer_m - size_m) / 2)
