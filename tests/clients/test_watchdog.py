import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from holeshot.clients.watchdog import Watchdog
from holeshot.protocol import Control, Hello, Odometry, Reply
from holeshot.protocol.deadline import get_default_budget_s

ROLLED = Odometry((0, 0, 0), (0, 0, 0), (0.26, 0, 0, 0.966))
CONTROL = Control.rates(0.6, 1.0, -2.0, 3.0)


def make_ok_reply(frame_id, control=CONTROL):
    return Reply(frame_id, control, "ok", "p", {"uplink": 0.001, "policy": 0.002})


def simulate_flight(get_reply, *, has_hold_timer, fps=60, frame_count=30, hello=None):
    """Return (time_s, reply)s at the default budget. `get_reply(id)` gives (delay_s, reply)."""
    hello = hello or Hello(fps=fps)
    watchdog = Watchdog(hello, get_default_budget_s(fps, 0), has_hold_timer=has_hold_timer)
    events = [(index / fps, index + 1, None) for index in range(frame_count)]
    for time_s, frame_id, _ in list(events):
        if scheduled := get_reply(frame_id):
            events.append((time_s + scheduled[0], frame_id, scheduled[1]))
    events.sort(key=lambda event: event[0])
    applied = []
    for time_s, frame_id, reply in [*events, (frame_count / fps + 0.3, None, None)]:
        while (due_s := min(watchdog.deadlines.next_due_s, watchdog.hold_due_s)) <= time_s:
            fallback = watchdog.expire_frame(due_s, "p", "timeout") or watchdog.expire_hold(
                due_s, "p"
            )
            applied.append((due_s, fallback))
        if reply is None and frame_id:
            watchdog.add_frame(frame_id, time_s, ROLLED)
        elif reply and (accepted := watchdog.accept_reply(reply, time_s)):
            applied.append((time_s, accepted))
    return applied


def get_first_failsafe_s(applied):
    return next(time_s for time_s, reply in applied if reply.status == "failsafe")


@pytest.mark.parametrize("has_hold_timer", [False, True])
@pytest.mark.parametrize(
    "get_slow_reply",
    [
        lambda frame_id: None,
        lambda frame_id: (0.02, make_ok_reply(frame_id)),
        lambda frame_id: (0.014, Reply(frame_id, CONTROL, "late")),
    ],
    ids=["no reply", "overdue ok", "late from the bridge"],
)
def test_failsafe_within_50_ms_of_last_ok(get_slow_reply, has_hold_timer):
    applied = simulate_flight(
        lambda frame_id: (0.002, make_ok_reply(1)) if frame_id == 1 else get_slow_reply(frame_id),
        has_hold_timer=has_hold_timer,
    )
    statuses = [reply.status for _, reply in applied]
    assert statuses[:2] == ["ok", "late"]
    assert set(statuses[statuses.index("failsafe") :]) == {"failsafe"}
    assert 0.045 < get_first_failsafe_s(applied) <= 0.052
    late_s, late = applied[1]
    scale = 1 - (late_s - 0.002) / 0.05
    assert late.control.values == pytest.approx((0.6, scale, -2 * scale, 3 * scale))


def test_stopped_camera_decays_rates_then_fails_safe():
    applied = simulate_flight(
        lambda _: (0.002, make_ok_reply(1)), has_hold_timer=True, frame_count=1
    )
    yaw_rates = [reply.control.values[3] for _, reply in applied[:4]]
    assert [reply.status for _, reply in applied[:4]] == ["ok", "late", "late", "failsafe"]
    assert yaw_rates == sorted(set(yaw_rates), reverse=True)
    assert get_first_failsafe_s(applied) <= 0.052
    assert applied[-1][1].cause == "no frame from the camera"


@pytest.mark.parametrize("fps", [5, 10, 30, 60])
def test_ok_lasts_until_next_frame_at_any_frame_rate(fps):
    applied = simulate_flight(
        lambda frame_id: (0.001 if frame_id % 2 else 0.015, make_ok_reply(frame_id)),
        has_hold_timer=True,
        fps=fps,
    )
    assert [reply.status for _, reply in applied[:30]] == ["ok"] * 30


def test_late_does_not_follow_failsafe():
    replies = {1: (0.002, make_ok_reply(1)), 2: (0.001, Reply(2, Control.sticks(), "failsafe"))}
    applied = simulate_flight(replies.get, has_hold_timer=True)
    assert {reply.status for _, reply in applied[1:]} == {"failsafe"}


def test_rates_failsafe_levels_only_with_current_attitude():
    hello = Hello(controls=("rates",))
    applied = simulate_flight(lambda _: None, has_hold_timer=True, hello=hello)
    first = applied[0][1].control
    last = applied[-1][1].control
    assert first.kind == "rates" and first.values[1] < -1
    assert last == Control.rates(9.81 / 32.4)


@pytest.mark.parametrize("status", ["ok", "late"])
@pytest.mark.parametrize(("read_s", "expected"), [(0.02, "late"), (1.0, "failsafe")])
def test_reply_read_after_deadline_is_not_ok(status, read_s, expected):
    watchdog = Watchdog(Hello(), 0.012)
    watchdog.add_frame(0, -0.001)
    watchdog.accept_reply(make_ok_reply(0), 0.0)
    watchdog.add_frame(1, 0.0)
    assert watchdog.accept_reply(Reply(1, CONTROL, status), read_s).status == expected


@settings(derandomize=True, database=None)
@given(st.lists(st.tuples(st.sampled_from("fre"), st.integers(0, 5), st.floats(0, 0.02))))
def test_frames_are_answered_once_in_order_or_superseded(steps):
    watchdog = Watchdog(Hello(), 0.016)
    now_s = 0.0
    sent_count = 0
    replies = []
    for step, frames_back, elapsed_s in steps:
        now_s += elapsed_s
        if step == "f":
            watchdog.add_frame(sent_count := sent_count + 1, now_s - frames_back / 1000)
        elif step == "r":
            replies.append(watchdog.accept_reply(make_ok_reply(sent_count - frames_back), now_s))
        else:
            replies.append(watchdog.expire_frame(now_s, "p", "quiet"))
    ids = [reply.frame_id for reply in replies if reply]
    assert ids == sorted(set(ids))
    assert len(ids) + watchdog.deadlines.superseded_count + len(watchdog.deadlines) == sent_count
