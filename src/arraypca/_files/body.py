"""The rows below a table's header, as Arrow's batches of text, without empty rows and footnotes."""

import csv
import re
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .._extras import extra
from . import cells
from .layout import Layout
from .text import BLOCK_BYTES, binary_stream

_LINES_IN_A_BLOCK = 64  # at least, as each block costs something for each column
_NOTE = re.compile(r"(?i)^([*`]|[#(].*\s|(source|note)s?\b)|^[^\d]*: ")


class Body:
    def __init__(self, path: Path, layout: Layout, lines: list[str]) -> None:
        self._csv, self._compute = (
            extra(f"pyarrow.{name}", "tables", "Reading text") for name in ("csv", "compute")
        )
        self._path, self._separator = path, layout.separator
        self._start, self.width = len("".join(lines[: layout.start]).encode()), len(layout.names)
        self._block = max(BLOCK_BYTES, _LINES_IN_A_BLOCK * max(map(len, lines)))
        self.notes = list[str]()
        """The footnotes that were passed over."""

    def batches(self) -> Iterator[Any]:
        arrow, names, refused = self._csv, list(map(str, range(self.width))), list[str]()
        reading = arrow.ReadOptions(use_threads=False, block_size=self._block, column_names=names)
        parsing = arrow.ParseOptions(
            delimiter=self._separator,
            newlines_in_values=True,
            invalid_row_handler=partial(self._judge, refused),
        )
        as_text = arrow.ConvertOptions(
            column_types=dict.fromkeys(names, "string"), null_values=[""], strings_can_be_null=True
        )
        with binary_stream(self._path, self._start) as stream:
            try:
                found = arrow.open_csv(stream, reading, parsing, as_text)
                yield from filter(len, map(self._without_empty_rows, found))
            except ValueError as error:
                if "straddl" in str(error):
                    refused.append(
                        "a quote is never closed, or one row is megabytes longer than the first"
                    )
                raise ValueError(*refused[:1] or error.args) from None

    def look_further(self, samples: list[list[str]]) -> None:
        """Replace each of these samples that is empty with the column's first values, if any."""
        empty = {
            place for place, sample in enumerate(samples) if all(map(cells.is_missing, sample))
        }
        for batch in self.batches() if empty else ():
            for place in list(empty):
                texts = map(str.strip, batch[place].drop_null().unique().to_pylist())
                if filled := [text for text in texts if not cells.is_missing(text)]:
                    samples[place] = filled[:256]
                    empty.remove(place)
            if not empty:
                return

    def refuse_runaway_quotes(self, texts: Any, n_numbers: int) -> None:
        """A stray quote in this column would make one cell of all the rows up to the next."""
        count = self._compute.count_substring
        breaks = count(self._compute.ascii_rtrim(texts, "\r\n"), "\n").fill_null(0).to_numpy()
        if not breaks.any():
            return
        separators = count(texts, self._separator).fill_null(0).to_numpy()
        for row in np.flatnonzero((breaks > 0) & (separators >= breaks * (self.width - 1))):
            parts = re.split(f"[{re.escape(self._separator)}\r\n]", cell := texts[row].as_py())
            if 2 * sum(map(cells.is_number, parts)) > breaks[row] * n_numbers:
                raise ValueError(
                    f"the quote before {cell!r:.30} runs on over whole rows. Remove it"
                )

    def _without_empty_rows(self, batch: Any) -> Any:
        unsure = np.arange(len(batch))  # the rows that are empty after their first cell
        for place in range(1, self.width):
            if not (batch[place].null_count and len(unsure)):
                return batch
            unsure = unsure[batch[place].is_null().to_numpy(zero_copy_only=False)[unsure]]
        if self.width == 1:
            return batch.drop_null()
        firsts = [(text or "").strip() for text in batch[0].take(unsure).to_pylist()]
        self.notes += filter(_NOTE.search, firsts)
        dropped = [
            row for row, text in zip(unsure, firsts, strict=True) if not text or _NOTE.search(text)
        ]
        return batch.take(np.delete(np.arange(len(batch)), dropped)) if dropped else batch

    def _judge(self, refused: list[str], row: Any) -> str:
        """Tell Arrow what to do with a row that has another number of cells."""
        texts = [cell.strip() for cell in next(csv.reader([row.text], delimiter=self._separator))]
        is_short, values = len(texts) < self.width, sum(map(cells.is_value, texts))
        is_sentence = is_short and not values and " " in texts[0]
        if not any(texts) or is_sentence or (_NOTE.search(texts[0]) and values <= is_short):
            self.notes += [row.text] * any(texts)
            return "skip"
        cure = "Put quotes around a cell that holds the separator"
        if is_short:
            cure = "Check that the file is whole, and that each empty cell has its separator"
        refused.append(
            f"the row {row.text!r:.60} has {len(texts)} cells, but the others have {self.width}. "
            + cure
        )
        return "error"


def is_footnote(row: list[str]) -> bool:
    return len(row) > 1 and not any(row[1:]) and bool(_NOTE.search(row[0]))


def texts_of(batch: Any, row: int, places: Iterable[int]) -> list[str]:
    return [(batch[place][row].as_py() or "").strip() for place in places]
