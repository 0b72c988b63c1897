"""Time from an RGB frame to its detections on one core, and from one detection to a pose."""

import time
from collections.abc import Callable

import cv2
import numpy as np

from holeshot.policies.gates.detectors import load_detector, locate
from holeshot.protocol.camera import RACING_CAMERA
from holeshot.simulators.builtin.render import expose
from holeshot.training.gates.scene_generator import render_views

SIZES = (320, 240), (640, 480), (1440, 1080)


def measure_percentiles_ms(
    call: Callable[..., object], arguments: list[tuple[object, ...]]
) -> np.ndarray:
    call(*arguments[0])
    durations_s = []
    for item in arguments:
        start_s = time.perf_counter()
        call(*item)
        durations_s.append(time.perf_counter() - start_s)
    return np.percentile(durations_s, [50, 99]) * 1e3


def main() -> None:
    cv2.setNumThreads(1)
    rng = np.random.default_rng(0)
    frames = [
        expose(view.image, 1, rng) for hall in range(8) for view in render_views(99, hall, True)
    ]
    print(f"{'detector':11}{'frame':11}{'gates':>6}{'median ms':>11}{'p99 ms':>8}")
    for name in "corners", "pencilnet":
        detector = load_detector(name)
        detections = [item for frame in frames for item in detector.detect(frame, RACING_CAMERA)]
        for width, height in SIZES:
            camera = RACING_CAMERA.stretch_to_size(width, height)
            arguments = [(cv2.resize(frame, (width, height)), camera) for frame in frames]
            median, p99 = measure_percentiles_ms(detector.detect, arguments)
            size = f"{width}x{height}"
            print(f"{name:11}{size:11}{len(detections) / len(frames):6.1f}{median:11.2f}{p99:8.2f}")
        median, p99 = measure_percentiles_ms(locate, [(item, RACING_CAMERA) for item in detections])
        print(f"{name:11}{'one pose':17}{median:11.2f}{p99:8.2f}")


if __name__ == "__main__":
    main()
