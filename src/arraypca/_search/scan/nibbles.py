"""Estimate a query's products with a tile's residuals, by looking up four bits at a time.

Each nibble (four bits) of a row selects one of 16 bytes in a table that was made for the query, and
those bytes are added up for 64 rows at once. This is the fast scan of André, Kermarrec and Le
Scouarnec (2015). `_margin` explains what is added to turn such an estimate into a bound.

What is estimated is a row's ungained residual: each field's level times its spread. The scan then
multiplies by the row's gain, which makes it the residual.
"""

from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from ..._backend.cpu.compiler import compiled_helper, inlined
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
from .stages import SHORTFALLS_A_UNIT, Stage
from .tiles import LANES

_LARGEST_ENTRY = 63  # of a table, so that four add up within a byte
# A field is heavy if it has more than this share of a query's squared weights, and `_margin` then
# allows for its worst error. So under 25 fields are heavy, and none if the weight is spread evenly
# over hundreds. A smaller share would slow usual queries by widening their margins. A larger one
# would treat a sum of a few errors as Gaussian, and lose hits.
_HEAVY = 0.04
_HALF_THE_LANES = LANES // 2  # the length of a vector that has two lanes in each uint16
# At [bit, nibble], this has 1 if that bit of the nibble is set, and -1 if it is not.
_SIGNS = np.float32(2) * (np.arange(16) >> np.arange(4)[:, None] & 1).astype(np.float32) - 1

# A parity is `u[t] ^ u[t-1] ^ u[t-3]`. These are what a nibble of branch bits u adds to its own
# four parities, and to the next four.
_NIBBLES = np.arange(16, dtype=np.uint8)
_OWN_PARITIES = (_NIBBLES ^ _NIBBLES << 1 ^ _NIBBLES << 3) & 15
_NEXT_PARITIES = _NIBBLES >> 3 ^ _NIBBLES >> 1


class Lookups(NamedTuple):
    """One stage's lookup tables for some queries. Each array has a row for each query."""

    tables: HostArray
    """The lookup tables, as uint8: 16 entries for each nibble of each pair of bytes in turn."""
    steps: HostArray
    """The size of one unit of the tables' entries, for each of the stage's runs."""
    offsets: HostArray
    """The constant that turns a sum of entries into a bound: the least sum, plus the margin."""


class _Totals(NamedTuple):
    """Sums of bytes in uint16. Widening bytes is slow, so neighbouring lanes are added as one."""

    both: Vector
    """The sum of each even lane, plus 256 times that of the odd lane after it, modulo 2^16."""
    odd: Vector
    """The sum of each odd lane."""


_FourNibbles = tuple[Vector, Vector, Vector, Vector]


@register_jitable  # type: ignore[untyped-decorator]
def tabulate(stage: Stage, rests: HostArray, own_residuals: HostArray) -> Lookups:
    """Make one stage's lookup tables for some queries, with the margins for their errors.

    Both arrays have a row for each query, in the order of the code's fields. `rests` has its
    coordinates after the first. `own_residuals` has those coordinates scaled to unit length, less
    the centroid that has the highest product with them, and only sets the margin.

    For each query, the result has a table of 16 bytes for each nibble that the stage reads, what
    one unit of those bytes is worth, and the offset that turns their sum into an upper bound on the
    query's product with a row's residual, before that is multiplied by the row's gain.
    """
    count = len(rests)
    weights = np.empty(len(stage.slopes), np.float32)
    tables = np.empty((count, 4 * len(weights)), np.uint8)
    steps = np.empty((count, len(stage.run_starts) - 1), np.float32)
    offsets = np.empty(count, np.float32)
    for query in range(count):
        least, variance = _write_tables(stage, rests[query], weights, tables[query], steps[query])
        offsets[query] = least + _margin(stage, rests[query], own_residuals[query], variance)
    return Lookups(tables, steps, offsets)


@compiled_helper
def _write_tables(
    stage: Stage, rest: HostArray, weights: HostArray, tables: HostArray, steps: HostArray
) -> tuple[np.float32, np.float32]:
    """Write one query's lookup `tables` for a stage, and the `steps` that are their units.

    `rest` has the query's coordinates after the first, in the order of the fields. `tables` gets 16
    bytes for each nibble that the stage reads, one for each value of the nibble. Such an entry is
    what that value adds to the estimate, above the least that the nibble can add, as a whole number
    of steps from 0 to 63. `steps` gets one step for each run of the stage's pairs of bytes.
    `weights` is scratch space, with a cell for each bit of the stage.

    Returns the estimate for a row whose entries are all 0, and the variance that rounding the
    entries adds to any row's estimate.
    """
    variance = offset = np.float32(0)
    # Bits that are 0 in every row are in no table, and take their slopes off every estimate.
    for field in range(len(stage.zero_bit_slopes)):
        offset -= rest[field] * stage.zero_bit_slopes[field]
    for bit in range(len(weights)):
        weights[bit] = rest[stage.fields[bit]] * stage.slopes[bit]
    for run in range(len(steps)):
        start, stop = 4 * stage.run_starts[run], 4 * stage.run_starts[run + 1]  # in nibbles
        widest_reach = np.float32(1e-36)  # so that one over the step is finite
        for nibble in range(start, stop):
            widest_reach = max(widest_reach, _reach(weights, nibble))
        steps[run] = step = widest_reach * np.float32(2 / _LARGEST_ENTRY)
        for nibble in range(start, stop):
            reach = _reach(weights, nibble)
            entries = full(16, reach)
            for bit in range(4):
                entries = (
                    entries + load(_SIGNS, 16 * bit, 16) * weights[np.uint64(4 * nibble + bit)]
                )
            store(tables, 16 * nibble, cast(cast(entries * (1 / step) + 0.5, np.uint32), np.uint8))
            offset -= reach
        # Each nibble's rounding error is uniform over one step, so its variance is step^2 / 12.
        variance += step * step / 12 * (stop - start)
    return offset, variance


@compiled_helper
def _margin(stage: Stage, rest: HostArray, own_residual: HostArray, variance: np.float32) -> float:
    """Compute the margin that turns one query's estimates at this stage into upper bounds.

    The scan drops a row whose bound is below the query's k-th best score. So a true neighbour can
    be lost if its estimate falls short by more than this margin, and a wider margin costs time. The
    margin is statistical, and not a worst case: docs/compression.md says how often it fails.

    `rest` has the query's coordinates after the first, in the order of the fields. `own_residual`
    is that vector at unit length, less the centroid that has the highest product with it.
    `variance` is that of the estimate's error from rounding the lookup tables. The result is in the
    units of the estimate, which the scan then multiplies by each row's gain.

    An estimate is off by `sum(weight * error)` over the fields. A field's weight is the query's
    coordinate times the field's spread. Its error is the row's true level, less the stage's
    estimate of that level. The margin has three terms:

    1. Chance. If the fields' errors are independent, their variances add up, and the sum is nearly
       Gaussian. This term is `stage.deviations` standard deviations of that sum and of the
       rounding.
    2. Heavy fields. The sum is not Gaussian if a few fields have much of the weight. So this term
       is the worst error of all the heavy fields together, or that of any one field if it is
       larger.
    3. Likeness to the query. A neighbour's levels resemble the query's own, so its errors may all
       lean one way. This term is how far the estimate would fall short for a row that had the
       query's own residual, or 0 if it would not.

    The last two matter for a query that is far from Gaussian, as its neighbours are too.
    """
    residual_squares = weight_squares = np.float32(1e-30)  # so that nothing is divided by 0
    for field in range(len(stage.kinds)):
        residual_squares += (own_residual[field] / stage.spread[field]) ** 2
        weight_squares += (rest[field] * stage.spread[field]) ** 2
    # Divided by the spreads and this gain, the residual has a mean square of 1, as the levels do.
    gain = np.sqrt(residual_squares / len(stage.kinds))
    last_column = stage.shortfalls.shape[1] - 1
    worst_single = worst_of_heavy = shortfall = np.float32(0)
    for field in range(len(stage.kinds)):
        kind = stage.kinds[field]
        weight = rest[field] * stage.spread[field]
        variance += (weight * stage.usual_errors[kind]) ** 2
        worst_error = abs(weight) * stage.worst_errors[kind]
        worst_single = max(worst_single, worst_error)
        worst_of_heavy += worst_error * (weight * weight > _HEAVY * weight_squares)
        # The levels are symmetric about 0, so `shortfalls` lists only the positive values.
        value = own_residual[field] / (stage.spread[field] * gain)
        column = np.uint64(min(abs(value) * SHORTFALLS_A_UNIT, last_column))
        shortfall += weight * np.sign(value) * stage.shortfalls[kind, column]
    return (
        stage.deviations * np.sqrt(variance) + max(worst_single, worst_of_heavy) + max(shortfall, 0)
    )


@compiled_helper
def _reach(weights: HostArray, nibble: int) -> np.float32:
    """Give the most that nibble number `nibble` can add to an estimate, or take off it.

    `weights` has what each bit adds if it is set, and takes off if not, with four bits for each
    nibble. So this is the sum of four magnitudes.
    """
    reach = np.float32(0)
    for bit in range(4):
        reach += abs(weights[np.uint64(4 * nibble + bit)])
    return reach


@inlined
def bound_residuals(
    stage: Stage,
    tiles: HostArray,
    tile: int,
    lines_ahead: int,
    lookups: Lookups,
    queries: tuple[int, int, int, int],
    count: int,
) -> tuple[Vector, Vector, Vector, Vector]:
    """Bound the products of up to four queries with the residuals in tile number `tile`.

    `lookups` has the stage's lookup tables, in a row for each query. `queries` has four valid row
    numbers in it, of which only the first `count` matter. Returns four float32 vectors, one for
    each query, with a lane for each row of the tile. A lane has the row's table entries times their
    steps, summed, plus the query's offset. It is yet to be multiplied by the row's gain. The
    vectors after the first `count` mean nothing.

    A pair's second byte is always within the row, since the header follows the fields. With each
    cache line that is read, the one that is `lines_ahead` of it is prefetched. Each query has
    variables of its own, since an array of vectors would not stay in registers.
    """
    a, b, c, d = queries
    tables, steps, offsets = lookups
    table_bytes = tables.shape[1]
    first_line = tile * tiles.shape[1]
    sum_a, sum_b = full(LANES, offsets[a]), full(LANES, offsets[b])
    sum_c, sum_d = full(LANES, offsets[c]), full(LANES, offsets[d])
    for run in range(len(stage.run_starts) - 1):
        zeros = full(_HALF_THE_LANES, np.uint16(0))
        of_a = of_b = of_c = of_d = _Totals(zeros, zeros)
        for pair in range(np.uint64(stage.run_starts[run]), np.uint64(stage.run_starts[run + 1])):
            line = first_line + stage.pair_bytes[pair]
            first_bytes = load(tiles, line * LANES, LANES)
            second_bytes = load(tiles, (line + 1) * LANES, LANES)
            prefetch(tiles, (line + lines_ahead) * LANES)
            prefetch(tiles, (line + lines_ahead + 1) * LANES)
            nibbles = first_bytes & 15, first_bytes >> 4, second_bytes & 15, second_bytes >> 4
            if stage.takes_parities[pair]:
                earlier = full(LANES, np.uint8(0))
                if line > first_line:
                    earlier = load(tiles, (line - 1) * LANES, LANES) >> 4
                nibbles = _parities(nibbles, earlier)
            at = np.int64(pair) * 4 * 16
            of_a = _added(of_a, tables, a * table_bytes + at, nibbles)
            if count > 1:
                of_b = _added(of_b, tables, b * table_bytes + at, nibbles)
            if count > 2:
                of_c = _added(of_c, tables, c * table_bytes + at, nibbles)
                of_d = _added(of_d, tables, d * table_bytes + at, nibbles)
        sum_a = sum_a + _in_lanes(of_a) * steps[a, run]
        if count > 1:
            sum_b = sum_b + _in_lanes(of_b) * steps[b, run]
        if count > 2:
            sum_c = sum_c + _in_lanes(of_c) * steps[c, run]
            sum_d = sum_d + _in_lanes(of_d) * steps[d, run]
    return sum_a, sum_b, sum_c, sum_d


@compiled_helper
def _parities(branches: _FourNibbles, earlier: Vector) -> _FourNibbles:
    """Turn 16 consecutive branch bits u of each row into their parities `u[t] ^ u[t-1] ^ u[t-3]`.

    `branches` and the result are four vectors of bytes, each with a nibble for each of 64 rows, and
    the earliest bit lowest. `earlier` has the four branch bits before those, or zeros at the start
    of a row.
    """
    return (
        look_up(_OWN_PARITIES, 0, branches[0]) ^ look_up(_NEXT_PARITIES, 0, earlier),
        look_up(_OWN_PARITIES, 0, branches[1]) ^ look_up(_NEXT_PARITIES, 0, branches[0]),
        look_up(_OWN_PARITIES, 0, branches[2]) ^ look_up(_NEXT_PARITIES, 0, branches[1]),
        look_up(_OWN_PARITIES, 0, branches[3]) ^ look_up(_NEXT_PARITIES, 0, branches[2]),
    )


@compiled_helper
def _added(totals: _Totals, tables: HostArray, at: int, nibbles: _FourNibbles) -> _Totals:
    """Look up four nibbles of each of 64 rows, and give the rows' `totals` plus those entries.

    `nibbles` is four vectors with a nibble for each row. Vector i is looked up in the 16 bytes at
    `at + 16 * i` of the flattened `tables`. `totals` has each row's integer sum of entries so far,
    in a packed form that `_in_lanes` unpacks.
    """
    first = look_up(tables, at, nibbles[0]) + look_up(tables, at + 16, nibbles[1])
    second = look_up(tables, at + 32, nibbles[2]) + look_up(tables, at + 48, nibbles[3])
    both = as_pairs(first + second)
    return _Totals(totals.both + both, totals.odd + (both >> 8))


@compiled_helper
def _in_lanes(totals: _Totals) -> Vector:
    """Unpack the 64 rows' integer sums of table entries, as float32 with a lane for each row."""
    return cast(interleaved(totals.both - (totals.odd << 8), totals.odd), np.float32)
