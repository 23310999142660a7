"""PCA of a table with missing cells, which are called holes.

`PCA.fit` first drops the rows that have no cell, by `without_empty_rows`. If `has_holes` still
finds a NaN, `imputed` takes these steps in place of a solver:

1. `refusals` checks that enough cells are known.
2. `table` brings each column to standard units, in which its known cells have a mean of zero and a
   variance of one. So EM fits the same model in any units.
3. `method` picks that model of the holes, a full Gaussian or a factor model, and EM fits it. A
   factor model fits columns with few known cells apart (`thin`). Then `relations` may refill the
   holes of columns that are large in the result's units. Only that choice depends on the units.
4. The model gives the covariance that the complete table is expected to have: that of the rows with
   each hole at its guess, plus that of the holes about their guesses. A guess is a hole's mean
   under the model, given the known cells of its row.
5. Only then are the columns put back in their own units, and `completed` finds the components.
"""

import math
from dataclasses import replace

import numpy as np

from ..._backend.space import HOST, HostArray, Space
from ..._engine.datasets import Dataset
from ..._engine.executors.executor import Executor
from ..._engine.executors.finite import not_finite
from ..._engine.kernels import reductions
from ..._engine.statistics.columns import ColumnStats, ColumnSums, describe
from ..._engine.statistics.counts import effective_rows
from ..._engine.statistics.standardizer import Standardizer, or_one, or_zero
from ..._promise import warn
from ..solvers.spectrum import Request, Spectrum
from .completed import Completed, decomposed
from .method import complete
from .refusals import check_known_cells, check_variances
from .table import Units, standardized

# A fraction of the variance that is missed by less than this gets no warning. That is far above
# rounding, and is the last digit that the warning prints.
_SHORTFALL_IGNORED = 1e-4


def without_empty_rows(data: Dataset) -> Dataset:
    """Give the dataset without the rows in which every cell is NaN, or itself if there are none.

    `data` must be dense and in memory. If there are rows to drop, it raises ValueError when a cell
    is infinite, or when fewer than two rows remain.
    """
    # Only rows that lack their first cell need a look.
    with data.device.active():
        (suspects,) = np.nonzero(np.isnan(HOST.put(data.X[:, 0])))
    empty = suspects[np.isnan(data.take(suspects)).all(axis=1)] if len(suspects) else suspects
    if not len(empty):
        return data
    # This comes first, while the rows have the numbers that the caller knows.
    _refuse_infinities(HOST.put(data.X), data)
    rest = data.only_rows(np.delete(np.arange(data.shape[0]), empty))
    if rest.n_rows < 2:
        raise ValueError(
            f"Only {rest.n_rows} of the {data.n_rows} rows of X have a known cell, but a variance "
            "needs at least 2. Check how the table was read."
        )
    return rest


def has_holes(executor: Executor, data: Dataset, space: Space) -> bool:
    """Tell whether any cell is NaN, by one pass that `executor` makes over the data in `space`."""
    kernel = reductions.extremes(weighted=data.weights is not None)
    return bool(np.isnan(HOST.put(executor.fold(data, kernel, space)[0])).any())


def imputed(data: Dataset, request: Request, center: bool, standardize: bool) -> Spectrum:
    """Find the components of a table with NaNs, from the covariance that it would have if complete.

    `center` and `standardize` are PCA's options. The result has the variances in working units,
    their components, and the completed columns' statistics.

    The table must be dense and in memory, and a few float64 copies of it are held. Rows of no
    weight are ignored. It raises ValueError if a cell is infinite, or if the known cells are too
    few to impute the others from. It gives an AccuracyWarning if EM does not converge, or if the
    components fall short of a requested fraction of the variance.
    """
    values = np.array(HOST.put(data.X), order="C")
    _refuse_infinities(values, data)
    weights = np.ones(len(values)) if data.weights is None else data.weights
    if not weights.all():
        values = values[weights > 0]
        weights = weights[weights > 0]
    absent = np.isnan(values)
    check_known_cells(absent, data.column)

    sample_size = effective_rows(data.total_weight, data.weight_squares)
    table, units = standardized(values, absent, weights, sample_size)
    varying = units.deviations > 0
    # A standardizer has None for a skipped step. `or_one` and `or_zero` read that as 1 or 0.
    input_deviations = units.deviations * or_one(units.origin.unit)
    result_deviations = np.where(standardize, 1, input_deviations)[varying]
    completed = complete(table, request, result_deviations)
    check_variances(completed.variances, np.flatnonzero(varying), data.column)

    completed, columns = _in_working_units(completed, units, data, center, standardize)
    spectrum = decomposed(completed, columns, request)
    _warn_if_short(spectrum, request)
    return spectrum


def _in_working_units(
    standard: Completed, units: Units, data: Dataset, center: bool, standardize: bool
) -> tuple[Completed, ColumnStats]:
    """Convert a completed table's covariance to working units, and give its columns' statistics.

    `standard` is in standard units and lacks the constant columns, which the result has again.
    `units` says how `data` was brought to those. `center` and `standardize` are PCA's options. The
    result's covariance is divided by the degrees of freedom, and not by the total weight.
    """
    # The units of `units.origin` are the input's, over a power of two.
    completed = standard.widened(units.deviations > 0).scaled(units.deviations)
    centring = units.origin.shifted(completed.mean, HOST)
    if not center:
        completed = completed.about_zero(or_zero(units.origin.shift))
        centring = replace(centring, shift=None, remainder=None)
    columns = _column_stats(data, centring, completed.variances, standardize)

    gain = or_one(columns.standardizer.gain) * math.sqrt(data.total_weight / columns.dof)
    return completed.scaled(gain), columns


def _warn_if_short(spectrum: Spectrum, request: Request) -> None:
    """Give an AccuracyWarning if a fraction of the variance was requested and is not reached.

    The holes' variance about their guesses lies along every column. A table with fewer rows than
    columns has too few components to hold all of it.
    """
    if isinstance(request.rank, int):
        return
    explained = float(spectrum.variances.sum())
    total = spectrum.columns.total
    if explained < (request.rank - _SHORTFALL_IGNORED) * total:
        warn(
            f"n_components={request.rank} is out of reach: the {len(spectrum.variances):,} "
            f"components that missing='impute' finds explain {explained / total:.4f} of the "
            "variance. The rest is the uncertainty of the holes. Ask for a smaller fraction, or "
            "for a number of components."
        )


def _column_stats(
    data: Dataset, centring: Standardizer, mean_squares: HostArray, standardize: bool
) -> ColumnStats:
    """Give the columns' statistics, as a pass over `data` would if it had no holes.

    `centring` subtracts the completed columns' means, or has no shift if the fit does not centre.
    `mean_squares` has each completed column's weighted mean square, as read through `centring`.
    `standardize` is PCA's option.
    """
    count = data.total_weight
    # A row of weight 3 stands for three rows, whose holes may have different values. So each of
    # them can add to the rank.
    n_rows = max(data.n_rows, int(count))
    offset = np.zeros(data.shape[1])
    sums = ColumnSums(centring, count, data.weight_squares, n_rows, offset, count * mean_squares)
    return describe(sums, data.home, data.stored_eps, standardize)


def _refuse_infinities(values: HostArray, data: Dataset) -> None:
    """Raise an error that names the first infinite cell, ignoring rows whose weight is zero.

    `values` has all the cells of `data`, on the host. `data` gives the weights and the cell's name.
    """
    infinite = np.isinf(values)
    if data.weights is not None:
        infinite[data.weights == 0] = False
    if infinite.any():
        row, column = np.argwhere(infinite)[0]
        raise not_finite(data.cell(row, column), np.inf)
