"""Share a search out among threads, each of which runs the compiled scan."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from ..._backend import forks
from ..._backend.cpu import blas, threads
from ..._backend.space import HostArray
from . import neighbours
from .found import Found, Part
from .scan_tables import GROUP, VACANT, Assignment, Best, LayerTables, Queries, Rows
from .stages import COARSE

_QUERIES_AT_ONCE = 64  # in one call of the scan, so that their tables stay in a core's cache

# These were measured on a Zen 3, for 250,000 real rows of 384 and of 768 columns. A pair is two
# bytes of each row in a tile that the coarse stage reads, with its share of the later stages.
_SECONDS_TO_READ_A_PAIR = 8e-9
_SECONDS_TO_SCORE_A_PAIR = 7e-9  # for each query
_SECONDS_TO_START_A_THREAD = 1.4e-4


class _Task(NamedTuple):
    """The arguments of one call of the compiled scan, besides the layer's tables and the rows."""

    queries: Queries
    best: Best
    assignment: Assignment


def search(layer: LayerTables, queries: Queries, parts: Iterable[Part], k: int) -> Found:
    """Find each query's best k rows among the `parts`, by the compiled scan on one or more threads.

    The scores are the scan's own, which `Codec.in_metric` has yet to convert: the product of the
    coordinates, less half the row's squared length for L2. If a query's probed lists have fewer
    than k rows, its results end in a score of -inf and the handle `VACANT`. There must be at least
    one query and one part.
    """
    n_queries = len(queries.coordinates)
    bests = list[Best]()  # one that all the workers write to, or one for each
    for segment, excluded, offset in parts:
        rows = Rows(
            segment.tiles, segment.scales, segment.starts, excluded, segment.serials, offset
        )
        n_workers = _useful_threads(layer, queries, excluded)
        # Workers share out the queries if each can have a whole `GROUP`, and else the tiles.
        n_bests = 1 if n_queries >= GROUP * n_workers else n_workers
        while len(bests) < n_bests:
            bests.append(Best(*Found.nothing(n_queries, k)))
        tasks = _tasks_of_workers(queries, bests[:n_bests], n_workers)
        threads.in_parallel(_do_tasks, tasks, layer, rows)
    scores, handles = (np.concatenate(arrays, axis=1) for arrays in zip(*bests, strict=True))
    # A vacant entry may have a real score: it raised a threshold, and another worker has its row.
    scores[handles == VACANT] = -np.inf
    return Found(*neighbours.best_first(scores, handles, k))


def _useful_threads(layer: LayerTables, queries: Queries, excluded: HostArray) -> int:
    """Choose the number of threads that would finish the scan of one segment soonest.

    `excluded` has a uint64 for each tile, with a bit for each row to skip. The work is estimated
    from the queries, and from the tiles that are not wholly excluded. The count is within the
    BLAS's limit on threads, and is 1 if this thread is already one of several workers.
    """
    n_queries, n_lists = queries.products.shape
    n_pairs = np.count_nonzero(~excluded) * len(layer.stages[COARSE].pair_bytes)
    probe = queries.n_probed / n_lists
    seconds = n_pairs * probe * (_SECONDS_TO_READ_A_PAIR + n_queries * _SECONDS_TO_SCORE_A_PAIR)
    # Threads start in turn, so n of them take `seconds / n + n * start`, which is least at this n.
    quickest = int(math.sqrt(seconds / _SECONDS_TO_START_A_THREAD))
    return min(quickest, blas.thread_limit()) if quickest > 1 and threads.is_alone() else 1


def _tasks_of_workers(queries: Queries, bests: list[Best], n_workers: int) -> list[Iterator[_Task]]:
    """Divide a search into calls of the scan, and give each worker an iterator of its calls.

    A call takes a batch of at most `_QUERIES_AT_ONCE` queries, a view of a `Best` for their hits,
    and an `Assignment` of tiles. Each `Best` has a row for every query, and there are two cases:

    - With one `Best`, the batches are dealt out among the workers, who each scan every tile. Two
      workers with 100 queries take 52 and 48, since batches are rounded up to a `GROUP` of four.
    - With a `Best` for each worker, every worker takes all the batches, and only some of the tiles.

    Either way no two workers write to the same cell, so they need no lock.
    """
    n_queries = len(queries.coordinates)
    # A team's workers take the same batches, and divide the tiles among them. With one `Best`, each
    # worker is a team of its own. Otherwise they all form one team.
    team_size = len(bests)
    n_teams = n_workers // team_size
    # The batches are as few as fit, and as many for each team.
    n_batches = n_teams * math.ceil(n_queries / (n_teams * _QUERIES_AT_ONCE))
    batch_size = GROUP * math.ceil(n_queries / (n_batches * GROUP))

    def tasks_of(worker: int) -> Iterator[_Task]:
        team, member = divmod(worker, team_size)
        for start in range(team * batch_size, n_queries, n_teams * batch_size):
            batch = slice(start, start + batch_size)
            yield _Task(
                Queries(queries.coordinates[batch], queries.products[batch], queries.n_probed),
                Best(bests[member].scores[batch], bests[member].handles[batch]),
                Assignment(member, team_size),
            )

    return [tasks_of(worker) for worker in range(n_workers)]


def _do_tasks(tasks: Iterator[_Task], layer: LayerTables, rows: Rows) -> None:
    """Do one worker's `tasks` in turn. Each scans `rows`, and updates its own `best` in place."""
    scan = _compiled_scan()
    for task in tasks:
        scan(layer, rows, task.queries, task.best, task.assignment)


@cache
def _compiled_scan() -> Callable[[LayerTables, Rows, Queries, Best, Assignment], None]:
    """Give the compiled `scan`, which is imported once so that later searches take no lock."""
    with forks.postponed():
        from .compiled_scan import scan

    return scan
