import random

import pytest

from holeshot.protocol.clock_offset import ClockOffsetEstimator


@pytest.mark.parametrize("offset_s", [3600, -3600])
@pytest.mark.parametrize("drift", [1e-4, -1e-4])
def test_delay_is_within_1_ms_with_offset_and_drift(offset_s, drift):
    estimator = ClockOffsetEstimator()
    rng = random.Random(1)
    for tick in range(60 * 300):
        sent_s = tick / 60
        queued_s = rng.expovariate(1 / 0.003) if tick else 0
        timestamp_s = sent_s * (1 + drift) + offset_s
        excess_s = estimator.get_excess_delay_s(timestamp_s, sent_s + 0.01 + queued_s)
        assert abs(excess_s - queued_s) < 0.001


@pytest.mark.parametrize(
    "get_delay_s", [lambda time_s: 0.2, lambda time_s: 0.3 + time_s / 10], ids=["steady", "growing"]
)
def test_congestion_counts_as_delay(get_delay_s):
    estimator = ClockOffsetEstimator()
    estimator.get_excess_delay_s(0, 100)
    for tick in range(1, 1800):
        delay_s = get_delay_s(tick / 60)
        assert estimator.get_excess_delay_s(tick / 60, 100 + tick / 60 + delay_s) > delay_s - 0.01


@pytest.mark.parametrize("sends_while_stopped", [False, True])
def test_estimate_recovers_within_1_s_after_clock_stops_for_1_s(sends_while_stopped):
    estimator = ClockOffsetEstimator()
    rng = random.Random(0)
    for tick in range(240):
        if 60 < tick < 120 and not sends_while_stopped:
            continue
        sent_s = min(tick, 60) / 60 if tick < 120 else tick / 60 - 1
        excess_s = estimator.get_excess_delay_s(sent_s, tick / 60 + rng.uniform(0, 0.002))
        assert tick < 180 or excess_s < 0.003


@pytest.mark.parametrize(("step_s", "delay_s"), [(0.03, 0), (1, 0), (0, 1), (0.1, 0.5)])
def test_round_trips_distinguish_clock_step_from_congestion(step_s, delay_s):
    estimator = ClockOffsetEstimator()
    estimator.observe_ping(0, 100)
    estimator.observe_ping(1 - step_s, 101 + delay_s, 0)
    for tick in range(20, 100):
        sent_s = tick / 10 - step_s
        arrived_s = 100 + tick / 10 + delay_s
        estimator.observe_ping(sent_s, arrived_s, delay_s)
        assert estimator.get_excess_delay_s(sent_s, arrived_s) == pytest.approx(delay_s, abs=0.003)


def test_sender_restart_resets_estimate():
    estimator = ClockOffsetEstimator()
    estimator.to_local_s(500, 10)
    assert estimator.to_local_s(0, 11) == 11


def test_backlog_never_raises_estimate():
    estimator = ClockOffsetEstimator(max_drift=0.05)
    estimator.to_local_s(0, 10)
    for tick in range(1, 300):
        local_s = estimator.to_local_s(tick / 30, 11 + tick / 30, backlog=True)
        assert local_s == pytest.approx(10 + tick / 30)
