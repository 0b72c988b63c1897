"""Measuring a camera's delay from rendered images and the vehicle's attitude."""

import math
from itertools import pairwise

import pytest

from holeshot.connectors.autopilots.camera_delay import CameraDelayEstimator
from holeshot.protocol import Control
from holeshot.protocol.rotations import euler_to_quaternion
from tests.support.fakes.world import SPRINT, FakeWorld
from tests.support.harnesses import FPS, VehicleHarness


def estimate_delay_s(get_image_yaw_rad, get_vehicle_yaw_rad):
    world = FakeWorld(SPRINT, test_pattern=False)
    estimator = CameraDelayEstimator()
    for tick in range(300):
        time_s = tick / 100
        estimator.add_attitude(time_s, euler_to_quaternion(0, 0, get_vehicle_yaw_rad(time_s)))
        if tick % 3 == 0:
            attitude = euler_to_quaternion(0, 0, get_image_yaw_rad(time_s))
            estimator.add_image(time_s, world.render_image(world_from_body=attitude))
    return estimator.delay_s


def sweep_yaw_rad(time_s):
    return 0.4 * math.sin(4 * time_s)


@pytest.mark.parametrize("delay_s", [0.0, 0.045, 0.23])
def test_delay_is_measured_within_5_ms(delay_s):
    estimate_s = estimate_delay_s(lambda time_s: sweep_yaw_rad(time_s - delay_s), sweep_yaw_rad)
    assert estimate_s == pytest.approx(delay_s, abs=0.005)


@pytest.mark.parametrize(
    ("get_image_yaw_rad", "get_vehicle_yaw_rad"),
    [
        (lambda _: 0.0, lambda _: 0.0),
        (lambda time_s: time_s, lambda time_s: time_s),
        (lambda time_s: 0.2 * math.sin(9 * time_s), sweep_yaw_rad),
    ],
    ids=["stationary", "constant rate", "unrelated motion"],
)
def test_uninformative_motion_gives_no_delay(get_image_yaw_rad, get_vehicle_yaw_rad):
    assert estimate_delay_s(get_image_yaw_rad, get_vehicle_yaw_rad) is None


def test_handover_waits_for_measured_delay():
    with VehicleHarness("ardupilot", SPRINT, False, delay_frames=3, knows_delay=False) as harness:
        world = harness.world
        harness.fake.armed = True
        harness.fly(Control.sticks(), 0.3)
        assert "the camera delay is not measured" in harness.connector.get_status()
        world.apply_hover = lambda: world.apply_control(
            Control.sticks(yaw=0.5 * math.cos(4 * world.time_s))
        )
        times_s = []
        for _ in range(3 * FPS):
            times_s.append(harness.capture().captured_s)
            harness.advance(1 / FPS)
        assert harness.connector.camera_delay_s == pytest.approx(3 / FPS, abs=0.008)
        assert all(earlier < later for earlier, later in pairwise(times_s))
        assert world.time_s - 1 / FPS - times_s[-1] == pytest.approx(3 / FPS, abs=0.008)
        harness.start_flight()
