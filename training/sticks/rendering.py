"""Renders flight logs into a data set of images and sticks.

Each 5 s of a log is a clip: a directory of JPEGs with its own random appearance, and a labels.csv
that is written last.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import cv2
import numpy as np
from joblib import Parallel, delayed

from holeshot.protocol.units import require_within
from holeshot.simulators.builtin.stadium.environment import Stadium, StadiumAppearance
from holeshot.simulators.builtin.stadium.quad import get_camera_for_width
from holeshot.simulators.tracks import Track
from holeshot.training.progress import report_progress
from holeshot.training.sticks.augmentation import PAPER_VIEW_OFFSETS, ROLL_PER_M, ViewOffset
from holeshot.training.sticks.flight_logs import FlightLog, LogEntry
from holeshot.training.sticks.labels import (
    CONTROL_COLUMNS,
    LABELS_FILE,
    VIEW_COLUMNS,
    format_control,
    write_jpeg,
    write_labels,
)
from holeshot.training.sticks.output_directory import claim_directory
from holeshot.training.sticks.rollouts import FIRST_SEED

_CLIP_FRAMES = 300


@dataclass(frozen=True, slots=True)
class RenderConfig:
    views: tuple[ViewOffset, ...] = PAPER_VIEW_OFFSETS
    width: int = 320
    every: int = 1  # keep one log frame in this many
    ground: str | None = None
    light: float = 1.0
    seed: int = 0
    roll_per_m: float = ROLL_PER_M  # corrective roll stick for a sideways view

    def __post_init__(self) -> None:
        StadiumAppearance(self.ground)
        require_within("light", self.light, 0, 1)
        for view in self.views:
            require_within("a sideways offset, in cm,", abs(view.right_cm), 0, 500)
            require_within("a yaw offset, in degrees,", abs(view.clockwise_deg), 0, 90)


def render_dataset(
    logs: Sequence[FlightLog], config: RenderConfig, directory: Path, jobs: int = 1
) -> int:
    """Render the clips that `directory` lacks, and return the image count of all clips."""
    values = [
        (*true_state.position_m, *true_state.world_from_body, *control.values)
        for log in logs
        for true_state, control in log.entries
    ]
    digest = hashlib.sha256(np.array(values, "<f8").tobytes()).hexdigest()[:16]
    claim_directory(directory, {**asdict(config), "flights": digest})
    clips = {
        directory / f"{number:02}-{start:06}": (log.track, kept_entries)
        for number, log in enumerate(logs, 1)
        for start in range(0, len(log.entries), _CLIP_FRAMES)
        if (
            kept_entries := log.entries[start : start + _CLIP_FRAMES][
                -start % config.every :: config.every
            ]
        )
    }
    rendered = Parallel(jobs, return_as="generator_unordered")(
        delayed(_render_clip)(path, *clip, config, FIRST_SEED + (config.seed << 20) + index)
        for index, (path, clip) in enumerate(clips.items())
    )
    total = len(config.views) * sum(len(entries) for _, entries in clips.values())
    with report_progress("rendering", total) as advance:
        for count in rendered:
            advance(count)
    return total


def _render_clip(
    directory: Path, track: Track, entries: list[LogEntry], config: RenderConfig, seed: int
) -> int:
    if not (directory / LABELS_FILE).exists():
        cv2.setNumThreads(1)
        directory.mkdir(exist_ok=True)
        camera = get_camera_for_width(config.width)
        stadium = Stadium(track, camera, seed, config.light, StadiumAppearance(config.ground))
        rows = []
        for index, (true_state, control) in enumerate(entries):
            for view in config.views:
                name = f"{index:03}_{view.right_cm}_{view.clockwise_deg}.jpg"
                write_jpeg(directory / name, stadium.draw(view.apply_to_pose(true_state)))
                sticks = format_control(view.correct_sticks(control, config.roll_per_m))
                rows.append([name, *sticks, view.right_cm, view.clockwise_deg])
        write_labels(directory, (*CONTROL_COLUMNS["sticks"], *VIEW_COLUMNS), rows)
    return len(entries) * len(config.views)
