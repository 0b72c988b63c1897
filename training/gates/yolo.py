"""YOLO labels: a text file per image, with normalised keypoints, polygons or boxes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from holeshot.connectors.cameras.media_reader import list_images, read_image
from holeshot.protocol import InputError
from holeshot.simulators.config_files import read_config_file
from holeshot.training.gates.labels import (
    GateLabel,
    LabelledImage,
    is_gate_class,
    make_box_label,
    make_corner_label,
    make_polygon_label,
)

_MAX_COORDINATE = 3.0  # in image sides; a larger value is in pixels


def read_yolo(path: Path, splits: Sequence[str]) -> tuple[list[LabelledImage], Counter[str]]:
    """Return the images of the first of `splits` that data.yaml has, and skipped label counts."""
    config = _read_config(path)
    split = next((name for name in splits if config.get(name)), None)
    if split is None:
        raise InputError(f"{path} has none of the keys {', '.join(splits)} of a YOLO data.yaml")
    entries = config[split] if isinstance(config[split], list) else [config[split]]
    roots = [path.parent / str(config.get("path") or "."), path.parent]
    image_paths = [each for entry in entries for each in _list_split(path, roots, str(entry))]
    return _read_images(image_paths, config)


def read_yolo_directory(directory: Path) -> tuple[list[LabelledImage], Counter[str]]:
    """Read one split's images/ and labels/, with the class names of a data.yaml above it."""
    config_path = directory.resolve().parent / "data.yaml"
    config = _read_config(config_path) if config_path.is_file() else {}
    return _read_images(list_images(directory / "images"), config)


def _read_config(path: Path) -> dict[str, Any]:
    try:
        config = read_config_file(path, yaml.safe_load, "YAML")
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if not isinstance(config, dict) or not isinstance(config.get("names") or [], list | dict):
        raise InputError(f"{path} is not a YOLO data.yaml with `train` and a list of `names`")
    return config


def _list_split(config_path: Path, roots: Sequence[Path], entry: str) -> Sequence[Path]:
    # Roboflow writes ../train/images for a directory that is beside data.yaml.
    names = entry.replace("\\", "/").removeprefix("../"), entry
    path = next((root / name for name in names for root in roots if (root / name).exists()), None)
    if path is None:
        raise InputError(f"{config_path} names {entry}, which is not in {config_path.parent}")
    if path.is_dir():
        return list_images(path)
    # CVAT prefixes each line with data/.
    paths = [path.parent / line for line in _read_lines(path) if line]
    return [
        each if each.exists() else path.parent.joinpath(*each.parts[len(path.parent.parts) + 1 :])
        for each in paths
    ]


def _read_lines(path: Path) -> list[str]:
    try:
        return [line.strip() for line in path.read_text(encoding="utf-8-sig").splitlines()]
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text: {error}") from None


def _read_images(
    image_paths: Sequence[Path], config: Mapping[str, Any]
) -> tuple[list[LabelledImage], Counter[str]]:
    names = config.get("names") or []
    names = names if isinstance(names, dict) else dict(enumerate(names))
    others = {str(key): str(name) for key, name in names.items() if not is_gate_class(str(name))}
    others = others if len(others) < len(names) else {}
    images = []
    skipped: Counter[str] = Counter()
    label_paths = [_get_label_path(path) for path in image_paths]
    if label_paths and not any(path.is_file() for path in label_paths):
        raise InputError(f"no image has a label file; expected {label_paths[0]}")
    for image_path, label_path in zip(image_paths, label_paths, strict=True):
        height, width, _ = read_image(image_path).shape
        gates = []
        # An image without a label file has no objects.
        for number, line in enumerate(_read_lines(label_path) if label_path.is_file() else [], 1):
            class_id, *values = line.split() or [""]
            if class_id in others:
                skipped[others[class_id]] += 1
            elif class_id:
                gates.append(_parse_label(values, (width, height), f"{label_path}, line {number}"))
        images.append(LabelledImage(image_path, tuple(gates), size_px=(width, height)))
    return images, skipped


def _get_label_path(image_path: Path) -> Path:
    """Replace the last directory named images by labels."""
    for parent in image_path.parents:
        if parent.name == "images":
            return (parent.with_name("labels") / image_path.relative_to(parent)).with_suffix(".txt")
    return image_path.with_suffix(".txt")


def _parse_label(fields: Sequence[str], size_px: tuple[int, int], location: str) -> GateLabel:
    try:
        values = np.asarray_chkfinite(fields, float)
    except ValueError:
        raise InputError(f"{location}: each value must be a number, and finite") from None
    if np.abs(values[:4]).max(initial=0) > _MAX_COORDINATE:
        raise InputError(f"{location}: coordinates must be fractions of the image, not pixels")
    if len(values) in (8, 10):
        return make_polygon_label(values.reshape(-1, 2) * size_px - 0.5)
    if len(values) not in (4, 12, 16):
        raise InputError(
            f"{location} has {len(values)} values after the class; expected a box and four "
            "keypoints (12 or 16), a polygon of four corners (8) or a box (4)"
        )
    points = values[4:].reshape(4, (len(values) - 4) // 4)
    if points.size and points[:, :2].any(axis=1).all() and points[:, 2:].all():
        return make_corner_label(points[:, :2] * size_px - 0.5)
    centre, size = values[:4].reshape(2, 2) * size_px
    return make_box_label(*(centre - size / 2 - 0.5), *(centre + size / 2 - 0.5))
