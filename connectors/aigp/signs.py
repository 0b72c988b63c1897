"""The signs of the simulator's rate commands and gyro, checked against the camera.

Both are mirrored in the same way, so they agree with each other whether or not they are right.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from holeshot.protocol import Camera
from holeshot.protocol.units import Vector

_CHECK_DURATION_S = 3.0  # later, translation dominates the optical flow
_IMAGE_SIZE_PX = (320, 180)
_MAX_FRAME_GAP_S = 0.1
_MIN_POINT_COUNT = 20
_MIN_PAIR_COUNT = 8
_FLOW_NOISE_RAD = 0.004
_MIN_ENERGY_RAD2PS = 0.05  # integral of the squared rate: 0.5 rad/s for 0.2 s
_MIN_GYRO_CORRELATION = 0.85
_MIN_COMMAND_CORRELATION = 0.5  # lower, since the vehicle lags its commands


@dataclass(frozen=True, slots=True)
class SignCorrection:
    """Factors of 1 or -1 for the roll, pitch and yaw axes."""

    command: Vector
    gyro: Vector


class SignCheck:
    """Correlates the rotation between frames with the gyro and with the commanded rates.

    All rates are in body axes, after the assumed signs. An axis that barely rotates is unchecked.
    """

    def __init__(self, camera: Camera) -> None:
        self._camera = camera.stretch_to_size(*_IMAGE_SIZE_PX)
        self._rates: list[tuple[float, Vector, Vector]] = []
        self._previous: tuple[float, np.ndarray] | None = None
        self._end_s = math.inf
        self._pair_count = 0
        self._products = np.zeros((3, 3, 3))  # [axis, i, j], for camera, gyro and command
        self.is_finished = False

    def add_rates(self, time_s: float, gyro_radps: Vector, command_radps: Vector) -> None:
        if not self.is_finished:
            self._end_s = min(self._end_s, time_s + _CHECK_DURATION_S)
            self._rates.append((time_s, gyro_radps, command_radps))
            self.is_finished = time_s > self._end_s

    def add_image(self, captured_s: float, image: np.ndarray) -> SignCorrection | None:
        """Return the correction once a sign is found to be wrong."""
        if self.is_finished:
            return None
        grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
        grey = cv2.resize(grey, _IMAGE_SIZE_PX, interpolation=cv2.INTER_AREA)
        previous = self._previous
        self._previous = (captured_s, grey)
        if previous is None or not 0 < (dt_s := captured_s - previous[0]) < _MAX_FRAME_GAP_S:
            return None
        rates = [sample[1:] for sample in self._rates if previous[0] < sample[0] <= captured_s]
        if not rates or (rotation := estimate_rotation(previous[1], grey, self._camera)) is None:
            return None
        signals = np.vstack([rotation / dt_s, np.mean(rates, axis=0)]).T
        self._products += dt_s * signals[:, :, None] * signals[:, None, :]
        self._pair_count += 1
        return self._find_correction() if self._pair_count >= _MIN_PAIR_COUNT else None

    def _find_correction(self) -> SignCorrection | None:
        energies = np.diagonal(self._products, axis1=1, axis2=2)
        correlations = self._products[:, 0] / np.sqrt(energies[:, :1] * energies + 1e-12)
        is_observed = (energies.min(axis=1) > _MIN_ENERGY_RAD2PS) & (
            np.abs(correlations[:, 1]) > _MIN_GYRO_CORRELATION
        )
        gyro = np.where(is_observed & (correlations[:, 1] < 0), -1.0, 1.0)
        command = np.where(
            is_observed & (correlations[:, 2] < -_MIN_COMMAND_CORRELATION), -1.0, 1.0
        )
        if min(*gyro, *command) > 0:
            return None
        self.is_finished = True
        return SignCorrection(tuple(command.tolist()), tuple(gyro.tolist()))


def estimate_rotation(before: np.ndarray, after: np.ndarray, camera: Camera) -> np.ndarray | None:
    """Return the body's rotation vector between two grey images, or None without enough texture."""
    starts = cv2.goodFeaturesToTrack(before, 100, 0.01, 10)
    if starts is None:
        return None
    ends, found, _ = cv2.calcOpticalFlowPyrLK(before, after, starts, starts.copy())
    is_tracked = found[:, 0] > 0
    if is_tracked.sum() < _MIN_POINT_COUNT:
        return None
    rays_before, rays_after = (
        camera.back_project(points[is_tracked, 0]) @ camera.body_from_camera.T
        for points in (starts, ends)
    )
    # A distant ray d moves by d x w for a rotation w. Reweighting rejects near points.
    flow = rays_after - rays_before
    jacobians = np.cross((rays_before + rays_after)[:, None] / 2, np.eye(3)).transpose(0, 2, 1)
    weights = np.ones(len(flow))
    for _ in range(5):
        rotation = np.linalg.lstsq(
            (weights[:, None, None] * jacobians).reshape(-1, 3), (weights[:, None] * flow).ravel()
        )[0]
        errors = np.linalg.norm(flow - jacobians @ rotation, axis=1)
        weights = 1 / np.hypot(1, errors / _FLOW_NOISE_RAD)
    return rotation
