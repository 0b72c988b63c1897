"""The deadline rules of a flight, on a virtual clock at the default budget."""

import asyncio
import contextlib
import math
import random
import re
from collections import Counter

import pytest

from holeshot.bridge.flights.events import PolicyOutput, PolicyResult
from holeshot.bridge.flights.flight import Flight
from holeshot.protocol import Control, Hello, ImuSample, Odometry, PolicyError
from holeshot.protocol.deadline import HOLD_S, get_default_budget_s
from holeshot.protocol.headers import FrameHeader
from tests.support.virtual_flight import CONTROL, VirtualFlight, run_virtual

TOLERANCE_S = 1e-5
HOVER_THRUST = 9.81 / 32.4


def take_1_ms(frame):
    return 0.001, "ok"


def get_statuses(timed_replies):
    return [each.reply.status for each in timed_replies]


def fly(script, frame_count, hello=None, **header_fields):
    async def main():
        flight = VirtualFlight(hello)
        await flight.start(script)
        await flight.fly(frame_count, **header_fields)
        return flight

    return run_virtual(main())


def test_slow_policy_gets_failsafe_50_ms_after_last_ok():
    flight = fly(lambda frame: (0.001 if frame.id < 3 else 0.02, "ok"), 300)
    assert get_statuses(flight.sent) == ["ok", "ok", "late", "late"] + ["failsafe"] * 296


def test_slow_policy_notice_names_budget_that_fits():
    [notice] = fly(lambda frame: (0.02, "ok"), 60).notices
    assert "the policy stage breaks the budget: it took 20.0 ms of 16.7" in notice
    budget_ms = int(re.search(r"--budget-ms (\d+)", notice)[1])
    flight = fly(lambda frame: (0.02, "ok"), 300, Hello(budget_s=budget_ms / 1000))
    assert set(get_statuses(flight.sent)) == {"ok"}
    assert budget_ms < 50


def test_policy_failsafe_is_immediate_and_not_followed_by_late():
    outcomes = {3: (0.001, "failsafe"), 4: (0.016, "ok")}
    flight = fly(lambda frame: outcomes.get(frame.id, (0.001, "ok")), 5)
    assert get_statuses(flight.sent) == ["ok", "ok", "failsafe", "failsafe", "ok"]
    assert flight.sent[2].reply.cause == "lost"
    assert flight.notices == []


def test_rates_only_failsafe_has_hover_thrust_and_levels():
    rolled_right = Odometry((0, 0, 1), (0, 0, 0), (0.2, 0, 0, 0.98))
    flight = fly(
        lambda frame: (0.001, "fault"), 3, Hello(controls=("rates",)), odometry=rolled_right
    )
    for each in flight.sent:
        thrust, roll, _, _ = each.reply.control.values
        assert (each.reply.status, each.reply.control.kind) == ("failsafe", "rates")
        assert thrust == pytest.approx(HOVER_THRUST, abs=1e-3)
        assert roll < 0


def reply_immediately(flight, header, now_s, output, excess_delay_s=0.0):
    frame = flight.on_frame(header, memoryview(b""), now_s, excess_delay_s)
    result = PolicyResult(frame, output, None if output else "fault", "", None, 1, {"policy": 0.0})
    return flight.on_result(result, now_s)[0]


@pytest.mark.parametrize(
    "get_captured_s", [lambda index: 0.0, lambda index: index / 60, lambda index: 9.0 - index]
)
def test_lockstep_failsafe_after_50_ms_of_frames(get_captured_s):
    flight = Flight(Hello(lockstep=True), 1 / 60, "")
    replies = [
        reply_immediately(
            flight,
            FrameHeader(index, 1, 1, captured_s=get_captured_s(index)),
            0.0,
            None if index else PolicyOutput(CONTROL),
        )
        for index in range(6)
    ]
    assert [reply.status for reply in replies] == ["ok", "late", "late"] + ["failsafe"] * 3
    assert replies[1].control.values == pytest.approx((0.5, 2 / 3, 4 / 3, 2))


@pytest.mark.parametrize(("age_s", "excess_delay_s"), [(1.0, 0.0), (0.0, 1.0)])
def test_overdue_frame_is_not_ok(age_s, excess_delay_s):
    flight = Flight(Hello(), 1 / 60, "")
    assert (
        reply_immediately(flight, FrameHeader(1, 1, 1), 0.0, PolicyOutput(CONTROL)).status == "ok"
    )
    header = FrameHeader(2, 1, 1, age_s=age_s)
    reply = reply_immediately(flight, header, 1.0, PolicyOutput(CONTROL), excess_delay_s)
    assert (reply.status, reply.control) == ("failsafe", Control.sticks())
    assert reply.cause == "the frame reached the bridge after its deadline"


@pytest.mark.parametrize("refuses_state", [False, True])
@pytest.mark.parametrize("transfer_s", [0.001, 0.3])
def test_swap_misses_no_deadline_and_no_imu_sample(transfer_s, refuses_state):
    async def main():
        flight = VirtualFlight()
        imu_counts = []

        def count_imu(frame):
            imu_counts.append(len(frame.header.imu))
            return 0.001, "ok"

        await flight.start(take_1_ms)
        flying = asyncio.create_task(flight.fly(60, imu=(ImuSample(0, (0, 0, 0), (0, 0, 0)),)))
        executor = await flight.load(
            count_imu, name="new", transfer_s=transfer_s, refuses_state=refuses_state
        )
        exported_frame_count = flight.session.statistics.frame_count
        with pytest.raises(PolicyError) if refuses_state else contextlib.nullcontext():
            await flight.session.swap(executor)
        await flying
        assert get_statuses(flight.applied) == ["ok"] * 60
        assert flight.applied[-1].reply.policy == ("scripted" if refuses_state else "new")
        assert sum(imu_counts) == (0 if refuses_state else 60 - exported_frame_count)

    run_virtual(main())


def test_swap_replaces_hung_policy():
    async def main():
        flight = VirtualFlight()
        await flight.start(lambda frame: (1000, "ok"))
        flying = asyncio.create_task(flight.fly(90))
        await flight.session.swap(await flight.load(take_1_ms))
        await flying
        assert flight.applied[-1].reply.status == "ok"

    run_virtual(main())


async def fly_randomly(seed):
    generator = random.Random(seed)
    hello = Hello(
        fps=generator.choice([30, 60, 60, 120]),
        round_trip_s=generator.choice([0, 0.002, 0.01]),
        controls=generator.choice([("rates",), ("sticks", "rates")]),
    )

    def get_extra_delay_s():
        return generator.choices([0, 0.005, 0.03, 0.3], [300, 20, 5, 1])[0] * generator.random()

    def create_script():
        typical_s = generator.choice([0.001, 0.001, 0.005, 0.014, 0.02])
        return lambda frame: (
            generator.choices([typical_s, 0.03, 0.4], [100, 4, 0.5])[0],
            generator.choices(["ok", "failsafe", "fault"], [100, 2, 1])[0],
        )

    async def disturb():
        while True:
            await asyncio.sleep(generator.expovariate(2))
            action = generator.choice(["swap", "shadow", "promote", "reconnect"])
            if action == "reconnect":
                flight.disconnect()
                await asyncio.sleep(generator.expovariate(10))
                flight.connect()
                continue
            executor = await flight.load(
                create_script(),
                transfer_s=generator.expovariate(100),
                refuses_state=generator.random() < 0.2,
            )
            with contextlib.suppress(PolicyError):
                if action == "shadow":
                    await flight.session.set_shadow(executor)
                else:
                    await flight.session.swap(
                        (action == "promote" and flight.session.shadow) or executor
                    )

    errors = []
    asyncio.get_running_loop().set_exception_handler(lambda _, context: errors.append(context))
    flight = VirtualFlight(hello, get_extra_delay_s)
    await flight.start(create_script())
    disturbance = asyncio.create_task(disturb())
    for _ in range(3):
        await flight.fly(100)
        await asyncio.sleep(generator.choice([0, 0.2]))  # the camera stalls
    await asyncio.sleep(0.2)
    assert not disturbance.done(), disturbance.exception()
    assert not errors
    return flight


def test_invariants_hold_under_random_delays_faults_swaps_and_reconnects():
    status_counts = Counter()
    for seed in range(40):
        flight = run_virtual(fly_randomly(seed))
        status_counts.update(get_statuses(flight.applied))
        for timed_replies, transit_s in [
            (flight.applied, 0.0),
            (flight.sent, flight.hello.round_trip_s / 2),
        ]:
            last_ok_s = 0.0
            for each in timed_replies:
                reply = each.reply
                assert reply.control.kind in flight.hello.controls, seed
                if reply.status == "ok":
                    last_ok_s = each.time_s
                    age_s = each.time_s + transit_s - flight.capture_times_s[reply.frame_id]
                    # The offset estimate may rise by 0.2 ms/s while the link is congested.
                    assert age_s <= flight.budget_s + (transit_s and 5e-4) + 2e-4, seed
                elif reply.status == "late":
                    assert each.time_s - last_ok_s < HOLD_S, seed
            frame_ids = [each.reply.frame_id for each in timed_replies]
            assert frame_ids == sorted(frame_ids), seed
        # A control stays applied until the next one replaces it.
        for current, following in zip(flight.applied, flight.applied[1:], strict=False):
            if current.reply.status == "ok":
                last_ok_s = current.time_s
            # At a low frame rate, an `ok` lasts until the next frame's deadline.
            ok_limit_s = (
                HOLD_S if flight.hello.fps >= 60 else 2 / flight.hello.fps + flight.budget_s
            )
            limit_s = {"ok": ok_limit_s, "late": HOLD_S, "failsafe": math.inf}[current.reply.status]
            assert following.time_s - last_ok_s <= limit_s + TOLERANCE_S, seed
        assert flight.applied[-1].reply.status == "failsafe", seed
    assert min(status_counts[status] for status in ("ok", "late", "failsafe")) > 500


def test_default_budget_is_period_plus_round_trip_up_to_50_ms():
    assert get_default_budget_s(60, 0.02) == pytest.approx(0.03667, abs=1e-5)
    assert get_default_budget_s(10, 0) == get_default_budget_s(60, 0.2) == 0.05
