"""Sums over the nibbles of a tile's rows, each looked up in a table of 16 bytes.

This is the fast scan of André, Kermarrec and Le Scouarnec (2015). `stage` is a `stages.Stage`, and
`tally` holds the tables that it gives for some queries.
"""

from typing import Any, NamedTuple

import numpy as np

from .compiler import compiled, inlined, part
from .stages import STEPS_A_UNIT
from .tiles import LANES
from .vectors import as_pairs, cast, full, interleaved, load, look_up, prefetch, store

_LARGEST_ENTRY = 63  # of a table, so that four add up within a byte
_HEAVY = 0.04  # of a query's squared weights, in one field
_PAIRS = LANES // 2
_SIGNS = np.float32(2) * (np.arange(16) >> np.arange(4)[:, None] & 1).astype(np.float32) - 1


class Tally(NamedTuple):
    """Each of these has a row for each query."""

    tables: Any
    steps: Any
    """What one unit of the tables stands for, in each run."""
    offsets: Any
    """What to add to a sum, with the margin for its error."""


@compiled
def tabulate(stage: Any, queries: Any, residuals: Any) -> Tally:
    """The tables of these queries, from the rest of their coordinates and their own residuals."""
    count, weights = len(queries), np.empty_like(stage.slopes)
    tables = np.empty((count, 4 * len(weights)), np.uint8)
    steps, offsets = np.empty((count, len(stage.runs)), np.float32), np.empty(count, np.float32)
    for query in range(count):
        least, rounding = _fill(stage, queries[query], weights, tables[query], steps[query])
        offsets[query] = least + _margin(stage, queries[query], residuals[query], rounding)
    return Tally(tables, steps, offsets)


@part
def _fill(stage: Any, query: Any, weights: Any, tables: Any, steps: Any) -> Any:
    """Write one query's tables and steps. Returns the least sum, and its rounding's variance."""
    variance, offset = np.float32(0), np.float32(0)
    for field in range(len(stage.unset)):
        offset -= query[field] * stage.unset[field]
    for bit in range(len(weights)):
        weights[bit] = query[stage.fields[bit]] * stage.slopes[bit]
    first = 0
    for run in range(len(steps)):
        stop, widest = first + 2 * (stage.runs[run, 1] - stage.runs[run, 0]), np.float32(1e-36)
        for nibble in range(first, stop):
            widest = max(widest, _reach(weights, nibble))
        steps[run] = step = widest * np.float32(2 / _LARGEST_ENTRY)
        for nibble in range(first, stop):
            reach = _reach(weights, nibble)
            entries = full(16, reach)
            for bit in range(4):
                entries = (
                    entries + load(_SIGNS, 16 * bit, 16) * weights[np.uint64(4 * nibble + bit)]
                )
            store(tables, 16 * nibble, cast(cast(entries * (1 / step) + 0.5, np.uint32), np.uint8))
            offset -= reach
        variance += step * step / 12 * (stop - first)
        first = stop
    return offset, variance


@part
def _margin(stage: Any, query: Any, residual: Any, variance: Any) -> Any:
    """How far a sum may fall short: by chance, in heavy fields, and for being like the query.

    The last two matter for a query that is far from Gaussian, as its neighbours are too.
    """
    squares = weights = np.float32(1e-30)
    for field in range(len(stage.kinds)):
        squares += (residual[field] / stage.spread[field]) ** 2
        weights += (query[field] * stage.spread[field]) ** 2
    gain, last = np.sqrt(squares / len(stage.kinds)), stage.shortfalls.shape[1] - 1
    worst = heavy = shortfall = np.float32(0)
    for field in range(len(stage.kinds)):
        kind, weight = stage.kinds[field], query[field] * stage.spread[field]
        variance += (weight * stage.usual_errors[kind]) ** 2
        error = abs(weight) * stage.worst_errors[kind]
        worst, heavy = max(worst, error), heavy + error * (weight * weight > _HEAVY * weights)
        value = residual[field] / (stage.spread[field] * gain)
        step = np.uint64(min(abs(value) * STEPS_A_UNIT, last))
        shortfall += weight * np.sign(value) * stage.shortfalls[kind, step]
    return stage.deviations * np.sqrt(variance) + max(worst, heavy) + max(shortfall, 0)


@part
def _reach(weights: Any, nibble: int) -> Any:
    reach = np.float32(0)
    for bit in range(4):
        reach += abs(weights[np.uint64(4 * nibble + bit)])
    return reach


@inlined
def sum_tables(
    runs: Any, tiles: Any, tile: int, ahead: int, tally: Any, queries: Any, count: int
) -> Any:
    """Each row's sum, for the first `count` of four queries. It fetches so many lines `ahead`."""
    (tables, steps, offsets), (a, b, c, d) = tally, queries
    size, at, stride = tables.shape[1], 0, tiles.shape[1] * LANES
    sum_a, sum_b = full(LANES, offsets[a]), full(LANES, offsets[b])
    sum_c, sum_d = full(LANES, offsets[c]), full(LANES, offsets[d])
    earlier = full(LANES, np.uint8(0))
    for run in range(len(runs)):
        of_a = of_b = of_c = of_d = (full(_PAIRS, np.uint16(0)), full(_PAIRS, np.uint16(0)))
        place, are_branches = tile * stride + runs[run, 0] * LANES, runs[run, 2]
        for _ in range((runs[run, 1] - runs[run, 0]) >> 1):
            one, two = load(tiles, place, LANES), load(tiles, place + LANES, LANES)
            prefetch(tiles, place + ahead * LANES)
            prefetch(tiles, place + (ahead + 1) * LANES)
            if are_branches:
                one, two, earlier = _parities(one, earlier), _parities(two, one), two
            nibbles = one & 15, one >> 4, two & 15, two >> 4
            of_a = _added(of_a, tables, a * size + at, nibbles)
            if count > 1:
                of_b = _added(of_b, tables, b * size + at, nibbles)
            if count > 2:
                of_c = _added(of_c, tables, c * size + at, nibbles)
                of_d = _added(of_d, tables, d * size + at, nibbles)
            place, at = place + 2 * LANES, at + 64
        sum_a = sum_a + _counts(of_a) * steps[a, run]
        if count > 1:
            sum_b = sum_b + _counts(of_b) * steps[b, run]
        if count > 2:
            sum_c = sum_c + _counts(of_c) * steps[c, run]
            sum_d = sum_d + _counts(of_d) * steps[d, run]
    return sum_a, sum_b, sum_c, sum_d


@part
def _parities(branches: Any, earlier: Any) -> Any:
    """`u[t] ^ u[t-1] ^ u[t-3]` for a byte of branch bits, given the byte before."""
    return branches ^ branches << 1 ^ branches << 3 ^ earlier >> 7 ^ earlier >> 5


@part
def _added(totals: Any, tables: Any, at: int, nibbles: Any) -> Any:
    """Widening bytes is slow. So add them in pairs, and the odd ones again on their own."""
    first = look_up(tables, at, nibbles[0]) + look_up(tables, at + 16, nibbles[1])
    second = look_up(tables, at + 32, nibbles[2]) + look_up(tables, at + 48, nibbles[3])
    pairs = as_pairs(first + second)
    return totals[0] + pairs, totals[1] + (pairs >> 8)


@part
def _counts(totals: Any) -> Any:
    pairs, odd = totals
    return cast(interleaved(pairs - (odd << 8), odd), np.float32)
