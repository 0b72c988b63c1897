"""The physical parameters of a quadrotor."""

from dataclasses import dataclass

from holeshot.protocol import Vehicle
from holeshot.protocol.units import GRAVITY_MPS2, Vector

RESPONSE_PER_MOTOR_LAG = 1.2


@dataclass(frozen=True, slots=True)
class Airframe:
    """The keys of a vehicle file. docs/simulator.md describes them."""

    mass_kg: float
    thrust_to_weight: float
    arm_m: float  # from the centre to a rotor
    inertia_kgm2: Vector
    torque_per_thrust_m: float
    radius_m: float  # for collisions
    motor_lag_s: float = 0.03
    rotor_drag_per_s: float = 0.3  # at hover; it grows with rotor speed
    body_drag_per_m: float = 0.003  # deceleration over airspeed squared
    max_rates_radps: Vector = (15.0, 15.0, 5.0)
    stick_tilt_rad: float = 0.6
    stick_climb_mps: float = 3.0
    stick_yaw_radps: float = 3.0
    response_s: float | None = None  # the rate loop's lag; None means 1.2 * motor_lag_s

    @property
    def vehicle(self) -> Vehicle:
        """The limits that the Hello declares for this airframe."""
        return Vehicle(
            self.thrust_to_weight * GRAVITY_MPS2,
            self.max_rates_radps,
            self.stick_tilt_rad,
            self.stick_climb_mps,
            self.stick_yaw_radps,
            self.radius_m,
            self.rotor_drag_per_s,
            self.response_s or RESPONSE_PER_MOTOR_LAG * self.motor_lag_s,
            self.body_drag_per_m,
        )
