"""QR factorisations, eigendecompositions and SVDs on any array library.

Vectors are rows throughout, in descending order of their eigenvalue or singular value.
"""

from collections.abc import Callable, Iterable

import numpy as np

from . import lapack
from .accumulators import Total
from .devices import device_of, to_numpy_together
from .space import HOST, Array, HostArray, Space

_SMALLEST_WORTH_LAPACK_CALLS = 12  # NumPy's own would wake the BLAS's threads for a larger matrix

LARGEST_ON_GPU = 16_384
"""cuSOLVER has been reported to fail in silence from 19,000 rows, so the host factors those."""


def triangle(blocks: Iterable[Array], width: int, space: Space) -> Array:
    """A square float64 upper triangle R such that `R.T @ R` is the sum of `block.T @ block`."""
    if space.is_numpy:
        return lapack.triangle(blocks, width)
    R, probe, squares = space.zeros(width, width), _probe(width, space), Total(space)
    for block in blocks:
        squares.add((block @ probe) @ block)
        R = space.device.triangle(space.xp.concat([R, block]))
    _verify("QR factorisation", R, lambda probe: ((R @ probe) @ R, squares.value()))
    return space.float64.put(R)


def orthonormal_rows(rows: Array, checked: bool = True) -> Array:
    """Gram-Schmidt's result up to signs, but orthonormal whatever the rank.

    A caller that checks the result itself can save a GPU the wait for that.
    """
    space = Space.of(rows)
    if space.is_numpy:
        return lapack.orthonormal_rows(rows)
    Q, R = space.xp.linalg.qr(rows.T)
    if checked:
        _verify("QR factorisation", rows.T, lambda probe: (Q @ (R @ probe), rows.T @ probe))
    return Q.T


def eigenpairs(matrix: Array, wanted: Callable[[HostArray], int] = len) -> tuple[HostArray, Array]:
    """Every eigenvalue of a symmetric matrix, and the first `wanted(values)` eigenvectors."""
    space, size = Space.of(matrix), matrix.shape[0]
    if size > LARGEST_ON_GPU or (space.is_numpy and size >= _SMALLEST_WORTH_LAPACK_CALLS):
        values, vectors = lapack.eigenpairs(HOST.put(matrix), wanted)
        return values, space.put(vectors)
    ascending, vectors = space.device.eigh(matrix)
    values = _verify_product("eigendecomposition", matrix, vectors, ascending, vectors.T)[::-1]
    descending = vectors.T[::-1] if space.is_numpy else space.xp.flip(vectors.T, axis=0)
    return values, descending[: wanted(values), :]


def right_svd(matrix: Array) -> tuple[HostArray, Array]:
    """Singular values, each within a few eps of the first, and right singular vectors."""
    short, long = sorted(matrix.shape)
    if short > LARGEST_ON_GPU or short * long >= 2**31:  # cuSOLVER counts in 32 bits
        matrix = HOST.put(matrix)
    if (
        isinstance(matrix, np.ndarray)
        and short >= _SMALLEST_WORTH_LAPACK_CALLS
        and 5 * short * long < 2**31
    ):
        return lapack.right_svd(matrix)
    wide = matrix.shape[0] < long
    tall = matrix.T if wide else matrix  # on which LAPACK is much quicker
    left, singular, right = Space.of(matrix).device.svd(tall)
    return _verify_product("SVD", tall, left, singular, right), left.T if wide else right


def graded_svd(matrix: Array) -> tuple[HostArray, HostArray]:
    """As `right_svd`, but small columns keep their accuracy. The standard has no such routine."""
    return lapack.jacobi_svd(HOST.put(matrix))


def _probe(length: int, space: Space) -> Array:
    return space.put(np.random.default_rng(0).standard_normal(length))


def failure(name: str, matrix: Array) -> np.linalg.LinAlgError:
    return np.linalg.LinAlgError(
        f"The {name} of a matrix with {matrix.shape[1]} columns failed on "
        f"{device_of(matrix).place}: its factors do not give the matrix back. Fit with "
        "device='cpu', or with another svd_solver."
    )


def _verify_product(
    name: str, matrix: Array, left: Array, middle: Array, right: Array
) -> HostArray:
    """Check that the factors give the matrix, and return `middle` on the host."""
    if isinstance(middle, np.ndarray):
        return middle
    return _verify(name, matrix, lambda x: (left @ (middle * (right @ x)), matrix @ x, middle))[2]


def _verify(
    name: str, matrix: Array, sides: Callable[[Array], tuple[Array, ...]]
) -> list[HostArray]:
    """Try an identity on one vector. NumPy raises when it fails, but others return rubbish.

    `sides` gives its two sides, and whatever else is wanted on the host in the same wait.
    """
    space = Space.of(matrix)
    found, expected, *_ = arrays = to_numpy_together(*sides(_probe(matrix.shape[1], space)))
    size = np.abs(expected).max()
    # Data that is not finite, or is out of range, is for the caller to deal with.
    in_range = space.finfo.tiny / space.eps < size < space.finfo.max * space.eps
    if in_range and not np.abs(found - expected).max() <= 8 * space.eps**0.5 * size:
        raise failure(name, matrix)
    return list(map(HOST.put, arrays))
