"""A policy in a file: holeshot serve --policy forward=examples/forward.py:Forward --watch"""

from holeshot.policies import Policy
from holeshot.protocol import Control, Frame


class Forward(Policy):
    """Flies slowly forward, and turns towards the brighter half of the image."""

    def act(self, frame: Frame) -> Control:
        columns = frame.image[::8, ::8].mean(axis=(0, 2))
        middle = len(columns) // 2
        brighter_right = (columns[middle:].sum() - columns[:middle].sum()) / (columns.sum() + 1)
        return Control.sticks(throttle=0.0, roll=0.0, pitch=0.3, yaw=brighter_right)
