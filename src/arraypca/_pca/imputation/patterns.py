"""The holes of some rows under a full Gaussian, solved once for each pattern of holes.

A row's pattern is the set of columns that it lacks.

With the inverse covariance P, the holes m of a centred row x, which is zero in them, have the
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
# An entry of C takes as long as this many multiplications. This only sets the number of threads.
_COST_OF_AN_ENTRY = 4000
# No count of rows has this many bits, so `holes * _MOST_BITS + bits` holds both numbers in one key.
_MOST_BITS = 64


class Moments(NamedTuple):
    """The total weight of some completed rows, their weighted sum, and their sums of products."""

    weight: float
    """The sum of the rows' weights."""
    sums: HostArray
    """`weights @ rows`, with an entry for each column."""
    products: HostArray
    """The sum of `weight * outer(row, row)`, which is about zero and not about the mean."""


class _Batch(NamedTuple):
    """Patterns of holes that have equally many holes and about equally many rows."""

    columns: HostArray
    """The columns that each pattern lacks, of shape (patterns, holes)."""
    cells: HostArray
    """The flat positions of the holes, of shape (patterns, rows, holes). Rows may be repeated."""
    weights: HostArray
    """The weight of all the rows of each pattern."""


class PatternedRows:
    """Rows that are grouped by pattern of holes, to be completed by one Gaussian after another."""

    def __init__(self, values: HostArray, absent: HostArray, weights: HostArray) -> None:
        """Group the rows of `values`, given the mask of their holes and a weight for each row.

        A hole may hold any finite number. The arguments are not changed.
        """
        self.width = values.shape[1]
        has_holes = absent.any(axis=1)
        self._without_holes = _moments(values[~has_holes], weights[~has_holes])
        self._values = values[has_holes]
        self._known = ~absent[has_holes]
        self._weights = weights[has_holes]
        self._batches = list(_batches(absent[has_holes], self._weights))
        entries = sum(batch.columns.size * batch.columns.shape[1] for batch in self._batches)
        self._workers = threads.useful_threads(_COST_OF_AN_ENTRY * entries, multiplies=False)

    def filled(self, mean: HostArray, precision: HostArray) -> tuple[HostArray, HostArray]:
        """Fill the holes under the Gaussian with `mean` and the inverse covariance `precision`.

        It gives two matrices. The first has only the rows that have holes, in their order and not
        centred, with each hole at its mean given the row's known cells. The second is the weighted
        sum over those rows of the covariance of their holes about those means, and is `width` by
        `width`.
        """
        filled = self._values - mean
        filled *= self._known
        pulls = linalg.matmul(filled, precision)
        by_worker = [iter(self._batches[i :: self._workers]) for i in range(self._workers)]
        products = np.sum(threads.in_parallel(_fill, by_worker, filled, pulls, precision), axis=0)
        filled += mean
        return filled, products

    def moments(self, mean: HostArray, precision: HostArray) -> Moments:
        """Give all the rows' total weight, and their expected weighted sums and sums of products.

        The holes follow the Gaussian with this `mean` and the inverse covariance `precision`, given
        their rows' known cells. The products are about zero, and include the holes' covariances.
        """
        filled, hole_products = self.filled(mean, precision)
        incomplete = _moments(filled, self._weights)
        return Moments(
            self._without_holes.weight + incomplete.weight,
            self._without_holes.sums + incomplete.sums,
            self._without_holes.products + incomplete.products + hole_products,
        )


def holes_by_pattern(absent: HostArray) -> HostArray:
    """Give the number of holes in each distinct row of the mask `absent`, as a vector."""
    return np.count_nonzero(absent[_patterns(absent)[0]], axis=1)


def _patterns(absent: HostArray) -> tuple[HostArray, HostArray]:
    """Find the patterns of holes, which are the distinct rows of the mask `absent`.

    It gives two vectors: for each pattern the index of the first row that has it, and for each row
    the number of its pattern.
    """
    packed = np.ascontiguousarray(np.packbits(absent, axis=1))
    keys = packed.view(f"S{packed.shape[1]}").ravel()
    return np.unique(keys, return_index=True, return_inverse=True)[1:]


def _batches(absent: HostArray, weights: HostArray) -> Iterator[_Batch]:
    """Group rows by the columns that they lack, and yield those patterns in batches of one shape.

    `absent` marks the holes of rows that each have at least one, and `weights` has a weight for
    each row. Every pattern is in one batch, whose systems can be solved as one stack. The positions
    in a batch index the flattened `absent`.
    """
    examples, pattern_of_row = _patterns(absent)
    rows_by_pattern = np.argsort(pattern_of_row, kind="stable")
    row_counts = np.bincount(pattern_of_row)
    starts = np.cumsum(row_counts) - row_counts
    pattern_weights = np.bincount(pattern_of_row, weights)
    hole_counts = np.count_nonzero(absent[examples], axis=1)
    # Patterns share a batch if they have equally many holes, and their counts of rows have equally
    # many bits. Those with fewer rows repeat their last one.
    kinds = hole_counts * _MOST_BITS + np.frexp(row_counts)[1]
    for kind in np.unique(kinds):
        alike = np.flatnonzero(kinds == kind)
        n_holes = int(hole_counts[alike[0]])
        batch_size = max(_ENTRIES_AT_ONCE // n_holes**2, 1)
        for patterns in np.split(alike, range(batch_size, len(alike), batch_size)):
            columns = np.nonzero(absent[examples[patterns]])[1].reshape(len(patterns), n_holes)
            offsets = np.minimum(
                np.arange(row_counts[patterns].max()), row_counts[patterns, None] - 1
            )
            rows = rows_by_pattern[starts[patterns, None] + offsets]
            cells = rows[:, :, None] * absent.shape[1] + columns[:, None, :]
            yield _Batch(columns, cells, pattern_weights[patterns])


def _fill(
    batches: Iterator[_Batch], filled: HostArray, pulls: HostArray, precision: HostArray
) -> HostArray:
    """Write the conditional means of the batches' holes to `filled`, and sum their covariances.

    `filled` holds centred rows that are zero in their holes. `precision` is the Gaussian's inverse
    covariance, and `pulls` is `filled @ precision`. The result, in the shape of `precision`, is the
    weighted sum over the batches' rows of the covariance of their holes given their known cells.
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
    """Give the total weight of `rows`, their weighted sum, and their weighted sums of products.

    The products are about zero, not about the mean. `rows` is overwritten.
    """
    sums = weights @ rows
    rows *= np.sqrt(weights)[:, None]
    return Moments(float(weights.sum()), sums, rows.T @ rows)
