"""Finding and reading labelled sets: COCO, YOLO, CSV, or the PencilNet authors' layout."""

import json
import math
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from holeshot.connectors.cameras.calibration import CameraCalibration, read_calibration
from holeshot.connectors.cameras.media_reader import read_image
from holeshot.protocol import InputError
from holeshot.protocol.codec import parse_dataclass
from holeshot.protocol.units import require_finite, require_within
from holeshot.training.csv_reader import read_rows
from holeshot.training.gates import coco, yolo
from holeshot.training.gates.labels import (
    GateLabel,
    LabelledImage,
    find_image,
    make_box_label,
    make_corner_label,
)

# The splits of a YOLO data.yaml, in order of preference.
TRAINING_SPLITS = ("train",)
SCORING_SPLITS = ("test", "val", "train")
_CORNER_COLUMNS = ["x1", "y1", "x2", "y2", "x3", "y3", "x4", "y4"]


@dataclass(frozen=True, slots=True)
class LabelledSet:
    images: Sequence[LabelledImage]
    origin: str  # the generating command, or the size; never a path, as models store it


def read_set(
    path: Path,
    camera: str | None = None,
    size_m: float | None = None,
    splits: Sequence[str] = SCORING_SPLITS,
) -> LabelledSet:
    """Read a labels file or its directory, and count any unused labels on stderr.

    `camera` and `size_m` override the labels.
    """
    labels_path = _find_labels(path)
    origin = None
    skipped: Counter[str] = Counter()
    if labels_path.is_dir():
        images, skipped = yolo.read_yolo_directory(labels_path)
    elif labels_path.suffix.lower() in (".yaml", ".yml"):
        images, skipped = yolo.read_yolo(labels_path, splits)
    elif labels_path.suffix.lower() in (".csv", ".tsv"):
        images = _read_csv(labels_path)
    elif "images" in (data := _read_json(labels_path)):
        images, skipped = coco.read_coco(data, labels_path)
        origin = coco.get_origin(data)
    else:
        images = _read_authors_layout(data, labels_path)
    _require_distinct_images(images, labels_path)
    for name, count in skipped.items():
        _warn(labels_path, f"skipped {count} labels of the class {name!r}, which is not a gate")
    if origin and "model-labelled" in origin:
        _warn(labels_path, f"{origin}; correct the labels before you rely on them")
    images = _ignore_partial_labels(images, labels_path)
    if camera or size_m:
        calibration = read_calibration(camera) if camera else None
        images = [_override_metadata(image, calibration, size_m) for image in images]
    gate_count = sum(len(image.gates) for image in images)
    return LabelledSet(images, origin or f"{len(images)} photos with {gate_count} gates")


def read_pixels(image: LabelledImage) -> np.ndarray:
    pixels = read_image(image.path)
    height, width, _ = pixels.shape
    if image.size_px not in (None, (width, height)):
        raise InputError(
            f"{image.path} is {width}x{height}, but was labelled at "
            f"{'x'.join(map(str, image.size_px or ()))}; use the images that were labelled"
        )
    return pixels


def _warn(labels_path: Path, message: str) -> None:
    print(f"holeshot: {labels_path}: {message}", file=sys.stderr)


def _require_distinct_images(images: Sequence[LabelledImage], labels_path: Path) -> None:
    if not images:
        raise InputError(f"{labels_path} lists no images")
    [(path, count)] = Counter(image.path for image in images).most_common(1)
    if count > 1:
        raise InputError(f"{count} entries of {labels_path} resolve to the same image, {path}")


def _ignore_partial_labels(images: list[LabelledImage], labels_path: Path) -> list[LabelledImage]:
    """In a set that labels corners, ignore the gates that have only a box."""
    is_box = [gate.is_box for image in images for gate in image.gates]
    if all(is_box) or not any(is_box):
        return images
    _warn(labels_path, f"ignored {sum(is_box)} of {len(is_box)} gates, which lack four corners")
    return [replace(image, gates=tuple(map(_ignore_box, image.gates))) for image in images]


def _ignore_box(gate: GateLabel) -> GateLabel:
    return replace(gate, is_ignored=True) if gate.is_box else gate


def _override_metadata(
    image: LabelledImage, calibration: CameraCalibration | None, size_m: float | None
) -> LabelledImage:
    gates = tuple(replace(gate, size_m=size_m or gate.size_m) for gate in image.gates)
    if calibration:
        size_px = image.size_px or read_pixels(image).shape[1::-1]
        image = replace(image, camera=calibration.get_camera(*size_px))
    return replace(image, gates=gates)


def _find_labels(path: Path) -> Path:
    """Return the labels file, or a directory with YOLO's images/ and labels/."""
    if not path.exists():
        raise InputError(f"there is no data set {path}; `holeshot dataset gates` makes one")
    if not path.is_dir():
        return path
    for name in (coco.FILE_NAME, "data.yaml", "dataset.yaml"):
        if (path / name).is_file():
            return path / name
    if (path / "images").is_dir() and any(path.glob("labels/*.txt")):
        return path
    for pattern in ("[!.]*", "annotations/[!.]*", "*/_annotations.coco.json"):
        matches = sorted(f for f in path.glob(pattern) if f.suffix.lower() in (".json", ".csv"))
        if len(matches) == 1:
            return matches[0]
        if matches:
            listing = ", ".join(str(file.relative_to(path)) for file in matches[:5])
            raise InputError(f"{path} holds {listing}; give the path of one labels file")
    raise InputError(f"{path} holds no .json, .csv or data.yaml; give the path of the labels file")


def _read_json(labels_path: Path) -> dict[str, object]:
    try:
        data = json.loads(labels_path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{labels_path} is not JSON ({error}); export COCO or YOLO") from None
    if not isinstance(data, dict) or "annotations" not in data:
        raise InputError(f"{labels_path} has no annotations; docs/detectors.md shows the layouts")
    return data


def _read_csv(labels_path: Path) -> list[LabelledImage]:
    """Read rows of an image name and one gate's corners. An image without gates has empty cells."""
    gates_by_image: dict[str, list[GateLabel]] = {}
    for row in read_rows(labels_path, ["image", *_CORNER_COLUMNS]):
        gates = gates_by_image.setdefault(row.cells.get("image", ""), [])
        try:
            if values := row.parse_numbers([name for name in _CORNER_COLUMNS if name in row.cells]):
                gates.append(make_corner_label(np.asarray_chkfinite(values).reshape(4, 2)))
        except ValueError:
            raise InputError(f"{row}: give eight numbers, or none") from None
    return [
        LabelledImage(find_image(labels_path, name), tuple(gates))
        for name, gates in gates_by_image.items()
    ]


@dataclass(frozen=True, slots=True)
class _AuthorsGate:
    center_x: float
    center_y: float
    xmin: float
    ymin: float
    xmax: float
    ymax: float
    distance: float
    yaw_relative: float

    def __post_init__(self) -> None:
        box = self.xmin, self.ymin, self.xmax, self.ymax
        require_finite("a gate's centre and box", self.center_x, self.center_y, *box)
        require_within("distance", self.distance, 0.01, 1000)
        require_within("yaw_relative, in radians,", self.yaw_relative, -math.tau, math.tau)

    def to_label(self) -> GateLabel:
        return replace(
            make_box_label(self.xmin, self.ymin, self.xmax, self.ymax),
            centre_px=np.array([self.center_x, self.center_y]),
            distance_m=self.distance,
            yaw_rad=self.yaw_relative,
        )


@dataclass(frozen=True, slots=True)
class _AuthorsImage:
    image: str
    annotations: tuple[_AuthorsGate, ...] = ()


@dataclass(frozen=True, slots=True)
class _AuthorsSet:
    annotations: tuple[_AuthorsImage, ...]


def _read_authors_layout(data: object, path: Path) -> list[LabelledImage]:
    return [
        LabelledImage(
            find_image(path, entry.image), tuple(gate.to_label() for gate in entry.annotations)
        )
        for entry in parse_dataclass(_AuthorsSet, data, str(path)).annotations
    ]
