"""The dataset of a sparse matrix. Its blocks are sparse too, and a kernel decides what to do."""

from collections.abc import Iterable, Iterator
from typing import Any, Self

import numpy as np

from .._backend import extras, integers, sparse
from .._backend.cuda import Window
from .._backend.space import Array, HostArray, Space
from .._cached import cached_property
from .dataset import Dataset

# Loading numba and its cached loops takes as long as some twenty of SciPy's passes over this many.
ENTRIES_WORTH_COMPILING = 2_000_000
SAMPLED_SPARSE_ROWS = 15


class SparseDataset(Dataset):
    """A sparse matrix of SciPy or CuPy, by rows."""

    _sample_size = SAMPLED_SPARSE_ROWS

    def __init__(self, X: Any) -> None:
        X = sparse.canonical(X)
        super().__init__(X, like=X.data)
        # A sparse product would round such integers before their shift, so their blocks are dense.
        if not integers.beyond_double(X.data):
            self.density = X.nnz / max(X.shape[0] * X.shape[1], 1)
        self._by_rows = X
        self._column_parts = dict[tuple[int, int], Any]()

    def on_gpu(self, space: Space, keep: bool) -> Self:
        """It is uploaded whole, in its sparse form."""
        if self.density is None:
            return self
        return self._with(_by_rows=sparse.moved(self.X, space), _column_parts={})

    def for_many_passes(self) -> Self:
        large = self.density is not None and self.X.nnz >= ENTRIES_WORTH_COMPILING
        return self._with(compiled=large and extras.can_compile(self._by_rows.data))

    def take_as_stored(self, rows: HostArray) -> Array:
        return self.X[self.device.from_numpy(rows)].toarray()

    def _spread_rows(self) -> Array:
        return self.take_as_stored(np.linspace(0, self.shape[0] - 1, self._sample_size).astype(int))

    def _read(self, windows: Iterable[Window]) -> Iterator[tuple[Window, Array]]:
        for rows, columns in windows:
            span = columns.start, columns.stop
            if span == (0, self.shape[1]):
                part = sparse.row_range(self._by_rows, rows)
            elif (part := self._column_parts.get(span)) is None:
                part = self._column_parts[span] = self._by_columns[:, columns].tocsr()
            yield (rows, columns), part.toarray() if self.density is None else part

    @cached_property
    def _by_columns(self) -> Any:
        return self._by_rows.tocsc()


def in_memory(matrix: Any) -> Dataset:
    """The dataset of a dense or a sparse matrix."""
    return SparseDataset(matrix) if sparse.is_sparse(matrix) else Dataset(matrix)
