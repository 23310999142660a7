"""Sparse matrices of SciPy and CuPy, as shifted and scaled blocks that stay sparse."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse

from .space import HOST, Array, Reader, Space, Step, Window


def is_sparse(X: Any) -> bool:
    return issparse(X) or type(X).__module__.startswith("cupyx.scipy.sparse")


def canonical(X: Any) -> Any:
    """`X` by rows and without repeated entries. It is copied only if it has to be."""
    X = csr_array(X) if issparse(X) else X.tocsr()
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def moved(X: Any, space: Space) -> Any:
    """A canonical matrix on the host or on the current GPU, as `space` is."""
    if space.holds(X.data):
        return X
    on_host = X if issparse(X) else canonical(X.get())
    if space.is_numpy:
        return on_host
    from cupyx.scipy.sparse import csr_matrix

    return csr_matrix(on_host.astype(Space.of(X.data).host.dtype, copy=False))


def side_by_side(parts: Sequence[Any]) -> Any:
    if issparse(parts[0]):
        from scipy.sparse import hstack
    else:
        from cupyx.scipy.sparse import hstack
    return hstack(parts)


class SparseReader(Reader):
    """Dense windows of a canonical matrix."""

    def __init__(self, X: Any) -> None:
        self.X, self.shape, self.dtype = X, X.shape, X.dtype

    def read(self, windows: Iterable[Window]) -> Iterator[Array]:
        return (self.part(window).toarray() for window in windows)

    def part(self, window: Window) -> Any:
        rows, columns = window
        if columns.stop - columns.start == self.shape[1]:
            return self.X[rows]
        return self._by_columns[:, columns].tocsr()

    @cached_property
    def _by_columns(self) -> Any:
        return self.X.tocsc()


@dataclass(frozen=True)
class SparseBlock:
    """`stored - offset`, or its transpose, for all that is done to a block but its own scatter."""

    stored: Any
    offset: Array
    counts: Array
    """How many entries each column stores."""
    work: Space
    flipped: bool = False

    @staticmethod
    def of(part: Any, steps: Sequence[Step], work: Space) -> "SparseBlock":
        """`part` after `steps`.

        Subtracting after the product would cancel for a column such as a year. Only a column that
        is mostly stored can have a mean far above its spread, so those are shifted entry by entry.
        """
        part, (height, width) = _with_values(part, work.put(part.data)), part.shape
        counts, offset = _column_totals(part, None, work), np.zeros(width)
        (filled,) = np.nonzero(HOST.put(counts) > height / 2)
        for name, vector in steps:
            if name != "subtract":
                operands = part.data, work.put(vector)[part.indices]
                part = _with_values(part, getattr(work.xp, name)(*operands))
                offset = getattr(np, name)(offset, vector)
                continue
            offset = offset + vector
            if filled.size:
                pattern = np.tile(filled, height), np.arange(height + 1) * filled.size
                shifts = csr_array((np.tile(vector[filled], height), *pattern), shape=part.shape)
                part, offset[filled] = part - moved(shifts, work), 0
        return SparseBlock(part, work.put(offset), counts, work)

    @property
    def shape(self) -> tuple[int, int]:
        return self.stored.shape[:: -1 if self.flipped else 1]

    @property
    def T(self) -> "SparseBlock":
        return replace(self, flipped=not self.flipped)

    def __matmul__(self, dense: Array) -> Array:
        if self.flipped:
            sums = self.work.ones(dense.shape[0]) @ dense
            return self.stored.T @ dense - self.offset[:, None] * sums
        return self.stored @ dense - self.offset @ dense

    def column_sums(self) -> Array:
        stored = self.stored
        if self.flipped:
            return stored @ self.work.ones(stored.shape[1]) - self.work.xp.sum(self.offset)
        return _column_totals(stored, stored.data, self.work) - stored.shape[0] * self.offset

    def column_squares(self) -> Array:
        stored, offset = self.stored, self.offset
        shifts = offset[stored.indices]
        if self.flipped:
            changes = _with_values(stored, stored.data * (stored.data - 2 * shifts))
            return changes @ self.work.ones(stored.shape[1]) + offset @ offset
        values = stored.data - shifts
        absent = (stored.shape[0] - self.counts) * offset * offset
        return _column_totals(stored, values * values, self.work) + absent

    def column_extremes(self) -> tuple[Array, Array]:
        low, high = self.stored.min(axis=0), self.stored.max(axis=0)
        return low.toarray().reshape(-1) - self.offset, high.toarray().reshape(-1) - self.offset


def _with_values(X: Any, values: Array) -> Any:
    return type(X)((values, X.indices, X.indptr), shape=X.shape)


def _column_totals(X: Any, weights: Array | None, work: Space) -> Array:
    if X.nnz == 0:
        return work.zeros(X.shape[1])
    return work.put(work.xp.bincount(X.indices, weights=weights, minlength=X.shape[1]))
