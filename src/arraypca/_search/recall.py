"""How many of the true nearest neighbours a search of the codes finds."""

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


@dataclass(frozen=True)
class TrueNeighbours:
    """Queries, and the score that a row needs to be among the true best of each."""

    rows: Dataset
    metric: str
    queries: HostArray
    own_rows: HostArray | None
    """Where each query is among the rows, if it is: finding itself does not count."""
    k: int
    passing: HostArray
    best_rows: HostArray
    """For each query, rows that have that score, and -1 in the place of others."""

    @staticmethod
    def of(
        executor: Executor,
        rows: Dataset,
        metric: str,
        queries: HostArray,
        own_rows: HostArray | None,
        k: int = NEIGHBOURS,
    ) -> "TrueNeighbours":
        k = min(k, rows.shape[0] - (own_rows is not None))
        # A short list in float32, to be put in order in float64.
        exact = Baseline("float32", 0, np.asarray, np.asarray)
        found = _others(nearest(executor, rows, metric, queries, 2 * k + 10, exact), own_rows)
        scores = neighbours.exact_scores(queries, rows, found, metric)
        passing = np.sort(scores)[:, -k]
        passing -= 1e-12 * np.abs(passing)
        best_rows = np.where(scores >= passing[:, None], found, -1)
        return TrueNeighbours(rows, metric, queries, own_rows, k, passing, best_rows)

    def asked_for(self, reranked: bool) -> int:
        """How many rows to search for."""
        count = default_short_list(self.k) if reranked else self.k
        return min(count + (self.own_rows is not None), self.rows.shape[0])

    def recalls(self, found: HostArray) -> tuple[float, float]:
        """Of rows listed best first: as they stand, and once all of them have been reranked.

        A row that ties with a true neighbour is as good as it.
        """
        others = _others(found, self.own_rows)
        scores = neighbours.exact_scores(self.queries, self.rows, others[:, : self.k], self.metric)
        first = np.count_nonzero(scores >= self.passing[:, None], axis=1)
        later = [
            np.isin(*pair).sum() for pair in zip(others[:, self.k :], self.best_rows, strict=True)
        ]
        return float(first.mean() / self.k), float(
            np.minimum(first + later, self.k).mean() / self.k
        )


def nearest(
    executor: Executor, rows: Dataset, metric: str, queries: HostArray, k: int, way: Baseline
) -> HostArray:
    """Each query's best k rows, or all if there are fewer, when they are compared in that way."""

    def vectors(values: HostArray, convert: Callable[[HostArray], HostArray]) -> HostArray:
        return convert(directions_of(values, HOST) if metric == "cosine" else values)

    def in_range(values: HostArray) -> HostArray:
        return HOST_SINGLE.put((values - origin) / size if metric != "cosine" else values)

    asked = vectors(HOST.put(queries), way.queries)
    origin = asked.mean(axis=0) * (metric == "l2")
    size = float(np.abs(asked - origin).max()) or 1.0
    score = neighbours.scorer(
        in_range(asked), lambda block: in_range(vectors(block, way.rows)), metric
    )
    try:
        return neighbours.scan(
            executor, rows, AS_STORED, HOST, score, asked.shape, min(k, rows.shape[0])
        )[1]
    except OutOfRange:
        finite_range(executor, rows, HOST)
        raise ValueError("The rows differ too much in length to be compared.") from None


def _others(found: HostArray, own_rows: HostArray | None) -> HostArray:
    """Drop each query's own row, or else its last."""
    if own_rows is None:
        return found
    order = np.argsort(found == own_rows[:, None], axis=1, kind="stable")
    return np.take_along_axis(found, order[:, :-1], axis=1)
