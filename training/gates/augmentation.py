"""Image degradations of real lighting, lenses and video links."""

import math
from collections.abc import Callable

import cv2
import numpy as np

from holeshot.training.gates.labels import Source

Rng = np.random.Generator
_LUMA = np.array([0.3, 0.59, 0.11])
_VALUES = np.arange(256) / 255


def degrade_image(image: np.ndarray, source: Source, rng: Rng) -> np.ndarray:
    """Apply random lighting, lens and video artefacts. Dimming and noise are added per batch."""
    if source == "photo":
        return _apply_tone_curve(_shift_colours(image, rng), rng)
    if rng.random() < (0.85 if source == "hall" else 0.08):
        return image
    strength = rng.choice([0.4, 1.0, 1.3])
    for degrade, probability in _DEGRADATIONS:
        if rng.random() < probability * strength:
            image = degrade(image, rng)
    return image


def add_motion_blur(image: np.ndarray, rng: Rng, length_px: float | None = None) -> np.ndarray:
    """Blur along a line of `length_px` at a random angle."""
    length_px = length_px or 2 + 8 * rng.random() ** 1.5
    angle = rng.normal(0, 1.0)
    radius_px = math.ceil(length_px / 2)
    along = np.linspace(-0.5, 0.5, 4 * radius_px + 1)[:, None] * length_px
    x, y = np.rint(radius_px + along * (math.cos(angle), math.sin(angle))).astype(int).T
    kernel = np.zeros((2 * radius_px + 1,) * 2, np.float32)
    np.add.at(kernel, (y, x), 1 / len(x))
    return _blur_linear_light(image, lambda light: cv2.filter2D(light, -1, kernel))


def _blur_linear_light(image: np.ndarray, blur: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Blur before gamma, so that a bright bar looks wider, as in a real camera."""
    return cv2.convertScaleAbs(cv2.sqrt(blur(cv2.multiply(image, image, dtype=cv2.CV_32F))))


def _vary_lighting(image: np.ndarray, rng: Rng) -> np.ndarray:
    """Add patches of light and shadow, and vignetting."""
    side = int(rng.integers(3, 12))
    edge = np.linspace(-1, 1, side) ** 2
    logs = rng.normal(0.1, rng.uniform(0.1, 0.45), (side, side, 1))
    logs = (
        logs
        + rng.normal(0, 0.03 * 5 ** rng.random() ** 2, (side, side, 3))
        - 0.25 * rng.random() * (edge + edge[:, None])[..., None]
    )
    gains = cv2.resize((np.exp(logs) * 100).clip(0, 255).astype(np.uint8), image.shape[1::-1])
    return cv2.multiply(image, gains, scale=0.01)


def _add_bloom(image: np.ndarray, rng: Rng) -> np.ndarray:
    small = cv2.resize(image, None, fx=0.25, fy=0.25)
    glare = cv2.GaussianBlur(small.clip(215) - np.uint8(215), (0, 0), rng.uniform(0.6, 3))
    return cv2.addWeighted(image, 1, cv2.resize(glare, image.shape[1::-1]), rng.uniform(1, 4), 0)


def _shift_colours(image: np.ndarray, rng: Rng) -> np.ndarray:
    """Vary saturation, crosstalk and white balance; occasionally convert to grey."""
    saturation = rng.uniform(0.35, 1.2)
    matrix = saturation * np.eye(3) + (1 - saturation) * _LUMA + rng.normal(0, 0.03, (3, 3))
    matrix *= np.exp(rng.normal(0, 0.06, (3, 1)))
    return cv2.transform(image, np.tile(_LUMA, (3, 1)) if rng.random() < 0.03 else matrix)


def _apply_tone_curve(image: np.ndarray, rng: Rng) -> np.ndarray:
    """Vary exposure and gamma, and raise the black level as veiling glare does."""
    curve = (_VALUES * math.exp(rng.normal(0.05, 0.3))) ** math.exp(rng.normal(0.05, 0.3))
    black = rng.uniform(0, 0.3) * rng.integers(2) * np.exp(rng.normal(0, 0.12, 3))
    table = black + (1 - black) * curve[:, None]
    return cv2.LUT(image, (table * 255).clip(0, 255).astype(np.uint8)[None])


def _defocus(image: np.ndarray, rng: Rng) -> np.ndarray:
    sigma_px = rng.uniform(0.4, 1.4)
    return _blur_linear_light(image, lambda light: cv2.GaussianBlur(light, (5, 5), sigma_px))


def _reduce_resolution(image: np.ndarray, rng: Rng) -> np.ndarray:
    """Downscale and upscale again."""
    x, y = rng.uniform(0.4, 0.9, 2)
    return cv2.resize(cv2.resize(image, None, fx=x, fy=y), image.shape[1::-1])


def _sharpen(image: np.ndarray, rng: Rng) -> np.ndarray:
    amount = rng.uniform(0.3, 1.8)
    side = int(rng.choice([3, 3, 5, 15]))
    return cv2.addWeighted(image, 1 + amount, cv2.blur(image, (side, side)), -amount, 0)


def _add_fringes(image: np.ndarray, rng: Rng) -> np.ndarray:
    """Shift red and blue against green: chromatic aberration or crude demosaicing."""
    red, green, blue = cv2.split(image)
    x, y = rng.uniform(0, 0.7, 2) * rng.choice([-1, 1], 2)
    across, down = (np.array([max(v, 0), 1 - abs(v), max(-v, 0)]) for v in (x, y))
    red = cv2.sepFilter2D(red, -1, across, down)
    return cv2.merge([red, green, cv2.sepFilter2D(blue, -1, across[::-1], down[::-1])])


def _blur_chroma(image: np.ndarray, rng: Rng) -> np.ndarray:
    """Reduce the chroma resolution, as YUV 4:2:0 and analogue video do."""
    luma, *chroma = cv2.split(cv2.cvtColor(image, cv2.COLOR_RGB2YCrCb))
    size = rng.integers(1, 6, 2).tolist()
    anchor = [(side - int(rng.integers(2))) // 2 for side in size]
    blurred = [luma, *(cv2.blur(plane, size, anchor=anchor) for plane in chroma)]
    return cv2.cvtColor(cv2.merge(blurred), cv2.COLOR_YCrCb2RGB)


def _compress(image: np.ndarray, rng: Rng) -> np.ndarray:
    quality = cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(30, 90))
    return np.asarray(cv2.imdecode(cv2.imencode(".jpg", image, quality)[1], cv2.IMREAD_COLOR))


def _add_flare(image: np.ndarray, rng: Rng) -> np.ndarray:
    """Blend in translucent streaks: flare, reflections, propellers or a game's guide line."""
    overlay = image.copy()
    for _ in range(rng.integers(1, 4)):
        tip = rng.uniform(0.2, 0.8, 2) * image.shape[1::-1]
        base = tip + rng.normal(0, 120, 2)
        points = np.array([tip, tip, base, base]) + rng.normal(0, [[3], [3], [20], [20]], (4, 2))
        colour = rng.uniform(0, 300, 3).tolist()
        cv2.fillConvexPoly(overlay, cv2.convexHull(points.astype(np.int32)), colour, cv2.LINE_AA)
    opacity = rng.uniform(0.15, 0.7)
    return cv2.addWeighted(image, 1 - opacity, overlay, opacity, 0)


def _add_osd(image: np.ndarray, rng: Rng) -> np.ndarray:
    """Draw the text of a flight controller's on-screen display."""
    image = image.copy()
    for _ in range(rng.integers(2, 7)):
        text = "".join(map(chr, rng.integers(45, 91, rng.integers(1, 8))))
        origin = rng.integers(0, image.shape[1::-1]).tolist()
        cv2.putText(image, text, origin, 0, rng.uniform(0.3, 0.5), (255, 255, 255), 1, cv2.LINE_AA)
    return image


_DEGRADATIONS = (
    (_vary_lighting, 0.6),
    (_add_flare, 0.15),
    (_add_bloom, 0.3),
    (_shift_colours, 0.8),
    (add_motion_blur, 0.27),
    (_defocus, 0.42),
    (_reduce_resolution, 0.18),
    (_apply_tone_curve, 0.8),
    (_add_osd, 0.04),
    (_add_fringes, 0.22),
    (_blur_chroma, 0.4),
    (_sharpen, 0.27),
    (_compress, 0.3),
)
