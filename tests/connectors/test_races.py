"""`corners` races through each connector, by a real bridge. benchmarks/ does so in real time."""

import pytest

from holeshot.clients import fly
from holeshot.protocol import Control
from tests.support.fakes.aigp import with_aigp_gates
from tests.support.fakes.world import SPRINT
from tests.support.harnesses import (
    VEHICLES,
    AigpHarness,
    AirSimHarness,
    UnrealCvHarness,
    VehicleHarness,
    create_offset_course,
)

SIMULATORS = {
    "airsim": lambda: AirSimHarness("airsim", SPRINT, False),
    "unrealcv": lambda: UnrealCvHarness(SPRINT, False),
    "aigp": lambda: AigpHarness(SPRINT, False),
    "aigp round two": lambda: AigpHarness(
        SPRINT, False, round_two=True, course=create_offset_course(with_aigp_gates(SPRINT))
    ),
}


@pytest.mark.parametrize("name", SIMULATORS)
def test_simulator_race_finishes(bridge, name):
    with SIMULATORS[name]() as harness:
        fly(
            harness.start_flight(),
            bridge.url,
            policy="corners",
            lockstep=True,
            on_reply=create_crash_check(harness),
        )
        progress = harness.connector.progress
    assert harness.race.timing.finished
    assert (progress.finished, progress.gates_passed, progress.gates_total) == (True, 3, 3)
    assert progress.time_s == pytest.approx(harness.race.timing.time_s, abs=0.5)


def create_crash_check(harness):
    def check(reply):
        assert harness.race.reason is None

    return check


@pytest.mark.parametrize("firmware", VEHICLES)
def test_vehicle_race_finishes_after_handover(bridge, firmware):
    with VehicleHarness(firmware, SPRINT, False, course=create_offset_course(SPRINT)) as harness:
        harness.fake.armed = True
        positions_m = []

        def act_as_pilot(reply):
            if harness.world.time_s < 1:
                positions_m.append(harness.quad.position_m)
            elif harness.phase == "pilot":
                harness.fake.hand_over()

        fly(harness, bridge.url, policy="corners", lockstep=True, on_reply=act_as_pilot)
    assert positions_m[-1] == pytest.approx(SPRINT.start.position_m, abs=0.05)
    assert harness.race.reason is None and harness.race.timing.finished and harness.phase == "hover"


def test_handover_after_manual_flight_with_camera_delay_is_smooth(bridge):
    """The policy must not adapt to controls that were not applied."""
    with VehicleHarness(
        "ardupilot", SPRINT, False, course=create_offset_course(SPRINT), delay_frames=2
    ) as harness:
        world = harness.world
        hover = harness.world.apply_hover
        heights_m = []
        wander = Control.sticks(pitch=-0.1, yaw=0.1)
        world.apply_hover = lambda: world.apply_control(wander) if world.time_s < 2 else hover()
        harness.fake.armed = True

        def act_as_pilot(reply):
            heights_m.append(harness.quad.position_m[2])
            if world.time_s > 4 and harness.phase == "pilot":
                harness.fake.hand_over()

        fly(harness, bridge.url, policy="corners", lockstep=True, on_reply=act_as_pilot)
    assert harness.race.timing.finished and max(heights_m) < 2.8
