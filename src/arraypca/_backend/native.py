"""BLAS and LAPACK routines for NumPy arrays. `linalg` has the portable twin of each."""

import ctypes
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import numpy as np
from scipy.linalg import cython_blas, cython_lapack, eigh_tridiagonal, lapack

from .space import HostArray, Space

# Adding a float32 scatter to the float64 total costs as much as multiplying some 200 rows.
_ROWS_BETWEEN_FLUSHES = 16_384

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@cache
def _routine(name: str) -> Callable[..., None]:
    """A Fortran routine from SciPy's Cython tables.

    SciPy's Python wrappers hold the GIL, which would make the workers take turns. Here arrays are
    passed as bare addresses: the caller answers for their type, layout and size.
    """
    capsule = (cython_blas.__pyx_capi__ | cython_lapack.__pyx_capi__)[name]
    signature = _capsule_name(capsule)
    function = ctypes.CFUNCTYPE(None)(_capsule_pointer(capsule, signature))
    integer = ctypes.c_int if b" int *" in signature else ctypes.c_int64

    def reference(value: bytes | int | HostArray) -> Any:
        if isinstance(value, np.ndarray):
            return ctypes.c_void_p(value.ctypes.data)
        return ctypes.byref(integer(value)) if isinstance(value, int) else value

    return lambda *arguments: function(*map(reference, arguments))


def scatter(blocks: Iterable[HostArray], width: int, work: Space) -> HostArray:
    """The sum of `block.T @ block` in float64, by `syrk`."""
    syrk = _routine("dsyrk" if work.double else "ssyrk")
    total = np.zeros((width, width))
    partial, one, rows = np.zeros_like(total, work.dtype), work.ones(1), 0
    for block in blocks:
        by_column = block.flags.f_contiguous
        block = np.asarray(block, work.dtype, order="F" if by_column else "C")
        height = len(block)
        transpose, stride = (b"T", height) if by_column else (b"N", width)
        # Fortran's lower triangle is the upper one of a C-ordered array.
        syrk(b"L", transpose, width, height, one, block, stride, one, partial, width)
        rows += height
        if rows >= _ROWS_BETWEEN_FLUSHES:
            total += partial
            partial[...], rows = 0, 0
    total += partial
    return _mirror_upper(total)


def _mirror_upper(matrix: HostArray) -> HostArray:
    """Fill the zero lower triangle from the upper, in strips that stay in cache."""
    for start in range(0, len(matrix), 64):
        strip = slice(start, start + 64)
        matrix[strip, strip] += np.triu(matrix[strip, strip], 1).T
        matrix[strip, :start] = matrix[:start, strip].T
    return matrix


def triangle(blocks: Iterable[HostArray], width: int) -> HostArray:
    """The R of the stacked blocks' QR factorisation, updated block by block by `tpqrt`."""
    tpqrt = _routine("dtpqrt")
    panel = min(width, 8 if width < 128 else 32)
    R = np.zeros((width, width), order="F")
    reflectors, scratch, info = np.empty(panel * width), np.empty(panel * width), np.zeros(1, int)
    for block in blocks:
        rows = np.array(block, np.float64, order="F")  # overwritten
        height = len(rows)
        tpqrt(height, width, 0, panel, R, width, rows, height, reflectors, panel, scratch, info)
    return R


def orthonormal_rows(rows: HostArray) -> HostArray:
    """By `geqrt`, whose recursive panels suit a few long rows."""
    count, length = rows.shape
    packed, reflectors = _checked(lapack.dgeqrt(min(count, 64), rows.T))
    identity = np.eye(length, count, order="F")
    (Q,) = _checked(lapack.dgemqrt(packed, reflectors, identity, overwrite_c=True))
    return Q.T


def leading_eigenpairs(
    matrix: HostArray, wanted: Callable[[HostArray], int]
) -> tuple[HostArray, HostArray]:
    """Reduce to tridiagonal form, find every eigenvalue, then only the wanted eigenvectors."""
    size = len(matrix)
    packed, diagonal, beside, tau = _checked(lapack.dsytrd(matrix.T, lower=True, lwork=32 * size))
    values = eigh_tridiagonal(diagonal, beside, eigvals_only=True, lapack_driver="sterf")[::-1]
    count = wanted(values)
    if count <= size // 8:
        vectors = _inverse_iteration(diagonal, beside, count)
    else:
        vectors = _divide_and_conquer(diagonal, beside)[:, -count:]
    reflect = ("L", "N", packed[1:, :-1], tau, vectors[1:])
    vectors[1:], _ = _checked(lapack.dormqr(*reflect, lwork=64 * (count + 65)))
    return values, vectors.T[::-1].copy()


def _inverse_iteration(diagonal: HostArray, beside: HostArray, count: int) -> HostArray:
    size = len(diagonal)
    try:
        return eigh_tridiagonal(
            diagonal, beside, select="i", select_range=(size - count, size - 1)
        )[1]
    except np.linalg.LinAlgError:  # it can stall inside a tight cluster
        return _divide_and_conquer(diagonal, beside)[:, -count:]


def _divide_and_conquer(diagonal: HostArray, beside: HostArray) -> HostArray:
    """All eigenvectors of a tridiagonal matrix, as columns in ascending order, by `stedc`."""
    size = len(diagonal)
    vectors, info = np.empty((size, size), order="F"), np.zeros(1, int)
    scratch, indices = np.empty(1 + 4 * size + size**2), np.empty(3 + 5 * size, int)
    workspace = (scratch, scratch.size, indices, indices.size)
    _routine("dstedc")(b"I", size, diagonal.copy(), beside.copy(), vectors, size, *workspace, info)
    return _checked((vectors, info[0]))[0]


def jacobi_svd(matrix: HostArray) -> tuple[HostArray, HostArray]:
    """Singular values and right vectors, each to its own scale whatever the columns' units."""
    tall = matrix.shape[0] >= matrix.shape[1]
    # joba=2 pivots rows and columns; jobr=0 and jobp=0 leave the smallest values untouched.
    values, left, right, scaling, _ = _checked(
        lapack.dgejsv(matrix if tall else matrix.T, joba=2, jobu=0, jobv=0, jobr=0, jobp=0)
    )
    return values * (scaling[0] / scaling[1]), (right if tall else left).T


def _checked(results: tuple[Any, ...]) -> tuple[Any, ...]:
    """A LAPACK routine's results, less the status that ends them."""
    if results[-1] != 0:
        raise np.linalg.LinAlgError(f"A LAPACK factorisation failed with status {results[-1]}.")
    return results[:-1]
