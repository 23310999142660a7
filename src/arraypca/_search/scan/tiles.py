"""Packed codes, rearranged for a scan. No bit is added or lost.

A tile holds 64 rows, byte by byte, so that one cache line has the same byte of each. Within a row,
bits count from the lowest of its first byte. The trellis's branch bits come first. Then come the
planes of the indices: the highest bit that any field has, of each that has it, then the next, and
so on. After any zeros come the header's bytes, backwards: its byte i is the row's byte -1 - i.
"""

import numpy as np

from ..._backend.cpu.cache_lines import aligned_zeros
from ..._backend.space import HostArray

LANES = 64
"""The rows in a tile."""


def empty(n_rows: int, width: int) -> HostArray:
    """Make zeroed tiles of shape (tiles, width, LANES), for `n_rows` codes of `width` bytes."""
    count = -(-n_rows // LANES)
    return aligned_zeros(count, width * LANES, np.dtype(np.uint8)).reshape(count, width, LANES)


def rows_of(tiles: HostArray, slots: HostArray) -> HostArray:
    """Gather the bytes of the rows in these slots, one row for each."""
    return tiles[slots // LANES, :, slots % LANES]


def fill(tiles: HostArray, first: int, rows: HostArray) -> None:
    """Write `rows` of bytes into the tiles from slot `first` on, which must start a tile."""
    n_whole, n_left_over = divmod(len(rows), LANES)
    first = first // LANES
    by_byte = rows.T
    grouped = by_byte[:, : n_whole * LANES].reshape(len(by_byte), n_whole, LANES)
    tiles[first : first + n_whole] = grouped.swapaxes(0, 1)
    if n_left_over:
        tiles[first + n_whole, :, :n_left_over] = by_byte[:, n_whole * LANES :]


def as_bits(flags: HostArray) -> HostArray:
    """Pack one flag for each slot into one uint64 for each tile."""
    words = np.zeros(-(-len(flags) // LANES), "<u8")
    packed = np.packbits(flags, bitorder="little")
    words.view(np.uint8)[: len(packed)] = packed
    return words


def as_flags(words: HostArray, count: int) -> HostArray:
    """Unpack the tiles' uint64 `words` into one bool for each of the first `count` slots."""
    return np.unpackbits(words.view(np.uint8), count=count, bitorder="little").view(bool)


def plane_sizes(bits: HostArray) -> HostArray:
    """Count the fields in each plane of the indices, from the highest plane down.

    A plane is one bit of the index, in every field that has that bit. `bits` has each field's
    width, widest first, so a plane always holds the first fields. Branch bits are not counted.
    """
    return np.count_nonzero(bits >= np.arange(bits.max(initial=1), 1, -1)[:, None], axis=1)


class Arrangement:
    """Moves the bits of a row between their positions in a code and their positions in a tile."""

    def __init__(self, header_bits: int, bits: HostArray, width: int) -> None:
        """Plan the moves for a header of `header_bits`, and fields whose widths are `bits`.

        A row has `width` bytes. Any bytes after those of the fields stay as they are.
        """
        ends = header_bits + np.cumsum(bits)
        used = header_bits + int(bits.sum())
        size = used + -used % 8
        planes = enumerate(plane_sizes(bits)[::-1], start=2)
        indices = [ends[:size] - distance for distance, size in planes][::-1]
        # A code's bits count from the highest of each byte, so reversing a field keeps its value.
        parts = [ends - 1, *indices, np.arange(used, size), np.arange(header_bits)[::-1]]
        sources = np.concatenate([np.concatenate(parts) ^ 7, np.arange(size, 8 * width)])
        self.sources = sources
        """For each bit of a tile's row, the code's bit. Both count from a first byte's lowest."""
        self._forward = _moves(sources)
        self._backward = _moves(np.argsort(sources))

    def for_tiles(self, codes: HostArray) -> HostArray:
        """Rearrange the bits of each code into a tile's order. The shape stays (rows, width)."""
        return _rearranged(codes, *self._forward)

    def as_codes(self, rows: HostArray) -> HostArray:
        """Rearrange the bits of rows from tiles back into codes, which undoes `for_tiles`."""
        return _rearranged(rows, *self._backward)


def _moves(sources: HostArray) -> tuple[HostArray, HostArray]:
    """Turn a permutation of a row's bits into the source bytes and shifts for `_rearranged`.

    `sources` has the old bit for each new bit. At [i, j], the two results have the old byte that
    bit i of new byte j comes from, and the bit's position in that byte.
    """
    by_bit = sources.astype(np.intp).reshape(-1, 8).T
    return by_bit // 8, (by_bit % 8).astype(np.uint64)[..., None]


def _rearranged(rows: HostArray, sources: HostArray, places: HostArray) -> HostArray:
    """Give a copy of `rows` with each row's bits permuted, by the two arrays from `_moves`."""
    by_byte = np.zeros((rows.shape[1], len(rows) + -len(rows) % 8), np.uint8)
    by_byte[:, : len(rows)] = rows.T
    words = by_byte.view(np.uint64)  # of eight rows each
    moved = np.zeros_like(words)
    for bit in range(8):
        found = words[sources[bit]]
        found >>= places[bit]
        found &= np.uint64(0x0101010101010101)
        found <<= np.uint64(bit)
        moved |= found
    return moved.view(np.uint8)[:, : len(rows)].T
