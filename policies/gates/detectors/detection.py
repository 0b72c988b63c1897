"""Detections, gate poses and the detector interface."""

from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from holeshot.protocol import Camera


@dataclass(frozen=True, slots=True)
class PolarPose:
    """A gate pose as PencilNet regresses it."""

    ray: np.ndarray  # (3,) unit, to the centre of the opening, in camera axes
    distance_sides: float  # in sides of the opening
    yaw_rad: float  # of the gate's normal, left of `yaw_origin`
    yaw_origin: np.ndarray = field(default_factory=lambda: np.array([0.0, 0.0, 1.0]))


@dataclass(frozen=True, slots=True)
class Detection:
    """A gate's opening. A round gate has the corners of a square around it, in its plane."""

    confidence: float
    corners_px: np.ndarray  # (4, 2) of the opening, clockwise in the image from its top left
    sigma_px: np.ndarray  # (4,) standard deviation of each corner along each image axis
    visible: np.ndarray  # (4,) bool; a corner outside the frame is extrapolated
    polar: PolarPose | None = None  # if set, the corners were projected from it


@dataclass(frozen=True, slots=True)
class GatePoseEstimate:
    """A gate in camera axes: x right, y down, z forward."""

    centre_m: np.ndarray  # (3,) of the opening
    covariance_m2: np.ndarray  # (3, 3) of the centre
    normal: np.ndarray  # (3,) unit, away from the camera: the two faces are not distinguished
    normal_sigma_rad: float

    @property
    def distance_m(self) -> float:
        return float(np.linalg.norm(self.centre_m))

    @property
    def distance_sigma_m(self) -> float:
        return float(np.sqrt(self.centre_m @ self.covariance_m2 @ self.centre_m)) / self.distance_m

    @property
    def yaw_rad(self) -> float:
        """The angle of the gate's normal to the left of the optical axis."""
        return float(np.arctan2(-self.normal[0], self.normal[2]))


class Detector(Protocol):
    """Stateless, so flights and threads may share one instance."""

    label: str  # identifies the weights
    min_confidence: float  # the default threshold

    def detect(
        self, image: np.ndarray, camera: Camera | None = None, min_confidence: float | None = None
    ) -> list[Detection]:
        """Find the gates in an image.

        Args:
            image: RGB uint8 (height, width, 3), of any size.
            camera: The image's calibration, if known.
            min_confidence: Overrides the detector's default threshold.

        Returns:
            The detections, most confident first.
        """


def is_in_frame(corners_px: np.ndarray, width: int, height: int) -> np.ndarray:
    is_inside = (corners_px >= -0.5) & (corners_px <= (width - 0.5, height - 0.5))
    return is_inside[..., 0] & is_inside[..., 1]
