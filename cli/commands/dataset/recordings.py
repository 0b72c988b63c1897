"""`holeshot dataset recordings`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from holeshot.cli.options import ALL_CORES, Jobs

app = typer.Typer()


@app.command()
def recordings(
    output_directory: Annotated[Path, typer.Argument(help="The output directory. It resumes.")],
    paths: Annotated[list[Path], typer.Argument(metavar="RECORDING...", help="Of any flights.")],
    kind: Annotated[
        Literal["sticks", "rates"] | None, typer.Option(help="Needed if the flights have both.")
    ] = None,
    source: Annotated[
        Literal["all", "policy", "pilot"],
        typer.Option(help="Whose controls; the pilot's are those of overridden frames."),
    ] = "all",
    width: Annotated[
        int, typer.Option(min=16, max=8192, help="Wider images are scaled down to this.")
    ] = 320,
    every: Annotated[int, typer.Option(min=1, help="Keep one frame in this many.")] = 1,
    jobs: Jobs = ALL_CORES,
) -> None:
    """Convert recordings into their own images and controls, for `holeshot train sticks`.

    Example: holeshot dataset recordings runs/mine monday.mcap tuesday.mcap --source pilot
    """
    from holeshot.training.sticks.recording_import import ImportConfig, import_recordings

    config = ImportConfig(kind, source, width, every)
    result = import_recordings(paths, config, output_directory, jobs)
    print(
        f"{output_directory}: {result.image_count} images with {result.kind}, from {len(paths)} "
        f"recordings; {result.unlabelled_count} frames had no such control"
    )
