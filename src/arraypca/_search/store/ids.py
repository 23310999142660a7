"""Read the ids of an index's rows: all integers, or all strings.

A tag's values follow the same rules, so "ids" in this module stands for those too. An *id type* is
one of the strings "int64", "uint64" and "text".

Two arguments serve only to word errors. `argument` is the caller's name for what was given, such as
"allowed". `subject` is a phrase for the values that it must be like, such as "the ids of this
index".
"""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from numbers import Integral
from typing import Any

import numpy as np

from ..._backend.inputs import is_array, on_host
from ..._backend.space import HostArray
from .lookup import Ids, first_positions
from .texts import Texts

TEXT = "text"
"""The id type of strings. The other two id types are "int64" and "uint64"."""

_IDS = "the ids of this index"
"""What an error message calls the values that the given ones must be like, by default."""
_OBJECTS_AT_ONCE = 4096  # reading so many holds the GIL for about 0.2 ms


def id_type_of(ids: Ids) -> str:
    """Name the type of these ids: "text" for strings, or else their dtype, such as "int64"."""
    return TEXT if isinstance(ids, Texts) else ids.dtype.name


def empty(id_type: str | None) -> Ids:
    """Make an empty sequence of ids of `id_type`: "text", "uint64", or "int64" (also for None)."""
    return Texts.from_bytes(b"") if id_type == TEXT else np.empty(0, id_type or "int64")


def joined(sequences: Sequence[Any]) -> Ids:
    """Concatenate sequences of ids that are all integers, or all strings."""
    return Texts.joined(sequences) if isinstance(sequences[0], Texts) else np.concatenate(sequences)


def as_ids(
    given: Any,
    id_type: str | None,
    argument: str = "ids",
    in_order: bool = False,
    subject: str = _IDS,
) -> Ids:
    """Check a caller's id or ids, and give them as a flat integer array or as `Texts` (strings).

    `id_type` is the type that they must have: "int64", "uint64", "text", or None to infer it.
    Values of another type, or out of its range, raise a ValueError, and a dict a TypeError. Ids may
    repeat. With `in_order`, they must be one flat sequence, so a set, nested lists or an array of
    two axes is refused. Otherwise they are flattened.

    `argument` and `subject` only word errors, as in "{argument} holds 3, but {subject} are
    strings". A tag's values are read by this function too.
    """
    # Its keys would be taken for the ids, though {0: 17} may mean 17, and {7: False} not 7.
    if isinstance(given, Mapping):
        raise TypeError(
            f"{argument} is a {type(given).__name__}. Pass a list of its keys or of its values, "
            "whichever are the ids."
        )
    if in_order and isinstance(given, set | frozenset):
        raise ValueError(f"{argument} is a set, which has no order. Pass a list, one for each row.")
    ids = given if isinstance(given, Texts) else _read(given, argument, in_order, subject)
    if not len(ids):
        return empty(id_type)
    if id_type and isinstance(ids, Texts) != (id_type == TEXT):
        held = "strings" if id_type == TEXT else "integers"
        first = ids[np.arange(1)]
        raise ValueError(
            f"{argument} holds {shown(first)}, but {subject} are {held}. Convert them."
        )
    if isinstance(ids, Texts):
        return ids
    low = int(ids.min())
    high = int(ids.max())
    id_type = id_type or ("uint64" if ids.dtype == np.uint64 or high >= 2**63 else "int64")
    if not (is_possible(low, id_type) and is_possible(high, id_type)):
        raise ValueError(
            f"{argument} runs from {low} to {high}, but {subject} are {id_type}. Use strings for "
            "larger ones."
        )
    return ids.astype(id_type, copy=False)


def is_possible(value: Any, id_type: str) -> bool:
    """Tell whether a single value could be an id of `id_type`: "int64", "uint64" or "text".

    An integer must be in that type's range, and not a bool. A string must have no NUL character and
    no half of a surrogate pair.
    """
    if id_type == TEXT:
        return isinstance(value, str) and not any(map(_is_forbidden, value))
    return is_integer(value) and np.iinfo(id_type).min <= int(value) <= np.iinfo(id_type).max


def is_integer(value: Any) -> bool:
    """Tell whether a value is an integer of Python or NumPy, and not a bool or a duration."""
    return isinstance(value, Integral) and not isinstance(value, bool | np.timedelta64)


def is_array_like(given: Any) -> bool:
    """Tell whether `given` is an array of any library, or has `__array__` as a table does."""
    if type(given) in (list, set, range, int, str):  # the usual cases, which need no slower look
        return False
    return is_array(given) or hasattr(given, "__array__")


def is_column(given: Any) -> bool:
    """Tell whether `given` is one column of pandas, polars, Arrow or the like, and not an array."""
    if not is_array_like(given) or is_array(given) or not hasattr(given, "__len__"):
        return False
    return len(getattr(given, "shape", [len(given)])) == 1


def rows_of_column(column: Any, start: int, stop: int) -> HostArray:
    """Convert `column[start:stop]` of a table's column to NumPy, by position and not by label."""
    return on_host(getattr(column, "iloc", column)[start:stop])


def is_many(given: Any) -> bool:
    """Tell whether `given` is a collection or an iterator, and not a single value.

    A string, bytes and an array of no axes are single values.
    """
    if is_array_like(given):
        return getattr(given, "ndim", None) != 0
    return isinstance(given, Iterable) and not isinstance(given, str | bytes)


def shown(ids: Ids) -> str:
    """Write one or more ids for a message: the first and a count, as in "'a' and 2 more"."""
    first = repr(ids[np.arange(1)].tolist()[0])
    return first if len(ids) == 1 else f"{first} and {len(ids) - 1:,} more"


def refuse_repeats(ids: Ids, remedy: str = "Give each row an id of its own") -> None:
    """Raise a ValueError if an id repeats. Its message names one, and ends in `remedy`."""
    firsts = first_positions(ids)
    repeated = np.unique(firsts[firsts != np.arange(len(ids))])
    if len(repeated):
        raise ValueError(f"The ids repeat {shown(ids[repeated])}. {remedy}.")


def narrowed(ids: Ids) -> Ids:
    """Convert integer ids to uint32 if they all fit, to save memory. Give others unchanged."""
    if isinstance(ids, Texts) or not len(ids):
        return ids
    return ids.astype(np.uint32) if 0 <= ids.min() <= ids.max() < 2**32 else ids


def _read(given: Any, argument: str, in_order: bool, subject: str) -> Ids:
    """Copy a caller's id or ids into `Texts` if the first is a string, or else an integer array.

    A value unlike the first raises a ValueError, in which `argument` names what was given, and
    `subject` the values that it must be like. With `in_order`, nested lists and arrays of two axes
    are refused, and otherwise they are flattened. Integers in a list that do not fit int64 give an
    array of objects. No values give an empty int64 array.

    The values are read in short pieces, so that other threads are not kept from the GIL.
    """
    converted = list[Ids]()
    for piece in _pieces(given, argument, in_order):
        if converted:
            # This hands the GIL to any thread that waits for it.
            time.sleep(0)
        is_text = isinstance(converted[0], Texts) if converted else isinstance(piece[0], str)
        read = _as_texts if is_text else _as_integers
        converted.append(read(piece, argument, subject))
    return joined(converted) if converted else empty(None)


def _pieces(given: Any, argument: str, in_order: bool) -> Iterator[HostArray | list[Any]]:
    """Yield a caller's id or ids in order, in pieces: flat integer arrays, or short lists.

    No piece is empty. The lists hold Python's objects, whose types are not checked here. NumPy is
    never asked to convert a list: it would turn a mixed one into text or into floats.

    Without `in_order`, a list of lists or an array of several axes is flattened. With it, such an
    array raises a ValueError, as an array of dates always does. Errors call the input `argument`.
    """
    if is_column(given):
        for start in range(0, len(given), _OBJECTS_AT_ONCE):
            some = rows_of_column(given, start, start + _OBJECTS_AT_ONCE)
            yield from _pieces(some, argument, in_order)
    elif is_array_like(given):
        # Converting would drop a mask. Kept, it makes a masked value None, which is refused.
        values = given if np.ma.is_masked(given) else on_host(given)
        if values.dtype.kind in "mM":
            raise ValueError(
                f"{argument} holds dates or times. Convert them to integers or strings."
            )
        if values.ndim > 1 and in_order:
            raise ValueError(f"{argument} has shape {values.shape}. Pass one value for each row.")
        values = values.reshape(-1)
        if values.size and values.dtype.kind in "iu" and not np.ma.is_masked(values):
            yield values
        else:
            for start in range(0, values.size, _OBJECTS_AT_ONCE):
                yield values[start : start + _OBJECTS_AT_ONCE].tolist()
    else:
        items = iter(given if is_many(given) else [given])
        while piece := list(islice(items, _OBJECTS_AT_ONCE)):
            if not in_order and is_many(piece[0]):  # the rows of a search's result, as lists
                piece = [item for row in piece for item in _items_of(row)]
            if piece:
                yield piece


def _items_of(row: Any) -> Any:
    """Give the ids in one item of a nested list: its own items if it is a collection, or itself.

    A dict is given whole, and so will be refused. Its keys need not be the ids that were meant.
    """
    return row if is_many(row) and not isinstance(row, Mapping) else [row]


def _as_texts(piece: Any, argument: str, subject: str) -> Texts:
    """Convert a list of strings to `Texts`.

    Raise a ValueError for a value that is not a string, or that has a NUL or half a surrogate pair.
    In it, `argument` names what the caller gave, and `subject` the values that it must be like.
    """
    try:
        texts = Texts.from_bytes("\0".join(piece).encode() + b"\0")
        if len(texts) == len(piece):  # a NUL within a string would have split it in two
            return texts
    except TypeError:
        refused = [item for item in piece if not isinstance(item, str)]
        raise _mixed_error(refused, argument, subject) from None
    except UnicodeEncodeError:
        pass
    refused = next(item for item in piece if not is_possible(item, TEXT))
    raise ValueError(
        f"{argument} holds {refused!r:.60}, with a NUL character or half of a surrogate pair, "
        "which cannot be stored. Remove that character."
    )


def _as_integers(piece: HostArray | list[Any], argument: str, subject: str) -> HostArray:
    """Convert a list of integers to an array: int64 if they fit, and otherwise of objects.

    An array is given back as it is. A value that is not an integer raises a ValueError, in which
    `argument` names what the caller gave, and `subject` the values that it must be like.
    """
    if not isinstance(piece, list):
        return piece
    if set(map(type, piece)) != {int}:
        if refused := [item for item in piece if not is_integer(item)]:
            raise _mixed_error(refused, argument, subject)
        piece = list(map(int, piece))
    try:
        return np.array(piece, np.int64)
    except OverflowError:
        return np.array(piece, object)


def _mixed_error(refused: list[Any], argument: str, subject: str) -> ValueError:
    """Make the error that says that ids must be all integers or all strings, with none missing.

    It quotes one of the `refused` values: a None or NaN if there is one, since that may have turned
    the others into floats, and otherwise the first. `argument` names what the caller gave, and
    `subject` the values that it must be like, such as "the ids of this index".
    """
    # A value is missing if it is None, or if it is a NaN and so differs from itself.
    missing = (item for item in refused if item is None or (item == item) is False)
    return ValueError(
        f"{argument} holds {next(missing, refused[0])!r:.60}, but {subject} must be all integers "
        "or all strings, with none missing. Convert them, or fill them in."
    )


def _is_forbidden(character: str) -> bool:
    """Tell whether a character cannot be stored: NUL ends a string, and UTF-8 has no surrogates."""
    return character == "\0" or "\ud800" <= character <= "\udfff"
