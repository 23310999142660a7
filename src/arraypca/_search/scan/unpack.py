"""Decode single rows of a tile and score them exactly, in compiled loops."""

from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from ..._backend.cpu.compiler import compiled, inlined
from ..._backend.cpu.vectors import cast, full, load, store, where_less
from ..._backend.space import HostArray
from ..codes.code_header import ANGLE, CENTROID, GAIN, LENGTH, HeaderField
from .scan_tables import LEAST_SQUARES, MOST_SCALE, SCALE_UNIT, WIDTH_STEP, LayerTables
from .tiles import LANES

_LEAD = 8  # zeros before a row's bits, which stand for the branch bits before its first
_NUMBERS = np.arange(WIDTH_STEP, dtype=np.uint8)  # the number of each field within a vector
# For each byte, this has a uint64 whose eight bytes are its bits, from the lowest.
_BITS = np.unpackbits(np.arange(256, dtype=np.uint8), bitorder="little").view(np.uint64)


class Scratch(NamedTuple):
    """The arrays in which one row is decoded."""

    bits: HostArray
    """A byte for each of the row's bits, after `_LEAD` zeros."""
    words: HostArray
    """The same memory as `bits`, eight bytes at a time."""
    level_indices: HostArray
    """For each field, where its level is in `LayerTables.levels`."""
    levels: HostArray
    """Each field's level, which is 0 for a coordinate without bits."""


@register_jitable  # type: ignore[untyped-decorator]
def scratch_for(layer: LayerTables) -> Scratch:
    """Allocate the zeroed scratch arrays in which rows of this code are decoded, one at a time."""
    words = np.zeros((_LEAD + WIDTH_STEP) // 8 + layer.width, np.uint64)
    n_padded = len(layer.spread)
    return Scratch(
        words.view(np.uint8), words, np.zeros(n_padded, np.uint16), np.zeros(n_padded, np.float32)
    )


@compiled
def direction_scales(
    layer: LayerTables, tiles: HostArray, start: int, stop: int, scales: HostArray
) -> None:
    """Decode the rows in the slots from `start` up to `stop`, and write each one's `scales[slot]`.

    A scale is one over the length of the centroid plus the residual. It is stored as uint16, in
    units of 1 / SCALE_UNIT, and is cut to `MOST_SCALE`.
    """
    scratch = scratch_for(layer)
    no_query = np.zeros(len(layer.spread), np.float32)
    for slot in range(start, stop):
        _, squares = _decode(layer, tiles[slot // LANES], slot % LANES, scratch, no_query)
        scales[slot] = min(SCALE_UNIT / np.sqrt(squares) + 0.5, MOST_SCALE)


@inlined
def score(
    layer: LayerTables, tile: HostArray, lane: int, scratch: Scratch, first: float, rest: HostArray
) -> float:
    """Decode the row in one `lane` of a tile, and give its exact score for one query.

    `tile` has the shape (bytes, 64), and `scratch` is overwritten. `first` is the query's first
    coordinate, and `rest` has its others in the order of the fields, padded as `layer.order` is.
    The score is their product with the row's coordinates, less half its squared length for L2.
    A zero row scores 0.
    """
    angle = _header_value(layer, tile, lane, ANGLE)
    cosine, sine = np.float64(layer.directions[angle, 0]), np.float64(layer.directions[angle, 1])
    radius = np.sqrt(cosine * cosine + sine * sine)  # which is 1 but for rounding, or else 0
    if radius == 0:
        return 0.0
    length = layer.lengths[_header_value(layer, tile, lane, LENGTH)] if len(layer.lengths) else 1.0
    product, squares = _decode(layer, tile, lane, scratch, rest)
    along = (cosine * first + sine * product / np.sqrt(squares)) / radius
    return length * (along - layer.share_of_squares * length)


@inlined
def _header_value(layer: LayerTables, tile: HostArray, lane: int, entry: HeaderField) -> np.int64:
    """Read one `entry` of a header, such as `ANGLE`, as the integer that is stored.

    The header is that of the row in this `lane` of the `tile`, whose shape is (bytes, 64).
    """
    high = np.int64(tile[layer.width - 1 - entry.first_byte, lane])
    low = np.int64(tile[layer.width - 1 - entry.last_byte, lane])
    return (high << 8 | low) >> entry.shift & entry.mask


@inlined
def _decode(
    layer: LayerTables, tile: HostArray, lane: int, scratch: Scratch, rest: HostArray
) -> tuple[float, float]:
    """Decode v, the centroid plus the residual of the row in one `lane`. Give `v @ rest, v @ v`.

    v is not normalised, and `v @ v` is at least `LEAST_SQUARES`. `rest` has a query's coordinates
    after the first, in the order of the fields and padded as `layer.order` is. `tile` has the shape
    (bytes, 64), and `scratch` is overwritten.
    """
    bits, levels = scratch.bits, scratch.levels
    n_fields = len(layer.bits)
    for byte in range(layer.width):
        scratch.words[byte + _LEAD // 8] = _BITS[tile[byte, np.uint64(lane)]]
    for start in range(0, n_fields, WIDTH_STEP):
        # The leading 1 is shifted to the top of an index, and so selects the levels for its width.
        indices = full(WIDTH_STEP, np.uint8(1))
        at = _LEAD + n_fields + start  # The planes follow the branch bits, highest first.
        for size in layer.planes:
            if start < size:
                longer = indices << 1 | load(bits, at, WIDTH_STEP)
                n_longer = min(size - start, WIDTH_STEP)
                indices = where_less(load(_NUMBERS, 0, WIDTH_STEP), n_longer, longer, indices)
            at += size
        # The two lowest bits of field t's index come from the branch bits u. They are the parity
        # `u[t] ^ u[t-1] ^ u[t-3]`, and then u[t-2].
        at = _LEAD + start
        parities = (
            load(bits, at, WIDTH_STEP)
            ^ load(bits, at - 1, WIDTH_STEP)
            ^ load(bits, at - 3, WIDTH_STEP)
        )
        subsets = cast(parities << 1 | load(bits, at - 2, WIDTH_STEP), np.uint16)
        store(scratch.level_indices, start, cast(indices, np.uint16) << 2 | subsets)
    for field in range(n_fields):
        levels[field] = layer.levels[scratch.level_indices[field]]
    nearest = min(_header_value(layer, tile, lane, CENTROID), np.int64(len(layer.centroids) - 1))
    centroid = layer.centroids[nearest]
    gain = layer.gains[_header_value(layer, tile, lane, GAIN)]
    product = squares = 0.0
    for field in range(len(levels)):
        value = np.float64(centroid[field] + gain * layer.spread[field] * levels[field])
        product += value * rest[field]
        squares += value * value
    return product, max(squares, LEAST_SQUARES)
