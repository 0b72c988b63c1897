"""The paper's network and its two baselines, each from one RGB image to a control."""

import itertools
from collections.abc import Callable

import torch
from torch import Tensor, nn

from holeshot.protocol import InputError
from holeshot.protocol.messages import CONTROL_LIMITS, ControlKind

_DROPOUT = 0.5
# The control per unit of the head's output, which gives the four values similar weight in the loss.
_RATES_SCALE = (0.25, 4.0, 4.0, 4.0)
Scale = Callable[[int], int]
Layers = tuple[list[nn.Module], list[int], float]  # convolutions, dense widths, dropout


def _create_strided_layers(layers: list[tuple[int, int, int]], scale: Scale) -> list[nn.Module]:
    """Create layers from (filters, kernel, stride). Padding allows any image size."""
    modules: list[nn.Module] = []
    input_width = 3
    for filters, kernel, stride in layers:
        modules += [
            nn.Conv2d(input_width, input_width := scale(filters), kernel, stride, kernel // 2),
            nn.ReLU(),
        ]
    return modules


def _create_paper_layers(scale: Scale, stride: int) -> Layers:
    """Five strided convolutions and three dense layers. The text gives no sizes; these are ours."""
    layers = [(32, 5, stride), (48, 3, 2), (64, 3, 2), (96, 3, 2), (128, 3, 2)]
    return _create_strided_layers(layers, scale), [512, 256], _DROPOUT


def _create_nvidia_layers(scale: Scale, stride: int) -> Layers:
    """Bojarski and others, 2016."""
    layers = [(24, 5, stride), (36, 5, 2), (48, 5, 2), (64, 3, 1), (64, 3, 1)]
    return _create_strided_layers(layers, scale), [100, 50, 10], 0.0


def _create_mav_layers(scale: Scale, stride: int) -> Layers:
    """Smolyanskiy and others, 2017: ResNet-18 with shifted ReLUs and no batch norm."""
    widths = [scale(filters) for filters in (64, 64, 64, 128, 128, 256, 256, 512, 512)]
    stem = [nn.Conv2d(3, widths[0], 7, stride, 3), _ShiftedRelu(), nn.MaxPool2d(3, 2, 1)]
    blocks = [
        _ShiftedResidualBlock(input_width, output_width)
        for input_width, output_width in itertools.pairwise(widths)
    ]
    return [*stem, *blocks, nn.AdaptiveAvgPool2d(1)], [], 0.0


class _ShiftedRelu(nn.Module):
    def forward(self, features: Tensor) -> Tensor:
        return features.clamp(min=-1.0)


class _ShiftedResidualBlock(nn.Module):
    def __init__(self, input_width: int, output_width: int) -> None:
        super().__init__()
        stride = 1 if input_width == output_width else 2
        first = nn.Conv2d(input_width, output_width, 3, stride, 1)
        last = nn.Conv2d(output_width, output_width, 3, 1, 1)
        self.branch = nn.Sequential(first, _ShiftedRelu(), last)
        self.shortcut = (
            nn.Identity()
            if input_width == output_width
            else nn.Conv2d(input_width, output_width, 1, stride)
        )
        self.activation = _ShiftedRelu()

    def forward(self, features: Tensor) -> Tensor:
        return self.activation(self.branch(features) + self.shortcut(features))


NETWORKS = {
    "paper": _create_paper_layers,
    "nvidia": _create_nvidia_layers,
    "mav": _create_mav_layers,
}


class StickRegressor(nn.Module):
    """Takes uint8 (n, height, width, 3).

    `filters` scales the convolutions' widths, and `stride` is the first convolution's.
    """

    def __init__(
        self,
        kind: str,
        size_px: tuple[int, int],
        filters: float = 1.0,
        stride: int = 2,
        control_kind: ControlKind = "sticks",
    ) -> None:
        super().__init__()
        self._control_kind = control_kind
        convolutions, hidden, dropout = NETWORKS[require_network(kind)](
            lambda width: round(width * filters), stride
        )
        self.convolutions = nn.Sequential(*convolutions, nn.Flatten())
        input_width = self.convolutions(torch.zeros(1, 3, *size_px[::-1])).shape[1]
        dense: list[nn.Module] = []
        for output_width in hidden:
            dense += [
                nn.Linear(input_width, input_width := output_width),
                nn.ReLU(),
                nn.Dropout(dropout),
            ]
        self.dense = nn.Sequential(*dense)
        self.head = nn.Linear(input_width, 4)
        for layer, next_layer in itertools.pairwise([*convolutions, *dense]):
            if isinstance(next_layer, nn.ReLU):
                nn.init.kaiming_normal_(layer.get_parameter("weight"))
        nn.init.normal_(self.head.weight, std=0.01)

    def _regress(self, images: Tensor) -> Tensor:
        pixels = images.permute(0, 3, 1, 2).float().sub_(128).mul_(1 / 64)
        return self.head(self.dense(self.convolutions(pixels))).float()

    def forward(self, image: Tensor) -> Tensor:
        outputs = self._regress(image)
        if self._control_kind == "sticks":
            return outputs.clamp(-1, 1)
        low, high = map(outputs.new_tensor, CONTROL_LIMITS["rates"])
        return (outputs * outputs.new_tensor(_RATES_SCALE)).maximum(low).minimum(high)

    def compute_losses(self, batch: list[Tensor]) -> dict[str, Tensor]:
        images, targets = (part.to(self.head.weight.device) for part in batch)
        if self._control_kind == "rates":
            targets = targets / targets.new_tensor(_RATES_SCALE)
        return {"squared error": (self._regress(images) - targets).square().sum(1).mean()}


def require_network(kind: str) -> str:
    if kind not in NETWORKS:
        raise InputError(f"there is no network {kind!r}; choose from {', '.join(NETWORKS)}")
    return kind
