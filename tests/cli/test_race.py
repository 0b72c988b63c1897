"""Whole races, by camera, as users run them."""

import json
import math
import tomllib

import pytest

from holeshot.bridge.recording.reader import Recording
from holeshot.bridge.recording.records import RaceResultRecord
from holeshot.clients import fly
from holeshot.protocol import Camera
from holeshot.simulators.builtin.simulator import Simulator
from holeshot.simulators.race import Rules
from holeshot.simulators.tracks import load_track
from tests.support.commands import run_holeshot

SHORT = """start = { position = [0, 0, 1.5] }
laps = 1
speed = 4
gates = [{ position = [4, 0, 1.5] }, { position = [8, 1, 2], yaw_deg = 20 }]
"""
DROP = """from holeshot.policies import Policy
from holeshot.protocol import Control

class Drop(Policy):
    def act(self, frame):
        return Control.rates(0.0)
"""


@pytest.fixture
def short_track(tmp_path):
    (tmp_path / "short.toml").write_text(SHORT)
    return tmp_path / "short.toml"


def test_race_starts_bridge_and_recording_replays_exactly(short_track, tmp_path):
    recording_path = tmp_path / "flight.mcap"
    process = run_holeshot(
        "race", "--track", short_track, "--lockstep", "--json", "--record", recording_path
    )
    assert process.returncode == 0, process.stderr
    result = json.loads(process.stdout)
    assert (result["finished"], result["gates_passed"], result["gates_total"]) == (True, 2, 2)
    assert (result["late_frames"], result["lap_times_s"]) == (0, [result["time_s"]])
    assert "reason" not in result and set(result["latency_ms"]) == {"p50", "p99"}
    assert "Watch at http://127.0.0.1" in process.stderr
    replayed = json.loads(run_holeshot("replay", recording_path, "--json").stdout)
    assert (replayed["frames"], replayed["differing"]) == (result["frames"], 0)


def test_crash_exits_1_with_reason(tmp_path):
    (tmp_path / "drop.py").write_text(DROP)
    process = run_holeshot(
        "race", f"--policy=drop={tmp_path / 'drop.py'}:Drop", "--lockstep", "--runs=2"
    )
    assert process.returncode == 1
    assert "circle, drop, seed 1: hit the ground before gate 1 of lap 1" in process.stdout
    assert "0 of 2 runs finished" in process.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--track=oval"], "there is no track or file 'oval'"),
        (["--light=2"], "--light"),
        (["--policy=a=b.py:C", "--bridge=tcp://127.0.0.1:1"], "pass this to `holeshot serve`"),
    ],
)
def test_invalid_option_exits_2_with_message(arguments, message):
    process = run_holeshot("race", *arguments)
    assert (process.returncode, message in process.stderr, "Traceback" in process.stderr) == (
        2,
        True,
        False,
    )


def test_eval_tabulates_each_policy(bridge, short_track):
    policies = "--policy=corners", "--policy=pencilnet"
    options = (
        f"--track={short_track}",
        "--light=1",
        "--runs=1",
        "--jobs=1",
        f"--bridge={bridge.url}",
    )
    rows = [
        line.split()
        for line in run_holeshot("eval", "races", *policies, *options).stdout.splitlines()
    ]
    assert [(row[0], row[3]) for row in rows if "100%" in row] == [
        ("corners", "1/1"),
        ("pencilnet", "1/1"),
    ]


def test_race_finishes_across_repeated_swaps(bridge):
    simulator = Simulator(load_track("circle"), Rules(laps=1))
    clients = []
    policies = []

    def swap_periodically(reply):
        policies.append(reply.policy)
        if len(policies) % 50 == 0:
            clients[0].swap("corners" if reply.policy == "pencilnet" else "pencilnet")

    fly(
        simulator,
        bridge.url,
        policy="corners",
        lockstep=True,
        on_connect=clients.append,
        on_reply=swap_periodically,
    )
    assert simulator.race.timing.finished, simulator.race.reason
    assert sum(map(str.__ne__, policies, policies[1:], strict=False)) >= 3


def test_vehicle_camera_and_tilt_reach_the_recording(short_track, tmp_path):
    (tmp_path / "drop.py").write_text(DROP)
    (tmp_path / "quad.toml").write_text("thrust_to_weight = 6\nradius_m = 0.2\n")
    options = [f"--vehicle={tmp_path / 'quad.toml'}", "--camera=90", "--tilt=35", "--lockstep"]
    options += [f"--policy=drop={tmp_path / 'drop.py'}:Drop", "--conditions=realistic"]
    run_holeshot("race", "--track", short_track, *options, "--record", tmp_path / "race.mcap")
    with Recording(tmp_path / "race.mcap") as recording:
        hello = recording.hello
        result = recording.get_last_record(RaceResultRecord)
    assert result.conditions == "realistic"
    assert tomllib.loads(result.vehicle_file)["thrust_to_weight"] == 6
    assert hello.camera == Camera.from_fov(320, 240, 90, tilt_rad=math.radians(35))
    assert (hello.vehicle.max_thrust_mps2, hello.vehicle.radius_m) == (6 * 9.81, 0.2)


@pytest.mark.parametrize("simulator", ["mujoco", pytest.param("pyflyt", marks=pytest.mark.pyflyt)])
def test_race_finishes_in_other_simulator(bridge, short_track, simulator):
    options = f"--track={short_track}", f"--bridge={bridge.url}", "--policy=corners", "--lockstep"
    process = run_holeshot("race", f"--sim={simulator}", "--json", *options)
    assert process.returncode == 0, process.stderr
    assert json.loads(process.stdout)["gates_passed"] == 2
