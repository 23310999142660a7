"""Which of a text table's first rows names its columns, and where its data starts."""

from collections.abc import Collection
from typing import Any, TypeAlias

import numpy as np

from . import column_names
from .cells import as_float, is_missing, is_number, is_value

Row: TypeAlias = list[str]
"""Cells without the spaces around them."""

_YEARS = 1800, 2200
_LONG_RUN = 7  # numbers, which are in order by chance once in 2,520 rows


def find(
    rows: list[Row], numeric: list[int], width: int, named: Collection[str]
) -> tuple[int, bool]:
    """How many rows stand above the data, and whether the last of those is a header.

    `numeric` has the places of the columns that hold values further down. `named` has the names
    that the caller asked for, which show a row to be the header.
    """

    def tally(row: Row) -> tuple[int, int]:
        """Its values and its words, in those columns. Na is sodium."""
        cells = [row[place] for place in numeric if place < len(row)]
        cells = [cell for cell in cells if cell == "Na" or not is_missing(cell)]
        return (values := sum(map(is_value, cells))), len(cells) - values

    def is_data(row: Row) -> bool:
        values, words = tally(row)
        is_sparse = values > 0 and not words and len(row) >= width
        return len(row) >= width - 1 and (2 * values > len(numeric) or is_sparse)

    def has_names(row: Row) -> bool:
        is_title = not any(row[1:]) and len(numeric) > 1
        return len(row) >= width - 1 and 2 * tally(row)[1] >= len(numeric) and not is_title

    def merit(row: Row) -> tuple[bool, ...]:
        values, words = tally(row)
        is_all_words = words == sum(place < len(row) for place in numeric if place or row[0])
        return not values, is_all_words, len(row) >= width, bool(row[-1]), row[0][:1] != "#"

    def has_holes(row: Row) -> bool:
        """Whether a row above the first plain one of data is data too, and not a padded title."""
        return len(row) == width and (
            tally(row)[0] > 0 or sum(map(bool, row)) > 1 or " " not in row[0]
        )

    if (first := next((n for n, row in enumerate(rows) if is_data(row)), None)) is None:
        return 1, True
    if headers := [n for n in range(first) if has_names(rows[n])]:
        best = max(headers, key=lambda n: merit(rows[n]))  # the first, of those that tie
        if best + 1 in headers and tally(rows[best + 1])[1] == len(numeric) > 1:
            raise ValueError(
                f"it has two rows of words, which start {rows[best][:3]} and {rows[best + 1][:3]}. "
                "Only one row may have names"
            )
        return best + 1, True
    below = [row for row in rows[first + 1 : first + 50] if len(row) == width]
    if (
        len(rows[first]) < width
        or set(rows[first]) & set(named)
        or _are_names(rows[first], below, numeric)
    ):
        return first + 1, True
    return next((n for n in range(first) if has_holes(rows[n])), first), False


def _are_names(row: Row, below: list[Row], numeric: list[int]) -> bool:
    """Whether a first row of numbers names the columns, as years or wavelengths can.

    It does if it is unlike the rows below in two ways. If it is so in one, that may be an error.
    """
    places = [place for place in numeric if is_number(row[place])]
    complete = [other for other in below if all(is_number(other[place]) for place in places)]
    if not (places and complete):
        return False
    table = np.array([[as_float(cells[place]) for place in places] for cells in (row, *complete)])
    ours, theirs, count = table[0], table[1:], len(places)
    if len(set(ours)) < 0.9 * count:
        return False
    steps, is_whole = np.diff(table).round(9), all(row[place].isdecimal() for place in places)
    reach = np.ptp(theirs, axis=0)
    outside = (ours < theirs.min(axis=0) - reach) | (ours > theirs.max(axis=0) + reach)

    is_even = count > 2 and _is_alone(np.ptp(steps, axis=1) == 0)
    is_run = is_even or (count > 2 and _is_alone((steps > 0).all(axis=1) | (steps < 0).all(axis=1)))
    is_count = is_whole and _is_alone((table == np.arange(count)).all(axis=1))  # as pandas's is
    is_years = is_whole and _is_alone(((table >= _YEARS[0]) & (table <= _YEARS[1])).all(axis=1))
    is_rounder = is_whole and np.mean(theirs == theirs.round()) < 0.1
    is_far = len(theirs) >= 5 and outside.mean() > 0.5
    is_labelled = (is_whole or is_run) and _has_odd_label(row, below, places)

    signs = [is_run, is_count, is_years, is_rounder, is_far, is_labelled]
    signs += [is_run and count >= _LONG_RUN, is_years and count > 1, is_count and not row[0]]
    if sum(map(bool, signs)) > 1 and not (is_count and count == 1):
        return True
    if is_even or is_count or is_labelled or (is_rounder and count > 2) or (is_far and is_whole):
        raise ValueError(
            f"its first row, which starts {row[:4]}, could be the columns' names or data. If it is "
            "names, give id_column or key as one of them. If it is data, put names above it"
        )
    return False


def _is_alone(has_trait: Any) -> bool:
    """Whether the first row has it, and few of the others do."""
    return bool(has_trait[0] and has_trait[1:].mean() < 0.2)


def _has_odd_label(row: Row, below: list[Row], places: list[int]) -> bool:
    """Whether its first cell is blank, names an id, or is spelt unlike all of those below it."""

    def spelling(cell: str) -> tuple[bool, ...]:
        return any(map(str.isdigit, cell)), cell.isupper(), cell.islower()

    if 0 in places:
        return False
    others = {spelling(other[0]) for other in below}
    is_odd = len(below) > 3 and len(others) == 1 and spelling(row[0]) not in others
    return is_odd or column_names.may_be_id(row[0])
