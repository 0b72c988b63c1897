"""A camera that renders the simulated vehicle's true pose, with a real camera's delay."""

import time

import numpy as np

from holeshot.connectors.cameras.sources import CapturedImage
from holeshot.connectors.common.workers import ThreadedImageSource
from holeshot.connectors.sitl.simulation import Simulation
from holeshot.simulators.base import Environment


class SimulatedCamera(ThreadedImageSource[CapturedImage]):
    """An `ImageSource`. Each image arrives `delay_s` after the pose that it shows."""

    name = "the simulated camera"
    is_live = True
    has_ended = False
    fault_reason = None

    def __init__(
        self, simulation: Simulation, environment: Environment, fps: float, delay_s: float
    ) -> None:
        super().__init__(self._produce_image)
        self.fps = fps
        self.is_stopped = False
        self.is_frozen = False
        self._simulation = simulation
        self._environment = environment
        self._delay_s = delay_s
        self._image: np.ndarray = environment.draw(simulation.get_true_state())  # compiles
        self._due_s = time.perf_counter()
        self._thread.start()

    def _produce_image(self) -> None:
        self._due_s = max(self._due_s + 1 / self.fps, time.perf_counter())
        exposure_s = self._due_s - self._delay_s
        _sleep_until(exposure_s)
        if not self.is_frozen:
            self._image = self._environment.draw(self._simulation.get_true_state(exposure_s))
        _sleep_until(self._due_s)
        if not self.is_stopped:
            now_s = time.perf_counter()
            self._queue.put(CapturedImage(self._image, now_s, now_s))


def _sleep_until(time_s: float) -> None:
    time.sleep(max(time_s - time.perf_counter(), 0.0))
