"""The camera model for rendering, labelling and back-projection.

Camera axes are x right, y down, z forward. Pixel (0, 0) is the centre of the top left pixel.
"""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from holeshot.protocol.errors import InputError
from holeshot.protocol.units import require_finite, require_within

MAX_SIDE_PX = 8192
Lens = Literal["pinhole", "fisheye"]
_MAX_COEFFICIENT_COUNT = {"pinhole": 8, "fisheye": 4}


@dataclass(frozen=True, slots=True)
class Camera:
    """A calibrated camera: image size, focal lengths and principal point in pixels, and lens.

    Raises:
        InputError: If a value is out of range, or `distortion` is too long for `lens`.
    """

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    lens: Lens = "pinhole"
    # OpenCV's order. Pinhole: k1 k2 p1 p2 k3 k4 k5 k6. Fish-eye (equidistant): k1 k2 k3 k4.
    distortion: tuple[float, ...] = ()
    tilt_rad: float = 0.0  # above the body's x axis; the camera sits at the body's origin
    readout_s: float = 0.0  # of a rolling shutter, from the top row to the bottom row

    def __post_init__(self) -> None:
        require_within("width", self.width, 1, MAX_SIDE_PX)
        require_within("height", self.height, 1, MAX_SIDE_PX)
        require_within("fx", self.fx, 1e-3, 1e6)
        require_within("fy", self.fy, 1e-3, 1e6)
        require_finite("cx, cy and distortion", self.cx, self.cy, *self.distortion)
        require_within("tilt_rad", self.tilt_rad, -math.pi / 2, math.pi / 2)
        require_within("readout_s", self.readout_s, 0, 1)
        if len(self.distortion) > (max_count := _MAX_COEFFICIENT_COUNT[self.lens]):
            raise InputError(f"a {self.lens} lens has at most {max_count} distortion coefficients")

    @classmethod
    def from_fov(
        cls, width: int, height: int, fov_deg: float, lens: Lens = "pinhole", tilt_rad: float = 0.0
    ) -> "Camera":
        """Return a camera without distortion whose horizontal field of view is `fov_deg`."""
        require_within("the field of view", fov_deg, 1, 170 if lens == "pinhole" else 300)
        half_fov_rad = math.radians(fov_deg) / 2
        focal = width / 2 / (math.tan(half_fov_rad) if lens == "pinhole" else half_fov_rad)
        return cls(
            width, height, focal, focal, (width - 1) / 2, (height - 1) / 2, lens, (), tilt_rad
        )

    def stretch_to_size(self, width: int, height: int) -> "Camera":
        """Return the camera of this camera's image after resizing to `width` by `height`."""
        x, y = width / self.width, height / self.height
        cx, cy = (self.cx + 0.5) * x - 0.5, (self.cy + 0.5) * y - 0.5
        return replace(
            self, width=width, height=height, fx=self.fx * x, fy=self.fy * y, cx=cx, cy=cy
        )

    def scale_to_size(self, width: int, height: int) -> "Camera":
        """Return this camera for frames of another size with the same aspect ratio.

        Raises:
            InputError: If the aspect ratio differs, which implies an unknown crop.
        """
        if abs(width * self.height / (height * self.width) - 1) > 0.01:
            raise InputError(
                f"the camera is calibrated for {self.width}x{self.height} but the frame is "
                f"{width}x{height}, another shape; calibrate in the mode that you film in"
            )
        return self.stretch_to_size(width, height)

    @property
    def body_from_camera(self) -> np.ndarray:
        sin, cos = math.sin(self.tilt_rad), math.cos(self.tilt_rad)
        return np.array([[0.0, sin, cos], [-1.0, 0.0, 0.0], [0.0, -cos, sin]])

    def project(self, points: ArrayLike) -> np.ndarray:
        """Return the pixels (..., 2) of `points` (..., 3) in camera axes; NaN behind a pinhole."""
        xyz = np.asarray(points, float)
        xy, z = xyz[..., :2], xyz[..., 2:]
        if self.lens == "fisheye":
            radius = np.maximum(np.hypot(xy[..., :1], xy[..., 1:]), 1e-12)
            ideal = xy * (np.arctan2(radius, z) / radius)
        else:
            ideal = xy / np.where(z > 1e-9, z, np.nan)
        distorted = self._distort(ideal) if any(self.distortion) else ideal
        return distorted * (self.fx, self.fy) + (self.cx, self.cy)

    def back_project(self, pixels: ArrayLike) -> np.ndarray:
        """Return unit rays (..., 3) in camera axes through `pixels`; NaN outside the lens."""
        distorted = (np.asarray(pixels, float) - (self.cx, self.cy)) / (self.fx, self.fy)
        ideal = self._undistort(distorted) if any(self.distortion) else distorted
        radius = np.maximum(np.hypot(ideal[..., :1], ideal[..., 1:]), 1e-12)
        angle = radius if self.lens == "fisheye" else np.arctan(radius)
        return np.concatenate([ideal * (np.sin(angle) / radius), np.cos(angle)], axis=-1)

    def _distort(self, ideal: np.ndarray) -> np.ndarray:
        k = self.distortion + (0.0,) * (8 - len(self.distortion))
        x, y = ideal[..., :1], ideal[..., 1:]
        r2 = x * x + y * y
        if self.lens == "fisheye":
            return ideal * (1 + r2 * (k[0] + r2 * (k[1] + r2 * (k[2] + r2 * k[3]))))
        radial = (1 + r2 * (k[0] + r2 * (k[1] + r2 * k[4]))) / (
            1 + r2 * (k[5] + r2 * (k[6] + r2 * k[7]))
        )
        return ideal * (radial + 2 * (k[2] * y + k[3] * x)) + r2 * (k[3], k[2])

    def _undistort(self, distorted: np.ndarray) -> np.ndarray:
        """Use Newton's method: fixed-point iteration diverges near the edge of a wide lens."""
        step = 1e-6
        ideal = distorted.copy()
        with np.errstate(all="ignore"):
            for _ in range(20):
                estimate = self._distort(ideal)
                error = estimate - distorted
                unsolved = np.abs(error).max(axis=-1) > 1e-8
                if not unsolved.any():
                    break
                dx = (self._distort(ideal + np.array([step, 0])) - estimate) / step
                dy = (self._distort(ideal + np.array([0, step])) - estimate) / step
                determinant = dx[..., 0] * dy[..., 1] - dy[..., 0] * dx[..., 1]
                determinant = np.where(determinant > 0, determinant, np.nan)  # not invertible
                ideal[..., 0] -= (
                    dy[..., 1] * error[..., 0] - dy[..., 0] * error[..., 1]
                ) / determinant
                ideal[..., 1] -= (
                    dx[..., 0] * error[..., 1] - dx[..., 1] * error[..., 0]
                ) / determinant
        ideal[unsolved] = np.nan
        return ideal


# The built-in simulator's camera, and the lens that PencilNet was trained on.
RACING_CAMERA = Camera.from_fov(320, 240, 140, "fisheye", tilt_rad=math.radians(20))
