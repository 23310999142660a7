"""Turn what a caller passes into a matrix of real numbers, without copying an array."""

import datetime
import os
import re
from contextlib import nullcontext
from typing import Any

import array_api_compat as compat
import numpy as np

from .devices import device_of, to_numpy_together
from .integers import common_type, with_exact_integers
from .precision import stored_eps, type_name
from .space import Array, HostArray, Space, to_numpy
from .sparse import is_sparse

_NUMERIC_KINDS = ("b", "i", "u", "f")
_PLAIN_TYPE = re.compile(r"(u?int|float)[0-9]+", re.IGNORECASE)
_TIMES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)


def is_dask(X: Any) -> bool:
    """Tell whether `X` is a Dask array."""
    return not isinstance(X, np.ndarray) and compat.is_dask_array(X)


def is_array(values: Any) -> bool:
    """Tell whether `values` is a dense array of some library, and not a list or a table."""
    if isinstance(values, np.ndarray):
        return True
    return not isinstance(values, type) and compat.is_array_api_obj(values)


def on_host(values: Any) -> HostArray:
    """Convert an array of any library, a list, a number or a table's column to a NumPy array.

    A Dask array is computed. The result may be a view.
    """
    if type(values) in (np.ndarray, float):
        return np.asarray(values)
    if is_dask(values):
        values = values.compute()
    return to_numpy(values) if compat.is_array_api_obj(values) else np.asarray(values)


def contents(*values: Any) -> list[Any]:
    """List the cells of each array or number as `bytes`, downloading those on a GPU.

    To compare the lists from two calls shows whether a cell changed between them. Shapes and types
    are not recorded.
    """
    if values and type(values[0]) is not np.ndarray and all(map(is_array, values)):
        values = tuple(to_numpy_together(*values))
    return [(value if type(value) is np.ndarray else on_host(value)).tobytes() for value in values]


def is_plain(X: Any) -> bool:
    """Tell whether `X` is a 2D NumPy array of bools, integers or floats, and of no subclass."""
    return type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind in _NUMERIC_KINDS


def library_of(X: Any) -> str:
    """Give the name of the package that defines the type of `X`, such as "pandas"."""
    return type(X).__module__.partition(".")[0]


def masked_as_nan(X: Any) -> Any:
    """Copy a NumPy masked array into a plain array of floats, with NaN in its masked cells.

    Anything that has no masked cell comes back unchanged.
    """
    return X.astype(Space.of(X).dtype).filled(np.nan) if np.ma.is_masked(X) else X


def as_matrix(X: Any) -> Array:
    """Check that `X` is a two-dimensional matrix of real numbers, and give it as one.

    An array or a sparse matrix stays in its own library, and a tensor loses its gradient. Lists and
    tables become NumPy arrays. Anything else, such as a path, text or a vector, raises a TypeError
    or a ValueError that says how to mend it. NaN and infinity are not looked for.
    """
    if is_plain(X):
        return X
    if isinstance(X, str | os.PathLike):
        raise TypeError(f"X is the path {os.fspath(X)!r}. Pass arraypca.open_matrix(X).")
    if compat.is_torch_array(X):
        if str(X.layout) != "torch.strided":
            raise TypeError(
                f"X is a {X.layout} tensor, but PCA needs dense data. Pass X.to_dense()."
            )
        X = X.detach()
    if is_sparse(X) or is_dask(X):
        if X.dtype.kind == "O":
            raise ValueError("X holds Python objects, but PCA needs numbers. Pass X.astype(float).")
        _real_values(np.empty(0, X.dtype))
    elif compat.is_numpy_array(X) or not compat.is_array_api_obj(X):
        X = _real_values(_unmasked(X)) if column_names(X) is None else _table_values(X)
    elif "complex" in type_name(X):  # `isdtype` does not know CuPy's bfloat16
        raise _complex_error(X.dtype)
    if X.ndim != 2:
        fix = (
            "X.reshape(len(X), -1) to make each sample one row"
            if X.ndim > 2
            else "X.reshape(-1, 1) for a single feature or X.reshape(1, -1) for a single sample"
        )
        raise ValueError(
            f"X has shape {tuple(X.shape)}, but PCA needs a 2D array of samples by features. "
            f"Reshape your data with {fix}."
        )
    return X


def as_rows(X: Any) -> Any:
    """Turn a single vector into a matrix of one row, and give anything else back unchanged.

    A 1D array of numbers gives a 2D array of the same library. Any other sequence of scalars, such
    as a list or a pandas Series, gives a list that holds the one row.
    """
    if isinstance(X, list | tuple):
        return [X] if X and np.isscalar(X[0]) else X
    if len(getattr(X, "shape", ())) != 1:
        return X
    if is_array(X) and X.dtype != object:
        return X[None, :]
    return as_rows(list(X)) if len(X) and np.isscalar(next(iter(X))) else X


def column_names(X: Any) -> list[Any] | None:
    """List the column names of a table of pandas, polars, Arrow or the like.

    Anything else, such as an array or a list, gives None.
    """
    if isinstance(X, np.ndarray) or not hasattr(X, "columns"):
        return None
    return list(X.column_names if hasattr(type(X), "column_names") else X.columns)


def _table_values(table: Any) -> HostArray:
    """Convert a table of pandas, polars, Arrow or the like to a NumPy matrix of real numbers.

    Each column of the table becomes one of the matrix, in a type that holds them all. Raise an
    error that names a column which holds anything but real numbers.

    The columns are converted one by one, unless all have the same integer or float type. A
    library's own conversion of a whole table turns dates into numbers, and rounds long integers.
    """
    names = column_names(table) or []
    if not names or not len(table):
        return np.empty((len(table), len(names)))
    types = set(getattr(table, "dtypes", ()))
    if len(types) == 1 and _PLAIN_TYPE.fullmatch(str(*types)):
        values = np.asarray(table)  # which may be a view
        if values.dtype.kind in _NUMERIC_KINDS:
            return values
    # A name may stand for several of pandas's columns.
    named = table.items() if hasattr(table, "iloc") else ((name, table[name]) for name in names)
    columns = [
        _real_values(_column_values(column), f"Column {name!r} of X") for name, column in named
    ]
    if len(columns) == 1 and columns[0].ndim == 2:
        return columns[0]
    if vector_columns := [
        name for name, column in zip(names, columns, strict=True) if column.ndim != 1
    ]:
        raise ValueError(
            f"Column {vector_columns[0]!r} of X holds vectors. Pass that column on its own."
        )
    return np.array(columns, common_type({column.dtype for column in columns}, columns)).T


def _column_values(column: Any) -> HostArray:
    """Convert one column of a table to a NumPy array, with NaN in place of pandas's `NA`.

    Nothing is checked, so the array may hold text or other Python objects.
    """
    values = np.asarray(column)
    if values.dtype.kind == "O" and hasattr(column, "isna"):
        return np.where(column.isna(), np.nan, values)
    return values


def _unmasked(X: Any) -> HostArray:
    """Convert a NumPy array, nested lists or the like to a NumPy array that has no mask.

    Raise ValueError if a mask hides any cell, or if the rows differ in length. Integers in lists
    are not rounded.
    """
    if isinstance(X, list | tuple) and any(np.ma.isMaskedArray(row) for row in X):
        X = np.ma.array(X)
    if np.ma.isMaskedArray(X) and np.ma.is_masked(X):
        raise ValueError(
            f"X is a masked array whose mask hides {np.ma.count_masked(X)} cell(s), but PCA needs "
            "every cell. Drop those rows with np.ma.compress_rows(X), or fit with missing='impute'."
        )
    try:
        values = np.asarray(X)
    except ValueError as error:
        raise ValueError(
            f"X must have rows of one length; pad or drop the others. NumPy says: {error}"
        ) from None
    return with_exact_integers(values, X) if isinstance(X, list | tuple) else values


def _real_values(values: HostArray, subject: str = "X") -> HostArray:
    """Check that a NumPy array holds real numbers, and give it with a numeric type.

    A numeric array comes back unchanged. Python objects become float64, or a longer type if that
    would round an integer. Text, dates, complex numbers and the like raise an error, whose message
    calls the array `subject`, such as "X" or "Column 'age' of X".
    """
    kind = values.dtype.kind
    if kind in _NUMERIC_KINDS or values.dtype.name == "bfloat16":
        return values
    if kind == "c":
        raise _complex_error(values.dtype, subject)
    requirement = "but PCA needs real numbers. Encode such values as numbers, or drop them."
    if kind != "O":
        what = "text (strings)" if kind in "SUT" else "values"
        raise ValueError(f"{subject} holds {what} of dtype {values.dtype}, {requirement}")
    for cell in values.flat:
        if isinstance(cell, str | bytes):
            raise ValueError(f"{subject} holds text, such as the string {cell!r}, {requirement}")
        if isinstance(cell, complex | np.complexfloating):
            raise _complex_error(type(cell).__name__, subject)
        if subject != "X" and isinstance(cell, list | np.ndarray) and np.ndim(cell):
            raise ValueError(f"{subject} holds vectors. Pass that column on its own.")
        if isinstance(cell, _TIMES):
            raise ValueError(f"{subject} holds dates or times, such as {cell!r}, {requirement}")
    try:
        floats = np.asarray(values, np.float64)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{subject} holds other objects ({error}), {requirement}") from None
    return with_exact_integers(floats, values)


def _complex_error(dtype: Any, subject: str = "X") -> ValueError:
    """Make the error that says that the array called `subject` holds complex `dtype` values."""
    return ValueError(
        f"Complex data not supported: {subject} holds {dtype} values, but PCA needs real numbers. "
        "Pass the real and imaginary parts as separate columns."
    )


def with_nan_replaced(cells: Array, others: Array) -> Array:
    """Copy the array `cells`, with the corresponding entry of `others` in place of each NaN.

    `others` is of the same library, and has the same shape or broadcasts to it. The copy keeps the
    type of `cells`, so integers are simply copied.
    """
    xp = compat.array_namespace(cells)
    has_floats = stored_eps(cells) > 0 or type_name(cells) == "longdouble"
    with nullcontext() if is_dask(cells) else device_of(cells).active():
        if not has_floats:
            return xp.asarray(cells, copy=True)
        return xp.where(xp.isnan(cells), xp.astype(others, cells.dtype, copy=False), cells)
