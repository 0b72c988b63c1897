"""Options and bridge start-up shared by `race` and `eval races`."""

import contextlib
import math
import sys
from collections.abc import Iterator, Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from holeshot.protocol import Camera, InputError

if TYPE_CHECKING:
    from holeshot.simulators.vehicle_setup import VehicleSetup

_FOV_CAMERA_SIZE = 320, 240
_MAX_CAMERA_WIDTH = 640  # a larger calibration is scaled down, to render in real time


class ConditionsName(StrEnum):
    ideal = "ideal"
    realistic = "realistic"


Laps = Annotated[
    int | None, Option(min=1, max=1000, metavar="N", help="Default: 2, or 1 with an end point.")
]
Runs = Annotated[int, Option(min=1, metavar="N", help="Each run takes the next seed.")]
Speed = Annotated[
    float | None,
    Option(
        min=0.1,
        max=100,
        metavar="M/S",
        help="Top speed. Default: the track's speed_mps, else the drone's limit.",
    ),
]
PriorError = Annotated[
    float | None,
    Option(
        min=0,
        max=100,
        metavar="M",
        help="How far each gate may be from its prior, with 15 degrees of yaw for each metre. "
        "Default: a quarter of the smallest gate spacing, at most 1.",
    ),
]
NoOdometry = Annotated[
    bool, Option("--no-odometry", help="Give the policy only the camera, an IMU and the course.")
]
MoveGate = Annotated[
    float, Option(min=0, max=100, metavar="M", help="Move one gate this far during each race.")
]
VehicleFile = Annotated[
    Path | None,
    Option("--vehicle", metavar="FILE", help="Your quad, as TOML. Default: the track's."),
]
CameraSpec = Annotated[
    str | None,
    Option(
        "--camera",
        metavar="FILE|FOV",
        help="A calibration, or degrees across, such as 90 or fisheye:140.",
    ),
]
Tilt = Annotated[
    float | None,
    Option(
        min=-90, max=90, metavar="DEG", help="How far the camera looks up. Default: 20 indoors."
    ),
]
Conditions = Annotated[
    ConditionsName,
    Option(help="realistic adds delay, rolling shutter, vibration, gusts and calibration errors."),
]
BridgeUrl = Annotated[
    str | None, Option(metavar="URL", help="The URL that `serve` printed. Default: start one.")
]


def load_vehicle_setup(
    vehicle_path: Path | None, camera_spec: str | None, tilt_deg: float | None
) -> VehicleSetup:
    """Return the setup that `--vehicle`, `--camera` and `--tilt` describe."""
    from holeshot.simulators.vehicle_setup import VehicleSetup

    camera = _load_camera(camera_spec) if camera_spec else None
    return VehicleSetup(vehicle_path, camera, None if tilt_deg is None else math.radians(tilt_deg))


def _load_camera(spec: str) -> Camera:
    from holeshot.connectors.cameras.calibration import read_calibration

    calibration = read_calibration(spec)
    camera = calibration.camera
    if camera is None:
        return calibration.get_camera(*_FOV_CAMERA_SIZE)
    if not calibration.has_size:
        centred_size = round(2 * camera.cx + 1), round(2 * camera.cy + 1)
        camera = calibration.get_camera(*calibration.default_size or centred_size)
    scale = min(_MAX_CAMERA_WIDTH / camera.width, 1.0)
    return camera.stretch_to_size(round(camera.width * scale), round(camera.height * scale))


@contextlib.contextmanager
def open_bridge(url: str | None, policies: Sequence[str], *arguments: str) -> Iterator[str]:
    """Yield `url`, or the URL of a new bridge started with `policies` and `arguments`."""
    from holeshot.bridge.launcher import launch_bridge

    if url:
        if plugin := next((policy for policy in policies if "=" in policy), None):
            raise InputError(
                f"--policy {plugin}: a bridge loads its own policies; "
                "pass this to `holeshot serve` "
                f"and race with --policy {plugin.partition('=')[0]}"
            )
        yield url
        return
    print("Starting a bridge.", file=sys.stderr)
    with launch_bridge(*(f"--policy={policy}" for policy in policies), *arguments) as bridge:
        print(f"Watch at {bridge.page_url}", file=sys.stderr)
        yield bridge.url
