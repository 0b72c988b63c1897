"""`holeshot record`."""

import json
from typing import Annotated

import typer

from holeshot.cli.options import DEFAULT_BRIDGE, Bridge, Flight, Json

app = typer.Typer()


@app.command()
def record(
    stop: Annotated[bool, typer.Option("--stop", help="Stop, and close the file.")] = False,
    lossy: Annotated[
        bool, typer.Option("--lossy", help="Keep frames as JPEG: smaller, but replays will differ.")
    ] = False,
    bridge: Bridge = DEFAULT_BRIDGE,
    flight: Flight = None,
    as_json: Json = False,
) -> None:
    """Start or stop recording a flight that is in the air.

    Files go to the bridge's --record directory, or to recordings/ where it started.

    Example: holeshot record --flight 1
    """
    from holeshot.clients import request
    from holeshot.evaluation.remote_recording import describe_recording

    recordings = request(bridge, "record", flight=flight, stop=stop, lossy=lossy or None)
    for recording in recordings:
        start_message = f"Flight {recording['flight']} is being recorded in {recording['path']}."
        print(
            json.dumps(recording)
            if as_json
            else describe_recording(recording)
            if stop
            else start_message
        )
    if any(recording["problem"] for recording in recordings):
        raise typer.Exit(1)
