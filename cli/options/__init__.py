"""Options that several commands share, so that each has one name and one meaning."""

import os
from typing import Annotated

import typer

DEFAULT_BRIDGE = "tcp://127.0.0.1:7460"

Bridge = Annotated[
    str,
    typer.Option(metavar="URL", envvar="HOLESHOT_BRIDGE", help="The URL that `serve` printed."),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")]
Seed = Annotated[int, typer.Option(min=0, help="The same seed gives the same result.")]
Flight = Annotated[int | None, typer.Option(metavar="ID", help="Default: every flight.")]
ALL_CORES = os.cpu_count() or 1
Jobs = Annotated[
    int, typer.Option(min=1, show_default="every core", help="Processes to work with.")
]


def use_cluster(
    context: typer.Context,
    cluster: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Do the work on this Ray cluster.")
    ] = None,
) -> None:
    if cluster:
        from holeshot.training import cluster as ray_cluster

        context.with_resource(ray_cluster.use_cluster(cluster))
