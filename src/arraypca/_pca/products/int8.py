"""An exact scatter of 8-bit rows, from products that are far quicker than float64's.

The rows get a column of ones, whose products are the columns' sums and the count.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ..._backend import forks
from ..._backend.cpu import blas, lapack
from ..._backend.space import HostArray, Space, to_numpy
from ..._engine.kernels.kernel import Block, BlockShape, Reduction, Totals
from ..._engine.statistics.standardizer import Standardizer, or_zero

# A product is at most 128**2, so an int32 sum over a block could overflow only from 2**17 rows on.
_BLOCK_SHAPE = BlockShape(2048, keeps_sparse=False)
_TRANSPOSED_AT_ONCE = 128  # NumPy transposes this many rows within the cache
# float32 holds every integer up to 2**24, and a product is at most 128**2. So its sums of products
# over this many rows are exact.
_EXACT_IN_SINGLE = 2**24 // 128**2


class _IntegerProducts:
    """NumKong's int8 products, which with VNNI are several times as fast as float32's."""

    def __init__(self, width: int) -> None:
        """Import NumKong, which must be installed, and make room for rows of `width` columns."""
        with forks.postponed():
            import numkong

        self._multiply: Any = numkong.dots_symmetric
        self._out = numkong.zeros((width + 1, width + 1), dtype="int32")

    def add(self, values: HostArray, origin: int, total: HostArray) -> None:
        """Add `A.T @ A` to the upper triangle of `total`, where A is `values - origin` and ones.

        The ones are a last column, so the float64 `total` is one wider than the 8-bit `values`.
        `origin` is 128 for uint8 and otherwise 0. The sums are exact for fewer than 2**17 rows, and
        may overflow for more.
        """
        height, width = values.shape
        columns = np.empty((width + 1, height), np.uint8)
        columns[width] = 1
        for start in range(0, height, _TRANSPOSED_AT_ONCE):
            some = slice(start, start + _TRANSPOSED_AT_ONCE)
            # A cast, not a view: a True may be any byte. The flipped bit takes off the origin.
            columns[:width, some] = (values[some].astype(np.uint8) ^ np.uint8(origin)).T
        self._multiply(columns.view(np.int8), out=self._out)
        total += np.asarray(self._out)


class _SingleProducts:
    """The BLAS's float32 products, in runs too short for any sum to be rounded."""

    def __init__(self, width: int) -> None:
        self._rows = np.ones((_EXACT_IN_SINGLE, width + 1), np.float32)
        self._out = np.zeros((width + 1, width + 1), np.float32)

    def add(self, values: HostArray, origin: int, total: HostArray) -> None:
        """Add `A.T @ A` to the upper triangle of `total`, where A is `values - origin` and ones.

        The ones are a last column, so the float64 `total` is one wider than the 8-bit `values`.
        `origin` is 128 for uint8 and otherwise 0. The sums are exact.
        """
        syrk = blas.routine("ssyrk")
        size = len(total)
        one, zero = np.ones(1, np.float32), np.zeros(1, np.float32)
        for start in range(0, len(values), _EXACT_IN_SINGLE):
            run = values[start : start + _EXACT_IN_SINGLE]
            np.subtract(run, np.float32(origin), out=self._rows[: len(run), :-1])
            # Fortran's lower triangle is the upper one of a C-ordered array.
            syrk(b"L", b"N", size, len(run), one, self._rows, size, zero, self._out, size)
            total += self._out


def exact_scatter(
    standardizer: Standardizer, width: int, unsigned: bool, in_integers: bool
) -> Reduction:
    """Make the kernel whose two totals are `Z.T @ Z` and Z's column sums, for 8-bit rows.

    Z is the rows, of `width` columns, less the standardizer's shift and remainder. The rows must be
    dense, unweighted and on the host. The standardizer must have no unit or gain, and the pass must
    not be transposed. The products are exact, and only the shift is applied in float64.

    It uses the int8 products of the library NumKong if `in_integers`, and otherwise float32 ones.
    `unsigned` says that the values run from 0 to 255, so that 128 is taken off before they are
    multiplied.
    """
    origin = 128 if unsigned else 0

    def reduce_blocks(blocks: Iterable[Block], space: Space) -> Totals:
        products = _IntegerProducts(width) if in_integers else _SingleProducts(width)
        total = np.zeros((width + 1, width + 1))  # of integers, which float64 holds exactly
        for block in blocks:
            products.add(to_numpy(block.values), origin, total)
        total = lapack.mirror_upper(total)
        matrix = total[:width, :width]
        sums = total[width, :width]
        count = total[width, width]
        # The whole part of the shift is taken off exactly, so that the rest cannot cancel.
        shift = or_zero(standardizer.shift) + or_zero(standardizer.remainder) + np.zeros(width)
        for part in (np.rint(shift) - origin, shift - np.rint(shift)):
            shifted_sums = sums - count * part
            matrix = matrix - np.outer(part, sums) - np.outer(shifted_sums, part)
            sums = shifted_sums
        return matrix, sums

    # Half of the products are taken, and a byte's counts as a quarter of a float32's.
    return Reduction(
        reduce_blocks, block_shape=_BLOCK_SHAPE, cost=width // 8, numbers_held=3 * width**2
    )
