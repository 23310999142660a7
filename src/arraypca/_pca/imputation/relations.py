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

# A column is large if its deviation is over this many times the median column's.
_LARGE = 3
# The Gaussian has at most this many columns. Beyond that, other large columns lead, and a Gaussian
# is no longer quick.
_MOST_COLUMNS = 40
# The Gaussian must have this many known rows for each of its columns.
_ROWS_PER_COLUMN = 3
# The Gaussian must cut the variance of a guess by this factor, which chance does not do with so
# many rows.
_GAIN = 4


def mended(found: Completed, table: Table, sizes: HostArray) -> Completed:
    """Refill the holes of the large columns that a full Gaussian of them predicts far better.

    `found` is from factors, so it starts with a row for each of the table's. `sizes` has the
    columns' deviations in the units of the result.
    """
    known_rows = table.independent_rows * table.known_shares.mean()
    most_columns = min(_MOST_COLUMNS, int(known_rows / _ROWS_PER_COLUMN))
    largest = np.argsort(-sizes, kind="stable")[:most_columns]
    large = largest[sizes[largest] > _LARGE * np.median(sizes)]
    if len(large) < 2 or not table.absent[:, large].any():
        return found

    large_table = table.of_columns(large)
    gaussian = completed_by_gaussian(large_table.without_empty_rows())
    precision = np.linalg.inv(gaussian.rows.T @ gaussian.rows + LEAST_NOISE * np.eye(len(large)))
    # Each side is the variance of a column's guesses, times the share of its cells that they fill.
    is_related = _GAIN * large_table.missing_shares / precision.diagonal() < found.noise[large]
    if not is_related.any():
        return found

    filled = large_table.values.copy()
    patterned = PatternedRows(large_table.values, large_table.absent, large_table.weights)
    filled[large_table.absent.any(axis=1)], hole_covariance = patterned.completed(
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
    found: Completed, columns: HostArray, filled: HostArray, of_holes: HostArray, table: Table
) -> Completed:
    """Give a copy of `found` in which `columns` have the values `filled`.

    `of_holes` is the covariance of their holes about those values, and replaces their noise.
    """
    mean = found.mean.copy()
    mean[columns] = table.weights @ filled
    noise = found.noise.copy()
    noise[columns] = 0
    rows = np.vstack([found.rows, np.zeros((len(columns), table.width))])
    rows[:, columns] = 0
    rows[: len(filled), columns] = (filled - mean[columns]) * np.sqrt(table.weights)[:, None]
    variances, axes = np.linalg.eigh(of_holes)
    rows[-len(columns) :, columns] = np.sqrt(np.maximum(variances, 0))[:, None] * axes.T
    return Completed(mean, rows, noise)
