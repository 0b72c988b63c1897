"""The airframes that a track may name."""

import pkgutil

from holeshot.protocol import InputError
from holeshot.simulators.airframe import Airframe

# Mass, thrust, roll rate and pitch rate are those of the Split-S benchmark.
RACER = Airframe(
    mass_kg=0.85,
    thrust_to_weight=3.3,
    arm_m=0.15,
    inertia_kgm2=(1.0e-3, 1.0e-3, 1.7e-3),
    torque_per_thrust_m=0.05,
    radius_m=0.15,
)
# The Crazyflie's class, for gates that are too narrow for RACER.
MICRO = Airframe(
    mass_kg=0.04,
    thrust_to_weight=2.0,
    arm_m=0.046,
    inertia_kgm2=(2.5e-5, 2.5e-5, 4.5e-5),
    torque_per_thrust_m=0.012,
    radius_m=0.06,
    max_rates_radps=(10.0, 10.0, 5.0),
    stick_tilt_rad=0.35,
    stick_climb_mps=1.0,
)

AIRFRAMES = {
    "racer": f"{__name__}:RACER",
    "micro": f"{__name__}:MICRO",
    "250": "holeshot.simulators.builtin.stadium.quad:QUAD",
}


def find_airframe(name: str) -> Airframe:
    if name not in AIRFRAMES:
        raise InputError(f"there is no quad {name!r}; choose from {', '.join(AIRFRAMES)}")
    return pkgutil.resolve_name(AIRFRAMES[name])
