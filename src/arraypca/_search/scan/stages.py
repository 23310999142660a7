"""The stages of a scan: estimates of a residual that are linear in the bits of its fields.

A field's level has an index of one more bit than the field has. Its lowest bit is the branch bit of
two fields before, its next is a parity of branch bits, and the rest are stored as they are.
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

STEPS_A_UNIT = 32
"""`Stage.shortfalls` has so many entries for each unit of a field's value."""

_STEPS = 5 * STEPS_A_UNIT  # the entries of a row of shortfalls, which go beyond the highest level
# A run has at most so many pairs of bytes, so that its sum fits 16 bits: 128 * 4 * 63 < 2^16.
_LONGEST_RUN = 128
_PARITY = 1  # the plane of an index that is a parity of branch bits
# A parity's worth is multiplied by this, since parities take more instructions, and lie apart from
# the highest planes. On real rows this was the quickest of 0.3, 0.5, 0.7 and 1, and up to a fifth
# quicker than 1 for one query.
_DISCOUNT_OF_PARITIES = 0.7
_PAIR = 16  # bits in the two bytes that the scan reads at a time
# For each index, 1 where a bit is set and -1 where it is not.
_SIGNS = 2.0 * (np.arange(2 << MOST_BITS)[:, None] >> np.arange(MOST_BITS + 1) & 1) - 1


class Stage(NamedTuple):
    """One estimate of a row's residual: the bits that it reads, their slopes, and its errors.

    Its arrays of floats are float32.
    """

    pair_bytes: HostArray
    """For each pair of bytes that the stage reads, where it starts in a tile's row."""
    takes_parities: HostArray
    """For each pair, whether the parities of its branch bits are meant, and not those bits."""
    run_starts: HostArray
    """The first pair of each run, and then the number of pairs. A run's tables share a step."""
    fields: HostArray
    """For each bit of each pair in turn, the field that it belongs to."""
    slopes: HostArray
    """What each of those bits adds to its coordinate if it is set, and takes off if not."""
    unset: HostArray
    """The slopes of the first two fields' lowest bits, which are in no run, as they are 0."""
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
    """Each kind's error at the level nearest each positive value, in steps of `1 / STEPS_A_UNIT`.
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

    The lowest bits of the first two fields are always 0, and have negative positions.
    """

    @property
    def pairs(self) -> HostArray:
        """Twice the number of each bit's pair of bytes, plus 1 for a parity."""
        return 2 * (np.maximum(self.positions, 0) // _PAIR) + (self.planes == _PARITY)

    def where(self, chosen: HostArray) -> "_Bits":
        """Select the bits that are flagged."""
        return _Bits(self.fields[chosen], self.planes[chosen], self.positions[chosen])


class _Fit(NamedTuple):
    """The linear estimate of a level from some bits of its index. `Stage` describes the errors."""

    slopes: HostArray
    """A slope for each bit of the index, which is 0 if the bit is left out."""
    usual_error: float
    worst_error: float
    shortfalls: HostArray


def for_code(
    levels: HostArray, bits: HostArray, spread: HostArray, n_coordinates: int
) -> tuple[Stage, Stage, Stage]:
    """Make the coarse, the middle and the fine stage of a code. The middle one may read nothing.

    `levels`, `bits` and `spread` are as in `Packed`. `n_coordinates` sets how many bits the first
    two stages read. The fine stage reads every bit.
    """
    every = _every_bit(bits)
    worth = _worth_of(every, levels, bits, spread)
    worth[every.planes == _PARITY] *= _DISCOUNT_OF_PARITIES

    def from_the_best(budget: float) -> Stage:
        """Make a stage from the pairs of bytes with the most worth, about `budget` bits in all."""
        pairs = np.argsort(-np.bincount(every.pairs, worth), kind="stable")
        chosen = every.where(np.isin(every.pairs, pairs[: math.ceil(budget / _PAIR)]))
        return _stage(chosen, levels, bits, spread, deviations=2.5, ratio=8)

    # More bits cost time in every tile, but leave fewer tiles to the later stages. This many were
    # near the quickest for real rows of 384 and of 768 columns, at 1.5 to 3.5 bits for each.
    coarse_bits = np.clip(18 * math.sqrt(n_coordinates), 0.6 * n_coordinates, 1.5 * n_coordinates)
    coarse_bits = min(coarse_bits, bits.sum())
    middle_bits = 1.8 * coarse_bits
    if middle_bits > 0.75 * len(every.fields):  # and so it would save little of the fine stage
        middle_bits = 0
    fine = _stage(every, levels, bits, spread, deviations=4.0, ratio=3)
    return from_the_best(coarse_bits), from_the_best(middle_bits), fine


def _every_bit(bits: HostArray) -> _Bits:
    """List every bit of every field's index, with its position. `bits` has the fields' widths."""
    count = len(bits)
    sizes = [*plane_sizes(bits), count, count]  # from the highest plane down
    planes = np.repeat(np.arange(len(sizes))[::-1], sizes)
    fields = np.concatenate([np.arange(size) for size in sizes])
    of_branches = np.where(planes == _PARITY, fields, fields - 2)
    positions = np.where(planes > _PARITY, count + np.arange(len(fields)), of_branches)
    return _Bits(fields, planes, positions)


def _worth_of(every: _Bits, levels: HostArray, bits: HostArray, spread: HostArray) -> HostArray:
    """Compute how much of a score's variance each bit explains, given its field's higher bits.

    The order by worth is not the order of the planes: the sign of a narrow field tells more than
    the second bit of a field that is a little wider.
    """
    explained = np.zeros((MOST_BITS + 1, MOST_BITS + 1))  # by a plane, given those above it
    for size in np.unique(bits).tolist():
        masks = [(2 << size) - (1 << plane) for plane in range(size + 2)]
        unexplained = [_least_squares(_levels_for(levels, size), mask)[1] for mask in masks]
        explained[size, : size + 1] = np.diff(unexplained)
    # A query is like the rows, so a field's spread counts once for the row and once for the query.
    return explained[bits[every.fields], every.planes] * spread[every.fields].astype(float) ** 4


def _stage(
    chosen: _Bits,
    levels: HostArray,
    bits: HostArray,
    spread: HostArray,
    deviations: float,
    ratio: int,
) -> Stage:
    """Build the `Stage` that estimates a residual from the `chosen` bits.

    `deviations` is the width of its margin, in standard deviations. Its pairs of bytes are grouped
    into runs, within which the weights for a usual query differ by a factor of `ratio` at most.
    """
    masks = np.zeros(len(bits), np.int64)
    np.bitwise_or.at(masks, chosen.fields, 1 << chosen.planes)
    # A row that is like the query is also like it in the fields that are left out. So the slopes of
    # the fields whose sign is read are boosted, to stand for the variance of all the fields.
    has_sign = masks >> bits > 0
    boost = np.sum(spread**2) / np.sum(spread[has_sign] ** 2) if has_sign.any() else 1
    distinct, kinds = np.unique(np.c_[bits, masks * has_sign], axis=0, return_inverse=True)
    fits = [_fit(_levels_for(levels, size), mask, boost) for size, mask in distinct.tolist()]
    slopes = np.reshape([fit.slopes for fit in fits], (-1, MOST_BITS + 1))
    slopes = slopes[kinds[chosen.fields], chosen.planes] * spread[chosen.fields]

    stored = chosen.where(chosen.positions >= 0)
    pairs, pair_of_bit = np.unique(stored.pairs, return_inverse=True)
    pair_fields = np.zeros((len(pairs), _PAIR), np.uint32)
    pair_fields[pair_of_bit, stored.positions % _PAIR] = stored.fields
    pair_slopes = np.zeros(pair_fields.shape, np.float32)
    pair_slopes[pair_of_bit, stored.positions % _PAIR] = slopes[chosen.positions >= 0]
    runs = _runs_of((pair_slopes * spread[pair_fields]).max(axis=1), ratio)
    pair_numbers, takes_parities = np.divmod(pairs, 2)
    order = np.lexsort((pair_numbers, takes_parities, runs))
    return Stage(
        pair_bytes=2 * pair_numbers[order],
        takes_parities=takes_parities[order].astype(bool),
        run_starts=np.concatenate([[0], np.bincount(runs).cumsum()]),
        fields=pair_fields[order].ravel(),
        slopes=pair_slopes[order].ravel(),
        unset=slopes[chosen.positions < 0].astype(np.float32),
        spread=spread,
        kinds=kinds.astype(np.uint32),
        usual_errors=np.array([fit.usual_error for fit in fits], np.float32),
        worst_errors=np.array([fit.worst_error for fit in fits], np.float32),
        shortfalls=np.array([fit.shortfalls for fit in fits], np.float32).reshape(-1, _STEPS),
        deviations=deviations,
    )


def _runs_of(weights: HostArray, ratio: int) -> HostArray:
    """Group the pairs of bytes into runs of similar weight, and give each pair's run number.

    The tables of a run share one step, which would be too coarse for a pair that is much lighter
    than the heaviest. So within a run, weights differ by a factor of `ratio` at most.
    """
    runs = np.empty(len(weights), np.int64)
    run = -1
    length = _LONGEST_RUN
    heaviest = 0.0
    for pair in np.argsort(-weights, kind="stable"):
        if length == _LONGEST_RUN or heaviest > ratio * weights[pair]:
            run = run + 1
            length = 0
            heaviest = weights[pair]
        runs[pair] = run
        length += 1
    return runs


def _levels_for(levels: HostArray, bits: int) -> HostArray:
    """Select the levels of a field of so many bits."""
    return levels[2 << bits : 4 << bits]


def _edges_and_shares(levels: HostArray) -> tuple[HostArray, HostArray]:
    """Give the midpoints between the levels, and the share of a Gaussian that is nearest each."""
    edges = (levels[1:] + levels[:-1]) / 2
    return edges, np.diff(ndtr(np.concatenate([[-np.inf], edges, [np.inf]])))


def _least_squares(levels: HostArray, mask: int) -> tuple[HostArray, float]:
    """Regress the levels on the `mask`'s bits. Give the slopes, and the variance that is left."""
    _, shares = _edges_and_shares(levels)
    planes = np.flatnonzero(mask >> np.arange(MOST_BITS + 1) & 1)
    used = _SIGNS[: len(levels), planes]
    slopes = np.zeros(MOST_BITS + 1)
    slopes[planes] = np.linalg.solve(used.T * shares @ used, used.T * shares @ levels)
    return slopes, float(shares @ (levels - used @ slopes[planes]) ** 2)


def _fit(levels: HostArray, mask: int, boost: float) -> _Fit:
    """Fit slopes that estimate a level from the `mask`'s bits of its index, and measure the errors.

    The least-squares slopes are scaled so that the estimate does not shrink towards 0, and are then
    multiplied by `boost`. The errors are those of the final slopes.
    """
    edges, shares = _edges_and_shares(levels)
    signs = _SIGNS[: len(levels)]
    slopes, _ = _least_squares(levels, mask)
    if mask:
        # Least squares would fall short for every row that is like the query, field after field.
        slopes *= boost * (shares @ levels**2) / (shares @ (levels * (signs @ slopes)))
    errors = levels - signs @ slopes
    shortfalls = errors[edges.searchsorted((np.arange(_STEPS) + 0.5) / STEPS_A_UNIT)]
    return _Fit(slopes, float(np.sqrt(shares @ errors**2)), float(np.abs(errors).max()), shortfalls)
