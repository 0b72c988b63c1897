"""Reads a data set of images and controls. Unreadable samples are skipped and counted."""

import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import psutil

from holeshot.connectors.cameras.media_reader import read_image
from holeshot.policies.resize import resize_image
from holeshot.protocol import Control, InputError
from holeshot.protocol.messages import ControlKind
from holeshot.training.csv_reader import Row, read_rows
from holeshot.training.progress import report_progress
from holeshot.training.sticks.augmentation import ViewOffset
from holeshot.training.sticks.labels import CONTROL_COLUMNS, IMAGE_COLUMN, LABELS_FILE, VIEW_COLUMNS
from holeshot.training.sticks.output_directory import RECIPE_FILE, read_recipe

BATCH_SIZE = 64
_CACHE_FRACTION = 0.5  # of available memory; further images are decoded for each batch


@dataclass(frozen=True, slots=True)
class Sample:
    path: Path
    values: tuple[float, ...]  # of the control
    view: ViewOffset
    pixels: np.ndarray | None = None


@dataclass(frozen=True)
class StickDataset:
    samples: list[Sample]
    size_px: tuple[int, int]
    kind: ControlKind = "sticks"
    skipped_count: int = 0

    def select_views(self, views: Collection[ViewOffset]) -> StickDataset:
        return replace(self, samples=[sample for sample in self.samples if sample.view in views])

    def sample_batch(
        self, rng: np.random.Generator, batch_size: int = BATCH_SIZE
    ) -> tuple[np.ndarray, np.ndarray]:
        indices = rng.integers(len(self.samples), size=batch_size)
        return self.stack_samples([self.samples[index] for index in indices])

    def stack_samples(self, samples: Sequence[Sample]) -> tuple[np.ndarray, np.ndarray]:
        """Return the images as uint8 (n, height, width, 3), and the labels as float32 (n, 4)."""
        images = [
            _read_pixels(sample.path, self.size_px) if sample.pixels is None else sample.pixels
            for sample in samples
        ]
        return np.stack(images), np.array([sample.values for sample in samples], np.float32)


def read_dataset(directory: Path, size_px: tuple[int, int] | None = None) -> StickDataset:
    """Read every labels.csv in `directory` and in its immediate subdirectories.

    Images are stretched to `size_px`, or else to the size of the first.
    """
    if (directory / RECIPE_FILE).exists():
        read_recipe(directory)
    candidates = (*directory.glob("*"), *directory.glob("*/*"))
    files = sorted(file for file in candidates if file.name.lower() == LABELS_FILE)
    if not files:
        raise InputError(
            f"{directory} holds no {LABELS_FILE}; `holeshot dataset sticks` or "
            "`holeshot dataset recordings` makes a data set"
        )
    tables = {file: _read_labels(file) for file in files}
    file_by_kind = {kind: file for file, (kind, _) in tables.items()}
    if len(file_by_kind) > 1:
        raise InputError(
            f"{file_by_kind['sticks']} holds sticks and {file_by_kind['rates']} holds rates; "
            "a network learns one kind, so move one of them"
        )
    [kind] = file_by_kind
    rows = [row for _, file_rows in tables.values() for row in file_rows]
    samples: list[Sample] = []
    problems = []
    cache_bytes = _CACHE_FRACTION * psutil.virtual_memory().available
    with report_progress("reading", len(rows)) as advance:
        for row in rows:
            advance()
            try:
                sample = _parse_row(row, kind)
                pixels = _read_pixels(sample.path, size_px)
            except ValueError as error:
                problems.append(f"{row}: {error}")
                continue
            size_px = pixels.shape[1::-1]
            is_cached = len(samples) * pixels.nbytes < cache_bytes
            samples.append(replace(sample, pixels=pixels) if is_cached else sample)
    if size_px is None or not samples:
        raise InputError(
            f"{directory} has no sample that can be read" + "".join(f"; {p}" for p in problems[:1])
        )
    if problems:
        print(
            f"skipped {len(problems)} of {len(rows)} samples; the first is {problems[0]}",
            file=sys.stderr,
        )
    return StickDataset(samples, size_px, kind, len(problems))


def _read_labels(file: Path) -> tuple[ControlKind, list[Row]]:
    errors = []
    for kind, columns in CONTROL_COLUMNS.items():
        try:
            return kind, read_rows(file, (IMAGE_COLUMN, *columns), VIEW_COLUMNS)
        except InputError as error:
            errors.append(str(error))
    raise InputError("; or ".join(dict.fromkeys(errors)))


def _parse_row(row: Row, kind: ControlKind) -> Sample:
    columns = CONTROL_COLUMNS[kind]
    if missing := [name for name in (IMAGE_COLUMN, *columns) if name not in row.cells]:
        raise InputError(f"it has no {missing[0]}")
    first, roll, pitch, yaw = row.parse_numbers(columns)
    control = Control(kind, (first, roll, pitch, yaw))
    view = ViewOffset(*row.parse_numbers(VIEW_COLUMNS))
    return Sample(row.file.parent / row.cells[IMAGE_COLUMN], control.values, view)


def _read_pixels(path: Path, size_px: tuple[int, int] | None) -> np.ndarray:
    pixels = read_image(path)
    if size_px in (None, pixels.shape[1::-1]):
        return pixels
    return resize_image(pixels, *size_px)
