"""Read the rows below a table's header as Arrow batches of text, less empty rows and remarks."""

import csv
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..._extras import extra
from . import cells, lines
from .layout import MOST_NOTES, Layout, is_note

# A block has this many bytes for each column, since each column of a batch has a cost.
_BYTES_FOR_EACH_COLUMN = 1024
# A block has at most this many bytes, until a row turns out to be longer.
_LARGEST_FIRST_BLOCK = 2**26
# This many lines of a quoted cell are examined, to tell whether they are rows.
_SWALLOWED_ROWS_TO_JUDGE = 20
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
        self.notes = list[str]()
        """The remarks that the last reading passed over."""

    def batches(self) -> Iterator[Any]:
        """Read every row, as Arrow record batches of strings in which an empty cell is null.

        Remarks are left out and put in `notes`, even those at the end that are padded to a row's
        width.
        """
        possible_remarks = list[Any]()  # rows that are remarks, unless data follows them
        for batch in map(self._without_empty_rows, self._all_batches()):
            stop = len(batch)
            while stop and len(batch) - stop <= MOST_NOTES and self._is_remark(batch, stop - 1):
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

    def first_values(self, places: list[int]) -> dict[int, list[str]]:
        """Search the whole table for the first cells that are not missing in some columns.

        Map each of the column indices `places` to up to 256 distinct cells. A column that has none
        is left out.
        """
        found = dict[int, list[str]]()
        for batch in self.batches() if places else ():
            for place in (place for place in places if place not in found):
                texts = map(str.strip, batch[place].drop_null().unique().to_pylist())
                if filled := [text for text in texts if not cells.is_missing(text)]:
                    found[place] = filled[:256]
            if len(found) == len(places):
                break
        return found

    def refuse_runaway_quotes(self, texts: Any, n_numbers: int) -> None:
        """Refuse a cell that has swallowed whole rows, as happens after a stray quote.

        `texts` is an Arrow array of the cells that are not in the matrix, and `n_numbers` is how
        many columns of a row are in it.
        """
        count = self._compute.count_substring
        separator = self._layout.separator
        texts = self._compute.ascii_rtrim(texts.drop_null(), "\r\n")
        breaks = np.maximum(count(texts, "\n").to_numpy(), count(texts, "\r").to_numpy())
        if not breaks.any():
            return
        # A row may be followed by an empty line, and by a carriage return too many.
        fewest_separators = np.maximum(breaks / 4, 1) * (self._width - 1)
        for row in np.flatnonzero(
            (breaks > 0) & (count(texts, separator).to_numpy() >= fewest_separators)
        ):
            cell = texts[row].as_py()
            rows = list(filter(str.strip, cell.splitlines()))[:_SWALLOWED_ROWS_TO_JUDGE]
            parts = [part.strip() for line in rows for part in line.split(separator)]
            numbers = sum(cells.is_value(part) or cells.is_missing(part) for part in parts)
            has_their_cells = len(parts) > (len(rows) - 1) * (self._width - 1) > 0
            if has_their_cells and 2 * numbers > (len(rows) - 1) * n_numbers:
                raise ValueError(f"the quote before {cell!r:.30} runs on over rows. {_STRAY_QUOTE}")

    def _all_batches(self) -> Iterator[Any]:
        """Read each row once, as Arrow record batches that still have the empty rows.

        If a row is longer than Arrow's block, start again with larger blocks, and skip the rows
        that were already given.
        """
        block = max(
            lines.BLOCK_BYTES, min(_BYTES_FOR_EACH_COLUMN * self._width, _LARGEST_FIRST_BLOCK)
        )
        done = 0
        while True:
            try:
                seen = 0
                for batch in self._batches_in_blocks_of(block):
                    seen += len(batch)
                    if seen > done:
                        yield batch[len(batch) - (seen - done) :]
                        done = seen
                return
            except ValueError as error:
                if self._problem or "straddl" not in str(error):
                    raise ValueError(self._problem or str(error)) from None
                if block == lines.LONGEST_ROW:
                    raise ValueError(f"{lines.TOO_LONG}, or a quote is never closed") from None
                block = min(16 * block, lines.LONGEST_ROW)

    def _batches_in_blocks_of(self, size: int) -> Iterator[Any]:
        """Read the rows from the start with Arrow's CSV reader, `size` bytes at a time."""
        names = list(map(str, range(self._width)))
        reading = self._csv.ReadOptions(use_threads=False, block_size=size, column_names=names)
        parsing = self._csv.ParseOptions(
            delimiter=self._layout.separator,
            newlines_in_values=True,
            invalid_row_handler=self._judge,
        )
        as_text = self._csv.ConvertOptions(
            column_types=dict.fromkeys(names, "string"), null_values=[""], strings_can_be_null=True
        )
        self.notes.clear()
        with lines.arrow_stream(self._path, self._layout.start) as stream:
            yield from map(
                self._without_comments, self._csv.open_csv(stream, reading, parsing, as_text)
            )

    def _without_comments(self, batch: Any) -> Any:
        """Move a batch's comments to `notes`, and return the rest of the batch.

        These are the comments that happen to have as many cells as a row, so that Arrow took them
        for rows.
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
        is_empty = np.ones(len(batch), bool)
        for place in range(self._width):
            if not (batch[place].null_count and is_empty.any()):
                return batch
            is_empty &= batch[place].is_null().to_numpy(zero_copy_only=False)
        return batch.filter(~is_empty)

    def _is_remark(self, batch: Any, row: int) -> bool:
        """Tell whether a row of a batch is a remark that was padded with empty cells."""
        if batch[self._width - 1][row].is_valid:
            return False
        return is_note([(column[row].as_py() or "").strip() for column in batch], self._width)

    def _judge(self, row: Any) -> str:
        """Tell Arrow what to do with a row that has the wrong number of cells.

        Return "skip" for an empty row or a remark. Otherwise return "error", and keep the reason in
        `_problem`.
        """
        text = row.text.strip(" \t\r\n\x1a")  # the last of these ends a file from DOS
        if "\n" in text or "\r" in text:
            self._problem = f"a quote in the row {text!r:.60} runs on over others. {_STRAY_QUOTE}"
            return "error"
        texts = list(map(str.strip, next(csv.reader([text], delimiter=self._layout.separator), [])))
        if any(texts) and is_note(texts, row.expected_columns):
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
        """Record a remark in `notes`, and set `_problem` if there are too many."""
        self.notes.append(remark)
        if len(self.notes) > MOST_NOTES:
            self._problem = f"over {MOST_NOTES} of its lines, such as {remark!r:.60}, are not rows"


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
