"""Dense linear algebra on any array library, with a shortcut for NumPy where it pays.

Vectors are rows throughout, in descending order of their eigenvalue or singular value.
"""

from collections.abc import Callable, Iterable
from itertools import pairwise

import numpy as np

from . import blas, lapack
from .accumulators import Total
from .devices import device_of, to_numpy_together
from .space import HOST, Array, HostArray, Space

_SMALLEST_WORTH_LAPACK_CALLS = 12  # NumPy's own would wake the BLAS's threads for a larger matrix
_WIDEST_QUICK_TO_MIRROR = 128
_SHORT_RUN = 32

RUN = 1024
"""Off the host, a float32 product sums at most this many terms. A library adds them in turn,
and tensor cores truncate as they do so: by about 5e-6 for this many, in a published model."""

LARGEST_ON_GPU = 16_384
"""cuSOLVER has been reported to fail in silence from 19,000 rows, so the host factors those."""


def contiguous(matrix: Array) -> Array:
    """Row by row in memory, which OpenBLAS multiplies fastest as a thin right operand."""
    return np.ascontiguousarray(matrix) if isinstance(matrix, np.ndarray) else matrix


def matmul(a: Array, b: Array, out: HostArray | None = None, alone: bool = False) -> Array:
    """`a @ b` for two matrices. It may use the BLAS's threads if `alone`: the only worker."""
    if not isinstance(a, np.ndarray):
        return device_of(a).matmul(a, b, out)
    return np.matmul(a, b, out) if alone else blas.matmul(a, b, out)


def matmul_between_passes(a: Array, b: Array) -> Array:
    """`a @ b` while no workers run, and so on the BLAS's threads if it is large enough for them."""
    large = 2 * a.shape[0] * a.shape[1] * b.shape[1] >= blas.WORTH_THREADS / 2
    return matmul(a, b, alone=large)


def clip(array: Array, low: float, high: float) -> Array:
    """As the standard's `clip`, which on CuPy would wait for the GPU."""
    if isinstance(array, np.ndarray):
        return np.clip(array, low, high)
    xp = device_of(array).xp
    return xp.where(array < low, low, xp.where(array > high, high, array))


def column_sums(block: Array, space: Space) -> Array:
    """A product with ones: faster than `sum(axis=0)` in NumPy, and far faster in CuPy."""
    height, width = block.shape
    in_lanes = space.is_numpy and (height <= 512 or block.flags.f_contiguous)
    if space.double or in_lanes or height < 2 * _SHORT_RUN:
        return matmul(space.ones(1, height), block)[0, :]
    # A float32 sum of thousands of like terms can lose four digits, so take them in short runs.
    whole = height // _SHORT_RUN * _SHORT_RUN
    runs = matmul(space.ones(1, _SHORT_RUN), space.xp.reshape(block[:whole, :], (_SHORT_RUN, -1)))
    runs = space.xp.reshape(runs, (-1, width))
    if whole < height:
        runs = space.xp.concat([runs, block[whole:, :]])
    return column_sums(runs, space)


def column_squares(block: Array, space: Space) -> Array:
    """The sum of squares of each column."""
    return column_dots(block, block, space)


def close_column_squares(block: Array, space: Space) -> Array:
    """As `column_squares`, and within a few eps whatever the values: it adds them in short runs."""
    whole = block.shape[0] // _SHORT_RUN * _SHORT_RUN
    if not (space.is_numpy and whole):
        return column_squares(block, space)
    runs = block[:whole].reshape(-1, _SHORT_RUN, block.shape[1])
    squares = np.einsum("rij,rij->rj", runs, runs).sum(axis=0, dtype=np.float64)
    return squares + column_squares(block[whole:], space)


def column_dots(a: Array, b: Array, space: Space) -> Array:
    """The product of each column of `a` with that of `b`."""
    return np.einsum("ij,ij->j", a, b) if space.is_numpy else column_sums(a * b, space)


def row_squares(block: Array, space: Space) -> Array:
    """The sum of squares of each row."""
    if space.is_numpy:
        return np.einsum("ij,ij->i", block, block)
    return space.xp.sum(block * block, axis=1)


class ProductTotal(Total):
    """The sum of `a.T @ b` over the blocks that are added, or of `a.T @ a`."""

    add_product = Total.add

    def add(self, term: Array, other: Array | None = None, alone: bool = True) -> None:
        space, a, b = self._space, term, term if other is None else other
        if space.double or space.is_numpy:  # whose BLAS takes its sums in runs by itself
            super().add(matmul(a.T, b, None, alone))
            return
        # The runs' products take no more memory than the block.
        height = a.shape[0]
        step = max(min(height // b.shape[1], height // RUN), 1) * RUN
        whole = height // RUN * RUN
        for start, stop in pairwise([*range(0, whole, step), whole, height]):
            if stop > start:
                runs = max((stop - start) // RUN, 1)
                parts = space.device.multiply_runs(a[start:stop, :], b[start:stop, :], runs)
                super().add(space.xp.sum(parts, axis=0, dtype=space.ladder[-1].dtype))


def scatter_total(space: Space, width: int, alone: bool) -> ProductTotal | lapack.SyrkTotal:
    """An empty sum of `block.T @ block`, multiplied in `space` and added up in float64."""
    # NumPy's own product also calls `syrk`, but on the BLAS's threads, and it mirrors each result.
    if space.is_numpy and not (alone and width <= _WIDEST_QUICK_TO_MIRROR):
        return lapack.SyrkTotal(space, width)
    return ProductTotal(space)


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


def leading_eigenpairs(
    matrix: Array, wanted: Callable[[HostArray], int] = len
) -> tuple[HostArray, Array]:
    """Every eigenvalue of a symmetric matrix, and the first `wanted(values)` eigenvectors."""
    space, size = Space.of(matrix), matrix.shape[0]
    if size > LARGEST_ON_GPU or (space.is_numpy and size >= _SMALLEST_WORTH_LAPACK_CALLS):
        values, vectors = lapack.leading_eigenpairs(HOST.put(matrix), wanted)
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


def diagonal(matrix: Array) -> Array:
    """A copy of the diagonal."""
    if isinstance(matrix, np.ndarray):
        return matrix.diagonal().copy()
    return 1 * Space.of(matrix).xp.linalg.diagonal(matrix)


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
