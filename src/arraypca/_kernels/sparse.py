"""A standardized block that stays sparse: its shift is applied after each product."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from .._backend import linalg
from .._backend.space import HOST, Array, Space
from .._backend.sparse import is_sparse, moved, with_values
from .._stats.standardizer import Standardizer
from .kernel import Block
from .standardize import roots, standardize


@dataclass(frozen=True)
class SparseRows:
    """The matrix `stored - roots * offset`, or its transpose. It is never formed."""

    stored: Any
    offset: Array
    roots: Array | None
    """The square roots of the rows' weights, as a column. None stands for ones."""
    space: Space
    transposed: bool

    @staticmethod
    def of(block: Block, standardizer: Standardizer, space: Space) -> "SparseRows":
        """What `standardize` would give for a sparse block.

        Subtracting after the product would cancel for a column such as a year. Only a column that
        is mostly stored can have a mean far above its spread, so those are shifted entry by entry.
        """
        part, (height, width) = block.values, block.values.shape
        part, offset = with_values(part, space.put(part.data)), np.zeros(width)
        row_roots = None if block.weights is None else roots(block, space)
        filled = np.zeros(0, int)
        if standardizer.shift is not None:
            (filled,) = np.nonzero(HOST.put(_stored_share(part, row_roots, space)) > 1 / 2)
        for name, vector in standardizer.steps:
            vector = vector[block.columns]
            if name != "subtract":
                operands = part.data, space.put(vector)[part.indices]
                part = with_values(part, getattr(space.xp, name)(*operands))
                offset = getattr(np, name)(offset, vector)
                continue
            offset = offset + vector
            if filled.size:
                pattern = np.tile(filled, height), np.arange(height + 1) * filled.size
                shifts = csr_array((np.tile(vector[filled], height), *pattern), shape=part.shape)
                part, offset[filled] = part - moved(shifts, space), 0
        if row_roots is not None:
            part = with_values(part, part.data * _by_entry(part, row_roots, space))
        return SparseRows(part, space.put(offset), row_roots, space, block.transposed)

    @property
    def T(self) -> "SparseRows":
        return replace(self, transposed=not self.transposed)

    def __matmul__(self, dense: Array) -> Array:
        if self.transposed:
            weighted = dense if self.roots is None else dense * self.roots
            product = self.stored.T @ dense
            product -= self.offset[:, None] * linalg.column_sums(weighted, self.space)
            return product
        shift, product = linalg.matmul(self.offset[None, :], dense), self.stored @ dense
        product -= shift if self.roots is None else self.roots * shift
        return product

    def sums_and_squares(self) -> tuple[Array, Array]:
        """Each column's weighted sum and sum of squares. Of a transpose, only the squares count."""
        stored, offset, space = self.stored, self.offset, self.space
        entry_roots = None if self.roots is None else _by_entry(stored, self.roots, space)
        shifts = (
            offset[stored.indices] if self.roots is None else offset[stored.indices] * entry_roots
        )
        weights = (
            space.ones(stored.shape[0])
            if self.roots is None
            else self.roots[:, 0] * self.roots[:, 0]
        )
        if self.transposed:
            changes = with_values(stored, stored.data * (stored.data - 2 * shifts))
            squares = changes @ space.ones(stored.shape[1]) + weights * space.xp.sum(
                offset * offset
            )
            return 0 * squares, squares
        values, count = stored.data - shifts, space.xp.sum(weights)
        absent = count * (1 - _stored_share(stored, self.roots, space))
        weighted = values if entry_roots is None else values * entry_roots
        return (
            _column_totals(stored, weighted, space) - absent * offset,
            _column_totals(stored, values * values, space) + absent * offset * offset,
        )


def standardize_lazily(block: Block, standardizer: Standardizer, space: Space) -> Any:
    """As `standardize`, but a sparse block stays sparse, and so is good only for `multiply`."""
    if is_sparse(block.values):
        return SparseRows.of(block, standardizer, space)
    return standardize(block, standardizer, space)


def multiply(rows: Any, thin: Array, out: Array | None = None, alone: bool = False) -> Array:
    """`rows @ thin`, for a result of `standardize_lazily`. It may be written to `out`."""
    return rows @ thin if isinstance(rows, SparseRows) else linalg.matmul(rows, thin, out, alone)


def _by_entry(X: Any, column: Array, space: Space) -> Array:
    """For each stored entry, the value of `column` in its row."""
    return column[:, 0][space.xp.searchsorted(X.indptr, space.xp.arange(X.nnz), side="right") - 1]


def _stored_share(X: Any, row_roots: Array | None, space: Space) -> Array:
    """For each column, the share of the rows' weight that is on its stored entries."""
    if row_roots is None:
        return _column_totals(X, None, space) / X.shape[0]
    weights = row_roots * row_roots
    total = space.xp.sum(weights) + float(space.finfo.tiny)
    return _column_totals(X, _by_entry(X, weights, space), space) / total


def _column_totals(X: Any, values: Array | None, space: Space) -> Array:
    if X.nnz == 0:
        return space.zeros(X.shape[1])
    return space.put(space.xp.bincount(X.indices, weights=values, minlength=X.shape[1]))
