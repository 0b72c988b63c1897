import cv2
import numpy as np
import pytest

from holeshot.protocol import Camera, InputError

PINHOLE = Camera(640, 480, 400, 410, 322, 236, "pinhole", (-0.28, 0.07, 0.001, -0.002, 0.01))
FISHEYE = Camera(640, 480, 280, 279, 318, 243, "fisheye", (-0.014, 0.02, -0.012, 0.0025))
POINTS = np.random.default_rng(0).uniform((-1, -0.8, 1.2), (1, 0.8, 4), (50, 3))


@pytest.mark.parametrize("camera", [PINHOLE, FISHEYE])
def test_projection_agrees_with_opencv(camera):
    matrix = np.array([[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1.0]])
    project = cv2.projectPoints if camera is PINHOLE else cv2.fisheye.projectPoints
    expected = project(POINTS[None], np.zeros(3), np.zeros(3), matrix, np.array(camera.distortion))[
        0
    ]
    assert camera.project(POINTS) == pytest.approx(expected.reshape(-1, 2), abs=1e-6)


@pytest.mark.parametrize("camera", [PINHOLE, FISHEYE, Camera.from_fov(320, 180, 200, "fisheye")])
def test_back_project_inverts_project(camera):
    directions = POINTS / np.linalg.norm(POINTS, axis=1, keepdims=True)
    assert camera.back_project(camera.project(POINTS)) == pytest.approx(directions, abs=1e-7)
    assert camera.back_project(np.empty((0, 2))).shape == (0, 3)


def test_scale_to_size_keeps_rays_and_refuses_other_aspect_ratio():
    half = FISHEYE.scale_to_size(320, 240)
    assert half.project(POINTS) == pytest.approx((FISHEYE.project(POINTS) + 0.5) / 2 - 0.5)
    with pytest.raises(InputError, match="another shape"):
        FISHEYE.scale_to_size(640, 360)
