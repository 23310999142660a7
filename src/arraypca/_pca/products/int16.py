"""A scatter on the host from 16-bit integers, which a processor multiplies twice as fast as floats.

The values are rounded up or down at random, to steps of about a 2,000th of their column's usual
size. That is as fine as float16, and the sums of their products are exact.
"""

from collections.abc import Iterable

import numpy as np

from ..._backend import forks
from ..._backend.accumulators import Total
from ..._backend.cpu import lapack
from ..._backend.space import HostArray, Space
from ..._engine.kernels.kernel import Block, BlockShape, Reduction, Totals, add_with_maximum_last
from ..._engine.kernels.standardize import standardize
from ..._engine.kernels.summing import weighted_sums
from ..._engine.statistics.standardizer import Standardizer
from .int16_steps import RUN, Shift

_BLOCK_SHAPE = BlockShape(8 * RUN, keeps_sparse=False)  # each run but the first is fetched ahead
# float32's normal numbers run from 2**-126 to 2**128. The lower margin is the wider, so that the
# single squares within a long sum keep their digits too.
_SQUARES_RANGE = 2.0**-80, 2.0**120


def rounded_scatter(standardizer: Standardizer, width: int) -> Reduction:
    """Make the kernel that gives `Z.T @ Z` on the host, from rows that are rounded to int16.

    Z is the standardized, weighted rows, and its `width` must be at least `int16_steps.NARROWEST`.
    There are four float64 totals: that matrix, each column's sum and sum of squares before
    rounding, and each column's largest step, which is the value that the integer 1 stood for. The
    values pass through float32, so a caller with float64 rows must check the squares with
    `is_in_range`. The kernel needs numba. In a transposed pass, Z is the transpose of those rows.
    """

    def reduce_blocks(blocks: Iterable[Block], space: Space) -> Totals:
        with forks.postponed():
            from .int16_loops import RoundedScatter

        scatter = RoundedScatter(width)
        weighted = Total(space)
        for block in blocks:
            rows, shift = _rows_and_shift(block, standardizer, space)
            along = block.columns if block.transposed else block.rows
            scatter.add(rows, along.start, shift)
            if block.weights is not None:
                weighted.add(weighted_sums(rows, block, space))
        products, sums, squares, coarsest = scatter.value()
        if weighted.value() is not None:  # the loops' own sums have only the weights' roots
            sums = weighted.value()
        return lapack.mirror_upper(products), sums, squares, coarsest

    # Half of the products are taken, at twice the speed of floats. The largest steps are merged
    # by their maximum, as peaks are.
    return Reduction(
        reduce_blocks, add_with_maximum_last, _BLOCK_SHAPE, cost=width // 4, numbers_held=width**2
    )


def is_in_range(squares: HostArray) -> bool:
    """Tell whether columns with these sums of squares are well within float32's range.

    Every sum must be zero or between 2**-80 and 2**120, and at least one must be above zero.
    """
    low, high = _SQUARES_RANGE
    return bool(squares.any() and ((squares == 0) | ((low < squares) & (squares < high))).all())


def _rows_and_shift(
    block: Block, standardizer: Standardizer, space: Space
) -> tuple[HostArray, Shift]:
    """Give a block as float32 rows, and the `Shift` still to be subtracted to standardize them.

    Unweighted float32 rows that need only a shift are given as they are, with no copy, since the
    loops can subtract it. Any others are standardized and weighted here, and their shift is zeros.
    A transposed block gives its transpose, whose shift is then by row.
    """
    values = block.values
    is_float32 = isinstance(values, np.ndarray) and values.dtype == space.host_dtype == np.float32
    needs_only_a_shift = standardizer.only_shifts and block.weights is None
    if not (is_float32 and needs_only_a_shift and values.flags.aligned):
        rows = standardize(block, standardizer, space).astype(np.float32, copy=False)
        return rows, Shift(*(np.zeros(length, np.float32) for length in rows.shape))
    height, width = values.shape
    no_shift = np.zeros(height, np.float32)
    shift = np.zeros(width, np.float32)
    if standardizer.shift is not None:
        shift[:] = standardizer.shift[block.columns]
    if block.transposed:
        return values.T, Shift(of_rows=shift, of_columns=no_shift)
    return values, Shift(of_rows=no_shift, of_columns=shift)
