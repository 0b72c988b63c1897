"""Options that the commands for gate detectors share."""

from typing import Annotated

import typer

Detector = Annotated[
    str, typer.Option(metavar="NAME|FILE", help="corners, pencilnet, or a .onnx file from `train`.")
]
Lens = Annotated[
    str | None,
    typer.Option(
        "--camera",
        metavar="FILE|DEGREES",
        help="A calibration (OpenCV, ROS, Kalibr, Gyroflow, TII), or a horizontal field of view: "
        "90, or fisheye:140.",
    ),
]
GateSize = Annotated[
    float | None,
    typer.Option(min=0.05, max=50, metavar="M", help="The width of the opening.  [default: 1]"),
]
GateHeight = Annotated[
    float | None,
    typer.Option(min=0.05, max=50, metavar="M", show_default="--gate-size", help="Its height."),
]
HallShare = Annotated[
    float,
    typer.Option(min=0, max=1, metavar="SHARE", help="The share of images in built-in race halls."),
]
BatchSize = Annotated[int, typer.Option(min=1, metavar="N", help="Images per training step.")]
Device = Annotated[str, typer.Option(help="cpu, cuda, cuda:N or mps.")]
Workers = Annotated[
    int, typer.Option(min=0, metavar="N", help="Extra processes that prepare batches.")
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace output that exists.")]
