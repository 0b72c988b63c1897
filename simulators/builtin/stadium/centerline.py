"""An evenly sampled closed line on the ground, and its spline fit."""

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.ndimage import gaussian_filter1d

STEP_M = 0.25  # approximate: a lap is a whole number of steps
_SMOOTHING_M = 1.5  # removes the jitter of a path drawn with a mouse
_SEARCH_OFFSETS = np.arange(-16, 33)  # relative to the previous index


class Centerline:
    """Every array has one row per point. Take an index past the end modulo `len(line)`."""

    def __init__(self, closed_m: np.ndarray) -> None:
        """`closed_m` is a dense polyline whose last point joins its first."""
        loop, distances_m = _close_and_measure(closed_m)
        self.length_m = float(distances_m[-1])
        count = max(round(self.length_m / STEP_M), 3)
        self.step_m = self.length_m / count
        sample_distances_m = np.arange(count) * self.step_m
        self.points_m = np.column_stack(
            [np.interp(sample_distances_m, distances_m, axis) for axis in loop.T]
        )
        self._complex_points = self.points_m[:, 0] + 1j * self.points_m[:, 1]
        chords = np.roll(self._complex_points, -1) - np.roll(self._complex_points, 1)
        self.headings_rad = np.angle(chords)
        heading_changes = np.angle(np.roll(chords, -1) * np.roll(chords, 1).conj())
        self.curvatures = heading_changes / (2 * self.step_m)  # 1/m, positive to the left

    def __len__(self) -> int:
        return len(self.points_m)

    def smooth(self, sigma_m: float) -> Centerline:
        """Return the line filtered with a Gaussian of `sigma_m`."""
        return Centerline(
            gaussian_filter1d(self.points_m, sigma_m / self.step_m, axis=0, mode="wrap")
        )

    def get_offset_points_m(self, left_m: float) -> np.ndarray:
        """Return the points shifted left by `left_m`."""
        left = np.column_stack([-np.sin(self.headings_rad), np.cos(self.headings_rad)])
        return self.points_m + left_m * left

    def find_nearest_index(self, x: float, y: float, previous_index: int | None = None) -> int:
        """Return the nearest point's index, searching only near `previous_index` if given."""
        if previous_index is None:
            return int(np.abs(self._complex_points - complex(x, y)).argmin())
        candidates = self._complex_points.take(_SEARCH_OFFSETS + previous_index, mode="wrap")
        return int(
            previous_index + _SEARCH_OFFSETS[np.abs(candidates - complex(x, y)).argmin()]
        ) % len(self)


def fit_spline(points_m: np.ndarray) -> Centerline:
    """Return a smoothed periodic cubic spline through `points_m`."""
    loop, distances_m = _close_and_measure(points_m)
    spline = CubicSpline(distances_m, loop, bc_type="periodic")
    return Centerline(spline(np.arange(0, distances_m[-1], STEP_M / 4))).smooth(_SMOOTHING_M)


def _close_and_measure(points_m: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the points with the first appended, and their cumulative distances."""
    loop = np.vstack([points_m, points_m[:1]])
    return loop, np.append(0, np.hypot(*np.diff(loop, axis=0).T).cumsum())
