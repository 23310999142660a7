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
    n_distinct: int
    colouring: colours.Colouring
    explained: Explained | None
    """The shares explained. None if the column has under two values, or would fit any scores."""

    @property
    def is_scale(self) -> bool:
        """Whether the values are read as quantities, and not as the names of groups."""
        return isinstance(self.colouring, colours.Scale)

    @property
    def sizes(self) -> HostArray:
        """How many rows have each key of the colouring."""
        return np.bincount(self.colouring.keys)


def colour_column(column: SideColumn, scores: HostArray) -> ColourColumn:
    """Colour the rows by a column, and measure how much of their scores it explains."""
    is_blank = column.is_blank
    if not column.is_text:
        is_blank = is_blank | np.isinf(column.values)
    values = column.values[~is_blank]
    centred = scores[~is_blank].astype(float)
    centred -= centred.sum(axis=0) / max(len(centred), 1)
    groups, names = extra("pandas", "plot", "A report").factorize(values, sort=True)

    colouring: colours.Colouring
    if column.is_text or _are_codes(names, len(values)):
        every_group = np.full(len(is_blank), -1)
        every_group[~is_blank] = groups
        labels = names.astype(np.int64) if names.dtype.kind == "f" else names
        colouring = colours.of_groups(every_group, labels)
        explained = _explained(_between_groups(centred, groups), centred, len(names) - 1)
    else:
        colouring = colours.Scale(np.where(is_blank, np.nan, column.values))
        n_slopes = int(len(names) > 1)
        explained = _explained(_along_a_line(centred, values), centred, n_slopes)
    return ColourColumn(
        column.name, column.is_text, int(is_blank.sum()), len(names), colouring, explained
    )


def _are_codes(distinct: HostArray, n_rows: int) -> bool:
    """Tell whether a numeric column's `distinct` values name groups, as batch numbers do.

    They do if they are whole numbers, and few beside the `n_rows`. The page states this rule.
    """
    if len(distinct) > min(colours.MOST_GROUPS, n_rows / 2):
        return False
    if distinct.dtype.kind != "f":
        return True
    return bool(np.all((distinct == np.rint(distinct)) & (np.abs(distinct) <= EXACT_IN_DOUBLE)))


def _between_groups(centred: HostArray, groups: HostArray) -> HostArray:
    """Compute each component's sum of squares between the groups' means."""
    sums = np.array([np.bincount(groups, weights=scores) for scores in centred.T])
    return (np.square(sums) / np.bincount(groups)).sum(axis=-1)


def _along_a_line(centred: HostArray, values: HostArray) -> HostArray:
    """Compute each component's sum of squares along its least-squares line in the values."""
    deviations = values - values.mean(dtype=float)
    deviations /= np.abs(deviations).max() or 1  # so that no square overflows
    return np.square(deviations @ centred) / (deviations @ deviations or 1)


def _explained(squares: HostArray, centred: HostArray, n_parameters: int) -> Explained | None:
    """Turn each component's explained sum of `squares` into a share, to compare with chance.

    `centred` has the centred scores, and `n_parameters` counts the fit's parameters beyond the
    mean. Returns None if there are none, or so many that any scores would fit exactly. For an
    unrelated column such a share follows a beta distribution, which is the F test's.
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
