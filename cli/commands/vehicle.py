"""`holeshot vehicle fit`."""

from pathlib import Path
from typing import Annotated

import typer

from holeshot.protocol import InputError

group = typer.Typer(help="Make vehicle files.", no_args_is_help=True)
app = typer.Typer()
app.add_typer(group, name="vehicle")


@group.command("fit")
def fit_command(
    recording_path: Annotated[
        Path, typer.Argument(metavar="RECORDING", help="A flight by body rates, with an IMU.")
    ],
    output_path: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="A new .toml.")
    ] = None,
) -> None:
    """Fit thrust, lag and drag to a recording, and print a vehicle file.

    Example: holeshot vehicle fit lap.mcap -o quad.toml
    """
    from holeshot.bridge.recording.manager import require_new_path
    from holeshot.bridge.recording.reader import Recording
    from holeshot.evaluation.vehicle_fit import fit_vehicle, format_fit

    if output_path:
        require_new_path(output_path)
    with Recording(recording_path) as recording:
        try:
            text = format_fit(fit_vehicle(recording.hello, recording.steps()), recording.hello)
        except InputError as error:
            raise InputError(f"{recording_path}: {error}") from None
    print(text, end="")
    if output_path:
        output_path.write_text(text, encoding="utf-8")
