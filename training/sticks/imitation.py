"""The paper's training: L2 loss on the controls, with Adam."""

import functools
import itertools
import json
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from holeshot.policies.loader import CONTROL_KIND_KEY
from holeshot.protocol import InputError
from holeshot.training.export import export_model
from holeshot.training.optimisers import create_adam
from holeshot.training.sticks.dataset import BATCH_SIZE, StickDataset
from holeshot.training.sticks.paper_networks import StickRegressor, require_network
from holeshot.training.trainer import Schedule, train_network

VALIDATION_KEY = "validation_losses"  # in the model's metadata: a JSON list, the final loss last
_LEARNING_RATE = 1e-3
_VALIDATION_COUNT = 10
_DEFAULT_STRIDE = 2


@dataclass(frozen=True, slots=True)
class ImitationConfig:
    network: str = "paper"
    steps: int = 20_000
    filters: float = 1.0
    seed: int = 0
    stride: int = _DEFAULT_STRIDE
    batch_size: int = BATCH_SIZE

    def __post_init__(self) -> None:
        require_network(self.network)

    def get_command(self, dataset_name: str) -> str:
        """Return the command line, which also identifies the run in its checkpoint."""
        command = (
            f"holeshot train sticks {dataset_name} --network {self.network} --steps {self.steps} "
            f"--filters {self.filters:g} --seed {self.seed}"
        )
        if self.stride != _DEFAULT_STRIDE:
            command += f" --stride {self.stride}"
        if self.batch_size != BATCH_SIZE:
            command += f" --batch-size {self.batch_size}"
        return command


def train_imitation(
    dataset: StickDataset,
    config: ImitationConfig,
    output_path: Path,
    dataset_name: str,
    device: str = "cpu",
    workers: int = 0,
    validation: StickDataset | None = None,
) -> None:
    """Train and export. The checkpoint is kept beside `output_path` until that is written.

    The loss on `validation` is printed after each tenth of the steps.
    """
    if validation and validation.kind != dataset.kind:
        raise InputError(f"--validation holds {validation.kind}, but the data set {dataset.kind}")
    torch.manual_seed(config.seed)
    network = StickRegressor(
        config.network, dataset.size_px, config.filters, config.stride, dataset.kind
    )
    schedule = Schedule(
        config.steps, config.seed, device, _LEARNING_RATE, optimisers=create_adam, workers=workers
    )
    command = config.get_command(dataset_name)
    checkpoint = output_path.with_name(output_path.name + ".checkpoint")
    recipe = f"{command} on {len(dataset.samples)} samples"
    validation_losses: list[float] = []
    step_counter = itertools.count()

    def validate() -> None:
        if validation:
            validation_losses.append(round(compute_mean_loss(network, validation), 5))
            print(f"validation loss {validation_losses[-1]}", file=sys.stderr)

    def compute_losses(batch: list[torch.Tensor]) -> dict[str, torch.Tensor]:
        step = next(step_counter)
        if step and step % max(config.steps // _VALIDATION_COUNT, 1) == 0:
            validate()
        return network.compute_losses(batch)

    sample_batch = functools.partial(dataset.sample_batch, batch_size=config.batch_size)
    train_network(network, sample_batch, compute_losses, schedule, checkpoint, recipe)
    validate()
    metadata = {"command": command, CONTROL_KIND_KEY: dataset.kind}
    if validation:
        metadata[VALIDATION_KEY] = json.dumps(validation_losses)
    images, _ = dataset.sample_batch(np.random.default_rng(0), 1)
    export_model(network, {"image": images}, [dataset.kind], output_path, metadata)
    checkpoint.unlink()


def compute_mean_loss(network: StickRegressor, dataset: StickDataset) -> float:
    """Return the squared error on `dataset`, without dropout."""
    was_training = network.training
    network.eval()
    total = 0.0
    # Weights that autocast caches without gradients would be reused by the next training step.
    with torch.no_grad(), torch.autocast(network.head.weight.device.type, enabled=False):
        for samples in itertools.batched(dataset.samples, BATCH_SIZE, strict=False):
            batch = [torch.from_numpy(array) for array in dataset.stack_samples(samples)]
            total += len(samples) * sum(
                loss.item() for loss in network.compute_losses(batch).values()
            )
    network.train(was_training)
    return total / len(dataset.samples)
