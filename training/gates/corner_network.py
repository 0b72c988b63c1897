"""The `corners` network: a finder that proposes quads, and a refiner that corrects them."""

from typing import Any

import torch
from torch import nn
from torch.nn import functional

from holeshot.policies.gates.detectors.patches import PATCH_PX

_SQUARE_STRIDES = (-1.5, -1.5, 1.5, -1.5, 1.5, 1.5, -1.5, 1.5)


class CornerNetwork(nn.Module):
    """Two independent networks in one file. Either may get an empty batch."""

    def __init__(self) -> None:
        super().__init__()
        self.finder = Finder()
        self.refiner = Refiner()

    def forward(
        self, images: torch.Tensor, patches: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return one image's cell outputs (cells, 9), and the refiner's outputs."""
        maps = self.finder.compute_maps(images)
        cell_outputs = torch.cat([level.permute(0, 2, 3, 1).reshape(-1, 9) for level in maps])
        return cell_outputs, self.refiner.apply_head(
            _apply_to_blocks(self.refiner.features, patches)
        )


class Finder(nn.Module):
    """Takes images from `standardise_image`. Their sides must be multiples of 16."""

    def __init__(self) -> None:
        super().__init__()
        self.fine = nn.Sequential(
            _make_layer(3, 32, 4, 4), _make_layer(32, 32, 3, 2), _make_layer(32, 32)
        )
        self.middle = nn.Sequential(_make_layer(32, 48, 3, 2), _make_layer(48, 48))
        self.middle_out = _make_layer(48, 48)
        self.coarse = nn.Sequential(
            _make_layer(48, 64, 3, 2), _make_layer(64, 64), _make_layer(64, 64)
        )
        self.context = _make_layer(48, 32, 1)
        self.fine_out = _make_layer(32, 32, 1)
        self.heads = nn.ModuleList(_make_quad_head(width) for width in (32, 48, 64))
        self.frame_head = nn.Conv2d(32, 1, 1)  # unused, but part of version 1 checkpoints

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        """Return the cell outputs (n, 9, cells)."""
        return torch.cat([level.flatten(2) for level in self.compute_maps(images)], dim=2)

    def compute_maps(self, images: torch.Tensor) -> list[torch.Tensor]:
        fine = _apply_to_blocks(self.fine, images)
        middle = self.middle(fine)
        coarse = self.coarse(middle)
        middle = self.middle_out(middle)
        fine = self.fine_out(fine + functional.interpolate(self.context(middle), scale_factor=2))
        levels = zip(self.heads, (fine, middle, coarse), strict=True)
        return [head(features) for head, features in levels]


class Refiner(nn.Module):
    """Outputs per patch: a logit, four corner shifts in sides, and their log spreads."""

    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(
            _make_layer(4, 16, 4, 2),
            _make_layer(16, 32, 3, 2),
            _make_layer(32, 32),
            _make_layer(32, 48, 3, 2),
            _make_layer(48, 48),
            nn.Flatten(),
            nn.Linear(48 * (PATCH_PX // 8) ** 2, 96, bias=False),
            nn.BatchNorm1d(96),
            nn.ReLU(inplace=True),
        )
        self.head = nn.Linear(96, 13)
        nn.init.zeros_(self.head.weight)
        self.head.bias.data = torch.tensor([0.0] * 9 + [-2.5] * 4)
        self.scale: torch.Tensor
        self.register_buffer("scale", torch.tensor([1.0] + [0.1] * 8 + [1.0] * 4))

    def forward(self, patches: torch.Tensor) -> torch.Tensor:
        return self.apply_head(self.features(patches))

    def apply_head(self, features: torch.Tensor) -> torch.Tensor:
        with torch.autocast(features.device.type, enabled=False):
            return self.head(features.float()) * self.scale


def _apply_to_blocks(layers: Any, blocks: torch.Tensor) -> torch.Tensor:
    """Apply `layers` to a padded image in blocks as large as the first layer's stride."""
    convolution = layers[0][0]
    rest = [*layers[0][1:], *layers[1:]]
    outputs = convolution.out_channels
    side = convolution.stride[0]
    span = convolution.kernel_size[0] // side
    weight = convolution.weight.reshape(outputs, -1, span, side, span, side)
    weight = weight.permute(0, 3, 5, 1, 2, 4).reshape(outputs, -1, span, span)
    features = functional.conv2d(blocks.permute(0, 3, 1, 2), weight)
    for layer in rest:
        features = layer(features)
    return features


def _make_layer(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    padding = (kernel - stride + 1) // 2
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def _make_quad_head(inputs: int) -> nn.Conv2d:
    head = nn.Conv2d(inputs, 9, 1)
    nn.init.normal_(head.weight, std=0.01)
    head.bias = nn.Parameter(torch.tensor([-4.0, *_SQUARE_STRIDES]))
    return head
