"""Plug-ins for the browser tests."""

import math
import time
from pathlib import Path

import numpy as np

from holeshot.policies import Insight, Policy, SeenGate
from holeshot.protocol import Control


class FixedDetection(Policy):
    """Reports one gate in the middle of a 160x120 frame."""

    def act(self, frame):
        self.scalars = {"<b>value": frame.id / 4}
        return Control.sticks(pitch=0.5)

    def insight(self):
        gate = SeenGate(0.9, ((59.5, 39.5), (99.5, 39.5), (99.5, 79.5), (59.5, 79.5)))
        return Insight((gate,), (), np.array([[0, 0, 1], [5, math.nan, 1], [9, 2, 1]]))


class GatedStart(FixedDetection):
    """Does not finish loading until the file that the flight is named after exists."""

    def start(self, hello):
        while hello.name.startswith("/") and not Path(hello.name).exists():
            time.sleep(0.01)


class FailsOnRed(Policy):
    def act(self, frame):
        if frame.image[0, 0, 0]:
            raise ValueError("red frame")
        return Control.sticks(pitch=0.25)
