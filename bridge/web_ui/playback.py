"""Recording playback for the web UI. These functions run in the job process.

The web UI's times are those of FlightHistory. They differ from a recording's log times when a
simulator fell behind.
"""

import functools
from collections import deque
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from holeshot.bridge.flights.events import Notice
from holeshot.bridge.flights.history import FlightHistory
from holeshot.bridge.recording.reader import Recording
from holeshot.bridge.recording.records import PlanRecord, RaceResultRecord, SwapRecord
from holeshot.bridge.web_ui import serializers

MAX_ROWS = 20_000
_STATUS_COLUMN = serializers.COLUMNS.index("status")
_SEVERITY = np.array([0, 2, 3, 1])  # of each of serializers.STATUSES
_TIME_TOLERANCE_S = 1e-6


class IndexedRecording:
    """A recording with one row for each frame, and its history."""

    def __init__(self, path: Path) -> None:
        self.recording = Recording(path)
        from_start = not self.recording.start_record.in_flight
        self.history = FlightHistory(self.recording.hello, from_start=from_start)
        self.scalars: list[tuple[float, dict[str, float]]] = []
        table = np.fromiter(self._read_rows(), (float, 1 + len(serializers.COLUMNS)))
        self.log_times_s = table[:, 0]
        self.rows = table[:, 1:]

    def _read_rows(self) -> Iterator[list[float]]:
        recording = self.recording
        events = deque(recording.read_records(SwapRecord, Notice, RaceResultRecord))
        for step in recording.steps(replies_only=True):
            while events and events[0][0] < step.time_s:
                self._add_event(events.popleft()[1])
            self.history.add_frame(step.header, step.time_s)
            time_s = self.history.time_s
            if step.scalars:
                self.scalars.append((time_s, serializers.select_scalars(step.scalars)))
            if step.header.odometry is None:
                step.header.odometry = recording.true_trajectory.get_state(step.header.captured_s)
            yield [
                step.time_s,
                *serializers.build_row(time_s, step.header, step.reply, recording.hello),
            ]
        for _, record in events:
            self._add_event(record)

    def _add_event(self, record: SwapRecord | Notice | RaceResultRecord) -> None:
        if isinstance(record, SwapRecord):
            self.history.add_swap(record.policy)
        elif isinstance(record, Notice):
            self.history.add_notice(record.text)
        else:
            self.history.set_result(record)

    def find_index(self, time_s: float, frame_offset: int) -> int:
        """Return the last row at or before `time_s`, moved by `frame_offset`."""
        index = int(self.rows[:, 0].searchsorted(time_s + _TIME_TOLERANCE_S, "right")) - 1
        return min(max(max(index, 0) + frame_offset, 0), len(self.rows) - 1)


@functools.lru_cache(maxsize=2)
def _load_version(path: Path, _size: int, _modified_ns: int) -> IndexedRecording:
    return IndexedRecording(path)


_versions: dict[Path, tuple[int, int]] = {}  # of the timeline that viewers were last sent


def _load_recording(path: Path, *, refresh: bool = False) -> IndexedRecording:
    """Without `refresh`, a growing file is not indexed again for every frame."""
    if refresh or path not in _versions:
        stat = path.stat()
        _versions[path] = stat.st_size, stat.st_mtime_ns
    return _load_version(path, *_versions[path])


def get_timeline(path: Path) -> bytes:
    indexed = _load_recording(path, refresh=True)
    recording = indexed.recording
    statuses = indexed.rows[:, _STATUS_COLUMN].astype(int)
    counts = np.bincount(statuses, minlength=len(serializers.STATUSES))
    body = {
        "flight_info": serializers.describe_flight(
            recording.hello, recording.start_record.budget_s
        ),
        "duration": indexed.history.time_s,
        "counts": dict(zip(serializers.STATUSES, counts.tolist(), strict=True)),
        "rows": serializers.round_rows(_downsample_rows(indexed.rows)),
        "scalars": indexed.scalars[:: len(indexed.scalars) // MAX_ROWS + 1],
        "events": indexed.history.list_events(),
        "result": indexed.history.result,
    }
    return serializers.pack_message(body)


def _downsample_rows(rows: np.ndarray) -> np.ndarray:
    """Keep the row with the worst status of each group, up to MAX_ROWS in all."""
    stride = len(rows) // MAX_ROWS + 1
    severity = np.pad(_SEVERITY[rows[:, _STATUS_COLUMN].astype(int)], (0, -len(rows) % stride))
    return rows[severity.reshape(-1, stride).argmax(axis=1) + np.arange(0, len(rows), stride)]


def get_frame(path: Path, time_s: float, frame_offset: int) -> bytes:
    indexed = _load_recording(path)
    recording = indexed.recording
    index = indexed.find_index(time_s, frame_offset)
    if index < 0 or (step := recording.get_step_at(indexed.log_times_s[index])) is None:
        return serializers.pack_message({"problems": recording.problems})
    result = step.turn
    reply = step.reply
    seen = result.seen if result else ()
    shadow = step.shadow.control if step.shadow else None
    frame = recording.frame(step)
    info, jpegs = serializers.describe_frame(step.header, frame, seen, shadow, recording.hello)
    body = {
        "frame_info": info,
        "time": indexed.rows[index, 0],
        "row": serializers.round_rows(indexed.rows[index])[0],
        "plan": step.plan or PlanRecord(),
        "policy": reply and reply.policy,
        "model": result and result.model,
        "cause": reply and reply.cause,
        "problems": recording.problems,
    }
    return serializers.pack_message(body, *jpegs)
