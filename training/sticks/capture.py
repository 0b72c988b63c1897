"""Frames of the built-in simulator under ideal conditions."""

from holeshot.protocol import Frame
from holeshot.simulators.builtin.simulator import Simulator


def capture_frame(simulator: Simulator) -> Frame:
    frame = simulator.capture()
    assert frame is not None, "only realistic conditions drop frames"
    return frame
