"""Dense linear algebra on any array library, with a shortcut for NumPy where it pays.

Vectors are rows throughout, in descending order of their eigenvalue or singular value.
"""

from collections.abc import Callable, Iterable

import numpy as np

from . import blas, lapack
from .accumulators import Total
from .space import HOST, Array, HostArray, Space

_SMALLEST_WORTH_LAPACK_CALLS = 12  # NumPy's own would wake the BLAS's threads for a larger matrix
_WIDEST_QUICK_TO_MIRROR = 128
_RUN = 32

LARGEST_ON_GPU = 16_384
"""cuSOLVER has been reported to fail in silence from 19,000 rows, so the host factors those."""


def contiguous(matrix: Array) -> Array:
    """Row by row in memory, which OpenBLAS multiplies fastest as a thin right operand."""
    return np.ascontiguousarray(matrix) if isinstance(matrix, np.ndarray) else matrix


def matmul(a: Array, b: Array, out: HostArray | None = None, alone: bool = False) -> Array:
    """`a @ b` for two matrices. It may use the BLAS's threads if `alone`: the only worker."""
    if not isinstance(a, np.ndarray):
        return a @ b
    return np.matmul(a, b, out) if alone else blas.matmul(a, b, out)


def matmul_between_passes(a: Array, b: Array) -> Array:
    """`a @ b` while no workers run, and so on the BLAS's threads if it is large enough for them."""
    large = 2 * a.shape[0] * a.shape[1] * b.shape[1] >= blas.WORTH_THREADS / 2
    return matmul(a, b, alone=large)


def column_sums(block: Array, space: Space) -> Array:
    """A product with ones: faster than `sum(axis=0)` in NumPy, and far faster in CuPy."""
    height, width = block.shape
    in_lanes = space.is_numpy and (height <= 512 or block.flags.f_contiguous)
    if space.double or in_lanes or height < 2 * _RUN:
        return matmul(space.ones(1, height), block)[0, :]
    # A float32 sum of thousands of like terms can lose four digits, so take them in short runs.
    whole = height // _RUN * _RUN
    runs = matmul(space.ones(1, _RUN), space.xp.reshape(block[:whole, :], (_RUN, -1)))
    runs = space.xp.reshape(runs, (-1, width))
    if whole < height:
        runs = space.xp.concat([runs, block[whole:, :]])
    return column_sums(runs, space)


def column_squares(block: Array, space: Space) -> Array:
    """The sum of squares of each column."""
    if space.is_numpy:
        return np.einsum("ij,ij->j", block, block)
    return column_sums(block * block, space)


class ScatterTotal(Total):
    """The sum of `block.T @ block` over the blocks that are added."""

    def add(self, term: Array) -> None:
        super().add(term.T @ term)


def scatter_total(space: Space, width: int, alone: bool) -> ScatterTotal | lapack.SyrkTotal:
    """An empty sum of `block.T @ block`, multiplied in `space` and added up in float64."""
    # NumPy's own product also calls `syrk`, but on the BLAS's threads, and it mirrors each result.
    if space.is_numpy and not (alone and width <= _WIDEST_QUICK_TO_MIRROR):
        return lapack.SyrkTotal(space, width)
    return ScatterTotal(space)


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


def orthonormal_rows(rows: Array) -> Array:
    """Gram-Schmidt's result up to signs, but orthonormal whatever the rank."""
    space = Space.of(rows)
    if space.is_numpy:
        return lapack.orthonormal_rows(rows)
    Q, R = space.xp.linalg.qr(rows.T)
    _verify("QR factorisation", rows.T, lambda probe: (Q @ (R @ probe), rows.T @ probe))
    return Q.T


def leading_eigenpairs(
    matrix: Array, wanted: Callable[[HostArray], int] = len
) -> tuple[HostArray, Array]:
    """Every eigenvalue of a symmetric matrix, and the first `wanted(values)` eigenvectors."""
    space, size = Space.of(matrix), matrix.shape[0]
    if size > LARGEST_ON_GPU or (space.is_numpy and size >= _SMALLEST_WORTH_LAPACK_CALLS):
        values, vectors = lapack.leading_eigenpairs(HOST.put(matrix), wanted)
        return values, space.put(vectors)
    ascending, vectors = space.device.eigh(matrix)
    _verify_product("eigendecomposition", matrix, vectors, ascending, vectors.T)
    values = HOST.put(ascending)[::-1]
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
    _verify_product("SVD", tall, left, singular, right)
    return HOST.put(singular), left.T if wide else right


def graded_svd(matrix: Array) -> tuple[HostArray, HostArray]:
    """As `right_svd`, but small columns keep their accuracy. The standard has no such routine."""
    return lapack.jacobi_svd(HOST.put(matrix))


def downdate(matrix: Array, offset: HostArray) -> Array:
    """`matrix - outer(offset, offset)`. `matrix` is consumed."""
    offset = Space.of(matrix).put(offset)
    matrix -= offset[:, None] * offset
    return matrix


def scale(matrix: Array, gain: HostArray) -> Array:
    """`matrix * outer(gain, gain)`, for a vector or for one number. `matrix` is consumed."""
    if gain.ndim == 0:
        matrix *= float(gain) ** 2
        return matrix
    gain = Space.of(matrix).put(gain)
    matrix *= gain[:, None]  # one at a time, since their product can overflow
    matrix *= gain
    return matrix


def diagonal(matrix: Array) -> HostArray:
    """A copy of the diagonal, on the host."""
    if isinstance(matrix, np.ndarray):
        return matrix.diagonal().copy()
    return HOST.put(Space.of(matrix).xp.linalg.diagonal(matrix)).copy()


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
            f"{space.device.place}: its factors do not give the matrix back. Fit with "
            "device='cpu', or with another svd_solver."
        )
