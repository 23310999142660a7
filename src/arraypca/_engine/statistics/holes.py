"""The missing cells of a row, given its other cells, under probabilistic PCA.

Take variances w along the orthonormal columns of V, and the variance s across them. The precision
matrix is then `(I - B @ B.T) / s`, where `B = V * sqrt(1 - s / w)` is called the loadings here. Let
M be the rows of B for the holes of a centred row x, and let x be zero in its holes. With the
regression `G = inv(I - M @ M.T) @ M`, the holes are Gaussian, with the mean `G @ B.T @ x` and the
covariance `s * (I + G @ M.T)`.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..._backend.space import HostArray

_LOADINGS_AT_ONCE = 2**17  # 1 MB of float64, so that a batch's work stays in cache

LEAST_NOISE = 1e-12
"""The least noise, as a fraction of a column's variance, at which float64 can still find G."""


class Holes(NamedTuple):
    """Some rows that lack equally many cells, so that their systems are solved in one batch."""

    rows: HostArray
    """The numbers of the rows."""
    columns: HostArray
    """For each of the rows, the numbers of the columns that it lacks. Shape (rows, holes)."""

    def fill(self, Z: HostArray, loadings: HostArray, scores: HostArray) -> HostArray:
        """Write into the holes of Z their expected values given each row's other cells, in place.

        Z has the shape (n, p), and holds centred rows with zeros in their holes. Only `self.rows`
        are filled. `loadings`, of shape (p, rank), has a column for each component, times `sqrt(1 -
        noise / variance)`, and `scores` is `Z @ loadings`. The result has the shape (rows, holes,
        rank): for each row, the matrix G that turns its scores into its holes' values.
        """
        G = _regressions(loadings[self.columns])
        Z[self.rows[:, None], self.columns] = (G @ scores[self.rows, :, None])[:, :, 0]
        return G


def grouped(absent: HostArray, rank: int) -> Iterator[Holes]:
    """Yield the rows that have holes, in batches whose rows all have the same number of holes.

    `absent` is a boolean matrix that is true at each hole. `rank` is the number of components, by
    which a batch is kept small enough to stay in cache.
    """
    counts = np.count_nonzero(absent, axis=1)
    for count in np.unique(counts[counts > 0]).tolist():
        rows = np.flatnonzero(counts == count)
        height = max(_LOADINGS_AT_ONCE // (count * max(rank, 1)), 1)
        for batch in np.split(rows, range(height, len(rows), height)):
            yield Holes(batch, np.nonzero(absent[batch])[1].reshape(len(batch), count))


def _regressions(M: HostArray) -> HostArray:
    """Give `G = inv(I - M @ M.T) @ M` for each matrix M of a stack, in the stack's shape.

    `M` has the shape (rows, holes, rank). For each row of data, it holds the model's loadings for
    the columns that the row lacks. G turns that row's scores into its holes' expected values. It is
    also `M @ inv(I - M.T @ M)`, which is used if it is less work.
    """
    inverses = np.linalg.inv(_smaller_system(M))
    return inverses @ M if M.shape[1] <= M.shape[2] else M @ inverses


def log_determinants(M: HostArray) -> HostArray:
    """Give `-log(det(I - M @ M.T))` for each matrix M of a stack, as a vector.

    `M` has the shape (rows, holes, rank). For each row of data, it holds the model's loadings for
    the columns that the row lacks. The result is the log-determinant of the covariance of that
    row's holes, given its other cells, in units of the noise variance.
    """
    return -np.linalg.slogdet(_smaller_system(M)).logabsdet


def _smaller_system(M: HostArray) -> HostArray:
    """Give the smaller of `I - M @ M.T` and `I - M.T @ M`, for each M of a stack."""
    products = M @ M.mT if M.shape[1] <= M.shape[2] else M.mT @ M
    return np.subtract(np.eye(products.shape[1]), products, out=products)
