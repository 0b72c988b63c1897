"""Vector types and range checks. SI units; world z up; body x forward, y left, z up."""

import math

from holeshot.protocol.errors import InputError

Vector = tuple[float, float, float]
Quaternion = tuple[float, float, float, float]  # x, y, z, w

GRAVITY_MPS2 = 9.81


def require_finite(name: str, *values: float) -> None:
    if not all(map(math.isfinite, values)):
        raise InputError(f"{name} must be finite, not {', '.join(map(str, values))}")


def require_within(name: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise InputError(f"{name} must be from {low:g} to {high:g}, not {value}")
