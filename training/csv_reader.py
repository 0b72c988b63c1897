"""Reading CSV files as spreadsheet programs save them."""

import csv
import difflib
import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from holeshot.protocol import InputError

_MAX_PREAMBLE_LINES = 10  # before the header


@dataclass(frozen=True, slots=True)
class Row:
    file: Path
    line: int
    cells: dict[str, str]  # those that are not empty
    decimal: str
    has_extra_cells: bool

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}"

    def parse_numbers(self, names: Sequence[str]) -> list[float]:
        """Return the values of the columns `names`. An empty cell is 0."""
        if self.has_extra_cells:
            raise InputError("it has more cells than there are columns")
        return [float(self.cells.get(name, "0").replace(self.decimal, ".")) for name in names]


def read_rows(file: Path, required: Sequence[str], optional: Sequence[str] = ()) -> list[Row]:
    """Return the non-empty rows. With `;` or tab delimiters, a comma may mark decimals."""
    try:
        text = file.read_text(encoding="utf-8-sig")
        for delimiter in ",;\t":
            table = csv.reader(io.StringIO(text), delimiter=delimiter)
            stripped = ([cell.strip() for cell in row] for row in table)
            non_empty = (row for row in stripped if any(row))
            for _, headers in zip(range(_MAX_PREAMBLE_LINES + 1), non_empty, strict=False):
                names = [header.lower() for header in headers]
                if set(required) <= set(names):
                    _check_names(file, names, [*required, *optional])
                    decimal = "." if delimiter == "," else ","
                    return [
                        _make_row(file, table.line_num, names, row, decimal) for row in non_empty
                    ]
    except (UnicodeError, csv.Error) as error:
        raise InputError(f"{file} is not CSV in UTF-8: {error}") from None
    raise InputError(f"{file} must start with a line that names {', '.join(required)}")


def _make_row(file: Path, line: int, names: list[str], cells: list[str], decimal: str) -> Row:
    non_empty = {name: cell for name, cell in zip(names, cells, strict=False) if cell}
    return Row(file, line, non_empty, decimal, any(cells[len(names) :]))


def _check_names(file: Path, names: list[str], known: list[str]) -> None:
    for name in known:
        if names.count(name) > 1:
            raise InputError(f"{file} has the column {name} twice")
        others = set(names) - set(known)
        if name not in names and (similar := difflib.get_close_matches(name, others, 1, 0.7)):
            raise InputError(f"{file} has an unknown column {similar[0]!r}; did you mean {name}?")
