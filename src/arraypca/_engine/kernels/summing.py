"""Standardize a run of blocks, and sum their columns on the way."""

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
    """The columns' weighted sums over the blocks that are added, and their sums of squares."""

    def __init__(self, standardizer: Standardizer, space: Space) -> None:
        self._standardizer, self._space = standardizer, space
        self._sums, self._squares = Total(space), Total(space)
        self._has_squares = False
        self._peaks: Array = None
        self._dither: Array = None
        self._fused: fused.Sums | None = None

    def add(self, block: Block) -> None:
        """Add a block, which stays sparse if it is."""
        if self._is_fusable(block):
            self._add_fused(block, None)
            return
        Z = standardize_lazily(block, self._standardizer, self._space)
        if isinstance(Z, SparseRows):
            sums, squares = Z.sums_and_squares()
        else:
            sums, squares = (
                weighted_sums(Z, block, self._space),
                linalg.column_squares(Z, self._space),
            )
        self._add(sums, squares)

    def add_and_standardize(self, block: Block, with_squares: bool) -> Array:
        """Add a block, and return it dense. Its squares are also taken where that costs nothing."""
        space, block = self._space, densified(block)
        if self._is_fusable(block):
            return self._add_fused(block, space.precision.stored)
        Z = standardize(block, self._standardizer, space)
        squares = linalg.close_column_squares(Z, space) if with_squares else None
        self._add(weighted_sums(Z, block, space), squares)
        return Z

    def add_and_round(self, block: Block) -> Array:
        """Add a block, and return it in float16. The sums are of the values before rounding.

        Each value is rounded at random, lest repeated ones all lean one way. The result may have
        more rows, which are zero, and more columns, which mean nothing.
        """
        xp, block = self._space.xp, densified(block)
        if self._is_fusable(block):
            return self._add_fused(block, "float16")
        Z = self.add_and_standardize(block, with_squares=True)
        peaks = xp.max(xp.abs(Z), axis=0)
        self._peaks = peaks if self._peaks is None else xp.maximum(self._peaks, peaks)
        if self._dither is None:  # no later block is taller than the first
            self._dither = _dither(Z.shape, self._space)
        return self._space.cast(Z * self._dither[: Z.shape[0], :], "float16")

    def value(self) -> tuple[Array, ...]:
        """The sums, and then the sums of squares if they were taken."""
        if self._fused:
            return self._fused.value()
        if self._has_squares:
            return self._sums.value(), self._squares.value()
        return (self._sums.value(),)

    @property
    def peaks(self) -> Array:
        """The largest size in each column, of the blocks that were rounded."""
        return self._fused.peaks if self._fused else self._peaks

    def _add(self, sums: Array, squares: Array | None) -> None:
        self._sums.add(sums)
        if squares is not None:
            self._squares.add(squares)
            self._has_squares = True

    def _is_fusable(self, block: Block) -> bool:
        values, space = block.values, self._space
        return is_fusable(values, space) and not must_split(values, self._standardizer, space)

    def _add_fused(self, block: Block, dtype: str | None) -> Array:
        self._fused = self._fused or fused.Sums(self._standardizer, self._space, block)
        row_roots = None if block.weights is None else roots(block, self._space)
        return self._fused.add(block, row_roots, dtype)


def weighted_sums(Z: Array, block: Block, space: Space) -> Array:
    """Sum a standardized block's columns. Z has the weights' roots, and a sum needs them whole."""
    if block.weights is not None and not block.transposed:
        Z = Z * roots(block, space)
    return linalg.column_sums(Z, space)


def _dither(shape: tuple[int, int], space: Space) -> Array:
    """Make a factor for each cell, which is 1 with about as much noise as float16's rounding."""
    height, width = shape
    noise = np.random.default_rng(0).triangular(-1, 0, 1, (min(linalg.RUN, height), width))
    run = space.put(1 + noise * np.finfo(np.float16).eps.item())
    return space.xp.tile(run, (-(-height // linalg.RUN), 1))
