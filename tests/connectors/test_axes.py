"""The sign of every axis, the colour order and the failsafe, through every connector."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from holeshot.protocol import Control
from tests.support.fakes.airsim import DIALECTS
from tests.support.fakes.world import is_test_pattern
from tests.support.harnesses import (
    FAILSAFE,
    FORWARD,
    VEHICLES,
    AigpHarness,
    AirSimHarness,
    UnrealCvHarness,
    VehicleHarness,
)

HARNESSES = {
    **{name: lambda name=name: AirSimHarness(name) for name in DIALECTS},
    "unrealcv": UnrealCvHarness,
    "unrealcv with no track": lambda: UnrealCvHarness(free=True),
    "aigp": lambda: AigpHarness(camera_delay_s=0, pad_pitch_deg=0),
    "aigp before build 3390": lambda: AigpHarness(rate_mask=128, camera_delay_s=0, pad_pitch_deg=0),
    **{name: lambda name=name: VehicleHarness(name) for name in VEHICLES},
    "msp with other rates and channels": lambda: VehicleHarness(
        "msp", map=(1, 2, 3, 0), rates_type=0, rates=(100, 70, 10)
    ),
}


@pytest.fixture(params=HARNESSES)
def harness(request):
    with HARNESSES[request.param]() as harness:
        yield harness.start_flight()


def get_attitude(state):
    return Rotation.from_quat(state.world_from_body)


def test_rates_and_odometry_have_correct_axes(harness):
    hello = harness.hello()
    start_m = harness.quad.position_m
    harness.fly(Control.sticks(), 0.1)
    origin_m = np.subtract(harness.capture().odometry.position_m, start_m)
    rates = (0.9, -1.4, 0.6)
    harness.fly(Control.rates(13 / hello.vehicle.max_thrust_mps2, *rates), 0.4)
    truth = harness.quad.get_true_state()
    frame = harness.capture()
    assert truth.rates_radps == pytest.approx(rates, abs=0.06)
    assert truth.velocity_mps[2] == pytest.approx(0.85, abs=0.25)  # so the thrust is to scale
    reported = frame.odometry
    assert reported.rates_radps == pytest.approx(truth.rates_radps, abs=0.1)
    assert reported.velocity_mps == pytest.approx(truth.velocity_mps, abs=0.2)
    assert min(np.abs(truth.velocity_mps)) > 0.3
    assert (get_attitude(reported).inv() * get_attitude(truth)).magnitude() < 0.06
    assert reported.position_m - origin_m == pytest.approx(truth.position_m, abs=0.15)
    assert is_test_pattern(frame.image)
    assert frame.image.shape == (hello.camera.height, hello.camera.width, 3)
    assert hello.camera.fx == pytest.approx(harness.world.camera.fx, rel=1e-3)
    assert hello.camera.tilt_rad > 0.2


def test_sticks_have_correct_signs_and_failsafe_brakes(harness):
    heading = get_attitude(harness.quad.get_true_state())
    harness.fly(Control.sticks(throttle=0.5, roll=0.5, pitch=0.5, yaw=0.2), 0.8)
    truth = harness.quad.get_true_state()
    forward, left, up = heading.inv().apply(truth.velocity_mps)
    assert forward > 0.5 and left < -0.5 and up > 0.5 and truth.rates_radps[2] < -0.2
    harness.fly(FORWARD, 0.7)
    height_m = harness.quad.position_m[2]
    harness.fly(FAILSAFE, 2)
    assert np.linalg.norm(harness.quad.get_true_state().velocity_mps) < 0.2
    assert harness.quad.position_m[2] == pytest.approx(height_m, abs=0.5)
