"""Policies whose controls encode the frame that they received."""

import time

from holeshot.policies import Policy
from holeshot.protocol import Control


class PixelProbe(Policy):
    """Returns the RGB values near the top left, then the last pixel's red value, as sticks."""

    def act(self, frame):
        height, width, _ = frame.image.shape
        return Control.sticks(
            *frame.image[height // 4, width // 4] / 255, frame.image[-1, -1, 0] / 255
        )


class SlowPixelProbe(PixelProbe):
    """Sleeps for 1 s on a black frame that is 36 pixels high."""

    def act(self, frame):
        if frame.image.shape[0] == 36 and not frame.image.any():
            time.sleep(1)
        return super().act(frame)
