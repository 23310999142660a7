"""Compute the terms of each row's bound that come from its header and scale, for any query."""

import math
from typing import NamedTuple

import numpy as np

from ..._backend.cpu.compiler import inlined
from ..._backend.cpu.vectors import Vector, cast, full, load, prefetch, take, where_less
from ..._backend.space import HostArray
from ..codes.code_header import ANGLE, ANGLE_STEP, GAIN, LENGTH, ZERO_ROW, HeaderField
from ..codes.trellis import GAIN_OF_ONE, GAINS_AN_OCTAVE
from .scan_tables import MOST_SCALE, ROUNDING_OF_A_BOUND, SCALE_UNIT, LayerTables, Rows
from .tiles import LANES

# These are the coefficients of Taylor's series, from the highest power down. The series for
# cos(x) and for sin(x) / x are in powers of x^2.
_COSINE = tuple((-1) ** n / math.factorial(2 * n) for n in range(6, -1, -1))
_SINC = tuple((-1) ** n / math.factorial(2 * n + 1) for n in range(5, -1, -1))
_EXPONENTIAL = tuple(1 / math.factorial(n) for n in range(5, -1, -1))
# A gain is found by squaring its 16th root, whose logarithm is small enough for the series of exp.
_SQUARINGS = 4
# A stored scale below this, which stands for 0.5, is too coarse to give a bound. From here up it is
# rounded by at most 1 / SCALE_UNIT of itself, which the margin in `asking` allows for.
_LEAST_SCALE = SCALE_UNIT // 2


class RowTerms(NamedTuple):
    """Vectors of float32, with a lane for each row of a tile. A row's score for a query q is

    base + first_factor * q[0] + rest_factor * (q[1:] @ centroid + gains * q[1:] @ ungained)

    `ungained` has each field's level times its spread. Times the row's gain, it is the residual.
    """

    base: Vector
    """Minus half the row's squared length for L2, or else 0. It is infinite if the row's stored
    scale gives no bound, so that the row passes every stage."""
    first_factor: Vector
    """The row's length times the cosine of its angle, which is its first coordinate."""
    rest_factor: Vector
    """The row's length times the sine of its angle, times its scale."""
    gains: Vector
    """The row's gain, which its header has."""
    lengths: Vector
    """The row's length, by which a query's margin for float32's rounding is multiplied."""


@inlined
def prefetch_for(layer: LayerTables, rows: Rows, tile: int) -> None:
    """Start to load into the cache the headers and scales of the rows in tile number `tile`."""
    last_byte = LENGTH.last_byte if len(layer.lengths) else GAIN.last_byte
    for byte in range(ANGLE.first_byte, last_byte + 1):
        prefetch(rows.tiles, _header_line(layer, rows.tiles, tile, byte))
    prefetch(rows.scales, tile * LANES)
    prefetch(rows.scales, tile * LANES + LANES // 2)


@inlined
def of_tile(layer: LayerTables, rows: Rows, tile: int) -> RowTerms:
    """Compute the terms of a score that need no query, for the 64 rows of tile number `tile`.

    They come from the rows' headers and scales: a constant, the factors on a query's first
    coordinate and on its product with the centroid plus residual, the residual's gain, and the
    row's length. Each is a float32 vector with a lane for each row.

    Sines, cosines and gains come from series, which are several times as quick here as tables.
    """
    zeros = full(LANES, np.float32(0))
    angles = cast(_header_values(layer, rows.tiles, tile, ANGLE), np.float32)
    tilts = angles * -ANGLE_STEP + np.pi / 2  # from the equator
    # The angle's cosine is the tilt's sine, and its sine is the tilt's cosine.
    cosines = _series(tilts * tilts, _SINC) * tilts
    sines = _series(tilts * tilts, _COSINE)

    gain_steps = cast(_header_values(layer, rows.tiles, tile, GAIN), np.float32) - GAIN_OF_ONE
    gains = _series(gain_steps * (np.log(2) / GAINS_AN_OCTAVE / 2**_SQUARINGS), _EXPONENTIAL)
    for _ in range(_SQUARINGS):
        gains = gains * gains

    lengths = zeros + 1
    if len(layer.lengths):
        length_steps = cast(_header_values(layer, rows.tiles, tile, LENGTH), np.uint32)
        (lengths,) = take(layer.lengths, length_steps, 1)
    lengths = where_less(angles, ZERO_ROW, lengths, zeros)

    scales = load(rows.scales, tile * LANES, LANES)
    # This term is never positive, so shrinking it keeps the bound high enough after rounding.
    base = lengths * lengths * (-layer.share_of_squares * (1 - ROUNDING_OF_A_BOUND))
    # A scale that is too coarse or too large for its 16 bits gives no bound. The subtraction
    # wraps around in uint16, so one comparison tests both ends of the range.
    base = where_less(scales - _LEAST_SCALE, MOST_SCALE - _LEAST_SCALE, base, zeros + np.inf)
    rest_factor = lengths * sines * cast(scales, np.float32) * (1 / SCALE_UNIT)
    return RowTerms(base, lengths * cosines, rest_factor, gains, lengths)


@inlined
def _header_line(layer: LayerTables, tiles: HostArray, tile: int, byte: int) -> int:
    """Give the position in the flattened `tiles` of header byte `byte` of tile number `tile`.

    That byte of the tile's 64 rows is one cache line, which starts there.
    """
    return (tile * tiles.shape[1] + layer.width - 1 - byte) * LANES


@inlined
def _header_values(layer: LayerTables, tiles: HostArray, tile: int, entry: HeaderField) -> Vector:
    """Read one `entry` of the header, such as `ANGLE`, for each row of tile number `tile`.

    The result has the stored integers, as a vector of 64 uint16.
    """
    high = load(tiles, _header_line(layer, tiles, tile, entry.first_byte), LANES)
    low = load(tiles, _header_line(layer, tiles, tile, entry.last_byte), LANES)
    return (cast(high, np.uint16) << 8 | cast(low, np.uint16)) >> entry.shift & entry.mask


@inlined
def _series(x: Vector, coefficients: tuple[float, ...]) -> Vector:
    """Evaluate a polynomial at each lane of `x`. Its highest power's coefficient comes first."""
    total = full(LANES, np.float32(coefficients[0]))
    for power in range(1, len(coefficients)):
        total = total * x + coefficients[power]
    return total
