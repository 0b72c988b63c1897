"""Convert gate poses from other simulators' coordinate frames."""

import math
from collections.abc import Sequence
from dataclasses import replace

from holeshot.protocol import Gate
from holeshot.protocol.rotations import rotate_vector
from holeshot.protocol.units import Quaternion, Vector

CLEARANCE_M = 0.25  # minimum height of the start above z = 0


def get_heading_rad(world_from_gate: Quaternion, normal: Vector) -> float:
    """Return the yaw of the gate's `normal`, which is given in the gate's own axes."""
    x, y, _ = rotate_vector(world_from_gate, normal)
    return math.atan2(y, x)


def get_height_offset_m(gates: Sequence[Gate], start_m: Vector) -> float:
    """Return the z offset that puts all gates and the start above the ground plane, z = 0."""
    bottom_heights_m = [gate.position_m[2] - gate.size_m / 2 - gate.frame_m for gate in gates]
    return max(-min([start_m[2] - CLEARANCE_M, *bottom_heights_m]), 0.0)


def translate_point(position_m: Vector, offset_m: Vector) -> Vector:
    return position_m[0] + offset_m[0], position_m[1] + offset_m[1], position_m[2] + offset_m[2]


def translate_gates(gates: Sequence[Gate], offset_m: Vector) -> tuple[Gate, ...]:
    return tuple(
        replace(gate, position_m=translate_point(gate.position_m, offset_m)) for gate in gates
    )
