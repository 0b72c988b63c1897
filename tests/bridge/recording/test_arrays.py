"""Extra cameras, depth, user arrays, action chunks and scalars in recordings."""

import csv
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from holeshot.bridge.launcher import launch_bridge
from holeshot.bridge.recording.reader import Recording
from holeshot.clients import Client, request
from holeshot.policies import Policy
from holeshot.protocol import Control
from tests.bridge.recording.flights import make_noise_image, run_command, run_replay
from tests.bridge.recording.test_format import check_with_official_readers

OPTION = f"--policy=fusion={__file__}:RecurrentFusion"


class RecurrentFusion(Policy):
    """Its output depends on every extra input of every frame so far."""

    state = 0.0
    last_pitch = 0.1

    def act(self, frame):
        inputs = frame.images["../down"].mean() + frame.depth_m.sum() + frame.extras["rpm"].sum()
        self.state = (0.9 * self.state + float(inputs)) % 1
        self.scalars = {"state": self.state}
        return [Control.sticks(roll=self.state), Control.sticks(pitch=self.last_pitch)]


class OtherChunk(RecurrentFusion):
    last_pitch = 0.2


def make_arrays(index):
    return {
        "images": {"../down": make_noise_image(index + 100, 5, 7)},
        "depth_m": np.random.default_rng(index).uniform(1, 9, (3, 5)).astype(np.float32),
        "extras": {"rpm": np.arange(4) * 0.37 + index, "empty": np.zeros(0, np.int16)},
    }


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    """A lossless and a lossy recording of one flight."""
    directory = tmp_path_factory.mktemp("arrays")
    with (
        launch_bridge(OPTION, f"--record={directory}") as bridge,
        Client(bridge.url, lockstep=True) as client,
    ):
        request(bridge.url, "record", lossy=True)
        for index in range(6):
            assert client.step(make_noise_image(index, 11, 13), **make_arrays(index)).status == "ok"
        return [recording["path"] for recording in request(bridge.url, "record", stop=True)]


def test_arrays_are_lossless_also_in_a_lossy_recording(paths):
    for path in paths:
        with Recording(path) as recording:
            frames = [recording.frame(step) for step in recording.steps()]
        actual = [{"images": f.images, "depth_m": f.depth_m, "extras": f.extras} for f in frames]
        np.testing.assert_equal(actual, [make_arrays(index) for index in range(6)])


def test_arrays_and_chunks_replay_exactly(paths):
    summary = run_replay(paths[0], OPTION)
    assert (summary["frames"], summary["differing"], summary["warnings"]) == (6, 0, [])
    assert run_replay(paths[0], f"--policy=fusion={__file__}:OtherChunk")["differing"] == 6


def test_exports_keep_scalars_and_arrays(paths, tmp_path):
    run_command("export", paths[0], tmp_path / "flight.parquet")
    table = pq.read_table(tmp_path / "flight.parquet").to_pydict()
    assert table["scalar_state"] == table["roll_stick"] and all(table["scalar_state"])
    run_command("export", paths[0], tmp_path / "frames")
    with (tmp_path / "frames/frames.csv").open() as file:
        assert [float(row["scalar_state"]) for row in csv.DictReader(file)] == table["scalar_state"]
    assert (np.load(tmp_path / "frames/depth_m/000002.npy") == make_arrays(1)["depth_m"]).all()
    assert (tmp_path / "frames/camera_..%2Fdown/000006.png").is_file()


def test_depth_is_a_foxglove_image(paths):
    depth = check_with_official_readers(Path(paths[0]))["/camera/depth"][2]
    assert (depth.encoding, depth.width, depth.step) == ("32FC1", 5, 20)
    assert depth.data == make_arrays(2)["depth_m"].tobytes()
