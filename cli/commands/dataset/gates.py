"""`holeshot dataset gates`."""

from pathlib import Path
from typing import Annotated

import typer

from holeshot.cli.options import ALL_CORES, Jobs, Seed
from holeshot.cli.options.gates import Detector, HallShare
from holeshot.training.gates import HALL_SHARE

app = typer.Typer()


@app.command("gates")
def write_gate_dataset(
    directory: Annotated[
        Path, typer.Argument(help="The output directory. An unfinished simulated set resumes.")
    ],
    recordings: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[RECORDING]...", help="Label these flights instead of rendering."),
    ] = None,
    images: Annotated[
        int, typer.Option(min=1, max=1_000_000, help="Images to render, about 50 kB each.")
    ] = 32_000,
    seed: Seed = 0,
    halls: HallShare = HALL_SHARE,
    jobs: Jobs = ALL_CORES,
    detector: Detector = "corners",
    interval: Annotated[
        float, typer.Option(min=0, metavar="S", help="Time between a recording's saved frames.")
    ] = 0.5,
) -> None:
    """Render labelled gate images, or model-label recordings.

    With recordings, the labels are --detector's own output: correct them before training.

    Example: holeshot dataset gates runs/gates --images 32000
    """
    from holeshot.policies.gates.detectors import load_detector
    from holeshot.training.gates.generate import generate_dataset, label_recordings

    note = ""
    if recordings:
        labelled_images = label_recordings(directory, recordings, load_detector(detector), interval)
        note = f", model-labelled by {detector}; correct annotations.json before training"
    else:
        labelled_images = generate_dataset(directory, images, seed, halls, jobs)
    gate_count = sum(not gate.is_ignored for image in labelled_images for gate in image.gates)
    print(f"{directory}: {len(labelled_images)} images with {gate_count} gates{note}")
