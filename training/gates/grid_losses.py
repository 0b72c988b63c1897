"""The losses of PencilNet and its baselines."""

import torch
from torch import Tensor
from torch.nn import functional

from holeshot.policies.gates.detectors.pencilnet import CELL_PX, HEIGHT, TYPICAL_SIZE_PX, WIDTH
from holeshot.training.gates import batch_transforms as transforms
from holeshot.training.gates.batch_transforms import draw_uniform
from holeshot.training.gates.grid_networks import HINT_PX, GridNetwork
from holeshot.training.gates.samples import COUNTED, PADDING, SIZE_PX, STATE, YAW_RAD

# Sides of the opening in the network's input. Smaller gates are optional, then background.
MIN_COUNTED_SIZE_PX, _MIN_LABELLED_SIZE_PX = 7.5, 5.0
_GATE_WEIGHT, _EMPTY_WEIGHT, _NEIGHBOUR_WEIGHT = 5.0, 1.5, 0.25  # of a cell's confidence


def augment_grid_batch(images: Tensor, gates: Tensor, min_light: float) -> tuple[Tensor, Tensor]:
    """Crop to 4:3, widescreen or square, and pad to the network's input as the detector does."""
    shape = draw_uniform(images)
    width = WIDTH - (WIDTH - HEIGHT) * (shape < 0.15).float()
    height = HEIGHT - (HEIGHT - WIDTH * 9 / 16) * (shape > 0.78).float()
    content = torch.stack([width, height], 1)
    log_zoom = draw_uniform(images, -0.5, 0.5).clamp(min=0)[:, None]
    log_zoom = log_zoom * (0.7 + 0.3 * torch.rand_like(content))
    window = content * (images.shape[2] / WIDTH) * (-log_zoom).exp()
    images, gates = transforms.crop_samples(images, gates, (WIDTH, HEIGHT), window, content)
    is_inside = ((gates[..., 8] - WIDTH / 2).abs() < width[:, None] / 2) & (
        (gates[..., 9] - HEIGHT / 2).abs() < height[:, None] / 2
    )
    gates[..., STATE] = gates[..., STATE].minimum(1 + is_inside.float())
    # Shrinking a frame averages its noise.
    return transforms.expose_images(images, min_light, draw_uniform(images, 0.2, 0.6)), gates


def compute_grid_losses(network: GridNetwork, images: Tensor, gates: Tensor) -> dict[str, Tensor]:
    """Take a batch from `augment_grid_batch`."""
    inputs = transforms.filter_images(images, network.filter) / 255
    grid, hints = network.forward_with_hints(inputs.contiguous(memory_format=torch.channels_last))
    losses = _compute_cell_losses(grid, gates, CELL_PX)
    hint_losses = torch.stack(list(_compute_cell_losses(hints, gates, HINT_PX).values()))
    return {**losses, "hint": 0.3 * hint_losses.sum()}


def _compute_cell_losses(outputs: Tensor, gates: Tensor, cell_px: int) -> dict[str, Tensor]:
    """A cell regresses the largest gate that is centred in it, or else one just outside it."""
    gates = gates[:, None, None]
    rows, columns = (torch.arange(count, device=gates.device) for count in outputs.shape[1:3])
    x = (gates[..., 8] + 0.5) / cell_px - columns[:, None]
    y = (gates[..., 9] + 0.5) / cell_px - rows[:, None, None]
    size_px = gates[..., SIZE_PX].clamp(1, 999)
    overhang = (x - 0.5).abs().maximum((y - 0.5).abs()) - 0.5
    is_labelled = (gates[..., STATE] != PADDING) & (size_px > _MIN_LABELLED_SIZE_PX)
    is_near = is_labelled & (overhang < (0.15 * size_px / cell_px).clamp(min=0.15))
    is_counted = (gates[..., STATE] == COUNTED) & (size_px > MIN_COUNTED_SIZE_PX)
    priority, chosen = (is_near * (size_px + 1000 * (is_counted & (overhang <= 0)))).max(3, True)
    poses = x, y, (TYPICAL_SIZE_PX / size_px).log(), gates[..., YAW_RAD]
    expected = torch.cat([each.expand_as(overhang).gather(3, chosen) for each in poses], 3)
    is_owner = (priority[..., 0] > 1000).float()
    is_empty = (priority[..., 0] == 0).float()
    is_neighbour = 1 - is_owner - is_empty
    weights = _GATE_WEIGHT * is_owner + _EMPTY_WEIGHT * is_empty + _NEIGHBOUR_WEIGHT * is_neighbour
    # A Huber loss, so that the pose of a gate that was not seen does not dominate.
    errors = functional.smooth_l1_loss(outputs[..., 1:], expected, reduction="none", beta=0.05)
    errors = (errors * (is_owner + 0.3 * is_neighbour)[..., None]).sum((1, 2)).mean(0)
    return {
        "find": (weights * (outputs[..., 0] - is_owner).square()).sum((1, 2)).mean(),
        "centre": 2.5 * (errors[0] + errors[1]),
        "distance": 2.5 * errors[2],
        "yaw": 0.8 * errors[3],
    }
