"""Dense linear algebra on any array library, with a native shortcut for NumPy where it pays.

Vectors are rows throughout, in descending order of their eigenvalue or singular value.
"""

from collections.abc import Callable, Iterable

import numpy as np

from . import native
from .collectors import Total
from .space import HOST, Array, HostArray, Space
from .sparse import SparseBlock
from .threads import threaded_blas

_SMALLEST_WORTH_LAPACK_CALLS = 128
_RUN = 32

LARGEST_ON_GPU = 16_384
"""cuSOLVER has been reported to fail in silence from 19,000 rows, so the host factors those."""


def contiguous(matrix: Array) -> Array:
    """Row by row in memory, which OpenBLAS multiplies fastest as a thin right operand."""
    return np.ascontiguousarray(matrix) if isinstance(matrix, np.ndarray) else matrix


def column_sums(block: Array, space: Space) -> Array:
    """A product with ones: faster than `sum(axis=0)` in NumPy, and far faster in CuPy."""
    if isinstance(block, SparseBlock):
        return block.column_sums()
    height, width = block.shape
    in_lanes = space.is_numpy and (height <= 512 or block.flags.f_contiguous)
    if space.double or in_lanes or height < 2 * _RUN:
        return space.ones(height) @ block
    # A float32 sum of thousands of like terms can lose four digits, so take them in short runs.
    whole = height // _RUN * _RUN
    runs = space.ones(_RUN) @ space.xp.reshape(block[:whole, :], (_RUN, -1))
    runs = space.xp.reshape(runs, (-1, width))
    if whole < height:
        runs = space.xp.concat([runs, block[whole:, :]])
    return column_sums(runs, space)


def column_squares(block: Array, space: Space) -> Array:
    """The sum of squares of each column."""
    if isinstance(block, SparseBlock):
        return block.column_squares()
    if space.is_numpy:
        return np.einsum("ij,ij->j", block, block)
    return column_sums(block * block, space)


def outside(block: Array, thin: Array) -> Array:
    """Each row, less its part along the orthonormal columns of `thin`."""
    return block - (block @ thin) @ thin.T


def column_extremes(block: Array, space: Space) -> tuple[Array, Array]:
    if isinstance(block, SparseBlock):
        return block.column_extremes()
    return space.xp.min(block, axis=0), space.xp.max(block, axis=0)


def scatter(blocks: Iterable[Array], width: int, work: Space) -> Array:
    """The sum of `block.T @ block`, multiplied in `work` and added up in float64."""
    # NumPy's own product also calls `syrk`, but mirrors each result: too slow for wide blocks.
    if work.is_numpy and width > 128:
        return native.scatter(blocks, width, work)
    total = Total(work, width, width)
    for block in blocks:
        total.add(block.T @ block)
    return total.value()


def triangle(blocks: Iterable[Array], width: int, work: Space) -> Array:
    """A square float64 upper triangle R such that `R.T @ R` is the sum of `block.T @ block`."""
    if work.is_numpy:
        return native.triangle(blocks, width)
    R, probe = work.zeros(width, width), _probe(width, work)
    squares = Total(work, width)
    for block in blocks:
        squares.add((block @ probe) @ block)
        R = work.library.triangle(work.xp.concat([R, block]))
    _verify("QR factorisation", R, lambda probe: ((R @ probe) @ R, squares.value()))
    return work.precise.put(R)


def orthonormal_rows(rows: Array) -> Array:
    """Gram-Schmidt's result up to signs, but orthonormal whatever the rank."""
    space = Space.of(rows)
    if space.is_numpy:
        with threaded_blas(rows.shape[0] ** 2 * rows.shape[1]):
            return native.orthonormal_rows(rows)
    Q, R = space.xp.linalg.qr(rows.T)
    _verify("QR factorisation", rows.T, lambda probe: (Q @ (R @ probe), rows.T @ probe))
    return Q.T


def leading_eigenpairs(
    matrix: Array, wanted: Callable[[HostArray], int] = len
) -> tuple[HostArray, Array]:
    """Every eigenvalue of a symmetric matrix, and the first `wanted(values)` eigenvectors."""
    space, size = Space.of(matrix), matrix.shape[0]
    if size > LARGEST_ON_GPU or (space.is_numpy and size >= _SMALLEST_WORTH_LAPACK_CALLS):
        with threaded_blas(2 * size**3):
            values, vectors = native.leading_eigenpairs(HOST.put(matrix), wanted)
        return values, space.put(vectors)
    ascending, vectors = space.library.eigh(matrix)
    _verify_product("eigendecomposition", matrix, vectors, ascending, vectors.T)
    values = HOST.put(ascending)[::-1]
    return values, space.xp.flip(vectors.T, axis=0)[: wanted(values), :]


def right_svd(matrix: Array) -> tuple[HostArray, Array]:
    """Singular values, each within a few eps of the first, and right singular vectors."""
    short, long = sorted(matrix.shape)
    if short > LARGEST_ON_GPU or short * long >= 2**31:  # cuSOLVER counts in 32 bits
        matrix = HOST.put(matrix)
    wide = matrix.shape[0] < long
    tall = matrix.T if wide else matrix  # on which LAPACK is much quicker
    with threaded_blas(4 * short**2 * long):
        left, singular, right = Space.of(matrix).library.svd(tall)
    _verify_product("SVD", tall, left, singular, right)
    return HOST.put(singular), left.T if wide else right


def graded_svd(matrix: Array) -> tuple[HostArray, HostArray]:
    """As `right_svd`, but small columns keep their accuracy. The standard has no such routine."""
    return native.jacobi_svd(HOST.put(matrix))


def downdate(matrix: Array, offset: HostArray) -> Array:
    """`matrix - outer(offset, offset)`. `matrix` is consumed."""
    offset = Space.of(matrix).put(offset)
    matrix -= offset[:, None] * offset
    return matrix


def scale(matrix: Array, weight: HostArray) -> Array:
    """`matrix * outer(weight, weight)`. `matrix` is consumed."""
    weight = Space.of(matrix).put(weight)
    matrix *= weight[:, None]  # one at a time, since their product can overflow
    matrix *= weight
    return matrix


def _probe(length: int, space: Space) -> Array:
    return space.put(np.random.default_rng(0).standard_normal(length))


def _verify_product(name: str, matrix: Array, left: Array, middle: Array, right: Array) -> None:
    _verify(name, matrix, lambda probe: (left @ (middle * (right @ probe)), matrix @ probe))


def _verify(name: str, matrix: Array, sides: Callable[[Array], tuple[Array, Array]]) -> None:
    """Try an identity on one vector. NumPy raises when it fails, but others return rubbish."""
    space = Space.of(matrix)
    if space.is_numpy:
        return
    found, expected = map(HOST.put, sides(_probe(matrix.shape[1], space)))
    size = np.abs(expected).max()
    # Data that is not finite, or is out of range, is for the caller to deal with.
    in_range = space.finfo.tiny / space.eps < size < space.finfo.max * space.eps
    if in_range and not np.abs(found - expected).max() <= 8 * space.eps**0.5 * size:
        raise np.linalg.LinAlgError(
            f"The {name} of a matrix with {matrix.shape[1]} columns failed on "
            f"{space.library.device}: its factors do not give the matrix back. Fit with "
            "device='cpu', or with another svd_solver."
        )
