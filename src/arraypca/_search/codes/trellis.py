"""Trellis-coded quantisation of unit Gaussians (Marcellin and Fischer, 1990), with eight states.

A coordinate of b bits has 2^(b+1) levels, dealt in turn into four subsets. It stores a branch bit u
and an index j of b - 1 bits, and stands for level 4j + 2(u[t] ^ u[t-1] ^ u[t-3]) + u[t-2]. Choosing
all the branches of a row together gains most of a bit's worth of levels.

Arrays here hold a coordinate in each row, and a sample (a vector to encode) in each column. The
stored bits of one coordinate, 2j + u, are its *field*. The encoder rounds each value to a *cell* of
a fine grid, for which the nearest level of each subset is in a table.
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

STEPS_A_REBASE = 16
"""After so many steps the least cost is taken off every state's, or else the finest coordinates'
errors would be lost in the total."""

DISTORTION = 4.0 ** -np.arange(9) * [1, 1.22, 1.38, 1.52, 1.63, 1.69, 1.71, 1.73, 1.72]
"""The mean squared error of a unit Gaussian that is coded in 0 to 8 bits. It is the rate-distortion
bound 4^-bits, times a factor by which this code falls short of that."""
# The error from clipping a value counts this many times less than other errors, because neighbours
# are clipped alike, which keeps their order.
_CLIPPING_DISCOUNT = 16
# Distances are looked up in a table of this many cells, which span the values from -REACH to REACH.
CELLS = 8192
REACH = 6.0

# Bit i of a state is u[t-i]. `_SUBSET` has the subset that leads to each, if u[t-3] is 0.
_STATES = np.arange(8)
_SUBSET = 2 * ((_STATES ^ _STATES >> 1) & 1) + (_STATES >> 2)


def allot(importance: HostArray, bits: int) -> HostArray:
    """Share a budget of `bits` among the coordinates, and give how many each one gets.

    Each next bit goes to the coordinate whose distortion, times its `importance`, it cuts most. No
    coordinate gets more than `MOST_BITS`.
    """
    savings = importance[:, None] * -np.diff(DISTORTION)
    chosen = np.argsort(-savings, axis=None, kind="stable")[:bits]
    return np.bincount(chosen // MOST_BITS, minlength=len(importance))


@cache
def gaussian_levels() -> HostArray:
    """Give the quantiser's levels for a unit Gaussian, for 1 to 8 bits, in one float32 vector.

    The levels for b bits are at the positions [2^(b+1), 2^(b+2)), in ascending order.
    """
    positive = [[0.355, 1.197], [0.196, 0.603, 1.074, 1.870]]
    few = [np.concatenate([-np.flip(levels), levels]) for levels in positive]
    many = [0.9 * _lloyd_max(2 ** (bits + 1)) for bits in range(3, MOST_BITS + 1)]
    return np.concatenate([np.zeros(4), *few, *many]).astype(np.float32)


def first_levels(bits: HostArray) -> HostArray:
    """Give the position in `gaussian_levels` at which the levels for each number of bits start."""
    return 2 << bits


def _lloyd_max(count: int) -> HostArray:
    """Find the `count` levels that quantise a unit Gaussian best, by Lloyd-Max iterations."""
    levels = np.sqrt(3) * ndtri((np.arange(count) + 0.5) / count)
    for _ in range(200):
        edges = np.concatenate([[-np.inf], (levels[1:] + levels[:-1]) / 2, [np.inf]])
        levels = -np.diff(np.exp(-(edges**2) / 2)) / np.sqrt(2 * np.pi) / np.diff(ndtr(edges))
    return levels


def gain_of(steps: Array) -> Array:
    """Convert the stored steps of gains to the factors that they stand for."""
    return 2.0 ** ((steps - GAIN_OF_ONE) / GAINS_AN_OCTAVE)


class Tables(NamedTuple):
    """The arrays that the compiled encoders need, on a CPU or a GPU.

    A field is the stored bits of one coded coordinate. The last five arrays are a `Trellis`'s.
    """

    coded: HostArray
    """For each field, the column of the coordinates that it codes."""
    centroids: HostArray
    """The centroids in the coded coordinates, of shape (centroids, fields)."""
    spread: HostArray
    """For each field, the scale by which its residual is divided."""
    widths: HostArray
    """The number of bits in each piece of the header, and then in each field."""
    errors: HostArray
    """The squared distance from each cell to each subset's nearest level, of shape (cells, 4)."""
    indices: HostArray
    """Twice the index j of that nearest level, at `4 * cell + subset`."""
    first_cells: HostArray
    """For each field, the first cell of the table for its number of bits."""
    importance: HostArray
    """For each field, the weight of its squared error."""
    outlying: HostArray
    """For each field, the least gain that a value asks for, per unit of its magnitude."""


class Trellis:
    """The trellis encoder and decoder for a list of coordinates, on the device of `space`.

    Coordinate t has `bits[t]` bits, and its squared error has the weight `importance[t]`. Values
    and their int16 fields have the shape (coordinates, samples).
    """

    def __init__(
        self, levels: HostArray, bits: HostArray, importance: HostArray, space: Space
    ) -> None:
        self._space = space
        put = space.device.from_numpy
        sizes, table_of = np.unique(bits, return_inverse=True)
        tables = [_tables(levels[2 ** (b + 1) : 2 ** (b + 2)]) for b in sizes.tolist() or [1]]
        self._errors, self._indices = (
            put(np.concatenate(part)) for part in zip(*tables, strict=True)
        )
        self._first_cells = put((table_of * CELLS).astype(np.int32)[:, None])
        self._first_levels = put(first_levels(bits).astype(np.int16)[:, None])
        self._levels = put(levels)
        self._importance = importance.astype(np.float32)
        self._subsets = put(np.stack([_SUBSET, _SUBSET[_STATES ^ 1]]).astype(np.int32))
        # With one value x beyond its top level, the harm is least at a gain of x times this.
        top_levels = levels[(4 << bits) - 1]
        usual_error = importance @ DISTORTION[bits]
        outlying = (
            importance
            * top_levels
            / (_CLIPPING_DISCOUNT * usual_error + importance * top_levels**2)
        )
        self._outlying = space.put(outlying[:, None])

    def gains(self, values: Array) -> Array:
        """Choose the gain by which each sample (column) is divided, and give it as a stored step.

        The gain is the sample's root mean square, or more if that would clip a large value.
        """
        space = self._space
        xp = self._space.xp
        size = xp.sqrt(linalg.column_squares(values, space) / max(values.shape[0], 1))
        if values.shape[0]:
            size = xp.maximum(size, xp.max(xp.abs(values) * self._outlying, axis=0))
        steps = xp.round(GAINS_AN_OCTAVE * xp.log2(size + 1e-9) + GAIN_OF_ONE)
        return linalg.clip(steps, 0.0, float(LARGEST_GAIN))

    def tables(
        self, coded: HostArray, centroids: HostArray, spread: HostArray, widths: HostArray
    ) -> Tables:
        """Put this trellis's tables and the given ones in a `Tables`. It must be on the host."""
        given = coded.astype(np.uint32), np.ascontiguousarray(centroids), spread, widths
        own = self._errors, self._indices, self._first_cells.ravel(), self._importance
        return Tables(*given, *own, self._outlying.ravel())

    def encode(self, values: Array) -> Array:
        """Quantise values to the fields `2j + u` that have the least weighted squared error.

        `values` has a column for each sample, already divided by its gain, and the result has the
        same shape. This is Viterbi's algorithm, from state 0.
        """
        space = self._space
        cells = linalg.clip(values * (CELLS / 2 / REACH) + CELLS / 2, 0, CELLS - 1)
        cells = linalg.contiguous(space.cast(cells, "int32") + self._first_cells)
        if not cells.shape[0]:
            return space.cast(cells, "int16")
        path = self._path(cells)
        subsets = ((path ^ path >> 1 ^ path >> 3) & 1) * 2 + (path >> 2 & 1)
        return space.device.lookup(self._indices, 4 * cells + subsets) | space.cast(
            path & 1, "int16"
        )

    def decode(self, fields: Array) -> Array:
        """Give the level that each field stands for, in the shape (coordinates, samples)."""
        xp = self._space.xp
        count = fields.shape[0]
        start = xp.zeros((3, fields.shape[1]), dtype=fields.dtype, device=self._space.device.place)
        u = xp.concat([start, fields & 1])
        index = (fields ^ u[2 : count + 2, :] ^ u[:count, :]) << 1 | u[1 : count + 1, :]
        return self._space.device.lookup(self._levels, index + self._first_levels)

    def _path(self, cells: Array) -> Array:
        """Find each sample's cheapest path through the trellis, given the cell of each value.

        The result is int8, of shape (coordinates, samples). Its entry for coordinate t holds the
        branch bits u[t] to u[t-3], from the lowest bit up.
        """
        space = self._space
        xp = self._space.xp
        lookup = self._space.device.lookup
        samples = cells.shape[1]
        # A state's cost is at [u[t-3], the two later bits], and so comes before each of two states.
        cost = space.put(np.repeat([0] + [np.inf] * 7, samples).reshape(2, 4, 1, samples))
        oldest_bits = []
        for t, weight in enumerate(self._importance.tolist()):
            errors = lookup(self._errors, cells[t, :]).T * weight
            way_costs = xp.reshape(lookup(errors, self._subsets), (2, 4, 2, samples))
            way_costs += cost
            oldest_bits.append(way_costs[1, ...] < way_costs[0, ...])
            cost = xp.reshape(xp.minimum(way_costs[0, ...], way_costs[1, ...]), (2, 4, 1, samples))
            if (t + 1) % STEPS_A_REBASE == 0:
                cost = cost - xp.min(cost, axis=(0, 1))

        state = xp.argmin(xp.reshape(cost, (8, samples)), axis=0)
        path = []
        sample = xp.arange(samples, dtype=state.dtype, device=space.device.place)
        for choices in reversed(oldest_bits):
            chosen = lookup(xp.reshape(choices, (-1,)), state * samples + sample)
            path.append(space.cast(state, "int8") + 8 * space.cast(chosen, "int8"))
            state = xp.astype(path[-1] >> 1, state.dtype)
        return xp.stack(path[::-1])


def _tables(levels: HostArray) -> tuple[HostArray, HostArray]:
    """Tabulate the nearest of these `levels` to each cell, in each of the four subsets.

    Give the squared distances, of shape (CELLS, 4), and twice the levels' indices within their
    subsets, flattened in the same order.
    """
    centres = (np.arange(CELLS) + 0.5) * (2 * REACH / CELLS) - REACH
    subsets = levels.reshape(-1, 4).T
    nearest = np.array([np.searchsorted((row[1:] + row[:-1]) / 2, centres) for row in subsets])
    errors = (np.take_along_axis(subsets, nearest, axis=1) - centres) ** 2
    return errors.T.astype(np.float32, order="C"), (2 * nearest.T).astype(np.int16).ravel()
