"""Policies that use action chunks, extra arrays and the attitude and velocity controls."""

from holeshot.policies import Policy
from holeshot.protocol import Control


class Ramp(Policy):
    """A chunk of five controls, whose pitch is 0.1 to 0.5."""

    def act(self, frame):
        return [Control.sticks(pitch=0.1 * step, yaw=0.6) for step in range(1, 6)]


class ArrayProbe(Policy):
    """Returns one value of each extra array."""

    def act(self, frame):
        if frame.depth_m is None:
            return Control.sticks()
        (image,) = frame.images.values()
        return Control.sticks(image[-1, -1, 2] / 255, frame.depth_m[-1, 0], frame.extras["rpm"][1])
