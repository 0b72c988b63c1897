"""Behaviour of the real firmwares that the fakes imitate, and the connectors' reaction to it."""

import pytest
from scipy.spatial.transform import Rotation

from holeshot.protocol import Control
from tests.support.fakes.autopilot import HOVER
from tests.support.harnesses import FAILSAFE, FORWARD, VehicleHarness

CENTRED = Control.sticks()


@pytest.mark.parametrize(
    ("firmware", "version"), [("px4", (1, 18, 0)), ("px4", (1, 14, 3)), ("ardupilot", (4, 7, 3))]
)
def test_policy_does_not_resume_after_short_uplink_cut(firmware, version):
    with VehicleHarness(firmware, version=version) as harness:
        harness.start_flight().fake.is_uplink_cut = True
        harness.fly(CENTRED, 0.3)
        harness.fake.is_uplink_cut = False
        harness.fly(FORWARD, 1.2)
        assert harness.phase == "silent" and "interrupted" in harness.connector.get_status()
        assert harness.world.speed_mps < 0.2


def test_px4_handover_does_not_wait_for_heartbeat():
    with VehicleHarness("px4") as harness:
        harness.fake.armed = True
        harness.fly(CENTRED, 1.2)
        harness.fake.hand_over()
        harness.fly(CENTRED, 0.1)
        assert harness.phase == "policy"


def test_arducopter_stops_after_telemetry_loss():
    with VehicleHarness("ardupilot") as harness:
        harness.start_flight().fly(FORWARD, 1.0)
        harness.fake.is_muted = True
        harness.fly(FORWARD, 2.0)
        assert harness.phase == "silent" and harness.world.speed_mps < 0.2


@pytest.mark.parametrize("angle_boost", [0, 1])
def test_arducopter_thrust_is_not_boosted_for_tilt(angle_boost):
    with VehicleHarness("ardupilot", ATC_ANGLE_BOOST=angle_boost) as harness:
        max_thrust_mps2 = harness.hello().vehicle.max_thrust_mps2
        harness.start_flight().fly(Control.rates(9.81 / max_thrust_mps2, 3.0), 0.23)
        harness.fly(Control.rates(9.81 / max_thrust_mps2), 0.2)
        assert harness.world.tilt_rad > 0.6
        harness.fake.is_muted = True  # so that the fake leaves the IMU samples unread
        harness.advance(0.02)
        assert harness.world.read_imu()[-1].accel_mps2[2] == pytest.approx(9.81, abs=1.0)


@pytest.mark.parametrize(
    ("firmware", "parameter"), [("px4", "MPC_THR_HOVER"), ("ardupilot", "MOT_THST_HOVER")]
)
def test_hover_throttle_is_measured_while_pilot_hovers(firmware, parameter):
    with VehicleHarness(firmware, **{parameter: 0.5}) as harness:
        harness.fake.armed = True
        harness.fly(CENTRED, 2.0)
        assert harness.autopilot.curve.hover_throttle == pytest.approx(HOVER)


def test_arducopter_holds_height_after_position_loss():
    with VehicleHarness("ardupilot") as harness:
        harness.start_flight().fake.position = False
        harness.fly(CENTRED, 0.4)
        state = harness.autopilot.get_state(harness.get_time_s())
        assert "the position is lost" in harness.connector.get_status()
        assert state.position_m[2] == pytest.approx(harness.quad.position_m[2], abs=0.05)


@pytest.mark.parametrize(
    ("firmware", "settings", "stick", "low_value", "expected"),
    [
        ("px4", {}, "throttle_stick", 0.1, "throttle stick is at 10%"),
        ("px4", {"version": (1, 14, 3)}, "throttle_stick", 0.1, "throttle stick is at 10%"),
        ("px4", {}, "throttle_stick", None, "no throttle stick"),
        ("ardupilot", {}, "throttle_stick", 0.9, "throttle stick is at 90%"),
        ("ardupilot", {}, "throttle_stick", None, "no throttle stick"),
        ("msp", {}, "throttle_stick_us", 1240, "at 20%; hold it near hover, 42%"),
        ("crsf", {}, "throttle_stick_us", 1240, "at 20%; hold it near hover, 42%"),
    ],
)
def test_handover_needs_throttle_stick_near_hover(firmware, settings, stick, low_value, expected):
    with VehicleHarness(firmware, **settings) as harness:
        hover_value = getattr(harness.fake, stick)
        setattr(harness.fake, stick, low_value)
        harness.fake.armed = True
        harness.fly(CENTRED, 1.1)
        harness.set_switch(True)
        assert harness.phase != "policy" and expected in harness.connector.get_status()
        setattr(harness.fake, stick, hover_value)
        harness.start_flight()


def test_betaflight_radio_loss_is_reported_before_its_failsafe_mode():
    with VehicleHarness("msp") as harness:
        harness.start_flight().fake.radio = False
        harness.fly(FORWARD, 0.27)
        assert harness.connector.get_status() == "SENDING NOTHING: the pilot's radio is lost"


@pytest.mark.parametrize(("is_reversed", "expected"), [("OFF", "ready"), ("ON", "is inverted")])
def test_old_betaflight_verifies_yaw_direction_in_flight(is_reversed, expected):
    with VehicleHarness("crsf", version=(4, 5, 5), yaw_control_reversed=is_reversed) as harness:
        harness.fake.armed = True
        harness.fly(CENTRED, 0.3)
        assert "yaw direction is not verified" in harness.connector.get_status()
        harness.fake.yaw_stick_us = 1750
        harness.fly(FAILSAFE, 0.5)
        harness.fly(CENTRED, 0.1)
        assert expected in harness.connector.get_status().removeprefix("PILOT, not ready")


@pytest.mark.parametrize("firmware", ["px4", "ardupilot", "msp"])
def test_velocity_and_attitude_controls_are_tracked(firmware):
    with VehicleHarness(firmware) as harness:
        hello = harness.hello()
        assert hello.controls == ("sticks", "rates", "attitude", "velocity")
        harness.start_flight().fly(Control.velocity(1.5, -1.0, 0.5, 0.2), 1.5)
        state = harness.quad.get_true_state()
        heading = Rotation.from_euler("z", harness.world.rotation.as_euler("ZYX")[0])
        assert heading.inv().apply(state.velocity_mps) == pytest.approx([1.5, -1, 0.5], abs=0.3)
        assert state.rates_radps[2] == pytest.approx(0.2, abs=0.05)
        velocity_setpoint = harness.fake.setpoints[-1]
        harness.fly(Control.attitude(10 / hello.vehicle.max_thrust_mps2, 0.2, -0.1, 1.0), 1.2)
        assert harness.world.rotation.as_euler("ZYX") == pytest.approx([1.0, -0.1, 0.2], abs=0.04)
        if firmware != "msp":  # the firmware's own controllers track them
            assert velocity_setpoint.get_type() == "SET_POSITION_TARGET_LOCAL_NED"
            assert harness.fake.setpoints[-1].type_mask == 7


def test_betaflight_frames_carry_pilot_rates_until_handover():
    with VehicleHarness("msp") as harness:
        harness.fake.armed = True
        harness.fake.yaw_stick_us = 1700
        harness.fly(CENTRED, 0.4)
        thrust, *rates_radps = harness.capture().extras["pilot_rates"]
        assert rates_radps == pytest.approx(harness.quad.get_true_state().rates_radps, abs=0.05)
        assert thrust * harness.hello().vehicle.max_thrust_mps2 == pytest.approx(9.81, abs=0.1)
        harness.fake.yaw_stick_us = 1500
        assert not harness.start_flight().capture().extras
