"""numba settings for the simulators, and random numbers that are a function of their index."""

import math
from typing import Any

import numba
import numpy as np
from numba.extending import register_jitable

from holeshot.protocol import rotations
from holeshot.protocol.units import Quaternion, Vector

compiled: Any = numba.njit(cache=True, nogil=True, error_model="numpy")
inlined: Any = numba.njit(cache=True, nogil=True, error_model="numpy", forceinline=True)

for _function in (
    rotations.subtract,
    rotations.dot,
    rotations.cross,
    rotations.multiply_quaternions,
    rotations.invert_quaternion,
    rotations.rotate_vector,
    rotations.euler_to_quaternion,
):
    register_jitable(_function)

# The first of each user's channels in `get_uniform`.
GUST_CHANNEL = 0  # 3 channels
ODOMETRY_CHANNEL = 3  # 7 channels
DROP_CHANNEL = 10
JITTER_CHANNEL = 11  # 3 channels
EPISODE_CHANNEL = 14


@compiled
def get_uniform(seed: int, channel: int, index: int) -> float:
    """Return a pseudo-random number from -1 to 1: SplitMix64 of the three arguments."""
    counter = np.uint64(index) * np.uint64(64) + np.uint64(channel + 1)
    bits = np.uint64(seed) + counter * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float(np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(11))) / 2.0**52 - 1


@compiled
def get_smooth_noise(seed: int, channel: int, phase: float) -> float:
    """Interpolate smoothly between a uniform value at each whole `phase`. It starts at 0."""
    index = math.floor(max(phase, 0.0))
    fraction = max(phase, 0.0) - index
    start = get_uniform(seed, channel, index) if index else 0.0
    end = get_uniform(seed, channel, index + 1)
    return start + (end - start) * fraction * fraction * (3 - 2 * fraction)


@compiled
def get_vector(array: np.ndarray, start: int) -> Vector:
    return array[start], array[start + 1], array[start + 2]


@compiled
def get_quaternion(array: np.ndarray, start: int) -> Quaternion:
    return array[start], array[start + 1], array[start + 2], array[start + 3]


@compiled
def store(array: np.ndarray, start: int, values: tuple[float, ...]) -> None:
    for index in range(len(values)):
        array[start + index] = values[index]


@compiled
def add_scaled(a: Vector, b: Vector, factor: float) -> Vector:
    return a[0] + b[0] * factor, a[1] + b[1] * factor, a[2] + b[2] * factor
