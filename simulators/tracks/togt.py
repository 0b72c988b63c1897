"""TOGT-Planner's YAML: named gates, flown in the order of `orders`."""

import math
from dataclasses import dataclass
from typing import Any

from holeshot.protocol import Gate, InputError, Pose
from holeshot.protocol.codec import parse_dataclass
from holeshot.protocol.rotations import euler_to_quaternion, rotate_vector
from holeshot.protocol.units import Vector, require_finite
from holeshot.simulators.tracks.track import Track, get_bearing_rad


@dataclass(frozen=True)
class _StateEntry:
    pos: Vector


@dataclass(frozen=True)
class _TogtFile:
    orders: tuple[str, ...]
    initState: _StateEntry
    endState: _StateEntry | None = None


@dataclass(frozen=True)
class _Rectangle:
    position: Vector
    rpy: Vector
    width: float
    height: float
    marginW: float = 0.0
    marginH: float = 0.0
    length: float = 0.0


@dataclass(frozen=True)
class _Ball:
    position: Vector
    radius: float
    margin: float = 0.0


def recognises_format(data: dict[str, Any]) -> bool:
    return "orders" in data or "initState" in data


def parse_track(data: dict[str, Any], name: str) -> Track:
    file = parse_dataclass(_TogtFile, data, "the track", refuse="mistyped")
    if not file.orders:
        raise InputError("orders is empty; list the gates' names in it")
    gates = tuple(_parse_gate(data.get(label), label) for label in file.orders)
    # The planner's start attitude says nothing of a camera, so the drone faces the first gate.
    start = Pose(file.initState.pos, get_bearing_rad(file.initState.pos, gates[0].position_m))
    return Track(name, gates, start, file.endState.pos if file.endState else None, laps=1)


def _parse_gate(entry: object, label: str) -> Gate:
    if not isinstance(entry, dict):
        raise InputError(f"orders lists {label}, but the file does not describe it")
    if not entry.get("type"):
        raise InputError(f"{label} has no type; write type: RectanglePrisma")
    gate_type = str(entry["type"]).lower()
    if gate_type == "singleball":
        ball = parse_dataclass(_Ball, entry, label, refuse="mistyped")
        diameter_m = round(2 * ball.radius - ball.margin, 9)
        return _create_gate(label, ball.position, 0.0, diameter_m, shape="waypoint")
    if gate_type != "rectangleprisma":
        raise InputError(f"{label} is of type {entry['type']}; use RectanglePrisma or SingleBall")
    rectangle = parse_dataclass(_Rectangle, entry, label, refuse="mistyped")
    if rectangle.length > 0:
        raise InputError(f"{label} is a tunnel {rectangle.length:g} m long; write length: 0")
    require_finite(f"{label}'s rpy", *rectangle.rpy)
    width_m = round(rectangle.width - rectangle.marginW, 9)
    height_m = round(rectangle.height - rectangle.marginH, 9)
    roll_rad, pitch_rad, yaw_rad = _convert_attitude(rectangle.rpy)
    # A quarter turn about the direction of travel only exchanges the width and the height.
    quarter_turns = round(roll_rad / (math.pi / 2))
    if quarter_turns % 2:
        width_m, height_m = height_m, width_m
    return _create_gate(
        label,
        rectangle.position,
        yaw_rad,
        width_m,
        max(min(rectangle.marginW, rectangle.marginH) / 2, 0.15),
        height_m=None if height_m == width_m else height_m,
        pitch_rad=round(pitch_rad, 12) + 0.0,
        roll_rad=round(roll_rad - quarter_turns * math.pi / 2, 12) + 0.0,
    )


def _convert_attitude(rpy_deg: Vector) -> Vector:
    """Return our roll, pitch and yaw. TOGT's gate is flown along -z, and its width is on y."""
    q = euler_to_quaternion(*map(math.radians, rpy_deg))
    forward = rotate_vector(q, (0.0, 0.0, -1.0))
    left = rotate_vector(q, (0.0, 1.0, 0.0))
    up = rotate_vector(q, (1.0, 0.0, 0.0))
    horizontal = math.hypot(forward[0], forward[1])
    pitch_rad = math.atan2(-forward[2], horizontal)
    if horizontal < 1e-9:  # a level opening, whose roll and yaw are the same rotation
        return 0.0, pitch_rad, math.atan2(-left[0], left[1])
    return math.atan2(left[2], up[2]), pitch_rad, math.atan2(forward[1], forward[0])


def _create_gate(label: str, *arguments: Any, **keywords: Any) -> Gate:
    try:
        return Gate(*arguments, **keywords)
    except InputError as error:
        raise InputError(f"{label}: {error}") from None
