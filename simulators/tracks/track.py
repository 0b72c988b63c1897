"""A track's true geometry, and the approximate course that a policy receives."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from holeshot.protocol import Course, Gate, InputError, Pose
from holeshot.protocol.course import Pole
from holeshot.protocol.units import Vector

PRIOR_YAW_RAD_PER_M = math.radians(15)
_MAX_DEFAULT_PRIOR_ERROR_M = 1.0
_PRIOR_ERROR_PER_SPACING = 0.25  # so that no prior is nearer to another gate than to its own
MAX_COORDINATE_M = 10_000.0
ClosedPath = tuple[tuple[float, float], ...]


@dataclass(frozen=True, slots=True)
class Track:
    name: str
    gates: tuple[Gate, ...]  # one lap, in order; entries at the same position are one gate
    start: Pose
    end_m: Vector | None = None
    poles: tuple[Pole, ...] = ()
    path: ClosedPath = ()  # the closed path that the gates were laid along, if any
    quad: str = "racer"  # a name in builtin/airframes.py
    environment: str = "hall"  # a name in builtin/environments.py
    laps: int = 2  # the default of Rules.laps
    speed_mps: float | None = None  # the default of Rules.speed_mps

    def __post_init__(self) -> None:
        Course(self.gates, self.laps, self.start, self.end_m, 0.0, self.speed_mps, self.poles)
        positions_m = {
            f"gate {number}": gate.position_m for number, gate in enumerate(self.gates, 1)
        }
        positions_m |= {
            "the start": self.start.position_m,
            "the end": self.end_m or (0.0, 0.0, 0.0),
        }
        for name, position in positions_m.items():
            if max(map(abs, position)) > MAX_COORDINATE_M:
                raise InputError(
                    f"{name} is over {MAX_COORDINATE_M:g} m from the origin; use metres"
                )

    @property
    def unique_gates(self) -> tuple[Gate, ...]:
        """Each gate once, however often and from whichever side it is flown."""
        gates_by_position: dict[Vector, Gate] = {}
        for gate in self.gates:
            gates_by_position.setdefault(gate.position_m, gate)
        return tuple(gates_by_position.values())

    @property
    def default_prior_error_m(self) -> float:
        """A quarter of the smallest distance between two gates, and at most 1 m."""
        positions_m = [gate.position_m for gate in self.unique_gates if gate.shape != "waypoint"]
        distances_m = itertools.starmap(math.dist, itertools.combinations(positions_m, 2))
        error_m = _PRIOR_ERROR_PER_SPACING * min(distances_m, default=math.inf)
        return round(min(error_m, _MAX_DEFAULT_PRIOR_ERROR_M), 2)

    def create_course(
        self, laps: int, seed: int, prior_error_m: float, speed_mps: float | None
    ) -> Course:
        """Sample priors uniformly within `prior_error_m`, and 15 degrees of yaw per metre of it.

        Waypoints are exact, because a camera cannot correct them.
        """
        rng = np.random.default_rng([seed, 1])
        errors = {}
        for gate in self.unique_gates:
            direction = rng.normal(size=3)
            length = prior_error_m * rng.random() ** (1 / 3) / np.linalg.norm(direction)
            yaw_error_rad = prior_error_m * PRIOR_YAW_RAD_PER_M * rng.uniform(-1, 1)
            x, y, z = (gate.position_m + length * direction).tolist()
            is_exact = gate.shape == "waypoint"
            errors[gate.position_m] = (
                (gate.position_m, 0.0) if is_exact else ((x, y, z), yaw_error_rad)
            )
        priors = tuple(
            replace(gate, position_m=position, yaw_rad=gate.yaw_rad + yaw_error_rad)
            for gate in self.gates
            for position, yaw_error_rad in [errors[gate.position_m]]
        )
        return Course(priors, laps, self.start, self.end_m, prior_error_m, speed_mps, self.poles)

    def with_gate_moved(self, index: int, position_m: Vector) -> Track:
        old_position_m = self.gates[index].position_m
        gates = (
            replace(g, position_m=position_m) if g.position_m == old_position_m else g
            for g in self.gates
        )
        return replace(self, gates=tuple(gates))


def create_start_pose(gate: Gate, distance_m: float = 4.0) -> Pose:
    """Return a pose `distance_m` before `gate` that faces it."""
    x, y, z = gate.position_m
    back_x, back_y = distance_m * math.cos(gate.yaw_rad), distance_m * math.sin(gate.yaw_rad)
    above_m = 0.5 * distance_m * max(math.sin(gate.pitch_rad), 0.0)  # clear of a dive gate's plane
    return Pose((x - back_x, y - back_y, z + above_m), gate.yaw_rad)


def create_waypoints(
    start_m: Vector, positions_m: Sequence[Vector], size_m: float
) -> tuple[Gate, ...]:
    """Return waypoints of diameter `size_m`, each facing away from the point before it."""
    return tuple(
        Gate(position_m, get_bearing_rad(previous_m, position_m), size_m, shape="waypoint")
        for previous_m, position_m in itertools.pairwise([start_m, *positions_m])
    )


def get_bearing_rad(from_m: Vector, to_m: Vector) -> float:
    return math.atan2(to_m[1] - from_m[1], to_m[0] - from_m[0])
