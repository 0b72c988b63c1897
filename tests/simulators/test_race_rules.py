"""Timing, crashes, priors and sensors."""

import math

import numpy as np
import pytest

from holeshot.protocol import Camera, Control, Gate, Odometry, Pose, Reply, Vehicle
from holeshot.protocol.course import Pole
from holeshot.simulators.builtin.simulator import Simulator
from holeshot.simulators.race import RaceState, Rules
from holeshot.simulators.sensors import DriftingOdometry
from holeshot.simulators.tracks import Track, load_track

LINE = Track("line", (Gate((5, 0, 2), 0), Gate((10, 0, 2), 0)), Pose((0, 0, 2)), laps=1)


def move_along(corners, track=LINE, **rules):
    """Move from the start through `corners` at 1 m/s, and return the race."""
    race = RaceState(track, Rules(**rules), Vehicle())
    position_m = track.start.position_m
    time_s = 0.0
    for corner in corners:
        steps = round(math.dist(position_m, corner) / 0.02)
        for position in np.linspace(position_m, corner, steps + 1)[1:]:
            time_s += math.dist(position_m, corner) / steps
            if not race.is_over:
                race.update(tuple(position), time_s)
        position_m = corner
    return race


def test_lap_timer_interpolates_gate_times():
    timing = move_along([(11, 0, 2)]).timing
    assert timing.gate_times_s == pytest.approx([5, 10])
    assert (timing.time_s, timing.lap_times_s) == (pytest.approx(10), pytest.approx([10]))


def test_lap_timer_ignores_wrong_order_and_direction():
    assert move_along([(4, 2, 2), (8, 2, 2), (9, 0, 2), (11, 0, 2)]).timing.gates_passed == 0
    assert move_along([(4, 2, 2), (6, 2, 2), (6, 0, 2), (4, 0, 2)]).timing.gates_passed == 0


def test_may_skip_forfeits_missed_gate():
    timing = move_along([(4, 2, 2), (8, 2, 2), (9, 0, 2), (11, 0, 2)], may_skip=1).timing
    assert (timing.finished, timing.gates_passed) == (True, 1)


def test_race_time_includes_end_point():
    track = Track("line", LINE.gates, LINE.start, end_m=(14, 0, 2), laps=1)
    assert not move_along([(11, 0, 2)], track).timing.finished
    assert move_along([(15, 0, 2)], track).timing.time_s == pytest.approx(13.5, abs=0.03)


@pytest.mark.parametrize(
    ("corners", "reason"),
    [
        ([(4, 0.34, 2), (6, 0.34, 2)], None),
        ([(4, 0.36, 2), (6, 0.36, 2)], "hit gate 1 while heading for gate 1 of lap 1"),
        ([(4, 0, 2.79), (6, 0, 2.79)], "hit gate 1 while heading for gate 1 of lap 1"),
        ([(4, 0, 2.81), (6, 0, 2.81)], None),
        ([(3, 0, 0.1)], "hit the ground before gate 1 of lap 1"),
        ([(0, 3, 2)], "hit pole 1 while heading for gate 1 of lap 1"),
        ([(-30, 0, 2)], "ran out of time before gate 1 of lap 1"),
    ],
)
def test_race_reports_failure_reason(corners, reason):
    track = Track("line", LINE.gates, LINE.start, poles=(Pole((0, 2, 3)),))
    assert move_along(corners, track).reason == reason


def test_move_gate_triggers_two_gates_before():
    track = Track("line", (*LINE.gates, Gate((15, 0, 2), 0)), LINE.start, laps=1)
    assert move_along([(4, 0, 2)], track, move_gate_m=1.0).layout_index == 0
    moved = move_along([(6, 0, 2)], track, move_gate_m=1.0).timing.track.gates[2]
    assert math.dist(moved.position_m, (15, 0, 2)) == pytest.approx(1)


def test_priors_are_bounded_and_shared_by_repeated_gates():
    track = load_track("split-s")
    courses = [track.create_course(1, seed, 0.5, None) for seed in range(20)]
    pairs = [pair for course in courses for pair in zip(course.gates, track.gates, strict=True)]
    assert 0.48 < max(math.dist(a.position_m, b.position_m) for a, b in pairs) <= 0.5
    assert 7 < max(math.degrees(abs(a.yaw_rad - b.yaw_rad)) for a, b in pairs) <= 7.5
    assert courses[0].gates[0] == courses[0].gates[7] != courses[1].gates[0]


@pytest.mark.parametrize(("light", "low", "high"), [(0.1, 1, 2.5), (1.0, 0.1, 0.25)])
def test_odometry_drift_scales_with_light(light, low, high):
    def get_state(time_s):
        return Odometry((0.0, 0.0, 3 * time_s), (0.0, 0.0, 3.0), (0.0, 0.0, 0.0, 1.0))

    drift_fractions = []
    for seed in range(9):
        odometry = DriftingOdometry(get_state(0), light, seed)
        *_, last = (odometry.read(get_state(time_s), time_s) for time_s in np.linspace(0, 10, 101))
        drift_fractions.append(math.dist(last.position_m, get_state(10).position_m) / 30)
        assert low < math.degrees(abs(odometry.yaw_error_rad)) / 5 < high
        assert last.world_from_body[2] == pytest.approx(odometry.yaw_error_rad / 2, abs=0.006)
    assert low < np.median(drift_fractions) / 0.02 < high


class BlankEnvironment:
    camera = Camera.from_fov(4, 4, 90)

    def __init__(self, *_):
        self.draw = lambda state: np.zeros((4, 4, 3), np.uint8)


def test_imu_rate_is_independent_of_step_size():
    simulator = Simulator(LINE, Rules(odometry=False), environment_factory=BlankEnvironment)
    for dt_s in np.diff([0, *np.sort(np.random.default_rng(0).random(50)), 1]):
        simulator.advance(dt_s)
    frame = simulator.capture()
    assert (len(frame.imu), frame.odometry) == (240, None)
    mean = np.mean([sample.accel_mps2 for sample in frame.imu], axis=0)
    assert 0.01 < math.dist(mean, (0, 0, 9.81)) < 0.5


def test_ground_start_is_not_a_crash():
    simulator = Simulator(
        Track("line", LINE.gates, Pose((0, 0, 0.01))), environment_factory=BlankEnvironment
    )
    simulator.apply(Reply(1, Control.rates(0.1), "ok"))
    simulator.advance(1)
    assert (simulator.done, simulator.quad.position_m[2]) == (False, 0.01)
