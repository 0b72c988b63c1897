"""The inputs of the finder and the refiner.

Both are normalised by their own contrast, so a dark image resembles a noisy bright one. The model
takes them in blocks of pixels, because onnxruntime is slow on a layer with few channels.
"""

import math

import cv2
import numba
import numpy as np

PATCH_PX = 40
OPENING_PX = 20  # the side of a candidate's opening in its patch
BLOCK_PX = 4  # of an image

_compiled = numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")


def standardise_image(image: np.ndarray) -> np.ndarray:
    """Return an RGB image as normalised float32 blocks (height / 4, width / 4, 48)."""
    height, width, _ = image.shape
    blocks = np.empty((height // BLOCK_PX, width // BLOCK_PX, 3 * BLOCK_PX**2), np.float32)
    _fill_blocks(_make_read_only(image), blocks)
    return blocks


def _make_read_only(image: np.ndarray) -> np.ndarray:
    """Return a read-only view; numba compiles writable and read-only arrays separately."""
    view = np.ascontiguousarray(image).view()
    view.flags.writeable = False
    return view


class Pyramid:
    """An image pyramid whose levels are computed on first use."""

    def __init__(self, image: np.ndarray) -> None:
        self._levels = [np.ascontiguousarray(image)]

    def get_level(self, level: int) -> tuple[np.ndarray, int]:
        """Return the image halved at most `level` times, and its downscale factor."""
        while len(self._levels) <= level and min(self._levels[-1].shape[:2]) >= 8:
            height, width = (side // 2 for side in self._levels[-1].shape[:2])
            even = self._levels[-1][: 2 * height, : 2 * width]
            self._levels.append(cv2.resize(even, (width, height), interpolation=cv2.INTER_AREA))
        level = min(level, len(self._levels) - 1)
        return self._levels[level], 1 << level

    def sample_patches(self, quads: np.ndarray) -> np.ndarray:
        """Rectify each quad (4, 2) with its surroundings: RGB planes and an outside mask."""
        patches = np.empty((len(quads), 4, PATCH_PX, PATCH_PX), np.float32)
        for quad, side_px, patch in zip(
            quads, measure_sides_px(quads).tolist(), patches, strict=True
        ):
            image, scale = self.get_level(int(math.log2(max(side_px / (0.9 * OPENING_PX), 1.0))))
            _sample_patch(_make_read_only(image), scale, quad, patch)
        return patches


@_compiled
def measure_sides_px(quads: np.ndarray) -> np.ndarray:
    """Return the mean side of each quad, and at least 1."""
    sides = np.zeros(len(quads))
    for i, quad in enumerate(quads):
        for k in range(4):
            sides[i] += math.hypot(quad[k, 0] - quad[k - 1, 0], quad[k, 1] - quad[k - 1, 1]) / 4
        sides[i] = max(sides[i], 1.0)
    return sides


@_compiled
def get_patch_axes(quads: np.ndarray) -> np.ndarray:
    """Return the right and down axes (n, 2, 2) of each quad's patch, in pixels per side."""
    axes = np.empty((len(quads), 2, 2))
    for i, quad in enumerate(quads):
        for k in range(2):
            axes[i, 0, k] = (quad[1, k] + quad[2, k] - quad[0, k] - quad[3, k]) / 2
            axes[i, 1, k] = (quad[2, k] + quad[3, k] - quad[0, k] - quad[1, k]) / 2
    return axes


@_compiled
def pack_patches(patches: np.ndarray) -> np.ndarray:
    """Return zero-padded patches in blocks of 2x2 pixels: (n, 21, 21, 16)."""
    side = PATCH_PX // 2 + 1
    blocks = np.zeros((len(patches), side, side, 16), np.float32)
    for i in range(len(patches)):
        for y in range(1, PATCH_PX + 1):
            for x in range(1, PATCH_PX + 1):
                channel = 8 * (y % 2) + 4 * (x % 2)
                for k in range(4):
                    blocks[i, y // 2, x // 2, channel + k] = patches[i, k, y - 1, x - 1]
    return blocks


@_compiled
def _fill_blocks(image: np.ndarray, blocks: np.ndarray) -> None:
    mean, spread = _compute_mean_and_spread(image.reshape(-1)[::37])
    middle = np.float32(mean)
    gain = np.float32(1 / (spread + 1))
    rows, columns, _ = blocks.shape
    packed = image.reshape(-1).view(np.uint32).reshape(rows, BLOCK_PX, columns, 3)  # 4 RGB pixels
    gathered = np.empty((columns, BLOCK_PX, 3), np.uint32)
    values = gathered.reshape(-1).view(np.uint8)
    for row in range(rows):
        for column in range(columns):
            for y in range(BLOCK_PX):
                for k in range(3):
                    gathered[column, y, k] = packed[row, y, column, k]
        scaled = blocks[row].reshape(-1)
        for i in range(len(values)):
            scaled[i] = _compress((np.float32(values[i]) - middle) * gain)


@_compiled
def _sample_patch(image: np.ndarray, scale: int, quad: np.ndarray, patch: np.ndarray) -> None:
    """Sample by a bilinear map, which unlike a homography is finite for any quad."""
    height, width, _ = image.shape
    values = image.reshape(-1)
    sums = np.zeros(3, np.float32)
    count = 1e-6
    for row in range(PATCH_PX):
        down = (row + 0.5 - PATCH_PX / 2) / OPENING_PX + 0.5
        left_x, left_y = _interpolate_corners(quad, 0, 3, down, scale)
        right_x, right_y = _interpolate_corners(quad, 1, 2, down, scale)
        for column in range(PATCH_PX):
            across = (column + 0.5 - PATCH_PX / 2) / OPENING_PX + 0.5
            x, y = left_x + across * (right_x - left_x), left_y + across * (right_y - left_y)
            is_inside = 0 <= x < width - 1 and 0 <= y < height - 1
            patch[3, row, column] = not is_inside
            if not is_inside:
                patch[0, row, column] = patch[1, row, column] = patch[2, row, column] = 0
                continue
            count += 1
            a, b = np.float32(x - int(x)), np.float32(y - int(y))
            for k in range(3):
                top = np.uint64((int(y) * width + int(x)) * 3 + k)
                low = top + np.uint64(3 * width)
                right = np.uint64(3)
                upper = _blend(values[top], values[top + right], a)
                value = _blend(upper, _blend(values[low], values[low + right], a), b)
                patch[k, row, column] = value
                sums[k] += value
    _normalise_patch(patch.reshape(4, -1), sums, count)


@_compiled
def _normalise_patch(patch: np.ndarray, sums: np.ndarray, count: float) -> None:
    """Subtract the mean brightness and most of the mean tint, and normalise the contrast."""
    grey = (sums[0] + sums[1] + sums[2]) / 3
    spread = np.float32(0)
    for k in range(3):
        mean = np.float32((0.7 * sums[k] + 0.3 * grey) / count)
        plane = patch[k]
        outside = patch[3]
        for i in range(len(plane)):
            plane[i] = (plane[i] - mean) * (np.float32(1) - outside[i])
            spread += abs(plane[i])
    gain = np.float32(1 / (spread / (3 * count) + 1))
    for k in range(3):
        plane = patch[k]
        for i in range(len(plane)):
            plane[i] = _compress(plane[i] * gain)


@_compiled
def _compute_mean_and_spread(values: np.ndarray) -> tuple[float, float]:
    total = spread = 0.0
    for value in values:
        total += value
    for value in values:
        spread += abs(value - total / len(values))
    return total / len(values), spread / len(values)


@_compiled
def _interpolate_corners(
    quad: np.ndarray, a: int, b: int, fraction: float, scale: int
) -> tuple[float, float]:
    x = quad[a, 0] + fraction * (quad[b, 0] - quad[a, 0])
    y = quad[a, 1] + fraction * (quad[b, 1] - quad[a, 1])
    return (x + 0.5) / scale - 0.5, (y + 0.5) / scale - 0.5


@_compiled
def _blend(a: np.number, b: np.number, fraction: np.float32) -> np.float32:
    return np.float32(a) + fraction * (np.float32(b) - np.float32(a))


@_compiled
def _compress(value: np.float32) -> np.float32:
    return value / (np.float32(1) + np.float32(0.2) * abs(value))
