"""The mapping from a device's axes to the four sticks, with each axis's range."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from holeshot.protocol import Control, InputError
from holeshot.protocol.codec import parse_dataclass
from holeshot.protocol.units import require_within
from holeshot.simulators.config_files import read_config_file

VERSION = 1
_DEAD_BAND = 0.03
_MIN_TRAVEL = 0.25
_STICK_DIRECTIONS = {
    "throttle": ("up", "down"),
    "roll": ("right", "left"),
    "pitch": ("forward", "back"),
    "yaw": ("right", "left"),
}
# Displays an instruction, and returns all axis readings once the user confirms.
Prompt = Callable[[str], Sequence[float]]


@dataclass(frozen=True, slots=True)
class Axis:
    """The readings at stick -1, 0 and 1. On a reversed axis they fall."""

    index: int
    low: float
    centre: float
    high: float

    def __post_init__(self) -> None:
        require_within("index", self.index, 0, 255)
        for reading in self.low, self.centre, self.high:
            require_within("a reading", reading, -1.01, 1.01)
        if (self.high - self.centre) * (self.centre - self.low) < 1e-4:
            raise InputError("its centre must lie between its two ends")

    def normalize(self, readings: Sequence[float]) -> float:
        deflection = readings[self.index] - self.centre
        up = deflection / (self.high - self.centre)
        down = deflection / (self.low - self.centre)
        magnitude = min(max(max(up, down) - _DEAD_BAND, 0.0) / (1 - _DEAD_BAND), 1.0)
        return magnitude if up >= 0 else -magnitude


@dataclass(frozen=True, slots=True)
class TransmitterCalibration:
    throttle: Axis
    roll: Axis
    pitch: Axis
    yaw: Axis
    version: int = VERSION

    def __post_init__(self) -> None:
        if len({axis.index for axis in self.axes}) < len(self.axes):
            raise InputError("two sticks have the same axis")

    @property
    def axes(self) -> tuple[Axis, ...]:
        return self.throttle, self.roll, self.pitch, self.yaw

    def compute_control(self, readings: Sequence[float]) -> Control:
        return Control.sticks(*(axis.normalize(readings) for axis in self.axes))


def calibrate(prompt: Prompt) -> TransmitterCalibration:
    """Prompt for each stick until an unassigned axis has moved in both directions."""
    centres = prompt("Centre both sticks, the throttle too")
    axes: dict[str, Axis] = {}
    for name, (positive, negative) in _STICK_DIRECTIONS.items():
        unassigned = set(range(len(centres))) - {axis.index for axis in axes.values()}
        retry_notice = ""
        while name not in axes:
            highs = prompt(f"{retry_notice}Hold {name} fully {positive}")
            lows = prompt(f"Hold {name} fully {negative}")
            index = max(unassigned, key=lambda index: abs(highs[index] - lows[index]))
            up = highs[index] - centres[index]
            down = centres[index] - lows[index]
            if up * down > 0 and min(abs(up), abs(down)) > _MIN_TRAVEL:
                axes[name] = Axis(index, lows[index], centres[index], highs[index])
            retry_notice = "No free axis went both ways. "
    return TransmitterCalibration(axes["throttle"], axes["roll"], axes["pitch"], axes["yaw"])


def read_calibration(path: Path) -> TransmitterCalibration:
    try:
        data = read_config_file(path, json.loads, "JSON")
        version = data.get("version") if isinstance(data, dict) else None
        if not (isinstance(version, int) and version > VERSION):
            return parse_dataclass(
                TransmitterCalibration, data, "the calibration", refuse="unknown"
            )
    except InputError as error:
        raise InputError(f"{path}: {error}; run `holeshot pilot --calibrate`") from None
    raise InputError(f"{path} is of version {version}, newer than {VERSION}; upgrade holeshot")


def write_calibration(calibration: TransmitterCalibration, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(asdict(calibration), indent=1), encoding="utf-8")
