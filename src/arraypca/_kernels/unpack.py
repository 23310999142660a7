"""Exact arithmetic on one row of a tile, in compiled loops. `code` is a `scan_tables.Code`."""

from typing import Any

import numpy as np

from .compiler import compiled, part
from .scan_tables import LEAST_SQUARES, MOST_SCALE, SCALE_UNIT, WIDTH_STEP
from .tiles import ANGLE_BYTE, CENTROID_BYTE, GAIN_BYTE, LANES, LENGTH_BYTE
from .vectors import cast, full, load, store, where_less

_LEAD = 8  # zeros before a row's bits, which stand for the branch bits before its first
_NUMBERS = np.arange(WIDTH_STEP, dtype=np.uint32)
_BITS = np.unpackbits(np.arange(256, dtype=np.uint8), bitorder="little").view(np.uint64)


@compiled
def workspace(code: Any) -> Any:
    """Room for a row's bits, as words and as bytes, and for its levels' places and values."""
    words = np.zeros((_LEAD + WIDTH_STEP) // 8 + code.width, np.uint64)
    return (
        words,
        words.view(np.uint8),
        np.zeros(len(code.spread), np.uint32),
        np.zeros_like(code.spread),
    )


@compiled
def direction_scales(code: Any, tiles: Any, first: int, stop: int, scales: Any) -> None:
    """For these slots, write one over the length of the centroid plus the residual."""
    room, nothing = workspace(code), np.zeros_like(code.spread)
    for slot in range(first, stop):
        squares = _decode(code, tiles[slot // LANES], slot % LANES, room, nothing)[1]
        scales[slot] = min(SCALE_UNIT / np.sqrt(squares) + 0.5, MOST_SCALE)


@part
def score(code: Any, tile: Any, lane: int, room: Any, first: Any, rest: Any) -> Any:
    """A row's product with a query, less half of its squared length for L2."""
    end = code.width
    angle = np.int64(tile[end - ANGLE_BYTE, lane]) << 2 | tile[end - GAIN_BYTE, lane] >> 6
    cosine, sine = np.float64(code.directions[angle, 0]), np.float64(code.directions[angle, 1])
    radius = np.sqrt(cosine * cosine + sine * sine)  # which is 1 but for rounding, or else 0
    if radius == 0:
        return 0.0
    length = 1.0
    if len(code.lengths):
        high, low = tile[end - LENGTH_BYTE, lane], tile[end - LENGTH_BYTE - 1, lane]
        length = code.lengths[np.int64(high) << 4 | low >> 4]
    product, squares = _decode(code, tile, lane, room, rest)
    along = (cosine * first + sine * product / np.sqrt(squares)) / radius
    return length * (along - code.halved * length)


@part
def _decode(code: Any, tile: Any, lane: int, room: Any, query: Any) -> Any:
    """The centroid plus the residual: its product with `query`, and its squared length."""
    (words, bits, places, levels), column = room, np.uint64(lane)
    for byte in range(code.width):
        words[byte + 1] = _BITS[tile[byte, column]]
    for first in range(0, len(code.bits), WIDTH_STEP):
        # The 1 ends as the highest bit, which finds the levels of a field's size.
        indices, at = full(WIDTH_STEP, np.uint32(1)), _LEAD + len(code.bits) + first
        for size in code.planes:
            if first < size:
                longer = indices << 1 | cast(load(bits, at, WIDTH_STEP), np.uint32)
                indices = where_less(load(_NUMBERS, 0, WIDTH_STEP), size - first, longer, indices)
            at += size
        at = _LEAD + first
        parities = (
            load(bits, at, WIDTH_STEP)
            ^ load(bits, at - 1, WIDTH_STEP)
            ^ load(bits, at - 3, WIDTH_STEP)
        )
        subsets = cast(parities << 1 | load(bits, at - 2, WIDTH_STEP), np.uint32)
        store(places, first, indices << 2 | subsets)
    for field in range(len(code.bits)):
        levels[field] = code.levels[places[field]]
    nearest = min(tile[code.width - CENTROID_BYTE, column], len(code.centroids) - 1)
    centroid = code.centroids[nearest]
    gain, product, squares = code.gains[tile[code.width - GAIN_BYTE, column] & 63], 0.0, 0.0
    for field in range(len(levels)):
        value = np.float64(centroid[field] + gain * code.spread[field] * levels[field])
        product, squares = product + value * query[field], squares + value * value
    return product, max(squares, LEAST_SQUARES)
