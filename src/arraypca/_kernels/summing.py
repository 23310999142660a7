"""Standardize a run of blocks, and sum their columns on the way."""

import numpy as np

from .._backend import linalg
from .._backend.accumulators import Total
from .._backend.precision import TENSOR_CORES
from .._backend.space import Array, Space
from .._stats.standardizer import Standardizer
from . import fused
from .kernel import Block
from .sparse import SparseRows, standardize_lazily
from .standardize import is_fusable, must_split, roots, standardize

_SAMPLED_ROWS = 256
_SAMPLES_PEAK = 16  # float16 then has room for 4,000 times that, and all its digits for 4e-6 of it


class Summing:
    """The columns' weighted sums over the blocks that are added, and their sums of squares."""

    def __init__(self, standardizer: Standardizer, space: Space) -> None:
        self._standardizer, self._space = standardizer, space
        self._sums, self._squares = Total(space), Total(space)
        self._fused: fused.Sums | None = None
        self._has_squares = False
        self.scale: Array | None = None
        """For tensor cores, the power of two that brings each column into float16's range."""

    def add(self, block: Block) -> None:
        """Add a block, which stays sparse if it is."""
        if self._is_fusable(block):
            self._add_fused(block, None)
            return
        Z = standardize_lazily(block, self._standardizer, self._space)
        if isinstance(Z, SparseRows):
            sums, squares = Z.sums_and_squares()
        else:
            sums, squares = self._weighted_sums(Z, block), linalg.column_squares(Z, self._space)
        self._add(sums, squares)

    def add_and_standardize(self, block: Block, checked: bool = False) -> Array:
        """Add a block, and return it dense, in the type in which the space multiplies it.

        Its squares are taken if `checked`, if that costs nothing, or if the type is float16.
        """
        space = self._space
        if space.precision == TENSOR_CORES and self.scale is None:
            self.scale = self._scale_for(block)
        if self._is_fusable(block):
            return self._add_fused(block, space.precision.multiplied)
        Z = standardize(block, self._standardizer, space)
        sums = self._weighted_sums(Z, block)
        if self.scale is None:
            self._add(sums, linalg.close_column_squares(Z, space) if checked else None)
            return Z
        self._add(sums, linalg.column_squares(Z, space))
        return space.cast(Z * self._dithered_scale(block), space.precision.multiplied)

    def value(self) -> tuple[Array, ...]:
        """The sums, and then the sums of squares if they were taken."""
        if self._fused:
            return self._fused.value()
        return (
            (self._sums.value(), self._squares.value())
            if self._has_squares
            else (self._sums.value(),)
        )

    def _add(self, sums: Array, squares: Array | None) -> None:
        self._sums.add(sums)
        if squares is not None:
            self._squares.add(squares)
            self._has_squares = True

    def _is_fusable(self, block: Block) -> bool:
        values, space = block.values, self._space
        plain = is_fusable(values, space) and not block.transposed
        return plain and not must_split(values, self._standardizer, space)

    def _add_fused(self, block: Block, dtype: str | None) -> Array:
        space, values = self._space, block.values
        self._fused = self._fused or fused.Sums(space, values.shape)
        if "ones" not in block.scratch and self.scale is None:
            block.scratch["ones"] = space.ones(values.shape[1])
        weights = None if block.weights is None else roots(block, space)[:, 0]
        scale = block.scratch["ones"] if self.scale is None else self.scale
        return self._fused.add(values, self._standardizer.operands(space), weights, scale, dtype)

    def _weighted_sums(self, Z: Array, block: Block) -> Array:
        """The rows of Z carry the roots of their weights, and a sum needs the whole weights."""
        if block.weights is not None and not block.transposed:
            Z = Z * roots(block, self._space)
        return linalg.column_sums(Z, self._space)

    def _dithered_scale(self, block: Block) -> Array:
        """For each cell, with about a rounding's noise, lest repeated values all lean one way."""
        (height, width), space = block.values.shape, self._space
        if "dithered" not in block.scratch:  # no later block is taller than the first
            noise = np.random.default_rng(0).triangular(-1, 0, 1, (linalg.RUN, width))
            run = space.put(1 + noise * np.finfo(np.float16).eps.item()) * self.scale
            block.scratch["dithered"] = space.xp.tile(run, (height // linalg.RUN + 1, 1))
        return block.scratch["dithered"][:height, :]

    def _scale_for(self, block: Block) -> Array:
        """Going by a few rows. If they mislead, the products show it, as they are checked."""
        xp, some = self._space.xp, slice(None, None, block.values.shape[0] // _SAMPLED_ROWS + 1)
        sample = block._replace(values=block.values[some, :], weights=None, scratch={})
        peaks = xp.max(xp.abs(standardize(sample, self._standardizer, self._space)), axis=0)
        peaks = peaks * (1.0 if block.weights is None else float(block.weights.max()) ** 0.5)
        peaks = xp.where(peaks > 0, peaks, xp.max(peaks) + 1e-12)
        return 2.0 ** xp.round(xp.log2(_SAMPLES_PEAK / peaks))
