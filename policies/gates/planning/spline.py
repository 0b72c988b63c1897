"""Uniform quartic B-splines, and a solver for their banded normal equations.

A spline is an array of control points (n, 3), `step_s` apart. It lasts n - 4 steps, and is near
point i at step i - 1.5. Its snap is constant within a step.
"""

import math

import numpy as np

from holeshot.policies.gates.vectors import (
    Motion,
    compiled,
    compiled_helper,
)
from holeshot.protocol.units import Vector

SPAN = 5  # control points that influence one step
BAND = 3 * SPAN
# Row k holds each control point's coefficient of u^k, where u runs from 0 to 1 over a step.
_BASIS = (
    np.array(
        [
            [1, 11, 11, 1, 0],
            [-4, -12, 12, 4, 0],
            [6, -6, -6, 6, 0],
            [-4, 12, -12, 4, 0],
            [1, -4, 6, -4, 1],
        ]
    )
    / 24
)


@compiled_helper
def compute_basis_weights(
    point_count: int, step_s: float, time_s: float, weights: np.ndarray
) -> int:
    """Fill `weights` (5, 5) for position to snap at `time_s`; return the first point's index."""
    first_index = min(max(int(time_s / step_s), 0), point_count - SPAN)
    u = time_s / step_s - first_index
    for i in range(SPAN):
        a, b, c, d, e = _BASIS[0, i], _BASIS[1, i], _BASIS[2, i], _BASIS[3, i], _BASIS[4, i]
        weights[0, i] = a + u * (b + u * (c + u * (d + u * e)))
        weights[1, i] = (b + u * (2 * c + u * (3 * d + u * 4 * e))) / step_s
        weights[2, i] = (2 * c + u * (6 * d + u * 12 * e)) / (step_s * step_s)
        weights[3, i] = (6 * d + u * 24 * e) / (step_s * step_s * step_s)
        weights[4, i] = 24 * e / (step_s * step_s * step_s * step_s)
    return first_index


@compiled_helper
def get_point(points: np.ndarray, index: int) -> Vector:
    return points[index, 0], points[index, 1], points[index, 2]


@compiled_helper
def evaluate_derivative(
    points: np.ndarray, first_index: int, weights: np.ndarray, order: int
) -> Vector:
    x = y = z = 0.0
    for i in range(SPAN):
        x += weights[order, i] * points[first_index + i, 0]
        y += weights[order, i] * points[first_index + i, 1]
        z += weights[order, i] * points[first_index + i, 2]
    return x, y, z


@compiled
def sample_motion(points: np.ndarray, step_s: float, time_s: float) -> Motion:
    """Return position, velocity, acceleration and jerk."""
    weights = np.empty((SPAN, SPAN))
    first_index = compute_basis_weights(len(points), step_s, time_s, weights)
    return (
        evaluate_derivative(points, first_index, weights, 0),
        evaluate_derivative(points, first_index, weights, 1),
        evaluate_derivative(points, first_index, weights, 2),
        evaluate_derivative(points, first_index, weights, 3),
    )


@compiled_helper
def solve_banded(matrix: np.ndarray, vector: np.ndarray) -> None:
    """Solve in place by Cholesky. matrix[i, k] is the entry of row i and column i + k."""
    size = len(vector)
    for i in range(size):
        width = min(BAND, size - i)
        scale = 1 / math.sqrt(max(matrix[i, 0], 1e-12))
        vector[i] *= scale
        for k in range(width):
            matrix[i, k] *= scale
        for k in range(1, width):
            factor = matrix[i, k]
            vector[i + k] -= factor * vector[i]
            for j in range(k, width):
                matrix[i + k, j - k] -= factor * matrix[i, j]
    for i in range(size - 1, -1, -1):
        for k in range(1, min(BAND, size - i)):
            vector[i] -= matrix[i, k] * vector[i + k]
        vector[i] /= matrix[i, 0]
