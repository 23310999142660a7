"""PCA of a table with missing cells.

EM fits a model to the known cells, in standard units, so that it is the same in any units. The
model gives the covariance that the complete table is expected to have: that of the rows with each
hole at its mean, plus that of the holes about those means. Only then are the columns put back in
their own units, and the covariance decomposed.
"""

import math
from dataclasses import replace

import numpy as np

from ..._backend.space import HOST, HostArray, Space
from ..._engine.datasets import Dataset
from ..._engine.executors.executor import Executor
from ..._engine.executors.finite import not_finite
from ..._engine.kernels import reductions
from ..._engine.statistics.columns import ColumnSums, describe
from ..._engine.statistics.counts import effective_rows
from ..._engine.statistics.standardizer import or_one, or_zero
from ..solvers.spectrum import Request, Spectrum
from .completed import decomposed
from .method import complete
from .refusals import check_known_cells, check_variances
from .table import standardized


def without_empty_rows(data: Dataset) -> Dataset:
    """Give the dataset without the rows in which every cell is missing.

    Only rows that lack their first cell need a look. It raises if fewer than two rows remain.
    """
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
    """Tell whether any row has a NaN, by one pass over the data."""
    kernel = reductions.extremes(weighted=data.weights is not None)
    return bool(np.isnan(HOST.put(executor.fold(data, kernel, space)[0])).any())


def imputed(data: Dataset, request: Request, center: bool, standardize: bool) -> Spectrum:
    """Find the components of a table with missing cells, from its expected covariance.

    The table must be dense and in memory, and a few float64 copies of it are held. It raises if the
    known cells are too few to impute the others from.
    """
    values = np.array(HOST.put(data.X), order="C")
    _refuse_infinities(values, data)
    weights = np.ones(len(values)) if data.weights is None else data.weights
    if not weights.all():
        values = values[weights > 0]
        weights = weights[weights > 0]
    absent = np.isnan(values)
    check_known_cells(absent, data.column)

    count = data.total_weight
    table, units = standardized(values, absent, weights, effective_rows(count, data.weight_squares))
    varying = units.deviations > 0
    sizes = np.where(standardize, 1, units.deviations * or_one(units.origin.unit))[varying]
    completed = complete(table, request, sizes)
    check_variances(completed.variances, np.flatnonzero(varying), data.column)
    completed = completed.among(varying).scaled(units.deviations)
    origin = units.origin.shifted(completed.mean, HOST)
    if not center:
        completed = completed.about_zero(or_zero(units.origin.shift))
        origin = replace(origin, shift=None, remainder=None)

    width = data.shape[1]
    n_rows = max(data.n_rows, int(count))  # as the repeats of a row may differ in its holes
    squares = count * completed.variances
    sums = ColumnSums(origin, count, data.weight_squares, n_rows, np.zeros(width), squares)
    columns = describe(sums, data.home, data.stored_eps, standardize)
    gain = or_one(columns.standardizer.gain) * math.sqrt(count / columns.dof)
    return decomposed(completed.scaled(gain), columns, request)


def _refuse_infinities(values: HostArray, data: Dataset) -> None:
    """Raise an error that names the first infinite cell, ignoring rows whose weight is zero."""
    infinite = np.isinf(values)
    if data.weights is not None:
        infinite[data.weights == 0] = False
    if infinite.any():
        row, column = np.argwhere(infinite)[0]
        raise not_finite(data.cell(row, column), np.inf)
