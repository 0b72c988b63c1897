"""Labelled images, independent of their file format."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from holeshot.protocol import Camera, InputError
from holeshot.protocol.units import Vector

# Simulated images are stored without noise. "hall" is the built-in simulator's environment.
Source = Literal["photo", "hall", "anywhere"]

_GATE_CLASS_TOKENS = ("gate", "hoop", "ring", "loop")
_COCO_FILE_PREFIXES = ("person_keypoints_", "keypoints_", "instances_")


@dataclass(frozen=True, slots=True)
class GateLabel:
    corners_px: np.ndarray  # (4, 2) of the opening, clockwise in the image
    centre_px: np.ndarray
    distance_m: float = math.nan
    yaw_rad: float = math.nan  # of its normal, left of the camera's heading
    size_m: float = 1.0  # the geometric mean of the opening's width and height
    is_ignored: bool = False  # occluded, edge-on, tiny or partly labelled: not a hit or a miss
    is_box: bool = False  # the corners are those of a bounding box
    is_round: bool = False  # the corners are those of a square around the opening, in its plane
    aspect: float = 1.0  # height over width

    @property
    def side_px(self) -> float:
        return float(np.linalg.norm(self.corners_px - self.corners_px[[1, 2, 3, 0]], axis=1).mean())


@dataclass(frozen=True, slots=True)
class LabelledImage:
    path: Path
    gates: tuple[GateLabel, ...]
    source: Source = "photo"
    camera: Camera | None = None
    size_px: tuple[int, int] | None = None  # width and height, as the labels give them
    up: Vector | None = None  # the world's z axis in camera axes


def make_corner_label(corners_px: np.ndarray) -> GateLabel:
    """Return the label of four corners (4, 2) in any order."""
    centre = corners_px.mean(axis=0)
    x, y = (corners_px - centre).T
    return GateLabel(corners_px[np.argsort(np.arctan2(y, x))], centre)


def make_box_label(left: float, top: float, right: float, bottom: float) -> GateLabel:
    corners = np.array([[left, top], [right, top], [right, bottom], [left, bottom]], float)
    return GateLabel(corners, corners.mean(axis=0), is_box=True)


def make_polygon_label(points_px: np.ndarray) -> GateLabel:
    """Return the corners of a quadrilateral (n, 2), or the bounding box of any other polygon."""
    distinct = np.unique(points_px, axis=0)  # a closed polygon repeats its first point
    if len(distinct) == 4:
        return make_corner_label(distinct)
    return make_box_label(*distinct.min(axis=0), *distinct.max(axis=0))


def is_gate_class(name: str) -> bool:
    tokens = name.lower().replace("-", " ").replace("_", " ").split()
    return "gate" in name.lower() or any(
        token.rstrip("s") in _GATE_CLASS_TOKENS for token in tokens
    )


def find_image(labels_path: Path, name: str) -> Path:
    """Return the image that `labels_path` lists as `name`, in any labelling tool's layout."""
    directory = labels_path.parent
    subset = labels_path.stem
    for prefix in _COCO_FILE_PREFIXES:
        subset = subset.removeprefix(prefix)
    # CVAT and COCO keep each subset's images apart, and names repeat between subsets.
    roots = [f"../images/{subset}", f"../{subset}", f"images/{subset}", subset]
    roots = [root for root in roots if (directory / root).is_dir() and root != "../annotations"]
    roots += ["images", ".", "../images", ".."] + ["../images/default"] * (not roots)
    name = name.replace("\\", "/")
    for relative_path in (name, name.rpartition("/")[2]):
        for root in roots:
            if (path := directory / root / relative_path).is_file():
                return path
    raise InputError(
        f"{labels_path} lists {name}, which is neither beside it nor in {directory / roots[0]}"
    )
