"""Fit a thin column of a factor model, by a regression of its known cells on the rows' factors.

A column is thin if it has far fewer known cells than most.

EM would take hundreds of rounds over such a column, as nearly all that it learns from is its own
guesses. Anything that shrinks those guesses would add up over as many rounds.
"""

from typing import NamedTuple

import numpy as np

from ..._backend.space import HostArray
from .table import Table

# A column is thin if it has under this share of the median column's known cells. Over any other
# column, EM takes at most four times the rounds that the median one needs.
_THIN_SHARE = 1 / 4


class ColumnFit(NamedTuple):
    """A column's regression on the factors: its mean, its slopes and its residual variance."""

    mean: float
    """The column's expected value where every score is zero, which is its mean over all rows."""
    slopes: HostArray
    """The column's slope on each factor's score."""
    noise: float
    """The variance of the residuals, corrected for the degrees of freedom that the slopes took."""


def thin_columns(table: Table) -> HostArray:
    """Give a mask of the columns that have under a quarter of the median column's known cells."""
    counts = len(table.absent) - np.count_nonzero(table.absent, axis=0)
    return counts < _THIN_SHARE * np.median(counts)


def regressed(
    table: Table, column: int, scores: HostArray, usual_slopes: HostArray, noise: float
) -> ColumnFit:
    """Fit a ridge regression of the known cells in the table's column number `column` on `scores`.

    `scores` has a row for each of the table's and a column for each factor, centred and of unit
    variance. Slope j has a Gaussian prior about zero, whose standard deviation `usual_slopes[j]` is
    the typical size of the other columns' slopes. `noise` is this column's residual variance from
    the last round of EM, and weighs that prior against the cells.

    It gives the intercept, which is the column's mean over all rows, the slope on each factor, and
    the new residual variance, all in standard units.
    """
    known = ~table.absent[:, column]
    weights = table.weights[known] / table.known_shares[column]
    count = 1 / (weights @ weights)
    values = table.values[known, column]
    centre = weights @ scores[known]
    design = (scores[known] - centre) * usual_slopes

    products = (design.T * weights) @ design
    inverse = np.linalg.inv(products + noise / count * np.eye(len(products)))
    coefficients = inverse @ (weights * values @ design)
    residual = weights @ np.square(values - design @ coefficients)
    degrees_of_freedom = max(count - np.sum(inverse * products), 1)
    slopes = coefficients * usual_slopes
    return ColumnFit(float(-centre @ slopes), slopes, float(residual * count / degrees_of_freedom))
