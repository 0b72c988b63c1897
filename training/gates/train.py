"""Training a gate detector, and exporting it to ONNX."""

import functools
import json
import math
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from holeshot.policies.gates.detectors import Detection, load_detector, locate
from holeshot.policies.gates.detectors.corners import CornerDetector
from holeshot.policies.gates.detectors.loader import FORMATS, get_model_path
from holeshot.policies.gates.detectors.patches import Pyramid, pack_patches, standardise_image
from holeshot.policies.gates.detectors.pencilnet import HEIGHT, WIDTH
from holeshot.policies.inference.onnx_model import load_model
from holeshot.protocol import InputError
from holeshot.protocol.codec import to_builtins
from holeshot.training.export import export_model, load_weights
from holeshot.training.gates import BATCH_SIZES, HALL_SHARE
from holeshot.training.gates.batch_transforms import MIN_LIGHT
from holeshot.training.gates.batches import SetBatches
from holeshot.training.gates.confidence_calibration import fit_calibration
from holeshot.training.gates.corner_losses import augment_corner_batch, compute_corner_losses
from holeshot.training.gates.corner_network import CornerNetwork
from holeshot.training.gates.datasets import LabelledSet, read_pixels
from holeshot.training.gates.generate import generate_dataset
from holeshot.training.gates.grid_losses import augment_grid_batch, compute_grid_losses
from holeshot.training.gates.grid_networks import GridNetwork
from holeshot.training.gates.labels import GateLabel, LabelledImage
from holeshot.training.gates.refiner_losses import (
    augment_refiner_batch,
    compute_refiner_only_losses,
)
from holeshot.training.gates.sample_pool import SamplePool
from holeshot.training.graph_trainer import train_captured
from holeshot.training.quantise import quantise_model
from holeshot.training.trainer import Schedule, train_network

_CORNERS_RATE = 3e-3
_GRID_RATE = 4e-3
_FINE_TUNING_RATE_FACTOR = 0.4
_MAX_MIXED_IN_IMAGES = 800  # simulated, so that fine-tuning does not forget other gates
_MAX_CALIBRATION_IMAGES = 960
_MIN_CALIBRATION_IMAGES = 100
_CALIBRATION_SEED = 2_000_000

Augmentation = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
Losses = Callable[[Tensor, Tensor], Mapping[str, Tensor]]


@dataclass(frozen=True, slots=True)
class DetectorTrainingConfig:
    data: Sequence[LabelledSet] | SamplePool
    output: Path
    steps: int
    batch_size: int
    seed: int = 0
    device: str = "cpu"
    workers: int = 0
    base: str | None = None  # the detector to fine-tune

    def create_metadata(self, kind: str, options: str = "") -> dict[str, str]:
        """Return a model's metadata. Its `command` and `data` also identify a checkpoint."""
        options = f"--steps {self.steps} --seed {self.seed}{options}"
        if self.batch_size != BATCH_SIZES[kind]:
            options += f" --batch-size {self.batch_size}"
        if self.base:
            options += f" --from {load_detector(self.base).label}"
        if isinstance(self.data, SamplePool):
            source = f"--simulate {self.data.capacity}"
            data = f"{self.data.capacity} simulated images, {self.data.hall_share:.0%} in halls"
        else:
            source = "DATA"
            data = "; ".join(each.origin for each in self.data)
        command = f"holeshot train {kind} {source} {options}"
        return {"holeshot.policy": kind, "format": FORMATS[kind], "data": data, "command": command}


def train_corners(
    config: DetectorTrainingConfig,
    min_light: float = MIN_LIGHT,
    is_refiner_only: bool = False,
    base_share: float = 0.0,
) -> None:
    """Train `corners`. The result is averaged with `config.base`, which gets `base_share`."""
    if base_share and config.base is None:
        raise InputError("--keep needs --from")
    options = " --refiner-only" * is_refiner_only + f" --keep {base_share:g}" * bool(base_share)
    metadata = config.create_metadata("corners", options)
    network = _create_network(CornerNetwork, config)
    augment: Augmentation = functools.partial(augment_corner_batch, min_light=min_light)
    compute_losses: Losses = functools.partial(compute_corner_losses, network)
    if is_refiner_only:
        if config.base is None or config.device != "cpu":
            raise InputError("--refiner-only needs --from, and runs only on --device cpu")
        base = CornerDetector(load_model(get_model_path(config.base)))
        augment = augment_refiner_batch
        compute_losses = functools.partial(compute_refiner_only_losses, network, base)
    with tempfile.TemporaryDirectory() as temporary_directory:
        config, examples, held_out = _prepare_corner_data(config, Path(temporary_directory))
        _optimise(network, augment, compute_losses, _CORNERS_RATE, config, metadata)
        if config.base:
            _interpolate_weights(network, get_model_path(config.base), base_share)
            inherited = load_model(get_model_path(config.base)).metadata
            metadata["calibration"] = inherited.get("calibration", "{}")
        export_corners(network, examples, held_out, config.output, metadata)


def train_grid(config: DetectorTrainingConfig, name: str, min_light: float) -> None:
    """Train PencilNet, or the baseline `name`."""
    if not isinstance(config.data, SamplePool):
        config = replace(config, data=[_add_poses(each) for each in config.data])
    metadata = create_grid_metadata(config, name, min_light)
    network = _create_network(functools.partial(GridNetwork, name), config)
    augment = functools.partial(augment_grid_batch, min_light=min_light)
    compute_losses = functools.partial(compute_grid_losses, network)
    _optimise(network, augment, compute_losses, _GRID_RATE, config, metadata)
    export_grid(network, config.output, metadata)


def create_grid_metadata(
    config: DetectorTrainingConfig, name: str, min_light: float
) -> dict[str, str]:
    options = f" --min-light {min_light:g}" + f" --network {name}" * (name != "pencilnet")
    return {**config.create_metadata("pencilnet", options), "network": name}


def export_grid(network: GridNetwork, path: Path, metadata: Mapping[str, str]) -> None:
    example = np.random.default_rng(0).random((1, network.channels, HEIGHT, WIDTH), np.float32)
    export_model(
        network, {"images": example}, ["grid"], path, {**metadata, "filter": network.filter}
    )


def export_corners(
    network: CornerNetwork,
    examples: Sequence[LabelledSet],
    held_out: Sequence[LabelledImage],
    path: Path,
    metadata: Mapping[str, str],
) -> None:
    """Quantise with ranges from `examples`, and calibrate confidence on `held_out`, if any."""
    batches = SetBatches(examples, batch_size=16, is_letterboxed=False)
    inputs = [_make_model_inputs(*batches(np.random.default_rng(seed))) for seed in range(4)]
    free_axes = {"images": (0, 1, 2), "patches": (0,)}
    with tempfile.TemporaryDirectory() as temporary_directory:
        float_path = Path(temporary_directory, "float.onnx")
        export_model(network, inputs[0], ["found", "verdicts"], float_path, metadata, free_axes)
        if held_out:
            draft_path = Path(temporary_directory, "draft.onnx")
            quantise_model(float_path, draft_path, inputs)
            calibration = fit_calibration(CornerDetector(load_model(draft_path)), held_out)
            metadata = {**metadata, "calibration": json.dumps(calibration, default=to_builtins)}
            export_model(network, inputs[0], ["found", "verdicts"], float_path, metadata, free_axes)
        quantise_model(float_path, path, inputs)


def _optimise(
    network: nn.Module,
    augment: Augmentation,
    compute_losses: Losses,
    rate: float,
    config: DetectorTrainingConfig,
    metadata: dict[str, str],
) -> None:
    """Train `network`. With a sample pool, add the validation losses to `metadata`."""
    rate *= _FINE_TUNING_RATE_FACTOR if config.base else 1
    schedule = Schedule(config.steps, config.seed, config.device, rate, workers=config.workers)
    if isinstance(pool := config.data, SamplePool):
        pool.load()
        size = config.batch_size
        validation = [
            augment(*pool.draw_validation_batch(size))
            for _ in range(max(pool.validation_count // size, 1))
        ]
        history = train_captured(
            network, lambda: augment(*pool.draw_batch(size)), compute_losses, validation, schedule
        )
        metadata["validation_losses"] = json.dumps(history)
        return
    train_network(
        network,
        SetBatches(pool, config.batch_size, is_letterboxed=isinstance(network, GridNetwork)),
        lambda batch: compute_losses(*augment(*(each.to(config.device) for each in batch))),
        schedule,
        config.output.with_suffix(".checkpoint"),
        f"{metadata['command']} on {metadata['data']}",
    )


def _create_network[N: nn.Module](create: Callable[[], N], config: DetectorTrainingConfig) -> N:
    # Read every photo first, so that an unreadable one does not end a long run.
    for labelled_set in () if isinstance(config.data, SamplePool) else config.data:
        for image in labelled_set.images:
            if image.source == "photo":
                read_pixels(image)
    torch.manual_seed(config.seed)
    network = create()
    if config.base:
        load_weights(network, get_model_path(config.base))
    return network


def _interpolate_weights(network: CornerNetwork, base_path: Path, base_share: float) -> None:
    """Average with the weights before fine-tuning, against forgetting."""
    base = CornerNetwork()
    load_weights(base, base_path)
    for name, weights in network.state_dict().items():
        if weights.is_floating_point():
            weights.lerp_(base.state_dict()[name], base_share)


def _prepare_corner_data(
    config: DetectorTrainingConfig, directory: Path
) -> tuple[DetectorTrainingConfig, Sequence[LabelledSet], Sequence[LabelledImage]]:
    """Return the config to train with, the sets for quantisation, and images for calibration."""
    if isinstance(config.data, SamplePool):
        count = min(max(config.data.capacity // 20, 16), _MAX_CALIBRATION_IMAGES)
        images = generate_dataset(directory, count, config.seed + _CALIBRATION_SEED, HALL_SHARE)
        return config, [LabelledSet(images, "")], images * (count >= _MIN_CALIBRATION_IMAGES)
    sets = list(config.data)
    for labelled_set in sets:
        _require_corners(labelled_set)
    held_out: Sequence[LabelledImage] = ()
    count = min(len(sets[0].images) // 20, _MAX_CALIBRATION_IMAGES)
    if count >= _MIN_CALIBRATION_IMAGES:
        held_out = sets[0].images[-count:]
        sets[0] = replace(sets[0], images=sets[0].images[:-count])
    if config.base and all(image.source == "photo" for each in sets for image in each.images):
        count = min(2 * config.steps, _MAX_MIXED_IN_IMAGES)
        sets.append(LabelledSet(generate_dataset(directory, count, config.seed, HALL_SHARE), ""))
    return replace(config, data=sets), sets, held_out


def _require_corners(labelled_set: LabelledSet) -> None:
    gates = [gate for image in labelled_set.images for gate in image.gates if not gate.is_ignored]
    if not gates or any(gate.is_box for gate in gates):
        raise InputError(
            f"the set of {labelled_set.origin} has no corner labels, which `corners` needs; "
            "label four keypoints per gate"
        )


def _make_model_inputs(images: np.ndarray, gates: np.ndarray) -> dict[str, np.ndarray]:
    quads = gates[:, :2, :8].reshape(-1, 2, 4, 2).astype(float)
    patches = [
        Pyramid(image).sample_patches(each) for image, each in zip(images, quads, strict=True)
    ]
    return {
        "images": np.stack([standardise_image(image) for image in images]),
        "patches": pack_patches(np.concatenate(patches)),
    }


def _add_poses(labelled_set: LabelledSet) -> LabelledSet:
    """Return the set with a distance and a yaw for each gate."""
    images = [
        replace(image, gates=tuple(_add_pose(gate, image) for gate in image.gates))
        for image in labelled_set.images
    ]
    return replace(labelled_set, images=images)


def _add_pose(gate: GateLabel, image: LabelledImage) -> GateLabel:
    if gate.is_ignored or math.isfinite(gate.distance_m + gate.yaw_rad):
        return gate
    if image.camera is None or gate.is_box:
        raise InputError(
            f"{image.path.name} is labelled without a distance and a yaw, which PencilNet needs; "
            "label four corners and give --camera and --gate-size"
        )
    camera = image.camera.scale_to_size(*image.size_px or read_pixels(image).shape[1::-1])
    sigma_px = np.full(4, 0.05 * gate.side_px + 1)
    pose = locate(Detection(1.0, gate.corners_px, sigma_px, np.ones(4, bool)), camera, gate.size_m)
    if pose is None:
        return replace(gate, is_ignored=True)
    return replace(gate, distance_m=pose.distance_m, yaw_rad=pose.yaw_rad)
