"""The deadline state machine of one flight. It has no I/O, threads or locks, and reads no clock."""

import math
from dataclasses import dataclass, replace

from holeshot.bridge.flights.events import FrameReceived, Notice, PolicyResult, PolicySwapped
from holeshot.bridge.flights.statistics import FlightStatistics
from holeshot.protocol import Control, Hello, Odometry, Reply
from holeshot.protocol.chunks import ChunkPlayer
from holeshot.protocol.deadline import HOLD_S, DeadlineQueue, Fallback, get_failsafe_control
from holeshot.protocol.headers import FrameHeader
from holeshot.protocol.messages import ControlKind

MARGIN_S = 0.002  # a fallback is sent this early: timers are coarse, and the client must wake up
_TIMER_RESOLUTION_S = 0.0005
_MAX_MISSED_FRAMES = 64

type FlightMessage = Reply | Notice | PolicySwapped


@dataclass(slots=True)
class _PendingFrame:
    id: int
    due_s: float  # when the fallback is sent
    deadline_s: float  # the last time at which a reply still reaches the client within the budget
    arrived_s: float
    stages_s: dict[str, float]
    odometry: Odometry | None
    captured_s: float  # the vehicle's clock


class Flight:
    """Gives each frame at most one reply, by its deadline. Methods return the messages to send."""

    def __init__(self, hello: Hello, budget_s: float, policy_name: str) -> None:
        self.policy_name = policy_name
        self.statistics = FlightStatistics()
        self.deadlines: DeadlineQueue[_PendingFrame] = DeadlineQueue()
        # For a client that declares no control kind: failsafes then have the policy's last kind.
        self.failsafe_kind: ControlKind | None = None
        self._hello = hello
        self._budget_s = budget_s
        self._margin_s = min(MARGIN_S, budget_s / 4)
        self._fallback = Fallback(hello)
        self._chunk_player = ChunkPlayer(hello.fps)
        self._chunk_policy = policy_name
        self._is_chunk_policy_slow = False  # its last chunk missed the deadline of its own frame
        self._missed_frames: dict[int, _PendingFrame] = {}
        self._newest_frame_id = -1
        self._imu_count = 0  # the index of the next new sample, for clients that number them
        self._next_gate: int | None = None
        self._reported_fault: str | None = None
        self._captured_s = math.inf
        self._lockstep_time_s = 0.0

    def on_frame(
        self, header: FrameHeader, payload: memoryview, now_s: float, excess_delay_s: float = 0.0
    ) -> FrameReceived | None:
        """Start a frame's deadline. Return the frame for the policy, or None if it is out of order.

        `excess_delay_s` is the frame's transit time above half the minimum round trip.
        """
        if header.id <= self._newest_frame_id:
            self.statistics.out_of_order_count += 1
            return None
        self._newest_frame_id = header.id
        self.statistics.frame_count += 1
        if header.imu_index is not None:
            repeated_count = max(self._imu_count - header.imu_index, 0)
            self._imu_count = header.imu_index + len(header.imu)
            header.imu = header.imu[repeated_count:]
            header.imu_index = None
        if header.next_gate is None:
            header.next_gate = self._next_gate
        one_way_s = self._hello.round_trip_s / 2
        uplink_s = one_way_s + excess_delay_s
        if self._hello.lockstep:
            # `captured_s` may be constant or reset, so each frame counts as at least one period.
            self._lockstep_time_s += max(header.captured_s - self._captured_s, 1 / self._hello.fps)
            self._captured_s = header.captured_s
            deadline_s = math.inf
        else:
            deadline_s = now_s - uplink_s - header.age_s + self._budget_s - one_way_s
        due_s = deadline_s - self._margin_s
        stages_s = {"send": header.age_s, "uplink": uplink_s}
        frame = _PendingFrame(
            header.id, due_s, deadline_s, now_s, stages_s, header.odometry, header.captured_s
        )
        if self._is_chunk_policy_slow and self._get_chunk_controls(frame):
            frame.due_s = min(due_s, now_s)  # waiting for the policy would only add latency
        self.deadlines.add(frame)
        return FrameReceived(header.id, header, payload, now_s, due_s)

    def on_result(self, result: PolicyResult, now_s: float) -> list[FlightMessage]:
        """Reply to the frame of `result`, unless it has had a fallback or is superseded."""
        messages: list[FlightMessage] = []
        output = result.output
        if output:
            if output.next_gate is not None:
                self._next_gate = output.next_gate
            if output.failsafe_cause is not None:
                self._fallback.clear()
            elif self.failsafe_kind:
                self.failsafe_kind = output.control.kind
        if frame := self.deadlines.pop(result.frame.id):
            messages.append(self._build_reply(frame, result, now_s))
        else:
            frame = self._missed_frames.pop(result.frame.id, None)
        self._is_chunk_policy_slow = False
        self._chunk_player.clear()
        if output and frame and output.chunk and not self._hello.lockstep:
            controls = (output.control, *output.chunk)
            self._chunk_player.store_chunk(controls, frame.captured_s, frame.deadline_s)
            self._chunk_policy = result.policy
            self._is_chunk_policy_slow = now_s > frame.deadline_s - self._margin_s
        elif output and frame and (not messages or now_s > frame.deadline_s):
            reserve_s = self._hello.round_trip_s / 2 + MARGIN_S
            if warning := self.statistics.report_slow_stage(
                frame.stages_s | result.stages_s, self._budget_s, 1 / self._hello.fps, reserve_s
            ):
                messages.append(Notice(warning))
        if result.fault:
            messages += self.on_fault(result.fault)
        return messages

    def on_fault(self, fault: str) -> list[FlightMessage]:
        """Return a notice, unless `fault` repeats the previous one."""
        if fault == self._reported_fault:
            return []
        self._reported_fault = fault
        return [Notice(fault)]

    def on_timer(
        self, now_s: float, busy_since_s: float | None = None, fault: str | None = None
    ) -> list[FlightMessage]:
        """Answer each due frame from the chunk or with a fallback. Call it at `next_due_s`.

        `busy_since_s` is when the policy started its current frame; `fault` is its current fault.
        """
        messages: list[FlightMessage] = []
        while frame := self.deadlines.pop_expired(now_s + _TIMER_RESOLUTION_S):
            self._missed_frames[frame.id] = frame
            if len(self._missed_frames) > _MAX_MISSED_FRAMES:
                del self._missed_frames[next(iter(self._missed_frames))]
            started_s = busy_since_s if busy_since_s and busy_since_s >= frame.arrived_s else now_s
            frame.stages_s |= {"queue": started_s - frame.arrived_s, "policy": now_s - started_s}
            controls = self._get_chunk_controls(frame)
            if controls and not fault and now_s <= frame.deadline_s:
                messages.append(self._build_chunk_reply(frame, controls, now_s))
            else:
                cause = fault or self._describe_miss(frame)
                messages.append(self._build_fallback(frame, self.policy_name, cause, now_s))
        return messages

    def on_swap(self, policy_name: str, model: str | None) -> list[FlightMessage]:
        self.policy_name = policy_name
        self._reported_fault = None
        return [PolicySwapped(policy_name, model)]

    def on_disconnect(self) -> None:
        """Drop the pending frames: the client's watchdog replies to them."""
        self.deadlines.pop(self._newest_frame_id + 1)
        self._fallback.clear()

    def _build_reply(self, frame: _PendingFrame, result: PolicyResult, now_s: float) -> Reply:
        output = result.output
        frame.stages_s |= result.stages_s
        if output is None:
            cause = result.fault
        elif output.failsafe_cause is not None:
            cause = output.failsafe_cause
        elif now_s > frame.deadline_s:
            cause = self._describe_miss(frame)
        else:
            time_s = self._lockstep_time_s if self._hello.lockstep else now_s
            self._fallback.store_control(output.control, time_s)
            return Reply(
                frame.id,
                output.control,
                "ok",
                result.policy,
                frame.stages_s,
                output.notice,
                output.next_gate,
                output.chunk,
            )
        return self._build_fallback(frame, result.policy, cause, now_s)

    def _get_chunk_controls(self, frame: _PendingFrame) -> tuple[Control, ...]:
        # A deadline is a fixed time after its capture, so it serves as the local capture time.
        return self._chunk_player.get_remaining_controls(frame.captured_s, frame.deadline_s)

    def _build_chunk_reply(
        self, frame: _PendingFrame, controls: tuple[Control, ...], now_s: float
    ) -> Reply:
        self._fallback.store_control(controls[0], now_s)
        return Reply(
            frame.id,
            controls[0],
            "ok",
            self._chunk_policy,
            dict(frame.stages_s),
            next_gate=self._next_gate,
            chunk=controls[1:],
        )

    def _build_fallback(
        self, frame: _PendingFrame, policy_name: str, cause: str | None, now_s: float
    ) -> Reply:
        time_s = self._lockstep_time_s if self._hello.lockstep else now_s
        odometry = frame.odometry if now_s < frame.deadline_s + HOLD_S else None
        control, status = self._fallback.get_fallback_control(time_s, odometry)
        if status == "failsafe" and self.failsafe_kind:
            hello = replace(self._hello, controls=(self.failsafe_kind,))
            control = get_failsafe_control(hello, odometry)
        stages_s = dict(frame.stages_s)
        return Reply(frame.id, control, status, policy_name, stages_s, cause, self._next_gate)

    def _describe_miss(self, frame: _PendingFrame) -> str:
        if frame.arrived_s >= frame.deadline_s - self._margin_s:
            return "the frame reached the bridge after its deadline"
        return f"{self.policy_name} missed the deadline"
