"""The paper's extra views, shifted or rotated from the logged pose, and their corrective sticks."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.transform import Rotation

from holeshot.protocol import Control, Odometry
from holeshot.training.sticks.pilots import get_heading_rad

# The paper gives no values. These approximate the intermediate pilot's gains.
ROLL_PER_M = 0.3
_YAW_PER_RAD = 0.7
_ROLL_PER_RAD = 1.2  # turns the velocity as well as the heading


@dataclass(frozen=True, slots=True)
class ViewOffset:
    right_cm: float = 0
    clockwise_deg: float = 0

    def apply_to_pose(self, true_state: Odometry) -> Odometry:
        x, y, z = true_state.position_m
        heading = get_heading_rad(true_state)
        right_m = self.right_cm / 100
        rotation = Rotation.from_rotvec((0, 0, -math.radians(self.clockwise_deg)))
        return replace(
            true_state,
            position_m=(x + right_m * math.sin(heading), y - right_m * math.cos(heading), z),
            world_from_body=tuple(
                (rotation * Rotation.from_quat(true_state.world_from_body)).as_quat()
            ),
        )

    def correct_sticks(self, control: Control, roll_per_m: float = ROLL_PER_M) -> np.ndarray:
        """Return the logged sticks plus the correction towards the logged trajectory."""
        yaw_rad = math.radians(self.clockwise_deg)
        roll = roll_per_m * self.right_cm / 100 + _ROLL_PER_RAD * yaw_rad
        return np.subtract(control.values, (0, roll, 0, _YAW_PER_RAD * yaw_rad)).clip(-1, 1)


def create_view_offsets(
    sideways_cm: Iterable[int] = (), yaws_deg: Iterable[int] = ()
) -> tuple[ViewOffset, ...]:
    """Return the logged view, and one view to each side for each value."""
    lateral = (ViewOffset(side * cm, 0) for cm in sideways_cm for side in (-1, 1))
    rotated = (ViewOffset(0, side * degrees) for degrees in yaws_deg for side in (-1, 1))
    return tuple(dict.fromkeys([ViewOffset(), *lateral, *rotated]))


PAPER_VIEW_OFFSETS = create_view_offsets([50], [15, 30])
