"""The files of a control data set: JPEG images, and a labels.csv with one row for each."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import cv2
import numpy as np

from holeshot.protocol.messages import ControlKind
from holeshot.training.sticks.output_directory import write_atomically

LABELS_FILE = "labels.csv"
IMAGE_COLUMN = "image"
CONTROL_COLUMNS: dict[ControlKind, tuple[str, ...]] = {
    "sticks": ("throttle", "roll", "pitch", "yaw"),
    "rates": ("thrust", "roll_rate_radps", "pitch_rate_radps", "yaw_rate_radps"),
}
VIEW_COLUMNS = ("right_cm", "clockwise_deg")
# A distant cone is one coloured pixel, which chroma subsampling would remove.
_JPEG_OPTIONS = (
    *(cv2.IMWRITE_JPEG_QUALITY, 90),
    *(cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444),
)


def write_jpeg(path: Path, rgb: np.ndarray) -> None:
    bgr = cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR)
    path.write_bytes(cv2.imencode(".jpg", bgr, _JPEG_OPTIONS)[1].tobytes())


def format_control(values: Iterable[float]) -> list[str]:
    return [f"{value:.4f}" for value in values]


def write_labels(directory: Path, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write this after the images: its presence marks `directory` as complete."""
    lines = (",".join(map(str, row)) + "\n" for row in [(IMAGE_COLUMN, *columns), *rows])
    with write_atomically(directory / LABELS_FILE) as file:
        file.write("".join(lines).encode())
