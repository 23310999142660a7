"""Locate a NaN or an infinity. Passes do not look for one: their results show if there is any."""

import numpy as np

from .._backend.space import HOST, HostArray, Space
from .._data import Dataset
from .._kernels import reductions
from .executor import Executor


def finite_range(executor: Executor, data: Dataset, space: Space) -> tuple[HostArray, HostArray]:
    """Each column's least and greatest value, or an error that locates a NaN or an infinity."""
    kernel = reductions.extremes(weighted=data.weights is not None)
    low, high = map(HOST.put, executor.fold(data, kernel, space))
    for column in np.flatnonzero(~np.isfinite(low) | ~np.isfinite(high))[:1].tolist():
        (found,) = executor.fold(data, reductions.first_not_finite(column), space)
        row, value = found if found.size else (0, np.inf)  # finite as stored, but not in `space`
        raise _not_finite(data, int(row), column, value)
    return low, high


def finite_rows(data: Dataset, rows: HostArray) -> HostArray:
    """`data.take(rows)`, or an error that locates a NaN or an infinity among them."""
    values = data.take(rows)
    if not np.isfinite(values).all():
        row, column = np.argwhere(~np.isfinite(values))[0]
        raise _not_finite(data, rows[row], int(column), values[row, column])
    return values


def _not_finite(data: Dataset, row: int, column: int, value: float) -> ValueError:
    name = "" if data.names is None else f" ({data.names[column]!r})"
    return ValueError(
        f"X contains {'NaN' if np.isnan(value) else 'infinity'} at {data.place(row)}, column "
        f"{column}{name}, but PCA needs finite values. Drop such rows, or fill them in with "
        "sklearn.impute.SimpleImputer."
    )
