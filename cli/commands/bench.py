"""`holeshot bench`."""

import contextlib
import json
from typing import Annotated

import typer

from holeshot.cli.options import Json

app = typer.Typer()


@app.command()
def bench(
    bridge: Annotated[
        str | None,
        typer.Option(metavar="URL", envvar="HOLESHOT_BRIDGE", help="Default: start one here."),
    ] = None,
    policy: Annotated[
        str, typer.Option(metavar="NAME[=file.py:Class|=model.onnx]", help="The policy to time.")
    ] = "corners",
    size: Annotated[str, typer.Option(metavar="WxH", help="The frame size in pixels.")] = "640x360",
    fps: Annotated[float, typer.Option(min=1, max=1000)] = 60,
    seconds: Annotated[float, typer.Option(min=0.1, max=3600)] = 10,
    as_json: Json = False,
) -> None:
    """Time this machine, a link and a policy, and say which budget they can hold.

    It exits 1 if they cannot hold the default budget. Example: holeshot bench --size 1280x720
    """
    from rich.console import Console

    from holeshot.bridge.launcher import launch_bridge
    from holeshot.evaluation.latency_benchmark import measure_latency, parse_size

    width, height = parse_size(size)
    with contextlib.ExitStack() as stack:
        stack.enter_context(Console(stderr=True).status(f"Timing for {seconds:g} s"))
        url = bridge or stack.enter_context(launch_bridge(f"--policy={policy}")).url
        result = measure_latency(url, policy.partition("=")[0], width, height, fps, seconds)
    print(json.dumps(result.to_json()) if as_json else result.format_report())
    raise typer.Exit(0 if result.meets_default_budget else 1)
