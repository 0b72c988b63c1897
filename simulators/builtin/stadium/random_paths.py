"""Randomly generated paths for training and evaluation."""

import itertools
import math

import numpy as np

from holeshot.protocol import InputError
from holeshot.simulators.builtin.stadium.centerline import Centerline
from holeshot.simulators.builtin.stadium.layout import (
    compute_clearances_m,
    create_stadium_track,
    get_centerline,
)
from holeshot.simulators.tracks.track import Track

_HALF_EXTENT_M = np.array([66.0, 46.0])
_MIN_LANE_DISTANCE_M = 6.5
_MAX_OVERLAP_M = 40.0  # of centerline closer than that to another segment


def generate_track(seed: int) -> Track:
    """Generate a blob, circuit, hairpin maze or figure of eight. Odd seeds run clockwise."""
    rng = np.random.default_rng([seed, 11])
    generate_points = (
        _generate_blob,
        _generate_circuit,
        _generate_circuit,
        _generate_maze,
        _generate_maze,
        _generate_maze,
        _generate_eight,
    )[rng.integers(7)]
    while True:
        points = generate_points(rng) * _HALF_EXTENT_M * rng.uniform(0.5, 2, 2).clip(max=1)
        x, y = points.T
        if (x @ np.roll(y, -1) < y @ np.roll(x, -1)) != seed % 2:
            points = points[::-1]
        path = tuple(map(tuple, np.roll(points, rng.integers(99), axis=0).round(1).tolist()))
        try:
            line = get_centerline(path)
            overlap_m = (compute_clearances_m(line) < _MIN_LANE_DISTANCE_M).sum() * line.step_m
            if overlap_m <= _MAX_OVERLAP_M * (generate_points is _generate_eight):
                return create_stadium_track(f"drawn-{seed}", path)
        except InputError:
            continue


def _generate_blob(rng: np.random.Generator) -> np.ndarray:
    count = rng.integers(5, 15)
    angles = (np.arange(count) + rng.uniform(-0.3, 0.3, count) + rng.random()) / count
    radii = rng.uniform(rng.uniform(0.3, 0.9), 1, count)
    return np.column_stack([radii * np.cos(math.tau * angles), radii * np.sin(math.tau * angles)])


def _generate_circuit(rng: np.random.Generator) -> np.ndarray:
    """Return a few corners, with some of the long segments between them straight."""
    corners = _generate_tour(rng, int(rng.integers(6, 24)), 0.35)
    points = []
    for corner, next_corner in zip(corners, np.roll(corners, -1, axis=0), strict=True):
        straight = math.dist(corner, next_corner) > 0.8 and rng.random() < 0.6
        points += list(np.linspace(corner, next_corner, 3 if straight else 1, endpoint=False))
    return np.array(points)


def _generate_maze(rng: np.random.Generator) -> np.ndarray:
    """Return straights joined by rounded corners, with one long straight along a side."""
    corners = _generate_tour(rng, int(rng.integers(15, 60)), rng.uniform(0.3, 0.45))
    corners = corners[(corners[:, 1] > -0.45) | (np.abs(corners[:, 0]) > rng.uniform(0, 0.8))]
    rounded = Centerline(corners * _HALF_EXTENT_M).smooth(rng.uniform(5, 10))
    return rounded.points_m[:-16:32] / _HALF_EXTENT_M * rng.choice([-1, 1])


def _generate_tour(
    rng: np.random.Generator, candidate_count: int, min_distance: float
) -> np.ndarray:
    """Return random points, ordered so that the closed path does not cross itself."""
    points: list[complex] = []
    for x, y in rng.uniform(-1, 1, (candidate_count, 2)):
        if all(abs(complex(x, y) - other) > min_distance for other in points):
            points.append(complex(x, y))
    for _ in range(3):  # 2-opt
        for i, j in itertools.combinations(range(len(points)), 2):
            a, b, c, d = points[i - 1], points[i], points[j], points[(j + 1) % len(points)]
            if abs(a - c) + abs(b - d) < abs(a - b) + abs(c - d):
                points[i : j + 1] = points[i : j + 1][::-1]
    return np.column_stack([np.real(points), np.imag(points)])


def _generate_eight(rng: np.random.Generator) -> np.ndarray:
    count = rng.integers(8, 13)
    angles = (np.arange(count) + rng.random()) * math.tau / count
    lemniscate = np.column_stack([np.cos(angles), np.sin(2 * angles) * rng.uniform(0.5, 1)])
    return 0.85 * lemniscate + rng.uniform(-0.15, 0.15, (count, 2))
