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

# Bit i of a state is u[t-i]. This is the subset that leads to it, if u[t-3] is 0.
_STATES = np.arange(8)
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
        cost = np.full((2, 4, 1, samples), np.inf, np.float32)  # by u[t-3], then the other bits
        cost[0, 0] = 0
        by_one, oldest = (
            np.empty((4, 2, samples), np.float32),
            np.empty((count, 4, 2, samples), bool),
        )
        cells = np.clip(values * (_CELLS / 2 / _REACH) + _CELLS / 2, 0, _CELLS - 1)
        cells = cells.astype(np.uint16, order="C")
        for t, (bits, weight) in enumerate(zip(self._bits, self._importance, strict=True)):
            errors = self._tables[bits][0].take(cells[t], axis=0).T * weight
            by_zero = errors[_SUBSET].reshape(4, 2, samples)
            np.add(cost[1], by_zero[:, ::-1], out=by_one)  # u[t-3] flips the subset as u[t] does
            by_zero += cost[0]
            np.less(by_one, by_zero, out=oldest[t])
            cost = np.minimum(by_zero, by_one, out=by_zero).reshape(cost.shape)
            if t % 16 == 15:  # or the finest coordinates' errors would be lost in the total
                cost -= cost.min(axis=(0, 1))

        # Walk back. `path[t]` holds u[t] to u[t-3], from its lowest bit up.
        state, sample = cost.reshape(8, samples).argmin(axis=0), np.arange(samples)
        path, fields = np.empty((2, count, samples), np.uint8)
        for t in reversed(range(count)):
            state += 8 * oldest[t].take(state * samples + sample).view(np.uint8)
            path[t] = state
            state >>= 1
        cells = 4 * cells + ((path ^ path >> 1 ^ path >> 3) & 1) * 2 + (path >> 2 & 1)
        for bits, (_, indices) in self._tables.items():
            fields[self._bits == bits] = indices.take(cells[self._bits == bits])
        return fields | path & 1

    def decode(self, fields: HostArray) -> HostArray:
        u = np.concatenate([np.zeros((3, fields.shape[1]), fields.dtype), fields & 1])
        index = (fields ^ u[2:-1] ^ u[:-3]) << 1 | u[1:-2]
        return self._levels.take(index + (2 << self._bits).astype(fields.dtype)[:, None])


def _tables(levels: HostArray) -> tuple[HostArray, HostArray]:
    """For each cell and subset: the squared distance to the nearest level, and twice its index."""
    centres = (np.arange(_CELLS) + 0.5) * (2 * _REACH / _CELLS) - _REACH
    subsets = levels.reshape(-1, 4).T
    nearest = np.array([np.searchsorted((row[1:] + row[:-1]) / 2, centres) for row in subsets])
    errors = (np.take_along_axis(subsets, nearest, axis=1) - centres) ** 2
    return errors.T.astype(np.float32, order="C"), (2 * nearest.T).astype(np.uint8, order="C")
