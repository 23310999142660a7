"""Find a table's separator, its columns' names and its first rows, from its first lines."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from ..refusal import Option, Refusal
from ..shard import Header
from . import lines
from .cells import is_missing, is_value, is_word
from .header import Head, Row, are_row_names, counts_from_zero, is_geo_metadata

MOST_NOTES = 100
"""How many lines may be skipped above a table, and how many more within it and below it."""

_SEPARATORS = "\t,;| "
_MOST_COLUMNS = 2_000_000
# The layout is judged from at most this many rows.
_SAMPLED_ROWS = 1000
# Each key is a number of characters to read, in turn. More rows than its value are enough to judge.
_ENOUGH_ROWS = {
    2**17: 200,
    2**19: 16,
    2**21: 8,
    2**23: 5,
    2**25: 3,
}
_COMMENT = re.compile(r"#(\D|$)")
_NOTE = re.compile(r"[*`!]|#\D|[-=]{3}|[^:]*+:\s")


class Layout(NamedTuple):
    """Where a table's rows are in its file, and what its columns are called."""

    separator: str
    names: list[str]
    """A distinct name for each cell of a row."""
    unnamed: set[int]
    """The positions of the columns that the file does not name."""
    titles: list[str]
    """The lines above the rows, other than the header."""
    start: int
    """How many bytes come before the rows."""
    sample: list[list[str]]
    """The cells of the first rows."""
    is_whole: bool
    """Whether the sample has all of the table's rows."""


def is_note(cells: list[str], width: int) -> bool:
    """Tell whether a line is a remark and cannot be a row of `width` cells.

    A remark is a comment, a line such as `Source: ...`, a sentence or GEO's metadata.
    """
    if is_geo_metadata(cells):
        return True
    text = " ".join(filter(None, cells))
    has_a_label = len(cells) == width and cells[0] != "#" and not is_value(cells[0][2:])
    if text.startswith("# ") and not (has_a_label and any(map(is_value, cells))):  # as "# of legs"
        return True
    if len(cells) == width:
        return width > 1 and not any(cells[1:]) and bool(_NOTE.match(text))
    is_sentence = text.count(" ") > 1 and text.partition(" ")[0].isalpha()
    return not any(map(is_value, cells)) and (is_sentence or bool(_NOTE.match(text)))


def separator_of(path: Path, header: Header) -> str:
    """Find the separator that splits the most lines alike, among those that give numbers."""
    text = _enough_text(path, ",")[0]

    def merit(separator: str) -> tuple[float, ...]:
        rows = _split_by(separator, text, header)
        width = _usual_width(rows)
        alike = [row for row in rows if len(row) == width]
        some = [cell for row in alike[-10:] for cell in row[:64] + row[64:][-64:]]
        digits = sum(map(len, filter(is_value, some)))
        if width == 1 and not _is_one_column([row[0] for row in alike]):
            digits = 0
        return digits > 0, len(alike) / max(len(rows), 1), width > 1, separator != " ", digits

    return max(_possible_separators(text), key=merit)


def separator_of_words(path: Path) -> str:
    """Find the separator of a table that may have no numbers: the one that splits most lines alike.

    Spaces are taken only if no other separator splits most lines, since words are full of them.
    """
    text = _enough_text(path, ",")[0]

    def merit(separator: str) -> tuple[float, ...]:
        rows = _split_by(separator, text, "auto")
        width = _usual_width(rows)
        n_alike = sum(len(row) == width for row in rows)
        splits_most = width > 1 and 2 * n_alike >= len(rows)
        return splits_most, separator != " ", width > 1, n_alike

    return max(_possible_separators(text), key=merit)


def names_row_of(path: Path, separator: str, named: Collection[str]) -> int:
    """Find the number of the header's row, in a table that has one but may have no numbers.

    It is the first row as wide as the table that has a cell of `named`, or else the first that
    is no title. A title has only its first cell filled.
    """
    rows = list(islice(_rows(_enough_text(path, separator)[0], separator), _SAMPLED_ROWS))
    if not rows:
        raise ValueError("it is empty")
    width = _usual_width(_of_the_table(rows, "auto"))
    # R writes no cell above the rows' names.
    wide = [row for row in rows[: MOST_NOTES + 1] if len(row.cells) >= width - 1]
    for row in wide:
        if not set(row.cells).isdisjoint(named):
            return row.number
    wide = [row for row in wide if not is_note(row.cells, width)]
    n_filled = [sum(map(bool, row.cells)) for row in wide]
    for row, count in zip(wide, n_filled, strict=True):
        if count > 1 or not row.cells[0] or max(n_filled) == 1:
            return row.number
    return rows[0].number


def layout_of(path: Path, separator: str, header: Header, named: Collection[str]) -> Layout:
    """Find a table's header and its first rows. `named` has the columns that were asked for."""
    text, is_whole = _enough_text(path, separator)
    rows = list(islice(_rows(text, separator), _SAMPLED_ROWS))
    if not rows:
        return Layout(separator, [], set(), [], 0, [], is_whole)
    width = _usual_width(_of_the_table(rows, header))
    if width > _MOST_COLUMNS:
        raise ValueError(f"it has {width:,} columns, but the limit for text is {_MOST_COLUMNS:,}")
    head = Head(rows, width)
    names = head.header(named) if header == "auto" else _numbered(rows, header)
    first = rows.index(names) + 1 if names else 0
    while first < len(rows) and _is_no_row(rows[first], head, width, header, names):
        first += 1
    if header == "auto" and not names:
        names = _header_of_another_width(rows, first, width)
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
        rows = list(islice(_rows(text, separator), _SAMPLED_ROWS + 1))
        if sum(not is_geo_metadata(row.cells) for row in rows) > enough:
            return text[: rows[-1].offset], False  # the last may be cut short inside its quotes
    return text, is_whole


def _possible_separators(text: str) -> list[str]:
    """List the separators that occur in the text, and the tab in any case."""
    return [separator for separator in _SEPARATORS if separator in text or separator == "\t"]


def _split_by(separator: str, text: str, header: Header) -> list[list[str]]:
    """Split some first rows of a table as they would be if this were its separator."""
    spaced = lines.single_spaced(text.encode()).decode() if separator == " " else text
    return _of_the_table(_rows(spaced, separator), header)


def _rows(text: str, separator: str) -> Iterator[Row]:
    """Split text into the rows that are not empty, with the spaces around each cell removed."""
    file = io.StringIO(text, newline="")
    offset = 0
    for number, cells in enumerate(csv.reader(file, delimiter=separator)):
        if any(cells := list(map(str.strip, cells))):
            yield Row(number, offset, cells)
        offset = file.tell()


def _of_the_table(rows: Iterable[Row], header: Header) -> list[list[str]]:
    """Give the cells of the first rows, without comments and the lines above a given header."""
    start = header if isinstance(header, int) else 0
    kept = (row.cells for row in rows if row.number >= start and not _COMMENT.match(row.cells[0]))
    kept = (cells for cells in kept if not is_geo_metadata(cells))
    return list(islice(kept, 2 * MOST_NOTES + 2))


def _usual_width(rows: list[list[str]]) -> int:
    """Find the commonest number of cells in the later rows, as the earlier ones may be titles."""
    widths = Counter(map(len, rows[len(rows) // 3 :]))
    return max(widths, key=lambda width: (widths[width], width), default=1)


def _is_one_column(texts: list[str]) -> bool:
    """Tell whether lines are one column: mostly numbers, with no comma in any other line."""
    others = [text for text in texts if not (is_value(text) or is_missing(text))]
    return 2 * len(others) <= len(texts) and "," not in "".join(others)


def _numbered(rows: list[Row], number: Any) -> Row | None:
    """Find the first row from the caller's header `number` on, or return None if that is None."""
    if number is not None and number > rows[-1].number:
        raise ValueError(f"it has no row {number} among its first {rows[-1].number + 1:,}")
    return None if number is None else next(row for row in rows if row.number >= number)


def _is_no_row(row: Row, head: Head, width: int, header: Header, names: Row | None) -> bool:
    """Tell whether a line above the data is a remark, a title, or units below a given header."""
    cells = row.cells
    if is_note(cells, width):
        return True
    if len(cells) == width:
        is_a_setting = header is None and not head.has_labels and is_word(cells[0])  # POINTS 30
        return is_a_setting or (isinstance(header, int) and head.could_be_units(row))
    could_be_cut_short = 2 * len(cells) > width and any(map(is_value, cells))
    lacks_a_label = counts_from_zero(cells) or (head.has_labels and is_value(cells[0]))
    return not names and (lacks_a_label or not could_be_cut_short)


def _header_of_another_width(rows: list[Row], first: int, width: int) -> Row | None:
    """Give the line above `rows[first]` if it could be a header of another width, or else None.

    NumPy writes such a header after a "#", and R writes one with no cell above the row names.
    """
    if first < len(rows) and len(rows[first].cells) == width - 1:
        raise Refusal(
            f"its {rows[first]} lacks a cell. Add that or, if the row is names, pass ",
            Option("header", rows[first].number),
        )
    if not first:
        return None
    cells = rows[first - 1].cells
    if cells[0].startswith("#"):
        fits = len(cells) - (cells[0] == "#") == width
    else:
        fits = len(cells) >= max(width / 2, 2) or len(cells) == width - 1
        fits = fits and len(cells) != width and not _NOTE.match(" ".join(cells))
    return rows[first - 1] if fits else None


def _refuse_to_skip_data(titles: list[Row], names: Row | None, width: int) -> None:
    """Refuse to skip the `titles` above a table if they are too many, or if one could be data."""
    if len(titles) > MOST_NOTES:
        cure = [". Skip more with ", Option("header", names.number)] if names else ["."]
        raise Refusal(f"its table does not start within the limit of {MOST_NOTES} lines", *cure)
    for title in titles if names else ():
        if 2 * sum(map(is_value, title.cells)) > width and not is_note(title.cells, width):
            reason = f"its {title} could be data, but is above the names. Skip it with "
            raise Refusal(reason, Option("header", names and names.number))


def _widened(names: Row, sample: list[list[str]], width: int) -> list[str]:
    """Pad or trim the header `names` to `width` cells, or refuse it if that leaves data unnamed."""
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
