"""The product with `X.T @ X` in one compiled sweep over the rows of a sparse X, as it is stored.

A matrix such as text has few entries for each column. Two separate products then spend their time
on making, clearing and adding up thin matrices that outgrow the cache. A sweep makes none of them.
"""

import math
from collections.abc import Iterable

from ..._backend.cpu import cache_lines
from ..._backend.space import HostArray, Space
from ..._engine.kernels.kernel import THIN_PRODUCTS, Block, Reduction, Totals
from ..._engine.kernels.sparse_rows import compiled_loops

LONGEST_RUN = 2**18
"""A sweep's sums start afresh after at most this many rows, to keep its drift below 2e-11.

Each addition may lose a quarter of float64's eps, which comes to 1.5e-11 in all. A run ends only
between blocks, and the executor's sparse blocks have at most a quarter as many rows.
"""


def swept_product(vectors: HostArray) -> Reduction:
    """Make the kernel whose one total is `vectors @ X.T @ diag(weights) @ X`, in float64.

    X is the pass's sparse rows as they are stored, with no centring, and `weights` are their own,
    or ones. `vectors` is float64, with a vector in each row, and the total has its shape. The
    kernel runs only on the host, and needs the compiled loops.
    """

    def reduce_blocks(blocks: Iterable[Block], space: Space) -> Totals:
        product = _RunningProduct(vectors)
        for block in blocks:
            product.add(block)
        return (product.value(),)

    count, length = vectors.shape
    return Reduction(
        reduce_blocks, block_shape=THIN_PRODUCTS, cost=2 * count, numbers_held=3 * length * count
    )


class _RunningProduct:
    """One worker's running total of `vectors @ X.T @ diag(weights) @ X`, over blocks of X.

    It holds a copy of the vectors in groups, with each group's products beside it in memory.
    """

    def __init__(self, vectors: HostArray) -> None:
        """Copy the float64 `vectors`, which are rows, and start a total of zero. It needs numba."""
        self._loops = compiled_loops()
        group_size = self._loops.SWEPT_AT_ONCE
        count, length = vectors.shape
        n_groups = math.ceil(count / group_size)
        room = cache_lines.aligned_zeros(n_groups * length, 2 * group_size, vectors.dtype)
        self._pairs = room.reshape(n_groups, length, 2, group_size)
        for group, pairs in enumerate(self._pairs):
            some = vectors[group * group_size : (group + 1) * group_size]
            pairs[:, 0, : len(some)] = some.T
        self._count = count
        self._rows_in_run = 0
        self._earlier_runs: HostArray | None = None

    def add(self, block: Block) -> None:
        """Add `vectors @ X.T @ diag(weights) @ X` to the total, for one sparse block X."""
        height = block.values.shape[0]
        if self._rows_in_run + height > LONGEST_RUN:
            self._earlier_runs = self.value()
            self._pairs[:, :, 1] = 0
            self._rows_in_run = 0
        for pairs in self._pairs:
            self._loops.sweep(block.values, block.weights, pairs)
        self._rows_in_run += height

    def value(self) -> HostArray:
        """Give the total of all the blocks so far, as a new matrix of the shape of `vectors`."""
        by_vector = self._pairs[:, :, 1].transpose(0, 2, 1).copy()
        products = by_vector.reshape(-1, by_vector.shape[2])[: self._count]
        if self._earlier_runs is not None:
            products += self._earlier_runs
        return products
