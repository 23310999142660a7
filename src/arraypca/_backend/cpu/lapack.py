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
_SMALLEST_WORTH_STEPS = 96  # below this, one call for every eigenvector is quicker
_GROUP = 16  # eigenvalues: fewer would save less in `stein` than its calls cost
_WIDE_GAP = 1e-7  # of the first eigenvalue, so that overlaps across it are about 1e-9 at most
_MOST_OVERLAP = 1e-8  # whose square is what a step of Newton's method leaves


class SyrkTotal:
    """The sum of `block.T @ block` in float64, by `syrk`, which computes only one triangle."""

    def __init__(self, space: Space, width: int, alone: bool) -> None:
        """If `alone`, with no other worker beside it, a large block gets the BLAS's threads."""
        self._name = "dsyrk" if space.double else "ssyrk"
        self._alone = alone
        self._one = space.ones(1)
        self._partial = space.zeros(width, width)
        self._partial_rows = 0
        self._flushed: HostArray | None = None  # a worker's rows are often too few to need it

    def add(self, block: HostArray) -> None:
        if self._partial_rows >= _ROWS_BETWEEN_FLUSHES:
            self._flush()
        by_column, (height, width) = block.flags.f_contiguous, block.shape
        block = np.asarray(block, self._one.dtype, order="F" if by_column else "C")
        transpose, stride = (b"T", height) if by_column else (b"N", width)
        syrk = routine(self._name, self._alone and height * width**2 >= WORTH_THREADS)
        # Fortran's lower triangle is the upper one of a C-ordered array.
        one = self._one
        syrk(b"L", transpose, width, height, one, block, stride, one, self._partial, width)
        self._partial_rows += height

    def value(self) -> HostArray:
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
    """Fill the zero lower triangle from the upper, in strips that stay in cache."""
    for start in range(0, len(matrix), 64):
        strip = slice(start, start + 64)
        corner = matrix[strip, strip]
        np.copyto(corner, corner.T, where=corner == 0)
        matrix[strip, :start] = matrix[:start, strip].T
    return matrix


def orthonormal_rows(rows: HostArray, completed: bool = False) -> HostArray:
    """Orthonormalise by `geqrt`, whose recursive panels suit a few long rows.

    If `completed`, more rows follow, which make a basis of the whole space.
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
    """Reduce to tridiagonal form, find every eigenvalue, then only the wanted eigenvectors."""
    size, packed = len(matrix), np.array(matrix, np.float64, order="C")
    if size < _SMALLEST_WORTH_STEPS:
        values = np.empty(size)
        _call("dsyevd", 0, b"V", b"L", size, packed, size, values, *_workspace(size))
        return values[::-1], packed[::-1][: wanted(values[::-1])]
    flops, scratch = 2 * size**3, np.empty(64 * (size + 65))
    diagonal, beside, tau = np.empty(size), np.empty(size - 1), np.empty(size - 1)
    _call("dsytrd", flops, b"L", size, packed, size, diagonal, beside, tau, scratch, 32 * size)
    values = _checked(lapack.dsterf(diagonal, beside))[0][::-1]
    count = wanted(values)
    ascending = (
        _inverse_iteration(diagonal, beside, values[:count][::-1]) if count <= size // 3 else None
    )
    if ascending is None:
        ascending = _divide_and_conquer(diagonal, beside)[-count:]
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
    """As rows, the eigenvectors of a tridiagonal matrix for these ascending eigenvalues.

    None if they are not accurate, as inside a tight cluster or for a matrix that is all but zero.
    """
    size = len(diagonal)
    one_block = np.ones(size, np.int32), np.full(size, size, np.int32)
    groups = [lapack.dstein(diagonal, beside, group, *one_block) for group in _groups(values)]
    if any(status != 0 for _, status in groups):
        return None
    vectors = np.concatenate([columns.T for columns, _ in groups])
    if len(groups) > 1:
        # The overlaps are about eps over a gap, so one step of Newton's method removes them.
        alone = 4 * len(values) ** 2 * size >= WORTH_THREADS
        multiply = np.matmul if alone else matmul
        overlaps = multiply(vectors, vectors.T) - np.eye(len(values))
        if not np.abs(overlaps).max() < _MOST_OVERLAP:
            return None
        vectors -= multiply(overlaps / 2, vectors)
    residuals = vectors * (diagonal - values[:, None])
    residuals[:, 1:] += vectors[:, :-1] * beside
    residuals[:, :-1] += vectors[:, 1:] * beside
    sound = np.abs(residuals).max() < 64 * DOUBLE_EPS * values[-1]
    return vectors if sound else None


def _groups(values: HostArray) -> list[HostArray]:
    """Cut ascending eigenvalues into short groups, at gaps across which vectors part by themselves.

    `stein` makes the vectors of each group orthogonal one by one, which is slow for a long group.
    """
    cuts = np.flatnonzero(np.diff(values) > _WIDE_GAP * values[-1]) + 1
    return np.split(values, cuts[_GROUP - 1 :: _GROUP])


def _divide_and_conquer(diagonal: HostArray, beside: HostArray) -> HostArray:
    """All eigenvectors of a tridiagonal matrix, as rows in ascending order, by `stedc`."""
    size = len(diagonal)
    vectors = np.empty((size, size))
    workspace = _workspace(size, copies=1)
    _call(
        "dstedc", 2 * size**3, b"I", size, diagonal.copy(), beside.copy(), vectors, size, *workspace
    )
    return vectors


def _workspace(size: int, copies: int = 2) -> tuple[Any, ...]:
    """For divide and conquer, with room for that many copies of the matrix."""
    scratch, indices = np.empty(1 + 6 * size + copies * size**2), np.empty(3 + 5 * size, int)
    return scratch, scratch.size, indices, indices.size


def is_positive_definite(matrix: HostArray) -> bool:
    """Whether a symmetric matrix has a Cholesky factor. `matrix` is consumed."""
    size, status = len(matrix), np.zeros(1, int)
    routine("dpotrf", size**3 / 3 >= WORTH_THREADS)(b"L", size, matrix, size, status)
    return bool(status[0] == 0)


def right_svd(matrix: HostArray) -> tuple[HostArray, HostArray]:
    """Singular values and right vectors, by `gesdd` of whichever of the matrix's forms is tall."""
    (short, long), wide = sorted(matrix.shape), matrix.shape[0] < matrix.shape[1]
    packed = np.array(matrix if wide else matrix.T, np.float64, order="C")  # to Fortran, it is tall
    values, square = np.empty(short), np.empty((short, short))
    scratch, indices = np.empty(short * (5 * short + 135) + 64 * long), np.empty(8 * short, int)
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
    return values, packed if wide else square.T


def jacobi_svd(matrix: HostArray) -> tuple[HostArray, HostArray]:
    """Singular values and right vectors, each to its own scale whatever the columns' units."""
    tall = matrix.shape[0] >= matrix.shape[1]
    # joba=2 pivots rows and columns; jobr=0 and jobp=0 leave the smallest values untouched.
    values, left, right, scaling, _ = _checked(
        lapack.dgejsv(matrix if tall else matrix.T, joba=2, jobu=0, jobv=0, jobr=0, jobp=0)
    )
    return values * (scaling[0] / scaling[1]), (right if tall else left).T


def _call(name: str, flops: float, *arguments: Any) -> None:
    """Run a LAPACK routine, on the BLAS's threads if it has enough work for them."""
    status = np.zeros(1, int)
    routine(name, flops >= WORTH_THREADS)(*arguments, status)
    _checked((status[0],))


def _checked(results: tuple[Any, ...]) -> tuple[Any, ...]:
    """A LAPACK routine's results, less the status that ends them."""
    if results[-1] != 0:
        raise np.linalg.LinAlgError(f"A LAPACK factorisation failed with status {results[-1]}.")
    return results[:-1]
