"""CSV and its kin. `layout` reads the first lines, and Arrow splits the rest into cells."""

import csv
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .._backend.space import HostArray
from . import cells, layout, totals
from .cells import Column
from .readings import Choice, Key
from .text import BLOCK_BYTES, Text, binary_stream, first_lines, one_ahead

_LINES_IN_A_BLOCK = 64  # at least, as each block costs something for each column


class Delimited(Text):
    def _parse(self, key: Key, precedent: Choice | None) -> None:
        self._parse_table(self.path, None, key, precedent)

    def _parse_table(
        self, path: Path, separator: str | None, key: Key, precedent: Choice | None
    ) -> None:
        lines, is_whole = first_lines(path)
        named = [*np.ravel(key or []), *filter(None, [self.id_column])]
        found = layout.layout_of(lines, separator, named)
        if not found.sample:
            if precedent is None:
                raise ValueError("it has a header, but no rows")
            self.choice, self.shape, self.dtype = precedent, (0, 0), np.dtype(np.float64)
            self._keep([], ids_are_text=False)
            return
        body = _Body(path, found, lines, self._library("pyarrow.csv", "tables"))
        places = {name: place for place, name in enumerate(found.names) if name is not None}
        samples = [list(column) for column in zip(*found.sample, strict=True)]
        if not is_whole:
            body.look_further(samples, list(places.values()))
        columns, has_commas = cells.described({name: samples[at] for name, at in places.items()})
        self.choice = self._choose(
            list(places), lambda some: [columns[name].entry for name in some], key, precedent
        )
        chosen = {places[name]: columns[name] for name in self.choice.chosen}
        self.shape = 0, sum(column.entry.size for column in chosen.values())
        self.dtype = np.dtype(np.float64)
        pieces = self._pieces(body, chosen, has_commas, places.get(self.id_column))  # type: ignore[arg-type]
        self._keep(pieces, ids_are_text=False)
        self.other_parts = [f"the line {note:.40}" for note in dict.fromkeys(body.notes)]

    def _pieces(
        self, body: "_Body", chosen: dict[int, Column], has_commas: bool, ids: int | None
    ) -> Iterator[tuple[HostArray, Any]]:
        compute, seen, first = (
            self._library("pyarrow.compute", "tables"),
            totals.Totals(self.shape[1]),
            0,
        )
        others = [place for place in range(body.width) if place not in chosen][:8]
        for batch in one_ahead(body.batches()):
            rows = self._values_of(batch, chosen, has_commas, first)
            (unsure,) = np.nonzero(np.isnan(rows[:, 0]))
            if dropped := [
                row
                for row in unsure[np.isnan(rows[unsure]).all(axis=1)]
                if body.is_no_row(batch, row)
            ]:
                kept = np.delete(np.arange(len(rows)), dropped)
                batch, rows = batch.take(kept), rows[kept]
            if len(rows):
                last = range(len(rows))[-totals.AT_THE_BOTTOM :]
                seen.add(
                    rows, _texts(batch, 0, others), [_texts(batch, row, others) for row in last]
                )
                labels = None if ids is None else compute.utf8_trim_whitespace(batch[ids])
                yield rows, labels
                first += len(rows)
        seen.check()

    def _values_of(
        self, batch: Any, chosen: dict[int, Column], has_commas: bool, first: int
    ) -> HostArray:
        """Of the chosen columns, for a batch that starts at row `first`."""
        arrow, compute = (self._library(name, "tables") for name in ("pyarrow", "pyarrow.compute"))
        columns, texts = list(chosen.values()), [batch[place] for place in chosen]
        if columns[0].kind == "vector":
            return self._vectors_of(texts[0], columns[0], first)
        for index in (index for index, column in enumerate(columns) if column.kind == "truth"):
            for word, digit in (("true", "1"), ("false", "0")):
                texts[index] = compute.replace_substring(
                    compute.ascii_lower(texts[index]), word, digit
                )
        try:
            return cells.numbers(arrow.concat_arrays(texts), has_commas).reshape(len(texts), -1).T
        except cells.Unreadable as error:
            index, row = divmod(error.args[0], len(batch))
            problem = cells.not_a_number(texts[index][row].as_py().strip())
            raise ValueError(
                f"row {first + row} of {columns[index].entry.name!r} {problem}"
            ) from None

    def _vectors_of(self, texts: Any, column: Column, first: int) -> HostArray:
        compute, (name, size) = (
            self._library("pyarrow.compute", "tables"),
            (column.entry.name, column.entry.size),
        )
        inner = compute.ascii_trim(
            compute.replace_substring(texts.fill_null(""), ",", " "), "[] \t\r\n"
        )
        lists = compute.ascii_split_whitespace(inner)
        filled = compute.not_equal(inner, "").to_numpy(zero_copy_only=False)
        lengths, rows = lists.value_lengths().to_numpy(), np.full((len(texts), size), np.nan)
        if (odd := filled & (lengths != size)).any():
            row = int(odd.argmax())
            raise ValueError(
                f"row {first + row} has {lengths[row]} values in {name!r}, but the first has {size}"
            )
        values = lists.filter(filled).flatten()
        try:
            rows[filled] = cells.numbers(values, has_commas=False).reshape(-1, size)
        except cells.Unreadable as error:
            row, problem = (
                np.flatnonzero(filled)[error.args[0] // size],
                cells.not_a_number(values[error.args[0]].as_py()),
            )
            raise ValueError(f"row {first + row} of {name!r} {problem}") from None
        return rows


class _Body:
    """The rows below the header, as text."""

    def __init__(self, path: Path, found: layout.Layout, lines: list[str], library: Any) -> None:
        self._path, self._separator, self._library = path, found.separator, library
        self._start, self.width = len("".join(lines[: found.start]).encode()), len(found.names)
        self._block = max(BLOCK_BYTES, _LINES_IN_A_BLOCK * max(map(len, lines)))
        self.notes = list[str]()
        """The footnotes that were passed over."""

    def batches(self) -> Iterator[Any]:
        arrow, names, refused = self._library, list(map(str, range(self.width))), list[str]()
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
                yield from filter(len, arrow.open_csv(stream, reading, parsing, as_text))
            except ValueError as error:
                raise ValueError(*refused or error.args) from None

    def look_further(self, samples: list[list[str]], places: list[int]) -> None:
        """Replace each of these samples that is empty with the column's first values, if any."""
        empty = {place for place in places if all(map(cells.is_missing, samples[place]))}
        for batch in self.batches() if empty else ():
            for place in list(empty):
                texts = map(str.strip, batch[place].drop_null().unique().to_pylist())
                if filled := [text for text in texts if not cells.is_missing(text)]:
                    samples[place] = filled[:256]
                    empty.remove(place)
            if not empty:
                return

    def is_no_row(self, batch: Any, row: int) -> bool:
        """Whether a row that has no values is empty, or is a footnote."""
        texts = _texts(batch, row, range(self.width))
        if is_note := layout.is_note(texts):
            self.notes.append("".join(texts))
        return is_note or not any(texts)

    def _judge(self, refused: list[str], row: Any) -> str:
        """Tell Arrow what to do with a row that has another number of cells."""
        texts = [cell.strip() for cell in next(csv.reader([row.text], delimiter=self._separator))]
        is_prose = len(texts) < self.width or not any(texts) or layout.is_note([row.text])
        if is_prose and not any(map(cells.is_value, texts)):
            self.notes += [row.text] * any(texts)
            return "skip"
        cure = "Put quotes around a cell that holds the separator"
        if len(texts) < self.width:
            cure = "Check that the file is whole, and that each empty cell has its separator"
        refused.append(
            f"the row {row.text!r:.60} has {len(texts)} cells, but the others have {self.width}. "
            + cure
        )
        return "error"


def _texts(batch: Any, row: int, places: Any) -> list[str]:
    return [(batch[place][row].as_py() or "").strip() for place in places]
