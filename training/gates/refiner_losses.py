"""Fine-tuning only the refiner of `corners`, which on a CPU is several times faster per patch.

The proposals come from the base model's quantised finder, and patches from the detector's sampler.
"""

import numpy as np
import torch
from torch import Tensor

from holeshot.policies.gates.detectors.corners import MAX_CANDIDATES, CornerDetector
from holeshot.policies.gates.detectors.patches import Pyramid
from holeshot.simulators.builtin.render import expose
from holeshot.training.gates.batch_transforms import MIN_LIGHT
from holeshot.training.gates.corner_losses import compute_refiner_losses
from holeshot.training.gates.corner_network import CornerNetwork
from holeshot.training.gates.samples import SAMPLE_HEIGHT, SAMPLE_WIDTH

_JITTERED_LABELS = 3
_FALLBACK_QUAD = np.array([[[40.0, 40.0], [80.0, 40.0], [80.0, 80.0], [40.0, 80.0]]])


class _HostPyramids:
    def __init__(self, images: Tensor) -> None:
        self.pyramids = [Pyramid(image) for image in images.numpy()]

    def sample_patches(self, quads: Tensor) -> Tensor:
        pairs = zip(self.pyramids, quads.double().contiguous().numpy(), strict=True)
        patches = np.concatenate([pyramid.sample_patches(each) for pyramid, each in pairs])
        return torch.from_numpy(patches).contiguous(memory_format=torch.channels_last)


def augment_refiner_batch(images: Tensor, gates: Tensor) -> tuple[Tensor, Tensor]:
    """Vary the colour order, light and noise of uint8 samples. Patches need no crop or zoom."""
    rng = np.random.default_rng(int(torch.randint(1 << 62, ())))
    augmented = []
    for image in images.numpy():
        if rng.random() < 0.2:
            image = image[..., rng.permutation(3)]
        if rng.random() < 0.55:
            is_dim = rng.random() < 0.5
            light = MIN_LIGHT ** rng.uniform(0.2, 1) if is_dim else rng.uniform(0.75, 1.3)
            image = expose(image, light, rng)
        augmented.append(image)
    return torch.from_numpy(np.stack(augmented)), gates


def compute_refiner_only_losses(
    network: CornerNetwork, base: CornerDetector, images: Tensor, gates: Tensor
) -> dict[str, Tensor]:
    """Take a batch from `augment_refiner_batch`."""
    sampler = _HostPyramids(images)
    proposals = []
    for pyramid in sampler.pyramids:
        quads, _ = base.run_finder(pyramid, SAMPLE_WIDTH, SAMPLE_HEIGHT)
        proposals.append(np.resize(quads if len(quads) else _FALLBACK_QUAD, (MAX_CANDIDATES, 4, 2)))
    quads_px = torch.from_numpy(np.stack(proposals)).float()
    corners = gates[..., :8].unflatten(2, (4, 2))
    # Anticlockwise corners give a mirrored patch.
    is_mirrored = torch.rand(len(images), 1, 1, 1) < 0.5
    quads_px, corners = (
        torch.where(is_mirrored, each.flip(2), each) for each in (quads_px, corners)
    )
    gates = torch.cat([corners.flatten(2), gates[..., 8:]], 2)
    size_px = SAMPLE_WIDTH, SAMPLE_HEIGHT
    return compute_refiner_losses(network, sampler, quads_px, gates, size_px, _JITTERED_LABELS)
