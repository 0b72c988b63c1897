import math

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from holeshot.policies.gates.detectors import Detection, locate
from holeshot.policies.gates.detectors.detection import PolarPose
from holeshot.policies.gates.detectors.pose import CAMERA_UP, SQUARE, locate_all
from holeshot.protocol import Camera
from holeshot.protocol.camera import RACING_CAMERA

DISTORTED = Camera(640, 480, 300, 380, 317, 206, "pinhole", (-0.25, 0.07, 1e-4, 0, -0.01))


def make_detection(corners, sigma_px=0.3):
    return Detection(1.0, np.array(corners, float), np.full(4, sigma_px), np.ones(4, bool))


def draw_gate_pose(rng):
    """Centre and axes (right, down, normal) in camera axes, with the camera rolled and pitched."""
    angles = rng.uniform((-0.9, -0.3, -3), (0.9, 0.3, 3))
    axes = Rotation.from_euler("yxz", angles).as_matrix().T
    return np.array([*rng.uniform(-0.25, 0.25, 2), 1]) * rng.uniform(1.5, 7), axes


@pytest.mark.parametrize("camera", [RACING_CAMERA, DISTORTED])
@pytest.mark.parametrize("knows_up", [False, True])
def test_exact_corners_give_exact_pose(camera, knows_up):
    rng = np.random.default_rng(0)
    for rotation in range(40):
        centre, axes = draw_gate_pose(rng)
        corners = np.roll(camera.project(centre + 1.4 * SQUARE @ axes[:2]), rotation, axis=0)
        found = locate(make_detection(corners, 0.01), camera, 1.4, -axes[1] if knows_up else None)
        assert found.centre_m == pytest.approx(centre, abs=0.01)
        assert found.normal == pytest.approx(axes[2], abs=0.02)


@pytest.mark.parametrize("knows_up", [False, True])
@pytest.mark.parametrize("aspect", [0.6, 1.5])
def test_rectangle_pose_is_exact_for_any_first_corner(aspect, knows_up):
    rng = np.random.default_rng(2)
    for rotation in range(24):
        centre, axes = draw_gate_pose(rng)
        corners = DISTORTED.project(centre + 0.8 * SQUARE * (1, aspect) @ axes[:2])
        detection = make_detection(np.roll(corners, rotation, axis=0), 0.01)
        pose = locate(detection, DISTORTED, 0.8, -axes[1] if knows_up else None, aspect=aspect)
        assert pose.centre_m == pytest.approx(centre, abs=0.01)


def test_up_constrains_roll_unless_gate_is_round():
    centre = np.array([0.3, 0.2, 3.0])
    axes = Rotation.from_euler("zy", [0.5, 0.4]).as_matrix().T
    detection = make_detection(RACING_CAMERA.project(centre + SQUARE @ axes[:2]))
    assert locate_all([detection], RACING_CAMERA, 1.0, CAMERA_UP) == [None]
    for up, is_round in (CAMERA_UP, True), (-axes[1], False), (None, False):
        pose = locate(detection, RACING_CAMERA, 1.0, up, is_round=is_round)
        assert pose.centre_m == pytest.approx(centre, abs=0.01)


def test_covariance_matches_errors():
    rng = np.random.default_rng(1)
    squares = []
    for _ in range(300):
        centre, axes = draw_gate_pose(rng)
        corners = RACING_CAMERA.project(centre + SQUARE @ axes[:2]) + rng.normal(0, 0.3, (4, 2))
        found = locate(make_detection(corners), RACING_CAMERA, 1.0, -axes[1])
        error = found.centre_m - centre
        squares.append(error @ np.linalg.solve(found.covariance_m2, error))
    assert np.mean(squares) == pytest.approx(3, rel=0.25)


@pytest.mark.parametrize(
    "corners",
    [[(100, 100), (140, 100), (210, 190), (100, 125)], [(5, 5)] * 4, [(math.nan, 0)] * 4],
    ids=["kite", "point", "nan"],
)
def test_degenerate_quad_has_no_pose(corners):
    assert locate(make_detection(corners), RACING_CAMERA) is None


def test_polar_pose_scales_with_gate_size():
    polar = PolarPose(np.array([0.6, 0.0, 0.8]), 3.0, 0.4)
    found = locate(Detection(1.0, SQUARE, np.ones(4), np.ones(4, bool), polar), RACING_CAMERA, 2.0)
    assert found.centre_m == pytest.approx([3.6, 0, 4.8])
    assert found.yaw_rad == pytest.approx(0.4)
