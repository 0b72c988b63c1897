"""`holeshot replay`."""

import contextlib
import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from holeshot.cli.options import Json

app = typer.Typer()
File = Annotated[Path, typer.Argument(metavar="FILE", help="A recording (.mcap).")]


@app.command()
def replay(
    file: File,
    policy: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME[=file.py:Class|=model.onnx]",
            help="Another policy to compare, or the code of a plug-in that flew.",
        ),
    ] = None,
    csv_path: Annotated[
        Path | None, typer.Option("--csv", help="Write both outputs here, frame by frame.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Give a policy the frames of a recording, and compare its outputs with the recorded ones.

    It exits 1 if the recorded policy should have repeated itself and did not.

    Example: holeshot replay lap.mcap --policy pencilnet --csv both.csv
    """
    from holeshot.bridge.recording.csv_export import write_comparisons
    from holeshot.bridge.recording.manager import require_new_path
    from holeshot.bridge.recording.reader import Recording
    from holeshot.bridge.recording.replay import RecordingReplayer, ReplaySummary
    from holeshot.training.progress import report_progress

    with Recording(file) as recording, contextlib.ExitStack() as stack:
        stack.enter_context(contextlib.redirect_stdout(sys.stderr))  # plug-ins print
        replayer = RecordingReplayer(recording, policy or ())
        totals = ReplaySummary()
        comparisons = replayer.run(
            stack.enter_context(report_progress("Replaying", replayer.result_count))
        )
        if csv_path:
            require_new_path(csv_path)
            csv_file = stack.enter_context(csv_path.open("x", newline="", encoding="utf-8"))
            comparisons = write_comparisons(csv_file, comparisons)
        for comparison in comparisons:
            totals.add_comparison(comparison)
        lost_warnings = [
            f"{replayer.lost_frame_count} frames that a policy saw are not in the file"
        ] * bool(replayer.lost_frame_count)
        warnings = recording.problems + lost_warnings + replayer.warnings
    summary = totals.to_json() | {
        "recorded": replayer.policies,
        "policy": replayer.comparison_policy and replayer.comparison_policy.name,
        "lost": replayer.lost_frame_count,
        "warnings": warnings,
    }
    for warning in warnings:
        print(f"holeshot: {file}: {warning}", file=sys.stderr)
    print(json.dumps(summary) if as_json else _describe_summary(summary, totals.axis_names))
    if totals.differing and not (
        replayer.comparison_policy or replayer.warnings or lost_warnings or recording.is_damaged
    ):
        raise typer.Exit(1)


def _describe_summary(summary: dict[str, Any], axis_names: list[str]) -> str:
    policy_names = summary["policy"] or ", then ".join(summary["recorded"]) or "no policy"
    lines = [
        f"Replayed {summary['frames']} frames through {policy_names}: "
        f"{summary['differing']} differ."
    ]
    if first := summary["first_differing"]:
        lines.append(f"The first is frame {first['frame']}, at {first['time_s']:.2f} s.")
        for name in ("mean", "max"):
            if by_axis := summary[f"{name}_difference"]:
                axes = zip(axis_names, by_axis, strict=True)
                lines.append(f"  {name:4} " + "".join(f"  {a} {value:.3g}" for a, value in axes))
        if not summary["max_difference"] and summary["faults"] < summary["frames"]:
            lines.append("The two give different kinds of control; --csv lists both.")
    if summary["faults"]:
        lines.append(f"It failed on {summary['faults']} frames, first: {summary['first_fault']!r}")
    return "\n".join(lines)
