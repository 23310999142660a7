"""The compiled scan of packed codes in tiles. `scan_tables` describes what it is given.

An estimate of a row's score, plus a margin for its error, is a bound. A tile is passed over if its
coarse bounds are all below a query's best k so far. Otherwise it gets fine bounds, and the few rows
that those leave are scored exactly.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from . import heaps, nibbles, unpack
from .compiler import compiled, inlined, part
from .scan_tables import FIRST, LATER, MOST_SCALE, NOBODY, ROUNDING_OF_A_BOUND, SCALE_UNIT
from .tiles import ANGLE_BYTE, GAIN_BYTE, LANES, LENGTH_BYTE
from .trellis import GAIN_OF_ONE, GAINS_AN_OCTAVE
from .vectors import cast, full, lanes_at_least, load, lowest_bit, prefetch, store, take, where_less

_MOST_WAITING = 128  # rows that a query holds before it scores some exactly
_TILES_IN_A_TURN = 32  # of one worker, when several share the rows
_TILES_AHEAD = 4  # of the scan, that memory is asked for
_COSINE = tuple((-1) ** n / math.factorial(2 * n) for n in range(6, -1, -1))
_SINC = tuple((-1) ** n / math.factorial(2 * n + 1) for n in range(5, -1, -1))
_EXPONENTIAL = tuple(1 / math.factorial(n) for n in range(5, -1, -1))


class _Work(NamedTuple):
    """One worker's own arrays."""

    tallies: Any
    """Those of the coarse stage and of the fine."""
    probing: Any
    """The queries that scan the current list, then those that the current tile may interest."""
    bounds: Any
    """Those of each query's waiting rows, negated."""
    slots: Any
    n_waiting: Any
    lanes: Any
    room: Any


@compiled
def scan(code: Any, rows: Any, asked: Any, best: Any, worker: int, workers: int) -> None:
    """Offer one worker's share of `rows` to each query's `best`."""
    count, most = len(asked.first), _MOST_WAITING + LANES
    work = _Work(
        (
            nibbles.tabulate(code.stages[0], asked.rest, asked.residuals),
            nibbles.tabulate(code.stages[1], asked.rest, asked.residuals),
        ),
        np.zeros((2, count + 3), np.uint32),
        np.empty((count, most)),
        np.empty((count, most), np.int64),
        np.zeros(count, np.int64),
        np.empty(LANES, np.float32),
        unpack.workspace(code),
    )
    # Every worker scans all of the likeliest lists, as its threshold would otherwise be too low.
    _scan_lists(code, rows, asked, best, work, FIRST, (0, 1, worker > 0))
    _scan_lists(code, rows, asked, best, work, LATER, (worker, workers, False))


@part
def _scan_lists(
    code: Any, rows: Any, asked: Any, best: Any, work: Any, when: int, share: Any
) -> None:
    """The lists that are due `when`. If another worker has the same rows, they are `borrowed`."""
    (worker, workers, borrowed), turn, n_queries = share, 0, len(work.n_waiting)
    for centroid in range(len(rows.starts) - 1):
        count, start, stop = 0, rows.starts[centroid], rows.starts[centroid + 1]
        for query in range(n_queries if stop > start else 0):
            work.probing[0, count] = query
            count += asked.order[query, centroid] == when
        for tile in range(start // LANES, (stop + LANES - 1) // LANES if count else 0):
            turn += 1
            eligible = _lanes_between(start - tile * LANES, stop - tile * LANES)
            eligible &= ~rows.excluded[tile]
            if not eligible or turn // _TILES_IN_A_TURN % workers != worker:
                continue
            terms, place, left = _row_terms(code, rows, tile), (centroid, tile, eligible), count
            for stage in range(2):
                left = _sift(code, rows, asked, best, work, terms, place, stage, left)
            for index in range(left):
                asking = np.int64(work.probing[1, index])
                if work.n_waiting[asking] >= _MOST_WAITING:
                    _settle(code, rows, asked, best, work, asking, borrowed)
    for query in range(n_queries):
        _settle(code, rows, asked, best, work, query, borrowed)


@inlined
def _sift(
    code: Any,
    rows: Any,
    asked: Any,
    best: Any,
    work: Any,
    terms: Any,
    place: Any,
    stage: int,
    count: int,
) -> int:
    """Keep those of so many queries that a bound reaches. At the fine stage, its row waits."""
    (lengths, first, factors, gains, base), (centroid, tile, eligible) = terms, place
    probing, tally, kept = work.probing[stage], work.tallies[stage], 0
    # The coarse stage will go on to the next tiles, but the fine one seldom will.
    runs, ahead = code.stages[stage].runs, 32 if stage else _TILES_AHEAD * rows.tiles.shape[1]
    for group in range(0, count, 4):
        four = probing[group], probing[group + 1], probing[group + 2], probing[group + 3]
        sums = nibbles.sum_tables(runs, rows.tiles, tile, ahead, tally, four, count - group)
        for index in range(4):
            if group + index == count:
                break
            query = four[index]
            bounds = base + lengths * asked.rounding[query] + first * asked.first[query]
            bounds = bounds + (sums[index] * gains + asked.centroids[query, centroid]) * factors
            passing = lanes_at_least(bounds, best.scores[query, 0]) & eligible
            if passing:
                work.probing[1, kept], kept = query, kept + 1
            if passing and stage:
                store(work.lanes, 0, bounds)
                while passing:
                    lane, at = lowest_bit(passing), work.n_waiting[query]
                    work.bounds[query, at], work.slots[query, at] = (
                        -work.lanes[lane],
                        tile * LANES + lane,
                    )
                    work.n_waiting[query], passing = at + 1, passing & passing - np.uint64(1)
    return kept


@part
def _lanes_between(start: int, stop: int) -> Any:
    every = ~np.uint64(0)
    return every << np.uint64(max(start, 0)) & every >> np.uint64(max(LANES - stop, 0))


@inlined
def _row_terms(code: Any, rows: Any, tile: int) -> Any:
    """What the header and the scale of each row in a tile add to its bound, for any query.

    Series are several times as quick here as the tables that an exact score uses.
    """
    tiles, stride = rows.tiles, rows.tiles.shape[1] * LANES
    end, nothing = tile * stride + code.width * LANES, full(LANES, np.float32(0))
    for byte in range(2, 6 if len(code.lengths) else 4):
        prefetch(tiles, end + _TILES_AHEAD * stride - byte * LANES)
    high = load(tiles, end - ANGLE_BYTE * LANES, LANES)
    low = load(tiles, end - GAIN_BYTE * LANES, LANES)
    steps = cast(cast(high, np.uint16) << 2 | cast(low >> 6, np.uint16), np.float32)
    tilts = steps * -code.angle_step + np.pi / 2  # from the equator
    cosines, sines = _series(tilts * tilts, _SINC) * tilts, _series(tilts * tilts, _COSINE)
    gains = (cast(low & 63, np.float32) - GAIN_OF_ONE) * (np.log(2) / GAINS_AN_OCTAVE / 16)
    gains = _series(gains, _EXPONENTIAL)
    for _ in range(4):
        gains = gains * gains
    lengths = nothing + 1
    if len(code.lengths):
        high = load(tiles, end - LENGTH_BYTE * LANES, LANES)
        low = load(tiles, end - (LENGTH_BYTE + 1) * LANES, LANES)
        (lengths,) = take(code.lengths, cast(high, np.uint32) << 4 | cast(low >> 4, np.uint32), 1)
    lengths = where_less(
        steps, len(code.directions) - 1, lengths, nothing
    )  # the last is a zero row
    scales, base = (
        load(rows.scales, tile * LANES, LANES),
        lengths * lengths * (-code.halved * (1 - ROUNDING_OF_A_BOUND)),
    )
    factors = lengths * sines * cast(scales, np.float32) * (1 / SCALE_UNIT)
    # A scale that is too coarse or too large for its 16 bits gives no bound.
    base = where_less(
        scales - SCALE_UNIT // 2, MOST_SCALE - SCALE_UNIT // 2, base, nothing + np.inf
    )
    return lengths, lengths * cosines, factors, gains, base


@inlined
def _series(x: Any, coefficients: Any) -> Any:
    """A polynomial, from its highest power down."""
    total = full(LANES, np.float32(coefficients[0]))
    for power in range(1, len(coefficients)):
        total = total * x + coefficients[power]
    return total


@part
def _settle(
    code: Any, rows: Any, asked: Any, best: Any, work: Any, query: int, borrowed: bool
) -> None:
    """Score a query's waiting rows, from the highest bound down, while one could be of the best."""
    bounds, slots, count = work.bounds[query], work.slots[query], work.n_waiting[query]
    scores, ranks, work.n_waiting[query] = best.scores[query], best.ranks[query], 0
    for index in range(count // 2 - 1, -1, -1):
        heaps.sink(bounds, slots, count, index, bounds[index], slots[index])
    while count and not -bounds[0] < scores[0]:
        slot, count = slots[0], count - 1
        heaps.sink(bounds, slots, count, 0, bounds[count], slots[count])
        tile, first, rest = rows.tiles[slot // LANES], asked.first[query], asked.rest[query]
        score = unpack.score(code, tile, slot % LANES, work.room, first, rest)
        rank = NOBODY if borrowed else np.int64(rows.serials[slot]) << 32 | rows.offset + slot
        if heaps.is_worse(scores[0], ranks[0], score, rank):
            heaps.sink(scores, ranks, len(scores), 0, score, rank)
