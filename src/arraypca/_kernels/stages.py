"""The stages of a scan: estimates of a residual that are linear in the bits of its fields.

A field's level has an index of one more bit than the field has. Its lowest bit is the branch bit of
two fields before, its next is a parity of branch bits, and the rest are stored as they are.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from .._backend.space import HostArray
from .tiles import plane_sizes
from .trellis import MOST_BITS

STEPS_A_UNIT = 32

_STEPS = 5 * STEPS_A_UNIT  # which reach beyond the highest level
_LONGEST_RUN = 256  # bytes, whose entries then add up within 16 bits
_PARITY = 1  # the bit of an index that is one


class Stage(NamedTuple):
    """One estimate. Its arrays of floats are float32."""

    runs: HostArray
    """Of bytes whose tables share a step: the first, the end, and whether to take parities."""
    fields: HostArray
    """For each bit of each run in turn, the field that it belongs to."""
    slopes: HostArray
    """What each of those bits adds to its coordinate if it is set, and takes off if not."""
    unset: HostArray
    """The slopes of the first two fields' lowest bits, which are in no run, as they are 0."""
    spread: HostArray
    """Of each field."""
    kinds: HostArray
    """Each field's row of the next three, which say how far a sum of slopes is from its level."""
    usual_errors: HostArray
    """In the root mean square."""
    worst_errors: HostArray
    shortfalls: HostArray
    """For each positive value in steps of `1 / STEPS_A_UNIT`, by how much the sum is too small."""
    deviations: float
    """How many of a whole row's usual errors to allow for."""


def coarse(levels: HostArray, bits: HostArray, spread: HostArray, budget: int) -> Stage:
    """From so many of the weightiest bits. It rules out most tiles, having read a part of each."""
    return _stage(levels, bits, spread, min(int(bits.sum()), budget), deviations=2.5, ratio=8)


def fine(levels: HostArray, bits: HostArray, spread: HostArray) -> Stage:
    """From every bit."""
    return _stage(levels, bits, spread, int(bits.sum()) + len(bits), deviations=4.0, ratio=3)


def _stage(
    levels: HostArray,
    bits: HostArray,
    spread: HostArray,
    budget: int,
    deviations: float,
    ratio: int,
) -> Stage:
    """From so many bits. Within a run, their weights usually differ by no more than `ratio`."""
    count, sizes = len(bits), [*plane_sizes(bits), len(bits), len(bits)]
    # Each bit of each index, from the weightiest plane down, with its place in a row.
    planes = np.repeat(np.arange(len(sizes))[::-1], sizes)[:budget]
    fields = np.concatenate([np.arange(size) for size in sizes])[:budget]
    places = np.where(planes > _PARITY, count + np.arange(budget), fields - 2 * (planes == 0))
    kept = np.bincount(fields, minlength=count)
    # A row that is like the query is also like it in the fields that are left out.
    boost = np.sum(spread**2) / np.sum(spread[kept > 0] ** 2) if count else 1
    distinct, kinds = np.unique(np.c_[bits, kept], axis=0, return_inverse=True)
    fits = [_fit(levels[2 << b : 4 << b], some, boost) for b, some in distinct.tolist()]
    slopes, *errors = (np.array([fit[part] for fit in fits], np.float32) for part in range(4))
    slopes = slopes.reshape(-1, MOST_BITS + 1)[kinds[fields], planes] * spread[fields]

    unset = slopes[places < 0]
    runs, terms = list[tuple[int, int, bool]](), [np.empty((2, 0))]
    for parities in (False, True):
        own = ((planes == _PARITY) == parities) & (places >= 0)
        if own.any():
            first, stop = places[own].min() // 16 * 16, places[own].max() // 16 * 16 + 16
            laid = np.zeros((3, stop - first))
            laid[:, places[own] - first] = fields[own], slopes[own], (slopes * spread[fields])[own]
            ends = first // 8 + 2 * _cuts(laid[2].reshape(-1, 16).max(axis=1), ratio)
            runs += [(start, end, parities) for start, end in pairwise(ends)]
            terms.append(laid[:2])
    fields, slopes = np.concatenate(terms, axis=1)
    laid_out = (
        np.array(runs, np.int64).reshape(-1, 3),
        fields.astype(np.uint32),
        slopes.astype(np.float32),
    )
    usual, worst, shortfalls = errors
    return Stage(
        *laid_out,
        unset.astype(np.float32),
        spread,
        kinds.astype(np.uint32),
        usual,
        worst,
        shortfalls.reshape(-1, _STEPS),
        deviations,
    )


def _cuts(weights: HostArray, ratio: int) -> HostArray:
    """Where runs start and end, among pairs of bytes of these weights."""
    cuts, low, high = [0], np.inf, 0.0
    for index, weight in enumerate(weights.tolist()):
        low, high = min(low, weight), max(high, weight)
        if index > cuts[-1] and (high > ratio * low or 2 * (index - cuts[-1]) == _LONGEST_RUN):
            cuts, low, high = [*cuts, index], weight, weight
    return np.array([*cuts, len(weights)])


def _fit(levels: HostArray, kept: int, boost: float) -> tuple[HostArray, float, float, HostArray]:
    """Slopes for the `kept` highest bits of an index, for Gaussian values, and their errors."""
    edges, count = (levels[1:] + levels[:-1]) / 2, len(levels).bit_length() - 1
    shares, slopes = np.diff(ndtr(np.r_[-np.inf, edges, np.inf])), np.zeros(MOST_BITS + 1)
    signs = 2.0 * (np.arange(len(levels))[:, None] >> np.arange(len(slopes)) & 1) - 1
    if kept:
        used = signs[:, count - kept : count]
        slopes[count - kept : count] = np.linalg.solve(
            used.T * shares @ used, used.T * shares @ levels
        )
        # Least squares would fall short for every row that is like the query, field after field.
        slopes *= boost * (shares @ levels**2) / (shares @ (levels * (signs @ slopes)))
    errors = levels - signs @ slopes
    shortfalls = errors[edges.searchsorted((np.arange(_STEPS) + 0.5) / STEPS_A_UNIT)]
    return slopes, float(np.sqrt(shares @ errors**2)), float(np.abs(errors).max()), shortfalls
