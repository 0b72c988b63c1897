"""The name and unit of each value of a control, for exports and shadow statistics."""

import math
from typing import NamedTuple

from holeshot.protocol import Control


class ControlAxis(NamedTuple):
    name: str
    unit: str

    @property
    def column_name(self) -> str:
        return f"{self.name}_{self.unit.replace('/', 'p')}"


_THRUST = ControlAxis("thrust", "fraction")
_YAW_RATE = ControlAxis("yaw_rate", "rad/s")
CONTROL_AXES: dict[str, tuple[ControlAxis, ...]] = {
    "sticks": tuple(ControlAxis(name, "stick") for name in ("throttle", "roll", "pitch", "yaw")),
    "rates": (
        _THRUST,
        ControlAxis("roll_rate", "rad/s"),
        ControlAxis("pitch_rate", "rad/s"),
        _YAW_RATE,
    ),
    "attitude": (_THRUST, *(ControlAxis(name, "rad") for name in ("roll", "pitch", "yaw"))),
    "velocity": (*(ControlAxis(name, "m/s") for name in ("forward", "left", "up")), _YAW_RATE),
}


def compute_differences(first: Control, second: Control) -> list[float] | None:
    """Return the absolute difference on each axis, or None if the kinds differ."""
    if first.kind != second.kind:
        return None
    return [
        abs(math.remainder(a - b, math.tau) if axis.unit == "rad" else a - b)
        for a, b, axis in zip(first.values, second.values, CONTROL_AXES[first.kind], strict=True)
    ]
