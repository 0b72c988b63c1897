"""`holeshot eval races`."""

import itertools
import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from holeshot.cli.options import ALL_CORES, Jobs, Json, Seed
from holeshot.cli.options import race as race_options
from holeshot.protocol import InputError

app = typer.Typer()
_PAPER_TRACKS = ["circle", "eight", "s-shape"]
_PAPER_LIGHTS = [1.0, 0.4, 0.2, 0.1]
# Filter baselines: training name to policy name.
_BASELINES = {"pencilnet": "pencil", "gatenet": "rgb", "sobel": "sobel", "canny": "canny"}


@app.command()
def races(
    track: Annotated[
        list[str] | None,
        Option(metavar="NAME|FILE", help="Repeatable. Default: circle, eight, s-shape."),
    ] = None,
    policy: Annotated[
        list[str] | None,
        Option(metavar="NAME[=...]", help="Repeatable. Default: corners and pencilnet."),
    ] = None,
    baselines: Annotated[
        Path | None,
        Option(metavar="DIR", help="Add PencilNet's filter baselines, kept or first trained here."),
    ] = None,
    light: Annotated[
        list[float] | None, Option(min=0, max=1, help="Repeatable. Default: 1, 0.4, 0.2 and 0.1.")
    ] = None,
    laps: race_options.Laps = None,
    runs: race_options.Runs = 20,
    seed: Seed = 0,
    speed: race_options.Speed = None,
    pace: Annotated[
        float | None, Option(min=0.1, max=10, help="A multiple of each track's own speed.")
    ] = None,
    prior_error: race_options.PriorError = None,
    no_odometry: race_options.NoOdometry = False,
    move_gate: race_options.MoveGate = 0.0,
    vehicle: race_options.VehicleFile = None,
    camera: race_options.CameraSpec = None,
    tilt: race_options.Tilt = None,
    conditions: race_options.Conditions = race_options.ConditionsName.ideal,
    bridge: race_options.BridgeUrl = None,
    jobs: Jobs = ALL_CORES,
    as_json: Json = False,
) -> None:
    """Race each policy on each track in each light.

    With no options, this is Table III of the PencilNet paper.

    Example: holeshot eval races --policy corners --light 1 --pace 2
    """
    from rich.console import Console

    from holeshot.evaluation.race_batches import (
        RaceSpec,
        build_table,
        count_failure_causes,
        run_races,
    )
    from holeshot.evaluation.races import validate_race
    from holeshot.simulators.race import Rules
    from holeshot.simulators.tracks import load_track_for_seed
    from holeshot.training.progress import report_progress

    policies = [
        *(policy or ["corners", "pencilnet"]),
        *(_load_baselines(baselines, jobs) if baselines else []),
    ]
    setup = race_options.load_vehicle_setup(vehicle, camera, tilt)
    specs = []
    for name, light_level in itertools.product(track or _PAPER_TRACKS, light or _PAPER_LIGHTS):
        first_track = load_track_for_seed(name, seed)
        speed_mps = speed or first_track.speed_mps
        if pace and not speed_mps:
            raise InputError(f"{name} has no speed of its own for --pace to multiply; give --speed")
        speed_mps = speed_mps and speed_mps * (pace or 1)
        all_rules = [
            Rules(
                laps,
                run_seed,
                speed_mps,
                light_level,
                prior_error,
                not no_odometry,
                move_gate,
                conditions=conditions.value,
            )
            for run_seed in range(seed, seed + runs)
        ]
        validate_race(first_track, all_rules[0], setup)
        specs += [
            RaceSpec(p.partition("=")[0], name, rules, setup)
            for p in policies
            for rules in all_rules
        ]
    completed = []
    try:
        with (
            race_options.open_bridge(bridge, policies) as url,
            report_progress("races", len(specs)) as advance,
        ):
            for spec, result in run_races(specs, url, jobs):
                completed.append((spec, result))
                advance()
                if as_json:
                    print(json.dumps(result.to_json()), flush=True)
    finally:  # also after Ctrl-C
        if completed and not as_json:
            Console(width=200).print(build_table(completed))  # a narrow one would cut numbers
            for cause, count in count_failure_causes(result for _, result in completed):
                print(f"{count:4} x {cause}")


def _load_baselines(directory: Path, jobs: int) -> list[str]:
    from holeshot.training.gates.comparison import train_missing_baselines

    models = train_missing_baselines(directory, list(_BASELINES), jobs)
    return [f"{_BASELINES[network]}={model}" for network, model in models.items()]
