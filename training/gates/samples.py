"""Training samples of a fixed size: an image and a table of its gates."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import ArrayLike

from holeshot.policies.gates.detectors.pencilnet import measure_rays
from holeshot.policies.gates.detectors.pose import CAMERA_UP
from holeshot.protocol import Camera
from holeshot.training.gates.augmentation import degrade_image
from holeshot.training.gates.labels import GateLabel
from holeshot.training.gates.scene_generator import is_hall_scene, render_views

SAMPLE_WIDTH, SAMPLE_HEIGHT = 320, 240
MAX_GATES = 10
# Columns of the gate table. POINTS holds four corners and the centre, as x and y in pixels.
POINTS = slice(0, 10)
SIZE_PX, YAW_RAD, IS_ROUND, STATE, COLUMN_COUNT = range(10, 15)
PADDING, IGNORED, COUNTED = range(3)  # values of STATE
_JPEG_OPTIONS = (
    *(cv2.IMWRITE_JPEG_QUALITY, 96),
    *(cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444),
)


def tabulate_gates(
    gates: Sequence[GateLabel], camera: Camera | None, up: ArrayLike | None
) -> np.ndarray:
    """Return the gate table (MAX_GATES, COLUMN_COUNT), with counted and large gates first.

    SIZE_PX is the side that the opening would have if it faced the camera, and YAW_RAD is relative
    to the line of sight. Neither depends on the lens. Without a camera or a distance, SIZE_PX is
    the longer extent of the label.
    """
    table = np.zeros((MAX_GATES, COLUMN_COUNT), np.float32)
    gates = sorted(gates, key=lambda gate: (gate.is_ignored, gate.distance_m))[:MAX_GATES]
    rows = table[: len(gates)]
    for row, gate in zip(rows, gates, strict=True):
        row[POINTS] = *gate.corners_px.ravel(), *gate.centre_px
        row[SIZE_PX] = np.ptp(gate.corners_px, axis=0).max()
        row[YAW_RAD] = gate.yaw_rad
        row[IS_ROUND] = gate.is_round
        row[STATE] = IGNORED if gate.is_ignored else COUNTED
    if gates and camera:
        rays, pixels_per_rad = measure_rays(camera, np.array([gate.centre_px for gate in gates]))
        sizes_px = pixels_per_rad * [gate.size_m / gate.distance_m for gate in gates]
        rows[:, SIZE_PX] = np.where(np.isfinite(sizes_px), sizes_px, rows[:, SIZE_PX])
        up = CAMERA_UP if up is None else np.asarray(up)
        ahead = np.array([0, 0, 1]) - up * up[2]
        rows[:, YAW_RAD] -= np.arctan2(rays @ np.cross(up, ahead), rays @ ahead)
    rows[:, YAW_RAD] = (rows[:, YAW_RAD] + math.pi / 2) % math.pi - math.pi / 2
    return np.nan_to_num(table).clip(-1e4, 1e4)


def encode_jpeg(image: np.ndarray) -> np.ndarray:
    return cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), _JPEG_OPTIONS)[1]


def render_samples(seed: int, index: int, hall_share: float) -> tuple[list[np.ndarray], np.ndarray]:
    """Return the degraded views of scene `index` as JPEG data, and their gate tables."""
    is_hall = is_hall_scene(index, hall_share)
    rng = np.random.default_rng([seed, index, 2])
    images = []
    tables = []
    for view in render_views(seed, index, is_hall):
        image = degrade_image(view.image, "hall" if is_hall else "anywhere", rng)
        images.append(encode_jpeg(image))
        tables.append(tabulate_gates(view.gates, view.camera, view.up))
    return images, np.stack(tables)
