"""Your own simulator, connected to a bridge: python examples/own_simulator.py [URL]"""

import sys

import numpy as np

from holeshot.clients import fly
from holeshot.protocol import Frame, Hello


class Corridor:
    """A cart that drives along a striped wall. Replace it with your physics and images."""

    time_s = position_m = speed_mps = 0.0
    done = property(lambda self: self.time_s >= 2)

    def hello(self):  # add camera=, course= and odometry=True to race with `corners`
        return Hello(name="corridor", fps=60, controls=("sticks",))

    def capture(self):
        stripes = 127 + 127 * np.sin(np.arange(320) / 10 + 5 * self.position_m)
        return Frame(np.tile(stripes.astype(np.uint8)[:, None], (180, 1, 3)), self.time_s)

    def apply(self, reply):  # a failsafe must stop the vehicle
        self.speed_mps = 0.0 if reply.status == "failsafe" else 5 * reply.control.values[2]

    def advance(self, dt_s):
        self.time_s, self.position_m = self.time_s + dt_s, self.position_m + self.speed_mps * dt_s


corridor = Corridor()
tally = fly(corridor, *sys.argv[1:], policy="sticks")  # or add lockstep=True
print(f"{tally.frames} frames, {tally.late_frames} late; drove {corridor.position_m:.1f} m")
