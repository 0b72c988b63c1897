"""Seeded random tracks: 8 to 12 gates of 1.5 m, with hairpins, stacks and long straights."""

import itertools
import math
from dataclasses import replace

import numpy as np

from holeshot.protocol import Gate
from holeshot.simulators.tracks.track import Track, create_start_pose

_SIZE_M = 1.5
_FRAME_M = 0.3
_MIN_SPACING_M = 4.5
_MAX_LEG_M = 25.0
_STACK_HEIGHT_M = 2.7


def generate_track(number: int) -> Track:
    rng = np.random.default_rng([number, 2])
    gate_count = int(rng.integers(8, 13))
    has_stack = rng.random() < 0.4
    while not _is_well_spaced(positions_m := _sample_ring(rng, gate_count - has_stack)):
        pass
    gates = []
    for previous, current, following in zip(
        np.roll(positions_m, 1, 0), positions_m, np.roll(positions_m, -1, 0), strict=True
    ):
        direction = _normalise(current - previous) + _normalise(following - current)
        yaw = math.atan2(direction[1], direction[0]) + rng.uniform(-0.35, 0.35)
        gates.append(_create_gate(current[0], current[1], rng.uniform(1.3, 3.5), yaw))
    if has_stack:  # through the top gate, over, and back through the one below it
        index = int(rng.integers(1, len(gates)))
        x, y, _ = gates[index].position_m
        yaw = gates[index].yaw_rad
        gates[index : index + 1] = (
            _create_gate(x, y, 1.3 + _STACK_HEIGHT_M, yaw),
            _create_gate(x, y, 1.3, yaw + math.pi),
        )
    return Track(f"generated-{number}", tuple(gates), create_start_pose(gates[0], 5.0))


def generate_mixed_track(number: int) -> Track:
    """Return `generated-N` with round, rectangular, rolled and dive gates, and waypoints."""
    track = generate_track(number)
    rng = np.random.default_rng([number, 9])
    gates = list(track.gates)
    columns = [gate.position_m[:2] for gate in gates]
    indices = [index for index in range(1, len(gates)) if columns.count(columns[index]) == 1]
    kinds = itertools.cycle(["dive", "round", "waypoint", "rolled", "rectangle", "round", "rolled"])
    for index, kind in zip(rng.permutation(indices), kinds, strict=False):
        gate = gates[index]
        x, y, z = gate.position_m
        if kind == "dive":
            position_m = x, y, round(rng.uniform(3.0, 4.0), 2)
            gates[index] = replace(gate, position_m=position_m, pitch_rad=math.pi / 2)
        elif kind == "rolled":
            roll_rad = math.radians(rng.integers(15, 46) * rng.choice([-1, 1]))
            gates[index] = replace(gate, position_m=(x, y, max(z, 1.6)), roll_rad=roll_rad)
        elif kind == "rectangle":
            gates[index] = replace(gate, size_m=2.0, height_m=1.3)
        elif kind == "round":
            gates[index] = replace(gate, shape="round")
        else:
            gates[index] = replace(gate, shape="waypoint")
    return replace(track, name=f"mixed-{number}", gates=tuple(gates))


def _create_gate(x: float, y: float, z: float, yaw_rad: float) -> Gate:
    position = round(float(x), 2), round(float(y), 2), round(float(z), 2)
    return Gate(position, math.radians(round(math.degrees(yaw_rad))), _SIZE_M, _FRAME_M)


def _sample_ring(rng: np.random.Generator, gate_count: int) -> np.ndarray:
    angles = (np.arange(gate_count) + rng.uniform(-0.4, 0.4, gate_count)) * math.tau / gate_count
    radii = rng.uniform(0.4, 1.0, (gate_count, 1)) * (rng.uniform(14, 30), rng.uniform(9, 16))
    return radii * np.column_stack([np.cos(angles), np.sin(angles) * rng.choice([-1, 1])])


def _is_well_spaced(positions_m: np.ndarray) -> bool:
    longest = np.linalg.norm(positions_m - np.roll(positions_m, 1, 0), axis=1).max()
    closest = min(math.dist(a, b) for a, b in itertools.combinations(positions_m, 2))
    return bool(longest <= _MAX_LEG_M and closest >= _MIN_SPACING_M)


def _normalise(vector: np.ndarray) -> np.ndarray:
    return vector / np.linalg.norm(vector)
