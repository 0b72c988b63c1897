"""Procedural textures for printed gate frames, banners, signs and fiducial markers."""

import colorsys

import cv2
import numpy as np

from holeshot.simulators.builtin.render.textures import Texture, draw_colour

Rng = np.random.Generator
Colour = tuple[float, ...]
WHITE, BLACK = (245.0, 245.0, 245.0), (18.0, 18.0, 18.0)
_LENGTH_PX = 256
# The strokes of a seven-segment glyph. Squared letters have openings that resemble gates.
_SEGMENTS = np.array(
    [
        *([[0, y], [1, y]] for y in (0, 0.5, 1)),
        *([[x, y], [x, y + 0.5]] for x in (0, 1) for y in (0, 0.5)),
    ]
)


def draw_vivid_colour(rng: Rng) -> Colour:
    """Return a gate colour: any hue, with orange and red the most frequent."""
    hue = rng.uniform(-0.01, 0.11) % 1 if rng.random() < 0.4 else rng.random()
    saturation = rng.uniform(0, 0.2) if rng.random() < 0.08 else rng.uniform(0.5, 1)
    return colorsys.hsv_to_rgb(hue, saturation, rng.uniform(100, 255))


def draw_ink_colour(rng: Rng, background: Colour) -> Colour:
    """Return a colour that is legible on `background`."""
    if rng.random() < 0.2:
        return draw_vivid_colour(rng)
    return BLACK if np.mean(background) > rng.uniform(90, 230) else WHITE


def make_banner(rng: Rng, aspect: float, colour: Colour, ink: Colour, check_rows: int) -> Texture:
    """Return a printed strip `aspect` times as long as it is wide.

    Its ends are chequered with `check_rows` rows, unless that is 0.
    """
    height = int(np.clip(_LENGTH_PX / aspect, 20, _LENGTH_PX))
    image = np.full((height, _LENGTH_PX, 3), colour, np.uint8)
    for _ in range(rng.choice(4, p=[0.45, 0.35, 0.1, 0.1])):
        start = rng.uniform(-20, 120)
        end = _LENGTH_PX - start if rng.random() < 0.6 else start + rng.uniform(10, 150)
        slant = rng.normal(0, 0.6 * height) * rng.integers(2)
        block = [[start, 0], [end, 0], [end - slant, height], [start + slant, height]]
        shade = tuple(np.multiply(colour, rng.uniform(0.4, 2)).tolist())
        fill = shade if rng.random() < 0.4 else draw_vivid_colour(rng)
        cv2.fillPoly(image, [np.array(block, np.int32)], fill)
    if rng.random() < 0.85:
        margin_x = int(rng.uniform(0.03, 0.32) * _LENGTH_PX)
        margin_y = int(rng.uniform(0.08, 0.33) * height)
        _print_marks(rng, image[margin_y : height - margin_y, margin_x:-margin_x], ink)
    if check_rows:
        cell_px = height / check_rows
        rows, columns = (np.mgrid[:height, :_LENGTH_PX] / cell_px).astype(int)
        mask = ((rows + columns) % 2 == 0) & (columns < rng.integers(4) - rows * rng.integers(2))
        image[mask | mask[:, ::-1]] = ink
    if rng.random() < 0.25:
        line_px = max(int(height * rng.uniform(0.03, 0.15)), 1)
        for edge in (slice(0, line_px), slice(-line_px, None))[: rng.integers(1, 3)]:
            image[edge] = ink if rng.random() < 0.6 else draw_colour(rng)
    return Texture(image)


def make_checks(first: Colour, second: Colour, count: int) -> Texture:
    """Return a chequerboard of `count` by `count` squares."""
    cells = np.arange(128) * count // 128
    return Texture(np.where(((cells[:, None] + cells) % 2 == 0)[..., None], first, second))


def make_sign(rng: Rng) -> Texture:
    """Return a fiducial marker, a number board, a logo or a poster, usually with a border."""
    is_marker = rng.random() < 0.4
    colour = WHITE if is_marker or rng.random() < 0.5 else draw_vivid_colour(rng)
    ink = BLACK if is_marker else draw_ink_colour(rng, colour)
    image = np.full((128, 128, 3), colour, np.uint8)
    margin = int(rng.integers(5, 26))
    inner = image[margin:-margin, margin:-margin]
    if is_marker:
        count = int(rng.integers(3, 9))
        bits = np.pad(rng.integers(2, size=(count, count), dtype=np.uint8), rng.integers(1, 3))
        inner[cv2.resize(bits, inner.shape[:2], interpolation=cv2.INTER_NEAREST) == 0] = ink
        return Texture(image)
    if rng.random() < 0.4:
        inner[:] = ink
        ink = colour
        inner = inner[8:-8, 8:-8]
    for row in np.array_split(inner, rng.integers(1, 4)):
        _print_marks(rng, row[2:-2], ink)
    return Texture(image)


def make_grid(rng: Rng, line: Colour, cell: Colour) -> Texture:
    """Return a repeating grid: windows, ceiling tiles, fences or netting."""
    image = np.full((128, 128, 3), cell, np.float32)
    period = int(rng.choice([32, 64]))
    shades = rng.uniform(1 - 0.5 * rng.random(), 1, (128 // period, 128 // period))
    image *= shades.repeat(period, 0).repeat(period, 1)[..., None]
    rows, columns = np.ceil(period * 0.5 * rng.random() ** 2 * rng.uniform(0.5, 1, 2))
    image[np.arange(128) % period < rows] = line
    image[:, np.arange(128) % period < columns] = line
    return Texture(image)


def _print_marks(rng: Rng, region: np.ndarray, ink: Colour) -> None:
    """Fill `region` with one line of text, squared glyphs, checks or a scribbled logo."""
    height, width, _ = region.shape
    count = int(np.clip(width / height * rng.uniform(0.6, 1.7), 1, 14))
    mask = np.zeros((40, 36 * count), np.uint8)
    thickness = int(rng.integers(2, 8))
    kind = rng.random()
    for index in range(count):
        if kind < 0.5:
            letter = chr(rng.integers(65, 91) if rng.random() < 0.8 else rng.integers(48, 58))
            cv2.putText(mask, letter, (36 * index + 3, 35), 0, 1.4, 255, thickness)
        elif kind < 0.75:
            strokes = _SEGMENTS[rng.random(7) < 0.72] * (24, 32) + (36 * index + 6, 4)
            cv2.polylines(mask, list(strokes.astype(np.int32)), False, 255, thickness)
        elif kind < 0.88:
            points = rng.uniform(0, (40, 40), (4, 2)) + np.array([36 * index, 0])
            cv2.polylines(mask, [points.astype(np.int32)], True, 255, thickness)
    if kind >= 0.88:
        cells = np.indices(mask.shape) // rng.integers(8, 21)
        mask[cells.sum(axis=0) % 2 == 0] = 255
    alpha = cv2.resize(mask, (width, height), interpolation=cv2.INTER_AREA)[..., None] / 255
    region[:] = region + alpha * (np.array(ink) - region)
