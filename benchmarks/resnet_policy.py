"""An untrained ResNet-50 as a plug-in, with and without batching, for capacity.py.

On a GPU both use float16 and CUDA graphs. Needs torchvision.
"""

import functools
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
import torchvision

from holeshot.policies import Policy
from holeshot.protocol import Control

DEVICE = torch.device(os.environ.get("HOLESHOT_DEVICE", "cpu"))
IS_CUDA = DEVICE.type == "cuda"
DTYPE = torch.float16 if IS_CUDA else torch.float32
INPUT_SIZE = (224, 224)

torch.set_num_threads(1)
torch.manual_seed(0)
NETWORK = torchvision.models.resnet50(num_classes=4, zero_init_residual=True)
NETWORK.to(DEVICE, DTYPE, memory_format=torch.channels_last).eval().requires_grad_(False)
COPY_THREADS = ThreadPoolExecutor(4)


class BatchRunner:
    """Runs batches of one shape: (size, height, width, 3)."""

    def __init__(self, shape):
        self._staging = torch.zeros(shape, dtype=torch.uint8, pin_memory=IS_CUDA)
        self._staging_array = self._staging.numpy()
        self._input = self._staging.to(DEVICE)
        self._graph = None
        if IS_CUDA:
            self._compute_sticks()
            torch.cuda.synchronize()
            self._graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self._graph):
                self._output = self._compute_sticks()

    def _compute_sticks(self):
        pixels = self._input.permute(0, 3, 1, 2).to(DTYPE)
        resized = torch.nn.functional.interpolate(pixels, INPUT_SIZE, mode="bilinear")
        return NETWORK(resized / 255).tanh().float()

    def run(self, images):
        copy_all = COPY_THREADS.map if len(images) > 4 else map
        list(copy_all(np.copyto, self._staging_array, images))
        if self._graph is None:
            return self._compute_sticks()[: len(images)].tolist()
        self._input[: len(images)].copy_(self._staging[: len(images)], non_blocking=True)
        self._graph.replay()
        return self._output.tolist()[: len(images)]


get_runner = functools.cache(BatchRunner)


def compute_controls(frames):
    """All frames must have one size. The batch is padded to a power of two."""
    padded_size = 1 << (len(frames) - 1).bit_length()
    runner = get_runner((padded_size, *frames[0].image.shape))
    return [Control.sticks(*sticks) for sticks in runner.run([frame.image for frame in frames])]


class Batched(Policy):
    gives = "sticks"

    def act(self, frame):
        return compute_controls([frame])[0]

    @classmethod
    def act_batch(cls, policies, frames):
        return compute_controls(frames)


class Unbatched(Batched):
    """The baseline: one shared copy of the model, called with one frame at a time."""

    @classmethod
    def act_batch(cls, policies, frames):
        return [compute_controls([frame])[0] for frame in frames]
