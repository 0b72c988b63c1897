"""The actions behind the live view. Each worker answers for its own flights."""

import asyncio
import math
import time
from collections import OrderedDict
from dataclasses import dataclass, field
from typing import Any

from holeshot.bridge.flights.manager import FlightManager
from holeshot.bridge.flights.session import FlightSession
from holeshot.bridge.web_ui.live_stream import LiveStream
from holeshot.protocol.codec import parse_dataclass
from holeshot.protocol.headers import Request

LIST_ACTION = "view_list"
POLL_ACTION = "view_poll"
MAX_ENDED_FLIGHTS = 8
_VIEWER_TIMEOUT_S = 10.0  # without a request for this long, flights are no longer observed
_FINAL_UPDATE_S = 1.5  # a background tab polls once a second


@dataclass(frozen=True)
class PollOptions:
    flight: int
    cursor: dict[str, Any] = field(default_factory=dict)


class LiveFlights:
    """Observes flights while a page is open, and keeps the latest that have ended."""

    def __init__(self, flight_manager: FlightManager) -> None:
        self._active: dict[int, LiveStream] = {}
        self._ended: OrderedDict[int, LiveStream] = OrderedDict()
        self._last_ended_s = -math.inf
        self._viewer_timer: asyncio.TimerHandle | None = None
        flight_manager.actions |= {LIST_ACTION: self._handle_list, POLL_ACTION: self._handle_poll}
        flight_manager.on_flight_opened.append(self._on_flight_opened)
        flight_manager.on_flight_closed.append(self._on_flight_closed)

    async def wait_for_viewers(self) -> None:
        """Let open pages fetch the end of the last flight, since `race` then stops its bridge."""
        if self._viewer_timer:
            await asyncio.sleep(max(self._last_ended_s + _FINAL_UPDATE_S - time.perf_counter(), 0))

    def _on_flight_opened(self, flight: FlightSession) -> None:
        self._active[flight.id] = LiveStream(flight, time.time())
        self._active[flight.id].set_observing(self._viewer_timer is not None)

    def _on_flight_closed(self, flight: FlightSession) -> None:
        self._ended[flight.id] = self._active.pop(flight.id)
        self._ended[flight.id].end()
        self._last_ended_s = time.perf_counter()
        if len(self._ended) > MAX_ENDED_FLIGHTS:
            self._ended.popitem(last=False)

    def _set_observing(self, is_observing: bool) -> None:
        if self._viewer_timer:
            self._viewer_timer.cancel()
        self._viewer_timer = None
        if is_observing:
            loop = asyncio.get_running_loop()
            self._viewer_timer = loop.call_later(_VIEWER_TIMEOUT_S, self._set_observing, False)
        for stream in self._active.values():
            stream.set_observing(is_observing)

    async def _handle_list(self, request: Request) -> list[dict[str, Any]]:
        self._set_observing(True)
        return [stream.get_status() for stream in (*self._ended.values(), *self._active.values())]

    async def _handle_poll(self, request: Request) -> list[bytes]:
        """Return the update of `options.flight`, or nothing if this worker does not have it."""
        options = parse_dataclass(PollOptions, request.options, POLL_ACTION)
        stream = self._active.get(options.flight) or self._ended.get(options.flight)
        return [await stream.poll(options.cursor)] if stream else []
