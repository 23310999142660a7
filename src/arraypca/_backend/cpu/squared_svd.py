"""The SVD of a NumPy matrix to float32's precision, from its square in float64.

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

# The error of squaring, as a fraction of the largest square: twice the worst drift of its sums.
_ERROR = 256 * DOUBLE_EPS
# In a square below this fraction of the largest, float32 could show that error.
_SMALL = _ERROR / 2.0**-24
# Finding up to this fraction of the vectors, and completing the basis, beats finding them all.
_FEW = 1 / 8


class Squares(NamedTuple):
    """Each squared singular value with its error, and the leading right vectors."""

    values: HostArray
    errors: HostArray
    """What squaring adds to the error that any SVD has."""
    vectors: HostArray


def squared_svd(matrix: HostArray, wanted: Callable[[HostArray], int]) -> Squares:
    """Find a float64 matrix's squared singular values, their errors and leading right vectors.

    `wanted` is called with the descending values, and says how many vectors to give, as rows. The
    matrix's squares must be in range, and not all zero.
    """
    if matrix.shape[0] >= matrix.shape[1]:
        return _of_tall(matrix, wanted)
    left = _of_tall(matrix.T, wanted)
    return left._replace(vectors=_right_vectors(matrix, left))


def _of_tall(matrix: HostArray, wanted: Callable[[HostArray], int]) -> Squares:
    """Do the work of `squared_svd` for a matrix that has at least as many rows as columns."""
    size = matrix.shape[1]

    def needed(values: HostArray) -> int:
        """Count the vectors to find: enough for the space of the small values, if those matter."""
        if _is_precise(values, wanted(values)):
            return wanted(values)
        large = _count_large(values)
        return large if large <= _FEW * size else size

    values, vectors = lapack.eigenpairs(_square(matrix), needed)
    first = Squares(np.maximum(values, 0), np.full(size, _ERROR * values[0]), vectors)
    return first if _is_precise(values, wanted(values)) else _refined(matrix, first, wanted)


def _is_precise(values: HostArray, count: int) -> bool:
    """Tell whether one squaring suffices for the first `count` values and the sum of the rest."""
    least = values[count:].mean() if count < len(values) else values[-1]
    return bool(least >= _SMALL * values[0])


def _refined(matrix: HostArray, first: Squares, wanted: Callable[[HostArray], int]) -> Squares:
    """Find the small values of `first` and their vectors again, at their own scale.

    This squares the matrix again, in the subspace that is orthogonal to the large values' vectors.
    """
    large = _count_large(first.values)
    basis = first.vectors
    if len(basis) < matrix.shape[1]:
        basis = lapack.orthonormal_rows(basis, completed=True)
    others = basis[large:]
    last_large = first.values[large - 1]

    def joined(small: HostArray) -> HostArray:
        return np.concatenate([first.values[:large], np.clip(small, 0, last_large)])

    square = _square(linalg.matmul(matrix, others.T))
    small, rotation = lapack.eigenpairs(square, lambda small: max(wanted(joined(small)) - large, 1))
    values = joined(small)
    vectors = np.concatenate([first.vectors[:large], linalg.matmul(rotation, others)])

    # The first error couples the small values to the large, which counts for less past a gap.
    coupling = first.errors[0]
    gaps = last_large - values[large:]
    errors = _ERROR * values[large] + coupling * (coupling / (coupling + gaps))
    return Squares(
        values, np.concatenate([first.errors[:large], errors]), vectors[: wanted(values)]
    )


def _square(matrix: HostArray) -> HostArray:
    """Give `matrix.T @ matrix`."""
    total = lapack.SyrkTotal(HOST, matrix.shape[1], alone=True)
    total.add(matrix)
    return total.value()


def _count_large(values: HostArray) -> int:
    """Count the descending values that one squaring gives precisely enough."""
    return int(np.count_nonzero(values >= _SMALL * values[0]))


def _right_vectors(matrix: HostArray, left: Squares) -> HostArray:
    """Turn left singular vectors into orthonormal right ones."""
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
