"""The SVD of a NumPy matrix to float32's precision, from its square in float64.

The square of a matrix X here means `X.T @ X`, whose eigenvalues are X's squared singular values.

`eigh` takes under half the time of an SVD, and needs only the wanted vectors. Squaring leaves each
squared singular value an error of some float64 eps times the largest, which float32 cannot show
unless the value is small. The vectors of the small values still span the right space. So the matrix
is multiplied by those, and squared again at their own scale.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .. import linalg
from ..precision import DOUBLE_EPS
from ..space import HOST, HostArray
from . import lapack

# The error that squaring leaves in each eigenvalue, as a fraction of the largest. The BLAS adds up
# to 512 terms in turn, and each can lose a quarter of an eps. This is twice that worst case.
_SQUARING_ERROR = 256 * DOUBLE_EPS
# An eigenvalue below this fraction of the largest is called small, as that error then exceeds
# float32's rounding of it. The others are called large.
_SMALL_BELOW = _SQUARING_ERROR / 2.0**-24
# Finding up to this fraction of the vectors, and completing the basis, beats finding them all.
_MOST_TO_FIND_APART = 1 / 8


class Squares(NamedTuple):
    """A matrix's squared singular values with their errors, and its leading right vectors."""

    values: HostArray
    """All the squared singular values, in descending order."""
    errors: HostArray
    """The absolute error that squaring adds to each of `values`, beyond that of any SVD."""
    vectors: HostArray
    """The right singular vectors of the leading values, as rows."""


def squared_svd(matrix: HostArray, wanted: Callable[[HostArray], int]) -> Squares:
    """Find a matrix's squared singular values and leading right vectors, to float32's precision.

    `matrix` is float64 and not all zero, and the squares of its entries must not overflow or
    underflow. `wanted` takes the descending squared values, and says how many vectors to give, at
    least 1. It is called several times, as those values are refined.

    The result has all `min(matrix.shape)` squared `values` in descending order, their `errors`, and
    the `vectors` as rows. An error is absolute, and is only what squaring adds: the caller must add
    the error that any float64 SVD has.
    """
    if matrix.shape[0] >= matrix.shape[1]:
        return _of_tall(matrix, wanted)
    left = _of_tall(matrix.T, wanted)
    return left._replace(vectors=_right_vectors(matrix, left))


def _of_tall(matrix: HostArray, wanted: Callable[[HostArray], int]) -> Squares:
    """Find the squared singular values and leading right vectors of a tall or square matrix.

    `wanted` takes the descending squared values, and says how many vectors to give. The result has
    every squared value, the absolute error that squaring adds to each, and the vectors as rows.
    They come from `eigh` of `matrix.T @ matrix`, and small values that matter are then refined.
    """
    size = matrix.shape[1]

    def needed(values: HostArray) -> int:
        """Count the vectors to find: enough for the space of the small values, if those matter."""
        if _is_precise(values, wanted(values)):
            return wanted(values)
        n_large = _count_large(values)
        return n_large if n_large <= _MOST_TO_FIND_APART * size else size

    values, vectors = lapack.eigenpairs(_square(matrix), needed)
    first = Squares(np.maximum(values, 0), np.full(size, _SQUARING_ERROR * values[0]), vectors)
    return first if _is_precise(values, wanted(values)) else _refined(matrix, first, wanted)


def _is_precise(values: HostArray, count: int) -> bool:
    """Tell whether the descending eigenvalues of `X.T @ X` are precise enough for float32 results.

    That is so if each of the first `count`, and the mean of the rest, is at least `_SMALL_BELOW`
    times the largest. Below that, float32 could show the rounding of the product.
    """
    least = values[count:].mean() if count < len(values) else values[-1]
    return bool(least >= _SMALL_BELOW * values[0])


def _refined(matrix: HostArray, first: Squares, wanted: Callable[[HostArray], int]) -> Squares:
    """Give a copy of `first` whose small squared singular values and their vectors are more exact.

    `first` comes from `eigh` of `matrix.T @ matrix`. A value is small below `_SMALL_BELOW` times
    the largest, and `first` has either all the vectors or just those of the large values. The
    matrix is projected on the subspace orthogonal to the latter, and decomposed again at that
    smaller scale.

    `wanted` takes the descending squared values, and says how many right vectors to give.
    """
    n_large = _count_large(first.values)
    basis = first.vectors
    if len(basis) < matrix.shape[1]:
        basis = lapack.orthonormal_rows(basis, completed=True)
    others = basis[n_large:]
    last_large = first.values[n_large - 1]

    def joined(small: HostArray) -> HostArray:
        """List the large values and then these small ones, clipped so that the whole descends."""
        return np.concatenate([first.values[:n_large], np.clip(small, 0, last_large)])

    def wanted_of_small(small: HostArray) -> int:
        """Count the vectors to find for these small values, which is at least one."""
        return max(wanted(joined(small)) - n_large, 1)

    square = _square(linalg.matmul(matrix, others.T))
    small, rotation = lapack.eigenpairs(square, wanted_of_small)
    values = joined(small)
    vectors = np.concatenate([first.vectors[:n_large], linalg.matmul(rotation, others)])

    # The first squaring's error also mixes a little of the large values' vectors into `others`. A
    # coupling c between two eigenvalues moves each by at most c, and by about c**2 / gap if they
    # are far apart. The last term below goes smoothly from the one limit to the other.
    coupling = first.errors[0]
    gaps = last_large - values[n_large:]
    errors = _SQUARING_ERROR * values[n_large] + coupling * (coupling / (coupling + gaps))
    return Squares(
        values, np.concatenate([first.errors[:n_large], errors]), vectors[: wanted(values)]
    )


def _square(matrix: HostArray) -> HostArray:
    """Give `matrix.T @ matrix` in float64, on the BLAS's threads if it is large."""
    total = lapack.SyrkTotal(HOST, matrix.shape[1], alone=True)
    total.add(matrix)
    return total.value()


def _count_large(values: HostArray) -> int:
    """Count the descending eigenvalues of `X.T @ X` of at least `_SMALL_BELOW` times the first.

    In those, the rounding of the product is too small for float32 to show.
    """
    return int(np.count_nonzero(values >= _SMALL_BELOW * values[0]))


def _right_vectors(matrix: HostArray, left: Squares) -> HostArray:
    """Give the leading right singular vectors of a wide matrix as orthonormal rows.

    `left` is the decomposition of `matrix.T`: its `values` are the squared singular values, and its
    `vectors` are the leading left singular vectors of `matrix`. The result has a row for each of
    those.
    """
    rows = linalg.matmul(left.vectors, matrix)
    count = _count_large(left.values[: len(rows)])
    large, small = rows[:count], rows[count:]
    large /= np.sqrt(linalg.row_squares(large, HOST))[:, None]
    if len(small):
        # Noise below the product's own rounding gives a direction to the rows of a zero value.
        noise = DOUBLE_EPS * np.sqrt(left.values[0] / matrix.shape[1])
        small += noise * np.random.default_rng(0).standard_normal(small.shape)
        for _ in range(2):  # the second time takes out what the first one's rounding let back in
            small -= linalg.matmul(linalg.matmul(small, large.T), large)
            small[...] = lapack.orthonormal_rows(small)
    return rows
