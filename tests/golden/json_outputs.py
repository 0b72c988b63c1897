"""Run the commands that have `--json`. files/json-keys.json holds the keys that 0.1.0 printed."""

from holeshot.clients import Client
from holeshot.simulators.tracks import load_track
from tests.golden.harness import FILES, FRAME, POLICY_OPTIONS, run_json_command
from tests.support.fakes.unrealcv import FakeUnrealCv, remove_tilt
from tests.support.fakes.world import CAMERA, FakeWorld

TRACK = FILES / "gates.toml"
GATE_SET = FILES / "gate-set"


def run_flight_commands(urls, directory):
    outputs = {"serve": [urls]}
    with Client(urls["url"], "hover", lockstep=True) as client:
        options = ["--bridge", urls["url"], "--flight", client.flight]
        outputs["shadow"] = run_json_command("shadow", "forward", *options)
        outputs["record"] = run_json_command("record", *options)
        client.step(FRAME.image)
        outputs["status"] = run_json_command("status", "--bridge", urls["url"])
        outputs["swap"] = run_json_command("swap", "forward", *options)
        outputs["record --stop"] = run_json_command("record", "--stop", *options)
    options = ["--bridge", urls["url"], "--policy=hover"]
    outputs["bench"] = run_json_command(
        "bench", *options, "--seconds=0.2", "--size=64x48", exit_codes=[0, 1]
    )
    outputs["camera"] = run_json_command("camera", FILES / "clip.mp4", *options, "--lockstep")
    outputs["camera DIR"] = run_json_command("camera", GATE_SET / "images", *options, "--lockstep")
    return outputs


def run_race_commands(urls, directory):
    options = ["--bridge", urls["url"], "--track", TRACK, "--policy=falls"]
    return {
        "race": run_json_command("race", *options, "--lockstep", exit_codes=[1]),
        "eval races": run_json_command(
            "eval", "races", *options, "--runs=1", "--light=1", "--jobs=1"
        ),
        "eval sticks": run_json_command(
            "eval", "sticks", "expert", "--track", FILES / "path.toml", "--laps=1", "--jobs=1"
        ),
        "track list": run_json_command("track", "list"),
        "track check": run_json_command("track", "check", TRACK),
    }


def run_file_commands(urls, directory):
    detector = ["--detector", FILES / "corners.onnx"]
    comparison = ["--network=sobel", "--images=16", "--test-images=2", "--steps=1", "--jobs=1"]
    return {
        "replay": run_json_command(
            "replay", FILES / "swap-and-shadow.mcap", POLICY_OPTIONS["falls"]
        ),
        "detect": run_json_command("detect", FILES / "clip.mp4", *detector, "--camera=fisheye:140"),
        "eval gates": run_json_command("eval", "gates", GATE_SET, *detector),
        "eval detectors": run_json_command("eval", "detectors", directory, *comparison),
    }


def run_connect_command(urls, directory):
    """Every `connect` command prints its result through the same function."""
    options = ["--bridge", urls["url"], "--policy=hover", "--track", TRACK, "--seconds=0.1"]
    with FakeUnrealCv(FakeWorld(load_track(TRACK), remove_tilt(CAMERA))) as fake:
        lines = run_json_command("connect", "unrealcv", fake.address, *options, exit_codes=[1])
    return {"connect": lines}


SCENARIOS = (run_flight_commands, run_race_commands, run_file_commands, run_connect_command)
