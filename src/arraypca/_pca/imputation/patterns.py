"""The holes of some rows under a full Gaussian, solved once for each pattern of holes.

With the precision matrix P, the holes m of a centred row x, which is zero in them, have the
covariance `C = inv(P[m, m])` and the mean `-C @ (P @ x)[m]`.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..._backend import linalg
from ..._backend.cpu import threads
from ..._backend.space import HostArray

# A batch has about this many entries of the matrices C, so that its work stays in cache.
_ENTRIES_AT_ONCE = 2**16
# An entry of C takes as long as this many multiplications.
_COST_OF_AN_ENTRY = 4000


class Moments(NamedTuple):
    """The total weight of some completed rows, their weighted sum, and their sums of products."""

    weight: float
    sums: HostArray
    products: HostArray


class _Batch(NamedTuple):
    """Patterns that have equally many holes, and about equally many rows."""

    columns: HostArray
    """The holes of each pattern, of shape (patterns, holes)."""
    cells: HostArray
    """The flat positions of the holes, of shape (patterns, rows, holes). Rows may be repeated."""
    weights: HostArray
    """The weight of all the rows of each pattern."""


class PatternedRows:
    """Rows that are grouped by pattern of holes, to be completed by one Gaussian after another."""

    def __init__(self, values: HostArray, absent: HostArray, weights: HostArray) -> None:
        self.width = values.shape[1]
        has_holes = absent.any(axis=1)
        self._complete = _moments(values[~has_holes], weights[~has_holes])
        self._values = values[has_holes]
        self._known = ~absent[has_holes]
        self._weights = weights[has_holes]
        self._batches = list(_batches(absent[has_holes], self._weights))
        entries = sum(batch.columns.size * batch.columns.shape[1] for batch in self._batches)
        self._workers = threads.useful_threads(_COST_OF_AN_ENTRY * entries, multiplies=False)

    def completed(self, mean: HostArray, precision: HostArray) -> tuple[HostArray, HostArray]:
        """Fill the holes under the Gaussian with this mean and this inverse covariance.

        It gives only the incomplete rows, with each hole at its mean, and then the weighted sum of
        their holes' covariances, which is `width` by `width`.
        """
        filled = self._values - mean
        filled *= self._known
        pulls = linalg.matmul(filled, precision)
        shares = [iter(self._batches[worker :: self._workers]) for worker in range(self._workers)]
        products = np.sum(threads.in_parallel(_fill, shares, filled, pulls, precision), axis=0)
        filled += mean
        return filled, products

    def moments(self, mean: HostArray, precision: HostArray) -> Moments:
        """Give the expected moments of all the rows under a Gaussian, given their known cells."""
        filled, hole_products = self.completed(mean, precision)
        incomplete = _moments(filled, self._weights)
        return Moments(
            self._complete.weight + incomplete.weight,
            self._complete.sums + incomplete.sums,
            self._complete.products + incomplete.products + hole_products,
        )


def holes_by_pattern(absent: HostArray) -> HostArray:
    """Count the holes of each distinct pattern."""
    return np.count_nonzero(absent[_patterns(absent)[0]], axis=1)


def _patterns(absent: HostArray) -> tuple[HostArray, HostArray]:
    """Give the index of one row for each distinct pattern of holes, and each row's pattern."""
    packed = np.ascontiguousarray(np.packbits(absent, axis=1))
    keys = packed.view(f"S{packed.shape[1]}").ravel()
    return np.unique(keys, return_index=True, return_inverse=True)[1:]


def _batches(absent: HostArray, weights: HostArray) -> Iterator[_Batch]:
    """Yield the patterns of holes in batches of one shape, each of which is solved at once."""
    examples, pattern_of_row = _patterns(absent)
    rows_by_pattern = np.argsort(pattern_of_row, kind="stable")
    heights = np.bincount(pattern_of_row)
    starts = np.cumsum(heights) - heights
    pattern_weights = np.bincount(pattern_of_row, weights)
    hole_counts = np.count_nonzero(absent[examples], axis=1)
    # Heights within a factor of two share a batch, and the lesser ones repeat their last row.
    kinds = hole_counts * 64 + np.frexp(heights)[1]
    for kind in np.unique(kinds):
        alike = np.flatnonzero(kinds == kind)
        n_holes = int(hole_counts[alike[0]])
        batch_size = max(_ENTRIES_AT_ONCE // n_holes**2, 1)
        for patterns in np.split(alike, range(batch_size, len(alike), batch_size)):
            columns = np.nonzero(absent[examples[patterns]])[1].reshape(len(patterns), n_holes)
            offsets = np.minimum(np.arange(heights[patterns].max()), heights[patterns, None] - 1)
            rows = rows_by_pattern[starts[patterns, None] + offsets]
            cells = rows[:, :, None] * absent.shape[1] + columns[:, None, :]
            yield _Batch(columns, cells, pattern_weights[patterns])


def _fill(
    batches: Iterator[_Batch], filled: HostArray, pulls: HostArray, precision: HostArray
) -> HostArray:
    """Write the means of the batches' holes to `filled`, and give the sum of their covariances.

    `filled` holds centred rows that are zero in their holes, and `pulls` is `filled @ precision`.
    The sum is weighted, and has the shape of `precision`.
    """
    width = len(precision)
    total = np.zeros(width * width)
    for columns, cells, weights in batches:
        pairs = columns[:, :, None] * width + columns[:, None, :]
        covariances = np.linalg.inv(precision.take(pairs))
        filled.put(cells, -pulls.take(cells) @ covariances.mT)
        covariances *= weights[:, None, None]
        np.add.at(total, pairs.ravel(), covariances.ravel())
    return total.reshape(width, width)


def _moments(rows: HostArray, weights: HostArray) -> Moments:
    """Give the weighted moments of `rows`, which are overwritten."""
    sums = weights @ rows
    rows *= np.sqrt(weights)[:, None]
    return Moments(float(weights.sum()), sums, rows.T @ rows)
