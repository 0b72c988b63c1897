"""The network's input: the frame, levelled and resampled to a grid of bearings and elevations.

The grid is densest straight ahead and just below the horizon, where the lane is furthest away. It
is the same for every lens and frame size; directions outside the frame are black.
"""

import math

import numba
import numpy as np

from holeshot.protocol import Camera

HEIGHT, WIDTH = 40, 96
# The stadium's camera, used if the Hello has none.
DEFAULT_CAMERA = Camera.from_fov(320, 180, 190, "fisheye", tilt_rad=math.radians(10))
_MAX_PX_PER_RAD = 100.0  # above this resolution, the sampling stride grows
_TARGET_MEAN = 120.0  # every frame is scaled to this mean value
_INVALID_PX = -1e4
_TABLE_SIDE = 64
_FIXED_POINT_ONE = 1 << 16  # weights are fixed-point, which is faster to accumulate
_SAMPLES_PER_DIRECTION = 4  # an output pixel is the mean of 2x2 samples


def get_bearing_rad(column: np.ndarray) -> np.ndarray:
    """Return the bearing, positive to the right, at a coordinate from the view's left edge."""
    u = column / (WIDTH / 2) - 1
    return np.radians(38 * u + 47 * u**3)


def get_elevation_rad(row: np.ndarray) -> np.ndarray:
    """Return the elevation at a coordinate from the view's top edge."""
    return np.radians(-2 - 7 * np.sinh(0.095 * (row - 14)))


def _create_directions() -> np.ndarray:
    """Return the direction of every second pixel on each axis; the rest are interpolated."""
    right = get_bearing_rad(np.arange(1, WIDTH, 2))
    up = get_elevation_rad(np.arange(1, HEIGHT, 2)[:, None])
    axes = np.cos(up) * np.cos(right), -np.cos(up) * np.sin(right), np.sin(up) + 0 * right
    return np.dstack(axes)


_DIRECTIONS = _create_directions()


class LevelViewResampler:
    """Resamples frames of one size, in a time almost independent of that size."""

    def __init__(self, camera: Camera, width: int, height: int) -> None:
        camera = camera.stretch_to_size(width, height)
        self.shape = (height, width)
        self._stride = max(int(min(camera.fx, camera.fy) / _MAX_PX_PER_RAD + 0.3), 1)
        self._body_from_camera = camera.body_from_camera
        # A calibration is invalid outside the image corners, and may fold back into the image.
        corners = [(x, y) for x in (0, width - 1) for y in (0, height - 1)]
        corner_cosine = np.nan_to_num(camera.back_project(corners)[:, 2], nan=0.0).min()
        self._min_cosine = max(corner_cosine - 0.1, 0.05 if camera.lens == "pinhole" else -0.9)
        self._table = _create_projection_table(camera, _get_stereographic_radius(self._min_cosine))

    def resample(self, image: np.ndarray, level_from_body: np.ndarray) -> np.ndarray:
        """Return the levelled view as uint8 (HEIGHT, WIDTH, 3)."""
        view = np.empty((HEIGHT, WIDTH, 3), np.uint8)
        level_from_camera = level_from_body @ self._body_from_camera
        _resample(
            np.ascontiguousarray(image),
            self._stride,
            level_from_camera,
            self._table,
            self._min_cosine,
            view,
        )
        return view


def _create_projection_table(camera: Camera, radius: float) -> np.ndarray:
    """Return the pixel of each ray, indexed by its stereographic (x, y) / (1 + z)."""
    x, y = np.meshgrid(*[np.linspace(-radius, radius, _TABLE_SIDE + 1)] * 2)
    pixels = camera.project(np.dstack([2 * x, 2 * y, 1 - x * x - y * y]))
    return np.nan_to_num(pixels, nan=_INVALID_PX).clip(-1e6, 1e6).astype(np.float32)


_compiled = numba.njit(cache=True, fastmath=True, error_model="numpy")


@_compiled
def _get_stereographic_radius(cosine: float) -> float:
    return math.sqrt((1 - cosine) / (1 + cosine))


@_compiled
def _lerp(a: np.number, b: np.number, weight: float) -> np.float32:
    return np.float32(a) + np.float32(weight) * (np.float32(b) - np.float32(a))


@_compiled
def _split_coordinate(coordinate: float, last: int) -> tuple[int, float]:
    """Return a cell index below `last`, and the fraction within that cell."""
    cell = min(max(int(coordinate), 0), last - 1)
    return cell, min(max(coordinate - cell, 0.0), 1.0)


@_compiled
def _project_samples(
    level_from_camera: np.ndarray, table: np.ndarray, min_cosine: float
) -> np.ndarray:
    """Return the frame x and y of each sample in each row of directions: (rows, 2, samples)."""
    rows, columns, _ = _DIRECTIONS.shape
    coordinates = np.empty((rows, 2, columns * _SAMPLES_PER_DIRECTION), np.float32)
    coarse = np.empty((2, columns), np.float32)
    middle = _TABLE_SIDE / 2
    scale = middle / _get_stereographic_radius(min_cosine)
    for row in range(rows):
        for column in range(columns):
            a, b, c = _DIRECTIONS[row, column]
            z = (
                a * level_from_camera[0, 2]
                + b * level_from_camera[1, 2]
                + c * level_from_camera[2, 2]
            )
            if z < min_cosine:
                coarse[0, column] = coarse[1, column] = _INVALID_PX
                continue
            x = (
                a * level_from_camera[0, 0]
                + b * level_from_camera[1, 0]
                + c * level_from_camera[2, 0]
            ) / (1 + z)
            y = (
                a * level_from_camera[0, 1]
                + b * level_from_camera[1, 1]
                + c * level_from_camera[2, 1]
            ) / (1 + z)
            i, u = _split_coordinate(middle + x * scale, _TABLE_SIDE)
            j, v = _split_coordinate(middle + y * scale, _TABLE_SIDE)
            for k in range(2):
                upper = _lerp(table[j, i, k], table[j, i + 1, k], u)
                lower = _lerp(table[j + 1, i, k], table[j + 1, i + 1, k], u)
                coarse[k, column] = _lerp(upper, lower, v)
        for sample in range(columns * _SAMPLES_PER_DIRECTION):
            i, u = _split_coordinate((sample + 0.5) / _SAMPLES_PER_DIRECTION - 0.5, columns - 1)
            for k in range(2):
                coordinates[row, k, sample] = _lerp(coarse[k, i], coarse[k, i + 1], u)
    return coordinates


@_compiled
def _accumulate_row(
    image: np.ndarray,
    stride: int,
    upper: np.ndarray,
    lower: np.ndarray,
    v: float,
    sums: np.ndarray,
) -> None:
    """Interpolate each sample from four pixels `stride` apart; outside pixels are black."""
    height, width, _ = image.shape
    values, step, margin = image.reshape(-1), np.float32(stride), np.float32((stride - 1) / 2)
    count = upper.shape[1]
    byte_offsets, weights = np.empty((4, count), np.uint32), np.empty((4, count), np.uint32)
    for i in range(count):  # separate from the next loop so that it vectorises
        x = min(max(_lerp(upper[0, i], lower[0, i], v) - margin, -2 * step), np.float32(width))
        y = min(max(_lerp(upper[1, i], lower[1, i], v) - margin, -2 * step), np.float32(height))
        left, top = np.floor(x), np.floor(y)
        a, b = (x - left + margin) / step, (y - top + margin) / step
        for k in range(4):
            column, row = np.int32(left) + k % 2 * stride, np.int32(top) + k // 2 * stride
            inside = (column >= 0) & (column < width) & (row >= 0) & (row < height)
            weight = (a if k % 2 else np.float32(1) - a) * (b if k // 2 else np.float32(1) - b)
            byte_offsets[k, i] = (row * width + column) * 3 if inside else 0
            weights[k, i] = np.int32(weight * np.float32(_FIXED_POINT_ONE)) if inside else 0
    for pixel in range(count // 2):
        red = green = blue = np.uint64(0)
        for i in range(2 * pixel, 2 * pixel + 2):
            for k in range(4):
                byte_offset, weight = (
                    np.uint64(byte_offsets[k, np.uint64(i)]),
                    weights[k, np.uint64(i)],
                )
                red += weight * values[byte_offset]
                green += weight * values[byte_offset + np.uint64(1)]
                blue += weight * values[byte_offset + np.uint64(2)]
        sums[pixel, 0] += red
        sums[pixel, 1] += green
        sums[pixel, 2] += blue


# An explicit signature prevents recompilation in flight.
@numba.njit(
    "void(Array(u1, 3, 'C', readonly=True), i8, f8[:, :], f4[:, :, ::1], f8, u1[:, :, ::1])",
    cache=True,
    nogil=True,
)
def _resample(
    image: np.ndarray,
    stride: int,
    level_from_camera: np.ndarray,
    table: np.ndarray,
    min_cosine: float,
    view: np.ndarray,
) -> None:
    coordinates = _project_samples(level_from_camera, table, min_cosine)
    gain = (
        _TARGET_MEAN / max(image[:: 8 * stride, :: 8 * stride].mean(), 6.0) / (4 * _FIXED_POINT_ONE)
    )
    for row in range(HEIGHT):
        sums = np.zeros((WIDTH, 3), np.uint32)
        for sample in range(2 * row, 2 * row + 2):
            j, v = _split_coordinate(
                (sample + 0.5) / _SAMPLES_PER_DIRECTION - 0.5, len(coordinates) - 1
            )
            _accumulate_row(image, stride, coordinates[j], coordinates[j + 1], v, sums)
        for pixel in range(WIDTH):
            for k in range(3):
                view[row, pixel, k] = min(sums[pixel, k] * gain + 0.5, 255)
