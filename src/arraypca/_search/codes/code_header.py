"""The layout of a packed code's header, from which every encoder and every scan derives its own.

A header has the fields below in turn, from the highest bit of a code's first byte. It has no length
if the metric is cosine. A *piece* is the part of a field that lies within one byte. Nothing here
needs numba.
"""

import math
from itertools import pairwise
from typing import NamedTuple

from ..._backend.space import Array


class Field(NamedTuple):
    """A run of the header's bits, which lies in one byte or in two."""

    start: int
    """How many of the header's bits come before the field."""
    stop: int
    """How many of the header's bits come before the field's end."""
    mask: int
    """The field's largest value."""
    first_byte: int
    last_byte: int
    shift: int
    """How many bits of the last byte come after the field."""


def _field(start: int, bits: int) -> Field:
    """Describe the field of so many `bits` that begins at bit `start` of the header."""
    stop = start + bits
    return Field(start, stop, 2**bits - 1, start // 8, (stop - 1) // 8, -stop % 8)


CENTROID = _field(0, bits=8)
"""The number of the centroid that is nearest to the row's coordinates after the first."""
ANGLE = _field(CENTROID.stop, bits=10)
"""The row's angle to the first component, in units of `ANGLE_STEP`, or else `ZERO_ROW`."""
GAIN = _field(ANGLE.stop, bits=6)
"""The gain by which the residual was divided, as a step that `trellis.gain_of` decodes."""
LENGTH = _field(GAIN.stop, bits=12)
"""The row's length, as a step on a logarithmic scale that is finest near the usual length."""

ZERO_ROW = ANGLE.mask
"""What a row of zeros has in place of an angle."""
ANGLE_STEP = math.pi / (ZERO_ROW - 1)

_NAMED = {"CENTROID": CENTROID, "ANGLE": ANGLE, "GAIN": GAIN, "LENGTH": LENGTH}

CUDA_MACROS = {
    f"{name}_{end.upper()}": getattr(field, end)
    for name, field in _NAMED.items()
    for end in ("start", "stop")
}
"""The layout for CUDA source, such as ANGLE_START and ANGLE_STOP."""

# `bits.Fields` packs at most 8 bits at a time. So a field has a piece in each of its bytes.
_CUTS = sorted({*range(0, LENGTH.stop, 8), *(field.stop for field in _NAMED.values())})


def size(metric: str) -> int:
    """Count the bits of the header for this metric."""
    return GAIN.stop if metric == "cosine" else LENGTH.stop


def piece_widths(metric: str) -> list[int]:
    """List how many bits each piece of the header has, for this metric."""
    return [stop - start for start, stop in pairwise(_CUTS) if stop <= size(metric)]


def first_piece(field: Field) -> int:
    """Give the position of a field's first piece among the header's pieces."""
    return _CUTS.index(field.start)


def pieces_of(values: dict[Field, Array]) -> list[Array]:
    """Cut the integer values of a header's fields into its pieces, in their stored order."""
    return [
        values[field] >> (field.stop - stop) & (2 ** (stop - start) - 1)
        for field in sorted(values)
        for start, stop in pairwise(_CUTS)
        if field.start < stop <= field.stop
    ]


def value_of(field: Field, pieces: Array) -> Array:
    """Give one header field's value for each code, from `pieces` of shape (pieces, codes)."""
    first = pieces[first_piece(field), :]
    if field.first_byte == field.last_byte:
        return first
    return first << (8 - field.shift) | pieces[first_piece(field) + 1, :]
