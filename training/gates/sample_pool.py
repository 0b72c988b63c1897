"""Simulated samples that are rendered by worker processes and kept in a device's memory."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import cv2
import joblib
import numpy as np
import psutil
import torch

from holeshot.protocol import InputError
from holeshot.training.gates import samples
from holeshot.training.gates.scene_generator import VIEWS_PER_SCENE
from holeshot.training.progress import report_progress
from holeshot.training.trainer import find_device

_SCENES_PER_TRANSFER = 64
_MAX_VALIDATION_COUNT = 2048
_IMAGE_SHAPE = (samples.SAMPLE_HEIGHT, samples.SAMPLE_WIDTH, 3)


class SamplePool:
    """Each sample depends only on its index, `seed` and `hall_share`. The first are held out."""

    def __init__(self, capacity: int, seed: int, hall_share: float, device: str, jobs: int) -> None:
        self.capacity = capacity
        self.hall_share = hall_share
        held_out_count = capacity // 80 // VIEWS_PER_SCENE * VIEWS_PER_SCENE
        self.validation_count = min(max(held_out_count, 1), _MAX_VALIDATION_COUNT)
        self._seed = seed
        self._device = find_device(device)
        self._jobs = jobs
        self._images = self._gates = torch.empty(0)

    def load(self) -> None:
        """Render the samples, unless that is done."""
        if len(self._images):
            return
        scene_count = -(-self.capacity // VIEWS_PER_SCENE)
        count = scene_count * VIEWS_PER_SCENE
        self._require_memory(count * int(np.prod(_IMAGE_SHAPE)))
        images = torch.empty((count, *_IMAGE_SHAPE), dtype=torch.uint8, device=self._device)
        tables: list[np.ndarray] = []
        scenes = joblib.Parallel(self._jobs, return_as="generator")(
            joblib.delayed(samples.render_samples)(self._seed, index, self.hall_share)
            for index in range(scene_count)
        )
        with report_progress("rendering", count) as advance, ThreadPoolExecutor() as decoders:
            for chunk in itertools.batched(scenes, _SCENES_PER_TRANSFER, strict=False):
                encoded = [image for scene_images, _ in chunk for image in scene_images]
                decoded = np.empty((len(encoded), *_IMAGE_SHAPE), np.uint8)
                list(decoders.map(_decode_into, encoded, decoded))
                start = len(tables) * VIEWS_PER_SCENE
                images[start : start + len(decoded)] = torch.from_numpy(decoded)
                tables += [table for _, table in chunk]
                advance(len(decoded))
        self._images = images
        self._gates = torch.from_numpy(np.concatenate(tables)).to(self._device)

    def draw_batch(self, batch_size: int) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the images and gate tables of random training samples."""
        return self._draw_between(self.validation_count, self.capacity, batch_size)

    def draw_validation_batch(self, batch_size: int) -> tuple[torch.Tensor, torch.Tensor]:
        return self._draw_between(0, self.validation_count, batch_size)

    def _draw_between(self, start: int, stop: int, count: int) -> tuple[torch.Tensor, torch.Tensor]:
        indices = torch.randint(start, stop, (count,), device=self._device)
        # Gathering 8 bytes per element is several times faster than gathering 1.
        packed = self._images.flatten(1).view(torch.int64).index_select(0, indices)
        return packed.view(torch.uint8).view(-1, *_IMAGE_SHAPE), self._gates[indices]

    def _require_memory(self, byte_count: int) -> None:
        is_cuda = self._device.type == "cuda"
        free = (
            torch.cuda.mem_get_info(self._device)[0]
            if is_cuda
            else psutil.virtual_memory().available
        )
        if byte_count > free:
            raise InputError(
                f"{self.capacity} images need {byte_count / 1e9:.1f} GB, and {self._device} has "
                f"{free / 1e9:.1f} GB free; use fewer images"
            )


def _decode_into(encoded: np.ndarray, destination: np.ndarray) -> None:
    destination[:] = cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB)
