"""The layout of a packed code's header, from which every encoder and every scan derives its own.

A header holds the *header fields* below in turn, from the highest bit of a code's first byte. (A
plain "field" elsewhere is the bits of one coordinate.) It has no length if the metric is cosine. A
*step* is the integer by which a header stores a gain or a length.

A *piece* is the bits of one header field that lie within one byte. The pieces have 8 bits (the
centroid), 8 and 2 (the angle), 6 (the gain), and 8 and 4 (the length). Nothing here needs numba.
"""

import math
from itertools import pairwise
from typing import NamedTuple

from ..._backend.space import Array, HostArray


class HeaderField(NamedTuple):
    """Where one value lies in a header: adjacent bits, in one byte or in two."""

    start: int
    """How many of the header's bits come before the field."""
    stop: int
    """How many of the header's bits come before the field's end."""
    mask: int
    """The field's largest value."""
    first_byte: int
    """The byte of the code that holds the field's highest bit."""
    last_byte: int
    """The byte of the code that holds its lowest bit."""
    shift: int
    """How many bits of the last byte come after the field."""


def _field(start: int, bits: int) -> HeaderField:
    """Describe the header field of so many `bits` that begins at bit `start` of the header."""
    stop = start + bits
    return HeaderField(start, stop, 2**bits - 1, start // 8, (stop - 1) // 8, -stop % 8)


CENTROID = _field(0, bits=8)
"""The number of the centroid that is nearest to the row's coordinates after the first."""
ANGLE = _field(CENTROID.stop, bits=10)
"""The row's angle to the first component, in units of `ANGLE_STEP`, or else `ZERO_ROW`."""
GAIN = _field(ANGLE.stop, bits=6)
"""The gain by which the residual was divided, as a step on the scale of `trellis.gain_of`."""
LENGTH = _field(GAIN.stop, bits=12)
"""The row's length, as a step on a logarithmic scale that is finest near the usual length."""

ZERO_ROW = ANGLE.mask
"""What a row of zeros has in place of an angle."""
ANGLE_STEP = math.pi / (ZERO_ROW - 1)
"""The radians from one stored angle to the next."""

_NAMED = {"CENTROID": CENTROID, "ANGLE": ANGLE, "GAIN": GAIN, "LENGTH": LENGTH}

CUDA_MACROS = {
    f"{name}_{end.upper()}": getattr(field, end)
    for name, field in _NAMED.items()
    for end in ("start", "stop")
}
"""The layout for CUDA source, such as ANGLE_START and ANGLE_STOP."""

# `bits.BitPacker` packs at most 8 bits at a time. So the header is cut into pieces at these bits:
# wherever a byte or a header field ends.
_CUTS = sorted({*range(0, LENGTH.stop, 8), *(field.stop for field in _NAMED.values())})


class HeaderTables(NamedTuple):
    """The tables that say what each value in a header stands for, in one fitted layer."""

    centroids: HostArray
    """A row for each centroid, over the coordinates after the first."""
    centroid_squares: HostArray
    """The squared length of each centroid."""
    directions: HostArray
    """The cosine and the sine of each angle. The last entry marks a zero row, and both are 0."""
    gains: HostArray
    """The factor that each stored gain stands for."""
    lengths: HostArray
    """The length that each stored length stands for. It is empty if headers have no length."""
    log_length: float
    """The median of the logarithms of the fitted rows' lengths."""
    log_length_spread: float
    """The mean distance of those logarithms from their median."""
    length_spacing: float
    """The growth of `asinh((log(length) - log_length) / log_length_spread)` in one step."""


def size(metric: str) -> int:
    """Count the bits of a header: 24 for cosine, which stores no length, and otherwise 36."""
    return GAIN.stop if metric == "cosine" else LENGTH.stop


def piece_widths(metric: str) -> list[int]:
    """List the bits in each piece of a header, which is one value's bits within one byte.

    They are [8, 8, 2, 6] for cosine. The other metrics add [8, 4] for the length.
    """
    return [stop - start for start, stop in pairwise(_CUTS) if stop <= size(metric)]


def first_piece(field: HeaderField) -> int:
    """Give the position, among a header's pieces, of the one with the highest bits of `field`."""
    return _CUTS.index(field.start)


def pieces_of(values: dict[HeaderField, Array]) -> list[Array]:
    """Cut headers' values at the bytes' boundaries, and list the pieces in their stored order.

    `values` maps each header field to an integer vector, with an entry for each row. Each piece is
    such a vector too. The 10 bits of an angle, for example, give its high 8 bits and then its low
    2.
    """
    return [
        values[field] >> (field.stop - stop) & (2 ** (stop - start) - 1)
        for field in sorted(values)
        for start, stop in pairwise(_CUTS)
        if field.start < stop <= field.stop
    ]


def value_of(field: HeaderField, pieces: Array) -> Array:
    """Give the stored integer of one header field, such as `ANGLE`, for each of some codes.

    `pieces` has the shape (pieces, codes), and holds the headers cut at every boundary of a value
    or a byte, as `bits.BitPacker.unpack` gives them. A value that spans two bytes is joined from
    its two pieces.
    """
    first = pieces[first_piece(field), :]
    if field.first_byte == field.last_byte:
        return first
    return first << (8 - field.shift) | pieces[first_piece(field) + 1, :]
