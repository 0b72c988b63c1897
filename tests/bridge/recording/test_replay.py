"""Replay, and exports."""

import csv
import dataclasses

import av
import numpy as np
import pytest

from holeshot.bridge.recording.csv_export import write_csv
from holeshot.bridge.recording.reader import Recording
from holeshot.bridge.recording.video_export import draw_overlay
from holeshot.clients import Client, request
from holeshot.policies import SeenGate
from holeshot.protocol import InputError, Vehicle
from holeshot.simulators.builtin.simulator import Simulator
from holeshot.simulators.tracks import load_track
from tests.bridge.recording.flights import (
    ECHO_OPTION,
    FORMAT_1_RECORDING,
    HOSTILE_TEXT,
    run_command,
    run_replay,
)
from tests.bridge.recording.test_format import check_with_official_readers
from tests.support.bridge import PLUGINS_PATH, run_holeshot


def read_table(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(
    "track, policies", [("circle", ["corners", "pencilnet", "hover"]), ("stadium-1", ["sticks"])]
)
def test_builtin_policies_replay_exactly_across_swaps(
    recording_bridge, recording_directory, track, policies
):
    simulator = Simulator(load_track(track))
    with Client(
        recording_bridge.url, policies[0], hello=simulator.hello(), lockstep=True
    ) as client:
        for policy in policies:
            if policy != policies[0]:
                client.swap(policy)
            for _ in range(25):
                simulator.apply(client.step(simulator.capture()))
                simulator.advance(1 / 60)
        path = (
            recording_directory
            / request(recording_bridge.url, "record", flight=client.flight, stop=True)[0]["file"]
        )
    summary = run_replay(path)
    assert summary["recorded"] == policies and summary["warnings"] == []
    assert (summary["frames"], summary["differing"]) == (25 * len(policies), 0)
    found = check_with_official_readers(path)
    assert "sha256:" in found["/flight/turn"][0]["model"]
    if track == "circle":
        assert any(len(each.points) for each in found["/camera/gates"])
        assert any(plan["plan_m"] for plan in found["/flight/plan"])


def test_replay_never_loads_plugin_named_by_recording():
    result = run_holeshot("replay", FORMAT_1_RECORDING)
    assert result.returncode == 2 and "Traceback" not in result.stderr
    assert "flown by the plug-in 'echo'; name its code" in result.stderr


def test_changed_plugin_fails_replay():
    summary = run_replay(FORMAT_1_RECORDING, f"--policy=echo={PLUGINS_PATH}:RetainsFrames")
    assert (summary["frames"], summary["differing"], summary["exit"]) == (40, 20, 1)
    assert summary["first_differing"]["frame"] == 21


def test_comparison_policy_runs_on_every_frame(tmp_path):
    summary = run_replay(FORMAT_1_RECORDING, "--policy=hover", "--csv", tmp_path / "both.csv")
    assert (summary["policy"], summary["differing"], summary["exit"]) == ("hover", 20, 0)
    rows = read_table(tmp_path / "both.csv")
    assert [row["differs"] for row in rows] == ["0"] * 20 + ["1"] * 20
    assert (rows[21]["recorded_throttle"], rows[21]["replayed_kind"]) == ("0.002", "sticks")
    offset_summary = run_replay(
        FORMAT_1_RECORDING, f"--policy=other={PLUGINS_PATH}:Echo"
    )  # 20 frames ahead
    assert offset_summary["max_difference"] == pytest.approx([0.02, 0, 0, 0])
    assert (
        run_replay(FORMAT_1_RECORDING, f"--policy=other={PLUGINS_PATH}:AlwaysRaises")["faults"]
        == 40
    )
    with pytest.raises(InputError, match="one policy at a time"):
        run_replay(FORMAT_1_RECORDING, "--policy=hover", "--policy=sticks", ECHO_OPTION)


def test_csv_has_one_row_per_frame_and_escapes_formulas(tmp_path):
    run_command("export", FORMAT_1_RECORDING, tmp_path / "flight.csv")
    rows = read_table(tmp_path / "flight.csv")
    with Recording(FORMAT_1_RECORDING) as recording:
        steps = list(recording.steps())
    assert [float(row["y_m"]) for row in rows] == [s.header.odometry.position_m[1] for s in steps]
    assert [float(row["roll"]) for row in rows] == [s.reply.control.values[1] for s in steps]
    assert float(rows[5]["accel_z_mps2"]) == pytest.approx(9.81, abs=1) and rows[5]["saved"] == "1"
    steps[0].reply = dataclasses.replace(steps[0].reply, policy=HOSTILE_TEXT, cause="\t@x\r\ny")
    steps[1].reply = steps[1].turn = None
    with Recording(FORMAT_1_RECORDING) as recording:
        write_csv(recording, steps[:2], tmp_path / "hostile.csv")
    hostile, superseded = read_table(tmp_path / "hostile.csv")
    assert (hostile["policy"], hostile["cause"]) == (f"'{HOSTILE_TEXT}", "'\t@x\r\ny")
    assert superseded["status"] == "superseded" and superseded["y_m"] == rows[1]["y_m"]


def test_video_preserves_frame_times(tmp_path):
    run_command("export", FORMAT_1_RECORDING, tmp_path / "flight.mp4")
    with av.open(tmp_path / "flight.mp4") as video:
        frames = list(video.decode(video=0))
    assert [frame.time for frame in frames] == pytest.approx(np.arange(40) / 60, abs=1e-3)
    assert (frames[0].width, frames[0].height) == (640, 480)
    for name, cause in ("flight.mp4", "never overwritten"), ("flight.txt", "must end in"):
        with pytest.raises(InputError, match=cause):
            run_command("export", FORMAT_1_RECORDING, tmp_path / name)


def test_overlay_matches_gate_corners():
    with Recording(FORMAT_1_RECORDING) as recording:
        step = recording.get_step_at(0)
    step.turn.seen = (SeenGate(1, ((3.5, 2.5), (11.5, 2.5), (11.5, 7.5), (3.5, 7.5))),)
    drawn = draw_overlay(np.zeros((12, 16, 3), np.uint8), step, Vehicle(), (640, 480))
    assert drawn[120, 320, 1] > 200 and drawn[200, 160, 1] > 200 and not drawn[200, 320].any()
