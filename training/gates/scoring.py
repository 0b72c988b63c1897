"""Misses, false positives and pose errors of a detector on labelled images."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np

from holeshot.policies.gates.detectors import Detection, Detector, locate
from holeshot.policies.gates.detectors.detection import is_in_frame
from holeshot.policies.gates.detectors.pose import CAMERA_UP
from holeshot.protocol import Camera
from holeshot.simulators.builtin.render import expose
from holeshot.training.gates.datasets import read_pixels
from holeshot.training.gates.labels import GateLabel, LabelledImage
from holeshot.training.progress import report_progress

Scores = dict[str, float | None]

FALSE_RATES = (0.06, 0.2)  # false positives per image
_MIN_CONFIDENCE = 0.02
_OVERLAP = 0.7
_YAW_WITHIN_M = 6.0


@dataclass(frozen=True, slots=True)
class MatchCriteria:
    """A gate counts if it is whole, unoccluded and in range. Other gates are ignored."""

    match: Literal["overlap", "centre"] = "overlap"
    range_m: tuple[float, float] = (1.0, 10.0)
    min_side_px: float = 0.0  # smaller detections are not false positives


def score_detector(
    detector: Detector,
    images: Sequence[LabelledImage],
    criteria: MatchCriteria,
    light: float | None = None,
    seed: int = 0,
) -> Scores:
    """Score `detector`. `light` dims and adds noise; simulated images always get noise."""
    metrics = DetectionMetrics(detector, criteria)
    rng = np.random.default_rng(seed)
    with report_progress("scoring", len(images)) as advance:
        for labelled in images:
            image = read_pixels(labelled)
            if light is not None or labelled.source != "photo":
                image = expose(image, 1.0 if light is None else light, rng)
            metrics.add(labelled, image)
            advance()
    return metrics.summarise()


class DetectionMetrics:
    def __init__(self, detector: Detector, criteria: MatchCriteria) -> None:
        self._detector = detector
        self._criteria = criteria
        self._images = self._gates = 0
        self._outcomes: list[tuple[float, bool]] = []
        self._errors: dict[str, list[float]] = defaultdict(list)

    def add(self, labelled: LabelledImage, image: np.ndarray) -> None:
        height, width, _ = image.shape
        camera = labelled.camera and labelled.camera.scale_to_size(width, height)
        counted = [gate for gate in labelled.gates if self._is_counted(gate, width, height)]
        others = [gate for gate in labelled.gates if not self._is_counted(gate, width, height)]
        self._images += 1
        self._gates += len(counted)
        for detection in self._detector.detect(image, camera, _MIN_CONFIDENCE):
            centre = _compute_centre_px(detection, camera)
            counted.sort(key=lambda gate: math.dist(gate.centre_px, centre))
            hits = [
                i for i, gate in enumerate(counted) if self._matches(detection, centre, gate, width)
            ]
            if hits:
                self._outcomes.append((detection.confidence, True))
                self._record_errors(detection, centre, counted.pop(hits[0]), camera, labelled)
            elif self._is_scorable(detection) and not any(
                _is_near(centre, gate, width) for gate in others
            ):
                self._outcomes.append((detection.confidence, False))

    def summarise(self) -> Scores:
        """Return the scores. Errors are medians over the gates found at the default threshold."""
        ranked = np.array(sorted(self._outcomes, key=lambda v: (-v[0], v[1]))).reshape(-1, 2)
        confidences = ranked[:, 0]
        hits = ranked[:, 1] > 0
        gates = self._gates or math.nan
        is_confident = confidences >= self._detector.min_confidence
        false_rates = np.cumsum(~hits) / self._images
        scores = {
            "images": self._images,
            "gates": self._gates,
            **{
                f"recall_at_{rate}": hits[false_rates <= rate].sum() / gates for rate in FALSE_RATES
            },
            "missed": 1 - hits[is_confident].sum() / gates,
            "false_per_image": (~hits)[is_confident].sum() / self._images,
            "calibration_error": _compute_calibration_error(confidences, hits),
        }
        for name in ("centre_error_px", "distance_error", "distance_error_m", "yaw_error_deg"):
            errors = [error for error in self._errors[name] if math.isfinite(error)]
            scores[name] = np.median(errors) if errors else math.nan
        return {
            name: round(value, 4) if math.isfinite(value) else None
            for name, value in scores.items()
        }

    def _is_counted(self, gate: GateLabel, width: int, height: int) -> bool:
        nearest_m, furthest_m = self._criteria.range_m
        out_of_range = gate.distance_m < nearest_m or gate.distance_m > furthest_m
        # A labelled corner may lie a little outside the image.
        is_whole = is_in_frame(gate.corners_px + 2, width + 4, height + 4).all()
        return bool(is_whole and not gate.is_ignored and not out_of_range)

    def _is_scorable(self, detection: Detection) -> bool:
        area = cv2.contourArea(_compute_hull(detection.corners_px))
        return bool(detection.visible.all() and area >= self._criteria.min_side_px**2)

    def _matches(
        self, detection: Detection, centre: np.ndarray, gate: GateLabel, width: int
    ) -> bool:
        if self._criteria.match == "centre" or gate.is_box:
            return _is_near(centre, gate, width)
        return is_overlapping(detection.corners_px, gate.corners_px)

    def _record_errors(
        self,
        detection: Detection,
        centre: np.ndarray,
        gate: GateLabel,
        camera: Camera | None,
        labelled: LabelledImage,
    ) -> None:
        """Record pose errors. The label's `up` only defines yaw; a corner fit does not use it."""
        if detection.confidence < self._detector.min_confidence:
            return
        self._errors["centre_error_px"].append(math.dist(centre, gate.centre_px))
        if camera is None:
            return
        up = np.array(labelled.up or CAMERA_UP)
        width_m = gate.size_m / math.sqrt(gate.aspect)
        pose = locate(
            detection, camera, width_m, up if detection.polar else None, aspect=gate.aspect
        )
        if pose is None:
            return
        normal = pose.normal - up * (up @ pose.normal)
        distance_m = pose.distance_m
        yaw_rad = math.atan2(up[1] * normal[0] - up[0] * normal[1], normal[2])
        self._errors["distance_error"].append(abs(distance_m / gate.distance_m - 1))
        self._errors["distance_error_m"].append(abs(distance_m - gate.distance_m))
        if gate.distance_m <= _YAW_WITHIN_M:
            error_rad = math.remainder(yaw_rad - gate.yaw_rad, math.pi)
            self._errors["yaw_error_deg"].append(abs(math.degrees(error_rad)))


def is_overlapping(first: np.ndarray, second: np.ndarray) -> bool:
    """Return whether the intersection covers over 70% of each quad."""
    a, b = _compute_hull(first), _compute_hull(second)
    largest = max(cv2.contourArea(a), cv2.contourArea(b))
    return largest > 0 and cv2.intersectConvexConvex(a, b)[0] > _OVERLAP * largest


def _compute_centre_px(detection: Detection, camera: Camera | None) -> np.ndarray:
    """Return the intersection of the diagonals."""
    if detection.polar and camera:
        return camera.project(detection.polar.ray)
    flat = np.column_stack([detection.corners_px, np.ones(4)])
    a, b, c, d = camera.back_project(detection.corners_px) if camera else flat
    crossing = np.cross(np.cross(a, c), np.cross(b, d))
    if not abs(crossing[2]) > 1e-12:
        return detection.corners_px.mean(axis=0)
    return camera.project(crossing / crossing[2]) if camera else crossing[:2] / crossing[2]


def _is_near(centre: np.ndarray, gate: GateLabel, width: int) -> bool:
    return math.dist(centre, gate.centre_px) < max(gate.side_px / 2, 0.03 * width)


def _compute_hull(corners: np.ndarray) -> np.ndarray:
    return cv2.convexHull(corners.astype(np.float32))


def _compute_calibration_error(confidences: np.ndarray, hits: np.ndarray) -> float:
    """Return the expected calibration error over ten bins."""
    if not len(hits):
        return math.nan
    gaps = np.bincount((confidences * 10).astype(int).clip(0, 9), confidences - hits)
    return float(np.abs(gaps).sum() / len(hits))
