"""PencilNet, and the networks that its paper compares it with, all with its 3x4 output."""

import functools
from collections.abc import Callable
from itertools import pairwise

import torch
from torch import nn

from holeshot.policies.gates.detectors.pencilnet import COLUMNS, HEIGHT, ROWS, WIDTH

HINT_PX = 16
HINT_SHAPE = HEIGHT // HINT_PX, WIDTH // HINT_PX
SplitLayers = tuple[list[nn.Module], list[nn.Module]]  # up to a stride of HINT_PX, and the rest


class GridNetwork(nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.filter, make = NETWORKS[name]
        self.channels = 3 if self.filter == "rgb" else 1
        early, late = make(self.channels)
        self.early = nn.Sequential(*early)
        self.late = nn.Sequential(*late, nn.Flatten())
        with torch.no_grad():
            middle = self.early.eval()(torch.zeros(1, self.channels, HEIGHT, WIDTH))
            width = self.late.eval()(middle).shape[1]
        self.hint_head = nn.Conv2d(middle.shape[1], 5, 1)
        self.head = nn.Linear(width, ROWS * COLUMNS * 5)
        self._gain = min(1.0, 240 / width)  # so that one rate suits every network's dense layer
        for head in self.head, self.hint_head:
            nn.init.zeros_(head.weight)
            head.bias = nn.Parameter(torch.tensor([0.05, 0.5, 0.5, 0, 0] * (len(head.weight) // 5)))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self._compute_grid(self.early(images))

    def forward_with_hints(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Also return a finer grid from a middle layer: an auxiliary output for training."""
        middle = self.early(images)
        hints = self.hint_head(middle)[:, :, : HINT_SHAPE[0], : HINT_SHAPE[1]]
        return self._compute_grid(middle), hints.permute(0, 2, 3, 1).float()

    def _compute_grid(self, middle: torch.Tensor) -> torch.Tensor:
        features = self.late(middle)
        with torch.autocast(middle.device.type, enabled=False):
            return self.head(features.float() * self._gain).view(-1, ROWS, COLUMNS, 5)


def _make_gatenet(channels: int, width: int = 16) -> SplitLayers:
    """GateNet, which PencilNet shares. Pooling before the norm and ReLU saves 3/4 of their work."""
    early: list[nn.Module] = []
    for inputs, outputs in pairwise((channels, width, 2 * width, width, width)):
        convolution, norm = _make_normed_convolution(inputs, outputs, 3)
        early += [convolution, nn.MaxPool2d(2), norm, nn.ReLU(inplace=True)]
    early += [*_make_normed_convolution(width, width, 3), nn.ReLU()]
    return early, [nn.MaxPool2d(2), *_make_normed_convolution(width, width, 3), nn.ReLU()]


def _make_dronet(channels: int, width: int) -> SplitLayers:
    """ResNet-8, as in DroNet (Loquercio and others, 2018)."""
    *blocks, last = (_DroNetBlock(a, b) for a, b in pairwise((width, width, 2 * width, 4 * width)))
    stem = [nn.Conv2d(channels, width, 5, 2, 2), nn.MaxPool2d(3, 2)]
    return [*stem, *blocks, nn.BatchNorm2d(2 * width)], [last, nn.BatchNorm2d(4 * width), nn.ReLU()]


def _make_adrnet(channels: int) -> SplitLayers:
    """AlexNet's five convolutions, on which ADRNet is built."""
    return [
        *(*_make_normed_convolution(channels, 96, 11, stride=4), nn.MaxPool2d(3, 2), nn.ReLU()),
        *(*_make_normed_convolution(96, 256, 5, groups=2), nn.MaxPool2d(3, 2, 1), nn.ReLU()),
    ], [
        *(*_make_normed_convolution(256, 384, 3), nn.ReLU()),
        *(*_make_normed_convolution(384, 384, 3, groups=2), nn.ReLU()),
        *(*_make_normed_convolution(384, 256, 3, groups=2), nn.MaxPool2d(3, 2), nn.ReLU()),
    ]


class _DroNetBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.long = nn.Sequential(
            *(
                nn.BatchNorm2d(inputs),
                nn.ReLU(),
                *_make_normed_convolution(inputs, outputs, 3, stride=2),
            ),
            *(nn.ReLU(), nn.Conv2d(outputs, outputs, 3, 1, 1)),
        )
        self.short = nn.Conv2d(inputs, outputs, 1, 2)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return self.long(features) + self.short(features)


def _make_normed_convolution(
    inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1
) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return [convolution, nn.BatchNorm2d(outputs)]


NetworkSpec = tuple[str, Callable[[int], SplitLayers]]  # the input filter, and the layers
BASELINES: dict[str, NetworkSpec] = {
    "adrnet": ("rgb", _make_adrnet),
    "dronet-1.0": ("rgb", functools.partial(_make_dronet, width=32)),
    "dronet-0.5": ("rgb", functools.partial(_make_dronet, width=16)),
    "gatenet": ("rgb", _make_gatenet),
    "sobel": ("sobel", _make_gatenet),
    "canny": ("canny", _make_gatenet),
}
NETWORKS: dict[str, NetworkSpec] = {
    "pencilnet": ("pencil", _make_gatenet),
    **{
        f"pencilnet-x{factor}": ("pencil", functools.partial(_make_gatenet, width=16 * factor))
        for factor in (2, 3, 4)
    },
    **BASELINES,
}
