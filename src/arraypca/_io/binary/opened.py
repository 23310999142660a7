"""An array on disk that the caller has opened: with h5py, zarr, xarray or AnnData."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from ..._backend.space import HostArray
from ..readings import Choice, Key
from ..shard import Fetch, Shard, array_problem
from .sparse_group import SparseGroup


class Opened(Shard):
    """A shard for an array that the caller has opened. Its values are those that slicing gives."""

    def __init__(self, array: Any) -> None:
        """Wrap `array`, which may also be the group of a sparse matrix."""
        file = getattr(getattr(array, "file", None), "filename", None)
        self.path = Path(file or getattr(array, "name", None) or "X")
        self.id_column = None
        self._array = array
        self._stamp = (0, 0)
        with self.naming_the_file():
            self._read_header(None, None)

    def _read_header(self, key: Key, precedent: Choice | None) -> None:
        """Set `shape`, `dtype` and `n_stored` from the wrapped array or group of a sparse matrix.

        An array that is no matrix of real numbers is refused. `key` and `precedent` are ignored.
        """
        self._sparse = None if hasattr(self._array, "shape") else SparseGroup(self._array)
        matrix = self._sparse or self._array
        self.shape = matrix.shape
        self.dtype = np.dtype(matrix.dtype)
        self.n_stored = self._sparse.n_stored if self._sparse else None
        if problem := array_problem(self.shape, self.dtype):
            raise ValueError(f"it {problem}")

    def _opened(self) -> AbstractContextManager[Fetch]:
        """Give the fetch of the array's rows, in a context manager that closes nothing."""
        return nullcontext(self._sparse.reader(self._array) if self._sparse else self._fetch)

    def _fetch(self, start: int, stop: int) -> tuple[int, HostArray]:
        """Read the rows from `start` to `stop`, widened to the whole chunks that hold them.

        Return the index of the first row that was read, and the rows as a NumPy array.
        """
        chunks = getattr(self._array, "chunks", None)  # Dask lists each one's size
        start, stop = self._whole_chunks(chunks and int(np.max(chunks[0])), start, stop)
        return start, np.asarray(self._array[start:stop])

    def _current_stamp(self) -> tuple[int, int]:
        """Give a constant, since an array that the caller opened is not checked for changes."""
        return 0, 0
