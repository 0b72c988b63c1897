"""Races under realistic conditions, on gates of every shape, and with other vehicles."""

import math
from dataclasses import replace

import numpy as np
import pytest

from holeshot.policies.gates.control import system_identification
from holeshot.policies.gates.detectors.corners import CornerDetector
from holeshot.policies.gates.estimation import kalman
from holeshot.policies.gates.pipeline import NavigationPipeline
from holeshot.policies.gates.planning.limits import get_default_speed_mps
from holeshot.policies.gates.racer import Corners
from holeshot.protocol import Gate, ImuSample, PolicyError, Pose, Reply, Vehicle, rotations
from holeshot.simulators.builtin.airframes import RACER
from holeshot.simulators.builtin.simulator import Simulator
from holeshot.simulators.race import Rules
from holeshot.simulators.tracks import Track, load_track
from tests.support.fake_detector import SimulatedFlight

REALISTIC = {"conditions": "realistic", "laps": 1}
STRONG_QUAD = replace(RACER, thrust_to_weight=6.07, body_drag_per_m=0.008)


def replace_hello(flight, **changes):
    flight.pipeline = NavigationPipeline(replace(flight.hello, **changes))
    return flight


def test_calibration_and_thrust_are_estimated_without_odometry():
    flight = SimulatedFlight("generated-1", STRONG_QUAD, seed=1, odometry=False, **REALISTIC).fly()
    assert flight.outcome == "finished"
    state = flight.pipeline.map.state
    truth = flight.race.perturbation
    mounting_rad = 2 * np.array(truth.mount_error[:3])
    assert state[kalman.MOUNTING : kalman.CAMERA_DELAY] == pytest.approx(mounting_rad, abs=0.007)
    assert state[kalman.CAMERA_DELAY] == pytest.approx(0.005, abs=0.002)
    assert state[kalman.READOUT] == pytest.approx(0.010, abs=0.003)
    estimated_mps2 = flight.pipeline.controller.get_performance().max_thrust_mps2
    true_mps2 = flight.hello.vehicle.max_thrust_mps2 * truth.thrust_scale
    assert estimated_mps2 == pytest.approx(true_mps2, rel=0.05)


def test_undeclared_camera_delay_is_estimated():
    def shift_timestamp(frame):
        return replace(frame, captured_s=frame.captured_s + 0.025)

    flight = SimulatedFlight("circle", odometry=False, speed_mps=6.0, **REALISTIC)
    assert flight.fly(modify_frame=shift_timestamp).outcome == "finished"
    assert flight.pipeline.map.state[kalman.CAMERA_DELAY] == pytest.approx(0.030, abs=0.005)


@pytest.mark.parametrize("has_imu", [True, False])
def test_odometry_heading_error_is_estimated(has_imu):
    error = rotations.euler_to_quaternion(0.0, 0.0, math.radians(10))

    def rotate_heading(frame):
        attitude = rotations.multiply_quaternions(error, frame.odometry.world_from_body)
        odometry = replace(frame.odometry, world_from_body=attitude)
        return replace(frame, odometry=odometry, imu=frame.imu if has_imu else ())

    flight = SimulatedFlight("circle", laps=1, speed_mps=5.0).fly(modify_frame=rotate_heading)
    assert flight.outcome == "finished"
    assert math.degrees(flight.pipeline.map.state[kalman.HEADING_ERROR]) == pytest.approx(
        -10, abs=2
    )


def test_track_with_every_shape_finishes():
    flight = SimulatedFlight("mixed-4", seed=4, **REALISTIC)
    gates = flight.race.track.gates
    assert {gate.shape for gate in gates} == {"square", "round", "waypoint"}
    assert any(gate.pitch_rad for gate in gates) and any(gate.roll_rad for gate in gates)
    assert flight.fly().outcome == "finished"


def test_missed_waypoint_is_searched_for():
    waypoint = Gate((5, 0, 2), 0, 1.0, shape="waypoint")
    flight = SimulatedFlight(Track("flag", (waypoint,), Pose((0, 0, 2))), laps=1, speed_mps=3.0)
    course = replace(flight.hello.course, gates=(replace(waypoint, position_m=(5, 0.8, 2)),))
    assert replace_hello(flight, course=course).fly().outcome == "finished"


def test_vehicle_without_rates_gets_attitude():
    flight = SimulatedFlight("s-shape", **REALISTIC)
    assert replace_hello(flight, controls=("attitude",)).fly().outcome == "finished"
    assert {control.kind for control in flight.controls} == {"attitude"}
    with pytest.raises(PolicyError, match="rates or attitude"):
        replace_hello(flight, controls=("sticks",))


def test_default_speed_follows_from_vehicle():
    course = SimulatedFlight("generated-1").hello.course
    speeds_mps = [get_default_speed_mps(course, Vehicle(thrust)) for thrust in (15, 25, 60)]
    assert speeds_mps[0] < speeds_mps[1] < 23 < speeds_mps[2]


def test_pace_falls_while_estimate_is_noisy():
    random = np.random.default_rng(0)

    def add_vibration(frame):
        samples = [replace(s, accel_mps2=s.accel_mps2 + random.normal(0, 15, 3)) for s in frame.imu]
        return replace(frame, imu=tuple(samples))

    rules = {"odometry": False, "prior_error_m": 0.2}
    clean = SimulatedFlight("circle", **rules).fly(3)
    noisy = SimulatedFlight("circle", **rules).fly(3, add_vibration)
    assert clean.pipeline.state_machine.horizon.governor.pace == 1
    assert noisy.pipeline.state_machine.horizon.governor.pace < 0.95


def test_delay_estimate_has_floor():
    flight = SimulatedFlight("circle")
    hello = replace(flight.hello, vehicle=replace(flight.hello.vehicle, response_s=0.1))
    model = system_identification.create_vehicle_model(hello)
    model["rate_square_sum"] = 100.0  # as if the rates had followed the commands at once
    assert system_identification.get_delay_s(model[0]) == pytest.approx(0.07)


def test_start_on_sloping_pad_takes_tilt_from_imu():
    flight = SimulatedFlight("circle", odometry=False)
    at_rest = ImuSample(0.0, (0.0, 0.0, 0.0), (-3.0, 0.0, 9.34))
    flight.pipeline.advance(replace(flight.simulator.capture(), imu=(at_rest,)))
    roll_rad, pitch_rad, _ = rotations.quaternion_to_euler(flight.pipeline.estimator.get_state()[2])
    assert (roll_rad, math.degrees(pitch_rad)) == pytest.approx((0, 17.8), abs=0.1)


def test_tracked_gates_are_refined_between_searches(monkeypatch):
    refined = []
    refine = CornerDetector.refine

    def record_refine(*arguments):
        refined.append(refine(*arguments))
        return refined[-1]

    monkeypatch.setattr(CornerDetector, "refine", record_refine)
    simulator = Simulator(load_track("s-shape"), Rules())
    policy = Corners()
    policy.start(replace(simulator.hello(), lockstep=True))
    for _ in range(45):
        simulator.apply(Reply(0, policy.act(simulator.capture()), "ok"))
        simulator.advance(1 / 60)
    assert 20 <= len(refined) <= 30
    assert all(refined)
