"""Find each query's best k rows by scoring blocks of rows. Scores here are higher when better."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from ..._backend.linalg import matmul
from ..._backend.space import HOST, HOST_SINGLE, Array, HostArray, Space
from ..._engine.datasets import Dataset
from ..._engine.executors.executor import Executor
from ..._engine.executors.finite import finite_rows
from ..._engine.kernels.kernel import CODING, Block, Reduction, Totals
from ..._engine.kernels.rows import checksum
from ..._engine.kernels.standardize import standardize
from ..._engine.statistics.standardizer import Standardizer
from ..codes.geometry import OutOfRange, directions_of, lengths_of
from .best import best_for

Scorer = Callable[[Array], tuple[Callable[[slice], Array], Array]]
"""A function that prepares a block of rows to be scored.

It returns a function and the rows' lengths. That function takes a slice of the queries, and gives
their scores in the shape (rows, queries).
"""

# `exact_scores` gathers so many cells of rows at a time, or eight times as many on a GPU.
_CELLS_AT_ONCE = 2**21


@contextmanager
def queries_of(asking: Dataset) -> Iterator[Array]:
    """Give the rows of `asking` as one array of queries, to be searched for within the context.

    If the search raises `OutOfRange` and a query has a NaN or an infinity, the error that names
    that query is raised instead.
    """
    every = np.arange(asking.shape[0])
    try:
        with asking.device.active(), np.errstate(all="ignore"):
            yield asking.take_as_stored(every)
    except OutOfRange:
        finite_rows(asking, every)
        raise


def some_queries(queries: Array, rows: HostArray) -> Array:
    """Take these rows of the queries, on the device where they are."""
    device = Space.of(queries).device
    with device.active():
        return device.take(queries, rows)


def as_reported(scores: HostArray, metric: str) -> HostArray:
    """Convert scores to the form that users get: float32, and for L2 positive squared distances."""
    with np.errstate(over="ignore"):  # the order was settled in range
        return HOST_SINGLE.put(np.abs(scores) if metric == "l2" else scores)


def scorer(queries: Array, vectors: Callable[[Array], Array], metric: str) -> Scorer:
    """Make a `Scorer` that multiplies the queries with the rows that `vectors(block)` gives.

    The score of query q and row v is `q @ v`, less `v @ v / 2` for L2.
    """

    def prepare(block: Array) -> tuple[Callable[[slice], Array], Array]:
        rows = vectors(block)
        lengths = lengths_of(rows)
        if metric == "l2":
            return (
                lambda some: matmul(rows, queries[some, :].T) - lengths[:, None] ** 2 / 2,
                lengths,
            )
        return lambda some: matmul(rows, queries[some, :].T), lengths

    return prepare


def scan(
    executor: Executor,
    data: Dataset,
    standardizer: Standardizer,
    space: Space,
    prepare: Scorer,
    query_shape: tuple[int, int],
    k: int,
) -> tuple[Array, Array]:
    """Score every row of `data` for every query, and give the scores and row numbers of the best k.

    Both results have the shape (queries, k), best first, and are in `space`. `prepare` scores each
    standardized block, and already holds the queries, whose shape is `query_shape`. There must be
    some queries. Raises `OutOfRange` if the rows' squared lengths are not finite.
    """
    # Each group of queries keeps its own best, so that pruning one costs nothing for the others.
    n_queries, width = query_shape
    best_type = best_for(space)
    step = best_type.queries_at_once
    groups = [slice(start, min(start + step, n_queries)) for start in range(0, n_queries, step)]

    def reduce_blocks(blocks: Iterable[Block], space: Space) -> Totals:
        bests = [best_type(space, group.stop - group.start, k) for group in groups]
        check = 0.0
        for block in blocks:
            score, lengths = prepare(standardize(block, standardizer, space))
            check += checksum(lengths * lengths, space)
            for group, best in zip(groups, bests, strict=True):
                best.offer(score(group), block.rows.start)
        return check, *bests

    kernel = Reduction(
        reduce_blocks,
        block_shape=CODING,
        cost=n_queries + 100,
        wide=max(width, min(n_queries, step)),
    )
    check, *bests = executor.fold(data, kernel, space)
    if not np.isfinite(float(check)):
        raise OutOfRange
    scores, rows = zip(*(best.result() for best in bests), strict=True)
    return space.xp.concat(scores), space.xp.concat(rows)


def exact_scores(queries: Array, rows: Dataset, wanted: HostArray, metric: str) -> HostArray:
    """Score each query i against the rows whose numbers are in `wanted[i]`.

    The result has the shape of `wanted`. For L2, a score is minus the squared distance. The scores
    are computed where the rows are, as precisely as can be done there.
    """
    space = rows.space.ladder[-1]
    order = np.argsort(wanted, axis=None)
    parts = list[Array]()
    step = max(_CELLS_AT_ONCE * (8 if space.is_gpu else 1) // rows.shape[1], 1)

    def comparable(values: Array) -> Array:
        return directions_of(values, space) if metric == "cosine" else space.put(values)

    with space.device.active():
        queries = comparable(queries)
        for pairs in (order[start : start + step] for start in range(0, wanted.size, step)):
            distinct, repeats = np.unique(wanted.take(pairs), return_inverse=True)
            found = space.device.take(comparable(rows.take_as_stored(distinct)), repeats)
            asking = space.device.take(queries, pairs // wanted.shape[1])
            terms = -((found - asking) ** 2) if metric == "l2" else found * asking
            parts.append(space.xp.sum(terms, axis=1))
        scores = np.empty(wanted.size)
        scores[order] = HOST.put(space.xp.concat(parts))
    if not np.isfinite(scores).all():
        finite_rows(rows, np.unique(wanted.take(np.flatnonzero(~np.isfinite(scores))[:100])))
    return scores.reshape(wanted.shape)


def best_first(scores: HostArray, rows: HostArray, k: int) -> tuple[HostArray, HostArray]:
    """Sort each query's candidates by falling score, and give the first k scores and rows.

    Both arguments have a row for each query. Of equal scores, the lower value in `rows` wins.
    """
    order = np.arange(len(scores))[:, None], np.lexsort((rows, -scores))[:, :k]
    return scores[order], rows[order]
