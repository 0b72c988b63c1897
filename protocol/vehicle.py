"""A vehicle's limits, which define the full scale of a Control."""

from dataclasses import dataclass

from holeshot.protocol.units import Vector, require_within


@dataclass(frozen=True, slots=True)
class Vehicle:
    """The vehicle as a Hello declares it.

    Raises:
        InputError: If a value is out of range.
    """

    max_thrust_mps2: float = 32.4  # acceleration at thrust 1; thrust is linear in it
    max_rates_radps: Vector = (15.0, 15.0, 5.0)
    stick_tilt_rad: float = 0.6  # at full roll or pitch stick
    stick_climb_mps: float = 3.0  # at full throttle stick
    stick_yaw_radps: float = 3.0  # at full yaw stick
    radius_m: float = 0.15
    drag_per_s: float = 0.0  # deceleration for each m/s of sideways airspeed, at hover thrust
    response_s: float = 0.035  # lag of the rates and thrust behind their commands
    body_drag_per_m: float = 0.0  # deceleration divided by airspeed squared

    def __post_init__(self) -> None:
        require_within("max_thrust_mps2", self.max_thrust_mps2, 10, 500)
        for rate in self.max_rates_radps:
            require_within("max_rates_radps", rate, 0.01, 100)
        require_within("stick_tilt_rad", self.stick_tilt_rad, 0.01, 1.5)
        require_within("stick_climb_mps", self.stick_climb_mps, 0.01, 100)
        require_within("stick_yaw_radps", self.stick_yaw_radps, 0.01, 100)
        require_within("radius_m", self.radius_m, 0, 10)
        require_within("drag_per_s", self.drag_per_s, 0, 10)
        require_within("response_s", self.response_s, 0.001, 1)
        require_within("body_drag_per_m", self.body_drag_per_m, 0, 1)
