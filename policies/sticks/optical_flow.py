"""Attitude and velocity of an airborne vehicle, from the optical flow between two frames.

This initialises dead reckoning in flight. Over level ground a ray d moves by
-w x d - (n.d / h) (v - (v.d) d), for body rates w, velocity v, height h and the downward normal n.
That is linear in w and v, so it is solved for each n of a grid.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from holeshot.protocol import Camera, Frame

_WIDTH_PX = 320
_SPACING_PX = 18
_ASSUMED_HEIGHT_M = 2.6  # of the stadium's gates
_MIN_POINT_COUNT = 30
_NOISE_RAD = 0.004
_MIN_SPEED_MPS = 4.0  # below this, the attitude is not observable from the flow
_MAX_SPEED_MPS = 35.0


@dataclass(frozen=True, slots=True)
class Motion:
    level_from_body: np.ndarray
    velocity_mps: complex  # forward + i left


def _create_attitude_grid() -> np.ndarray:
    pitch, roll = (np.radians(grid.ravel()) for grid in np.mgrid[-32:65:8, -64:65:8])
    forward = np.column_stack([np.cos(pitch), 0 * pitch, -np.sin(pitch)])
    up = np.column_stack([np.tan(pitch), np.tan(roll), np.ones_like(roll)])
    up /= np.linalg.norm(up, axis=1, keepdims=True)
    return np.stack([forward, np.cross(up, forward), up], axis=2).astype(np.float32)


_ATTITUDES = _create_attitude_grid()  # each is level_from_body


def estimate_motion(before: Frame, after: Frame, camera: Camera) -> Motion | None:
    """Return the motion, or None if the speed is too low or too few points are tracked."""
    dt_s = after.captured_s - before.captured_s
    rays, flow = _track_rays(before.image, after.image, camera)
    if dt_s <= 0 or len(rays) < _MIN_POINT_COUNT:
        return None
    projectors = np.eye(3, dtype=np.float32) - rays[:, :, None] * rays[:, None, :]
    rotation_jacobians = np.cross(rays[:, None, :], np.eye(3, dtype=np.float32)).transpose(0, 2, 1)
    inverse_depths = np.maximum(-_ATTITUDES[:, 2] @ rays.T, 0) / _ASSUMED_HEIGHT_M
    weights = np.ones(len(rays), np.float32)
    for _ in range(3):  # reweight to reject gates and false matches
        best_index, step = _fit_motion(
            rotation_jacobians, projectors, inverse_depths, flow, weights
        )
        level = _ATTITUDES[best_index, :2].T @ step[3:]
        residuals = (
            flow
            - rotation_jacobians @ step[:3]
            + inverse_depths[best_index, :, None] * (projectors @ level)
        )
        weights = 1 / (1 + np.square(residuals / _NOISE_RAD).sum(axis=1))
    velocity = complex(*step[3:]) / dt_s
    if weights.mean() < 0.25 or not _MIN_SPEED_MPS < abs(velocity) < 1.5 * _MAX_SPEED_MPS:
        return None
    return Motion(
        _ATTITUDES[best_index].astype(float), velocity / max(abs(velocity) / _MAX_SPEED_MPS, 1)
    )


def _fit_motion(
    rotation_jacobians: np.ndarray,
    projectors: np.ndarray,
    inverse_depths: np.ndarray,
    flow: np.ndarray,
    weights: np.ndarray,
) -> tuple[int, np.ndarray]:
    """Solve least squares for all attitudes; return the best index, rotation and translation."""
    level = _ATTITUDES[:, :2]
    count = len(_ATTITUDES)
    weighted = inverse_depths * weights
    normal = np.empty((count, 5, 5))
    normal[:, :3, :3] = np.tensordot(weights, projectors, 1)
    normal[:, 3:, :3] = -level @ np.tensordot(weighted, rotation_jacobians, 1)
    normal[:, :3, 3:] = normal[:, 3:, :3].transpose(0, 2, 1)
    normal[:, 3:, 3:] = (
        level @ np.tensordot(weighted * inverse_depths, projectors, 1) @ level.transpose(0, 2, 1)
    )
    sums = np.empty((count, 5, 1))
    sums[:, :3, 0] = np.einsum("n,nij,ni->j", weights, rotation_jacobians, flow)
    sums[:, 3:] = -level @ (weighted @ flow)[..., None]
    steps = np.linalg.solve(normal + 1e-6 * np.eye(5), sums)
    best_index = int((steps * sums).sum(axis=(1, 2)).argmax())
    return best_index, steps[best_index, :, 0].astype(np.float32)


def _track_rays(
    before: np.ndarray, after: np.ndarray, camera: Camera
) -> tuple[np.ndarray, np.ndarray]:
    """Return unit rays in body axes through a grid of points, and their displacements."""
    camera = camera.stretch_to_size(_WIDTH_PX, max(_WIDTH_PX * camera.height // camera.width, 1))
    size = camera.width, camera.height
    first, second = (
        cv2.blur(
            cv2.resize(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), size, interpolation=cv2.INTER_AREA),
            (3, 3),
        )
        for image in (before, after)
    )
    half = _SPACING_PX // 2
    grid = np.mgrid[half : size[0] : _SPACING_PX, min(half, size[1] - 1) : size[1] : _SPACING_PX]
    starts = grid.reshape(2, -1).T.astype(np.float32, order="C")
    ends, found, _ = cv2.calcOpticalFlowPyrLK(
        first, second, starts, starts.copy(), minEigThreshold=3e-4
    )
    rays_before, rays_after = (
        camera.back_project(points) @ camera.body_from_camera.T for points in (starts, ends)
    )
    valid = (found[:, 0] > 0) & np.isfinite(rays_before + rays_after).all(axis=1)
    mean_rays = (rays_before + rays_after)[valid]
    mean_rays /= np.linalg.norm(mean_rays, axis=1, keepdims=True)
    return mean_rays.astype(np.float32), (rays_after - rays_before)[valid].astype(np.float32)
