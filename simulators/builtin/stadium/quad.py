"""The stadium's drone and its camera."""

import math

from holeshot.protocol import Camera
from holeshot.simulators.airframe import Airframe

# 250 mm motor to motor, with five-inch propellers. Top speed at full pitch is about 125 km/h.
QUAD = Airframe(
    mass_kg=0.6,
    thrust_to_weight=4.5,
    arm_m=0.125,
    inertia_kgm2=(1.5e-3, 1.5e-3, 2.6e-3),
    torque_per_thrust_m=0.03,
    radius_m=0.18,
    rotor_drag_per_s=0.22,
    body_drag_per_m=0.004,
    max_rates_radps=(15.0, 15.0, 8.0),
    stick_tilt_rad=math.radians(60),
    stick_climb_mps=4.0,
    stick_yaw_radps=3.5,
)
# Fixed to the body, so it must be wide enough to keep the horizon in view at full pitch stick.
CAMERA = Camera.from_fov(320, 180, 190, "fisheye", tilt_rad=math.radians(10))


def get_camera_for_width(width: int) -> Camera:
    return CAMERA.stretch_to_size(width, width * CAMERA.height // CAMERA.width)
