"""The conventions and the vehicle of the AI Grand Prix simulator, which vary by build."""

from dataclasses import dataclass, field, replace

from holeshot.connectors.aigp.signs import SignCorrection
from holeshot.connectors.common.thrust_curve import ThrustCurve
from holeshot.protocol import (
    Course,
    Vehicle,
)
from holeshot.protocol.units import Vector

RADIANS_MASK = 144  # from build 3390, bit 16 on top of the usual 128 selects rad/s
# Fitted to teams' flight logs: the true rate is -1 times the command with RADIANS_MASK, and 2.5,
# 2.4 and 2.2 times the command with mask 128.
_RADIANS_GAINS = (-1.0, -1.0, -1.0)
_LEGACY_GAINS = (0.4, 0.41, 0.46)


@dataclass(frozen=True, slots=True)
class AigpConfig:
    course: Course | None = None  # replaces the simulator's
    speed_mps: float | None = None
    odometry: bool = True  # if the simulator sends it
    reset: bool = False
    rate_mask: int = RADIANS_MASK
    rate_gains: Vector | None = None  # None selects them by `rate_mask`
    gyro_signs: Vector = (-1.0, -1.0, -1.0)
    curve: ThrustCurve = field(default_factory=lambda: ThrustCurve(0.27, 1.55))
    vehicle: Vehicle | None = None
    camera_delay_s: float = 0.038
    wait_s: float = 60.0  # for the simulator
    track_wait_s: float = 3.0  # and then for its track

    def get_rate_gains(self) -> Vector:
        return self.rate_gains or (_RADIANS_GAINS if self.rate_mask & 16 else _LEGACY_GAINS)

    def with_corrected_signs(self, correction: SignCorrection) -> AigpConfig:
        """Return the configuration for a new attempt, which starts with a reset."""
        return replace(
            self,
            reset=True,
            rate_gains=multiply_axes(self.get_rate_gains(), correction.command),
            gyro_signs=multiply_axes(self.gyro_signs, correction.gyro),
        )


def multiply_axes(a: Vector, b: Vector) -> Vector:
    return a[0] * b[0], a[1] * b[1], a[2] * b[2]


def create_vehicle(curve: ThrustCurve) -> Vehicle:
    return Vehicle(curve.max_thrust_mps2, (8.0, 8.0, 4.0), radius_m=0.2, response_s=0.05)
