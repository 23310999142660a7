"""Choose which matrix a file means, by one rule for every format.

A format describes each tensor, dataset or column as an `Entry`. A reading is any way to take the
data from those, whether or not arraypca can read it. With one reading, that is the matrix. With
several the file is refused, and the error gives the key of each.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from .._backend.space import HostArray
from . import column_names
from .ranges import Columns, with_ranges
from .refusal import Option, Refusal, either

Key: TypeAlias = str | Sequence[str] | None
"""How a caller names some entries: by a name or a range, or a list of those. None names nothing."""

IS_EMPTY = "is empty"
"""The problem of a column that has no cell at all."""

# A message lists at most this many names or options, so that it stays a few lines long.
_MOST_LISTED = 20
# A run, such as e0 to e767, is a reading of its own if it is over this share of a table's numeric
# columns. Four columns of five are still an ordinary table.
_NEARLY_ALL = 0.8


@dataclass(frozen=True)
class Entry:
    """One named part of a file: a tensor, a dataset or a column."""

    name: str
    role: Literal["vectors", "column", "other", "label"]
    """Whether, and how, the entry could be the matrix.

    - "vectors" have several numbers in each row, and are a reading on their own.
    - A "column" is a table's column with one number in each row. A column of text is not one.
    - An "other", such as a blob or a flat array, is a reading unless larger vectors stand by it.
    - A "label", such as text or a date, is never the data.
    """
    size: int = 1
    """How many numbers the entry holds: in each row if it is in a table, or else in all. Sizes are
    compared only within one file, whose entries all count in the same way."""
    integers: bool = False
    """Whether its numbers are integers."""
    problem: str | None = None
    """Why the entry cannot be read, as the end of a sentence that starts with its name."""
    sample: HostArray | None = field(default=None, compare=False)
    """The first values of a column that might be an id."""


class Choice(NamedTuple):
    """What is read from a file: one entry, or a list of plain columns."""

    key: str | list[str]
    """The name of the one entry, or a list of the names of the plain columns in their order."""
    entry_names: list[str]
    """The name of every entry in the file but the id column, whether it is read or not."""
    unproven: Sequence[str] = ()
    """The names of the columns that were left out, with too few cells to prove them no data."""
    labels: Sequence[str] = ()
    """The names of the other columns that were left out as labels, such as text or dates."""

    @property
    def chosen(self) -> list[str]:
        """The names of the entries that are read, always as a list."""
        return [self.key] if isinstance(self.key, str) else self.key

    @property
    def left_out(self) -> list[str]:
        """The names of the entries that are not read."""
        chosen = set(self.chosen)
        return [name for name in self.entry_names if name not in chosen]

    def without(self, unwanted: str | None) -> "Choice":
        """Give the same choice with the entry `unwanted` dropped from its `entry_names`."""
        return self._replace(entry_names=[name for name in self.entry_names if name != unwanted])


def choose(
    names: list[str],
    describe: Callable[[list[str]], list[Entry]],
    key: Key,
    exclude: Sequence[str],
    precedent: Choice | None,
) -> Choice:
    """Return the `Choice` of a file's entries that are its matrix.

    `names` are the names of all the entries, and `describe` gives the `Entry` for each of some
    names. The entries that `key` names are chosen, or with None the file's only reading, in both
    cases without the names and ranges in `exclude`. It is an error if there is no reading or
    several, if the key has a column twice, or if a chosen entry cannot be read.

    `precedent` is the choice for another file of the matrix, or None. Its key stands in for a
    missing one if the file has the same entries, so that a file of a few rows is not judged on so
    little. It is then an error if this file has data in one of its `unproven` columns, or fractions
    in one of its `labels`. With a precedent, the names in `exclude` need not exist.
    """
    columns = Columns(names)
    _refuse_overlap(parts_of(key), columns)
    if key is None and precedent is not None and set(names) == set(precedent.entry_names):
        key = precedent.key
        if isinstance(key, list) and precedent.unproven:
            _refuse_missed_columns(describe(list(precedent.unproven)), key, columns, exclude)
        if isinstance(key, list) and precedent.labels:
            _refuse_fractions_in_labels(describe(list(precedent.labels)), exclude)
    # Only the leader, which has no precedent, must have what is excluded.
    excluded = set(expanded(exclude, columns, must_exist=precedent is None, option="exclude"))
    wanted = names if key is None else expanded(parts_of(key), columns)
    entries = describe([name for name in wanted if name not in excluded])
    barely_seen = [entry.name for entry in entries if _has_too_few_cells(entry)]
    labels = [e.name for e in entries if e.role == "label" and e.problem != IS_EMPTY]
    if key is None:
        entries = _only_reading(entries, columns)
    elif not entries:
        raise ValueError(f"the key is empty. Its keys are {listed(names)}")
    _refuse_unreadable(entries, exclude)
    is_table = entries[0].role == "column"
    chosen = [entry.name for entry in entries] if is_table else entries[0].name
    taken = {entry.name for entry in entries}
    return Choice(chosen, names, [name for name in barely_seen if name not in taken], labels)


def row_name_column(entries: list[Entry], row_numbers: str | None) -> str | None:
    """Give the name of the column that names a table's rows, or None if no column could.

    `entries` describe the columns outside the matrix. The candidates are those of text or, if there
    is no text, those of whole numbers that may be ids. Empty columns do not count. `row_numbers` is
    the name of the file's own column of row names if those are whole numbers, and otherwise None.
    They may only count the rows, so that column is just one more candidate. A sole candidate is the
    answer. If there are several, a `Refusal` offers each as `id_column`.
    """
    others = [entry for entry in entries if entry.name != row_numbers and entry.problem != IS_EMPTY]
    candidates = [entry.name for entry in others if entry.role == "label"]
    if not candidates:
        verdicts = {entry.name: column_names.is_id(entry.name, entry.sample) for entry in others}
        candidates = [name for name, verdict in verdicts.items() if verdict is not False]
    if row_numbers is not None:
        candidates.append(row_numbers)
    if len(candidates) > 1:
        raise Refusal(
            "several of its columns could name its rows. Choose with ",
            *either([Option("id_column", name) for name in candidates[:_MOST_LISTED]]),
        )
    return candidates[0] if candidates else None


def first_repeat(names: Sequence[str]) -> str | None:
    """Give the first name that is in `names` more than once, or None if all are distinct."""
    if len(set(names)) == len(names):
        return None
    return next(name for name, count in Counter(names).items() if count > 1)


def parts_of(key: Key) -> list[str]:
    """Turn a key, or a value of `exclude`, into a list of its names and ranges. None gives [].

    Ranges are not spelt out.
    """
    if key is None:
        return []
    return [key] if isinstance(key, str) else list(map(str, key))


def unreadable_columns(reason: str, names: Sequence[str], exclude: Sequence[str]) -> Refusal:
    """Make the error for a table's unreadable columns `names`, which offers to exclude them.

    `reason` is the message's first sentence. `exclude` is what the caller has excluded already, to
    which the suggested option adds `names`. The error is returned, not raised.
    """
    cure = "Correct that, or leave it out with "
    if len(names) > 1:
        cure = f"{len(names):,} columns cannot be read. Correct them, or leave them out with "
    return Refusal(f"{reason}. {cure}", Option("exclude", [*exclude, *names]))


def listed(names: Sequence[str], most: int = _MOST_LISTED) -> str:
    """Join quoted names for a message, as in "'id', 'e0..e767' and 3 more".

    Each run of numbered names becomes one range. Then the first `most` items are shown, and the
    rest are counted. No names give "nothing".
    """
    names = with_ranges(names)
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return (", ".join(map(repr, names[:most])) or "nothing") + more


def expanded(
    parts: Sequence[str], columns: Columns, must_exist: bool = True, option: str = "key"
) -> list[str]:
    """List the names that `parts` stand for, each of which is a name or a range such as "a..f".

    `columns` has the names of the file's entries. A part that names nothing is an error if
    `must_exist`, and is otherwise ignored. `option` is the argument in which the parts were given,
    "key" or "exclude", for which an error may suggest another range.
    """
    found = list[str]()
    for part in parts:
        members = columns.named_by(part, option)
        if must_exist and not members:
            raise ValueError(f"it has no {part!r}. Its keys are {listed(columns.names)}")
        found += members
    return found


def _has_too_few_cells(entry: Entry) -> bool:
    """Tell whether a column is empty, or is taken for an id on the evidence of a few numbers."""
    if entry.sample is None:
        return entry.problem == IS_EMPTY
    is_short = len(entry.sample) < column_names.FEWEST_TO_TELL
    return is_short and bool(column_names.is_id(entry.name, entry.sample))


def _refuse_missed_columns(
    entries: list[Entry], chosen: list[str], columns: Columns, exclude: Sequence[str]
) -> None:
    """Raise a `Refusal` if any of `entries`, which the leader left out, is surely data here.

    The error suggests two options: `exclude` with those columns added, and a key with them and the
    `chosen` ones. `columns` has the names of all the file's entries.
    """
    missed = [
        entry.name
        for entry in entries
        if entry.role == "column" and column_names.is_id(entry.name, entry.sample) is False
    ]
    if missed:
        wanted = {*chosen, *missed}
        key = columns.key_for([name for name in columns.names if name in wanted])
        raise Refusal(
            f"it has numbers in {listed(missed)}, but another file has too few there to tell "
            "whether they are data. Choose with ",
            *either([Option("exclude", [*exclude, *missed]), Option("key", key)]),
        )


def _refuse_fractions_in_labels(entries: list[Entry], exclude: Sequence[str]) -> None:
    """Raise a `Refusal` if any of `entries`, which are labels in the leader, holds fractions here.

    Such a column is a measurement, for which the leader has a word such as "pending". Whole numbers
    pass, since labels such as "X" and "21" often share a column. The error suggests adding the
    columns to `exclude`.
    """
    measured = [entry.name for entry in entries if _holds_fractions(entry)]
    if measured:
        reason = f"{measured[0]!r} holds fractions, but another file has no numbers there"
        raise unreadable_columns(reason, measured, exclude)


def _holds_fractions(entry: Entry) -> bool:
    """Tell whether an entry is a column whose first numbers are not all whole."""
    if entry.sample is None:
        return False
    return column_names.has_fractions(entry.sample[np.isfinite(entry.sample)])


def _refuse_overlap(parts: list[str], columns: Columns) -> None:
    """Raise a ValueError if two of a key's `parts`, its names and ranges, include the same column.

    `columns` has the names of the file's entries.
    """
    # A name that the file itself repeats within one range is not the key's fault.
    names = [name for part in parts for name in dict.fromkeys(columns.named_by(part))]
    if (repeated := first_repeat(names)) is not None:
        raise ValueError(f"the key has {repeated!r} more than once. Name each column once")


def _refuse_unreadable(entries: list[Entry], exclude: Sequence[str]) -> None:
    """Raise a ValueError if any chosen entry has a problem, or if vectors are not chosen alone.

    `entries` are the chosen ones. If some can be read and at most 20 cannot, the error suggests
    adding those to `exclude`, which is what the caller has excluded already.
    """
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
    """Give the entries of a file's one reading. Refuse a file that has none, or several.

    `entries` are those that were not excluded, and `columns` has the names of all of them, excluded
    or not. The columns of annotation that PLINK and featureCounts write are never read.
    """
    annotation = column_names.annotation(columns.names)
    entries = [entry for entry in entries if entry.name not in annotation]
    readings = _readings(entries)
    if not readings:
        raise ValueError(f"it holds no matrix of numbers, only {listed([e.name for e in entries])}")
    if len(readings) > 1:
        raise _ambiguous(readings, columns)
    return readings[0]


def _readings(entries: list[Entry]) -> list[list[Entry]]:
    """List every reading of a file with these entries, each as the list of the entries it takes.

    A reading is one entry of vectors, or some of a table's plain columns, or one blob or flat
    array. That last counts only if it has as many numbers as the largest vectors, and as the
    longest run has columns. Lists of ids such as `token_ids` count only if there is nothing else.
    """
    vectors_or_ids = [entry for entry in entries if entry.role == "vectors"]
    vectors = [e for e in vectors_or_ids if not (e.integers and column_names.lists_ids(e.name))]
    columns = [entry for entry in entries if entry.role == "column"]
    runs = Columns([column.name for column in columns]).runs
    largest = max([*(entry.size for entry in vectors), *map(len, runs)], default=0)
    others = [entry for entry in entries if entry.role == "other" and entry.size >= largest]
    readings = [[entry] for entry in vectors + others] + _readings_of_columns(
        columns, runs, vectors
    )
    return readings or [[entry] for entry in vectors_or_ids]


def _readings_of_columns(
    columns: list[Entry], runs: list[list[str]], vectors: list[Entry]
) -> list[list[Entry]]:
    """List the distinct ways to take a table's plain numeric `columns` as the data.

    Each way is a list of entries: a run that is over 80% of the columns that could be data, or the
    columns that are surely no ids, or those together with the ones that may be ids. `runs` has the
    names in each run among the columns, and `vectors` the file's entries of vectors. The list is
    empty if there is no run and the columns are fewer than the numbers in a vector, so that they
    seem only to describe it.

    For the columns `id`, `e0` to `e31` and `label`, the ways are `e0..e31` without and with
    `label`.
    """
    # Each verdict is True for an id, False for a measurement, and None if it could be either.
    verdicts = {column.name: column_names.is_id(column.name, column.sample) for column in columns}
    maybe_data = [column for column in columns if not verdicts[column.name]]
    if not runs and any(_are_too_few_beside(maybe_data, entry) for entry in vectors):
        return []
    surely_data = [column for column in maybe_data if verdicts[column.name] is not None]
    by_name = {column.name: column for column in columns}
    long_runs = [run for run in runs if len(run) > _NEARLY_ALL * len(maybe_data)]
    options = [*([by_name[name] for name in run] for run in long_runs), surely_data, maybe_data]
    return [list(option) for option in dict.fromkeys(map(tuple, options)) if option]


def _are_too_few_beside(columns: list[Entry], vectors: Entry) -> bool:
    """Tell whether a table's plain `columns` are too few to rival its `vectors` as the matrix.

    They are if they are fewer than the numbers in one vector, or fewer than two. But vectors of
    integers may be mere tags, and so never outweigh two or more columns of floats.
    """
    if vectors.integers and sum(not column.integers for column in columns) > 1:
        return False  # lists of integers may be tags
    return len(columns) < max(vectors.size, 2)


def _ambiguous(readings: list[list[Entry]], columns: Columns) -> Refusal:
    """Make the error for a file with several readings, which gives the key of each.

    Each reading is the list of its entries. `columns` has the names of all the file's entries, by
    which a long key is shortened to ranges. The error is returned, not raised.
    """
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
    """Name an entry for the error that lists several readings, with its problem if it has one.

    Examples are "'emb'", "lists of integers in 'tokens'" and "'blob' (which holds ...)".
    """
    name = f"lists of integers in {entry.name!r}" if entry.integers else repr(entry.name)
    return f"{name} (which {entry.problem})" if entry.problem else name


def _described_table(columns: list[Entry]) -> str:
    """Describe a reading of plain columns for an error, as in "3 columns of floats"."""
    kind = "numbers" if any(column.integers for column in columns) else "floats"
    noun = "columns" if len(columns) > 1 else "column"
    return f"{len(columns):,} {noun} of {kind}"
