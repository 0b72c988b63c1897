"""A policy that returns centred sticks: the baseline of every timing."""

from holeshot.policies.policy import Policy
from holeshot.protocol import Control, Frame

_CENTRED_STICKS = Control.sticks()


class Hover(Policy):
    gives = "sticks"

    def act(self, frame: Frame) -> Control:
        return _CENTRED_STICKS
