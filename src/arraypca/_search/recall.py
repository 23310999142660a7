"""Measure recall: the share of the true nearest neighbours that a search of the codes finds."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .._backend.space import HOST, HOST_SINGLE, HostArray
from .._engine.datasets import Dataset
from .._engine.executors.executor import Executor
from .._engine.executors.finite import finite_range
from .._engine.statistics.standardizer import AS_STORED
from .baselines import Baseline
from .codes.geometry import OutOfRange, directions_of
from .reranking import default_short_list
from .scan import neighbours

NEIGHBOURS = 10
"""The default k of recall@k."""

# The float32 scan for the true best k keeps 2 * k rows and this many more, so that neither its
# rounding nor a query's own row pushes one of them out, even for k = 1. More rows would guard
# against more near ties, but each is read and scored again.
_SPARE_CANDIDATES = 10
# Scores that differ by less than this share are a tie. It is about 4,500 times float64's epsilon,
# to allow for the rounding of a long sum, and 100,000 times less than float32's.
_TIE = 1e-12


@dataclass(frozen=True)
class TrueNeighbours:
    """Some queries and their exact k nearest rows, against which a search's recall is measured."""

    rows: Dataset
    """The uncompressed rows that are searched."""
    metric: str
    queries: HostArray
    own_rows: HostArray | None
    """Each query's own row number, or None if the queries are not among the rows. A query that
    finds itself does not count that as a hit."""
    k: int
    passing: HostArray
    """For each query, the exact score that a row needs to be among its true best k."""
    best_rows: HostArray
    """For each query, the numbers of the rows found with a passing score, mixed with -1 as
    filler."""

    @staticmethod
    def of(
        executor: Executor,
        rows: Dataset,
        metric: str,
        queries: HostArray,
        own_rows: HostArray | None,
        k: int = NEIGHBOURS,
    ) -> "TrueNeighbours":
        """Find the true k nearest `rows` of each query, by an exact scan that `executor` runs.

        `metric` is "cosine", "ip" or "l2". If the queries were taken from the rows, `own_rows` has
        each one's row number, and that row is not its neighbour. Otherwise it is None. k is lowered
        to the number of other rows if there are fewer.
        """
        n_others = rows.shape[0] if own_rows is None else rows.shape[0] - 1
        k = min(k, n_others)
        # A short list is found in float32, and then put in order in float64. This baseline
        # keeps rows as they are, and its size in bytes is never reported, so it is given as 0.
        exact = Baseline("float32", 0, np.asarray, np.asarray)
        n_candidates = 2 * k + _SPARE_CANDIDATES
        found = _without_own_rows(
            nearest(executor, rows, metric, queries, n_candidates, exact), own_rows
        )
        scores = neighbours.exact_scores(queries, rows, found, metric)
        passing = np.sort(scores)[:, -k]
        passing -= _TIE * np.abs(passing)
        best_rows = np.where(scores >= passing[:, None], found, -1)
        return TrueNeighbours(rows, metric, queries, own_rows, k, passing, best_rows)

    def asked_for(self, reranked: bool) -> int:
        """Count the rows that a search must return for each query, for `recalls` to judge it.

        That is k, or the default length of a short list if the recall after reranking is wanted. It
        is one more if the queries are among the rows, as each will find itself, and at most all the
        rows.
        """
        count = default_short_list(self.k) if reranked else self.k
        if self.own_rows is not None:
            count += 1
        return min(count, self.rows.shape[0])

    def recalls(self, found: HostArray) -> tuple[float, float]:
        """Give a search's mean recall@k, and what that would be if all its hits were reranked.

        Recall@k is the share, from 0 to 1, of a query's true k nearest rows that are in its first k
        hits. `found` has a row for each query, with the row numbers of its hits, best first. A
        query's own row is ignored, and a row that ties with a true neighbour counts as one.
        """
        others = _without_own_rows(found, self.own_rows)
        scores = neighbours.exact_scores(self.queries, self.rows, others[:, : self.k], self.metric)
        n_right = np.count_nonzero(scores >= self.passing[:, None], axis=1)
        # Reranking would bring forward every true neighbour that was found after the first k.
        n_right_later = [
            np.isin(*pair).sum() for pair in zip(others[:, self.k :], self.best_rows, strict=True)
        ]
        n_right_reranked = np.minimum(n_right + n_right_later, self.k)
        return float(n_right.mean() / self.k), float(n_right_reranked.mean() / self.k)


def nearest(
    executor: Executor, rows: Dataset, metric: str, queries: HostArray, k: int, way: Baseline
) -> HostArray:
    """Give the numbers of each query's best k rows, when rows and queries are compressed by `way`.

    `way` is a baseline, whose functions `way.rows` and `way.queries` give the vectors that are
    compared by `metric`: "cosine", "ip" or "l2". `executor` scans every row, in float32. The result
    has a row for each query, best first, and has fewer than k columns if there are fewer rows.
    """

    def vectors(values: HostArray, convert: Callable[[HostArray], HostArray]) -> HostArray:
        return convert(directions_of(values, HOST) if metric == "cosine" else values)

    def in_range(values: HostArray) -> HostArray:
        """Cast vectors to float32. Except for cosine, first bring them to the queries' scale."""
        return HOST_SINGLE.put((values - origin) / size if metric != "cosine" else values)

    query_vectors = vectors(HOST.put(queries), way.queries)
    # Only distances are unchanged by a shift, so the origin is zero for the other metrics.
    origin = query_vectors.mean(axis=0) * (metric == "l2")
    size = float(np.abs(query_vectors - origin).max()) or 1.0
    score = neighbours.preparer(
        in_range(query_vectors), lambda block: in_range(vectors(block, way.rows)), metric
    )
    try:
        return neighbours.scan(
            executor, rows, AS_STORED, HOST, score, query_vectors.shape, min(k, rows.shape[0])
        )[1]
    except OutOfRange:
        finite_range(executor, rows, HOST)  # raises a better error if a value is not finite
        raise ValueError("The rows differ too much in length to be compared.") from None


def _without_own_rows(found: HostArray, own_rows: HostArray | None) -> HostArray:
    """Drop one hit of each query: its own row if that was found, and otherwise its last hit.

    `found` has a row for each query, with the row numbers of its hits, whose order is kept.
    `own_rows` has the row number of each query itself. If that is None, nothing is dropped.
    """
    if own_rows is None:
        return found
    order = np.argsort(found == own_rows[:, None], axis=1, kind="stable")
    return np.take_along_axis(found, order[:, :-1], axis=1)
