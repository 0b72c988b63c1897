"""Tracks, data sets, checkpoints, models and calibrations that 0.1.0 wrote open unchanged."""

import json
import math
import shutil

import numpy as np
import pytest

from holeshot.connectors.transmitter.calibration import read_calibration
from holeshot.protocol import Gate, Pose
from holeshot.protocol.course import Pole
from holeshot.simulators.tracks import load_track
from tests.golden.harness import (
    FILES,
    run_command,
    run_json_command,
    run_models,
)

GOLDEN_OUTPUTS = json.loads((FILES / "model-outputs.json").read_text())


def test_gate_track_keeps_its_values():
    track = load_track(FILES / "gates.toml")
    assert track.gates == (
        Gate((1.5, 0, 1.5), 0.0, 1.0, 0.15),
        Gate((3.5, 0.1, 1.6), math.radians(10), 1.5, 0.2),
    )
    assert (track.start, track.end_m) == (Pose((0, 0, 1.5), 0.0), (5, 0, 1.5))
    assert track.poles == (Pole((3, 2, 2), 0.05),)
    assert (track.name, track.quad, track.laps, track.speed_mps) == ("golden", "micro", 1, 2.5)


def test_path_track_keeps_its_layout():
    gates = load_track(FILES / "path.toml").gates
    actual = [[*gate.position_m, gate.yaw_rad, gate.size_m, gate.frame_m] for gate in gates]
    expected = json.loads((FILES / "path-gates.json").read_text())
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_lockstep_race_keeps_its_times(golden_bridge):
    """`dataset sticks` flies a recorded race again, so the same controls must fly the same path."""
    options = ["--bridge", golden_bridge["url"], "--track", FILES / "gates.toml", "--lockstep"]
    [result] = run_json_command("race", *options, "--policy=forward")
    assert result["gate_times_s"] == pytest.approx([1.491, 2.326], abs=0.002)
    assert result["time_s"] == pytest.approx(2.663, abs=0.005)


def test_models_keep_their_outputs(tmp_path):
    outputs = run_models(tmp_path)
    # Quantised models round differently from one CPU to another.
    tolerances = {"corners": 0.5, "pencilnet": 0.5, "sticks": 0.01, "sticks-paper": 0.01}
    for name, tolerance in tolerances.items():
        np.testing.assert_allclose(
            outputs[name], GOLDEN_OUTPUTS[name], atol=tolerance, err_msg=name
        )


def test_gate_set_keeps_its_labels():
    options = ["--detector", FILES / "corners.onnx"]
    [metrics] = run_json_command("eval", "gates", FILES / "gate-set", *options)
    assert (metrics["images"], metrics["gates"]) == (4, 6)
    assert metrics["missed"] < 0.2
    assert metrics["distance_error"] < 0.05


def test_checkpoint_resumes(tmp_path, capsys):
    shutil.copy(FILES / "interrupted.checkpoint", tmp_path)
    model_path = tmp_path / "interrupted.onnx"
    run_command("train", "pencilnet", FILES / "gate-set", "-o", model_path, "--steps=3")
    assert "step 2" in capsys.readouterr().err
    assert model_path.exists()


@pytest.mark.parametrize("kind", ["corners", "pencilnet"])
def test_released_detector_can_be_fine_tuned(tmp_path, kind):
    model_path = tmp_path / "tuned.onnx"
    options = ["--from", FILES / f"{kind}.onnx", "--steps=1"]
    run_command("train", kind, FILES / "gate-set", "-o", model_path, *options)
    [metrics] = run_json_command("eval", "gates", FILES / "gate-set", "--detector", model_path)
    assert metrics["missed"] < 1


def test_stick_set_trains_on_every_sample(tmp_path):
    options = ["-o", tmp_path / "model.onnx", "--steps=1", "--filters=0.05"]
    output = run_command("train", "sticks", FILES / "stick-set", *options)
    assert "30 samples" in output
    assert "skipped 0" in output


def test_transmitter_calibration_keeps_its_axes():
    calibration = read_calibration(FILES / "transmitter.json")
    control = calibration.compute_control([-0.5, -0.6, 1.0, -1.0, -0.5])
    assert control.values == pytest.approx((1, -0.485, 1, -1), abs=0.001)
