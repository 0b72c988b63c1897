import json
import math

import cv2
import numpy as np
import pytest
import yaml
from typer.testing import CliRunner

from holeshot.cli.commands.detect import app
from holeshot.connectors.cameras.media_reader import MediaReader, read_image
from holeshot.protocol import Camera, InputError
from tests.support.gate_views import make_gate_ahead, project_corners, render_gate

CAMERA = Camera(640, 480, 290, 292, 324, 236, "fisheye", (0.03, -0.01, 0.002, 0.0))
GATE = make_gate_ahead(3.0, -30, 1.5)


def run_detect(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def parse_json_lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    directory = tmp_path_factory.mktemp("photos")
    image = render_gate(CAMERA, GATE)[..., ::-1]
    cv2.imwrite(directory / "1.png", image)
    cv2.imwrite(directory / "2.png", cv2.resize(image, (320, 240), interpolation=cv2.INTER_AREA))
    lens = {"intrinsics": [290, 292, 324, 236], "resolution": [640, 480]}
    lens |= {"distortion_model": "equidistant", "distortion_coeffs": list(CAMERA.distortion)}
    (directory / "lens.yaml").write_text(yaml.safe_dump({"cam0": lens}))
    return directory


def test_calibration_scales_to_frame_size(photos):
    result = run_detect(photos, "--camera", photos / "lens.yaml", "--gate-size", 1.5, "--json")
    large, small = parse_json_lines(result)
    assert result.exit_code == 0
    assert (large["image"], large["width"], large["height"]) == (str(photos / "1.png"), 640, 480)
    gate = large["gates"][0]
    assert np.array(gate["corners"]) == pytest.approx(project_corners(CAMERA, GATE), abs=4)
    assert gate["distance_m"] == pytest.approx(3.0, rel=0.03)
    assert gate["yaw_rad"] == pytest.approx(math.radians(-30), abs=0.08)
    assert small["gates"][0]["distance_m"] == pytest.approx(gate["distance_m"], rel=0.01)


def test_unreadable_file_is_skipped(photos, tmp_path):
    (tmp_path / "a.jpg").write_bytes(b"not a photo")
    (tmp_path / "b.png").write_bytes((photos / "2.png").read_bytes())
    result = run_detect(tmp_path)
    assert result.exit_code == 1
    assert "a.jpg" in result.stderr
    assert result.stdout.startswith("b.png: ") and "% at (" in result.stdout


def test_output_has_overlays_in_images_and_video(photos, tmp_path):
    assert run_detect(photos, "-o", tmp_path / "drawn").exit_code == 0
    x, y = np.rint(project_corners(CAMERA, GATE)[2]).astype(int)
    corner = read_image(tmp_path / "drawn" / "1.png")[y - 4 : y + 5, x - 4 : x + 5].astype(int)
    assert (corner[..., 1] - corner[..., 0]).max() > 100
    run_detect(photos, "-o", tmp_path / "drawn.mp4")
    assert MediaReader(tmp_path / "drawn.mp4").frame_count == 2
    frames = parse_json_lines(run_detect(tmp_path / "drawn.mp4", "--json"))
    assert [(line["frame"], bool(line["gates"])) for line in frames] == [(0, True), (1, True)]


def test_mismatched_aspect_ratio_raises(photos, tmp_path):
    cv2.imwrite(tmp_path / "wide.png", cv2.imread(photos / "1.png")[60:-60])
    with pytest.raises(InputError, match="640x480 but the frame is 640x360"):
        run_detect(tmp_path / "wide.png", "--camera", photos / "lens.yaml")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--detector", "corner"], "use corners, pencilnet"),
        (["--camera", "absent.yaml"], "absent.yaml: there is no such file"),
        (["--gate-size", 2], "needs --camera"),
    ],
)
def test_invalid_options_raise_with_advice(photos, arguments, cause):
    with pytest.raises(InputError, match=cause):
        run_detect(photos, *arguments)
