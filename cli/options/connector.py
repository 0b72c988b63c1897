"""Options that `camera` and the connectors share, and their parsers."""

import math
import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from holeshot.protocol import Course, InputError, Vehicle

if TYPE_CHECKING:
    from holeshot.connectors.cameras.calibration import CameraFactory

SOURCE_HELP = (
    "A device (0, /dev/video0), rtsp://, udp:// or http://, an .sdp, a video or a directory."
)

BridgeUrl = Annotated[
    str | None,
    Option(
        metavar="URL",
        envvar="HOLESHOT_BRIDGE",
        help="The URL that `serve` printed. Default: this machine's bridge, or start one.",
    ),
]
Policy = Annotated[
    str | None,
    Option(metavar="NAME[=file.py:Class|=model.onnx]", help="Default: the bridge's."),
]
BudgetMs = Annotated[
    float | None, Option(min=1, max=60_000, help="From capture to control. Default: the bridge's.")
]
Seconds = Annotated[float | None, Option(min=0.01, metavar="S", help="Stop after this long.")]
Lockstep = Annotated[
    bool, Option("--lockstep", help="Wait for each reply; there are no deadlines.")
]
Track = Annotated[
    str | None, Option(metavar="NAME|FILE", help="Where the gates roughly are, for gate policies.")
]
Laps = Annotated[int | None, Option(min=1, max=1000, metavar="N", help="Default: the track's.")]
Speed = Annotated[
    float | None, Option(min=0.1, max=100, metavar="M/S", help="Top speed. Default: the policy's.")
]
PriorError = Annotated[
    float,
    Option(min=0, max=100, metavar="M", help="How far a gate may be from its --track position."),
]
VehicleFile = Annotated[
    Path | None, Option("--vehicle", metavar="FILE", help="TOML of the vehicle's limits.")
]
Tilt = Annotated[
    float | None, Option(min=-90, max=90, metavar="DEG", help="How far the camera looks up.")
]
Size = Annotated[str | None, Option(metavar="WxH", help="Ask the camera for this size.")]
Fps = Annotated[
    float | None, Option(min=0.1, max=1000, help="Ask a device for this rate, or play files at it.")
]
CameraDelayMs = Annotated[
    float,
    Option(
        min=0, max=500, help="From exposure to image; frames get the pose of that much earlier."
    ),
]
ThrustExponent = Annotated[
    float, Option(min=1, max=2, help="Thrust grows as the throttle to this power.")
]


def parse_size(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"([1-9][0-9]{0,3})[xX]([1-9][0-9]{0,3})", text.strip())):
        raise InputError(f"--size {text}: write the width and height, such as 640x360")
    return int(match[1]), int(match[2])


def load_camera_factory(spec: str | None, tilt_deg: float | None) -> CameraFactory | None:
    """Return a function from an image's size to its Camera, or None without `spec`."""
    if spec is None:
        return None
    from holeshot.connectors.cameras.calibration import read_calibration

    calibration = read_calibration(spec)
    tilt_rad = math.radians(tilt_deg or 0)
    return lambda *sizes: replace(calibration.get_camera(*sizes), tilt_rad=tilt_rad)


def load_course(
    track: str | None, laps: int | None, speed_mps: float | None, prior_error_m: float
) -> Course | None:
    """Return the track's gates, unperturbed, as priors that are within `prior_error_m`."""
    if track is None:
        return None
    from holeshot.simulators.tracks import load_track

    loaded_track = load_track(track)
    course = loaded_track.create_course(
        laps or loaded_track.laps, 0, 0.0, speed_mps or loaded_track.speed_mps
    )
    return replace(course, prior_error_m=prior_error_m)


def load_vehicle(file: Path | None, defaults: Vehicle) -> Vehicle:
    """Return `defaults` with the values that `file` sets."""
    if file is None:
        return defaults
    from holeshot.simulators import vehicle_file

    return vehicle_file.load_vehicle(file, defaults)
