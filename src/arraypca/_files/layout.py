"""What the first lines of a table say: its separator, its header, and where its rows start."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable
from itertools import accumulate, pairwise
from typing import NamedTuple, TypeAlias

import numpy as np

from . import column_names
from .cells import as_float, is_missing, is_number, is_value

Row: TypeAlias = list[str]
"""Cells without the spaces around them."""

_SEPARATORS = ",;\t|"
_YEARS = 1800, 2200
_LONG_RUN = 7  # numbers, which are in order by chance once in 2,520 rows


class Layout(NamedTuple):
    separator: str
    names: list[str | None]
    """One for each cell of a row. A column with neither a name nor a value has none."""
    start: int
    """How many lines come before the rows."""
    sample: list[Row]
    """The first of the rows."""


def layout_of(lines: list[str], separator: str | None, named: Collection[str]) -> Layout:
    """`named` has the columns that the caller asked for, which show a row to be the header."""
    separator = separator or _separator(lines)
    ends, rows = _split(lines, separator)
    if not rows:
        raise ValueError("it is empty")
    width = _usual_length(rows)
    later = [row for row in rows[len(rows) // 2 :] if len(row) == width][:100]
    numeric = [place for place, cells in enumerate(zip(*later, strict=True)) if _are_values(cells)]
    above, header = _header(rows, numeric, width, named)
    body = [row for row in rows[above:] if len(row) == width]
    used = [any(cells) for cells in zip([""] * width, *body, strict=True)]
    _refuse_misleading_splits(body, separator, used)
    if header is None:
        names = [f"x{place}" if is_used else None for place, is_used in enumerate(used)]
    else:
        names = _names(_widened(header, body, used), used)
    return Layout(separator, names, ends[above - 1] if above else 0, body)


def _split(lines: Iterable[str], separator: str) -> tuple[list[int], list[Row]]:
    """The rows that are not empty, after the number of the line at which each ends."""
    reader, ends, rows = csv.reader(lines, delimiter=separator), list[int](), list[Row]()
    for cells in reader:
        if any(row := [cell.strip() for cell in cells]):
            ends.append(reader.line_num)
            rows.append(row)
    return ends, rows


def _separator(lines: list[str]) -> str:
    """That which makes the most of the text numbers, in rows of one length."""
    lines = lines[
        : next(
            (n for n, size in enumerate(accumulate(map(len, lines))) if size > 2**16 and n > 4),
            None,
        )
    ]

    def merit(separator: str) -> tuple[bool, int]:
        try:
            rows = _split(lines, separator)[1]
        except csv.Error:  # as when a whole line would be one huge cell
            return False, -1
        width = _usual_length(rows) if rows else 0
        cells = [cell for row in rows if len(row) == width for cell in row]
        return width > 1, sum(len(cell) for cell in cells if is_value(cell))

    merits = {separator: merit(separator) for separator in _SEPARATORS}
    best = max(merits, key=lambda separator: (all(merits[separator]), merits[separator]))
    return " " if not all(merits[best]) and merit(" ") > (True, merits[best][1]) else best


def _usual_length(rows: list[Row]) -> int:
    lengths = Counter(map(len, rows[len(rows) // 2 - (len(rows) > 2) :]))
    return max(lengths, key=lambda length: (lengths[length], length))


def _are_values(cells: Iterable[str]) -> bool:
    filled = [cell for cell in cells if not is_missing(cell)]
    return 2 * sum(map(is_value, filled)) > len(filled)


def _header(
    rows: list[Row], numeric: list[int], width: int, named: Collection[str]
) -> tuple[int, Row | None]:
    """How many rows stand above the data, and the one that names the columns, if any does."""

    def tally(row: Row) -> tuple[int, int]:
        """Its values and its words, in the columns of numbers."""
        cells = [row[place] for place in numeric if place < len(row) and not is_missing(row[place])]
        return (values := sum(map(is_value, cells))), len(cells) - values

    def is_data(row: Row) -> bool:
        values, words = tally(row)
        return len(row) >= width - 1 and (
            2 * values > len(numeric) or (values > words == 0 and len(row) >= width)
        )

    def has_names(row: Row) -> bool:
        is_title = sum(map(bool, row)) == 1 and len(numeric) > 1
        return len(row) >= width - 1 and 2 * tally(row)[1] >= len(numeric) and not is_title

    if (first := next((n for n, row in enumerate(rows) if is_data(row)), None)) is None:
        return 1, rows[0]
    headers = [n for n in range(first) if has_names(rows[n])]
    if not headers:
        is_header = _are_names(rows[first], rows[first + 1 : first + 50], numeric, width, named)
        if is_header:
            return first + 1, rows[first]
        blank = (n for n in range(first) if len(rows[n]) == width and sum(map(bool, rows[n])) > 1)
        return next((n for n in blank if not any(tally(rows[n]))), first), None
    last = headers[-1]
    if last - 1 in headers and tally(rows[last - 1])[1] == len(numeric) > 1:
        raise ValueError(
            f"it has two rows of names, which start {rows[last - 1][:3]} and {rows[last][:3]}. "
            "Keep only one"
        )
    return last + 1, rows[last]


def _are_names(
    row: Row, below: list[Row], numeric: list[int], width: int, named: Collection[str]
) -> bool:
    """Whether a first row of numbers names the columns, as years or wavelengths can."""
    below = [other for other in below if len(other) == width]
    labels = [cell for place, cell in enumerate(row) if place not in numeric]
    has_corner = not row[0] and (
        0 not in numeric or [o[0] for o in below[:3]] in (["0", "1", "2"], ["1", "2", "3"])
    )
    if (
        len(row) < width
        or has_corner
        or set(row) & set(named)
        or any(map(column_names.may_be_id, filter(None, labels)))
    ):
        return True
    places = [place for place in numeric if is_number(row[place])]
    complete = [other for other in below if all(is_number(other[place]) for place in places)]
    if len(places) < 2 or not complete:
        return False
    ours, *others = np.array([[as_float(r[place]) for place in places] for r in (row, *complete)])
    theirs, is_whole = np.array(others), bool((ours == ours.round()).all())
    if len(set(ours)) < 0.9 * len(ours):
        return False

    # Each of these would be unusual in a row of data.
    steps, their_steps = np.diff(ours).round(9), np.diff(theirs).round(9)
    is_even = (
        len(ours) > 2 and np.ptp(steps) == 0 and np.mean(np.ptp(their_steps, axis=1) == 0) < 0.5
    )
    is_ordered = len(ours) > 2 and _ordered(steps) and np.mean(_ordered(their_steps)) < 0.5
    is_rounder = is_whole and np.mean(theirs == theirs.round()) < 0.1
    reach = np.ptp(theirs, axis=0)
    outside = (ours < theirs.min(axis=0) - reach) | (ours > theirs.max(axis=0) + reach)
    is_far = len(theirs) >= 5 and outside.mean() > 0.5
    is_usual = is_whole and (
        (ours == np.arange(len(ours))).all() or _YEARS[0] <= ours.min() <= ours.max() <= _YEARS[1]
    )
    is_run = is_even or is_ordered
    if (
        sum(map(bool, (is_run, is_rounder, is_far, is_usual, is_run and len(ours) >= _LONG_RUN)))
        > 1
    ):
        return True
    if is_even or (is_rounder and len(ours) > 2) or (is_far and is_whole):
        raise ValueError(
            f"its first row, which starts {row[:4]}, could be the columns' names or data. If it is "
            "names, give id_column or key as one of them. If it is data, put names above it"
        )
    return False


def _ordered(steps: np.ndarray) -> np.ndarray:
    return np.asarray((steps > 0).all(axis=-1) | (steps < 0).all(axis=-1))


def _refuse_misleading_splits(body: list[Row], separator: str, used: list[bool]) -> None:
    if separator == " " and not all(cell for row in body for cell in row[:-1]):
        raise ValueError("its columns are lined up with spaces. Save it with commas or tabs")
    for cell in (cell for row in body for cell in row if "\n" in cell):
        inner = (line.split(separator) for line in cell.splitlines()[1:-1])
        if any(len(row) == len(used) > 2 and any(map(is_number, row)) for row in inner):
            raise ValueError(f"the quote before {cell!r:.30} runs on over whole rows. Remove it")


def _widened(header: Row, body: list[Row], used: list[bool]) -> Row:
    """With a cell for each of a row's."""
    if header[0] == "#" and len(header) > len(used):  # NumPy's mark of a header
        header = header[1:]
    if len(header) == len(used) - 1 and used[-1]:
        firsts = [row[0] for row in body]
        counts = [int(cell) for cell in firsts if cell.isdecimal()]
        are_counts = len(counts) == len(firsts) > 2 and all(a < b for a, b in pairwise(counts))
        if len(set(firsts)) == len(firsts) and (are_counts or not _are_values(firsts)):
            return ["", *header]  # R writes no cell above the rows' names
    if any(header[len(used) :]) or any(used[len(header) :]):
        raise ValueError(
            f"its header has {len(header)} cells, but its rows have {len(used)}. Name every "
            "column, and put quotes around a cell that holds the separator"
        )
    return (header + [""] * len(used))[: len(used)]


def _names(header: Row, used: list[bool]) -> list[str | None]:
    """Blank and repeated ones are told apart as pandas does it."""
    names, seen = list[str | None](), Counter[str]()
    for place, cell in enumerate(header):
        name = (cell.removeprefix("# ") if place == 0 else cell) or f"Unnamed: {place}"
        names.append(
            (f"{name}.{seen[name]}" if seen[name] else name) if cell or used[place] else None
        )
        seen[name] += 1
    return names


def is_note(cells: Iterable[str]) -> bool:
    """Whether a row without values is a footnote, and not an id whose values are all missing."""
    filled = list(filter(None, cells))
    return len(filled) == 1 and bool(
        re.search(r"(?i)^[#*(`]|: |^(source|note)s?\b|(\s\S+){4}", filled[0])
    )
