"""Trellis-coded quantisation of unit Gaussians (Marcellin and Fischer, 1990), with eight states.

A coordinate of b bits has 2^(b+1) *levels*, the values that it can decode to, dealt in turn into
four subsets. Coordinate t stores a branch bit u[t] and a number j of b - 1 bits, and stands for
the level of *index* 4j + 2(u[t] ^ u[t-1] ^ u[t-3]) + u[t-2]. So the last four branch bits select a
subset, and j is a position within it. There are twice as many levels as b bits could name alone,
and choosing all the branch bits of a vector together reaches nearer ones than rounding each value.

Arrays here hold a coordinate in each row, and a vector to encode in each column. The stored bits of
one coordinate, 2j + u, are its *field*. The encoder rounds each value to a *bin* of a fine grid,
for which the nearest level of each subset is in a table.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from ..._backend import linalg
from ..._backend.space import Array, HostArray, Space
from . import code_header

MOST_BITS = 8
"""The most bits that one coordinate can have."""

LARGEST_GAIN = code_header.GAIN.mask
"""A row's values are divided by a gain, which is stored as a step from 0 to this number."""
GAIN_OF_ONE = 48
"""The step that stands for a gain of 1."""
GAINS_AN_OCTAVE = 8
"""How many steps double the gain."""

FIELDS_A_REBASE = 16
"""After so many fields the least cost is taken off every state's, or else the finest coordinates'
errors would be lost in a float32 total. Doing so more often would only add work."""

DISTORTION = 4.0 ** -np.arange(9) * [1, 1.22, 1.38, 1.52, 1.63, 1.69, 1.71, 1.73, 1.72]
"""The mean squared error of a unit Gaussian that is coded in 0 to 8 bits. It is the rate-distortion
bound 4^-bits, times a factor by which this code falls short of that. Coding 1,000 random vectors
of 256 values gives each factor to within 2%."""
# The error from clipping a value counts this many times less than other errors, because neighbours
# are clipped alike, which keeps their order. With less discount, one large value raises the gain
# sooner, and so coarsens all of its row's other values.
_CLIPPING_DISCOUNT = 16

REACH = 6.0
"""The bins span the values from -REACH to REACH, well beyond the top level of 8 bits, 4.5."""
BINS = 8192
"""How many bins there are. About five lie between the two closest levels of 8 bits. More would
round less, but the table of errors, of 16 bytes a bin, would take more of the cache."""

# The positive levels for 1 and 2 bits. Each is the mean of the Gaussian values that the trellis
# codes as that level: to within 0.005 on 256,000 values. Their error is 2 to 3% less than that of
# the rule for more bits.
_LEVELS_OF_FEW_BITS = [[0.355, 1.197], [0.196, 0.603, 1.074, 1.870]]
# From 3 bits on, the levels are those of a scalar quantiser with one more bit, times this. On
# Gaussian values it has less error than 0.8, 0.85, 0.95 or 1, for each number of bits.
_LEVEL_SHRINKAGE = 0.9

# After coordinate t, bit i of the state is u[t-i], for i from 0 to 2. `_SUBSET` has the subset of
# levels on the way into each state, if u[t-3] is 0. If it is 1, the subset is that of `state ^ 1`.
_STATES = np.arange(8)
_SUBSET = 2 * ((_STATES ^ _STATES >> 1) & 1) + (_STATES >> 2)


def allot(importance: HostArray, bits: int) -> HostArray:
    """Share a budget of `bits` among the coordinates, and give how many each one gets.

    `importance` has the weight of each coordinate's squared error. Each next bit goes to the
    coordinate whose weighted error it cuts most. No coordinate gets more than `MOST_BITS`, so some
    of the budget may be left.
    """
    savings = importance[:, None] * -np.diff(DISTORTION)
    chosen = np.argsort(-savings, axis=None, kind="stable")[:bits]
    return np.bincount(chosen // MOST_BITS, minlength=len(importance))


@cache
def gaussian_levels() -> HostArray:
    """Give the values to which the trellis quantises a unit Gaussian, in one float32 vector.

    A coordinate of b bits, from 1 to 8, has 2^(b+1) such levels. They are at the positions from
    2^(b+1) up to 2^(b+2), in ascending order. The first four positions are not used.
    """
    few = [np.concatenate([-np.flip(levels), levels]) for levels in _LEVELS_OF_FEW_BITS]
    many = [_LEVEL_SHRINKAGE * _lloyd_max(2 ** (bits + 1)) for bits in range(3, MOST_BITS + 1)]
    return np.concatenate([np.zeros(4), *few, *many]).astype(np.float32)


def first_levels(bits: HostArray) -> HostArray:
    """Give the position in `gaussian_levels` at which the levels for each number of bits start."""
    return 2 << bits


def _lloyd_max(count: int) -> HostArray:
    """Find `count` ascending values to which a unit Gaussian rounds with least squared error.

    They are approximate: the result of 200 Lloyd-Max iterations.
    """
    # Many optimal levels are as dense as the cube root of the density: a Gaussian of variance 3.
    levels = np.sqrt(3) * ndtri((np.arange(count) + 0.5) / count)
    for _ in range(200):
        edges = np.concatenate([[-np.inf], (levels[1:] + levels[:-1]) / 2, [np.inf]])
        levels = -np.diff(np.exp(-(edges**2) / 2)) / np.sqrt(2 * np.pi) / np.diff(ndtr(edges))
    return levels


def gain_of(steps: Array) -> Array:
    """Convert gains from the integers that headers store to factors: `2 ** ((steps - 48) / 8)`."""
    return 2.0 ** ((steps - GAIN_OF_ONE) / GAINS_AN_OCTAVE)


class Tables(NamedTuple):
    """The arrays that the compiled encoders need, on a CPU or a GPU.

    A field is the stored bits of one coded coordinate. The last five arrays are a `Trellis`'s.
    """

    columns: HostArray
    """For each field, the coordinate that it codes. Coordinate 0 is the first, and has no field."""
    centroids: HostArray
    """The centroids in the coded coordinates, of shape (centroids, fields)."""
    spread: HostArray
    """For each field, the scale by which its residual is divided."""
    widths: HostArray
    """The number of bits in each piece of the header, and then in each field."""
    errors: HostArray
    """The squared distance from each bin to each subset's nearest level, of shape (bins, 4).
    It has `BINS` rows for each number of bits that is in use."""
    twice_j: HostArray
    """Twice j, which is that nearest level's position in its subset, at `4 * bin + subset`."""
    first_bins: HostArray
    """For each field, the row of `errors` at which the bins for its number of bits start."""
    importance: HostArray
    """For each field, the weight of its squared error."""
    gain_per_value: HostArray
    """For each field, the least gain that a row needs for each unit of this value's magnitude."""


class Trellis:
    """Quantises vectors of roughly unit Gaussian values with a trellis code, and decodes them.

    Coordinate t has `bits[t]` bits, and its squared error has the weight `importance[t]`. `levels`
    is laid out as `gaussian_levels` gives it. Values and their int16 fields have the shape
    (coordinates, vectors), and are on the device of `space`.
    """

    def __init__(
        self, levels: HostArray, bits: HostArray, importance: HostArray, space: Space
    ) -> None:
        self._space = space
        put = space.device.from_numpy
        sizes, table_of = np.unique(bits, return_inverse=True)
        tables = [
            _nearest_levels(levels[2 ** (b + 1) : 2 ** (b + 2)]) for b in sizes.tolist() or [1]
        ]
        self._errors, self._twice_j = (
            put(np.concatenate(part)) for part in zip(*tables, strict=True)
        )
        self._first_bins = put((table_of * BINS).astype(np.int32)[:, None])
        self._first_levels = put(first_levels(bits).astype(np.int16)[:, None])
        self._levels = put(levels)
        self._importance = importance.astype(np.float32)
        self._subsets = put(np.stack([_SUBSET, _SUBSET[_STATES ^ 1]]).astype(np.int32))
        # At a gain g, the usual values have the error `g**2 * usual_error`. One value x that is
        # clipped to its top level adds `importance * (x - g * top)**2 / _CLIPPING_DISCOUNT`. The
        # sum is least at `g = x * gain_per_value`.
        top_levels = levels[(4 << bits) - 1]
        usual_error = importance @ DISTORTION[bits]
        gain_per_value = (
            importance
            * top_levels
            / (_CLIPPING_DISCOUNT * usual_error + importance * top_levels**2)
        )
        self._gain_per_value = space.put(gain_per_value[:, None])

    def gain_steps(self, values: Array) -> Array:
        """Choose the factor by which each column of `values` is divided before it is quantised.

        That gain is the column's root mean square, or more if a large value would be clipped. It is
        given as a header stores it, for `gain_of` to decode: a whole number from 0 to 63, though of
        a float type.
        """
        space = self._space
        xp = self._space.xp
        size = xp.sqrt(linalg.column_squares(values, space) / max(values.shape[0], 1))
        if values.shape[0]:
            size = xp.maximum(size, xp.max(xp.abs(values) * self._gain_per_value, axis=0))
        steps = xp.round(GAINS_AN_OCTAVE * xp.log2(size + 1e-9) + GAIN_OF_ONE)
        return linalg.clip(steps, 0.0, float(LARGEST_GAIN))

    def tables(
        self, columns: HostArray, centroids: HostArray, spread: HostArray, widths: HostArray
    ) -> Tables:
        """Gather all the arrays that a compiled encoder needs. This trellis must be on the host.

        The trellis adds its own tables to these. For each coded coordinate, `columns` has its
        position among all the coordinates, and `spread` the divisor of its residual. `centroids`
        has the shape (centroids, coded coordinates). `widths` has the bits of everything in a row's
        code, in order: the header's pieces, and then the fields.
        """
        given = columns.astype(np.uint32), np.ascontiguousarray(centroids), spread, widths
        own = self._errors, self._twice_j, self._first_bins.ravel(), self._importance
        return Tables(*given, *own, self._gain_per_value.ravel())

    def encode(self, values: Array) -> Array:
        """Quantise values to the int16 fields that decode with the least weighted squared error.

        `values` and the result have the shape (coordinates, vectors). Each vector has already been
        divided by its gain. A field's lowest bit is its branch in the trellis, and its other bits
        pick a level among those that the branches allow. This is Viterbi's algorithm, from state 0.
        """
        space = self._space
        bins = linalg.clip(values * (BINS / 2 / REACH) + BINS / 2, 0, BINS - 1)
        bins = linalg.contiguous(space.cast(bins, "int32") + self._first_bins)
        if not bins.shape[0]:
            return space.cast(bins, "int16")
        path = self._path(bins)
        # A subset is 2 * parity + u[t-2], where the parity is u[t] ^ u[t-1] ^ u[t-3].
        subsets = ((path ^ path >> 1 ^ path >> 3) & 1) * 2 + (path >> 2 & 1)
        twice_j = space.device.lookup(self._twice_j, 4 * bins + subsets)
        return twice_j | space.cast(path & 1, "int16")

    def decode(self, fields: Array) -> Array:
        """Give the quantised value that each field stands for, before any gain is applied.

        `fields` comes from `encode`. It and the float32 result have the shape (coordinates,
        vectors).
        """
        xp = self._space.xp
        count = fields.shape[0]
        # Three zeros stand for the branch bits before the first, so row t of `u` is u[t-3].
        start = xp.zeros((3, fields.shape[1]), dtype=fields.dtype, device=self._space.device.place)
        u = xp.concat([start, fields & 1])
        # A field is 2j + u[t], so XOR with u[t-1] and u[t-3] turns it into 2j + parity.
        index = (fields ^ u[2 : count + 2, :] ^ u[:count, :]) << 1 | u[1 : count + 1, :]
        return self._space.device.lookup(self._levels, index + self._first_levels)

    def _path(self, bins: Array) -> Array:
        """Find each vector's path of least weighted squared error, by Viterbi's algorithm.

        `bins` has each value's row in the table of errors, which is the value rounded to a fine
        grid. It and the int8 result have the shape (coordinates, vectors). The result for
        coordinate t holds the path's last four branch bits, u[t] to u[t-3], from the lowest bit up.
        """
        space = self._space
        xp = self._space.xp
        lookup = self._space.device.lookup
        n_vectors = bins.shape[1]
        # Before coordinate t, the state's bits are u[t-3], u[t-2] and u[t-1]. The axes of its cost
        # are u[t-3], the other two bits, one that broadcasts over the next bit u[t], and the
        # vectors. So `way_costs` has all 16 ways on, and a minimum over u[t-3] leaves the 8 new
        # states.
        cost = space.put(np.repeat([0] + [np.inf] * 7, n_vectors).reshape(2, 4, 1, n_vectors))
        oldest_bits = []
        for t, weight in enumerate(self._importance.tolist()):
            errors = lookup(self._errors, bins[t, :]).T * weight
            way_costs = xp.reshape(lookup(errors, self._subsets), (2, 4, 2, n_vectors))
            way_costs += cost
            oldest_bits.append(way_costs[1, ...] < way_costs[0, ...])
            cost = xp.reshape(
                xp.minimum(way_costs[0, ...], way_costs[1, ...]), (2, 4, 1, n_vectors)
            )
            if (t + 1) % FIELDS_A_REBASE == 0:
                cost = cost - xp.min(cost, axis=(0, 1))

        state = xp.argmin(xp.reshape(cost, (8, n_vectors)), axis=0)
        path = []
        vectors = xp.arange(n_vectors, dtype=state.dtype, device=space.device.place)
        for choices in reversed(oldest_bits):
            chosen = lookup(xp.reshape(choices, (-1,)), state * n_vectors + vectors)
            path.append(space.cast(state, "int8") + 8 * space.cast(chosen, "int8"))
            state = xp.astype(path[-1] >> 1, state.dtype)
        return xp.stack(path[::-1])


def _nearest_levels(levels: HostArray) -> tuple[HostArray, HostArray]:
    """Tabulate the nearest quantiser level to each of `BINS` equal bins from -REACH to REACH.

    `levels` ascend, and subset s holds `levels[s::4]`. Each subset is searched on its own. The
    first result has the squared distances from the bins' centres, as float32 of shape (BINS, 4).
    The second has twice each nearest level's position in its subset, as int16, flattened in the
    same order.
    """
    centres = (np.arange(BINS) + 0.5) * (2 * REACH / BINS) - REACH
    subsets = levels.reshape(-1, 4).T
    nearest = np.array([np.searchsorted((row[1:] + row[:-1]) / 2, centres) for row in subsets])
    errors = (np.take_along_axis(subsets, nearest, axis=1) - centres) ** 2
    return errors.T.astype(np.float32, order="C"), (2 * nearest.T).astype(np.int16).ravel()
