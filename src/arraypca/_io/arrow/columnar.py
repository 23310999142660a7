"""The matrix of a table that Arrow holds: one column of vectors, or several of plain numbers."""

from collections.abc import Callable, Iterator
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
"""A function that reads the named columns from the first row on, in batches of about a height."""


class Columnar(Shard):
    """A table that Arrow reads. A format's subclass calls `_settle` from its `_read_header`."""

    choice: Choice

    def _settle(
        self, schema: Any, count: int, batches: Batches, key: Key, precedent: Choice | None
    ) -> None:
        """Choose the matrix of a table with `count` rows, and set `shape`, `dtype` and `choice`.

        `schema` is the table's Arrow schema, and `batches` reads the first rows of some columns.
        """
        types = dict(zip(schema.names, schema.types, strict=True))
        entries = dict[str, Entry]()
        index = (schema.pandas_metadata or {}).get("index_columns", []) if key is None else []
        unwanted = [*self.exclude, *self.exclude_if_present]
        if len(index) == 1 and index[0] in schema.names and index[0] not in unwanted:
            self.own_ids = index[0]

        read_elsewhere = set(precedent.chosen if precedent else ())

        def describe(names: list[str]) -> list[Entry]:
            entries.update(_entries(schema, {name: types[name] for name in names}, batches))
            for name in names:
                is_wanted = key is not None or name in read_elsewhere
                if is_wanted and entries[name].problem == IS_EMPTY:
                    entries[name] = Entry(name, "column")  # all holes
            return [Entry(name, "label") if name in index else entries[name] for name in names]

        try:
            self.choice = self._choose(schema.names, describe, key, precedent)
        except ValueError:
            if count or precedent is None:
                raise
            # A shard with no rows may have lost its types, and there is nothing to misread.
            self.choice = precedent
            self.shape = (0, 0)
            self.dtype = np.dtype(np.float32)
            return
        own_ids_are_numbers = "int" in str(types.get(self.own_ids))
        self._find_ids(describe, own_ids_are_numbers)
        key = self.choice.key
        if isinstance(key, str):
            self.shape = count, (entries[key].size if count else 0)
            self.dtype = np.dtype(arrow_columns.element_type(types[key]))
        else:
            samples = (entries[name].sample for name in key)
            self.shape = count, len(key)
            # A column that is all holes has no type of numbers.
            dtypes = [arrow_columns.numpy_type(types[name]) for name in key]
            self.dtype = common_type(
                {dtype for dtype in dtypes if dtype is not None} or {np.dtype(np.float64)},
                (sample for sample in samples if sample is not None),
            )

    def _rows(self, batch: Any, first: int) -> HostArray:
        """Convert an Arrow batch of the chosen columns to a NumPy matrix.

        `first` is the index of the batch's first row, for errors.
        """
        key = self.choice.key
        if self.has_holes and self.dtype == np.float64:
            # A null turns its column into floats, so look at the integers as they are stored.
            for name in self.choice.chosen:
                may_be_cast = isinstance(key, str) or batch[name].null_count
                if may_be_cast and arrow_columns.has_long_integers(batch[name]):
                    raise self._would_round(name)
        if isinstance(key, str):
            return arrow_columns.vectors(batch[key], key, first, self.shape[1], self.has_holes)
        columns = [
            arrow_columns.numbers(batch[name], name, first, holes=self.has_holes) for name in key
        ]
        for name, column in zip(key, columns, strict=True):
            if self.dtype == np.float64 and beyond_double(column):  # the first rows had none
                raise self._would_round(name)
        return np.array(columns, self.dtype).T

    def _would_round(self, name: str) -> ValueError:
        """Make the error for the column `name`, whose integers are too long for float64."""
        reason = f"{name!r} has whole numbers above 2**53, which float64 would round"
        if isinstance(self.choice.key, str):  # it is the whole matrix, and cannot be excluded
            return ValueError(f"{reason}. Subtract an offset from them")
        return unreadable_columns(reason, [name], self.exclude)


def _entries(schema: Any, types: dict[str, Any], batches: Batches) -> dict[str, Entry]:
    """Describe these columns, reading the first rows of those whose type does not say enough."""

    def first_rows(names: list[str], count: int) -> dict[str, Any]:
        batch = next(batches(names, count), None) if names else None
        if batch is None:
            return {name: schema.empty_table()[name].combine_chunks() for name in names}
        return {name: batch[name][:count] for name in names}

    numeric = {name: arrow_columns.numpy_type(kind) for name, kind in types.items()}
    suspects = [
        name for name, dtype in numeric.items() if dtype is not None and _may_count(name, dtype)
    ]
    others = [name for name, dtype in numeric.items() if dtype is None]
    samples = first_rows(suspects, 256) | first_rows(others, 16)  # whose cells may be large
    for name in (name for name in others if samples[name].null_count == len(samples[name])):
        later = (batch[name].drop_null()[:16] for batch in islice(batches([name], 1024), 256))
        samples[name] = next(filter(len, later), samples[name])
    return {
        name: arrow_columns.entry(name, kind, samples.get(name)) for name, kind in types.items()
    }


def _may_count(name: str, dtype: np.dtype[Any]) -> bool:
    """Tell whether a plain column could be an id, or hold integers too large for a float."""
    if column_names.may_be_id(name):
        return dtype.kind != "b"
    return dtype.kind in "iu" and dtype.itemsize >= 4
