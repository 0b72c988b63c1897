"""Tileable procedural textures, cached by their arguments."""

import functools

import cv2
import numpy as np

SIDE = 128
LEVELS = SIDE.bit_length()

_cached = functools.lru_cache(maxsize=512)


class Texture:
    """An RGB or grey image with values from 0 to 255, stored as packed mip levels."""

    def __init__(self, image: np.ndarray) -> None:
        pixels = np.clip(image, 0, 255).astype(np.uint8)
        to_rgba = cv2.COLOR_GRAY2RGBA if pixels.ndim == 2 else cv2.COLOR_RGB2RGBA
        level = cv2.cvtColor(pixels, to_rgba)
        self.texels = np.zeros(2 * SIDE**2, np.uint32)
        for side in (SIDE >> shift for shift in range(LEVELS)):
            level = cv2.resize(level, (side, side), interpolation=cv2.INTER_AREA)
            self.texels[side**2 : 2 * side**2] = level.view("<u4").ravel()


def make_fractal_noise(rng: np.random.Generator, slope: float) -> np.ndarray:
    """Return unit-variance noise whose amplitude falls as frequency to the power of `slope`."""
    frequency = np.hypot(np.fft.fftfreq(SIDE)[:, None], np.fft.rfftfreq(SIDE))
    frequency[0, 0] = np.inf
    field = np.fft.irfft2(np.fft.rfft2(rng.standard_normal((SIDE, SIDE))) / frequency**slope)
    return field / field.std()


def draw_colour(rng: np.random.Generator) -> tuple[float, float, float]:
    """Return a typical indoor colour: usually a warm or cool grey, sometimes vivid."""
    grey = rng.uniform(10, 250)
    warmth, greenness = rng.normal(0, 0.8 * rng.random() ** 2, 2) * (1, 0.5)
    tint = np.exp([warmth, greenness, -warmth])
    red, green, blue = (tint * grey / tint.max()).tolist()
    return red, green, blue


@_cached
def make_mottled(seed: int = 0, contrast: float = 0.15, slope: float = 1.0) -> Texture:
    """Grey noise for a Paint to tint: grass, snow, dirt, concrete, carpet. Its mean is 0.8."""
    return Texture(204 * (1 + contrast * make_fractal_noise(np.random.default_rng(seed), slope)))


@_cached
def make_checks(dark: int = 20) -> Texture:
    """A 2x2 chequerboard."""
    half = np.arange(SIDE) < SIDE // 2
    return Texture(np.where(half[:, None] ^ half, dark, 255))


@_cached
def make_stripes(seed: int = 0) -> Texture:
    """Grey upright bands: curtains, planks, corrugated sheet."""
    rng = np.random.default_rng(seed)
    bands = make_fractal_noise(rng, rng.uniform(0.8, 1.8))[0] * rng.uniform(0.08, 0.3)
    return Texture(190 * (1 + bands + 0.04 * make_fractal_noise(rng, 1.3)))


@_cached
def make_tiles(seed: int = 0) -> Texture:
    """Grey slabs or bricks with joints."""
    rng = np.random.default_rng(seed)
    rows, columns = 2 ** rng.integers(1, 4), 2 ** rng.integers(1, 3)
    image = np.kron(rng.normal(200, 12, (rows, columns)), np.ones((SIDE // rows, SIDE // columns)))
    joint = rng.uniform(90, 240)
    image[:: SIDE // rows] = image[:, :: SIDE // columns] = joint
    if rng.random() < 0.5:
        odd = np.arange(SIDE) // (SIDE // rows) % 2 == 1
        image[odd] = np.roll(image[odd], SIDE // columns // 2, axis=1)
    return Texture(image + 6 * make_fractal_noise(rng, 1.0))


@_cached
def make_clutter(seed: int = 0) -> Texture:
    """Overlapping shapes of all sizes, with the statistics of a photo: posters, crowds, shelves."""
    rng = np.random.default_rng(seed)
    palette = [draw_colour(rng) for _ in range(rng.integers(3, 24))]
    image = np.full((2 * SIDE, 2 * SIDE, 3), palette[0], np.uint8)
    rectangle_probability = rng.random()
    for size in np.sort(4 / rng.uniform(0.002, 1, rng.integers(30, 500)) ** 0.55)[::-1]:
        x, y, palette_position, kind, stretch = rng.random(5)
        centre = np.array([x, y]) * 2 * SIDE
        half = size * np.array([3 ** (2 * stretch - 1), 3 ** (1 - 2 * stretch)])
        colour = palette[int(palette_position * len(palette))]
        if kind < rectangle_probability:
            cv2.rectangle(image, _to_pixel(centre - half), _to_pixel(centre + half), colour, -1)
        elif kind < (1 + rectangle_probability) / 2:
            cv2.ellipse(image, (centre, half * 2, x * 9999), colour, -1)
        else:
            cv2.line(
                image, _to_pixel(centre), _to_pixel(centre + rng.normal(0, 4 * size, 2)), colour
            )
    small = cv2.resize(image, (SIDE, SIDE), interpolation=cv2.INTER_AREA)
    return Texture(small * (1 + 0.15 * make_fractal_noise(rng, 1.4))[..., None])


@_cached
def make_lettering(seed: int = 0) -> Texture:
    """A sponsor's print: text in one or two colours on white."""
    rng = np.random.default_rng(seed)
    image = np.full((SIDE, SIDE, 3), 255, np.uint8)
    inks = [draw_colour(rng), (20, 20, 20)]
    for row in range(rng.integers(1, 4)):
        text = "".join(map(chr, rng.integers(65, 91, 5)))
        origin = int(rng.integers(0, 30)), 36 + 42 * row
        font = cv2.FONT_HERSHEY_SIMPLEX
        scale = rng.uniform(0.7, 1.4)
        cv2.putText(image, text, origin, font, scale, inks[rng.integers(2)], 3)
    return Texture(image)


def _to_pixel(point: np.ndarray) -> tuple[int, int]:
    return int(point[0]), int(point[1])
