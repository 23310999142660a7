"""CSV and its kin. `layout` reads the first lines, and `body` the rest."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .._backend.space import HostArray
from . import cells, totals
from .body import Body, is_footnote, texts_of
from .cells import Column
from .layout import layout_of
from .readings import Choice, Key
from .text import Text, first_lines, one_ahead


class Delimited(Text):
    def _parse(self, key: Key, precedent: Choice | None) -> None:
        self._parse_table(self.path, None, key, precedent)

    def _parse_table(
        self, path: Path, separator: str | None, key: Key, precedent: Choice | None
    ) -> None:
        lines, is_whole = first_lines(path)
        named = [*np.ravel(key or []), *filter(None, [self.id_column])]
        layout = layout_of(lines, is_whole, separator, named)
        if not layout.sample:
            if precedent is None or not is_whole:
                raise ValueError(
                    "it has a header, but no rows" + " in its first lines" * (not is_whole)
                )
            self.choice, self.shape, self.dtype = precedent, (0, 0), np.dtype(np.float64)
            self._keep([], ids_are_text=False)
            return
        body, rows = (
            Body(path, layout, lines),
            [row for row in layout.sample if not is_footnote(row)],
        )
        samples = [[row[place] for row in rows] for place in range(body.width)]
        if not is_whole:
            body.look_further(samples)
        places = {
            name: place
            for place, name in enumerate(layout.names)
            if place not in layout.unnamed or any(samples[place])
        }
        columns, has_commas = cells.described({name: samples[at] for name, at in places.items()})
        self.choice = self._choose(
            list(places), lambda some: [columns[name].entry for name in some], key, precedent
        )
        chosen = {places[name]: columns[name] for name in self.choice.chosen}
        self.shape = 0, sum(column.entry.size for column in chosen.values())
        self.dtype = np.dtype(np.float64)
        texts = [places[name] for name, column in columns.items() if column.kind == "text"]
        ids = None if self.id_column is None else places[self.id_column]
        self._keep(self._pieces(body, chosen, texts, ids, has_commas), ids_are_text=False)
        lines = list(dict.fromkeys(layout.titles + body.notes))
        self.other_parts = [f"the line {line:.40}" for line in lines]

    def _pieces(
        self,
        body: Body,
        chosen: dict[int, Column],
        texts: list[int],
        ids: int | None,
        has_commas: bool,
    ) -> Iterator[tuple[HostArray, Any]]:
        """`chosen`, `texts` and `ids` are the places of columns."""
        compute, seen, first = (
            self._library("pyarrow.compute", "tables"),
            totals.Totals(self.shape[1]),
            0,
        )
        for batch in one_ahead(body.batches()):
            for place in texts:
                body.refuse_runaway_quotes(batch[place], len(chosen))
            rows = self._values_of(batch, chosen, has_commas, first)
            ends = [0, *range(len(rows))[-totals.AT_THE_BOTTOM :]]
            top, *bottom = (texts_of(batch, row, texts[:8]) for row in ends)
            seen.add(rows, top, bottom)
            yield rows, None if ids is None else compute.utf8_trim_whitespace(batch[ids])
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
