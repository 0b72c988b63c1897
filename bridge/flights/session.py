"""Connects a Flight to its client, executors, timer and observers, on one event loop."""

import asyncio
import contextlib
import itertools
import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Protocol

from holeshot.bridge import metrics
from holeshot.bridge.execution.executor import PolicyExecutor
from holeshot.bridge.flights import image_decoding
from holeshot.bridge.flights.events import (
    Event,
    FlightEnded,
    Notice,
    Observer,
    PolicyResult,
    PolicySwapped,
)
from holeshot.bridge.flights.flight import Flight, FlightMessage
from holeshot.bridge.flights.history import FlightHistory
from holeshot.bridge.flights.state_transfer import transfer_state
from holeshot.bridge.flights.statistics import ShadowStatistics
from holeshot.bridge.json_logging import log_event
from holeshot.protocol import Hello, PolicyError, Reply
from holeshot.protocol.headers import FrameHeader

_BACKPRESSURE_POLL_S = 0.001


class ReplySink(Protocol):
    """The client's connection. No method blocks."""

    def send_reply(self, reply: Reply) -> None: ...

    def send_notice(self, text: str) -> None: ...

    def abort(self, cause: str) -> None:
        """Close the connection, because another connection has resumed its flight."""


class FlightSession:
    """Only `notify`, `add_observer` and `remove_observer` may be called from another thread."""

    executor: PolicyExecutor  # set by `start`

    def __init__(
        self,
        flight_id: int,
        hello: Hello,
        budget_s: float,
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        self.id = flight_id
        self.hello = hello
        self.budget_s = budget_s
        self.flight = Flight(hello, budget_s, "")
        self.statistics = self.flight.statistics
        self.history = FlightHistory(hello, from_start=not hello.airborne)
        self.sink: ReplySink | None = None  # None while the client is disconnected
        self.shadow: PolicyExecutor | None = None
        self.status_providers: dict[str, Callable[[], Any]] = {}  # extra keys of the summary
        # While one returns True, lockstep replies are held back.
        self.backpressure_checks: list[Callable[[], bool]] = []
        self.loading_policies: list[str] = []  # for a swap or a shadow
        self.payload_bytes = 0  # of the newest frame
        self.has_ended = False
        self._instance_ids = itertools.count(1)
        self._clock = clock
        self._loop = asyncio.get_running_loop()
        self._thread_id = threading.get_ident()
        self._observers: tuple[Observer, ...] = ()
        self._incomplete_result: PolicyResult | None = None  # its insight has yet to arrive
        self._held_replies: deque[Reply] = deque()
        self._shadow_statistics = ShadowStatistics()
        self._has_shadow_state = False  # the shadow imported the state, or saw the first frame
        self._swap_lock = asyncio.Lock()
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due_s = math.inf

    def start(self, executor: PolicyExecutor, sink: ReplySink) -> None:
        self.executor = executor
        executor.is_active = True
        self.flight.policy_name = executor.name
        self.sink = sink

    @property
    def policy_name(self) -> str:
        return self.executor.name

    @property
    def model(self) -> str | None:
        return self.executor.model

    @property
    def is_observed(self) -> bool:
        return bool(self._observers)

    @property
    def is_airborne(self) -> bool:
        return self.hello.airborne or self.statistics.frame_count > 0

    def create_instance_id(self) -> int:
        return next(self._instance_ids)

    def receive(
        self, header: FrameHeader, payload: memoryview, arrived_s: float, excess_delay_s: float
    ) -> None:
        """Submit a frame to the policy. Raises ProtocolError if `payload` has the wrong size."""
        image_decoding.validate_payload_size(header, payload)
        if frame := self.flight.on_frame(header, payload, arrived_s, excess_delay_s):
            self.history.add_frame(header, arrived_s)
            if self._observers:
                self._emit(frame)
            self.payload_bytes = len(payload)
            self.executor.submit(frame)
            if self.executor.can_run:  # a scheduled inline policy runs first, and needs no timer
                self._loop.call_soon(self._update_timer)
            elif self.flight.deadlines:
                self._update_timer()

    def disconnect(self) -> None:
        self.sink = None
        self.flight.on_disconnect()

    def on_result(self, executor: PolicyExecutor, result: PolicyResult) -> None:
        if executor.is_active:
            self._dispatch(self.flight.on_result(result, self._clock()))
            self._incomplete_result = result
            if self._timer_due_s < math.inf:
                self._update_timer()

    def on_complete(self, executor: PolicyExecutor, result: PolicyResult) -> None:
        if not executor.is_active:
            if executor is self.shadow:
                result.shadow = True
                self._shadow_statistics.add_result(result)
                self._emit(result)
            return
        self._incomplete_result = None
        if self._observers:
            self._emit(result)
        if self.shadow:  # last, so that it cannot delay the active policy
            if result.output:
                self._shadow_statistics.add_active_control(result.frame.id, result.output.control)
            self.shadow.submit(result.frame)

    def on_warning(self, executor: PolicyExecutor, text: str) -> None:
        if executor.is_active:
            self._dispatch(self.flight.on_fault(text))

    def _update_timer(self) -> None:
        due_s = math.inf if self.has_ended else self.flight.deadlines.next_due_s
        if due_s == self._timer_due_s:
            return
        if self._timer:
            self._timer.cancel()
        self._timer_due_s = due_s
        if due_s < math.inf:
            self._timer = self._loop.call_later(max(due_s - self._clock(), 0), self._on_timer)

    def _on_timer(self) -> None:
        executor = self.executor
        self._timer_due_s = math.inf
        self._dispatch(self.flight.on_timer(self._clock(), executor.busy_since_s, executor.fault))
        self._update_timer()

    def _dispatch(self, messages: list[FlightMessage]) -> None:
        for message in messages:
            if isinstance(message, Reply):
                if (self.hello.lockstep and self.backpressure_checks) or self._held_replies:
                    self._held_replies.append(message)
                    if len(self._held_replies) == 1:
                        self._send_held_replies()
                elif self.sink:
                    self.sink.send_reply(message)
                self.statistics.add_reply(message)
                metrics.record_reply(message)
            elif isinstance(message, Notice):
                log_event("notice", logging.WARNING, flight=self.id, text=message.text)
                if self.sink:
                    self.sink.send_notice(message.text)
                self.history.add_notice(message.text)
            elif isinstance(message, PolicySwapped):
                self.history.add_swap(message.policy)
            if self._observers:
                self._emit(message)

    def _send_held_replies(self) -> None:
        if not self.has_ended and any(check() for check in tuple(self.backpressure_checks)):
            self._loop.call_later(_BACKPRESSURE_POLL_S, self._send_held_replies)
            return
        while self._held_replies:
            reply = self._held_replies.popleft()
            if self.sink:
                self.sink.send_reply(reply)

    async def swap(self, executor: PolicyExecutor) -> None:
        """Make `executor` active between two frames, with the state of the active policy.

        Raises:
            PolicyError: If its policy refuses that state. The active policy is unchanged.
        """
        async with self._swap_lock:
            previous = self.executor
            is_shadow = executor is self.shadow
            if executor is previous:
                return
            try:
                try:
                    await self._transfer_state(executor, hold_s=self.budget_s / 4)
                except PolicyError:
                    if not (is_shadow and self._has_shadow_state) or executor.fault:
                        raise
                if self.has_ended or executor.is_closed:
                    raise PolicyError("the flight or its shadow ended during the swap")
                if executor is self.shadow:
                    self.shadow = None
                self.executor = executor
                executor.replace(previous)
                self._dispatch(self.flight.on_swap(executor.name, executor.model))
            finally:
                self._resume_after_transfer(previous, executor)
        log_event("swapped", flight=self.id, policy=executor.name, model=executor.model)

    async def set_shadow(self, executor: PolicyExecutor | None) -> None:
        async with self._swap_lock:
            has_state = False
            if executor:
                try:
                    await self._transfer_state(executor, hold_s=0.0)
                    has_state = not self.statistics.frame_count or executor.has_imported_state
                except PolicyError:
                    pass  # a shadow may run without that state
                finally:
                    self._resume_after_transfer(self.executor, executor)
                if self.has_ended:
                    raise PolicyError("the flight has ended")
            if self.shadow:
                self.shadow.close()
            self.shadow = executor
            self._has_shadow_state = has_state
            self._shadow_statistics = ShadowStatistics()

    async def _transfer_state(self, target: PolicyExecutor, hold_s: float) -> None:
        if self.statistics.frame_count:
            await transfer_state(self.executor, target, hold_s, lockstep=self.hello.lockstep)

    def _resume_after_transfer(self, source: PolicyExecutor, target: PolicyExecutor) -> None:
        source.stop_imu_log()
        source.resume()
        target.resume()

    def add_observer(self, observer: Observer) -> None:
        self._observers += (observer,)

    def remove_observer(self, observer: Observer) -> None:
        is_present = observer in self._observers
        self._observers = tuple(other for other in self._observers if other != observer)
        if is_present and threading.get_ident() == self._thread_id and self._incomplete_result:
            observer(replace(self._incomplete_result))

    def _emit(self, event: Event) -> None:
        for observer in self._observers:
            try:
                observer(event)
            except Exception as error:  # an observer's failure must not affect a control
                self._observers = tuple(other for other in self._observers if other != observer)
                log_event("observer failed", logging.ERROR, flight=self.id, cause=repr(error))

    def notify(self, text: str) -> None:
        """Send a notice to the client, the log and the observers."""
        if threading.get_ident() == self._thread_id:
            self._dispatch([Notice(text)])
            return
        with contextlib.suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self.notify, text)

    def get_summary(self) -> dict[str, Any]:
        shadow = self.shadow and {
            "policy": self.shadow.name,
            **self._shadow_statistics.get_summary(),
        }
        return {
            "flight": self.id,
            "name": self.hello.name,
            "policy": self.policy_name,
            "model": self.model,
            "lockstep": self.hello.lockstep,
            "budget_ms": round(1000 * self.budget_s, 3),
            **self.statistics.get_summary(),
            "superseded": self.flight.deadlines.superseded_count,
            "fault": self.executor.fault,
            "shadow": shadow,
            "loading": list(self.loading_policies),
            "connected": self.sink is not None,
            **{key: get_value() for key, get_value in self.status_providers.items()},
        }

    def end(self) -> None:
        self.has_ended = True
        self.sink = None
        self._update_timer()
        self.executor.close()
        if self.shadow:
            self.shadow.close()
            self.shadow = None
        if self._incomplete_result:
            self._emit(self._incomplete_result)
        self._emit(FlightEnded())
        self._observers = ()
