"""Trellis-coded quantisation of unit Gaussians (Marcellin and Fischer, 1990), with eight states.

A coordinate of b bits has 2^(b+1) levels, dealt in turn into four subsets. It stores a branch bit u
and an index j of b - 1 bits, and stands for level 4j + 2(u[t] ^ u[t-1] ^ u[t-3]) + u[t-2]. Choosing
all the branches of a row together gains most of a bit's worth of levels.

Arrays here hold a coordinate in each row, and a sample in each column.
"""

from functools import cache

import numpy as np
from scipy.special import ndtr, ndtri

from .._backend.space import HostArray

MOST_BITS = 8

_DISTORTION = 4.0 ** -np.arange(9) * [1, 1.22, 1.38, 1.52, 1.63, 1.69, 1.71, 1.73, 1.72]
_CELLS, _REACH = 8192, 6.0  # of the table in which distances are looked up

# Bit i of a state is u[t-i]. It is reached from `state >> 1` if u[t-3] is 0, or else from that + 4.
_STATES = np.arange(8)
_FROM = _STATES >> 1
_SUBSET = 2 * ((_STATES ^ _STATES >> 1) & 1) + (_STATES >> 2)


def allot(importance: HostArray, bits: int) -> HostArray:
    """Give each next bit to the coordinate whose weighted distortion it cuts most."""
    gains = importance[:, None] * -np.diff(_DISTORTION)
    chosen = np.argsort(-gains, axis=None, kind="stable")[:bits]
    return np.bincount(chosen // MOST_BITS, minlength=len(importance))


@cache
def gaussian_levels() -> HostArray:
    """Those for b bits are at [2^(b+1), 2^(b+2)), in ascending order."""
    positive = [[0.355, 1.197], [0.196, 0.603, 1.074, 1.870]]
    few = [np.concatenate([-np.flip(levels), levels]) for levels in positive]
    many = [0.9 * _lloyd_max(2 ** (bits + 1)) for bits in range(3, MOST_BITS + 1)]
    return np.concatenate([np.zeros(4), *few, *many]).astype(np.float32)


def _lloyd_max(count: int) -> HostArray:
    levels = np.sqrt(3) * ndtri((np.arange(count) + 0.5) / count)
    for _ in range(200):
        edges = np.concatenate([[-np.inf], (levels[1:] + levels[:-1]) / 2, [np.inf]])
        levels = -np.diff(np.exp(-(edges**2) / 2)) / np.sqrt(2 * np.pi) / np.diff(ndtr(edges))
    return levels


class Trellis:
    def __init__(self, levels: HostArray, bits: HostArray, importance: HostArray) -> None:
        self._levels, self._bits, self._importance = levels, bits, importance
        self._tables = {b: _tables(levels[2 ** (b + 1) : 2 ** (b + 2)]) for b in set(bits.tolist())}

    def encode(self, values: HostArray) -> HostArray:
        """The fields `2j + u` of least weighted error, by Viterbi's algorithm from state 0."""
        count, samples = values.shape
        cells = np.clip((values + _REACH) * (_CELLS / 2 / _REACH), 0, _CELLS - 1).astype(np.int16)
        cost = np.full((8, samples), np.inf, np.float32)
        cost[0], oldest = 0, np.empty((count, 8, samples), bool)
        for t, (bits, weight) in enumerate(zip(self._bits, self._importance, strict=True)):
            errors = self._tables[bits][0].take(cells[t], axis=1)
            errors *= weight
            by_zero, by_one = cost[_FROM], cost[_FROM + 4]
            by_zero += errors[_SUBSET]
            by_one += errors[_SUBSET ^ 2]
            np.less(by_one, by_zero, out=oldest[t])
            cost = np.minimum(by_zero, by_one, out=by_zero)
            if t % 16 == 15:  # or the finest coordinates' errors would be lost in the total
                cost -= cost.min(axis=0)

        state, sample, fields = (
            cost.argmin(axis=0),
            np.arange(samples),
            np.empty(cells.shape, np.uint8),
        )
        for t in reversed(range(count)):
            came_by = oldest[t].take(state * samples + sample)
            subset = _SUBSET[state] ^ 2 * came_by
            fields[t] = self._tables[self._bits[t]][1].take(subset * _CELLS + cells[t]) | state & 1
            state = (state >> 1) + 4 * came_by
        return fields

    def decode(self, fields: HostArray) -> HostArray:
        u = np.concatenate([np.zeros((3, fields.shape[1]), fields.dtype), fields & 1])
        index = (fields ^ u[2:-1] ^ u[:-3]) << 1 | u[1:-2]
        return self._levels.take(index + (2 << self._bits).astype(fields.dtype)[:, None])


def _tables(levels: HostArray) -> tuple[HostArray, HostArray]:
    """For each subset and cell: the squared distance to the nearest level, and twice its index."""
    centres = (np.arange(_CELLS) + 0.5) * (2 * _REACH / _CELLS) - _REACH
    subsets = levels.reshape(-1, 4).T
    nearest = np.array([np.searchsorted((row[1:] + row[:-1]) / 2, centres) for row in subsets])
    errors = (np.take_along_axis(subsets, nearest, axis=1) - centres) ** 2
    return errors.astype(np.float32), (2 * nearest).astype(np.uint8)
