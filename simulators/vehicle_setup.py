"""A user's own vehicle and camera, in place of a track's defaults."""

from dataclasses import dataclass, replace
from pathlib import Path

from holeshot.protocol import Camera
from holeshot.simulators.airframe import Airframe
from holeshot.simulators.builtin.airframes import find_airframe
from holeshot.simulators.tracks import Track
from holeshot.simulators.vehicle_file import load_airframe


@dataclass(frozen=True, slots=True)
class VehicleSetup:
    """The values of `--vehicle`, `--camera` and `--tilt`. None keeps the default."""

    vehicle_path: Path | None = None
    camera: Camera | None = None  # its own tilt is ignored
    tilt_rad: float | None = None

    def load_airframe(self, track: Track) -> Airframe:
        default = find_airframe(track.quad)
        return load_airframe(self.vehicle_path, default) if self.vehicle_path else default

    def get_camera(self, default: Camera) -> Camera:
        tilt_rad = default.tilt_rad if self.tilt_rad is None else self.tilt_rad
        return replace(self.camera or default, tilt_rad=tilt_rad)


DEFAULT_SETUP = VehicleSetup()
