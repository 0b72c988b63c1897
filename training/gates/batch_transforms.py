"""Augmentation and preprocessing of whole batches in torch.

Shapes are static and nothing is read back to the host, so a CUDA graph can capture every function.
Images are float (n, channels, height, width), from 0 to 255.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from holeshot.policies.gates.detectors.patches import BLOCK_PX, OPENING_PX, PATCH_PX
from holeshot.training.gates.samples import POINTS, SAMPLE_HEIGHT, SAMPLE_WIDTH, SIZE_PX, YAW_RAD

MIN_LIGHT = 0.08
_PYRAMID_LEVELS = 5
_HYSTERESIS_STEPS = 6


def draw_uniform(like: Tensor, low: float = 0.0, high: float = 1.0) -> Tensor:
    """Return one random number per row of `like`."""
    return torch.empty(len(like), device=like.device).uniform_(low, high)


def crop_samples(
    images: Tensor, gates: Tensor, size_px: tuple[int, int], window_px: Tensor, content_px: Tensor
) -> tuple[Tensor, Tensor]:
    """Resample a random window of each uint8 sample (n, height, width, 3), mirroring half of them.

    The window of `window_px` (n, 2) is scaled to `content_px` (n, 2), centred in `size_px`, and
    padded with its edge pixels. Returns the images and the transformed gate tables.
    """
    is_mirrored = draw_uniform(images) < 0.5
    direction = 1 - 2 * is_mirrored.float()
    points = gates[..., POINTS].unflatten(2, (5, 2))
    coordinates = []
    transformed = []
    for axis, sample_px in enumerate((SAMPLE_WIDTH, SAMPLE_HEIGHT)):
        window = window_px[:, axis]
        centre = ((sample_px - window) * draw_uniform(images)).floor() + window / 2
        step = window / content_px[:, axis] * (1 if axis else direction)
        limit = (content_px[:, axis, None] - 1) / 2
        offsets = torch.arange(size_px[axis], device=images.device) - (size_px[axis] - 1) / 2
        source = centre[:, None] + step[:, None] * offsets.clamp(-limit, limit)
        coordinates.append(source * (2 / sample_px) - 1)
        offset = (points[..., axis] + 0.5 - centre[:, None, None]) / step[:, None, None]
        transformed.append(offset + (size_px[axis] - 1) / 2)
    grid = torch.stack(
        torch.broadcast_tensors(coordinates[0][:, None], coordinates[1][..., None]), 3
    )
    planes = images.permute(0, 3, 1, 2).float()
    cropped = functional.grid_sample(planes, grid, padding_mode="border", align_corners=False)
    points = torch.stack(transformed, 3)
    corners = points[:, :, :4]
    corners = torch.where(is_mirrored[:, None, None, None], corners.flip(2), corners)
    gates = gates.clone()
    gates[..., POINTS] = torch.cat([corners, points[:, :, 4:]], 2).flatten(2)
    scale = content_px / window_px
    gates[..., SIZE_PX] *= (scale[:, :1] * scale[:, 1:]).sqrt()
    gates[..., YAW_RAD] *= direction[:, None]
    return cropped, gates


def expose_images(images: Tensor, min_light: float, noise_scale: Tensor) -> Tensor:
    """Vary colour and light, and add the noise of `render.expose` times `noise_scale` (n,)."""
    is_dim = draw_uniform(images) < 0.35
    dim_light = min_light * (math.log(max(0.6 / min_light, 1)) * draw_uniform(images)).exp()
    light = torch.where(is_dim, dim_light, draw_uniform(images, max(min_light, 0.75), 1.15))
    has_noise = (is_dim & (draw_uniform(images) < 0.85)) | (draw_uniform(images) < 0.4)
    is_permuted = draw_uniform(images) < 0.15
    keys = torch.rand(len(images), 3, device=images.device) * is_permuted[:, None]
    order = (keys + 1e-4 * torch.arange(3, device=images.device)).argsort(1)
    gains = light[:, None] * (0.05 * torch.randn_like(keys)).exp()
    images = images.gather(1, order[..., None, None].expand_as(images)) * gains[..., None, None]
    sigma = (images + 16).sqrt_().mul_((0.5 * noise_scale * has_noise).view(-1, 1, 1, 1))
    return images.addcmul_(sigma, torch.randn_like(images)).round_().clamp_(0, 255)


def standardise_images(images: Tensor) -> Tensor:
    """The batched equivalent of the detector's finder input: (n, height / 4, width / 4, 48)."""
    values = images.flatten(1)[:, ::37]
    mean = values.mean(1, keepdim=True)
    spread = (values - mean).abs().mean(1) + 1
    centred = images - mean[..., None, None]
    scaled = centred / torch.add(spread.view(-1, 1, 1, 1), centred.abs(), alpha=0.2)
    blocks = scaled.unflatten(3, (-1, BLOCK_PX)).unflatten(2, (-1, BLOCK_PX))
    return blocks.permute(0, 2, 4, 3, 5, 1).flatten(3)


def measure_sides(quads: Tensor) -> Tensor:
    """Return the mean side of each quad (..., 4, 2), and at least 1."""
    return (quads - quads.roll(1, -2)).square().sum(-1).sqrt().mean(-1).clamp(min=1)


def get_patch_axes(quads: Tensor) -> Tensor:
    """Return the right and down axes (..., 2, 2) of each quad's patch, in pixels per side."""
    first, second, third, fourth = quads.unbind(-2)
    return torch.stack([second + third - first - fourth, third + fourth - first - second], -2) / 2


class PyramidBatch:
    """The batched equivalent of the detector's `Pyramid`, with all levels in one atlas."""

    def __init__(self, images: Tensor) -> None:
        self._height, self._width = images.shape[2:]
        self._atlas = functional.pad(images, (0, self._width // 2))
        top = 0
        for _ in range(1, _PYRAMID_LEVELS):
            images = functional.avg_pool2d(images, 2)
            height, width = images.shape[2:]
            self._atlas[:, :, top : top + height, self._width : self._width + width] = images
            top += height

    def sample_patches(self, quads: Tensor) -> Tensor:
        """Return the refiner's input (n * k, 4, PATCH_PX, PATCH_PX) for quads (n, k, 4, 2)."""
        level = (measure_sides(quads) / (0.9 * OPENING_PX)).log2().floor()
        scale = (-level.clamp(0, _PYRAMID_LEVELS - 1)).exp2()[..., None, None]
        quads = (quads + 0.5) * scale - 0.5
        steps = (
            torch.arange(PATCH_PX, device=quads.device) + 0.5 - PATCH_PX / 2
        ) / OPENING_PX + 0.5
        corners = quads.permute(2, 3, 0, 1)[..., None, None]
        left = corners[0].lerp(corners[3], steps[:, None])
        x, y = left.lerp(corners[1].lerp(corners[2], steps[:, None]), steps)
        is_inside = (x >= 0) & (y >= 0) & (x < self._width * scale - 1)
        is_inside &= y < self._height * scale - 1
        x = (x + (self._width * (scale < 1) + 0.5)) * (2 / self._atlas.shape[3]) - 1
        y = (y + (self._height * (1 - 2 * scale).clamp(min=0) + 0.5)) * (2 / self._height) - 1
        grid = torch.stack([x, y], 4).flatten(1, 2)
        values = functional.grid_sample(self._atlas, grid, align_corners=False)
        values = values.unflatten(2, (-1, PATCH_PX)).transpose(1, 2)
        mask = is_inside[:, :, None].float()
        count = mask.sum((3, 4), keepdim=True) + 1e-6
        means = (values * mask).sum((3, 4), keepdim=True) / count
        centred = (values - means.lerp(means.mean(2, keepdim=True), 0.3)) * mask
        magnitudes = centred.abs()
        spread = magnitudes.sum((2, 3, 4), keepdim=True) / (3 * count) + 1
        patches = torch.cat([centred / torch.add(spread, magnitudes, alpha=0.2), 1 - mask], 2)
        return patches.flatten(0, 1).contiguous(memory_format=torch.channels_last)


def filter_images(images: Tensor, filter_name: str) -> Tensor:
    """The batched equivalent of the detector's `FILTERS`."""
    if filter_name == "rgb":
        return images
    grey = (0.299 * images[:, :1] + 0.587 * images[:, 1:2] + 0.114 * images[:, 2:]).round()
    if filter_name == "pencil":  # the 5x5 ellipse is a 3x5 rectangle and a 5x1 column
        column = _dilate(grey, 2)
        brightest = _dilate(_dilate(column, 3), 3).maximum(_dilate(column, 2))
        return (255 * (grey + 1e-6) / (brightest + 1e-6)).round()
    padded = functional.pad(
        grey, (1, 1, 1, 1), "reflect" if filter_name == "sobel" else "replicate"
    )
    across = padded[..., 2:] - padded[..., :-2]
    across = across[:, :, :-2] + 2 * across[:, :, 1:-1] + across[:, :, 2:]
    down = padded[:, :, 2:] - padded[:, :, :-2]
    down = down[..., :-2] + 2 * down[..., 1:-1] + down[..., 2:]
    if filter_name == "sobel":
        return ((across.abs().clamp(max=255) + down.abs().clamp(max=255)) / 2).round()
    return 255 * _find_canny_edges(across, down)


def _dilate(images: Tensor, axis: int) -> Tensor:
    """Return the maximum of 3 neighbours along `axis`. max_pool2d is slower on a CPU."""
    padded = functional.pad(images, (1, 1) if axis == 3 else (0, 0, 1, 1))
    before, after = (padded.narrow(axis, start, images.shape[axis]) for start in (0, 2))
    return images.maximum(before).maximum(after)


def _find_canny_edges(across: Tensor, down: Tensor) -> Tensor:
    magnitude = across.abs() + down.abs()
    height, width = magnitude.shape[2:]
    padded = functional.pad(magnitude, (1, 1, 1, 1))

    def is_peak(y: int, x: int) -> Tensor:
        before = padded[:, :, 1 - y : 1 - y + height, 1 - x : 1 - x + width]
        after = padded[:, :, 1 + y : 1 + y + height, 1 + x : 1 + x + width]
        return (magnitude > before) & (magnitude >= after)

    tangent = math.tan(math.pi / 8)
    peaks = torch.where(across * down > 0, is_peak(1, 1), is_peak(1, -1))
    peaks = torch.where(down.abs() < tangent * across.abs(), is_peak(0, 1), peaks)
    peaks = torch.where(across.abs() < tangent * down.abs(), is_peak(1, 0), peaks)
    weak = (peaks & (magnitude > 40)).float()
    edges = weak * (magnitude > 100)
    for _ in range(_HYSTERESIS_STEPS):
        edges = weak * _dilate(_dilate(edges, 2), 3)
    return edges
