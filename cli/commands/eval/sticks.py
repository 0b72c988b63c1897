"""`holeshot eval sticks`, and the experiments of "Teaching UAVs to Race"."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from holeshot.cli.options import ALL_CORES, Jobs, Json, Seed
from holeshot.cli.options.gates import Device

app = typer.Typer()

Width = Annotated[int, typer.Option(min=64, max=1920, help="Of the frames, in pixels.")]
Runs = Annotated[int, typer.Option(min=1, max=10_000, help="Seeds on each track.")]


@app.command()
def sticks(
    controllers: Annotated[
        list[str] | None,
        typer.Argument(
            help="sticks (default), sticks-paper, a model.onnx, novice, intermediate or expert."
        ),
    ] = None,
    track: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME|FILE", help="Repeatable. Default: stadium-8 to stadium-11."),
    ] = None,
    drawn: Annotated[
        int, typer.Option(min=0, max=10_000, help="Fly this many paths drawn from the seed.")
    ] = 0,
    runs: Runs = 1,
    laps: Annotated[int, typer.Option(min=1, max=1000)] = 2,
    seed: Seed = 0,
    delay: Annotated[int, typer.Option(min=0, max=60, help="Frames before a control acts.")] = 0,
    ground: Annotated[
        str | None, typer.Option(help="grass, snow, dirt, or paving, which no training sees.")
    ] = None,
    light: Annotated[float, typer.Option(min=0, max=1)] = 1.0,
    off_line: Annotated[
        bool, typer.Option("--off-line", help="Start 2 m and 30 degrees off; fly two gates.")
    ] = False,
    width: Width = 320,
    results: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Add each run here, and resume from it.")
    ] = None,
    jobs: Jobs = ALL_CORES,
    as_json: Json = False,
) -> None:
    """Score stick networks and scripted pilots by the share of gates that they pass.

    Example: holeshot eval sticks sticks expert --runs 10
    """
    from holeshot.training.sticks.evaluation import (
        TEST_TRACKS,
        EpisodeConfig,
        EpisodeSpec,
        run_episodes,
    )
    from holeshot.training.sticks.tables import format_summary

    config = EpisodeConfig(laps, delay, ground, light, off_line, width)
    named_tracks = [(name, seed) for name in dict.fromkeys(track or ([] if drawn else TEST_TRACKS))]
    tracks = named_tracks + [(f"drawn-{number}", number) for number in range(seed, seed + drawn)]
    episodes = [
        EpisodeSpec(controller, name, first_seed + run, config)
        for controller in dict.fromkeys(controllers or ["sticks"])
        for name, first_seed in tracks
        for run in range(runs)
    ]
    episode_results = run_episodes(episodes, jobs, results)
    if as_json:
        for result in episode_results:
            print(json.dumps(result), flush=True)
    else:
        print(format_summary(list(episode_results)))


class Table(StrEnum):
    augmentation = "augmentation"
    baselines = "baselines"


@app.command()
def sticks_paper(
    table: Annotated[Table, typer.Argument(help="Its Table 3, or its Table 4.")],
    directory: Annotated[Path, typer.Argument(help="For data, models and results. It resumes.")],
    steps: Annotated[int, typer.Option(min=1, help="For every network, of 64 images.")] = 20_000,
    width: Width = 320,
    every: Annotated[int, typer.Option(min=1, help="Keep one logged frame in this many.")] = 1,
    filters: Annotated[float, typer.Option(min=0.05, max=4, help="Scales the convolutions.")] = 1.0,
    reduced: Annotated[
        bool, typer.Option("--reduced", help="Train 4 networks for Table 3, in place of 20.")
    ] = False,
    runs: Runs = 1,
    seed: Seed = 0,
    device: Device = "cpu",
    jobs: Jobs = ALL_CORES,
) -> None:
    """Run an experiment of "Teaching UAVs to Race", from flying the logs to printing its table.

    Example: holeshot eval sticks-paper baselines runs/paper --steps 600 --width 96 --every 10
    """
    from holeshot.training.sticks.experiments import Experiments, TrainingBudget

    experiments = Experiments(
        directory, TrainingBudget(steps, width, every, filters, runs, seed), device, jobs
    )
    print(
        experiments.run_augmentation_table(reduced)
        if table is Table.augmentation
        else experiments.run_baseline_table()
    )
