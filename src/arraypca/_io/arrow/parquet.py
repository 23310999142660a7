"""A Parquet file's matrix: one column of vectors, or several of plain numbers."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from ..._backend.space import HostArray
from ..readings import Choice, Key
from ..shard import Fetch
from . import arrow_columns
from .columnar import Columnar

MODEL_HASH = b"arraypca.model"
"""The entry of a schema's metadata that says whose codes the file holds."""

PACKED_CODES = "code"
"""The column of such a file, if its codes are packed."""


class Parquet(Columnar):
    """A Parquet file, which is decoded in batches, with its pages' checksums verified."""

    slow_to_seek = True  # a row group is decoded from its start

    def _read_header(self, key: Key, precedent: Choice | None) -> None:
        with self._file() as file:

            def batches(names: list[str], height: int) -> Iterator[Any]:
                return file.iter_batches(height, columns=names, use_threads=False)

            schema = file.schema_arrow
            self.model_hash = (schema.metadata or {}).get(MODEL_HASH, b"").decode() or None
            self._settle(schema, file.metadata.num_rows, batches, key, precedent)
        self.holds_packed_codes = self.model_hash is not None and self.choice.key == PACKED_CODES
        if self.holds_packed_codes and len(self.unused_columns) == 1:
            self.own_ids = self.unused_columns[0]  # the commands write nothing else beside codes

    @contextmanager
    def _opened(self) -> Iterator[Fetch]:
        with self._file() as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            starts = np.cumsum([0, *(group.num_rows for group in groups)]).tolist()
            yield partial(
                self._fetch, _Batches(file, starts, self.choice.chosen, self.piece_height)
            )

    def _column_pieces(self, name: str) -> Iterator[HostArray]:
        with self._file() as file:
            for batch in file.iter_batches(columns=[name], use_threads=False):
                yield arrow_columns.cells(batch[name])

    def _fetch(self, batches: "_Batches", start: int, stop: int) -> tuple[int, HostArray]:
        first, batch = batches.holding(start)
        return first, self._rows(batch, first)

    def _file(self) -> Any:
        """Open the file as pyarrow's `ParquetFile`."""
        return self._library("pyarrow.parquet", "parquet").ParquetFile(
            self.path, buffer_size=2**16, pre_buffer=False, page_checksum_verification=True
        )


class _Batches:
    """A decoder of a Parquet file's rows.

    Going forward in a row group carries on, and going back decodes the group from its start.
    """

    def __init__(self, file: Any, starts: list[int], columns: list[str], height: int) -> None:
        """Decode `columns`, `height` rows at a time. `starts` has each row group's first row."""
        self._file = file
        self._starts = starts
        self._columns = columns
        self._height = height
        self._group = -1
        self._next_row = 0
        self._batches: Iterator[Any] = iter(())

    def holding(self, row: int) -> tuple[int, Any]:
        """Decode the batch that holds `row`. Return the index of its first row, and the batch."""
        group = int(np.searchsorted(self._starts, row, side="right")) - 1
        if group != self._group or row < self._next_row:
            self._group = group
            self._next_row = self._starts[group]
            # One group at a time, or pyarrow holds on to what it has read.
            self._batches = self._file.iter_batches(
                self._height, [group], self._columns, use_threads=False
            )
        for batch in self._batches:
            self._next_row += len(batch)
            if self._next_row > row:
                return self._next_row - len(batch), batch
        raise ValueError(f"it ends at row {self._next_row}, but should have {self._starts[-1]}")
