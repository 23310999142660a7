"""A Parquet file's matrix: one column of vectors, or several of plain numbers."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from .._backend.integers import common_type
from .._backend.space import HostArray
from . import arrow, column_names
from .readings import Choice, Entry, Key
from .shard import Fetch, Shard

MODEL_HASH = b"arraypca.model"
"""The entry of a schema's metadata that says whose codes the file holds."""


class Parquet(Shard):
    choice: Choice
    slow_to_seek = True  # a row group is decoded from its start

    def _read_header(self, key: Key, precedent: Choice | None) -> None:
        with self._file() as file:
            schema, count = file.schema_arrow, file.metadata.num_rows
            self.model_hash = (schema.metadata or {}).get(MODEL_HASH, b"").decode() or None
            types, entries = dict(zip(schema.names, schema.types, strict=True)), dict[str, Entry]()
            index = (schema.pandas_metadata or {}).get("index_columns", []) if key is None else []

            def describe(names: list[str]) -> list[Entry]:
                entries.update(_entries(file, {name: types[name] for name in names}))
                return [Entry(name, "label") if name in index else entries[name] for name in names]

            try:
                self.choice = self._choose(schema.names, describe, key, precedent)
            except ValueError:
                if count or precedent is None:
                    raise
                # A shard with no rows may have lost its types, and there is nothing to misread.
                self.choice, self.shape, self.dtype = precedent, (0, 0), np.dtype(np.float32)
                return
        key = self.choice.key
        if isinstance(key, str):
            self.shape = count, entries[key].size * bool(count)
            self.dtype = np.dtype(arrow.element_type(types[key]))
        else:
            samples = (entries[name].sample for name in key)
            self.shape = count, len(key)
            self.dtype = common_type(
                {np.dtype(arrow.numpy_type(types[name])) for name in key},
                (sample for sample in samples if sample is not None),
            )

    @contextmanager
    def _opened(self) -> Iterator[Fetch]:
        with self._file() as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            starts = np.cumsum([0, *(group.num_rows for group in groups)]).tolist()
            yield partial(
                self._fetch, _Batches(file, starts, self.choice.chosen, self.piece_height)
            )

    def _id_pieces(self) -> Iterator[HostArray]:
        with self._file() as file:
            for batch in file.iter_batches(columns=[self.id_column], use_threads=False):
                yield arrow.cells(batch[self.id_column])

    def _fetch(self, batches: "_Batches", start: int, stop: int) -> tuple[int, HostArray]:
        first, batch = batches.holding(start)
        key = self.choice.key
        if isinstance(key, str):
            return first, arrow.vectors(batch[key], key, first, self.shape[1])
        columns = [arrow.numbers(batch[name], name, first) for name in key]
        return first, np.array(columns, self.dtype).T

    def _file(self) -> Any:
        return self._library("pyarrow.parquet", "parquet").ParquetFile(
            self.path, buffer_size=2**16, pre_buffer=False, page_checksum_verification=True
        )


class _Batches:
    """Decodes a file's rows. Going forward in a row group carries on. Going back restarts it."""

    def __init__(self, file: Any, starts: list[int], columns: list[str], height: int) -> None:
        self._file, self._starts, self._columns, self._height = file, starts, columns, height
        self._group, self._next_row = -1, 0
        self._batches: Iterator[Any] = iter(())

    def holding(self, row: int) -> tuple[int, Any]:
        """The batch that holds this row, after the index of its first."""
        group = int(np.searchsorted(self._starts, row, side="right")) - 1
        if group != self._group or row < self._next_row:
            self._group, self._next_row = group, self._starts[group]
            # One group at a time, or pyarrow holds on to what it has read.
            self._batches = self._file.iter_batches(
                self._height, [group], self._columns, use_threads=False
            )
        for batch in self._batches:
            self._next_row += len(batch)
            if self._next_row > row:
                return self._next_row - len(batch), batch
        raise ValueError(f"it ends at row {self._next_row}, but should have {self._starts[-1]}")


def _entries(file: Any, types: dict[str, Any]) -> dict[str, Entry]:
    """Describe these columns, reading the first rows of those whose type does not say enough."""
    numeric = {name: arrow.numpy_type(kind) for name, kind in types.items()}
    suspects = [
        name for name, dtype in numeric.items() if dtype is not None and _may_count(name, dtype)
    ]
    others = [name for name, dtype in numeric.items() if dtype is None]
    samples = _first_rows(file, suspects, 256) | _first_rows(file, others, 16)  # cells may be large
    for name in (name for name in others if samples[name].null_count == len(samples[name])):
        batches = islice(file.iter_batches(1024, columns=[name], use_threads=False), 256)
        filled = filter(len, (batch[name].drop_null()[:16] for batch in batches))
        samples[name] = next(filled, samples[name])
    return {name: arrow.entry(name, kind, samples.get(name)) for name, kind in types.items()}


def _may_count(name: str, dtype: np.dtype[Any]) -> bool:
    """Whether a plain column could be an id, or hold integers too large for a float."""
    if column_names.may_be_id(name):
        return dtype.kind != "b"
    return dtype.kind in "iu" and dtype.itemsize >= 4


def _first_rows(file: Any, names: list[str], count: int) -> dict[str, Any]:
    if not (names and file.metadata.num_rows):
        return {name: file.schema_arrow.empty_table()[name].combine_chunks() for name in names}
    batch = next(file.iter_batches(count, columns=names, use_threads=False))
    return dict(zip(batch.schema.names, batch.columns, strict=True))
