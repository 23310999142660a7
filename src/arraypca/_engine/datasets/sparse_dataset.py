"""The dataset of a sparse matrix. Its blocks are sparse too, and a kernel decides what to do."""

from collections.abc import Iterable, Iterator
from typing import Any, Self

import numpy as np

from ..._backend import integers, sparse
from ..._backend.cpu import extras
from ..._backend.cuda.gpus import Window
from ..._backend.space import Array, HostArray, Space
from ..._cached import cached_property
from ..kernels.kernel import Block
from .dataset import Dataset

# Loading numba and its cached loops takes as long as some twenty of SciPy's passes over a matrix
# with this many stored entries.
ENTRIES_WORTH_COMPILING = 2_000_000
# SciPy is slower on a large and very sparse matrix, such as the counts of words in documents. Its
# products are in float64 and outgrow the cache. On a Zen 3, compiled loops saved such a fit 0.7 to
# 1 us for each entry, and took 0.44 s to load. So they repay a quarter as many entries.
_SLOWNESS_IF_VERY_SPARSE = 4
# Below this density, blocks are too tall for float32. It is the executor's
# `_SPARSE_ENTRIES_PER_COLUMN` over its `_LONGEST_SPARSE_RUN`.
_VERY_SPARSE_DENSITY = 1 / 128
_VERY_SPARSE_SIDE = 4096  # with a shorter side, a solver that needs no such products may win
SAMPLED_SPARSE_ROWS = 15  # few, as a sample is made dense and sparse rows may be very wide


class SparseDataset(Dataset):
    """The dataset of a SciPy or CuPy sparse matrix, which is held in CSR form.

    Blocks come from `_forms`, which `on_gpu` and `within_reach` may move to another device. `X`,
    `device` and `space` always describe the caller's matrix, from which samples and rows are taken.
    """

    _sample_size = SAMPLED_SPARSE_ROWS

    def __init__(self, X: Any) -> None:
        X = sparse.as_csr(X)
        super().__init__(X, like=X.data)
        # A sparse product would round such integers before their shift, so their blocks are dense.
        if not integers.beyond_double(X.data):
            self.density = X.nnz / max(X.shape[0] * X.shape[1], 1)
        self._forms = _Forms(X)

    def on_gpu(self, space: Space, keep: bool) -> Self:
        """Give a dataset whose matrix is uploaded whole to the GPU of `space`, in its sparse form.

        It stays there for later passes, so `keep` is ignored. A dataset whose blocks are dense, as
        those of integers too long for float64 are, is returned unchanged.
        """
        if self.density is None:
            return self
        return self._with(_forms=_Forms(sparse.moved(self.X, space)))

    def within_reach(self, space: Space) -> Self:
        """Give a dataset whose sparse blocks a kernel in `space` can read.

        If the matrix is on a GPU that `space` does not use, the new dataset has a copy of all of it
        on the device of `space`. Otherwise this dataset is returned.
        """
        if not sparse.is_on_gpu(self.X) or space.holds(self.X.data):
            return self
        return self._with(_forms=_Forms(sparse.moved(self.X, space)))

    def in_dense_blocks(self) -> Self:
        """Give a dataset of dense blocks if the matrix is on a GPU, and otherwise this dataset.

        On the host, a kernel makes each block dense for itself, in cache.
        """
        return self._with(density=None) if sparse.is_on_gpu(self._forms.stored) else self

    def in_stored_order(self) -> Self:
        """Give a dataset whose host blocks may have unsorted or repeated entries, as stored.

        It is for a kernel that only multiplies, where sorting them would take longer than the
        product. A dataset on a GPU is returned unchanged.
        """
        stored = self._forms.stored
        return self if sparse.is_on_gpu(stored) else self._with(_forms=_Forms(stored, sorts=False))

    def blocks(self, start: int, stop: int, height: int, transposed: bool) -> Iterator[Block]:
        """Yield the rows from `start` up to `stop`, in blocks of up to `height` rows.

        If `transposed`, those numbers count columns, and each block has all the rows. The values
        are CSR matrices, or dense arrays if the dataset's `density` is None.
        """
        # This must not become a generator: `by_rows` is made here, before the workers start, or
        # each of them would make its own.
        if not sparse.is_on_gpu(self._forms.stored):
            _ = self._forms.by_rows
        return super().blocks(start, stop, height, transposed)

    def for_many_passes(self) -> Self:
        """Give a dataset that multiplies by numba's loops, if enough entries repay loading them.

        Without numba, or for a smaller matrix, the products stay with the matrix's own library.
        """
        if self.density is None:
            return self
        is_very_sparse = (
            self.density < _VERY_SPARSE_DENSITY and min(self.shape) >= _VERY_SPARSE_SIDE
        )
        slowness = _SLOWNESS_IF_VERY_SPARSE if is_very_sparse else 1
        large = slowness * self.X.nnz >= ENTRIES_WORTH_COMPILING
        return self._with(compiled=large and extras.can_compile(self._forms.stored.data))

    def transposed(self) -> "SparseDataset":
        """Give a dataset of the transpose of a host matrix. It is a copy, and has no weights."""
        return SparseDataset(self.X.T)._with(compiled=self.compiled)

    def take_as_stored(self, rows: HostArray) -> Array:
        """Give the rows with these ascending numbers, dense, of the stored type, on `device`."""
        if sparse.is_on_gpu(self.X):
            return sparse.dense_part(self.X, self.device.from_numpy(rows), slice(0, self.shape[1]))
        return self.X[rows].toarray()

    def _spread_rows(self) -> Array:
        """Give a few evenly spaced rows as a dense array, from which to estimate the mean."""
        return self.take_as_stored(np.linspace(0, self.shape[0] - 1, self._sample_size).astype(int))

    def _read(self, windows: Iterable[Window]) -> Iterator[tuple[Window, Array]]:
        """Yield a `(window, values)` pair for each window: a slice of rows and one of columns.

        The values are a CSR matrix, or a dense array if the dataset's `density` is None.
        """
        for rows, columns in windows:
            if self.density is None and sparse.is_on_gpu(self._forms.stored):
                part = sparse.dense_part(self._forms.stored, rows, columns)
            else:
                part = self._forms.part(rows, columns)
                part = part.toarray() if self.density is None else part
            yield (rows, columns), part


class _Forms:
    """A CSR matrix, and the other forms of it that sparse blocks need, each made at most once."""

    def __init__(self, stored: Any, sorts: bool = True) -> None:
        self.stored = stored
        self._sorts = sorts
        self._column_parts = dict[tuple[int, int], Any]()

    def part(self, rows: slice, columns: slice) -> Any:
        """Give these rows and columns of the matrix, in CSR form.

        One of the two slices must span its whole axis. A range of columns is kept for later passes.
        """
        span = columns.start, columns.stop
        if span == (0, self.stored.shape[1]):
            return sparse.row_range(self.by_rows, rows)
        if span not in self._column_parts:
            self._column_parts[span] = self._by_columns[:, columns].tocsr()
        return self._column_parts[span]

    @cached_property
    def by_rows(self) -> Any:
        """The CSR matrix with sorted entries and no repeats, or as stored if `sorts` is False."""
        return sparse.canonical(self.stored) if self._sorts else self.stored

    @cached_property
    def _by_columns(self) -> Any:
        """The matrix in CSC form, from which ranges of columns are quick to cut."""
        return self.by_rows.tocsc()


def in_memory(matrix: Any) -> Dataset:
    """Wrap a dense or a sparse matrix that is in memory in a dataset."""
    return SparseDataset(matrix) if sparse.is_sparse(matrix) else Dataset(matrix)
