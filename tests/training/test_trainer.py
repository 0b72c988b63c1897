import signal

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from holeshot.policies.inference.onnx_model import Model
from holeshot.protocol import HoleshotError, InputError
from holeshot.training.export import export_model, load_weights
from holeshot.training.quantise import quantise_model
from holeshot.training.trainer import Schedule, find_device, train_network

EXAMPLE = np.random.default_rng(0).standard_normal((8, 2, 4, 4), np.float32)


def make_network(seed=0):
    torch.manual_seed(seed)
    layers = nn.Conv2d(2, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout(0.05), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(32, 1))


def draw_batch(rng):
    images = rng.standard_normal((32, 2, 4, 4), np.float32)
    return images, images[:, 0, 1, 1]


def run_training(checkpoint, steps=60, interrupt_at=None):
    network = make_network()
    calls = []

    def compute_losses(batch):
        calls.append(None)
        if len(calls) == interrupt_at:
            signal.raise_signal(signal.SIGINT)
        return {"error": ((network(batch[0])[:, 0] - batch[1]) ** 2).mean()}

    train_network(network, draw_batch, compute_losses, Schedule(steps, rate=0.03), checkpoint)
    return network, len(calls)


def test_resumed_run_matches_uninterrupted_run(tmp_path):
    uninterrupted, _ = run_training(tmp_path / "whole")
    assert (
        uninterrupted(torch.tensor(EXAMPLE)).detach()[:, 0].numpy() - EXAMPLE[:, 0, 1, 1]
    ).std() < 0.3
    with pytest.raises(KeyboardInterrupt):
        run_training(tmp_path / "cut", interrupt_at=25)
    resumed, steps = run_training(tmp_path / "cut")
    assert steps == 35
    for name, weights in uninterrupted.state_dict().items():
        assert torch.equal(weights, resumed.state_dict()[name]), name


def test_foreign_checkpoint_is_not_overwritten(tmp_path):
    run_training(tmp_path / "run", steps=2)
    with pytest.raises(InputError, match="another run"):
        run_training(tmp_path / "run", steps=3)
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(InputError, match="not a holeshot checkpoint"):
        run_training(tmp_path / "notes")
    assert (tmp_path / "notes").read_text() == "mine"


@pytest.mark.parametrize("name", ["cuda:99", "gpu"])
def test_missing_device_raises(name):
    with pytest.raises(InputError, match=name):
        find_device(name)


def test_export_and_quantisation_preserve_outputs_and_weights(tmp_path):
    network = make_network()
    export_model(network, {"images": EXAMPLE}, ["value"], tmp_path / "a.onnx", {"command": "fit"})
    quantise_model(tmp_path / "a.onnx", tmp_path / "b.onnx", [{"images": EXAMPLE}])
    assert "QuantizeLinear" in {node.op_type for node in onnx.load(tmp_path / "b.onnx").graph.node}
    expected = network(torch.tensor(EXAMPLE)).detach()
    for path in tmp_path / "a.onnx", tmp_path / "b.onnx":
        model = Model(path, "cpu")
        other = make_network(seed=1).eval()
        assert model.metadata["command"] == "fit"
        assert model.run(EXAMPLE)[0] == pytest.approx(expected.numpy(), abs=0.03)
        load_weights(other, path)
        assert torch.equal(other(torch.tensor(EXAMPLE)), expected)
    with pytest.raises(InputError, match="another network"):
        load_weights(nn.Linear(2, 2), tmp_path / "a.onnx")


def test_failed_parity_check_leaves_no_file(tmp_path):
    class Counting(nn.Module):
        calls = 0

        def forward(self, images):
            self.calls += 1
            return images * self.calls

    with pytest.raises(HoleshotError, match="differs"):
        export_model(Counting(), {"images": EXAMPLE}, ["value"], tmp_path / "a.onnx", {})
    assert not list(tmp_path.iterdir())
