"""Estimate the variances that an iteration did not find. The limits for outliers need them."""

import math

import numpy as np

from .._backend.space import HostArray


def trusted(count: int, width: int) -> int:
    """Say how many of a block's values are near eigenvalues, once its first `count` are."""
    return (count + width + 1) // 2


def after(known: HostArray, count: int, rank: int, trace: float, squares: float) -> HostArray:
    """Estimate the eigenvalues after the first `count` of a matrix with this rank and trace.

    The leading ones are `known`, and the others have this sum of `squares`.
    """
    unknown = _falling(rank - len(known), known[-1], trace - known.sum(), squares)
    return np.concatenate([known[count:], unknown])


def _falling(length: int, top: float, total: float, squares: float) -> HostArray:
    """Give `length` values that fall from about `top`, with this sum and about these squares.

    They lie on the curve `top - span * (1 - (1 - x) ** power)`, for x from 0 to 1. Its mean is
    `span * power / (power + 1)` below the top, and its variance is the square of that over
    `2 * power + 1`. So the sum and the sum of squares give its two unknowns.
    """
    if length <= 0 or not total > 0:
        return np.zeros(max(length, 0))
    mean = total / length
    drop, variance = top - mean, squares / length - mean**2
    if not (drop > 0 and variance > 0):
        return np.full(length, mean)
    # The bounds keep the curve from hugging its top, and its fall from being under one step long.
    power = min(max((drop**2 / variance - 1) / 2, 1 / 2), length)
    places = (np.arange(length) + 0.5) / length
    values = top - drop * (power + 1) / power * (1 - (1 - places) ** power)
    values = np.maximum(values, mean / math.sqrt(length))
    return values * (total / values.sum())
