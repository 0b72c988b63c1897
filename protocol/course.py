"""The course that a policy receives before a race: approximate gate poses, not ground truth."""

import functools
import math
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

import numpy as np

from holeshot.protocol.errors import InputError
from holeshot.protocol.rotations import dot, euler_to_quaternion, rotate_vector
from holeshot.protocol.units import Vector, require_finite, require_within

MAX_GATES = 256
MAX_POLES = 256
END_RADIUS_M = 0.5  # a race with an end point finishes this close to it
GateShape = Literal["square", "round", "waypoint"]


@dataclass(frozen=True, slots=True)
class Pose:
    """A position, and a heading anticlockwise from the world's x axis."""

    position_m: Vector
    yaw_rad: float = 0.0

    def __post_init__(self) -> None:
        require_finite("a pose", *self.position_m, self.yaw_rad)


class GateGeometry(NamedTuple):
    """A gate in the form that geometric tests use. The axes are unit vectors in the world."""

    position_m: Vector
    forward: Vector  # the direction of travel
    left: Vector
    up: Vector
    half_width_m: float  # the radius of a round gate or a waypoint
    half_height_m: float
    frame_m: float
    is_round: bool
    is_waypoint: bool


def to_gate_axes(gate: GateGeometry, vector: Vector) -> Vector:
    """Return the forward, left and up components of a world vector."""
    return dot(vector, gate.forward), dot(vector, gate.left), dot(vector, gate.up)


@dataclass(frozen=True, slots=True)
class Gate:
    """An opening to fly through, or a waypoint: an invisible ball to fly into.

    Its attitude is Rz(yaw) Ry(pitch) Rx(roll), and it is flown along its own x axis.

    Raises:
        InputError: If a value is out of range, or `height_m` is given for another shape than
            `square`.
    """

    position_m: Vector  # centre of the opening
    yaw_rad: float  # direction of travel through it
    size_m: float = 1.0  # width of the opening, or the diameter
    frame_m: float = 0.15  # width of the bars around the opening
    shape: GateShape = "square"
    height_m: float | None = None  # of a rectangular opening; None means `size_m`
    pitch_rad: float = 0.0  # positive is nose down: pi / 2 is a dive gate
    roll_rad: float = 0.0

    def __post_init__(self) -> None:
        angles_rad = self.yaw_rad, self.pitch_rad, self.roll_rad
        require_finite("a gate's pose", *self.position_m, *angles_rad)
        require_within("a gate's size", self.size_m, 0.05, 50)
        require_within("a gate's frame", self.frame_m, 0.005, 10)
        if self.shape not in get_args(GateShape):
            shapes = ", ".join(get_args(GateShape))
            raise InputError(f"a gate's shape must be one of {shapes}, not {self.shape!r}")
        if self.height_m is not None:
            require_within("a gate's height", self.height_m, 0.05, 50)
            if self.shape != "square":
                raise InputError(f"the shape {self.shape!r} has one size, the diameter")

    @property
    def half_size_m(self) -> tuple[float, float]:
        """Half the opening's width and half its height."""
        return self.size_m / 2, (self.height_m or self.size_m) / 2

    @property
    def is_upright_square(self) -> bool:
        is_square = self.shape == "square" and self.height_m in (None, self.size_m)
        return is_square and self.pitch_rad == self.roll_rad == 0

    @property
    def geometry(self) -> GateGeometry:
        x, y, z = self.position_m
        axes = _compute_axes(self.roll_rad, self.pitch_rad, self.yaw_rad)
        flags = self.shape == "round", self.shape == "waypoint"
        return GateGeometry((x, y, z), *axes, *self.half_size_m, self.frame_m, *flags)

    @property
    def world_from_gate(self) -> np.ndarray:
        """The 3x3 rotation whose columns are the direction of travel, left and up."""
        return np.array(_compute_axes(self.roll_rad, self.pitch_rad, self.yaw_rad)).T

    def get_outline_m(self, margin_m: float = 0.0, round_point_count: int = 32) -> np.ndarray:
        """Return the world points (n, 3) of the opening's edge, moved outwards by `margin_m`.

        A square gate has four: top left, top right, bottom right and bottom left, as seen when
        flying through it. The other shapes have `round_point_count`, in the same direction.
        """
        if self.shape == "square":
            points = np.array([[1.0, 1.0], [-1.0, 1.0], [-1.0, -1.0], [1.0, -1.0]])
        else:
            angles_rad = np.arange(round_point_count) * math.tau / round_point_count
            points = np.column_stack([np.cos(angles_rad), np.sin(angles_rad)])
        points *= np.add(self.half_size_m, margin_m)
        return points @ self.world_from_gate.T[1:] + self.position_m


@functools.lru_cache(maxsize=4 * MAX_GATES)
def _compute_axes(
    roll_rad: float, pitch_rad: float, yaw_rad: float
) -> tuple[Vector, Vector, Vector]:
    q = euler_to_quaternion(roll_rad, pitch_rad, yaw_rad)
    return (
        rotate_vector(q, (1.0, 0.0, 0.0)),
        rotate_vector(q, (0.0, 1.0, 0.0)),
        rotate_vector(q, (0.0, 0.0, 1.0)),
    )


@dataclass(frozen=True, slots=True)
class Pole:
    """An upright obstacle that stands on the ground."""

    top_m: Vector
    radius_m: float = 0.015

    def __post_init__(self) -> None:
        require_finite("a pole's top", *self.top_m)
        require_within("a pole's radius", self.radius_m, 0.001, 50)


@dataclass(frozen=True, slots=True)
class Course:
    """A race as the policy knows it.

    Raises:
        InputError: If a value is out of range, or there are too many gates or poles.
    """

    gates: tuple[Gate, ...]  # one lap, in order; entries at the same position are one gate
    laps: int = 1
    start: Pose | None = None
    end_m: Vector | None = None
    prior_error_m: float = 1.0  # maximum distance of a gate from its listed position
    speed_mps: float | None = None  # top speed; None lets the policy choose
    poles: tuple[Pole, ...] = ()

    def __post_init__(self) -> None:
        if len(self.poles) > MAX_POLES:
            raise InputError(f"a course has at most {MAX_POLES} poles, not {len(self.poles)}")
        if not 1 <= len(self.gates) <= MAX_GATES:
            raise InputError(f"a course has 1 to {MAX_GATES} gates, not {len(self.gates)}")
        require_within("laps", self.laps, 1, 1000)
        require_finite("end_m", *self.end_m or ())
        require_within("prior_error_m", self.prior_error_m, 0, 100)
        if self.speed_mps is not None:
            require_within("speed_mps", self.speed_mps, 0.1, 100)
