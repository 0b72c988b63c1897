"""Vector and quaternion arithmetic on tuples. Quaternions are (x, y, z, w).

For a single rotation this is about a hundred times faster than scipy. The functions up to
`rotate_vector`, and `euler_to_quaternion`, also compile: pass them to
`numba.extending.register_jitable`.
"""

import math

import numpy as np

from holeshot.protocol.units import Quaternion, Vector


def subtract(a: Vector, b: Vector) -> Vector:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


def multiply_quaternions(a: Quaternion, b: Quaternion) -> Quaternion:
    """Return the Hamilton product: rotation `b` followed by rotation `a`."""
    x, y, z, w = a
    i, j, k, r = b
    return (
        w * i + x * r + y * k - z * j,
        w * j + y * r + z * i - x * k,
        w * k + z * r + x * j - y * i,
        w * r - x * i - y * j - z * k,
    )


def invert_quaternion(q: Quaternion) -> Quaternion:
    return -q[0], -q[1], -q[2], q[3]


def rotate_vector(q: Quaternion, vector: Vector) -> Vector:
    """Rotate `vector` by the unit quaternion `q`."""
    x, y, z, w = q
    a, b, c = vector
    tx, ty, tz = 2 * (y * c - z * b), 2 * (z * a - x * c), 2 * (x * b - y * a)
    return (
        a + w * tx + (y * tz - z * ty),
        b + w * ty + (z * tx - x * tz),
        c + w * tz + (x * ty - y * tx),
    )


def quaternion_to_matrix(q: Quaternion) -> np.ndarray:
    """Return the 3x3 rotation matrix of `q`, which need not have unit length."""
    x, y, z, w = q
    scale = 2 / (x * x + y * y + z * z + w * w)
    return np.array(
        [
            [1 - scale * (y * y + z * z), scale * (x * y - w * z), scale * (x * z + w * y)],
            [scale * (x * y + w * z), 1 - scale * (x * x + z * z), scale * (y * z - w * x)],
            [scale * (x * z - w * y), scale * (y * z + w * x), 1 - scale * (x * x + y * y)],
        ]
    )


def integrate_rates(q: Quaternion, rates_radps: Vector, dt_s: float) -> Quaternion:
    """Return the attitude `q` after `dt_s` at the constant body rates `rates_radps`."""
    speed_radps = math.hypot(*rates_radps)
    if not 0 < speed_radps < math.inf:
        return q
    x, y, z = rates_radps
    half_angle_rad = speed_radps * dt_s / 2
    scale = math.sin(half_angle_rad) / speed_radps
    return multiply_quaternions(q, (x * scale, y * scale, z * scale, math.cos(half_angle_rad)))


def euler_to_quaternion(roll_rad: float, pitch_rad: float, yaw_rad: float) -> Quaternion:
    """Return Rz(yaw) Ry(pitch) Rx(roll). Angles are right-handed: positive pitch is nose down."""
    roll = (math.sin(roll_rad / 2), 0.0, 0.0, math.cos(roll_rad / 2))
    pitch = (0.0, math.sin(pitch_rad / 2), 0.0, math.cos(pitch_rad / 2))
    yaw = (0.0, 0.0, math.sin(yaw_rad / 2), math.cos(yaw_rad / 2))
    return multiply_quaternions(multiply_quaternions(yaw, pitch), roll)


def quaternion_to_euler(q: Quaternion) -> Vector:
    """Return roll, pitch and yaw in radians: the inverse of `euler_to_quaternion`."""
    x, y, z, w = q
    return (
        math.atan2(2 * (w * x + y * z), 1 - 2 * (x * x + y * y)),
        math.asin(min(max(2 * (w * y - z * x), -1.0), 1.0)),
        math.atan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z)),
    )


def convert_ned_vector(x: float, y: float, z: float) -> Vector:
    """Convert between NED (or FRD) axes and holeshot's z-up axes, in either direction."""
    return x, -y, -z


def convert_ned_quaternion(w: float, x: float, y: float, z: float) -> Quaternion:
    """Convert a scalar-first NED quaternion to holeshot's axes and order."""
    return x, -y, -z, w


def is_attitude(q: Quaternion) -> bool:
    """Return False for NaN, and for the zeros that some systems send before initialisation."""
    return 0.9 < math.hypot(*q) < 1.1
