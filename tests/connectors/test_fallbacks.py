"""Each connector's reaction to `late`, to `failsafe` of either kind and to `fly()` exiting."""

import numpy as np
import pytest

from holeshot.clients import fly
from holeshot.protocol import Control, Reply
from tests.support.harnesses import (
    FORWARD,
    FPS,
    VEHICLES,
    AigpHarness,
    AirSimHarness,
    UnrealCvHarness,
    VehicleHarness,
)

HARNESSES = {
    "airsim": lambda: AirSimHarness("airsim"),
    "unrealcv free flight": lambda: UnrealCvHarness(free=True),
    "aigp": AigpHarness,
    **{name: lambda name=name: VehicleHarness(name) for name in VEHICLES},
}
YAW = Control.rates(0.31, 0, 0, 2.0)


def get_speed_mps(harness):
    return np.linalg.norm(harness.quad.get_true_state().velocity_mps)


def get_yaw_rate_radps(harness):
    return harness.quad.get_true_state().rates_radps[2]


@pytest.mark.parametrize("name", HARNESSES)
def test_failsafe_of_either_kind_brakes_and_holds_height(name):
    with HARNESSES[name]() as harness:
        harness.start_flight()
        for control in (Control.sticks(), Control.rates(0.0)):
            if name in VEHICLES and harness.phase == "hover":
                harness.start_flight()
            harness.fly(FORWARD, 0.6)
            assert get_speed_mps(harness) > 1
            height_m = harness.quad.position_m[2]
            harness.fly(Reply(0, control, "failsafe"), 1.5)
            assert get_speed_mps(harness) < 0.2
            assert harness.quad.position_m[2] == pytest.approx(height_m, abs=0.5)


@pytest.mark.parametrize("name", VEHICLES)
def test_one_late_reply_is_flown_and_a_sequence_ends_in_hover(name):
    with VehicleHarness(name) as harness:
        harness.start_flight().fly(Reply(0, YAW, "late"), 1 / FPS)
        assert harness.phase == "policy" and get_yaw_rate_radps(harness) > 0.1
        harness.fly(YAW, 0.2)
        harness.fly(Reply(0, YAW, "late", cause="the policy is slow"), 2 / FPS)
        assert harness.connector.get_status() == "HOVER, take over: the policy is slow"


def test_handover_is_refused_while_every_reply_is_late():
    late = Reply(0, FORWARD, "late", cause="the policy is slow")
    with VehicleHarness("ardupilot") as harness:
        harness.fake.armed = True
        harness.set_switch(False, late)
        harness.set_switch(True, late)
        assert "handover refused: the policy is slow" in harness.connector.get_status()
        assert not harness.fake.setpoints


@pytest.mark.parametrize("name", ["px4", "aigp"])
def test_rates_decay_and_end_when_the_control_loop_hangs(name):
    with HARNESSES[name]() as harness:
        harness.start_flight().fly(YAW, 0.2)
        harness.fake.setpoints.clear()
        harness.fly(None, 2 / FPS)
        sent_radps = [abs(getattr(m, "body_yaw_rate", 0.0)) for m in harness.fake.setpoints]
        assert any(0.2 < rate < 1.8 for rate in sent_radps)
        harness.fly(None, 0.3)
        assert abs(get_yaw_rate_radps(harness)) < 0.1


@pytest.mark.parametrize("name", ["airsim", "unrealcv free flight", "aigp", "ardupilot"])
def test_exception_in_fly_leaves_the_vehicle_braking(bridge, name):
    def fail(reply):
        harness.fly(FORWARD, 0.6)
        raise RuntimeError("on_reply failed")

    with HARNESSES[name]() as harness:
        with pytest.raises(RuntimeError, match="on_reply failed"):
            fly(harness.start_flight(), bridge.url, policy="hover", lockstep=True, on_reply=fail)
        assert get_speed_mps(harness) > 1
        harness.fly(None, 1.5)
        assert get_speed_mps(harness) < 0.2
