"""One training loop for every network: seeded, resumable, and safe to interrupt."""

import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from torch import nn

from holeshot.protocol import HoleshotError, InputError
from holeshot.training.optimisers import create_muon
from holeshot.training.progress import report_progress

CHECKPOINT_VERSION = 1
_SAVE_PERIOD_S = 30.0

BatchSampler = Callable[[np.random.Generator], Any]
LossFunction = Callable[[Any], Mapping[str, torch.Tensor]]


def get_rate_factor(progress: float) -> float:
    """Return the learning rate factor at `progress` from 0 to 1: warm up, hold, decay."""
    return min(0.05 + progress / 0.02, 1.0, 0.01 + (1 - progress) / 0.7)


@dataclass(frozen=True, slots=True)
class Schedule:
    steps: int
    seed: int = 0
    device: str = "cpu"
    rate: float = 3e-3
    shape: Callable[[float], float] = get_rate_factor
    optimisers: Callable[[nn.Module, float], list[torch.optim.Optimizer]] = create_muon
    workers: int = 0  # batch processes; `draw_batch` must then be picklable


def find_device(name: str) -> torch.device:
    try:
        device = torch.device(name)
        torch.zeros(1, device=device)
    except (RuntimeError, AssertionError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"torch cannot use the device {name!r} ({cause}); try cpu") from None
    return device


def train_network(
    network: nn.Module,
    draw_batch: BatchSampler,
    compute_losses: LossFunction,
    schedule: Schedule,
    checkpoint: Path,
    recipe: str = "",
) -> dict[str, float]:
    """Minimise the sum of `compute_losses(draw_batch(rng))`, and return each loss's recent mean.

    Seed torch before creating `network`; it ends on the CPU, in eval mode. A batch depends only on
    the seed and the step, and its arrays reach `compute_losses` as CPU tensors. Training resumes
    from `checkpoint` if that has the same schedule and `recipe`, which describes the data.
    """
    device = find_device(schedule.device)
    network.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    recipe = f"{recipe}, {schedule.steps} steps, seed {schedule.seed}"
    state = _TrainingState(network, schedule.optimisers(network, schedule.rate), checkpoint, recipe)
    batches = torch.utils.data.DataLoader(
        _BatchDataset(draw_batch, schedule.seed),
        batch_size=None,
        sampler=range(state.step, schedule.steps),
        num_workers=schedule.workers,
        worker_init_fn=_initialise_worker,
    )
    saved_s = time.monotonic()
    with (
        report_progress("training", schedule.steps, state.step) as advance,
        _defer_sigint() as stop,
    ):
        for batch in batches:
            torch.manual_seed(schedule.seed * 1_000_003 + state.step)
            with _create_autocast(device):
                losses = compute_losses(batch)
            state.apply_losses(losses, schedule.rate * schedule.shape(state.step / schedule.steps))
            advance(note=" ".join(f"{name} {mean:.3f}" for name, mean in state.means.items()))
            if stop.is_set() or time.monotonic() - saved_s > _SAVE_PERIOD_S:
                state.save()
                saved_s = time.monotonic()
            if stop.is_set():
                print(f"stopped at step {state.step}; the same command resumes", file=sys.stderr)
                raise KeyboardInterrupt
    state.save()
    network.to("cpu").eval()
    return state.means


class _TrainingState:
    """The state that a checkpoint stores."""

    def __init__(
        self, network: nn.Module, optimisers: list[torch.optim.Optimizer], path: Path, recipe: str
    ) -> None:
        self.step = 0
        self.means: dict[str, float] = {}
        self._network = network
        self._optimisers = optimisers
        self._path = path
        self._recipe = recipe
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists():
            self._resume()

    def apply_losses(self, losses: Mapping[str, torch.Tensor], rate: float) -> None:
        total = torch.stack([loss.float() for loss in losses.values()]).sum()
        if not total.isfinite():
            raise HoleshotError(f"the loss is not finite at step {self.step}; check the labels")
        total.backward()
        for optimiser in self._optimisers:
            for group in optimiser.param_groups:
                group["lr"] = rate
            optimiser.step()
            optimiser.zero_grad()
        self.step += 1
        for name, loss in losses.items():
            mean = self.means.get(name, 0.0)
            self.means[name] = mean + (loss.item() - mean) / min(self.step, 200)

    def save(self) -> None:
        state = {
            "version": CHECKPOINT_VERSION,
            "recipe": self._recipe,
            "step": self.step,
            "means": self.means,
            "network": self._network.state_dict(),
            "optimisers": [optimiser.state_dict() for optimiser in self._optimisers],
        }
        partial = self._path.with_name(self._path.name + ".partial")
        torch.save(state, partial)
        partial.replace(self._path)

    def _resume(self) -> None:
        try:
            state = torch.load(self._path, map_location="cpu", weights_only=True)
            version = state["version"]
        except RuntimeError, pickle.UnpicklingError, EOFError, LookupError, TypeError:
            raise InputError(f"{self._path} is not a holeshot checkpoint; move it away") from None
        if version > CHECKPOINT_VERSION:
            raise InputError(f"{self._path} is from a newer holeshot; upgrade to resume it")
        if state["recipe"] != self._recipe:
            raise InputError(
                f"{self._path} is from another run ({state['recipe']}), not this one "
                f"({self._recipe}); delete it or choose another output"
            )
        self._network.load_state_dict(state["network"])
        for optimiser, saved in zip(self._optimisers, state["optimisers"], strict=True):
            optimiser.load_state_dict(saved)
        self.step = state["step"]
        self.means = state["means"]
        print(f"resuming from step {self.step} of {self._path}", file=sys.stderr)


class _BatchDataset(torch.utils.data.Dataset):
    def __init__(self, draw_batch: BatchSampler, seed: int) -> None:
        self._draw_batch = draw_batch
        self._seed = seed

    def __getitem__(self, step: int) -> Any:
        return self._draw_batch(np.random.default_rng([self._seed, step]))


def _initialise_worker(_index: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    cv2.setNumThreads(1)


def _create_autocast(device: torch.device) -> torch.autocast:
    """Use bfloat16 unless it is emulated, which is many times slower than float32."""
    if device.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(device.type, torch.bfloat16, enabled=is_native)


@contextmanager
def _defer_sigint() -> Iterator[threading.Event]:
    """Defer SIGINT, which in the middle of a step would leave the weights partly updated."""
    stop = threading.Event()
    previous_handler = signal.signal(signal.SIGINT, lambda *_: stop.set())
    try:
        yield stop
    finally:
        signal.signal(signal.SIGINT, previous_handler)
