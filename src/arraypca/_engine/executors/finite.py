"""Locate a NaN or an infinity. Passes do not look for one: their results show if there is any."""

import numpy as np

from ..._backend.space import HOST, HostArray, Space
from ..._io.refusal import MissingCell
from ..datasets import Dataset
from ..kernels import reductions
from .executor import Executor


def finite_range(executor: Executor, data: Dataset, space: Space) -> tuple[HostArray, HostArray]:
    """Give each column's least value and its greatest, as two vectors, from a pass in `space`.

    The vectors are NumPy's, in the input's units, and leave out rows of zero weight. A NaN or an
    infinity in any row, even one of zero weight, raises a ValueError that names its row and column.
    `space` should be able to hold the stored values: one that overflows in it is reported as an
    infinity at row 0 of its column.
    """
    kernel = reductions.extremes(weighted=data.weights is not None)
    low, high = map(HOST.put, executor.fold(data, kernel, space))
    bad_columns = np.flatnonzero(~np.isfinite(low) | ~np.isfinite(high))
    if bad_columns.size:
        column = int(bad_columns[0])
        (found,) = executor.fold(data, reductions.first_not_finite(column), space)
        # If no cell is found, the column is finite as it is stored, but overflows in `space`.
        row, value = found if found.size else (0, np.inf)
        raise not_finite(data.cell(int(row), column), value)
    return low, high


def finite_rows(data: Dataset, rows: HostArray) -> HostArray:
    """Give the rows of `data` with these ascending numbers, as a dense NumPy matrix of floats.

    If one of their cells is NaN or infinite, raise a ValueError that names its row and column.
    """
    values = data.take(rows)
    if not np.isfinite(values).all():
        row, column = np.argwhere(~np.isfinite(values))[0]
        raise not_finite(data.cell(rows[row], int(column)), values[row, column])
    return values


def not_finite(place: str, value: float) -> ValueError:
    """Make, but do not raise, the error for a cell of X whose `value` is NaN or infinite.

    `place` names the cell, as in "row 7, column 2". A NaN gives a `MissingCell`, whose message
    suggests imputing.
    """
    if np.isnan(value):
        return MissingCell(f"X contains NaN at {place}, but PCA needs finite values.")
    return ValueError(
        f"X contains infinity at {place}, but PCA needs finite values. "
        "Correct it, or drop that row."
    )
