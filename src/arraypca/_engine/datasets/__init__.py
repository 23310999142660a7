"""Wrap whatever a caller passes as X in a dataset, which gives raw blocks of its rows.

`completion` goes the other way: it gives imputed values back in the caller's kind of table.
"""

from typing import Any

from ..._backend.inputs import as_matrix, is_dask, is_plain
from ..._io.matrix import FileMatrix
from .containers import unwrapped
from .dask_dataset import DaskDataset
from .dataset import Dataset
from .file_dataset import FileDataset
from .sparse_dataset import in_memory

__all__ = ["Dataset", "dataset"]


def dataset(X: Any) -> Dataset:
    """Wrap `X` in the dataset for its kind, or raise an error if it is not a matrix of reals.

    `X` may be a dense or a sparse array, a list, a table, an AnnData, a Dask array or a
    `FileMatrix`. Arrays and files are not copied. Nor is a CSR matrix, unless its entries have to
    be sorted or their repeats summed. The dataset keeps any names of the columns.
    """
    inner, names = (X, None) if is_plain(X) or isinstance(X, FileMatrix) else unwrapped(X)
    if isinstance(inner, FileMatrix):
        data: Dataset = FileDataset(inner)
    else:
        matrix = as_matrix(inner)
        data = DaskDataset(matrix) if is_dask(matrix) else in_memory(matrix)
    if names is not None and len(names) == data.shape[1]:
        data.names = names
    return data
