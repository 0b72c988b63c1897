"""Track editor jobs, run in the job process. A draft is the content of a track's TOML."""

import contextlib
import functools
import math
import tempfile
import tomllib
from pathlib import Path
from typing import Any

from holeshot.bridge.web_ui import serializers
from holeshot.protocol import Camera, InputError, Odometry
from holeshot.protocol.rotations import euler_to_quaternion
from holeshot.simulators.builtin.environments import Environment, find_environment
from holeshot.simulators.builtin.stadium.layout import FIELD_M
from holeshot.simulators.tracks import (
    Track,
    format_track,
    list_track_names,
    load_track,
    native,
    read_track,
)
from holeshot.simulators.tracks.top_view import TrackTopView, validate_track

_CAMERA = Camera.from_fov(640, 360, 90)
_SUFFIXES = (".toml", ".yaml", ".yml")


def list_tracks() -> bytes:
    return serializers.pack_message({"names": list_track_names(), "field_m": FIELD_M})


def load_builtin_track(name: str) -> bytes:
    if name not in list_track_names():  # load_track would treat any other name as a path
        raise InputError(f"there is no built-in track {name[:200]!r}")
    return _pack_draft(load_track(name))


def parse_track_file(name: str, text: str) -> bytes:
    """Parse the text of a file that the user opened in the browser."""
    suffix = next((candidate for candidate in _SUFFIXES if name.lower().endswith(candidate)), "")
    stem = "".join(c for c in name.rpartition(".")[0][:60] if c.isalnum() or c in " -_") or "track"
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, stem + suffix)
        path.write_text(text, encoding="utf-8", errors="replace", newline="")
        try:
            return _pack_draft(read_track(path))
        except InputError as error:
            if draft := _recover_path_draft(text, stem):
                return serializers.pack_message({"draft": draft})
            raise InputError(str(error).replace(str(path), name[:200])) from None


def read_track_text(name: str) -> str:
    """Return TOML that `parse_track_file` accepts, for a built-in track or a file."""
    try:
        return format_track(load_track(name))
    except InputError:
        with contextlib.suppress(OSError, UnicodeError):
            text = Path(name).read_text("utf-8-sig")
            if _recover_path_draft(text, name):
                return text
        raise


def _recover_path_draft(text: str, default_name: str) -> dict[str, Any] | None:
    """Return a draft of an invalid stadium file, with None for each unusable coordinate."""
    try:
        data = tomllib.loads(text.removeprefix("\ufeff"))
    except tomllib.TOMLDecodeError:
        return None
    path = data.pop("path", None)
    name = data.pop("name", default_name)
    if not (isinstance(path, list) and path) or data not in ({}, {"version": native.VERSION}):
        return None
    return {"name": str(name), "path": [_recover_point(point) for point in path]}


def _recover_point(point: object) -> list[float | None]:
    if not isinstance(point, list) or len(point) != 2:
        return [None, None]
    return [
        value if type(value) in (int, float) and math.isfinite(value) else None for value in point
    ]


def _read_draft(draft: dict[str, Any]) -> Track:
    for number, point in enumerate(draft.get("path", ()), 1):
        if None in point:
            raise InputError(f"point {number} is not two finite numbers; type its x and y")
    if isinstance(draft.get("gates"), list):  # `id` is the editor's own key
        gates = [{key: gate[key] for key in gate if key != "id"} for gate in draft["gates"]]
        draft = draft | {"gates": gates}
    return native.parse_track(draft, "track")


def _pack_draft(track: Track) -> bytes:
    return serializers.pack_message({"draft": tomllib.loads(format_track(track))})


def validate_draft(draft: dict[str, Any]) -> bytes:
    """Return the draft's top view, and its TOML or the reason why it cannot be flown."""
    body: dict[str, Any] = {}
    try:
        track = _read_draft(draft)
        body["top_view"] = TrackTopView.from_track(track)
        validate_track(track)
        body["toml"] = format_track(track)
    except InputError as error:
        body["problem"] = str(error)
    return serializers.pack_message(body)


def render_preview(draft: dict[str, Any], gate_index: int) -> bytes:
    """Render the approach to gate `gate_index`, or the start if there is no such gate."""
    track = _read_draft(draft)
    x, y, z = track.start.position_m
    attitude = euler_to_quaternion(0.0, 0.0, track.start.yaw_rad)
    if 0 <= gate_index < len(track.gates):
        gate = track.gates[gate_index]
        x, y, z = (gate.position_m - 2.5 * gate.size_m * gate.world_from_gate[:, 0]).tolist()
        attitude = euler_to_quaternion(0.0, gate.pitch_rad, gate.yaw_rad)
    image = _get_environment(track).draw(Odometry((x, y, max(z, 0.1)), (0.0, 0.0, 0.0), attitude))
    return serializers.pack_message({}, serializers.encode_image(image))


@functools.lru_cache(maxsize=1)
def _get_environment(track: Track) -> Environment:
    return find_environment(track.environment)(track, _CAMERA, 0, 1.0)
