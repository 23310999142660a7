"""The dataset of rows on disk."""

from collections.abc import Iterable, Iterator
from itertools import tee
from typing import Self

import numpy as np

from ..._backend.cpu import extras
from ..._backend.cuda import staging
from ..._backend.cuda.gpus import Uploader, Window
from ..._backend.precision import stored_eps
from ..._backend.space import Array, HostArray, Space
from ..._backend.sparse import as_dense
from ..._io.binary import direct
from ..._io.matrix import FileMatrix
from .dataset import SAMPLED_ROWS, Dataset
from .sparse_dataset import ENTRIES_WORTH_COMPILING, SAMPLED_SPARSE_ROWS

_SAMPLED_SHARDS = 8  # roughly. More would suit sorted rows better, but each must be opened


class FileDataset(Dataset):
    """The dataset of a `FileMatrix`, which `open_matrix` gives for files of any format."""

    has_columns = False
    on_disk = True
    X: FileMatrix

    def __init__(self, X: FileMatrix, may_be_codes: bool = False) -> None:
        """Wrap the files. A `Compressor`'s packed codes are refused, unless `may_be_codes`."""
        if not may_be_codes:
            X.refuse_packed_codes()
        super().__init__(X, like=np.empty(0, X.dtype))
        self.names = X.names
        if X.n_stored is not None:
            self.density = X.n_stored / max(X.shape[0] * X.shape[1], 1)

    def for_many_passes(self) -> Self:
        """Give a dataset that multiplies by numba's loops, if the files are sparse and large."""
        large = self.density is not None and (self.X.n_stored or 0) >= ENTRIES_WORTH_COMPILING
        return self._with(compiled=large and extras.can_compile(self._like))

    def on_gpu(self, space: Space, keep: bool) -> Self:
        """Give a dataset that makes its blocks dense, and uploads them to the GPU of `space`.

        With `keep`, the rows stay on the GPU for later passes.
        """
        return Dataset.on_gpu(self._with(density=None), space, keep)

    @property
    def ids(self) -> HostArray | None:
        """The rows' ids from the files' id column, or None if there is none."""
        return self.X.ids

    @property
    def stored_eps(self) -> float:
        """The machine epsilon of the coarsest type in which any of the files stores its values."""
        return max(map(stored_eps, self.X.shards))

    def take_as_stored(self, rows: HostArray) -> Array:
        """Read the rows with these ascending numbers, as a dense NumPy array of the stored type."""
        return self.X.take(rows)

    def place(self, row: int) -> str:
        """Name a row of the whole matrix for an error message, by its file and its place there."""
        return self.X.place(row)

    def _spread_rows(self) -> HostArray:
        """Read a sample of rows, as a dense NumPy array, to estimate the mean from.

        They are the first rows of a few evenly spaced files of the matrix, since some formats are
        slow to seek in. There are up to a few hundred, or about a dozen if the files are sparse.
        """
        starts = self.X.starts[: -1 : max(len(self.X.shards) // _SAMPLED_SHARDS, 1)]
        count = SAMPLED_ROWS if self.density is None else SAMPLED_SPARSE_ROWS
        rows = np.unique(starts[:, None] + np.arange(count // len(starts) or 1))
        return self.X.take(rows[rows < self.shape[0]])

    def _read(self, windows: Iterable[Window]) -> Iterator[tuple[Window, Array]]:
        """Read each window, a slice of rows and one of columns, and give `(window, values)` pairs.

        The values are on the host, and last only until the next pair is asked for. Rows that are
        bound for a GPU go straight into the uploader's pinned memory, if the format allows that.
        """
        uploader = self._uploader
        if uploader and uploader.dtype == self.X.dtype and direct.can_read_into(self.X):
            return ((window, self._read_pinned(window[0], uploader)) for window in windows)
        return self._read_any_format(windows)

    def _read_pinned(self, rows: slice, uploader: Uploader) -> HostArray:
        """Read all the columns of `rows` into a new matrix in pinned memory, and give it.

        Several threads read at once. The GPU can fetch the rows from there with no further copy.
        """
        buffer = uploader.new_pinned_rows(rows.stop - rows.start)

        def read_part(part: slice) -> None:
            direct.read_into(self.X, rows.start + part.start, buffer[part])

        staging.in_parts(read_part, len(buffer), buffer.nbytes)
        return buffer

    def _read_any_format(self, windows: Iterable[Window]) -> Iterator[tuple[Window, Array]]:
        """Yield `(window, values)` for each pair of row and column slices, by the format's reader.

        The values are on the host. They are sparse only if this dataset has a `density`.
        """
        windows, wanted = tee(windows)
        for values, window in zip(self.X.read(wanted), windows, strict=True):
            yield window, as_dense(values) if self.density is None else values
