"""Deadline tracking and fallback controls, shared by the bridge and the client.

Callers pass `now_s`; this module reads no clock.
"""

import math
from collections import deque
from typing import Generic, Protocol, TypeVar

from holeshot.protocol.messages import Control, Hello, Odometry, Status
from holeshot.protocol.rotations import quaternion_to_euler
from holeshot.protocol.units import GRAVITY_MPS2

HOLD_S = 0.05  # from the last `ok` control to `failsafe`
MAX_DEFAULT_BUDGET_S = 0.05
MAX_PENDING_FRAMES = 256
FAILSAFE = Control.sticks()  # for a vehicle that accepts sticks; see get_failsafe_control
_JITTER_FACTOR = 2.5  # a few pings underestimate the spread, and a frame waits for its last packet
_MAX_JITTER_ALLOWANCE_S = 0.016  # at 60 fps, keeps the next deadline within HOLD_S of an `ok`
_ROUNDING_S = 1e-9  # three periods of 1/60 s must count as HOLD_S
_LEVEL_GAIN_TIMES_DELAY = 0.5  # a proportional loop with dead time oscillates from about 1.5


def get_default_budget_s(fps: float, round_trip_s: float, jitter_s: float = 0.0) -> float:
    """Return one frame period plus the round trip and an allowance for its spread, `jitter_s`."""
    allowance_s = min(_JITTER_FACTOR * jitter_s, _MAX_JITTER_ALLOWANCE_S)
    return min(1 / fps + round_trip_s + allowance_s, MAX_DEFAULT_BUDGET_S)


class PendingFrame(Protocol):
    id: int
    due_s: float


T = TypeVar("T", bound=PendingFrame)


class DeadlineQueue(Generic[T]):
    """Frames that have no reply yet, oldest first.

    Each frame is removed once: answered, expired or superseded. Removal is in id order, so an
    older control never follows a newer one.
    """

    def __init__(self) -> None:
        self._frames: deque[T] = deque()
        self.superseded_count = 0

    def add(self, frame: T) -> None:
        self._frames.append(frame)
        if len(self._frames) > MAX_PENDING_FRAMES:
            self._frames.popleft()
            self.superseded_count += 1

    def pop(self, frame_id: int) -> T | None:
        """Remove and return this frame, superseding older ones. None if it is not pending."""
        while self._frames and self._frames[0].id <= frame_id:
            frame = self._frames.popleft()
            if frame.id == frame_id:
                return frame
            self.superseded_count += 1
        return None

    def pop_expired(self, now_s: float) -> T | None:
        """Remove and return the oldest frame that is due at `now_s`, if there is one."""
        for frame in self._frames:
            if frame.due_s <= now_s:
                return self.pop(frame.id)
        return None

    def __len__(self) -> int:
        return len(self._frames)

    @property
    def next_due_s(self) -> float:
        earliest_s = float("inf")
        for frame in self._frames:
            if frame.due_s < earliest_s:
                earliest_s = frame.due_s
        return earliest_s


def get_failsafe_control(
    hello: Hello, odometry: Odometry | None = None, heading_rad: float = 0.0
) -> Control:
    """Return a failsafe of a kind in `hello.controls`.

    That is centred sticks or zero velocity, if the vehicle accepts either. Otherwise it is hover
    thrust, with body rates that level the vehicle if `odometry` has an attitude, or with a level
    attitude at the odometry's heading, or else at `heading_rad`. Pass only a current frame's
    odometry: rates computed from an old attitude rotate the vehicle past level.
    """
    if "sticks" in hello.controls:
        return FAILSAFE
    if "velocity" in hello.controls:
        return Control.velocity()
    vehicle = hello.vehicle
    hover_thrust = GRAVITY_MPS2 / vehicle.max_thrust_mps2
    if "attitude" in hello.controls and "rates" not in hello.controls:
        if odometry and math.isfinite(sum(odometry.world_from_body)):
            heading_rad = quaternion_to_euler(odometry.world_from_body)[2]
        return Control.attitude(hover_thrust, yaw=heading_rad)
    if odometry is None:
        return Control.rates(hover_thrust)
    x, y, z, w = odometry.world_from_body
    # World z in body axes, scaled by the quaternion's squared norm.
    up_x = 2 * (x * z - w * y)
    up_y = 2 * (y * z + w * x)
    up_z = w * w - x * x - y * y + z * z
    if not math.isfinite(up_x + up_y + up_z):
        return Control.rates(hover_thrust)
    up_xy = math.hypot(up_x, up_y)
    axis_x, axis_y = (-up_y / up_xy, up_x / up_xy) if up_xy else (1.0, 0.0)
    delay_s = vehicle.response_s + 2 / hello.fps
    rate_radps = math.atan2(up_xy, up_z) * _LEVEL_GAIN_TIMES_DELAY / delay_s
    rate_radps = min(rate_radps, *vehicle.max_rates_radps[:2])
    return Control.rates(hover_thrust, rate_radps * axis_x, rate_radps * axis_y)


class Fallback:
    """The control to apply when a frame has no `ok` reply.

    `now_s` is when the control is issued. In lockstep, pass the frame count divided by `fps`.
    """

    def __init__(self, hello: Hello) -> None:
        self._hello = hello
        self._control = FAILSAFE
        self.failsafe_s = -math.inf  # when the stored control expires

    def store_control(self, control: Control, now_s: float) -> None:
        """Record a control that was issued as `ok`. Never pass one that missed its deadline."""
        self._control = control
        self.failsafe_s = now_s + HOLD_S

    def clear(self) -> None:
        """Discard the stored control, so that no `late` control follows a `failsafe`."""
        self.failsafe_s = -math.inf

    def get_fallback_control(
        self, now_s: float, odometry: Odometry | None = None
    ) -> tuple[Control, Status]:
        """Return the stored control with decayed rates as `late`, or the failsafe after HOLD_S."""
        remaining_s = self.failsafe_s - now_s
        kind = self._control.kind
        first, x, y, z = self._control.values
        if remaining_s <= _ROUNDING_S:
            heading_rad = z if kind == "attitude" else 0.0
            return get_failsafe_control(self._hello, odometry, heading_rad), "failsafe"
        scale = min(remaining_s / HOLD_S, 1)
        if kind == "attitude":
            return self._control, "late"
        if kind == "rates":
            return Control.rates(first, x * scale, y * scale, z * scale), "late"
        return Control(kind, (first, x, y, z * scale)), "late"  # only the yaw value is a rate
