"""Prepare NumPy matrices for compiled loops: their order, alignment and writability.

A thin matrix whose rows start on the processor's cache lines lets a sparse product fetch each row
in the fewest lines.
"""

from typing import Any

import numpy as np

from ..space import Array, HostArray

CACHE_LINE = 64
"""The size of a cache line, in bytes."""


def aligned(matrix: Array) -> Array:
    """Give a NumPy matrix in C order, at an address that is a multiple of 64 bytes (a cache line).

    It is copied only if need be. A matrix of any other library comes back unchanged.
    """
    if not isinstance(matrix, np.ndarray) or _is_aligned(matrix):
        return matrix
    copy = _aligned_empty(matrix.shape[0], matrix.shape[1], matrix.dtype)
    copy[...] = matrix
    return copy


def in_whole_lines(matrix: HostArray) -> HostArray:
    """Give `matrix` in C order, with every row starting on a 64-byte cache line.

    Columns of zeros are added on the right until a row fills whole lines, so 20 float32 columns
    become 32. A matrix that needs no change is not copied.
    """
    height, width = matrix.shape
    cells_in_a_line = CACHE_LINE // matrix.itemsize
    if width % cells_in_a_line == 0:
        return aligned(matrix)
    padded = aligned_zeros(height, width + -width % cells_in_a_line, matrix.dtype)
    padded[:, :width] = matrix
    return padded


def is_by_rows(matrix: Any) -> bool:
    """Tell whether `matrix` is a C-ordered NumPy array."""
    return isinstance(matrix, np.ndarray) and matrix.flags.c_contiguous


def read_only(array: HostArray) -> HostArray:
    """Give a read-only view, so that numba need not compile a loop for writable arrays too."""
    view = array.view()
    view.flags.writeable = False
    return view


def _is_aligned(matrix: HostArray) -> bool:
    """Tell whether a matrix is C-ordered and starts on a cache line."""
    return is_by_rows(matrix) and matrix.ctypes.data % CACHE_LINE == 0


def aligned_zeros(height: int, width: int, dtype: np.dtype[Any]) -> HostArray:
    """Make a C-ordered matrix of zeros that starts on a cache line."""
    zeros = _aligned_empty(height, width, dtype)
    zeros.fill(0)  # in order, which is quicker than a page fault at each first touch
    return zeros


def _aligned_empty(height: int, width: int, dtype: np.dtype[Any]) -> HostArray:
    """Allocate an uninitialised C-ordered matrix that starts on a 64-byte cache line."""
    room = np.empty(height * width + CACHE_LINE, dtype)
    start = -room.ctypes.data % CACHE_LINE // dtype.itemsize
    return room[start : start + height * width].reshape(height, width)
