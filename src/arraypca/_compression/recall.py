"""How many of the true nearest neighbours a search of the codes finds."""

from dataclasses import dataclass

import numpy as np

from .._backend.space import HOST, HOST_SINGLE, HostArray
from .._sources.container import Container
from .._sources.survey import finite_range
from .._summaries.frame import Frame
from . import neighbours
from .geometry import normalised

NEIGHBOURS = 10


@dataclass(frozen=True)
class Exam:
    """Queries, and the score that a row needs to be among the true best of each."""

    rows: Container
    metric: str
    queries: HostArray
    own_rows: HostArray | None
    """Where each query is among the rows, if it is: finding itself does not count."""
    k: int
    passing: HostArray

    @staticmethod
    def of(rows: Container, metric: str, queries: HostArray, own_rows: HostArray | None) -> "Exam":
        n, p = rows.shape
        k = min(NEIGHBOURS, n - (own_rows is not None))

        def prepare(values: HostArray) -> HostArray:
            return HOST_SINGLE.put(normalised(values) if metric == "cosine" else values)

        origin = queries.mean(axis=0, dtype=np.float64) * (metric == "l2")
        size = float(np.abs(queries - origin).max()) or 1.0
        blocks = rows.blocks(Frame.shifted(np.full(p, size), origin / size), HOST, "coding")
        asked = prepare((queries - origin) / size)
        try:  # a short list in float32, to be put in order in float64
            score = neighbours.scorer(asked, prepare, metric)
            _, found = neighbours.scan(blocks, score, len(asked), min(3 * k, n))
        except FloatingPointError:
            finite_range(rows, HOST)
            raise ValueError("The rows differ too much in length to be compared.") from None
        scores = neighbours.exact_scores(queries, rows, _others(found, own_rows), metric)
        passing = np.sort(scores)[:, -k]
        return Exam(rows, metric, queries, own_rows, k, passing - 1e-12 * np.abs(passing))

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
