"""Read CSV and similar tables. The module `layout` reads the first lines, and `body` the rest."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from ..._backend.space import HostArray
from .. import column_names, held
from ..ranges import Columns
from ..readings import Choice, Entry, Key, expanded, parts_of, unreadable_columns
from ..shard import NEVER_IN_THE_MATRIX
from . import cells, lines, totals
from .body import Body
from .cells import Column
from .layout import Layout, layout_of, separator_of
from .text_shard import ParsedBatch, Text, one_ahead

# This many of the columns outside the matrix are searched for a word such as "Total". It stands
# near the left if anywhere, and each column costs some Python calls in every batch.
_COLUMNS_SEARCHED_FOR_TOTAL = 8


@contextmanager
def singly_separated(path: Path, separator: str) -> Iterator[Path]:
    """Give, as a context manager, the path of a table that has one separator between cells.

    That is `path` itself, unless `separator` is a space. Then it is a temporary copy in which each
    run of spaces and tabs is one space, as Arrow needs.
    """
    if separator != " ":
        yield path
        return
    with TemporaryDirectory() as folder:
        copy = Path(folder, "table.txt")
        with copy.open("wb") as file:
            file.writelines(map(lines.single_spaced, lines.blocks(path, lines.BLOCK_BYTES)))
        yield copy


class Delimited(Text):
    """A table with one row on each line, and a separator or spaces between its cells."""

    takes_header = True
    has_typed_cells = False

    def _parse(self, key: Key, precedent: Choice | None) -> None:
        """Find the file's separator, choose the matrix's columns, and parse all the rows.

        `key` is the user's choice of columns, or None to find them. `precedent` is the choice that
        was made for another file of the same matrix, or None. This sets `shape`, `dtype` and
        `choice`, and writes the rows to a temporary file.
        """
        separator = separator_of(self.path, self.header)
        with singly_separated(self.path, separator) as path:
            self._parse_table(path, separator, key, precedent)

    def _parse_table(self, path: Path, separator: str, key: Key, precedent: Choice | None) -> None:
        """Find a table's header, choose its columns, and parse all its rows into temporary files.

        `path` is the text to read, which may be a temporary copy of the shard's file. `key` is the
        user's choice of columns, or None to find them. `precedent` is the choice that was made for
        another file of the same matrix, or None. This sets `shape`, `dtype` and `choice`, and lists
        the skipped lines in `other_parts`. A file with no rows is an error, unless there is a
        `precedent`: it then has the shape (0, 0).
        """
        named = {*parts_of(key), *self.exclude, *self.exclude_if_present, *self.set_aside} - {""}
        layout = layout_of(path, separator, self.header, named)
        body = Body(path, layout)
        self.dtype = np.dtype(np.float64)
        if not layout.sample:
            if precedent is None or not layout.is_whole:
                reason = "it has a header, but no rows, or a quote there is never closed"
                raise ValueError(reason if layout.names else "it is empty")
            self.choice = precedent
            self.shape = 0, 0
            self._spool_rows([], ids_are_text=False)
            return
        columns = self._choose_columns(layout, body, key, precedent)
        self.shape = 0, sum(column.entry.size for column in columns.values())
        if self._to_transpose:
            held.refuse_too_much_text(path, self.shape[1])
        self._spool_rows(self._pieces(layout, body, columns), ids_are_text=False)
        skipped = dict.fromkeys(layout.preamble + body.remarks)
        self.other_parts = [f"the line {line:.40}" for line in skipped]

    def _choose_columns(
        self, layout: Layout, body: Body, key: Key, precedent: Choice | None
    ) -> dict[int, Column]:
        """Choose the matrix's columns by their first cells.

        Return a dict from each one's position in a row to its `Column`, in the matrix's order.

        `key` is the user's choice of columns, or None to find them. `precedent` is the choice that
        was made for another file of the same matrix, or None. `body` is searched for the cells of
        any column that starts empty. This sets `choice` and the decimal mark. It also sets
        `own_id_column` to the name of a first column of row names, if that is neither chosen nor
        excluded, and finds the `id_column` of a table that will be transposed.
        """
        positions, samples = _first_cells(layout, body)
        self._has_commas = self._has_decimal_commas(samples, key)
        first = next(iter(positions), None)
        row_name_column = first if first and column_names.holds_row_names(first) else None
        read_in_other_files = set(precedent.chosen if precedent else ())
        columns = dict[str, Column]()  # those that have been described so far

        def describe(names: list[str]) -> list[Entry]:
            for name in names:
                if not samples[name] and (key is not None or name in read_in_other_files):
                    columns[name] = Column(Entry(name, "column"), "number")  # all holes
                else:
                    columns[name] = cells.described(name, samples[name], self._has_commas)
            if key is None and len(positions) > 1 and row_name_column in names:
                columns[row_name_column] = Column(Entry(row_name_column, "label"), "text")
            return [columns[name].entry for name in names]

        self.choice = self._choose(list(positions), describe, key, precedent)
        if row_name_column not in (*self.choice.chosen, *self.excluded):
            self.own_id_column = row_name_column
        own_ids_are_numbers = self.own_id_column is not None and all(
            map(str.isdecimal, samples[self.own_id_column])
        )
        self._find_ids(describe, own_ids_are_numbers)
        return {positions[name]: columns[name] for name in self.choice.chosen}

    def _has_decimal_commas(self, samples: dict[str, list[str]], key: Key) -> bool:
        """Tell whether the matrix's numbers are to be parsed with a comma as their decimal mark.

        `samples` maps each column's name to its first cells that are not missing, and `key` is the
        user's choice of columns or None. The columns that may be in the matrix decide. The others
        decide only if those show neither mark for sure, as "7" and "1,234" do not. The ids and the
        tags never count, since "1,2" may be two tags.
        """
        uses = self.set_aside
        samples_of_data = {
            name: sample
            for name, sample in samples.items()
            if uses.get(name) not in NEVER_IN_THE_MATRIX
        }
        if not cells.has_decimal_commas(list(samples_of_data.values())):
            return False
        columns = Columns([name for name in samples if name != self.id_column])
        if key is None:
            wanted = samples.keys() - uses
        else:
            wanted = set(expanded(parts_of(key), columns, must_exist=False))
        wanted -= {*expanded(self.exclude, columns, must_exist=False), *self.exclude_if_present}
        candidates = [sample for name, sample in samples_of_data.items() if name in wanted]
        if cells.has_decimal_commas(candidates):
            return True
        # Only a column outside the matrix has decimal commas, and it cannot overrule sure points.
        return not cells.has_decimal_points(candidates)

    def _pieces(
        self, layout: Layout, body: Body, chosen: dict[int, Column]
    ) -> Iterator[ParsedBatch]:
        """Parse the whole table, and yield a pair for each batch of its rows.

        `chosen` maps a position in a row to the column of the matrix that is there. A pair is the
        rows as a float64 array, and a dict of the id and side columns by name, as Arrow arrays of
        trimmed text. A bad cell or a stray quote is an error. After the last batch, so is a row of
        totals or means.
        """
        arrow = self._library("pyarrow", "tables")
        compute = self._library("pyarrow.compute", "tables")
        others = [position for position in range(len(layout.names)) if position not in chosen]
        id_column = self.id_column or self.own_id_column
        kept = {
            name: layout.names.index(name) for name in (id_column, *self.beside) if name is not None
        }
        summaries = totals.Totals(self.shape[1])
        first_row = 0
        for batch in one_ahead(body.batches()):
            texts = [batch[position] for position in others]
            if texts:
                body.refuse_runaway_quotes(arrow.concat_arrays(texts), len(chosen))
            rows = self._values_of(batch, chosen, first_row)
            summaries.add(rows, texts[:_COLUMNS_SEARCHED_FOR_TOTAL])
            yield rows, {name: compute.utf8_trim_whitespace(batch[at]) for name, at in kept.items()}
            first_row += len(rows)
        summaries.check()

    def _values_of(self, batch: Any, chosen: dict[int, Column], first_row: int) -> HostArray:
        """Parse an Arrow batch of text into a float64 array of rows, with NaN for missing cells.

        `chosen` maps a position in the batch to the column of the matrix that is there: several
        plain columns, or one of vectors. A cell that is no number is an error, which names its row
        by counting from `first_row`, the index in the table of the batch's first row.
        """
        columns = list(chosen.values())
        texts = [
            cells.truths_as_digits(batch[position]) if column.kind == "truth" else batch[position]
            for position, column in chosen.items()
        ]
        if columns[0].kind == "vector":
            return self._vectors_of(texts[0], columns[0].entry, first_row)
        joined = self._library("pyarrow", "tables").concat_arrays(texts)
        try:
            return cells.numbers(joined, self._has_commas).reshape(len(texts), -1).T
        except cells.Unreadable as error:
            index, row = divmod(error.args[0], len(batch))
            name = columns[index].entry.name
            problem = cells.not_a_number(texts[index][row].as_py().strip())
            reason = f"row {first_row + row} of {name!r} {problem}"
            raise unreadable_columns(reason, [name], self.exclude) from None

    def _vectors_of(self, texts: Any, entry: Entry, first_row: int) -> HostArray:
        """Parse an Arrow array of cells such as "[0.1, 0.2]" into a float64 row for each.

        `entry` gives the column's name and the vectors' length, `size`. An empty cell gives a row
        of NaN. Another length or a bad number is an error, which names its row by counting from
        `first_row`, the index in the table of the first of these cells.
        """
        compute = self._library("pyarrow.compute", "tables")
        spaced = compute.replace_substring(texts.fill_null(""), ",", " ")
        inner = compute.ascii_trim(spaced, "[] \t\r\n")
        lists = compute.ascii_split_whitespace(inner)
        filled = compute.not_equal(inner, "").to_numpy(zero_copy_only=False)
        lengths = lists.value_lengths().to_numpy()
        if (odd := filled & (lengths != entry.size)).any():
            row = int(odd.argmax())
            raise ValueError(
                f"row {first_row + row} has {lengths[row]} values in {entry.name!r}, but the "
                f"first has {entry.size}"
            )
        rows = np.full((len(texts), entry.size), np.nan)
        values = lists.filter(filled).flatten()
        try:
            rows[filled] = cells.numbers(values, has_commas=False).reshape(-1, entry.size)
        except cells.Unreadable as error:
            row = np.flatnonzero(filled)[error.args[0] // entry.size]
            problem = cells.not_a_number(values[error.args[0]].as_py())
            raise ValueError(f"row {first_row + row} of {entry.name!r} {problem}") from None
        return rows


def _first_cells(layout: Layout, body: Body) -> tuple[dict[str, int], dict[str, list[str]]]:
    """Give two dicts by column name: its position in a row, and its first cells that are filled.

    A word for a missing number, such as "NA", is not filled. `body` is searched for the cells of a
    column that has none in the first rows. A column with no name and no cells is left out.
    """
    samples = [
        [cell for cell in column if cell.lower() not in cells.MISSING]
        for column in zip(*layout.sample, strict=True)
    ]
    if not layout.is_whole:
        empty = [position for position, sample in enumerate(samples) if not sample]
        for position, sample in body.first_values(empty).items():
            samples[position] = sample
    positions = {
        name: position
        for position, name in enumerate(layout.names)
        if samples[position] or position not in layout.unnamed
    }
    return positions, {name: samples[position] for name, position in positions.items()}
