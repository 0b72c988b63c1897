from pathlib import Path

import numpy as np
import pytest

from holeshot.policies.gates.detectors import Detection
from holeshot.protocol import Camera
from holeshot.training.gates.labels import GateLabel, LabelledImage, make_box_label
from holeshot.training.gates.scoring import DetectionMetrics, MatchCriteria
from tests.support.gate_views import make_gate_ahead, project_corners

IMAGE = np.zeros((240, 320, 3), np.uint8)


class FixedDetector:
    label = "scripted"
    min_confidence = 0.5

    def __init__(self, *found):
        self.found = [Detection(c, quad, np.full(4, 0.1), np.ones(4, bool)) for c, quad in found]

    def detect(self, image, camera=None, min_confidence=None):
        return self.found


def make_square(x, y, side=40):
    return make_box_label(x, y, x + side, y + side).corners_px


def make_label(quad, **fields):
    return GateLabel(quad, quad.mean(axis=0), **fields)


def test_metrics_count_misses_and_false_positives():
    gates = (
        make_label(make_square(10, 10)),
        make_label(make_square(100, 10)),
        make_label(make_square(200, 10), is_ignored=True),
    )
    detector = FixedDetector(
        (0.95, make_square(200, 10)),  # matches an ignored gate
        (0.9, make_square(12, 10)),
        (0.8, make_square(11, 11)),  # the same gate again
        (0.7, make_square(10, 100, side=20)),  # smaller than anything that was labelled
        (0.3, make_square(100, 12)),
    )
    metrics = DetectionMetrics(detector, MatchCriteria(min_side_px=30))
    metrics.add(LabelledImage(Path(), gates), IMAGE)
    detector.found = []
    for _ in range(9):
        metrics.add(LabelledImage(Path(), ()), IMAGE)
    scores = metrics.summarise()
    assert (scores["gates"], scores["missed"], scores["false_per_image"]) == (2, 0.5, 0.1)
    assert (scores["recall_at_0.06"], scores["recall_at_0.2"]) == (0.5, 1.0)
    assert (scores["centre_error_px"], scores["distance_error"]) == (2.0, None)


def test_pose_errors_use_matched_gate():
    camera = Camera.from_fov(320, 240, 90, tilt_rad=0.3)
    gate = make_gate_ahead(4.0, 30)
    expected = make_label(project_corners(camera, gate), distance_m=4.0, yaw_rad=gate.yaw_rad)
    metrics = DetectionMetrics(
        FixedDetector((0.9, project_corners(camera, make_gate_ahead(4.2, 36)))), MatchCriteria()
    )
    metrics.add(
        LabelledImage(Path(), (expected,), camera=camera, up=tuple(camera.body_from_camera[2])),
        IMAGE,
    )
    scores = metrics.summarise()
    assert scores["distance_error"] == pytest.approx(0.05, abs=0.002)
    assert scores["yaw_error_deg"] == pytest.approx(6, abs=0.2)
