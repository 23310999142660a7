"""Trellis-coded quantisation of unit Gaussians (Marcellin and Fischer, 1990), with eight states.

A coordinate of b bits has 2^(b+1) levels, dealt in turn into four subsets. It stores a branch bit u
and an index j of b - 1 bits, and stands for level 4j + 2(u[t] ^ u[t-1] ^ u[t-3]) + u[t-2]. Choosing
all the branches of a row together gains most of a bit's worth of levels.

Arrays here hold a coordinate in each row, and a sample in each column.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from ..._backend import linalg
from ..._backend.space import Array, HostArray, Space
from . import code_header

MOST_BITS = 8

LARGEST_GAIN = code_header.GAIN.mask
"""A row's values are divided by a gain, which is stored as a step from 0 to this."""
GAIN_OF_ONE = 48
GAINS_AN_OCTAVE = 8

STEPS_A_REBASE = 16
"""After so many steps the least cost is taken off every state's, or else the finest coordinates'
errors would be lost in the total."""

DISTORTION = 4.0 ** -np.arange(9) * [1, 1.22, 1.38, 1.52, 1.63, 1.69, 1.71, 1.73, 1.72]
# Neighbours are clipped alike, which keeps their order. So that error counts this many times less.
_CLIPPING_DISCOUNT = 16
CELLS, REACH = 8192, 6.0  # of the table in which distances are looked up

# Bit i of a state is u[t-i]. This is the subset that leads to it, if u[t-3] is 0.
_STATES = np.arange(8)
_SUBSET = 2 * ((_STATES ^ _STATES >> 1) & 1) + (_STATES >> 2)


def allot(importance: HostArray, bits: int) -> HostArray:
    """Give each next bit to the coordinate whose weighted distortion it cuts most."""
    gains = importance[:, None] * -np.diff(DISTORTION)
    chosen = np.argsort(-gains, axis=None, kind="stable")[:bits]
    return np.bincount(chosen // MOST_BITS, minlength=len(importance))


@cache
def gaussian_levels() -> HostArray:
    """Those for b bits are at [2^(b+1), 2^(b+2)), in ascending order."""
    positive = [[0.355, 1.197], [0.196, 0.603, 1.074, 1.870]]
    few = [np.concatenate([-np.flip(levels), levels]) for levels in positive]
    many = [0.9 * _lloyd_max(2 ** (bits + 1)) for bits in range(3, MOST_BITS + 1)]
    return np.concatenate([np.zeros(4), *few, *many]).astype(np.float32)


def first_levels(bits: HostArray) -> HostArray:
    """Say where the levels for so many bits start, among the `gaussian_levels`."""
    return 2 << bits


def _lloyd_max(count: int) -> HostArray:
    levels = np.sqrt(3) * ndtri((np.arange(count) + 0.5) / count)
    for _ in range(200):
        edges = np.concatenate([[-np.inf], (levels[1:] + levels[:-1]) / 2, [np.inf]])
        levels = -np.diff(np.exp(-(edges**2) / 2)) / np.sqrt(2 * np.pi) / np.diff(ndtr(edges))
    return levels


def gain_of(steps: Array) -> Array:
    return 2.0 ** ((steps - GAIN_OF_ONE) / GAINS_AN_OCTAVE)


class Tables(NamedTuple):
    """What the compiled encoders need, on a CPU or a GPU. The last five are a `Trellis`'s."""

    coded: HostArray
    """The column of the coordinates that each field is of."""
    centroids: HostArray
    spread: HostArray
    widths: HostArray
    errors: HostArray
    indices: HostArray
    first_cells: HostArray
    importance: HostArray
    outlying: HostArray


class Trellis:
    """The code for coordinates of so many `bits`, on the device of `space`. Fields are int16."""

    def __init__(
        self, levels: HostArray, bits: HostArray, importance: HostArray, space: Space
    ) -> None:
        self._space, put = space, space.device.from_numpy
        sizes, table_of = np.unique(bits, return_inverse=True)
        tables = [_tables(levels[2 ** (b + 1) : 2 ** (b + 2)]) for b in sizes.tolist() or [1]]
        self._errors, self._indices = (
            put(np.concatenate(part)) for part in zip(*tables, strict=True)
        )
        self._first_cells = put((table_of * CELLS).astype(np.int32)[:, None])
        self._first_levels = put(first_levels(bits).astype(np.int16)[:, None])
        self._levels, self._importance = put(levels), importance.astype(np.float32)
        self._subsets = put(np.stack([_SUBSET, _SUBSET[_STATES ^ 1]]).astype(np.int32))
        # With one value x beyond its top level, the harm is least at a gain of x times this.
        tops, usual = levels[(4 << bits) - 1], importance @ DISTORTION[bits]
        outlying = importance * tops / (_CLIPPING_DISCOUNT * usual + importance * tops**2)
        self._outlying = space.put(outlying[:, None])

    def gains(self, values: Array) -> Array:
        """The step of each sample's gain: its root mean square, or more if that would clip it."""
        space, xp = self._space, self._space.xp
        size = xp.sqrt(linalg.column_squares(values, space) / max(values.shape[0], 1))
        if values.shape[0]:
            size = xp.maximum(size, xp.max(xp.abs(values) * self._outlying, axis=0))
        steps = xp.round(GAINS_AN_OCTAVE * xp.log2(size + 1e-9) + GAIN_OF_ONE)
        return linalg.clip(steps, 0.0, float(LARGEST_GAIN))

    def tables(
        self, coded: HostArray, centroids: HostArray, spread: HostArray, widths: HostArray
    ) -> Tables:
        """For a trellis on the host."""
        given = coded.astype(np.uint32), np.ascontiguousarray(centroids), spread, widths
        own = self._errors, self._indices, self._first_cells.ravel(), self._importance
        return Tables(*given, *own, self._outlying.ravel())

    def encode(self, values: Array) -> Array:
        """The fields `2j + u` of least weighted error, by Viterbi's algorithm from state 0."""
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
        xp, count = self._space.xp, fields.shape[0]
        start = xp.zeros((3, fields.shape[1]), dtype=fields.dtype, device=self._space.device.place)
        u = xp.concat([start, fields & 1])
        index = (fields ^ u[2 : count + 2, :] ^ u[:count, :]) << 1 | u[1 : count + 1, :]
        return self._space.device.lookup(self._levels, index + self._first_levels)

    def _path(self, cells: Array) -> Array:
        """For each coordinate t, u[t] to u[t-3] from the lowest bit up, as int8."""
        space, xp, lookup, samples = (
            self._space,
            self._space.xp,
            self._space.device.lookup,
            cells.shape[1],
        )
        # A state's cost is at [u[t-3], the two later bits], and so comes before each of two states.
        cost = space.put(np.repeat([0] + [np.inf] * 7, samples).reshape(2, 4, 1, samples))
        oldest = []
        for t, weight in enumerate(self._importance.tolist()):
            errors = lookup(self._errors, cells[t, :]).T * weight
            ways = xp.reshape(lookup(errors, self._subsets), (2, 4, 2, samples))
            ways += cost
            oldest.append(ways[1, ...] < ways[0, ...])
            cost = xp.reshape(xp.minimum(ways[0, ...], ways[1, ...]), (2, 4, 1, samples))
            if (t + 1) % STEPS_A_REBASE == 0:
                cost = cost - xp.min(cost, axis=(0, 1))

        state, path = xp.argmin(xp.reshape(cost, (8, samples)), axis=0), []
        sample = xp.arange(samples, dtype=state.dtype, device=space.device.place)
        for choices in reversed(oldest):
            chosen = lookup(xp.reshape(choices, (-1,)), state * samples + sample)
            path.append(space.cast(state, "int8") + 8 * space.cast(chosen, "int8"))
            state = xp.astype(path[-1] >> 1, state.dtype)
        return xp.stack(path[::-1])


def _tables(levels: HostArray) -> tuple[HostArray, HostArray]:
    """For each cell and subset: the squared distance to the nearest level, and twice its index."""
    centres = (np.arange(CELLS) + 0.5) * (2 * REACH / CELLS) - REACH
    subsets = levels.reshape(-1, 4).T
    nearest = np.array([np.searchsorted((row[1:] + row[:-1]) / 2, centres) for row in subsets])
    errors = (np.take_along_axis(subsets, nearest, axis=1) - centres) ** 2
    return errors.T.astype(np.float32, order="C"), (2 * nearest.T).astype(np.int16).ravel()
