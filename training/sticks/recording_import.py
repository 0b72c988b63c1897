"""Converts recordings of any flight into a data set of their own images and controls."""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from joblib import Parallel, delayed

from holeshot.bridge.recording.reader import Recording, Step
from holeshot.policies.resize import resize_image
from holeshot.protocol import Control, Frame, InputError
from holeshot.protocol.messages import ControlKind
from holeshot.training.progress import report_progress
from holeshot.training.sticks.labels import (
    CONTROL_COLUMNS,
    LABELS_FILE,
    format_control,
    write_jpeg,
    write_labels,
)
from holeshot.training.sticks.output_directory import claim_directory

# The keys of `Frame.extras` that hold the pilot's own control while the frame is `overridden`.
_PILOT_EXTRAS: dict[str, ControlKind] = {"pilot_sticks": "sticks", "pilot_rates": "rates"}


@dataclass(frozen=True, slots=True)
class ImportConfig:
    kind: ControlKind | None = None  # None requires that all frames have the same kind
    source: Literal["all", "policy", "pilot"] = "all"
    width: int = 320  # wider images are scaled down
    every: int = 1  # keep one labelled frame in this many


@dataclass(frozen=True, slots=True)
class ImportResult:
    kind: ControlKind
    image_count: int
    unlabelled_count: int  # frames without a control of the selected kind and source


def import_recordings(
    paths: Sequence[Path], config: ImportConfig, directory: Path, jobs: int = 1
) -> ImportResult:
    """Write one subdirectory for each recording. Complete ones are kept.

    Raises:
        InputError: If no frame has a usable control, or `config.kind` is needed to choose one.
    """
    kind_counts: Counter[ControlKind | None] = Counter()
    identities = []
    for path in paths:
        with Recording(path) as recording:
            steps = recording.steps(replies_only=True)
            kind_counts.update(_get_label_kind(step, config) for step in steps)
        identities.append(f"{path.name}, {path.stat().st_size} bytes")
    kind = _select_kind(kind_counts, config)
    claim_directory(directory, {**asdict(config), "kind": kind, "recordings": identities})
    image_counts = Parallel(jobs, return_as="generator_unordered")(
        delayed(_import_recording)(path, kind, config, directory / f"{number:03}")
        for number, path in enumerate(paths, 1)
    )
    image_count = 0
    with report_progress("recordings", len(paths)) as advance:
        for count in image_counts:
            image_count += count
            advance()
    return ImportResult(kind, image_count, kind_counts.total() - kind_counts[kind])


def _get_label_kind(step: Step, config: ImportConfig) -> ControlKind | None:
    """Return the kind of the control that the vehicle flew, or None if it is not a label."""
    if step.header.overridden:
        names = (array.name for array in step.header.arrays if array.name in _PILOT_EXTRAS)
        return None if config.source == "policy" else _PILOT_EXTRAS.get(next(names, ""))
    if config.source != "pilot" and step.reply and step.reply.status == "ok":
        return step.reply.control.kind
    return None


def _select_kind(kind_counts: Counter[ControlKind | None], config: ImportConfig) -> ControlKind:
    kinds = [kind for kind in CONTROL_COLUMNS if kind_counts[kind] and config.kind in (None, kind)]
    if len(kinds) == 1:
        return kinds[0]
    counts = ", ".join(
        f"{count} with {kind or 'no usable control'}" for kind, count in kind_counts.items()
    )
    if kinds:
        raise InputError(f"the frames have two kinds of control ({counts}); choose with --kind")
    raise InputError(
        f"no frame has {config.kind or 'sticks or rates'} from --source {config.source} "
        f"({counts or 'no frames'}). A frame needs an ok reply or, while overridden, the pilot's "
        "control"
    )


def _import_recording(path: Path, kind: ControlKind, config: ImportConfig, directory: Path) -> int:
    if not (directory / LABELS_FILE).exists():
        directory.mkdir(0o700, exist_ok=True)  # as private as the recording
        rows = []
        with Recording(path) as recording:
            for index, (frame, control) in enumerate(_read_samples(recording, kind, config)):
                image = frame.image
                height, width, _ = image.shape
                if width > config.width:
                    scaled_height = max(round(height * config.width / width), 1)
                    image = resize_image(image, config.width, scaled_height)
                name = f"{index:06}.jpg"
                write_jpeg(directory / name, image)
                rows.append([name, *format_control(control.values)])
            for problem in recording.problems:
                print(f"{path}: {problem}", file=sys.stderr)
        write_labels(directory, CONTROL_COLUMNS[kind], rows)
    return len((directory / LABELS_FILE).read_bytes().splitlines()) - 1


def _read_samples(
    recording: Recording, kind: ControlKind, config: ImportConfig
) -> Iterator[tuple[Frame, Control]]:
    steps = recording.steps(replies_only=True)
    labelled_steps = (step for step in steps if _get_label_kind(step, config) == kind)
    for index, step in enumerate(labelled_steps):
        if index % config.every or (frame := recording.frame(step)) is None:
            continue
        if step.header.overridden:
            try:
                yield frame, Control(kind, tuple(frame.extras[f"pilot_{kind}"].ravel().tolist()))
            except (KeyError, ValueError) as error:
                raise InputError(
                    f"extras['pilot_{kind}'] of frame {frame.id} is not four {kind}: {error}"
                ) from None
        elif step.reply:
            yield frame, step.reply.control
