"""Decide whether the columns' means are small enough to be subtracted after a product."""

import numpy as np

from .columns import ColumnStats
from .standardizer import or_one, or_zero

# In standard deviations of the column. A mean of 8 = 2**3 costs each term of a product three bits.
_LARGEST_MEAN_LEFT_IN = 8


def has_small_mean(columns: ColumnStats) -> bool:
    """Tell whether every column's mean is within a few standard deviations of zero.

    The answer is also False if the values are so large or small that they need a unit.
    """
    standardizer = columns.standardizer
    if standardizer.unit is not None:
        return False
    sizes = np.abs(or_zero(standardizer.shift) * or_one(standardizer.gain))
    return bool((sizes <= _LARGEST_MEAN_LEFT_IN * np.sqrt(columns.variances)).all())
