"""Some columns of a matrix on disk, copied once to a temporary file so that passes read no more."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import numpy as np

from .._backend.copying_columns import take_columns
from .._backend.space import HostArray
from .binary.sparse_group import rows_between
from .matrix import FileMatrix
from .readings import Choice, Key
from .shard import PIECE_BYTES, Fetch, Shard
from .spool import Spool


class ChosenColumns(Shard):
    """Some columns of a `FileMatrix`, copied to spools. The copy is sparse if its source is."""

    def __init__(self, source: FileMatrix, columns: HostArray) -> None:
        """Read `source` once, in blocks, and keep the `columns`, which are ascending indices."""
        self.path = source.paths[0]
        self.id_column = None
        self.shape = source.shape[0], len(columns)
        self.dtype = source.dtype
        self._stamp = self._current_stamp()
        self._values = Spool(self.dtype)
        self._indices = Spool(np.int32)
        row_lengths = list[HostArray]()
        for block in source.read(_windows(source)):
            chosen = take_columns(block, columns)
            with self.naming_the_file():
                if source.n_stored is None:
                    self._values.append(chosen)
                else:
                    self._values.append(chosen.data)
                    self._indices.append(chosen.indices)
                    row_lengths.append(np.diff(chosen.indptr))
        if source.n_stored is not None:
            self.n_stored = len(self._values)
            self._pointers = np.concatenate([[0], *row_lengths]).cumsum(dtype=np.int64)
            """CSR's `indptr`: where each row starts in the spools, and where the last one ends."""

    def _read_header(self, key: Key, precedent: Choice | None) -> None:
        """Do nothing: the shape and the type come from the source."""

    def _opened(self) -> AbstractContextManager[Fetch]:
        """Give a context manager for the `Fetch` that reads the copy. It has no file to open.

        That function takes `start` and `stop`, and returns `start` and those rows, dense or as CSR.
        """
        if self.n_stored is None:
            return nullcontext(partial(self._values.rows, self.shape[1]))
        return nullcontext(self._sparse_rows)

    def _sparse_rows(self, start: int, stop: int) -> tuple[int, Any]:
        """Return `start`, and the rows from `start` up to `stop` of a sparse copy as CSR."""
        pointers = self._pointers[start : stop + 1]
        return start, rows_between(pointers, self._indices, self._values, self.shape[1])

    def _current_stamp(self) -> tuple[int, int]:
        """Give a constant, so that the copy never counts as changed: nothing can write to it."""
        return 0, 0


def _windows(source: FileMatrix) -> Iterator[tuple[slice, slice]]:
    """Yield (rows, columns) slices that cover a matrix from top to bottom, for `FileMatrix.read`.

    Each has all the columns, and as many rows as hold about `PIECE_BYTES` of stored values on
    average.
    """
    n, p = source.shape
    n_cells = n * p if source.n_stored is None else source.n_stored
    height = max(PIECE_BYTES * n // max(n_cells * source.dtype.itemsize, 1), 1)
    for start in range(0, n, height):
        yield slice(start, min(start + height, n)), slice(0, p)
