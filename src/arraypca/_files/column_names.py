"""What the names of a table's columns say: which are ids, and which form a run such as e0..e767."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from .._backend.space import HostArray

_PREFIX = r"(.*[_ ./-])?"
_ID = re.compile(
    rf"(?i:{_PREFIX}(id|[gu]uid)|(row|doc|user|item|p|q)id)"
    r"|.*[a-z](Id|ID)|__index_level_\d+__|Unnamed: \d+|"
)
_POSITION = re.compile(rf"(?i:{_PREFIX}(ids|idx|index))|.*[a-z](Id|ID)s")  # or else a measure
_DIGEST = re.compile(rf"(?i:{_PREFIX}(hash|md5|sha\d*|digest|checksum))")
_NUMBERED = re.compile(r"(.*?)([0-9]{1,9}(?:\.[0-9]+)?)([^0-9]*)", re.DOTALL)

_FEWEST_TO_TELL = 10  # rows, before counting up is more than chance
_SHORTEST_RUN, _SHORTEST_RUN_WITH_GAPS = 4, 16


def may_be_id(name: str) -> bool:
    """Whether this is named like an id. Only its values can settle that."""
    return bool(_ID.fullmatch(name) or _POSITION.fullmatch(name))


def lists_ids(name: str) -> bool:
    """Whether a matrix of integers with this name holds ids, as `token_ids` does."""
    return may_be_id(name) and not name.lower().endswith("index")


def is_digest(name: str) -> bool:
    """Whether bytes or text with this name identify a row, though they look like any others."""
    return may_be_id(name) or bool(_DIGEST.fullmatch(name))


def is_id(name: str, sample: HostArray | None) -> bool | None:
    """Whether a numeric column with these first values is an id. None if it may be either."""
    if sample is None or (sample.dtype.kind == "f" and (sample != np.rint(sample)).any()):
        return False
    if _ID.fullmatch(name):
        return True
    values = np.unique(sample)
    distinct = len(values) == len(sample)
    counts = distinct and bool((np.diff(values) == 1).all())
    telling = len(values) >= _FEWEST_TO_TELL
    if not _POSITION.fullmatch(name):
        return None if counts and telling and values[0] in (0, 1) else False
    if name.lower() in ("index", "idx", "ids"):
        return distinct or None
    if counts and (telling or bool((sample == np.arange(len(sample))).all())):  # row_index
        return True
    return None if distinct else False  # uv_index repeats its values


def runs(names: Sequence[str]) -> list[list[str]]:
    """Each family of names that differ only in a number, if it is long enough to be a vector."""
    return [
        list(family)
        for family in _families(names).values()
        if len(family) >= _SHORTEST_RUN_WITH_GAPS
        or _SHORTEST_RUN <= len(family) == max(family.values()) - min(family.values()) + 1
    ]


def in_range(key: str, names: Sequence[str]) -> list[str]:
    """The names that a key such as "e0..e767" or "age..weight" covers, if it is one."""
    first, _, last = str(key).partition("..")
    for family in _families(names).values():
        if first in family and last in family:
            return [name for name in family if family[first] <= family[name] <= family[last]]
    names = list(names)
    return names[names.index(first) : names.index(last) + 1] if {first, last} <= {*names} else []


def with_ranges(names: Sequence[str]) -> list[str]:
    """`names`, with one range in the place of each run."""
    ranges = dict[str, str]()
    for run in runs(names):
        numbered = sorted(run, key=lambda name: _split(name)[1])
        ranges |= dict.fromkeys(run, f"{numbered[0]}..{numbered[-1]}")
    return list(dict.fromkeys(ranges.get(name, name) for name in names))


def _families(names: Sequence[str]) -> dict[tuple[str, str] | None, dict[str, float]]:
    """The number in each name that has one, grouped by the text around that number."""
    families = defaultdict[tuple[str, str] | None, dict[str, float]](dict)
    for name in names:
        around, number = _split(name)
        families[around][name] = number
    families.pop(None, None)
    return families


def _split(name: str) -> tuple[tuple[str, str] | None, float]:
    found = _NUMBERED.fullmatch(name)
    return ((found[1], found[3]), float(found[2])) if found else (None, 0)
