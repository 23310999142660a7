"""A standardized block that stays sparse: its shift and gain are applied around each product."""

from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

from ..._backend import forks, linalg
from ..._backend.space import HOST, Array, Space
from ..._backend.sparse import is_sparse, product_in_runs, with_values
from ..statistics.standardizer import Standardizer, or_zero, unless_all
from .kernel import Block, Scratch
from .standardize import roots, standardize


@dataclass(frozen=True)
class SparseRows:
    """A standardized sparse block, `Z = roots * (stored - shift) * gain`, which is never formed.

    A part that is None changes nothing. The shift is subtracted after each product, which would
    lose digits for a column whose mean is far above its spread, such as a column of years. Only a
    column that has an entry in most rows can be like that. So those few are standardized first, and
    held as a dense matrix.
    """

    stored: Any
    """The block's CSR matrix, already divided by the standardizer's unit if it has one."""
    shift: Array | None
    """What is subtracted from each column. It is zero for `dense_columns`."""
    gain: Array | None
    roots: Array | None
    """The square roots of the rows' weights, as a column."""
    space: Space
    compiled: bool
    """Whether products use numba's loops."""
    dense_columns: Array | None = None
    """The numbers of the columns that are held dense. Their entries in `stored` do not count."""
    dense: Array = None
    """The values of those columns, standardized and weighted."""

    @staticmethod
    def of(block: Block, standardizer: Standardizer, space: Space) -> "SparseRows":
        """Standardize a sparse block without making it dense, sharing its arrays if possible.

        Only the shifted columns in which over half of the rows, by weight, have an entry are made
        dense. The block must not be transposed.
        """
        stored = block.values
        unit = standardizer.unit
        gain = standardizer.gain
        if unit is not None:  # the products of such values would be out of range
            stored = with_values(stored, space.put(stored.data) / space.put(unit)[stored.indices])
        elif not block.compiled:
            stored = with_values(stored, space.put(stored.data))
        shift = unless_all(0, or_zero(standardizer.shift) + or_zero(standardizer.remainder))
        row_roots = None if block.weights is None else roots(block, space)
        rows = SparseRows(
            stored, _put(shift, space), _put(gain, space), row_roots, space, block.compiled
        )
        if shift is None:
            return rows
        is_dense = (HOST.put(rows._stored_share()) > 1 / 2) & (shift != 0)
        if not is_dense.any():
            return rows
        columns = np.flatnonzero(is_dense)
        dense_columns = space.device.from_numpy(columns)
        part = block._replace(values=block.values[:, dense_columns], scratch=Scratch())
        return replace(
            rows,
            shift=_put(unless_all(0, shift * ~is_dense), space),
            dense_columns=dense_columns,
            dense=standardize(part, standardizer.of_columns(columns), space),
        )

    @property
    def is_as_stored(self) -> bool:
        """Whether Z is just the sparse matrix `stored`, with no shift, gain or weights."""
        return all(part is None for part in (self.shift, self.gain, self.roots, self.dense_columns))

    def times(self, thin: Array) -> Array:
        """Give the dense product `Z @ thin`, where Z is this standardized block."""
        gain = self._gain_of_stored()
        scaled = thin if gain is None else thin * gain[:, None]
        product = self._stored_times(scaled, transposed=False)
        if self.shift is not None:
            product -= linalg.matmul(self.shift[None, :], scaled)
        if self.roots is not None:
            product *= self.roots
        if self.dense_columns is not None:
            product += linalg.matmul(self.dense, thin[self.dense_columns])
        return product

    def transposed_times(self, thin: Array) -> Array:
        """Give the dense product `Z.T @ thin`, where Z is this standardized block."""
        weighted = thin if self.roots is None else thin * self.roots
        product = self._stored_times(weighted, transposed=True)
        if self.shift is not None:
            product -= self.shift[:, None] * linalg.column_sums(weighted, self.space)
        if self.gain is not None:
            product *= self.gain[:, None]
        if self.dense_columns is not None:
            product[self.dense_columns] = linalg.matmul(self.dense.T, thin)
        return product

    def sums_and_squares(self) -> tuple[Array, Array]:
        """Give the weighted sum and the weighted sum of squares of each standardized column."""
        space = self.space
        height, width = self.stored.shape
        shift = space.zeros(width) if self.shift is None else self.shift
        row_roots = space.ones(height, 1) if self.roots is None else self.roots
        stored_weight, sums, squares = self._stored_moments(shift)
        absent_weight = space.xp.sum(row_roots * row_roots) - stored_weight
        sums = sums - absent_weight * shift
        squares = squares + absent_weight * shift * shift
        if self.gain is not None:
            sums = sums * self.gain
            squares = squares * self.gain * self.gain
        if self.dense_columns is not None:
            sums[self.dense_columns] = linalg.column_sums(self.dense * row_roots, space)
            squares[self.dense_columns] = linalg.column_squares(self.dense, space)
        return sums, squares

    def row_squares(self) -> Array:
        """Give the sum of squares of each standardized, weighted row."""
        space = self.space
        stored = self.stored
        values = space.put(stored.data)
        shift = self.shift
        gain = self._gain_of_stored()
        if gain is not None:
            values = values * gain[stored.indices]
            shift = None if shift is None else shift * gain
        changes = values * (values if shift is None else values - 2 * shift[stored.indices])
        squares = with_values(stored, changes) @ space.ones(stored.shape[1])
        if shift is not None:
            squares += space.xp.sum(shift * shift)
        if self.roots is not None:
            squares *= self.roots[:, 0] * self.roots[:, 0]
        if self.dense_columns is None:
            return squares
        return squares + linalg.row_squares(self.dense, space)

    def _gain_of_stored(self) -> Array | None:
        """Give the factor for each column of `stored`, or None if all are 1.

        It is the gain, but zero for `dense_columns`, which are multiplied separately as dense
        ones.
        """
        if self.dense_columns is None:
            return self.gain
        gain = self.space.ones(self.stored.shape[1]) if self.gain is None else self.gain.copy()
        gain[self.dense_columns] = 0
        return gain

    def _stored_times(self, thin: Array, transposed: bool) -> Array:
        """Give `stored @ thin`, or `stored.T @ thin` if `transposed`, with no shift or gain."""
        if self.compiled:
            return compiled_loops().sparse_product(self.stored, thin, transposed)
        return self.stored.T @ thin if transposed else product_in_runs(self.stored, thin)

    def _stored_moments(self, shift: Array) -> tuple[Array, ...]:
        """Give three vectors: each column's weight, weighted sum and weighted sum of squares.

        Only the sparse matrix's stored entries are included, each less its column's `shift`, and
        with no gain. Without weights, the first vector counts those entries.
        """
        if self.compiled and self.roots is None:
            return tuple(compiled_loops().stored_moments(self.stored, shift))
        values = self.stored.data - shift[self.stored.indices]
        weights = self._entry_weights()
        weighted = values if weights is None else values * weights
        return tuple(map(self._column_totals, (weights, weighted, weighted * values)))

    def _stored_share(self) -> Array:
        """Give, for each column, the share of the rows' weight that is on its stored entries."""
        space = self.space
        height = self.stored.shape[0]
        if self.roots is not None:
            total = space.xp.sum(self.roots * self.roots) + float(space.finfo.tiny)
            return self._column_totals(self._entry_weights()) / total
        if self.compiled:
            return compiled_loops().stored_counts(self.stored) / height
        return self._column_totals(None) / height

    def _entry_weights(self) -> Array | None:
        """Give the weight of each stored entry's row, or None if the rows have no weights."""
        if self.roots is None:
            return None
        xp = self.space.xp
        stored = self.stored
        rows = xp.searchsorted(stored.indptr, xp.arange(stored.nnz), side="right") - 1
        return (self.roots * self.roots)[:, 0][rows]

    def _column_totals(self, values: Array | None) -> Array:
        """Sum `values`, which has one for each stored entry, by column. None counts the entries."""
        space = self.space
        stored = self.stored
        if stored.nnz == 0:
            return space.zeros(stored.shape[1])
        return space.put(space.xp.bincount(stored.indices, values, minlength=stored.shape[1]))


Kept: TypeAlias = dict[tuple[int, ...], Any]
"""A cache of `SparseRows` by their blocks' positions, which lasts from one pass to the next."""


def standardize_lazily(
    block: Block, standardizer: Standardizer, space: Space, kept: Kept | None = None
) -> Any:
    """Standardize a block: a sparse one to a `SparseRows`, and a dense one to an array.

    A transposed block always gives an array, the transpose. If `kept` is given, a `SparseRows` is
    cached there for later passes, which must have the same standardizer and space. An array is
    never cached, since the next block may overwrite it.
    """
    if block.transposed or not is_sparse(block.values):
        return standardize(block, standardizer, space)
    if kept is None:
        return SparseRows.of(block, standardizer, space)
    position = block.rows.start, block.rows.stop, block.columns.start
    if position not in kept:
        kept[position] = SparseRows.of(block, standardizer, space)
    return kept[position]


def compiled_loops() -> ModuleType:
    """Import and give the module `sparse_loops`, which loads numba and so is slow the first time.

    A fork in another thread waits until the import is over.
    """
    with forks.postponed():
        from . import sparse_loops

    return sparse_loops


def _put(vector: Array | None, space: Space) -> Array | None:
    """Put a vector in `space`, or give None for None."""
    return None if vector is None else space.put(vector)
