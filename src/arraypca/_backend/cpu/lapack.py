"""BLAS and LAPACK shortcuts for NumPy arrays, behind `linalg` and `factorisations`.

Fortran sees a C-ordered array as its transpose, so LAPACK's columns are our rows. The comment above
a call names the routine's arguments, as LAPACK's manual does.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg import lapack

from ..precision import DOUBLE_EPS
from ..space import HostArray, Space
from .blas import WORTH_THREADS, matmul, routine

# Adding a float32 sum to the float64 total costs as much as multiplying some 200 rows, which is
# about 1% of this many. A longer float32 sum would gather more rounding.
_ROWS_BETWEEN_FLUSHES = 16_384
# Below this many rows, a single call that finds every eigenvector is quicker than separate steps.
_SMALLEST_TO_TRIDIAGONALISE = 96
# Inverse iteration finds at most one in this many of the eigenvectors. Its time grows with their
# number, whereas divide and conquer finds them all for a fixed price.
_INVERSE_ITERATION_ONE_IN = 3
# The fewest eigenvalues in a call of `stein`, but for the last. Smaller groups would save less than
# their calls cost.
_FEWEST_IN_A_GROUP = 16
# A gap between eigenvalues is wide from this fraction of the largest one. The dot product of two
# computed eigenvectors, their overlap, is about eps over that fraction, so about 1e-9 at most.
_WIDE_GAP = 1e-7
# The largest overlap that is mended. A step of Newton's method leaves its square, which is 1e-16.
_MOST_OVERLAP = 1e-8
# The largest entry allowed in an eigenvector's residual, over the largest eigenvalue. Rounding
# alone leaves a few eps. A much lower limit would refuse good vectors, and a much higher one
# would pass inaccurate ones.
_MOST_RESIDUAL = 64 * DOUBLE_EPS
# The columns that LAPACK factors at a time, which are called a panel. Wider panels leave more of
# the work to matrix products, but take more workspace. LAPACK's `ormtr` uses at most this many.
# `triangles.py` has panels of its own, for the QR of tall blocks.
_PANEL = 64
# The panel that `sytrd` is given room for, which is LAPACK's own default for it.
_TRIDIAGONAL_PANEL = 32
# The rows that are mirrored at a time. A float64 square of this side takes 32 KB, a usual L1 cache.
_STRIP = 64


class SyrkTotal:
    """A running sum of `block.T @ block` for NumPy blocks, by the BLAS's `syrk` in one triangle.

    Blocks are added to a partial sum in the precision of the space. Whenever that holds 16,384 rows
    or more, it is moved into a float64 total before the next block, and starts again from zero.
    """

    def __init__(self, space: Space, width: int, alone: bool) -> None:
        """Start an empty sum for blocks of `width` columns, multiplied in `space`'s precision.

        `alone` says that no other worker runs, so that large blocks may use the BLAS's threads.
        """
        self._name = "dsyrk" if space.double else "ssyrk"
        self._alone = alone
        self._one = space.ones(1)
        self._partial = space.zeros(width, width)
        self._partial_rows = 0
        self._flushed: HostArray | None = None  # a worker's rows are often too few to need it

    def add(self, block: HostArray) -> None:
        """Add `block.T @ block` to the sum, for a dense matrix of the sum's width.

        The block must have at least one row. It may have any order and real dtype, and is left
        unchanged.
        """
        if self._partial_rows >= _ROWS_BETWEEN_FLUSHES:
            self._flush()
        by_column = block.flags.f_contiguous
        height, width = block.shape
        block = np.asarray(block, self._one.dtype, order="F" if by_column else "C")
        transpose, stride = (b"T", height) if by_column else (b"N", width)
        syrk = routine(self._name, self._alone and height * width**2 >= WORTH_THREADS)
        one = self._one
        # Fortran's lower triangle is the upper one of a C-ordered array.
        # uplo, trans, n, k, alpha, A, lda, beta, C, ldc
        syrk(b"L", transpose, width, height, one, block, stride, one, self._partial, width)
        self._partial_rows += height

    def value(self) -> HostArray:
        """Give the whole symmetric sum in float64. Call this once, after the last block."""
        if self._flushed is None:
            return mirror_upper(self._partial).astype(np.float64, copy=False)
        self._flushed += self._partial
        return mirror_upper(self._flushed)

    def _flush(self) -> None:
        """Add the partial sum of the latest blocks to the float64 total, and reset it to zero."""
        if self._flushed is None:
            self._flushed = self._partial.astype(np.float64)
        else:
            self._flushed += self._partial
        self._partial[...] = 0
        self._partial_rows = 0


def mirror_upper(matrix: HostArray) -> HostArray:
    """Make a square matrix symmetric in place from its upper triangle, and return it.

    Every entry below the diagonal must be zero beforehand. It works in strips that stay in cache.
    """
    for start in range(0, len(matrix), _STRIP):
        strip = slice(start, start + _STRIP)
        corner = matrix[strip, strip]
        # The zeros are the cells below the diagonal, and some above it whose mirror is zero too.
        np.copyto(corner, corner.T, where=corner == 0)
        matrix[strip, :start] = matrix[:start, strip].T
    return matrix


def orthonormal_rows(rows: HostArray, completed: bool = False) -> HostArray:
    """Give a new float64 matrix of orthonormal rows with the span of `rows`, by Householder QR.

    `rows` has shape (k, n) with k <= n, and is left unchanged. The result has the same shape. If
    `completed` it is (n, n): further rows follow, which make a basis of the whole space. This uses
    `geqrt`, which suits a few long rows.
    """
    count, length = rows.shape
    packed = np.array(rows, np.float64, order="C")
    Q = np.eye(length if completed else count, length)
    panel = min(count, _PANEL)
    reflectors, scratch = np.empty((2, panel * len(Q)))
    factors = packed, length, reflectors, panel
    # m, n, nb, (A, lda, T, ldt), work
    call("dgeqrt", count**2 * length, length, count, panel, *factors, scratch)
    sizes = length, len(Q), count, panel
    # side, trans, (m, n, k, nb), (V, ldv, T, ldt), C, ldc, work
    call("dgemqrt", count * Q.size, b"L", b"N", *sizes, *factors, Q, length, scratch)
    return Q


def eigenpairs(
    matrix: HostArray, wanted: Callable[[HostArray], int]
) -> tuple[HostArray, HostArray]:
    """Give every eigenvalue of a symmetric matrix, descending, and leading eigenvectors as rows.

    `wanted` is called once with the descending eigenvalues, and says how many eigenvectors to give,
    which must be at least 1. Both results are float64, and `matrix` is left unchanged. A large
    matrix is reduced to tridiagonal form, so that a few eigenvectors cost less than all.
    """
    size = len(matrix)
    packed = np.array(matrix, np.float64, order="C")
    if size < _SMALLEST_TO_TRIDIAGONALISE:
        values = np.empty(size)
        # jobz, uplo, n, A, lda, w, (work, lwork, iwork, liwork)
        call("dsyevd", 0, b"V", b"L", size, packed, size, values, *_workspace(size))
        return values[::-1], packed[::-1][: wanted(values[::-1])]
    flops = 2 * size**3
    # `ormtr` wants a panel of each vector, and a triangular factor with one spare row.
    scratch = np.empty(_PANEL * (size + _PANEL + 1))
    diagonal = np.empty(size)
    off_diagonal = np.empty(size - 1)
    tau = np.empty(size - 1)  # the scales of the reflectors, whose vectors overwrite `packed`
    room = _TRIDIAGONAL_PANEL * size
    # uplo, n, A, lda, d, e, tau, work, lwork
    call("dsytrd", flops, b"L", size, packed, size, diagonal, off_diagonal, tau, scratch, room)
    values = _checked(lapack.dsterf(diagonal, off_diagonal))[0][::-1]
    count = wanted(values)
    ascending = (
        _inverse_iteration(diagonal, off_diagonal, values[:count][::-1])
        if count <= size // _INVERSE_ITERATION_ONE_IN
        else None
    )
    if ascending is None:
        ascending = _divide_and_conquer(diagonal, off_diagonal)[-count:]
    vectors = np.array(ascending[::-1], order="C")
    # The reflectors turn the tridiagonal matrix's eigenvectors into those of `matrix`.
    call(
        "dormtr",
        flops,
        b"L",  # side
        b"L",  # uplo
        b"N",  # trans
        size,  # m
        len(vectors),  # n
        packed,  # A
        size,  # lda
        tau,
        vectors,  # C
        size,  # ldc
        scratch,  # work
        scratch.size,  # lwork
    )
    return values, vectors


def _inverse_iteration(
    diagonal: HostArray, off_diagonal: HostArray, values: HostArray
) -> HostArray | None:
    """Find the unit eigenvectors of a symmetric tridiagonal matrix for some of its eigenvalues.

    `values` are its largest eigenvalues, in ascending order, and the result has a row for each.
    Give None if the vectors are not accurate, as inside a tight cluster of eigenvalues or for a
    matrix that is all but zero.
    """
    size = len(diagonal)
    # `stein` can take a matrix that splits into diagonal blocks. This one is given whole.
    one_block = np.ones(size, np.int32), np.full(size, size, np.int32)
    groups = [lapack.dstein(diagonal, off_diagonal, group, *one_block) for group in _groups(values)]
    if any(status != 0 for _, status in groups):
        return None
    vectors = np.concatenate([columns.T for columns, _ in groups])
    if len(groups) > 1:
        # The overlaps are about eps over a gap, so one step of Newton's method removes them.
        is_large = 4 * len(values) ** 2 * size >= WORTH_THREADS
        multiply = np.matmul if is_large else matmul
        overlaps = multiply(vectors, vectors.T) - np.eye(len(values))
        if not np.abs(overlaps).max() < _MOST_OVERLAP:
            return None
        vectors -= multiply(overlaps / 2, vectors)
    residuals = vectors * (diagonal - values[:, None])
    residuals[:, 1:] += vectors[:, :-1] * off_diagonal
    residuals[:, :-1] += vectors[:, 1:] * off_diagonal
    is_accurate = np.abs(residuals).max() < _MOST_RESIDUAL * values[-1]
    return vectors if is_accurate else None


def _groups(values: HostArray) -> list[HostArray]:
    """Cut ascending eigenvalues into a list of consecutive groups, each for one call of `stein`.

    `stein` makes a group's eigenvectors orthogonal one by one, which is slow for a long group. The
    cuts are at every 16th wide gap (`_WIDE_GAP`), across which vectors are nearly orthogonal
    anyway.
    """
    cuts = np.flatnonzero(np.diff(values) > _WIDE_GAP * values[-1]) + 1
    return np.split(values, cuts[_FEWEST_IN_A_GROUP - 1 :: _FEWEST_IN_A_GROUP])


def _divide_and_conquer(diagonal: HostArray, off_diagonal: HostArray) -> HostArray:
    """Find all eigenvectors of a symmetric tridiagonal matrix, by LAPACK's `stedc`.

    They are the rows of a square matrix, in ascending order of their eigenvalues. The two diagonals
    are left unchanged.
    """
    size = len(diagonal)
    vectors = np.empty((size, size))
    workspace = _workspace(size, copies=1)
    tridiagonal = diagonal.copy(), off_diagonal.copy()
    # compz, n, (d, e), Z, ldz, (work, lwork, iwork, liwork)
    call("dstedc", 2 * size**3, b"I", size, *tridiagonal, vectors, size, *workspace)
    return vectors


def _workspace(size: int, copies: int = 2) -> tuple[Any, ...]:
    """Allocate the arguments `(work, lwork, iwork, liwork)` of a divide-and-conquer eigensolver.

    They are a float64 array, its length, an integer array and its length, for a matrix of `size`
    rows. `work` has room for `copies` such matrices: `syevd` needs two, and `stedc` one.
    """
    scratch = np.empty(1 + 6 * size + copies * size**2)
    indices = np.empty(3 + 5 * size, int)  # room enough for LAPACK's integers, of 32 bits or 64
    return scratch, scratch.size, indices, indices.size


def is_positive_definite(matrix: HostArray) -> bool:
    """Tell whether a symmetric matrix is positive definite, by trying a Cholesky factorisation.

    The matrix is overwritten. It must be float64 and contiguous, in either order, which is not
    checked.
    """
    size = len(matrix)
    status = np.zeros(1, int)
    routine("dpotrf", size**3 / 3 >= WORTH_THREADS)(b"L", size, matrix, size, status)
    return bool(status[0] == 0)


def right_svd(matrix: HostArray) -> tuple[HostArray, HostArray]:
    """Give the descending singular values of a matrix, and its right singular vectors as rows.

    There are `min(matrix.shape)` of each, in float64, and `matrix` is left unchanged. This runs
    `gesdd` on the matrix or on its transpose, whichever is tall.
    """
    short, long = sorted(matrix.shape)
    is_wide = matrix.shape[0] < matrix.shape[1]
    # Fortran sees the transpose of this wide C-ordered copy, which is tall.
    packed = np.array(matrix if is_wide else matrix.T, np.float64, order="C")
    values = np.empty(short)
    square = np.empty((short, short))
    # `gesdd` needs five squares and seven vectors of the short side. The rest is room for panels:
    # two of the short side and one of the long.
    scratch = np.empty(short * (5 * short + 7 + 2 * _PANEL) + _PANEL * long)
    indices = np.empty(8 * short, int)
    # The long vectors overwrite the matrix, and the short ones fill `square`.
    call(
        "dgesdd",
        4 * short**2 * long,
        b"O",  # jobz
        long,  # m
        short,  # n
        packed,  # A
        long,  # lda
        values,  # s
        packed,  # U, which this job does not use
        long,  # ldu
        square,  # VT
        short,  # ldvt
        scratch,  # work
        scratch.size,  # lwork
        indices,  # iwork
    )
    return values, packed if is_wide else square.T


def jacobi_svd(matrix: HostArray) -> tuple[HostArray, HostArray]:
    """Give the descending singular values of a matrix, and its right singular vectors as rows.

    There are `min(matrix.shape)` of each, in float64. This uses Jacobi's method (`gejsv`), so each
    value is accurate relative to itself, however much the columns differ in scale.
    """
    is_tall = matrix.shape[0] >= matrix.shape[1]
    # joba=2 pivots rows and columns; jobr=0 and jobp=0 leave the smallest values untouched.
    values, left, right, scaling, _ = _checked(
        lapack.dgejsv(matrix if is_tall else matrix.T, joba=2, jobu=0, jobv=0, jobr=0, jobp=0)
    )
    return values * (scaling[0] / scaling[1]), (right if is_tall else left).T


def call(name: str, flops: float, *arguments: Any) -> None:
    """Run the LAPACK routine `name`, such as "dgeqrt", which writes its results to its arrays.

    `arguments` are the routine's own, without the final `info`: flags as bytes, integers as ints,
    and arrays, whose dtype and order are not checked. `flops` is the call's rough count of
    floating-point operations. Raise LinAlgError if `info` is not 0.

    From `WORTH_THREADS` operations on, the call gets the BLAS's threads, even in one of several
    workers. A caller that must not have them passes 0. A smaller call stays in this thread, unless
    there is no single-threaded copy of the BLAS.
    """
    # A LAPACK of 32-bit integers fills half of this, so its negative status reads as about 4e9.
    status = np.zeros(1, int)
    routine(name, flops >= WORTH_THREADS)(*arguments, status)
    _checked((status[0],))


def _checked(results: tuple[Any, ...]) -> tuple[Any, ...]:
    """Give a LAPACK routine's `results` without the last, which is its status code `info`.

    Raise LinAlgError if that status is not 0.
    """
    if results[-1] != 0:
        raise np.linalg.LinAlgError(f"A LAPACK factorisation failed with status {results[-1]}.")
    return results[:-1]
