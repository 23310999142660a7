"""A hash table of strings, in compiled loops that leave the GIL to other threads.

Strings come as `data`, their bytes, and `starts`, where each begins and then where the last ends.
The table has open addressing. An entry is 0 if it is free. Otherwise its high half is a part of a
string's hash, which spares most comparisons, and its low half is 1 plus the string's position.
"""

from typing import Any

import numpy as np

from ..._backend.cpu.compiler import compiled, part
from ..._backend.cpu.vectors import prefetch
from ..._backend.space import HostArray

_HALF = np.uint64(32)
_LOW_HALF = np.uint64(2**32 - 1)
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio, as in Fibonacci hashing
# Memory is prefetched this many strings ahead: about as many misses as a core can await.
_AHEAD = 16


@compiled
def build(data: HostArray, starts: HostArray, seed: int, table: HostArray) -> None:
    """Fill an empty hash table with the position of each distinct string's first occurrence.

    The `table` must have more entries than there are strings.
    """
    hashes = _hashes(data, starts, seed)
    for position in range(len(hashes)):
        prefetch(table, _home(table, hashes[min(position + _AHEAD, len(hashes) - 1)]))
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
    """Give the position of each wanted string among those of the table, or -1 if it is absent.

    `data`, `starts`, `seed` and `table` are as they were given to `build`, which must have had at
    least one string.
    """
    hashes = _hashes(wanted_data, wanted_starts, seed)
    last = len(hashes) - 1
    positions = np.empty(len(hashes), np.int64)
    for index in range(len(hashes)):
        # A lookup reads an entry, then a start, then the text. Each read is begun some turns early.
        prefetch(table, _home(table, hashes[min(index + 3 * _AHEAD, last)]))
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
    """Hash each string, eight bytes at a time."""
    hashes = np.empty(len(starts) - 1, np.uint64)
    for position in range(len(hashes)):
        state = np.uint64(seed)
        at = starts[position]
        stop = starts[position + 1]
        while at + 8 <= stop:
            state = _mixed(state ^ _word(data, at, 8))
            at += 8
        hashes[position] = _mixed(_mixed(state ^ _word(data, at, stop - at)))
    return hashes


@part
def _word(data: HostArray, at: int, size: int) -> Any:
    """Read up to eight bytes as one integer. For eight, the compiler makes this a single load."""
    word = np.uint64(0)
    for byte in range(size):
        word |= np.uint64(data[np.uint64(at) + np.uint64(byte)]) << np.uint64(8 * byte)
    return word


@part
def _mixed(state: Any) -> Any:
    """Scramble the bits of a 64-bit hash state, by a multiplication and a shift."""
    state *= _MIXER
    return state ^ state >> _HALF


@part
def _home(table: HostArray, hashed: Any) -> int:
    """Find the entry at which the search for a hash begins, from the hash's high half."""
    return np.int64((hashed >> _HALF) * np.uint64(len(table)) >> _HALF)  # type: ignore[return-value]


@part
def _next_candidate(table: HostArray, hashed: Any, at: int) -> int:
    """Find the first entry from `at` on that is free, or that has the low half of this hash."""
    while table[at] and table[at] >> _HALF != hashed & _LOW_HALF:
        at = at + 1 if at + 1 < len(table) else 0
    return at


@part
def _likely_position(table: HostArray, hashed: Any) -> int:
    """Guess the position of the string that has this hash, without reading any text."""
    entry = table[_next_candidate(table, hashed, _home(table, hashed))]
    return max(np.int64(entry & _LOW_HALF) - 1, 0)  # type: ignore[return-value]


@part
def _entry_for(
    text: HostArray, hashed: Any, table: HostArray, data: HostArray, starts: HostArray
) -> int:
    """Give the index of the entry that holds this text, or of the free one where it belongs."""
    at = _next_candidate(table, hashed, _home(table, hashed))
    while table[at]:
        position = np.int64(table[at] & _LOW_HALF) - 1
        if _are_equal(text, data[starts[position] : starts[position + 1]]):
            break
        at = _next_candidate(table, hashed, at + 1 if at + 1 < len(table) else 0)
    return at


@part
def _are_equal(one: HostArray, other: HostArray) -> bool:
    if len(one) != len(other):
        return False
    whole = len(one) // 8 * 8
    differences = _word(one, whole, len(one) - whole) ^ _word(other, whole, len(one) - whole)
    for at in range(0, whole, 8):
        differences |= _word(one, at, 8) ^ _word(other, at, 8)
    return not differences
