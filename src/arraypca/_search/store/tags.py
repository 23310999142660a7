"""Tags: a string or an integer for each row, under a name, by which a search can be filtered."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..._backend.inputs import column_names, on_host
from ..._backend.space import HostArray, Memo
from . import ids as identifiers
from .lookup import Ids, Lookup, first_positions, lookup_of

NO_VALUE = 0
"""The entry in `Tag.numbers` of a row that was added before its index had the tag."""

# Up to this many wanted values are compared with the rows one by one, and more are looked up. On a
# million rows, comparing each with one value took 0.1 ms, and looking each up took 0.9 ms.
_MOST_COMPARED = 8

TagTypes = Mapping[str, str]
"""A map from each tag's name to the name of its type: "int64", "uint64" or "text"."""


@dataclass(frozen=True, eq=False)
class Tag:
    """One tag's value for each of some rows, stored as distinct values and a number for each row.

    Each value is kept once, and only while a row has it.
    """

    values: Ids
    numbers: HostArray
    """For each row, 1 plus the position of its value, in the smallest unsigned type."""
    _memo: Memo[str, Lookup] = field(default_factory=Memo, init=False, repr=False)

    @classmethod
    def of(cls, values: Ids, numbers: HostArray) -> "Tag":
        """Make a tag from values that may repeat or go unused, keeping each used value once.

        Row i has the value `values[numbers[i] - 1]`, or none if its number is `NO_VALUE`.
        """
        is_used = np.zeros(len(values) + 1, bool)
        is_used[numbers] = True
        used = np.flatnonzero(is_used[1:])
        distinct, renumbered = np.unique(first_positions(values[used]), return_inverse=True)
        new_numbers = np.full(len(values) + 1, NO_VALUE, np.min_scalar_type(len(distinct)))
        new_numbers[used + 1] = renumbered + 1
        return cls(values[used[distinct]], new_numbers[numbers])

    @classmethod
    def joined(cls, parts: Sequence["Tag"]) -> "Tag":
        """Concatenate the rows of these tags into one tag, with one list of distinct values."""
        numbers = []
        n_values = 0
        for part in parts:
            shifted = part.numbers.astype(np.uint32) + n_values
            numbers.append(np.where(part.numbers == NO_VALUE, NO_VALUE, shifted))
            n_values += len(part.values)
        return cls.of(identifiers.joined([part.values for part in parts]), np.concatenate(numbers))

    def __getitem__(self, rows: HostArray) -> "Tag":
        """Give the tag of the rows at these positions. Unused values stay until it is `joined`."""
        return Tag(self.values, self.numbers[rows])

    def has_any_of(self, wanted: Ids) -> HostArray:
        """Tell for each row whether its value is one of those wanted."""
        if "lookup" not in self._memo:
            self._memo["lookup"] = lookup_of(self.values)
        positions = self._memo["lookup"].positions_of(wanted)
        numbers = positions[positions >= 0] + 1
        if len(numbers) > _MOST_COMPARED:
            is_wanted = np.zeros(len(self.values) + 1, bool)
            is_wanted[numbers] = True
            return is_wanted.take(self.numbers)
        flags = np.zeros(len(self.numbers), bool)
        for number in numbers.tolist():
            flags |= self.numbers == number
        return flags


def without_values(kind: str, n_rows: int) -> Tag:
    """Make a tag of the type named `kind`, for rows that have no value of it."""
    return Tag(identifiers.empty(kind), np.full(n_rows, NO_VALUE, np.uint8))


def read_tags(given: Any, types: TagTypes, n_rows: int) -> dict[str, Tag]:
    """Check the `tags` argument of `Index.add` for `n_rows` rows, and give a `Tag` for each name.

    `types` lists the tags that the index already has, all of which must be given.
    """
    names = [] if given is None else _names_in(given)
    if not n_rows:
        return {}
    if lacking := [name for name in types if name not in names]:
        raise ValueError(
            f"The index has the tag {lacking[0]!r}, which these rows lack, so a search by it would "
            f"never find them. Pass tags with a value of {_listed(types)} for each row."
        )
    names = [*types, *(name for name in names if name not in types)]
    return {name: _read_tag(name, given[name], types.get(name), n_rows) for name in names}


def read_where(given: Any, types: TagTypes) -> dict[str, Ids]:
    """Check the `where` argument of a search, and give the wanted values under each tag's name."""
    if not isinstance(given, Mapping):
        raise TypeError(
            f"where is a {type(given).__name__}. Pass a dict from tags' names to their values, "
            "such as {'tenant': 'acme'}."
        )
    if unknown := [name for name in given if name not in types]:
        held = f"Its tags are {_listed(types)}" if types else "Its rows were added without tags"
        raise ValueError(f"where names {unknown[0]!r}, but the index has no such tag. {held}.")
    return {name: _read_wanted(name, values, types[name]) for name, values in given.items()}


def _names_in(given: Any) -> list[str]:
    """List the keys of a mapping, or the columns of a table."""
    names = list(given) if isinstance(given, Mapping) else column_names(given)
    if names is None:
        raise TypeError(
            f"tags is a {type(given).__name__}. Pass a dict from each tag's name to its "
            "values, one for each row."
        )
    for name in names:
        if not identifiers.is_possible(name, identifiers.TEXT):
            raise ValueError(f"tags has the name {name!r}, but a tag's name must be text.")
    return names


def _read_tag(name: str, given: Any, kind: str | None, n_rows: int) -> Tag:
    """Make the `Tag` of `n_rows` new rows, from a value for each row or one value for them all.

    `kind` names the tag's type, or is None if the index does not have the tag yet.
    """
    argument = f"tags[{name!r}]"
    # A `Tag` was read before. It is checked again because the index has changed since.
    if isinstance(given, Tag):
        values = identifiers.as_ids(given.values, kind, argument, subject=_subject(name))
        return Tag(values, given.numbers)
    _refuse_mapping(given, argument, "a value for each row, in their order")
    values = identifiers.as_ids(given, kind, argument, in_order=True, subject=_subject(name))
    if not identifiers.is_many(given):
        return Tag(values, np.ones(n_rows, np.uint8))
    if len(values) != n_rows:
        raise ValueError(
            f"{argument} has {len(values):,} values for {n_rows:,} rows. Pass one for each."
        )
    return Tag.of(values, np.arange(1, n_rows + 1))


def _read_wanted(name: str, given: Any, kind: str) -> Ids:
    """Read the value or values that `where` asks of the tag `name`, whose type is `kind`.

    A string for an integer tag, or the reverse, is an error, as it is a common slip. A value of the
    right type that no row could have, such as an integer out of range, is dropped.
    """
    argument = f"where[{name!r}]"
    _refuse_mapping(given, argument, "a value, or a list of values")
    if identifiers.is_array_like(given):
        items = on_host(given).reshape(-1).tolist()
    else:
        items = list(given) if identifiers.is_many(given) else [given]

    def is_out_of_range(item: Any) -> bool:
        has_type = (
            isinstance(item, str) if kind == identifiers.TEXT else identifiers.is_integer(item)
        )
        return has_type and not identifiers.is_possible(item, kind)

    try:
        return identifiers.as_ids(items, kind, argument, in_order=True, subject=_subject(name))
    except ValueError:  # Try again without values that no row can have. Other errors recur.
        items = [item for item in items if not is_out_of_range(item)]
    return identifiers.as_ids(items, kind, argument, in_order=True, subject=_subject(name))


def _refuse_mapping(given: Any, argument: str, wanted: str) -> None:
    """Refuse a dict, such as {"$ne": "acme"}, whose keys would be taken for the values."""
    if isinstance(given, Mapping):
        raise TypeError(f"{argument} is a {type(given).__name__}. Pass {wanted}.")


def _subject(name: str) -> str:
    """Give the phrase by which an error message refers to a tag's values."""
    return f"the values of the tag {name!r}"


def _listed(types: TagTypes) -> str:
    """List the tags' names, in quotes and with commas, for an error message."""
    return ", ".join(map(repr, types))
