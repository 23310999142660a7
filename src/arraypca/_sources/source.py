"""The operations through which a solver sees the data.

Z stands for the centred rows in working units, divided by sqrt(n - 1): `Z.T @ Z` is the covariance
and `Z @ Z.T` the Gram matrix. Results are float64, whatever the products were computed in.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np

from .._backend import linalg
from .._backend.jobs import feed
from .._backend.space import HOST, Array, HostArray, Space, stored_eps
from .._summaries import reductions
from .._summaries.frame import Frame
from .._summaries.moments import Columns, Moments, describe
from .blocks import Blocks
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


class Source:
    """A dense array. Each operation sets `columns`, as precisely as it computes."""

    columns: Columns

    def __init__(self, X: Array, space: Space, *, center: bool, standardize: bool) -> None:
        self.X, self.space = feed(X, space, resident=True), space
        self.center, self.standardize = center, standardize
        self.n, self.p = X.shape
        self._columns_eps = math.inf

    def covariance(self, work: Space) -> Scatter:
        """`Z.T @ Z`, p by p."""
        space = work.precise

        def measure(frame: Frame) -> tuple[Moments, Array]:
            sums = Blocks(self.X, frame, work).fold(
                partial(reductions.sum_products, width=self.p, work=work),
                partial(reductions.merge_products, work=work),
                depth=self.p // 2,
                state=2 * self.p**2,
            )
            squares = space.xp.linalg.diagonal(sums.second)
            return self._from_sums(frame, sums.first, squares), sums.second

        moments, matrix = self._first_pass(measure, work)
        weight = self.columns.frame.weight / math.sqrt(self.n - 1)
        offset = moments.offset * math.sqrt(self.n)
        matrix = linalg.downdate_and_scale(matrix, offset, weight)
        diagonal = (np.sqrt(moments.shifted_squares) * weight) ** 2

        def measure_drift() -> float:
            exact = self._moments(moments.frame, work.widest).shifted_squares
            return _worst_error(moments.shifted_squares, exact)

        return Scatter(matrix, diagonal, offset * weight, self._blocks(work).drift, measure_drift)

    def factor(self, work: Space) -> Array:
        """A matrix R of min(n, p) rows such that `R.T @ R` is the covariance."""
        space = work.precise
        if self.n <= self.p:
            rows = (
                Blocks(self.X, self._frame(work), work)
                .map(lambda block: block, self.p, space)
                .values
            )
            rows /= math.sqrt(self.n - 1)
            return rows

        def measure(frame: Frame) -> tuple[Moments, Array]:
            R = Blocks(self.X, frame, work).fold(
                partial(reductions.bordered_triangle, width=self.p, work=work),
                partial(reductions.merge_triangles, work=work),
                depth=4 * self.p,
                state=self.p**2,
            )
            sums, shifted = R[0, 0] * R[0, 1:], R[:, 1:]
            moments = self._from_sums(frame, sums, linalg.column_squares(shifted, space))
            return moments, R[1:, 1:] if self.center else shifted

        _, R = self._first_pass(measure, work)
        return R * space.put(self.columns.frame.weight / math.sqrt(self.n - 1))

    def gram(self, work: Space) -> Scatter:
        """`Z @ Z.T`, n by n."""
        blocks, space = self._blocks(work, transposed=True), work.precise
        matrix = blocks.fold(
            partial(linalg.partial_scatter, width=self.n, work=work),
            partial(linalg.merge_scatters, work=work),
            depth=self.n // 2,
            state=2 * self.n**2,
        )
        matrix /= self.n - 1
        diagonal = HOST.put(space.xp.linalg.diagonal(matrix)).copy()
        matrix = self._centred(self._centred(matrix).T)

        def measure_drift() -> float:
            return _worst_error(diagonal, self._gram_diagonal(work.widest))

        return Scatter(matrix, diagonal, np.zeros(self.n), blocks.drift, measure_drift)

    def covariance_operator(self, work: Space) -> Operator:
        blocks, space = self._blocks(work, thin=True), work.precise
        offset = self.columns.frame.leftover * math.sqrt(self.n / (self.n - 1))
        correction = space.put(offset)[None, :]

        def apply(rows: Array) -> Array:
            return self._normal_product(blocks, rows) - (rows @ correction.T) * correction

        return Operator(apply, self.columns.variances + offset**2, blocks.drift, space)

    def gram_operator(self, work: Space) -> Operator:
        blocks = self._blocks(work, transposed=True)

        def apply(rows: Array) -> Array:
            return self._centred(self._normal_product(blocks, self._centred(rows)))

        return Operator(apply, self._gram_diagonal(work), blocks.drift, work.precise)

    def combine_rows(self, weights: HostArray, work: Space) -> Array:
        """`weights @ Z`, up to a factor."""
        columns = work.put(self._centred(weights).T)
        blocks = self._blocks(work, transposed=True)
        return blocks.map(lambda block: block @ columns, len(weights), work.precise).values.T

    def variance_outside(self, components: HostArray) -> float:
        """What is left of the total variance when `components` are projected out of each row."""
        work = self.space.widest
        basis = work.put(components)

        def squares(block: Array) -> Array:
            return linalg.column_squares(block - (block @ basis.T) @ basis, work)

        blocks = Blocks(self.X, self._frame(work), work)
        left = blocks.sum(squares, self.p, depth=2 * len(components))
        return float(HOST.put(left).sum()) / (self.n - 1)

    def _first_pass(
        self, measure: Callable[[Frame], tuple[Moments, Result]], work: Space
    ) -> tuple[Moments, Result]:
        options = {"center": self.center, "standardize": self.standardize}
        moments, result = survey(self.X, measure, self.space, **options)
        self.columns = describe(moments, self.space, stored_eps(self.X), **options)
        self._columns_eps = work.eps
        return moments, result

    def _frame(self, work: Space) -> Frame:
        if work.eps < self._columns_eps:
            self._first_pass(lambda frame: (self._moments(frame, work), None), work)
        return self.columns.frame

    def _moments(self, frame: Frame, work: Space) -> Moments:
        sums = Blocks(self.X, frame, work, thin=True).fold(
            partial(reductions.sum_squares, width=self.p, work=work), reductions.merge_squares
        )
        return self._from_sums(frame, sums.first, sums.second)

    def _from_sums(self, frame: Frame, sums: Array, squares: Array) -> Moments:
        offset = HOST.put(sums) / self.n if self.center else np.zeros(self.p)
        return Moments(frame, self.n, offset, HOST.put(squares).copy())

    def _blocks(self, work: Space, transposed: bool = False, thin: bool = False) -> Blocks:
        return Blocks(self.X, self._frame(work).coarse, work, transposed, thin)

    def _gram_diagonal(self, work: Space) -> HostArray:
        blocks = self._blocks(work, transposed=True)
        squares = blocks.sum(partial(linalg.column_squares, space=work), self.n)
        return HOST.put(squares) / (self.n - 1)

    def _normal_product(self, blocks: Blocks, rows: Array) -> Array:
        work, depth = blocks.work, 2 * rows.shape[0]
        thin = linalg.contiguous(work.put(rows).T)
        product = blocks.sum(lambda block: block.T @ (block @ thin), *thin.shape, depth=depth)
        return product.T / (self.n - 1)

    def _centred(self, rows: Array) -> Array:
        """Rows of n values, less their means: weights that are blind to the columns' offsets."""
        if not self.center:
            return rows
        return rows - Space.of(rows).xp.mean(rows, axis=1, keepdims=True)


def _worst_error(found: HostArray, exact: HostArray) -> float:
    return float(np.abs(found / exact - 1)[exact > 0].max(initial=0))
