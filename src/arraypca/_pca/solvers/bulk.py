"""Estimate the variances that an iteration did not find. The limits for outliers need them."""

import math

import numpy as np

from ..._backend.space import HostArray

# The modelled values stay above their mean over this. It only has to keep them positive, and be
# too small a part of their sum to matter.
_MEAN_OVER_BOTTOM = 1000


def trusted_count(count: int, width: int) -> int:
    """Count the leading values of a subspace iteration that are near true eigenvalues.

    The iteration has `width` vectors, whose first `count` have converged. Those are trusted, and so
    are half of the others.
    """
    return (count + width + 1) // 2


def values_after(
    known: HostArray, count: int, rank: int, trace: float, squares: float
) -> HostArray:
    """Estimate all the eigenvalues after the first `count` of a matrix with this rank and trace.

    `known` holds at least `count` leading eigenvalues. `squares` is the sum of the squares of the
    unknown ones. The result is `known[count:]`, and then modelled values up to the `rank`-th.
    """
    unknown = _falling(rank - len(known), known[-1], trace - known.sum(), squares)
    return np.concatenate([known[count:], unknown])


def _falling(length: int, top: float, total: float, squares: float) -> HostArray:
    """Model `length` unknown eigenvalues, in descending order, from about `top` downward.

    Their sum is `total`, and the sum of their squares is about `squares`. They are all equal if no
    falling curve fits those, and all zero if `total` is not positive.

    They lie on the curve `bottom + span * (1 - x) ** power`, for x from 0 to 1. Its mean is
    `span * power / (power + 1)` below its top, and its variance is the square of that over
    `2 * power + 1`. So the sum and the sum of squares give its two unknowns. If its bottom would be
    near zero or below, that is held there and its top is the unknown.
    """
    if length <= 0 or not total > 0:
        return np.zeros(max(length, 0))
    mean = total / length
    drop = top - mean
    variance = squares / length - mean**2
    if not (drop > 0 and variance > 0):
        return np.full(length, mean)
    power = max((drop**2 / variance - 1) / 2, 1 / 2)  # any less, and the curve would hug its top
    bottom = mean - drop / power
    if bottom < mean / _MEAN_OVER_BOTTOM:
        bottom = mean / _MEAN_OVER_BOTTOM
        spread = variance / (mean - bottom) ** 2  # which is `power**2 / (2 * power + 1)`
        power = spread + math.sqrt(spread**2 + spread)
    curve = (1 - (np.arange(length) + 0.5) / length) ** min(power, length)
    return bottom + (mean - bottom) * curve / curve.mean()
