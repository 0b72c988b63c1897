"""Spread and confidence intervals of race results."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

CONFIDENCE = 0.95
Interval = tuple[float, float]


def get_finish_rate_interval(finished_count: int, run_count: int) -> Interval:
    """Return the Wilson score interval of the probability of finishing."""
    low, high = stats.binomtest(finished_count, run_count).proportion_ci(CONFIDENCE, "wilson")
    return float(low), float(high)


def get_median_interval(values: Sequence[float]) -> Interval | None:
    """Return the distribution-free interval of the median, or None for fewer than 6 values."""
    if not values:
        return None
    low, high = stats.quantile_test(values).confidence_interval(CONFIDENCE)
    return None if np.isnan(low) or np.isnan(high) else (float(low), float(high))


def get_quartiles(values: Sequence[float]) -> Interval | None:
    """Return the first and third quartile, or None for fewer than 2 values."""
    if len(values) < 2:
        return None
    low, high = np.percentile(values, (25, 75)).tolist()
    return low, high
