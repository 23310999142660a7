"""Rows that are seen once: summing a batch up, and offering the summary to a solver.

A stream cannot be read again if its answer turns out too coarse, so it takes the safe route at
once: float64 products for rows of fewer bits, and merged QR factors for float64 rows.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, TypeAlias

import numpy as np

from ..._backend import linalg
from ..._backend.precision import DOUBLE_EPS
from ..._backend.space import HOST, Array, HostArray, Space
from ..._engine.datasets import Dataset
from ..._engine.executors.executor import Executor
from ..._engine.executors.finite import finite_range
from ..._engine.kernels.standardize import standardize
from ..._engine.statistics.columns import ColumnStats, describe
from ..._engine.statistics.standardizer import or_one, or_zero, unless_all
from ..._engine.statistics.summary import Summary, unit_for
from .centred import Factor, Scatter
from .rounding import Rounding
from .rungs import Pass, plain_rung
from .survey import Measure, Survey, measure_factor, measure_scatter, measure_sums

_SUMMARY_DRIFT = 16 * DOUBLE_EPS  # twice the least drift of one pass, to allow for the merges

Form: TypeAlias = Literal["scatter", "factor", "short", "rows"]
"""The matrix that a summary holds. "scatter" is the p x p sums of products. The others are a matrix
R whose `R.T @ R` is those sums: "factor" is a p x p triangle, "short" has at most as many rows as
the batch, and "rows" is the centred batch itself. That last saves a QR factorisation, where merging
the summary into a triangle will take one anyway."""


def summarise(executor: Executor, data: Dataset, space: Space, center: bool, form: Form) -> Summary:
    """Reduce one batch to a `Summary`: its columns' ranges and means, and a matrix in `form`.

    | `form` | The matrix, for n rows of p columns |
    |---|---|
    | "scatter" | The p x p sums of products of the centred rows |
    | "factor" | A triangle R, for which `R.T @ R` is those sums |
    | "short" | Such an R of at most n rows, on the host, while a stream has few rows |
    | "rows" | The centred rows themselves |

    The rows are centred only if `center`. The work is in float64 on the device of `space`. With
    CuPy the matrix stays on the GPU, unless it is "short". Otherwise it is on the host. "short" and
    "rows" read the batch as one block. A value that is not finite raises an error.
    """
    low, high = finite_range(executor, data.in_dense_blocks(), space)
    unit = unit_for(low, high, HOST)
    work = space.float64
    measure: Measure[Any] = partial(measure_factor if form == "factor" else measure_sums, work)
    if form == "scatter":
        measure = partial(measure_scatter, plain_rung(data, work))
    survey = Survey(executor, data, work, center, standardize=False)
    first = Pass(executor, data, survey.origin(unless_all(1, unit)))
    sums, measured = survey.repeat_if_cancelled(measure, *measure(first))
    if form == "scatter":
        matrix = _about_the_mean(measured.matrix, sums.offset * math.sqrt(sums.count), work)
    elif form == "factor":
        matrix = measured
    else:
        (rows,) = data.blocks(0, data.shape[0], data.shape[0], transposed=False)
        centred = standardize(rows, sums.standardizer.shifted(sums.offset, HOST), work)
        matrix = np.linalg.qr(HOST.put(centred), mode="r") if form == "short" else centred
    stays = form != "short" and work.has_kernels
    shift = np.full_like(unit, or_zero(sums.standardizer.shift))
    mean = shift, or_zero(sums.standardizer.remainder) + sums.offset
    return Summary(
        sums.count,
        sums.weight_squares,
        sums.n_rows,
        low,
        high,
        unit,
        *mean,
        matrix if stays else HOST.put(matrix),
        form != "scatter",
    )


def _about_the_mean(scatter: Array, offset: HostArray, work: Space) -> Array:
    """Move sums of products to the mean, by giving `scatter - outer(offset, offset)`.

    `offset` is the mean less the products' origin, times the root of the rows' total weight.
    `scatter` is in the space `work`, and may be overwritten.
    """
    if work.is_gpu:  # where this takes one launch, and no second matrix
        return linalg.downdate_and_scale(scatter, offset, np.ones(()))
    return linalg.downdate(scatter, offset)


@dataclass(frozen=True)
class CentredSummary:
    """A stream's summary, offering the covariance and the factor as a `CentredMatrix` does."""

    summary: Summary
    columns: ColumnStats
    column_variances: HostArray
    """The columns' variances in the input's units, with no correction for degrees of freedom."""

    @staticmethod
    def of(
        summary: Summary, home: Space, stored_eps: float, center: bool, standardize: bool
    ) -> "CentredSummary":
        """Prepare a stream's summary for the solvers, in units that suit results in `home`.

        `stored_eps` is the machine epsilon of the type in which the rows were stored. `center` and
        `standardize` are the fit's options.
        """
        constant = (summary.low == summary.high) & center
        summary = summary.in_units(np.where(constant, 1, unit_for(summary.low, summary.high, home)))
        sums = summary.column_sums(center)
        variances = sums.squares / sums.count * summary.unit * summary.unit
        return CentredSummary(summary, describe(sums, home, stored_eps, standardize), variances)

    def covariance(self) -> Scatter:
        """Scale a copy of the summary's scatter into the covariance, in working units.

        If the summary holds a factor, the scatter is first multiplied out from that.
        """
        matrix = linalg.scale(self.summary.scatter.copy(), self._gain)
        variances = self.columns.variances
        offset = np.zeros_like(variances)
        return Scatter(self.columns, matrix, variances, offset, Rounding(_SUMMARY_DRIFT))

    def factor(self, work: Space) -> Factor:
        """Scale a copy of the summary's factor into R, such that `R.T @ R` is the covariance.

        The summary must hold a factor. `work` is ignored, as R stays where that factor is.
        """
        gain = self.summary.space.put(np.full(len(self.summary.unit), self._gain))
        return Factor(self.columns, self.summary.matrix * gain)

    @property
    def _gain(self) -> HostArray:
        """The factor on each column that turns sums of products into the covariance."""
        return or_one(self.columns.standardizer.gain) / math.sqrt(self.columns.dof)
