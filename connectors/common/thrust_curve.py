"""Convert thrust, which is linear in force, to a vehicle's nonlinear throttle."""

from dataclasses import dataclass

from holeshot.protocol.units import GRAVITY_MPS2, require_within


@dataclass(frozen=True, slots=True)
class ThrustCurve:
    hover_throttle: float  # from 0 to 1
    exponent: float = 1.0  # force is proportional to throttle ** exponent

    def __post_init__(self) -> None:
        require_within("the hover throttle", self.hover_throttle, 0.1, 0.9)
        require_within("the thrust exponent", self.exponent, 1, 2)

    @property
    def max_thrust_mps2(self) -> float:
        return min(GRAVITY_MPS2 / self.hover_throttle**self.exponent, 500.0)

    def get_throttle(self, thrust_mps2: float) -> float:
        return min(self.hover_throttle * (thrust_mps2 / GRAVITY_MPS2) ** (1 / self.exponent), 1.0)
