"""The ids of an index's rows: all integers, or all strings."""

from bisect import bisect_left
from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np

from .._backend.inputs import is_array, on_host
from .._backend.space import HostArray

TEXT = np.dtypes.StringDType()
TYPES: dict[str, Any] = {"int64": np.dtype("int64"), "uint64": np.dtype("uint64"), "text": TEXT}
"""The types of id, by name. An index keeps that of its first ids."""

_STEPS_A_BISECTION = 64  # as many ids as can be put in order in the time of one search by Python


def type_name(ids: HostArray) -> str:
    return "text" if ids.dtype.kind == "T" else ids.dtype.name


def as_ids(
    given: Any, kind: str | None, argument: str = "ids", in_order: bool = False
) -> HostArray:
    """One id or many as a new array, of the type named `kind` if there is one.

    Those that are to be paired with rows must be `in_order`. Others may have any shape.
    """
    if in_order and isinstance(given, set | frozenset):
        raise ValueError(f"{argument} is a set, which has no order. Pass a list, one for each row.")
    values = _as_array(given)
    if values.dtype.kind in "mM":
        raise ValueError(f"{argument} holds dates or times. Convert them to integers or strings.")
    if values.ndim > 1 and in_order:
        raise ValueError(f"{argument} has shape {values.shape}. Pass one id for each row.")
    values = values.reshape(-1)
    if not values.size:
        return np.empty(0, TYPES[kind or "int64"])
    ids = values if values.dtype.kind in "iu" else _from_objects(values.tolist(), argument)
    if (is_text := ids.dtype.kind == "T") != (kind == "text") and kind:
        held = "integers" if is_text else "strings"
        raise ValueError(
            f"{argument} holds {shown(ids[:1])}, but the ids of this index are {held}. "
            "Convert them."
        )
    if is_text:
        return ids
    low, high = int(ids.min()), int(ids.max())
    kind = kind or ("uint64" if ids.dtype == np.uint64 or high >= 2**63 else "int64")
    if not np.iinfo(kind).min <= low <= high <= np.iinfo(kind).max:
        raise ValueError(
            f"{argument} runs from {low} to {high}, but the ids of this index are {kind}. Use "
            "strings for larger ones."
        )
    return ids.astype(kind)


def _as_array(given: Any) -> HostArray:
    """Without NumPy's guesses, which would turn a mixed list into text or into floats."""
    if np.ma.is_masked(given):
        return np.array(given.tolist(), object)
    if is_array_like(given):
        return on_host(given)
    return np.array(list(given) if is_many(given) else [given], object)


def is_array_like(given: Any) -> bool:
    """Whether this is an array of any library, a table or a column."""
    if type(given) in (list, set, range, int, str):  # the usual cases, which need no slower look
        return False
    return is_array(given) or hasattr(given, "__array__")


def is_many(given: Any) -> bool:
    """Whether this is a collection, and not a single value such as a string."""
    if is_array_like(given):
        return getattr(given, "ndim", None) != 0
    return isinstance(given, Iterable) and not isinstance(given, str | bytes)


def _from_objects(items: list[Any], argument: str) -> HostArray:
    kinds = set(map(type, items))
    if all(issubclass(kind, str) for kind in kinds):
        if "\0" in "".join(items):
            raise ValueError(f"{argument} holds a NUL character, which no id may. Remove it.")
        return np.array(items, TEXT)
    if all(issubclass(kind, Integral) for kind in kinds) and bool not in kinds:
        return np.array(list(map(int, items)), object)
    first = str if isinstance(items[0], str) else Integral
    odd = (item for item in items if not isinstance(item, first) or isinstance(item, bool))
    missing = (item for item in items if item is None or (item == item) is False)  # or is NaN
    raise ValueError(
        f"{argument} holds {next(missing, next(odd))!r}, but ids must be all integers or all "
        "strings, with none missing."
    )


def shown(ids: HostArray) -> str:
    """The first of these ids for a message, with how many more there are."""
    return repr(ids[:1].tolist()[0]) + (f" and {len(ids) - 1:,} more" if len(ids) > 1 else "")


def refuse_repeats(ids: HostArray) -> None:
    if ids.dtype.kind == "T" and len(set(ids.tolist())) == len(ids):  # quicker than sorting them
        return
    ordered = np.sort(ids)
    if len(repeated := np.unique(ordered[1:][ordered[1:] == ordered[:-1]])):
        raise ValueError(f"The ids repeat {shown(repeated)}. Give each row an id of its own.")


def narrowed(ids: HostArray) -> HostArray:
    """In four bytes each, if they are integers that fit."""
    fit = ids.dtype.kind in "iu" and len(ids) and 0 <= ids.min() <= ids.max() < 2**32
    return ids.astype(np.uint32) if fit else ids


def order_of(ids: HostArray) -> HostArray:
    """The positions that put these distinct ids in order, for `find`."""
    return np.argsort(ids).astype(np.uint32)


def find(wanted: HostArray, ids: HostArray, order: HostArray) -> HostArray:
    """The position of each wanted id among `ids`, of which there are some, or -1."""
    if len(wanted) * _STEPS_A_BISECTION < len(ids) or len(wanted) == 1:
        ranks = [bisect_left(order, one, key=ids.item) for one in wanted.tolist()]
    else:  # NumPy copies its own strings for each search, but not Python's
        kind = object if ids.dtype.kind == "T" else wanted.dtype
        ranks = ids[order].astype(kind).searchsorted(wanted.astype(kind))  # type: ignore[assignment]
    positions = order[np.minimum(np.asarray(ranks, np.int64), len(ids) - 1)].astype(np.int64)
    return np.where(ids[positions] == wanted, positions, -1)
