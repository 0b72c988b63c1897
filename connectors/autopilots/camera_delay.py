"""Estimate a camera's delay by aligning the motion of its image with the vehicle's rotation."""

from collections import deque

import cv2
import numpy as np

from holeshot.protocol.rotations import invert_quaternion, multiply_quaternions
from holeshot.protocol.units import Quaternion

_CANDIDATE_DELAYS_S = np.arange(-0.04, 0.52, 0.004)
_THUMBNAIL_SIZE = (128, 96)
_WINDOW_S = 5.0
_SOLVE_INTERVAL_S = 0.25
_MIN_FRAME_COUNT = 20
_MAX_FRAME_GAP_S = 0.15
_MIN_CORRELATION_PEAK = 0.15
_MIN_SHIFT_RMS_PX = 0.3
_MAX_UNEXPLAINED_FRACTION = 0.25
_MAX_UNCERTAINTY_S = 0.01
_CHI_SQUARED_MARGIN = 16.0  # four standard deviations, since the residuals are correlated


class CameraDelayEstimator:
    """For each candidate delay, fits the image shifts as a linear function of body rotation.

    The fit needs neither a calibration nor the camera's mounting angle. `delay_s` is None until
    the vehicle has rotated back and forth enough for one candidate to fit clearly best. It is
    relative to the attitude's timestamps, which is what pairing a frame with a pose needs.
    """

    def __init__(self) -> None:
        self.delay_s: float | None = None
        self._window = cv2.createHanningWindow(_THUMBNAIL_SIZE, cv2.CV_32F)
        self._previous_image: tuple[float, np.ndarray] | None = None
        self._shifts: deque[tuple[float, float, float, float]] = deque()  # start, end, x, y
        self._attitude: Quaternion | None = None
        self._rotations: deque[tuple[float, float, float, float]] = deque()  # time, integral
        self._solved_s = -np.inf

    def add_attitude(self, time_s: float, world_from_body: Quaternion) -> None:
        """Extend the integral of the body rates. A sample that is not newer is ignored."""
        if self._attitude is None:
            self._rotations.append((time_s, 0.0, 0.0, 0.0))
        elif time_s > self._rotations[-1][0]:
            x, y, z, w = multiply_quaternions(invert_quaternion(self._attitude), world_from_body)
            scale = 2.0 if w > 0 else -2.0
            _, roll, pitch, yaw = self._rotations[-1]
            self._rotations.append((time_s, roll + scale * x, pitch + scale * y, yaw + scale * z))
        else:
            return
        self._attitude = world_from_body
        while self._rotations[0][0] < time_s - _WINDOW_S:
            self._rotations.popleft()

    def add_image(self, time_s: float, image: np.ndarray) -> None:
        """Add an RGB image that arrived at `time_s`, and update `delay_s` when that is due."""
        step = max(image.shape[1] // (2 * _THUMBNAIL_SIZE[0]), 1)
        green = image[::step, ::step, 1]
        thumbnail = cv2.resize(green, _THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA)
        thumbnail = (thumbnail - thumbnail.mean()).astype(np.float32) * self._window
        if self._previous_image and time_s - self._previous_image[0] < _MAX_FRAME_GAP_S:
            previous_s, previous_thumbnail = self._previous_image
            (x, y), peak = cv2.phaseCorrelate(previous_thumbnail, thumbnail)
            if peak > _MIN_CORRELATION_PEAK:
                self._shifts.append((previous_s, time_s, x, y))
        self._previous_image = time_s, thumbnail
        while self._shifts and self._shifts[0][0] < time_s - _WINDOW_S:
            self._shifts.popleft()
        if time_s - self._solved_s >= _SOLVE_INTERVAL_S and self._shifts and self._rotations:
            self._solved_s = time_s
            self.delay_s = self._solve()

    def _solve(self) -> float | None:
        rotations = np.array(self._rotations)
        shifts = np.array(self._shifts)
        is_covered = (shifts[:, 0] - _CANDIDATE_DELAYS_S[-1] >= rotations[0, 0]) & (
            shifts[:, 1] - _CANDIDATE_DELAYS_S[0] <= rotations[-1, 0]
        )
        intervals_s = shifts[is_covered, :2]
        shifts_px = shifts[is_covered, 2:]
        if len(shifts_px) < _MIN_FRAME_COUNT or shifts_px.std(axis=0).max() < _MIN_SHIFT_RMS_PX:
            return None
        exposures_s = intervals_s - _CANDIDATE_DELAYS_S[:, None, None]
        integrals = [np.interp(exposures_s, rotations[:, 0], axis) for axis in rotations.T[1:]]
        angles = np.stack([integral[..., 1] - integral[..., 0] for integral in integrals], axis=-1)
        gains = np.linalg.solve(angles.mT @ angles + 1e-6 * np.eye(3), angles.mT @ shifts_px)
        errors = np.square(angles @ gains - shifts_px).sum(axis=(1, 2))
        best = int(errors.argmin())
        plausible_s = _CANDIDATE_DELAYS_S[
            errors <= errors[best] * (1 + _CHI_SQUARED_MARGIN / len(shifts_px))
        ]
        variation = len(shifts_px) * shifts_px.var(axis=0).sum()
        if (
            errors[best] > _MAX_UNEXPLAINED_FRACTION * variation
            or np.ptp(plausible_s) > 2 * _MAX_UNCERTAINTY_S
            or best in (0, len(errors) - 1)
        ):
            return None
        return max(float(plausible_s.mean()), 0.0)
