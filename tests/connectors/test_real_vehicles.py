"""Handover and failsafe rules, against the fake of each firmware."""

from collections import Counter

import numpy as np
import pytest
from pymavlink.dialects.v20 import common as mavlink

from holeshot.connectors.autopilots.handover import Handover
from holeshot.connectors.autopilots.vehicle import RealVehicle, RealVehicleConfig
from holeshot.protocol import Control, InputError, LinkError
from tests.support.fakes.betaflight import encode_crsf_frame
from tests.support.harnesses import FAILSAFE, FORWARD, VEHICLES, VehicleHarness

ROLL = Control.rates(0.3, 3.0)


@pytest.fixture(params=VEHICLES)
def harness(request):
    with VehicleHarness(request.param) as harness:
        yield harness


def is_stationary(harness, seconds=0.5):
    harness.fly(FORWARD, seconds)
    return harness.world.speed_mps < 0.2


def test_handover_needs_switch_edge_while_armed_without_fault():
    """Explore every state that six observations can reach."""
    observations = [
        (s, armed, p) for s in (None, False, True) for armed in (0, 1) for p in (None, "x")
    ]
    reached = {(): "silent"}
    for _ in range(6):
        ends = {}
        for sequence, previous_phase in reached.items():
            for observation in observations:
                handover = Handover()
                for earlier in (*sequence, observation):
                    handover.observe(*earlier)
                if handover.phase == "policy":
                    assert observation == (True, 1, None)
                    assert previous_phase == "policy" or sequence[-1][:2] == (False, 1)
                if handover.in_control:
                    assert observation[:2] == (True, 1) and previous_phase != "silent"
                ends[handover.phase, previous_phase, observation] = (*sequence, observation)
        reached = {sequence: key[0] for key, sequence in ends.items()}
    assert set(reached.values()) == {"silent", "pilot", "policy", "hover"}


def test_hello_declares_a_real_vehicle(harness):
    assert harness.hello().real_vehicle


def test_connector_never_arms_and_waits_for_handover(harness):
    assert is_stationary(harness) and not harness.fake.setpoints
    harness.set_switch(True, FORWARD)
    harness.fake.armed = True  # with the switch on already, which is no handover
    assert is_stationary(harness, 1.2) and not harness.fake.setpoints
    harness.set_switch(False, FORWARD)
    assert is_stationary(harness) and harness.phase == "pilot"
    harness.set_switch(True, FORWARD)
    assert not is_stationary(harness) and harness.phase == "policy"
    harness.set_switch(False, FORWARD)
    assert is_stationary(harness, 1.5) and harness.phase == "pilot"
    read_only_commands = {mavlink.MAV_CMD_REQUEST_MESSAGE, mavlink.MAV_CMD_SET_MESSAGE_INTERVAL}
    assert set(getattr(harness.fake, "commands", ())) <= read_only_commands


def test_fault_causes_hover_until_new_handover(harness):
    def freeze_image():
        harness.capture_device.frozen = True
        harness.fly(FORWARD, 0.4)
        harness.capture_device.frozen = False

    harness.start_flight()
    failures = {
        "the policy failed": lambda: harness.fly(FAILSAFE, 1 / 30),
        "no control from the bridge": lambda: harness.fly(
            None, 0.2
        ),  # as when the loop itself hangs
        "the camera image is frozen": freeze_image,
    }
    for cause, fail in failures.items():
        assert not is_stationary(harness)
        fail()
        assert harness.connector.get_status() == f"HOVER, take over: {cause}"
        assert is_stationary(harness, 1.5) and harness.phase == "hover"
        harness.set_switch(False)
        harness.set_switch(True)
    assert not is_stationary(harness) and harness.quad.position_m[2] == pytest.approx(20, abs=0.7)


def test_handover_to_failing_policy_is_refused(harness):
    harness.fake.armed = True
    harness.set_switch(False, FAILSAFE)
    harness.set_switch(True, FAILSAFE)
    assert not harness.fake.setpoints
    assert is_stationary(harness, 1.2) and harness.phase != "policy"


def test_firmware_recovers_from_process_death_and_restart_stays_silent(harness):
    harness.start_flight().fly(ROLL, 0.1)
    harness.alive = False
    for _ in range(60):
        harness.advance(1 / 30)
    assert not harness.fake.is_computer_in_control and harness.world.tilt_rad < 0.2
    harness.restart()
    harness.fake.setpoints.clear()
    harness.fly(FORWARD, 1.5)
    assert harness.phase == "silent" and not harness.fake.setpoints


def test_control_is_not_resumed_after_stall(harness):
    harness.start_flight().alive = False
    harness.advance(0.4)
    harness.alive = True
    harness.fake.setpoints.clear()
    assert (
        is_stationary(harness)
        and not harness.fake.setpoints
        and "stalled" in harness.connector.get_status()
    )


def test_telemetry_loss_releases_control_permanently(harness):
    harness.start_flight().fly(FORWARD, 0.3)
    harness.fake.is_muted = True
    harness.fake.position = False
    harness.fly(FORWARD, 0.9)
    assert harness.phase == "silent" and not harness.fake.is_computer_in_control
    harness.fake.is_muted = False
    harness.fake.position = True
    assert is_stationary(harness, 2) and harness.phase == "silent"


def test_position_loss_levels_then_releases_control(harness):
    harness.start_flight().fly(FORWARD, 0.3)
    harness.fake.position = False
    while harness.phase == "policy":
        harness.fly(FORWARD, 1 / 30)
    assert "the position is lost" in harness.connector.get_status() and harness.world.tilt_rad > 0.2
    harness.fly(FORWARD, 0.45)
    assert harness.world.tilt_rad < 0.1 and harness.phase == "hover"
    harness.fly(FORWARD, 0.5)
    assert harness.phase == "silent" and not harness.fake.is_computer_in_control


@pytest.mark.parametrize("firmware", VEHICLES)
def test_dry_run_shows_command_and_sends_none(firmware):
    with VehicleHarness(firmware, dry_run=True) as harness:
        harness.fake.armed = True
        harness.set_switch(False, ROLL)
        harness.set_switch(True, ROLL)
        status = harness.connector.get_status()
        harness.fly(FAILSAFE, 0.2)
        harness.connector.close()
        assert is_stationary(harness) and not harness.fake.setpoints
    expected = (
        "FRD rates +3.00 -0.00 -0.00"
        if firmware in ("px4", "ardupilot")
        else "roll 1778, pitch 1500"
    )
    assert "would send" in status and expected in status


@pytest.mark.parametrize(
    ("firmware", "settings", "advice"),
    [
        ("px4", {"COM_OF_LOSS_T": 1.0}, "held for 1 s; set COM_OF_LOSS_T to 0.2"),
        ("px4", {"COM_OF_LOSS_T": 0.0}, "COM_OF_LOSS_T is 0 s"),
        ("px4", {"COM_OBL_RC_ACT": 7}, "COM_OBL_RC_ACT is 7"),
        ("px4", {"COM_OBL_RC_ACT": -1}, "COM_OBL_RC_ACT is -1"),
        ("px4", {"COM_RC_IN_MODE": 4}, "no pilot can take over"),
        ("px4", {"COM_RCL_EXCEPT": 5}, "set it to 1"),
        ("px4", {"NAV_RCL_ACT": 5}, "NAV_RCL_ACT is 5"),
        ("px4", {"NAV_RCL_ACT": 6}, "NAV_RCL_ACT is 6"),
        ("px4", {"MAV_FWDEXTSP": 0}, "MAV_FWDEXTSP is 0"),
        ("px4", {"version": (1, 13, 3)}, "update to 1.14"),
        ("ardupilot", {"GUID_OPTIONS": 1}, "climb rate; set GUID_OPTIONS to 9"),
        ("ardupilot", {"GUID_TIMEOUT": 3.0}, "held for 3 s; set GUID_TIMEOUT to 0.2"),
        ("ardupilot", {"FS_THR_ENABLE": 0}, "FS_THR_ENABLE is 0"),
        ("ardupilot", {"FS_OPTIONS": 20}, "set it to 16"),
        ("ardupilot", {"GUID_OPTIONS": 40}, "would not brake; set GUID_OPTIONS to 8"),
        ("ardupilot", {"FS_EKF_THRESH": 0.0}, "FS_EKF_THRESH is 0"),
        ("ardupilot", {"FS_EKF_ACTION": 0}, "FS_EKF_ACTION is 0"),
        ("ardupilot", {"kind": 1}, "flies multirotors"),
        ("msp", {"version": (4, 5, 5)}, "without limit; update to 2026.6"),
        ("msp", {"version": (25, 12, 1)}, "Betaflight 2025.12.1 is not set up safely"),
        ("msp", {"variant": b"INAV"}, "'INAV', not Betaflight"),
        ("msp", {"features": 1 << 14}, "feature -RX_MSP"),
        ("msp", {"features": 1 << 12}, "feature -3D"),
        ("msp", {"msp_override_channels_mask": 31}, "is 31; set msp_override_channels_mask = 15"),
        ("msp", {"throttle": False}, "set msp_override_channels_mask = 11"),
        ("msp", {"msp_override_failsafe": "ON"}, "set msp_override_failsafe = OFF"),
        ("msp", {"yaw_control_reversed": "ON"}, "set yaw_control_reversed = OFF"),
        ("msp", {"serial_update_rate_hz": 100}, "set serial_update_rate_hz = 1000"),
        ("msp", {"modes": {0: 0}}, "put MSP OVERRIDE on a switch"),
        ("msp", {"modes": {50: 2}}, "put ARM on a switch"),
        ("msp", {"rates_type": 2}, "set rates_type = ACTUAL"),
        ("msp", {"thr_expo": 30}, "set thr_expo = 0"),
        ("msp", {"failsafe": (15, 1000, 1)}, "radio were lost, the vehicle would drop"),
        ("msp", {"rxfail_throttle": (0, 885)}, "set rxfail 3 s"),
        ("crsf", {"yaw_control_reversed": "ON"}, "set yaw_control_reversed = OFF"),
        ("crsf", {"failsafe": (4, 1400, 1)}, "would drop"),
        ("crsf", {"failsafe": (4, 1000, 0)}, "set failsafe_throttle"),
        ("crsf", {"failsafe": (15, 1400, 2)}, "set failsafe_delay = 4"),
        ("crsf", {"rxfail_throttle": (0, 885)}, "set rxfail 3 s"),
        ("crsf", {"modes": {0: 2}}, "AUX3 arms the vehicle"),
    ],
)
def test_unsafe_setting_is_refused_with_its_fix(firmware, settings, advice):
    with pytest.raises(InputError) as error:
        VehicleHarness(firmware, **settings)
    assert advice in str(error.value)


def test_recording_and_slow_camera_are_refused():
    with VehicleHarness("px4") as harness:
        harness.capture_device.fps = 5
        with pytest.raises(InputError, match="delivers 5 fps"):
            RealVehicle(harness.autopilot, harness.capture_device, RealVehicleConfig(), Counter())
        harness.capture_device.is_live = False
        with pytest.raises(InputError, match="is a recording"):
            RealVehicle(harness.autopilot, harness.capture_device, RealVehicleConfig(), Counter())


def test_parameter_change_and_firmware_failsafe_end_policy_control():
    with VehicleHarness("ardupilot") as harness:
        harness.start_flight().fake.set_parameter("GUID_OPTIONS", 0)
        assert (
            is_stationary(harness, 1) and "set GUID_OPTIONS to 8" in harness.connector.get_status()
        )
        harness.fake.set_parameter("GUID_OPTIONS", 8)
        harness.start_flight().fake.is_in_failsafe = True
        assert (
            is_stationary(harness, 1.5)
            and "a failsafe of its own" in harness.connector.get_status()
        )


@pytest.mark.parametrize("firmware", ["px4", "ardupilot"])
def test_hello_without_position_offers_imu_and_sticks(firmware):
    with VehicleHarness(firmware, position=False) as harness:
        hello = harness.hello()
        assert (hello.odometry, hello.imu, "sticks" in hello.controls) == (False, True, True)
        harness.start_flight().fly(Control.rates(0.31, 0.5, -1, 2), 0.3)
        frame = harness.capture()
    assert frame.odometry is None and frame.imu[-1].accel_mps2[2] == pytest.approx(9.8, abs=1)
    assert frame.imu[-1].gyro_radps == pytest.approx([0.5, -1, 2], abs=0.1)


def test_rates_are_clamped_to_vehicle_limits():
    with VehicleHarness("px4") as harness:
        harness.start_flight().fly(Control.rates(0.3, 50, -50, 0), 0.1)
        sent = harness.fake.setpoints[-1]
    assert (sent.body_roll_rate, sent.body_pitch_rate) == pytest.approx(np.radians([220, 220]))


@pytest.mark.parametrize("firmware", ["msp", "crsf"])
def test_betaflight_pilot_keeps_throttle_without_hover_throttle(firmware):
    settings = {"position": False, "throttle": False, "msp_override_channels_mask": 11}
    with VehicleHarness(firmware, **settings) as harness:
        heading = harness.world.rotation
        harness.start_flight().fly(Control.sticks(throttle=1, roll=0.5, pitch=0.5), 0.8)
        forward, left, _ = heading.inv().apply(harness.quad.get_true_state().velocity_mps)
        assert forward > 0.5 and left < -0.5
        assert harness.fake.channels[2] == pytest.approx(1450, abs=1)


@pytest.mark.parametrize("firmware", ["msp", "crsf"])
def test_betaflight_needs_acro_radio_and_initial_rate_profile(firmware):
    with VehicleHarness(firmware) as harness:
        fake = harness.fake
        fake.armed = fake.angle = True
        harness.set_switch(False)
        harness.set_switch(True, FORWARD)
        assert "ANGLE mode is on" in harness.connector.get_status() and not fake.setpoints
        harness.set_switch(False)
        fake.angle = False  # as one switch does both
        harness.set_switch(True)
        assert harness.phase == "policy"
        fake.rate_profile = 1
        assert (
            is_stationary(harness, 1.5)
            and "rate profile has changed" in harness.connector.get_status()
        )
        fake.rate_profile = 0
        harness.start_flight().fake.radio = False
        harness.fly(FORWARD, 0.3)
        assert fake.is_radio_lost and "radio is lost" in harness.connector.get_status()


def test_relay_returns_sticks_in_same_frame_and_forwards_telemetry():
    with VehicleHarness("crsf") as harness:
        harness.start_flight().fly(ROLL, 0.1)
        pilot_frame = encode_crsf_frame([1200, 1300, 1400, 1600, 2000, 1000, 1000] + [1500] * 9)
        harness.fake.rx.read()
        harness.fake.receiver.write(pilot_frame)
        harness.fake.rx.write(b"battery")
        harness.relay.poll()
        assert harness.fake.rx.read() == pilot_frame and harness.fake.receiver.read() == b"battery"


def test_crsf_frame_matches_published_bytes():
    centred = bytes.fromhex("c81816" + "e0031ff8c0073ef0810f7c" * 2 + "ad")
    assert encode_crsf_frame([1500] * 16) == centred


def test_corrupt_bytes_are_skipped_and_counted(harness):
    harness.start_flight()
    fake = harness.fake
    frame = encode_crsf_frame([2000] * 16)
    if hasattr(fake, "mav"):
        heartbeat = fake.mav.heartbeat_encode(2, 12, 0, 0, 3).pack(fake.mav)  # says disarmed
        fake.port.write(b"noise" + heartbeat[:-1] + bytes([heartbeat[-1] ^ 1]))
    else:
        fake.msp.write(b"noise$X>\0\x96\0\xff\xff$X>\0\x6c\0\6\0abcdef!")
        fake.receiver.write(b"\xc8" + frame[:-1] + bytes([frame[-1] ^ 1]))
    assert not is_stationary(harness) and harness.phase == "policy"
    assert sum(count for name, count in harness.skipped.items() if "damaged" in name) >= 2


def test_unplugged_cable_raises_link_error():
    with VehicleHarness("ardupilot") as harness:
        harness.start_flight().fake.port.close()
        with pytest.raises(LinkError, match="was it unplugged"):
            harness.connector.poll()
        assert harness.phase == "silent"
