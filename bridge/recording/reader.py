"""Reads a complete, truncated or corrupt recording. Images are loaded on demand."""

import bisect
import functools
import math
import operator
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from google.protobuf.message import DecodeError
from mcap.records import Channel, Message

from holeshot.bridge.flights import image_decoding
from holeshot.bridge.recording import foxglove, mcap_scanner, records
from holeshot.bridge.recording.arrays import TOPIC_BY_ROLE, join_arrays
from holeshot.bridge.recording.ground_truth import TrueTrajectory
from holeshot.bridge.recording.records import (
    EndRecord,
    FrameRecord,
    PlanRecord,
    PolicyResultRecord,
    ScalarsRecord,
    StartRecord,
    TruthRecord,
)
from holeshot.protocol import Frame, HoleshotError, InputError, Reply
from holeshot.protocol.headers import FrameHeader

_get_last_ns = operator.attrgetter("last_ns")
_MAX_PENDING_STEPS = 300  # `steps` omits a result that trails its frame by more


@dataclass(slots=True)
class Step:
    """A frame with its reply, the active policy's result (`turn`) and the shadow's."""

    time_s: float  # since the recording began; simulated time in lockstep
    header: FrameHeader
    saved: bool = True
    reply: Reply | None = None  # None if a newer frame superseded it
    turn: PolicyResultRecord | None = None
    shadow: PolicyResultRecord | None = None
    plan: PlanRecord | None = None
    scalars: dict[str, float] = field(default_factory=dict)


class Recording:
    """An open recording. Use it as a context manager, or call `close`.

    Args:
        path: An MCAP file written by holeshot. It may be truncated or partly corrupt.

    Raises:
        InputError: The file is missing, is not a recording, or has a newer format version.
    """

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        if not self.path.is_file():
            raise InputError(f"there is no recording {path}")
        self._file = self.path.open("rb")
        self._topics = dict(enumerate(records.TOPICS, 1))
        self._damaged_chunks: dict[int, mcap_scanner.ChunkLocation] = {}
        self._unreadable: set[tuple[str, int]] = set()
        self._get_messages = functools.lru_cache(maxsize=4)(self._read_messages)
        try:
            self._open()
        except BaseException:
            self.close()
            raise

    def _open(self) -> None:
        magic = self._file.read(len(mcap_scanner.MAGIC))
        if magic != mcap_scanner.MAGIC:
            cause = (
                "is cut off at its start" if mcap_scanner.MAGIC.startswith(magic) else "is not MCAP"
            )
            raise InputError(f"{self.path} {cause}; give a file made by --record")
        self._scan = mcap_scanner.scan_file(self._file)
        metadata = self._scan.metadata.get(records.METADATA, {})
        version = metadata.get("version", "")
        if version.isdecimal() and int(version[:9]) > records.VERSION:
            raise InputError(
                f"{self.path} is in recording format {version[:9]}, newer than {records.VERSION}; "
                "upgrade holeshot"
            )
        chunks = self._scan.chunks
        first = self._get_messages(chunks[0].offset) if chunks else []
        self._epoch_ns = first[0].log_time if first else chunks[0].first_ns if chunks else 0
        self.start_record = self._read_start_record(metadata.get("opening", ""))
        self.hello = self.start_record.hello
        self.lossy = self.start_record.lossy
        self._image_index = ChunkTimeIndex(self._select_chunks(records.RAW, records.JPEG))
        self._frame_index = ChunkTimeIndex(
            self._select_chunks("/flight/frame", "/flight/turn", "/flight/reply")
        )
        self.end_record: EndRecord | None = self.get_last_record(EndRecord)
        self.duration_s = self._find_last(FrameRecord, math.inf)[0]

    def _read_start_record(self, metadata_copy: str) -> StartRecord:
        for _, start_record in self._decode_records(self._scan.chunks[:1], ("/flight/opening",)):
            return start_record
        try:
            return records.decode_record("/flight/opening", metadata_copy.encode())
        except ValueError:
            cause = (
                "is not a holeshot recording"
                if self._scan.is_complete
                else "has lost its start record"
            )
            raise InputError(f"{self.path} {cause}; the flight and camera are unknown") from None

    def _select_chunks(self, *topics: str) -> list[mcap_scanner.ChunkLocation]:
        channels = {channel for channel, topic in self._topics.items() if topic in topics}
        chunks = self._scan.chunks
        return [
            item for item in chunks if not item.channels or channels.intersection(item.channels)
        ]

    def _read_messages(self, offset: int) -> list[Message]:
        chunks = self._scan.chunks
        chunk = chunks[bisect.bisect_left(chunks, offset, key=lambda chunk: chunk.offset)]
        chunk_records = mcap_scanner.read_chunk(self._file, chunk)
        if chunk_records is None:
            self._damaged_chunks[offset] = chunk
            return []
        self._topics |= {item.id: item.topic for item in chunk_records if isinstance(item, Channel)}
        return [record for record in chunk_records if isinstance(record, Message)]

    def _decode_records(
        self, chunks: Iterable[mcap_scanner.ChunkLocation], topics: Iterable[str]
    ) -> Iterator[tuple[float, Any]]:
        for chunk in chunks:
            for message in self._get_messages(chunk.offset):
                if (topic := self._topics.get(message.channel_id, "")) in topics:
                    try:
                        record = records.decode_record(topic, message.data)
                    except ValueError, RecursionError:
                        self._unreadable.add((topic, message.log_time))
                        continue
                    yield self._to_seconds(message.log_time), record

    def _to_seconds(self, time_ns: int) -> float:
        return (time_ns - self._epoch_ns) / 1e9

    def _to_log_time(self, time_s: float) -> int:
        return self._epoch_ns + round(time_s * 1e9)

    def read_records(self, *record_types: type) -> Iterator[tuple[float, Any]]:
        """Yield (time_s, record) for each record of these types, in file order."""
        topics = _get_topics(record_types)
        return self._decode_records(self._select_chunks(*topics), topics)

    def get_last_record(self, record_type: type, until_s: float = math.inf) -> Any:
        """Return the last record of this type up to `until_s`, or None."""
        return self._find_last(record_type, until_s)[1]

    def _find_last(self, record_type: type, until_s: float) -> tuple[float, Any]:
        topics = _get_topics([record_type])
        for chunk in reversed(self._select_chunks(*topics)):
            if self._to_seconds(chunk.first_ns) <= until_s and (
                matches := [
                    item for item in self._decode_records([chunk], topics) if item[0] <= until_s
                ]
            ):
                return matches[-1]
        return 0.0, None

    def steps(self, replies_only: bool = False) -> Iterator[Step]:
        """Iterate over every frame that reached the bridge.

        Args:
            replies_only: Skip decoding `turn`, `shadow` and `plan`, which is faster.

        Returns:
            One Step for each frame, in order of arrival.
        """
        return _group_steps(
            self.read_records(
                FrameRecord,
                Reply,
                ScalarsRecord,
                *() if replies_only else (PolicyResultRecord, PlanRecord),
            )
        )

    def get_step_at(self, time_s: float) -> Step | None:
        """Return the last step at or before `time_s`."""
        time_ns = self._to_log_time(min(max(time_s, 0), self.duration_s))
        chunks = self._frame_index.find_near(time_ns, 2)
        steps = list(
            _group_steps(
                self._decode_records(
                    chunks, _get_topics([FrameRecord, PolicyResultRecord, Reply, ScalarsRecord])
                )
            )
        )
        if not steps:
            return None
        before = bisect.bisect_right(steps, time_s + 1e-7, key=lambda step: step.time_s)
        step = steps[max(before - 1, 0)]
        step.plan = self.get_last_record(PlanRecord, step.time_s)
        return step

    def read_image(self, time_s: float, header: FrameHeader) -> np.ndarray | None:
        """Return the RGB image at `time_s`, or None if it was dropped or is corrupt."""
        time_ns = self._to_log_time(time_s)
        for topic, data in self._find_frame_data(time_ns, (records.RAW, records.JPEG)):
            encoding = "jpeg" if topic == records.JPEG else header.encoding
            image_header = replace(header, encoding=encoding, arrays=())
            try:
                pixels = foxglove.TYPES[topic].FromString(data).data
                payload = memoryview(bytearray(pixels))  # writable, as it was in flight
                image_decoding.validate_payload_size(image_header, payload)
                return image_decoding.decode_image(image_header, payload)
            except HoleshotError, DecodeError:
                self._unreadable.add(("pixels", time_ns))
        return None

    def _find_frame_data(self, time_ns: int, topics: Iterable[str]) -> Iterator[tuple[str, bytes]]:
        for chunk in self._image_index.find_containing(time_ns):
            for message in self._get_messages(chunk.offset):
                topic = self._topics.get(message.channel_id, "")
                if message.log_time == time_ns and topic in topics:
                    yield topic, message.data

    def frame(self, step: Step) -> Frame | None:
        """Load the policy's input for a step.

        Args:
            step: A step of this recording.

        Returns:
            The frame, or None if its pixels were dropped or are corrupt.
        """
        frame = self.read_frame_at(step.time_s, step.turn.header if step.turn else step.header)
        if frame is None and step.saved:
            self._unreadable.add(("pixels", self._to_log_time(step.time_s)))
        return frame

    def read_frame_at(self, time_s: float, header: FrameHeader) -> Frame | None:
        if (image := self.read_image(time_s, header)) is None:
            return None
        if not header.arrays:
            return header.to_frame(image)
        time_ns = self._to_log_time(time_s)
        messages = [data for _, data in self._find_frame_data(time_ns, TOPIC_BY_ROLE.values())]
        try:
            return header.to_frame(image, join_arrays(header.arrays, messages))
        except HoleshotError, DecodeError:
            self._unreadable.add(("pixels", time_ns))
            return None

    @functools.cached_property
    def true_trajectory(self) -> TrueTrajectory:
        """The simulator's ground truth. It is empty unless `race` made the flight."""
        return TrueTrajectory(record for _, record in self.read_records(TruthRecord))

    def list_scalar_names(self) -> list[str]:
        scalars = self.read_records(ScalarsRecord)
        return list(dict.fromkeys(name for _, record in scalars for name in record.values))

    @property
    def is_damaged(self) -> bool:
        return bool(self._scan.skipped_bytes or self._damaged_chunks or self._unreadable)

    @property
    def problems(self) -> list[str]:
        """Descriptions of missing data. A corrupt chunk is listed once it has been read."""
        problems = []
        if not self.end_record:
            problems.append(
                f"it has no end record and stops at {self.duration_s:.2f} s: it is still being "
                "written, or was cut off; everything before that is readable"
            )
        elif self.end_record.problem:
            problems.append(f"it stopped at {self.duration_s:.2f} s: {self.end_record.problem}")
        if self.end_record and self.end_record.dropped:
            problems.append(
                f"the pixels of {self.end_record.dropped} of {self.end_record.frames} frames were "
                "dropped, because the disk did not keep up"
            )
        if skipped := self._scan.skipped_bytes:
            problems.append(f"it is damaged: {skipped} bytes were skipped, and their data is lost")
        if self._damaged_chunks:
            spans = [
                self._format_time_range(chunk) for chunk in list(self._damaged_chunks.values())[:5]
            ]
            more = " and more" * (len(self._damaged_chunks) > 5)
            problems.append(f"it is damaged, and has lost data from {', '.join(spans)}{more}")
        if self._unreadable:
            problems.append(f"{len(self._unreadable)} of its frames or messages cannot be decoded")
        return problems

    def _format_time_range(self, chunk: mcap_scanner.ChunkLocation) -> str:
        return f"{self._to_seconds(chunk.first_ns):.2f} to {self._to_seconds(chunk.last_ns):.2f} s"

    def close(self) -> None:
        self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class ChunkTimeIndex:
    """Chunks sorted by time. The times have no checksum, so lookups tolerate a wrong one."""

    def __init__(self, chunks: list[mcap_scanner.ChunkLocation]) -> None:
        self.chunks = sorted(chunks, key=_get_last_ns)

    def find_near(self, time_ns: int, count: int) -> list[mcap_scanner.ChunkLocation]:
        index = bisect.bisect_left(self.chunks, time_ns, key=_get_last_ns)
        return self.chunks[max(index - 1, 0) : index + count]

    def find_containing(self, time_ns: int) -> list[mcap_scanner.ChunkLocation]:
        return [
            item for item in self.find_near(time_ns, 3) if item.first_ns <= time_ns <= item.last_ns
        ]


def _get_topics(record_types: Iterable[type]) -> tuple[str, ...]:
    return tuple(
        topic for topic, record_type in records.RECORD_TYPES.items() if record_type in record_types
    )


def _group_steps(matches: Iterable[tuple[float, Any]]) -> Iterator[Step]:
    pending: OrderedDict[float, Step] = OrderedDict()
    plan: PlanRecord | None = None

    def pop_oldest() -> Step:
        nonlocal plan
        step = pending.popitem(last=False)[1]
        step.plan = plan = step.plan or plan
        return step

    for time_s, record in matches:
        if isinstance(record, FrameRecord):
            pending[time_s] = Step(time_s, record.header, record.saved)
            if len(pending) > _MAX_PENDING_STEPS:
                yield pop_oldest()
        elif step := pending.get(time_s):
            if isinstance(record, Reply):
                step.reply = record
            elif isinstance(record, PlanRecord):
                step.plan = record
            elif isinstance(record, ScalarsRecord):
                step.scalars = record.values
            elif record.shadow:
                step.shadow = record
            else:
                step.turn = record
    while pending:
        yield pop_oldest()
