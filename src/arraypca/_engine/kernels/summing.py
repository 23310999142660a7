"""Standardize a worker's blocks, and sum their columns on the way."""

import numpy as np

from ..._backend import linalg
from ..._backend.accumulators import Total
from ..._backend.space import Array, Space
from ..statistics.standardizer import Standardizer
from . import fused
from .kernel import Block
from .sparse_rows import SparseRows, standardize_lazily
from .standardize import densified, is_fusable, must_split, roots, standardize


class Summing:
    """Standardizes blocks one by one, and keeps the columns' weighted sums and sums of squares.

    A transposed block counts as its transpose. If it has weights, only its sums of squares mean
    anything: the CUDA kernel's sums carry each whole weight, and the portable ones only its root.
    The Gram matrix, which is what such passes are for, uses no sums.

    Either all the blocks take the CUDA kernel of `fused` or none does, since the two routes keep
    separate totals. That holds for the blocks of one dataset, which are alike in type and device.
    Each Dask chunk is reduced by itself.
    """

    def __init__(self, standardizer: Standardizer, space: Space) -> None:
        self._standardizer = standardizer
        self._space = space
        self._sums = Total(space)
        self._squares = Total(space)
        self._has_squares = False
        self._peaks: Array = None
        self._dither: Array = None
        self._fused: fused.Sums | None = None

    def add(self, block: Block) -> None:
        """Standardize a block, and add its columns' weighted sums and squares to the totals.

        A sparse block is not made dense, unless it is transposed.
        """
        if self._is_fusable(block):
            self._add_fused(block, None)
            return
        Z = standardize_lazily(block, self._standardizer, self._space)
        if isinstance(Z, SparseRows):
            sums, squares = Z.sums_and_squares()
        else:
            sums = weighted_sums(Z, block, self._space)
            squares = linalg.column_squares(Z, self._space)
        self._add(sums, squares)

    def add_and_standardize(self, block: Block, with_squares: bool) -> Array:
        """Add a block's column sums to the totals, and return it standardized, weighted and dense.

        Its sums of squares are added too if `with_squares`, and on CuPy, where they cost nothing.
        The result must not be written to, and lasts only until the next block.
        """
        space = self._space
        block = densified(block)
        if self._is_fusable(block):
            return self._add_fused(block, space.precision.stored)
        Z = standardize(block, self._standardizer, space)
        squares = linalg.accurate_column_squares(Z, space) if with_squares else None
        self._add(weighted_sums(Z, block, space), squares)
        return Z

    def add_and_round(self, block: Block) -> Array:
        """Add a block's sums and squares to the totals, and return it standardized, in float16.

        The totals and `peaks` are of the values before rounding. Each value is rounded at random,
        lest repeated ones all lean one way. The result may have more rows, which are zero, and more
        columns, which mean nothing.
        """
        xp = self._space.xp
        block = densified(block)
        if self._is_fusable(block):
            return self._add_fused(block, "float16")
        Z = self.add_and_standardize(block, with_squares=True)
        peaks = xp.max(xp.abs(Z), axis=0)
        self._peaks = peaks if self._peaks is None else xp.maximum(self._peaks, peaks)
        if self._dither is None:  # no later block is taller than the first
            self._dither = _dither(Z.shape, self._space)
        return self._space.cast(Z * self._dither[: Z.shape[0], :], "float16")

    def value(self) -> tuple[Array, ...]:
        """Give `(sums, squares)` of the standardized columns, or `(sums,)` without squares.

        Both are weighted, and cover all the blocks so far.
        """
        if self._fused:
            return self._fused.value()
        if self._has_squares:
            return self._sums.value(), self._squares.value()
        return (self._sums.value(),)

    @property
    def peaks(self) -> Array:
        """The largest absolute value in each column, over the blocks given to `add_and_round`."""
        return self._fused.peaks if self._fused else self._peaks

    def _add(self, sums: Array, squares: Array | None) -> None:
        """Add one block's column sums to the totals, and its sums of squares unless None."""
        self._sums.add(sums)
        if squares is not None:
            self._squares.add(squares)
            self._has_squares = True

    def _is_fusable(self, block: Block) -> bool:
        """Tell whether one CUDA kernel can both standardize this block and sum it.

        It must be a dense CuPy array, and not of integers whose shift needs more digits than a
        float has.
        """
        values = block.values
        space = self._space
        return is_fusable(values, space) and not must_split(values, self._standardizer, space)

    def _add_fused(self, block: Block, dtype: str | None) -> Array:
        """Add a CuPy block's column sums and squares to the totals, with one launch.

        Return the standardized, weighted block in the type that `dtype` names, or None if that is
        None.
        """
        self._fused = self._fused or fused.Sums(self._standardizer, self._space, block)
        row_roots = None if block.weights is None else roots(block, self._space)
        return self._fused.add(block, row_roots, dtype)


def weighted_sums(Z: Array, block: Block, space: Space) -> Array:
    """Give the weighted sum of each column of Z, which is `block` after standardizing.

    Z is already multiplied by the square roots of the weights, so it needs them once more. For a
    transposed block the weights lie along Z's columns, and its plain column sums are given.
    """
    if block.weights is not None and not block.transposed:
        Z = Z * roots(block, space)
    return linalg.column_sums(Z, space)


def _dither(shape: tuple[int, int], space: Space) -> Array:
    """Make a matrix of random factors near 1, by which to multiply values before a cast to float16.

    They differ from 1 by up to float16's eps, so that equal values round different ways. The matrix
    has the width in `shape` and at least its height. It repeats every `linalg.RUN` rows, and is the
    same in every call.
    """
    height, width = shape
    noise = np.random.default_rng(0).triangular(-1, 0, 1, (min(linalg.RUN, height), width))
    run = space.put(1 + noise * np.finfo(np.float16).eps.item())
    return space.xp.tile(run, (-(-height // linalg.RUN), 1))
