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
"""A map from each tag's name to the id type of its values: "int64", "uint64" or "text"."""


@dataclass(frozen=True, eq=False)
class Tag:
    """One tag's value for each of some rows, stored as distinct values and a number for each row.

    Each value is kept once. A value that no row has any more stays until the tag is next `joined`.
    """

    values: Ids
    """The distinct values, which are integers or strings under the same rules as ids."""
    numbers: HostArray
    """For each row, 1 plus its value's position, or `NO_VALUE`, in the smallest unsigned type."""
    _memo: Memo[str, Lookup] = field(default_factory=Memo, init=False, repr=False)

    @classmethod
    def of(cls, values: Ids, numbers: HostArray) -> "Tag":
        """Make a tag from values that may repeat or go unused, keeping each used value once.

        Row i has the value `values[numbers[i] - 1]`, or none if its number is 0 (`NO_VALUE`).
        """
        is_used = np.zeros(len(values) + 1, bool)
        is_used[numbers] = True
        used = np.flatnonzero(is_used[1:])
        distinct, renumbered = np.unique(first_positions(values[used]), return_inverse=True)
        new_numbers = np.full(len(values) + 1, NO_VALUE, np.min_scalar_type(len(distinct)))
        new_numbers[used + 1] = renumbered + 1
        return cls(values[used[distinct]], new_numbers[numbers])

    @classmethod
    def joined(cls, tags: Sequence["Tag"]) -> "Tag":
        """Concatenate the rows of these tags into one tag, which keeps each used value once."""
        numbers = []
        n_values = 0
        for tag in tags:
            shifted = tag.numbers.astype(np.uint32) + n_values
            numbers.append(np.where(tag.numbers == NO_VALUE, NO_VALUE, shifted))
            n_values += len(tag.values)
        return cls.of(identifiers.joined([tag.values for tag in tags]), np.concatenate(numbers))

    def __getitem__(self, rows: HostArray) -> "Tag":
        """Give the tag of the rows at these positions. Unused values stay until it is `joined`."""
        return Tag(self.values, self.numbers[rows])

    def has_any_of(self, wanted: Ids) -> HostArray:
        """Give a boolean for each row: whether its value is one of the `wanted` values.

        A row without a value gives False. A wanted value that no row has is ignored.
        """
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


def without_values(id_type: str, n_rows: int) -> Tag:
    """Make a tag for `n_rows` rows that have no value. `id_type` is "int64", "uint64" or "text"."""
    return Tag(identifiers.empty(id_type), np.full(n_rows, NO_VALUE, np.uint8))


def read_tags(given: Any, types: TagTypes, n_rows: int) -> dict[str, Tag]:
    """Check the `tags` argument of `Index.add` for `n_rows` rows, and give a `Tag` for each name.

    `given` is None, or a dict or a table that has under each name a value for each row, one value
    for all, or a `Tag`. `types` maps the tags that the index already has to "int64", "uint64" or
    "text". Lacking one of those is a ValueError, and new names are allowed. No rows give an empty
    dict.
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
    """Check the `where` argument of a search, and give the wanted values under each tag's name.

    `given` must be a dict from tags' names to a value or a list of values. `types` maps the index's
    tags to "int64", "uint64" or "text". An unknown name, or a value of the wrong type, is a
    ValueError. A value that no row could have, such as an integer out of range, is dropped.
    """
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
    """List the names in `given`, the `tags` of `Index.add`: a dict's keys or a table's columns.

    Anything else is a TypeError. A name that is not a string which can be stored is a ValueError.
    """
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


def _read_tag(name: str, given: Any, id_type: str | None, n_rows: int) -> Tag:
    """Make the `Tag` called `name` for `n_rows` new rows, after checking its `given` values.

    `given` is a value for each row, one value for them all, or a `Tag` whose type is to be checked
    again. `id_type` is the type that the values must have: "int64", "uint64", "text", or None if
    the index does not have the tag yet. A wrong type or count is a ValueError, and a dict a
    TypeError.
    """
    argument = f"tags[{name!r}]"
    # A `Tag` was read before. It is checked again because the index has changed since.
    if isinstance(given, Tag):
        values = identifiers.as_ids(given.values, id_type, argument, subject=_subject(name))
        return Tag(values, given.numbers)
    _refuse_mapping(given, argument, "a value for each row, in their order")
    values = identifiers.as_ids(given, id_type, argument, in_order=True, subject=_subject(name))
    if not identifiers.is_many(given):
        return Tag(values, np.ones(n_rows, np.uint8))
    if len(values) != n_rows:
        raise ValueError(
            f"{argument} has {len(values):,} values for {n_rows:,} rows. Pass one for each."
        )
    return Tag.of(values, np.arange(1, n_rows + 1))


def _read_wanted(name: str, given: Any, id_type: str) -> Ids:
    """Check `given`, the value or values of `where[name]`, and give them as a flat sequence.

    `id_type` is the type of that tag's values: "int64", "uint64" or "text". A value of another type
    is a ValueError, as it is a common slip, and a dict is a TypeError. A value of the right type
    that no row could have, such as an integer out of range, is dropped.
    """
    argument = f"where[{name!r}]"
    _refuse_mapping(given, argument, "a value, or a list of values")
    if identifiers.is_array_like(given):
        items = on_host(given).reshape(-1).tolist()
    else:
        items = list(given) if identifiers.is_many(given) else [given]

    def no_row_can_have(item: Any) -> bool:
        has_type = (
            isinstance(item, str) if id_type == identifiers.TEXT else identifiers.is_integer(item)
        )
        return has_type and not identifiers.is_possible(item, id_type)

    # Order means nothing here: `in_order` is passed so that nested lists are refused.
    try:
        return identifiers.as_ids(items, id_type, argument, in_order=True, subject=_subject(name))
    except ValueError:  # Try again without values that no row can have. Other errors recur.
        items = [item for item in items if not no_row_can_have(item)]
    return identifiers.as_ids(items, id_type, argument, in_order=True, subject=_subject(name))


def _refuse_mapping(given: Any, argument: str, instead: str) -> None:
    """Raise a TypeError if `given` is a dict, such as {"$ne": "acme"}, whose keys are no values.

    The message calls it `argument`, and ends in "Pass {instead}."
    """
    if isinstance(given, Mapping):
        raise TypeError(f"{argument} is a {type(given).__name__}. Pass {instead}.")


def _subject(name: str) -> str:
    """Give the phrase by which an error message refers to a tag's values."""
    return f"the values of the tag {name!r}"


def _listed(types: TagTypes) -> str:
    """List the tags' names, in quotes and with commas, for an error message."""
    return ", ".join(map(repr, types))
