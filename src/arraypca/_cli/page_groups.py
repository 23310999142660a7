"""Measure how much of each component the `--color` column explains, and how much chance would."""

from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv

from .._backend.integers import EXACT_IN_DOUBLE
from .._backend.space import HostArray
from .._drawing import colours
from .._extras import extra
from .._io.side_columns import SideColumn

# Four components are judged, so an unrelated column passes on one of them in about 4% of pages.
_LEVEL = 0.99


@dataclass(frozen=True)
class Explained:
    """The share of each component's variance that a column explains, among its filled rows."""

    shares: HostArray
    """A share from 0 to 1 for each component."""
    by_chance: float
    """The share that the column would explain on average if it were shuffled."""
    limit: float
    """The share that an unrelated column passes one time in a hundred, if scores are Gaussian."""


@dataclass(frozen=True)
class ColourColumn:
    """The column that colours a page, read as groups or as a scale."""

    name: str
    is_text: bool
    n_blank: int
    """How many rows have no value, or an infinite one."""
    n_distinct: int
    """How many different values the other rows have."""
    colouring: colours.Colouring
    explained: Explained | None
    """The shares explained. None if the column has under two values, or would fit any scores."""

    @property
    def is_scale(self) -> bool:
        """Whether the values are read as quantities, and not as the names of groups."""
        return isinstance(self.colouring, colours.Scale)

    @property
    def sizes(self) -> HostArray:
        """How many rows have each colour, in the order of the legend."""
        return np.bincount(self.colouring.colour_indices)


def colour_column(column: SideColumn, scores: HostArray) -> ColourColumn:
    """Choose the rows' colours from a column, and measure how much of their scores it explains.

    `column` has a value for each row of `scores`, which is (n_rows, n_components). Text names
    groups, as do whole numbers with at most 20 distinct values and two or more rows to a value on
    average. What is explained is then the share of each component's variance that lies between the
    groups. Other numbers get a colour scale, and what is explained is the R² of a straight line.
    Blank and infinite values are grey, and are left out of that measure.

    The result has the `colouring`, and those shares in `explained`. That is None if the column has
    under two distinct values, or would fit any scores exactly, as a group for each row would.
    """
    is_blank = column.is_blank
    if not column.is_text:
        is_blank = is_blank | np.isinf(column.values)
    values = column.values[~is_blank]
    centred = scores[~is_blank].astype(float)
    centred -= centred.sum(axis=0) / max(len(centred), 1)
    groups, names = extra("pandas", "plot", "A report").factorize(values, sort=True)

    colouring: colours.Colouring
    if column.is_text or _are_group_numbers(names, len(values)):
        every_group = np.full(len(is_blank), -1)
        every_group[~is_blank] = groups
        group_names = names.astype(np.int64) if names.dtype.kind == "f" else names
        colouring = colours.of_groups(every_group, group_names)
        explained = _explained(_between_groups(centred, groups), centred, len(names) - 1)
    else:
        colouring = colours.Scale(np.where(is_blank, np.nan, column.values))
        n_slopes = int(len(names) > 1)
        explained = _explained(_along_a_line(centred, values), centred, n_slopes)
    return ColourColumn(
        column.name, column.is_text, int(is_blank.sum()), len(names), colouring, explained
    )


def _are_group_numbers(distinct: HostArray, n_rows: int) -> bool:
    """Tell whether a numeric column's `distinct` values name groups, as batch numbers do.

    They do if they are whole numbers, and there are at most 20 and at most half of `n_rows`, the
    number of rows that have a value. The report states this rule.
    """
    if len(distinct) > min(colours.MOST_GROUPS, n_rows / 2):
        return False
    if distinct.dtype.kind != "f":
        return True
    return bool(np.all((distinct == np.rint(distinct)) & (np.abs(distinct) <= EXACT_IN_DOUBLE)))


def _between_groups(centred: HostArray, groups: HostArray) -> HostArray:
    """Give each component's between-groups sum of squares, as in an analysis of variance.

    `centred` has centred scores, (n_rows, n_components), and `groups` each row's group, from 0.
    """
    sums = np.array([np.bincount(groups, weights=scores) for scores in centred.T])
    return (np.square(sums) / np.bincount(groups)).sum(axis=-1)


def _along_a_line(centred: HostArray, values: HostArray) -> HostArray:
    """Give each component's sum of squares that a least-squares line in `values` explains.

    `centred` has centred scores, (n_rows, n_components), and `values` a number for each row. The
    result has a sum for each component, which is 0 if the values are all equal.
    """
    deviations = values - values.mean(dtype=float)
    deviations /= np.abs(deviations).max() or 1  # so that no square overflows
    return np.square(deviations @ centred) / (deviations @ deviations or 1)


def _explained(squares: HostArray, centred: HostArray, n_parameters: int) -> Explained | None:
    """Give the share of each component's variance that a column explains, and what chance would.

    `squares` has each component's sum of squares that a regression on the column explains.
    `centred` has the centred scores, (n_rows, n_components). `n_parameters` counts the regression's
    parameters beyond the mean: one for a line, or the groups less one. Returns None if there are
    none, or so many that any scores would fit exactly.

    The result has the `shares`, and the mean (`by_chance`) and the 99th percentile (`limit`) of an
    unrelated column's share. That has a beta distribution, as in the F test.
    """
    n_free = len(centred) - 1
    if not 0 < n_parameters < n_free:
        return None
    totals = np.square(centred).sum(axis=0)
    return Explained(
        shares=squares / np.where(totals > 0, totals, 1),
        by_chance=n_parameters / n_free,
        limit=betaincinv(n_parameters / 2, (n_free - n_parameters) / 2, _LEVEL),
    )
