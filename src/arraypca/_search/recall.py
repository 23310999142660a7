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


@dataclass(frozen=True)
class TrueNeighbours:
    """Some queries and their exact k nearest rows, against which a search's recall is measured."""

    rows: Dataset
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
        """Find the true k nearest rows of each query, by an exact scan of all the rows."""
        n_others = rows.shape[0] if own_rows is None else rows.shape[0] - 1
        k = min(k, n_others)
        # A short list is found in float32, and then put in order in float64.
        exact = Baseline("float32", 0, np.asarray, np.asarray)
        found = _others(nearest(executor, rows, metric, queries, 2 * k + 10, exact), own_rows)
        scores = neighbours.exact_scores(queries, rows, found, metric)
        passing = np.sort(scores)[:, -k]
        passing -= 1e-12 * np.abs(passing)
        best_rows = np.where(scores >= passing[:, None], found, -1)
        return TrueNeighbours(rows, metric, queries, own_rows, k, passing, best_rows)

    def asked_for(self, reranked: bool) -> int:
        """Count the rows that a search must return for each query, for `recalls` to judge it.

        That is k, or a short list if `reranked`, plus one if a query will find its own row.
        """
        count = default_short_list(self.k) if reranked else self.k
        if self.own_rows is not None:
            count += 1
        return min(count, self.rows.shape[0])

    def recalls(self, found: HostArray) -> tuple[float, float]:
        """Give a search's mean recall@k as it stands, and after all its hits are reranked.

        `found` has the row numbers of each query's hits, best first. Both recalls are between 0 and
        1. A row that ties with a true neighbour counts as one.
        """
        others = _others(found, self.own_rows)
        scores = neighbours.exact_scores(self.queries, self.rows, others[:, : self.k], self.metric)
        n_right = np.count_nonzero(scores >= self.passing[:, None], axis=1)
        n_right_later = [
            np.isin(*pair).sum() for pair in zip(others[:, self.k :], self.best_rows, strict=True)
        ]
        return float(n_right.mean() / self.k), float(
            np.minimum(n_right + n_right_later, self.k).mean() / self.k
        )


def nearest(
    executor: Executor, rows: Dataset, metric: str, queries: HostArray, k: int, way: Baseline
) -> HostArray:
    """Give the numbers of each query's best k rows, when both are converted by the baseline `way`.

    Every row is scanned. The result has a row for each query, best first, and has fewer than k
    columns if there are fewer rows.
    """

    def vectors(values: HostArray, convert: Callable[[HostArray], HostArray]) -> HostArray:
        return convert(directions_of(values, HOST) if metric == "cosine" else values)

    def in_range(values: HostArray) -> HostArray:
        """Cast vectors to float32. Except for cosine, first bring them to the queries' scale."""
        return HOST_SINGLE.put((values - origin) / size if metric != "cosine" else values)

    query_vectors = vectors(HOST.put(queries), way.queries)
    origin = query_vectors.mean(axis=0) * (metric == "l2")
    size = float(np.abs(query_vectors - origin).max()) or 1.0
    score = neighbours.scorer(
        in_range(query_vectors), lambda block: in_range(vectors(block, way.rows)), metric
    )
    try:
        return neighbours.scan(
            executor, rows, AS_STORED, HOST, score, query_vectors.shape, min(k, rows.shape[0])
        )[1]
    except OutOfRange:
        finite_range(executor, rows, HOST)
        raise ValueError("The rows differ too much in length to be compared.") from None


def _others(found: HostArray, own_rows: HostArray | None) -> HostArray:
    """Drop one hit of each query: its own row if that was found, and otherwise its last hit.

    Nothing is dropped if `own_rows` is None.
    """
    if own_rows is None:
        return found
    order = np.argsort(found == own_rows[:, None], axis=1, kind="stable")
    return np.take_along_axis(found, order[:, :-1], axis=1)
