"""Find which of a text table's first rows names its columns.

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

# The header is judged by at most this many rows.
_JUDGED_ROWS = 50
# The header is judged by at most this many columns, which are evenly spaced.
_JUDGED_COLUMNS = 64
# This many numbers in order are a scale. Ten are in order by chance once in 10! / 2, or 1.8
# million, rows.
_LONG_SCALE = 10
_WHOLE_PART = re.compile(r"\W?+(\d*+)([.,]?+)")


def is_geo_metadata(cells: list[str]) -> bool:
    """Tell whether a line is the metadata above a GEO series matrix, which may be a row's width."""
    return cells[0].startswith(("!Series_", "!Sample_"))


class Row(NamedTuple):
    """One of the first rows of a table that are not empty."""

    number: int
    """The row's number in the file, counted from 0 with the empty rows."""
    offset: int
    """The number of characters that come before the row."""
    cells: list[str]

    def __str__(self) -> str:
        return f"row {self.number} ({', '.join(f'{cell!r:.20}' for cell in self.cells[:4])}...)"


class Head:
    """The first rows of a table, among which the header is found by the columns of numbers."""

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
        """Find the row that names the columns, or return None if the table has no such row.

        `named` has the column names that the caller gave, and a first row with one of them is the
        header. A row that could be either names or data is refused.
        """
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
        """Tell whether a row has words above the numbers, but no value and no label such as s1."""
        cells = self._numeric_cells(row)
        is_numbered = self.has_labels and any(map(str.isdigit, row.cells[0]))
        return any(map(is_word, cells)) and not any(map(is_value, cells)) and not is_numbered

    def _numeric_cells(self, row: Row) -> list[str]:
        """Give a row's cells in the sampled columns that hold numbers."""
        return [row.cells[place] for place in self._numeric]

    def _columns(self, rows: list[Row]) -> list[list[str]]:
        """Give the cells of these rows by column, for the numeric columns that start with a number.

        Give no columns if over a tenth of those first numbers are repeats, as names would not be.
        """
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
    """Tell whether the cells of a first column are distinct, and are words or whole numbers."""
    has_fractions = any(is_number(cell) and not cell.isdecimal() for cell in cells)
    return len(set(cells)) == len(cells) and not has_fractions


def counts_from_zero(cells: list[str]) -> bool:
    """Tell whether the cells are "0", "1", "2" and so on, as pandas numbers unnamed columns."""
    return cells == list(map(str, range(len(cells))))


def _is_scale(columns: list[list[str]]) -> bool:
    """Tell whether the first row of these columns is a header of numbers, unlike the rows below.

    Such a header is years, or ten or more numbers in order, or 0, 1, 2... above fractions.
    """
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
    """Tell whether the first row goes in equal steps, and few of the other rows do.

    With fewer than three columns, the first row must count from 0.
    """
    if len(columns) < 3:
        return bool(columns) and counts_from_zero([column[0] for column in columns])
    steps = np.diff(_numbers(columns)).round(9)
    return _only_first((steps == steps[:, :1]).all(axis=1))


def _is_written_otherwise(columns: list[list[str]]) -> bool:
    """Tell whether most cells of the first row are written unlike the cells below them."""
    return _most(_is_unlike(top, below) for top, *below in columns)


def _is_unlike(cell: str, below: list[str]) -> bool:
    """Tell whether a cell is written in a form that none of the cells `below` has.

    A number's form is its count of whole digits and its decimal mark. The form of other text is
    whether it has a digit. It takes at least four cells below to tell.
    """

    def form(text: str) -> object:
        parts = _WHOLE_PART.match(text) if is_number(text) else None
        return (len(parts[1]), parts[2]) if parts else any(map(str.isdigit, text))

    return len(below) > 3 and form(cell) not in map(form, below)


def _numbers(columns: list[list[str]]) -> HostArray:
    """Parse some columns into rows, with NaN for whatever is not a finite number."""
    parsed = [[as_float(cell) if is_number(cell) else np.nan for cell in one] for one in columns]
    return np.where(np.abs(parsed) < 1e100, parsed, np.nan).T


def _only_first(has_trait: Any) -> bool:
    """Tell whether the first row has a trait, and under a fifth of the other rows have it."""
    return bool(has_trait[0] and has_trait[1:].mean() < 0.2)


def _most(truths: Iterable[bool]) -> bool:
    """Tell whether more than half of the values are true."""
    return sum(1 if truth else -1 for truth in truths) > 0
