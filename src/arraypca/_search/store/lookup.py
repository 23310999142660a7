"""Find where some ids are among many. A lookup is built once, and any thread may use it."""

import secrets
from functools import cache
from typing import Any, Protocol

import numpy as np

from ..._backend import forks
from ..._backend.cpu import extras
from ..._backend.space import HOST, HostArray
from .texts import Texts

Ids = HostArray | Texts
"""A sequence of ids, or of a tag's values: an array of integers, or strings as `Texts`."""

# The compiled table is used from this many strings on. A dict of so many takes half a megabyte, and
# a millisecond.
_WORTH_COMPILING = 4096


class Lookup(Protocol):
    """A table that was built from a sequence of ids, and finds their positions in it."""

    def positions_of(self, wanted: Any) -> HostArray:
        """Give the first position of each wanted id, or -1 if it is absent.

        The wanted ids must be integers if the table's are, and otherwise strings.
        """


def lookup_of(ids: Ids) -> Lookup:
    """Build the quickest `Lookup`, a table from each of these ids to its first position in them."""
    if not isinstance(ids, Texts):
        return SortedIntegers(ids)
    if len(ids) >= _WORTH_COMPILING and extras.can_compile_for(HOST):
        return HashedTexts(ids)
    return TextsInDict(ids)


def first_positions(ids: Ids) -> HostArray:
    """Give for each id the position of its first occurrence, which is its own unless it repeats."""
    return lookup_of(ids).positions_of(ids)


class SortedIntegers:
    """A `Lookup` that finds integer ids by bisection in a sorted copy."""

    def __init__(self, ids: HostArray) -> None:
        order = np.argsort(ids)
        self._sorted = ids[order]
        # A stable sort is far slower, so it is used only if some ids repeat.
        if (self._sorted[1:] == self._sorted[:-1]).any():
            order = np.argsort(ids, kind="stable")
        self._order = order.astype(np.uint32)

    def positions_of(self, wanted: HostArray) -> HostArray:
        """Give each wanted integer's first position among the lookup's ids, or -1 if absent."""
        positions = np.full(len(wanted), -1)
        if len(self._sorted):
            # The ids are sought in ascending order, so that each bisection finds its memory in
            # cache.
            ascending = np.argsort(wanted)
            wanted = wanted[ascending]
            # The cast may wrap around, but the comparison after it is of the true values. Leaving
            # out the last id keeps the result a valid position, even for a larger id than any.
            nearest = self._sorted[:-1].searchsorted(wanted.astype(self._sorted.dtype))
            is_held = self._sorted[nearest] == wanted
            positions[ascending[is_held]] = self._order[nearest[is_held]]
        return positions


class TextsInDict:
    """A `Lookup` that finds strings with Python's dict. It is `HashedTexts`'s portable twin."""

    def __init__(self, ids: Texts) -> None:
        # Going backwards, the first position of a repeated string is written last, and so stays.
        backwards = reversed(list(enumerate(ids.tolist())))
        self._positions = {text: position for position, text in backwards}

    def positions_of(self, wanted: Texts) -> HostArray:
        """Give each wanted string's first position among the lookup's ids, or -1 if absent."""
        return np.array([self._positions.get(text, -1) for text in wanted.tolist()], np.int64)


class HashedTexts:
    """A `Lookup` that finds strings with a compiled hash table, which takes 12 bytes a string."""

    def __init__(self, ids: Texts) -> None:
        seed = secrets.randbits(63)  # so that no fixed set of ids always collides
        # At most two thirds of the entries fill. A fuller table is smaller, but slower to search.
        table = np.zeros(3 * len(ids) // 2 + 1, np.uint64)
        self._table_arguments = (ids.as_bytes, ids.starts, seed, table)
        _text_table().build(*self._table_arguments)

    def positions_of(self, wanted: Texts) -> HostArray:
        """Give each wanted string's first position among the lookup's ids, or -1 if absent."""
        positions: HostArray = _text_table().find(
            *self._table_arguments, wanted.as_bytes, wanted.starts
        )
        return positions


@cache
def _text_table() -> Any:
    """Give the module `text_table`, which has the compiled hash table and so imports numba.

    A fork waits for the import, by a lock. The result is cached, so that later calls take no lock.
    """
    with forks.postponed():
        from . import text_table

    return text_table
