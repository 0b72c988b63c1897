import json
import math

import cv2
import numpy as np
import pytest

from holeshot.policies.gates.detectors import Detection, locate
from holeshot.protocol import InputError
from holeshot.training.gates.datasets import TRAINING_SPLITS, read_pixels, read_set
from holeshot.training.gates.generate import generate_dataset

CORNERS = [[10, 10], [30, 12], [31, 28], [9, 30]]
SHUFFLED = [30.5, 12.5, 2, 9.5, 30.5, 2, 10.5, 10.5, 1, 31.5, 28.5, 2]


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "images").mkdir()
    for name in "a.png", "b.png":
        cv2.imwrite(tmp_path / "images" / name, np.zeros((40, 60, 3), np.uint8))
    return tmp_path


def write_coco_labels(directory, *annotations, **changes):
    document = {
        "images": [
            {"id": 7, "file_name": "a.png", "width": 60, "height": 40},
            {"id": 8, "file_name": "upload\\b.png"},
        ],
        "categories": [{"id": 1, "name": "Gate"}, {"id": 2, "name": "person"}],
        "annotations": [{"image_id": 7, "category_id": 1} | each for each in annotations],
    }
    (directory / "labels.json").write_text(json.dumps(document | changes), encoding="utf-8-sig")
    return directory


def test_simulated_labels_match_pose_and_pixels(tmp_path):
    generate_dataset(tmp_path, 32, seed=5, halls=0.5)
    images = read_set(tmp_path).images
    assert {image.source for image in images} == {"hall", "anywhere"}
    on_frames = []
    for image in images:
        pixels = read_pixels(image).astype(int)
        for gate in (gate for gate in image.gates if not gate.is_ignored):
            exact = Detection(1.0, gate.corners_px, np.full(4, 0.05), np.ones(4, bool))
            pose = locate(
                exact, image.camera, gate.size_m / math.sqrt(gate.aspect), aspect=gate.aspect
            )
            assert pose.distance_m == pytest.approx(gate.distance_m, rel=0.01)
            x, y = np.rint(gate.centre_px + 1.15 * (gate.corners_px[0] - gate.centre_px)).astype(
                int
            )
            if (
                image.source == "hall"
                and not gate.is_round
                and gate.side_px > 20
                and 0 <= x < 320
                and 0 <= y < 240
            ):
                on_frames.append(pixels[y, x, 0] - pixels[y, x, 2] > 120)
    assert len(on_frames) > 5 and np.mean(on_frames) > 0.8


def test_extended_set_equals_fresh_set(tmp_path):
    generate_dataset(tmp_path / "a", 20, seed=5, halls=1)
    generate_dataset(tmp_path / "b", 18, seed=5, halls=1)
    generate_dataset(tmp_path / "b", 20, seed=5, halls=1)
    assert (tmp_path / "a/images/000019.jpg").read_bytes() == (
        tmp_path / "b/images/000019.jpg"
    ).read_bytes()
    a, b = (read_set(tmp_path / name) for name in "ab")
    assert a.origin == b.origin == "holeshot dataset gates DATA --images 20 --seed 5 --halls 1"
    assert [len(image.gates) for image in a.images] == [len(image.gates) for image in b.images]
    for occupied in tmp_path / "a", tmp_path:
        with pytest.raises(InputError, match="choose an empty directory"):
            generate_dataset(occupied, 20, seed=6, halls=1)


def test_coco_reads_unordered_and_partial_keypoints(directory, capsys):
    half = {"keypoints": [5, 5, 2] + [0] * 9, "bbox": [5, 5, 10, 10]}
    person = {"category_id": 2, "keypoints": [1] * 51}
    first, second = read_set(
        write_coco_labels(directory, {"keypoints": SHUFFLED}, half, person)
    ).images
    assert first.gates[0].corners_px.tolist() == CORNERS
    assert [gate.is_ignored for gate in first.gates] == [False, True]
    assert (second.path.name, second.gates) == ("b.png", ())
    warnings = capsys.readouterr().err
    assert "skipped 1 labels of the class 'person'" in warnings
    assert "ignored 1 of 2 gates" in warnings


@pytest.mark.parametrize(
    ("annotation", "categories"),
    [
        ({"segmentation": [[30.5, 12.5, 9.5, 30.5, 10.5, 10.5, 31.5, 28.5, 30.5, 12.5]]}, []),
        ({"keypoints": list(map(str, SHUFFLED)), "bbox": [9, 10, "22.00", "20.00"]}, []),
        ({"keypoints": SHUFFLED, "image_id": "7", "segmentation": None}, []),
        (
            {"keypoints": SHUFFLED},
            [{"id": 1, "name": "arch", "keypoints": list("abcd")}, {"id": 2, "name": "start_gate"}],
        ),
    ],
    ids=["polygon", "numbers as text", "id as text", "second gate class"],
)
def test_coco_variants_give_same_corners(directory, annotation, categories):
    [gate] = (
        read_set(write_coco_labels(directory, annotation, categories=categories)).images[0].gates
    )
    assert gate.corners_px.tolist() == CORNERS and not gate.is_ignored


def test_set_of_boxes_is_scored(directory):
    [gate] = read_set(write_coco_labels(directory, {"bbox": [5, 5, 10, 10]})).images[0].gates
    assert gate.is_box and not gate.is_ignored


@pytest.mark.parametrize("image_directory", ["images/Test", "Test"])
def test_coco_subset_uses_its_own_images(tmp_path, image_directory):
    for name in image_directory, "images/default", "annotations":
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "a.png").touch()
    (tmp_path / "annotations/a.png").unlink()
    document = {"images": [{"id": 1, "file_name": "a.png"}], "annotations": []}
    (tmp_path / "annotations/person_keypoints_Test.json").write_text(json.dumps(document))
    assert read_set(tmp_path).images[0].path.samefile(tmp_path / image_directory / "a.png")
    (tmp_path / image_directory / "a.png").unlink()
    with pytest.raises(InputError, match=r"lists a\.png"):
        read_set(tmp_path)


@pytest.mark.parametrize("line_format", ["keypoints with visibility", "keypoints", "polygon"])
def test_reads_yolo_splits(tmp_path, capsys, line_format):
    points = (np.array(CORNERS) + 0.5) / (60, 40)
    if line_format == "keypoints with visibility":
        points = np.column_stack([points, np.full(4, 2)])
    box = [] if line_format == "polygon" else [0.3, 0.5, 0.4, 0.5]
    line = " ".join(map(str, [1, *box, *points.ravel()]))
    for split, text in ("train", ""), ("valid", f"\ufeff{line}\r\n\r\n0 0.5 0.5 0.1 0.1"):
        for kind in "images", "labels":
            (tmp_path / split / kind).mkdir(parents=True)
        cv2.imwrite(tmp_path / split / "images/a.png", np.zeros((40, 60, 3), np.uint8))
        (tmp_path / split / "labels/a.txt").write_bytes(text.encode())
    config = "train: ../train/images\nval: ../valid/images\nnames: [flag, gate]"
    (tmp_path / "data.yaml").write_text(config)
    for path in tmp_path, tmp_path / "valid":
        [gate] = read_set(path).images[0].gates
        assert gate.corners_px == pytest.approx(np.array(CORNERS))
        assert "skipped 1 labels of the class 'flag'" in capsys.readouterr().err
    assert read_set(tmp_path, splits=TRAINING_SPLITS).images[0].gates == ()
    (tmp_path / "valid/labels/a.txt").write_text("1 20 20 22 20")
    with pytest.raises(InputError, match="line 1: coordinates must be fractions"):
        read_set(tmp_path)


def test_reads_pencilnet_authors_layout(directory):
    gate = {"center_x": 20, "center_y": 21, "xmin": 10, "ymin": 11, "xmax": 30, "ymax": 31}
    gate |= {"distance": 3.5, "yaw_relative": -0.2, "class_id": 1}
    entries = [{"image": "a.png", "annotations": [gate]}, {"image": "b.png", "annotations": []}]
    (directory / "annotations.json").write_text(json.dumps({"annotations": entries}))
    first, second = read_set(directory, "90", 1.4).images
    (label,) = first.gates
    assert (*label.centre_px, label.distance_m, label.yaw_rad, label.size_m) == (
        20,
        21,
        3.5,
        -0.2,
        1.4,
    )
    assert first.camera.fx == pytest.approx(30) and not second.gates


def test_reads_spreadsheet_csv(directory):
    rows = "Image,X1,Y1,X2,Y2,X3,Y3,X4,Y4\r\n\r\n"
    rows += "a.png,9,30,31,28,30,12,10,10\r\nb.png,,,,,,,,\r\n,,\r\n"
    (directory / "labels.csv").write_bytes(rows.encode("utf-8-sig"))
    first, second = read_set(directory).images
    assert first.gates[0].corners_px.tolist() == CORNERS
    assert math.isnan(first.gates[0].distance_m) and not second.gates


@pytest.mark.parametrize(
    ("annotation", "changes", "cause"),
    [
        ({"keypoints": [1] * 24}, {}, r"annotations\[0\] has 8 keypoints"),
        ({"keypoints": SHUFFLED, "image_id": 9}, {}, "not listed"),
        ({"keypoints": ["a"] * 12}, {}, "must be a number"),
        ({"keypoints": SHUFFLED}, {"images": [{"id": 7, "file_name": "c.png"}]}, "lists c.png"),
        ({"keypoints": SHUFFLED}, {"info": {"holeshot_format": 2}}, "newer holeshot"),
    ],
)
def test_invalid_labels_raise_with_cause(directory, annotation, changes, cause):
    with pytest.raises(InputError, match=cause):
        read_set(write_coco_labels(directory, annotation, **changes))


def test_resized_image_raises(directory):
    image = read_set(write_coco_labels(directory, {"keypoints": SHUFFLED})).images[0]
    cv2.imwrite(image.path, np.zeros((20, 30, 3), np.uint8))
    with pytest.raises(InputError, match="labelled at 60x40"):
        read_pixels(image)
