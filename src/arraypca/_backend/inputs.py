"""Turn what a caller passes into a matrix of real numbers, without copying an array."""

import os
from typing import Any

import array_api_compat as compat
import numpy as np

from .space import Array, HostArray, to_numpy
from .sparse import is_sparse

_NUMERIC_KINDS = ("b", "i", "u", "f")


def is_dask(X: Any) -> bool:
    return compat.is_dask_array(X)


def on_host(values: Any) -> HostArray:
    """A NumPy array from an array of any library, lazy or not, or from a column of a table."""
    if is_dask(values):
        values = values.compute()
    return to_numpy(values) if compat.is_array_api_obj(values) else np.asarray(values)


def as_matrix(X: Any) -> Array:
    """`X` as a two-dimensional real matrix of its own library, or else of NumPy."""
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
        X = _real_values(_frame_values(X) if hasattr(X, "iloc") else _unmasked(X))
    elif compat.array_namespace(X).isdtype(X.dtype, "complex floating"):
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


def _frame_values(frame: Any) -> HostArray:
    """The cells of a pandas object. `asarray` would box bool and nullable columns one by one."""
    if frame.ndim != 2 or frame.empty:
        return np.asarray(frame)
    types = [getattr(dtype, "numpy_dtype", dtype) for dtype in frame.dtypes]
    if all(isinstance(dtype, np.dtype) and dtype.kind in _NUMERIC_KINDS for dtype in types):
        if types == list(frame.dtypes):
            return frame.to_numpy(np.result_type(*set(types)))
        all_floats = all(dtype.kind == "f" for dtype in types)
        common = np.result_type(*set(types)) if all_floats else np.float64
        return frame.to_numpy(common, na_value=np.nan)
    columns = [
        _real_values(column.to_numpy(), f"Column {name!r} of X") for name, column in frame.items()
    ]
    return np.stack(columns).T


def _unmasked(X: Any) -> HostArray:
    """`X` as a plain NumPy array, unless a mask hides some of its cells."""
    if isinstance(X, list | tuple) and any(np.ma.isMaskedArray(row) for row in X):
        X = np.ma.array(X)
    if np.ma.isMaskedArray(X) and np.ma.is_masked(X):
        raise ValueError(
            f"X is a masked array whose mask hides {np.ma.count_masked(X)} cell(s), but PCA needs "
            "every cell. Drop those rows with np.ma.compress_rows(X), or impute the cells."
        )
    try:
        return np.asarray(X)
    except ValueError as error:
        raise ValueError(
            f"X must have rows of one length; pad or drop the others. NumPy says: {error}"
        ) from None


def _real_values(values: HostArray, subject: str = "X") -> HostArray:
    kind = values.dtype.kind
    if kind in _NUMERIC_KINDS or values.dtype.name == "bfloat16":
        return values
    if kind == "c":
        raise _complex_error(values.dtype)
    requirement = "but PCA needs real numbers. Encode such values as numbers, or drop them."
    if kind != "O":
        what = "text (strings)" if kind in "SUT" else "values"
        raise ValueError(f"{subject} holds {what} of dtype {values.dtype}, {requirement}")
    for cell in values.flat:
        if isinstance(cell, str | bytes):
            raise ValueError(f"{subject} holds text, such as the string {cell!r}, {requirement}")
        if isinstance(cell, complex | np.complexfloating):
            raise _complex_error(type(cell).__name__)
    try:
        return values.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{subject} holds other objects ({error}), {requirement}") from None


def _complex_error(dtype: Any) -> ValueError:
    return ValueError(
        f"Complex data not supported: X holds {dtype} values, but PCA needs real numbers. "
        "Pass the real and imaginary parts as separate columns."
    )
