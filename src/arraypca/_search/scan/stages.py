"""The stages of a scan: estimates of a residual that are linear in the bits of its fields.

A field of b bits stands for one of 2^(b+1) values, its levels. The level's index, from 0 for the
lowest level, therefore has b + 1 bits, which are called planes. With u[t] for the branch bit of
field t, which is its lowest stored bit, they are:

    plane 0          u[t-2]
    plane 1          the parity u[t] ^ u[t-1] ^ u[t-3]
    planes 2 to b    the field's other stored bits

The highest plane is the level's sign. A stage chooses some of these bits, and estimates a level as
the sum of a slope for each: added if the bit is set, and taken off if not. The scan reads a row's
bits in pairs of bytes, so a stage chooses whole pairs. docs/architecture-search.md has an example.

`Packed.for_scan` calls `for_code`, and puts the stages in the layer's `LayerTables`.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from ..._backend.space import HostArray
from ..codes.trellis import MOST_BITS
from .tiles import plane_sizes

COARSE, MIDDLE, FINE = range(3)
"""The stages in turn. Each reads more of a row than the last, and is needed for fewer tiles."""

SHORTFALLS_A_UNIT = 32
"""`Stage.shortfalls` has this many columns for each unit of a level's value."""

_N_SHORTFALLS = 5 * SHORTFALLS_A_UNIT  # for values up to 5, which is beyond the highest level
# A run has at most this many pairs of bytes, so that its sum fits 16 bits: 128 * 4 * 63 < 2^16.
_LONGEST_RUN = 128
_PARITY = 1  # the plane of an index that is a parity of branch bits
# A parity's worth is multiplied by this, since parities take more instructions, and lie apart from
# the highest planes. On real rows this was the quickest of 0.3, 0.5, 0.7 and 1, and up to a fifth
# quicker than 1 for one query.
_DISCOUNT_OF_PARITIES = 0.7
_BITS_IN_A_PAIR = 16  # The scan reads two bytes of a row at a time.
# For each index, 1 where a bit is set and -1 where it is not.
_SIGNS = 2.0 * (np.arange(2 << MOST_BITS)[:, None] >> np.arange(MOST_BITS + 1) & 1) - 1

# A margin is this many standard deviations of a stage's error. Fewer lose hits, and more send tiles
# on to the next stage. For 1,000 queries among 20,000 Gaussian rows of 256 columns in 64 bytes, the
# first two stages lost 81 of the 10,000 hits with 1, 13 with 1.5, one with 2, and none with 2.5.
_EARLY_DEVIATIONS = 2.5
# The fine stage's error is small, so a wide margin lets few more rows through to be decoded.
_FINE_DEVIATIONS = 4.0
# The weights of a run's pairs differ by this factor at most, so the lightest pair's tables still
# span about 63 / factor steps. A smaller factor rounds less, but makes more runs, each of which is
# converted to floats in every tile. An early stage's own error is large, and hides more rounding.
_EARLY_WEIGHT_RATIO = 8
_FINE_WEIGHT_RATIO = 3

# For n coordinates the coarse stage reads this factor times sqrt(n) bits, within the limits below.
# More bits cost time in every tile, but leave fewer tiles to the later stages. The rule was near
# the quickest for real rows of 384 and of 768 columns, coded in 1.5 to 3.5 bits for each.
_COARSE_FACTOR = 18
# These limits, in bits for each coordinate, keep the rule from straying far from what was timed,
# which is 0.65 to 0.92. They apply above 900 coordinates and below 144.
_LEAST_COARSE_BITS = 0.6
_MOST_COARSE_BITS = 1.5
# The middle stage reads this many times the coarse one's bits. That is a judgement: near 1 it would
# drop few tiles that the coarse stage kept, and with many more it would cost as the fine one does.
_MIDDLE_FACTOR = 1.8
# There is no middle stage if it would read more than this share of the fine stage's bits. At this
# share it must already drop three tiles in four, just to pay for itself.
_MOST_MIDDLE_SHARE = 0.75


class Stage(NamedTuple):
    """One estimate of a row's residual: the bits that it reads, their slopes, and its errors.

    A pair is two adjacent bytes of a tile's row. A run is a group of pairs whose lookup tables
    count in the same unit, so that their entries can be added as integers. The arrays of floats are
    float32.
    """

    pair_bytes: HostArray
    """For each pair of bytes that the stage reads, the number of its first byte in a tile's row."""
    takes_parities: HostArray
    """For each pair, whether the parities of its branch bits are meant, and not those bits."""
    run_starts: HostArray
    """The first pair of each run, and then the number of pairs."""
    fields: HostArray
    """For each bit of each pair in turn, the field that it belongs to."""
    slopes: HostArray
    """What each of those bits adds to its coordinate if it is set, and takes off if not."""
    zero_bit_slopes: HostArray
    """The slopes of the first two fields' plane 0, which is always 0 and so is in no pair."""
    spread: HostArray
    """The spread of each field, which is the factor on its level."""
    kinds: HostArray
    """Each field's row in the next three arrays. Fields of one width and choice of bits share one.

    Those arrays describe a field's error: its true level, less the estimate of that level.
    """
    usual_errors: HostArray
    """The root mean square of each kind's error, for a Gaussian value."""
    worst_errors: HostArray
    """The largest magnitude of each kind's error, over all of its levels."""
    shortfalls: HostArray
    """Each kind's error at the level nearest each positive value, in the shape (kinds, values).

    Column i is for the values from `i / SHORTFALLS_A_UNIT` up to the next column's.
    """
    deviations: float
    """How many standard deviations of a whole row's error the margin allows for."""


class _Bits(NamedTuple):
    """Some bits of the indices of a row's levels. Each array has an element for each bit."""

    fields: HostArray
    """The field that each bit belongs to."""
    planes: HostArray
    """Each bit's position in its field's index, from the lowest."""
    positions: HostArray
    """Each bit's position in a tile's row, or for a parity that of its last branch bit.

    Plane 0 of the first two fields is always 0 and is not stored, so its positions are negative.
    """

    @property
    def pair_keys(self) -> HostArray:
        """For each bit, twice the number of its pair of bytes, plus 1 if the bit is a parity.

        A pair of bytes of branch bits can be read as it is and for its parities, so it has two
        keys.
        """
        return 2 * (np.maximum(self.positions, 0) // _BITS_IN_A_PAIR) + (self.planes == _PARITY)

    def where(self, chosen: HostArray) -> "_Bits":
        """Select the bits for which the boolean array `chosen` is true."""
        return _Bits(self.fields[chosen], self.planes[chosen], self.positions[chosen])


class _Pairs(NamedTuple):
    """The pairs of bytes that a stage reads, run by run. These are the first fields of `Stage`."""

    pair_bytes: HostArray
    takes_parities: HostArray
    run_starts: HostArray
    fields: HostArray
    slopes: HostArray


class _Fit(NamedTuple):
    """The linear estimate of a level from some bits of its index, and its errors.

    An error is the true level less the estimate. The last three fields are one kind's entries in
    the arrays of `Stage`.
    """

    slopes: HostArray
    """A slope for each bit of the index, which is 0 if the bit is left out."""
    usual_error: float
    worst_error: float
    shortfalls: HostArray


def for_code(
    levels: HostArray, widths: HostArray, spread: HostArray, n_coordinates: int
) -> tuple[Stage, Stage, Stage]:
    """Make the coarse, the middle and the fine stage of a code. The middle one may read nothing.

    `levels` is the table of levels for fields of every width. `widths` has each field's width,
    widest first, and `spread` the factor on each field's level. `n_coordinates` counts the
    coordinates after the first, with bits or without, and sets how many bits the first two stages
    read. They take the bits that explain most of a score. The fine stage reads every bit.
    """
    every = _every_bit(widths)
    worth = _worth_of(every, levels, widths, spread)
    worth[every.planes == _PARITY] *= _DISCOUNT_OF_PARITIES

    def from_the_best(budget: float) -> Stage:
        """Make a stage from the pairs of bytes with the most worth, about `budget` bits in all."""
        by_worth = np.argsort(-np.bincount(every.pair_keys, worth), kind="stable")
        n_pairs = math.ceil(budget / _BITS_IN_A_PAIR)
        chosen = every.where(np.isin(every.pair_keys, by_worth[:n_pairs]))
        return _stage(chosen, levels, widths, spread, _EARLY_DEVIATIONS, _EARLY_WEIGHT_RATIO)

    coarse_bits = np.clip(
        _COARSE_FACTOR * math.sqrt(n_coordinates),
        _LEAST_COARSE_BITS * n_coordinates,
        _MOST_COARSE_BITS * n_coordinates,
    )
    coarse_bits = min(coarse_bits, widths.sum())
    middle_bits = _MIDDLE_FACTOR * coarse_bits
    if middle_bits > _MOST_MIDDLE_SHARE * len(every.fields):
        middle_bits = 0  # The scan skips a stage that reads nothing.
    fine = _stage(every, levels, widths, spread, _FINE_DEVIATIONS, _FINE_WEIGHT_RATIO)
    return from_the_best(coarse_bits), from_the_best(middle_bits), fine


def _every_bit(widths: HostArray) -> _Bits:
    """List every bit of the index of every field's level: its field, plane and position.

    `widths` has the fields' widths, widest first, and a field of b bits has b + 1 entries. The list
    goes from the highest plane down, and field by field within a plane. Positions count the bits of
    a tile's row. For widths [3, 2, 1]:

        fields     0  0  1  0  1  2   0   1  2
        planes     3  2  2  1  1  1   0   0  0
        positions  3  4  5  0  1  2  -2  -1  0
    """
    n_fields = len(widths)
    sizes = [*plane_sizes(widths), n_fields, n_fields]  # Every field has planes 1 and 0.
    planes = np.repeat(np.arange(len(sizes))[::-1], sizes)
    fields = np.concatenate([np.arange(size) for size in sizes])
    # A row starts with the branch bits, so field t's is at position t. The parity of field t ends
    # with that bit, and its plane 0 is the branch bit of two fields before.
    among_branch_bits = np.where(planes == _PARITY, fields, fields - 2)
    # The higher planes follow the branch bits, in the very order in which they are listed here.
    after_branch_bits = n_fields + np.arange(len(fields))
    return _Bits(fields, planes, np.where(planes > _PARITY, after_branch_bits, among_branch_bits))


def _worth_of(every: _Bits, levels: HostArray, widths: HostArray, spread: HostArray) -> HostArray:
    """Compute how much of a score's variance each bit explains, given its field's higher planes.

    `every` lists the bits of the levels' indices, and the result has a float for each, of which
    only the ratios matter. `levels` is the table of levels for fields of every width. `widths` has
    each field's width, and `spread` the factor on its level.

    The order by worth is not the order of the planes: the sign of a narrow field tells more than
    the second bit of a field that is a little wider.
    """
    explained = np.zeros((MOST_BITS + 1, MOST_BITS + 1))  # at [width, plane]
    for width in np.unique(widths).tolist():
        # Each mask has the planes from one plane up, and the last has none.
        masks = [(2 << width) - (1 << plane) for plane in range(width + 2)]
        unexplained = [_least_squares(_levels_for(levels, width), mask)[1] for mask in masks]
        explained[width, : width + 1] = np.diff(unexplained)
    # A query is like the rows, so a field's spread counts once for the row and once for the query.
    return explained[widths[every.fields], every.planes] * spread[every.fields].astype(float) ** 4


def _stage(
    chosen: _Bits,
    levels: HostArray,
    widths: HostArray,
    spread: HostArray,
    deviations: float,
    weight_ratio: int,
) -> Stage:
    """Build the `Stage` that estimates a residual from the `chosen` bits of its levels' indices.

    `levels` is the table of levels for fields of every width. `widths` has each field's width, and
    `spread` the factor on its level. `deviations` is the width of the stage's margin, in standard
    deviations of its error. The pairs of bytes that it reads are grouped into runs, within which
    their weights in a usual query's estimate differ by a factor of `weight_ratio` at most.
    """
    fits, kinds = _fit_kinds(chosen, levels, widths, spread)
    slopes_of_kinds = np.reshape([fit.slopes for fit in fits], (-1, MOST_BITS + 1))
    slopes = slopes_of_kinds[kinds[chosen.fields], chosen.planes] * spread[chosen.fields]
    is_stored = chosen.positions >= 0
    shortfalls = np.array([fit.shortfalls for fit in fits], np.float32)
    return Stage(
        *_in_pairs(chosen.where(is_stored), slopes[is_stored], spread, weight_ratio),
        zero_bit_slopes=slopes[~is_stored].astype(np.float32),
        spread=spread,
        kinds=kinds.astype(np.uint32),
        usual_errors=np.array([fit.usual_error for fit in fits], np.float32),
        worst_errors=np.array([fit.worst_error for fit in fits], np.float32),
        shortfalls=shortfalls.reshape(-1, _N_SHORTFALLS),
        deviations=deviations,
    )


def _fit_kinds(
    chosen: _Bits, levels: HostArray, widths: HostArray, spread: HostArray
) -> tuple[list[_Fit], HostArray]:
    """Fit a linear estimate of each field's level from those of its bits that are `chosen`.

    Fields with the same width and the same chosen planes are of one kind, and share a fit. A field
    whose sign is not chosen is estimated as 0. `levels` is the table of levels for fields of every
    width. `widths` has each field's width, and `spread` the factor on its level.

    Returns a fit for each kind, and for each field the position of its kind in that list.
    """
    masks = np.zeros(len(widths), np.int64)  # for each field, a bit for each chosen plane
    np.bitwise_or.at(masks, chosen.fields, 1 << chosen.planes)
    has_sign = (masks >> widths) > 0  # The sign of a field of b bits is plane b.
    masks[~has_sign] = 0  # Without the sign, the lower planes tell little of a level.
    # A row that is like the query is also like it in the fields that are left out. So the slopes of
    # the fields whose sign is read are boosted, to stand for the variance of all the fields.
    boost = np.sum(spread**2) / np.sum(spread[has_sign] ** 2) if has_sign.any() else 1
    distinct, kinds = np.unique(np.c_[widths, masks], axis=0, return_inverse=True)
    fits = [_fit(_levels_for(levels, width), mask, boost) for width, mask in distinct.tolist()]
    return fits, kinds


def _in_pairs(stored: _Bits, slopes: HostArray, spread: HostArray, weight_ratio: int) -> _Pairs:
    """Gather a stage's bits into the pairs of bytes that hold them, and sort those into runs.

    `slopes` has what each of the `stored` bits adds to its coordinate. A pair's other bits get a
    slope of 0. `spread` has the factor on each field's level. A pair's weight is its largest slope
    times spread, and the weights within a run differ by a factor of `weight_ratio` at most.
    """
    keys, pair_of_bit = np.unique(stored.pair_keys, return_inverse=True)
    within_pair = stored.positions % _BITS_IN_A_PAIR
    pair_fields = np.zeros((len(keys), _BITS_IN_A_PAIR), np.uint32)
    pair_fields[pair_of_bit, within_pair] = stored.fields
    pair_slopes = np.zeros(pair_fields.shape, np.float32)
    pair_slopes[pair_of_bit, within_pair] = slopes
    # A usual query's coordinates are about as large as the spreads.
    weights = (pair_slopes * spread[pair_fields]).max(axis=1)
    runs = _runs_of(weights, weight_ratio)
    pair_numbers, takes_parities = np.divmod(keys, 2)
    order = np.lexsort((pair_numbers, takes_parities, runs))
    return _Pairs(
        pair_bytes=2 * pair_numbers[order],
        takes_parities=takes_parities[order].astype(bool),
        run_starts=np.concatenate([[0], np.bincount(runs).cumsum()]),
        fields=pair_fields[order].ravel(),
        slopes=pair_slopes[order].ravel(),
    )


def _runs_of(weights: HostArray, weight_ratio: int) -> HostArray:
    """Group the pairs of bytes into runs of similar weight, and give each pair's run number.

    `weights` has the most that one bit of each pair adds to a usual query's estimate. Run 0 has the
    heaviest pairs. A run's lookup tables count in one unit, which would be too coarse for a pair
    that is much lighter than the heaviest. So a run's weights differ by a factor of `weight_ratio`
    at most. It also has at most `_LONGEST_RUN` pairs.
    """
    runs = np.empty(len(weights), np.int64)
    run = -1
    length = _LONGEST_RUN
    heaviest = 0.0
    for pair in np.argsort(-weights, kind="stable"):
        if length == _LONGEST_RUN or heaviest > weight_ratio * weights[pair]:
            run = run + 1
            length = 0
            heaviest = weights[pair]
        runs[pair] = run
        length += 1
    return runs


def _levels_for(levels: HostArray, width: int) -> HostArray:
    """From the table for every width, take the rising levels of a field of `width` bits."""
    return levels[2 << width : 4 << width]


def _edges_and_shares(own_levels: HostArray) -> tuple[HostArray, HostArray]:
    """Divide a unit Gaussian among one field's n levels, which are in rising order.

    Returns the n - 1 midpoints between the levels, and for each level the probability that it is
    the nearest.
    """
    edges = (own_levels[1:] + own_levels[:-1]) / 2
    return edges, np.diff(ndtr(np.concatenate([[-np.inf], edges, [np.inf]])))


def _least_squares(own_levels: HostArray, mask: int) -> tuple[HostArray, float]:
    """Regress one field's levels on some bits of their indices, taking each bit as 1 or -1.

    `own_levels[i]` is the level with index i. Bit p of the index is used if bit p of `mask` is set.
    A level is weighted by the chance that it is the nearest to a unit Gaussian value. Returns
    `MOST_BITS + 1` slopes, from the lowest bit up and 0 for an unused one, and the mean squared
    error that is left.
    """
    _, shares = _edges_and_shares(own_levels)
    planes = np.flatnonzero(mask >> np.arange(MOST_BITS + 1) & 1)
    used = _SIGNS[: len(own_levels), planes]
    slopes = np.zeros(MOST_BITS + 1)
    slopes[planes] = np.linalg.solve(used.T * shares @ used, used.T * shares @ own_levels)
    return slopes, float(shares @ (own_levels - used @ slopes[planes]) ** 2)


def _fit(own_levels: HostArray, mask: int, boost: float) -> _Fit:
    """Fit slopes that estimate a field's level from some bits of its index, and find the errors.

    `own_levels[i]` is the level with index i. Bit p of the index is used, as 1 or -1, if bit p of
    `mask` is set. The least-squares slopes for a Gaussian value are scaled so that the estimate
    does not shrink towards 0, and are then multiplied by `boost`.

    Returns those final slopes, with their errors (the level less its estimate): the root mean
    square, the largest magnitude, and for each point of a grid of positive values, the error of the
    level that is nearest to it.
    """
    edges, shares = _edges_and_shares(own_levels)
    signs = _SIGNS[: len(own_levels)]
    slopes, _ = _least_squares(own_levels, mask)
    if mask:
        # Least squares would fall short for every row that is like the query, field after field.
        # So the slopes are scaled until the mean of level * estimate is that of level^2.
        slopes *= boost * (shares @ own_levels**2) / (shares @ (own_levels * (signs @ slopes)))
    errors = own_levels - signs @ slopes
    values = (np.arange(_N_SHORTFALLS) + 0.5) / SHORTFALLS_A_UNIT
    shortfalls = errors[edges.searchsorted(values)]
    return _Fit(slopes, float(np.sqrt(shares @ errors**2)), float(np.abs(errors).max()), shortfalls)
