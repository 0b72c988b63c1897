"""`holeshot train sticks`."""

import shutil
from pathlib import Path
from typing import Annotated, Any

import typer

from holeshot.cli.commands.train.gates import Output, check_output
from holeshot.cli.options import ALL_CORES, Jobs, Seed
from holeshot.cli.options.gates import Device, Overwrite, Workers
from holeshot.protocol import InputError

app = typer.Typer()


@app.command()
def sticks(
    output: Output,
    data: Annotated[
        Path | None, typer.Argument(help="From `dataset sticks` or `dataset recordings`.")
    ] = None,
    network: Annotated[
        str | None, typer.Option(help="With DATA: paper (default), nvidia or mav.")
    ] = None,
    filters: Annotated[
        float | None, typer.Option(min=0.05, max=4, help="With DATA: scales the convolutions.")
    ] = None,
    stride: Annotated[
        int | None,
        typer.Option(min=1, max=4, help="With DATA: the first convolution's. Default: 2."),
    ] = None,
    batch_size: Annotated[
        int | None, typer.Option(min=1, max=4096, help="With DATA. Default: 64.")
    ] = None,
    validation: Annotated[
        Path | None, typer.Option(metavar="DIR", help="With DATA: print the loss on this data set.")
    ] = None,
    rounds: Annotated[int | None, typer.Option(min=1, max=999, help="Default: 8.")] = None,
    frames: Annotated[
        int | None, typer.Option(min=1, help="Flown in each round. Default: 25000.")
    ] = None,
    steps: Annotated[
        int | None, typer.Option(min=1, help="Default: 1200 a round, or 20000 with DATA.")
    ] = None,
    seed: Seed = 0,
    device: Device = "cpu",
    jobs: Jobs = ALL_CORES,
    workers: Workers = 0,
    overwrite: Overwrite = False,
) -> None:
    """Train a stick network: by DAgger, as `sticks` was, or on a data set of sticks or rates.

    If it is stopped, the same command resumes it.

    Example: holeshot train sticks -o mine.onnx --rounds 2
    """
    check_output(output, overwrite)
    imitation_options = _select_given(
        network=network, filters=filters, stride=stride, batch_size=batch_size
    )
    dagger_options = _select_given(rounds=rounds, frames=frames)
    if (
        invalid_options := dagger_options
        if data
        else imitation_options | _select_given(validation=validation)
    ):
        where = "without" if data else "with"
        option = next(iter(invalid_options)).replace("_", "-")
        raise InputError(f"--{option} is for training {where} a data set")
    if data:
        from holeshot.training.sticks.dataset import read_dataset
        from holeshot.training.sticks.imitation import ImitationConfig, train_imitation

        imitation_config = ImitationConfig(
            **imitation_options, **_select_given(steps=steps), seed=seed
        )
        dataset = read_dataset(data)
        validation_dataset = read_dataset(validation, dataset.size_px) if validation else None
        train_imitation(
            dataset,
            imitation_config,
            output,
            data.resolve().name,
            device,
            workers,
            validation_dataset,
        )
        source_description = f"{len(dataset.samples)} samples (skipped {dataset.skipped_count})"
    else:
        from holeshot.training.sticks.dagger import DaggerConfig, run_dagger

        dagger_config = DaggerConfig(**dagger_options, **_select_given(steps=steps), seed=seed)
        run_dagger(
            dagger_config, output, work_directory := Path(f"{output}.unfinished"), device, jobs
        )
        shutil.rmtree(work_directory)
        source_description = f"{dagger_config.rounds * dagger_config.frames} frames"
    print(f"wrote {output} from {source_description}; try it with `holeshot eval sticks {output}`")


def _select_given(**options: object) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
