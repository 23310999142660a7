"""The kernels of a fit. Each reduces the standardized, weighted rows Z to a few arrays.

A row of Z is multiplied by the square root of its weight. In a transposed pass, Z is the transpose.
If such a pass has weights, a kernel's plain sums depend on the device, and must not be used.
"""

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
from .kernel import DENSE, PRODUCTS, THIN_PRODUCTS, Block, Reduction, Totals, add_with_maximum_last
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
    """Make the kernel whose totals are `Z.T @ Z` and each column's weighted sum.

    Z is the standardized, weighted rows, and has `width` columns. With `with_squares`, or on CuPy,
    a third total is each column's sum of squares. Those are summed separately from the products,
    and so can check them.
    """

    def reduce_blocks(blocks: Iterable[Block], space: Space) -> Totals:
        summing = Summing(standardizer, space)
        products = None
        for block in blocks:
            if products is None:  # only a block can tell whether its worker is alone
                products = linalg.scatter_total(space, width, block.alone)
            products.add(summing.add_and_standardize(block, with_squares))
        matrix = None if products is None else products.value()
        return (matrix, *summing.value())

    # The matrix is symmetric, so only half of its products are taken.
    return Reduction(reduce_blocks, cost=width // 2, numbers_held=2 * width**2)


def half_scatter(standardizer: Standardizer, width: int) -> Reduction:
    """Make the kernel that gives `Z.T @ Z` from values rounded to float16, for tensor cores.

    Z is the standardized, weighted rows, and has `width` columns. The standardizer's gain must
    bring it into float16's range. The totals are that matrix, and then each column's sum, sum of
    squares and largest absolute value, which are taken before rounding.
    """

    def reduce_blocks(blocks: Iterable[Block], space: Space) -> Totals:
        summing = Summing(standardizer, space)
        products = linalg.scatter_total(space, width, alone=True)
        for block in blocks:
            rounded = summing.add_and_round(block)
            # A Dask array may have NumPy chunks among its CuPy ones, and a BLAS has no float16.
            products.add(space.put(rounded) if space.is_numpy else rounded)
        return products.value(), *summing.value(), summing.peaks

    return Reduction(
        reduce_blocks, add_with_maximum_last, cost=width // 2, numbers_held=2 * width**2
    )


class Factoring(Reduction):
    """A reduction to the triangular factor of a QR decomposition, which limits its own workers.

    `Executor.fold` looks for this class, and calls `useful_workers`. Merging two triangles of n
    columns takes as long as factoring n / 3 more rows.
    """

    def useful_workers(self, n_rows: int, width: int, available: int) -> int:
        """Choose from 1 to `available` workers, to factor a matrix of `n_rows` by `width`.

        Each gets at least as many rows as there are columns. A matrix that has many columns and
        only a few times as many rows gets one worker, which leaves the cores to LAPACK.
        """
        rows_per_column = n_rows // width
        is_nearly_square = rows_per_column < max(available, triangles.GATHERED_WIDTHS)
        if is_nearly_square and triangles.is_worth_threads(width):
            return 1
        return max(min(available, rows_per_column), 1)


def bordered_triangle(standardizer: Standardizer, width: int) -> Reduction:
    """Make the kernel whose one total is the triangular QR factor of `[ones, Z]`.

    Z is the standardized, weighted rows, and has `width` columns, so the factor has `width + 1`.
    The ones are weighted as the other columns are. The factor's first row is proportional to (1,
    mean) and the rest is the factor of the centred rows, so one pass centres them without a
    subtraction that could cancel.
    """

    def reduce_blocks(blocks: Iterable[Block], space: Space) -> Totals:
        parts = ([roots(block, space), standardize(block, standardizer, space)] for block in blocks)
        bordered = (space.xp.concat(pair, axis=1) for pair in parts)
        return (factorisations.triangle(bordered, width + 1, space),)

    def merge(first: Totals, second: Totals, space: Space) -> Totals:
        return (factorisations.merged_triangles(first[0], second[0], space.float64),)

    return Factoring(reduce_blocks, merge, cost=4 * width, numbers_held=width**2)


def normal_product(
    standardizer: Standardizer, thin: Array, by_columns: bool, kept: Kept | None
) -> Reduction:
    """Make the kernel whose one total is `Z.T @ Z @ thin`, without forming `Z.T @ Z`.

    Z is the standardized, weighted rows, and `thin` has a row for each of its columns. Set
    `by_columns` for a transposed pass, where Z is the transpose, to get taller blocks. `kept`,
    unless it is None, caches standardized sparse blocks for later passes.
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
        reduce_blocks, block_shape=block_shape, cost=2 * count, numbers_held=2 * length * count
    )


def transposed_product(
    standardizer: Standardizer, thin: Array, width: int, kept: Kept | None
) -> Reduction:
    """Make the kernel whose one total is `Z.T @ thin`, for sparse rows of `width` columns.

    Z is the standardized, weighted rows, and `thin` has a row for each row of the whole matrix.
    `kept`, unless it is None, caches the standardized blocks for later passes.
    """

    def reduce_blocks(blocks: Iterable[Block], space: Space) -> Totals:
        total = Total(space)
        for block in blocks:
            Z = standardize_lazily(block, standardizer, space, kept)
            total.add(Z.transposed_times(space.put(thin[block.rows, :])))
        return (total.value(),)

    count = thin.shape[1]
    return Reduction(
        reduce_blocks, block_shape=PRODUCTS, cost=count, numbers_held=2 * width * count
    )


def residual_squares(standardizer: Standardizer, components: Array) -> Reduction:
    """Make the kernel whose one total is each column's sum of squares, after a projection.

    The squares are of what is left of the standardized, weighted rows when `components`, which are
    orthonormal rows, are projected out of them.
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
    """Make the kernel whose two totals are each column's least and greatest value, as stored.

    A NaN makes both NaN. `weighted` must say whether the rows have weights. A row of zero weight
    counts only where it is not finite.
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
    """Make the kernel that finds the first NaN or infinity in the column with this number.

    Its one total is the NumPy array `[row, value]`, where the row counts from 0 in the whole
    matrix. It is empty if the whole column is finite.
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
