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
    slopes: HostArray
    noise: float


def thin_columns(table: Table) -> HostArray:
    """Mark the columns that have far fewer known cells than most, in a boolean mask."""
    counts = len(table.absent) - np.count_nonzero(table.absent, axis=0)
    return counts < _THIN_SHARE * np.median(counts)


def regressed(
    table: Table, column: int, scores: HostArray, usual_slopes: HostArray, noise: float
) -> ColumnFit:
    """Regress a column's known cells on `scores`, which are centred and have unit variance.

    The slopes have a Gaussian prior, whose deviations are the `usual_slopes` of the other columns.
    `noise` is the column's residual variance in the last round.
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
