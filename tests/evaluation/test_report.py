import json
import re
from html import unescape

import numpy as np
import pytest

from holeshot.bridge.launcher import launch_bridge
from holeshot.bridge.recording.reader import Recording
from holeshot.clients import Client
from holeshot.evaluation.race_reporter import RaceReporter
from holeshot.evaluation.remote_recording import RemoteRecording
from holeshot.evaluation.report.runs import read_recorded_run
from holeshot.protocol import Course, Gate, InputError, Odometry
from holeshot.simulators.builtin.simulator import Simulator
from holeshot.simulators.tracks import load_track
from tests.bridge.recording.flights import (
    FORMAT_1_RECORDING,
    HOSTILE_TEXT,
    make_noise_image,
    run_command,
)

RACE = {"track": "oval", "finished": True, "gates_passed": 12, "gates_total": 12, "frames": 1000}


def build_report(tmp_path, *inputs):
    run_command("report", *inputs, "--out", out := tmp_path / "report.html")
    html = out.read_text(encoding="utf-8")
    out.unlink()
    return html


def parse_rows(html):
    cells = (re.findall(r"<td>(.*?)</td>", row) for row in re.findall(r"<tr>(.*?)</tr>", html))
    return {
        row[0]: row[1:]
        for row in ([unescape(re.sub("<.*?>", "", c)) for c in r] for r in cells)
        if row
    }


def test_evaluations_are_grouped_by_policy_and_condition(tmp_path):
    crash = {"finished": False, "gates_passed": 6, "reason": "hit gate 7", "late_frames": 1}
    lines = [
        RACE
        | {"policy": HOSTILE_TEXT, "light": 1, "seed": 0, "lap_times_s": [10, 9], "late_frames": 0},
        RACE | {"policy": HOSTILE_TEXT, "light": 1, "seed": 1, "lap_times_s": [5]} | crash,
        RACE | {"policy": HOSTILE_TEXT, "light": 0.2, "seed": 0, "lap_times_s": [12, 11]},
        {"detector": "corners", "recall": 0.8},
    ]
    (tmp_path / "runs.jsonl").write_text("\n".join(map(json.dumps, lines)))
    html = build_report(tmp_path, tmp_path / "runs.jsonl")
    rows = parse_rows(html)
    assert rows[f"{HOSTILE_TEXT}, light 1"][:4] == ["1 of 2", "75.0%", "9.00", "9.50"]
    assert rows[f"{HOSTILE_TEXT}, light 1"][-1] == "0.1%"
    assert rows[f"{HOSTILE_TEXT}, light 0.2"][:4] == ["1 of 1", "100%", "11.00", "11.50"]
    assert rows["corners"] == ["0.8"] and "hit gate 7" in html and "<img" not in html
    windows = "\ufeff\r\n" + json.dumps(lines, indent=2).replace("\n", "\r\n")
    (tmp_path / "runs.jsonl").write_bytes(windows.encode())
    assert build_report(tmp_path, tmp_path / "runs.jsonl") == html


@pytest.mark.parametrize(
    "text, cause",
    [
        ("", "holds no results"),
        ("{}\n{", r"not JSON \(.*line 2"),
        (json.dumps(RACE) + '\n\n{"finished": true}', "line 3: has no gates_passed"),
        (json.dumps(RACE | {"lap_times_s": "9"}), "lap_times_s must be a list"),
    ],
)
def test_invalid_evaluation_is_refused(tmp_path, text, cause):
    (tmp_path / "runs.json").write_text(text)
    with pytest.raises(InputError, match=cause):
        build_report(tmp_path, tmp_path / "runs.json")
    assert not (tmp_path / "report.html").exists()


@pytest.fixture(scope="module")
def recording_directory(tmp_path_factory):
    """Two laps of two gates with no referee, then a crash flown by `corners`."""
    directory = tmp_path_factory.mktemp("report")
    remote_recording = RemoteRecording(directory / "run.mcap")
    gates = (Gate((5, 0, 1), 0), Gate((9, 0, 1), 0))
    with launch_bridge("--policy=hover", *remote_recording.serve_arguments) as bridge:
        with Client(
            bridge.url, lockstep=True, fps=10, name=HOSTILE_TEXT, course=Course(gates, 2)
        ) as client:
            for n in range(16):
                moving = Odometry((n, 0, 1), (n / 2, 0, 0), (0, 0, 0, 1))
                passed = int(np.searchsorted([3, 8, 10, 14], n, "right"))
                client.step(make_noise_image(n), odometry=moving, next_gate=passed)
        simulator = Simulator(load_track("circle"))
        with Client(bridge.url, "corners", hello=simulator.hello(), lockstep=True) as client:
            for _ in range(10):
                simulator.apply(client.step(simulator.capture()))
                simulator.advance(1 / 60)
            simulator.race.reason = "hit a wall"
            remote_recording.start(bridge.url, client)
            RaceReporter(simulator, bridge.url).send_report(client)
            remote_recording.finish()
    return directory


def test_gate_times_come_from_frames_without_result(recording_directory):
    with Recording(recording_directory / "run.mcap") as recording:
        recorded = read_recorded_run(recording)
    assert recorded.run.lap_times_s == pytest.approx((0.8, 0.6))
    assert recorded.leg_times_s == {1: pytest.approx([0.3, 0.2]), 2: pytest.approx([0.5, 0.4])}
    assert (recorded.run.finished, recorded.run.gates_passed, recorded.run.top_speed_mps) == (
        None,
        4,
        7.5,
    )


def test_report_is_complete_and_self_contained(recording_directory, tmp_path):
    (tmp_path / "cut.mcap").write_bytes(FORMAT_1_RECORDING.read_bytes()[:2500])
    html = build_report(tmp_path, recording_directory, tmp_path / "cut.mcap")
    headings = ["Results", "Paths", "Gate times", "Latency", "The last second", "Feature maps"]
    assert re.findall("<h2>(.*?)</h2>", html) == headings
    assert "corners on circle (run-2.mcap): hit a wall" in html and "<li>cut.mcap: " in html
    assert "Convolution 1 of" in html and "<script" not in html and HOSTILE_TEXT not in html
    assert all(source.startswith("data:") for source in re.findall('src="(.*?)"', html))


def test_run_given_as_recording_and_line_counts_once(recording_directory, tmp_path):
    crash = {"policy": "corners", "track": "circle", "finished": False, "gates_passed": 0}
    lines = [RACE | crash | {"reason": reason} for reason in ("hit a wall", "hit gate 1")]
    (tmp_path / "runs.json").write_text(json.dumps(lines))
    html = build_report(tmp_path, recording_directory / "run-2.mcap", tmp_path / "runs.json")
    assert "Runs: 2, of which 1 recorded." in html
    assert parse_rows(html)["corners"][0] == "0 of 2"


def test_report_does_not_overwrite(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs.json").write_text(json.dumps(RACE))
    assert [run_command("report", "runs.json").stdout for _ in "ab"][1] == "Wrote report-2.html.\n"
    with pytest.raises(InputError, match="never overwritten"):
        run_command("report", "runs.json", "--out", "report.html")
