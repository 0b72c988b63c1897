"""`holeshot eval gates` and `holeshot eval detectors`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from holeshot.cli.options import ALL_CORES, Jobs, Json, Seed
from holeshot.cli.options.gates import BatchSize, Detector, Device, GateSize, HallShare, Lens
from holeshot.training.gates import BATCH_SIZES, COMPARISON_IMAGES, COMPARISON_STEPS, HALL_SHARE

app = typer.Typer()

MinSide = Annotated[
    float,
    typer.Option(min=0, metavar="PX", help="Smaller gates are unlabelled, so not false positives."),
]


@app.command("gates")
def evaluate_detector(
    data: Annotated[Path, typer.Argument(help="From `dataset gates`, or your own labelled set.")],
    detector: Detector = "corners",
    light: Annotated[
        float | None,
        typer.Option(min=0, max=1, metavar="SHARE", help="Dim the images, and add sensor noise."),
    ] = None,
    by_centre: Annotated[
        bool, typer.Option("--by-centre", help="Match by centres, not by 70% overlap.")
    ] = False,
    min_side: MinSide = 0,
    camera: Lens = None,
    gate_size: GateSize = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Score a gate detector on labelled images.

    Example: holeshot eval gates my-photos --detector my-gates.onnx --light 0.2
    """
    from holeshot.policies.gates.detectors import load_detector
    from holeshot.training.gates.datasets import read_set
    from holeshot.training.gates.scoring import MatchCriteria, score_detector
    from holeshot.training.gates.tables import format_scores

    criteria = MatchCriteria("centre" if by_centre else "overlap", min_side_px=min_side)
    gate_detector = load_detector(detector)
    scores = score_detector(
        gate_detector, read_set(data, camera, gate_size).images, criteria, light, seed
    )
    line = {"detector": gate_detector.label, "light": light, **scores}
    print(json.dumps(line) if as_json else format_scores(scores))


@app.command("detectors")
def compare_networks(
    directory: Annotated[
        Path, typer.Argument(help="For the models and test images. Finished models are reused.")
    ],
    steps: Annotated[
        int, typer.Option(min=1, metavar="N", help="Training steps of each network.")
    ] = COMPARISON_STEPS,
    batch_size: BatchSize = BATCH_SIZES["pencilnet"],
    images: Annotated[
        int, typer.Option(min=16, metavar="N", help="Simulated training images, 230 kB each.")
    ] = COMPARISON_IMAGES,
    halls: HallShare = HALL_SHARE,
    test_images: Annotated[
        int, typer.Option(min=1, metavar="N", help="Images of other race halls to score on.")
    ] = 320,
    network: Annotated[
        list[str] | None,
        typer.Option(
            show_default="the PencilNet paper's seven", help="Compare only these; repeatable."
        ),
    ] = None,
    photos: Annotated[
        list[Path] | None,
        typer.Option(metavar="DATA", help="Also score on this labelled set; repeatable."),
    ] = None,
    min_side: MinSide = 0,
    seed: Seed = 0,
    device: Device = "cpu",
    jobs: Jobs = ALL_CORES,
    as_json: Json = False,
) -> None:
    """Compare PencilNet with its paper's baselines.

    Trains each alike, then scores it in low light and blur, as Tables I and II of Pham and
    others, "PencilNet" (2022), do.

    Example: holeshot eval detectors runs/comparison --photos my-photos
    """
    from holeshot.training.gates import comparison
    from holeshot.training.gates.datasets import read_set
    from holeshot.training.gates.tables import format_comparison

    names = network or comparison.DEFAULT_NAMES
    config = comparison.ComparisonConfig(
        directory, names, jobs, images, steps, batch_size, halls, seed, device
    )
    photo_sets = {str(path): read_set(path) for path in photos or ()}
    results = list(comparison.compare_detectors(config, test_images, photo_sets, min_side))
    if not as_json:
        print(f"Trained on {steps * batch_size:,} samples of {images:,} images, unless shipped.\n")
        print(format_comparison(results))
        return
    for result in results:
        summary = {"network": result.name, "weights": result.weight_count, "ms": result.time_ms}
        for set_name, scores_by_condition in result.scores.items():
            source = {"steps": steps, "set": set_name}
            if set_name != comparison.SIMULATED:
                source["photos"] = True
            for (light, is_blurred), scores in scores_by_condition.items():
                condition = {"light": light, "blurred": is_blurred}
                print(json.dumps({**summary, **source, **condition, **scores}))
