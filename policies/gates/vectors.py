"""3-vectors and quaternions as tuples for compiled code; tuples need no allocation."""

import math
from typing import Any

import numba
import numpy as np
from numba.extending import register_jitable

from holeshot.protocol import rotations
from holeshot.protocol.units import Quaternion, Vector

State = tuple[Vector, Vector, Quaternion, Vector]  # position, velocity, world_from_body, rates
Motion = tuple[Vector, Vector, Vector, Vector]  # position, velocity, acceleration, jerk

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}
# A kernel that Python calls. Its machine code is cached on disk until its own file changes, so
# delete the `__pycache__` directories after editing a helper.
compiled: Any = numba.njit(cache=True, nogil=True, **_OPTIONS)
# A function that is compiled into its callers, and is plain Python otherwise.
compiled_helper: Any = register_jitable(**_OPTIONS)

ZERO = (0.0, 0.0, 0.0)
UP = (0.0, 0.0, 1.0)
AXES = ((1.0, 0.0, 0.0), (0.0, 1.0, 0.0), UP)
IDENTITY = (0.0, 0.0, 0.0, 1.0)

dot = compiled_helper(rotations.dot)
cross = compiled_helper(rotations.cross)
rotate_vector = compiled_helper(rotations.rotate_vector)
invert_quaternion = compiled_helper(rotations.invert_quaternion)
multiply_quaternions = compiled_helper(rotations.multiply_quaternions)


@compiled_helper
def get_vector(array: np.ndarray, start: int) -> Vector:
    return array[start], array[start + 1], array[start + 2]


@compiled_helper
def set_vector(array: np.ndarray, start: int, value: Vector) -> None:
    array[start], array[start + 1], array[start + 2] = value


@compiled_helper
def get_quaternion(array: np.ndarray) -> Quaternion:
    return array[0], array[1], array[2], array[3]


@compiled_helper
def set_quaternion(array: np.ndarray, value: Quaternion) -> None:
    array[0], array[1], array[2], array[3] = value


@compiled_helper
def add(a: Vector, b: Vector) -> Vector:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


@compiled_helper
def subtract(a: Vector, b: Vector) -> Vector:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@compiled_helper
def add_scaled(a: Vector, factor: float, b: Vector) -> Vector:
    """Return a + factor * b."""
    return a[0] + factor * b[0], a[1] + factor * b[1], a[2] + factor * b[2]


@compiled_helper
def scale_vector(factor: float, a: Vector) -> Vector:
    return factor * a[0], factor * a[1], factor * a[2]


@compiled_helper
def multiply_matrix(matrix: np.ndarray, a: Vector) -> Vector:
    return (
        matrix[0, 0] * a[0] + matrix[0, 1] * a[1] + matrix[0, 2] * a[2],
        matrix[1, 0] * a[0] + matrix[1, 1] * a[1] + matrix[1, 2] * a[2],
        matrix[2, 0] * a[0] + matrix[2, 1] * a[1] + matrix[2, 2] * a[2],
    )


@compiled_helper
def norm(a: Vector) -> float:
    """Return the Euclidean norm, at least 1e-6 so that it is a safe divisor."""
    return math.sqrt(dot(a, a) + 1e-12)


@compiled_helper
def normalize(a: Vector) -> Vector:
    return scale_vector(1 / norm(a), a)


@compiled_helper
def clamp_norm(a: Vector, max_norm: float) -> Vector:
    return scale_vector(min(1.0, max_norm / norm(a)), a)


@compiled_helper
def compose_rotations(a: Quaternion, b: Quaternion) -> Quaternion:
    """Return the unit quaternion of rotation b followed by rotation a."""
    x, y, z, w = multiply_quaternions(a, b)
    magnitude = math.sqrt(x * x + y * y + z * z + w * w)
    return x / magnitude, y / magnitude, z / magnitude, w / magnitude


@compiled_helper
def rotation_from_vector(rotation_rad: Vector) -> Quaternion:
    """Return the quaternion of a rotation vector."""
    angle = norm(rotation_rad)
    x, y, z = scale_vector(math.sin(angle / 2) / angle, rotation_rad)
    return x, y, z, math.cos(angle / 2)


@compiled_helper
def get_rotation_vector(q: Quaternion) -> Vector:
    """Return the shortest rotation vector of a unit quaternion."""
    axis = q[0], q[1], q[2]
    sine = norm(axis)
    return scale_vector(math.copysign(2 * math.atan2(sine, abs(q[3])), q[3]) / sine, axis)
