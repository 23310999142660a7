"""Which of a text table's first rows names its columns.

The first full row is the header if it has words above the numbers, or if it is a scale, such as
years or wavelengths. Whatever is less clear is refused, with the options that settle it.
"""

import re
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import numpy as np

from ..._backend.space import HostArray
from ..refusal import Option, Refusal, either
from .cells import as_float, is_missing, is_number, is_value, is_word

_JUDGED_ROWS = 50
_JUDGED_COLUMNS = 64
_LONG_SCALE = 10  # numbers, which are in order by chance once in 1.8 million rows
_WHOLE_PART = re.compile(r"\W?+(\d*+)([.,]?+)")


def is_geo_metadata(cells: list[str]) -> bool:
    """Whether a line is one of those above a GEO series matrix. Some are as wide as its rows."""
    return cells[0].startswith(("!Series_", "!Sample_"))


class Row(NamedTuple):
    """One of the first rows of a table that are not empty."""

    number: int
    """Counted from 0, with the empty rows."""
    offset: int
    """Where it starts in the text."""
    cells: list[str]

    def __str__(self) -> str:
        return f"row {self.number} ({', '.join(f'{cell!r:.20}' for cell in self.cells[:4])}...)"


class Head:
    """The first rows of a table, judged by some of the columns that hold numbers."""

    def __init__(self, rows: list[Row], width: int) -> None:
        rows = [row for row in rows if len(row.cells) == width and row.cells[0][:2] != "# "]
        rows = [row for row in rows if not is_geo_metadata(row.cells)]
        later = [row.cells for row in rows[(len(rows) + 2) // 3 :][:_JUDGED_ROWS]]
        self._numeric = [
            place
            for place in range(0, width, width // _JUDGED_COLUMNS + 1)
            if _most(is_value(cells[place]) for cells in later if not is_missing(cells[place]))
        ]
        self.has_labels = 0 not in self._numeric
        """Whether the rows start with text."""
        last = max(self._numeric, default=0)
        self._full = [
            row for row in rows if row.cells[last] or _most(map(is_word, self._numeric_cells(row)))
        ]
        """The rows that could be names or data. A padded title stops short of the last numbers."""

    def header(self, named: Collection[str]) -> Row | None:
        """Find the row of names, if there is one. A row that has a cell of `named` is names."""
        if len(self._full) < 2 or not self._numeric:
            return next((row for row in self._full if not all(map(is_value, row.cells))), None)
        first, second, *below = self._full[:_JUDGED_ROWS]
        if self.could_be_units(second):
            raise Refusal(
                f"it has two rows of names, {first} and {second}. Take one, and so skip the other, "
                "with ",
                *either([Option("header", first.number), Option("header", second.number)]),
            )
        words = set(filter(is_word, self._numeric_cells(first)))
        has_values = any(map(is_value, self._numeric_cells(first)))
        if words and (not has_values or 2 * len(words) >= len(self._numeric)):
            columns = self._columns([second, *below])
            if _is_scale(columns) or (len(columns) > 2 and _is_written_otherwise(columns)):
                raise names_or_data(second, otherwise=first.number)
            return first
        columns = self._columns([first, second, *below])
        labels = [row.cells[0] for row in (second, *below)]
        is_above_row_names = not first.cells[0] and are_row_names(labels)
        if _is_scale(columns) or is_above_row_names or not set(first.cells).isdisjoint(named):
            return first
        has_odd_label = self.has_labels and _is_unlike(first.cells[0], labels)
        if words or has_odd_label or _has_equal_steps(columns) or _is_written_otherwise(columns):
            raise names_or_data(first, otherwise=None)
        return None

    def could_be_units(self, row: Row) -> bool:
        """Whether a row has words above the numbers and no value, nor a label such as s1."""
        cells = self._numeric_cells(row)
        is_numbered = self.has_labels and any(map(str.isdigit, row.cells[0]))
        return any(map(is_word, cells)) and not any(map(is_value, cells)) and not is_numbered

    def _numeric_cells(self, row: Row) -> list[str]:
        return [row.cells[place] for place in self._numeric]

    def _columns(self, rows: list[Row]) -> list[list[str]]:
        """Take the columns that start with a number, unless those repeat, as names would not."""
        columns = [[row.cells[place] for row in rows] for place in self._numeric]
        columns = [column for column in columns if is_number(column[0]) and len(column) > 1]
        return columns if len({column[0] for column in columns}) >= 0.9 * len(columns) else []


def names_or_data(row: Row, otherwise: int | None) -> Refusal:
    """Make the error for a row in doubt. If it is data, the header is row `otherwise`."""
    return Refusal(
        f"its {row} could be names, or data. Pass ",
        Option("header", row.number),
        " if it is names, or ",
        Option("header", otherwise),
        " if it is data.",
    )


def are_row_names(cells: list[str]) -> bool:
    """Whether a table's first cells are all different, and are words or whole numbers."""
    has_fractions = any(is_number(cell) and not cell.isdecimal() for cell in cells)
    return len(set(cells)) == len(cells) and not has_fractions


def counts_from_zero(cells: list[str]) -> bool:
    """Whether some cells are the names that pandas gives to columns which have none."""
    return cells == list(map(str, range(len(cells))))


def _is_scale(columns: list[list[str]]) -> bool:
    """Whether only the first row is years, or ten numbers in order, or 0, 1, 2 above fractions."""
    if len(columns) < 2:
        return False
    rows = _numbers(columns)
    has_fractions = (rows % 1 > 0).any(axis=0).all()
    if has_fractions and counts_from_zero([column[0] for column in columns]):
        return True
    rises = np.nansum(np.sign(np.diff(rows)), axis=1) / (len(columns) - 1)
    if len(columns) >= _LONG_SCALE and (
        _only_first(abs(rises) >= 0.9) or _has_equal_steps(columns)
    ):
        return True
    return _only_first(np.isin(rows, range(1800, 2200)).all(axis=1))


def _has_equal_steps(columns: list[list[str]]) -> bool:
    """Whether only the first row goes in equal steps. Of two numbers, only 0 and 1 do."""
    if len(columns) < 3:
        return bool(columns) and counts_from_zero([column[0] for column in columns])
    steps = np.diff(_numbers(columns)).round(9)
    return _only_first((steps == steps[:, :1]).all(axis=1))


def _is_written_otherwise(columns: list[list[str]]) -> bool:
    """Whether most of the first row is written unlike the cells below it."""
    return _most(_is_unlike(top, below) for top, *below in columns)


def _is_unlike(cell: str, below: list[str]) -> bool:
    """Whether no cell below has this one's form: so many digits and a point, or text with none."""

    def form(text: str) -> object:
        parts = _WHOLE_PART.match(text) if is_number(text) else None
        return (len(parts[1]), parts[2]) if parts else any(map(str.isdigit, text))

    return len(below) > 3 and form(cell) not in map(form, below)


def _numbers(columns: list[list[str]]) -> HostArray:
    """Parse some columns into rows, with NaN for whatever is not a finite number."""
    parsed = [[as_float(cell) if is_number(cell) else np.nan for cell in one] for one in columns]
    return np.where(np.abs(parsed) < 1e100, parsed, np.nan).T


def _only_first(has_trait: Any) -> bool:
    """Whether the first row has a trait that few of the others have."""
    return bool(has_trait[0] and has_trait[1:].mean() < 0.2)


def _most(truths: Iterable[bool]) -> bool:
    return sum(1 if truth else -1 for truth in truths) > 0
