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

_LOADINGS_AT_ONCE = 2**17  # so that a group's work stays in cache

LEAST_NOISE = 1e-12
"""The least noise, as a share of a column's variance, at which float64 can still find G."""


class Holes(NamedTuple):
    """Some rows that lack equally many cells, so that their systems are solved in one batch."""

    rows: HostArray
    columns: HostArray
    """For each of the rows, the columns that it lacks."""

    def fill(self, Z: HostArray, loadings: HostArray, scores: HostArray) -> HostArray:
        """Write each hole's conditional mean into Z, and return the regression G of each row.

        `scores` holds `B.T @ x` for every row of Z. The result has the shape (rows, holes, rank).
        """
        G = _regressions(loadings[self.columns])
        Z[self.rows[:, None], self.columns] = (G @ scores[self.rows, :, None])[:, :, 0]
        return G


def grouped(absent: HostArray, rank: int) -> Iterator[Holes]:
    """Group the rows that have holes by their number of holes, in batches that stay in cache.

    `absent` is a boolean matrix that is true at each hole. `rank` is the number of components.
    """
    counts = np.count_nonzero(absent, axis=1)
    for count in np.unique(counts[counts > 0]).tolist():
        rows = np.flatnonzero(counts == count)
        height = max(_LOADINGS_AT_ONCE // (count * max(rank, 1)), 1)
        for batch in np.split(rows, range(height, len(rows), height)):
            yield Holes(batch, np.nonzero(absent[batch])[1].reshape(len(batch), count))


def _regressions(M: HostArray) -> HostArray:
    """Give `G = inv(I - M @ M.T) @ M` for each M of a stack.

    G is also `M @ inv(I - M.T @ M)`, which is used if it is less work.
    """
    inverses = np.linalg.inv(_smaller_system(M))
    return inverses @ M if M.shape[1] <= M.shape[2] else M @ inverses


def log_determinants(M: HostArray) -> HostArray:
    """Give the log-determinant of the holes' covariance over s, for each M of a stack."""
    return -np.linalg.slogdet(_smaller_system(M)).logabsdet


def _smaller_system(M: HostArray) -> HostArray:
    """Give the smaller of `I - M @ M.T` and `I - M.T @ M`, for each M of a stack."""
    products = M @ M.mT if M.shape[1] <= M.shape[2] else M.mT @ M
    return np.subtract(np.eye(products.shape[1]), products, out=products)
