"""The pencil filter, and the inputs that its paper compares it with. RGB in, uint8 out."""

from collections.abc import Callable

import cv2
import numpy as np

_PENCIL_KERNEL = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (5, 5))


def apply_pencil(image: np.ndarray) -> np.ndarray:
    """Divide each grey value by its local maximum, which cancels the light level."""
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    brightest = cv2.dilate(grey, _PENCIL_KERNEL)
    filtered = cv2.divide(grey, brightest, scale=255)
    filtered[brightest == 0] = 255
    return filtered


def apply_sobel(image: np.ndarray) -> np.ndarray:
    across, down = cv2.spatialGradient(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY))
    return cv2.addWeighted(cv2.convertScaleAbs(across), 0.5, cv2.convertScaleAbs(down), 0.5, 0)


def apply_canny(image: np.ndarray) -> np.ndarray:
    return cv2.Canny(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), 40, 100)


FILTERS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "pencil": apply_pencil,
    "rgb": np.asarray,
    "sobel": apply_sobel,
    "canny": apply_canny,
}
