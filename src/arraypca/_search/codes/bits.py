"""Pack fields of 1 to 8 bits into bytes, from the most significant bit down, and unpack them."""

import numpy as np

from ..._backend.space import Array, HostArray, Space


def size(widths: HostArray) -> int:
    """Count the bytes that fields of these widths in bits take, rounding up."""
    return (int(widths.sum()) + 7) // 8


class Fields:
    """Packs and unpacks fields of these widths, on the device of `space`. Fields are int16."""

    def __init__(self, widths: HostArray, space: Space) -> None:
        self._space = space
        put = space.device.from_numpy
        count = len(widths)
        # Each field lies within a word of two bytes, at some distance from its end.
        first, within = np.divmod(np.cumsum(widths) - widths, 8)
        self._first = put(first.astype(np.int32))
        self._shifts = put((16 - within - widths).astype(np.int16)[:, None])
        self._masks = put(((1 << widths) - 1).astype(np.int16)[:, None])
        # A byte is made of the high halves of the words that start in it, and the low half of the
        # last word before them. The table is padded with the index of a row of zeros.
        starts = np.searchsorted(first, np.arange(size(widths) + 1))
        candidates = starts[:-1] + np.arange(np.diff(starts).max())[:, None]
        highs = np.where(candidates < starts[1:], candidates, 2 * count)
        spills = np.append(False, np.diff(starts)[:-1] > 0)
        lows = np.where(spills, count + starts[:-1] - 1, 2 * count)
        self._halves = put(np.vstack([highs, lows]).astype(np.int32))

    def pack(self, fields: Array) -> Array:
        """Pack int16 fields of shape (fields, rows) into uint8 codes of shape (rows, bytes)."""
        space = self._space
        xp = self._space.xp
        words = fields << self._shifts
        high, low = (space.cast(half & 255, "uint8") for half in (words >> 8, words))
        halves = space.device.lookup(
            xp.concat([high, low, xp.zeros_like(low[:1, :])]), self._halves
        )
        return xp.sum(halves, axis=0, dtype=xp.uint8).T  # no two halves share a bit

    def unpack(self, codes: Array) -> Array:
        """Unpack codes of shape (rows, bytes), of any numeric type, into int16 (fields, rows)."""
        space = self._space
        xp = self._space.xp
        flat = xp.reshape(space.cast(codes, "int16").T, (-1,))  # a copy, byte by byte
        by_byte = xp.reshape(flat, codes.shape[::-1])
        words = by_byte << 8 | xp.concat([by_byte[1:, :], by_byte[:1, :]])  # the last is never used
        return (space.device.lookup(words, self._first) >> self._shifts) & self._masks
