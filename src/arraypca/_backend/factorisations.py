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

# From this many rows on we call LAPACK ourselves, as NumPy's call would wake the BLAS's threads.
_SMALLEST_WORTH_LAPACK_CALLS = 12

# Up to this many rows, cuSOLVER's `eigh` takes twice as long as LAPACK's with the transfers.
_LARGEST_QUICKER_ON_HOST = 96

LARGEST_ON_GPU = 16_384
"""The most rows that a GPU factors: cuSOLVER has been reported to fail in silence from 19,000."""

EIGH_COPIES = 6
"""Beside a matrix, `eigh` holds a copy, the eigenvectors and a workspace of up to four more."""


def triangle(blocks: Iterable[Array], width: int, space: Space) -> Array:
    """Give the triangle R of the QR factorisation of the stacked blocks, of `width` columns.

    R is square, upper triangular and float64, and `R.T @ R` is the sum of `block.T @ block`.
    """
    if space.is_numpy:
        return triangles.of_blocks(blocks, width)
    R = space.zeros(width, width)
    test_vector = space.random(width)
    expected = Total(space)
    for block in blocks:
        expected.add((block @ test_vector) @ block)
        R = _updated_triangle(R, block, space)
    _verify("QR factorisation", R, (R @ test_vector) @ R, expected.value())
    return space.float64.put(R)


def merged_triangles(first: Array, second: Array, space: Space) -> Array:
    """Give the QR triangle R of two float64 upper triangles, one stacked on the other."""
    if space.is_numpy:
        return triangles.merged(first, second)
    return triangle((first, second), first.shape[1], space)


def _updated_triangle(R: Array, block: Array, space: Space) -> Array:
    """Give the QR triangle of R stacked on `block`, by Cholesky QR where that is sound."""
    if space.double and (rounds := cholesky_qr(space.xp.concat([R, block]).T, well_apart)):
        return rounds.lower_triangle().T
    return space.device.triangle(space.xp.concat([R, block]))


def orthonormal_rows(rows: Array) -> Array:
    """Make float64 rows orthonormal, as Gram-Schmidt would up to signs, in a new matrix.

    The result is orthonormal even if the rows are dependent.
    """
    space = Space.of(rows)
    if space.is_numpy:
        return lapack.orthonormal_rows(rows)
    rounds = cholesky_qr(1 * rows, well_apart)  # on a copy, which it may overwrite
    Q = rounds.orthonormal_rows() if rounds else householder_rows(rows)
    combination = space.random(rows.shape[0]) @ rows
    coordinates = Q @ combination
    _verify("QR factorisation", rows.T, coordinates @ coordinates, combination @ combination)
    return Q


def roughly_orthonormal_rows(rows: Array, skew: float) -> Array:
    """Make rows orthonormal to an error of about `skew`, for a caller that checks them.

    `rows` may be overwritten.
    """
    space = Space.of(rows)
    rounds = None if space.is_numpy else cholesky_qr(rows, partial(roughly_apart, space.eps / skew))
    return rounds.orthonormal_rows() if rounds else householder_rows(rows)


def householder_rows(rows: Array) -> Array:
    """Make rows orthonormal by Householder QR.

    Unlike `orthonormal_rows`, this does not check the result, and so does not wait for a GPU.
    """
    space = Space.of(rows)
    return lapack.orthonormal_rows(rows) if space.is_numpy else space.xp.linalg.qr(rows.T)[0].T


def is_positive_definite(matrix: Array) -> bool:
    """Tell whether a symmetric float64 matrix has a Cholesky factor. It may be overwritten."""
    space = Space.of(matrix)
    if space.is_numpy:
        return lapack.is_positive_definite(matrix)
    matrix = _symmetrised(matrix)
    test_vector = space.random(matrix.shape[0])
    expected = matrix @ test_vector
    if (factor := space.device.cholesky(matrix)) is None:
        return False
    lower = space.xp.tril(factor)
    _verify("Cholesky factorisation", lower, lower @ (test_vector @ lower), expected)
    return True


def eigh_space(size: int, space: Space) -> Space:
    """Choose the float64 space in which to decompose a symmetric matrix of `size` rows.

    It is on the device of `space`, unless the matrix is too large for it, and then on the host.
    """
    has_room = not space.is_gpu or memory.fits(8 * EIGH_COPIES * size**2, space)
    return space.float64 if size <= LARGEST_ON_GPU and has_room else HOST


def eigenpairs(matrix: Array, wanted: Callable[[HostArray], int] = len) -> tuple[HostArray, Array]:
    """Give every eigenvalue of a symmetric matrix, and its leading eigenvectors as rows.

    The eigenvalues descend, and are on the host. `wanted` is called with them, and says how many
    eigenvectors to give. Those are on the matrix's device.
    """
    space = Space.of(matrix)
    size = matrix.shape[0]
    if space.is_numpy and size < _SMALLEST_WORTH_LAPACK_CALLS:
        ascending, vectors = np.linalg.eigh(matrix)
        return ascending[::-1], vectors.T[::-1][: wanted(ascending[::-1])]
    is_tiny = space.is_gpu and size <= _LARGEST_QUICKER_ON_HOST
    if is_tiny or eigh_space(size, space).is_numpy:
        values, vectors = lapack.eigenpairs(HOST.put(matrix), wanted)
        return values, space.put(vectors)
    matrix = _symmetrised(matrix)
    ascending, vectors = space.device.eigh(matrix)
    test_vector = space.random(size)
    _verify(
        "eigendecomposition",
        matrix,
        vectors @ (ascending * (test_vector @ vectors)),
        matrix @ test_vector,
    )
    values = HOST.put(ascending)[::-1]
    vectors = space.xp.flip(vectors.T, axis=0)
    if (values[1:] > values[:-1]).any():  # cuSOLVER can leave nearly equal values out of order
        order = np.argsort(-values, kind="stable")
        values, vectors = values[order], space.device.take(vectors, order)
    return values, vectors[: wanted(values), :]


def right_svd(matrix: Array) -> tuple[HostArray, Array]:
    """Give the descending singular values of a matrix, and its right singular vectors as rows.

    The values are on the host, and the error of each is a few eps of the largest.
    """
    short, long = sorted(matrix.shape)
    if short > LARGEST_ON_GPU or short * long >= 2**31:  # cuSOLVER counts in 32 bits
        matrix = HOST.put(matrix)
    space = Space.of(matrix)
    is_wide = matrix.shape[0] < long
    if space.is_numpy and short >= _SMALLEST_WORTH_LAPACK_CALLS and 5 * short * long < 2**31:
        return lapack.right_svd(matrix)
    if space.is_gpu and (found := _svd_by_eigh(matrix)):
        return found
    tall = matrix.T if is_wide else matrix  # LAPACK is much quicker on a tall matrix
    left, singular, right = space.device.svd(tall)
    if not space.is_numpy:
        test_vector = space.random(short)
        _verify("SVD", tall, left @ (singular * (right @ test_vector)), tall @ test_vector)
    return HOST.put(singular), left.T if is_wide else right


def _svd_by_eigh(matrix: Array) -> tuple[HostArray, Array] | None:
    """Find the singular values and right vectors by `eigh`, several times as fast on a GPU.

    It decomposes [[0, R.T], [R, 0]], where R is `matrix`, made square first if it is wide. That
    does not square R: the eigenvalues are R's singular values with either sign, and each
    eigenvector joins a right vector to a left one. Return None if that matrix is too large, or if a
    singular value does not match its vector.
    """
    space = Space.of(matrix)
    height, width = matrix.shape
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
    """Give the singular values and right vectors, accurately even if the columns' scales differ.

    The array API has no such routine, so this runs on the host, and both results are NumPy's.
    """
    return lapack.jacobi_svd(HOST.put(matrix))


def failure(name: str, matrix: Array) -> np.linalg.LinAlgError:
    """Make the error for a factorisation whose result is wrong."""
    return np.linalg.LinAlgError(
        f"The {name} of a matrix with {matrix.shape[1]} columns failed on "
        f"{device_of(matrix).place}: its factors do not give the matrix back. Fit with "
        "device='cpu', or with another svd_solver."
    )


def _symmetrised(matrix: Array) -> Array:
    """Average a matrix with its transpose: a factorisation reads one triangle, a check both."""
    total = matrix + matrix.T
    total *= 0.5
    return total


def _verify(name: str, matrix: Array, found: Array, expected: Array) -> None:
    """Raise an error unless the factors times a test vector, `found`, are close to `expected`.

    `name` is that of the factorisation. `matrix` gives the precision and is named in the error.
    """
    space = Space.of(matrix)
    found, expected = HOST.put(found), HOST.put(expected)
    size = np.abs(expected).max()
    # Data that is not finite, or is out of range, is for the caller to deal with.
    in_range = space.finfo.tiny / space.eps < size < space.finfo.max * space.eps
    if in_range and not np.abs(found - expected).max() <= 8 * space.eps**0.5 * size:
        raise failure(name, matrix)
