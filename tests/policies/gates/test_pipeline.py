"""NavigationPipeline, flown on the built-in quad with the fake detector."""

import math
import sys
from dataclasses import replace

import numba
import numpy as np
import pytest

from holeshot.policies import Failsafe, gates
from holeshot.policies.gates import warmup
from holeshot.policies.gates.pipeline import NavigationPipeline
from holeshot.protocol import Gate, Hello, PolicyError, Pose
from holeshot.protocol.course import Pole
from holeshot.simulators.tracks import Track, load_track
from tests.support.fake_detector import SimulatedFlight


def override_odometry(**changes):
    return lambda frame: replace(frame, odometry=replace(frame.odometry, **changes))


def make_large_gate(x, y, z, yaw_deg):
    return Gate((x, y, z), math.radians(yaw_deg), 1.5, 0.6)


@pytest.mark.parametrize(("name", "window_s"), [("circle", 1.6), ("s-shape", 1.16)])
def test_paper_pace_holds_with_low_light_drift(name, window_s):
    flight = SimulatedFlight(name, light=0.1).fly()
    assert flight.outcome == "finished"
    assert flight.race.timing.time_s / flight.race.timing.gates_total < 1.3 * window_s


def test_double_paper_pace_finishes():
    flight = SimulatedFlight("s-shape", speed_mps=9.2).fly()
    assert flight.outcome == "finished"
    assert flight.race.timing.time_s / 16 < 1.3 * 1.16 / 2


def test_split_s_time_is_near_optimum():
    flight = SimulatedFlight("split-s", prior_error_m=0.5).fly()
    assert flight.outcome == "finished"
    assert 17.56 < flight.race.timing.time_s < 22.8


def test_hovers_after_last_gate():
    flight = SimulatedFlight("circle", laps=2, speed_mps=6.0)
    flight.pipeline = NavigationPipeline(
        replace(flight.hello, course=replace(flight.hello.course, laps=1))
    )
    flight.fly(9)
    assert (flight.outcome, flight.race.timing.gates_passed) == (None, 6)
    assert flight.speed_mps < 0.2


def test_stacked_and_bidirectional_gates_finish():
    layout = (
        make_large_gate(8, 0, 1.35, 0),
        make_large_gate(33, 2, 1.35, 10),
        make_large_gate(42, 7, 4.05, 0),
        make_large_gate(42, 7, 1.35, 180),
        make_large_gate(22, 10, 1.35, 180),
        make_large_gate(22, 10, 4.05, 180),
        make_large_gate(12, 13, 1.35, 90),
        make_large_gate(9.3, 13, 1.35, -90),
        make_large_gate(8, 0, 1.35, 180),
    )
    assert (
        SimulatedFlight(Track("hard", layout, Pose((0, 0, 0.1))), laps=1).fly().outcome
        == "finished"
    )


def test_pole_on_direct_path_is_avoided():
    track = Track(
        "pole", (Gate((8, 0, 1.5), 0),), Pose((0, 0, 1.5)), poles=(Pole((4, 0.05, 3), 0.2),)
    )
    assert SimulatedFlight(track, laps=1).fly().outcome == "finished"


def test_long_course_exceeding_filter_and_horizon_finishes():
    line = [Gate((5.0 * i + 5, (-1) ** i * 0.5, 1.5), 0) for i in range(24)]
    track = Track("long", (*line, Gate((220, 0, 1.5), 0)), Pose((0, 0, 1.5)))
    assert SimulatedFlight(track, laps=1).fly().outcome == "finished"


def test_undeclared_delay_is_estimated():
    flight = SimulatedFlight("s-shape", speed_mps=9.2, laps=1).fly(delay_frames=2)
    assert flight.outcome == "finished"
    assert flight.pipeline.controller.lead_s == pytest.approx(0.036 + 2.5 / 60, abs=0.015)


def test_imu_only_race_finishes():
    flight = SimulatedFlight("s-shape", odometry=False, prior_error_m=0.2).fly()
    assert flight.outcome == "finished"
    estimate_m = flight.pipeline.map.state[:3]
    assert math.dist(estimate_m, flight.simulator.quad.position_m) < 0.3


@pytest.mark.parametrize("seed", [0, 1])
def test_moved_gate_is_relocated(seed):
    flight = SimulatedFlight("s-shape", seed=seed, laps=1, move_gate_m=1.0).fly()
    assert (flight.outcome, flight.race.layout_index) == ("finished", 1)


def test_gate_far_from_prior_is_found_by_search():
    flight = SimulatedFlight(Track("one", (Gate((6, 0, 1.5), 0),), Pose((0, 0, 1.5))), laps=1)
    course = replace(flight.hello.course, gates=(Gate((6, 4.5, 1.5), 0),))
    flight.pipeline = NavigationPipeline(replace(flight.hello, course=course))
    assert flight.fly().outcome == "finished"


def test_undetected_gate_is_not_attempted():
    flight = SimulatedFlight("circle", light=0.0).fly()
    assert flight.race.timing.gates_passed == 0
    assert "ran out of time before gate 1" in flight.outcome
    assert "gate 1" in flight.pipeline.notice


def test_gates_are_counted_without_timing_system():
    flight = SimulatedFlight("circle", laps=1).fly(6, lambda frame: replace(frame, next_gate=None))
    assert flight.pipeline.gate_counter.pass_index == flight.race.timing.next_gate == 3


def test_gate_rejected_by_timing_system_is_repeated():
    flight = SimulatedFlight("circle", laps=1).fly(3, lambda frame: replace(frame, next_gate=0))
    assert flight.race.timing.next_gate == 1
    assert flight.pipeline.gate_counter.pass_index == 0


def test_new_instance_takes_over_from_priors():
    flight = SimulatedFlight("s-shape", speed_mps=9.2, laps=1)
    for takeover_s in np.arange(1.0, 7, 0.61):
        flight.fly(takeover_s)
        flight.pipeline = NavigationPipeline(flight.hello)
    assert flight.fly().outcome == "finished"


@pytest.mark.parametrize("seed", range(4))
def test_race_finishes_with_short_failsafes(seed):
    def generate_statuses():
        random = np.random.default_rng(seed)
        while True:
            yield from ["ok"] * random.integers(5, 30) + ["failsafe"] * random.integers(1, 5)

    flight = SimulatedFlight("circle", laps=1, seed=seed)
    flight.pipeline = NavigationPipeline(replace(flight.hello, lockstep=False, round_trip_s=0.02))
    assert flight.fly(14, status=generate_statuses(), delay_frames=2).outcome == "finished"


@pytest.mark.parametrize(
    ("seed", "pass_index", "short_m"),  # the failsafe begins this far short of that gate
    [(13, 2, 0.2816), (20, 3, 1.064), (49, 2, 0.8768), (73, 2, 0.4736), (133, 2, 0.6656)],
)
def test_new_instance_exits_gate_opening(seed, pass_index, short_m):
    flight = SimulatedFlight("circle", seed=seed, laps=1)
    gate_m = flight.race.track.unique_gates[pass_index].position_m
    while math.dist(gate_m, flight.simulator.quad.position_m) > short_m:
        flight.fly(flight.simulator.time_s + 0.01)
    flight.fly(flight.simulator.time_s + 2.3, status="failsafe")
    assert math.dist(gate_m, flight.simulator.quad.position_m) < 1
    flight.pipeline = NavigationPipeline(flight.hello)
    assert flight.fly().outcome == "finished"


@pytest.mark.parametrize("is_overridden", [True, False])
def test_ignored_controls_cause_no_windup(is_overridden):
    flight = SimulatedFlight("circle", laps=1)
    flight.fly(5, lambda frame: replace(frame, overridden=is_overridden), status="failsafe")
    assert (flight.speed_mps, flight.pipeline.gate_counter.pass_index) == (
        pytest.approx(0, abs=0.01),
        0,
    )
    assert flight.fly().outcome == "finished"
    assert flight.race.top_speed_mps < 4


@pytest.mark.parametrize("imu", [True, False])
def test_nan_odometry_brakes_then_returns_failsafe(imu):
    modify_frame = override_odometry(position_m=(math.nan, 0.0, 0.0))
    flight = SimulatedFlight("generated-1").fly(1.2)
    assert flight.speed_mps > 8
    flight.fly(6, lambda frame: replace(modify_frame(frame), imu=frame.imu if imu else ()))
    assert (flight.outcome, flight.controls[-1]) == (None, Failsafe("odometry is NaN"))
    assert flight.speed_mps < (0.3 if imu else 1.0)


def test_odometry_jump_hovers_then_resumes():
    def offset_odometry(frame):
        x, y, z = frame.odometry.position_m
        return override_odometry(position_m=(x + 3, y - 4, z))(frame)

    flight = SimulatedFlight("circle", laps=1).fly(2).fly(4.5, offset_odometry)
    assert flight.pipeline.notice.startswith("hovering: odometry jumped by 5")
    assert flight.speed_mps < 0.3
    assert flight.fly(modify_frame=offset_odometry).outcome == "finished"


def test_hello_without_odometry_or_imu_is_refused():
    hello = SimulatedFlight("circle").hello
    with pytest.raises(PolicyError, match="odometry, or else an IMU"):
        NavigationPipeline(Hello(camera=hello.camera, course=hello.course))


def test_controls_are_deterministic():
    first, second = (SimulatedFlight(load_track("eight"), seed=3).fly(2) for _ in range(2))
    assert first.controls == second.controls


def test_warmup_compiles_every_kernel():
    def count_signatures():
        modules = [
            module for name, module in sys.modules.items() if name.startswith(gates.__name__)
        ]
        kernels = [value for module in modules for value in vars(module).values()]
        return sum(
            len(k.signatures) for k in kernels if isinstance(k, numba.core.dispatcher.Dispatcher)
        )

    warmup.compile_kernels()
    before = count_signatures()
    SimulatedFlight("split-s").fly(3).fly(5, override_odometry(position_m=(math.nan, 0, 0)))
    SimulatedFlight("circle", light=0.0).fly(5)
    assert count_signatures() == before
