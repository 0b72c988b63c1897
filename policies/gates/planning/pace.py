"""Reduces the pace while the estimate or the tracking is too poor for the gates' clearance."""

import math

from holeshot.policies.gates.snapshot import Stateful
from holeshot.policies.gates.vectors import ZERO, add_scaled, dot, norm, normalize
from holeshot.protocol.units import Vector

_REACTION_TIME_S = 0.4  # an error that arises this shortly before a gate cannot be corrected
_AVERAGING_TIME_S = 1.0
_MAX_ERROR_FRACTION = 0.3  # of the clearance, as a root mean square
_ADAPTATION_PER_S = 0.25
_MIN_PACE = 0.6


class PaceGovernor(Stateful):
    """`pace` multiplies the speed limit, and its square the acceleration limit."""

    state_fields = ("pace", "_displacement_m", "_mean_square_m2")

    def __init__(self, clearance_m: float) -> None:
        self.pace = 1.0
        self._max_error_m = _MAX_ERROR_FRACTION * clearance_m
        self._displacement_m = ZERO
        self._mean_square_m2 = (self._max_error_m / 2) ** 2

    @property
    def precision(self) -> float:
        """1 while the error is negligible, falling to 0 well before the pace is reduced."""
        return min(max(1.5 - 4 * math.sqrt(self._mean_square_m2) / self._max_error_m, 0.0), 1.0)

    def update(self, displacement_m: Vector, velocity_mps: Vector, dt_s: float) -> None:
        """`displacement_m` is how far this frame moved the plan's start from the previous plan.

        It is the sum of the estimate's correction and of the tracking error that was given up.
        """
        decay = math.exp(-dt_s / _REACTION_TIME_S)
        self._displacement_m = add_scaled(displacement_m, decay, self._displacement_m)
        direction = normalize(velocity_mps)
        along_m = dot(self._displacement_m, direction)
        error_m = norm(add_scaled(self._displacement_m, -along_m, direction))
        fraction = min(dt_s / _AVERAGING_TIME_S, 1.0)
        self._mean_square_m2 += fraction * (error_m * error_m - self._mean_square_m2)
        excess = min(math.sqrt(self._mean_square_m2) / self._max_error_m - 1, 1.0)
        self.pace = min(max(self.pace - _ADAPTATION_PER_S * excess * dt_s, _MIN_PACE), 1.0)
