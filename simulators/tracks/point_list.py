"""The YAML of rpg_time_optimal: a list of points, with `initial` and `end` states."""

from dataclasses import dataclass
from typing import Any

from holeshot.protocol import InputError, Pose
from holeshot.protocol.codec import parse_dataclass
from holeshot.protocol.units import Vector
from holeshot.simulators.tracks.track import Track, create_start_pose, create_waypoints

_TOLERANCE_M = 0.3  # the planner's default, which is not in the file


@dataclass(frozen=True)
class _EndpointEntry:
    position: Vector | None = None


@dataclass(frozen=True)
class _PointListFile:
    gates: tuple[Vector, ...]
    initial: _EndpointEntry | None = None
    end: _EndpointEntry | None = None
    ring: bool = False


def recognises_format(data: dict[str, Any]) -> bool:
    gates = data.get("gates")
    is_point_list = isinstance(gates, list) and any(isinstance(gate, list) for gate in gates)
    return "initial" in data or (is_point_list and data.keys() <= {"gates", "end", "ring"})


def parse_track(data: dict[str, Any], name: str) -> Track:
    file = parse_dataclass(_PointListFile, data, "the track", refuse="mistyped")
    if not file.gates:
        raise InputError("gates is empty; list the points as [x, y, z]")
    start_m = file.initial.position if file.initial else None
    gates = create_waypoints(start_m or file.gates[-1], file.gates, 2 * _TOLERANCE_M)
    start = Pose(start_m, gates[0].yaw_rad) if start_m else create_start_pose(gates[0])
    end_m = file.end.position if file.end else None
    return Track(name, gates, start, end_m, laps=2 if file.ring and not end_m else 1)
