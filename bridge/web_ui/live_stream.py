"""One flight's data for viewers. They poll for the newest frame, so a slow one delays nothing."""

import asyncio
import threading
import time
from collections import deque
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from holeshot.bridge.flights import image_decoding
from holeshot.bridge.flights.events import Event, FrameReceived, PolicyResult
from holeshot.bridge.flights.session import FlightSession
from holeshot.bridge.recording.insight_validation import extract_plan, extract_seen_gates
from holeshot.bridge.recording.recorder import get_delay_until_idle_s
from holeshot.bridge.recording.records import PlanRecord
from holeshot.bridge.web_ui import serializers
from holeshot.protocol import Control, InputError, Reply
from holeshot.protocol.headers import FrameHeader

MAX_ROWS = 7200
_ROWS_PER_POLL = 120  # more would hold the GIL for too long
_MAX_RECENT_FRAMES = 64
_MAX_SCALAR_SAMPLES = 600
_STALE_S = 0.25  # after this, frames are shown without the policy's result
_PLAN_PERIOD_S = 0.2


@dataclass(frozen=True)
class RenderedFrame:
    id: int = -1
    info: dict[str, Any] = field(default_factory=dict)
    jpegs: tuple[bytes | memoryview, ...] = ()


class LiveStream:
    def __init__(self, flight: FlightSession, opened_s: float) -> None:
        self._flight: FlightSession | None = flight  # None once it has ended
        self._hello = flight.hello
        self._history = flight.history
        self._flight_info = serializers.describe_flight(flight.hello, flight.budget_s)
        self._opened_s = opened_s
        self._ended_s = 0.0
        self._final_status: dict[str, Any] = {}
        self._is_observing = False
        # A ring buffer. Python objects in its place would slow the garbage collector.
        self._rows = np.empty((MAX_ROWS, len(serializers.COLUMNS)))
        self._row_count = 0
        self._recent_frames: dict[int, tuple[float, FrameHeader]] = {}
        self._scalars: deque[tuple[float, dict[str, float]]] = deque(maxlen=_MAX_SCALAR_SAMPLES)
        self._scalar_count = 0
        self._replied_s = 0.0
        self._latest_frame: FrameReceived | None = None
        self._latest_result: PolicyResult | None = None
        self._shadow_control: Control | None = None
        self._render_lock = threading.Lock()  # viewers share one JPEG of a frame
        self._rendered = RenderedFrame()
        self._plan = PlanRecord()
        self._plan_version = 0
        self._planned_s = 0.0

    def set_observing(self, is_observing: bool) -> None:
        if self._flight and is_observing != self._is_observing:
            self._is_observing = is_observing
            if is_observing:
                self._flight.add_observer(self._on_event)
            else:
                self._flight.remove_observer(self._on_event)
                self._release_frames()

    def end(self) -> None:
        """Keep the final status and image, and release the flight and its buffers."""
        assert self._flight
        self._final_status = self._flight.get_summary()
        self._ended_s = time.perf_counter()
        self._flight = None
        if self._latest_frame:
            rendering = asyncio.get_running_loop().run_in_executor(None, self._render_frame)
            rendering.add_done_callback(lambda _: self._release_frames())

    def _release_frames(self) -> None:
        self._latest_frame = self._latest_result = None

    def get_status(self) -> dict[str, Any]:
        now_s = time.perf_counter()
        result = self._history.result
        return (self._flight.get_summary() if self._flight else self._final_status) | {
            "opened_s": self._opened_s,
            "ended_s": None if self._flight else now_s - self._ended_s,
            "idle_s": now_s - (self._history.arrived_s or now_s),
            "finished": result and result.finished,
        }

    def _on_event(self, event: Event) -> None:
        if isinstance(event, FrameReceived):
            self._latest_frame = event
            self._recent_frames[event.id] = self._history.time_s, event.header
            if len(self._recent_frames) > _MAX_RECENT_FRAMES:
                del self._recent_frames[next(iter(self._recent_frames))]
        elif isinstance(event, Reply):
            self._replied_s = time.perf_counter()
            if recent := self._recent_frames.get(event.frame_id):
                row = serializers.build_row(*recent, event, self._hello)
                self._rows[self._row_count % MAX_ROWS] = row
                self._row_count += 1
        elif isinstance(event, PolicyResult) and event.shadow:
            self._shadow_control = event.output.control if event.output else None
        elif isinstance(event, PolicyResult):
            self._latest_result = event
            scalars = event.output and event.output.scalars
            if scalars and (recent := self._recent_frames.get(event.frame.id)):
                self._scalars.append((recent[0], scalars))
                self._scalar_count += 1

    async def poll(self, cursor: dict[str, int]) -> bytes:
        """Return the rows, events, plan and frame that changed after `cursor`."""
        await asyncio.sleep(get_delay_until_idle_s(self._hello, self._replied_s))
        history = self._history
        status = self.get_status()
        body: dict[str, Any] = {"counts": {name: status[name] for name in serializers.STATUSES}}
        if not cursor:
            body["flight_info"] = self._flight_info
        if cursor.get("events") != history.version:
            body |= {"events": history.list_events(), "result": history.result or False}
        # Rows that the ring buffer is about to overwrite are skipped.
        oldest = max(self._row_count - MAX_ROWS + _ROWS_PER_POLL, 0)
        first = min(max(cursor.get("rows", 0), oldest), self._row_count)
        has_deadlines = self._flight and not self._hello.lockstep
        end = min(self._row_count, first + _ROWS_PER_POLL * (1 if has_deadlines else 8))
        body["rows"] = self._rows.take(range(first, end), 0, mode="wrap")
        body["is_complete"] = not self._flight and end == self._row_count
        new_count = self._scalar_count - cursor.get("scalars", 0)
        body["scalars"] = list(self._scalars)[-new_count:] if new_count > 0 else []
        body["cursor"] = {"rows": end, "scalars": self._scalar_count, "events": history.version}
        return await asyncio.to_thread(self._pack_update, body, cursor)

    def _pack_update(self, body: dict[str, Any], cursor: dict[str, int]) -> bytes:
        frame = self._render_frame()
        body["rows"] = serializers.round_rows(body["rows"])
        body["scalars"] = [
            (time_s, serializers.select_scalars(values)) for time_s, values in body["scalars"]
        ]
        body["cursor"] |= {"frame": frame.id, "plan": self._plan_version}
        if cursor.get("plan") != self._plan_version:
            body["plan"] = self._plan
        if cursor.get("frame", -1) == frame.id:
            return serializers.pack_message(body)
        return serializers.pack_message(body | {"frame_info": frame.info}, *frame.jpegs)

    def _render_frame(self) -> RenderedFrame:
        with self._render_lock:
            frame = self._latest_frame
            result = self._latest_result
            output = None
            if frame and result and frame.arrived_s - result.frame.arrived_s < _STALE_S:
                frame = result.frame
                output = result.output
            if frame is None or frame.id == self._rendered.id:
                return self._rendered
            try:
                decoded = image_decoding.decode_frame(frame.header, frame.payload)
            except InputError:
                decoded = None
            insight = output.insight if output else None
            flight = self._flight
            shadow = self._shadow_control if flight and flight.shadow else None
            seen = extract_seen_gates(insight)
            info, jpegs = serializers.describe_frame(
                frame.header, decoded, seen, shadow, self._hello
            )
            self._rendered = RenderedFrame(frame.id, info, tuple(jpegs))
            if frame.arrived_s > self._planned_s + _PLAN_PERIOD_S:
                self._planned_s = frame.arrived_s
                if (plan := extract_plan(insight)) != self._plan:
                    self._plan = plan
                    self._plan_version += 1
            return self._rendered
