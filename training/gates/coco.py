"""COCO labels: the four corners of each gate's opening as keypoints or a polygon, in any order.

holeshot's own sets add each image's `source`, `camera` and `up`, and each gate's `centre`,
`distance_m`, `yaw_rad`, `size_m`, `aspect` and `round`.
"""

import json
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from holeshot.protocol import Camera, InputError
from holeshot.protocol.codec import parse_dataclass, to_builtins
from holeshot.protocol.units import Vector, require_within
from holeshot.training.gates.labels import (
    GateLabel,
    LabelledImage,
    Source,
    find_image,
    is_gate_class,
    make_box_label,
    make_corner_label,
    make_polygon_label,
)

FILE_NAME = "annotations.json"
VERSION = 1
_PIXEL_CENTRE = 0.5  # COCO counts from the edge of the first pixel
_CATEGORY = {
    "id": 1,
    "name": "gate",
    "keypoints": ["top_left", "top_right", "bottom_right", "bottom_left"],
    "skeleton": [[1, 2], [2, 3], [3, 4], [4, 1]],
}


@dataclass(frozen=True, slots=True)
class _Image:
    id: Any  # a number or a string
    file_name: str
    width: int | None = None
    height: int | None = None
    source: Source = "photo"
    camera: Camera | None = None
    up: Vector | None = None


@dataclass(frozen=True, slots=True)
class _Annotation:
    image_id: Any
    category_id: Any = 1
    keypoints: Any = None  # Roboflow writes some numbers as strings
    bbox: Any = None
    segmentation: Any = None
    iscrowd: Any = 0
    centre: tuple[float, float] | None = None
    distance_m: float = math.nan
    yaw_rad: float = math.nan
    size_m: float = 1.0
    aspect: float = 1.0
    round: bool = False

    def __post_init__(self) -> None:
        require_within("size_m", self.size_m, 0.05, 50)
        require_within("aspect", self.aspect, 0.05, 20)
        if self.distance_m <= 0:
            raise InputError("distance_m must be above 0")


@dataclass(frozen=True, slots=True)
class _Category:
    id: Any
    name: str = ""
    keypoints: tuple[str, ...] | None = None


@dataclass(frozen=True, slots=True)
class _Document:
    images: tuple[_Image, ...]
    annotations: tuple[_Annotation, ...]
    categories: tuple[_Category, ...] = ()
    info: Any = None


def read_coco(data: dict[str, Any], path: Path) -> tuple[list[LabelledImage], Counter[str]]:
    """Return the images of the document `data`, and the label count of each skipped category."""
    info = data.get("info")
    if isinstance(info, dict) and info.get("holeshot_format", VERSION) != VERSION:
        raise InputError(f"{path} is from a newer holeshot; upgrade to read it")
    document = parse_dataclass(_Document, data, str(path))
    gates: dict[str, list[GateLabel]] = {str(image.id): [] for image in document.images}
    if len(gates) < len(document.images):
        raise InputError(f"{path}: two images have the same id")
    other_categories = _find_other_categories(document.categories)
    skipped: Counter[str] = Counter()
    for index, annotation in enumerate(document.annotations):
        location = f"{path}: annotations[{index}]"
        if str(annotation.category_id) in other_categories:
            skipped[other_categories[str(annotation.category_id)]] += 1
        elif str(annotation.image_id) in gates:
            gates[str(annotation.image_id)].append(_parse_label(annotation, location))
        else:
            raise InputError(f"{location} has image_id {annotation.image_id}, which is not listed")
    images = [
        LabelledImage(
            find_image(path, image.file_name),
            tuple(gates[str(image.id)]),
            image.source,
            image.camera,
            (image.width, image.height) if image.width and image.height else None,
            image.up,
        )
        for image in document.images
    ]
    return images, skipped


def get_origin(data: dict[str, Any]) -> str | None:
    """Return the command that generated this set, if holeshot did."""
    match data.get("info"):
        case {"recipe": {"seed": int(seed), "halls": float(halls) | int(halls)}}:
            count = len(data["images"])
            return f"holeshot dataset gates DATA --images {count} --seed {seed} --halls {halls:g}"
        case {"model_labelled_by": str(label)}:
            return f"{len(data['images'])} recorded frames, model-labelled by {label}"
    return None


def write_coco(directory: Path, images: Sequence[LabelledImage], info: Mapping[str, Any]) -> None:
    entries = []
    annotations: list[dict[str, object]] = []
    for index, image in enumerate(images):
        width, height = image.size_px or (None, None)
        view = image.source, image.camera, image.up
        entries.append(_Image(index, image.path.name, width, height, *view))
        for gate in image.gates:
            ids = {"id": len(annotations) + 1, "image_id": index}
            annotations.append(ids | _serialise_label(gate))
    document = {
        "info": {"holeshot_format": VERSION, **info},
        "categories": [_CATEGORY],
        "images": entries,
        "annotations": annotations,
    }
    partial = directory / f"{FILE_NAME}.partial"
    partial.write_text(json.dumps(document, default=to_builtins), encoding="utf-8")
    partial.replace(directory / FILE_NAME)


def _find_other_categories(categories: Sequence[_Category]) -> dict[str, str]:
    """Return the names, by id, of the categories without four keypoints or a gate's name.

    If no category has either, all are taken as gates.
    """
    others = {
        str(category.id): category.name
        for category in categories
        if len(category.keypoints or ()) != 4 and not is_gate_class(category.name)
    }
    return others if len(others) < len(categories) else {}


def _parse_label(annotation: _Annotation, location: str) -> GateLabel:
    keypoints = _parse_numbers(annotation.keypoints, f"{location}.keypoints")
    if len(keypoints) not in (0, 12):
        raise InputError(
            f"{location} has {len(keypoints) / 3:g} keypoints; label the opening's four corners"
        )
    points = keypoints.reshape(-1, 3)
    box = _parse_numbers(annotation.bbox, f"{location}.bbox")
    polygons = annotation.segmentation if isinstance(annotation.segmentation, list) else []
    polygon = _parse_numbers(polygons[0] if len(polygons) == 1 else [], f"{location}.segmentation")
    if len(points) and points[:, 2].all():
        label = make_corner_label(points[:, :2] - _PIXEL_CENTRE)
    elif len(polygon) >= 6 and len(polygon) % 2 == 0 and not points[:, 2].any():
        label = make_polygon_label(polygon.reshape(-1, 2) - _PIXEL_CENTRE)
    elif len(box) == 4:
        start = box[:2] - _PIXEL_CENTRE
        label = make_box_label(*start, *(start + box[2:]))
    else:
        raise InputError(f"{location} has no four keypoints, polygon or bbox")
    if annotation.centre:
        label = replace(label, centre_px=np.subtract(annotation.centre, _PIXEL_CENTRE))
    return replace(
        label,
        distance_m=annotation.distance_m,
        yaw_rad=annotation.yaw_rad,
        size_m=annotation.size_m,
        is_ignored=annotation.iscrowd not in (0, "0", None),
        is_round=annotation.round,
        aspect=annotation.aspect,
    )


def _parse_numbers(values: Any, location: str) -> np.ndarray:
    try:
        return np.asarray_chkfinite(values or [], float).ravel()
    except ValueError, TypeError, OverflowError:
        raise InputError(f"{location}: each value must be a number, and finite") from None


def _serialise_label(gate: GateLabel) -> dict[str, object]:
    corners = (gate.corners_px + _PIXEL_CENTRE).round(2)
    size = np.ptp(corners, axis=0).round(2)
    entry = {
        "category_id": _CATEGORY["id"],
        "keypoints": [value for corner in corners.tolist() for value in (*corner, 2)],
        "num_keypoints": 4,
        "bbox": [*corners.min(axis=0), *size],
        "area": round(size.prod()),
        "iscrowd": int(gate.is_ignored),
    }
    if math.isnan(gate.distance_m):
        return entry
    return entry | {
        "centre": (gate.centre_px + _PIXEL_CENTRE).round(2),
        "distance_m": round(gate.distance_m, 4),
        "yaw_rad": round(gate.yaw_rad, 4),
        "size_m": round(gate.size_m, 4),
        "aspect": round(gate.aspect, 4),
        "round": gate.is_round,
    }
