"""Image helpers shared by the web UI, video export and reports."""

import math

import cv2
import numpy as np

from holeshot.protocol import Control, Vehicle

_FULL_TILT_RAD = math.pi / 2  # drawn as a full stick
_FULL_SPEED_MPS = 10.0


def encode_jpeg(rgb: np.ndarray, quality: int, max_side: int | None = None) -> memoryview:
    """Encode `rgb`, downscaled by an integer factor to at most `max_side` pixels."""
    height, width = rgb.shape[:2]
    if max_side and (divisor := -(-max(height, width) // max_side)) > 1:
        size = max(width // divisor, 1), max(height // divisor, 1)
        rgb = cv2.resize(rgb, size, interpolation=cv2.INTER_AREA)
    bgr = cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr, (cv2.IMWRITE_JPEG_QUALITY, quality))[1].reshape(-1).data


def get_stick_positions(control: Control, vehicle: Vehicle) -> tuple[float, float, float, float]:
    """Return throttle, roll, pitch and yaw from -1 to 1, to draw any kind of control as sticks."""
    first, second, third, fourth = control.values
    max_roll, max_pitch, max_yaw = vehicle.max_rates_radps
    match control.kind:
        case "sticks":
            return control.values
        case "rates":
            positions = 2 * first - 1, second / max_roll, third / max_pitch, -fourth / max_yaw
        case "attitude":
            heading = math.remainder(fourth, math.tau) / math.pi
            positions = 2 * first - 1, second / _FULL_TILT_RAD, third / _FULL_TILT_RAD, -heading
        case _:
            scale = 1 / _FULL_SPEED_MPS
            positions = third * scale, -second * scale, first * scale, -fourth / max_yaw
    throttle, roll, pitch, yaw = (min(max(position, -1), 1) for position in positions)
    return throttle, roll, pitch, yaw
