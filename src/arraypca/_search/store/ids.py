"""Read the ids of an index's rows, or the values of a tag: all integers, or all strings."""

import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from numbers import Integral
from typing import Any

import numpy as np

from ..._backend.inputs import is_array, on_host
from ..._backend.space import HostArray
from .lookup import Ids, first_positions
from .texts import Texts

TEXT = "text"
"""The name of the type of strings. The other two types of id are "int64" and "uint64"."""

_IDS = "the ids of this index"
"""What an error message calls the values that the given ones must be like, by default."""
_OBJECTS_AT_ONCE = 4096  # reading so many holds the GIL for about 0.2 ms


def type_name(ids: Ids) -> str:
    """Name the type of these ids: `TEXT` for strings, and otherwise the name of their dtype."""
    return TEXT if isinstance(ids, Texts) else ids.dtype.name


def empty(kind: str | None) -> Ids:
    """Make an empty sequence of ids, of the type named `kind`, or int64 if that is None."""
    return Texts.from_bytes(b"") if kind == TEXT else np.empty(0, kind or "int64")


def joined(parts: Sequence[Any]) -> Ids:
    """Concatenate sequences of ids that are all integers, or all strings."""
    return Texts.joined(parts) if isinstance(parts[0], Texts) else np.concatenate(parts)


def as_ids(
    given: Any,
    kind: str | None,
    argument: str = "ids",
    in_order: bool = False,
    subject: str = _IDS,
) -> Ids:
    """Check a caller's id or ids, and give them as a flat integer array or as `Texts`.

    `kind` names the type that they must have, or is None to infer it. With `in_order`, the ids are
    to be paired with rows, so a set or an array of two axes is refused. Otherwise they may have any
    shape. An error message calls what was given `argument`, and what it must be like `subject`.
    """
    if in_order and isinstance(given, set | frozenset):
        raise ValueError(f"{argument} is a set, which has no order. Pass a list, one for each row.")
    ids = given if isinstance(given, Texts) else _read(given, argument, in_order, subject)
    if not len(ids):
        return empty(kind)
    if kind and isinstance(ids, Texts) != (kind == TEXT):
        held = "strings" if kind == TEXT else "integers"
        first = ids[np.arange(1)]
        raise ValueError(
            f"{argument} holds {shown(first)}, but {subject} are {held}. Convert them."
        )
    if isinstance(ids, Texts):
        return ids
    low = int(ids.min())
    high = int(ids.max())
    kind = kind or ("uint64" if ids.dtype == np.uint64 or high >= 2**63 else "int64")
    if not (is_possible(low, kind) and is_possible(high, kind)):
        raise ValueError(
            f"{argument} runs from {low} to {high}, but {subject} are {kind}. Use strings for "
            "larger ones."
        )
    return ids.astype(kind, copy=False)


def is_possible(value: Any, kind: str) -> bool:
    """Tell whether a single value could be an id of the type named `kind`."""
    if kind == TEXT:
        return isinstance(value, str) and not any(map(_is_forbidden, value))
    return is_integer(value) and np.iinfo(kind).min <= int(value) <= np.iinfo(kind).max


def is_integer(value: Any) -> bool:
    """Tell whether a value is an integer of Python or NumPy, and not a bool or a duration."""
    return isinstance(value, Integral) and not isinstance(value, bool | np.timedelta64)


def is_array_like(given: Any) -> bool:
    """Tell whether `given` is an array of any library, a table or a column."""
    if type(given) in (list, set, range, int, str):  # the usual cases, which need no slower look
        return False
    return is_array(given) or hasattr(given, "__array__")


def is_column(given: Any) -> bool:
    """Tell whether `given` is a column of a table of pandas, polars, Arrow or the like."""
    if not is_array_like(given) or is_array(given) or not hasattr(given, "__len__"):
        return False
    return len(getattr(given, "shape", [len(given)])) == 1


def rows_of_column(column: Any, start: int, stop: int) -> HostArray:
    """Convert the entries of a table's column from position `start` to `stop` to a NumPy array."""
    return on_host(getattr(column, "iloc", column)[start:stop])


def is_many(given: Any) -> bool:
    """Tell whether `given` is a collection, and not a single value such as a string."""
    if is_array_like(given):
        return getattr(given, "ndim", None) != 0
    return isinstance(given, Iterable) and not isinstance(given, str | bytes)


def shown(ids: Ids) -> str:
    """Write the first of these ids for a message, with how many more there are."""
    first = repr(ids[np.arange(1)].tolist()[0])
    return first if len(ids) == 1 else f"{first} and {len(ids) - 1:,} more"


def refuse_repeats(ids: Ids) -> None:
    """Raise a ValueError that names a repeated id, if there is one."""
    firsts = first_positions(ids)
    repeated = np.unique(firsts[firsts != np.arange(len(ids))])
    if len(repeated):
        raise ValueError(f"The ids repeat {shown(ids[repeated])}. Give each row an id of its own.")


def narrowed(ids: Ids) -> Ids:
    """Convert integer ids to uint32 if they all fit, to save memory. Give others unchanged."""
    if isinstance(ids, Texts) or not len(ids):
        return ids
    return ids.astype(np.uint32) if 0 <= ids.min() <= ids.max() < 2**32 else ids


def _read(given: Any, argument: str, in_order: bool, subject: str) -> Ids:
    """Copy the given values into `Texts` or an integer array, whichever the first one calls for.

    They are read in short pieces, so that other threads are not kept from the GIL.
    """
    parts = list[Ids]()
    for piece in _pieces(given, argument, in_order):
        if parts:
            # This hands the GIL to any thread that waits for it.
            time.sleep(0)
        is_text = isinstance(parts[0], Texts) if parts else isinstance(piece[0], str)
        read = _as_texts if is_text else _as_integers
        parts.append(read(piece, argument, subject))
    return joined(parts) if parts else empty(None)


def _pieces(given: Any, argument: str, in_order: bool) -> Iterator[HostArray | list[Any]]:
    """Yield the given values in pieces: arrays of integers, or short lists of Python's objects.

    NumPy is never asked to convert a list: it would turn a mixed one into text or into floats.
    """
    if is_column(given):
        for start in range(0, len(given), _OBJECTS_AT_ONCE):
            some = rows_of_column(given, start, start + _OBJECTS_AT_ONCE)
            yield from _pieces(some, argument, in_order)
    elif is_array_like(given):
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
                piece = [item for row in piece for item in (row if is_many(row) else [row])]
            if piece:
                yield piece


def _as_texts(piece: Any, argument: str, subject: str) -> Texts:
    """Convert a list of strings to `Texts`. Refuse other values, and any that cannot be stored."""
    try:
        texts = Texts.from_bytes("\0".join(piece).encode() + b"\0")
        if len(texts) == len(piece):
            return texts
    except TypeError:
        odd = [item for item in piece if not isinstance(item, str)]
        raise _mixed_error(odd, argument, subject) from None
    except UnicodeEncodeError:
        pass
    odd = next(item for item in piece if not is_possible(item, TEXT))
    raise ValueError(
        f"{argument} holds {odd!r:.60}, with a NUL character or half of a surrogate pair, which "
        "cannot be stored. Remove that character."
    )


def _as_integers(piece: HostArray | list[Any], argument: str, subject: str) -> HostArray:
    """Convert a list of integers to an array: int64 if they fit, and otherwise of objects.

    An array is given back as it is. A value that is not an integer is an error.
    """
    if not isinstance(piece, list):
        return piece
    if set(map(type, piece)) != {int}:
        if odd := [item for item in piece if not is_integer(item)]:
            raise _mixed_error(odd, argument, subject)
        piece = list(map(int, piece))
    try:
        return np.array(piece, np.int64)
    except OverflowError:
        return np.array(piece, object)


def _mixed_error(odd: list[Any], argument: str, subject: str) -> ValueError:
    """Make the error for ids of which those in `odd` are of the wrong type.

    It names a missing value if there is one, since that may have turned the others into floats.
    """
    # A value is missing if it is None, or if it is a NaN and so differs from itself.
    missing = (item for item in odd if item is None or (item == item) is False)
    return ValueError(
        f"{argument} holds {next(missing, odd[0])!r:.60}, but {subject} must be all integers or "
        "all strings, with none missing. Convert them, or fill them in."
    )


def _is_forbidden(character: str) -> bool:
    """Tell whether a character cannot be stored: NUL ends a string, and UTF-8 has no surrogates."""
    return character == "\0" or "\ud800" <= character <= "\udfff"
