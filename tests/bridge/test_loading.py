"""Policies that fail at start, arrive in `--policy-dir`, or are uploaded by `holeshot load`."""

import json

import numpy as np
import onnx
import pytest

from holeshot.bridge.launcher import launch_bridge
from holeshot.clients import Client, request
from holeshot.clients.upload import upload_policy
from holeshot.protocol import InputError, RefusedError
from tests.support.commands import run_holeshot
from tests.support.onnx_models import IMAGE_INPUT, MEAN, write_model
from tests.support.waiting import wait_until

WHITE = np.full((8, 8, 3), 255, np.uint8)
PLUGIN = """from holeshot.policies import Policy
from holeshot.protocol import Control
class Mine(Policy):
    {declaration}
    def act(self, frame):
        return Control.sticks(pitch=0.75)
"""


def write_pitch_model(directory, pitch):
    (directory / "m.onnx.data").unlink(missing_ok=True)
    return write_model(
        directory,
        IMAGE_INPUT,
        "float[4] out",
        f"float[4] gains = {{0, 0, {pitch}, 0}}",
        f"{MEAN} out = Mul(level, gains)",
        save_as_external_data=True,
        location="m.onnx.data",
        size_threshold=0,
    )


@pytest.fixture(scope="module")
def policy_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("policies")


@pytest.fixture(scope="module")
def tls_bridge(policy_directory, tmp_path_factory):
    options = [f"--policy-dir={policy_directory}", f"--state={tmp_path_factory.mktemp('state')}"]
    with launch_bridge("--policy=hover", "--tls", "--watch", "--workers=2", *options) as bridge:
        yield bridge


@pytest.mark.parametrize(
    ("declaration", "message"),
    [
        ("needs = ('lidar',)", "mine has 'lidar' in needs"),
        ("gives = 'motors'", "mine has gives = 'motors'"),
        ("import os; os._exit(3)", "exit code 3"),
    ],
)
def test_serve_fails_before_it_is_ready(tmp_path, declaration, message):
    (tmp_path / "mine.py").write_text(PLUGIN.format(declaration=declaration))
    with (
        pytest.raises(InputError, match=message),
        launch_bridge(f"--policy=mine={tmp_path}/mine.py:Mine"),
    ):
        pass


def test_uploaded_manifest_is_swapped_in_and_can_be_replaced(tls_bridge, tmp_path):
    (tmp_path / "mine.toml").write_text('model = "weights/m.onnx"')
    labels = []
    with Client(tls_bridge.url, lockstep=True) as client:
        for pitch in 0.25, 0.5:
            write_pitch_model(tmp_path / "weights", pitch)
            result = run_holeshot(
                "load", f"mine={tmp_path}/mine.toml", "--bridge", tls_bridge.url, "--json"
            )
            labels.append(json.loads(result.stdout)["model"])
            client.swap("mine")
            assert client.step(WHITE).control.values[2] == pitch
            assert request(tls_bridge.url, "list")["flights"][0]["model"] == labels[-1]
    assert labels[0] != labels[1]


@pytest.mark.parametrize(
    ("name", "file_names", "message"),
    [
        ("code", ["mine.py"], "only ONNX models"),
        ("code", ["class.toml", "mine.py"], "are code"),
        ("outside", ["outside.toml"], "must be a relative path"),
        ("outside", ["outside.onnx"], "must be a relative path"),
        ("outside", ["sub/../m.onnx"], "must be a relative path"),
        ("partial", ["m.onnx"], "m.onnx.data is missing"),
        ("hover", ["m.onnx", "m.onnx.data"], "its own policy hover"),
    ],
)
def test_bridge_refuses_code_and_files_of_its_host(tls_bridge, tmp_path, name, file_names, message):
    model = onnx.load(write_pitch_model(tmp_path, 0.5), load_external_data=False)
    model.graph.initializer[0].external_data[0].value = str(tmp_path / "m.onnx.data")
    (tmp_path / "outside.onnx").write_bytes(model.SerializeToString())
    (tmp_path / "outside.toml").write_text(f"model = '{tmp_path / 'm.onnx'}'")
    (tmp_path / "mine.py").write_text(PLUGIN.format(declaration=""))
    (tmp_path / "class.toml").write_text('class = "mine.py:Mine"')
    (tmp_path / "sub").mkdir()
    with pytest.raises(RefusedError, match=message):
        upload_policy(tls_bridge.url, name, tmp_path, file_names, lambda _: None)
    assert name == "hover" or name not in request(tls_bridge.url, "list")["policies"]


def test_policy_directory_serves_new_files_and_watch_follows_weights(
    tls_bridge, policy_directory, tmp_path
):
    (policy_directory / "later.py").write_text(PLUGIN.format(declaration=""))
    write_pitch_model(policy_directory, 0.25)
    with Client(tls_bridge.url, "later", lockstep=True) as client:
        assert client.step(WHITE).control.values[2] == 0.75
        client.swap("m")
        assert client.step(WHITE).control.values[2] == 0.25
        weights_path = write_pitch_model(tmp_path, 0.5).with_name("m.onnx.data")
        weights_path.replace(policy_directory / "m.onnx.data")
        wait_until(lambda: client.step(WHITE).control.values[2] == 0.5)


def test_recurrent_model_with_depth_and_second_camera_replays_exactly(tmp_path):
    inputs = "float[1, 3, 8, 8] down, float[1, 1, 8, 8] distance, float[4] h_in"
    body = """a = ReduceMean<keepdims = 0>(down) b = ReduceMean<keepdims = 0>(distance)
        step = Mul(a, b) total = Add(h_in, step) h_out = Sin(total) actions = Mul(h_out, gains)"""
    constants = "float[4] gains = {0.1, 0.2, 0.3, 0.4}"
    write_model(tmp_path, inputs, "float[4] actions, float[4] h_out", constants, body)
    (tmp_path / "m.toml").write_text(
        'model = "m.onnx"\ninputs.down.source = "images.down"\ninputs.distance.source = "depth"'
    )
    option = f"--policy=m={tmp_path}/m.toml"
    rng = np.random.default_rng(0)
    with (
        launch_bridge(option, f"--record={tmp_path}") as bridge,
        Client(bridge.url, lockstep=True) as client,
    ):
        controls = {
            client.step(
                WHITE,
                images={"down": rng.integers(0, 256, (9, 12, 3), np.uint8)},
                depth_m=rng.uniform(1, 9, (9, 12)),
            ).control
            for _ in range(10)
        }
        (recording,) = request(bridge.url, "record", stop=True)
    summary = json.loads(run_holeshot("replay", recording["path"], option, "--json").stdout)
    assert len(controls) == 10
    assert (summary["frames"], summary["differing"], summary["warnings"]) == (10, 0, [])
