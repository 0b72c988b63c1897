"""The newest rollout samples, and augmented batches of them."""

import cv2
import numpy as np

from holeshot.policies.sticks.preprocessing import HEIGHT, WIDTH
from holeshot.training.sticks.pilots import get_tilt_sticks
from holeshot.training.sticks.rollouts import LANE_MIRROR_SIGNS, ROLLOUT_SAMPLE

BATCH_SIZE = 256
_NO_LANE_COUNT = 4  # views in each batch that show no lane
_BRAKE_GAIN_PER_S = 2.0
_MAX_BRAKING_MPS2 = 7.0


class ReplayBuffer:
    """A ring buffer: when it is full, new samples replace the oldest."""

    def __init__(self, capacity: int) -> None:
        self._samples = np.empty(capacity, ROLLOUT_SAMPLE)
        self._added_count = 0

    def add(self, samples: np.ndarray) -> None:
        self._samples[(self._added_count + np.arange(len(samples))) % len(self._samples)] = samples
        self._added_count += len(samples)

    def sample_batch(self, rng: np.random.Generator) -> list[np.ndarray]:
        indices = rng.integers(min(self._added_count, len(self._samples)), size=BATCH_SIZE)
        views, velocities, sticks, lanes = (
            self._samples[name][indices] for name in ROLLOUT_SAMPLE.names or ()
        )
        # Mirroring swaps the cones' sides; swapping red and blue restores their colours.
        mirrored = slice(BATCH_SIZE // 2, None)
        velocities[mirrored] *= (1, -1)
        sticks[mirrored] *= (1, -1, 1, -1)
        lanes[mirrored] *= LANE_MIRROR_SIGNS
        for index in range(_NO_LANE_COUNT):
            views[index] = _create_view_without_lane(views[index], rng)
            lanes[index] = 0
            sticks[index] = [
                _get_braking_sticks(complex(*velocity)) for velocity in velocities[index]
            ]
        tints = np.eye(3) + rng.normal(0, 0.04, (BATCH_SIZE, 3, 3))
        tints *= rng.uniform(0.8, 1.2, (BATCH_SIZE, 1, 1))
        tints[mirrored] = tints[mirrored, :, ::-1]
        for index, (view, tint) in enumerate(zip(views, tints, strict=True)):
            views[index] = cv2.transform(
                cv2.flip(view, 1) if index >= BATCH_SIZE // 2 else view, tint
            )
        return [views, velocities, sticks, lanes]


def _create_view_without_lane(view: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a blank, noise, or `view`'s skyline over bare ground. Black pixels stay black."""
    kind = rng.integers(3)
    coarse = rng.normal(size=(*rng.integers(1, (HEIGHT, WIDTH)), rng.choice([1, 3])))
    noise = cv2.resize(coarse, (WIDTH, HEIGHT)).reshape(HEIGHT, WIDTH, -1)
    if kind == 0:
        blank = np.broadcast_to(rng.uniform(-60, 200) + noise * rng.uniform(0, 4), view.shape)
    else:
        blank = rng.uniform(50, 200, 3) + noise * rng.uniform(0, 60 if kind == 1 else 12)
    if kind == 2:
        horizon = rng.integers(8, 13)
        blank[:horizon] = view[:horizon]
    return blank.clip(0, 255) * view.any(axis=-1, keepdims=True)


def _get_braking_sticks(velocity_mps: complex) -> tuple[float, float, float, float]:
    acceleration = -_BRAKE_GAIN_PER_S * velocity_mps
    return (
        0.0,
        *get_tilt_sticks(acceleration / max(abs(acceleration) / _MAX_BRAKING_MPS2, 1)),
        0.0,
    )
