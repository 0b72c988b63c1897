"""Gate pose and covariance from a detection."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numba
import numpy as np

from holeshot.policies.gates.detectors.detection import Detection, GatePoseEstimate, PolarPose
from holeshot.protocol import Camera

# Corners of a unit opening along its right and down axes, in a Detection's order.
SQUARE = np.array([[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]])
CAMERA_UP = np.array([0.0, -1.0, 0.0])

_UPRIGHT_SIGMA_RAD = 0.02
# Without a prior, a distant gate's pitch is unobservable and adds noise to yaw and distance.
_LOOSELY_UPRIGHT_SIGMA_RAD = 0.5
# Real gates sag and calibrations are inexact, so a moderate residual only inflates the covariance.
_TYPICAL_CHI_SQUARED = 6.0
_MAX_CHI_SQUARED = 60.0
_MAX_RESIDUAL_SIDES = 0.12
_PROBES_PX = np.array([[[0.0, 0.0]], [[0.5, 0.0]], [[0.0, 0.5]]])

# The spread of PencilNet's errors; `holeshot eval gates` gives their medians.
_POLAR_BEARING_SIGMA_RAD = 0.05
_POLAR_DISTANCE_SIGMA = 0.18
_POLAR_YAW_SIGMA_RAD = 0.45


class _GateModel(NamedTuple):
    aspect: float  # height over width
    up: np.ndarray
    up_weight: float  # 1 / sigma
    has_roll_prior: bool


def locate(
    detection: Detection,
    camera: Camera,
    size_m: float = 1.0,
    up: np.ndarray | None = None,
    *,
    aspect: float = 1.0,
    is_round: bool = False,
    up_sigma_rad: float = _UPRIGHT_SIGMA_RAD,
) -> GatePoseEstimate | None:
    """Estimate a gate's pose in camera axes.

    Args:
        detection: From `Detector.detect`.
        camera: The calibration of the detection's image.
        size_m: The width of the opening, or a round gate's diameter.
        up: The gate's up axis in camera axes: the world's z axis for an upright gate. It makes yaw
            and distance more accurate. With None, the gate may have any roll.
        aspect: The height of the opening over its width.
        is_round: Whether the opening is round, so that its roll is unobservable.
        up_sigma_rad: The standard deviation of `up`.

    Returns:
        The pose, or None if no opening of this shape fits the corners.
    """
    return locate_all(
        [detection], camera, size_m, up, aspect=aspect, is_round=is_round, up_sigma_rad=up_sigma_rad
    )[0]


def locate_all(
    detections: Sequence[Detection],
    camera: Camera,
    size_m: float,
    up: np.ndarray | None,
    *,
    aspect: float = 1.0,
    is_round: bool = False,
    up_sigma_rad: float = _UPRIGHT_SIGMA_RAD,
) -> list[GatePoseEstimate | None]:
    """Return `locate` of each of one detector's detections, with a single back-projection."""
    has_roll_prior = up is not None and not is_round
    if up is None:
        up = CAMERA_UP
        up_sigma_rad = _LOOSELY_UPRIGHT_SIGMA_RAD
    if polars := [each.polar for each in detections if each.polar]:
        return [_back_project(polar, size_m * math.sqrt(aspect), up) for polar in polars]
    if not detections:
        return []
    corners_px = np.array([each.corners_px for each in detections])
    model = _GateModel(float(aspect), np.array(up, float), 1 / up_sigma_rad, has_roll_prior)
    return [
        _fit_detection(detection, rays, size_m, model)
        for detection, rays in zip(
            detections, camera.back_project(corners_px[:, None] + _PROBES_PX), strict=True
        )
    ]


def _fit_detection(
    detection: Detection, rays: np.ndarray, size_m: float, model: _GateModel
) -> GatePoseEstimate | None:
    sigma_px = detection.sigma_px.astype(float)
    fit = _fit_rectangle(rays, sigma_px, model)
    if model.aspect != 1:  # either pair of sides may be the width
        rotated = _fit_rectangle(np.roll(rays, 1, axis=1), np.roll(sigma_px, 1), model)
        fit = min(fit, rotated, key=lambda each: each[-1])
    centre, covariance, normal, normal_sigma_rad, chi_squared = fit
    side_px = math.dist(detection.corners_px[0], detection.corners_px[2]) / math.sqrt(2)
    max_residual_sigmas = _MAX_RESIDUAL_SIDES * side_px / sigma_px.max()
    if not chi_squared < max(_MAX_CHI_SQUARED, max_residual_sigmas**2):
        return None
    inflation = max(chi_squared / _TYPICAL_CHI_SQUARED, 1.0)
    return GatePoseEstimate(
        centre * size_m,
        covariance * (inflation * size_m**2),
        normal,
        normal_sigma_rad * math.sqrt(inflation),
    )


def get_polar_axes(polar: PolarPose, up: np.ndarray = CAMERA_UP) -> tuple[np.ndarray, np.ndarray]:
    """Return the normal and the right axis of an upright gate."""
    ahead = polar.yaw_origin - up * (up @ polar.yaw_origin)
    ahead /= max(float(np.linalg.norm(ahead)), 1e-9)
    left = ahead[[2, 0, 1]] * up[[1, 2, 0]] - ahead[[1, 2, 0]] * up[[2, 0, 1]]  # up x ahead
    sin, cos = math.sin(polar.yaw_rad), math.cos(polar.yaw_rad)
    return cos * ahead + sin * left, sin * ahead - cos * left


def _back_project(polar: PolarPose, size_m: float, up: np.ndarray) -> GatePoseEstimate:
    distance_m = polar.distance_sides * size_m
    along = np.outer(polar.ray, polar.ray)
    shape = _POLAR_DISTANCE_SIGMA**2 * along + _POLAR_BEARING_SIGMA_RAD**2 * (np.eye(3) - along)
    covariance = shape * (distance_m**2 + size_m**2)
    normal, _ = get_polar_axes(polar, up)
    return GatePoseEstimate(polar.ray * distance_m, covariance, normal, _POLAR_YAW_SIGMA_RAD)


_compiled = numba.njit(cache=True, nogil=True, error_model="numpy")


@_compiled
def _fit_rectangle(
    rays: np.ndarray, sigma_px: np.ndarray, model: _GateModel
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float, float]:
    """Solve weighted PnP on rays, for any lens, from both mirror-image starting poses."""
    weights = _compute_weights(rays, sigma_px)
    poses = np.empty((2, 4, 3))  # centre, right, down, normal
    informations = np.empty((2, 6, 6))
    chi_squares = np.empty(2)
    for i in range(2):
        _initialise_pose(rays[0], model.aspect, i, poses[i])
        chi_squares[i] = _optimise_pose(poses[i], weights, model, informations[i])
    best = 0 if chi_squares[0] <= chi_squares[1] else 1
    covariance = _invert_matrix(informations[best])
    normal = poses[best, 3]
    mirror_probability = 1 / (
        1 + math.exp(min((chi_squares[1 - best] - chi_squares[best]) / 2, 50.0))
    )
    separation_rad = math.acos(min(max(_dot(normal, poses[1 - best, 3]), -1.0), 1.0))
    variance = max(covariance[3, 3], covariance[4, 4]) + mirror_probability * separation_rad**2
    in_front = _dot(poses[best, 0], rays[0, 0]) > 0 and _dot(poses[best, 0], normal) > 0
    chi_squared = chi_squares[best] if in_front and variance < math.inf else math.inf
    return poses[best, 0], covariance[:3, :3].copy(), normal, math.sqrt(variance), chi_squared


@_compiled
def _compute_weights(rays: np.ndarray, sigma_px: np.ndarray) -> np.ndarray:
    """Return two rows per corner that map a unit ray to its residual, in sigmas."""
    weights = np.empty((4, 2, 3))
    for corner in range(4):
        ray = rays[0, corner]
        for axis in range(2):
            row = _cross(ray, rays[2 - axis, corner])
            scale = 0.5 / (_dot(row, rays[1 + axis, corner]) * sigma_px[corner])
            for k in range(3):
                weights[corner, axis, k] = row[k] * scale
    return weights


@_compiled
def _initialise_pose(rays: np.ndarray, aspect: float, mirrored: int, pose: np.ndarray) -> None:
    """Write one of the two scaled orthographic solutions into `pose`."""
    for k in range(3):
        pose[0, k] = rays[0, k] + rays[1, k] + rays[2, k] + rays[3, k]
        pose[1, k] = (rays[1, k] + rays[2, k] - rays[0, k] - rays[3, k]) / 2
        pose[2, k] = (rays[2, k] + rays[3, k] - rays[0, k] - rays[1, k]) / (2 * aspect)
    _normalise(pose[0])
    a, b, c = _dot(pose[1], pose[1]), _dot(pose[2], pose[2]), _dot(pose[1], pose[2])
    scale2 = (a + b) / 2 + math.hypot((a - b) / 2, c)
    sign = 1 - 2 * mirrored
    right_depth = sign * math.sqrt(max(scale2 - a, 0.0))
    down_depth = -sign * math.copysign(math.sqrt(max(scale2 - b, 0.0)), c)
    for k in range(3):
        pose[1, k] += right_depth * pose[0, k]
        pose[2, k] += down_depth * pose[0, k]
        pose[0, k] *= math.sqrt(max(1 / scale2 - 0.5, 0.02))
    _orthonormalise(pose)


@_compiled
def _optimise_pose(
    pose: np.ndarray, weights: np.ndarray, model: _GateModel, information: np.ndarray
) -> float:
    """Run Gauss-Newton over the centre and the gate's rotation. Return chi squared."""
    rows = np.zeros((10, 7))  # the Jacobian, then the residual
    for _ in range(10):
        _linearise(pose, weights, model, rows)
        gradient = np.zeros(6)
        for i in range(6):
            gradient[i] = _dot(rows[:, i], rows[:, 6])
            for j in range(6):
                information[i, j] = _dot(rows[:, i], rows[:, j])
            information[i, i] += 1e-6 if i < 3 else 1.0
        covariance = _invert_matrix(information)
        step = np.array([-_dot(covariance[i], gradient) for i in range(6)])
        damping = 1 / max(1.0, 3 * max(abs(step[3]), abs(step[4]), abs(step[5])))
        for k in range(3):
            right, down, normal = pose[1, k], pose[2, k], pose[3, k]
            pose[0, k] += damping * step[k]
            pose[1, k] += damping * (step[5] * down - step[4] * normal)
            pose[2, k] += damping * (step[3] * normal - step[5] * right)
        _orthonormalise(pose)
        if abs(_dot(gradient, step)) < 1e-4:  # the step's reduction of chi squared
            break
    _linearise(pose, weights, model, rows)
    chi_squared = _dot(rows[:, 6], rows[:, 6])
    return chi_squared if chi_squared < 1e12 else 1e12  # also for NaN


@_compiled
def _linearise(pose: np.ndarray, weights: np.ndarray, model: _GateModel, rows: np.ndarray) -> None:
    ray = np.empty(3)
    for corner in range(4):
        x, y = SQUARE[corner, 0], SQUARE[corner, 1] * model.aspect
        for k in range(3):
            ray[k] = pose[0, k] + x * pose[1, k] + y * pose[2, k]
        distance = _normalise(ray)
        for axis in range(2):
            row = rows[2 * corner + axis]
            row[6] = _dot(weights[corner, axis], ray)
            for k in range(3):
                row[k] = (weights[corner, axis, k] - row[6] * ray[k]) / distance
            row[3] = y * _dot(pose[3], row)
            row[4] = -x * _dot(pose[3], row)
            row[5] = x * _dot(pose[2], row) - y * _dot(pose[1], row)
    right, down, normal = _dot(pose[1], model.up), _dot(pose[2], model.up), _dot(pose[3], model.up)
    weight = model.up_weight
    rows[8, 3], rows[8, 4], rows[8, 6] = -down * weight, right * weight, normal * weight
    if model.has_roll_prior and model.aspect != 1:  # level the width
        rows[9, 4], rows[9, 5], rows[9, 6] = -normal * weight, down * weight, right * weight
    elif model.has_roll_prior:  # level the pair of edges that is closer to horizontal
        rows[9, 3], rows[9, 4] = normal * right * weight, -normal * down * weight
        rows[9, 5], rows[9, 6] = (down**2 - right**2) * weight, right * down * weight


@_compiled
def _orthonormalise(pose: np.ndarray) -> None:
    _normalise(pose[1])
    shared = _dot(pose[1], pose[2])
    for k in range(3):
        pose[2, k] -= shared * pose[1, k]
    _normalise(pose[2])
    pose[3, 0], pose[3, 1], pose[3, 2] = _cross(pose[1], pose[2])


# numpy's own dot, cross and inverse take numba many seconds to compile, and raise on NaN.


@_compiled
def _dot(a: np.ndarray | tuple[float, ...], b: np.ndarray) -> float:
    total = 0.0
    for k in range(len(a)):
        total += a[k] * b[k]
    return total


@_compiled
def _cross(a: np.ndarray, b: np.ndarray) -> tuple[float, float, float]:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@_compiled
def _normalise(vector: np.ndarray) -> float:
    length = math.sqrt(_dot(vector, vector))
    for k in range(3):
        vector[k] /= length
    return length


@_compiled
def _invert_matrix(matrix: np.ndarray) -> np.ndarray:
    """Gauss-Jordan; a positive definite matrix needs no pivoting."""
    a = matrix.copy()
    for i in range(len(a)):
        pivot, a[i, i] = a[i, i], 1.0
        for k in range(len(a)):
            a[i, k] /= pivot
        for j in range(len(a)):
            if j != i:
                factor, a[j, i] = a[j, i], 0.0
                for k in range(len(a)):
                    a[j, k] -= factor * a[i, k]
    return a
