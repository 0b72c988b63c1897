"""Exports a recording as Parquet, with control columns named by axis and unit."""

import itertools
from collections.abc import Iterable
from pathlib import Path

from holeshot.bridge.control_axes import CONTROL_AXES
from holeshot.bridge.recording import records, step_table
from holeshot.bridge.recording.reader import Recording, Step
from holeshot.protocol import InputError, Reply

try:
    import pyarrow as pa
    import pyarrow.parquet as pq
except ModuleNotFoundError:
    raise InputError("Parquet needs pyarrow; run pip install '.[parquet]'") from None

_ROW_GROUP_SIZE = 8192
_COLUMN_TYPES = {  # all other columns are float64
    **dict.fromkeys(("frame", "next_gate", "gates_seen"), pa.int64()),
    **dict.fromkeys(("status", "policy", "model", "kind", "cause"), pa.string()),
    "saved": pa.bool_(),
}


def write_parquet(recording: Recording, steps: Iterable[Step], path: Path) -> None:
    kinds = {reply.control.kind for _, reply in recording.read_records(Reply)}
    axes = [axis for kind in CONTROL_AXES if kind in kinds for axis in CONTROL_AXES[kind]]
    columns = [
        *step_table.LEADING_COLUMNS,
        *dict.fromkeys(axis.column_name for axis in axes),
        *step_table.list_trailing_columns(recording),
    ]
    schema = pa.schema(
        [(name, _COLUMN_TYPES.get(name, pa.float64())) for name in columns],
        {"holeshot": records.encode_json(recording.start_record)},
    )
    with path.open("xb") as file, pq.ParquetWriter(file, schema, compression="zstd") as writer:
        rows = (_build_row(recording, step) for step in steps)
        for batch in itertools.batched(rows, _ROW_GROUP_SIZE, strict=False):
            writer.write_table(pa.Table.from_pylist(list(batch), schema))


def _build_row(recording: Recording, step: Step) -> dict[str, object]:
    row = step_table.build_step_row(recording, step)
    if step.reply:
        control = step.reply.control
        names = (axis.column_name for axis in CONTROL_AXES[control.kind])
        row.update(zip(names, control.values, strict=True))
    return row
