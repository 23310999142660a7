"""The sparse matrices of SciPy and CuPy."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse

from . import cuda_kernels
from .devices import device_of
from .space import Array, Space

_DENSIFY = Path(__file__).with_name("densify.cu")


def is_sparse(X: Any) -> bool:
    if isinstance(X, np.ndarray):
        return False
    return issparse(X) or type(X).__module__.startswith("cupyx.scipy.sparse")


def as_dense(X: Any) -> Array:
    if is_on_gpu(X):
        return dense_part(X.tocsr(), slice(None), slice(0, X.shape[1]))
    return X.toarray() if is_sparse(X) else X


def is_on_gpu(X: Any) -> bool:
    """Whether `X` is one of CuPy's sparse matrices."""
    return is_sparse(X) and not issparse(X)


def dense_part(X: Any, rows: slice | Array, columns: slice) -> Array:
    """Make some rows and adjacent columns of CuPy's CSR matrix dense, with no sort and no wait."""
    space = Space.of(X.data)
    with space.device.active():  # which may not be the device that computes
        starts, stops = X.indptr[:-1][rows], X.indptr[1:][rows]
        height, width = len(starts), columns.stop - columns.start
        block = space.zeros(height, width)
        if not (block.size and X.data.size):
            return block
        kernel = cuda_kernels.from_file(
            _DENSIFY,
            Stored=cuda_kernels.c_type(X.dtype),
            Index=cuda_kernels.c_type(X.indices.dtype),
            Dense=cuda_kernels.c_type(block.dtype),
        )
        entries = (part.ravel() for part in (X.data, X.indices, starts, stops))  # each contiguous
        cuda_kernels.launch(
            kernel, cuda_kernels.WARP * height, *entries, height, columns.start, width, block
        )
        return block


def in_rows(X: Any) -> Any:
    """`X` as a CSR matrix that is ready to be made dense.

    On a GPU its entries may stay unsorted and repeated, unless they are bools, which do not add up.
    """
    return X.tocsr() if is_on_gpu(X) and X.dtype != bool else canonical(X)


def canonical(X: Any) -> Any:
    """`X` by rows and without repeated entries. It is copied only if it has to be."""
    X = csr_array(X) if issparse(X) else X.tocsr()
    with device_of(X.data).active():
        if not X.has_canonical_format:
            X = X.copy()
            X.sum_duplicates()
    return X


def moved(X: Any, space: Space) -> Any:
    """A result of `in_rows`, on the host or on the current GPU, as `space` is."""
    if space.holds(X.data):
        return X
    on_host = X if issparse(X) else canonical(X.get())
    if space.is_numpy:
        return on_host
    from cupyx.scipy.sparse import csr_matrix

    return csr_matrix(on_host.astype(Space.of(X.data).host_dtype, copy=False))


def side_by_side(parts: Sequence[Any]) -> Any:
    if issparse(parts[0]):
        from scipy.sparse import hstack
    else:
        from cupyx.scipy.sparse import hstack
    return hstack(parts)


def with_values(X: Any, values: Array) -> Any:
    """A canonical matrix with the same cells as `X`, and other values in them."""
    return _assembled(X, values, X.indices, X.indptr)


def row_range(X: Any, rows: slice) -> Any:
    """`X[rows]` of a canonical matrix, which on the host shares its arrays."""
    if not issparse(X):
        part = X[rows]
        part.has_canonical_format = True  # or CuPy would sort it again
        return part
    pointers = X.indptr[rows.start : rows.stop + 1]
    entries = slice(pointers[0], pointers[-1])
    return _assembled(X, X.data[entries], X.indices[entries], pointers - pointers[0])


def _assembled(like: Any, values: Array, indices: Array, pointers: Array) -> Any:
    shape = len(pointers) - 1, like.shape[1]
    if not issparse(like):
        return type(like)((values, indices, pointers), shape=shape)
    return by_rows(values, indices, pointers, shape[1])


def by_rows(values: Array, indices: Array, pointers: Array, width: int) -> Any:
    """SciPy's matrix of these arrays, which must be canonical."""
    shape = len(pointers) - 1, width
    matrix = csr_array(shape, dtype=values.dtype)  # its constructor would copy parts of arrays
    matrix.data, matrix.indices, matrix.indptr = values, indices, pointers
    matrix.has_canonical_format = True
    return matrix
