"""Exports a recording as a directory of lossless images, with a table of their frames."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import quote

import cv2
import numpy as np

from holeshot.bridge.recording.csv_export import write_csv
from holeshot.bridge.recording.reader import Recording, Step


def write_frames(recording: Recording, steps: Iterable[Step], directory: Path) -> None:
    """Write FRAME.png for each frame that has pixels, and frames.csv for all frames."""
    directory.mkdir(0o700, exist_ok=True)
    write_csv(recording, _write_images(recording, steps, directory), directory / "frames.csv")


def _write_images(recording: Recording, steps: Iterable[Step], directory: Path) -> Iterator[Step]:
    for step in steps:
        if frame := recording.frame(step):
            stem = f"{frame.id:06}"
            _write_png(directory / f"{stem}.png", frame.image)
            for name, image in frame.images.items():
                _write_png(_prepare_path(directory, "camera_", name, f"{stem}.png"), image)
            if frame.depth_m is not None:
                np.save(_prepare_path(directory, "depth_m", "", f"{stem}.npy"), frame.depth_m)
            for name, array in frame.extras.items():
                np.save(_prepare_path(directory, "extra_", name, f"{stem}.npy"), array)
        yield step


def _prepare_path(directory: Path, prefix: str, array_name: str, file_name: str) -> Path:
    """Create the array's subdirectory. Its name comes from the client, so it is escaped."""
    subdirectory = directory / (prefix + quote(array_name, safe=""))
    subdirectory.mkdir(exist_ok=True)
    return subdirectory / file_name


def _write_png(path: Path, rgb: np.ndarray) -> None:
    path.write_bytes(cv2.imencode(".png", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR))[1].tobytes())
