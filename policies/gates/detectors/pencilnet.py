"""PencilNet (Pham, Sarabakha, Odnoshyvkin and Kayacan, 2022), and the baselines with its output.

Each of 3x4 cells gives a confidence, a centre within the cell, an apparent size and a yaw. The
paper regresses distance, which ties a network to one lens; here the calibration converts the size.
"""

import functools
import json
import math
from dataclasses import dataclass, replace

import cv2
import numpy as np

from holeshot.policies.gates.detectors.detection import Detection, PolarPose, is_in_frame
from holeshot.policies.gates.detectors.filters import FILTERS
from holeshot.policies.gates.detectors.pose import SQUARE, get_polar_axes
from holeshot.policies.inference.onnx_model import Model
from holeshot.policies.resize import resize_image
from holeshot.protocol import Camera
from holeshot.protocol.camera import RACING_CAMERA
from holeshot.protocol.codec import parse_dataclass

WIDTH, HEIGHT = 160, 120
ROWS, COLUMNS = 3, 4
CELL_PX = WIDTH // COLUMNS
TYPICAL_SIZE_PX = 16.0  # the network outputs log(TYPICAL_SIZE_PX / apparent side)
_TYPICAL_DISTANCE_SIDES = 4.0  # format 1 outputs log(distance / _TYPICAL_DISTANCE_SIDES)
_CORNER_SIGMA_SIDES = 0.25
# Neighbouring cells often detect the same gate.
_DUPLICATE_PX = 8.0
_DUPLICATE_SIDES = 0.6
_DUPLICATE_LOG_SIZE = 0.6
_PIXEL_STEPS = np.array([[[0.0, 0.0]], [[1.0, 0.0]], [[0.0, 1.0]]])


@dataclass(frozen=True, slots=True)
class _CellOutput:
    confidence: float
    centre_px: tuple[float, float]  # in the network's input
    log_distance: float
    yaw_rad: float

    @property
    def size_px(self) -> float:
        return TYPICAL_SIZE_PX * math.exp(-self.log_distance)

    def is_duplicate_of(self, other: _CellOutput) -> bool:
        radius_px = max(_DUPLICATE_PX, _DUPLICATE_SIDES * min(self.size_px, other.size_px))
        is_similar = abs(self.log_distance - other.log_distance) < _DUPLICATE_LOG_SIZE
        return is_similar and math.dist(self.centre_px, other.centre_px) < radius_px


def measure_rays(camera: Camera, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rays through `pixels` (n, 2), and the lens's scale there in pixels per radian."""
    rays, right, down = camera.back_project(pixels + _PIXEL_STEPS)
    across = right - rays
    along = down - rays
    area_squared = (
        np.vecdot(across, across) * np.vecdot(along, along) - np.vecdot(across, along) ** 2
    )
    return rays, area_squared**-0.25


class PencilNetDetector:
    """Works with any lens. Without a camera, detections have corners but no `polar` pose."""

    min_confidence = 0.7  # the authors' threshold

    def __init__(self, model: Model) -> None:
        self._model = model
        self.label = model.label
        self._filter = FILTERS[model.metadata["filter"]]

    def detect(
        self, image: np.ndarray, camera: Camera | None = None, min_confidence: float | None = None
    ) -> list[Detection]:
        height, width, _ = image.shape
        letterboxed, offset_px, scale = _letterbox_image(image)
        outputs = self._run_network(letterboxed, min_confidence)
        if not outputs:
            return []
        centres = (np.array([each.centre_px for each in outputs]) + 0.5 - offset_px) / scale - 0.5
        sizes_px = np.array([each.size_px for each in outputs]) / math.sqrt(scale.prod())
        if camera is None:
            return [
                _make_outline(output, centre, size_px, width, height)
                for output, centre, size_px in zip(outputs, centres, sizes_px, strict=True)
            ]
        camera = camera.stretch_to_size(width, height)
        rays, pixels_per_rad = measure_rays(camera, centres)
        poses = [
            PolarPose(ray, float(distance), output.yaw_rad, yaw_origin=ray)
            for output, ray, distance in zip(outputs, rays, pixels_per_rad / sizes_px, strict=True)
        ]
        return _project_outlines(outputs, poses, camera)

    def _run_network(self, image: np.ndarray, min_confidence: float | None) -> list[_CellOutput]:
        """Return the distinct gates in an image of the input's size, most confident first."""
        threshold = self.min_confidence if min_confidence is None else min_confidence
        planes = self._filter(image).reshape(1, HEIGHT, WIDTH, -1).transpose(0, 3, 1, 2)
        grid = self._model.run(np.multiply(planes, np.float32(1 / 255), order="C"))[0]
        cells = sorted(enumerate(grid.reshape(-1, 5).tolist()), key=lambda cell: -cell[1][0])
        outputs: list[_CellOutput] = []
        for index, (confidence, x, y, log_distance, yaw_rad) in cells:
            if confidence < threshold:
                break
            row, column = divmod(index, COLUMNS)
            centre_px = (column + x) * CELL_PX - 0.5, (row + y) * CELL_PX - 0.5
            log_distance = min(max(log_distance, -5.0), 5.0)
            output = _CellOutput(min(confidence, 1.0), centre_px, log_distance, yaw_rad)
            if not any(output.is_duplicate_of(other) for other in outputs):
                outputs.append(output)
        return outputs


class FixedLensDetector(PencilNetDetector):
    """Runs format 1 models, which regress distance for one lens. Other lenses are resampled."""

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._lens = None
        if stored := model.metadata.get("camera"):
            self._lens = _scale_to_input(parse_dataclass(Camera, json.loads(stored), model.label))

    def detect(
        self, image: np.ndarray, camera: Camera | None = None, min_confidence: float | None = None
    ) -> list[Detection]:
        height, width, _ = image.shape
        lens = self._lens or _scale_to_input(camera or RACING_CAMERA)
        camera = (camera or lens).stretch_to_size(width, height)
        if resampling := _get_resampling_map(camera, lens):
            size, table = resampling
            image = resize_image(image, *size)
            image = cv2.remap(image, table, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
        outputs = self._run_network(resize_image(image, WIDTH, HEIGHT), min_confidence)
        rays = lens.back_project(np.reshape([each.centre_px for each in outputs], (-1, 2)))
        poses = [
            PolarPose(ray, _TYPICAL_DISTANCE_SIDES * math.exp(output.log_distance), output.yaw_rad)
            for output, ray in zip(outputs, rays, strict=True)
        ]
        return _project_outlines(outputs, poses, camera)


def _letterbox_image(image: np.ndarray) -> tuple[np.ndarray, tuple[int, int], np.ndarray]:
    """Fit `image` into the input, padded with its edge pixels. Also return its offset and scale."""
    size = np.array(image.shape[1::-1])
    width, height = np.rint(size * min(WIDTH / size[0], HEIGHT / size[1])).clip(1).astype(int)
    left, top = (WIDTH - width) // 2, (HEIGHT - height) // 2
    borders = top, HEIGHT - height - top, left, WIDTH - width - left
    padded = cv2.copyMakeBorder(resize_image(image, width, height), *borders, cv2.BORDER_REPLICATE)
    return padded, (left, top), (width, height) / size


def _make_outline(
    output: _CellOutput, centre_px: np.ndarray, size_px: float, width: int, height: int
) -> Detection:
    """Return an upright rectangle, narrowed by the gate's yaw."""
    corners = centre_px + SQUARE * size_px * (max(math.cos(output.yaw_rad), 0.3), 1)
    sigma_px = np.full(4, _CORNER_SIGMA_SIDES * size_px)
    return Detection(output.confidence, corners, sigma_px, is_in_frame(corners, width, height))


def _project_outlines(
    outputs: list[_CellOutput], poses: list[PolarPose], camera: Camera
) -> list[Detection]:
    """Project the corners that each gate would have if the drone were level."""
    up = camera.body_from_camera[2]
    detections = []
    for output, pose in zip(outputs, poses, strict=True):
        _, right = get_polar_axes(pose, up)
        corners = camera.project(pose.ray * pose.distance_sides + SQUARE @ (right, -up))
        if np.isfinite(corners).all():
            sigma_px = np.full(4, _CORNER_SIGMA_SIDES * camera.fx / pose.distance_sides)
            visible = is_in_frame(corners, camera.width, camera.height)
            detections.append(Detection(output.confidence, corners, sigma_px, visible, pose))
    return detections


def _scale_to_input(camera: Camera) -> Camera:
    return replace(camera.stretch_to_size(WIDTH, HEIGHT), tilt_rad=0.0)


@functools.lru_cache(maxsize=8)
def _get_resampling_map(camera: Camera, lens: Camera) -> tuple[tuple[int, int], np.ndarray] | None:
    """Return a frame size and a remap table into `lens` at twice its size, or None if equal."""
    pixels = np.mgrid[: 2 * HEIGHT, : 2 * WIDTH][::-1].transpose(1, 2, 0)
    rays = lens.stretch_to_size(2 * WIDTH, 2 * HEIGHT).back_project(pixels)
    shifts_px = camera.stretch_to_size(2 * WIDTH, 2 * HEIGHT).project(rays) - pixels
    if np.nanmax(np.abs(shifts_px)) < 0.5:
        return None
    scale = min(2 * lens.fx / camera.fx, 1.0)
    size = math.ceil(camera.width * scale), math.ceil(camera.height * scale)
    source_pixels = np.nan_to_num(camera.stretch_to_size(*size).project(rays)).clip(-1, size)
    return size, source_pixels.astype(np.float32)
