"""The kernels of a fit. Each reduces the standardized, weighted rows Z to a few arrays."""

from collections.abc import Iterable
from functools import reduce

import numpy as np

from ..._backend import factorisations, linalg
from ..._backend.accumulators import Total
from ..._backend.cpu import cache_lines, triangles
from ..._backend.space import HOST, Array, Space
from ..._backend.sparse import as_dense, is_sparse
from ..statistics.standardizer import AS_STORED, Standardizer
from . import fused
from .kernel import DENSE, PRODUCTS, THIN_PRODUCTS, Block, Reduction, Totals, add_all_but_peaks
from .rows import outside
from .sparse_rows import Kept, SparseRows, standardize_lazily
from .standardize import is_fusable, roots, standardize
from .summing import Summing


def squares(standardizer: Standardizer, by_columns: bool = False) -> Reduction:
    """Make the kernel whose two totals are each standardized column's sum and sum of squares.

    Both are weighted. Set `by_columns` for a transposed pass, whose totals are for each row
    instead. Its blocks are then taller, and sized to be made dense.
    """

    def reduce_blocks(blocks: Iterable[Block], space: Space) -> Totals:
        summing = Summing(standardizer, space)
        for block in blocks:
            summing.add(block)
        return summing.value()

    return Reduction(reduce_blocks, block_shape=DENSE if by_columns else THIN_PRODUCTS)


def scatter(standardizer: Standardizer, width: int, with_squares: bool = False) -> Reduction:
    """Make the kernel that gives `Z.T @ Z` and each column's sum, for a Z of `width` columns.

    With `with_squares`, or on CuPy, it also gives each column's sum of squares. Those are summed
    separately from the products, and so can check them.
    """

    def reduce_blocks(blocks: Iterable[Block], space: Space) -> Totals:
        summing = Summing(standardizer, space)
        products = None
        for block in blocks:
            products = products or linalg.scatter_total(space, width, block.alone)
            products.add(summing.add_and_standardize(block, with_squares))
        return products and products.value(), *summing.value()

    return Reduction(reduce_blocks, cost=width // 2, state=2 * width**2)


def half_scatter(standardizer: Standardizer, width: int) -> Reduction:
    """Make the kernel that gives `Z.T @ Z` from values rounded to float16, for tensor cores.

    It also gives each column's sum, sum of squares and largest absolute value, before rounding.
    """

    def reduce_blocks(blocks: Iterable[Block], space: Space) -> Totals:
        summing = Summing(standardizer, space)
        products = linalg.scatter_total(space, width, alone=True)
        for block in blocks:
            rounded = summing.add_and_round(block)
            # A Dask array may have NumPy chunks among its CuPy ones, and a BLAS has no float16.
            products.add(space.put(rounded) if space.is_numpy else rounded)
        return products.value(), *summing.value(), summing.peaks

    return Reduction(reduce_blocks, add_all_but_peaks, cost=width // 2, state=2 * width**2)


class Factoring(Reduction):
    """A reduction to the triangular factor of a QR decomposition, which limits its own workers.

    Merging two triangles of n columns takes as long as factoring n / 3 more rows.
    """

    def useful_workers(self, n_rows: int, width: int, available: int) -> int:
        """Count the workers to use, so that each has at least as many rows as there are columns.

        A wide, nearly square matrix gets one worker, which leaves the cores to LAPACK.
        """
        rows_per_column = n_rows // width
        is_nearly_square = rows_per_column < max(available, triangles.GATHERED_WIDTHS)
        if is_nearly_square and triangles.is_worth_threads(width):
            return 1
        return max(min(available, rows_per_column), 1)


def bordered_triangle(standardizer: Standardizer, width: int) -> Reduction:
    """Make the kernel that gives the triangular QR factor of Z with a column of ones in front.

    The ones are weighted as the other columns are. The factor's first row is proportional to (1,
    mean) and the rest is the factor of the centred rows, so one pass centres them without a
    subtraction that could cancel.
    """

    def reduce_blocks(blocks: Iterable[Block], space: Space) -> Totals:
        parts = ([roots(block, space), standardize(block, standardizer, space)] for block in blocks)
        return (
            factorisations.triangle((space.xp.concat(p, axis=1) for p in parts), width + 1, space),
        )

    def merge(first: Totals, second: Totals, space: Space) -> Totals:
        return (factorisations.merged_triangles(first[0], second[0], space.float64),)

    return Factoring(reduce_blocks, merge, cost=4 * width, state=width**2)


def normal_product(
    standardizer: Standardizer, thin: Array, by_columns: bool, kept: Kept | None
) -> Reduction:
    """Make the kernel that gives `Z.T @ Z @ thin`, without forming `Z.T @ Z`.

    `by_columns` chooses taller blocks, for a pass that goes along the columns. `kept`, if given,
    caches the standardized blocks for later passes.
    """

    def reduce_blocks(blocks: Iterable[Block], space: Space) -> Totals:
        total = linalg.ProductTotal(space)
        operand = cache_lines.aligned(space.put(thin))
        for block in blocks:
            Z = standardize_lazily(block, standardizer, space, kept)
            if isinstance(Z, SparseRows):
                total.add_product(Z.transposed_times(Z.times(operand)))
            else:
                total.add(Z, linalg.matmul(Z, operand), alone=False)
        return (total.value(),)

    length, count = thin.shape
    block_shape = PRODUCTS if by_columns else THIN_PRODUCTS
    return Reduction(
        reduce_blocks, block_shape=block_shape, cost=2 * count, state=2 * length * count
    )


def transposed_product(
    standardizer: Standardizer, thin: Array, width: int, kept: Kept | None
) -> Reduction:
    """Make the kernel that gives `Z.T @ thin`, for a sparse Z with `width` columns."""

    def reduce_blocks(blocks: Iterable[Block], space: Space) -> Totals:
        total = Total(space)
        for block in blocks:
            Z = standardize_lazily(block, standardizer, space, kept)
            total.add(Z.transposed_times(space.put(thin[block.rows, :])))
        return (total.value(),)

    count = thin.shape[1]
    return Reduction(reduce_blocks, block_shape=PRODUCTS, cost=count, state=2 * width * count)


def residual_squares(standardizer: Standardizer, components: Array) -> Reduction:
    """Make the kernel for each column's sum of squares, once `components` are projected out of Z.

    The components are orthonormal rows.
    """

    def reduce_blocks(blocks: Iterable[Block], space: Space) -> Totals:
        total = Total(space)
        basis = space.put(components)
        for block in blocks:
            residual = outside(standardize(block, standardizer, space), basis)
            total.add(linalg.column_squares(residual, space))
        return (total.value(),)

    return Reduction(reduce_blocks, cost=2 * components.shape[0])


def extremes(weighted: bool) -> Reduction:
    """Make the kernel that gives the least and the greatest value of each column, as stored.

    A NaN makes both NaN. If `weighted`, a row of no weight counts only where it is not finite.
    """

    def of_block(block: Block, space: Space) -> Totals:
        xp = space.xp
        if is_sparse(block.values) and not weighted:
            found = block.values.min(axis=0), block.values.max(axis=0)
            return tuple(space.put(row.toarray().reshape(-1)) for row in found)
        if is_fusable(block.values, space):
            return fused.extremes(block.values, block.weights, space)
        low = high = rows = standardize(block._replace(weights=None), AS_STORED, space)
        if block.weights is not None:
            # An infinite penalty keeps the finite cells of weightless rows out of both extremes.
            row_penalty = space.put(np.where(block.weights > 0, 0, np.inf)[:, None])
            penalty = xp.where(xp.isfinite(low), row_penalty, xp.zeros_like(row_penalty))
            low = low + penalty
            high = high - penalty
        low, high = xp.min(low, axis=0), xp.max(high, axis=0)
        if space.is_numpy:
            return low, high
        return low + xp.sum(0 * rows, axis=0), high  # as JAX's minimum can pass over a NaN

    def merge(first: Totals, second: Totals, space: Space) -> Totals:
        return space.xp.minimum(first[0], second[0]), space.xp.maximum(first[1], second[1])

    def reduce_blocks(blocks: Iterable[Block], space: Space) -> Totals:
        return reduce(lambda a, b: merge(a, b, space), (of_block(b, space) for b in blocks))

    return Reduction(reduce_blocks, merge, DENSE if weighted else THIN_PRODUCTS)


def first_not_finite(column: int) -> Reduction:
    """Make the kernel that finds the first NaN or infinity in `column`.

    Its one total is the array `[row, value]`, which is empty if the whole column is finite.
    """

    def reduce_blocks(blocks: Iterable[Block], space: Space) -> Totals:
        for block in blocks:
            cells = block.values[:, column : column + 1]
            values = HOST.put(as_dense(cells))[:, 0]
            bad_rows = np.flatnonzero(~np.isfinite(values))
            if bad_rows.size:
                row = bad_rows[0]
                return (np.array([block.rows.start + row, values[row]]),)
        return (np.zeros(0),)

    return Reduction(
        reduce_blocks, lambda first, second, _: first if first[0].size else second, THIN_PRODUCTS
    )
