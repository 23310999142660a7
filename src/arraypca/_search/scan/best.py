"""The best k rows for each query, kept over blocks of scores. Higher is better, then earlier."""

import math

import numpy as np

from ..._backend.space import Array, HostArray, Space
from .cuda.cuda_best import CudaBest


class SortedBest:
    """The portable form, in which no shape depends on the scores, so that a GPU never waits."""

    queries_at_once = 1024

    def __init__(self, space: Space, n_queries: int, k: int) -> None:
        self._space, self._k = space, k
        self._scores: Array = None
        self._rows: Array = None

    def offer(self, scores: Array, first_row: int) -> None:
        """Take in scores of rows by queries, for rows later than all before them."""
        device, xp, (height, count) = self._space.device, self._space.xp, scores.shape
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
        """Scores and rows, each of shape (n_queries, k)."""
        return self._scores, self._rows

    def _keep(self, scores: Array, rows: Array) -> None:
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
    """NumPy's shortcut. Once a few blocks are in, almost no score passes a query's threshold."""

    queries_at_once = 128

    def __init__(self, space: Space, n_queries: int, k: int) -> None:
        self._space, self._k = space, k
        self._thresholds = np.full(n_queries, -np.inf, space.host_dtype)
        self._found: list[tuple[HostArray, ...]] = []  # queries, rows and scores
        self._held = 0

    def offer(self, scores: HostArray, first_row: int) -> None:
        (height, count), k = scores.shape, self._k
        passing = scores > self._thresholds
        if height > k and np.count_nonzero(passing) > 4 * count * k:
            passing &= scores >= np.partition(scores.T.copy(), -k)[:, -k]
        hits = np.flatnonzero(passing)
        self._found.append((hits % count, hits // count + first_row, scores.take(hits)))
        self._held += len(hits)
        if self._held > 2 * k * count or len(self._found) > 256:
            self._prune()

    def __add__(self, later: "ThresholdBest") -> "ThresholdBest":
        """The best among the rows of two workers."""
        both = ThresholdBest(self._space, len(self._thresholds), self._k)
        both._found = self._found + later._found
        return both

    def result(self) -> tuple[HostArray, HostArray]:
        _, rows, scores = self._prune()
        return scores.reshape(-1, self._k), rows.reshape(-1, self._k)

    def _prune(self) -> tuple[HostArray, ...]:
        """The survivors by query, best first."""
        queries, rows, scores = map(np.concatenate, zip(*self._found, strict=True))
        order = np.lexsort((-scores, queries))
        ranks = np.arange(len(order)) - np.searchsorted(queries[order], queries[order])
        kept, last = order[ranks < self._k], order[ranks == self._k - 1]
        self._thresholds[queries[last]] = scores[last]
        self._found, self._held = [(queries[kept], rows[kept], scores[kept])], len(kept)
        return self._found[0]


def best_for(space: Space) -> type[SortedBest | ThresholdBest | CudaBest]:
    """Choose the quickest way to keep the best rows in `space`."""
    if space.has_kernels:
        return CudaBest
    return ThresholdBest if space.is_numpy else SortedBest
