"""Optimisers. A small convolutional network learns in far fewer steps with Muon than with Adam."""

from collections.abc import Iterable

import torch
from torch import nn


def create_adam(network: nn.Module, rate: float) -> list[torch.optim.Optimizer]:
    return [torch.optim.Adam(network.parameters(), rate, fused=True)]


def create_muon(network: nn.Module, rate: float | torch.Tensor) -> list[torch.optim.Optimizer]:
    """Muon for hidden layers; Adam for biases, norms and any layer with `head` in its name."""
    hidden: list[nn.Parameter] = []
    others: list[nn.Parameter] = []
    for name, weights in network.named_parameters():
        (hidden if weights.ndim > 1 and "head" not in name else others).append(weights)
    is_capturable = isinstance(rate, torch.Tensor) and rate.is_cuda
    return [
        _Muon(hidden, rate),
        torch.optim.Adam(others, rate, betas=(0.9, 0.99), fused=True, capturable=is_capturable),
    ]


class _Muon(torch.optim.Optimizer):
    """Orthogonalised momentum (Jordan and others, 2024). torch's rejects convolutions."""

    def __init__(self, weights: Iterable[nn.Parameter], rate: float | torch.Tensor) -> None:
        super().__init__(weights, {"lr": rate})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        rate = self.param_groups[0]["lr"]
        decay = 1 - 0.05 * rate
        for weights in self.param_groups[0]["params"]:
            if weights.grad is None:
                continue
            gradient = weights.grad.flatten(1)
            momentum = self.state[weights].setdefault("momentum", torch.zeros_like(gradient))
            update = _orthogonalise(gradient.lerp(momentum.lerp_(gradient, 0.1), 0.9))
            size = 0.2 * max(update.shape) ** 0.5  # matches Adam's update norm
            weights.mul_(decay).sub_(update.view(weights.shape) * rate, alpha=size)


def _orthogonalise(matrix: torch.Tensor) -> torch.Tensor:
    """Run five Newton-Schulz iterations, which bring every singular value close to 1."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalise(matrix.T).T.contiguous()
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = matrix @ matrix.T
        polynomial = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrix = torch.addmm(matrix, polynomial, matrix, beta=3.4445)
    return matrix
