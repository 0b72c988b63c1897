"""Tables 3 and 4 of "Teaching UAVs to Race". Every network has the same budget."""

import itertools
import json
import sys
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from holeshot.policies.inference.onnx_model import load_model
from holeshot.training.markdown import format_table
from holeshot.training.sticks.augmentation import (
    PAPER_VIEW_OFFSETS,
    ViewOffset,
    create_view_offsets,
)
from holeshot.training.sticks.dataset import BATCH_SIZE, StickDataset, read_dataset
from holeshot.training.sticks.evaluation import (
    TEST_TRACKS,
    TRAINING_TRACKS,
    EpisodeConfig,
    EpisodeResult,
    EpisodeSpec,
    get_gate_pass_rate,
    load_stadium_track,
    run_episodes,
)
from holeshot.training.sticks.flight_logs import fly_scripted_log
from holeshot.training.sticks.imitation import VALIDATION_KEY, ImitationConfig, train_imitation
from holeshot.training.sticks.output_directory import claim_directory
from holeshot.training.sticks.pilots import PILOTS
from holeshot.training.sticks.rendering import RenderConfig, render_dataset
from holeshot.training.sticks.tables import format_lap_time, group_by_track
from holeshot.training.trainer import find_device

_SIDEWAYS_CM = ((25, 50, 75), (25, 75), (50,), ())
_YAWS_DEG = ((), (20,), (15, 30), (10, 20, 30), (5, 10, 15, 20, 25, 30))
_REDUCED_SIDEWAYS_CM = ((50,), ())
_REDUCED_YAWS_DEG = ((), (15, 30))
_VALIDATION_TRACKS = ("drawn-1000", "drawn-1001", "drawn-1002")
_VALIDATION_EVERY = 60
_BASELINE_OFFSETS = create_view_offsets([], [30])
# The paper's label, network, pilot and views.
_NETWORK_ROWS = (
    ("paper's, intermediate", "paper", "intermediate", PAPER_VIEW_OFFSETS),
    ("paper's, expert", "paper", "expert", PAPER_VIEW_OFFSETS),
    ("Nvidia", "nvidia", "intermediate", _BASELINE_OFFSETS),
    ("Nvidia++", "nvidia", "intermediate", PAPER_VIEW_OFFSETS),
    ("MAV", "mav", "intermediate", _BASELINE_OFFSETS),
    ("MAV++", "mav", "intermediate", PAPER_VIEW_OFFSETS),
)


@dataclass(frozen=True, slots=True)
class TrainingBudget:
    steps: int
    width: int
    every: int
    filters: float
    runs: int
    seed: int

    def __str__(self) -> str:
        return (
            f"Each network: {self.steps} steps of {BATCH_SIZE} images, "
            f"{self.width} pixels wide, "
            f"from 1 in {self.every} frames, with {self.filters:g} of its filters; "
            f"seed {self.seed}. Fraction of gates passed in two laps, "
            f"over {self.runs} run(s) of each track. The validation loss is after 80% and 100% of "
            "the steps."
        )


class Experiments:
    """Data sets, models and results are cached in `directory` and shared by both tables."""

    def __init__(
        self, directory: Path, budget: TrainingBudget, device: str = "cpu", jobs: int = 1
    ) -> None:
        find_device(device)
        claim_directory(
            directory, {name: value for name, value in asdict(budget).items() if name != "runs"}
        )
        self._directory = directory
        self._budget = budget
        self._device = device
        self._jobs = jobs
        self._loaded: tuple[str, StickDataset, StickDataset] | None = None

    def run_augmentation_table(self, reduced: bool = False) -> str:
        """`reduced` trains four networks: the paper's sideways and yaw views, each on and off."""
        sideways_options = _REDUCED_SIDEWAYS_CM if reduced else _SIDEWAYS_CM
        yaw_options = _REDUCED_YAWS_DEG if reduced else _YAWS_DEG
        all_views = create_view_offsets(sideways_options[0], yaw_options[-1])
        rows = [["sideways, cm", "yaw, degrees", *TEST_TRACKS, "validation loss"]]
        for sideways, yaws in itertools.product(sideways_options, yaw_options):
            views = create_view_offsets(sideways, yaws)
            model = self._train_model("paper", "intermediate", views, all_views)
            pass_rates = [f"{get_gate_pass_rate(runs):.2f}" for runs in self._evaluate(model)]
            offsets = map(_format_offsets, (sideways, yaws))
            rows.append([*offsets, *pass_rates, _format_validation_loss(model)])
        return f"{self._budget}\n\n{format_table(rows)}"

    def run_baseline_table(self) -> str:
        controllers = {f"scripted {name}": name for name in PILOTS}
        for label, network, pilot, views in _NETWORK_ROWS:
            controllers[label] = self._train_model(network, pilot, views, PAPER_VIEW_OFFSETS)
        rows = [["policy", *TEST_TRACKS, "clean laps, s", "validation loss"]]
        for label, controller in controllers.items():
            results = self._evaluate(controller)
            pass_rates = [f"{get_gate_pass_rate(runs):.2f}" for runs in results]
            lap_times = " ".join(map(format_lap_time, results))
            rows.append([label, *pass_rates, lap_times, _format_validation_loss(controller)])
        return f"{self._budget}\n\n{format_table(rows)}"

    def _train_model(
        self,
        network: str,
        pilot: str,
        views: tuple[ViewOffset, ...],
        rendered_views: tuple[ViewOffset, ...],
    ) -> str:
        sideways = "".join(f"-{view.right_cm}cm" for view in views if view.right_cm > 0)
        yaws = "".join(f"-{view.clockwise_deg}deg" for view in views if view.clockwise_deg > 0)
        name = f"{pilot}{sideways}{yaws}"
        budget = self._budget
        path = self._directory / f"{network}-{name}.onnx"
        if not path.exists():
            print(f"making {path}", file=sys.stderr)
            imitation = ImitationConfig(network, budget.steps, budget.filters, budget.seed)
            dataset, validation = (
                each.select_views(views) for each in self._load_datasets(pilot, rendered_views)
            )
            workers = 0 if self._device == "cpu" else max(self._jobs - 2, 0)  # to feed a GPU
            train_imitation(dataset, imitation, path, name, self._device, workers, validation)
        return str(path)

    def _load_datasets(
        self, pilot: str, views: tuple[ViewOffset, ...]
    ) -> tuple[StickDataset, StickDataset]:
        """Return the training and validation sets."""
        name = f"{pilot}-{len(views)}-views"
        budget = self._budget
        if not self._loaded or self._loaded[0] != name:
            self._loaded = None  # so that two training sets are never in memory at once
            config = RenderConfig(views, budget.width, budget.every, seed=budget.seed)
            validation_config = replace(config, every=_VALIDATION_EVERY, seed=budget.seed + 1)
            self._loaded = (
                name,
                self._render(name, TRAINING_TRACKS, pilot, 2, config),
                self._render(f"{name}-validation", _VALIDATION_TRACKS, pilot, 1, validation_config),
            )
        return self._loaded[1:]

    def _render(
        self, name: str, tracks: tuple[str, ...], pilot: str, laps: int, config: RenderConfig
    ) -> StickDataset:
        logs = [
            fly_scripted_log(load_stadium_track(track), pilot, laps, config.seed)
            for track in tracks
        ]
        render_dataset(logs, config, self._directory / name, self._jobs)
        return read_dataset(self._directory / name)

    def _evaluate(self, controller: str) -> list[list[EpisodeResult]]:
        budget = self._budget
        conditions = EpisodeConfig(width=self._budget.width)
        seeds = range(budget.seed, budget.seed + budget.runs)
        episodes = [
            EpisodeSpec(controller, track, seed, conditions)
            for track in TEST_TRACKS
            for seed in seeds
        ]
        return group_by_track(
            list(run_episodes(episodes, self._jobs, self._directory / "results.jsonl"))
        )


def _format_offsets(values: tuple[int, ...]) -> str:
    return "+-" + ",".join(map(str, values)) if values else "none"


def _format_validation_loss(controller: str) -> str:
    metadata = {} if controller in PILOTS else load_model(Path(controller)).metadata
    losses = json.loads(metadata.get(VALIDATION_KEY, "[]"))
    return ", ".join(f"{loss:.4f}" for loss in losses[-3:-2] + losses[-1:]) or "-"
