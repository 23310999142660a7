"""What the first lines of a table say: its separator, its columns' names, and its first rows."""

import csv
from collections import Counter
from collections.abc import Collection, Iterable
from itertools import accumulate, pairwise
from typing import NamedTuple

from . import header
from .cells import is_missing, is_value
from .header import Row

_SEPARATORS = ",;\t|"
_LONGEST_CELL, _TEXT_TO_SPLIT = 2**26, 2**16


class Layout(NamedTuple):
    separator: str
    names: list[str]
    """One for each cell of a row."""
    unnamed: set[int]
    """The places of those that the file does not give."""
    titles: list[str]
    """The other text above the rows."""
    start: int
    """How many lines come before the rows."""
    sample: list[Row]
    """The first of the rows."""


def layout_of(
    lines: list[str], is_whole: bool, separator: str | None, named: Collection[str]
) -> Layout:
    """`named` has the columns that the caller asked for."""
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))  # which has no local form
    separator = separator or _separator(lines)
    ends, rows = _split(lines, separator)
    if not rows:
        raise ValueError("it is empty")
    rows = rows if is_whole or len(rows) < 3 else rows[:-1]  # which may be cut short
    width = _usual_length(rows)
    later = [row for row in rows[len(rows) // 3 or len(rows) > 1 :] if len(row) == width]
    numeric = [place for place, cells in enumerate(zip(*later, strict=True)) if _are_values(cells)]
    above, has_header = header.find(rows, numeric, width, named)
    body = [row for row in rows[above:] if len(row) == width]
    if separator == " " and not all(cell for row in body for cell in row[:-1]):
        raise ValueError("its columns are lined up with spaces. Save it with commas or tabs")
    given = _widened(rows[above - 1], body, width) if has_header else [""] * width
    return Layout(
        separator,
        _names(given) if has_header else [f"x{place}" for place in range(width)],
        {place for place, name in enumerate(given) if not name},
        [" ".join(filter(None, row)) for row in rows[: above - has_header]],
        ends[above - 1] if above else 0,
        body,
    )


def _split(lines: Iterable[str], separator: str) -> tuple[list[int], list[Row]]:
    """The rows that are not empty, after the number of the line at which each ends."""
    reader, ends, rows = csv.reader(lines, delimiter=separator), list[int](), list[Row]()
    for cells in reader:
        if any(row := [cell.strip() for cell in cells]):
            ends.append(reader.line_num)
            rows.append(row)
    return ends, rows


def _separator(lines: list[str]) -> str:
    """That which gives numbers, the most rows of one length, and then the most text as numbers."""
    sizes = enumerate(accumulate(map(len, lines)))
    lines = lines[: next((n for n, size in sizes if size > _TEXT_TO_SPLIT and n > 4), None)]

    def merit(separator: str) -> tuple[int, ...]:
        rows = _split(lines, separator)[1]
        width = _usual_length(rows) if rows else 0
        even = [row for row in rows if len(row) == width]
        covered = sum(len(cell) for row in even for cell in row if is_value(cell))
        return (
            covered > 0,
            separator == "\t" and width > 1,
            covered and len(even),
            width > 1,
            covered,
        )

    best = max(_SEPARATORS, key=merit)
    return " " if not merit(best)[0] and merit(" ")[0] else best


def _usual_length(rows: list[Row]) -> int:
    lengths = Counter(map(len, rows[len(rows) // 2 - (len(rows) > 2) :]))
    return max(lengths, key=lambda length: (lengths[length], length))


def _are_values(cells: Iterable[str]) -> bool:
    filled = [cell for cell in cells if not is_missing(cell)][:100]
    return 2 * sum(map(is_value, filled)) > len(filled)


def _widened(names: Row, body: list[Row], width: int) -> Row:
    """With a cell for each of a row's."""
    if names[0] == "#" and len(names) > width:  # NumPy's mark of a header
        names = names[1:]
    if len(names) == width - 1 and any(row[-1] for row in body):
        firsts = [row[0] for row in body]
        counts = [int(cell) for cell in firsts if cell.isdecimal()]
        are_counts = len(counts) == len(firsts) > 2 and all(a < b for a, b in pairwise(counts))
        if len(set(firsts)) == len(firsts) and (are_counts or not _are_values(firsts)):
            return ["", *names]  # R writes no cell above the rows' names
    if any(names[width:]) or any(any(row[len(names) :]) for row in body):
        raise ValueError(
            f"its header has {len(names)} cells, but its rows have {width}. Name every column, and "
            "put quotes around a cell that holds the separator"
        )
    return (names + [""] * width)[:width]


def _names(given: Row) -> list[str]:
    """Blank and repeated ones are told apart as pandas does it."""
    names, seen = list[str](), Counter[str]()
    for place, cell in enumerate(given):
        name = (cell.removeprefix("# ") if place == 0 else cell) or f"Unnamed: {place}"
        names.append(f"{name}.{seen[name]}" if seen[name] else name)
        seen[name] += 1
    return names
