"""Fields of 1 to 8 bits, packed into bytes from the most significant bit down."""

import numpy as np

from .._backend.space import HostArray


def pack(fields: HostArray, widths: HostArray) -> HostArray:
    """From (fields, rows) to (rows, bytes)."""
    first, shifts = _places(widths)
    words = fields.astype(np.uint16) << shifts
    packed = np.zeros((size(widths) + 1, fields.shape[1]), np.uint8)
    for byte, high, low in zip(
        first, (words >> 8).astype(np.uint8), words.astype(np.uint8), strict=True
    ):
        packed[byte] |= high
        packed[byte + 1] |= low
    return packed[:-1].T


def unpack(codes: HostArray, widths: HostArray) -> HostArray:
    """From (rows, bytes) to (fields, rows)."""
    first, shifts = _places(widths)
    by_byte = codes.T.astype(np.uint16, order="C")
    words = by_byte << 8
    words[:-1] |= by_byte[1:]
    return (words[first] >> shifts) & ((1 << widths) - 1).astype(np.uint16)[:, None]


def size(widths: HostArray) -> int:
    return (int(widths.sum()) + 7) // 8


def _places(widths: HostArray) -> tuple[HostArray, HostArray]:
    """The first of the two bytes that hold each field, and its distance from their end."""
    first, within = np.divmod(np.cumsum(widths) - widths, 8)
    return first, (16 - within - widths).astype(np.uint16)[:, None]
