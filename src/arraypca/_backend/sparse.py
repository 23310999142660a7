"""Convert, slice and multiply the sparse matrices of SciPy and CuPy.

A canonical matrix is a CSR matrix whose rows have sorted indices, and no repeated entries.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse

from .cuda import cuda_kernels
from .devices import device_of
from .space import Array, Space

_DENSIFY = Path(__file__).with_name("densify.cu")
# The limits on the number of a row's terms that `product_in_runs` adds in one go. If all are alike,
# the sum of this many is off by 16 to 64 eps.
_SHORTEST_RUN = 64
_LONGEST_RUN = 256
# On a Zen 3, gathering one row of an operand takes as long as transposing this many in order.
_COST_OF_A_USED_ROW = 8


def is_sparse(X: Any) -> bool:
    """Tell whether `X` is a sparse matrix of SciPy or CuPy."""
    if isinstance(X, np.ndarray):
        return False
    if issparse(X):
        return True
    # The matrix of an AnnData's view is of a subclass, which anndata's own module defines.
    return any(kind.__module__.startswith("cupyx.scipy.sparse") for kind in type(X).__mro__)


def as_dense(X: Any) -> Array:
    """Make a sparse matrix of SciPy or CuPy dense. Give anything else back unchanged.

    SciPy's gives a NumPy array of the same type. CuPy's gives a CuPy array on the same GPU, which
    is float32 if the matrix is, and otherwise float64. torch's sparse tensors are not converted.
    """
    if is_on_gpu(X):
        return dense_part(X.tocsr(), slice(None), slice(0, X.shape[1]))
    return X.toarray() if is_sparse(X) else X


def is_on_gpu(X: Any) -> bool:
    """Tell whether `X` is one of CuPy's sparse matrices. A dense GPU array gives False."""
    return is_sparse(X) and not issparse(X)


def dense_part(X: Any, rows: slice | Array, columns: slice) -> Array:
    """Give `X[rows, columns]` of CuPy's CSR matrix as a new dense array on its GPU.

    `rows` is a slice or a CuPy vector of indices. `columns` must have a start and a stop, and no
    step. The result is float32 if `X` is, and otherwise float64. Repeated entries are added up.
    This neither sorts the entries nor waits for the GPU.
    """
    space = Space.of(X.data)
    with space.device.active():  # another device may be the one that computes
        starts, stops = X.indptr[:-1][rows], X.indptr[1:][rows]
        height = len(starts)
        width = columns.stop - columns.start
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


def as_csr(X: Any) -> Any:
    """Convert a sparse matrix of SciPy or CuPy to CSR format, in the same library.

    The result may share the arrays of `X`, and may have unsorted indices and repeated entries. In
    two cases they are sorted and summed, as a dense copy could otherwise be wrong:

    - A SciPy matrix of any type but float32 and float64, since short integers can wrap around.
    - A CuPy matrix of bools, since repeats of True must stay 1.
    """
    if issparse(X) and X.dtype in (np.float32, np.float64):
        return csr_array(X)
    if not is_on_gpu(X):
        return canonical(X)
    with device_of(X.data).active():  # another GPU may be the current one
        return canonical(X) if X.dtype == bool else X.tocsr()


def canonical(X: Any) -> Any:
    """Give a sparse matrix as CSR of the same library, with sorted indices and no repeats.

    Repeated entries are summed. `X` is never changed, and is copied only if need be.
    """
    X = csr_array(X) if issparse(X) else X.tocsr()
    with device_of(X.data).active():
        if not X.has_canonical_format:
            X = X.copy()
            X.sum_duplicates()
    return X


def moved(X: Any, space: Space) -> Any:
    """Give a CSR matrix as SciPy's if `space` is NumPy's, and as CuPy's if it is CuPy's.

    A matrix that is on the device of `space` already comes back unchanged. Any other is copied,
    with its indices sorted and its repeated entries summed. A copy for CuPy goes to the current
    GPU, as float32 if `X` is, and otherwise as float64. The precision of `space` plays no part.
    """
    if space.holds(X.data):
        return X
    on_host = canonical(X if issparse(X) else X.get())
    if space.is_numpy:
        return on_host
    from cupyx.scipy.sparse import csr_matrix

    return csr_matrix(on_host.astype(Space.of(X.data).host_dtype, copy=False))


def side_by_side(parts: Sequence[Any]) -> Any:
    """Join sparse matrices of one height from left to right, all SciPy's or all CuPy's."""
    if issparse(parts[0]):
        from scipy.sparse import hstack
    else:
        from cupyx.scipy.sparse import hstack
    return hstack(parts)


def with_values(X: Any, values: Array) -> Any:
    """Make a CSR matrix like `X`, but with the vector `values` in place of `X.data`.

    `X` must have sorted indices and no repeated entries. The result shares its indices.
    """
    return _csr_like(X, values, X.indices, X.indptr)


def row_range(X: Any, rows: slice) -> Any:
    """Give `X[rows]` of a CSR matrix of SciPy or CuPy, as a CSR matrix of the same library.

    `X` must have sorted indices and no repeated entries, as the result is marked as having them
    unchecked. `rows` has a start and a stop, and no step. SciPy's result shares the entries of `X`.
    """
    if not issparse(X):
        part = X[rows]
        part.has_canonical_format = True  # or CuPy would sort it again
        return part
    pointers = X.indptr[rows.start : rows.stop + 1]
    entries = slice(pointers[0], pointers[-1])
    return _csr_like(X, X.data[entries], X.indices[entries], pointers - pointers[0])


def product_in_runs(X: Any, dense: Array) -> Array:
    """Give the dense matrix `X @ dense` for a CSR matrix, accurately however long its rows are.

    SciPy adds a row's terms in turn, so in float32 a long row of like terms would lose digits. Such
    rows are therefore cut into runs of 64 to 256 entries, whose products are then added up. CuPy's
    matrices, and a `dense` that is not float32, get the plain product.
    """
    if not issparse(X) or dense.dtype != np.float32:
        return X @ dense
    lengths = np.diff(X.indptr)
    # Rows of the usual length stay whole. The far longer ones are those with the largest products.
    run_length = min(max(X.nnz // max(len(lengths), 1), _SHORTEST_RUN), _LONGEST_RUN)
    if lengths.max(initial=0) <= 2 * run_length:
        return X @ dense
    # Make each run a row of its own. `adder` then has a 1 for each run of each original row.
    run_counts = -(-lengths // run_length)
    first_runs = np.append(0, np.cumsum(run_counts))
    runs = np.arange(first_runs[-1])
    runs_before = runs - np.repeat(first_runs[:-1], run_counts)  # within the same row
    starts = np.repeat(X.indptr[:-1], run_counts) + run_length * runs_before
    pointers = np.append(starts, X.indptr[-1]).astype(X.indptr.dtype)
    run_products = csr_from_arrays(X.data, X.indices, pointers, X.shape[1]) @ dense
    adder = csr_from_arrays(np.ones(len(runs), dense.dtype), runs, first_runs, len(runs))
    return product_in_runs(adder, run_products)


def has_few_entries(X: Any) -> bool:
    """Tell whether `X` is a SciPy matrix with fewer entries in all than an eighth of its width.

    `product_with_used_rows` is then quicker than to copy all of a dense operand into C order.
    """
    return issparse(X) and _COST_OF_A_USED_ROW * X.nnz < X.shape[1]


def product_with_used_rows(X: Any, dense: Array) -> Array:
    """Give `X @ dense` for SciPy's CSR matrix, copying only the rows of `dense` that it needs.

    One row is copied for each entry of `X`. Long float32 sums are taken in parts, to stay accurate.
    """
    entries = np.arange(X.nnz, dtype=X.indices.dtype)
    return product_in_runs(csr_from_arrays(X.data, entries, X.indptr, X.nnz), dense[X.indices])


def _csr_like(like: Any, values: Array, indices: Array, pointers: Array) -> Any:
    """Make a CSR matrix with the library and the width of the sparse matrix `like`.

    `values`, `indices` and `pointers` become its `data`, `indices` and `indptr`. The indices are
    taken to be sorted, with no repeats.
    """
    shape = len(pointers) - 1, like.shape[1]
    if not issparse(like):
        return type(like)((values, indices, pointers), shape=shape)
    return csr_from_arrays(values, indices, pointers, shape[1])


def csr_from_arrays(values: Array, indices: Array, pointers: Array, width: int) -> Any:
    """Make a SciPy CSR matrix of `width` columns from its three arrays, without copying them.

    `values`, `indices` and `pointers` become its `data`, `indices` and `indptr`. It is marked, with
    no check, as having sorted indices and no repeated entries. If that is untrue, use it only for
    products.
    """
    shape = len(pointers) - 1, width
    matrix = csr_array(shape, dtype=values.dtype)  # its constructor would copy parts of arrays
    matrix.data, matrix.indices, matrix.indptr = values, indices, pointers
    matrix.has_canonical_format = True
    return matrix
