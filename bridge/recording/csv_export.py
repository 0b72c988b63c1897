"""Exports a recording, or a replay's comparisons, as CSV with one row for each frame."""

import csv
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from holeshot.bridge.recording import step_table
from holeshot.bridge.recording.reader import Recording, Step
from holeshot.bridge.recording.replay import Comparison
from holeshot.protocol import Control

_VALUE_COLUMNS = ("throttle", "roll", "pitch", "yaw")  # for every kind of control
_CONTROL = ("kind", *_VALUE_COLUMNS)
COMPARISON_COLUMNS = (
    *("frame", "time_s", "differs", "recorded_policy"),
    *(f"{side}_{name}" for side in ("recorded", "replayed") for name in (*_CONTROL, "next_gate")),
    "fault",
)


def write_csv(recording: Recording, steps: Iterable[Step], path: Path) -> None:
    trailing_columns = step_table.list_trailing_columns(recording)
    columns = [*step_table.LEADING_COLUMNS, *_VALUE_COLUMNS, *trailing_columns]
    with path.open("x", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        for step in steps:
            row = step_table.build_step_row(recording, step) | {"saved": int(step.saved)}
            if step.reply:
                row.update(zip(_VALUE_COLUMNS, step.reply.control.values, strict=True))
            writer.writerow(_escape_formula(row.get(column)) for column in columns)


def write_comparisons(file: IO[str], comparisons: Iterable[Comparison]) -> Iterator[Comparison]:
    writer = csv.writer(file)
    writer.writerow(COMPARISON_COLUMNS)
    for comparison in comparisons:
        result = comparison.recorded
        output = comparison.output
        row = [result.header.id, comparison.time_s, int(comparison.differs), result.policy]
        row += [*_get_control_cells(result.control), result.next_gate]
        row += [
            *_get_control_cells(output.control if output else None),
            output and output.next_gate,
            comparison.fault,
        ]
        writer.writerow(map(_escape_formula, row))
        yield comparison


def _get_control_cells(control: Control | None) -> tuple[object, ...]:
    return (control.kind, *control.values) if control else (None,) * len(_CONTROL)


def _escape_formula(cell: object) -> object:
    """Prefix a quote to text that a spreadsheet would evaluate as a formula."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell
