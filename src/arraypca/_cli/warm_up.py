"""Small calls that reach every compiled loop, with every signature that it can be given.

numba compiles a loop for the types of its arguments, and for the layout of each array. Sizes and
values make no difference, except where they choose the loop.
"""

from collections.abc import Callable
from itertools import product

import numpy as np
from scipy.sparse import csr_array

from .._backend.cpu import extras
from .._backend.space import HOST_SINGLE
from .._engine.kernels import sparse_loops
from .._pca.products import int16_loops
from .._pca.products.int16_steps import NARROWEST, Shift
from .._search.compressor import Compressor
from .._search.index import Index

_ROWS = 2**12  # the fewest whose string ids are looked up by a compiled loop
_SPARSE_WIDTH = 2**14  # enough for a product of 32 columns to take the loop for wide rows
_SPARSE_INDEX_TYPES = ("int32", "int64")
_SPARSE_VALUE_TYPES = (
    *("float32", "float64", "bool"),
    *("int8", "int16", "int32", "int64"),
    *("uint8", "uint16", "uint32", "uint64"),
)


def steps() -> dict[str, Callable[[], None]]:
    """Give the functions that `arraypca compile` calls to make numba compile every loop.

    Each is under a title to print, such as "PCA of sparse rows". The 16-bit loops are included only
    if this processor would use them.
    """
    needed = {"Index and Compressor": _add_and_search, "PCA of sparse rows": _multiply_sparse}
    if extras.has_quick_int16(HOST_SINGLE):
        needed["PCA in 16-bit integers"] = _multiply_rounded
    return needed


def _add_and_search() -> None:
    """Make numba compile the loops of `Index` and `Compressor`, by using a small random index."""
    rows = np.random.default_rng(0).standard_normal((_ROWS, 16), np.float32)
    ids = [str(row) for row in range(len(rows))]
    index = Index(Compressor(n_bytes=8).fit(rows))
    index.add(rows, ids)
    index.search(rows[0], 1)
    index.search(rows[0], 1, allowed=ids)


def _multiply_sparse() -> None:
    """Make numba compile the sparse loops, by running them on tiny matrices.

    A sparse matrix is read as it is stored, so they are run for each type of index and of value.
    """
    for index_type, value_type in product(_SPARSE_INDEX_TYPES, _SPARSE_VALUE_TYPES):
        X = csr_array(np.eye(2, _SPARSE_WIDTH, dtype=value_type))
        X.indices = X.indices.astype(index_type)
        X.indptr = X.indptr.astype(index_type)
        height, width = X.shape
        sparse_loops.stored_counts(X)
        sparse_loops.stored_moments(X, np.zeros(width))
        sparse_loops.sweep(X, None, np.zeros((width, 2, sparse_loops.SWEPT_AT_ONCE)))
        for precision in ("float32", "float64") if value_type == "float32" else ("float64",):
            sparse_loops.sparse_product(X, np.zeros((width, 1), precision), transposed=False)
            for count in (1, 32):
                thin = np.zeros((height, count), precision)
                sparse_loops.sparse_product(X, thin, transposed=True)


def _multiply_rounded() -> None:
    """Make numba compile the loops that multiply rows as 16-bit integers, on a small matrix.

    They are run for each order in memory that numba tells apart: C, Fortran and strided.
    """
    square = np.ones((NARROWEST, NARROWEST), np.float32)
    for rows in (square, square.T, square[::2]):
        shift = Shift(np.ones(len(rows), np.float32), np.zeros(NARROWEST, np.float32))
        int16_loops.RoundedScatter(NARROWEST).add(rows, 0, shift)
