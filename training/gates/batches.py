"""Batches of training samples from labelled sets on disk."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from holeshot.policies.resize import resize_image
from holeshot.training.gates.augmentation import degrade_image
from holeshot.training.gates.datasets import LabelledSet, read_pixels
from holeshot.training.gates.samples import (
    POINTS,
    SAMPLE_HEIGHT,
    SAMPLE_WIDTH,
    SIZE_PX,
    tabulate_gates,
)

_SAMPLE_SIZE = np.array([SAMPLE_WIDTH, SAMPLE_HEIGHT])


@dataclass(frozen=True, slots=True)
class SetBatches:
    """Draws each image from one of `sets`, with equal probability."""

    sets: Sequence[LabelledSet]
    batch_size: int
    is_letterboxed: bool  # fit the whole image, as PencilNet does; else match the sample's area

    def __call__(self, rng: np.random.Generator) -> list[np.ndarray]:
        """Return uint8 images (n, height, width, 3) and their gate tables."""
        samples = [self._draw_sample(rng) for _ in range(self.batch_size)]
        return [np.stack(column) for column in zip(*samples, strict=True)]

    def _draw_sample(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        images = self.sets[int(rng.integers(len(self.sets)))].images
        labelled = images[int(rng.integers(len(images)))]
        pixels = read_pixels(labelled)
        size = np.array(pixels.shape[1::-1])
        camera = labelled.camera and labelled.camera.stretch_to_size(*size.tolist())
        table = tabulate_gates(labelled.gates, camera, labelled.up)
        ratios = _SAMPLE_SIZE / size
        scale = ratios.min() if self.is_letterboxed else math.sqrt(ratios.prod())
        scaled_size = np.rint(size * scale).clip(1).astype(int)
        offset = np.rint((_SAMPLE_SIZE - scaled_size) * rng.random(2))
        image = cv2.warpAffine(
            resize_image(pixels, *scaled_size.tolist()),
            np.column_stack([np.eye(2), offset]),
            (SAMPLE_WIDTH, SAMPLE_HEIGHT),
            borderMode=cv2.BORDER_REPLICATE,
        )
        points = (table[:, POINTS].reshape(-1, 2) + 0.5) * (scaled_size / size) - 0.5 + offset
        table[:, POINTS] = points.reshape(len(table), -1)
        table[:, SIZE_PX] *= scale
        return degrade_image(image, labelled.source, rng), table
