"""An exact scatter of 8-bit rows, from products that are far quicker than float64's.

It gives what `reductions.scatter` does, for host rows without weights or units. The rows get a
column of ones, whose products are the columns' sums and the count.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ..._backend.cpu import blas, lapack
from ..._backend.space import HostArray, Space, to_numpy
from ..._engine.kernels.kernel import Block, BlockShape, Reduction, Totals
from ..._engine.statistics.standardizer import Standardizer, or_zero

_BLOCK_SHAPE = BlockShape(2048, keeps_sparse=False)  # too few rows for an int32 sum to overflow
_STRIP = 128  # NumPy transposes this many rows within the cache
# float32 holds every integer up to 2**24, and a product is at most 128**2. So its sums of products
# over this many rows are exact.
_EXACT_IN_SINGLE = 2**24 // 128**2


class _IntegerProducts:
    """NumKong's int8 products, which with VNNI are several times as fast as float32's."""

    def __init__(self, width: int) -> None:
        import numkong

        self._multiply: Any = numkong.dots_symmetric
        self._out = numkong.zeros((width + 1, width + 1), dtype="int32")

    def add(self, values: HostArray, origin: int, total: HostArray) -> None:
        """Add the products of `values - origin` to the upper triangle of `total`."""
        height, width = values.shape
        columns = np.empty((width + 1, height), np.uint8)
        columns[width] = 1
        for start in range(0, height, _STRIP):
            strip = slice(start, start + _STRIP)
            # A cast, not a view: a True may be any byte. The flipped bit takes off the origin.
            columns[:width, strip] = (values[strip].astype(np.uint8) ^ np.uint8(origin)).T
        self._multiply(columns.view(np.int8), out=self._out)
        total += np.asarray(self._out)


class _SingleProducts:
    """The BLAS's float32 products, in runs too short for any sum to be rounded."""

    def __init__(self, width: int) -> None:
        self._rows = np.ones((_EXACT_IN_SINGLE, width + 1), np.float32)
        self._out = np.zeros((width + 1, width + 1), np.float32)

    def add(self, values: HostArray, origin: int, total: HostArray) -> None:
        """Add the products of `values - origin` to the upper triangle of `total`."""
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
    """Make the kernel that gives the exact scatter and column sums of shifted 8-bit rows.

    It uses NumKong's integer products if `in_integers`, and otherwise float32 ones. `unsigned` says
    that the values run from 0 to 255, so that 128 is taken off before they are multiplied.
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
        for step in (np.rint(shift) - origin, shift - np.rint(shift)):
            shifted_sums = sums - count * step
            matrix = matrix - np.outer(step, sums) - np.outer(shifted_sums, step)
            sums = shifted_sums
        return matrix, sums

    return Reduction(reduce_blocks, block_shape=_BLOCK_SHAPE, cost=width // 8, state=3 * width**2)
