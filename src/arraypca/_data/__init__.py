"""Datasets: whatever a caller passes as X, as something that gives raw blocks of its rows."""

from typing import Any

from .._backend.inputs import as_matrix, column_names, is_dask
from .._files.matrix import FileMatrix
from .chunked import DaskDataset
from .dataset import Dataset
from .files import FileDataset
from .sparse import in_memory

__all__ = ["Dataset", "dataset"]


def dataset(X: Any) -> Dataset:
    """The dataset for `X`, or an error that says why it is not a matrix of real numbers."""
    if isinstance(X, FileMatrix):
        return FileDataset(X)
    matrix = as_matrix(X)
    data = DaskDataset(matrix) if is_dask(matrix) else in_memory(matrix)
    if matrix is not X and len(names := column_names(X) or ()) == matrix.shape[1]:
        data.names = names
    return data
