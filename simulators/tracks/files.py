"""Finding a track by name, and reading and writing track files."""

import pkgutil
import re
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

from holeshot.protocol import InputError
from holeshot.simulators.config_files import load_yaml, read_config_file
from holeshot.simulators.tracks import lsy, native, point_list, togt
from holeshot.simulators.tracks.track import Track

BUILTIN_DIRECTORY = Path(__file__).parent / "builtin"
# Generators of numbered tracks, such as generated-7.
TRACK_GENERATORS = {
    "generated": "holeshot.simulators.tracks.generated:generate_track",
    "mixed": "holeshot.simulators.tracks.generated:generate_mixed_track",
    "drawn": "holeshot.simulators.builtin.stadium.random_paths:generate_track",
}


class TrackImporter(Protocol):
    """A module that reads another program's track format."""

    def recognises_format(self, data: dict[str, Any]) -> bool: ...

    def parse_track(self, data: dict[str, Any], name: str) -> Track: ...


_IMPORTERS: tuple[TrackImporter, ...] = (togt, lsy, point_list)
_PARSERS: dict[str, Callable[[str], object]] = {
    ".toml": tomllib.loads,
    ".yaml": load_yaml,
    ".yml": load_yaml,
}


def list_track_names() -> list[str]:
    names = (path.stem for path in BUILTIN_DIRECTORY.glob("*.toml"))
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(4), name))


def load_track(name_or_file: str | Path) -> Track:
    """Load a track.

    Args:
        name_or_file: A built-in track's name, `generated-N`, `mixed-N`, `drawn-N`, or a path.

    Returns:
        The track, with its true gate poses.

    Raises:
        InputError: If there is no such track, or the file is invalid.
    """
    name = name_or_file.lower() if isinstance(name_or_file, str) else ""
    if name in list_track_names():
        return read_track(BUILTIN_DIRECTORY / f"{name}.toml")
    if match := re.fullmatch(rf"({'|'.join(TRACK_GENERATORS)})-([0-9]{{1,18}})", name):
        return pkgutil.resolve_name(TRACK_GENERATORS[match[1]])(int(match[2]))
    if not Path(name_or_file).is_file():
        raise InputError(
            f"there is no track or file {str(name_or_file)!r}; give a track file, generated-N, "
            f"mixed-N, drawn-N, or one of {', '.join(list_track_names())}"
        )
    return read_track(Path(name_or_file))


def load_track_for_seed(name_or_file: str | Path, seed: int) -> Track:
    """As `load_track`, but a generator's name alone, such as `generated`, takes `seed` as N."""
    return load_track(
        f"{name_or_file}-{seed}" if name_or_file in TRACK_GENERATORS else name_or_file
    )


def read_track(path: Path) -> Track:
    try:
        data = _parse_file(path)
        parse_track = next(
            (importer.parse_track for importer in _IMPORTERS if importer.recognises_format(data)),
            native.parse_track,
        )
        return parse_track(data, path.stem)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def write_track(track: Track, path: Path) -> None:
    path.write_text(native.format_track(track), encoding="utf-8")


def _parse_file(path: Path) -> dict[str, object]:
    loads = _PARSERS.get(path.suffix.lower())
    if loads is None:
        raise InputError(f"a track file's name must end in {', '.join(_PARSERS)}")
    data = read_config_file(path, loads, path.suffix[1:].upper())
    if not isinstance(data, dict):
        raise InputError("the file holds no track; docs/tracks.md gives the formats")
    return data
