"""The losses of `corners`. The refiner is trained on the finder's own proposals."""

import functools
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional

from holeshot.policies.gates.detectors.candidates import SAME_GATE_SIDES, get_cells
from holeshot.policies.gates.detectors.corners import MIN_REFINER_LOGIT
from holeshot.training.gates import batch_transforms as transforms
from holeshot.training.gates.batch_transforms import draw_uniform, get_patch_axes, measure_sides
from holeshot.training.gates.corner_network import CornerNetwork
from holeshot.training.gates.samples import COUNTED, IS_ROUND, PADDING, STATE

_WIDTH, _HEIGHT = 288, 224
_SIDE_RANGES_PX = {8: (0.0, 30.0), 16: (22.0, 72.0), 32: (54.0, 1e6)}  # by stride
_RANKED_CELLS = 32
_PROPOSALS, _REFINED_PROPOSALS, _JITTERED_LABELS = 6, 3, 2  # per image
_MATCH_SIDES = 0.45  # a quad this close to a gate is regressed onto it
_CORRECT_SIDES, _WRONG_SIDES = 0.08, 0.2  # corner errors at which the target score is 1 and 0


class PatchSampler(Protocol):
    def sample_patches(self, quads: Tensor) -> Tensor:
        """Return the refiner's input (n * k, 4, PATCH_PX, PATCH_PX) for quads (n, k, 4, 2)."""


def augment_corner_batch(images: Tensor, gates: Tensor, min_light: float) -> tuple[Tensor, Tensor]:
    is_scaled = draw_uniform(images) < 0.5
    log_zoom = draw_uniform(images, -0.1, 0.45)
    log_stretch = 0.08 * torch.randn_like(log_zoom)
    width = (_WIDTH * (-(log_zoom + log_stretch) * is_scaled).exp()).clamp(max=images.shape[2])
    height = (_HEIGHT * (-(log_zoom - log_stretch) * is_scaled).exp()).clamp(max=images.shape[1])
    content = torch.stack([torch.full_like(width, _WIDTH), torch.full_like(width, _HEIGHT)], 1)
    window = torch.stack([width, height], 1)
    images, gates = transforms.crop_samples(images, gates, (_WIDTH, _HEIGHT), window, content)
    return transforms.expose_images(images, min_light, draw_uniform(images, 0.4, 1.3)), gates


def compute_corner_losses(
    network: CornerNetwork, images: Tensor, gates: Tensor
) -> dict[str, Tensor]:
    """Take a batch from `augment_corner_batch`."""
    size_px = _WIDTH, _HEIGHT
    cell_table = _get_cell_table(images.device)
    outputs = network.finder(transforms.standardise_images(images)).float()
    logits = outputs[:, 0]
    offsets = outputs[:, 1:].transpose(1, 2).unflatten(2, (4, 2))
    quads = cell_table[:, None, :2] + cell_table[:, None, 2:3] * offsets
    proposals = _propose_quads(logits.detach(), quads.detach())
    sampler = transforms.PyramidBatch(images)
    return {
        **_compute_finder_losses(logits, quads, *_unpack_labels(gates, size_px)),
        **compute_refiner_losses(network, sampler, proposals, gates, size_px, _JITTERED_LABELS),
    }


def compute_refiner_losses(
    network: CornerNetwork,
    sampler: PatchSampler,
    proposals: Tensor,
    gates: Tensor,
    size_px: tuple[int, int],
    jittered_count: int,
) -> dict[str, Tensor]:
    """Run the refiner on `proposals` (n, k, 4, 2) and on `jittered_count` labels per image."""
    corners, is_labelled, is_counted = _unpack_labels(gates, size_px)
    with torch.no_grad():
        quads = _refine_some(network, sampler, proposals)
        jittered = _jitter_labels(corners, is_counted, quads[:, :jittered_count])
        quads = torch.cat([quads, jittered], 1)
        is_rotated = (draw_uniform(quads) < 0.1).view(-1, 1, 1, 1)
        quads = torch.where(is_rotated, quads.roll(1, 2), quads)
        patches = sampler.sample_patches(quads)
    outputs = network.refiner(patches).unflatten(0, (len(quads), -1))
    is_round = gates[..., IS_ROUND] > 0
    return _score_refiner_outputs(outputs, quads, corners, is_labelled, is_counted, is_round)


def _unpack_labels(gates: Tensor, size_px: tuple[int, int]) -> tuple[Tensor, Tensor, Tensor]:
    """Return the corners, which rows are gates, and which of those must be detected."""
    corners = gates[..., :8].unflatten(2, (4, 2))
    x, y = corners.unbind(3)
    inside_count = ((x >= 0) & (x < size_px[0]) & (y >= 0) & (y < size_px[1])).sum(2)
    is_counted = (gates[..., STATE] == COUNTED) & (inside_count >= 2)
    return corners, gates[..., STATE] != PADDING, is_counted


@functools.cache
def _get_cell_table(device: torch.device) -> Tensor:
    """Return each finder cell's x, y and stride, and the range of gate sides that it detects."""
    rows = [(*cell, *_SIDE_RANGES_PX[cell[2]]) for cell in get_cells(_WIDTH, _HEIGHT).tolist()]
    return torch.tensor(rows, device=device)


def _get_rotations(quads: Tensor) -> Tensor:
    """Return the four clockwise numberings (..., 4, 4, 2) of quads (..., 4, 2)."""
    return torch.stack([quads.roll(shift, -2) for shift in range(4)], -3)


def _measure_errors(first: Tensor, second: Tensor) -> Tensor:
    """Return the distance between corresponding corners, with a finite gradient at 0."""
    x, y = (first - second).unbind(-1)
    return (x * x + y * y + 1e-8).sqrt()


def _select_rows(values: Tensor, indices: Tensor) -> Tensor:
    """Index the second axis of `values` (n, m, ...) with `indices` (n, k)."""
    rows = indices.view(*indices.shape, *[1] * (values.ndim - 2))
    return values.gather(1, rows.expand(-1, -1, *values.shape[2:]))


def _move_quads(quads: Tensor, outputs: Tensor) -> Tensor:
    shifts = outputs[..., 1:9].unflatten(-1, (4, 2, 1))
    return quads + (shifts * get_patch_axes(quads)[..., None, :, :]).sum(-2)


def _compute_finder_losses(
    logits: Tensor, quads: Tensor, corners: Tensor, is_labelled: Tensor, is_counted: Tensor
) -> dict[str, Tensor]:
    """Cells next to a gate's centre are positive; those slightly further have a low weight."""
    cell_x, cell_y, stride, min_side, max_side = _get_cell_table(logits.device).unbind(1)
    x, y = corners.mean(2)[..., None].unbind(2)
    side = measure_sides(corners)[..., None]
    overhang = (-x).maximum(x - _WIDTH).maximum(-y).maximum(y - _HEIGHT)
    is_present = is_labelled[..., None] & (overhang < 0.6 * side)
    across = x.clamp(min=0).minimum(_WIDTH - stride / 2) - cell_x
    distance = across.hypot(y.clamp(min=0).minimum(_HEIGHT - stride / 2) - cell_y) / stride
    is_near = (distance < (0.3 * side / stride).clamp(min=1.2)) & is_present
    is_tolerated = (is_near & (side > 0.7 * min_side) & (side < 1.4 * max_side)).any(1)
    is_owner = is_present & is_counted[..., None] & (side > min_side) & (side < max_side)
    heat, owners = ((1 - distance / 2) * (is_owner & (distance < 0.92))).max(1)
    is_positive = heat > 0
    count = is_positive.sum().clamp(min=16)
    weights = (logits.detach().sigmoid() - heat).abs() * (1 - 0.9 * (is_tolerated & ~is_positive))
    entropy = functional.binary_cross_entropy_with_logits(logits, heat, weights, reduction="sum")
    heat, positives = heat.topk(64, sorted=False)
    expected = _select_rows(corners, owners.gather(1, positives))
    errors = _measure_errors(_select_rows(quads, positives)[:, :, None], _get_rotations(expected))
    scale = measure_sides(expected).maximum(1.5 * stride[positives])
    quad_loss = (errors.mean(3).amin(2) / scale * (heat > 0)).sum()
    return {"find": entropy / count, "quad": 5 * quad_loss / count}


def _propose_quads(logits: Tensor, quads: Tensor) -> Tensor:
    """Return the best quads after non-maximum suppression."""
    scores, ranked = logits.topk(_RANKED_CELLS)
    quads = _select_rows(quads, ranked)
    sides = measure_sides(quads)
    gaps = _measure_errors(quads[:, :, None], quads[:, None]).mean(3)
    is_duplicate = (
        (gaps < SAME_GATE_SIDES * sides[:, None].minimum(sides[..., None])).triu(1).any(1)
    )
    return _select_rows(quads, (scores - 100 * is_duplicate).topk(_PROPOSALS).indices)


def _refine_some(network: CornerNetwork, sampler: PatchSampler, quads: Tensor) -> Tensor:
    """Refine half of the quads, so that false ones that fit some edges are also seen."""
    quads = _select_rows(quads, torch.rand_like(quads[..., 0, 0]).argsort(1))
    chosen = quads[:, :_REFINED_PROPOSALS]
    outputs = network.refiner(sampler.sample_patches(chosen)).unflatten(0, (len(quads), -1))
    is_likely = outputs[..., :1, None] > MIN_REFINER_LOGIT
    refined = torch.where(is_likely, _move_quads(chosen, outputs), chosen)
    return torch.cat([refined, quads[:, _REFINED_PROPOSALS:]], 1)


def _jitter_labels(corners: Tensor, is_counted: Tensor, fallbacks: Tensor) -> Tensor:
    """Perturb random labels by 1% to 12% of a side. Images with too few use `fallbacks`."""
    keys, chosen = (is_counted + 0.9 * torch.rand_like(corners[..., 0, 0])).topk(fallbacks.shape[1])
    quads = _select_rows(corners, chosen)
    quads = torch.where(keys[..., None, None] >= 1, quads, fallbacks)
    per_quad = quads[..., :1, :1]
    shifts = 0.7 * (torch.randn_like(quads) + torch.randn_like(quads[..., :1, :]))
    noise = (shifts[..., None] * get_patch_axes(quads)[..., None, :, :]).sum(-2)
    noise += (quads - quads.mean(2, keepdim=True)) * 1.5 * torch.randn_like(per_quad)
    return quads + 0.01 * (2.5 * torch.rand_like(per_quad)).exp() * noise


def _score_refiner_outputs(
    outputs: Tensor,
    quads: Tensor,
    corners: Tensor,
    is_labelled: Tensor,
    is_counted: Tensor,
    is_round: Tensor,
) -> dict[str, Tensor]:
    sides = measure_sides(quads)
    candidates = _get_rotations(corners)
    gaps = _measure_errors(quads[:, :, None, None], candidates[:, None]).mean(4)
    gaps, nearest = (gaps + 1e6 * ~is_labelled[:, None, :, None]).flatten(2).min(2)
    expected = _select_rows(candidates.flatten(1, 2), nearest)
    gate_index = nearest // 4
    is_round = is_round.gather(1, gate_index)[..., None, None]
    expected = torch.where(is_round, _align_ring_labels(expected, quads), expected)
    is_matched = gaps < _MATCH_SIDES * sides
    is_judged = ~is_matched | is_counted.gather(1, gate_index)
    errors = _measure_errors(_move_quads(quads, outputs), expected) / sides[..., None]
    log_spreads = outputs[..., 9:].clamp(-6, 0)
    # A planar Laplace likelihood, weighted so that difficult gates keep a gradient.
    losses = (errors / log_spreads.exp() + 2 * log_spreads + 12) * (log_spreads.detach() / 2).exp()
    scores = (_WRONG_SIDES - errors.detach().mean(2)) / (_WRONG_SIDES - _CORRECT_SIDES)
    entropy = functional.binary_cross_entropy_with_logits(
        outputs[..., 0], scores.clamp(0, 1) * is_matched, is_judged.float()
    )
    refine_loss = (losses.mean(2) * is_matched).sum() / is_matched.sum().clamp(min=1)
    return {"judge": 3 * entropy, "refine": refine_loss}


def _align_ring_labels(labels: Tensor, quads: Tensor) -> Tensor:
    """Rotate each ring's label to match its quad, as a patch does not show which way is up."""
    centres = labels.mean(-2, keepdim=True)
    spokes = labels - centres
    quarter_turned = spokes.roll(1, -2)
    targets = quads - centres
    sine, cosine = (
        (each * targets).sum((-2, -1), keepdim=True) for each in (quarter_turned, spokes)
    )
    angle = sine.atan2(cosine)
    return centres + angle.cos() * spokes + angle.sin() * quarter_turned
