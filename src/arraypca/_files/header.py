"""Which of a text table's first rows names its columns.

The header is the row of words above the first row of numbers. A row of numbers is the header only
if it is a scale, such as years or wavelengths. Whatever is less clear is refused, with the options
that settle it.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from .._backend.space import HostArray
from .cells import as_float, is_missing, is_number, is_value, is_word
from .refusal import Option, Refusal

_MOST_COLUMNS_TO_JUDGE = 256
_FIRST_YEAR, _LAST_YEAR = 1800, 2200
_LONG_SCALE = 10  # numbers, which are in order by chance once in 1.8 million rows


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
    """The first rows of a table, judged by the columns that hold numbers further down."""

    def __init__(self, rows: list[Row], width: int) -> None:
        self._rows = rows
        self._width = width
        later = [row.cells for row in rows[(len(rows) + 2) // 3 :] if len(row.cells) == width][:100]
        places = range(0, width, width // _MOST_COLUMNS_TO_JUDGE + 1)
        self._numeric = [place for place in places if _are_values([row[place] for row in later])]

    def header(self, named: Collection[str]) -> Row | None:
        """Find the row of names, if there is one. A row that has a cell of `named` is names."""
        first = next(filter(self._has_numbers, self._rows), None)
        if first is None:
            return next(row for row in self._rows if len(row.cells) == self._width)
        position = self._rows.index(first)
        below = [row for row in self._rows[position + 1 :] if len(row.cells) == self._width][:50]
        is_scale = _is_scale(first.cells, [row.cells for row in below], self._numeric)
        if worded := self._row_of_words(self._rows[:position]):
            if is_scale:
                raise _names_or_data(first, otherwise=worded.number)
            return worded
        if below and self.has_words(below[0]):
            raise _two_headers(first, below[0])
        if is_scale or not set(first.cells).isdisjoint(named):
            return first
        if is_scale is None or len(first.cells) < self._width:
            raise _names_or_data(first, otherwise=None)
        return None

    def has_words(self, row: Row) -> bool:
        """Whether a row is not a title, and has words in at least half of the numeric columns."""
        cells = self._numeric_cells(row)
        words = sum(map(is_word, cells))
        is_padded_title = len(row.cells) > 1 and not any(row.cells[1:])
        return 2 * words >= len(cells) > 0 and not is_padded_title

    def _has_numbers(self, row: Row) -> bool:
        """Whether a row has values in most of the numeric columns."""
        return 2 * sum(map(is_value, self._numeric_cells(row))) > len(self._numeric)

    def _row_of_words(self, rows: list[Row]) -> Row | None:
        """Pick the header among the rows above the data. A comment is one if nothing else is."""
        worded = list(filter(self.has_words, rows))
        fitting = [row for row in worded if len(row.cells) == self._width]
        uncommented = [row for row in fitting if not row.cells[0].startswith("#")]
        only_words = [row for row in uncommented if not any(map(is_value, row.cells))]
        while len(only_words) > 1 and not all(self._numeric_cells(only_words[0])[1:]):
            del only_words[0]  # it has gaps, as a padded preamble or the names of groups do
        if len(only_words) > 1:
            raise _two_headers(*only_words[-2:])
        return next(iter(only_words or uncommented or fitting[::-1] or worded[::-1]), None)

    def _numeric_cells(self, row: Row) -> list[str]:
        """Take a row's cells in the numeric columns. One that is far too short has none."""
        cells = row.cells
        if len(cells) == self._width - 1:  # R writes no cell above the rows' names
            cells = ["", *cells]
        return [cells[place] for place in self._numeric] if len(cells) >= self._width else []


def _is_scale(row: list[str], below: list[list[str]], numeric: list[int]) -> bool | None:
    """Whether a row of numbers names the columns of the rows below it. None if it may or may not.

    It does if it is years, or equal steps that stand out, or in order and also long, far from the
    numbers below, or after the blank cell above row names.
    """
    row = [""] * (len(below[0]) - len(row)) + row if below else []
    places = [place for place in numeric if place < len(row) and is_number(row[place])]
    table = np.array([[_number(cells[place]) for place in places] for cells in (row, *below)])
    if not places or len(set(table[0])) < 0.9 * len(places):
        return False
    with np.errstate(all="ignore"):
        are_years = (table % 1 == 0) & (table >= _FIRST_YEAR) & (table <= _LAST_YEAR)
        steps = np.diff(table).round(9)
        is_far = _is_far(table)
    if len(places) > 1 and _only_first(are_years.all(axis=1)):
        return True
    is_in_order = _only_first(np.abs(np.nansum(np.sign(steps), axis=1)) >= 0.9 * steps.shape[1])
    if is_in_order and (is_far or len(places) >= _LONG_SCALE or not row[0]):
        return True
    is_even = len(places) > 2 and _only_first((steps == steps[:, :1]).all(axis=1))
    if [row[place] for place in places] == ["0", "1"]:  # as pandas names two columns
        is_even = _only_first((table == table[0]).all(axis=1))
    stands_out = is_far or _is_spelt_otherwise(row, below, places)
    return None if is_even != stands_out else is_even


def _only_first(has_trait: HostArray) -> bool:
    """Whether the first row has a trait that few of the others have."""
    return bool(has_trait[0] and has_trait[1:].mean() < 0.2)


def _is_far(table: HostArray) -> bool:
    """Whether most of the first row is farther from the numbers below than those are spread."""
    low, high = np.fmin.reduce(table[1:]), np.fmax.reduce(table[1:])
    is_outside = (table[0] < 2 * low - high) | (table[0] > 2 * high - low)
    return len(table) > 5 and bool(is_outside.mean() > 0.5)


def _is_spelt_otherwise(row: list[str], below: list[list[str]], places: list[int]) -> bool:
    """Whether a row is whole numbers above fractions, or has a word above numbered labels."""

    def lacks(marks: str, place: int) -> bool:
        has_mark = [not set(marks).isdisjoint(cells[place]) for cells in (row, *below)]
        return _only_first(~np.array(has_mark))

    is_whole = np.mean([lacks(".,", place) for place in places]) > 0.5
    return bool(is_whole) or (0 not in places and lacks("0123456789", 0))


def _names_or_data(row: Row, otherwise: int | None) -> Refusal:
    return Refusal(
        f"its {row} could be the columns' names or data. Pass ",
        Option("header", row.number),
        " if it is names, or ",
        Option("header", otherwise),
        " if it is data.",
    )


def _two_headers(first: Row, second: Row) -> Refusal:
    return Refusal(
        f"it has two rows of names, {first} and {second}. Take one, and so skip the other, with ",
        Option("header", first.number),
        " or ",
        Option("header", second.number),
    )


def _are_values(cells: list[str]) -> bool:
    filled = [cell for cell in cells if not is_missing(cell)]
    return 2 * sum(map(is_value, filled)) > len(filled)


def _number(cell: str) -> float:
    return as_float(cell) if is_number(cell) else np.nan
