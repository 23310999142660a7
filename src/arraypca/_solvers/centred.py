"""The operations through which a solver sees the data.

Z stands for the centred rows in working units, each times the root of its weight, over the root of
the degrees of freedom. So `Z.T @ Z` is the covariance, and `Z @ Z.T` the Gram matrix. Z is never
formed. Each operation takes `work`, the space for its products, and gives float64 results along
with the statistics of the columns.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from .._backend import linalg, lines
from .._backend.output import Output
from .._backend.space import HOST, Array, HostArray, Space
from .._data import Dataset
from .._execute.executor import Executor
from .._kernels import reductions
from .._kernels.kernel import DENSE, PRODUCTS, THIN_PRODUCTS, BlockFunction, RowMap
from .._kernels.rows import project
from .._kernels.sparse import Kept, SparseRows, standardize_lazily
from .._kernels.standardize import standardize
from .._stats.columns import ColumnStats, describe
from .._stats.standardizer import Standardizer, or_one, or_zero
from .survey import Survey

_HOPELESS = 1e-3  # tensor cores that are this far off are not worth a decomposition


class Scatter(NamedTuple):
    """The covariance or the Gram matrix, and the sizes that its rounding errors scale with."""

    columns: ColumnStats
    matrix: Array
    diagonal: HostArray
    """Its diagonal before the offset was corrected for."""
    offset: HostArray
    """How far the origin of the products was from the mean."""
    drift: float
    """The worst relative error that the sums could have."""
    measure_drift: Callable[[], float]
    """The worst relative error that the diagonal has. It may take a more precise pass."""
    noise: HostArray | None = None
    """If its values were rounded to int8, the most variance that this added to each column."""


class Factor(NamedTuple):
    """A matrix R such that `R.T @ R` is the covariance."""

    columns: ColumnStats
    matrix: Array


class Operator(NamedTuple):
    """The covariance or the Gram matrix as a function: `apply(rows)` is `rows @ matrix`."""

    columns: ColumnStats
    apply: Callable[[Array], Array]
    diagonal: HostArray
    drift: float
    space: Space
    """Where its arguments and results are."""


class OnePass(Protocol):
    """The operations that need to see each row only once, so that a stream has them too."""

    def covariance(self, work: Space, checked: bool = False) -> Scatter: ...

    def factor(self, work: Space) -> Factor: ...


@dataclass(frozen=True)
class CentredMatrix:
    """Z, for rows that can be read again."""

    executor: Executor
    data: Dataset
    space: Space
    """The device that computes, and the precision of the results."""
    center: bool
    standardize: bool
    _stats: dict[Space, ColumnStats] = field(default_factory=dict)

    def column_stats(self, work: Space) -> ColumnStats:
        """From a pass of their own, which is made only once."""
        if work not in self._stats:
            survey = Survey(self.executor, self.data, work)
            sums = survey.measure_safely(
                survey.sums, self.space, self.center, self.standardize
            ).sums
            self._stats[work] = describe(sums, self.space, self.data.stored_eps, self.standardize)
        return self._stats[work]

    def covariance(self, work: Space, checked: bool = False, in_int8: bool = False) -> Scatter:
        """`Z.T @ Z`, p by p. With `in_int8`, the values are rounded to that first.

        If `checked`, its drift is measured on the way, which costs far less than a pass of its own.
        """
        survey = Survey(self.executor, self.data, work, checked)
        sums, matrix, rounded, noise = survey.measure_safely(
            survey.rounded_scatter if in_int8 else survey.scatter,
            self.space,
            self.center,
            self.standardize,
        )
        drift = self.executor.layout(self.data, DENSE, work).drift
        if noise is not None:  # only the short runs of its sums and squares are not exact
            drift = 16 * work.eps
        measured = (
            None if rounded is None or work.double else _worst_error(rounded, sums.shifted_squares)
        )
        if work is self.space.tensor_cores:
            if rounded is None or not (
                measured is not None and measured < _HOPELESS
            ):  # or they overflowed
                return self.covariance(self.space.ladder[0])
            # Most of the error is a factor on each column, which the exact squares give away.
            correction = np.sqrt(np.where(rounded > 0, sums.shifted_squares / rounded, 1))
            matrix, drift = linalg.scale(matrix, correction), drift_seen(measured, work)
        columns = describe(sums, self.space, self.data.stored_eps, self.standardize)
        gain = or_one(columns.standardizer.gain) / math.sqrt(columns.dof)
        offset = sums.offset * math.sqrt(sums.count)
        matrix = linalg.scale(linalg.downdate(matrix, offset), gain)

        def measure_drift() -> float:
            if measured is not None:  # on the host, against short runs in float32
                return measured + (0 if work.is_gpu else 4 * work.eps)
            exact = Survey(self.executor, self.data, work.ladder[-1]).sums(sums.standardizer).sums
            return _worst_error(sums.shifted_squares, exact.shifted_squares)

        diagonal = sums.shifted_squares * gain * gain  # in this order, to stay in range
        noise = None if noise is None else noise * sums.count * gain * gain
        return Scatter(columns, matrix, diagonal, offset * gain, drift, measure_drift, noise)

    def factor(self, work: Space) -> Factor:
        """The triangle of a QR factorisation of Z, or Z itself if that is the smaller."""
        n, p = self.data.shape
        if n <= p and self.data.is_local:
            columns = self.column_stats(work)

            def bind(space: Space) -> BlockFunction:
                return lambda block, _: standardize(block, columns.standardizer, space)

            Z = self._map(RowMap(bind, p), work, transposed=False)
            Z /= math.sqrt(columns.dof)
            return Factor(columns, Z)
        survey = Survey(self.executor, self.data, work)
        sums, R, *_ = survey.measure_safely(
            survey.factor, self.space, self.center, self.standardize
        )
        columns = describe(sums, self.space, self.data.stored_eps, self.standardize)
        gain = or_one(columns.standardizer.gain) / math.sqrt(columns.dof)
        return Factor(columns, R * work.float64.put(np.full(p, gain)))

    def gram(self, work: Space) -> Scatter:
        """`Z @ Z.T`, n by n."""
        columns, n = self.column_stats(work), self.data.shape[0]
        kernel = reductions.scatter(columns.standardizer.without_remainder, n)
        matrix = self.executor.fold(self.data, kernel, work, transposed=True)[0]
        matrix /= columns.dof
        diagonal = HOST.put(linalg.diagonal(matrix))
        matrix = self._less_the_mean(self._less_the_mean(matrix).T)

        def measure_drift() -> float:
            return _worst_error(
                diagonal, self._gram_diagonal(columns, columns.standardizer, work.ladder[-1])
            )

        drift = self.executor.layout(self.data, DENSE, work, transposed=True).drift
        return Scatter(columns, matrix, diagonal, np.zeros(n), drift, measure_drift)

    def covariance_operator(self, work: Space) -> Operator:
        """`Z.T @ Z`, which takes a pass over the data each time that it is applied."""
        columns, space = self.column_stats(work), work.float64
        standardizer = self._for_products(columns)
        product = self._normal_product(columns, work, False)
        leftover = or_zero(standardizer.remainder) * or_one(standardizer.gain)
        offset = np.full_like(columns.variances, leftover) * math.sqrt(columns.count / columns.dof)
        correction = space.put(offset)[None, :]

        def apply(rows: Array) -> Array:
            return product(rows) - linalg.matmul(rows, correction.T) * correction

        drift = self.executor.layout(self.data, THIN_PRODUCTS, work).drift
        return Operator(columns, apply, columns.variances + offset**2, drift, space)

    def gram_operator(self, work: Space) -> Operator:
        """`Z @ Z.T`, likewise."""
        columns = self.column_stats(work)
        sparse = self.data.density is not None
        if sparse:
            product = self._sparse_gram_product(columns, work)
        else:
            product = self._normal_product(columns, work, True)

        def apply(rows: Array) -> Array:
            return self._less_the_mean(product(self._less_the_mean(rows)))

        drift = self.executor.layout(self.data, PRODUCTS, work, transposed=not sparse).drift
        diagonal = self._gram_diagonal(columns, self._for_products(columns), work)
        return Operator(columns, apply, diagonal, drift, work.float64)

    def combine_rows(self, coefficients: HostArray, columns: ColumnStats, work: Space) -> Array:
        """`coefficients @ Z`, up to a factor."""
        standardizer = self._for_products(columns).without_remainder
        basis = self._less_the_mean(coefficients)
        if self.data.density is not None:
            fold = reductions.transposed_product(standardizer, basis.T, self.data.shape[1], None)
            return self.executor.fold(self.data, fold, work)[0].T
        return self._project(standardizer, basis, work, transposed=True).T

    def variance_outside(self, components: HostArray, columns: ColumnStats, work: Space) -> float:
        """What is left of the total variance when `components` are projected out of each row."""
        if work is not (finest := self.space.ladder[-1]):
            columns = self.column_stats(finest)
        if self.data.density is not None and self.data.is_local:
            # Residuals are dense, so take a difference instead, unless that cancels.
            scores = self._project(columns.standardizer, components, finest, transposed=False)
            inside = HOST.put(linalg.column_squares(scores, finest.float64)).sum() / columns.dof
            if columns.total - inside > 1e11 * finest.eps * columns.total:
                return float(columns.total - inside)
        kernel = reductions.residual_squares(columns.standardizer, components)
        (squares,) = self.executor.fold(self.data, kernel, finest)
        return float(HOST.put(squares).sum()) / columns.dof

    def _project(
        self, standardizer: Standardizer, basis: HostArray, work: Space, transposed: bool
    ) -> Array:
        """The products of each standardized row, or column, with the rows of `basis`."""

        def bind(space: Space) -> BlockFunction:
            return partial(project, standardizer, space.put(basis), None, False, space)

        return self._map(RowMap(bind, len(basis), PRODUCTS, cost=len(basis)), work, transposed)

    def _map(self, kernel: RowMap, work: Space, transposed: bool) -> Array:
        shape = self.data.shape[transposed], kernel.width
        output = Output(work.float64.device, shape, HOST.host_dtype)
        self.executor.map(self.data, kernel, work, output, transposed)
        return output.result()

    def _for_products(self, columns: ColumnStats) -> Standardizer:
        return columns.standardizer if self.data.density is None else columns.sparing

    def _gram_diagonal(
        self, columns: ColumnStats, standardizer: Standardizer, work: Space
    ) -> HostArray:
        standardizer = standardizer.without_remainder

        def bind(space: Space) -> BlockFunction:
            return lambda rows, _: SparseRows.of(rows, standardizer, space).row_squares()[:, None]

        if self.data.density is None:
            kernel = reductions.squares(standardizer, by_columns=True)
            _, squares = self.executor.fold(self.data, kernel, work, transposed=True)
        else:
            squares = self._map(RowMap(bind, 1, PRODUCTS), work, transposed=False)[:, 0]
        return np.maximum(HOST.put(squares), 0) / columns.dof

    def _normal_product(
        self, columns: ColumnStats, work: Space, transposed: bool
    ) -> Callable[[Array], Array]:
        standardizer = self._for_products(columns).without_remainder
        kept: Kept | None = {} if self.executor.may_keep(self.data, work) else None

        def product(rows: Array) -> Array:
            kernel = reductions.normal_product(standardizer, rows.T, transposed, kept)
            return self.executor.fold(self.data, kernel, work, transposed)[0].T / columns.dof

        return product

    def _sparse_gram_product(self, columns: ColumnStats, work: Space) -> Callable[[Array], Array]:
        """In two passes along the rows, as blocks of columns would take a copy of the matrix."""
        standardizer, kept = columns.sparing.without_remainder, Kept()

        def product(rows: Array) -> Array:
            kernel = reductions.transposed_product(standardizer, rows.T, self.data.shape[1], kept)
            (combined,) = self.executor.fold(self.data, kernel, work)

            def bind(space: Space) -> BlockFunction:
                thin = lines.aligned(space.put(combined))
                return lambda at, _: standardize_lazily(at, standardizer, space, kept).times(thin)

            scores = RowMap(bind, rows.shape[0], PRODUCTS, cost=rows.shape[0])
            return self._map(scores, work, transposed=False).T / columns.dof

        return product

    def _less_the_mean(self, rows: Array) -> Array:
        """Coefficients for the n rows of Z, made blind to the offsets of its columns."""
        if not self.center:
            return rows
        space = Space.of(rows)
        if self.data.weights is None:
            return rows - space.xp.mean(rows, axis=1, keepdims=True)
        direction = space.put(np.sqrt(self.data.weights / self.data.total_weight)[None, :])
        return rows - linalg.matmul(rows, direction.T) * direction


def drift_seen(measured: float, work: Space) -> float:
    """The drift to allow for a scatter whose diagonal was off by `measured` at most.

    The diagonal is a sample of the entries, and its sums have one sign, which makes them drift the
    most. Four times its worst error covers the rest. The first term is for the rounding of the
    standardized values, and of the exact squares where those are only float32.
    """
    return (8 if work.has_double else 24) * work.eps + 4 * measured


def _worst_error(found: HostArray, exact: HostArray) -> float:
    return float(np.abs(found / exact - 1)[exact > 0].max(initial=0))
