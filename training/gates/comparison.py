"""PencilNet's Tables I and II: every network gets the same images and sample count."""

import itertools
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from holeshot.policies.gates.detectors import Detector, load_detector
from holeshot.policies.gates.detectors.loader import get_model_path
from holeshot.policies.inference.onnx_model import load_model
from holeshot.protocol import InputError
from holeshot.simulators.builtin.render import expose
from holeshot.training.gates import BATCH_SIZES, COMPARISON_IMAGES, COMPARISON_STEPS, HALL_SHARE
from holeshot.training.gates.augmentation import add_motion_blur
from holeshot.training.gates.corner_network import CornerNetwork
from holeshot.training.gates.datasets import LabelledSet, read_pixels
from holeshot.training.gates.generate import generate_dataset
from holeshot.training.gates.grid_networks import BASELINES, NETWORKS, GridNetwork
from holeshot.training.gates.labels import LabelledImage
from holeshot.training.gates.sample_pool import SamplePool
from holeshot.training.gates.scoring import DetectionMetrics, MatchCriteria, Scores
from holeshot.training.gates.train import (
    DetectorTrainingConfig,
    create_grid_metadata,
    train_corners,
    train_grid,
)
from holeshot.training.progress import report_progress

DEFAULT_NAMES = (*BASELINES, "pencilnet")
SIMULATED = "simulated"  # the name of the built-in test set
LIGHTS = (1.0, 0.4, 0.2, 0.1)
MIN_TRAINING_LIGHT = 0.6  # the paper tests light levels below those of training
_BLUR_WIDTHS = 0.025  # the streak's length, in image widths
_SIMULATED_CRITERIA = MatchCriteria("centre", (1.0, 7.0))
_TEST_SEED = 1_000_000

Condition = tuple[float, bool]  # the light level, and whether the image is blurred


@dataclass(frozen=True, slots=True)
class ComparisonConfig:
    directory: Path
    names: Sequence[str]
    jobs: int = 1
    images: int = COMPARISON_IMAGES
    steps: int = COMPARISON_STEPS
    batch_size: int = BATCH_SIZES["pencilnet"]
    hall_share: float = HALL_SHARE
    seed: int = 0
    device: str = "cpu"


@dataclass(frozen=True, slots=True)
class ComparisonResult:
    name: str
    weight_count: int
    time_ms: float  # the median processor time of one detection
    scores: dict[str, dict[Condition, Scores]]  # by test set


def train_networks(config: ComparisonConfig) -> dict[str, Path]:
    """Return each network's model, reusing finished ones in `config.directory`."""
    known = (*NETWORKS, "corners")
    if unknown := [name for name in config.names if name not in known]:
        raise InputError(f"there is no network {unknown[0]}; use {', '.join(known)}")
    pool = SamplePool(config.images, config.seed, config.hall_share, config.device, config.jobs)
    return {name: _train_if_missing(name, pool, config) for name in config.names}


def train_missing_baselines(directory: Path, names: Sequence[str], jobs: int) -> dict[str, Path]:
    """Return the models in `directory`, training absent ones briefly, on race halls alone."""
    present = {name: path for name in names if (path := directory / f"{name}.onnx").exists()}
    absent = [name for name in names if name not in present]
    return present | train_networks(ComparisonConfig(directory, absent, jobs, hall_share=1.0))


def compare_detectors(
    config: ComparisonConfig,
    test_image_count: int,
    photo_sets: Mapping[str, LabelledSet],
    min_side_px: float,
) -> Iterator[ComparisonResult]:
    """Train and score each network, then score the shipped detectors."""
    models = train_networks(config)
    models |= {f"{name} (shipped)": get_model_path(name) for name in ("pencilnet", "corners")}
    simulated = generate_dataset(
        config.directory / "test", test_image_count, config.seed + _TEST_SEED, 1.0, config.jobs
    )[:test_image_count]
    photo_criteria = MatchCriteria("centre", (0.0, np.inf), min_side_px)
    test_sets = {SIMULATED: (simulated, _SIMULATED_CRITERIA)}
    test_sets |= {name: (list(each.images), photo_criteria) for name, each in photo_sets.items()}
    for title, path in models.items():
        detector = load_detector(path)
        scores = {
            name: _score_conditions(f"{title} on {name}", detector, images, criteria, config.seed)
            for name, (images, criteria) in test_sets.items()
        }
        time_ms = _measure_time_ms(detector, simulated)
        yield ComparisonResult(title, _count_weights(path), time_ms, scores)


def _train_if_missing(name: str, pool: SamplePool, config: ComparisonConfig) -> Path:
    path = config.directory / f"{name}.onnx"
    training = DetectorTrainingConfig(
        pool, path, config.steps, config.batch_size, config.seed, config.device
    )
    if path.exists():
        expected = create_grid_metadata(training, name, MIN_TRAINING_LIGHT)
        if name == "corners":
            expected = training.create_metadata(name)
        actual = load_model(path).metadata
        if any(actual.get(key) != expected[key] for key in ("command", "data")):
            raise InputError(
                f"{path} was trained on another budget ({actual.get('command')}); "
                "choose another directory"
            )
        return path
    print(f"training {name}", file=sys.stderr)
    if name == "corners":
        train_corners(training, MIN_TRAINING_LIGHT)
    else:
        train_grid(training, name, MIN_TRAINING_LIGHT)
    return path


def _score_conditions(
    title: str,
    detector: Detector,
    images: Sequence[LabelledImage],
    criteria: MatchCriteria,
    seed: int,
) -> dict[Condition, Scores]:
    """Score at each light level, sharp and blurred. Every detector gets the same noise."""
    metrics_by_condition = {
        (light, is_blurred): DetectionMetrics(detector, criteria)
        for is_blurred, light in itertools.product((False, True), LIGHTS)
    }
    rng = np.random.default_rng(seed)
    with report_progress(f"scoring {title}", len(images)) as advance:
        for labelled in images:
            sharp = read_pixels(labelled)
            blurred = add_motion_blur(sharp, rng, _BLUR_WIDTHS * sharp.shape[1])
            for (light, is_blurred), metrics in metrics_by_condition.items():
                image = blurred if is_blurred else sharp
                if light < 1 or labelled.source != "photo":
                    image = expose(image, light, rng)
                metrics.add(labelled, image)
            advance()
    return {condition: metrics.summarise() for condition, metrics in metrics_by_condition.items()}


def _count_weights(path: Path) -> int:
    metadata = load_model(path).metadata
    is_corners = metadata["holeshot.policy"] == "corners"
    network = CornerNetwork() if is_corners else GridNetwork(metadata.get("network", "pencilnet"))
    return sum(each.numel() for key, each in network.named_parameters() if "_head." not in key)


def _measure_time_ms(detector: Detector, images: Sequence[LabelledImage]) -> float:
    times_s = []
    for image in map(read_pixels, images[:100]):
        started_s = time.thread_time()
        detector.detect(image)
        times_s.append(time.thread_time() - started_s)
    return round(float(np.median(times_s)) * 1e3, 2)
