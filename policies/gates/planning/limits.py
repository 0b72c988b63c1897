"""The planner's limits: from the vehicle and the gates, then adapted in flight."""

import math
from typing import NamedTuple

import numpy as np

from holeshot.policies.gates.planning.costs import LIMITS
from holeshot.protocol import Camera, Course, Vehicle
from holeshot.protocol.units import GRAVITY_MPS2

_THRUST_FRACTION = 0.88  # of the thrust above hover; the rest is the controller's reserve
_PRECISE_THRUST_FRACTION = 0.97  # the same with no tracking error
_SNAP_WEIGHT = 4e-8  # s per (m/s^4)^2 s
_SPEED_PER_CLEARANCE_PER_S = 44.0  # default speed per metre of clearance
_ACCELERATION_PER_CLEARANCE_PER_S2 = 62.0
_ACCELERATION_TIME_S = 1.0  # the default speed is reached or lost in this time
_BRAKING_FRACTION = 0.75  # of the maximum horizontal acceleration, before an unobserved gate
_MAX_SPEED_MPS = 60.0


class Performance(NamedTuple):
    """What is currently known of the vehicle."""

    max_thrust_mps2: float
    rotor_drag_per_s: float  # at hover thrust
    body_drag_per_m: float


def get_clearance_m(course: Course, vehicle: Vehicle) -> float:
    """Return the tightest gate's half opening less the vehicle's radius."""
    half_sizes_m = [min(gate.half_size_m) for gate in course.gates if gate.shape != "waypoint"]
    return max(min(half_sizes_m, default=1.0) - vehicle.radius_m, 0.05)


def get_default_speed_mps(course: Course, vehicle: Vehicle) -> float:
    """Return the top speed for a course that gives none."""
    acceleration_mps2 = math.sqrt(vehicle.max_thrust_mps2**2 - GRAVITY_MPS2**2)
    vehicle_limit_mps = acceleration_mps2 / (1 / _ACCELERATION_TIME_S + vehicle.drag_per_s)
    return min(_SPEED_PER_CLEARANCE_PER_S * get_clearance_m(course, vehicle), vehicle_limit_mps)


def get_view_range_rad(camera: Camera) -> tuple[float, float]:
    """Return the lowest and highest elevation in body axes at which a gate is well in view."""
    pixels = [[camera.cx, 0.95 * camera.height], [camera.cx, 0.05 * camera.height]]
    rays = camera.back_project(pixels)
    lowest, highest = np.nan_to_num(np.arctan2(-rays[:, 1], rays[:, 2])) + camera.tilt_rad
    return max(lowest + 0.1, -math.pi / 2), min(highest - 0.1, math.pi / 2)


def create_limits(course: Course, vehicle: Vehicle, camera: Camera) -> np.ndarray:
    """Return one row of LIMITS for the vehicle as it is declared."""
    speed_mps = min(course.speed_mps or get_default_speed_mps(course, vehicle), _MAX_SPEED_MPS)
    limits = np.zeros(1, LIMITS)
    limits["max_speed_mps"] = speed_mps
    limits["max_spare_mps2"] = _ACCELERATION_PER_CLEARANCE_PER_S2 * get_clearance_m(course, vehicle)
    nominal = Performance(vehicle.max_thrust_mps2, vehicle.drag_per_s, vehicle.body_drag_per_m)
    update_limits(limits, nominal, 1.0, 0.0, math.inf)
    spare_mps2 = limits["thrust_mps2"].item() - GRAVITY_MPS2
    # Penalize snap more at low speed, low thrust or long response time.
    smoothing = max(1.0, 9 / max(speed_mps, 2), 16 / spare_mps2, vehicle.response_s / 0.05)
    limits["snap_weight"] = _SNAP_WEIGHT * min(smoothing, 5.0) ** 4
    limits["step_s"] = min(max(0.7 / speed_mps, 0.1), 0.2)
    limits["rate_radps"] = min(*vehicle.max_rates_radps[:2], 0.6 / vehicle.response_s) / 2
    limits["min_view_sine"], limits["max_view_sine"] = np.sin(get_view_range_rad(camera))
    return limits


def update_limits(
    limits: np.ndarray,
    performance: Performance,
    pace: float,
    precision: float,
    speed_cap_mps: float,
) -> None:
    row = limits[0]
    fraction = _THRUST_FRACTION + precision * (_PRECISE_THRUST_FRACTION - _THRUST_FRACTION)
    spare_mps2 = fraction * max(performance.max_thrust_mps2 - GRAVITY_MPS2, 0.2)
    spare_mps2 = min(spare_mps2, row["max_spare_mps2"]) * pace**2
    speed_mps = min(row["max_speed_mps"] * pace, speed_cap_mps)
    row["speed_mps"] = speed_mps
    row["min_pass_speed_mps"] = min(speed_mps / 2, 0.8 * math.sqrt(spare_mps2))
    row["thrust_mps2"] = GRAVITY_MPS2 + spare_mps2
    row["braking_mps2"] = _BRAKING_FRACTION * math.sqrt(
        spare_mps2 * (spare_mps2 + 2 * GRAVITY_MPS2)
    )
    row["drag_per_s"] = performance.rotor_drag_per_s * math.sqrt(1 + spare_mps2 / GRAVITY_MPS2)
    row["drag_per_m"] = performance.body_drag_per_m
