"""Pack integers of 1 to 8 bits into bytes, from the most significant bit down, and unpack them."""

import numpy as np

from ..._backend.space import Array, HostArray, Space


def size(widths: HostArray) -> int:
    """Count the bytes that integers of these widths in bits take end to end, rounding up."""
    return (int(widths.sum()) + 7) // 8


class BitPacker:
    """Packs lists of unsigned integers, of `widths[i]` bits each, end to end into bytes.

    No width is over 8. In a packed code, the integers are the pieces of the header and then the
    residual's fields. The work is done on the device of `space`.
    """

    def __init__(self, widths: HostArray, space: Space) -> None:
        self._space = space
        put = space.device.from_numpy
        # Each integer lies within a 16-bit word, made of the byte where it starts and the next.
        first_bytes, bits_before = np.divmod(np.cumsum(widths) - widths, 8)
        self._first_bytes = put(first_bytes.astype(np.int32))
        self._shifts = put((16 - bits_before - widths).astype(np.int16)[:, None])
        self._masks = put(((1 << widths) - 1).astype(np.int16)[:, None])
        self._halves = put(_halves_of_bytes(first_bytes, size(widths)))

    def pack(self, integers: Array) -> Array:
        """Pack int16 integers of shape (widths, rows) into uint8 codes of shape (rows, bytes).

        Bytes fill from the highest bit, and zeros pad the last. With widths of 3 and 7 bits, 0b101
        and 0b0000011 give the bytes 0b10100000 and 0b11000000.
        """
        space = self._space
        xp = self._space.xp
        words = integers << self._shifts
        high, low = (space.cast(half & 255, "uint8") for half in (words >> 8, words))
        halves = space.device.lookup(
            xp.concat([high, low, xp.zeros_like(low[:1, :])]), self._halves
        )
        return xp.sum(halves, axis=0, dtype=xp.uint8).T  # no two halves share a bit

    def unpack(self, codes: Array) -> Array:
        """Unpack codes of shape (rows, bytes) into int16 integers of shape (widths, rows).

        The codes' bytes may have been cast to any numeric type.
        """
        space = self._space
        xp = self._space.xp
        flat = xp.reshape(space.cast(codes, "int16").T, (-1,))  # a copy, byte by byte
        by_byte = xp.reshape(flat, codes.shape[::-1])
        words = by_byte << 8 | xp.concat([by_byte[1:, :], by_byte[:1, :]])  # the last is never used
        return (space.device.lookup(words, self._first_bytes) >> self._shifts) & self._masks


def _halves_of_bytes(first_bytes: HostArray, n_bytes: int) -> HostArray:
    """Make the int32 table whose column b lists the halves of words that add up to packed byte b.

    Each of n integers is shifted into a 16-bit word that starts at its entry of `first_bytes`. The
    words' high halves are numbered from 0 and their low halves from n, and 2n is a padding of
    zeros. A byte takes the high halves of the words that start in it, and the low half of the last
    word that starts in the byte before.

    For example, widths of 3, 7 and 6 bits start in the bytes 0, 0 and 1. The column for byte 0 is
    [0, 1, 6], and that for byte 1 is [2, 6, 4].
    """
    count = len(first_bytes)
    padding = 2 * count
    first_words = np.searchsorted(first_bytes, np.arange(n_bytes + 1))
    words_in_byte = np.diff(first_words)
    words = first_words[:-1] + np.arange(words_in_byte.max())[:, None]
    highs = np.where(words < first_words[1:], words, padding)
    follows_a_word = np.append(False, words_in_byte[:-1] > 0)
    lows = np.where(follows_a_word, count + first_words[:-1] - 1, padding)
    return np.vstack([highs, lows]).astype(np.int32)
