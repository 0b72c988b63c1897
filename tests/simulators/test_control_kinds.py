"""Attitude and velocity controls: their tracking, fallback and failsafe."""

import math

import pytest

from holeshot.protocol import Control, Hello, Odometry, Reply
from holeshot.protocol.deadline import Fallback
from holeshot.protocol.rotations import euler_to_quaternion, quaternion_to_euler
from holeshot.simulators.builtin.simulator import Simulator
from holeshot.simulators.race import Rules
from holeshot.simulators.tracks import load_track


def fly_control(control, duration_s):
    simulator = Simulator(load_track("circle"), Rules())
    start = simulator.quad.get_true_state()
    simulator.apply(Reply(0, control, "ok"))
    simulator.advance(duration_s)
    return quaternion_to_euler(start.world_from_body)[2], simulator.quad.get_true_state()


def test_velocity_is_tracked_along_the_heading():
    heading_rad, state = fly_control(Control.velocity(forward=-1.0, left=0.5, up=0.6), 1.5)
    cos, sin = math.cos(heading_rad), math.sin(heading_rad)
    expected_mps = (-cos - 0.5 * sin, -sin + 0.5 * cos, 0.6)
    assert state.velocity_mps == pytest.approx(expected_mps, abs=0.1)


def test_attitude_is_tracked():
    _, state = fly_control(Control.attitude(0.33, 0.1, -0.15, 0.5), 1.3)
    assert quaternion_to_euler(state.world_from_body) == pytest.approx((0.1, -0.15, 0.5), abs=0.03)


@pytest.mark.parametrize(
    ("control", "late_values", "failsafe_values"),
    [
        (Control.velocity(3, 1, 2, 1), (3, 1, 2, 0.5), (0, 0, 0, 0)),
        (Control.attitude(0.6, 0.2, 0.3, 2), (0.6, 0.2, 0.3, 2), (9.81 / 32.4, 0, 0, 2)),
    ],
)
def test_fallback_and_failsafe_keep_the_kind(control, late_values, failsafe_values):
    fallback = Fallback(Hello(controls=(control.kind,)))
    fallback.store_control(control, 0.0)
    for now_s, status, values in (0.025, "late", late_values), (0.05, "failsafe", failsafe_values):
        actual, actual_status = fallback.get_fallback_control(now_s)
        assert (actual.kind, actual_status) == (control.kind, status)
        assert actual.values == pytest.approx(values, abs=1e-3)


def test_attitude_failsafe_levels_at_the_measured_heading():
    odometry = Odometry((0, 0, 1), (0, 0, 0), euler_to_quaternion(0.4, 0.2, -1.0))
    control, _ = Fallback(Hello(controls=("attitude",))).get_fallback_control(0.0, odometry)
    assert control.values[1:] == pytest.approx((0, 0, -1))
