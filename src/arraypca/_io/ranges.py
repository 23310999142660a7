"""How a key names many columns at once.

A range stands for several names. `first..last` is the adjacent columns from one name to the other,
and `e{0..767}` is the columns with those numbers, wherever they stand.

A run is four or more columns whose names differ only in a number that counts up, such as e0 to
e767. They need not be adjacent, or in order.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from .._cached import cached_property
from .refusal import Option, Refusal

# This splits a reversed name into what follows its last number, that number, and what precedes it.
_LAST_NUMBER_BACKWARDS = re.compile(r"([^0-9]*+)([0-9]++(?:\.[0-9]++)?+)(.*+)", re.DOTALL)
# This finds the two numbers in a range such as e{0..767}.
_BRACES = re.compile(r"\{([0-9]++(?:\.[0-9]++)?+)\.\.([0-9]++(?:\.[0-9]++)?+)\}")
# A run has at least this many names. Up to three, such as x1 to x3, are common in any table.
_SHORTEST_RUN = 4
# From this many names on, a run's numbers need not count up by exactly one, but only evenly: at
# least `_SHARE_OF_EVEN_STEPS` of their steps are within `_STEP_TOLERANCE` of the median step, as a
# share of it. All three are judgements. Looser, a family of genes would pass for a run. Stricter,
# rounded wavelengths or a few dropped columns would break one.
_SHORTEST_RUN_WITH_GAPS = 16
_SHARE_OF_EVEN_STEPS = 0.9
_STEP_TOLERANCE = 0.25
# Fewer adjacent names than this are easier to read as a list than as a range.
_SHORTEST_STRETCH = 10


class _Numbered(NamedTuple):
    """A name, split into the `digits` of its last number and the texts `around` that number."""

    around: tuple[str, str]
    digits: str

    @staticmethod
    def of(name: str) -> "_Numbered | None":
        """Split a name around its last number, or return None if it has no number.

        "band2_450.5nm" gives `around=("band2_", "nm")` and `digits="450.5"`.
        """
        found = _LAST_NUMBER_BACKWARDS.fullmatch(name[::-1])
        return _Numbered((found[3][::-1], found[1][::-1]), found[2][::-1]) if found else None


class Columns:
    """The names of a table's columns, in order, with the ranges that stand for several of them."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = list(names)
        self._positions = {name: position for position, name in enumerate(names)}

    @cached_property
    def runs(self) -> list[list[str]]:
        """The table's runs, each as a list of its names in the table's order.

        A run is four or more names that differ only in a number that counts up, wherever they
        stand.
        """
        return [list(family) for around, family in self._families.items() if self._is_run(around)]

    def named_by(self, part: str, option: str = "key") -> list[str]:
        """List the names that one part of a key stands for, in the table's order, or [] if none.

        The part is a column's exact name, or "age..weight" for the adjacent columns from one to the
        other, or "e{0..767}" for those with these numbers. Both ends are included.

        A range whose meaning is in doubt raises a `Refusal`. That suggests a clearer one for
        `option`, the argument in which the part was given: "key" or "exclude".
        """
        if part in self._positions:
            return [part]
        if found := _BRACES.search(part):
            around = part[: found.start()], part[found.end() :]
            return self._numbered_between(around, found[1], found[2])
        for dots in re.finditer(r"(?=\.\.)", part):  # a name may have dots of its own
            first = part[: dots.start()]
            last = part[dots.start() + 2 :]
            if first in self._positions and last in self._positions:
                return self._range(first, last, option)
        return []

    def key_for(self, chosen: Sequence[str]) -> list[str]:
        """Write a short key that selects the columns `chosen`, as a list of names and ranges.

        A run of numbered names becomes one range, such as "e0..e767", and so do ten or more
        adjacent columns. Other names are listed as they are. A run's names are put together where
        its first stood.
        """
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

    def _range(self, first: str, last: str, option: str) -> list[str]:
        """List the names of the adjacent columns from `first` to `last`, both included.

        The list is empty if `last` stands before `first`. But if both ends belong to one run, and
        the range does not give the names with the numbers between theirs (as in e0, e1, e10, e2), a
        `Refusal` suggests the form with braces for the argument `option`, "key" or "exclude".
        """
        adjacent = self.names[self._positions[first] : self._positions[last] + 1]
        start, stop = _Numbered.of(first), _Numbered.of(last)
        if start and stop and start.around == stop.around and self._is_run(start.around):
            meant = self._numbered_between(start.around, start.digits, stop.digits)
            if meant != [name for name in adjacent if name in self._families[start.around]]:
                fault = "the numbered columns are not in order"
                if not adjacent:
                    fault = f"{last!r} stands before {first!r}"
                raise Refusal(
                    f"{f'{first}..{last}'!r} is the adjacent columns from one to the other, but "
                    f"{fault}. Ask for them by number, with ",
                    Option(option, _in_braces(meant)),
                )
        return adjacent

    def _shortened(self, names: list[str]) -> list[str]:
        """Give a list of one range, "a..f" or "e{0..9}", that stands for exactly these names.

        If there is no such range, return `names` itself.
        """
        for part in (f"{names[0]}..{names[-1]}", _in_braces(names)):
            try:
                if self.named_by(part) == names:
                    return [part]
            except Refusal:
                continue
        return names

    def _stretches(self, names: list[str]) -> Iterator[list[str]]:
        """Cut a list of column names, in its own order, into lists of names that are adjacent.

        In a table of a, b, c and d, the names [a, b, d] yield [a, b] and [d].
        """
        for _, group in groupby(enumerate(names), lambda pair: self._positions[pair[1]] - pair[0]):
            yield [name for _, name in group]

    def _numbered_between(self, around: tuple[str, str], first: str, last: str) -> list[str]:
        """List the names whose last number is from `first` to `last`, both included.

        `around` is the text before that number and the text after it, so ("e", ""), "0" and "2"
        find e0, e1 and e2. The ends may be decimals, and in either order. The names come in the
        table's order.
        """
        low, high = sorted([float(first), float(last)])
        family = self._families.get(around, {})
        return [name for name, number in family.items() if low <= number <= high]

    def _is_run(self, around: tuple[str, str]) -> bool:
        """Tell whether the names that have the texts `around` their last number are a run.

        `around` is the text before the number and the text after it. The sorted numbers of 4 to 15
        names must count up by one. Those of 16 or more may take any nearly even step, or any steps
        at all if the names start with them. Genes such as CD2 and CD247 are no run.
        """
        numbers = list(self._families[around].values())
        if len(numbers) < _SHORTEST_RUN:
            return False
        steps = np.diff(np.sort(numbers))
        if len(numbers) < _SHORTEST_RUN_WITH_GAPS:
            return bool((steps == 1).all())
        if not around[0]:  # it starts with its number, as a wavelength does, and may step unevenly
            return True
        is_even = np.isclose(steps, np.median(steps), rtol=_STEP_TOLERANCE)
        return bool(is_even.mean() >= _SHARE_OF_EVEN_STEPS)

    @cached_property
    def _families(self) -> dict[tuple[str, str], dict[str, float]]:
        """The numbered names, as {(text before the last number, text after it): {name: number}}."""
        families = defaultdict[tuple[str, str], dict[str, float]](dict)
        for name in self.names:
            if numbered := _Numbered.of(name):
                families[numbered.around][name] = float(numbered.digits)
        return dict(families)


def with_ranges(names: Sequence[str]) -> list[str]:
    """Shorten a list of names for a message, by writing each run as one range.

    A run is four or more names that differ only in a number that counts up, adjacent or not. Its
    range stands where its first name did: [id, e0, e1, e2, e3] gives ["id", "e0..e3"].
    """
    columns = Columns(names)
    ranges = dict[str, list[str]]()
    for run in columns.runs:
        ranges |= {name: [] for name in run}
        ranges[run[0]] = columns.key_for(run)
    return [part for name in names for part in ranges.get(name, [name])]


def _in_braces(names: list[str]) -> str:
    """Write the range from the lowest to the highest number in some names, such as "e{0..767}".

    The names should differ only in their last number. Those with no number are ignored, and if none
    has one the result is "".
    """
    numbered = sorted(filter(None, map(_Numbered.of, names)), key=lambda one: float(one.digits))
    if not numbered:
        return ""
    before, after = numbered[0].around
    return f"{before}{{{numbered[0].digits}..{numbered[-1].digits}}}{after}"
