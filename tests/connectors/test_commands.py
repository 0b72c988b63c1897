"""Each `holeshot connect` command as a process, against a fake that runs in real time."""

import contextlib
import json
import signal
from dataclasses import replace

import pytest

from holeshot.cli.options.connector import load_vehicle
from holeshot.protocol import InputError, Vehicle
from holeshot.simulators.tracks import write_track
from tests.support.commands import has_logged, run_holeshot, start_holeshot
from tests.support.fakes import aigp
from tests.support.fakes.airsim import FakeAirSim
from tests.support.fakes.autopilot import FakeMavlinkAutopilot
from tests.support.fakes.betaflight import FakeBetaflight
from tests.support.fakes.fake_ports import FakeSerialPort
from tests.support.fakes.servers import FakeHttpCamera, find_free_udp_port
from tests.support.fakes.unrealcv import FakeUnrealCv, remove_tilt
from tests.support.fakes.world import CAMERA, SPRINT, FakeWorld, run_in_thread
from tests.support.waiting import wait_until

ONE_GATE = replace(SPRINT, gates=SPRINT.gates[:1])


def test_airsim_command_finishes_race(bridge):
    with FakeAirSim(FakeWorld(ONE_GATE, test_pattern=False), "racing") as fake:
        options = "--policy=corners", "--tier=2", "--lockstep", "--fps=30", "--speed=4", "--json"
        result = run_holeshot("connect", "airsim", fake.address, "--bridge", bridge.url, *options)
    race = json.loads(result.stdout)
    assert (result.returncode, race["finished"], race["gates_passed"]) == (0, True, 1)
    assert fake.tier == 2 and "Drone Racing Lab: 320x180, 1 gates" in result.stderr


def test_unrealcv_command_exits_1_for_unfinished_race(bridge, tmp_path):
    write_track(ONE_GATE, tmp_path / "hall.toml")
    with FakeUnrealCv(FakeWorld(ONE_GATE, remove_tilt(CAMERA))) as fake:
        options = "--track", tmp_path / "hall.toml", "--fov=80", "--seconds=0.2"
        result = run_holeshot("connect", "unrealcv", fake.address, "--bridge", bridge.url, *options)
    assert result.returncode == 1 and result.stdout.startswith(
        "Did not finish: stopped. 0 of 1 gates."
    )
    assert fake.values["fov"] == [80]


def test_aigp_command_reports_race_reset(bridge):
    ports = find_free_udp_port(), find_free_udp_port()
    options = f"--listen=127.0.0.1:{ports[0]}", f"--video=127.0.0.1:{ports[1]}", "--reset", "--json"
    with start_holeshot("connect", "aigp", "--bridge", bridge.url, *options) as command:
        wait_until(lambda: has_logged(command, "Waiting for the simulator"))
        with (
            contextlib.closing(aigp.FakeAigp(FakeWorld(camera=aigp.CAMERA), *ports)) as fake,
            run_in_thread(fake),
        ):
            wait_until(lambda: has_logged(command, "waiting for the start"))
            fake.start()
            wait_until(lambda: fake.setpoints)
            fake.start_s = None  # as when the race is restarted
            fake._apply_setpoint = lambda _: None
            assert json.loads(command.stdout.readline())["reason"] == "the race was reset"
    assert 31000 in fake.commands


@contextlib.contextmanager
def connect_vehicle(fake, bridge, *arguments, policy="hover"):
    options = "--bridge", bridge.url, "--policy", policy
    with (
        run_in_thread(fake),
        FakeHttpCamera(fake.world.render_image) as camera,
        start_holeshot("connect", *arguments, "--source", camera.url, *options) as command,
    ):
        yield command


def hand_over(fake, command):
    """Retry the handover, because a busy host may miss a deadline."""

    def try_handover():
        fake.hand_over(False)
        del command.stderr_lines[:]
        wait_until(lambda: has_logged(command, "PILOT, ready"))
        fake.hand_over(True)
        outcomes = (" POLICY", "HOVER", "SENDING NOTHING")
        wait_until(lambda: any(has_logged(command, text) for text in outcomes))
        return has_logged(command, " POLICY")

    fake.armed = True
    wait_until(try_handover)


def test_mavlink_command_refuses_unsafe_setup_dry_runs_and_flies(bridge):
    with contextlib.closing(FakeSerialPort()) as serial_port:
        fake = FakeMavlinkAutopilot(
            FakeWorld(), serial_port, "ardupilot", GUID_OPTIONS=0, GUID_TIMEOUT=3.0
        )
        with connect_vehicle(fake, bridge, "mavlink", serial_port.device) as command:
            assert command.wait() == 2
        assert has_logged(command, "GUID_OPTIONS to 8") and has_logged(
            command, "GUID_TIMEOUT to 0.2"
        )
        with connect_vehicle(fake, bridge, "mavlink", serial_port.device, "--dry-run") as command:
            wait_until(lambda: has_logged(command, "would send SET_ATTITUDE_TARGET thrust 0.31"))
        assert has_logged(command, "GUID_OPTIONS to 8") and not fake.setpoints
        fake = FakeMavlinkAutopilot(FakeWorld(), serial_port, "ardupilot")
        with connect_vehicle(fake, bridge, "mavlink", serial_port.device) as command:
            hand_over(fake, command)
            command.send_signal(signal.SIGTERM)
            assert command.wait() == 0
    assert fake.setpoints


@pytest.mark.parametrize("connector", ["mavlink", "betaflight"])
def test_real_vehicle_does_not_inherit_the_default_policy(bridge, connector):
    result = run_holeshot("connect", connector, "no-device", "--source=0", "--bridge", bridge.url)
    assert result.returncode == 2 and "--policy" in result.stderr


def test_real_vehicle_is_refused_a_simulation_only_policy(bridge):
    with contextlib.closing(FakeSerialPort()) as serial_port:
        fake = FakeMavlinkAutopilot(FakeWorld(), serial_port, "ardupilot")
        with connect_vehicle(
            fake, bridge, "mavlink", serial_port.device, policy="sticks"
        ) as command:
            assert command.wait(60) != 0
    assert has_logged(command, "simulation") and not fake.setpoints


def test_crsf_relay_ignores_sigint_until_disarmed(bridge):
    with contextlib.closing(FakeBetaflight(FakeWorld(), relayed=True)) as fake:
        lines = fake.msp.device, "--crsf", fake.receiver.device, fake.rx.device
        with connect_vehicle(fake, bridge, "betaflight", *lines) as command:
            hand_over(fake, command)
            command.send_signal(signal.SIGINT)
            wait_until(lambda: has_logged(command, "stays until you disarm"))
            command.send_signal(signal.SIGINT)
            fake.angle = True
            wait_until(lambda: fake.channels[5] > 1700)  # so the radio still gets through
            assert command.poll() is None
            fake.armed = False
            assert command.wait() == 0


def test_vehicle_file_overrides_only_its_keys(tmp_path):
    file = tmp_path / "quad.toml"
    defaults = Vehicle(radius_m=0.3)
    file.write_bytes(b"\xef\xbb\xbfmax_rates_radps = [8, 8, 3]\r\n")
    assert load_vehicle(file, defaults) == replace(defaults, max_rates_radps=(8, 8, 3))
    file.write_text("radius = 0.2")
    with pytest.raises(InputError, match="did you mean radius_m"):
        load_vehicle(file, defaults)
