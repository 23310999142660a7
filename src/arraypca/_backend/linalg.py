"""Dense linear algebra on any array library, with a native shortcut for NumPy where it pays.

Vectors are rows throughout, in descending order of their eigenvalue or singular value.
"""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from . import native
from .space import HOST, Array, HostArray, Space
from .threads import threaded_blas

_SMALLEST_WORTH_LAPACK_CALLS = 128


def column_sums(block: Array, space: Space) -> Array:
    """A product with ones: faster than `sum(axis=0)` in NumPy, and far faster in CuPy."""
    return space.ones(block.shape[0]) @ block


def column_squares(block: Array, space: Space) -> Array:
    """The sum of squares of each column."""
    if space.is_numpy:
        return np.einsum("ij,ij->j", block, block)
    return column_sums(block * block, space)


def partial_scatter(blocks: Iterable[Array], width: int, work: Space) -> Array:
    """Multiply each block by itself in `work` and add up in float64, for `merge_scatters`."""
    if work.is_numpy:
        return native.scatter(blocks, width, work)
    total = work.precise.zeros(width, width)
    for block in blocks:
        total += work.precise.put(block.T @ block)
    return total


def merge_scatters(parts: Sequence[Array], work: Space) -> Array:
    """The sum of `block.T @ block` over all blocks of all parts. The first part is consumed."""
    total = parts[0]
    for part in parts[1:]:
        total += part
    return native.mirror_lower(total) if work.is_numpy else total


def triangle(blocks: Iterable[Array], width: int, work: Space) -> Array:
    """A square float64 upper triangle R such that `R.T @ R` is the sum of `block.T @ block`."""
    if work.is_numpy:
        return native.triangle(blocks, width)
    space = work.precise
    R = space.zeros(width, width)
    for block in blocks:
        if not work.double:  # shrink it before it leaves a device without float64
            block = work.xp.linalg.qr(block)[1]
        R = space.xp.linalg.qr(space.xp.concat([R, space.put(block)]))[1]
    return R


def orthonormal_rows(rows: Array) -> tuple[Array, Array]:
    """`rows` as L @ Q: L is lower triangular, and Q has orthonormal rows whatever the rank."""
    space = Space.of(rows)
    if space.is_numpy:
        with threaded_blas(rows.shape[0] ** 2 * rows.shape[1]):
            return native.orthonormal_rows(rows)
    Q, R = space.xp.linalg.qr(rows.T)
    return R.T, Q.T


def leading_eigenpairs(
    matrix: Array, wanted: Callable[[HostArray], int] = len
) -> tuple[HostArray, Array]:
    """Every eigenvalue of a symmetric matrix, and the first `wanted(values)` eigenvectors."""
    space, size = Space.of(matrix), matrix.shape[0]
    if space.is_numpy and size >= _SMALLEST_WORTH_LAPACK_CALLS:
        with threaded_blas(2 * size**3):
            return native.leading_eigenpairs(matrix, wanted)
    ascending, vectors = space.xp.linalg.eigh(matrix)
    values = HOST.put(ascending)[::-1]
    return values, space.xp.flip(vectors[:, size - wanted(values) :].T, axis=0)


def right_svd(matrix: Array) -> tuple[HostArray, Array]:
    """Singular values, each within a few eps of the first, and right singular vectors."""
    with threaded_blas(4 * min(matrix.shape) ** 2 * max(matrix.shape)):
        # LAPACK is much quicker on the tall orientation.
        svd = Space.of(matrix).xp.linalg.svd
        if matrix.shape[0] < matrix.shape[1]:
            left, values, _ = svd(matrix.T, full_matrices=False)
            return HOST.put(values), left.T
        _, values, right = svd(matrix, full_matrices=False)
        return HOST.put(values), right


def graded_svd(matrix: Array) -> tuple[HostArray, HostArray]:
    """As `right_svd`, but small columns keep their accuracy. The standard has no such routine."""
    return native.jacobi_svd(HOST.put(matrix))


def downdate_and_scale(matrix: Array, offset: HostArray, weight: HostArray) -> Array:
    """`(matrix - outer(offset, offset)) * outer(weight, weight)`. `matrix` is consumed."""
    space = Space.of(matrix)
    offset, weight = space.put(offset), space.put(weight)
    matrix -= offset[:, None] * offset
    matrix *= weight[:, None]  # one at a time, since their product can overflow
    matrix *= weight
    return matrix
