"""`holeshot report`."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

app = typer.Typer()


@app.command()
def report(
    files: Annotated[
        list[Path],
        typer.Argument(metavar="FILE...", help="Recordings, directories,, or --json output."),
    ],
    out: Annotated[
        Path | None, Option("--out", "-o", help="Default: report.html, or else report-2.html...")
    ] = None,
    title: Annotated[str, Option(help="The report's heading.")] = "Flight report",
    at: Annotated[
        float | None, Option(metavar="S", min=0, help="The time of the feature maps' frame.")
    ] = None,
    policy: Annotated[
        list[str] | None,
        Option(
            metavar="NAME[=file.py:Class|=model.onnx]",
            help="Whose feature maps to show. Default: the policy that flew.",
        ),
    ] = None,
) -> None:
    """Make one HTML file: results, paths, gate times, latency, crashes and feature maps.

    Example: holeshot report recordings/ races.jsonl --out day.html
    """
    from holeshot.bridge.recording.manager import require_new_path
    from holeshot.bridge.recording.recorder import create_recording_file
    from holeshot.evaluation.report.report import Report, find_inputs
    from holeshot.training.progress import report_progress

    if out:
        require_new_path(out)
    inputs = find_inputs(files)
    builder = Report(at, policy or ())
    with report_progress("Reporting", len(inputs) + 1) as advance:
        for path in inputs:
            builder.add(path)
            advance()
        html = builder.render_html(title)
    output_path, file = create_recording_file(out or Path("report.html"))
    with file:
        file.write(html.encode(errors="replace"))
    for warning in builder.warnings:
        print(f"holeshot: {warning}", file=sys.stderr)
    print(f"Wrote {output_path}.")
