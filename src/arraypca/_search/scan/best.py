"""Keep each query's best k rows over blocks of scores. Higher scores win, then earlier rows."""

import math

import numpy as np

from ..._backend.space import Array, HostArray, Space
from .cuda.cuda_best import CudaBest


class SortedBest:
    """Keeps each query's best k rows by sorting, in any array library.

    No shape depends on the scores, so that a GPU never waits.
    """

    queries_at_once = 1024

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
        tile = 1 << int(math.log2(max(height / self._k, 1)) / 2)
        if tile > 2:  # the best k rows lie in the k tiles with the best peaks, or in the tail
            whole = height // tile * tile
            peaks = xp.max(xp.reshape(scores[:whole, :], (-1, tile, count)), axis=1)
            tiles = xp.sort(xp.argsort(-peaks.T, axis=1, stable=True)[:, : self._k], axis=1)
            within = xp.reshape(tiles[:, :, None] * tile + rows[:, :tile], (count, -1))
            tail = xp.broadcast_to(rows[:, whole - 1 :], (count, height - whole + 1))[:, 1:]
            rows = xp.concat([within, tail], axis=1)
        rows = xp.broadcast_to(rows, (count, rows.shape[1]))
        queries = xp.arange(count, device=device.place)[:, None]
        self._keep(
            device.lookup(xp.reshape(scores, (-1,)), rows * count + queries), rows + first_row
        )

    def result(self) -> tuple[Array, Array]:
        """Give the best scores and their row numbers, each of shape (n_queries, k), best first."""
        return self._scores, self._rows

    def _keep(self, scores: Array, rows: Array) -> None:
        """Merge candidates, which have a row for each query, with the best so far, and keep k."""
        xp = self._space.xp
        if self._scores is not None:
            scores, rows = (
                xp.concat([self._scores, scores], axis=1),
                xp.concat([self._rows, rows], axis=1),
            )
        order = xp.argsort(-scores, axis=1, stable=True)[:, : min(self._k, scores.shape[1])]
        self._scores, self._rows = (
            xp.take_along_axis(part, order, axis=1) for part in (scores, rows)
        )


class ThresholdBest:
    """Keeps each query's best k rows in NumPy, by holding only scores that pass a threshold.

    A query's threshold is its k-th best score when it was last pruned. Once a few blocks are in,
    almost no score passes.
    """

    queries_at_once = 128

    def __init__(self, space: Space, n_queries: int, k: int) -> None:
        self._space = space
        self._k = k
        self._thresholds = np.full(n_queries, -np.inf, space.host_dtype)
        self._found: list[tuple[HostArray, ...]] = []  # queries, rows and scores
        self._held = 0

    def offer(self, scores: HostArray, first_row: int) -> None:
        """Hold those of a block's scores, of shape (rows, queries), that pass the thresholds.

        The block's rows are numbered from `first_row`, and must follow all those offered before.
        """
        height, count = scores.shape
        k = self._k
        passing = scores > self._thresholds
        if height > k and np.count_nonzero(passing) > 4 * count * k:
            passing &= scores >= np.partition(scores.T.copy(), -k)[:, -k]
        hits = np.flatnonzero(passing)
        self._found.append((hits % count, hits // count + first_row, scores.take(hits)))
        self._held += len(hits)
        if self._held > 2 * k * count or len(self._found) > 256:
            self._prune()

    def __add__(self, later: "ThresholdBest") -> "ThresholdBest":
        """Join the candidates of two workers. The rows of `later` must follow this one's."""
        both = ThresholdBest(self._space, len(self._thresholds), self._k)
        both._found = self._found + later._found
        return both

    def result(self) -> tuple[HostArray, HostArray]:
        """Give the best scores and their row numbers, each of shape (n_queries, k), best first."""
        _, rows, scores = self._prune()
        return scores.reshape(-1, self._k), rows.reshape(-1, self._k)

    def _prune(self) -> tuple[HostArray, ...]:
        """Drop all but each query's best k candidates, and raise its threshold to the k-th.

        Returns the survivors' queries, rows and scores, as flat arrays sorted by query, best first.
        """
        queries, rows, scores = map(np.concatenate, zip(*self._found, strict=True))
        order = np.lexsort((-scores, queries))
        ranks = np.arange(len(order)) - np.searchsorted(queries[order], queries[order])
        kept, last = order[ranks < self._k], order[ranks == self._k - 1]
        self._thresholds[queries[last]] = scores[last]
        self._found = [(queries[kept], rows[kept], scores[kept])]
        self._held = len(kept)
        return self._found[0]


def best_for(space: Space) -> type[SortedBest | ThresholdBest | CudaBest]:
    """Choose the class that is quickest in `space` at keeping each query's best rows."""
    if space.has_kernels:
        return CudaBest
    return ThresholdBest if space.is_numpy else SortedBest
