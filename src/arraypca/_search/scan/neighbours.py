"""The portable scan, and the steps that all searches share. A higher score is better here.

`scan` finds each query's best k rows in any array library, by scoring blocks with a `Preparer`.
`exact_scores` scores a short list for reranking. `queries_of` and `some_queries` hand out a
search's queries, and `best_first` and `as_reported` order and convert its results.
"""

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

Preparer = Callable[[Array], tuple[Callable[[slice], Array], Array]]
"""A function that prepares a block of rows to be scored, for queries that it already holds.

It is used in two steps, so that a block is decoded once for all the groups of queries:

    score, lengths = prepare(block)  # `lengths` has each row's length
    scores = score(slice(0, 128))  # of shape (rows, 128), for those queries
"""

# `exact_scores` gathers this many cells of rows at a time, which take 16 MB in float64. A GPU takes
# more, to spread the cost of its launches.
_CELLS_AT_ONCE = 2**21
_CELLS_AT_ONCE_ON_A_GPU = 8 * _CELLS_AT_ONCE
# Preparing a cell of a block is taken to cost as much as this many multiplications. It is a rough
# figure, which only lets a search for a few queries use threads too.
_COST_OF_PREPARING = 100
# After scores that are not finite, the rows of this many of them are searched for a NaN to report.
_SCORES_TO_EXPLAIN = 100


@contextmanager
def queries_of(asking: Dataset) -> Iterator[Array]:
    """Give all the rows of `asking` as one array of queries, to be searched for within the context.

    The array has their stored type. Within the context their device is active, and NumPy's
    floating-point warnings are off. If the search raises `OutOfRange` and a query has a NaN or an
    infinity, the error that names that query is raised instead.
    """
    every = np.arange(asking.shape[0])
    try:
        with asking.device.active(), np.errstate(all="ignore"):
            yield asking.take_as_stored(every)
    except OutOfRange:
        finite_rows(asking, every)
        raise


def some_queries(queries: Array, rows: HostArray) -> Array:
    """Take the queries whose numbers are in `rows`, on the device where the queries are."""
    device = Space.of(queries).device
    with device.active():
        return device.take(queries, rows)


def as_reported(scores: HostArray, metric: str) -> HostArray:
    """Convert scores to the form that users get: float32, and for L2 positive squared distances."""
    with np.errstate(over="ignore"):  # the order was settled in range
        return HOST_SINGLE.put(np.abs(scores) if metric == "l2" else scores)


def preparer(queries: Array, vectors: Callable[[Array], Array], metric: str) -> Preparer:
    """Make the function that prepares a block to be scored against these queries, one in each row.

    That function turns the block into rows by `vectors(block)`, and returns `(score, lengths)`.
    `lengths` has each row's Euclidean length. `score(some)` takes a slice of the queries, and gives
    their scores in the shape (rows, queries). The score of query q and row v is `q @ v`, less
    `v @ v / 2` if `metric` is "l2". Nothing is normalised for cosine.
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
    prepare: Preparer,
    query_shape: tuple[int, int],
    k: int,
) -> tuple[Array, Array]:
    """Score every row of `data` for every query, and give the scores and row numbers of the best k.

    Both results have the shape (queries, k), highest score first, and are on the device of `space`.
    There must be at least one query, and at least k rows. Raises `OutOfRange` if the rows' squared
    lengths are not finite.

    `prepare` already holds the queries, whose shape is `query_shape`. It takes a block that has
    been through the `standardizer`, and returns `(score, lengths)`. `score` takes a slice of the
    queries, and gives their scores in the shape (rows, queries). `lengths` has each row's length.
    """
    # Each group of queries keeps its own best, so that pruning one costs nothing for the others.
    n_queries, n_columns = query_shape
    best_type = best_for(space)
    size = best_type.queries_at_once
    groups = [slice(start, min(start + size, n_queries)) for start in range(0, n_queries, size)]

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
        cost=n_queries + _COST_OF_PREPARING,
        result_width=max(n_columns, min(n_queries, size)),
    )
    check, *bests = executor.fold(data, kernel, space)
    if not np.isfinite(float(check)):
        raise OutOfRange
    scores, rows = zip(*(best.result() for best in bests), strict=True)
    return space.xp.concat(scores), space.xp.concat(rows)


def exact_scores(queries: Array, rows: Dataset, wanted: HostArray, metric: str) -> HostArray:
    """Score each query i against the rows whose numbers are in `wanted[i]`.

    `queries` has the same columns as `rows`, and `wanted` has the shape (queries, candidates). The
    result is NumPy float64, in that shape. A score is a cosine, an inner product, or for L2 minus
    the squared distance. The scores are computed where the rows are, as precisely as can be done
    there. A NaN or an infinity in a wanted row raises an error that locates it.
    """
    space = rows.space.ladder[-1]
    order = np.argsort(wanted, axis=None)
    batches = list[Array]()
    n_cells = _CELLS_AT_ONCE_ON_A_GPU if space.is_gpu else _CELLS_AT_ONCE
    size = max(n_cells // rows.shape[1], 1)

    def comparable(values: Array) -> Array:
        return directions_of(values, space) if metric == "cosine" else space.put(values)

    with space.device.active():
        queries = comparable(queries)
        for start in range(0, wanted.size, size):
            batch = order[start : start + size]  # positions in the flattened `wanted`
            distinct, repeats = np.unique(wanted.take(batch), return_inverse=True)
            found = space.device.take(comparable(rows.take_as_stored(distinct)), repeats)
            asking = space.device.take(queries, batch // wanted.shape[1])
            terms = -((found - asking) ** 2) if metric == "l2" else found * asking
            batches.append(space.xp.sum(terms, axis=1))
        scores = np.empty(wanted.size)
        scores[order] = HOST.put(space.xp.concat(batches))
    if not np.isfinite(scores).all():
        failed = np.flatnonzero(~np.isfinite(scores))[:_SCORES_TO_EXPLAIN]
        finite_rows(rows, np.unique(wanted.take(failed)))
    return scores.reshape(wanted.shape)


def best_first(scores: HostArray, rows: HostArray, k: int) -> tuple[HostArray, HostArray]:
    """Sort each query's candidates by falling score, and give the first k scores and rows.

    Both arguments have the shape (queries, candidates). `rows` names the candidates, by row numbers
    or by handles. Of equal scores, the lower value in `rows` wins.
    """
    order = np.arange(len(scores))[:, None], np.lexsort((rows, -scores))[:, :k]
    return scores[order], rows[order]
