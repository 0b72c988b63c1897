"""What a frame costs the `sticks` policy and the stadium, on one core."""

import time

import cv2
import numpy as np

from holeshot.policies.sticks.policy import SticksPolicy
from holeshot.protocol import Reply
from holeshot.simulators.builtin.simulator import Simulator
from holeshot.simulators.builtin.stadium.quad import get_camera_for_width
from holeshot.simulators.tracks import load_track


def measure_frame_times_ms(width, frames):
    """Milliseconds to draw each frame of a real race, and to turn it into a control."""
    simulator = Simulator(load_track("stadium-8"), camera=get_camera_for_width(width))
    policy = SticksPolicy()
    policy.start(simulator.hello())
    timestamps_s = []
    for _ in range(frames):
        start_s = time.perf_counter()
        frame = simulator.capture()
        rendered_s = time.perf_counter()
        control = policy.act(frame)
        timestamps_s.append((start_s, rendered_s, time.perf_counter()))
        simulator.apply(Reply(0, control, "ok"))
        simulator.advance(1 / 60)
    return 1000 * np.diff(timestamps_s[5:]).T


def main():
    cv2.setNumThreads(1)
    print("| frame | frame to control, median ms | p99 | drawing, median ms |\n|---|---|---|---|")
    for width, frames in (320, 1500), (640, 500), (800, 300), (1280, 300):
        render_ms, act_ms = measure_frame_times_ms(width, frames)
        median, p99 = np.percentile(act_ms, [50, 99])
        size = f"{width}x{width * 9 // 16}"
        print(f"| {size} | {median:.3f} | {p99:.3f} | {np.median(render_ms):.2f} |", flush=True)


if __name__ == "__main__":
    main()
