"""Find a table's separator, its columns' names and its first rows, from its first lines.

    # made by version 2     a remark: a line that is marked as one, or is a sentence
    Weather in May,,        a title: only its first cell is filled
    site,wind,rain          the header
    s1,0.5,3                the rows of data. Their number of cells is the table's width
    Source: a survey        another remark

The preamble is all that stands above the data, other than the header. A `header` argument is the
user's option: the number of the header's row, None if there is no header, or "auto" to find it.

A comment is a remark that starts with "#". Data may start so too, as in `#12` or `# of legs`, so
a test is stricter where a mistake would lose a row:

| Purpose | A comment is | Test |
|---|---|---|
| Judge the separator and width | "#" and no digit after it | `_COMMENT` |
| Judge the header | "# " and anything | `FirstRows` |
| Skip a preamble or a ragged line | "# ", unless it names a full row of numbers | `is_remark` |
| Skip a full row among the data | "# ", and a number or only words | `body._is_comment` |
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ..refusal import Option, Refusal
from ..shard import Header
from . import lines
from .cells import is_missing, is_number, is_value, is_word
from .header import FirstRows, Row, are_row_names, counts_from_zero, is_geo_metadata

MOST_SKIPPED_LINES = 100
"""How many lines may be skipped above a table, and how many more within it and below it.

A file with more is refused, since what is skipped is then likely to be data that was misjudged.
"""

_SEPARATORS = "\t,;| "
# Each column costs a name, a sample and an Arrow array in every batch, however few rows it has.
_MOST_COLUMNS = 2_000_000
# The layout is judged from at most this many rows. Python splits them, which is slow, but they must
# reach well past the `MOST_SKIPPED_LINES` lines that may stand above the data.
_SAMPLED_ROWS = 1000
# Each pair is a number of characters to read, in turn, and a number of rows: more than that are
# enough to judge by. The values are judgements. Short rows are cheap, so 200 of them are wanted,
# twice the longest preamble. The longer the rows are, the fewer are split before the real parsing
# starts, down to a header and the few rows that it is compared with.
_ENOUGH_ROWS = (
    (2**17, 200),
    (2**19, 16),
    (2**21, 8),
    (2**23, 5),
    (2**25, 3),
)
# A separator is judged by the numbers in this many rows, and in this many cells at each of their
# ends. That shows whether it gives numbers, and matching every cell of a wide table would be slow.
_ROWS_TO_TRY = 10
_CELLS_AT_EACH_END = 64
# "#", "# made by" or "#SampleID", but not "#12", which may be an id.
_COMMENT = re.compile(r"#(\D|$)")
# "* provisional", "!end", "#note", a rule such as "---", or "Source: a survey".
_START_OF_A_REMARK = re.compile(r"[*`!]|#\D|[-=]{3}|[^:]*+:\s")


class Layout(NamedTuple):
    """Where a table's rows are in its file, and what its columns are called."""

    separator: str
    names: list[str]
    """A distinct name for each cell of a row."""
    unnamed: set[int]
    """The positions of the columns that the file does not name."""
    preamble: list[str]
    """The lines above the data other than the header, each with spaces between its cells."""
    start: int
    """How many bytes come before the data, after unzipping and without a byte-order mark."""
    sample: list[list[str]]
    """The cells of the first rows of data, without remarks and rows of another width."""
    is_whole: bool
    """Whether the sample has all of the table's rows."""


def is_remark(cells: list[str], width: int) -> bool:
    """Tell whether a line's `cells` are a remark, and not a row of a table with `width` columns.

    A remark is any of these:
    - The metadata above a series matrix from GEO, the Gene Expression Omnibus.
    - A line that starts with "# ", unless it is a named row of numbers, as `# of legs,4,2` is.
    - A line of `width` cells with only the first filled, which starts like "* see" or "Source: ".
    - A line of another width with no numbers, which starts like that or is a sentence.
    """
    if is_geo_metadata(cells):
        return True
    text = " ".join(filter(None, cells))
    if text.startswith("# "):
        is_commented_out = cells[0] == "#" or is_value(cells[0].removeprefix("# "))
        if len(cells) != width or is_commented_out or not any(map(is_value, cells)):
            return True
    if len(cells) == width:
        return width > 1 and not any(cells[1:]) and bool(_START_OF_A_REMARK.match(text))
    is_sentence = text.count(" ") > 1 and text.partition(" ")[0].isalpha()
    return not any(map(is_value, cells)) and (is_sentence or bool(_START_OF_A_REMARK.match(text)))


def separator_of(path: Path, header: Header) -> str:
    """Find the character between a table's cells: a tab, comma, semicolon, bar or space.

    Among those that yield some numbers, it is the one that splits the largest share of the first
    lines into equally many cells. A space stands for any run of spaces. If `header` is a row's
    number, the lines above that row are ignored. Commas that could be decimal marks are refused,
    unless the header is given.
    """
    text = _enough_text(path, ",")[0]

    def merit(separator: str) -> tuple[float, ...]:
        rows = _split_by(separator, text, header)
        width = _usual_width(rows)
        alike = [row for row in rows if len(row) == width]
        tried = [cell for row in alike[-_ROWS_TO_TRY:] for cell in _ends_of(row)]
        n_digits = sum(map(len, filter(is_value, tried)))
        if width == 1 and not _is_one_column([row[0] for row in alike]):
            n_digits = 0
        gives_numbers = n_digits > 0
        share_alike = len(alike) / max(len(rows), 1)
        # Each term only breaks the ties of those before it. The last is for rows like "0,5;3,25",
        # which commas split as evenly as semicolons do, but into less that is numbers.
        return gives_numbers, share_alike, width > 1, separator != " ", n_digits

    best = max(_possible_separators(text), key=merit)
    if best == "," and header == "auto":
        _refuse_possible_decimal_commas(text)
    return best


def _refuse_possible_decimal_commas(text: str) -> None:
    """Refuse lines that commas split best, if semicolons or tabs leave each comma in a number.

    Rows like "s1;1,5;2,5" are split best by commas if the line above them has two. That line may
    name the columns, or be a title.
    """
    for separator in ";\t":
        rows = _split_by(separator, text, "auto") if separator in text else []
        below_first = rows[1:][-_ROWS_TO_TRY:]
        cells = [cell for row in below_first for cell in _ends_of(row) if "," in cell]
        # The comma of "1," is no decimal mark, but a separator with a tab after it.
        are_numbers = all(is_number(cell) and cell == cell.strip(",") for cell in cells)
        if _usual_width(below_first) > 1 and cells and are_numbers:
            raise Refusal(
                f"its commas could separate its cells, or be the decimal marks of cells that "
                f"{separator!r} separates. Delete any title above its numbers. Or, if its first "
                "line has the columns' names, pass ",
                Option("header", 0),
            )


def separator_of_words(path: Path) -> str:
    """Find the character between the cells of a table that may have no numbers: a sample sheet.

    It is the tab, comma, semicolon, bar or space that splits the most of the first lines into
    equally many cells. A space is taken only if it splits at least half of them and no other
    separator does, since text is full of spaces.
    """
    text = _enough_text(path, ",")[0]

    def merit(separator: str) -> tuple[float, ...]:
        rows = _split_by(separator, text, "auto")
        width = _usual_width(rows)
        n_alike = sum(len(row) == width for row in rows)
        splits_most = width > 1 and 2 * n_alike >= len(rows)
        # Each term only breaks the ties of those before it.
        return splits_most, separator != " ", width > 1, n_alike

    return max(_possible_separators(text), key=merit)


def names_row_of(path: Path, separator: str, named: Collection[str]) -> int:
    """Find the number of the header's row, in a sample sheet, which may have no numbers.

    Rows count from 0, empty ones included. `named` has the column names that the user asked for.
    Only the first 101 rows are tried, and of those only the ones that lack at most one cell. The
    header is the first that holds one of `named`. Failing that, it is the first that is neither a
    remark nor a title, which has only its first cell filled, or else the file's first row. An empty
    file is an error.
    """
    rows = list(islice(_rows(_enough_text(path, separator)[0], separator), _SAMPLED_ROWS))
    if not rows:
        raise ValueError("it is empty")
    width = _usual_width(_sampled_cells(rows, "auto"))
    # R writes no cell above the rows' names.
    wide = [row for row in rows[: MOST_SKIPPED_LINES + 1] if len(row.cells) >= width - 1]
    for row in wide:
        if not set(row.cells).isdisjoint(named):
            return row.number
    wide = [row for row in wide if not is_remark(row.cells, width)]
    n_filled = [sum(map(bool, row.cells)) for row in wide]
    for row, count in zip(wide, n_filled, strict=True):
        if count > 1 or not row.cells[0] or max(n_filled) == 1:
            return row.number
    return rows[0].number


def layout_of(path: Path, separator: str, header: Header, named: Collection[str]) -> Layout:
    """Read a table's first lines, and find its column names and where its data starts.

    `header` is the number of the row with the names, None if there is no such row, or "auto" to
    find it. `named` has the column names that the user asked for, by which a header is recognized.
    Without a header the columns are x0, x1 and so on. An empty file gives a layout with no columns.
    A header in doubt is refused.
    """
    text, is_whole = _enough_text(path, separator)
    rows = list(islice(_rows(text, separator), _SAMPLED_ROWS))
    if not rows:
        return Layout(separator, [], set(), [], 0, [], is_whole)
    width = _usual_width(_sampled_cells(rows, header))
    if width > _MOST_COLUMNS:
        raise ValueError(f"it has {width:,} columns, but the limit for text is {_MOST_COLUMNS:,}")
    first_rows = FirstRows(rows, width)
    names_row = first_rows.find_header(named) if header == "auto" else _given_header(rows, header)
    # Every line above the header is preamble, and so may be some lines below it.
    first_data = rows.index(names_row) + 1 if names_row else 0
    while first_data < len(rows) and _is_preamble(
        rows[first_data], first_rows, width, header, names_row
    ):
        first_data += 1
    if header == "auto" and not names_row:
        names_row = _header_of_another_width(rows, first_data, width)
    preamble = [row for row in rows[:first_data] if row is not names_row]
    if not isinstance(header, int):
        _refuse_to_skip_data(preamble, names_row, width)
    sample = [row.cells for row in rows[first_data:] if len(row.cells) == width]
    given = _fitted_to_width(names_row, sample, width) if names_row else [""] * width
    text_above = text[: rows[first_data].offset] if first_data < len(rows) else text
    return Layout(
        separator=separator,
        names=_distinct_names(given) if names_row else [f"x{index}" for index in range(width)],
        unnamed={index for index, name in enumerate(given) if not name},
        preamble=[" ".join(filter(None, row.cells)) for row in preamble],
        start=len(text_above.encode()),
        sample=[row for row in sample if not is_remark(row, width)],
        is_whole=is_whole and len(rows) < _SAMPLED_ROWS,
    )


def _enough_text(path: Path, separator: str) -> tuple[str, bool]:
    """Read enough of a file's first lines to judge its layout.

    Return their text, and whether it is the whole file. It reads 2**17 characters, and up to 2**25
    if those hold too few rows when split at `separator`: 200 short rows or 3 very long ones are
    enough. This also raises the `csv` module's limit on the length of a cell.
    """
    # A cell may be a long document. Python has one limit for the whole process, which is only
    # ever raised here: to put it back could break a reading in another thread.
    csv.field_size_limit(max(csv.field_size_limit(), 2 * lines.LONGEST_ROW))
    for size, enough in _ENOUGH_ROWS:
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
    """Split the first lines of `text` at a candidate `separator`, into a list of cells for each.

    A space stands for any run of spaces. Empty lines and comments that start with "#" are left out,
    and so are the lines above the header if `header` is its row's number. At most 202 are given.
    """
    spaced = lines.single_spaced(text.encode()).decode() if separator == " " else text
    return _sampled_cells(_rows(spaced, separator), header)


def _rows(text: str, separator: str) -> Iterator[Row]:
    """Split CSV text into numbered `Row`s, with the spaces around each cell removed.

    A row with no filled cell is left out, but counts in the numbering, which starts at 0.
    """
    file = io.StringIO(text, newline="")
    offset = 0
    for number, cells in enumerate(csv.reader(file, delimiter=separator)):
        if any(cells := list(map(str.strip, cells))):
            yield Row(number, offset, cells)
        offset = file.tell()


def _sampled_cells(rows: Iterable[Row], header: Header) -> list[list[str]]:
    """Give the cells of the first rows, from which to judge a table's separator and width.

    Comments that start with "#" and GEO's metadata are left out, and so are the rows above the
    header if `header` is its row's number. At most `2 * MOST_SKIPPED_LINES + 2` rows are given, so
    that the longest preamble that is allowed is less than half of them.
    """
    start = header if isinstance(header, int) else 0
    kept = (row.cells for row in rows if row.number >= start and not _COMMENT.match(row.cells[0]))
    kept = (cells for cells in kept if not is_geo_metadata(cells))
    return list(islice(kept, 2 * MOST_SKIPPED_LINES + 2))


def _usual_width(rows: list[list[str]]) -> int:
    """Find the commonest number of cells in a row, or 1 if there are no rows.

    The first third of the rows is ignored, as it may be titles. A tie goes to the larger number.
    """
    widths = Counter(map(len, rows[len(rows) // 3 :]))
    return max(widths, key=lambda width: (widths[width], width), default=1)


def _ends_of(cells: list[str]) -> list[str]:
    """Give the first and the last `_CELLS_AT_EACH_END` cells of a row, with none twice."""
    return cells[:_CELLS_AT_EACH_END] + cells[_CELLS_AT_EACH_END:][-_CELLS_AT_EACH_END:]


def _is_one_column(texts: list[str]) -> bool:
    """Tell whether these whole lines could be the cells of a table with a single column.

    At least half must be numbers or missing, and none of the others may have a comma.
    """
    others = [text for text in texts if not (is_value(text) or is_missing(text))]
    return 2 * len(others) <= len(texts) and "," not in "".join(others)


def _given_header(rows: list[Row], number: int | None) -> Row | None:
    """Give the row that the user chose with `header=number`, or None for `header=None`.

    `rows` are the file's first rows that are not empty. `number` counts from 0 and includes the
    empty ones, so if it names an empty row the next is taken. A number past `rows` is an error.
    """
    if number is not None and number > rows[-1].number:
        raise ValueError(f"it has no row {number} among its first {rows[-1].number + 1:,}")
    return None if number is None else next(row for row in rows if row.number >= number)


def _is_preamble(
    row: Row, first_rows: FirstRows, width: int, header: Header, names_row: Row | None
) -> bool:
    """Tell whether a line that comes before any data should be skipped, or starts the data.

    `width` is the table's number of columns, `header` is the user's option, and `names_row` is the
    header's row if one is known. `first_rows` knows which columns are numeric. The answer is true
    for these lines:
    - A remark.
    - A row of units, if `header` is a row's number.
    - A setting such as `POINTS,30` above rows that start with a number, if `header` is None.
    - A line of another width, if there is no `names_row`, unless it may be data that was cut short:
      it has a number and over half the cells. Even that is skipped if it looks like a header with
      no cell above the row names: it is `0,1,2...`, or starts with a number where rows have text.
    """
    cells = row.cells
    if is_remark(cells, width):
        return True
    if len(cells) == width:
        is_a_setting = header is None and not first_rows.starts_with_text and is_word(cells[0])
        return is_a_setting or (isinstance(header, int) and first_rows.could_be_units(row))
    could_be_cut_short = 2 * len(cells) > width and any(map(is_value, cells))
    could_be_a_header = counts_from_zero(cells) or (
        first_rows.starts_with_text and is_value(cells[0])
    )
    return not names_row and (could_be_a_header or not could_be_cut_short)


def _header_of_another_width(rows: list[Row], first_data: int, width: int) -> Row | None:
    """Find a header that has not `width` cells as the data has, or return None.

    Only the line just above `rows[first_data]`, where the data starts, is considered. NumPy writes
    such a header after a "#", as `# a b` for two columns. A line with no "#" is taken if it lacks
    one cell, as R's header does above the row names, or has at least two cells and half the width,
    unless it starts like a remark. If the first row of data itself lacks one cell, it may be names
    or data, and is refused.
    """
    if first_data < len(rows) and len(rows[first_data].cells) == width - 1:
        raise Refusal(
            f"its {rows[first_data]} lacks a cell. Add that or, if the row is names, pass ",
            Option("header", rows[first_data].number),
        )
    if not first_data:
        return None
    cells = rows[first_data - 1].cells
    if cells[0].startswith("#"):
        names = cells[1:] if cells[0] == "#" else cells
        fits = len(names) == width
    else:
        has_enough_cells = len(cells) >= max(width / 2, 2) or len(cells) == width - 1
        starts_like_a_remark = _START_OF_A_REMARK.match(" ".join(cells))
        fits = has_enough_cells and len(cells) != width and not starts_like_a_remark
    return rows[first_data - 1] if fits else None


def _refuse_to_skip_data(preamble: list[Row], names_row: Row | None, width: int) -> None:
    """Raise a `Refusal` if the `preamble`, the lines to skip above a table, may hold data.

    It may if it has over `MOST_SKIPPED_LINES` lines. Where there is a header, `names_row`, it also
    may if a line that is no remark has numbers for over half of the table's `width` columns.
    """
    if len(preamble) > MOST_SKIPPED_LINES:
        cure = [". Skip more with ", Option("header", names_row.number)] if names_row else ["."]
        raise Refusal(
            f"its table does not start within the limit of {MOST_SKIPPED_LINES} lines", *cure
        )
    for line in preamble if names_row else ():
        if 2 * sum(map(is_value, line.cells)) > width and not is_remark(line.cells, width):
            reason = f"its {line} could be data, but is above the names. Skip it with "
            raise Refusal(reason, Option("header", names_row and names_row.number))


def _fitted_to_width(names_row: Row, sample: list[list[str]], width: int) -> list[str]:
    """Give the header's cells as exactly `width` names, with "" for a column that has none.

    `sample` has the cells of the first rows of data. Empty cells at the end are added or dropped,
    and an extra "#" in front is dropped. A header that lacks a cell above the row names gets "" in
    front. Any other mismatch would leave data unnamed or a name unused, and is refused.
    """
    cells = names_row.cells[-width:] if names_row.cells[0] == "#" else names_row.cells
    if not (any(cells[width:]) or any(any(row[len(cells) :]) for row in sample)):
        return (cells + [""] * width)[:width]
    if len(cells) == width - 1 and are_row_names([row[0] for row in sample]):
        return ["", *cells]  # R writes no cell above the rows' names
    raise Refusal(
        f"its {names_row} has {len(cells):,} cells, but the rows below have {width:,}. Name every "
        "column, with quotes around a cell that holds the separator, or skip that row with ",
        Option("header", None),
    )


def _distinct_names(given: list[str]) -> list[str]:
    """Turn a header's cells into distinct column names, as pandas does.

    `["# a", "", "b", "b"]` gives `["a", "Unnamed: 1", "b", "b.1"]`. The "# " that NumPy writes
    before a header is removed.
    """
    given = [given[0].removeprefix("# "), *given[1:]]
    given = [cell or f"Unnamed: {position}" for position, cell in enumerate(given)]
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
