"""Sums over the nibbles of a tile's rows, each looked up in a table of 16 bytes.

This is the fast scan of André, Kermarrec and Le Scouarnec (2015).
"""

from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from ..._backend.cpu.compiler import inlined, part
from ..._backend.cpu.vectors import (
    Vector,
    as_pairs,
    cast,
    full,
    interleaved,
    load,
    look_up,
    prefetch,
    store,
)
from ..._backend.space import HostArray
from .stages import STEPS_A_UNIT, Stage
from .tiles import LANES

_LARGEST_ENTRY = 63  # of a table, so that four add up within a byte
_HEAVY = 0.04  # of a query's squared weights, in one field
_PAIRS = LANES // 2
_SIGNS = np.float32(2) * (np.arange(16) >> np.arange(4)[:, None] & 1).astype(np.float32) - 1

# A parity is `u[t] ^ u[t-1] ^ u[t-3]`. These are what a nibble of branch bits u adds to its own
# four parities, and to the next four.
_NIBBLES = np.arange(16, dtype=np.uint8)
_OWN_PARITIES = (_NIBBLES ^ _NIBBLES << 1 ^ _NIBBLES << 3) & 15
_NEXT_PARITIES = _NIBBLES >> 3 ^ _NIBBLES >> 1


class Tally(NamedTuple):
    """One stage's tables for some queries. Each array has a row for each query."""

    tables: HostArray
    """16 bytes for each nibble of each pair of bytes in turn."""
    steps: HostArray
    """What one unit of the tables stands for, in each run."""
    offsets: HostArray
    """What to add to a sum, with the margin for its error."""


class _Totals(NamedTuple):
    """Sums of bytes in uint16. Widening bytes is slow, so neighbouring lanes are added as one."""

    pairs: Vector
    """The sum of each even lane, plus 256 times that of the odd lane after it, modulo 2^16."""
    odd: Vector


_FourNibbles = tuple[Vector, Vector, Vector, Vector]


@register_jitable  # type: ignore[untyped-decorator]
def tabulate(stage: Stage, queries: HostArray, residuals: HostArray) -> Tally:
    """Make the queries' tables, from the rest of their coordinates and their own residuals."""
    count = len(queries)
    weights = np.empty(len(stage.slopes), np.float32)
    tables = np.empty((count, 4 * len(weights)), np.uint8)
    steps = np.empty((count, len(stage.run_starts) - 1), np.float32)
    offsets = np.empty(count, np.float32)
    for query in range(count):
        least, rounding = _fill(stage, queries[query], weights, tables[query], steps[query])
        offsets[query] = least + _margin(stage, queries[query], residuals[query], rounding)
    return Tally(tables, steps, offsets)


@part
def _fill(
    stage: Stage, query: HostArray, weights: HostArray, tables: HostArray, steps: HostArray
) -> tuple[np.float32, np.float32]:
    """Write one query's tables and steps. Returns the least sum, and its rounding's variance."""
    variance = offset = np.float32(0)
    for field in range(len(stage.unset)):
        offset -= query[field] * stage.unset[field]
    for bit in range(len(weights)):
        weights[bit] = query[stage.fields[bit]] * stage.slopes[bit]
    for run in range(len(steps)):
        first, stop = 4 * stage.run_starts[run], 4 * stage.run_starts[run + 1]  # in nibbles
        widest = np.float32(1e-36)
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
    return offset, variance


@part
def _margin(stage: Stage, query: HostArray, residual: HostArray, variance: np.float32) -> float:
    """Say how far a sum may fall short: by chance, in heavy fields, and for being like the query.

    The last two matter for a query that is far from Gaussian, as its neighbours are too.
    """
    squares = weights = np.float32(1e-30)
    for field in range(len(stage.kinds)):
        squares += (residual[field] / stage.spread[field]) ** 2
        weights += (query[field] * stage.spread[field]) ** 2
    gain = np.sqrt(squares / len(stage.kinds))
    last = stage.shortfalls.shape[1] - 1
    worst = heavy = shortfall = np.float32(0)
    for field in range(len(stage.kinds)):
        kind = stage.kinds[field]
        weight = query[field] * stage.spread[field]
        variance += (weight * stage.usual_errors[kind]) ** 2
        error = abs(weight) * stage.worst_errors[kind]
        worst = max(worst, error)
        heavy += error * (weight * weight > _HEAVY * weights)
        value = residual[field] / (stage.spread[field] * gain)
        step = np.uint64(min(abs(value) * STEPS_A_UNIT, last))
        shortfall += weight * np.sign(value) * stage.shortfalls[kind, step]
    return stage.deviations * np.sqrt(variance) + max(worst, heavy) + max(shortfall, 0)


@part
def _reach(weights: HostArray, nibble: int) -> np.float32:
    """Give the most that a nibble's four bits can add to a sum."""
    reach = np.float32(0)
    for bit in range(4):
        reach += abs(weights[np.uint64(4 * nibble + bit)])
    return reach


@inlined
def sum_tables(
    stage: Stage,
    tiles: HostArray,
    tile: int,
    lines_ahead: int,
    tally: Tally,
    queries: tuple[int, int, int, int],
    count: int,
) -> tuple[Vector, Vector, Vector, Vector]:
    """Add up each row's entries, for the first `count` of a `GROUP` of queries.

    A pair's second byte is always within the row, since the header follows the fields.
    Memory is asked for the line that is `lines_ahead` of each that is read.
    Each query has variables of its own, since an array of vectors would not stay in registers.
    """
    a, b, c, d = queries
    tables, steps, offsets = tally
    size = tables.shape[1]
    first_line = tile * tiles.shape[1]
    sum_a, sum_b = full(LANES, offsets[a]), full(LANES, offsets[b])
    sum_c, sum_d = full(LANES, offsets[c]), full(LANES, offsets[d])
    for run in range(len(stage.run_starts) - 1):
        zeros = full(_PAIRS, np.uint16(0))
        of_a = of_b = of_c = of_d = _Totals(zeros, zeros)
        for pair in range(np.uint64(stage.run_starts[run]), np.uint64(stage.run_starts[run + 1])):
            line = first_line + stage.pair_bytes[pair]
            one, two = load(tiles, line * LANES, LANES), load(tiles, (line + 1) * LANES, LANES)
            prefetch(tiles, (line + lines_ahead) * LANES)
            prefetch(tiles, (line + lines_ahead + 1) * LANES)
            nibbles = one & 15, one >> 4, two & 15, two >> 4
            if stage.takes_parities[pair]:
                earlier = full(LANES, np.uint8(0))
                if line > first_line:
                    earlier = load(tiles, (line - 1) * LANES, LANES) >> 4
                nibbles = _parities(nibbles, earlier)
            at = np.int64(pair) * 4 * 16
            of_a = _added(of_a, tables, a * size + at, nibbles)
            if count > 1:
                of_b = _added(of_b, tables, b * size + at, nibbles)
            if count > 2:
                of_c = _added(of_c, tables, c * size + at, nibbles)
                of_d = _added(of_d, tables, d * size + at, nibbles)
        sum_a = sum_a + _in_lanes(of_a) * steps[a, run]
        if count > 1:
            sum_b = sum_b + _in_lanes(of_b) * steps[b, run]
        if count > 2:
            sum_c = sum_c + _in_lanes(of_c) * steps[c, run]
            sum_d = sum_d + _in_lanes(of_d) * steps[d, run]
    return sum_a, sum_b, sum_c, sum_d


@part
def _parities(branches: _FourNibbles, earlier: Vector) -> _FourNibbles:
    """Give the parities of four nibbles of branch bits, which follow the `earlier` nibble."""
    return (
        look_up(_OWN_PARITIES, 0, branches[0]) ^ look_up(_NEXT_PARITIES, 0, earlier),
        look_up(_OWN_PARITIES, 0, branches[1]) ^ look_up(_NEXT_PARITIES, 0, branches[0]),
        look_up(_OWN_PARITIES, 0, branches[2]) ^ look_up(_NEXT_PARITIES, 0, branches[1]),
        look_up(_OWN_PARITIES, 0, branches[3]) ^ look_up(_NEXT_PARITIES, 0, branches[2]),
    )


@part
def _added(totals: _Totals, tables: HostArray, at: int, nibbles: _FourNibbles) -> _Totals:
    """Add the nibbles' entries in the four tables from position `at` on."""
    first = look_up(tables, at, nibbles[0]) + look_up(tables, at + 16, nibbles[1])
    second = look_up(tables, at + 32, nibbles[2]) + look_up(tables, at + 48, nibbles[3])
    pairs = as_pairs(first + second)
    return _Totals(totals.pairs + pairs, totals.odd + (pairs >> 8))


@part
def _in_lanes(totals: _Totals) -> Vector:
    """Give each lane's own total, as float32."""
    return cast(interleaved(totals.pairs - (totals.odd << 8), totals.odd), np.float32)
