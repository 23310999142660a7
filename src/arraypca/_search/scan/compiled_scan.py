"""The compiled scan of packed codes in tiles. `scan_tables` describes what it is given.

An estimate of a row's score, plus a margin for its error, is a bound. `nibbles` makes the estimate
for a row's residual, and `row_terms` has the other terms. After `asking` has prepared the queries:

1. `_plan` lists the tiles to visit, in two turns. The turn `FIRST` takes each query's first lists,
   the four whose centroids have the highest products with it. `LATER` takes its other probed lists.
2. `_sift` bounds a tile's rows at each stage in turn, from the coarse to the fine. A query drops
   out as soon as all of its bounds are below its k-th best score so far.
3. The rows that pass the last stage wait, until `_settle` scores them exactly.

All of this is numba code. Python calls what is marked `@compiled`. `@compiled_helper` and
`@inlined` mark its helpers, which cannot allocate arrays: see `_backend/cpu/compiler.py`. Helpers
that allocate, such as `asking.ask`, are marked with numba's `@register_jitable`.
"""

from typing import NamedTuple

import numpy as np

from ..._backend.cpu.compiler import compiled, compiled_helper, inlined
from ..._backend.cpu.vectors import Vector, align_stack, lanes_at_least, lowest_bit, store
from ..._backend.space import HostArray
from . import heaps, nibbles, row_terms, unpack
from .asking import FIRST, LATER, Asked, ask
from .nibbles import Lookups
from .row_terms import RowTerms
from .scan_tables import GROUP, VACANT, Assignment, Best, LayerTables, Queries, Rows
from .stages import COARSE, FINE, MIDDLE
from .tiles import LANES

# A query queues this many rows before it scores some exactly: in its first lists, and then in the
# later ones. A longer queue saves exact scores, since the best rows go first and rule out others.
# But the threshold rises only when rows are scored, and until then more tiles pass each stage. In
# the later lists, 7% fewer tiles reached the fine stage with a queue of 16 than with one of 128.
_MOST_WAITING = 128
_MOST_WAITING_LATER = 16
# A middle stage that does not pay is still tried on this share of the tiles, in case that changes.
_SHARE_OF_RETRIES = 1 / 16
# Workers that share the rows are dealt this many tiles at a time. More would share the work less
# evenly, and fewer would break up each worker's reading of memory.
_TILES_DEALT_AT_ONCE = 32
# A prefetch must be far enough ahead to arrive in time, and near enough to be still in the cache.
_TILES_AHEAD = 4  # The scan prefetches the tile that it will reach after this many visits.
_LINES_AHEAD = 32  # A later stage prefetches this many cache lines ahead, within its tile.


class _Visit(NamedTuple):
    """The rows of one tile that are in one list."""

    centroid: int
    tile: int
    eligible: np.uint64
    """A bit for each lane that is in the list and is not excluded."""
    upcoming_tile: int
    """The tile of a visit that is soon to come, which is prefetched meanwhile."""


class _Waiting(NamedTuple):
    """For each query, the rows that passed every stage, and have no exact score yet."""

    counts: HostArray
    """How many rows each query holds. The other arrays have them first, in a row for each query."""
    negated_bounds: HostArray
    """Minus each row's bound, so that a heap with its lowest on top gives the highest bound first.
    """
    slots: HostArray


class _Job(NamedTuple):
    """The state of one call of `scan`: its arguments, and then the arrays that it works in."""

    layer: LayerTables
    rows: Rows
    asked: Asked
    best: Best
    lookups: tuple[Lookups, ...]
    """The queries' tables, for each stage."""
    planned_centroids: HostArray
    planned_tiles: HostArray
    """The tile of each visit that `_plan` listed. `planned_centroids` has each visit's list."""
    probing: HostArray
    """The queries that scan the current list, with room to fill up the last `GROUP`."""
    interested: HostArray
    """The queries for which some row of the current tile passed the last `_sift`."""
    waiting: _Waiting
    lane_bounds: HostArray
    """Scratch space, through which single lanes are read from a vector of bounds."""
    decoding: unpack.Scratch


@compiled
def scan(
    layer: LayerTables, rows: Rows, queries: Queries, best: Best, assignment: Assignment
) -> None:
    """Scan a worker's `assignment` of a segment's `rows`, and update each query's best k in place.

    `best` has a heap for each query, which may hold rows from earlier segments already. Every score
    that it gains is exact: the product of the query's coordinates with the decoded row's, less half
    the row's squared length for L2. Only rows that are not excluded, and are in lists that the
    query probes, are scanned.

    A query's first lists, the four whose centroids have the highest products with it, are not
    shared out: every worker scans them whole. Workers other than 0 give those rows the handle
    `VACANT`, so that no hit is reported twice.
    """
    asked = ask(layer, queries)
    n_queries = len(queries.coordinates)
    most_visits = len(rows.tiles) + len(rows.starts)
    job = _Job(
        layer,
        rows,
        asked,
        best,
        lookups=(
            nibbles.tabulate(layer.stages[COARSE], asked.rest, asked.own_residuals),
            nibbles.tabulate(layer.stages[MIDDLE], asked.rest, asked.own_residuals),
            nibbles.tabulate(layer.stages[FINE], asked.rest, asked.own_residuals),
        ),
        planned_centroids=np.empty(most_visits, np.int64),
        planned_tiles=np.empty(most_visits, np.int64),
        probing=np.zeros(n_queries + GROUP, np.uint32),
        interested=np.zeros(n_queries + GROUP, np.uint32),
        waiting=_Waiting(
            counts=np.zeros(n_queries, np.int64),
            negated_bounds=np.empty((n_queries, _MOST_WAITING + LANES)),
            slots=np.empty((n_queries, _MOST_WAITING + LANES), np.int64),
        ),
        lane_bounds=np.empty(LANES, np.float32),
        decoding=unpack.scratch_for(layer),
    )
    for turn in range(FIRST, LATER + 1):
        # Every worker scans the first lists whole, as its threshold would otherwise be too low.
        # Only worker 0 reports their rows.
        n_visits = _plan(job, turn, Assignment(0, 1) if turn == FIRST else assignment)
        _visit_tiles(job, turn, n_visits, turn != FIRST or assignment.worker == 0)


@compiled_helper
def _plan(job: _Job, turn: int, assignment: Assignment) -> int:
    """List the tiles that one worker visits in a `turn`, and return how many visits there are.

    `turn` is `FIRST`, for each query's first lists, or `LATER`, for its other probed lists. A visit
    is a list that some query scans in that turn, and a tile in which that list has a row that is
    not excluded. Visits are dealt out among the workers, 32 at a time, and `assignment` says which
    worker this is. Its visits are written to `job.planned_centroids` and `job.planned_tiles`.
    """
    rows = job.rows
    n_visits = 0
    owner = 0
    left_to_owner = _TILES_DEALT_AT_ONCE
    for centroid in range(len(rows.starts) - 1):
        start, stop = rows.starts[centroid], rows.starts[centroid + 1]
        if start == stop or not _find_probing(job, turn, centroid):
            continue
        for tile in range(start // LANES, (stop - 1) // LANES + 1):
            is_all_excluded = not ~rows.excluded[tile]
            if is_all_excluded or not _eligible_lanes(rows, centroid, tile):
                continue
            # Every tile is written, to spare a branch. The next overwrites it unless it is ours.
            job.planned_centroids[n_visits] = centroid
            job.planned_tiles[n_visits] = tile
            n_visits += owner == assignment.worker
            left_to_owner -= 1
            if not left_to_owner:
                owner = (owner + 1) % assignment.n_workers
                left_to_owner = _TILES_DEALT_AT_ONCE
    return n_visits


@inlined
def _find_probing(job: _Job, turn: int, centroid: int) -> int:
    """Write to `job.probing` the queries that scan a centroid's list in this `turn`.

    `turn` is `FIRST`, for a query's first lists, or `LATER`, for its other probed lists.
    The queries' numbers are written from position 0 on. Returns how many there are.
    """
    n_queries = len(job.asked.turns)
    count = 0
    for query in range(n_queries):
        job.probing[count] = query  # which the next overwrites, unless it is counted
        count += job.asked.turns[query, centroid] == turn
    return count


@inlined
def _eligible_lanes(rows: Rows, centroid: int, tile: int) -> np.uint64:
    """Set a bit for each row of tile number `tile` that is in a list and is not excluded.

    Bit i is for lane i. The list is that of `centroid`, and must overlap the tile.
    """
    before = max(rows.starts[centroid] - tile * LANES, 0)
    after = max((tile + 1) * LANES - rows.starts[centroid + 1], 0)
    every = ~np.uint64(0)
    return (every << np.uint64(before)) & (every >> np.uint64(after)) & ~rows.excluded[tile]


@compiled_helper
def _visit_tiles(job: _Job, turn: int, n_visits: int, reports: bool) -> None:
    """Take the first `n_visits` planned tiles through the stages, and score the rows that pass.

    A tile is bounded for the queries that scan its list in this `turn`, which is `FIRST` for a
    query's first lists and else `LATER`. The exact scores go into `job.best`, and no
    row is left waiting. If `reports` is false they go in with the handle `VACANT`, so that they
    raise the queries' thresholds but are not hits: another worker reports those rows.
    """
    align_stack()
    most_waiting = _MOST_WAITING if turn == FIRST else _MOST_WAITING_LATER
    middle_pairs = len(job.layer.stages[MIDDLE].pair_bytes)
    fine_pairs = len(job.layer.stages[FINE].pair_bytes)
    # Most tiles of the first lists would pass the middle stage too, so it is not used for them.
    has_middle = turn != FIRST and middle_pairs > 0
    # This is the pairs of bytes that the middle stage has spared the fine one, less those it has
    # read. While it is negative, as for rows of pure noise, the stage is skipped. Each skip pays
    # back `_SHARE_OF_RETRIES` of the cost of a try, so that the stage is tried again now and then.
    saved_pairs = 0.0
    centroid = -1
    n_probing = 0
    for planned in range(n_visits):
        if job.planned_centroids[planned] != centroid:
            centroid = job.planned_centroids[planned]
            n_probing = _find_probing(job, turn, centroid)
        tile = job.planned_tiles[planned]
        upcoming_tile = job.planned_tiles[min(planned + _TILES_AHEAD, n_visits - 1)]
        visit = _Visit(centroid, tile, _eligible_lanes(job.rows, centroid, tile), upcoming_tile)
        row_terms.prefetch_for(job.layer, job.rows, upcoming_tile)
        terms = row_terms.of_tile(job.layer, job.rows, tile)
        n_interested = n_probing
        for stage_number in range(COARSE, FINE + 1):
            if stage_number == MIDDLE and (not has_middle or saved_pairs < 0):
                saved_pairs += _SHARE_OF_RETRIES * n_interested * middle_pairs
            elif n_interested:
                n_before = n_interested
                n_interested = _sift(job, visit, terms, stage_number, n_before)
                if stage_number == MIDDLE:
                    saved_pairs += (n_before - n_interested) * fine_pairs - n_before * middle_pairs
        for index in range(n_interested):
            if job.waiting.counts[job.interested[index]] >= most_waiting:
                _settle(job, np.int64(job.interested[index]), reports)
    n_queries = len(job.asked.turns)
    for query in range(n_queries):
        _settle(job, query, reports)


@inlined
def _sift(job: _Job, visit: _Visit, terms: RowTerms, stage_number: int, count: int) -> int:
    """Bound a tile's rows at one stage for `count` queries, and count the queries that go on.

    `stage_number` is `COARSE`, `MIDDLE` or `FINE`. `visit` has the tile, its list and its eligible
    rows, and `terms` has what those rows' headers add to their scores. A query goes on if some
    eligible row's bound reaches its k-th best score so far. Such queries are written to
    `job.interested`. At the fine stage, the rows that pass are also added to `job.waiting`.

    The coarse stage reads its queries from `job.probing`, and a later one from `job.interested`,
    which it rewrites in place, never ahead of where it reads. The last group may be filled up with
    earlier entries, whose sums go unused.
    """
    asked = job.asked
    tiles = job.rows.tiles
    queries = job.probing if stage_number == COARSE else job.interested
    stage = job.layer.stages[stage_number]
    lookups = job.lookups[stage_number]
    lines_ahead = _LINES_AHEAD
    if stage_number == COARSE:  # It will read the upcoming tile, as a later stage seldom will.
        lines_ahead = (visit.upcoming_tile - visit.tile) * tiles.shape[1]
    n_kept = 0
    for start in range(0, count, GROUP):
        group = queries[start], queries[start + 1], queries[start + 2], queries[start + 3]
        size = min(count - start, GROUP)
        sums = nibbles.bound_residuals(stage, tiles, visit.tile, lines_ahead, lookups, group, size)
        for index in range(GROUP):  # a constant count, so that the sums stay in registers
            if index == size:
                break
            query = group[index]
            # This is the score's formula in `RowTerms`, with margins. `product` bounds that of the
            # query's rest with each row's centroid plus residual.
            product = sums[index] * terms.gains + asked.centroid_products[query, visit.centroid]
            bounds = terms.base + terms.lengths * asked.rounding[query]
            bounds = bounds + terms.first_factor * asked.first[query] + terms.rest_factor * product
            passing = lanes_at_least(bounds, job.best.scores[query, 0]) & visit.eligible
            if passing:
                job.interested[n_kept] = query
                n_kept += 1
                if stage_number == FINE:
                    _add_waiting(job, query, visit.tile, passing, bounds)
    return n_kept


@inlined
def _add_waiting(job: _Job, query: int, tile: int, lanes: np.uint64, bounds: Vector) -> None:
    """Queue some rows of tile number `tile` in `job.waiting`, to be scored exactly for one query.

    `lanes` has a bit set for each row to queue, and `bounds` has all 64 rows' bounds. Each row's
    slot and negated bound are appended to those of query number `query`.
    """
    waiting = job.waiting
    store(job.lane_bounds, 0, bounds)
    while lanes:
        lane = lowest_bit(lanes)
        waiting.negated_bounds[query, waiting.counts[query]] = -job.lane_bounds[lane]
        waiting.slots[query, waiting.counts[query]] = tile * LANES + lane
        waiting.counts[query] += 1
        lanes &= lanes - np.uint64(1)


@compiled_helper
def _settle(job: _Job, query: int | np.int64, reports: bool) -> None:
    """Score a query's waiting rows exactly, put the good ones in `job.best`, and empty the queue.

    Rows are taken from the highest bound down, until a bound is below the k-th best score. If
    `reports` is false, a row gets the handle `VACANT`, and so only raises that threshold.
    """
    rows = job.rows
    negated_bounds, slots = job.waiting.negated_bounds[query], job.waiting.slots[query]
    scores, handles = job.best.scores[query], job.best.handles[query]
    first, rest = job.asked.first[query], job.asked.rest[query]
    count = job.waiting.counts[query]
    job.waiting.counts[query] = 0
    for index in range(count // 2 - 1, -1, -1):
        heaps.sink(negated_bounds, slots, count, index, negated_bounds[index], slots[index])
    # A bound of NaN must count as high, as it does in `lanes_at_least`. Hence `not <`.
    while count and not -negated_bounds[0] < scores[0]:
        slot = slots[0]
        count -= 1
        heaps.sink(negated_bounds, slots, count, 0, negated_bounds[count], slots[count])
        tile = rows.tiles[slot // LANES]
        score = unpack.score(job.layer, tile, slot % LANES, job.decoding, first, rest)
        # This is `found.handle_of`, which is not compiled.
        handle = (np.int64(rows.serials[slot]) << 32 | (rows.offset + slot)) if reports else VACANT
        if heaps.is_worse(scores[0], handles[0], score, handle):
            heaps.sink(scores, handles, len(scores), 0, score, handle)
