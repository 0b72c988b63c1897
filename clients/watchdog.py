"""The client's deadline logic: a control by each deadline, whatever the bridge does.

Callers pass `now_s`; this module reads no clock.
"""

import math
from dataclasses import dataclass, replace

from holeshot.protocol import Control, Hello, Odometry, Reply, Status
from holeshot.protocol.chunks import ChunkPlayer
from holeshot.protocol.deadline import HOLD_S, DeadlineQueue, Fallback

WAKE_S = 0.0007  # timers fire this early, so that the control is available by the deadline
_DECAY_STEP_S = 0.0125  # between the decayed controls that are issued while there are no frames
NO_FRAME_CAUSE = "no frame from the camera"


@dataclass(slots=True)
class _PendingFrame:
    id: int
    capture_time_s: float
    due_s: float
    odometry: Odometry | None
    captured_s: float  # the vehicle's clock


class Watchdog:
    """Gives each frame at most one reply, and ends a control HOLD_S after the last `ok`.

    A caller that can apply a control between frames sets `has_hold_timer`, and calls `expire_hold`
    at `hold_due_s`. For other callers, a `late` control that would still be applied HOLD_S after
    the last `ok` becomes `failsafe` at once.
    """

    def __init__(self, hello: Hello, budget_s: float, *, has_hold_timer: bool = False) -> None:
        self.has_hold_timer = has_hold_timer
        self.deadlines: DeadlineQueue[_PendingFrame] = DeadlineQueue()
        self._hello = hello
        self._budget_s = budget_s
        self._period_s = 1 / hello.fps
        self._fallback = Fallback(hello)
        self._chunk_player = ChunkPlayer(hello.fps)
        self._replied_frame_id = 0
        self._status: Status = "failsafe"
        self._cause: str | None = None
        self._replied_s = -math.inf
        self._frame_overdue_s = math.inf

    def add_frame(
        self,
        frame_id: int,
        capture_time_s: float,
        odometry: Odometry | None = None,
        now_s: float | None = None,
        captured_s: float = 0.0,
    ) -> None:
        """Start a frame's deadline. `now_s` is when it was submitted, if later than its capture."""
        due_s = capture_time_s + self._budget_s - WAKE_S
        self.deadlines.add(_PendingFrame(frame_id, capture_time_s, due_s, odometry, captured_s))
        self.expect_frame(capture_time_s if now_s is None else now_s)

    def expect_frame(self, now_s: float) -> None:
        """Count the camera as stopped if no frame is added within two periods of `now_s`."""
        self._frame_overdue_s = now_s + self._period_s + min(self._period_s, HOLD_S)

    def accept_reply(self, reply: Reply, now_s: float) -> Reply | None:
        """Return the reply with its downlink stage, or None if the frame already has a reply."""
        frame = self.deadlines.pop(reply.frame_id)
        if frame is None:
            return None
        self._replied_frame_id = frame.id
        stages_s = reply.stages_s
        downlink_s = now_s - frame.capture_time_s - sum(stages_s.values())
        stages_s["downlink"] = max(downlink_s, 0.0)
        if downlink_s < 0:  # only the uplink is an estimate
            stages_s["uplink"] = stages_s.get("uplink", 0.0) + downlink_s
        if self._hello.lockstep:  # no deadlines: the bridge's reply is final
            return reply
        if reply.status == "ok" and now_s <= frame.due_s + WAKE_S:
            if reply.chunk:
                controls = (reply.control, *reply.chunk)
                self._chunk_player.store_chunk(controls, frame.captured_s, frame.capture_time_s)
            else:
                self._chunk_player.clear()
            self._issue_ok(reply.control, now_s)
            return reply
        self._chunk_player.clear()
        # The bridge decays from the last `ok` that it sent, which may have been late here.
        if reply.status == "failsafe":
            self._fallback.clear()
        cause = reply.cause or "the reply was read after its deadline"
        control, status = self._issue_fallback(now_s, frame, cause)
        return replace(reply, control=control, status=status, cause=cause)

    def expire_frame(self, now_s: float, policy: str, cause: str) -> Reply | None:
        """Answer the oldest frame that is due, from the action chunk or with a fallback."""
        frame = self.deadlines.pop_expired(now_s)
        if frame is None:
            return None
        self._replied_frame_id = frame.id
        stages_s = {"watchdog": now_s - frame.capture_time_s}
        controls = self._chunk_player.get_remaining_controls(frame.captured_s, frame.capture_time_s)
        if controls and now_s <= frame.due_s + WAKE_S:
            self._issue_ok(controls[0], now_s)
            return Reply(frame.id, controls[0], "ok", policy, stages_s, cause, chunk=controls[1:])
        control, status = self._issue_fallback(now_s, frame, cause)
        return Reply(frame.id, control, status, policy, stages_s, cause)

    @property
    def hold_due_s(self) -> float:
        """When `expire_hold` next has a reply. An `ok` lasts until the next frame is overdue."""
        if not self.has_hold_timer:
            return math.inf
        failsafe_s = self._fallback.failsafe_s - WAKE_S if self._status == "late" else math.inf
        if self.deadlines:
            return failsafe_s
        interval_s = min(self._period_s, HOLD_S) if self._status == "failsafe" else _DECAY_STEP_S
        no_frame_s = max(self._frame_overdue_s, self._replied_s + interval_s)
        return min(failsafe_s, no_frame_s)

    def expire_hold(
        self, now_s: float, policy: str, no_frame_cause: str = NO_FRAME_CAUSE
    ) -> Reply | None:
        """Return an extra reply, without stages, if the applied control must decay or end now."""
        if now_s < self.hold_due_s:
            return None
        is_camera_stopped = now_s >= self._frame_overdue_s and not self.deadlines
        cause = no_frame_cause if is_camera_stopped else self._cause
        control, status = self._issue_fallback(now_s, None, cause)
        return Reply(self._replied_frame_id, control, status, policy, cause=cause)

    def _issue_ok(self, control: Control, now_s: float) -> None:
        self._fallback.store_control(control, now_s)
        self._status = "ok"
        self._replied_s = now_s

    def _issue_fallback(
        self, now_s: float, frame: _PendingFrame | None, cause: str | None
    ) -> tuple[Control, Status]:
        is_current = frame is not None and now_s - frame.capture_time_s <= 2 * HOLD_S
        odometry = frame.odometry if frame and is_current else None
        next_reply_s = now_s + (WAKE_S if self.has_hold_timer else self._period_s)
        if next_reply_s >= self._fallback.failsafe_s - 1e-9:
            self._fallback.clear()
        control, self._status = self._fallback.get_fallback_control(now_s, odometry)
        self._cause = cause
        self._replied_s = now_s
        return control, self._status
