"""The control loop that connects a simulator, camera or autopilot to a bridge."""

import logging
import time
from array import array
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from holeshot.clients.client import DEFAULT_URL, Client
from holeshot.clients.frames import check_frame
from holeshot.clients.watchdog import NO_FRAME_CAUSE
from holeshot.protocol import Frame, InputError, Reply
from holeshot.protocol.deadline import Fallback, get_failsafe_control
from holeshot.protocol.interfaces import RealTimeSource, SteppedSource

log = logging.getLogger("holeshot.clients")

ReplyCallback = Callable[[Reply], None]


@dataclass
class Tally:
    """Frame counts and latencies of one flight."""

    frames: int = 0
    ok_frames: int = 0
    duration_s: float = 0.0  # real time
    latencies_s: "array[float]" = field(default_factory=lambda: array("f"), repr=False)
    skipped_frames: int = 0  # with an invalid image; they are not among `frames`

    @property
    def late_frames(self) -> int:
        """The number of frames without an `ok` reply."""
        return self.frames - self.ok_frames

    def latency_ms(self) -> dict[str, float]:
        p50, p99 = np.percentile(self.latencies_s or [0], [50, 99]) * 1000
        return {"p50": round(float(p50), 3), "p99": round(float(p99), 3)}


def fly(
    simulator: SteppedSource | RealTimeSource,
    url: str = DEFAULT_URL,
    *,
    policy: str | None = None,
    lockstep: bool = False,
    on_reply: ReplyCallback | None = None,
    on_connect: Callable[[Client], None] | None = None,
    on_done: Callable[[Client], None] | None = None,
    **settings: Any,
) -> Tally:
    """Send frames and apply controls until `simulator.done`.

    However the flight ends, the last call to `simulator.apply` is a failsafe.

    Args:
        simulator: The source of frames, which also applies the controls.
        url: The bridge's URL.
        policy: The policy's name. None selects the bridge's default.
        lockstep: Wait for every reply, without deadlines. The source needs `advance`.
        on_reply: Called with each reply after it has been applied.
        on_connect: Called before the first frame.
        on_done: Called after the last reply, while the flight is still open.
        **settings: Keyword arguments of Client, such as `budget_s`. None values are ignored.

    Returns:
        The flight's frame counts and latencies.

    Raises:
        HoleshotError: The flight cannot be opened, or the bridge ended it; see Client.
    """
    if lockstep and not hasattr(simulator, "advance"):
        raise InputError("this source runs on its own clock, so it cannot run in lockstep")
    settings = {name: value for name, value in settings.items() if value is not None}
    with Client(url, policy, hello=simulator.hello(), lockstep=lockstep, **settings) as client:
        loop = _ControlLoop(simulator, client, on_reply)
        try:
            if on_connect:
                on_connect(client)
            loop.run()
        finally:
            loop.apply_final_failsafe()
        loop.count_pending_replies()
        if on_done:
            on_done(client)
    return loop.tally


class _ControlLoop:
    """Moves frames from `source` to `client`, and replies back."""

    def __init__(
        self, source: SteppedSource | RealTimeSource, client: Client, on_reply: ReplyCallback | None
    ) -> None:
        self.tally = Tally()
        self._source = source
        self._client = client
        self._session = client.session
        self._watchdog = client.session.watchdog
        self._on_reply = on_reply
        self._period_s = 1 / client.hello.fps
        self._no_frame_cause = NO_FRAME_CAUSE

    def run(self) -> None:
        source: Any = self._source
        start_s = time.perf_counter()
        self._watchdog.has_hold_timer = True
        self._watchdog.expect_frame(start_s)
        if self._client.hello.lockstep:
            self._run_lockstep(source)
        elif isinstance(source, RealTimeSource):
            self._run_real_time(source)
        else:
            self._run_paced(source)
        self.tally.duration_s = time.perf_counter() - start_s

    def apply_final_failsafe(self) -> None:
        control = get_failsafe_control(self._client.hello)
        session = self._session
        cause = "the flight has ended"
        self._source.apply(
            Reply(session.frame_count, control, "failsafe", session.policy, cause=cause)
        )

    def count_pending_replies(self) -> None:
        while self._session.pending_frame_count:
            if reply := self._client.receive():
                self._count_reply(reply)
        self.tally.frames = self._session.frame_count

    def _run_lockstep(self, simulator: SteppedSource) -> None:
        fallback = Fallback(self._client.hello)
        session = self._session
        time_s = 0.0
        missing_count = 0
        while not simulator.done:
            frame = self._capture_frame()
            missing_count = 0 if frame else missing_count + 1
            if frame:
                reply = self._client.step(frame)
                if reply.status == "ok":
                    fallback.store_control(reply.control, time_s)
                elif reply.status == "failsafe":
                    fallback.clear()
                self._apply_reply(reply)
            elif missing_count > 1:  # as in real time, a control outlasts one dropped frame
                control, status = fallback.get_fallback_control(time_s)
                cause = self._no_frame_cause
                self._apply_reply(
                    Reply(session.frame_count, control, status, session.policy, cause=cause)
                )
            simulator.advance(self._period_s)
            time_s += self._period_s

    def _run_paced(self, simulator: SteppedSource) -> None:
        """Simulated time follows the clock, so each control takes effect when it arrived."""
        period_s = self._period_s
        tick_s = time.perf_counter()
        while not simulator.done:
            if frame := self._capture_frame():
                self._client.send(frame)
            if (now_s := time.perf_counter()) > tick_s + period_s:
                tick_s = now_s  # the simulator stalled; do not send a burst of frames to catch up
            advanced_s = 0.0
            while reply := self._receive_until(tick_s + period_s):
                if (arrived_s := min(time.perf_counter() - tick_s, period_s)) > advanced_s:
                    simulator.advance(arrived_s - advanced_s)
                    advanced_s = arrived_s
                self._apply_reply(reply)
            if advanced_s < period_s:
                simulator.advance(period_s - advanced_s)
            tick_s += period_s

    def _run_real_time(self, source: RealTimeSource) -> None:
        while not source.done:
            if frame := self._capture_frame():
                self._client.send(frame)
            reply = self._client.receive(self._watchdog.hold_due_s, wake=source.fileno())
            if reply is None and (frame := self._capture_frame()):
                self._client.send(frame)  # first, since a waiting frame means a working camera
            if reply := reply or self._expire_hold():
                self._apply_reply(reply)

    def _receive_until(self, end_s: float) -> Reply | None:
        hold_due_s = self._watchdog.hold_due_s
        if hold_due_s >= end_s:
            return self._client.receive(end_s)
        return self._client.receive(hold_due_s) or self._expire_hold()

    def _expire_hold(self) -> Reply | None:
        now_s = time.perf_counter()
        return self._watchdog.expire_hold(now_s, self._session.policy, self._no_frame_cause)

    def _capture_frame(self) -> Frame | None:
        frame = self._source.capture()
        if frame is None:
            return None
        try:
            check_frame(frame)
        except InputError as error:
            self._no_frame_cause = f"{NO_FRAME_CAUSE} was valid: {error}"
            if not self.tally.skipped_frames:
                log.warning("skipping frames with an invalid image: %s", error)
            self.tally.skipped_frames += 1
            self._session.skip_frame(frame)
            return None
        self._no_frame_cause = NO_FRAME_CAUSE
        return frame

    def _apply_reply(self, reply: Reply) -> None:
        self._source.apply(reply)
        self._count_reply(reply)

    def _count_reply(self, reply: Reply) -> None:
        self.tally.ok_frames += reply.status == "ok"
        if reply.stages_s:
            self.tally.latencies_s.append(reply.latency_s)
        if self._on_reply:
            self._on_reply(reply)
