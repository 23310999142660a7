"""The sparse matrices of SciPy and CuPy."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse

from .cuda import cuda_kernels
from .devices import device_of
from .space import Array, Space

_DENSIFY = Path(__file__).with_name("densify.cu")
_SHORTEST_RUN, _LONGEST_RUN = 64, 256  # terms: if all are alike, their sum is off by 16 to 64 eps
_COST_OF_A_USED_ROW = 8  # rows that are transposed in order in the same time, on a Zen 3


def is_sparse(X: Any) -> bool:
    if isinstance(X, np.ndarray):
        return False
    if issparse(X):
        return True
    # The matrix of an AnnData's view is of a subclass, which anndata's own module defines.
    return any(kind.__module__.startswith("cupyx.scipy.sparse") for kind in type(X).__mro__)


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
    On the host only floats may, since sums of short integers can wrap around.
    """
    if issparse(X) and X.dtype in (np.float32, np.float64):
        return csr_array(X)
    if not is_on_gpu(X):
        return canonical(X)
    with device_of(X.data).active():  # which may not be the current GPU
        return canonical(X) if X.dtype == bool else X.tocsr()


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
    on_host = canonical(X if issparse(X) else X.get())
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


def product_in_runs(X: Any, dense: Array) -> Array:
    """Give `X @ dense` for a CSR matrix. SciPy is given a long float32 row in short runs.

    It adds a row's terms in turn, so that with like terms a long row would lose digits.
    """
    if not issparse(X) or dense.dtype != np.float32:
        return X @ dense
    lengths = np.diff(X.indptr)
    # Rows of the usual length stay whole. The far longer ones are those with the largest products.
    run = min(max(X.nnz // max(len(lengths), 1), _SHORTEST_RUN), _LONGEST_RUN)
    if lengths.max(initial=0) <= 2 * run:
        return X @ dense
    counts = -(-lengths // run)
    first_runs = np.append(0, np.cumsum(counts))
    runs = np.arange(first_runs[-1])
    runs_before = runs - np.repeat(first_runs[:-1], counts)
    starts = np.repeat(X.indptr[:-1], counts) + run * runs_before
    pointers = np.append(starts, X.indptr[-1]).astype(X.indptr.dtype)
    parts = by_rows(X.data, X.indices, pointers, X.shape[1]) @ dense
    adder = by_rows(np.ones(len(runs), dense.dtype), runs, first_runs, len(runs))
    return product_in_runs(adder, parts)


def has_few_entries(X: Any) -> bool:
    """Whether `product_with_used_rows` is quicker than laying all of an operand out by rows."""
    return issparse(X) and _COST_OF_A_USED_ROW * X.nnz < X.shape[1]


def product_with_used_rows(X: Any, dense: Array) -> Array:
    """Do as `product_in_runs` does, with a copy of only the rows of `dense` that it reads."""
    entries = np.arange(X.nnz, dtype=X.indices.dtype)
    return product_in_runs(by_rows(X.data, entries, X.indptr, X.nnz), dense[X.indices])


def _assembled(like: Any, values: Array, indices: Array, pointers: Array) -> Any:
    shape = len(pointers) - 1, like.shape[1]
    if not issparse(like):
        return type(like)((values, indices, pointers), shape=shape)
    return by_rows(values, indices, pointers, shape[1])


def by_rows(values: Array, indices: Array, pointers: Array, width: int) -> Any:
    """Make SciPy's matrix of these arrays. For more than a product, they must be canonical."""
    shape = len(pointers) - 1, width
    matrix = csr_array(shape, dtype=values.dtype)  # its constructor would copy parts of arrays
    matrix.data, matrix.indices, matrix.indptr = values, indices, pointers
    matrix.has_canonical_format = True
    return matrix
