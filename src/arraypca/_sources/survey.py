"""Find an origin and units in which the sums of a first pass neither cancel nor overflow.

The pass is optimistic. Its own results show whether the data is finite and in range, so ordinary
data is read once, and only hard or bad data is read again.
"""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import numpy as np

from .._backend.space import HOST, Array, HostArray, Space
from .._summaries import reductions
from .._summaries.frame import Frame
from .._summaries.moments import Moments, power_of_two
from .blocks import Blocks

Result = TypeVar("Result")

_SAMPLED_ROWS = 256


def survey(
    X: Array,
    measure: Callable[[Frame], tuple[Moments, Result]],
    space: Space,
    *,
    center: bool,
    standardize: bool,
) -> tuple[Moments, Result]:
    """The results of `measure` in a frame that suits `X`."""
    ones = np.ones(X.shape[1])
    moments, result = measure(_near_the_mean(X, ones, space, center))
    if not _in_range(moments, ones > 0, space, standardize):
        low, high = finite_range(X, space)
        size = np.maximum(-low, high)
        varying = high > low if center else size > 0
        if not _in_range(moments, varying, space, standardize):
            unit = np.where(varying, power_of_two(size, space), 1.0)
            moments, result = measure(_near_the_mean(X, unit, space, center))
    if moments.cancelled:
        moments, result = measure(Frame.shifted(moments.frame.unit, moments.rounded_mean(space)))
    return moments, result


def finite_range(X: Array, space: Space) -> tuple[HostArray, HostArray]:
    """Each column's least and greatest value, or an error that locates a NaN or an infinity."""
    extremes = Blocks(X, Frame.identity(X.shape[1]), space).fold(
        partial(reductions.extremes, work=space), partial(reductions.merge_extremes, work=space)
    )
    low, high = map(HOST.put, extremes)
    (spoilt,) = np.nonzero(~np.isfinite(low) | ~np.isfinite(high))
    if spoilt.size:
        column = int(spoilt[0])
        values = HOST.put(space.put(X[:, column]))
        row = int(np.isfinite(values).argmin())
        what = "NaN" if np.isnan(values[row]) else "infinity"
        raise ValueError(
            f"X contains {what} at row {row}, column {column}, but PCA needs finite values. "
            "Drop such rows, or fill them in with sklearn.impute.SimpleImputer."
        )
    return low, high


def _near_the_mean(X: Array, unit: HostArray, space: Space, center: bool) -> Frame:
    """Shift by the mean of evenly spaced rows, which for a constant column is exact."""
    if not center:
        return Frame.shifted(unit, np.zeros_like(unit))
    sample = space.put(X[:: max(X.shape[0] // _SAMPLED_ROWS, 16), :]) / space.put(unit)
    first = sample[0, :]
    return Frame.shifted(unit, HOST.put(first + space.xp.mean(sample - first, axis=0)))


def _in_range(moments: Moments, varying: HostArray, space: Space, standardize: bool) -> bool:
    """Whether the variances that matter leave room for long sums above and small ones below."""
    variances = moments.shifted_squares / moments.count
    limit = 2.0 ** (400 if space.double else 80)
    if not (variances < limit).all():
        return False
    large_enough = variances[varying] > 1 / limit
    return bool(large_enough.all() or (large_enough.any() and not standardize))
