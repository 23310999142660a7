"""Read the rows below a table's header as Arrow batches of text, less empty rows and remarks.

A remark is a line that is no row, such as "# sensor replaced" or "Source: a survey".
"""

import csv
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..._extras import extra
from . import cells, lines
from .layout import MOST_SKIPPED_LINES, Layout, is_remark

# Arrow parses a block of bytes into one batch. A block has this many bytes for each column, since
# each column of a batch has a fixed cost, which a wide table would otherwise pay every few rows.
_BYTES_FOR_EACH_COLUMN = 1024
# A block has at most this many bytes, to bound the memory, until a row turns out to be longer.
_LARGEST_FIRST_BLOCK = 2**26
# It then grows by this factor. Each growth reads the file again from its start, so it is large.
_BLOCK_GROWTH = 16
# This many lines of a quoted cell are examined, to tell whether they are rows. The cell may hold
# the whole rest of the file.
_SWALLOWED_ROWS_TO_JUDGE = 20
# A row may be followed by an empty line, and each of the two may have a carriage return too many.
_MOST_BREAKS_IN_A_ROW = 4
# A column that is empty in the first rows is judged by at most this many cells from further down.
_MOST_LATE_CELLS = 256
_STRAY_QUOTE = "Close or remove that quote"


class Body:
    """A reader for the rows of a table in text whose `Layout` is known."""

    def __init__(self, path: Path, layout: Layout) -> None:
        self._csv = extra("pyarrow.csv", "tables", "Reading text")
        self._compute = extra("pyarrow.compute", "tables", "Reading text")
        self._path = path
        self._layout = layout
        self._width = len(layout.names)
        self._problem: str | None = None
        """Why the table is refused. It is kept here, since Arrow's callback cannot raise it."""
        self.remarks = list[str]()
        """The remarks that were skipped the last time that the rows were read."""

    def batches(self) -> Iterator[Any]:
        """Read the rows of data, as Arrow record batches of strings in which an empty cell is null.

        Empty rows are dropped. Remarks, such as "# sensor replaced" or "Source: a survey", are left
        out and put in `remarks`. One that is padded with empty cells to a row's width is left out
        only at the table's end: further up it may be a row whose numbers are all missing. Any other
        line of the wrong width is a ValueError, and so are over `MOST_SKIPPED_LINES` remarks.
        """
        possible_remarks = list[Any]()  # rows that are remarks, unless data follows them
        for batch in map(self._without_empty_rows, self._all_batches()):
            stop = len(batch)
            while (
                stop
                and len(batch) - stop <= MOST_SKIPPED_LINES
                and self._is_padded_remark(batch, stop - 1)
            ):
                stop -= 1
            if stop:
                yield from filter(len, [*possible_remarks, batch[:stop]])
                possible_remarks.clear()
            possible_remarks.append(batch[stop:])
        for batch in possible_remarks:
            for text in batch[0].to_pylist():
                self._skip(text)
        if self._problem:
            raise ValueError(self._problem)

    def first_values(self, positions: list[int]) -> dict[int, list[str]]:
        """Search the whole table for the first cells that are not missing in some columns.

        Return a dict from each of the column indices `positions` to up to 256 distinct cells, from
        the first batch that has any. A column that has none is left out.
        """
        found = dict[int, list[str]]()
        for batch in self.batches() if positions else ():
            for position in (position for position in positions if position not in found):
                texts = map(str.strip, batch[position].drop_null().unique().to_pylist())
                if filled := [text for text in texts if not cells.is_missing(text)]:
                    found[position] = filled[:_MOST_LATE_CELLS]
            if len(found) == len(positions):
                break
        return found

    def refuse_runaway_quotes(self, texts: Any, n_numbers: int) -> None:
        """Raise a ValueError if a cell has swallowed whole rows, as happens after a stray quote.

        `texts` is one Arrow array of a batch's cells from the columns that are not in the matrix.
        `n_numbers` is how many columns are in the matrix. A cell is refused if, for each of its
        lines but one, it has a whole row's separators and over `n_numbers / 2` numbers or blanks.
        """
        count = self._compute.count_substring
        separator = self._layout.separator
        texts = self._compute.ascii_rtrim(texts.drop_null(), "\r\n")
        breaks = np.maximum(count(texts, "\n").to_numpy(), count(texts, "\r").to_numpy())
        if not breaks.any():
            return
        separators_in_a_row = self._width - 1
        fewest_separators = np.maximum(breaks / _MOST_BREAKS_IN_A_ROW, 1) * separators_in_a_row
        for row in np.flatnonzero(
            (breaks > 0) & (count(texts, separator).to_numpy() >= fewest_separators)
        ):
            cell = texts[row].as_py()
            rows = list(filter(str.strip, cell.splitlines()))[:_SWALLOWED_ROWS_TO_JUDGE]
            parts = [part.strip() for line in rows for part in line.split(separator)]
            numbers = sum(cells.is_value(part) or cells.is_missing(part) for part in parts)
            # The cell starts within one row and ends within another, which together count as one.
            n_swallowed = len(rows) - 1
            n_separators = n_swallowed * separators_in_a_row
            has_their_cells = n_separators > 0 and len(parts) > n_separators
            if has_their_cells and 2 * numbers > n_swallowed * n_numbers:
                raise ValueError(f"the quote before {cell!r:.30} runs on over rows. {_STRAY_QUOTE}")

    def _all_batches(self) -> Iterator[Any]:
        """Read each row once, as Arrow record batches that still have the empty rows.

        The cells are strings, and remarks go to `remarks` unless they are padded to a row's width.
        If a row is longer than Arrow's block, this starts again with larger blocks, and skips the
        rows that were already given. A row of another width, or of over 256 MB, is a ValueError.
        """
        block = max(
            lines.BLOCK_BYTES, min(_BYTES_FOR_EACH_COLUMN * self._width, _LARGEST_FIRST_BLOCK)
        )
        n_yielded = 0
        while True:
            try:
                n_read = 0
                for batch in self._batches_in_blocks_of(block):
                    n_read += len(batch)
                    if n_read > n_yielded:
                        yield batch[len(batch) - (n_read - n_yielded) :]
                        n_yielded = n_read
                return
            except ValueError as error:
                # Arrow reports a row that is longer than a block as a "straddling object".
                if self._problem or "straddl" not in str(error):
                    raise ValueError(self._problem or str(error)) from None
                if block == lines.LONGEST_ROW:
                    raise ValueError(f"{lines.TOO_LONG}, or a quote is never closed") from None
                block = min(_BLOCK_GROWTH * block, lines.LONGEST_ROW)

    def _batches_in_blocks_of(self, size: int) -> Iterator[Any]:
        """Read the data from its first row with Arrow, as one batch of strings per `size` bytes.

        `remarks` is cleared, and then gets the remarks that are skipped. Rows of empty cells are
        kept. Arrow raises a ValueError for a row that does not fit in its blocks.
        """
        names = list(map(str, range(self._width)))
        reading = self._csv.ReadOptions(use_threads=False, block_size=size, column_names=names)
        parsing = self._csv.ParseOptions(
            delimiter=self._layout.separator,
            newlines_in_values=True,
            invalid_row_handler=self._on_wrong_width,
        )
        as_text = self._csv.ConvertOptions(
            column_types=dict.fromkeys(names, "string"), null_values=[""], strings_can_be_null=True
        )
        self.remarks.clear()
        with lines.arrow_stream(self._path, self._layout.start) as stream:
            yield from map(
                self._without_comments, self._csv.open_csv(stream, reading, parsing, as_text)
            )

    def _without_comments(self, batch: Any) -> Any:
        """Move an Arrow batch's comments to `remarks`, and return the rest of the batch.

        These are the lines that start with "# " and happen to have as many cells as a row, so that
        Arrow took them for rows. One that may be data, as `# of legs,4,2` may, is kept.
        """
        is_marked = self._compute.starts_with(batch[0], "# ")
        if not is_marked.true_count:
            return batch
        is_kept = np.ones(len(batch), bool)
        for row in self._compute.indices_nonzero(is_marked).to_pylist():
            texts = [column[row].as_py() or "" for column in batch]
            if _is_comment(texts):
                is_kept[row] = False
                self._skip(self._layout.separator.join(texts))
        return batch.filter(is_kept)

    def _without_empty_rows(self, batch: Any) -> Any:
        """Give an Arrow batch without the rows in which every cell is null."""
        is_empty = np.ones(len(batch), bool)
        for position in range(self._width):
            if not (batch[position].null_count and is_empty.any()):
                return batch
            is_empty &= batch[position].is_null().to_numpy(zero_copy_only=False)
        return batch.filter(~is_empty)

    def _is_padded_remark(self, batch: Any, row: int) -> bool:
        """Tell whether row `row` of an Arrow batch is a remark padded with empty cells.

        A spreadsheet saves a footnote in that way, as `Source: a survey,,,`. A comment that starts
        with "# " counts too, as `# a,b,` does, provided that its last cell is empty.
        """
        if batch[self._width - 1][row].is_valid:
            return False
        return is_remark([(column[row].as_py() or "").strip() for column in batch], self._width)

    def _on_wrong_width(self, row: Any) -> str:
        """Tell Arrow what to do with `row`, its `InvalidRow` for a line of too few or many cells.

        Return "skip" for an empty line, or for a remark, which goes in `remarks`. Return "error"
        for any other line, or after too many remarks, and keep the reason in `_problem`.
        """
        text = row.text.strip(" \t\r\n\x1a")  # the last of these ends a file from DOS
        if "\n" in text or "\r" in text:
            self._problem = f"a quote in the row {text!r:.60} runs on over others. {_STRAY_QUOTE}"
            return "error"
        texts = list(map(str.strip, next(csv.reader([text], delimiter=self._layout.separator), [])))
        if any(texts) and is_remark(texts, row.expected_columns):
            self._skip(text)
        elif any(texts):
            cure = "Put quotes around a cell that holds the separator"
            if row.actual_columns < self._width:
                cure = "Check that the file is whole, and that each empty cell has its separator"
            self._problem = (
                f"the row {text!r:.60} has {row.actual_columns} cells, but the others have "
                f"{self._width}. {cure}"
            )
        return "error" if self._problem else "skip"

    def _skip(self, remark: str) -> None:
        """Record a skipped line in `remarks`, and set `_problem` if there are too many."""
        self.remarks.append(remark)
        if len(self.remarks) > MOST_SKIPPED_LINES:
            self._problem = (
                f"over {MOST_SKIPPED_LINES} of its lines, such as {remark!r:.60}, are not rows"
            )


def _is_comment(texts: list[str]) -> bool:
    """Tell whether the cells of a row that starts with "# " are a comment, and not data.

    They are if the row is all words, or is a row of numbers that was commented out, as
    `# 12,1.0,2.0` is. A row such as `# of legs,4,2` or `# Heading,,` may be data. A row with a line
    end in it is never a comment, since a stray quote there could hide other rows.
    """
    if any("\n" in text or "\r" in text for text in texts):
        return False
    texts = list(map(str.strip, texts))
    return cells.is_value(texts[0][2:]) or all(map(cells.is_word, texts))
