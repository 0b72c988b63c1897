"""Decoding of the finder's output into candidate quads."""

import functools
import math

import numba
import numpy as np

from holeshot.policies.gates.detectors.patches import get_patch_axes, measure_sides_px

STRIDES_PX = (8, 16, 32)  # each level of the finder detects gates of about three strides
SAME_GATE_SIDES = 0.3  # quads whose corners are closer than this are duplicates

_compiled = numba.njit(cache=True, nogil=True, error_model="numpy")


@functools.lru_cache(maxsize=16)
def get_cells(width: int, height: int) -> np.ndarray:
    """Return (x, y, stride) of each of the finder's cells, in output order."""
    levels = []
    for stride in STRIDES_PX:
        y, x = np.mgrid[0:height:stride, 0:width:stride].reshape(2, -1)
        levels.append(np.stack([x + 1.5, y + 1.5, np.full(len(x), stride)], axis=1))
    return np.concatenate(levels)


@_compiled
def propose_quads(
    cell_outputs: np.ndarray, cells: np.ndarray, min_logit: float, max_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the best quads (n, 4, 2) and their logits, averaging cells that agree.

    `cell_outputs` is (9, cells): a logit, then four corner offsets from the cell, in strides.
    """
    chosen = np.flatnonzero(cell_outputs[0] > min_logit - 0.5)
    logits = np.empty(len(chosen))
    quads = np.empty((len(chosen), 4, 2))
    for i, cell in enumerate(chosen):
        logits[i] = cell_outputs[0, cell]
        for k in range(8):
            quads[i, k // 2, k % 2] = (
                cells[cell, k % 2] + cells[cell, 2] * cell_outputs[1 + k, cell]
            )
    sides = measure_sides_px(quads)
    merged = np.zeros((max_count, 4, 2))
    best_logits = np.empty(max_count)
    count = 0
    while count < max_count and len(logits) and logits.max() > min_logit:
        best = logits.argmax()
        best_logits[count] = logits[best]
        total = 0.0
        for i in range(len(logits)):
            gap_px, rotation = match_corners(quads[best], quads[i])
            if i == best or gap_px < SAME_GATE_SIDES * min(sides[best], sides[i]):
                weight = math.exp(logits[i] - best_logits[count])
                total += weight
                for k in range(8):
                    merged[count, k // 2, k % 2] += (
                        weight * quads[i, (k // 2 + rotation) % 4, k % 2]
                    )
                logits[i] = -math.inf
        for k in range(8):
            merged[count, k // 2, k % 2] /= total
        count += 1
    return merged[:count], best_logits[:count]


@_compiled
def move_quads(quads: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """Apply the refiner's corner shifts, which are along each patch's axes."""
    axes = get_patch_axes(quads)
    shifted = quads.copy()
    for i in range(len(quads)):
        for corner in range(4):
            right, down = outputs[i, 1 + 2 * corner], outputs[i, 2 + 2 * corner]
            for k in range(2):
                shifted[i, corner, k] += right * axes[i, 0, k] + down * axes[i, 1, k]
    return shifted


def select_distinct(
    quads: np.ndarray, confidences: np.ndarray, min_confidence: float
) -> list[tuple[int, list[int]]]:
    """Return the index and corner order of one convex quad per gate, most confident first."""
    first_corners = _suppress_duplicates(
        quads, np.argsort(-confidences), confidences >= min_confidence
    )
    return [(i, [(first + k) % 4 for k in range(4)]) for i, first in first_corners.tolist()]


@_compiled
def _suppress_duplicates(
    quads: np.ndarray, ranked: np.ndarray, is_allowed: np.ndarray
) -> np.ndarray:
    kept = np.empty((len(quads), 2), np.int64)
    sides = measure_sides_px(quads)
    count = 0
    for i in ranked:
        quad = quads[i]
        is_kept = is_allowed[i]
        first = 0
        for k in range(4):
            ahead_x, ahead_y = quad[k, 0] - quad[k - 1, 0], quad[k, 1] - quad[k - 1, 1]
            back_x, back_y = quad[k - 2, 0] - quad[k - 1, 0], quad[k - 2, 1] - quad[k - 1, 1]
            is_kept &= ahead_x * back_y > ahead_y * back_x
            if quad[k, 0] + quad[k, 1] < quad[first, 0] + quad[first, 1]:
                first = k
        for j in kept[:count, 0]:
            is_kept &= match_corners(quad, quads[j])[0] > SAME_GATE_SIDES * min(sides[i], sides[j])
        kept[count, 0], kept[count, 1] = i, first
        count += is_kept
    return kept[:count]


@_compiled
def match_corners(a: np.ndarray, b: np.ndarray) -> tuple[float, int]:
    """Return the mean corner distance of two clockwise quads, and b's match for a[0]."""
    min_total = math.inf
    best = 0
    for rotation in range(4):
        total = 0.0
        for k in range(4):
            other = (k + rotation) % 4
            total += math.sqrt((a[k, 0] - b[other, 0]) ** 2 + (a[k, 1] - b[other, 1]) ** 2)
        if total < min_total:
            min_total = total
            best = rotation
    return min_total / 4, best
