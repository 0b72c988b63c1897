"""holeshot's own track file: TOML with either gates or a closed path."""

import json
import math
import pkgutil
from dataclasses import dataclass, fields
from typing import Any, cast, get_args

from holeshot.protocol import Gate, InputError, Pose
from holeshot.protocol.codec import parse_dataclass
from holeshot.protocol.course import GateShape, Pole
from holeshot.protocol.units import Vector
from holeshot.simulators.tracks.track import ClosedPath, Track, create_start_pose

VERSION = 1
_STADIUM_TRACK_FACTORY = "holeshot.simulators.builtin.stadium.layout:create_stadium_track"


@dataclass(frozen=True)
class _StartEntry:
    position: Vector
    yaw_deg: float = 0.0


@dataclass(frozen=True)
class _GateEntry:
    position: Vector
    yaw_deg: float = 0.0
    size: Any = 1.0  # a number, or [width, height]
    frame: float = 0.15
    shape: str = "square"
    pitch_deg: float = 0.0
    roll_deg: float = 0.0


@dataclass(frozen=True)
class _SizeEntry:
    size: tuple[float, float]


@dataclass(frozen=True)
class _PoleEntry:
    top: Vector
    radius: float = 0.015


@dataclass(frozen=True)
class _TrackFile:
    version: int = VERSION
    name: str | None = None
    start: _StartEntry | None = None
    end: Vector | None = None
    gates: tuple[Any, ...] = ()
    poles: tuple[_PoleEntry, ...] = ()
    path: ClosedPath = ()
    quad: str = "racer"
    laps: int | None = None
    speed: float | None = None


def parse_track(data: dict[str, Any], name: str) -> Track:
    version = data.get("version", VERSION)
    if isinstance(version, int) and version > VERSION:
        raise InputError(
            f"the file is of version {version}, newer than {VERSION}; upgrade holeshot"
        )
    file = parse_dataclass(_TrackFile, data, "the track", refuse="unknown")
    if file.path:
        if extra_keys := sorted(set(data) - {"version", "name", "path"}):
            raise InputError(
                f"a track with a path is laid out automatically; remove {extra_keys[0]}"
            )
        return pkgutil.resolve_name(_STADIUM_TRACK_FACTORY)(file.name or name, file.path)
    if not file.gates:
        raise InputError(
            "the track has no gates; add [[gates]] with position = [x, y, z], or a path"
        )
    gates = tuple(_parse_gate(entry, f"gate {n}") for n, entry in enumerate(file.gates, 1))
    start = file.start and Pose(file.start.position, math.radians(file.start.yaw_deg))
    return Track(
        file.name or name,
        gates,
        start or create_start_pose(gates[0]),
        file.end,
        tuple(Pole(pole.top, pole.radius) for pole in file.poles),
        quad=file.quad,
        laps=_get_default_laps(file.end) if file.laps is None else file.laps,
        speed_mps=file.speed,
    )


def _get_default_laps(end_m: Vector | None) -> int:
    return 1 if end_m else 2


def _parse_gate(entry: object, label: str) -> Gate:
    optional_keys = {field.name for field in fields(_GateEntry)} - {"position"}
    if isinstance(entry, dict) and set(entry) <= optional_keys:
        raise InputError(f"{label} has no position; write position = [x, y, z]")
    gate = parse_dataclass(_GateEntry, entry, label, refuse="unknown")
    shape = gate.shape.lower()
    if shape not in get_args(GateShape):
        raise InputError(
            f'{label} has the shape {gate.shape!r}; use "square" (with size = [width, height] for '
            'a rectangle), "round" or "waypoint"'
        )
    size = [gate.size] * 2 if type(gate.size) in (int, float) else gate.size
    try:
        width_m, height_m = parse_dataclass(_SizeEntry, {"size": size}, label).size
    except InputError:
        raise InputError(
            f"{label}: size must be a number or [width, height], not {size!r}"
        ) from None
    try:
        return Gate(
            gate.position,
            math.radians(gate.yaw_deg),
            width_m,
            gate.frame,
            cast(GateShape, shape),
            None if height_m == width_m else height_m,
            math.radians(gate.pitch_deg),
            math.radians(gate.roll_deg),
        )
    except InputError as error:
        raise InputError(f"{label}: {error}") from None


def format_track(track: Track) -> str:
    """Return the TOML text of `track`. For a track with a path, only the path is written."""
    lines = [f"version = {VERSION}", f"name = {_format_string(track.name)}"]
    if track.path:
        return "\n".join(
            [*lines, "path = [", *(f"  {_format_list(p)}," for p in track.path), "]", ""]
        )
    heading = _to_degrees(track.start.yaw_rad)
    lines.append(
        f"start = {{ position = {_format_list(track.start.position_m)}, yaw_deg = {heading} }}"
    )
    if track.end_m:
        lines.append(f"end = {_format_list(track.end_m)}")
    if track.quad != "racer":
        lines.append(f"quad = {_format_string(track.quad)}")
    if track.laps != _get_default_laps(track.end_m):
        lines.append(f"laps = {track.laps}")
    if track.speed_mps:
        lines.append(f"speed = {track.speed_mps}")
    for gate in track.gates:
        lines += ["", "[[gates]]", *_format_gate(gate)]
    for pole in track.poles:
        lines += ["", "[[poles]]", f"top = {_format_list(pole.top_m)}", f"radius = {pole.radius_m}"]
    return "\n".join([*lines, ""])


def _format_gate(gate: Gate) -> list[str]:
    size = _format_list((gate.size_m, gate.height_m)) if gate.height_m else gate.size_m
    lines = [
        f"position = {_format_list(gate.position_m)}",
        f"yaw_deg = {_to_degrees(gate.yaw_rad)}",
        f"size = {size}",
    ]
    if gate.frame_m != _GateEntry.frame:
        lines.append(f"frame = {gate.frame_m}")
    if gate.shape != _GateEntry.shape:
        lines.append(f'shape = "{gate.shape}"')
    for key, angle_rad in ("pitch_deg", gate.pitch_rad), ("roll_deg", gate.roll_rad):
        if angle_rad:
            lines.append(f"{key} = {_to_degrees(angle_rad)}")
    return lines


def _format_string(value: str) -> str:
    """A JSON string is a valid TOML string, except for the DEL character."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _format_list(values: tuple[float, ...]) -> str:
    return str([float(value) for value in values])


def _to_degrees(angle_rad: float) -> float:
    return round(math.degrees(angle_rad), 9)
