"""BLAS and LAPACK shortcuts for NumPy arrays, behind `linalg` and `factorisations`."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg import lapack

from ..precision import DOUBLE_EPS
from ..space import HostArray, Space
from .blas import WORTH_THREADS, matmul, routine

# Adding a float32 scatter to the float64 total costs as much as multiplying some 200 rows.
_ROWS_BETWEEN_FLUSHES = 16_384
# Below this many rows, a single call that finds every eigenvector is quicker than separate steps.
_SMALLEST_WORTH_STEPS = 96
# The eigenvalues in a call of `stein`. Smaller groups would save less than their calls cost.
_GROUP = 16
# A fraction of the largest eigenvalue. Across such a gap, vectors overlap by about 1e-9 at most.
_WIDE_GAP = 1e-7
# The largest overlap that is mended. A step of Newton's method leaves its square, which is 1e-16.
_MOST_OVERLAP = 1e-8


class SyrkTotal:
    """A running sum of `block.T @ block` for NumPy blocks, by `syrk` in one triangle.

    Blocks are added up in their own precision until 16,384 rows are reached, and then in float64.
    """

    def __init__(self, space: Space, width: int, alone: bool) -> None:
        """Start an empty sum.

        If `alone`, as the only worker, large blocks get the BLAS's threads.
        """
        self._name = "dsyrk" if space.double else "ssyrk"
        self._alone = alone
        self._one = space.ones(1)
        self._partial = space.zeros(width, width)
        self._partial_rows = 0
        self._flushed: HostArray | None = None  # a worker's rows are often too few to need it

    def add(self, block: HostArray) -> None:
        if self._partial_rows >= _ROWS_BETWEEN_FLUSHES:
            self._flush()
        by_column = block.flags.f_contiguous
        height, width = block.shape
        block = np.asarray(block, self._one.dtype, order="F" if by_column else "C")
        transpose, stride = (b"T", height) if by_column else (b"N", width)
        syrk = routine(self._name, self._alone and height * width**2 >= WORTH_THREADS)
        # Fortran's lower triangle is the upper one of a C-ordered array.
        one = self._one
        syrk(b"L", transpose, width, height, one, block, stride, one, self._partial, width)
        self._partial_rows += height

    def value(self) -> HostArray:
        """Give the whole symmetric sum in float64. Call this once, after the last block."""
        if self._flushed is None:
            return mirror_upper(self._partial).astype(np.float64, copy=False)
        self._flushed += self._partial
        return mirror_upper(self._flushed)

    def _flush(self) -> None:
        """Move the partial sum into the float64 one."""
        if self._flushed is None:
            self._flushed = self._partial.astype(np.float64)
        else:
            self._flushed += self._partial
        self._partial[...] = 0
        self._partial_rows = 0


def mirror_upper(matrix: HostArray) -> HostArray:
    """Copy the upper triangle into the lower, which must be zero, and return the same matrix.

    It works in strips that stay in cache.
    """
    for start in range(0, len(matrix), 64):
        strip = slice(start, start + 64)
        corner = matrix[strip, strip]
        np.copyto(corner, corner.T, where=corner == 0)
        matrix[strip, :start] = matrix[:start, strip].T
    return matrix


def orthonormal_rows(rows: HostArray, completed: bool = False) -> HostArray:
    """Make rows orthonormal in a new float64 matrix, by Householder QR.

    This uses `geqrt`, whose recursive panels suit a few long rows. If `completed`, more rows
    follow, which make a basis of the whole space.
    """
    count, length = rows.shape
    packed = np.array(rows, np.float64, order="C")
    Q = np.eye(length if completed else count, length)
    panel = min(count, 64)
    reflectors, scratch = np.empty((2, panel * len(Q)))
    factors = packed, length, reflectors, panel
    _call("dgeqrt", count**2 * length, length, count, panel, *factors, scratch)
    sizes = length, len(Q), count, panel
    _call("dgemqrt", count * Q.size, b"L", b"N", *sizes, *factors, Q, length, scratch)
    return Q


def eigenpairs(
    matrix: HostArray, wanted: Callable[[HostArray], int]
) -> tuple[HostArray, HostArray]:
    """Give every eigenvalue of a symmetric matrix, descending, and leading eigenvectors as rows.

    `wanted` is called with the eigenvalues, and says how many eigenvectors to give. The matrix is
    reduced to tridiagonal form, so that a few eigenvectors cost less than all of them.
    """
    size = len(matrix)
    packed = np.array(matrix, np.float64, order="C")
    if size < _SMALLEST_WORTH_STEPS:
        values = np.empty(size)
        _call("dsyevd", 0, b"V", b"L", size, packed, size, values, *_workspace(size))
        return values[::-1], packed[::-1][: wanted(values[::-1])]
    flops = 2 * size**3
    scratch = np.empty(64 * (size + 65))
    diagonal, off_diagonal, tau = np.empty(size), np.empty(size - 1), np.empty(size - 1)
    _call(
        "dsytrd", flops, b"L", size, packed, size, diagonal, off_diagonal, tau, scratch, 32 * size
    )
    values = _checked(lapack.dsterf(diagonal, off_diagonal))[0][::-1]
    count = wanted(values)
    ascending = (
        _inverse_iteration(diagonal, off_diagonal, values[:count][::-1])
        if count <= size // 3
        else None
    )
    if ascending is None:
        ascending = _divide_and_conquer(diagonal, off_diagonal)[-count:]
    vectors = np.array(ascending[::-1], order="C")
    shape = size, len(vectors)
    _call(
        "dormtr",
        flops,
        b"L",
        b"L",
        b"N",
        *shape,
        packed,
        size,
        tau,
        vectors,
        size,
        scratch,
        scratch.size,
    )
    return values, vectors


def _inverse_iteration(
    diagonal: HostArray, beside: HostArray, values: HostArray
) -> HostArray | None:
    """Find the eigenvectors of a tridiagonal matrix for these ascending eigenvalues, as rows.

    `beside` is the matrix's off-diagonal. Give None if the vectors are not accurate, as inside a
    tight cluster or for a matrix that is all but zero.
    """
    size = len(diagonal)
    one_block = np.ones(size, np.int32), np.full(size, size, np.int32)
    groups = [lapack.dstein(diagonal, beside, group, *one_block) for group in _groups(values)]
    if any(status != 0 for _, status in groups):
        return None
    vectors = np.concatenate([columns.T for columns, _ in groups])
    if len(groups) > 1:
        # The overlaps are about eps over a gap, so one step of Newton's method removes them.
        is_worth_threads = 4 * len(values) ** 2 * size >= WORTH_THREADS
        multiply = np.matmul if is_worth_threads else matmul
        overlaps = multiply(vectors, vectors.T) - np.eye(len(values))
        if not np.abs(overlaps).max() < _MOST_OVERLAP:
            return None
        vectors -= multiply(overlaps / 2, vectors)
    residuals = vectors * (diagonal - values[:, None])
    residuals[:, 1:] += vectors[:, :-1] * beside
    residuals[:, :-1] += vectors[:, 1:] * beside
    is_accurate = np.abs(residuals).max() < 64 * DOUBLE_EPS * values[-1]
    return vectors if is_accurate else None


def _groups(values: HostArray) -> list[HostArray]:
    """Cut ascending eigenvalues into short groups, at gaps that keep their vectors orthogonal.

    `stein` makes the vectors of each group orthogonal one by one, which is slow for a long group.
    """
    cuts = np.flatnonzero(np.diff(values) > _WIDE_GAP * values[-1]) + 1
    return np.split(values, cuts[_GROUP - 1 :: _GROUP])


def _divide_and_conquer(diagonal: HostArray, beside: HostArray) -> HostArray:
    """Find all eigenvectors of a tridiagonal matrix by `stedc`, as rows in ascending order."""
    size = len(diagonal)
    vectors = np.empty((size, size))
    workspace = _workspace(size, copies=1)
    _call(
        "dstedc", 2 * size**3, b"I", size, diagonal.copy(), beside.copy(), vectors, size, *workspace
    )
    return vectors


def _workspace(size: int, copies: int = 2) -> tuple[Any, ...]:
    """Allocate LAPACK's float and integer workspaces for divide and conquer, each with its size.

    The first has room for `copies` copies of a square matrix of `size` rows.
    """
    scratch = np.empty(1 + 6 * size + copies * size**2)
    indices = np.empty(3 + 5 * size, int)
    return scratch, scratch.size, indices, indices.size


def is_positive_definite(matrix: HostArray) -> bool:
    """Tell whether a symmetric float64 matrix has a Cholesky factor. It is overwritten."""
    size = len(matrix)
    status = np.zeros(1, int)
    routine("dpotrf", size**3 / 3 >= WORTH_THREADS)(b"L", size, matrix, size, status)
    return bool(status[0] == 0)


def right_svd(matrix: HostArray) -> tuple[HostArray, HostArray]:
    """Give the descending singular values of a matrix, and its right singular vectors as rows.

    This runs `gesdd` on the matrix or on its transpose, whichever is tall.
    """
    short, long = sorted(matrix.shape)
    is_wide = matrix.shape[0] < matrix.shape[1]
    # Fortran sees the transpose of this wide C-ordered copy, which is tall.
    packed = np.array(matrix if is_wide else matrix.T, np.float64, order="C")
    values = np.empty(short)
    square = np.empty((short, short))
    scratch = np.empty(short * (5 * short + 135) + 64 * long)
    indices = np.empty(8 * short, int)
    # The long vectors overwrite the matrix, and the short ones fill `square`.
    vectors = packed, long, square, short
    _call(
        "dgesdd",
        4 * short**2 * long,
        b"O",
        long,
        short,
        packed,
        long,
        values,
        *vectors,
        scratch,
        scratch.size,
        indices,
    )
    return values, packed if is_wide else square.T


def jacobi_svd(matrix: HostArray) -> tuple[HostArray, HostArray]:
    """Give the singular values and the right vectors, as rows, by Jacobi's method (`gejsv`).

    Each value is accurate relative to its own size, whatever the units of the columns.
    """
    is_tall = matrix.shape[0] >= matrix.shape[1]
    # joba=2 pivots rows and columns; jobr=0 and jobp=0 leave the smallest values untouched.
    values, left, right, scaling, _ = _checked(
        lapack.dgejsv(matrix if is_tall else matrix.T, joba=2, jobu=0, jobv=0, jobr=0, jobp=0)
    )
    return values * (scaling[0] / scaling[1]), (right if is_tall else left).T


def _call(name: str, flops: float, *arguments: Any) -> None:
    """Run a LAPACK routine, on the BLAS's threads if its `flops` repay them. Raise if it fails."""
    status = np.zeros(1, int)
    routine(name, flops >= WORTH_THREADS)(*arguments, status)
    _checked((status[0],))


def _checked(results: tuple[Any, ...]) -> tuple[Any, ...]:
    """Give a LAPACK routine's results without the status at their end. Raise if that is not 0."""
    if results[-1] != 0:
        raise np.linalg.LinAlgError(f"A LAPACK factorisation failed with status {results[-1]}.")
    return results[:-1]
