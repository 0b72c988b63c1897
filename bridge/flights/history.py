"""A flight's clock, gate passes, events and race result, from a live flight or a recording."""

import itertools
import math
from collections import deque
from dataclasses import dataclass, replace
from typing import Any

from holeshot.bridge.recording.records import RaceResultRecord, SwapRecord
from holeshot.protocol import Hello
from holeshot.protocol.headers import FrameHeader

MAX_EVENTS = 500
_MAX_CAPTURE_STEP_S = 60.0  # a larger step means that the client's clock was reset


@dataclass(slots=True)
class HistoryEvent:
    time_s: float
    kind: str  # "gate", "lap", "swap", "notice" or "result"
    text: str
    duration_s: float = math.nan  # of a lap, or of the leg that ends at a gate
    index: int = -1  # into the race result's `gate_times_s` or `lap_times_s`

    def to_json(self) -> dict[str, Any]:
        suffix = "" if math.isnan(self.duration_s) else f" in {self.duration_s:.2f} s"
        return {
            "time": self.time_s,
            "kind": self.kind,
            "text": self.text + suffix,
            "duration_s": self.duration_s,
        }


class FlightHistory:
    """Times follow the frames' `captured_s`, so they agree with a simulator that falls behind."""

    def __init__(self, hello: Hello, *, from_start: bool = True) -> None:
        self.time_s = 0.0  # of the latest frame, since the first
        self.arrived_s: float | None = None
        self.version = 0  # increases whenever the events change
        self.result: RaceResultRecord | None = None
        self._hello = hello
        self._captured_s = 0.0
        self._events: deque[HistoryEvent] = deque(maxlen=MAX_EVENTS)
        self._pending_swaps: list[HistoryEvent] = []
        self._next_gate: int | None = None
        self._pass_count = 0
        self._leg_start_s = self._lap_start_s = 0.0 if from_start else math.nan

    def add_frame(self, header: FrameHeader, arrived_s: float) -> None:
        if self.arrived_s is not None:
            step_s = header.captured_s - self._captured_s
            if not 0 < step_s < _MAX_CAPTURE_STEP_S:
                step_s = 1 / self._hello.fps if self._hello.lockstep else arrived_s - self.arrived_s
            self.time_s += step_s
        self._captured_s = header.captured_s
        self.arrived_s = arrived_s
        while self._pending_swaps:  # a swap belongs to the new policy's first frame
            self._pending_swaps.pop().time_s = self.time_s
            self.version += 1
        if header.next_gate != self._next_gate and header.next_gate is not None:
            self._update_next_gate(header.next_gate)

    def add_notice(self, text: str) -> None:
        self._add_event("notice", text)

    def add_swap(self, policy: str) -> None:
        self._pending_swaps.append(self._add_event("swap", SwapRecord(policy).description))

    def set_result(self, result: RaceResultRecord) -> None:
        """Add the passes that no frame showed, and replace durations by the simulator's."""
        self.result = result
        missing_count = min(result.gates_passed - self._pass_count, MAX_EVENTS)
        for _ in range(missing_count):
            self._add_pass((self._next_gate or 0) + 1, math.nan)
        leg_times_s = [
            end - start for start, end in itertools.pairwise((0.0, *result.gate_times_s))
        ]
        durations_s = {"gate": leg_times_s, "lap": result.lap_times_s}
        for event in self._events:
            if 0 <= event.index < len(durations_s.get(event.kind, ())):
                event.duration_s = durations_s[event.kind][event.index]
        self._add_event("result", result.description)

    def list_events(self) -> list[dict[str, Any]]:
        return [event.to_json() for event in self._events]

    def _update_next_gate(self, next_gate: int) -> None:
        if self._next_gate is not None and next_gate > self._next_gate:
            self._add_pass(next_gate, self.time_s)
            return
        if self._next_gate is not None:  # the race was restarted
            self._events = deque((replace(event, index=-1) for event in self._events), MAX_EVENTS)
            self._leg_start_s = self._lap_start_s = self.time_s
            self.result = None
        if next_gate:  # the earlier passes have no known time
            self._leg_start_s = self._lap_start_s = math.nan
        self._next_gate = self._pass_count = next_gate

    def _add_pass(self, next_gate: int, passed_s: float) -> None:
        course = self._hello.course
        gates_per_lap = len(course.gates) if course and course.gates else 2**32
        name = f"gate {(next_gate - 1) % gates_per_lap + 1}"
        self._add_event("gate", name, passed_s - self._leg_start_s, self._pass_count)
        self._leg_start_s = passed_s
        lap = next_gate // gates_per_lap
        if lap > (self._next_gate or 0) // gates_per_lap:
            self._add_event("lap", f"lap {lap}", passed_s - self._lap_start_s, lap - 1)
            self._lap_start_s = passed_s
        self._next_gate = next_gate
        self._pass_count += 1

    def _add_event(
        self, kind: str, text: str, duration_s: float = math.nan, index: int = -1
    ) -> HistoryEvent:
        self._events.append(HistoryEvent(self.time_s, kind, text, duration_s, index))
        self.version += 1
        return self._events[-1]
