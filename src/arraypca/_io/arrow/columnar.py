"""The matrix of a table that Arrow holds: one column of vectors, or several of plain numbers."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any, TypeAlias

import numpy as np

from ..._backend.integers import beyond_double, common_type
from ..._backend.space import HostArray
from .. import column_names
from ..readings import IS_EMPTY, Choice, Entry, Key, unreadable_columns
from ..shard import Shard
from . import arrow_columns

Batches: TypeAlias = Callable[[list[str], int], Iterator[Any]]
"""A function of `names` and `height` that yields those columns of a table, from its first row on.

Each item is an Arrow batch of about `height` rows, or of as many as the format stores together.
"""

# This many first rows tell whether a numeric column is an id. A judgement: in very few rows a
# measurement could pass for a count, and more would slow the opening of every file.
_SAMPLED_NUMBERS = 256
# Fewer cells of any other column are sampled, as each may be a long vector or text.
_SAMPLED_CELLS = 16
# A column that starts with nulls is searched for a value in this many batches of this many rows,
# and is otherwise judged as blank. The limit keeps the opening of a file from reading all of it.
_SEARCHED_BATCHES = 256
_SEARCHED_HEIGHT = 1024


class Columnar(Shard):
    """A table that Arrow reads. A format's subclass calls `_settle` from its `_read_header`."""

    choice: Choice

    def _settle(
        self, schema: Any, n_rows: int, batches: Batches, key: Key, precedent: Choice | None
    ) -> None:
        """Choose a table's matrix, and set `choice`, `shape` and `dtype`.

        `schema` is the table's Arrow schema, and `batches` reads the first rows of some columns.
        `key` is the caller's name for the matrix, or None to take the only reading. `precedent` is
        the choice for another file of the matrix, or None.

        With no key, a pandas index of one column becomes `own_id_column`. A table that will be
        transposed may also get an `id_column`. A file with no rows, in which no matrix is found,
        takes the precedent and the shape (0, 0).
        """
        types = dict(zip(schema.names, schema.types, strict=True))
        # pandas saves a frame's index as columns. They are no data, unless a key names them.
        index = (schema.pandas_metadata or {}).get("index_columns", []) if key is None else []
        unwanted = [*self.exclude, *self.exclude_if_present]
        if len(index) == 1 and index[0] in schema.names and index[0] not in unwanted:
            self.own_id_column = index[0]

        entries = dict[str, Entry]()  # those of the columns that have been described so far
        chosen_by_leader = set(precedent.chosen if precedent else ())

        # Of the leader's labels, only floats can hold fractions. So no text is read to check them.
        float_labels = _floats_among(precedent.labels, types) if precedent else []
        precedent = precedent and precedent._replace(labels=float_labels)

        def describe(names: list[str]) -> list[Entry]:
            wanted_types = {name: types[name] for name in names}
            entries.update(_entries(schema, wanted_types, batches, float_labels))
            for name in names:
                is_wanted = key is not None or name in chosen_by_leader
                if is_wanted and entries[name].problem == IS_EMPTY:
                    entries[name] = Entry(name, "column")  # a plain column of nothing but holes
            return [Entry(name, "label") if name in index else entries[name] for name in names]

        try:
            self.choice = self._choose(schema.names, describe, key, precedent)
        except ValueError:
            if n_rows or precedent is None:
                raise
            # A shard with no rows may have lost its types, and there is nothing to misread.
            self.choice = precedent
            self.shape = (0, 0)
            self.dtype = np.dtype(np.float32)
            return
        own_ids_are_numbers = "int" in str(types.get(self.own_id_column))
        self._find_ids(describe, own_ids_are_numbers)
        self._set_shape_and_type(n_rows, types, entries)

    def _set_shape_and_type(
        self, n_rows: int, types: dict[str, Any], entries: dict[str, Entry]
    ) -> None:
        """Set `shape` and `dtype` for the chosen column of vectors, or the chosen plain columns.

        `types` maps each column's name to its Arrow type, and `entries` to its `Entry`.
        """
        names = self.choice.chosen
        if isinstance(self.choice.key, str):  # one column of vectors
            self.shape = n_rows, (entries[names[0]].size if n_rows else 0)
            self.dtype = np.dtype(arrow_columns.element_type(types[names[0]]))
            return
        self.shape = n_rows, len(names)
        samples = (entries[name].sample for name in names)
        # A column that is all holes has no type of numbers.
        dtypes = [arrow_columns.numpy_type(types[name]) for name in names]
        self.dtype = common_type(
            {dtype for dtype in dtypes if dtype is not None} or {np.dtype(np.float64)},
            (sample for sample in samples if sample is not None),
        )

    def _rows(self, batch: Any, first_row: int) -> HostArray:
        """Convert an Arrow batch that has the chosen columns to a NumPy matrix of its rows.

        A null is an error, or NaN if `has_holes`. An integer that the matrix's float64 would round
        is an error. Errors number the batch's rows from `first_row`.
        """
        key = self.choice.key
        if self.has_holes and self.dtype == np.float64:
            # A null turns its column into floats, so look at the integers as they are stored.
            for name in self.choice.chosen:
                may_be_cast = isinstance(key, str) or batch[name].null_count
                if may_be_cast and arrow_columns.has_long_integers(batch[name]):
                    raise self._would_round(name)
        if isinstance(key, str):  # one column of vectors
            return arrow_columns.vectors(batch[key], key, first_row, self.shape[1], self.has_holes)
        columns = [
            arrow_columns.numbers(batch[name], name, first_row, holes=self.has_holes)
            for name in key
        ]
        for name, column in zip(key, columns, strict=True):
            # The type was chosen from the first rows, which may have had no such integer.
            if self.dtype == np.float64 and beyond_double(column):
                raise self._would_round(name)
        return np.array(columns, self.dtype).T

    def _would_round(self, name: str) -> ValueError:
        """Make the error for the column `name`, whose integers are too long for float64."""
        reason = f"{name!r} has whole numbers above 2**53, which float64 would round"
        if isinstance(self.choice.key, str):  # it is the whole matrix, and cannot be excluded
            return ValueError(f"{reason}. Subtract an offset from them")
        return unreadable_columns(reason, [name], self.exclude)


def _floats_among(names: Sequence[str], types: dict[str, Any]) -> list[str]:
    """List the `names` of columns of plain floats. `types` maps a table's names to Arrow types."""
    dtypes = {name: arrow_columns.numpy_type(types[name]) for name in names if name in types}
    return [name for name, dtype in dtypes.items() if dtype is not None and dtype.kind == "f"]


def _entries(
    schema: Any, types: dict[str, Any], batches: Batches, always_sampled: Sequence[str]
) -> dict[str, Entry]:
    """Map the name of each column in `types` to its `Entry`.

    `types` maps those names to their Arrow types, and `schema` is that of the whole table. Where a
    column's type does not say enough, or its name is in `always_sampled`, its first rows are read
    through `batches`.
    """

    def first_rows(names: list[str], count: int) -> dict[str, Any]:
        batch = next(batches(names, count), None) if names else None
        if batch is None:
            return {name: schema.empty_table()[name].combine_chunks() for name in names}
        return {name: batch[name][:count] for name in names}

    dtypes = {name: arrow_columns.numpy_type(arrow_type) for name, arrow_type in types.items()}
    doubtful = [
        name
        for name, dtype in dtypes.items()
        if dtype is not None and (name in always_sampled or _needs_sample(name, dtype))
    ]
    not_plain = [name for name, dtype in dtypes.items() if dtype is None]
    samples = first_rows(doubtful, _SAMPLED_NUMBERS) | first_rows(not_plain, _SAMPLED_CELLS)
    for name in not_plain:
        if samples[name].null_count == len(samples[name]):  # look further down for some values
            searched = islice(batches([name], _SEARCHED_HEIGHT), _SEARCHED_BATCHES)
            later = (batch[name].drop_null()[:_SAMPLED_CELLS] for batch in searched)
            samples[name] = next(filter(len, later), samples[name])
    return {
        name: arrow_columns.entry(name, arrow_type, samples.get(name))
        for name, arrow_type in types.items()
    }


def _needs_sample(name: str, dtype: np.dtype[Any]) -> bool:
    """Tell whether the first values of a plain column must be read to describe it.

    They must if it is named like an id and is not boolean, or if it has integers of 32 bits or
    more, which may count the rows or be too large for a float.
    """
    if column_names.may_be_id(name):
        return dtype.kind != "b"
    return dtype.kind in "iu" and dtype.itemsize >= 4
