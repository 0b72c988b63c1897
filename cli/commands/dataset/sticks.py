"""`holeshot dataset sticks`."""

from pathlib import Path
from typing import Annotated

import typer

from holeshot.cli.options import ALL_CORES, Jobs, Seed
from holeshot.protocol import InputError

app = typer.Typer()


@app.command()
def sticks(
    output_directory: Annotated[Path, typer.Argument(help="The output directory. It resumes.")],
    recordings: Annotated[
        list[Path] | None,
        typer.Argument(help="Flights to render again. Without any, a scripted pilot flies."),
    ] = None,
    pilot: Annotated[str, typer.Option(help="novice, intermediate or expert.")] = "intermediate",
    track: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME|FILE", help="Repeatable. Default: stadium-1 to stadium-7."),
    ] = None,
    laps: Annotated[int, typer.Option(min=1, max=100)] = 2,
    sideways: Annotated[str, typer.Option(metavar="CM,...", help="Each way; 0 for none.")] = "50",
    yaw: Annotated[str, typer.Option(metavar="DEG,...", help="Each way; 0 for none.")] = "15,30",
    roll_per_m: Annotated[
        float, typer.Option(min=0, max=2, help="Corrective roll stick for a sideways view.")
    ] = 0.3,
    width: Annotated[int, typer.Option(min=64, max=1920, help="In pixels.")] = 320,
    every: Annotated[int, typer.Option(min=1, help="Keep one frame in this many.")] = 1,
    repeats: Annotated[
        int, typer.Option(min=1, max=100, help="Render each flight this often, in new appearances.")
    ] = 1,
    ground: Annotated[
        str | None, typer.Option(help="grass, snow, dirt or paving. Default: the first three.")
    ] = None,
    light: Annotated[float, typer.Option(min=0, max=1)] = 1.0,
    seed: Seed = 0,
    jobs: Jobs = ALL_CORES,
) -> None:
    """Render flights into images and sticks, with extra views and their corrective sticks.

    The defaults are those of "Teaching UAVs to Race": about 210,000 images, 8 GB.

    Example: holeshot dataset sticks runs/flights --width 160 --every 6
    """
    from holeshot.training.sticks.augmentation import create_view_offsets
    from holeshot.training.sticks.evaluation import TRAINING_TRACKS, load_stadium_track
    from holeshot.training.sticks.flight_logs import fly_scripted_log, read_flight_log, repeat_log
    from holeshot.training.sticks.rendering import RenderConfig, render_dataset

    views = create_view_offsets(
        _parse_integers("--sideways", sideways), _parse_integers("--yaw", yaw)
    )
    config = RenderConfig(views, width, every, ground, light, seed, roll_per_m)
    tracks = [load_stadium_track(name) for name in track or TRAINING_TRACKS]
    if recordings:
        logs = [read_flight_log(path, tracks) for path in recordings]
    else:
        logs = [fly_scripted_log(stadium_track, pilot, laps, seed) for stadium_track in tracks]
    repeated_logs = [copy for log in logs for copy in repeat_log(log, repeats, every)]
    count = render_dataset(repeated_logs, config, output_directory, jobs)
    print(f"{output_directory}: {count} images, in {len(views)} views of {len(logs)} flights")


def _parse_integers(option: str, text: str) -> list[int]:
    try:
        return [int(number) for number in text.split(",")]
    except ValueError:
        raise InputError(f"{option} {text}: give whole numbers, with commas between") from None
