"""Keep each query's best k rows over blocks of scores. Higher scores win, then earlier rows.

These classes serve `neighbours.scan`. The compiled scan keeps heaps instead, in `scan_tables.Best`.
"""

import math

import numpy as np

from ..._backend.space import Array, HostArray, Space
from .cuda.cuda_best import CudaBest

# `ThresholdBest` counts its candidates in multiples of k for each query. A partition of a whole
# block is dear, so it is done only if this many pass, as in the first block.
_PASSING_TO_PARTITION = 4
# It prunes once it holds this many. Then a sort drops at least half of what it sorts.
_HELD_TO_PRUNE = 2
# It also prunes after this many blocks, so that its list of tiny arrays does not grow without end.
_BLOCKS_TO_PRUNE = 256


class SortedBest:
    """Keeps each query's best k rows by sorting, in any array library.

    No shape depends on the scores, so that a GPU never waits.
    """

    queries_at_once = 1024
    """The most queries that one instance should take. It bounds the size of a block's scores."""

    def __init__(self, space: Space, n_queries: int, k: int) -> None:
        self._space = space
        self._k = k
        self._scores: Array = None
        self._rows: Array = None

    def offer(self, scores: Array, first_row: int) -> None:
        """Merge a block's scores, of shape (rows, queries), into each query's best k.

        The block's rows are numbered from `first_row`, and must follow all those offered before.
        """
        device = self._space.device
        xp = self._space.xp
        height, count = scores.shape
        rows = xp.arange(height, device=device.place)[None, :]
        # The best k rows lie in the k groups of adjacent rows with the highest maxima, or after the
        # last whole group. So `height / size + k * size` scores are sorted, which is least for a
        # size near the square root of `height / k`.
        size = 1 << int(math.log2(max(height / self._k, 1)) / 2)
        if size > 2:
            n_grouped = height // size * size
            maxima = xp.max(xp.reshape(scores[:n_grouped, :], (-1, size, count)), axis=1)
            groups = xp.sort(xp.argsort(-maxima.T, axis=1, stable=True)[:, : self._k], axis=1)
            within = xp.reshape(groups[:, :, None] * size + rows[:, :size], (count, -1))
            # The tail may be empty. One more row is sliced and broadcast with it, and then dropped.
            tail = xp.broadcast_to(rows[:, n_grouped - 1 :], (count, height - n_grouped + 1))[:, 1:]
            rows = xp.concat([within, tail], axis=1)
        rows = xp.broadcast_to(rows, (count, rows.shape[1]))
        queries = xp.arange(count, device=device.place)[:, None]
        self._keep(
            device.lookup(xp.reshape(scores, (-1,)), rows * count + queries), rows + first_row
        )

    def result(self) -> tuple[Array, Array]:
        """Give the best scores and their row numbers, each of shape (n_queries, k), best first.

        If fewer than k rows were offered, there are only that many columns.
        """
        return self._scores, self._rows

    def _keep(self, scores: Array, rows: Array) -> None:
        """Merge candidates with the best so far, and keep each query's best k, best first.

        `scores` and their row numbers `rows` have the shape (queries, candidates). Of equal scores,
        one that was kept before wins, and then the earlier candidate.
        """
        xp = self._space.xp
        if self._scores is not None:
            scores, rows = (
                xp.concat([self._scores, scores], axis=1),
                xp.concat([self._rows, rows], axis=1),
            )
        order = xp.argsort(-scores, axis=1, stable=True)[:, : min(self._k, scores.shape[1])]
        self._scores, self._rows = (
            xp.take_along_axis(array, order, axis=1) for array in (scores, rows)
        )


class ThresholdBest:
    """Keeps each query's best k rows in NumPy, by holding only scores that pass a threshold.

    A query's threshold is its k-th best score when it was last pruned. Once a few blocks are in,
    almost no score passes.
    """

    queries_at_once = 128
    """The most queries that one instance should take. It bounds the size of a block's scores."""

    def __init__(self, space: Space, n_queries: int, k: int) -> None:
        self._space = space
        self._k = k
        self._thresholds = np.full(n_queries, -np.inf, space.host_dtype)
        self._found: list[tuple[HostArray, ...]] = []  # queries, rows and scores
        self._held = 0

    def offer(self, scores: HostArray, first_row: int) -> None:
        """Hold those of a block's scores, of shape (rows, queries), that are above the thresholds.

        The block's rows are numbered from `first_row`, and must follow all those offered before.
        Once too many are held, all but each query's best k are dropped, and its threshold rises to
        the k-th.
        """
        height, count = scores.shape
        k = self._k
        passing = scores > self._thresholds
        if height > k and np.count_nonzero(passing) > _PASSING_TO_PARTITION * count * k:
            passing &= scores >= np.partition(scores.T.copy(), -k)[:, -k]
        hits = np.flatnonzero(passing)
        self._found.append((hits % count, hits // count + first_row, scores.take(hits)))
        self._held += len(hits)
        if self._held > _HELD_TO_PRUNE * k * count or len(self._found) > _BLOCKS_TO_PRUNE:
            self._prune()

    def __add__(self, later: "ThresholdBest") -> "ThresholdBest":
        """Give a new `ThresholdBest` with the candidates of two workers, and change neither.

        The rows of `later` must follow this one's.
        """
        both = ThresholdBest(self._space, len(self._thresholds), self._k)
        both._found = self._found + later._found
        return both

    def result(self) -> tuple[HostArray, HostArray]:
        """Give the best scores and their row numbers, each of shape (n_queries, k), best first.

        At least k rows must have been offered, with finite scores.
        """
        _, rows, scores = self._prune()
        shape = len(self._thresholds), self._k
        return scores.reshape(shape), rows.reshape(shape)

    def _prune(self) -> tuple[HostArray, ...]:
        """Drop all but each query's best k candidates, and raise its threshold to the k-th.

        Returns three flat arrays, with the survivors' query numbers, row numbers and scores. They
        are sorted by query, and then best first.
        """
        queries, rows, scores = map(np.concatenate, zip(*self._found, strict=True))
        order = np.lexsort((-scores, queries))
        n_better = np.arange(len(order)) - np.searchsorted(queries[order], queries[order])
        kept = order[n_better < self._k]
        last = order[n_better == self._k - 1]
        self._thresholds[queries[last]] = scores[last]
        self._found = [(queries[kept], rows[kept], scores[kept])]
        self._held = len(kept)
        return self._found[0]


def best_for(space: Space) -> type[SortedBest | ThresholdBest | CudaBest]:
    """Choose the class that is quickest in `space` at keeping each query's best rows.

    That is `CudaBest` with CuPy, `ThresholdBest` with NumPy, and else `SortedBest`.
    """
    if space.has_kernels:
        return CudaBest
    return ThresholdBest if space.is_numpy else SortedBest
