"""QR factorisations, eigendecompositions and SVDs on any array library.

Vectors are rows throughout, in descending order of their eigenvalue or singular value. NumPy's go
to LAPACK. Other libraries can fail in silence, so their factors are checked against the matrix,
and a failed check raises LinAlgError. The caller must be within the device's `active()`.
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

# LAPACK and cuSOLVER count cells in signed 32-bit integers, so an array must have fewer than this.
_TOO_MANY_CELLS = 2**31
# The workspace of `lapack.right_svd` has up to about this many cells for each of the matrix's.
_SVD_WORKSPACE = 5

# A singular value from `eigh` may be off by eps times the sum of these multiples of the largest
# value and of itself. They are judgements. Lower ones would send sound results to the slower SVD,
# and higher ones would let small values lose digits.
_EPS_OF_LARGEST = 8
_EPS_OF_ITSELF = 512

# A factorisation has failed if it is off by this many times sqrt(eps), which is about half of the
# digits. The limit is loose on purpose: it is to catch garbage, and rounding must never reach it.
_FAILURE_MARGIN = 8


def triangle(blocks: Iterable[Array], width: int, space: Space) -> Array:
    """Give the triangle R of the QR factorisation of the blocks, stacked one above another.

    The blocks are arrays of `space`, and have `width` columns. R is upper triangular, of shape
    (width, width), and `R.T @ R` is the sum of `block.T @ block`. It is float64, on the blocks'
    device, or on the host if that has no float64. Raise LinAlgError if R fails a check against the
    blocks, which is made for every library but NumPy.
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
    """Give the QR triangle R of two square upper triangles, one stacked on the other.

    So `R.T @ R` is `first.T @ first + second.T @ second`. All three are float64 arrays of `space`.
    """
    if space.is_numpy:
        return triangles.merged(first, second)
    return triangle((first, second), first.shape[1], space)


def _updated_triangle(R: Array, block: Array, space: Space) -> Array:
    """Give the QR triangle of the triangle `R` stacked on `block`. All are arrays of `space`.

    Float64 rows get Cholesky QR, which is quicker. If that fails, and in float32, the library's own
    QR does the work.
    """
    if space.double and (rounds := cholesky_qr(space.xp.concat([R, block]).T, well_apart)):
        return rounds.lower_triangle().T
    return space.device.triangle(space.xp.concat([R, block]))


def orthonormal_rows(rows: Array) -> Array:
    """Make float64 rows orthonormal, as Gram-Schmidt would up to signs, in a new matrix.

    The result is on the same device, and is orthonormal even if the rows are dependent. Outside
    NumPy it is checked, and LinAlgError is raised if it does not span the rows.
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


def roughly_orthonormal_rows(rows: Array, error: float) -> Array:
    """Give nearly orthonormal rows Q with the span of float64 `rows`, on the same device.

    The entries of `Q @ Q.T` are likely to be within about `error` of the identity's. Nothing checks
    that, so the caller must. `rows` may be overwritten.
    """
    space = Space.of(rows)
    rounds = (
        None if space.is_numpy else cholesky_qr(rows, partial(roughly_apart, space.eps / error))
    )
    return rounds.orthonormal_rows() if rounds else householder_rows(rows)


def householder_rows(rows: Array) -> Array:
    """Give orthonormal rows with the span of `rows`, on the same device, by Householder QR.

    Unlike `orthonormal_rows`, this does not check the result, and so does not wait for a GPU.
    """
    space = Space.of(rows)
    return lapack.orthonormal_rows(rows) if space.is_numpy else space.xp.linalg.qr(rows.T)[0].T


def is_positive_definite(matrix: Array) -> bool:
    """Tell whether a symmetric float64 matrix has a Cholesky factor. It may be overwritten.

    Outside NumPy, raise LinAlgError if the library gives a factor that does not match the matrix.
    """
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

    It is on the device of `space`. It is the host's if that device has no float64, if `size` is
    above `LARGEST_ON_GPU`, or if a GPU lacks the memory.
    """
    has_room = not space.is_gpu or memory.fits(8 * EIGH_COPIES * size**2, space)
    return space.float64 if size <= LARGEST_ON_GPU and has_room else HOST


def eigenpairs(matrix: Array, wanted: Callable[[HostArray], int] = len) -> tuple[HostArray, Array]:
    """Give every eigenvalue of a symmetric float64 matrix, and its leading eigenvectors as rows.

    The eigenvalues descend, and are a NumPy vector. `wanted` is called with them, and says how many
    eigenvectors to give: the default, `len`, gives all. Those are on the matrix's device, wherever
    they were computed. `matrix` is left unchanged.

    Raise LinAlgError if the result of a library other than NumPy fails a check against the matrix.
    A matrix that is not finite, or is near the ends of its type's range, is not checked.
    """
    space = Space.of(matrix)
    size = matrix.shape[0]
    if space.is_numpy and size < _SMALLEST_WORTH_LAPACK_CALLS:
        ascending, vectors = np.linalg.eigh(matrix)
        return ascending[::-1], vectors.T[::-1][: wanted(ascending[::-1])]
    is_quicker_on_host = space.is_gpu and size <= _LARGEST_QUICKER_ON_HOST
    if is_quicker_on_host or eigh_space(size, space).is_numpy:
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

    There are `min(matrix.shape)` of each. The values are a NumPy vector, each with an error of a
    few eps of the largest, or on a GPU of up to 512 eps of itself more. The vectors are on the
    matrix's device, unless the matrix is too large for a GPU's solver: then they are NumPy's. That
    is so if both sides exceed `LARGEST_ON_GPU`, or from 2**31 cells.
    """
    short, long = sorted(matrix.shape)
    if short > LARGEST_ON_GPU or short * long >= _TOO_MANY_CELLS:
        matrix = HOST.put(matrix)
    space = Space.of(matrix)
    is_wide = matrix.shape[0] < long
    can_index_workspace = _SVD_WORKSPACE * short * long < _TOO_MANY_CELLS
    if space.is_numpy and short >= _SMALLEST_WORTH_LAPACK_CALLS and can_index_workspace:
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
    """Find a matrix's singular values and right vectors by `eigh`, which is faster on a GPU.

    The values descend, and are NumPy's. The vectors are rows, on the matrix's device. Return None
    if `matrix` is not float64, if the eigenproblem is too large for its device, or if a singular
    value does not match its vector.

    It decomposes `[[0, R.T], [R, 0]]`, where R is `matrix`, made square first if it is wide. That
    does not square R: the eigenvalues are R's singular values with either sign, and each
    eigenvector joins a right vector to a left one.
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
    # `eigh` mixes the eigenvectors of a tiny value and of its negative. The right vectors, which
    # are their first `count` entries, are then no longer orthogonal.
    vectors = orthonormal_rows(joined[:, :count])
    lengths = np.sqrt(linalg.host_row_squares(vectors @ R.T))
    allowed = space.eps * (_EPS_OF_LARGEST * singular[0] + _EPS_OF_ITSELF * singular)
    if not (np.abs(lengths - singular) <= allowed).all():
        return None
    return singular, vectors if basis is None else vectors @ basis


def graded_svd(matrix: Array) -> tuple[HostArray, HostArray]:
    """Give a matrix's descending singular values, and its right singular vectors as rows.

    Small values keep their digits even if the columns are graded, which means of very different
    scales. The array API has no such routine, so this runs on the host, and both results are
    NumPy's.
    """
    return lapack.jacobi_svd(HOST.put(matrix))


def failure(name: str, matrix: Array) -> np.linalg.LinAlgError:
    """Make, but do not raise, the error that says that a factorisation of `matrix` is wrong.

    `name` is the kind of factorisation for the message, such as "SVD".
    """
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


def _verify(name: str, like: Array, found: Array, expected: Array) -> None:
    """Raise LinAlgError unless a factorisation agrees with its matrix to about half of the digits.

    `found` is the product of the factors with a test vector, and `expected` is the same product
    from the matrix itself. Nothing is checked if `expected` is not finite, or is near the ends of
    its type's range. `name` is the kind of factorisation, for the message. `like` is any matrix
    with the precision, the width and the device of the factored one. Its values are not read.
    """
    space = Space.of(like)
    found, expected = HOST.put(found), HOST.put(expected)
    size = np.abs(expected).max()
    # Data that is not finite, or is out of range, is for the caller to deal with.
    in_range = space.finfo.tiny / space.eps < size < space.finfo.max * space.eps
    if in_range and not np.abs(found - expected).max() <= _FAILURE_MARGIN * space.eps**0.5 * size:
        raise failure(name, like)
