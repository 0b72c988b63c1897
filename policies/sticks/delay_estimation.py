"""The delay from a frame's capture to its control taking effect, estimated from the levelled views.

If dead reckoning assumes a delay that is too short by e, its attitude leads the true one by e
times the body rates, and the horizon of the levelled view moves whenever those rates change. That
motion feeds back through the network as a roll oscillation at about 2 Hz. Here it is regressed on
the change in rates, which gives e.
"""

import numba
import numpy as np

from holeshot.policies.sticks.preprocessing import WIDTH, get_bearing_rad, get_elevation_rad

INITIAL_DELAY_S = 0.018
MAX_DELAY_S = 0.1
_FIRST_ROW = 4
_ROW_COUNT = 11  # around the horizon, where translation moves the image least
_SECTOR_COUNT = 8  # rows are averaged over each sector, which removes most of the effect of yaw
_SECTOR_WIDTH = WIDTH // _SECTOR_COUNT
_BEARINGS_RAD = get_bearing_rad((np.arange(_SECTOR_COUNT) + 0.5) * _SECTOR_WIDTH)
_ELEVATIONS_RAD = get_elevation_rad(_FIRST_ROW + np.arange(_ROW_COUNT) + 0.5)
_OUTLIER_LEVEL = 4.0  # of 255: the RMS change at which a sector has half its weight
_MEMORY_S = 1.5
_MIN_INFORMATION = 2e7  # about 0.2 s of racing; it holds the estimate in steady flight
_MAX_FRAME_GAP_S = 0.06


class DelayEstimator:
    """Recursive least squares with exponential forgetting."""

    def __init__(self, delay_s: float = INITIAL_DELAY_S) -> None:
        self.delay_s = delay_s
        self._information = 0.0
        self._profiles = np.full((_SECTOR_COUNT, _ROW_COUNT, 3), np.nan)
        self._rates_radps = np.zeros(3)

    def update(self, view: np.ndarray, level_rates_radps: np.ndarray, dt_s: float) -> None:
        """Use a levelled view, and the dead-reckoned rates in the level frame at its capture."""
        correlation, information = _regress_profiles(
            view, self._profiles, level_rates_radps - self._rates_radps
        )
        self._rates_radps = level_rates_radps
        if 0 < dt_s < _MAX_FRAME_GAP_S:
            self._information = self._information * (1 - dt_s / _MEMORY_S) + information
            error_s = correlation / (self._information + _MIN_INFORMATION)
            self.delay_s = min(max(self.delay_s + error_s, 0.0), MAX_DELAY_S)


@numba.njit("UniTuple(f8, 2)(u1[:, :, ::1], f8[:, :, ::1], f8[::1])", cache=True, nogil=True)
def _regress_profiles(
    view: np.ndarray, profiles: np.ndarray, rate_change_radps: np.ndarray
) -> tuple[float, float]:
    """Replace `profiles` with those of `view`, and return the two sums of the normal equation."""
    correlation = information = 0.0
    profile = np.empty((_ROW_COUNT, 3))
    for sector in range(_SECTOR_COUNT):
        profile[:] = 0.0
        for row in range(_ROW_COUNT):
            for column in range(sector * _SECTOR_WIDTH, (sector + 1) * _SECTOR_WIDTH):
                red, green, blue = view[_FIRST_ROW + row, column]
                is_in_frame = (red | green | blue) > 0
                profile[row, 0] += red / _SECTOR_WIDTH if is_in_frame else np.nan
                profile[row, 1] += green / _SECTOR_WIDTH
                profile[row, 2] += blue / _SECTOR_WIDTH
        previous = profiles[sector]
        bearing_rad = _BEARINGS_RAD[sector]
        shift_radps = rate_change_radps[0] * np.sin(bearing_rad)
        shift_radps += rate_change_radps[1] * np.cos(bearing_rad)
        product_sum = jacobian_sum = change_sum = 0.0
        for row in range(_ROW_COUNT):
            above = max(row - 1, 0)
            below = min(row + 1, _ROW_COUNT - 1)
            scale = shift_radps / (2 * (_ELEVATIONS_RAD[above] - _ELEVATIONS_RAD[below]))
            for k in range(3):
                step = (
                    profile[above, k] - profile[below, k] + previous[above, k] - previous[below, k]
                )
                change = profile[row, k] - previous[row, k]
                product_sum += scale * step * change
                jacobian_sum += (scale * step) ** 2
                change_sum += change**2
        if np.isfinite(change_sum):  # the sector is inside both frames
            weight = 1 / (1 + change_sum / (profile.size * _OUTLIER_LEVEL**2))
            correlation += weight * product_sum
            information += weight * jacobian_sum
        for row in range(_ROW_COUNT):
            for k in range(3):
                previous[row, k] = profile[row, k]
    return correlation, information
