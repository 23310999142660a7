"""What the first lines of a table say: its separator, its columns' names, and its first rows."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from . import lines
from .cells import is_value
from .header import Head, Row, are_row_names, counts_from_zero
from .refusal import Option, Refusal
from .shard import Header

MOST_NOTES = 100
"""How many lines may be skipped above a table, and how many more within it and below it."""

_SEPARATORS = "\t,;| "
_MOST_COLUMNS = 2_000_000
_SAMPLED_ROWS = 1000
_ENOUGH_ROWS = {
    2**17: 200,
    2**19: 16,
    2**21: 8,
    2**23: 5,
    2**25: 3,
}  # by the characters that were read
_NOTE = re.compile(r"[*`]|#\s|[-=]{3}|[^:]*+:\s")


class Layout(NamedTuple):
    """Where a table's rows are in its file, and what its columns are called."""

    separator: str
    names: list[str]
    """One for each cell of a row."""
    unnamed: set[int]
    """The places of the names that the file does not give."""
    titles: list[str]
    """The other lines above the rows."""
    start: int
    """How many bytes come before the rows."""
    sample: list[list[str]]
    """The first of the rows."""
    is_whole: bool
    """Whether the sample has them all."""


def is_note(cells: list[str], width: int) -> bool:
    """Whether a line is a remark and could not be a row: a comment, `Source: ...` or a sentence."""
    text = " ".join(filter(None, cells))
    if text.startswith("# ") and (len(cells) != width or not any(map(is_value, cells))):
        return True
    if len(cells) == width:
        return width > 1 and not any(cells[1:]) and bool(_NOTE.match(text))
    return not any(map(is_value, cells)) and bool(_NOTE.match(text) or text.count(" ") > 1)


def separator_of(path: Path) -> str:
    """Find the separator that splits the most lines alike, among those that give numbers."""
    text = _enough_text(path, ",")[0]

    def merit(separator: str) -> tuple[float, ...]:
        spaced = lines.single_spaced(text.encode()).decode() if separator == " " else text
        rows = [row.cells for row in _rows(spaced, separator, 2 * MOST_NOTES + 2)]
        width = _usual_width(rows)
        even = [row[:64] + row[64:][-64:] for row in rows if len(row) == width]
        digits = sum(len(cell) for row in even for cell in row if is_value(cell))
        if width == 1 and any("," in row[0] and not is_value(row[0]) for row in even):
            digits = 0  # a header with commas shows that the rows' commas are not decimal ones
        alike = [len(row) == width for row in rows if not row[0].startswith("#")]
        return digits > 0, sum(alike) / max(len(alike), 1), width > 1, separator != " ", digits

    return max((one for one in _SEPARATORS if one in text or one == "\t"), key=merit)


def layout_of(path: Path, separator: str, header: Header, named: Collection[str]) -> Layout:
    """Find a table's header and its first rows. `named` has the columns that were asked for."""
    text, is_whole = _enough_text(path, separator)
    rows = _rows(text, separator, _SAMPLED_ROWS)
    if not rows:
        raise ValueError("it is empty")
    width = _usual_width([row.cells for row in rows])
    if width > _MOST_COLUMNS:
        raise ValueError(f"it has {width:,} columns, but the limit for text is {_MOST_COLUMNS:,}")
    head = Head(rows, width)
    names = head.header(named) if header == "auto" else _numbered(rows, header)
    first = rows.index(names) + 1 if names else 0
    while first < len(rows) and _is_no_row(rows[first], head, width, names is not None):
        first += 1
    if header == "auto" and first and not names and _could_be_names(rows[first - 1].cells, width):
        names = rows[first - 1]
    titles = [row for row in rows[:first] if row is not names]
    if not isinstance(header, int):
        _refuse_to_skip_data(titles, names, width)
    sample = [row.cells for row in rows[first:] if len(row.cells) == width]
    given = _widened(names, sample, width) if names else [""] * width
    return Layout(
        separator,
        _distinct(given) if names else [f"x{place}" for place in range(width)],
        {place for place, name in enumerate(given) if not name},
        [" ".join(filter(None, row.cells)) for row in titles],
        len(text[: rows[first].offset if first < len(rows) else None].encode()),
        [row for row in sample if not is_note(row, width)],
        is_whole and len(rows) < _SAMPLED_ROWS,
    )


def _enough_text(path: Path, separator: str) -> tuple[str, bool]:
    """Read enough lines to judge a table by, and say whether they are the whole file."""
    csv.field_size_limit(max(csv.field_size_limit(), 2 * lines.LONGEST_ROW))  # it has no local form
    for size, enough in _ENOUGH_ROWS.items():
        text, is_whole = lines.beginning(path, size)
        if is_whole:
            break
        rows = _rows(text, separator, _SAMPLED_ROWS + 1)
        if len(rows) > enough:
            return text[: rows[-1].offset], False  # the last may be cut short inside its quotes
    return text, is_whole


def _rows(text: str, separator: str, most: int) -> list[Row]:
    """Split the first rows that are not empty into cells, without the spaces around those."""
    file = io.StringIO(text, newline="")
    rows = list[Row]()
    offset = 0
    for number, cells in enumerate(csv.reader(file, delimiter=separator)):
        if any(cells := list(map(str.strip, cells))):
            rows.append(Row(number, offset, cells))
        if len(rows) == most:
            break
        offset = file.tell()
    return rows


def _usual_width(rows: list[list[str]]) -> int:
    """Find the commonest number of cells in the later rows, as the earlier ones may be titles."""
    widths = Counter(map(len, islice(rows, len(rows) // 3, None)))
    return max(widths, key=lambda width: (widths[width], width), default=1)


def _numbered(rows: list[Row], number: Any) -> Row | None:
    """Find the row that the caller has given as the header, if any."""
    if number is not None and number > rows[-1].number:
        raise ValueError(f"it has no row {number} among its first {rows[-1].number + 1:,}")
    return None if number is None else next(row for row in rows if row.number >= number)


def _is_no_row(row: Row, head: Head, width: int, is_below_names: bool) -> bool:
    """Whether a line above the data is a remark, units below the names, or else a title."""
    if is_note(row.cells, width):
        return True
    if len(row.cells) == width:
        return is_below_names and head.has_only_words(row)
    could_be_cut_short = 2 * len(row.cells) > width and any(map(is_value, row.cells))
    return not is_below_names and (counts_from_zero(row.cells) or not could_be_cut_short)


def _could_be_names(cells: list[str], width: int) -> bool:
    """Whether the line above a table with no full row of names is a header of another kind."""
    if cells[0].startswith("#"):  # NumPy's
        return len(cells) - (cells[0] == "#") == width
    is_long_enough = len(cells) >= max(width / 2, 2) or len(cells) == width - 1
    return is_long_enough and len(cells) != width and not _NOTE.match(" ".join(cells))


def _refuse_to_skip_data(titles: list[Row], names: Row | None, width: int) -> None:
    """Allow only a few lines above a table, none of which could be a row."""
    if len(titles) > MOST_NOTES:
        raise ValueError(f"its table does not start within the limit of {MOST_NOTES} lines")
    for title in titles if names else ():
        if 2 * sum(map(is_value, title.cells)) > width and not is_note(title.cells, width):
            reason = f"its {title} could be data, but is above the names. Skip it with "
            raise Refusal(reason, Option("header", names and names.number))


def _widened(names: Row, sample: list[list[str]], width: int) -> list[str]:
    """Give a header one cell for each of a row's."""
    cells = names.cells[-width:] if names.cells[0] == "#" else names.cells
    if not (any(cells[width:]) or any(any(row[len(cells) :]) for row in sample)):
        return (cells + [""] * width)[:width]
    if len(cells) == width - 1 and are_row_names([row[0] for row in sample]):
        return ["", *cells]  # R writes no cell above the rows' names
    raise Refusal(
        f"its {names} has {len(cells):,} cells, but the rows below have {width:,}. Name every "
        "column, with quotes around a cell that holds the separator, or skip that row with ",
        Option("header", None),
    )


def _distinct(given: list[str]) -> list[str]:
    """Name the blank cells of a header and number its repeated ones, as pandas does."""
    given = [given[0].removeprefix("# "), *given[1:]]
    given = [cell or f"Unnamed: {place}" for place, cell in enumerate(given)]
    taken = set(given)
    repeats = Counter[str]()
    names = list[str]()
    for cell in given:
        name = cell
        while repeats[cell] and name in taken:
            name = f"{cell}.{repeats[cell]}"
            repeats[cell] += 1
        repeats[cell] = repeats[cell] or 1
        taken.add(name)
        names.append(name)
    return names
