"""How a key names many columns at once.

`first..last` is the adjacent columns from one name to the other. A run is a set of columns whose
names differ only in a number that counts up. `e{0..767}` is such a run, wherever its columns stand.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from .._cached import cached_property
from .refusal import Option, Refusal

_LAST_NUMBER_BACKWARDS = re.compile(r"([^0-9]*+)([0-9]++(?:\.[0-9]++)?+)(.*+)", re.DOTALL)
_BRACES = re.compile(r"\{([0-9]++(?:\.[0-9]++)?+)\.\.([0-9]++(?:\.[0-9]++)?+)\}")
# A run has at least this many names.
_SHORTEST_RUN = 4
# From this many names on, a run's numbers need not count up by exactly one.
_SHORTEST_RUN_WITH_GAPS = 16
# Fewer adjacent names than this are easier to read as a list than as a range.
_SHORTEST_STRETCH = 10


class _Numbered(NamedTuple):
    """A name, split into the `digits` of its last number and the texts `around` that number."""

    around: tuple[str, str]
    digits: str

    @staticmethod
    def of(name: str) -> "_Numbered | None":
        """Split a name around its last number, or return None if it has no number."""
        found = _LAST_NUMBER_BACKWARDS.fullmatch(name[::-1])
        return _Numbered((found[3][::-1], found[1][::-1]), found[2][::-1]) if found else None


class Columns:
    """The names of a table's columns, in order, with the ranges that stand for several of them."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = list(names)
        self._places = {name: place for place, name in enumerate(names)}

    @cached_property
    def runs(self) -> list[list[str]]:
        """The table's runs, each as a list of its names in the table's order."""
        return [list(family) for around, family in self._families.items() if self._is_run(around)]

    def named_by(self, part: str) -> list[str]:
        """Find the columns that one part of a key stands for, which may be none."""
        if part in self._places:
            return [part]
        if found := _BRACES.search(part):
            around = part[: found.start()], part[found.end() :]
            return self._numbered_between(around, found[1], found[2])
        for dots in re.finditer(r"(?=\.\.)", part):  # a name may have dots of its own
            first = part[: dots.start()]
            last = part[dots.start() + 2 :]
            if first in self._places and last in self._places:
                return self._range(first, last)
        return []

    def key_for(self, chosen: Sequence[str]) -> list[str]:
        """Write a short key for these columns, with ranges for runs and for long stretches."""
        runs = {name: run for run in Columns(chosen).runs for name in run}
        key = list[str]()
        for run, group in groupby(chosen, runs.get):
            names = list(group)
            if run is None:
                for stretch in self._stretches(names):
                    key += (
                        self._shortened(stretch) if len(stretch) >= _SHORTEST_STRETCH else stretch
                    )
            elif names[0] == run[0]:
                key += self._shortened(run)
        return key

    def _range(self, first: str, last: str) -> list[str]:
        """List the adjacent columns from `first` to `last`, both included.

        Refuse two ends that belong to a run which is out of order, since the range could mean two
        things.
        """
        adjacent = self.names[self._places[first] : self._places[last] + 1]
        start, stop = _Numbered.of(first), _Numbered.of(last)
        if start and stop and start.around == stop.around and self._is_run(start.around):
            meant = self._numbered_between(start.around, start.digits, stop.digits)
            if meant != [name for name in adjacent if name in self._families[start.around]]:
                raise Refusal(
                    f"{f'{first}..{last}'!r} is the adjacent columns from one to the other, but "
                    "the numbered columns are not in order. Ask for them by number, with ",
                    Option("key", _in_braces(meant)),
                )
        return adjacent

    def _shortened(self, names: list[str]) -> list[str]:
        """Find one range that stands for exactly these names. Failing that, list them all."""
        for part in (f"{names[0]}..{names[-1]}", _in_braces(names)):
            try:
                if self.named_by(part) == names:
                    return [part]
            except Refusal:
                continue
        return names

    def _stretches(self, names: list[str]) -> Iterator[list[str]]:
        """Split some names wherever the next one is not the next column."""
        for _, group in groupby(enumerate(names), lambda pair: self._places[pair[1]] - pair[0]):
            yield [name for _, name in group]

    def _numbered_between(self, around: tuple[str, str], first: str, last: str) -> list[str]:
        """List the names with the texts `around` a number from `first` to `last`, both included."""
        low, high = sorted([float(first), float(last)])
        family = self._families.get(around, {})
        return [name for name, number in family.items() if low <= number <= high]

    def _is_run(self, around: tuple[str, str]) -> bool:
        """Tell whether the names with the texts `around` their numbers count up, and so are a run.

        The names of genes, such as CD2 and CD247, do not.
        """
        numbers = list(self._families[around].values())
        if len(numbers) < _SHORTEST_RUN:
            return False
        steps = np.diff(np.sort(numbers))
        if len(numbers) < _SHORTEST_RUN_WITH_GAPS:
            return bool((steps == 1).all())
        starts_with_its_number = not around[0]  # as a wavelength does, whose steps may be uneven
        return starts_with_its_number or np.isclose(steps, np.median(steps), 0.25).mean() >= 0.9

    @cached_property
    def _families(self) -> dict[tuple[str, str], dict[str, float]]:
        """The number in each name that has one, grouped by the text around that number."""
        families = defaultdict[tuple[str, str], dict[str, float]](dict)
        for name in self.names:
            if numbered := _Numbered.of(name):
                families[numbered.around][name] = float(numbered.digits)
        return dict(families)


def with_ranges(names: Sequence[str]) -> list[str]:
    """Shorten a list of names for a reader, with one range in the place of each run."""
    columns = Columns(names)
    ranges = dict[str, list[str]]()
    for run in columns.runs:
        ranges |= {name: [] for name in run}
        ranges[run[0]] = columns.key_for(run)
    return [part for name in names for part in ranges.get(name, [name])]


def _in_braces(names: list[str]) -> str:
    """Write the numbered names among these as a run, such as e{0..767}."""
    numbered = sorted(filter(None, map(_Numbered.of, names)), key=lambda one: float(one.digits))
    if not numbered:
        return ""
    before, after = numbered[0].around
    return f"{before}{{{numbered[0].digits}..{numbered[-1].digits}}}{after}"
