import math
from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import onnx
import pytest

from holeshot.policies.gates.detectors import load_detector, locate
from holeshot.policies.gates.detectors.filters import apply_pencil
from holeshot.policies.gates.detectors.loader import get_model_path
from holeshot.policies.gates.detectors.pencilnet import PencilNetDetector
from holeshot.protocol import Camera, Gate, InputError
from holeshot.protocol.camera import RACING_CAMERA
from holeshot.simulators.builtin.render import Hall, Renderer
from tests.support.gate_views import (
    CAMERA_POSITION_M,
    make_gate_ahead,
    project_corners,
    render_gate,
)

FISHEYE = replace(RACING_CAMERA, tilt_rad=0.0)


def test_pencil_filter_matches_paper():
    image = np.zeros((9, 20, 3), np.uint8)
    image[:, 10:], image[4, 14] = 50, 200
    filtered = apply_pencil(image)
    assert filtered[4, [0, 8, 10, 12, 14]].tolist() == [255, 0, 255, 64, 255]
    assert filtered[2, 12] == 255  # the kernel is an ellipse
    assert np.array_equal(apply_pencil(image // 5), filtered)


@pytest.mark.parametrize("light", [1.0, 0.1])
@pytest.mark.parametrize(
    "camera", [FISHEYE, Camera.from_fov(853, 481, 75), Camera.from_fov(240, 320, 60)]
)
def test_corners_accuracy_by_lens_and_light(camera, light):
    gate = make_gate_ahead(3.5, 30, 1.2)
    found = load_detector("corners").detect(render_gate(camera, gate, light), camera)[0]
    expected = project_corners(camera, gate)
    assert np.abs(found.corners_px - expected).max() < 0.04 * math.dist(expected[0], expected[3])
    assert found.confidence > 0.9 and found.visible.all()
    pose = locate(found, camera, 1.2)
    assert pose.distance_m == pytest.approx(3.5, rel=0.03)
    assert math.degrees(pose.yaw_rad) == pytest.approx(30, abs=5)


def test_corners_finds_nested_and_truncated_gates():
    gates = [make_gate_ahead(1.5, 0), make_gate_ahead(6, 10), Gate((2.0, -3.6, 1.5), -1.0)]
    camera = Camera.from_fov(320, 240, 125, "fisheye")
    image = Renderer(camera).render(Hall(gates, 4).scene, CAMERA_POSITION_M, np.eye(3))
    found = load_detector("corners").detect(image)
    for gate, visible_count in zip(gates, (4, 4, 2), strict=True):
        expected = project_corners(camera, gate)
        nearest = min(found, key=lambda each: np.abs(each.corners_px - expected).sum())
        assert nearest.visible.sum() == visible_count
        assert np.abs(nearest.corners_px - expected)[nearest.visible].max() < 3


@pytest.mark.parametrize("camera", [RACING_CAMERA, Camera.from_fov(640, 480, 150, "fisheye")])
def test_pencilnet_locates_near_gate(camera):
    found = load_detector("pencilnet").detect(render_gate(camera, make_gate_ahead(2.2, 0)), camera)[
        0
    ]
    centre_m = camera.body_from_camera @ locate(found, camera).centre_m
    assert math.dist(centre_m, (2.2, 0, 0)) < 0.4


@pytest.mark.parametrize("camera", [Camera.from_fov(640, 360, 90), Camera.from_fov(480, 480, 60)])
def test_pencilnet_converts_apparent_size_with_calibration(camera):
    grid = np.zeros((1, 3, 4, 5), np.float32)
    grid[0, 1, 2] = 0.9, 0.0, 0.5, 0.0, 0.3  # 16 px across, at the centre of the input
    grid[0, 1, 1] = 0.8, 0.98, 0.5, 0.1, 0.3  # the same gate, from the next cell
    model = SimpleNamespace(label="fixed", metadata={"filter": "pencil"}, run=lambda _: [grid])
    image = np.zeros((camera.height, camera.width, 3), np.uint8)
    [detection] = PencilNetDetector(model).detect(image, camera)
    pose = locate(detection, camera, 1.5)
    assert pose.centre_m == pytest.approx([0, 0, 1.5 * camera.fx / 64], abs=0.01)
    assert pose.yaw_rad == pytest.approx(0.3)


@pytest.mark.parametrize("name", ["corners", "pencilnet"])
def test_blank_frames_give_no_detections(name):
    detector = load_detector(name)
    assert detector.detect(render_gate(FISHEYE, make_gate_ahead(), light=0)) == []
    for shape in (240, 320), (1, 1), (3, 4000), (4000, 3):
        assert detector.detect(np.full((*shape, 3), 90, np.uint8)) == []


def test_refine_corrects_predicted_quad_and_rejects_empty_one():
    gate = make_gate_ahead()
    expected = project_corners(FISHEYE, gate)
    predicted = np.array([expected + 4, expected - (100, 60), expected * np.nan])
    [detection] = load_detector("corners").refine(render_gate(FISHEYE, gate), predicted)
    assert np.abs(detection.corners_px - expected).max() < 1.5


def test_detect_accepts_read_only_and_strided_frames():
    image = render_gate(FISHEYE, make_gate_ahead())
    view = cv2.cvtColor(image, cv2.COLOR_RGB2BGR)[..., ::-1]
    image.flags.writeable = False
    first, second = (load_detector("corners").detect(each)[0] for each in (image, view))
    assert np.array_equal(first.corners_px, second.corners_px)


@pytest.mark.parametrize(
    ("metadata", "cause"),
    [({}, "not a gate detector"), ({"holeshot.policy": "corners", "format": "99"}, "newer")],
)
def test_unsupported_model_raises(tmp_path, metadata, cause):
    model = onnx.load(get_model_path("pencilnet"))
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, tmp_path / "other.onnx")
    with pytest.raises(InputError, match=cause):
        load_detector(tmp_path / "other.onnx")
