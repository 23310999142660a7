"""Find an origin and units in which the sums of a first pass neither cancel nor overflow.

The pass is optimistic. Its own results show whether the data is finite and in range, so ordinary
data is read once, and only hard or bad data is read again.
"""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from .._backend.space import HOST, HostArray, Space
from .._summaries import reductions
from .._summaries.frame import Frame
from .._summaries.moments import Moments, power_of_two
from .container import Container

Result = TypeVar("Result")


def survey(
    rows: Container,
    measure: Callable[[Frame], tuple[Moments, Result]],
    space: Space,
    *,
    center: bool,
    standardize: bool,
) -> tuple[Moments, Result]:
    """The results of `measure` in a frame that suits the rows."""
    ones = np.ones(rows.shape[1])
    moments, result = measure(near_the_mean(rows, ones, space, center))
    if not _in_range(moments, ones > 0, space, standardize):
        low, high = finite_range(rows, space)
        size = np.maximum(-low, high)
        varying = high > low if center else size > 0
        if not _in_range(moments, varying, space, standardize):
            unit = np.where(varying, power_of_two(size, space), 1.0)
            moments, result = measure(near_the_mean(rows, unit, space, center))
    if moments.cancelled:
        moments, result = measure(moments.nearer_frame(space))
    return moments, result


def finite_range(rows: Container, space: Space) -> tuple[HostArray, HostArray]:
    """Each column's least and greatest value, or an error that locates a NaN or an infinity."""
    blocks = rows.blocks(Frame.identity(rows.shape[1]), space, "thin products")
    low, high = map(HOST.put, blocks.fold(reductions.extremes()))
    (spoilt,) = np.nonzero(~np.isfinite(low) | ~np.isfinite(high))
    if spoilt.size:
        raise _not_finite(rows, *rows.first_not_finite(int(spoilt[0])), column=int(spoilt[0]))
    return low, high


def finite_rows(rows: Container, indices: HostArray) -> HostArray:
    """`rows.take(indices)`, or an error that locates a NaN or an infinity among them."""
    values = rows.take(indices)
    if not np.isfinite(values).all():
        row, column = np.argwhere(~np.isfinite(values))[0]
        raise _not_finite(rows, indices[row], values[row, column], int(column))
    return values


def _not_finite(rows: Container, row: int, value: float, column: int) -> ValueError:
    name = "" if rows.names is None else f" ({rows.names[column]!r})"
    return ValueError(
        f"X contains {'NaN' if np.isnan(value) else 'infinity'} at {rows.place(row)}, column "
        f"{column}{name}, but PCA needs finite values. Drop such rows, or fill them in with "
        "sklearn.impute.SimpleImputer."
    )


def near_the_mean(rows: Container, unit: HostArray, space: Space, center: bool) -> Frame:
    return rows.near_mean(unit, space) if center else Frame.shifted(unit, np.zeros_like(unit))


def _in_range(moments: Moments, varying: HostArray, space: Space, standardize: bool) -> bool:
    """Whether the variances that matter leave room for long sums above and small ones below."""
    variances = moments.shifted_squares / moments.count
    limit = 2.0 ** (400 if space.double else 80)
    if not (variances < limit).all():
        return False
    large_enough = variances[varying] > 1 / limit
    return bool(large_enough.all() or (large_enough.any() and not standardize))
