"""Mend a factor model's guesses for large columns that nearly determine each other.

A total and its parts are such columns, as are two that nearly repeat. Factors give each a noise of
its own, so a hole in one adds that much variance across their relation. In large units, that would
be a leading component. Among ordinary columns it is lost in the noise, so those are not searched.
"""

import numpy as np

from ..._backend.space import HostArray
from ..._engine.statistics.holes import LEAST_NOISE
from .completed import Completed
from .full_covariance import completed_by_gaussian
from .patterns import PatternedRows
from .table import Table

# A column is large if its standard deviation is over this many times the median column's.
_LARGE = 3
# The Gaussian has at most this many columns, the largest. With more it would no longer be quick,
# and a relation among the smaller ones would hardly make a leading component beside these.
_MOST_COLUMNS = 40
# The columns must average this many times as many known cells as the Gaussian has columns.
_ROWS_PER_LARGE_COLUMN = 3
# The Gaussian's guesses replace the factor model's only if their error has this many times less
# variance, which chance does not bring about with so many rows.
_LEAST_IMPROVEMENT = 4


def mended(found: Completed, table: Table, result_deviations: HostArray) -> Completed:
    """Refill the holes of large columns, where a full Gaussian of those predicts them far better.

    `found` is the factor model's result for `table`, in standard units. Its `root` must start with
    the table's filled rows, each centred and times the square root of its weight.
    `result_deviations` has each column's standard deviation in the units that will be decomposed,
    and a column is large if that is over three times the median. The Gaussian takes only the
    largest of those: at most 40, and at most a third of a column's average of known cells.

    It gives a copy of `found`, in which a column is refilled if its errors then have under a
    quarter of the variance. If none is, or fewer than two are large, it gives `found` itself. The
    Gaussian is fitted by an EM of its own, which warns if it does not converge.
    """
    known_rows = table.independent_rows * table.known_shares.mean()
    most_columns = min(_MOST_COLUMNS, int(known_rows / _ROWS_PER_LARGE_COLUMN))
    largest = np.argsort(-result_deviations, kind="stable")[:most_columns]
    large = largest[result_deviations[largest] > _LARGE * np.median(result_deviations)]
    if len(large) < 2 or not table.absent[:, large].any():
        return found

    large_table = table.of_columns(large)
    gaussian = completed_by_gaussian(large_table.without_empty_rows())
    precision = np.linalg.inv(gaussian.root.T @ gaussian.root + LEAST_NOISE * np.eye(len(large)))
    # Each side is the variance of a column's holes about their guesses, times the share of its
    # cells that are holes. The Gaussian's is given all its other columns, and `found.unshared`
    # includes the share already.
    is_related = (
        _LEAST_IMPROVEMENT * large_table.missing_shares / precision.diagonal()
        < found.unshared[large]
    )
    if not is_related.any():
        return found

    filled = large_table.values.copy()
    patterned = PatternedRows(large_table.values, large_table.absent, large_table.weights)
    filled[large_table.absent.any(axis=1)], hole_covariance = patterned.filled(
        gaussian.mean, precision
    )
    return _replaced(
        found,
        large[is_related],
        filled[:, is_related],
        hole_covariance[is_related][:, is_related],
        table,
    )


def _replaced(
    found: Completed,
    columns: HostArray,
    filled: HostArray,
    hole_covariance: HostArray,
    table: Table,
) -> Completed:
    """Give a copy of the mean and covariance `found`, with new values for some columns of `table`.

    `columns` has their indices, and `filled` their completed cells in standard units, with a row
    for each of the table's. `hole_covariance`, which is square in those columns, is the weighted
    sum over the rows of the covariance of the holes about those cells. It replaces all that the
    holes of those columns added before.

    `found.root` must start with the table's filled rows, each centred and times the square root of
    its weight.
    """
    mean = found.mean.copy()
    mean[columns] = table.weights @ filled
    unshared = found.unshared.copy()
    unshared[columns] = 0
    root = np.vstack([found.root, np.zeros((len(columns), table.width))])
    root[:, columns] = 0
    root[: len(filled), columns] = (filled - mean[columns]) * np.sqrt(table.weights)[:, None]
    variances, axes = np.linalg.eigh(hole_covariance)
    root[-len(columns) :, columns] = np.sqrt(np.maximum(variances, 0))[:, None] * axes.T
    return Completed(mean, root, unshared)
