"""Action chunks, on a virtual clock at the default budget."""

import pytest

from holeshot.bridge.flights.events import PolicyOutput, PolicyResult
from holeshot.bridge.flights.flight import Flight
from holeshot.clients.watchdog import Watchdog
from holeshot.protocol import Control, Hello, Reply
from holeshot.protocol.chunks import truncate_chunk
from holeshot.protocol.deadline import get_default_budget_s
from holeshot.protocol.headers import FrameHeader

FPS = 60
TICKS_PER_FRAME = 40
BUDGET_S = get_default_budget_s(FPS, 0.0)


def run_flight(length, latency_s, *, frame_count=120, has_clock=True, outage_from=None):
    """Return the client's replies. The control planned for frame n has the pitch n / 1000."""
    hello = Hello()
    flight = Flight(hello, BUDGET_S, "chunks")
    watchdog = Watchdog(hello, BUDGET_S)
    replies = []
    waiting = running = None
    done_s = 0.0
    for tick in range((frame_count + 1) * TICKS_PER_FRAME):
        now_s = tick / TICKS_PER_FRAME / FPS
        frame_id, phase = divmod(tick, TICKS_PER_FRAME)
        is_connected = outage_from is None or frame_id < outage_from
        if not phase and frame_id < frame_count:
            captured_s = 7 + now_s if has_clock else 0.0
            watchdog.add_frame(frame_id, now_s, captured_s=captured_s)
            header = FrameHeader(frame_id, 1, 1, captured_s=captured_s)
            waiting = flight.on_frame(header, memoryview(b""), now_s)
        messages = []
        if running and now_s >= done_s:
            plan = [Control.sticks(pitch=(running.id + step) / 1000) for step in range(length)]
            first, *rest = truncate_chunk(tuple(plan), FPS)
            output = PolicyOutput(first, chunk=tuple(rest))
            result = PolicyResult(running, output, None, "chunks", None, 1, {})
            messages += flight.on_result(result, now_s)
            running = None
        if waiting and not running:
            running, waiting = waiting, None
            done_s = now_s + latency_s
        for message in (messages + flight.on_timer(now_s)) * is_connected:
            assert isinstance(message, Reply), message
            replies.append(watchdog.accept_reply(message, now_s))
        replies.append(watchdog.expire_frame(now_s, "chunks", "no reply"))
    return [reply for reply in replies if reply]


@pytest.mark.parametrize("has_clock", [True, False])
def test_slow_policy_is_ok_after_its_first_chunk_and_played_by_capture_time(has_clock):
    replies = run_flight(15, 0.1, has_clock=has_clock)
    assert [reply.status for reply in replies] == ["failsafe"] * 6 + ["ok"] * 114
    for reply in replies[6:]:
        assert reply.control.values[2] == pytest.approx(reply.frame_id / 1000)
    assert max(reply.latency_s for reply in replies[7:]) < 0.001


@pytest.mark.parametrize(("length", "played_count"), [(10, 9), (100, 30)])
def test_client_plays_chunk_through_outage_for_at_most_half_a_second(length, played_count):
    replies = run_flight(length, 0.001, outage_from=20)[20:]
    statuses = [reply.status for reply in replies]
    assert played_count - 1 <= statuses.index("late") <= played_count
    assert set(statuses[played_count + 3 :]) == {"failsafe"}
    assert replies[5].control.values[2] == pytest.approx(0.025)


def test_chunk_that_ends_before_it_arrives_is_never_flown():
    assert {reply.status for reply in run_flight(3, 0.1)} == {"failsafe"}
