"""Swaps, reconnects and failsafes of the gate policies."""

import itertools
import math
from dataclasses import replace

import msgpack
import pytest

from holeshot.policies import Failsafe
from holeshot.policies.gates.pipeline import NavigationPipeline
from holeshot.policies.gates.racer import Corners, PencilNet
from holeshot.protocol import PolicyError, Reply
from holeshot.simulators.builtin.simulator import Simulator
from holeshot.simulators.race import Rules
from holeshot.simulators.tracks import load_track
from tests.support.fake_detector import SimulatedFlight

IMU_ONLY = {"odometry": False, "prior_error_m": 0.2, "laps": 1}


def round_trip(state):
    return msgpack.unpackb(msgpack.packb(state))


def swap_pipeline(flight):
    state = round_trip(flight.pipeline.export_state())
    flight.pipeline = NavigationPipeline(replace(flight.hello, airborne=True))
    flight.pipeline.import_state(state)


def start_policy(policy_class, hello):
    policy = policy_class()
    policy.start(hello)
    return policy


@pytest.mark.parametrize("rules", [IMU_ONLY, {"laps": 1}, {"light": 0.0}])
def test_state_transfer_changes_no_control(rules):
    expected = SimulatedFlight("circle", **rules).fly(6)
    swapped = SimulatedFlight("circle", **rules)
    for swap_s in (0.01, 0.05, 1.0, 2.3, 3.1, 4.4, 5.2):
        swap_pipeline(swapped.fly(swap_s))
    assert swapped.fly(6).controls == expected.controls


def test_race_without_odometry_finishes_after_swap_between_detectors():
    simulator = Simulator(load_track("circle"), Rules(**IMU_ONLY, speed_mps=6.0))
    hello = replace(simulator.hello(), lockstep=True)
    policy = start_policy(PencilNet, hello)
    while not simulator.done:
        if isinstance(policy, PencilNet) and simulator.race.timing.next_gate == 1:
            state = round_trip(policy.export_state())
            policy = start_policy(Corners, hello)
            policy.import_state(state)
        simulator.apply(Reply(0, policy.act(simulator.capture()), "ok"))
        simulator.advance(1 / 60)
    assert isinstance(policy, Corners)
    assert simulator.race.timing.finished


@pytest.mark.parametrize(("outage_s", "resend_imu"), [(0.1, False), (1.0, True)])
def test_race_without_odometry_finishes_after_link_outage(outage_s, resend_imu):
    flight = SimulatedFlight("circle", **IMU_ONLY).fly(2.2)
    simulator = flight.simulator
    undelivered = []
    simulator.apply(Reply(0, flight.FAILSAFE, "failsafe"))
    while simulator.time_s < 2.2 + outage_s:
        samples = simulator.capture().imu
        undelivered += samples if resend_imu else ()
        simulator.advance(1 / 60)
    flight.fly(
        simulator.time_s + 0.01, lambda frame: replace(frame, imu=(*undelivered, *frame.imu))
    )
    assert flight.fly().outcome == "finished"


def test_long_gap_in_imu_samples_returns_failsafe():
    flight = SimulatedFlight("circle", **IMU_ONLY).fly(2.2)
    flight.simulator.apply(Reply(0, flight.FAILSAFE, "failsafe"))
    flight.simulator.advance(2.0)
    flight.fly(4.21, lambda frame: replace(frame, image=[], imu=frame.imu[-4:]))
    assert isinstance(flight.controls[-1], Failsafe)


@pytest.mark.parametrize("state", [None, {"format": "another policy's"}])
def test_swap_without_navigation_state_is_refused_only_without_odometry(state):
    hello = SimulatedFlight("circle").hello
    start_policy(Corners, hello).import_state(state)
    with pytest.raises(PolicyError, match="no odometry"):
        start_policy(Corners, replace(hello, odometry=False)).import_state(state)


def test_state_of_another_course_is_refused():
    state = SimulatedFlight("eight").fly(0.2).pipeline.export_state()
    with pytest.raises(PolicyError, match="shape"):
        SimulatedFlight("s-shape").pipeline.import_state(round_trip(state))


@pytest.mark.parametrize("controls", [("sticks", "rates"), ("rates",)])
@pytest.mark.parametrize(("start_s", "airborne"), [(0.5, True), (3.0, False)])
def test_start_in_flight_without_odometry_returns_failsafe(controls, start_s, airborne):
    flight = SimulatedFlight("circle", **IMU_ONLY).fly(start_s)
    assert bool(flight.race.timing.next_gate) != airborne
    flight.pipeline = NavigationPipeline(
        replace(flight.hello, airborne=airborne, controls=controls)
    )
    flight.controls.clear()
    flight.fly(start_s + 3.5)
    assert all(isinstance(control, Failsafe) for control in flight.controls)
    assert "course's start" in flight.controls[-1].cause


@pytest.mark.parametrize("controls", [("sticks", "rates"), ("rates",)])
def test_imu_only_flight_without_detections_ends_in_failsafe(controls):
    flight = SimulatedFlight("circle", **IMU_ONLY)
    flight.pipeline = NavigationPipeline(replace(flight.hello, controls=controls))
    flight.fly(2).fly(18, lambda frame: replace(frame, image=[]))
    assert all(isinstance(control, Failsafe) for control in flight.controls[-60:])
    assert flight.outcome is None


def test_failed_search_stays_in_failsafe_until_gate_is_detected():
    flight = SimulatedFlight("circle", laps=1)
    while not any(isinstance(control, Failsafe) for control in flight.controls[-1:]):
        flight.fly(flight.simulator.time_s + 0.01, lambda frame: replace(frame, image=[]))
        assert flight.outcome is None
    first_index = len(flight.controls) - 1
    flight.fly(flight.simulator.time_s + 0.5, lambda frame: replace(frame, image=[]))
    causes = {control.cause for control in itertools.islice(flight.controls, first_index, None)}
    assert causes == {"lost: gate 1 was not seen from any side"}
    flight.fly(flight.simulator.time_s + 1.0)
    assert not isinstance(flight.controls[-1], Failsafe)


def test_airborne_start_with_odometry_allows_for_accumulated_drift():
    sigmas_m = []
    for airborne in (False, True):
        flight = SimulatedFlight("circle", light=0.0)
        flight.pipeline = NavigationPipeline(replace(flight.hello, airborne=airborne))
        sigmas_m.append(math.sqrt(flight.fly(0.01).pipeline.map.covariance[0, 0]))
    assert sigmas_m == pytest.approx([0.01, 0.3], abs=0.02)
