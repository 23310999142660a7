"""Thin matrices laid out in cache lines, so that a sparse product fetches each row at once."""

from typing import Any

import numpy as np

from ..space import Array, HostArray

CACHE_LINE = 64
"""In bytes."""


def aligned(matrix: Array) -> Array:
    """On the host, row by row from the start of a cache line. It is copied only if need be."""
    if not isinstance(matrix, np.ndarray) or _is_aligned(matrix):
        return matrix
    copy = _aligned_empty(matrix.shape[0], matrix.shape[1], matrix.dtype)
    copy[...] = matrix
    return copy


def in_whole_lines(matrix: HostArray) -> HostArray:
    """As `aligned`, with columns of zeros added so that each row is of whole cache lines."""
    (height, width), lanes = matrix.shape, CACHE_LINE // matrix.itemsize
    if width % lanes == 0:
        return aligned(matrix)
    padded = aligned_zeros(height, width + -width % lanes, matrix.dtype)
    padded[:, :width] = matrix
    return padded


def is_by_rows(matrix: Any) -> bool:
    """Whether this is an array on the host, with one row after another in memory."""
    return isinstance(matrix, np.ndarray) and matrix.flags.c_contiguous


def read_only(array: HostArray) -> HostArray:
    """Give a view that cannot be written to, as numba would compile a loop for each kind."""
    view = array.view()
    view.flags.writeable = False
    return view


def _is_aligned(matrix: HostArray) -> bool:
    return is_by_rows(matrix) and matrix.ctypes.data % CACHE_LINE == 0


def aligned_zeros(height: int, width: int, dtype: np.dtype[Any]) -> HostArray:
    zeros = _aligned_empty(height, width, dtype)
    zeros.fill(0)  # in order, which is quicker than a page fault at each first touch
    return zeros


def _aligned_empty(height: int, width: int, dtype: np.dtype[Any]) -> HostArray:
    room = np.empty(height * width + CACHE_LINE, dtype)
    start = -room.ctypes.data % CACHE_LINE // dtype.itemsize
    return room[start : start + height * width].reshape(height, width)
