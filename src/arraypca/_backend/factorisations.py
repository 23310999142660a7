"""QR factorisations, eigendecompositions and SVDs on any array library.

Vectors are rows throughout, in descending order of their eigenvalue or singular value. NumPy's go
to LAPACK. Other libraries can fail in silence, so their factors are checked against the matrix.
"""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from . import linalg, memory
from .accumulators import Total
from .cholesky import cholesky_qr, roughly_apart, well_apart
from .cpu import lapack, triangles
from .devices import device_of
from .space import HOST, Array, HostArray, Space

_SMALLEST_WORTH_LAPACK_CALLS = 12  # NumPy's own would wake the BLAS's threads for a larger matrix

_LARGEST_QUICKER_ON_HOST = 96  # rows: cuSOLVER takes twice as long as LAPACK, with the transfers

LARGEST_ON_GPU = 16_384
"""cuSOLVER has been reported to fail in silence from 19,000 rows, so the host factors those."""

EIGH_COPIES = 6
"""Beside a matrix, `eigh` holds a copy, the eigenvectors and a workspace of up to four more."""


def triangle(blocks: Iterable[Array], width: int, space: Space) -> Array:
    """A square float64 upper triangle R such that `R.T @ R` is the sum of `block.T @ block`."""
    if space.is_numpy:
        return triangles.of_blocks(blocks, width)
    R = space.zeros(width, width)
    probe, squares = space.random(width), Total(space)
    for block in blocks:
        squares.add((block @ probe) @ block)
        R = _updated_triangle(R, block, space)
    _verify("QR factorisation", R, (R @ probe) @ R, squares.value())
    return space.float64.put(R)


def merged_triangles(first: Array, second: Array, space: Space) -> Array:
    """As `triangle`, for two blocks that are float64 triangles already."""
    if space.is_numpy:
        return triangles.merged(first, second)
    return triangle((first, second), first.shape[1], space)


def _updated_triangle(R: Array, block: Array, space: Space) -> Array:
    """Give the triangle of R stacked on `block`, by Cholesky QR where that is sound."""
    if space.double and (rounds := cholesky_qr(space.xp.concat([R, block]).T, well_apart)):
        return rounds.lower_triangle().T
    return space.device.triangle(space.xp.concat([R, block]))


def orthonormal_rows(rows: Array) -> Array:
    """Give Gram-Schmidt's result for float64 rows, up to signs. It is orthonormal at any rank."""
    space = Space.of(rows)
    if space.is_numpy:
        return lapack.orthonormal_rows(rows)
    rounds = cholesky_qr(1 * rows, well_apart)
    Q = rounds.orthonormal_rows() if rounds else householder_rows(rows)
    combination = space.random(rows.shape[0]) @ rows
    coordinates = Q @ combination
    _verify("QR factorisation", rows.T, coordinates @ coordinates, combination @ combination)
    return Q


def roughly_orthonormal_rows(rows: Array, skew: float) -> Array:
    """Make rows orthonormal to about `skew`, for a caller that checks them. `rows` is consumed."""
    space = Space.of(rows)
    rounds = None if space.is_numpy else cholesky_qr(rows, partial(roughly_apart, space.eps / skew))
    return rounds.orthonormal_rows() if rounds else householder_rows(rows)


def householder_rows(rows: Array) -> Array:
    """As `orthonormal_rows`, with no wait for a GPU, for a caller that checks the result itself."""
    space = Space.of(rows)
    return lapack.orthonormal_rows(rows) if space.is_numpy else space.xp.linalg.qr(rows.T)[0].T


def is_positive_definite(matrix: Array) -> bool:
    """Whether a symmetric float64 matrix has a Cholesky factor. `matrix` is consumed."""
    space = Space.of(matrix)
    if space.is_numpy:
        return lapack.is_positive_definite(matrix)
    matrix, probe = _symmetrised(matrix), space.random(matrix.shape[0])
    expected = matrix @ probe
    if (factor := space.device.cholesky(matrix)) is None:
        return False
    lower = space.xp.tril(factor)
    _verify("Cholesky factorisation", lower, lower @ (probe @ lower), expected)
    return True


def eigh_space(size: int, space: Space) -> Space:
    """Say where a symmetric matrix of this size is decomposed: on its device, or on the host."""
    has_room = not space.is_gpu or memory.fits(8 * EIGH_COPIES * size**2, space)
    return space.float64 if size <= LARGEST_ON_GPU and has_room else HOST


def eigenpairs(matrix: Array, wanted: Callable[[HostArray], int] = len) -> tuple[HostArray, Array]:
    """Every eigenvalue of a symmetric matrix, and the first `wanted(values)` eigenvectors."""
    space, size = Space.of(matrix), matrix.shape[0]
    if space.is_numpy and size < _SMALLEST_WORTH_LAPACK_CALLS:
        ascending, vectors = np.linalg.eigh(matrix)
        return ascending[::-1], vectors.T[::-1][: wanted(ascending[::-1])]
    is_tiny = space.is_gpu and size <= _LARGEST_QUICKER_ON_HOST
    if is_tiny or eigh_space(size, space).is_numpy:
        values, vectors = lapack.eigenpairs(HOST.put(matrix), wanted)
        return values, space.put(vectors)
    matrix = _symmetrised(matrix)
    ascending, vectors = space.device.eigh(matrix)
    probe = space.random(size)
    _verify("eigendecomposition", matrix, vectors @ (ascending * (probe @ vectors)), matrix @ probe)
    values = HOST.put(ascending)[::-1]
    vectors = space.xp.flip(vectors.T, axis=0)
    if (values[1:] > values[:-1]).any():  # cuSOLVER can leave nearly equal values out of order
        order = np.argsort(-values, kind="stable")
        values, vectors = values[order], space.device.take(vectors, order)
    return values, vectors[: wanted(values), :]


def right_svd(matrix: Array) -> tuple[HostArray, Array]:
    """Singular values, each within a few eps of the first, and right singular vectors."""
    short, long = sorted(matrix.shape)
    if short > LARGEST_ON_GPU or short * long >= 2**31:  # cuSOLVER counts in 32 bits
        matrix = HOST.put(matrix)
    space, wide = Space.of(matrix), matrix.shape[0] < long
    if space.is_numpy and short >= _SMALLEST_WORTH_LAPACK_CALLS and 5 * short * long < 2**31:
        return lapack.right_svd(matrix)
    if space.is_gpu and (found := _svd_by_eigh(matrix)):
        return found
    tall = matrix.T if wide else matrix  # on which LAPACK is much quicker
    left, singular, right = space.device.svd(tall)
    if not space.is_numpy:
        probe = space.random(short)
        _verify("SVD", tall, left @ (singular * (right @ probe)), tall @ probe)
    return HOST.put(singular), left.T if wide else right


def _svd_by_eigh(matrix: Array) -> tuple[HostArray, Array] | None:
    """Take the SVD of R from `eigh` of [[0, R.T], [R, 0]], which on a GPU is several times as fast.

    That matrix does not square R. Its eigenvalues are R's singular values with either sign, and its
    eigenvectors join a right vector to a left one. Return None if it is too large, or if a singular
    value is not that of its vector.
    """
    space, (height, width) = Space.of(matrix), matrix.shape
    count = min(height, width)
    if eigh_space(height + count, space) is not space:
        return None
    basis = orthonormal_rows(matrix) if height < width else None
    R = matrix if basis is None else matrix @ basis.T
    above = space.xp.concat([space.zeros(count, count), R.T], axis=1)
    below = space.xp.concat([R, space.zeros(height, height)], axis=1)
    values, joined = eigenpairs(space.xp.concat([above, below]), lambda _: count)
    singular = np.maximum(values[:count], 0)
    # The vectors of a tiny value and of its negative mix, which leaves their halves askew.
    vectors = orthonormal_rows(joined[:, :count])
    lengths = np.sqrt(linalg.host_row_squares(vectors @ R.T))
    if not (np.abs(lengths - singular) <= space.eps * (8 * singular[0] + 512 * singular)).all():
        return None
    return singular, vectors if basis is None else vectors @ basis


def graded_svd(matrix: Array) -> tuple[HostArray, HostArray]:
    """As `right_svd`, but small columns keep their accuracy. The standard has no such routine."""
    return lapack.jacobi_svd(HOST.put(matrix))


def failure(name: str, matrix: Array) -> np.linalg.LinAlgError:
    """Make the error for a factorisation whose result is wrong."""
    return np.linalg.LinAlgError(
        f"The {name} of a matrix with {matrix.shape[1]} columns failed on "
        f"{device_of(matrix).place}: its factors do not give the matrix back. Fit with "
        "device='cpu', or with another svd_solver."
    )


def _symmetrised(matrix: Array) -> Array:
    """Even out the rounding of the two triangles, as a factorisation reads one and a check both."""
    total = matrix + matrix.T
    total *= 0.5
    return total


def _verify(name: str, matrix: Array, found: Array, expected: Array) -> None:
    """Raise an error unless the two sides of an identity, tried on one vector, agree."""
    space = Space.of(matrix)
    found, expected = HOST.put(found), HOST.put(expected)
    size = np.abs(expected).max()
    # Data that is not finite, or is out of range, is for the caller to deal with.
    in_range = space.finfo.tiny / space.eps < size < space.finfo.max * space.eps
    if in_range and not np.abs(found - expected).max() <= 8 * space.eps**0.5 * size:
        raise failure(name, matrix)
