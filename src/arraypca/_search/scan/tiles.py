"""Packed codes, rearranged for a scan. No bit is added or lost.

A tile holds 64 rows, byte by byte, so that one cache line has the same byte of each. Within a row,
bits count from the lowest of its first byte. The fields' branch bits, which are their lowest, come
first. Then come the planes: the highest bit that any field has, of each field that has it, then the
next bit, and so on. After any zeros come the header's bytes, backwards: its byte i is the row's
byte -1 - i. docs/architecture-search.md has an example.
"""

import numpy as np

from ..._backend.cpu.cache_lines import aligned_zeros
from ..._backend.space import HostArray

LANES = 64
"""The rows in a tile."""


def empty(n_rows: int, n_bytes: int) -> HostArray:
    """Make zeroed tiles of shape (tiles, n_bytes, LANES), for `n_rows` codes of `n_bytes` each."""
    count = -(-n_rows // LANES)
    return aligned_zeros(count, n_bytes * LANES, np.dtype(np.uint8)).reshape(count, n_bytes, LANES)


def rows_of(tiles: HostArray, slots: HostArray) -> HostArray:
    """Gather these slots' rows, as uint8 of shape (slots, bytes), with bits in a tile's order."""
    return tiles[slots // LANES, :, slots % LANES]


def fill(tiles: HostArray, first_slot: int, rows: HostArray) -> None:
    """Write `rows`, uint8 of shape (rows, bytes), to consecutive slots of the tiles, in place.

    `first_slot` must be a multiple of 64. No bit moves within a row, so codes must have been
    through `Arrangement.for_tiles`.
    """
    n_whole, n_left_over = divmod(len(rows), LANES)
    first_tile = first_slot // LANES
    by_byte = rows.T
    grouped = by_byte[:, : n_whole * LANES].reshape(len(by_byte), n_whole, LANES)
    tiles[first_tile : first_tile + n_whole] = grouped.swapaxes(0, 1)
    if n_left_over:
        tiles[first_tile + n_whole, :, :n_left_over] = by_byte[:, n_whole * LANES :]


def as_bits(flags: HostArray) -> HostArray:
    """Pack a bool for each slot into a uint64 for each tile, whose bit i is for lane i.

    The bits after the last slot are 0.
    """
    words = np.zeros(-(-len(flags) // LANES), "<u8")
    packed = np.packbits(flags, bitorder="little")
    words.view(np.uint8)[: len(packed)] = packed
    return words


def as_flags(words: HostArray, count: int) -> HostArray:
    """Unpack a uint64 for each tile, whose bit i is for lane i, into bools for `count` slots."""
    return np.unpackbits(words.view(np.uint8), count=count, bitorder="little").view(bool)


def plane_sizes(widths: HostArray) -> HostArray:
    """Count the fields that have each stored plane, from the highest plane down to plane 2.

    `widths` has each field's number of bits. A field of b bits stores planes 2 to b of its level's
    index, besides its branch bit. So widths [3, 3, 2, 1] give [2, 3]. The widest fields come first,
    so a plane of size n belongs to the first n fields.
    """
    return np.count_nonzero(widths >= np.arange(widths.max(initial=1), 1, -1)[:, None], axis=1)


class Arrangement:
    """Moves the bits of a row between their positions in a code and their positions in a tile."""

    def __init__(self, header_bits: int, widths: HostArray, n_bytes: int) -> None:
        """Plan the moves for a header of `header_bits`, and fields of these `widths` in bits.

        A row has `n_bytes`. Any bytes after those of the fields stay as they are.
        """
        # These are positions in a code, whose bits count from the highest of each byte.
        field_ends = header_bits + np.cumsum(widths)
        n_used = header_bits + int(widths.sum())
        n_padded = n_used + -n_used % 8
        branch_bits = field_ends - 1
        # Plane p is the p-th bit from the end of a field.
        rising_sizes = enumerate(plane_sizes(widths)[::-1], start=2)
        rising_planes = [field_ends[:n_fields] - plane for plane, n_fields in rising_sizes]
        padding = np.arange(n_used, n_padded)
        # A tile's bits count from the lowest, so each byte of the reversed header keeps its value.
        header = np.arange(header_bits)[::-1]
        in_tile_order = np.concatenate([branch_bits, *rising_planes[::-1], padding, header])
        from_lowest = in_tile_order ^ 7  # which turns bit i of a byte into bit 7 - i
        sources = np.concatenate([from_lowest, np.arange(n_padded, 8 * n_bytes)])
        self.sources = sources
        """For each bit of a tile's row, the code's bit. Both count from a first byte's lowest."""
        self._forward = _moves(sources)
        self._backward = _moves(np.argsort(sources))

    def for_tiles(self, codes: HostArray) -> HostArray:
        """Rearrange the bits of each code into a tile's order. The shape stays (rows, bytes)."""
        return _rearranged(codes, *self._forward)

    def as_codes(self, rows: HostArray) -> HostArray:
        """Rearrange the bits of rows from tiles back into codes, which undoes `for_tiles`."""
        return _rearranged(rows, *self._backward)


def _moves(sources: HostArray) -> tuple[HostArray, HostArray]:
    """Turn a permutation of a row's bits into the source bytes and shifts for `_rearranged`.

    `sources` has the old position of each new bit, counting from the first byte's lowest bit. At
    [i, j], the first result has the old byte that bit i of new byte j comes from, and the second
    has the bit's position in that byte. Their shapes are (8, bytes) and (8, bytes, 1).
    """
    by_bit = sources.astype(np.intp).reshape(-1, 8).T
    return by_bit // 8, (by_bit % 8).astype(np.uint64)[..., None]


def _rearranged(rows: HostArray, source_bytes: HostArray, shifts: HostArray) -> HostArray:
    """Give a copy of `rows`, uint8 of shape (rows, bytes), with each row's bits permuted alike.

    Bit i of new byte j is bit `shifts[i, j]` of old byte `source_bytes[i, j]`, counting from a
    byte's lowest bit.
    """
    by_byte = np.zeros((rows.shape[1], len(rows) + -len(rows) % 8), np.uint8)
    by_byte[:, : len(rows)] = rows.T
    words = by_byte.view(np.uint64)  # of eight rows each
    moved = np.zeros_like(words)
    for bit in range(8):
        found = words[source_bytes[bit]]
        found >>= shifts[bit]
        found &= np.uint64(0x0101010101010101)
        found <<= np.uint64(bit)
        moved |= found
    return moved.view(np.uint8)[:, : len(rows)].T
