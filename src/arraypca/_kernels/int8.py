"""A scatter by NumKong's int8 products, which are exact, and several times as fast as `ssyrk`.

It gives what `reductions.scatter` does, for host rows without weights or units.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from .._backend import lapack
from .._backend.space import HostArray, Space, to_numpy
from .._stats.standardizer import Standardizer, or_zero
from .kernel import Appetite, Block, Reduction, Totals

_APPETITE = Appetite(2048, keeps_sparse=False)  # far too few for an int32 sum to overflow
_STRIP = 128  # rows, which NumPy transposes within the cache


class _Products:
    """The upper triangle of `columns @ columns.T`, in one int32 buffer."""

    def __init__(self, width: int) -> None:
        import numkong

        self._multiply: Any = numkong.dots_symmetric
        self._out = numkong.zeros((width, width), dtype="int32")

    def of(self, columns: HostArray) -> HostArray:
        self._multiply(columns, out=self._out)
        return np.asarray(self._out)


def exact_scatter(standardizer: Standardizer, width: int, unsigned: bool) -> Reduction:
    """For 8-bit rows. Their sums are integers, which float64 holds exactly."""
    origin = 128 * unsigned

    def run(blocks: Iterable[Block], space: Space) -> Totals:
        products, total = _Products(width + 1), np.zeros((width + 1, width + 1))
        for block in blocks:
            values = to_numpy(block.values)
            columns = np.empty((width + 1, len(values)), np.uint8)
            columns[width] = 1  # whose products are the sums and the count
            for start in range(0, len(values), _STRIP):
                strip = slice(start, start + _STRIP)
                # A cast, not a view: a True may be any byte. The flipped bit takes off the origin.
                columns[:width, strip] = (values[strip].astype(np.uint8) ^ np.uint8(origin)).T
            total += products.of(columns.view(np.int8))
        total = lapack.mirror_upper(total)
        matrix, sums, count = total[:width, :width], total[width, :width], total[width, width]
        # The whole part of the shift is taken off exactly, so that the rest cannot cancel.
        shift = or_zero(standardizer.shift) + or_zero(standardizer.remainder) + np.zeros(width)
        for step in (np.rint(shift) - origin, shift - np.rint(shift)):
            shifted = sums - count * step
            matrix, sums = matrix - np.outer(step, sums) - np.outer(shifted, step), shifted
        return matrix, sums

    return Reduction(run, appetite=_APPETITE, cost=width // 8, state=3 * width**2)
