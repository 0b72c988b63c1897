"""`holeshot sitl` against fakes that run in real time."""

import contextlib
from collections import Counter
from dataclasses import replace

import pytest
from pymavlink.dialects.v20 import all as mavlink

from holeshot.connectors.common.ports import open_port
from holeshot.connectors.sitl import mavlink_simulations
from holeshot.connectors.sitl.betaflight_simulation import BetaflightSimulation
from holeshot.connectors.sitl.failures import inject_failure
from holeshot.connectors.sitl.flight import SitlConfig, SitlFlight
from holeshot.connectors.sitl.mavlink_simulations import ArduCopterSimulation, Px4Simulation
from holeshot.connectors.sitl.race import run_race
from holeshot.connectors.sitl.simulation import NotSimulatedError
from holeshot.protocol import Gate, Pose
from holeshot.simulators.race import Rules
from holeshot.simulators.tracks import Track
from tests.support.commands import run_holeshot
from tests.support.fakes.autopilot import FakeMavlinkAutopilot
from tests.support.fakes.betaflight import FakeBetaflight
from tests.support.fakes.fake_ports import FakeUdpPort
from tests.support.fakes.servers import find_free_udp_port
from tests.support.fakes.sitl import FakeMavlinkSitl
from tests.support.fakes.world import CAMERA, OPEN_AIR, FakeWorld, run_in_thread

SIMULATIONS = {"px4": Px4Simulation, "ardupilot": ArduCopterSimulation}
ON_GROUND = replace(OPEN_AIR, start=Pose((0.0, 0.0, 0.02)))
ONE_GATE = Track("one gate", (Gate((4, 1.5, 1.5), 0.2, 2.0, 0.25),), Pose((1, 1, 1.5), 0.2), laps=1)
LONGEST_TIMEOUTS = {"px4": {"COM_OF_LOSS_T": 0.4}, "ardupilot": {"GUID_TIMEOUT": 0.4}}


@contextlib.contextmanager
def start_fake(fake_type, firmware, **settings):
    """Yield the running fake, and the address at which to listen for it."""
    port_number = find_free_udp_port()
    with contextlib.closing(FakeUdpPort(port_number)) as port:
        fake = fake_type(FakeWorld(ON_GROUND), port, firmware, **settings)
        with run_in_thread(fake):
            yield fake, f"udpin:127.0.0.1:{port_number}"


def connect(address):
    return contextlib.closing(open_port(address, 115_200, Counter()))


@contextlib.contextmanager
def start_flight(bridge, firmware):
    """At 10 fps, the flight tolerates the pauses of a busy host."""
    config = SitlConfig(bridge.url, "corners", ONE_GATE, Rules(speed_mps=2.0), CAMERA, 10, 0, 2.0)
    with (
        start_fake(FakeMavlinkSitl, firmware, **LONGEST_TIMEOUTS[firmware]) as (fake, address),
        connect(address) as port,
        contextlib.closing(SIMULATIONS[firmware](port)) as simulation,
        SitlFlight(simulation, config, known_delay_s=0.0) as flight,
    ):
        yield fake, flight


@pytest.mark.parametrize("firmware", SIMULATIONS)
def test_real_autopilot_is_not_armed(firmware, monkeypatch):
    monkeypatch.setattr(mavlink_simulations, "CONNECT_TIMEOUT_S", 0.5)
    with (
        start_fake(FakeMavlinkAutopilot, firmware) as (fake, address),
        connect(address) as port,
        pytest.raises(NotSimulatedError, match="holeshot connect"),
    ):
        SIMULATIONS[firmware](port)
    assert set(fake.commands) <= {mavlink.MAV_CMD_SET_MESSAGE_INTERVAL}


def test_real_betaflight_board_is_not_armed():
    with (
        contextlib.closing(FakeBetaflight(FakeWorld())) as fake,
        run_in_thread(fake),
        connect(fake.msp.device) as port,
        pytest.raises(NotSimulatedError, match="'S405'"),
    ):
        BetaflightSimulation(port)


def test_command_refuses_unsafe_setting_before_arming():
    with start_fake(FakeMavlinkSitl, "px4", COM_OF_LOSS_T=1.0) as (fake, address):
        result = run_holeshot("sitl", "px4", address)
    assert result.returncode == 2 and "set COM_OF_LOSS_T to 0.2" in result.stderr
    assert not fake.armed


def test_race_is_refereed_from_true_state(bridge):
    with start_flight(bridge, "px4") as (fake, flight):
        result = run_race(flight)
        position_m = fake.world.quad.position_m
    assert (result.finished, result.gates_passed, result.reason) == (True, 1, None)
    assert position_m[0] > 3.8 and position_m[1:] == pytest.approx((1.5, 1.5), abs=1.0)


def test_injected_uplink_cut_ends_safely(bridge):
    with start_flight(bridge, "ardupilot") as (_, flight):
        result = inject_failure(flight, "uplink")
    assert result.reason is None and result.status.startswith("SENDING NOTHING")
