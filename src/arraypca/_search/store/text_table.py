"""A hash table of strings, in compiled loops that leave the GIL to other threads.

Strings come as the two arrays of a `Texts`: string i is the bytes `data[starts[i]:starts[i + 1]]`.
Those include its final NUL, so no string is empty, and i is its *position*.

The table is an array of uint64 *entries*, with linear probing. An entry is 0 if it is free.
Otherwise its high half is the low half of a string's hash, which spares most comparisons, and its
low half is 1 plus the string's position. The hash's high half says where the probing starts.
"""

from typing import Any

import numpy as np

from ..._backend.cpu.compiler import compiled, compiled_helper
from ..._backend.cpu.vectors import prefetch
from ..._backend.space import HostArray

_HALF = np.uint64(32)
_LOW_HALF = np.uint64(2**32 - 1)
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio, as in Fibonacci hashing
# Memory is prefetched this many strings ahead: about as many misses as a core can await.
_AHEAD = 16


@compiled
def build(data: HostArray, starts: HostArray, seed: int, table: HostArray) -> None:
    """Fill a hash table, in place, with the position i of each distinct string's first occurrence.

    String i is the bytes `data[starts[i]:starts[i + 1]]`. `seed` varies the hash function. `table`
    is an array of uint64 zeros, with more entries than there are strings.
    """
    hashes = _hashes(data, starts, seed)
    for position in range(len(hashes)):
        prefetch(table, _starting_index(table, hashes[min(position + _AHEAD, len(hashes) - 1)]))
        text = data[starts[position] : starts[position + 1]]
        at = _entry_for(text, hashes[position], table, data, starts)
        if not table[at]:
            table[at] = hashes[position] << _HALF | np.uint64(position + 1)


@compiled
def find(
    data: HostArray,
    starts: HostArray,
    seed: int,
    table: HostArray,
    wanted_data: HostArray,
    wanted_starts: HostArray,
) -> HostArray:
    """Give the first position of each wanted string among those of the table, or -1 if absent.

    `build` has filled `table` with this hash `seed` from one string or more, of which the one at
    position i is the bytes `data[starts[i]:starts[i + 1]]`. `wanted_data` and `wanted_starts` hold
    the wanted strings in the same way.
    """
    hashes = _hashes(wanted_data, wanted_starts, seed)
    last = len(hashes) - 1
    positions = np.empty(len(hashes), np.int64)
    for index in range(len(hashes)):
        # A lookup reads an entry, then a start, then the text. Each read is begun some turns early.
        prefetch(table, _starting_index(table, hashes[min(index + 3 * _AHEAD, last)]))
        prefetch(starts, _likely_position(table, hashes[min(index + 2 * _AHEAD, last)]))
        soon = _likely_position(table, hashes[min(index + _AHEAD, last)])
        prefetch(data, starts[soon])
        prefetch(data, (starts[soon] + starts[soon + 1]) // 2)
        prefetch(data, starts[soon + 1])
        text = wanted_data[wanted_starts[index] : wanted_starts[index + 1]]
        entry = table[_entry_for(text, hashes[index], table, data, starts)]
        positions[index] = np.int64(entry & _LOW_HALF) - 1
    return positions


@compiled
def _hashes(data: HostArray, starts: HostArray, seed: int) -> HostArray:
    """Give a uint64 hash of each string `data[starts[i]:starts[i + 1]]`, varying with `seed`."""
    hashes = np.empty(len(starts) - 1, np.uint64)
    for position in range(len(hashes)):
        state = np.uint64(seed)
        at = starts[position]
        stop = starts[position + 1]
        while at + 8 <= stop:
            state = _mixed(state ^ _read_integer(data, at, 8))
            at += 8
        hashes[position] = _mixed(_mixed(state ^ _read_integer(data, at, stop - at)))
    return hashes


@compiled_helper
def _read_integer(data: HostArray, at: int, size: int) -> Any:
    """Read `size` bytes, 0 to 8, from `data[at]` on as one little-endian uint64.

    For eight, the compiler makes this a single load.
    """
    word = np.uint64(0)
    for byte in range(size):
        word |= np.uint64(data[np.uint64(at) + np.uint64(byte)]) << np.uint64(8 * byte)
    return word


@compiled_helper
def _mixed(state: Any) -> Any:
    """Scramble a uint64: multiply it by an odd constant, and XOR the high half into the low."""
    state *= _MIXER
    return state ^ state >> _HALF


@compiled_helper
def _starting_index(table: HostArray, hashed: Any) -> int:
    """Give the index in `table` at which probing starts for the uint64 hash `hashed`.

    That is the hash's high 32 bits, scaled to the table's length.
    """
    return np.int64((hashed >> _HALF) * np.uint64(len(table)) >> _HALF)  # type: ignore[return-value]


@compiled_helper
def _next_candidate(table: HostArray, hashed: Any, at: int) -> int:
    """Give the index of the first entry from `at` on that is free or may be for the hash `hashed`.

    An entry may be if its high 32 bits equal the hash's low 32 bits. The search wraps around at the
    end of the table.
    """
    while table[at] and table[at] >> _HALF != hashed & _LOW_HALF:
        at = at + 1 if at + 1 < len(table) else 0
    return at


@compiled_helper
def _likely_position(table: HostArray, hashed: Any) -> int:
    """Guess which of the table's strings has the hash `hashed`, so that it can be prefetched.

    Give the position, among the strings, of the first whose entry matches the hash, or 0 if none
    does. No text is compared.
    """
    entry = table[_next_candidate(table, hashed, _starting_index(table, hashed))]
    return max(np.int64(entry & _LOW_HALF) - 1, 0)  # type: ignore[return-value]


@compiled_helper
def _entry_for(
    text: HostArray, hashed: Any, table: HostArray, data: HostArray, starts: HostArray
) -> int:
    """Give the index of the table's entry for `text`, or of the free one where it belongs.

    `text` is a string's bytes with its final NUL, and `hashed` is their hash. The entries refer to
    the strings `data[starts[i]:starts[i + 1]]`.
    """
    at = _next_candidate(table, hashed, _starting_index(table, hashed))
    while table[at]:
        position = np.int64(table[at] & _LOW_HALF) - 1
        if _are_equal(text, data[starts[position] : starts[position + 1]]):
            break
        at = _next_candidate(table, hashed, at + 1 if at + 1 < len(table) else 0)
    return at


@compiled_helper
def _are_equal(one: HostArray, other: HostArray) -> bool:
    """Tell whether two arrays of bytes have the same length and the same contents."""
    if len(one) != len(other):
        return False
    whole = len(one) // 8 * 8
    differences = _read_integer(one, whole, len(one) - whole) ^ _read_integer(
        other, whole, len(one) - whole
    )
    for at in range(0, whole, 8):
        differences |= _read_integer(one, at, 8) ^ _read_integer(other, at, 8)
    return not differences
