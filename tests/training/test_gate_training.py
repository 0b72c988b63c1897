import json
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from holeshot.cli.commands.dataset.gates import app as dataset
from holeshot.cli.commands.eval.gates import app as evaluate
from holeshot.cli.commands.train.gates import app as train
from holeshot.policies.gates.detectors import load_detector
from holeshot.policies.gates.detectors.filters import FILTERS
from holeshot.policies.gates.detectors.loader import get_model_path
from holeshot.policies.gates.detectors.patches import Pyramid, pack_patches, standardise_image
from holeshot.policies.inference.onnx_model import load_model
from holeshot.protocol import Camera, InputError
from holeshot.training.export import load_weights
from holeshot.training.gates import batch_transforms, samples
from holeshot.training.gates.batches import SetBatches
from holeshot.training.gates.corner_losses import augment_corner_batch
from holeshot.training.gates.corner_network import CornerNetwork
from holeshot.training.gates.datasets import read_set
from holeshot.training.gates.grid_losses import augment_grid_batch
from holeshot.training.gates.grid_networks import NETWORKS, GridNetwork
from tests.support.gate_views import make_gate_ahead, project_corners, render_gate

GOLDEN_RECORDING = Path(__file__).parents[1] / "golden/files/swap-and-shadow.mcap"
CAMERA = Camera.from_fov(320, 240, 90)


def run_command(app, *arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    torch.set_num_threads(1)


@pytest.fixture(scope="module")
def halls(tmp_path_factory):
    directory = tmp_path_factory.mktemp("halls")
    run_command(dataset, directory, "--images", 96, "--halls", 1, "--seed", 77, "--jobs", 1)
    return directory


@pytest.fixture(scope="module")
def boards(tmp_path_factory):
    """A user's photos in COCO's layout, of gates with a board in them that hides the opening."""
    directory = tmp_path_factory.mktemp("boards")
    images = []
    annotations = []
    for index in range(6):
        gate = make_gate_ahead(2.5 + index / 3, 12 * index - 30)
        image = render_gate(CAMERA, gate)
        corners = project_corners(CAMERA, gate)
        cv2.fillConvexPoly(image, np.rint(corners).astype(np.int32), (235, 140, 70))
        cv2.imwrite(directory / f"{index}.png", image[..., ::-1])
        keypoints = np.column_stack([corners + 0.5, np.full(4, 2)]).ravel().tolist()
        images.append({"id": index, "file_name": f"{index}.png"})
        annotations.append({"image_id": index, "keypoints": keypoints})
    (directory / "coco.json").write_text(json.dumps({"images": images, "annotations": annotations}))
    return directory


def test_corners_recall_in_unseen_halls(halls):
    scores = json.loads(run_command(evaluate, "gates", halls, "--light", 0.1, "--json"))
    assert scores["recall_at_0.06"] > 0.8
    assert scores["distance_error"] < 0.03 and scores["yaw_error_deg"] < 5


def test_fine_tuning_learns_new_gates_without_forgetting(boards, halls, tmp_path):
    def measure_miss_rate(data, detector):
        return json.loads(run_command(evaluate, "gates", data, "--detector", detector, "--json"))[
            "missed"
        ]

    tuned = tmp_path / "tuned.onnx"
    run_command(train, "corners", boards, "--from", "corners", "--steps", 40, "-o", tuned)
    assert measure_miss_rate(boards, tuned) < 0.2 < 0.4 < measure_miss_rate(boards, "corners")
    assert measure_miss_rate(halls, tuned) < 0.25
    metadata = load_model(tuned).metadata
    assert load_detector("corners").label in metadata["command"]
    assert metadata["data"] == "6 photos with 6 gates"
    with pytest.raises(InputError, match="--overwrite"):
        run_command(train, "corners", boards, "-o", tuned)


def test_refiner_only_training_keeps_finder(boards, tmp_path):
    arguments = "corners", boards, "--refiner-only", "--steps", 2, "-o", tmp_path / "r.onnx"
    with pytest.raises(InputError, match="needs --from"):
        run_command(train, *arguments)
    run_command(train, *arguments, "--from", "corners")
    before, after = CornerNetwork(), CornerNetwork()
    load_weights(before, get_model_path("corners"))
    load_weights(after, tmp_path / "r.onnx")
    assert torch.equal(before.finder.fine[0][0].weight, after.finder.fine[0][0].weight)
    assert not torch.equal(before.refiner.head.weight, after.refiner.head.weight)
    midpoint = (before.refiner.head.weight + after.refiner.head.weight) / 2
    run_command(train, *arguments[:-1], tmp_path / "k.onnx", "--from", "corners", "--keep", 0.5)
    load_weights(after, tmp_path / "k.onnx")
    assert torch.allclose(after.refiner.head.weight, midpoint, atol=1e-5)


def test_pencilnet_training_requires_camera(boards, tmp_path):
    arguments = "pencilnet", boards, "--from", "pencilnet", "--steps", 1, "-o", tmp_path / "p.onnx"
    with pytest.raises(InputError, match="--camera"):
        run_command(train, *arguments)
    run_command(train, *arguments, "--camera", 90)
    assert load_detector(tmp_path / "p.onnx").detect(render_gate(CAMERA, make_gate_ahead()))


def draw_batch(directory):
    batches = SetBatches([read_set(directory)], batch_size=24, is_letterboxed=False)
    torch.manual_seed(0)
    return map(torch.from_numpy, batches(np.random.default_rng(0)))


@pytest.mark.parametrize("augment", [augment_corner_batch, augment_grid_batch])
def test_augmented_labels_match_pixels(halls, augment):
    images, tables = augment(*draw_batch(halls), min_light=1.0)
    is_on_frame = []
    for image, table in zip(images.numpy(), tables.numpy(), strict=True):
        is_scored = (table[:, samples.STATE] == samples.COUNTED) & (table[:, samples.IS_ROUND] == 0)
        for quad in table[is_scored, :8].reshape(-1, 4, 2):
            x, y = np.rint(quad[0] + 0.07 * (quad[0] - quad[2])).astype(int)
            if (
                np.ptp(quad, axis=0).min() > 18
                and 0 <= x < image.shape[2]
                and 0 <= y < image.shape[1]
            ):
                is_on_frame.append(np.ptp(image[:, y, x]) > 80)
    assert len(is_on_frame) > 10 and np.mean(is_on_frame) > 0.8


def test_batched_preprocessing_matches_detector(halls):
    images, tables = augment_corner_batch(*draw_batch(halls), min_light=1.0)
    image = np.ascontiguousarray(images[0].permute(1, 2, 0).byte())
    quads = tables[:1, :3, :8].unflatten(2, (4, 2))
    patches = batch_transforms.PyramidBatch(images[:1]).sample_patches(quads).numpy()
    assert np.abs(patches - Pyramid(image).sample_patches(quads[0].double().numpy())).mean() < 0.01
    blocks = batch_transforms.standardise_images(images)[0].numpy()
    assert np.abs(blocks - standardise_image(image)).mean() < 0.02
    for name in "pencil", "sobel", "canny":
        filtered = batch_transforms.filter_images(images[:1], name)[0, 0].numpy()
        assert np.mean(np.abs(filtered - FILTERS[name](image)) > 4) < 0.02, name


def test_simulated_training_records_command_and_validation_loss(tmp_path):
    options = "--simulate 16 --steps 8 --seed 0 --batch-size 2"
    run_command(train, "corners", *options.split(), "-o", tmp_path / "c.onnx")
    metadata = load_model(tmp_path / "c.onnx").metadata
    assert metadata["command"] == f"holeshot train corners {options}"
    assert len(json.loads(metadata["validation_losses"])) == 8
    with pytest.raises(InputError, match="either DATA or --simulate"):
        run_command(train, "corners", "-o", tmp_path / "d.onnx")


def test_recording_becomes_model_labelled_set(tmp_path, capsys):
    arguments = tmp_path / "set", GOLDEN_RECORDING, "--interval", 0.1
    assert "model-labelled by corners" in run_command(dataset, *arguments)
    labelled_set = read_set(tmp_path / "set")
    assert load_detector("corners").label in labelled_set.origin
    assert "correct the labels" in capsys.readouterr().err
    assert any(image.gates for image in labelled_set.images)
    assert all(image.camera for image in labelled_set.images)
    with pytest.raises(InputError, match="not empty"):
        run_command(dataset, *arguments)


def test_grid_network_shapes_match_paper():
    network = GridNetwork("pencilnet")
    filters = [
        layer.out_channels
        for layer in network.modules()
        if getattr(layer, "kernel_size", 0) == (3, 3)
    ]
    assert filters == [16, 32, 16, 16, 16, 16]
    assert tuple(network.head.weight.shape) == (60, 240)
    for other in map(GridNetwork, NETWORKS):
        grid, hints = other.forward_with_hints(torch.zeros(2, other.channels, 120, 160))
        assert (grid.shape, hints.shape) == ((2, 3, 4, 5), (2, 7, 10, 5))


def test_comparison_covers_conditions_and_checks_budget(boards, tmp_path):
    arguments = ["detectors", tmp_path, "--network", "sobel", "--images", 16, "--test-images", 4]
    arguments += ["--jobs", 1, "--batch-size", 4, "--photos", boards]
    lines = [
        json.loads(line)
        for line in run_command(evaluate, *arguments, "--steps", 2, "--json").splitlines()
    ]
    conditions = {(line["network"], line["set"], line["light"], line["blurred"]) for line in lines}
    assert len(conditions) == 3 * 2 * 8 and ("sobel", "simulated", 0.1, True) in conditions
    assert "| corners (shipped)" in run_command(evaluate, *arguments, "--steps", 2)
    with pytest.raises(InputError, match="another budget"):
        run_command(evaluate, *arguments, "--steps", 3)


def test_exported_refiner_matches_trained_refiner():
    network = CornerNetwork().eval()
    load_weights(network, get_model_path("corners"))
    patches = np.random.default_rng(0).normal(size=(3, 4, 40, 40)).astype(np.float32)
    with torch.no_grad():
        _, outputs = network(torch.zeros(1, 8, 8, 48), torch.from_numpy(pack_patches(patches)))
        assert torch.allclose(outputs, network.refiner(torch.from_numpy(patches)), atol=1e-4)
