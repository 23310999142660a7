"""How many of the true nearest neighbours a search of the codes finds."""

from dataclasses import dataclass

import numpy as np

from .._backend.space import HOST, HOST_SINGLE, HostArray
from .._data import Dataset
from .._execute.executor import Executor
from .._execute.finite import finite_range
from .._stats.standardizer import Standardizer
from . import neighbours
from .geometry import OutOfRange, normalised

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

    @staticmethod
    def of(
        executor: Executor,
        rows: Dataset,
        metric: str,
        queries: HostArray,
        own_rows: HostArray | None,
    ) -> "TrueNeighbours":
        n, p = rows.shape
        k = min(NEIGHBOURS, n - (own_rows is not None))

        def prepare(values: HostArray) -> HostArray:
            return HOST_SINGLE.put(normalised(values) if metric == "cosine" else values)

        origin = queries.mean(axis=0, dtype=np.float64) * (metric == "l2")
        size = float(np.abs(queries - origin).max()) or 1.0
        standardizer = Standardizer(np.full(p, size), origin / size)
        asked = prepare((queries - origin) / size)
        try:  # a short list in float32, to be put in order in float64
            score = neighbours.scorer(asked, prepare, metric)
            _, found = neighbours.scan(
                executor, rows, standardizer, HOST, score, asked.shape, min(3 * k, n)
            )
        except OutOfRange:
            finite_range(executor, rows, HOST)
            raise ValueError("The rows differ too much in length to be compared.") from None
        scores = neighbours.exact_scores(queries, rows, _others(found, own_rows), metric)
        passing = np.sort(scores)[:, -k]
        return TrueNeighbours(rows, metric, queries, own_rows, k, passing - 1e-12 * np.abs(passing))

    @property
    def asked_for(self) -> int:
        """How many rows to search for."""
        return self.k + (self.own_rows is not None)

    def recall(self, found: HostArray) -> float:
        """Of rows listed best first. A row that ties with a true neighbour is as good as it."""
        others = _others(found, self.own_rows)
        scores = neighbours.exact_scores(self.queries, self.rows, others, self.metric)
        return float(np.mean(scores >= self.passing[:, None]))


def _others(found: HostArray, own_rows: HostArray | None) -> HostArray:
    """Drop each query's own row, or else its last."""
    if own_rows is None:
        return found
    order = np.argsort(found == own_rows[:, None], axis=1, kind="stable")
    return np.take_along_axis(found, order[:, :-1], axis=1)
