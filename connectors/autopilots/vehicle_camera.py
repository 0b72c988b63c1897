"""A real vehicle's camera: when each image was exposed, and whether the image has frozen."""

import math
from typing import Protocol

import numpy as np

from holeshot.connectors.autopilots.camera_delay import CameraDelayEstimator
from holeshot.connectors.cameras.sources import CapturedImage
from holeshot.protocol import Odometry

TYPICAL_DELAY_S = 0.04  # of a USB camera; used until the delay is measured
_FROZEN_TIMEOUT_S = 0.3  # in flight, a working camera never repeats an image this long


class ImageSource(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def fps(self) -> float: ...

    @property
    def is_live(self) -> bool: ...

    @property
    def has_ended(self) -> bool: ...

    @property
    def fault_reason(self) -> str | None: ...

    def fileno(self) -> int: ...

    def take_image(self) -> CapturedImage | None:
        """Return the newest image without blocking, or None if there is no new one."""


class CameraTiming:
    """If `delay_s` is None, the delay is measured from the images and the vehicle's attitude."""

    def __init__(self, fps: float, delay_s: float | None) -> None:
        self.delay_s = delay_s
        self.attitude_time_s = -math.inf  # of the newest sample given to `measure_delay`
        self._estimator = CameraDelayEstimator() if delay_s is None else None
        self._applied_delay_s = TYPICAL_DELAY_S if delay_s is None else delay_s
        self._max_step_s = 0.25 / fps
        self._previous_thumbnail = np.empty(0)
        self._changed_s = -math.inf

    @property
    def is_measuring(self) -> bool:
        return self._estimator is not None

    def add_image(self, captured: CapturedImage, now_s: float) -> float:
        """Return the image's exposure time. The delay is slewed, so these times never go back."""
        thumbnail = captured.image[::8, ::8, 1]
        if not np.array_equal(thumbnail, self._previous_thumbnail):
            self._previous_thumbnail = thumbnail
            self._changed_s = now_s
        if self.delay_s is not None:
            step_s = self.delay_s - self._applied_delay_s
            self._applied_delay_s += min(max(step_s, -self._max_step_s), self._max_step_s)
        return captured.capture_time_s - self._applied_delay_s

    def measure_delay(self, captured: CapturedImage, states: list[tuple[float, Odometry]]) -> None:
        """Refine `delay_s` with an image and the state samples after `attitude_time_s`."""
        if self._estimator is None:
            return
        for time_s, state in states:
            self._estimator.add_attitude(time_s, state.world_from_body)
            self.attitude_time_s = time_s
        self._estimator.add_image(captured.capture_time_s, captured.image)
        if self._estimator.delay_s is not None:
            self.delay_s = self._estimator.delay_s

    def reset_frozen_timeout(self, now_s: float) -> None:
        self._changed_s = now_s

    def is_frozen(self, now_s: float) -> bool:
        return now_s - self._changed_s > _FROZEN_TIMEOUT_S
