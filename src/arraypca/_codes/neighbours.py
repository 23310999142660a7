"""The best k rows for each query, by a scan in blocks. Scores here are higher when better."""

from collections.abc import Callable, Iterable

import numpy as np

from .._backend.linalg import matmul
from .._backend.space import HOST, HostArray, Space
from .._data import Dataset
from .._execute.finite import finite_rows
from .._kernels.kernel import CODING, Block, Reduction, Totals
from .._kernels.standardize import standardize
from .._stats.standardizer import Standardizer
from .geometry import OutOfRange, lengths_of, normalised

Scorer = Callable[[HostArray], Callable[[slice], HostArray]]
"""Takes a block, then a slice of the queries, and gives float32 scores of rows by queries."""

_QUERIES_AT_ONCE = 128
_CELLS_AT_ONCE = 2**21


class _Best:
    """The best k so far. Once a few blocks are in, almost no score passes a query's threshold."""

    def __init__(self, n_queries: int, k: int) -> None:
        self.k, self.thresholds = k, np.full(n_queries, -np.inf, np.float32)
        self.found: list[tuple[HostArray, ...]] = []  # queries, rows and scores
        self._held = 0

    def offer(self, scores: HostArray, first_row: int) -> None:
        height, count = scores.shape
        passing = scores > self.thresholds
        if height > self.k and np.count_nonzero(passing) > 4 * count * self.k:
            passing &= scores >= np.partition(scores.T.copy(), -self.k)[:, -self.k]
        hits = np.flatnonzero(passing)
        self.found.append((hits % count, hits // count + first_row, scores.take(hits)))
        self._held += len(hits)
        if self._held > 2 * self.k * len(self.thresholds) or len(self.found) > 256:
            self.prune()

    def __add__(self, later: "_Best") -> "_Best":
        """The best among the rows of both."""
        both = _Best(len(self.thresholds), self.k)
        both.found = self.found + later.found
        return both

    def prune(self) -> tuple[HostArray, ...]:
        """The survivors by query, best first, and the earlier row first on a tie."""
        queries, rows, scores = map(np.concatenate, zip(*self.found, strict=True))
        order = np.lexsort((-scores, queries))
        ranks = np.arange(len(order)) - np.searchsorted(queries[order], queries[order])
        kept, last = order[ranks < self.k], order[ranks == self.k - 1]
        self.thresholds[queries[last]] = scores[last]
        self.found, self._held = [(queries[kept], rows[kept], scores[kept])], len(kept)
        return self.found[0]


def scorer(queries: HostArray, vectors: Callable[[HostArray], HostArray], metric: str) -> Scorer:
    """By `q @ v` for each of `vectors(block)`, less `v @ v / 2` for L2."""

    def prepare(block: HostArray) -> Callable[[slice], HostArray]:
        rows = vectors(block)
        halves = lengths_of(rows)[:, None] ** 2 / 2
        if not np.isfinite(halves).all():
            raise OutOfRange
        if metric == "l2":
            return lambda some: matmul(rows, queries[some].T) - halves
        return lambda some: matmul(rows, queries[some].T)

    return prepare


def scan(standardizer: Standardizer, prepare: Scorer, n_queries: int, k: int) -> Reduction:
    """The kernel that keeps each query's best k rows. `best` reads its result."""
    # Each group of queries keeps its own best, so that pruning one costs nothing for the others.
    groups = [
        slice(start, min(start + _QUERIES_AT_ONCE, n_queries))
        for start in range(0, n_queries, _QUERIES_AT_ONCE)
    ]

    def run(blocks: Iterable[Block], space: Space) -> Totals:
        bests = [_Best(group.stop - group.start, k) for group in groups]
        for block in blocks:
            score = prepare(standardize(block, standardizer, space))
            for group, best in zip(groups, bests, strict=True):
                best.offer(score(group), block.rows.start)
        return tuple(bests)

    return Reduction(run, appetite=CODING, cost=n_queries + 100)


def best(groups: Totals, k: int) -> tuple[HostArray, HostArray]:
    """The scores and the rows that a scan found, each of shape (n_queries, k)."""
    found = [group.prune() for group in groups]
    scores = np.concatenate([np.zeros(0, np.float32), *(scores for _, _, scores in found)])
    rows = np.concatenate([np.zeros(0, int), *(rows for _, rows, _ in found)])
    return scores.reshape(-1, k), rows.reshape(-1, k)


def exact_scores(queries: HostArray, rows: Dataset, wanted: HostArray, metric: str) -> HostArray:
    """In float64, for query i and each row of `wanted[i]`. For L2, minus the squared distance."""
    queries = normalised(HOST.put(queries)) if metric == "cosine" else HOST.put(queries)
    order, scores = np.argsort(wanted, axis=None), np.empty(wanted.size)
    step = max(_CELLS_AT_ONCE // rows.shape[1], 1)
    for pairs in (order[start : start + step] for start in range(0, wanted.size, step)):
        distinct, repeats = np.unique(wanted.take(pairs), return_inverse=True)
        found, asking = HOST.put(finite_rows(rows, distinct)), queries[pairs // wanted.shape[1]]
        if metric == "l2":
            scores[pairs] = -(lengths_of(found[repeats] - asking) ** 2)
        else:
            found = normalised(found) if metric == "cosine" else found
            scores[pairs] = np.einsum("ij,ij->i", found[repeats], asking)
    return scores.reshape(wanted.shape)


def best_first(scores: HostArray, rows: HostArray, k: int) -> tuple[HostArray, HostArray]:
    order = np.lexsort((rows, -scores))[:, :k]
    return np.take_along_axis(scores, order, 1), np.take_along_axis(rows, order, 1)
