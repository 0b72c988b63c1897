"""The stabiliser: it converts sticks, attitude, velocity or a failsafe to thrust and body rates.

The functions are plain Python that numba can also compile, for the vector environment.
"""

import math

from holeshot.protocol import Control, Odometry, Vehicle
from holeshot.protocol.messages import ControlValues
from holeshot.protocol.rotations import (
    euler_to_quaternion,
    invert_quaternion,
    is_attitude,
    multiply_quaternions,
    quaternion_to_euler,
    rotate_vector,
)
from holeshot.protocol.units import GRAVITY_MPS2, Quaternion, Vector

_LEVEL_GAIN_PER_S = 12.0
_CLIMB_GAIN_PER_S = 6.0
_HEIGHT_GAIN_PER_S2 = 12.0
_TRIM_GAIN_PER_S3 = 6.0
_HEADING_GAIN_PER_S = 5.0
_BRAKE_GAIN_PER_S = 3.5
_MAX_BRAKING_THRUST = 0.85  # the remainder is reserved for height control

# The target height in metres (NaN adopts the current height), and the thrust trim in m/s^2.
HeightLoop = tuple[float, float]


class Stabiliser:
    """An attitude and height controller. It stores the target height, so use one per vehicle.

    Only the odometry's attitude is required. If height or velocity is NaN, it commands hover
    thrust, and a failsafe levels without braking.
    """

    def __init__(self, vehicle: Vehicle) -> None:
        self._vehicle = vehicle
        self._height_loop: HeightLoop = (math.nan, 0.0)
        margin = (_MAX_BRAKING_THRUST * vehicle.max_thrust_mps2) ** 2 - GRAVITY_MPS2**2
        self._braking_mps2 = min(math.sqrt(max(margin, 1.0)), 2.5 * GRAVITY_MPS2)

    def compute_rates(self, control: Control, odometry: Odometry, dt_s: float) -> Control:
        """Return the thrust and rates that track `control`. Rates are returned unchanged."""
        if control.kind in ("rates", "attitude"):
            self._height_loop = (math.nan, self._height_loop[1])
            if control.kind == "attitude":
                return self._track_attitude(control.values, odometry.world_from_body)
            return control
        if control.kind == "velocity":
            return self._track_velocity(control.values, odometry, dt_s)
        lift = self._update_lift(control.values[0] * self._vehicle.stick_climb_mps, odometry, dt_s)
        values = track_sticks(self._vehicle, control.values, lift, odometry.world_from_body)
        return Control.rates(*values)

    def compute_braking_rates(self, odometry: Odometry, dt_s: float) -> Control:
        """Return the thrust and rates that stop the vehicle and hold a hover."""
        return self._track_velocity((0.0, 0.0, 0.0, 0.0), odometry, dt_s)

    def _track_velocity(self, values: ControlValues, odometry: Odometry, dt_s: float) -> Control:
        """Without a velocity estimate the vehicle only levels."""
        forward_mps, left_mps, climb_mps, yaw_rate_radps = values
        attitude = odometry.world_from_body
        heading_rad = quaternion_to_euler(attitude)[2] if is_attitude(attitude) else 0.0
        drag_factor = 1 + self._vehicle.drag_per_s / _BRAKE_GAIN_PER_S  # feeds the drag forward
        cos, sin = drag_factor * math.cos(heading_rad), drag_factor * math.sin(heading_rad)
        error_x = forward_mps * cos - left_mps * sin - odometry.velocity_mps[0]
        error_y = forward_mps * sin + left_mps * cos - odometry.velocity_mps[1]
        error_mps = math.hypot(error_x, error_y)
        lift = self._update_lift(climb_mps, odometry, dt_s)
        up = (0.0, 0.0, 1.0)
        if 0 < error_mps < math.inf:
            margin = math.sqrt(max(self._vehicle.max_thrust_mps2**2 * 0.9 - lift * lift, 0.0))
            gain = min(_BRAKE_GAIN_PER_S * error_mps, self._braking_mps2, margin) / error_mps
            up = (gain * error_x, gain * error_y, max(lift, GRAVITY_MPS2))
        rates = track_thrust_direction(self._vehicle, up, lift, yaw_rate_radps, attitude)
        return Control.rates(*rates)

    def _track_attitude(self, values: ControlValues, attitude: Quaternion) -> Control:
        """Tilt has priority over heading, because the yaw axis has the least authority."""
        thrust, roll, pitch, yaw = values
        if not is_attitude(attitude):
            return Control.rates(thrust)
        target = euler_to_quaternion(roll, pitch, yaw)
        up = rotate_vector(target, (0.0, 0.0, 1.0))
        _, roll_rate, pitch_rate, _ = track_thrust_direction(self._vehicle, up, 0.0, 0.0, attitude)
        _, _, z, w = multiply_quaternions(invert_quaternion(attitude), target)
        heading_error_rad = math.remainder(2 * math.atan2(z, w), math.tau)
        yaw_rate = clamp(_HEADING_GAIN_PER_S * heading_error_rad, self._vehicle.max_rates_radps[2])
        return Control.rates(thrust, roll_rate, pitch_rate, yaw_rate)

    def _update_lift(self, climb_mps: float, odometry: Odometry, dt_s: float) -> float:
        height_m = odometry.position_m[2]
        vertical_mps = odometry.velocity_mps[2]
        lift, self._height_loop = compute_lift(
            self._vehicle, self._height_loop, climb_mps, height_m, vertical_mps, dt_s
        )
        return lift


def compute_lift(
    vehicle: Vehicle,
    loop: HeightLoop,
    climb_mps: float,
    height_m: float,
    vertical_mps: float,
    dt_s: float,
) -> tuple[float, HeightLoop]:
    """Return the vertical component of the thrust in m/s^2, and the loop's next state."""
    target_m, trim_mps2 = loop
    if not math.isfinite(height_m + vertical_mps):
        return GRAVITY_MPS2 + trim_mps2, (math.nan, trim_mps2)
    error_m = 0.0 if math.isnan(target_m) else clamp(target_m + climb_mps * dt_s - height_m, 0.5)
    if abs(error_m) < 0.5 and abs(vertical_mps - climb_mps) < 0.5:
        trim_mps2 = clamp(trim_mps2 + _TRIM_GAIN_PER_S3 * error_m * dt_s, 4.0)
    correction = _CLIMB_GAIN_PER_S * (climb_mps - vertical_mps) + _HEIGHT_GAIN_PER_S2 * error_m
    lift = GRAVITY_MPS2 + trim_mps2 + correction + vehicle.drag_per_s * vertical_mps
    return max(lift, 0.2 * GRAVITY_MPS2), (height_m + error_m, trim_mps2)


def track_sticks(
    vehicle: Vehicle, sticks: ControlValues, lift: float, attitude: Quaternion
) -> ControlValues:
    """Return the thrust and body rates that track the roll, pitch and yaw of `sticks`."""
    _, roll, pitch, yaw = sticks
    x, y, z, w = attitude
    # The body's x axis, projected onto the ground.
    cos, sin = 1 - 2 * (y * y + z * z), 2 * (w * z + x * y)
    scale = 1 / max(math.sqrt(cos * cos + sin * sin), 1e-12)
    forward = math.tan(pitch * vehicle.stick_tilt_rad) * scale
    left = -math.tan(roll * vehicle.stick_tilt_rad) * scale
    up = (forward * cos - left * sin, forward * sin + left * cos, 1.0)
    return track_thrust_direction(vehicle, up, lift, -yaw * vehicle.stick_yaw_radps, attitude)


def track_thrust_direction(
    vehicle: Vehicle, up: Vector, lift: float, yaw_rate_radps: float, attitude: Quaternion
) -> ControlValues:
    """Rotate the thrust axis towards `up` by the shortest path, and yaw about the vertical."""
    if not math.isfinite(attitude[0] + attitude[1] + attitude[2] + attitude[3]):
        return min(GRAVITY_MPS2 / vehicle.max_thrust_mps2, 1.0), 0.0, 0.0, 0.0
    body_from_world = invert_quaternion(attitude)
    up_x, up_y, up_z = rotate_vector(body_from_world, up)
    vertical_x, vertical_y, cos_tilt = rotate_vector(body_from_world, (0.0, 0.0, 1.0))
    up_xy = max(math.sqrt(up_x * up_x + up_y * up_y), 1e-9)
    level_gain = min(_LEVEL_GAIN_PER_S, 0.45 / vehicle.response_s)
    tilt_gain = level_gain * math.atan2(up_xy, up_z) / up_xy
    limits = vehicle.max_rates_radps
    # Past 78 degrees thrust is mostly sideways, and past 90 it pushes down.
    thrust = lift / cos_tilt if cos_tilt > 0.2 else lift * 25 * max(cos_tilt, 0.0)
    return (
        min(thrust / vehicle.max_thrust_mps2, 1.0),
        clamp(yaw_rate_radps * vertical_x - tilt_gain * up_y, limits[0]),
        clamp(yaw_rate_radps * vertical_y + tilt_gain * up_x, limits[1]),
        clamp(yaw_rate_radps * cos_tilt, limits[2]),
    )


def clamp(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)
