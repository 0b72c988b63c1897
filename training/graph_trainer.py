"""Training on data in device memory, with the whole step captured as a CUDA graph.

A small network's step is dominated by kernel launches, which replaying a graph removes.
"""

import math
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor, nn

from holeshot.protocol import HoleshotError
from holeshot.training.optimisers import create_muon
from holeshot.training.progress import report_progress
from holeshot.training.trainer import Schedule, find_device

_WARMUP_STEPS = 3
_VALIDATION_COUNT = 8
_SYNCHRONISATION_STEPS = 50


def train_captured(
    network: nn.Module,
    draw_batch: Callable[[], Sequence[Tensor]],
    compute_losses: Callable[..., Mapping[str, Tensor]],
    validation_batches: Sequence[Sequence[Tensor]],
    schedule: Schedule,
) -> list[float]:
    """Minimise the sum of `compute_losses(*draw_batch())`, without checkpoints.

    Both functions must use static shapes and never read a value back from the device. `network`
    ends on the CPU, in eval mode. Returns the validation loss after each eighth of the steps.
    """
    device = find_device(schedule.device)
    is_cuda = device.type == "cuda"
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.benchmark = True
    network.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    rate = torch.zeros((), device=device)
    optimisers = create_muon(network, rate)

    def compute_total(batch: Sequence[Tensor]) -> Tensor:
        with torch.autocast(device.type, torch.bfloat16, is_cuda, cache_enabled=False):
            return torch.stack(list(compute_losses(*batch).values())).sum()

    def take_step() -> None:
        for optimiser in optimisers:
            optimiser.zero_grad()
        compute_total(draw_batch()).backward()
        for optimiser in optimisers:
            optimiser.step()

    run_step = _capture_graph(take_step, device) if is_cuda else take_step
    history: list[float] = []
    with report_progress("training", schedule.steps) as advance:
        for step in range(schedule.steps):
            rate.fill_(schedule.rate * schedule.shape(step / schedule.steps))
            run_step()
            if is_cuda and step % _SYNCHRONISATION_STEPS == 0:
                torch.cuda.synchronize(device)
            if (step + 1) * _VALIDATION_COUNT >= (len(history) + 1) * schedule.steps:
                network.eval()
                with torch.no_grad():
                    total = sum(compute_total(batch).item() for batch in validation_batches)
                network.train()
                if not math.isfinite(total):
                    raise HoleshotError(f"the validation loss is not finite at step {step}")
                history.append(round(total / len(validation_batches), 3))
            advance(note=f"validation loss {history[-1]}" if history else "")
    network.to("cpu").eval()
    return history


def _capture_graph(take_step: Callable[[], None], device: torch.device) -> Callable[[], None]:
    with torch.cuda.device(device):
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(_WARMUP_STEPS):
                take_step()
        torch.cuda.current_stream().wait_stream(stream)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream):
            take_step()
    return graph.replay
