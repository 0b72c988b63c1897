"""Tracks: the built-in ones, generated ones, and files in four formats."""

from holeshot.simulators.tracks.files import (
    list_track_names,
    load_track,
    load_track_for_seed,
    read_track,
    write_track,
)
from holeshot.simulators.tracks.native import format_track
from holeshot.simulators.tracks.track import Track

__all__ = [
    "Track",
    "format_track",
    "list_track_names",
    "load_track",
    "load_track_for_seed",
    "read_track",
    "write_track",
]
