"""Frames a second on one core: a furnished hall, in flight, with motion blur and sensor noise."""

import math
import time

import numpy as np
from scipy.spatial.transform import Rotation

from holeshot.protocol import Camera, Gate
from holeshot.protocol.camera import RACING_CAMERA
from holeshot.simulators.builtin.render import Hall, Renderer, expose

CAMERAS = {
    "320x180 pinhole": Camera.from_fov(320, 180, 90),
    "320x180 fish-eye": Camera.from_fov(320, 180, 140, "fisheye"),
    "320x240 racing": RACING_CAMERA,
    "640x360 pinhole": Camera.from_fov(640, 360, 90),
    "1280x720 pinhole": Camera.from_fov(1280, 720, 90),
}


def get_circle_point(angle: float) -> tuple[float, float, float]:
    return 5 * math.cos(angle), 5 * math.sin(angle), 1.7


def measure_frame_times_s(renderer: Renderer, hall: Hall) -> list[float]:
    rng = np.random.default_rng(0)
    times_s = []
    for angle in np.linspace(0, math.tau, 60):
        attitude = Rotation.from_euler("xyz", [-0.4, 0.3, angle + math.pi / 2]).as_matrix()
        start_s = time.perf_counter()
        image = renderer.render(
            hall.scene, get_circle_point(angle), attitude, 5 * attitude[:, 0], (0, 0, 1)
        )
        expose(image, 1.0, rng)
        times_s.append(time.perf_counter() - start_s)
    return times_s


def main() -> None:
    gates = [
        Gate(get_circle_point(angle), angle + math.pi / 2) for angle in np.arange(6) * math.tau / 6
    ]
    halls = [Hall(gates, seed) for seed in range(4)]
    print(f"{'camera':18}{'faces':>7}{'median ms':>11}{'p99 ms':>8}{'fps':>7}")
    for name, camera in CAMERAS.items():
        renderer = Renderer(camera)
        renderer.render(halls[0].scene, (0, 0, 1), np.eye(3))  # compiles
        times_ms = np.concatenate([measure_frame_times_s(renderer, hall) for hall in halls]) * 1e3
        median, p99 = np.percentile(times_ms, [50, 99])
        faces = np.mean([len(hall.scene) for hall in halls])
        print(f"{name:18}{faces:7.0f}{median:11.2f}{p99:8.2f}{1e3 / median:7.0f}")


if __name__ == "__main__":
    main()
