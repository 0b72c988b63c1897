"""Parquet, frame directories and plain video."""

import json
import math

import av
import cv2
import numpy as np
import pyarrow.parquet as pq
import pytest

from holeshot.bridge.control_axes import compute_differences
from holeshot.bridge.recording.ground_truth import TrueTrajectory
from holeshot.bridge.recording.reader import Recording
from holeshot.bridge.recording.records import TruthRecord
from holeshot.protocol import Control, InputError, Odometry
from tests.bridge.recording.flights import FORMAT_1_RECORDING, run_command


def test_parquet_names_controls_and_holds_the_true_pose(recording_bridge, tmp_path):
    track = tmp_path / "sprint.toml"
    track.write_text("laps = 1\n[[gates]]\nposition = [4, 0, 1.5]\nsize = 1.5\n")
    output = run_command(
        *("race", f"--bridge={recording_bridge.url}", f"--track={track}", "--policy=corners"),
        *("--lockstep", "--json", f"--record={tmp_path / 'lap.mcap'}"),
    )
    result = json.loads(output.stdout)
    run_command("export", tmp_path / "lap.mcap", tmp_path / "lap.parquet")
    table = pq.read_table(tmp_path / "lap.parquet").to_pydict()
    assert table["frame"] == list(range(1, result["frames"] + 1))
    assert "throttle_stick" not in table and "throttle" not in table
    with Recording(tmp_path / "lap.mcap") as recording:
        controls = [step.reply.control.values for step in recording.steps()]
    columns = "thrust_fraction", "roll_rate_radps", "pitch_rate_radps", "yaw_rate_radps"
    assert list(zip(*(table[name] for name in columns), strict=True)) == controls
    assert table["true_x_m"][-1] == pytest.approx(4, abs=0.15)  # just before the gate
    assert table["true_x_m"] != table["x_m"] == pytest.approx(table["true_x_m"], abs=0.5)


def test_released_recording_exports_to_parquet_without_truth(tmp_path):
    run_command("export", FORMAT_1_RECORDING, tmp_path / "flight.PARQUET")
    table = pq.read_table(tmp_path / "flight.PARQUET").to_pydict()
    assert (table["throttle_stick"][19:21], table["thrust_fraction"][19:21]) == (
        [0, None],
        [None, 0.001],
    )
    assert "true_x_m" not in table


@pytest.mark.parametrize("name", ["frames", "frames.v2/"])
def test_frame_directory_is_lossless_and_never_overwritten(tmp_path, name):
    run_command("export", FORMAT_1_RECORDING, f"{tmp_path}/{name}")
    with Recording(FORMAT_1_RECORDING) as recording:
        expected = [recording.frame(step).image for step in recording.steps()]
    paths = sorted((tmp_path / name).glob("*.png"))
    assert np.array_equal([cv2.imread(path, cv2.IMREAD_COLOR_RGB) for path in paths], expected)
    assert len((tmp_path / name / "frames.csv").read_text().splitlines()) == 41
    with pytest.raises(InputError, match="never overwritten"):
        run_command("export", FORMAT_1_RECORDING, f"{tmp_path}/{name}")


def test_video_without_overlay_keeps_the_camera_image(tmp_path):
    run_command("export", FORMAT_1_RECORDING, tmp_path / "plain.mp4", "--no-overlay")
    with av.open(tmp_path / "plain.mp4") as video, Recording(FORMAT_1_RECORDING) as recording:
        image = next(video.decode(video=0)).to_ndarray(format="rgb24")
        expected = recording.frame(recording.get_step_at(0)).image
    assert image.shape == expected.shape
    assert np.abs(image.astype(int) - expected).mean() < 12


def test_true_state_is_interpolated_but_not_across_gaps():
    states = [Odometry((x, 0, 0), (0, 0, 0), (0, 0, 0, w)) for x, w in ((0, 1), (1, -1), (9, 1))]
    trajectory = TrueTrajectory([TruthRecord((0.0, 0.02, 1.0), tuple(states))])
    halfway = trajectory.get_state(0.01)
    assert (halfway.position_m, halfway.world_from_body) == ((0.5, 0, 0), (0, 0, 0, 1))
    assert [trajectory.get_state(time_s) for time_s in (-1, 0.5, 1, 2)] == [
        None,
        None,
        states[2],
        None,
    ]


def test_heading_difference_wraps():
    first = Control.attitude(0.5, 0, 0, math.pi - 0.1)
    second = Control.attitude(0.5, 0, 0, 0.1 - math.pi)
    assert compute_differences(first, second) == pytest.approx([0, 0, 0, 0.2])
    assert compute_differences(first, Control.sticks()) is None
