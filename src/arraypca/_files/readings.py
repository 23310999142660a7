"""Which matrix a file means: one rule for every format.

A format describes each tensor, dataset or column as an `Entry`. A reading is any way to take the
data from those, whether or not arraypca can read it. With one reading, that is the matrix. With
several the file is refused, and the error gives the key of each.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from .._backend.space import HostArray
from . import column_names

Key: TypeAlias = str | Sequence[str] | None

_MOST_LISTED = 20


@dataclass(frozen=True)
class Entry:
    """One named part of a file."""

    name: str
    role: Literal["vectors", "column", "other", "label"]
    """What it may be. Vectors are always a reading, and a column is one of a table's numbers. An
    other, such as a blob or a flat array, is a reading unless larger vectors stand beside it. A
    label, such as text or a date, is never the data."""
    size: int = 1
    """How many numbers it holds: in each row of a table, or else in all."""
    integers: bool = False
    problem: str | None = None
    """Why it cannot be read, as the end of a sentence that starts with its name."""
    sample: HostArray | None = field(default=None, compare=False)
    """The first values of a column that might be an id."""


class Choice(NamedTuple):
    """What is read from a file: one entry, or a list of plain columns."""

    key: str | list[str]
    names: list[str]
    """The name of every entry in the file."""

    @property
    def chosen(self) -> list[str]:
        return [self.key] if isinstance(self.key, str) else self.key

    @property
    def left_out(self) -> list[str]:
        chosen = set(self.chosen)
        return [name for name in self.names if name not in chosen]


def choose(
    names: list[str],
    describe: Callable[[list[str]], list[Entry]],
    key: Key,
    precedent: Choice | None,
) -> Choice:
    """The entries that `key` names, or else the only reading.

    `precedent` is the choice for another shard. It holds for a file with the same entries, so that
    a shard of a few rows is not judged on so little.
    """
    if key is None and precedent is not None and set(names) == set(precedent.names):
        key = precedent.key
    entries = _only_reading(describe(names)) if key is None else describe(_named(key, names))
    for entry in entries:
        if entry.problem:
            raise ValueError(f"{entry.name!r} {entry.problem}")
        if entry.role != "column" and len(entries) > 1:
            raise ValueError(f"{entry.name!r} holds vectors, so it must be the key on its own")
    is_table = entries[0].role == "column"
    return Choice([entry.name for entry in entries] if is_table else entries[0].name, names)


def listed(names: Sequence[str], most: int = _MOST_LISTED) -> str:
    """Names for a message, quoted, with each run of like columns as one range."""
    names = column_names.with_ranges(names)
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return (", ".join(map(repr, names[:most])) or "nothing") + more


def _named(key: str | Sequence[str], names: list[str]) -> list[str]:
    known, found = set(names), list[str]()
    for part in [key] if isinstance(key, str) else key:
        members = [part] if part in known else column_names.in_range(part, names)
        if not members:
            raise ValueError(f"it has no {part!r}. Its keys are {listed(names)}")
        found += members
    if not found:
        raise ValueError(f"the key is empty. Its keys are {listed(names)}")
    return found


def _only_reading(entries: list[Entry]) -> list[Entry]:
    readings = _readings(entries)
    if not readings:
        raise ValueError(f"it holds no matrix of numbers, only {listed([e.name for e in entries])}")
    if len(readings) > 1:
        raise _ambiguous(readings)
    return readings[0]


def _readings(entries: list[Entry]) -> list[list[Entry]]:
    """Each reading, as its entries: one on its own, or the plain columns of a table."""
    matrices = [entry for entry in entries if entry.role == "vectors"]
    vectors = [e for e in matrices if not (e.integers and column_names.lists_ids(e.name))]
    columns = [entry for entry in entries if entry.role == "column"]
    runs = column_names.runs([column.name for column in columns])
    largest = max([*(entry.size for entry in vectors), *map(len, runs)], default=0)
    others = [entry for entry in entries if entry.role == "other" and entry.size >= largest]
    readings = [[entry] for entry in vectors + others] + _tables(columns, runs, vectors)
    return readings or [[entry] for entry in matrices]  # lists of ids, if there is nothing else


def _tables(columns: list[Entry], runs: list[list[str]], vectors: list[Entry]) -> list[list[Entry]]:
    """The ways to take plain columns as the data."""
    verdicts = {column.name: column_names.is_id(column.name, column.sample) for column in columns}
    measured = [column for column in columns if not verdicts[column.name]]
    if not runs and any(_only_label(measured, entry) for entry in vectors):
        return []
    certain = [column for column in measured if verdicts[column.name] is not None]
    by_name = {column.name: column for column in columns}
    options = [*([by_name[name] for name in run] for run in runs), certain, measured]
    return [list(option) for option in dict.fromkeys(map(tuple, options)) if option]


def _only_label(columns: list[Entry], vectors: Entry) -> bool:
    """Whether plain columns are too few to be the data, beside these vectors."""
    if vectors.integers and sum(not column.integers for column in columns) > 1:
        return False  # lists of integers may be tags
    return len(columns) < max(vectors.size, 2)


def _ambiguous(readings: list[list[Entry]]) -> ValueError:
    whole = [first for first, *_ in readings if first.role != "column"]
    tables = [reading for reading in readings if reading[0].role == "column"]
    shown = whole[:_MOST_LISTED]
    kinds = [", ".join(map(_described, shown))] * bool(whole) + list(map(_described_table, tables))
    keys = [
        f"key={entry.name!r}" + (f" (which {entry.problem})" if entry.problem else "")
        for entry in shown
    ]
    keys += [f"key=[{listed([column.name for column in table], 100)}]" for table in tables]
    more = f" It has {len(whole) - len(shown):,} more." if len(whole) > len(shown) else ""
    return ValueError(
        f"it holds several things that could be the matrix: {', and '.join(kinds)}.{more} Choose "
        f"with {' or '.join(keys)}"
    )


def _described(entry: Entry) -> str:
    return f"lists of integers in {entry.name!r}" if entry.integers else repr(entry.name)


def _described_table(columns: list[Entry]) -> str:
    kind = "numbers" if any(column.integers for column in columns) else "floats"
    return f"{len(columns):,} column{'s' * (len(columns) > 1)} of {kind}"
