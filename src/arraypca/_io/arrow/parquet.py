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
"""The key, in a schema's metadata, of the hash of the `Compressor` that made the file's codes."""

PACKED_CODES = "code"
"""The name of such a file's column of codes, if they are bytes and not vectors of floats."""

# A column's pages are read through a buffer of this many bytes. With none, pyarrow would load all
# of a row group's column at once. A judgement: a table of many columns has a buffer for each.
_BUFFER_BYTES = 2**16


class Parquet(Columnar):
    """A Parquet file, which is decoded in batches, with its pages' checksums verified."""

    slow_to_seek = True  # a row group is decoded from its start

    def _read_header(self, key: Key, precedent: Choice | None) -> None:
        """Choose the matrix from the file's schema and first rows, and set its shape and type.

        `key` names the columns to read, or is None to take the only reading. `precedent` is the
        choice for another file of the matrix, or None.

        If arraypca wrote compressed rows to the file, this also sets `model_hash` and
        `holds_packed_codes`. A lone column beside packed codes becomes `own_id_column`.
        """
        with self._file() as file:

            def batches(names: list[str], height: int) -> Iterator[Any]:
                return file.iter_batches(height, columns=names, use_threads=False)

            schema = file.schema_arrow
            self.model_hash = (schema.metadata or {}).get(MODEL_HASH, b"").decode() or None
            self._settle(schema, file.metadata.num_rows, batches, key, precedent)
        self.holds_packed_codes = self.model_hash is not None and self.choice.key == PACKED_CODES
        if self.holds_packed_codes and len(self.unused_columns) == 1:
            # The commands write nothing but the ids beside codes.
            self.own_id_column = self.unused_columns[0]

    @contextmanager
    def _opened(self) -> Iterator[Fetch]:
        """Open the file for a `with` block, and give its fetch.

        The fetch ignores `stop`. It decodes the batch of up to `piece_height` rows that holds row
        `start`, and returns the index of its first row and the batch as a NumPy matrix.
        """
        with self._file() as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            starts = np.cumsum([0, *(group.num_rows for group in groups)]).tolist()
            yield partial(
                self._fetch, _Batches(file, starts, self.choice.chosen, self.piece_height)
            )

    def _column_pieces(self, name: str) -> Iterator[HostArray]:
        """Yield the side column `name` as NumPy arrays of adjacent cells, with None for nulls."""
        with self._file() as file:
            for batch in file.iter_batches(columns=[name], use_threads=False):
                yield arrow_columns.cells(batch[name])

    def _fetch(self, batches: "_Batches", start: int, stop: int) -> tuple[int, HostArray]:
        """Return the first row's index, and the NumPy rows, of the batch that holds row `start`.

        `batches` is the decoder of the open file. `stop` is ignored.
        """
        first, batch = batches.holding(start)
        return first, self._rows(batch, first)

    def _file(self) -> Any:
        """Open the file as pyarrow's `ParquetFile`, which verifies each page's checksum."""
        return self._library("pyarrow.parquet", name="parquet").ParquetFile(
            self.path, buffer_size=_BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True
        )


class _Batches:
    """A decoder of a Parquet file's rows.

    Going forward in a row group carries on, and going back decodes the group from its start.
    """

    def __init__(self, file: Any, starts: list[int], columns: list[str], height: int) -> None:
        """Prepare to decode `columns` of pyarrow's open `ParquetFile`, `height` rows at a time.

        `starts` has the index of each row group's first row, and then the total number of rows.
        """
        self._file = file
        self._starts = starts
        self._columns = columns
        self._height = height
        self._group = -1
        self._next_row = 0
        self._batches: Iterator[Any] = iter(())

    def holding(self, row: int) -> tuple[int, Any]:
        """Decode the batch that holds the file's row number `row`.

        Return the index in the file of the batch's first row, and the Arrow batch. A row group that
        ends before it should is a ValueError.
        """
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
