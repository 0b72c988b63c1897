"""EKF SLAM. Each landmark is a gate, with a centre (3) and a normal (3) in the state."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag

from holeshot.evaluation.survey.motion import ATTITUDE, POSITION, MotionModel, make_cross_matrix
from holeshot.policies.gates.detectors import GatePoseEstimate
from holeshot.protocol.headers import FrameHeader

# The errors of successive frames are correlated, so each counts for less.
_COVARIANCE_INFLATION = 4.0
_RANGE_SIGMA = 0.015  # of the distance
_BEARING_SIGMA_RAD = 0.004
_MIN_NORMAL_SIGMA_RAD = 0.03
_MAX_NORMAL_SIGMA_RAD = 0.15  # a less certain normal may be the mirror solution
_MAX_MATCH_CHI_SQUARED = 16.0
_MIN_NEW_CHI_SQUARED = 40.0
_MIN_CONFIRMED_COUNT = 5
_TENTATIVE_TIMEOUT_S = 1.5
_MAX_LANDMARKS = 96


@dataclass(eq=False, slots=True)
class Landmark:
    centre_m: np.ndarray
    normal: np.ndarray
    last_seen_s: float
    observation_count: int = 1
    has_normal: bool = False


class GateSlam:
    def __init__(self, motion: MotionModel, body_from_camera: np.ndarray) -> None:
        self.motion = motion
        self.landmarks: list[Landmark] = []
        self._body_from_camera = body_from_camera
        self._motion_size = len(motion.initial_sigmas)
        self._covariance = np.diag(motion.initial_sigmas**2)
        self._time_s = 0.0

    @property
    def world_from_camera(self) -> np.ndarray:
        return self.motion.world_from_body @ self._body_from_camera

    def predict(self, header: FrameHeader) -> None:
        self._time_s = header.captured_s
        transition, variances = self.motion.predict(header)
        size = self._motion_size
        self._covariance[:size] = transition @ self._covariance[:size]
        self._covariance[:, :size] = self._covariance[:, :size] @ transition.T
        self._covariance[:size, :size] += np.diag(variances)
        for landmark in [each for each in self.landmarks if self._has_expired(each)]:
            start = self._get_offset(landmark)
            for axis in (0, 1):
                self._covariance = np.delete(self._covariance, slice(start, start + 6), axis)
            self.landmarks.remove(landmark)

    def observe(self, pose: GatePoseEstimate) -> Landmark | None:
        """Update the matching landmark and return it, or add a landmark if none is close."""
        rotation = self.world_from_camera
        offset_m = rotation @ pose.centre_m
        noise = _COVARIANCE_INFLATION * rotation @ pose.covariance_m2 @ rotation.T
        noise += _RANGE_SIGMA**2 * np.outer(offset_m, offset_m)
        noise += np.eye(3) * (_BEARING_SIGMA_RAD * pose.distance_m) ** 2
        scores = [
            self._compute_chi_squared(*self._linearise_centre(landmark, offset_m), noise)
            for landmark in self.landmarks
        ]
        best = min(scores, default=np.inf)
        if best > _MIN_NEW_CHI_SQUARED and len(self.landmarks) < _MAX_LANDMARKS:
            self._add_landmark(offset_m, rotation @ pose.normal, noise)
        if best > _MAX_MATCH_CHI_SQUARED:
            return None
        landmark = self.landmarks[scores.index(best)]
        landmark.observation_count += 1
        landmark.last_seen_s = self._time_s
        self._update(*self._linearise_centre(landmark, offset_m), noise)
        if pose.normal_sigma_rad < _MAX_NORMAL_SIGMA_RAD:
            self._update_normal(landmark, pose)
        return landmark

    def get_sigmas(self, landmark: Landmark) -> tuple[float, float]:
        """Return the RMS position error in metres, and the normal's sigma in radians."""
        start = self._get_offset(landmark)
        variances = np.diag(self._covariance)[start : start + 6]
        return float(np.sqrt(variances[:3].sum())), float(np.sqrt(variances[3:].max()))

    def _has_expired(self, landmark: Landmark) -> bool:
        is_tentative = landmark.observation_count < _MIN_CONFIRMED_COUNT
        return is_tentative and self._time_s - landmark.last_seen_s > _TENTATIVE_TIMEOUT_S

    def _get_offset(self, landmark: Landmark) -> int:
        return self._motion_size + 6 * self.landmarks.index(landmark)

    def _add_landmark(self, offset_m: np.ndarray, normal: np.ndarray, noise: np.ndarray) -> None:
        jacobian = np.zeros((6, len(self._covariance)))
        jacobian[:3, POSITION] = np.eye(3)
        jacobian[:3, ATTITUDE] = -make_cross_matrix(offset_m)
        cross = jacobian @ self._covariance
        own = cross @ jacobian.T + block_diag(noise, np.eye(3))
        self._covariance = np.block([[self._covariance, cross.T], [cross, own]])
        self.landmarks.append(Landmark(self.motion.position_m + offset_m, normal, self._time_s))

    def _linearise_centre(
        self, landmark: Landmark, offset_m: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the residual and the Jacobian of a measured offset, in world axes."""
        expected_m = landmark.centre_m - self.motion.position_m
        start = self._get_offset(landmark)
        jacobian = np.zeros((3, len(self._covariance)))
        jacobian[:, POSITION] = -np.eye(3)
        jacobian[:, ATTITUDE] = make_cross_matrix(expected_m)
        jacobian[:, start : start + 3] = np.eye(3)
        return offset_m - expected_m, jacobian

    def _update_normal(self, landmark: Landmark, pose: GatePoseEstimate) -> None:
        normal = self.world_from_camera @ pose.normal
        if not landmark.has_normal:
            landmark.normal = normal
            landmark.has_normal = True
        start = self._get_offset(landmark) + 3
        jacobian = np.zeros((3, len(self._covariance)))
        jacobian[:, ATTITUDE] = make_cross_matrix(landmark.normal)
        jacobian[:, start : start + 3] = np.eye(3)
        residual = normal * np.sign(normal @ landmark.normal) - landmark.normal
        variance = _COVARIANCE_INFLATION * pose.normal_sigma_rad**2 + _MIN_NORMAL_SIGMA_RAD**2
        noise = np.eye(3) * variance
        if self._compute_chi_squared(residual, jacobian, noise) < _MAX_MATCH_CHI_SQUARED:
            self._update(residual, jacobian, noise)

    def _compute_chi_squared(
        self, residual: np.ndarray, jacobian: np.ndarray, noise: np.ndarray
    ) -> float:
        innovation_covariance = jacobian @ self._covariance @ jacobian.T + noise
        return float(residual @ np.linalg.solve(innovation_covariance, residual))

    def _update(self, residual: np.ndarray, jacobian: np.ndarray, noise: np.ndarray) -> None:
        cross = jacobian @ self._covariance
        gain = np.linalg.solve(cross @ jacobian.T + noise, cross).T
        covariance = self._covariance - gain @ cross
        self._covariance = (covariance + covariance.T) / 2
        error = gain @ residual
        self.motion.correct(error[: self._motion_size])
        rows = error[self._motion_size :].reshape(-1, 6)
        for landmark, row in zip(self.landmarks, rows, strict=True):
            landmark.centre_m = landmark.centre_m + row[:3]
            landmark.normal = landmark.normal + row[3:]
