import json

import cv2
import numpy as np
import pytest
import yaml

from holeshot.connectors.cameras.calibration import read_calibration
from holeshot.protocol import Camera, InputError

MATRIX = [[300.0, 0.0, 321.0], [0.0, 302.0, 238.0], [0.0, 0.0, 1.0]]
FLAT_MATRIX = np.ravel(MATRIX).tolist()
FISHEYE_COEFFICIENTS, RADTAN_COEFFICIENTS = (
    [0.02, -0.01, 0.004, -1e-05],
    [-0.25, 0.07, 1e-04, -2e-04, -0.01],
)
FISHEYE = Camera(640, 480, 300, 302, 321, 238, "fisheye", tuple(FISHEYE_COEFFICIENTS))
PINHOLE = Camera(640, 480, 300, 302, 321, 238, "pinhole", tuple(RADTAN_COEFFICIENTS))


def make_ros_table(model="equidistant", distortion=FISHEYE_COEFFICIENTS):
    return {
        "image_width": 640,
        "image_height": 480,
        "camera_matrix": {"rows": 3, "cols": 3, "data": FLAT_MATRIX},
        "distortion_model": model,
        "distortion_coefficients": {"rows": 1, "cols": len(distortion), "data": distortion},
        "projection_matrix": {"rows": 3, "cols": 4, "data": [1.0] * 12},
    }


def make_kalibr_table(**changes):
    camera = {
        "camera_model": "pinhole",
        "intrinsics": [300, 302, 321, 238],
        "distortion_model": "equidistant",
        "distortion_coeffs": FISHEYE_COEFFICIENTS,
        "resolution": [640, 480],
    }
    return {"cam0": camera | changes, "cam1": camera | {"intrinsics": [1, 1, 1, 1]}}


def make_gyroflow_table(**changes):
    return {
        "camera_model": "Action 4",
        "calib_dimension": {"w": 640, "h": 480},
        "output_dimension": {"w": 640, "h": 360},
        "fisheye_params": {"camera_matrix": MATRIX, "distortion_coeffs": FISHEYE_COEFFICIENTS},
        "distortion_model": None,
        "digital_lens": None,
        "asymmetrical": True,
    } | changes


@pytest.fixture
def write_calibration(tmp_path):
    def save(data, dump=yaml.safe_dump):
        path = tmp_path / "lens.txt"
        path.write_bytes(b"\xef\xbb\xbf" + dump(data).replace("\n", "\r\n").encode())
        return path

    return save


def write_opencv_file(path, distortion, **extra_keys):
    storage = cv2.FileStorage(str(path), cv2.FILE_STORAGE_WRITE)
    arrays = {"Camera_Matrix": np.array(MATRIX), "distCoeffs": np.array([distortion]).T}
    for key, value in {"image_Width": 640, "image_Height": 480, **arrays, **extra_keys}.items():
        storage.write(key, value)
    storage.release()
    return path


@pytest.mark.parametrize(
    ("data", "dump", "camera"),
    [
        (make_ros_table(), yaml.safe_dump, FISHEYE),
        (make_ros_table("plumb_bob", RADTAN_COEFFICIENTS), yaml.safe_dump, PINHOLE),
        (
            make_kalibr_table(),
            lambda data: "%YAML:1.0 # a remark\n" + yaml.safe_dump(data),
            FISHEYE,
        ),
        (make_gyroflow_table(), json.dumps, FISHEYE),
        ({"mtx": MATRIX, "dist": [RADTAN_COEFFICIENTS]}, json.dumps, PINHOLE),
    ],
)
def test_each_format_scales_to_same_aspect_ratio(write_calibration, data, dump, camera):
    calibration = read_calibration(write_calibration(data, dump))
    assert calibration.get_camera(640, 480) == camera
    assert calibration.get_camera(1280, 960) == camera.stretch_to_size(1280, 960)
    with pytest.raises(InputError, match=r"lens\.txt.*640x480.*another shape"):
        calibration.get_camera(640, 360)


@pytest.mark.parametrize("suffix", ["yaml", "xml", "json"])
def test_opencv_storage_is_read(tmp_path, suffix):
    path = tmp_path / f"lens.{suffix}"
    assert (
        read_calibration(write_opencv_file(path, RADTAN_COEFFICIENTS)).get_camera(640, 480)
        == PINHOLE
    )
    assert (
        read_calibration(write_opencv_file(path, FISHEYE_COEFFICIENTS, fisheye_model=1)).get_camera(
            640, 480
        )
        == FISHEYE
    )


def test_four_coefficients_without_model_need_prefix(tmp_path):
    path = write_opencv_file(tmp_path / "lens.yaml", FISHEYE_COEFFICIENTS)
    with pytest.raises(InputError, match="fisheye:FILE"):
        read_calibration(path)
    assert read_calibration(f"fisheye:{path}").get_camera(640, 480) == FISHEYE
    assert read_calibration(f"pinhole:{path}").lens == "pinhole"
    assert read_calibration(write_opencv_file(path, [0.1, 0.05, -0.06, 0.02])).lens == "fisheye"


def test_missing_size_is_inferred_from_principal_point(write_calibration):
    matrix = [[900, 0, 645], [0, 900, 355], [0, 0, 1]]
    calibration = read_calibration(
        write_calibration({"mtx": matrix, "dist": [RADTAN_COEFFICIENTS]}, json.dumps)
    )
    assert calibration.get_camera(1280, 720).fx == 900
    with pytest.raises(InputError, match="no image size"):
        calibration.get_camera(1920, 1080)


def test_field_of_view_gives_ideal_lens():
    assert read_calibration("90").get_camera(640, 360) == Camera.from_fov(640, 360, 90)
    assert read_calibration("fisheye:190").get_camera(64, 48) == Camera.from_fov(
        64, 48, 190, "fisheye"
    )
    with pytest.raises(InputError, match="field of view"):
        read_calibration("190")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (make_kalibr_table(camera_model="omni"), "omni is not supported"),
        (
            make_kalibr_table(distortion_model="fov", distortion_coeffs=[0.9]),
            "fov is not supported",
        ),
        (make_kalibr_table(resolution=[320, 200]), "outside its 320x200"),
        (make_kalibr_table(intrinsics=[0, 302, 321, 238]), "fx must be"),
        (make_kalibr_table(intrinsics=["fx", 302, 321, 238]), "must hold numbers"),
        (make_gyroflow_table(distortion_model="poly3"), "poly3 is not supported"),
        (make_gyroflow_table(digital_lens="gopro_superview"), "digital lens"),
        (make_ros_table("equidistant", RADTAN_COEFFICIENTS), "5 coefficients"),
        (make_ros_table("plumb_bob", [0.1] * 12), "12 coefficients"),
        ({"mtx": np.transpose(MATRIX).tolist(), "dist": RADTAN_COEFFICIENTS}, "row by row"),
        ({"mtx": MATRIX}, "no distortion"),
        (["a", "list"], "no camera matrix"),
    ],
)
def test_invalid_calibration_is_refused_with_cause(write_calibration, data, cause):
    with pytest.raises(InputError, match=f"lens.txt.*{cause}"):
        read_calibration(write_calibration(data))
