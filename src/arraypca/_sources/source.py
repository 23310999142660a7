"""The operations through which a solver sees the data.

Z stands for the centred rows in working units, divided by sqrt(n - 1): `Z.T @ Z` is the covariance
and `Z @ Z.T` the Gram matrix. Results are float64, whatever the products were computed in.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np

from .._backend import linalg
from .._backend.collectors import Target
from .._backend.space import HOST, Array, HostArray, Space
from .._summaries import reductions
from .._summaries.frame import Frame
from .._summaries.moments import Columns, Moments, describe
from . import passes
from .blocks import Blocks, Use
from .container import Container
from .survey import survey

Result = TypeVar("Result")


@dataclass(frozen=True)
class Scatter:
    """The covariance or the Gram matrix, and the sizes that its rounding errors scale with."""

    matrix: Array
    diagonal: HostArray
    """Its diagonal before the offset was corrected for."""
    offset: HostArray
    drift: float
    measure_drift: Callable[[], float]
    """The worst relative error on the diagonal, found by a more precise pass."""


@dataclass(frozen=True)
class Operator:
    """The covariance or the Gram matrix as a function: `apply(rows)` is `rows @ matrix`."""

    apply: Callable[[Array], Array]
    diagonal: HostArray
    drift: float
    space: Space


class OnePass(Protocol):
    """The operations that need to see each row only once, so that a stream has them too."""

    columns: Columns

    def covariance(self, work: Space) -> Scatter: ...

    def factor(self, work: Space) -> Array: ...


class Source:
    """Rows that can be read again. Each operation sets `columns`, as precisely as it computes."""

    columns: Columns

    def __init__(self, rows: Container, space: Space, *, center: bool, standardize: bool) -> None:
        self.rows, self.space = rows.on(space, resident=True), space
        self.center, self.standardize = center, standardize
        self.n, self.p = rows.shape
        self._columns_eps = math.inf

    def covariance(self, work: Space) -> Scatter:
        """`Z.T @ Z`, p by p."""
        moments, matrix = self._first_pass(passes.scatter, work)
        weight = self.columns.frame.weight / math.sqrt(self.n - 1)
        offset = moments.offset * math.sqrt(self.n)
        matrix = linalg.scale(linalg.downdate(matrix, offset), weight)
        diagonal = (np.sqrt(moments.shifted_squares) * weight) ** 2

        def measure_drift() -> float:
            exact, _ = passes.moments(self.rows, moments.frame, work.widest, self.center)
            return _worst_error(moments.shifted_squares, exact.shifted_squares)

        return Scatter(matrix, diagonal, offset * weight, self._blocks(work).drift, measure_drift)

    def factor(self, work: Space) -> Array:
        """A matrix R such that `R.T @ R` is the covariance: Z itself, if that is the smaller."""
        if self.n <= self.p and self.rows.is_local:
            blocks = self.rows.blocks(self._frame(work), work)
            Z = blocks.map(lambda block: block, self.p, Target(work.precise)).values
            Z /= math.sqrt(self.n - 1)
            return Z
        _, R = self._first_pass(passes.factor, work)
        return R * work.precise.put(self.columns.frame.weight / math.sqrt(self.n - 1))

    def gram(self, work: Space) -> Scatter:
        """`Z @ Z.T`, n by n."""
        blocks = self._blocks(work, transposed=True)
        _, matrix = blocks.fold(reductions.products(self.n))
        matrix /= self.n - 1
        diagonal = HOST.put(work.precise.xp.linalg.diagonal(matrix)).copy()
        matrix = self._centred(self._centred(matrix).T)

        def measure_drift() -> float:
            precise = self._blocks(work.widest, transposed=True)
            return _worst_error(diagonal, self._diagonal(precise))

        return Scatter(matrix, diagonal, np.zeros(self.n), blocks.drift, measure_drift)

    def covariance_operator(self, work: Space) -> Operator:
        blocks, space = self._blocks(work, "thin products"), work.precise
        offset = self.columns.frame.leftover * math.sqrt(self.n / (self.n - 1))
        correction = space.put(offset)[None, :]

        def apply(rows: Array) -> Array:
            return self._normal_product(blocks, rows) - (rows @ correction.T) * correction

        return Operator(apply, self.columns.variances + offset**2, blocks.drift, space)

    def gram_operator(self, work: Space) -> Operator:
        blocks = self._blocks(work, "products", transposed=True)

        def apply(rows: Array) -> Array:
            return self._centred(self._normal_product(blocks, self._centred(rows)))

        return Operator(apply, self._diagonal(blocks), blocks.drift, work.precise)

    def combine_rows(self, weights: HostArray, work: Space) -> Array:
        """`weights @ Z`, up to a factor."""
        blocks = self._blocks(work, "products", transposed=True)
        thin = blocks.work.put(self._centred(weights).T)
        return blocks.map(lambda block: block @ thin, len(weights), Target(work.precise)).values.T

    def variance_outside(self, components: HostArray) -> float:
        """What is left of the total variance when `components` are projected out of each row."""
        work = self.space.widest
        blocks = self.rows.blocks(self._frame(work), work)
        (squares,) = blocks.fold(reductions.residual_squares(components.T))
        return float(HOST.put(squares).sum()) / (self.n - 1)

    def _first_pass(
        self,
        measure: Callable[[Container, Frame, Space, bool], tuple[Moments, Result]],
        work: Space,
    ) -> tuple[Moments, Result]:
        rows, options = self.rows, {"center": self.center, "standardize": self.standardize}
        moments, result = survey(
            rows, lambda frame: measure(rows, frame, work, self.center), self.space, **options
        )
        self.columns = describe(moments, self.space, rows.stored_eps, **options)
        self._columns_eps = work.eps
        return moments, result

    def _frame(self, work: Space) -> Frame:
        if work.eps < self._columns_eps:
            self._first_pass(passes.moments, work)
        return self.columns.frame

    def _blocks(self, work: Space, use: Use = "values", transposed: bool = False) -> Blocks:
        return self.rows.blocks(self._frame(work).coarse, work, use, transposed)

    def _diagonal(self, blocks: Blocks) -> HostArray:
        _, squares = blocks.fold(reductions.squares(blocks.width))
        return np.maximum(HOST.put(squares), 0) / (self.n - 1)

    def _normal_product(self, blocks: Blocks, rows: Array) -> Array:
        (product,) = blocks.fold(reductions.normal_product(rows.T))
        return product.T / (self.n - 1)

    def _centred(self, rows: Array) -> Array:
        """Rows of n values, less their means: weights that are blind to the columns' offsets."""
        if not self.center:
            return rows
        return rows - Space.of(rows).xp.mean(rows, axis=1, keepdims=True)


def _worst_error(found: HostArray, exact: HostArray) -> float:
    return float(np.abs(found / exact - 1)[exact > 0].max(initial=0))
