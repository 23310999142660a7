"""Choose which matrix a file means, by one rule for every format.

A format describes each tensor, dataset or column as an `Entry`. A reading is any way to take the
data from those, whether or not arraypca can read it. With one reading, that is the matrix. With
several the file is refused, and the error gives the key of each.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from .._backend.space import HostArray
from . import column_names
from .ranges import Columns, with_ranges
from .refusal import Option, Refusal, either

Key: TypeAlias = str | Sequence[str] | None

IS_EMPTY = "is empty"
"""The problem of a column that has no cell at all."""

# A message lists at most this many names or options.
_MOST_LISTED = 20
# A run is a reading of its own if it is over this share of a table's numeric columns. Four columns
# of five are still an ordinary table.
_NEARLY_ALL = 0.8


@dataclass(frozen=True)
class Entry:
    """One named part of a file."""

    name: str
    role: Literal["vectors", "column", "other", "label"]
    """What the entry may be. "vectors" are always a reading, and a "column" is a table's plain
    numeric column. An "other", such as a blob or a flat array, is a reading unless larger vectors
    stand beside it. A "label", such as text or a date, is never the data."""
    size: int = 1
    """How many numbers the entry holds: in each row if it is in a table, or else in all."""
    integers: bool = False
    problem: str | None = None
    """Why the entry cannot be read, as the end of a sentence that starts with its name."""
    sample: HostArray | None = field(default=None, compare=False)
    """The first values of a column that might be an id."""


class Choice(NamedTuple):
    """What is read from a file: one entry, or a list of plain columns."""

    key: str | list[str]
    names: list[str]
    """The name of every entry in the file."""

    @property
    def chosen(self) -> list[str]:
        """The names of the entries that are read, always as a list."""
        return [self.key] if isinstance(self.key, str) else self.key

    @property
    def left_out(self) -> list[str]:
        """The names of the entries that are not read."""
        chosen = set(self.chosen)
        return [name for name in self.names if name not in chosen]

    def without(self, unwanted: str | None) -> "Choice":
        """Give the same choice with the entry `unwanted` dropped from the file's `names`."""
        return self._replace(names=[name for name in self.names if name != unwanted])


def choose(
    names: list[str],
    describe: Callable[[list[str]], list[Entry]],
    key: Key,
    exclude: Sequence[str],
    precedent: Choice | None,
) -> Choice:
    """Choose the entries that `key` names, or else the only reading, without those in `exclude`.

    `names` are the names of all the file's entries, and `describe` gives the `Entry` for each of
    some names. A file with no reading or several is refused.

    `precedent` is the choice for another shard. It holds for a file with the same entries, so that
    a shard of a few rows is not judged on so little.
    """
    if (repeated := first_repeat(parts_of(key))) is not None:
        raise ValueError(f"the key has {repeated!r} more than once. Name each column once")
    columns = Columns(names)
    if key is None and precedent is not None and set(names) == set(precedent.names):
        key = precedent.key
    # Only the first shard must have what is excluded.
    excluded = set(expanded(exclude, columns, must_exist=precedent is None))
    wanted = names if key is None else expanded(parts_of(key), columns)
    entries = describe([name for name in wanted if name not in excluded])
    if key is None:
        entries = _only_reading(entries, columns)
    elif not entries:
        raise ValueError(f"the key is empty. Its keys are {listed(names)}")
    _refuse_unreadable(entries, exclude)
    is_table = entries[0].role == "column"
    return Choice([entry.name for entry in entries] if is_table else entries[0].name, names)


def only_label(entries: list[Entry], row_numbers: str | None) -> str | None:
    """Find the column that names a table's rows, among some that are left out of its matrix.

    It is the one column of text or, if there is no text, the one column of numbers that may be ids.
    `row_numbers` names a column of row names that are whole numbers, if there is one. Beside text
    those leave doubt, as they may only count the rows.
    """
    others = [entry for entry in entries if entry.name != row_numbers and entry.problem != IS_EMPTY]
    labels = [entry.name for entry in others if entry.role == "label"]
    if not labels:
        verdicts = {entry.name: column_names.is_id(entry.name, entry.sample) for entry in others}
        labels = [name for name, verdict in verdicts.items() if verdict is not False]
    if row_numbers is not None:
        labels.append(row_numbers)
    if len(labels) > 1:
        raise Refusal(
            "several of its columns could name its rows. Choose with ",
            *either([Option("id_column", name) for name in labels[:_MOST_LISTED]]),
        )
    return labels[0] if labels else None


def first_repeat(names: Sequence[str]) -> str | None:
    """Find a name that is there more than once, if there is one."""
    if len(set(names)) == len(names):
        return None
    return next(name for name, count in Counter(names).items() if count > 1)


def parts_of(key: Key) -> list[str]:
    """List the names and the ranges in a key, or in `exclude`."""
    if key is None:
        return []
    return [key] if isinstance(key, str) else list(map(str, key))


def unreadable_columns(reason: str, names: Sequence[str], exclude: Sequence[str]) -> Refusal:
    """Make the error for a table's unreadable columns `names`, which offers to exclude them."""
    cure = "Correct that, or leave it out with "
    if len(names) > 1:
        cure = f"{len(names):,} columns cannot be read. Correct them, or leave them out with "
    return Refusal(f"{reason}. {cure}", Option("exclude", [*exclude, *names]))


def listed(names: Sequence[str], most: int = _MOST_LISTED) -> str:
    """Join up to `most` quoted names for a message, with each run of like columns as one range."""
    names = with_ranges(names)
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return (", ".join(map(repr, names[:most])) or "nothing") + more


def expanded(parts: Sequence[str], columns: Columns, must_exist: bool = True) -> list[str]:
    """List the names that the parts of a key stand for, with each range spelt out.

    A part that names nothing is an error if `must_exist`, and is otherwise ignored.
    """
    found = list[str]()
    for part in parts:
        members = columns.named_by(part)
        if must_exist and not members:
            raise ValueError(f"it has no {part!r}. Its keys are {listed(columns.names)}")
        found += members
    return found


def _refuse_unreadable(entries: list[Entry], exclude: Sequence[str]) -> None:
    """Refuse the chosen entries if any has a problem, or if vectors are not chosen alone."""
    unreadable = [entry for entry in entries if entry.problem]
    if unreadable:
        reason = f"{unreadable[0].name!r} {unreadable[0].problem}"
        if len(unreadable) == len(entries) or len(unreadable) > _MOST_LISTED:
            raise ValueError(reason)
        raise unreadable_columns(reason, [entry.name for entry in unreadable], exclude)
    for entry in entries:
        if entry.role != "column" and len(entries) > 1:
            raise ValueError(f"{entry.name!r} holds vectors, so it must be the key on its own")


def _only_reading(entries: list[Entry], columns: Columns) -> list[Entry]:
    """Give the entries of a file's one reading. Refuse a file that has none, or several."""
    annotation = column_names.annotation(columns.names)
    entries = [entry for entry in entries if entry.name not in annotation]
    readings = _readings(entries)
    if not readings:
        raise ValueError(f"it holds no matrix of numbers, only {listed([e.name for e in entries])}")
    if len(readings) > 1:
        raise _ambiguous(readings, columns)
    return readings[0]


def _readings(entries: list[Entry]) -> list[list[Entry]]:
    """List every reading as its entries: one entry on its own, or the plain columns of a table."""
    matrices = [entry for entry in entries if entry.role == "vectors"]
    vectors = [e for e in matrices if not (e.integers and column_names.lists_ids(e.name))]
    columns = [entry for entry in entries if entry.role == "column"]
    runs = Columns([column.name for column in columns]).runs
    largest = max([*(entry.size for entry in vectors), *map(len, runs)], default=0)
    others = [entry for entry in entries if entry.role == "other" and entry.size >= largest]
    readings = [[entry] for entry in vectors + others] + _tables(columns, runs, vectors)
    return readings or [[entry] for entry in matrices]  # lists of ids, if there is nothing else


def _tables(columns: list[Entry], runs: list[list[str]], vectors: list[Entry]) -> list[list[Entry]]:
    """List the ways to take a table's plain columns as the data, each as a list of entries.

    They are a run that is nearly all the columns, the columns that are surely no ids, and those
    together with the doubtful ones. There is no way if the columns only label the `vectors`.
    """
    verdicts = {column.name: column_names.is_id(column.name, column.sample) for column in columns}
    measured = [column for column in columns if not verdicts[column.name]]
    if not runs and any(_only_label(measured, entry) for entry in vectors):
        return []
    certain = [column for column in measured if verdicts[column.name] is not None]
    by_name = {column.name: column for column in columns}
    long_runs = [run for run in runs if len(run) > _NEARLY_ALL * len(measured)]
    options = [*([by_name[name] for name in run] for run in long_runs), certain, measured]
    return [list(option) for option in dict.fromkeys(map(tuple, options)) if option]


def _only_label(columns: list[Entry], vectors: Entry) -> bool:
    """Tell whether plain columns are too few to be the data, and so only label these vectors."""
    if vectors.integers and sum(not column.integers for column in columns) > 1:
        return False  # lists of integers may be tags
    return len(columns) < max(vectors.size, 2)


def _ambiguous(readings: list[list[Entry]], columns: Columns) -> Refusal:
    """Make the error for a file with several readings, which gives the key of each."""
    whole = [first for first, *_ in readings if first.role != "column"]
    tables = [reading for reading in readings if reading[0].role == "column"]
    shown = whole[:_MOST_LISTED]
    kinds = [*map(_described, shown), *map(_described_table, tables)]
    if len(whole) > len(shown):
        kinds.append(f"{len(whole) - len(shown):,} more")
    keys = [Option("key", entry.name) for entry in shown]
    keys += [Option("key", columns.key_for([entry.name for entry in table])) for table in tables]
    return Refusal(
        f"it holds several things that could be the matrix: {', '.join(kinds)}. Choose with ",
        *either(keys),
    )


def _described(entry: Entry) -> str:
    """Name an entry for the error that lists several readings, with its problem if it has one."""
    name = f"lists of integers in {entry.name!r}" if entry.integers else repr(entry.name)
    return f"{name} (which {entry.problem})" if entry.problem else name


def _described_table(columns: list[Entry]) -> str:
    """Describe a reading of plain columns for an error, as in "3 columns of floats"."""
    kind = "numbers" if any(column.integers for column in columns) else "floats"
    noun = "columns" if len(columns) > 1 else "column"
    return f"{len(columns):,} {noun} of {kind}"
