"""Calibrations in the layouts that each tool writes."""

import json

import cv2
import numpy as np
import pytest
import yaml

from holeshot.connectors.cameras.calibration import read_calibration
from holeshot.protocol import Camera, InputError

MATRIX = np.array([[300.0, 0, 321], [0, 302, 238], [0, 0, 1]])
RADTAN = (-0.25, 0.07, 1e-4, -2e-4, -0.01)
FISHEYE = (0.02, -0.01, 0.004, -1e-5)
INTRINSICS = {"fx": 300, "fy": 302, "cx": 321, "cy": 238}
RADTAN_BY_NAME = dict(zip(("k1", "k2", "p1", "p2", "k3"), RADTAN, strict=True))
FISHEYE_BY_NAME = dict(zip(("k1", "k2", "k3", "k4"), FISHEYE, strict=True))


def read_camera(path, text=None, size=(640, 480)):
    if text is not None:
        path.write_text(text)
    return read_calibration(path).get_camera(*size)


def assert_lens(camera, lens, distortion):
    assert (camera.fx, camera.fy, camera.cx, camera.cy, camera.lens) == (300, 302, 321, 238, lens)
    assert np.trim_zeros(camera.distortion, "b") == pytest.approx(distortion)


def format_orb_slam(prefix, model, parameters):
    lines = [f"{prefix}.{key}: {value}" for key, value in (INTRINSICS | parameters).items()]
    header = ["%YAML:1.0", f'Camera.type: "{model}"', "Camera.width: 640", "Camera.height: 480"]
    return "\n".join([*header, *lines, "Viewer.PointSize:2", ""])


def format_vins(model, **tables):
    table = {"model_type": model, "image_width": 640, "image_height": 480, **tables}
    return "%YAML:1.0\n---\n" + yaml.safe_dump(table)


def format_basalt(model):
    camera = {"camera_type": model, "intrinsics": INTRINSICS | FISHEYE_BY_NAME}
    return json.dumps({"value0": {"intrinsics": [camera], "resolution": [[640, 480]]}})


def format_gyroflow(**changes):
    parameters = {"camera_matrix": MATRIX.tolist(), "distortion_coeffs": FISHEYE}
    table = {"calib_dimension": {"w": 640, "h": 480}, "fisheye_params": parameters}
    return json.dumps(table | changes)


VINS_FISHEYE = {"mu": 300, "mv": 302, "u0": 321, "v0": 238}
VINS_FISHEYE |= dict(zip(("k2", "k3", "k4", "k5"), FISHEYE, strict=True))
ROS_INI = """# oST version 5.0 parameters\r\n[image]\r\n\r\nwidth\r\n640\r\n\r\nheight\r\n480
[narrow_stereo]\ncamera matrix\n300 0 321\n0 302 238\n0 0 1\n
distortion\n-0.25 0.07 0.0001 -0.0002 -0.01\n\nprojection\n1 0 1 0\n0 1 1 0\n0 0 1 0\n"""


@pytest.mark.parametrize(
    ("text", "lens"),
    [
        (format_orb_slam("Camera", "PinHole", RADTAN_BY_NAME), "pinhole"),
        (format_orb_slam("Camera1", "KannalaBrandt8", FISHEYE_BY_NAME), "fisheye"),
        (
            format_vins(
                "PINHOLE", projection_parameters=INTRINSICS, distortion_parameters=RADTAN_BY_NAME
            ),
            "pinhole",
        ),
        (format_vins("KANNALA_BRANDT", projection_parameters=VINS_FISHEYE), "fisheye"),
        (format_basalt("kb4"), "fisheye"),
        (ROS_INI, "pinhole"),
        (yaml.dump({"K": MATRIX.tolist(), "D": [list(RADTAN)], "DIM": (640, 480)}), "pinhole"),
        (format_gyroflow(asymmetrical=True), "fisheye"),
    ],
    ids=["orb2", "orb3", "vins", "vins fisheye", "basalt", "ost", "python tuple", "gyroflow"],
)
def test_tool_layout_gives_its_lens(tmp_path, text, lens):
    camera = read_camera(tmp_path / "lens.txt", text)
    assert_lens(camera, lens, RADTAN if lens == "pinhole" else FISHEYE)


@pytest.mark.parametrize(
    ("text", "model"), [(format_basalt("ds"), "ds"), (format_vins("MEI"), "MEI")], ids=["ds", "MEI"]
)
def test_unsupported_lens_model_is_named(tmp_path, text, model):
    with pytest.raises(InputError, match=f"lens model {model} is not supported"):
        read_camera(tmp_path / "lens.txt", text)


@pytest.mark.parametrize("suffix", ["xml", "yaml", "json"])
def test_opencv_storage_with_comment_and_camera_resolution_is_scaled(tmp_path, suffix):
    path = tmp_path / f"lens.{suffix}"
    storage = cv2.FileStorage(str(path), cv2.FILE_STORAGE_WRITE)
    storage.startWriteStruct("cameraResolution", cv2.FILE_NODE_SEQ | cv2.FILE_NODE_FLOW)
    storage.write("", 640)
    storage.write("", 480)
    storage.endWriteStruct()
    storage.writeComment("flags: +fix_k4")
    storage.write("cameraMatrix", MATRIX)
    storage.write("dist_coeffs", np.array([RADTAN]))
    storage.release()
    assert read_camera(path, size=(720, 540)).fx == pytest.approx(337.5)
    path.write_text(path.read_text()[:-40] + "]]<")
    with pytest.raises(InputError, match="OpenCV cannot parse"):
        read_camera(path)


def test_numpy_archive_is_read_without_unpickling(tmp_path):
    views = np.array([None], object)
    np.savez(tmp_path / "lens.npz", mtx=MATRIX, dist=[RADTAN], rvecs=views, corners=np.ones(9999))
    assert_lens(read_camera(tmp_path / "lens.npz"), "pinhole", RADTAN)
    with pytest.raises(InputError, match="pickle"):
        read_camera(tmp_path / "lens.pkl", "")


def test_gyroflow_uses_image_centre_and_crop(tmp_path):
    camera = read_camera(tmp_path / "lens.json", format_gyroflow(crop=0.5))
    assert (camera.fx, camera.cx, camera.cy) == (600, 320, 240)


def test_airsim_camera_inherits_defaults_and_two_cameras_are_ambiguous(tmp_path):
    cameras = {"front": {"CaptureSettings": [{"ImageType": 2}, {"FOV_Degrees": 110}]}}
    settings = {
        "SettingsVersion": 1.2,
        "CameraDefaults": {"CaptureSettings": [{"ImageType": 0, "Width": 640, "Height": 480}]},
        "Vehicles": {"drone": {"Cameras": cameras}},
    }
    path = tmp_path / "settings.json"
    assert read_camera(path, json.dumps(settings)) == Camera.from_fov(640, 480, 110)
    cameras["down"] = {}
    with pytest.raises(InputError, match="cameras differ"):
        read_camera(path, json.dumps(settings))


def test_calibration_of_stored_size_fits_resampled_frames(tmp_path):
    matrix = [[337.5, 0, 359.5], [0, 300, 239.5], [0, 0, 1]]
    for size in {"resolution": [720, 480]}, {}:
        (tmp_path / "lens.json").write_text(json.dumps({"K": matrix, "D": [0] * 5, **size}))
        camera = read_calibration(tmp_path / "lens.json").get_camera(640, 480, (720, 480))
        assert (camera.fx, camera.fy, camera.cx) == pytest.approx((300, 300, 319.5))
