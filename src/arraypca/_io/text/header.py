"""Find which of a text table's first rows names its columns.

The first full row is the header if it has words above the numbers, or if it is numbers that name
columns, such as years or wavelengths. Whatever is less clear is refused, with the options that
settle it.
"""

import re
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import numpy as np

from ..._backend.space import HostArray
from ..refusal import Option, Refusal, either
from .cells import as_float, is_missing, is_number, is_value, is_word

# The header is judged by at most this many rows and columns, and the columns are evenly spaced.
# Each cell is matched in Python, so more would slow the opening of every file. With far fewer, a
# row of data would more often stand out by chance.
_JUDGED_ROWS = 50
_JUDGED_COLUMNS = 64
# This many numbers in order may be a header. Ten are in order by chance once in 10! / 2, or 1.8
# million, rows.
_FEWEST_IN_ORDER = 10
# The remaining thresholds are judgements. Looser ones take a row of data for the header, and
# stricter ones take a header for data.
# Numbers are in order if their rises less their falls, or the reverse, are this share of the steps.
# That allows one step in twenty to go back, as where the ranges of two detectors overlap.
_IN_ORDER = 0.9
# This share of a header's numbers must be distinct.
_DISTINCT = 0.9
# A trait marks out the first row only if under this share of the other rows have it too.
_RARE = 0.2
# It takes this many cells to show how a column is usually written.
_FEWEST_BELOW = 4
_YEARS = range(1800, 2200)
# Any sign, then the digits before the decimal mark, and then that mark.
_WHOLE_PART = re.compile(r"\W?+(\d*+)([.,]?+)")


def is_geo_metadata(cells: list[str]) -> bool:
    """Tell whether a line is metadata of a series matrix from GEO, the Gene Expression Omnibus.

    Such lines stand above the table, and may have as many cells as its rows.
    """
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


class FirstRows:
    """A table's first rows, among which the header is found by how it differs from the numbers.

    Only the rows of `width` cells count, and not those that are comments or GEO's metadata.
    """

    def __init__(self, rows: list[Row], width: int) -> None:
        rows = [row for row in rows if len(row.cells) == width and row.cells[0][:2] != "# "]
        rows = [row for row in rows if not is_geo_metadata(row.cells)]
        # The first third of the rows may be titles and names, so it does not say what is numeric.
        later = [row.cells for row in rows[(len(rows) + 2) // 3 :][:_JUDGED_ROWS]]
        self._numeric = [
            position
            for position in range(0, width, width // _JUDGED_COLUMNS + 1)
            if _most(
                is_value(cells[position]) for cells in later if not is_missing(cells[position])
            )
        ]
        """The positions of the judged columns in which most cells are numbers."""
        self.starts_with_text = 0 not in self._numeric
        """Whether the first column is not numeric, as when it names the rows."""
        last = max(self._numeric, default=0)
        self._full = [
            row for row in rows if row.cells[last] or _most(map(is_word, self._numeric_cells(row)))
        ]
        """The rows that could be names or data, unlike a title padded with empty cells."""

    def find_header(self, named: Collection[str]) -> Row | None:
        """Find the row that names the columns, or return None if the table has no such row.

        That is the first row that is no title, if it has words above the numeric columns, is
        numbers such as years, has an empty cell above the row names, or holds one of `named`, the
        column names that the user asked for. A row that could be either names or data is refused,
        and so is a second row of names.
        """
        if len(self._full) < 2 or not self._numeric:  # there is nothing to compare with
            return next((row for row in self._full if not all(map(is_value, row.cells))), None)
        first, second, *below = self._full[:_JUDGED_ROWS]
        if self.could_be_units(second):  # "site,wind,rain" above ",m/s,mm"
            raise Refusal(
                f"it has two rows of names, {first} and {second}. Take one, and so skip the other, "
                "with ",
                *either([Option("header", first.number), Option("header", second.number)]),
            )
        # Names are distinct, so a repeated word, such as "ND" for a failed reading, counts once.
        words = set(filter(is_word, self._numeric_cells(first)))
        has_values = any(map(is_value, self._numeric_cells(first)))
        if words and (not has_values or 2 * len(words) >= len(self._numeric)):
            # The first row is names, as in "id,a,b". But so may the second be: "nm,450,550".
            columns = self._columns_under_numbers([second, *below])
            if _is_numeric_header(columns) or (len(columns) > 2 and _is_written_otherwise(columns)):
                raise names_or_data(second, otherwise=first.number)
            return first
        # The first row is mostly numbers, which may still be names, as in "country,2019,2020".
        columns = self._columns_under_numbers([first, second, *below])
        first_cells = [row.cells[0] for row in (second, *below)]
        is_above_row_names = not first.cells[0] and are_row_names(first_cells)
        if (
            _is_numeric_header(columns)
            or is_above_row_names
            or not set(first.cells).isdisjoint(named)
        ):
            return first
        # A weaker sign of names leaves doubt: "id" above "s1", a stray word, or "10,20,30".
        starts_oddly = self.starts_with_text and _is_unlike(first.cells[0], first_cells)
        if words or starts_oddly or _has_equal_steps(columns) or _is_written_otherwise(columns):
            raise names_or_data(first, otherwise=None)
        return None

    def could_be_units(self, row: Row) -> bool:
        """Tell whether a row could be units, or other names, rather than data.

        It could if it has words but no number in the columns that are numeric further down. But if
        the first column is text and this row's cell there has a digit, as in `s1,ND,ND`, the row is
        taken for data whose measurements failed.
        """
        cells = self._numeric_cells(row)
        is_numbered = self.starts_with_text and any(map(str.isdigit, row.cells[0]))
        return any(map(is_word, cells)) and not any(map(is_value, cells)) and not is_numbered

    def _numeric_cells(self, row: Row) -> list[str]:
        """Give a row's cells in the numeric columns, among the 64 or fewer that are judged."""
        return [row.cells[position] for position in self._numeric]

    def _columns_under_numbers(self, rows: list[Row]) -> list[list[str]]:
        """Give the cells of `rows` as one list for each numeric column whose top cell is a number.

        The result serves to judge whether `rows[0]` is a header of numbers. It is empty if there is
        only one row, or if over a tenth of the top cells are repeats, as names would not be.
        """
        columns = [[row.cells[position] for row in rows] for position in self._numeric]
        columns = [column for column in columns if is_number(column[0]) and len(column) > 1]
        return columns if len({column[0] for column in columns}) >= _DISTINCT * len(columns) else []


def names_or_data(row: Row, otherwise: int | None) -> Refusal:
    """Make the error for a row that could be column names or data, with a `header=` for each.

    `otherwise` is the option to suggest if the row is data: the number of the real header's row, or
    None for no header.
    """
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


def _is_numeric_header(columns: list[list[str]]) -> bool:
    """Tell whether the top cells of these columns of numbers are names, and not data.

    Each column is a list of cells from the top down. The top cells are names if they are 0, 1, 2...
    above fractions. They also are if, unlike over four fifths of the rows below, they are years, or
    are ten or more numbers in order or in equal steps. With under two columns they never are.
    """
    if len(columns) < 2:
        return False
    rows = _numbers(columns)
    has_fractions = (rows % 1 > 0).any(axis=0).all()
    if has_fractions and counts_from_zero([column[0] for column in columns]):
        return True
    rises = np.nansum(np.sign(np.diff(rows)), axis=1) / (len(columns) - 1)
    if len(columns) >= _FEWEST_IN_ORDER and (
        _only_first(abs(rises) >= _IN_ORDER) or _has_equal_steps(columns)
    ):
        return True
    return _only_first(np.isin(rows, _YEARS).all(axis=1))


def _has_equal_steps(columns: list[list[str]]) -> bool:
    """Tell whether the top row goes in equal steps, as 10, 20, 30 does, and few other rows do.

    Each column is a list of cells from the top down. With only one or two columns, tell instead
    whether the top row counts from 0.
    """
    if len(columns) < 3:
        return bool(columns) and counts_from_zero([column[0] for column in columns])
    steps = np.diff(_numbers(columns)).round(9)  # so that 0.3 - 0.2 equals 0.2 - 0.1
    return _only_first((steps == steps[:, :1]).all(axis=1))


def _is_written_otherwise(columns: list[list[str]]) -> bool:
    """Tell whether, in most columns, the top cell is written unlike all the cells below it.

    Each column is a list of cells from the top down. "450" is unlike "0.5" and "0.7", for example.
    """
    return _most(_is_unlike(top, below) for top, *below in columns)


def _is_unlike(cell: str, below: list[str]) -> bool:
    """Tell whether a cell is written in a form that none of the cells `below` has.

    A number's form is its count of digits before the decimal mark, and that mark if it has one. The
    form of other text is whether it has a digit. With under four cells below, return False.
    """

    def form(text: str) -> object:
        parts = _WHOLE_PART.match(text) if is_number(text) else None
        return (len(parts[1]), parts[2]) if parts else any(map(str.isdigit, text))

    return len(below) >= _FEWEST_BELOW and form(cell) not in map(form, below)


def _numbers(columns: list[list[str]]) -> HostArray:
    """Parse lists of cells, one for each column, into a float array of (rows, columns).

    A cell is NaN if it is no number, or is so large (1e100) that arithmetic on it might overflow.
    """
    parsed = [[as_float(cell) if is_number(cell) else np.nan for cell in one] for one in columns]
    return np.where(np.abs(parsed) < 1e100, parsed, np.nan).T


def _only_first(has_trait: Any) -> bool:
    """Tell whether the first of an array of booleans is true, and under a fifth of the rest."""
    return bool(has_trait[0] and has_trait[1:].mean() < _RARE)


def _most(truths: Iterable[bool]) -> bool:
    """Tell whether more than half of the values are true."""
    return sum(1 if truth else -1 for truth in truths) > 0
