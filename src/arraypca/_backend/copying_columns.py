"""Copy some columns of a matrix, in the way that is quickest for its library and its layout."""

from typing import Any

import numpy as np
from scipy.sparse import issparse, vstack

from . import sparse
from .cpu import threads
from .devices import device_of
from .inputs import is_dask
from .space import HostArray

# On a Zen 3, SciPy took 2.7 ns to keep or drop a stored cell, and NumPy 1.8 ns to copy a dense one.
# A core does about 300 floating-point operations in 2 ns, in the units of `threads`.
_FLOPS_FOR_A_CELL = 300


def take_columns(X: Any, columns: HostArray) -> Any:
    """Give `X[:, columns]` as a copy in the same library, for a dense or a sparse matrix.

    `columns` is a NumPy vector of ascending indices, from 0 to below the width, which is not
    checked. A Dask array's copy is lazy. A SciPy matrix gives CSC if it is CSC, and otherwise CSR.
    """
    if is_dask(X):
        return X[:, columns]
    if isinstance(X, np.ndarray):
        return _take_from_dense_rows(X, columns) if X.flags.c_contiguous else X[:, columns]
    if issparse(X):
        return X[:, columns] if X.format == "csc" else _take_from_sparse_rows(X.tocsr(), columns)
    device = device_of(X.data if sparse.is_sparse(X) else X)
    with device.active():  # another GPU may be the current one
        return X[:, device.from_numpy(columns)]


def _take_from_dense_rows(X: HostArray, columns: HostArray) -> HostArray:
    """Copy `X[:, columns]` of a C-ordered matrix row by row, on several threads if that pays.

    `columns` has valid indices, which are not checked. NumPy's indexing would go column by column,
    which takes three times as long.
    """
    taken = np.empty((len(X), len(columns)), X.dtype)

    def take_from_rows(rows: slice) -> None:
        np.take(X[rows], columns, axis=1, out=taken[rows], mode="clip")  # "raise" needs a buffer

    threads.on_slices(take_from_rows, len(X), _FLOPS_FOR_A_CELL * taken.size)
    return taken


def _take_from_sparse_rows(X: Any, columns: HostArray) -> Any:
    """Copy `X[:, columns]` of SciPy's CSR matrix into a new one, for a vector of indices.

    The rows are divided among threads if that pays. SciPy itself uses only one.
    """

    def take_from_rows(rows: slice) -> Any:
        # `row_range` marks the rows as sorted and free of repeats, which they need not be. Indexing
        # by an array neither relies on that mark nor passes it on.
        return sparse.row_range(X, rows)[:, columns]

    parts = threads.on_slices(take_from_rows, X.shape[0], _FLOPS_FOR_A_CELL * X.nnz)
    return parts[0] if len(parts) == 1 else vstack(parts, format="csr")
