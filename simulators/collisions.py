"""Collisions of a spherical drone with gate frames and poles, and checks of a track."""

import itertools
import math

import numpy as np

from holeshot.protocol import Gate, InputError, Vehicle
from holeshot.protocol.course import to_gate_axes
from holeshot.protocol.rotations import dot, subtract
from holeshot.protocol.units import Vector
from holeshot.simulators.geometry import FRAME_DEPTH_M, find_nearest_obstacle, get_opening_margin_m
from holeshot.simulators.tracks import Track

_MAX_BURIED_FRACTION = 0.2  # of an opening's vertical extent
_PARALLEL_COSINE = math.cos(0.02)
_OVERLAP_TOLERANCE_M = 0.01


class Obstacles:
    def __init__(self, track: Track, radius_m: float) -> None:
        self._radius_m = radius_m
        self._gates = [gate.geometry for gate in track.unique_gates]
        self._poles = track.poles
        self._names = [f"gate {track.gates.index(gate) + 1}" for gate in track.unique_gates]
        self._names += [f"pole {index + 1}" for index in range(len(track.poles))]
        self._free_centre_m: Vector = (0.0, 0.0, 0.0)
        self._free_radius_m = 0.0  # no collision is possible this close to `_free_centre_m`

    def find_collision(self, position_m: Vector, slack_m: float = 0.0) -> str | None:
        """Return the name of an obstacle that a drone at `position_m` overlaps by `slack_m`."""
        if math.dist(position_m, self._free_centre_m) < self._free_radius_m:
            return None
        distance_m, index = find_nearest_obstacle(self._gates, self._poles, position_m)
        self._free_centre_m = position_m
        self._free_radius_m = distance_m - self._radius_m
        return self._names[index] if self._free_radius_m < -slack_m else None


def require_flyable(track: Track, vehicle: Vehicle) -> None:
    """Raise InputError, naming the gate, if `vehicle` cannot fly `track`."""
    if problem := _find_problem(track, vehicle.radius_m):
        raise InputError(f"{track.name} cannot be flown: {problem}")


def _find_problem(track: Track, radius_m: float) -> str | None:
    obstacles = Obstacles(track, radius_m)
    for number, gate in enumerate(track.gates, 1):
        if problem := _find_gate_problem(gate, radius_m):
            return f"gate {number} {problem}"
        first = next(other for other in track.gates if other.position_m == gate.position_m)
        if not _is_same_opening(gate, first):
            return (
                f"gate {number} stands where gate {track.gates.index(first) + 1} does, at another "
                "angle, size or shape; to fly a gate again, keep its yaw or add 180 degrees"
            )
        slack_m = gate.size_m / 2 if gate.shape == "waypoint" else 0.0
        if obstacle := obstacles.find_collision(gate.position_m, slack_m):
            return f"gate {number} is blocked by {obstacle}; move one of them"
    framed_gates = [gate for gate in track.unique_gates if gate.shape != "waypoint"]
    for a, b in itertools.combinations(framed_gates, 2):
        if _intrudes(a, b) or _intrudes(b, a):
            numbers = track.gates.index(a) + 1, track.gates.index(b) + 1
            return "gates {} and {} intersect; move them apart".format(*numbers)
    for name, position_m in ("start", track.start.position_m), ("end", track.end_m):
        if position_m and position_m[2] < 0:
            return f"the {name} is under the ground; raise it (z is up)"
        if position_m and (obstacle := obstacles.find_collision(position_m)):
            return f"the {name} touches {obstacle}; move it"
    return None


def _find_gate_problem(gate: Gate, radius_m: float) -> str | None:
    height_m = gate.position_m[2]
    if height_m < radius_m:
        return "has its centre at or under the ground; raise it (z is up)"
    if gate.shape == "waypoint":
        return None
    if (opening_m := 2 * min(gate.half_size_m)) <= 2 * radius_m:
        return (
            f"has an opening of {opening_m:g} m and the drone is {2 * radius_m:g} m wide; widen "
            'it, or fly a smaller drone: quad = "micro", or radius_m in --vehicle'
        )
    lowest_m = float(gate.get_outline_m()[:, 2].min())
    if -lowest_m > _MAX_BURIED_FRACTION * 2 * (height_m - lowest_m):
        return f"has {-lowest_m:.2f} m of its opening under the ground; raise it (z is up)"
    if height_m < radius_m * (1 + 2 * abs(gate.geometry.forward[2])):
        return f"leaves no room for the drone between it and the ground at {height_m:g} m; raise it"
    return None


def _is_same_opening(a: Gate, b: Gate) -> bool:
    if (a.shape, a.half_size_m) != (b.shape, b.half_size_m):
        return False
    first, second = a.geometry, b.geometry
    is_coplanar = abs(dot(first.forward, second.forward)) > _PARALLEL_COSINE
    if a.shape != "square":
        return is_coplanar or a.shape == "waypoint"
    return is_coplanar and abs(dot(first.left, second.left)) > _PARALLEL_COSINE


def _intrudes(intruder: Gate, gate: Gate) -> bool:
    """Return whether `intruder` reaches into the opening of `gate`. Frames may share a bar."""
    reach_m = math.hypot(*intruder.half_size_m) + math.hypot(*gate.half_size_m)
    if math.dist(intruder.position_m, gate.position_m) > reach_m + 2 * intruder.frame_m:
        return False
    geometry = gate.geometry
    for margin_m in (-2 * _OVERLAP_TOLERANCE_M, intruder.frame_m):
        outline = intruder.get_outline_m(margin_m).tolist()
        corners = np.array([to_gate_axes(geometry, subtract(p, gate.position_m)) for p in outline])
        for start, end in zip(corners, np.roll(corners, -1, axis=0), strict=True):
            fractions = list(np.linspace(0, 1, 9))
            if start[0] * end[0] < 0:
                fractions.append(start[0] / (start[0] - end[0]))
            for forward_m, left_m, up_m in start + np.outer(fractions, end - start):
                is_inside = get_opening_margin_m(geometry, left_m, up_m) > _OVERLAP_TOLERANCE_M
                if is_inside and abs(forward_m) <= FRAME_DEPTH_M / 2:
                    return True
    return False
