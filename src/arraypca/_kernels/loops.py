"""Loops that a BLAS cannot express, compiled by numba. Import this only for work that repays it."""

from typing import Any

import numpy as np

from .._backend.lines import CACHE_LINE
from .compiler import compiled

_WORDS = CACHE_LINE // 4
ROWS_AT_ONCE = 4 * _WORDS
"""The rows of a block that is rounded to int8 must be a multiple of this many."""


@compiled
def steps_for_int8(rows: Any, shift: Any, moments: Any) -> Any:
    """The distance between 255 levels that span each shifted column. It adds to their `moments`."""
    peaks, sums, squares = np.zeros_like(shift), np.zeros_like(shift), np.zeros_like(shift)
    for start in range(0, len(rows), ROWS_AT_ONCE):
        sums[:], squares[:] = 0, 0
        for i in range(start, start + ROWS_AT_ONCE):
            row = rows[i]
            for j in range(len(row)):
                value = row[j] - shift[j]
                peaks[j] = max(peaks[j], abs(value))
                sums[j] += value
                squares[j] += value * value
        for j in range(len(shift)):
            moments[0, j] += sums[j]
            moments[1, j] += squares[j]
    return np.maximum(peaks.astype(np.float64), 1e-30) / 126.5


@compiled
def round_to_int8(rows: Any, shift: Any, gain: Any, dither: Any, starts: Any) -> Any:
    """The transpose of `floor((rows - shift) * gain + noise)`. A row's noise is from its start."""
    height, width = rows.shape
    # Four rows go into one word, so that the transposition moves a quarter as many things.
    words, strip = np.empty((width, height // 4), np.int32), np.empty((_WORDS, width), np.int32)
    for first in range(0, height // 4, _WORDS):
        strip[:] = 0
        for i in range(4 * first, 4 * (first + _WORDS)):
            row, noise, packed = rows[i], dither[starts[i] :], strip[i // 4 - first]
            bits = np.int32(8 * (i % 4))
            for j in range(width):
                level = np.int32(np.floor((row[j] - shift[j]) * gain[j] + noise[j]))
                packed[j] |= np.int32((level & 255) << bits)
        for j in range(width):
            target = words[j, first:]
            for word in range(_WORDS):
                target[word] = strip[word, j]
    return words.view(np.int8)


@compiled
def add_scaled_upper(products: Any, steps: Any, total: Any) -> None:
    """Add `products * outer(steps, steps)` to the upper triangle of `total`."""
    for i in range(len(steps)):
        source, target, others = products[i, i:], total[i, i:], steps[i:]
        for j in range(len(others)):
            target[j] += others[0] * others[j] * source[j]
