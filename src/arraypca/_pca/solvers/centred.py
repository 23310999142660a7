"""The operations through which a solver sees the data.

Z stands for the centred rows in working units, each times the root of its weight, over the root of
the degrees of freedom. So `Z.T @ Z` is the covariance, and `Z @ Z.T` the Gram matrix. Z is
usually not formed. The exceptions are `factor`, for wide or nearly square rows, and `operators`,
for rows on a GPU with room for a copy.

Each operation takes a rung, or the space `work`, for its products, and gives float64 results on
that device. A `Scatter` or a `Factor` comes with the statistics of the columns. Whatever measures
those raises an error if the data is not finite.
"""

import math
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from ..._backend import linalg
from ..._backend.cpu import triangles
from ..._backend.output import Output
from ..._backend.space import HOST, Array, HostArray, Space
from ..._cached import cached_property
from ..._engine.datasets import Dataset
from ..._engine.executors.executor import Executor, RemoteGpu
from ..._engine.kernels import reductions
from ..._engine.kernels.kernel import PRODUCTS, BlockFunction, RowMap
from ..._engine.kernels.rows import project
from ..._engine.kernels.standardize import standardize
from ..._engine.statistics.columns import ColumnStats, ColumnSums, describe
from ..._engine.statistics.standardizer import Standardizer, or_one
from .rounding import Rounding
from .rungs import Pass, Rung
from .survey import Survey, measure_factor, measure_scatter, measure_sums

# A difference of two variances is trusted if it is this many times their rounding. It then has
# some eleven digits, which leaves a margin over the eight of the strictest promise.
_LEAST_OVER_ROUNDING = 1e11


@dataclass(frozen=True)
class Scatter:
    """The covariance or the Gram matrix, and the sizes that its rounding errors scale with."""

    columns: ColumnStats
    matrix: Array
    diagonal: HostArray
    """The diagonal as it was multiplied out, which is `offset**2` more than the matrix's own."""
    offset: HostArray
    """The mean less the origin of the products, in Z's units. `outer(offset, offset)` has been
    taken off the matrix. It is zeros for a Gram matrix."""
    rounding: Rounding

    @property
    def size(self) -> int:
        """The number of the matrix's rows, which is also that of its columns."""
        return len(self.diagonal)

    @property
    def trace(self) -> float:
        """The sum of the matrix's eigenvalues."""
        return self._moments[0]

    @property
    def eigenvalue_squares(self) -> float:
        """The sum of the squares of the matrix's eigenvalues."""
        return self._moments[1]

    @cached_property
    def _moments(self) -> list[float]:
        """The trace and the sum of the squared entries, which are computed together."""
        return linalg.diagonal_and_squares(self.matrix, self.matrix).sum(axis=1).tolist()


class Factor(NamedTuple):
    """A matrix R such that `R.T @ R` is the covariance, with the columns' statistics."""

    columns: ColumnStats
    matrix: Array


class Factorable(Protocol):
    """Anything that can give a factor of its covariance.

    A factor takes only one reading of each row, so the summary of a stream has one too.
    """

    def factor(self, work: Space) -> Factor:
        """Compute, in `work`, a matrix R such that `R.T @ R` is the covariance."""
        ...


@dataclass(frozen=True)
class CentredMatrix:
    """Z, the centred and scaled matrix that solvers see, for rows that can be read again."""

    executor: Executor
    data: Dataset
    space: Space
    """The device that computes, and the precision of the results."""
    center: bool
    standardize: bool
    _stats: dict[Space, ColumnStats] = field(default_factory=dict)
    """The results of `column_stats`, by the space in which each was measured."""

    @cached_property
    def remote_gpu(self) -> RemoteGpu | None:
        """The GPU on which a cluster's workers multiply the rows, if they do."""
        return self.executor.remote_gpu(self.data)

    @property
    def is_slow_at_double(self) -> bool:
        """Whether the rows are multiplied on a GPU that is far slower in float64."""
        remote = self.remote_gpu
        return remote.slow_at_double if remote else self.space.device.slow_at_double()

    def column_stats(self, work: Space) -> ColumnStats:
        """Give the columns' means, scales and variances, as measured in the space `work`.

        The first call for each space makes a pass over the data. Later ones reuse its result.
        """
        if work not in self._stats:
            sums, _ = self._survey.in_range(partial(measure_sums, work), self._survey.origin())
            self._stats[work] = self._describe(sums)
        return self._stats[work]

    def covariance(self, rung: Rung) -> Scatter:
        """Compute the p x p covariance `Z.T @ Z` with the rung's products, usually in one pass.

        That pass measures the columns' statistics too, and does not share them with `column_stats`.
        Data that is out of range, or unlike a sample of its rows, is read again.
        """
        origin = self._survey.origin_for(rung)
        sums, products = self._survey.in_range(partial(measure_scatter, rung), origin)
        columns = self._describe(sums)
        gain = or_one(columns.standardizer.gain) / math.sqrt(columns.dof)
        offset = sums.offset * math.sqrt(sums.count)
        correction = products.correction
        matrix = linalg.downdate_and_scale(products.matrix, offset / correction, gain * correction)
        diagonal = sums.shifted_squares * gain * gain  # in this order, to stay in range
        return Scatter(columns, matrix, diagonal, offset * gain, products.rounding)

    def gram(self, rung: Rung) -> Scatter:
        """Compute the n x n Gram matrix `Z @ Z.T` with the rung's products.

        It takes a pass along the columns, after one for their statistics if those are not known. So
        `data.has_columns` must be true, and the rung must not be `ExactBytes`.
        """
        columns = self.column_stats(rung.work)
        standardizer = columns.standardizer.without_remainder
        products = rung.multiply(Pass(self.executor, self.data, standardizer, transposed=True))
        gain = np.asarray(products.correction / math.sqrt(columns.dof))
        # The pass took off only the shift. Centring both sides takes off the rest of the mean.
        matrix = self.less_the_mean(self.less_the_mean(linalg.scale(products.matrix, gain)).T)
        diagonal = products.squares / columns.dof
        return Scatter(columns, matrix, diagonal, np.zeros_like(diagonal), products.rounding)

    def factor(self, work: Space) -> Factor:
        """Compute a matrix R, of p columns, such that `R.T @ R` is the covariance.

        R usually comes from a QR factorisation of Z in `work`, but need not be square or
        triangular. For local rows whose QR would save nothing, as they are wide or nearly square, R
        is all of Z. The result has the columns' statistics too.
        """
        n, p = self.data.shape
        # For float32 results the host squares the factor, which takes less than its QR would.
        is_squared = work is HOST and not self.space.double and triangles.is_worth_threads(p)
        tallest = triangles.GATHERED_WIDTHS * p if is_squared else p
        if n <= tallest and self.data.is_local:
            columns = self.column_stats(work)

            def bind(space: Space) -> BlockFunction:
                return lambda block, _: standardize(block, columns.standardizer, space)

            Z = self.mapped(RowMap(bind, p), work, transposed=False)
            Z /= math.sqrt(columns.dof)
            return Factor(columns, Z)
        sums, R = self._survey.in_range(partial(measure_factor, work), self._survey.origin())
        columns = self._describe(sums)
        gain = or_one(columns.standardizer.gain) / math.sqrt(columns.dof)
        return Factor(columns, R * work.float64.put(np.full(p, gain)))

    def combine_rows(self, coefficients: Array, columns: ColumnStats, work: Space) -> Array:
        """Compute `coefficients @ Z`, up to a constant factor, in one pass.

        The coefficients are k x n, and the result is k x p, in float64. The rows are centred and
        scaled as `columns` says, and multiplied in `work`. Dense data must be readable by columns.
        """
        standardizer = self.for_products(columns).without_remainder
        centred = self.less_the_mean(coefficients)
        if self.data.density is not None:
            fold = reductions.transposed_product(standardizer, centred.T, self.data.shape[1], None)
            return self.executor.fold(self.data, fold, work)[0].T
        return self._project(standardizer, centred, work, transposed=True).T

    def variance_outside(self, components: Array, columns: ColumnStats, work: Space) -> float:
        """Measure the total variance that is left when `components` are projected out of each row.

        `components` are orthonormal rows of length p, and the result is in working units. It reads
        the data again, always in the device's finest precision. `work` only says where `columns`
        were measured, and they are measured again if that is less precise.
        """
        if work is not (finest := self.space.ladder[-1]):
            columns = self.column_stats(finest)
        if self.data.density is not None and self.data.is_local:
            # Residuals are dense, so take a difference instead, unless that cancels.
            scores = self._project(columns.standardizer, components, finest, transposed=False)
            inside = HOST.put(linalg.column_squares(scores, finest.float64)).sum() / columns.dof
            if columns.total - inside > _LEAST_OVER_ROUNDING * finest.eps * columns.total:
                return float(columns.total - inside)
        kernel = reductions.residual_squares(columns.standardizer, components)
        (squares,) = self.executor.fold(self.data, kernel, finest)
        return float(HOST.put(squares).sum()) / columns.dof

    def mapped(self, kernel: RowMap, work: Space, transposed: bool) -> Array:
        """Run a kernel in `work` on every row of the data, and stack its results in float64.

        The result is n x `kernel.width`. If `transposed`, the kernel takes the columns instead, and
        the result is p x `kernel.width`. That needs `data.has_columns`. The kernel gets the blocks
        as they are stored, so any centring, scaling or weighting is its own job.
        """
        shape = self.data.shape[transposed], kernel.width
        output = Output(work.float64.device, shape, HOST.host_dtype)
        self.executor.map(self.data, kernel, work, output, transposed)
        return output.result()

    def for_products(self, columns: ColumnStats) -> Standardizer:
        """Give the standardizer through which an iteration's products should read the rows.

        For dense data it is that of `columns`. For sparse data it is an equivalent one with the
        small means moved from its shift to its remainder, so that most blocks stay sparse.
        """
        return columns.standardizer if self.data.density is None else columns.sparing

    def less_the_mean(self, rows: Array) -> Array:
        """Centre `rows`, each of which holds a coefficient for each of the n rows of Z.

        Each loses its mean, or with weights its part along the roots of the weights.

        A combination of the data's rows by the result does not depend on the columns' offsets. If
        the fit does not centre, `rows` are returned as they are.
        """
        if not self.center:
            return rows
        space = Space.of(rows)
        if self.data.weights is None:
            return rows - space.xp.mean(rows, axis=1, keepdims=True)
        direction = space.put(np.sqrt(self.data.weights / self.data.total_weight)[None, :])
        return rows - linalg.matmul(rows, direction.T) * direction

    def _project(
        self, standardizer: Standardizer, vectors: Array, work: Space, transposed: bool
    ) -> Array:
        """Multiply each standardized row by `vectors.T` in `work`, and give the n x k result.

        `vectors` is k x p. If `transposed`, it is k x n and multiplies the columns, to give p x k.
        The rows are weighted, but not divided by the root of the degrees of freedom.
        """

        def bind(space: Space) -> BlockFunction:
            return partial(project, standardizer, space.put(vectors), None, False, space)

        count = vectors.shape[0]
        return self.mapped(RowMap(bind, count, PRODUCTS, cost=count), work, transposed)

    def _describe(self, sums: ColumnSums) -> ColumnStats:
        """Turn a pass's sums into the columns' means, scales and variances for this fit."""
        return describe(sums, self.space, self.data.stored_eps, self.standardize)

    @cached_property
    def _survey(self) -> Survey:
        return Survey(self.executor, self.data, self.space, self.center, self.standardize)
