"""Whether the columns' means are small enough to be taken off after a product."""

import numpy as np

from .columns import ColumnStats
from .standardizer import or_one, or_zero

_LARGEST_MEAN_LEFT_IN = 8  # deviations of its column, which cost each term three bits


def has_small_mean(columns: ColumnStats) -> bool:
    """Whether the values are in range, and each column's mean is within a few deviations."""
    standardizer = columns.standardizer
    if standardizer.unit is not None:
        return False
    sizes = np.abs(or_zero(standardizer.shift) * or_one(standardizer.gain))
    return bool((sizes <= _LARGEST_MEAN_LEFT_IN * np.sqrt(columns.variances)).all())
