"""DAgger training of `sticks`: rounds of collecting rollouts and training on them."""

import functools
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from joblib import Parallel, delayed

from holeshot.policies.sticks.policy import FORMAT, INPUTS, OUTPUTS
from holeshot.training.export import export_model
from holeshot.training.progress import report_progress
from holeshot.training.sticks.output_directory import claim_directory, write_atomically
from holeshot.training.sticks.replay_buffer import ReplayBuffer
from holeshot.training.sticks.rollouts import collect_rollouts
from holeshot.training.sticks.student import Student
from holeshot.training.trainer import Schedule, find_device, get_rate_factor, train_network

_SHARD_SIZE = 2500  # samples; the most that an interruption can lose
_MAX_SAMPLE_COUNT = 200_000  # 2.3 GB
_WARMUP_STEPS = 30  # each round has a new optimiser


@dataclass(frozen=True, slots=True)
class DaggerConfig:
    rounds: int = 8
    frames: int = 25_000  # flown in each round
    steps: int = 1200  # trained in each round
    seed: int = 0

    @property
    def command(self) -> str:
        return (
            f"holeshot train sticks --rounds {self.rounds} --frames {self.frames} "
            f"--steps {self.steps} --seed {self.seed}"
        )


def run_dagger(
    config: DaggerConfig,
    output_path: Path,
    work_directory: Path,
    device: str = "cpu",
    jobs: int = 1,
) -> None:
    """Train to `output_path`. Shards and checkpoints in `work_directory` allow resuming."""
    find_device(device)
    claim_directory(work_directory, {"command": config.command})
    torch.manual_seed(config.seed)
    network = Student()
    replay_buffer = ReplayBuffer(min(config.rounds * config.frames, _MAX_SAMPLE_COUNT))
    student = None
    for round_number in range(1, config.rounds + 1):
        print(f"round {round_number} of {config.rounds}", file=sys.stderr)
        for samples in _collect_round(config, round_number, student, work_directory, jobs):
            replay_buffer.add(samples)
        shape = functools.partial(_get_learning_rate_scale, config, round_number)
        schedule = Schedule(config.steps, config.seed * 1000 + round_number, device, shape=shape)
        train_network(
            network,
            replay_buffer.sample_batch,
            network.compute_losses,
            schedule,
            work_directory / f"round-{round_number}.pt",
        )
        student = (
            output_path
            if round_number == config.rounds
            else work_directory / f"round-{round_number}.onnx"
        )
        views, velocities, *_ = replay_buffer.sample_batch(np.random.default_rng(0))
        examples = dict(zip(INPUTS, (views[-1:], velocities[-1:, 0]), strict=True))
        metadata = {"holeshot.policy": "sticks", "holeshot.format": str(FORMAT)}
        export_model(network, examples, OUTPUTS, student, {**metadata, "command": config.command})


def _collect_round(
    config: DaggerConfig, round_number: int, student: Path | None, work_directory: Path, jobs: int
) -> Iterator[np.ndarray]:
    starts = range(0, config.frames, _SHARD_SIZE)
    shards = Parallel(jobs, return_as="generator")(
        delayed(_collect_shard)(
            work_directory / f"round-{round_number}-{start}.npy",
            student,
            (config.seed, round_number, start),
            min(_SHARD_SIZE, config.frames - start),
        )
        for start in starts
    )
    with report_progress("flying", config.frames) as advance:
        for path in shards:
            samples = np.load(path)
            advance(len(samples))
            yield samples


def _collect_shard(path: Path, student: Path | None, seed: tuple[int, ...], count: int) -> Path:
    if not path.exists():
        samples = collect_rollouts(student, seed, count)
        with write_atomically(path) as file:
            np.save(file, samples)
    return path


def _get_learning_rate_scale(
    config: DaggerConfig, round_number: int, fraction_done: float
) -> float:
    warmup_scale = min((fraction_done * config.steps + 1) / _WARMUP_STEPS, 1.0)
    return warmup_scale * get_rate_factor((round_number - 1 + fraction_done) / config.rounds)
