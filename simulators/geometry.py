"""Distances to gates and poles, and gate crossings.

The functions are plain Python that numba can also compile, for the vector environment.
"""

import math
from collections.abc import Sequence

from holeshot.protocol.course import GateGeometry, Pole, to_gate_axes
from holeshot.protocol.rotations import dot, subtract
from holeshot.protocol.units import Vector

FRAME_DEPTH_M = 0.06
NO_CROSSING = -1.0


def get_distance_m(a: Vector, b: Vector) -> float:
    offset = subtract(a, b)
    return math.sqrt(dot(offset, offset))


def get_opening_margin_m(gate: GateGeometry, left_m: float, up_m: float) -> float:
    """Return how far a point in the gate's plane is inside the opening; negative if outside."""
    if gate.is_round:
        return gate.half_width_m - math.sqrt(left_m * left_m + up_m * up_m)
    return min(gate.half_width_m - abs(left_m), gate.half_height_m - abs(up_m))


def find_crossing(gate: GateGeometry, before_m: Vector, after_m: Vector) -> float:
    """Return the fraction of a straight move at which it passes `gate`, or NO_CROSSING.

    A move passes an opening by crossing it forwards, and a waypoint by being inside its ball.
    """
    start = to_gate_axes(gate, subtract(before_m, gate.position_m))
    move = to_gate_axes(gate, subtract(after_m, before_m))
    if gate.is_waypoint:
        excess = dot(start, start) - gate.half_width_m**2
        if excess <= 0:
            return 0.0
        approach = -dot(start, move)
        discriminant = approach * approach - dot(move, move) * excess
        if approach <= 0 or discriminant < 0:
            return NO_CROSSING
        fraction = excess / (approach + math.sqrt(discriminant))
        return fraction if fraction <= 1 else NO_CROSSING
    # The next move's `start[0]` is this same expression, so rounding cannot lose a crossing.
    end_x = dot(subtract(after_m, gate.position_m), gate.forward)
    if not start[0] < 0 <= end_x:
        return NO_CROSSING
    fraction = start[0] / (start[0] - end_x)
    left_m = start[1] + fraction * move[1]
    up_m = start[2] + fraction * move[2]
    return fraction if get_opening_margin_m(gate, left_m, up_m) >= 0 else NO_CROSSING


def get_gate_distance_m(gate: GateGeometry, position_m: Vector) -> float:
    """Return the distance to the gate's frame; infinity for a waypoint, which has none."""
    if gate.is_waypoint:
        return math.inf
    forward_m, left_m, up_m = to_gate_axes(gate, subtract(position_m, gate.position_m))
    margin_m = get_opening_margin_m(gate, left_m, up_m)
    if margin_m > 0:
        in_plane_m2 = margin_m**2
    elif gate.is_round:
        in_plane_m2 = max(-margin_m - gate.frame_m, 0.0) ** 2
    else:
        in_plane_m2 = max(abs(left_m) - gate.half_width_m - gate.frame_m, 0.0) ** 2
        in_plane_m2 += max(abs(up_m) - gate.half_height_m - gate.frame_m, 0.0) ** 2
    return math.sqrt(in_plane_m2 + max(abs(forward_m) - FRAME_DEPTH_M / 2, 0.0) ** 2)


def get_pole_distance_m(pole: Pole, position_m: Vector) -> float:
    x, y, z = subtract(position_m, pole.top_m)
    horizontal_m = max(math.sqrt(x * x + y * y) - pole.radius_m, 0.0)
    return math.sqrt(horizontal_m**2 + max(z, 0.0) ** 2)


def find_nearest_obstacle(
    gates: Sequence[GateGeometry], poles: Sequence[Pole], position_m: Vector
) -> tuple[float, int]:
    """Return the distance to the nearest obstacle, and its index in `gates` followed by `poles`."""
    nearest = (math.inf, -1)
    for index in range(len(gates)):
        distance_m = get_gate_distance_m(gates[index], position_m)
        if distance_m < nearest[0]:
            nearest = (distance_m, index)
    for index in range(len(poles)):
        distance_m = get_pole_distance_m(poles[index], position_m)
        if distance_m < nearest[0]:
            nearest = (distance_m, len(gates) + index)
    return nearest
