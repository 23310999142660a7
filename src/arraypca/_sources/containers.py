"""The container for whatever a caller passes as X."""

from typing import Any

from .._backend.inputs import as_matrix, column_names, is_dask
from .._backend.sparse import is_sparse
from .._files.matrix import FileMatrix
from .container import Container
from .distributed import DaskContainer
from .files import FileContainer
from .sparse import SparseContainer


def contain(X: Any, device: Any = None) -> Container:
    """`device` is where Dask's workers compute."""
    if isinstance(X, FileMatrix):
        return FileContainer(X)
    table, X = X, as_matrix(X)
    if is_dask(X):
        return DaskContainer(X, device)
    rows = SparseContainer(X) if is_sparse(X) else Container(X)
    names = column_names(table)
    rows.names = names if names and len(names) == X.shape[1] else None
    return rows
