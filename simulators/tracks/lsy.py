"""lsy_drone_racing's level files: small gates and poles, for a Crazyflie."""

import math
from dataclasses import dataclass
from typing import Any

from holeshot.protocol import Gate, InputError, Pose
from holeshot.protocol.codec import parse_dataclass
from holeshot.protocol.course import Pole
from holeshot.protocol.units import Vector
from holeshot.simulators.tracks.track import Track

# The files give these values only in comments.
_OPENING_M = 0.4
_FRAME_M = 0.16
_POLE_RADIUS_M = 0.015


@dataclass(frozen=True)
class _PoseEntry:
    pos: Vector
    rpy: Vector = (0.0, 0.0, 0.0)


@dataclass(frozen=True)
class _TrackEntry:
    gates: tuple[_PoseEntry, ...]
    drones: tuple[_PoseEntry, ...]
    obstacles: tuple[_PoseEntry, ...] = ()
    gate_order: tuple[int, ...] | None = None  # numbers from 1; negative flies a gate backwards


@dataclass(frozen=True)
class _EnvEntry:
    track: _TrackEntry


def recognises_format(data: dict[str, Any]) -> bool:
    return "env" in data


def parse_track(data: dict[str, Any], name: str) -> Track:
    track = parse_dataclass(_EnvEntry, data["env"], "env", refuse="mistyped").track
    if not track.drones:
        raise InputError("the track has no start; add [[env.track.drones]] with pos = [x, y, z]")
    if data["env"]["track"].get("randomize"):
        raise InputError(
            "env.track.randomize is true, so lsy places the gates at random and the file's "
            "positions are placeholders; use a level with fixed gates"
        )
    return Track(
        name,
        _order_gates(track),
        Pose(track.drones[0].pos, track.drones[0].rpy[2]),
        poles=tuple(Pole(pole.pos, _POLE_RADIUS_M) for pole in track.obstacles),
        quad="micro",
        laps=1,
    )


def _order_gates(track: _TrackEntry) -> tuple[Gate, ...]:
    gate_count = len(track.gates)
    gates = []
    for number in range(1, gate_count + 1) if track.gate_order is None else track.gate_order:
        if not 1 <= abs(number) <= gate_count:
            raise InputError(f"gate_order lists {number}, but the gates are 1 to {gate_count}")
        entry = track.gates[abs(number) - 1]
        roll_rad, pitch_rad, yaw_rad = entry.rpy
        if number < 0:
            roll_rad, pitch_rad, yaw_rad = -roll_rad, -pitch_rad, yaw_rad + math.pi
        gate = Gate(
            entry.pos, yaw_rad, _OPENING_M, _FRAME_M, pitch_rad=pitch_rad, roll_rad=roll_rad
        )
        gates.append(gate)
    return tuple(gates)
