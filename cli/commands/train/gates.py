"""`holeshot train corners` and `holeshot train pencilnet`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from holeshot.cli.options import ALL_CORES, Seed
from holeshot.cli.options.gates import BatchSize, Device, GateSize, Lens, Overwrite, Workers
from holeshot.protocol import InputError
from holeshot.training.gates import BATCH_SIZES, FINE_TUNING_STEPS, HALL_SHARE, STEPS

if TYPE_CHECKING:
    from holeshot.training.gates.datasets import LabelledSet
    from holeshot.training.gates.sample_pool import SamplePool

app = typer.Typer()

Sets = Annotated[
    list[Path] | None,
    typer.Argument(
        metavar="[DATA]...", help="From `dataset gates`, or your own. Each is sampled equally."
    ),
]
Simulate = Annotated[
    int | None,
    typer.Option(
        min=16,
        metavar="IMAGES",
        help="Instead of DATA, render this many images into the device's memory (230 kB each).",
    ),
]
Output = Annotated[Path, typer.Option("--output", "-o", metavar="FILE.onnx", help="The new model.")]
Steps = Annotated[
    int | None,
    typer.Option(
        min=1,
        metavar="N",
        show_default=f"corners {STEPS['corners']}, pencilnet {STEPS['pencilnet']}; "
        f"{FINE_TUNING_STEPS} with --from",
    ),
]
Base = Annotated[
    str | None, typer.Option("--from", metavar="NAME|FILE", help="Fine-tune this detector.")
]


@app.command("corners")
def train_corner_detector(
    output: Output,
    data: Sets = None,
    simulate: Simulate = None,
    base: Base = None,
    refiner_only: Annotated[
        bool, typer.Option("--refiner-only", help="With --from, keep the finder: faster on a CPU.")
    ] = False,
    keep: Annotated[
        float,
        typer.Option(
            min=0, max=1, metavar="SHARE", help="Average this share of --from's weights back in."
        ),
    ] = 0.0,
    steps: Steps = None,
    batch_size: BatchSize = BATCH_SIZES["corners"],
    seed: Seed = 0,
    device: Device = "cpu",
    workers: Workers = 0,
    overwrite: Overwrite = False,
) -> None:
    """Train or fine-tune the corner detector.

    If a run on DATA is stopped, the same command resumes it.

    Example: holeshot train corners my-photos --from corners -o my-gates.onnx
    """
    check_output(output, overwrite)
    from holeshot.training.gates.train import DetectorTrainingConfig, train_corners

    steps = steps or (FINE_TUNING_STEPS if base else STEPS["corners"])
    source = _open_data(data, simulate, seed, device)
    config = DetectorTrainingConfig(source, output, steps, batch_size, seed, device, workers, base)
    train_corners(config, is_refiner_only=refiner_only, base_share=keep)
    _print_result(output)


@app.command("pencilnet")
def train_pencilnet(
    output: Output,
    data: Sets = None,
    simulate: Simulate = None,
    base: Base = None,
    network: Annotated[
        str | None,
        typer.Option(
            show_default="pencilnet, or that of --from",
            help="pencilnet, a wider pencilnet-x2, -x3 or -x4, or a baseline: gatenet, sobel, "
            "canny, dronet-1.0, dronet-0.5, adrnet.",
        ),
    ] = None,
    min_light: Annotated[
        float,
        typer.Option(min=0.01, max=1, metavar="SHARE", help="Dim images at random, down to this."),
    ] = 0.1,
    camera: Lens = None,
    gate_size: GateSize = None,
    steps: Steps = None,
    batch_size: BatchSize = BATCH_SIZES["pencilnet"],
    seed: Seed = 0,
    device: Device = "cpu",
    workers: Workers = 0,
    overwrite: Overwrite = False,
) -> None:
    """Train or fine-tune PencilNet.

    If a run on DATA is stopped, the same command resumes it.

    Example: holeshot train pencilnet runs/gates -o runs/pencilnet.onnx
    """
    check_output(output, overwrite)
    from holeshot.policies.gates.detectors.loader import get_model_path
    from holeshot.policies.inference.onnx_model import load_model
    from holeshot.training.gates.grid_networks import NETWORKS
    from holeshot.training.gates.train import DetectorTrainingConfig, train_grid

    base_metadata = load_model(get_model_path(base)).metadata if base else {}
    network = network or base_metadata.get("network", "pencilnet")
    if network not in NETWORKS:
        raise InputError(f"there is no network {network}; use {', '.join(NETWORKS)}")
    steps = steps or (FINE_TUNING_STEPS if base else STEPS["pencilnet"])
    source = _open_data(data, simulate, seed, device, camera, gate_size)
    config = DetectorTrainingConfig(source, output, steps, batch_size, seed, device, workers, base)
    train_grid(config, network, min_light)
    _print_result(output)


def check_output(output: Path, overwrite: bool) -> None:
    if output.suffix.lower() != ".onnx" or output.is_dir():
        raise InputError(f"--output must name a .onnx file, not {output}")
    if output.exists() and not overwrite:
        raise InputError(f"{output} exists; choose another name, or give --overwrite")


def _open_data(
    paths: list[Path] | None,
    simulated_count: int | None,
    seed: int,
    device: str,
    camera: str | None = None,
    gate_size_m: float | None = None,
) -> list[LabelledSet] | SamplePool:
    from holeshot.training.gates.datasets import TRAINING_SPLITS, read_set
    from holeshot.training.gates.sample_pool import SamplePool

    if paths and not simulated_count:
        return [read_set(path, camera, gate_size_m, TRAINING_SPLITS) for path in paths]
    if simulated_count and not paths:
        return SamplePool(simulated_count, seed, HALL_SHARE, device, ALL_CORES)
    raise InputError("give either DATA or --simulate IMAGES")


def _print_result(output: Path) -> None:
    print(f"wrote {output}; try it with `holeshot detect PHOTO --detector {output}`")
