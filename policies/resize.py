"""Resizing a frame to a network's input size."""

import cv2
import numpy as np


def resize_image(image: np.ndarray, width: int, height: int) -> np.ndarray:
    """Approximate INTER_AREA, which is fast only for a factor of exactly 2."""
    if image.shape[1] >= 2 * width and image.shape[0] >= 2 * height:
        if image.shape[1::-1] != (2 * width, 2 * height):
            image = cv2.resize(image, (2 * width, 2 * height))
        return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)
    return cv2.resize(image, (width, height))
