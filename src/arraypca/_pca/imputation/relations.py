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

_LARGE = 3  # times the median column's deviation
_MOST_COLUMNS = 40  # beyond which other large columns lead, and a Gaussian is no longer quick
_ROWS_PER_COLUMN = 3
_GAIN = 4  # in the variance of a guess, which chance does not give with so many rows


def mended(found: Completed, table: Table, sizes: HostArray) -> Completed:
    """Fill again, by a full Gaussian of the large columns, those that it predicts far better.

    `found` is from factors, so it starts with a row for each of the table's. `sizes` has the
    columns' deviations in the units of the result.
    """
    known_rows = table.independent_rows * table.known_shares.mean()
    most = min(_MOST_COLUMNS, int(known_rows / _ROWS_PER_COLUMN))
    largest = np.argsort(-sizes, kind="stable")[:most]
    large = largest[sizes[largest] > _LARGE * np.median(sizes)]
    if len(large) < 2 or not table.absent[:, large].any():
        return found

    part = table.of_columns(large)
    gaussian = completed_by_gaussian(part.without_empty_rows())
    precision = np.linalg.inv(gaussian.rows.T @ gaussian.rows + LEAST_NOISE * np.eye(len(large)))
    # Each side is the variance of a column's guesses, times the share of its cells that they fill.
    is_related = _GAIN * part.missing_shares / precision.diagonal() < found.noise[large]
    if not is_related.any():
        return found

    filled = part.values.copy()
    patterned = PatternedRows(part.values, part.absent, part.weights)
    filled[part.absent.any(axis=1)], of_holes = patterned.completed(gaussian.mean, precision)
    return _replaced(
        found, large[is_related], filled[:, is_related], of_holes[is_related][:, is_related], table
    )


def _replaced(
    found: Completed, columns: HostArray, filled: HostArray, of_holes: HostArray, table: Table
) -> Completed:
    """Give some columns other values, and another covariance of their holes about those."""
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
