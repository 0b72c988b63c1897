"""The registry of environments that a track may name."""

import pkgutil
from collections.abc import Callable

from holeshot.protocol import Camera, InputError
from holeshot.simulators.base import Environment
from holeshot.simulators.tracks import Track

# The factory and the default camera of each.
ENVIRONMENTS = {
    "hall": (
        "holeshot.simulators.builtin.hall:HallEnvironment",
        "holeshot.protocol.camera:RACING_CAMERA",
    ),
    "stadium": (
        "holeshot.simulators.builtin.stadium.environment:Stadium",
        "holeshot.simulators.builtin.stadium.quad:CAMERA",
    ),
}


# The arguments are the track, the camera (None selects the default), the seed and the light.
EnvironmentFactory = Callable[[Track, Camera | None, int, float], Environment]


def find_environment(name: str) -> EnvironmentFactory:
    return pkgutil.resolve_name(_get_entry(name)[0])


def get_default_camera(track: Track) -> Camera:
    return pkgutil.resolve_name(_get_entry(track.environment)[1])


def _get_entry(name: str) -> tuple[str, str]:
    if name not in ENVIRONMENTS:
        raise InputError(f"there is no environment {name!r}; choose from {', '.join(ENVIRONMENTS)}")
    return ENVIRONMENTS[name]
