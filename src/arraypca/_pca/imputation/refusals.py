"""Refuse, by name, a table whose known cells are too few for its covariance to be estimated."""

import math
from collections.abc import Callable

import numpy as np

from ..._backend.space import HostArray

# A correlation from ten rows has a standard error of a third, and one from fewer says nothing.
# A small table is asked for a tenth of its rows instead, so that its ordinary holes are allowed.
_ENOUGH_ROWS = 10
_ENOUGH_SHARE = 0.1
# If each pair of p independent columns is known together in m rows, chance alone makes the first
# variance (1 + sqrt(p / m))**2 times too large. That is a fifth too large if m is this many times
# p.
_AMPLE_ROWS_PER_COLUMN = 100
# It is also enough if m is this share of the rows, as it is with five cells in six missing at
# random. Otherwise a table with few rows for its width would be refused however few its holes.
_AMPLE_SHARE = 1 / 40
# A variance that has grown by this factor means guesses a hundred deviations from the known cells.
_MOST_GROWTH = 1e4
# An error names at most this many columns.
_MOST_NAMED = 5


def check_known_cells(absent: HostArray, name: Callable[[int], str]) -> None:
    """Raise ValueError if a table has too few known cells to estimate its covariance from.

    `absent` is true at each hole, and `name` gives a column's name from its index. Rows are counted
    without their weights. With n rows, p columns and `m = min(10, ceil(n / 10))`, the rules are:

    1. Each column is known in at least `max(m, 2)` rows.
    2. If `n >= p`, each pair of columns is known together in at least m rows. A wider table's
       model relates two columns through the others, so there a chain of columns need only join
       each pair. One row that has both columns is enough for a link of that chain.
    3. On average over the pairs, two columns are known together in `min(100 * p, n / 40)` rows or
       more.
    """
    height, width = absent.shape
    enough = min(_ENOUGH_ROWS, math.ceil(_ENOUGH_SHARE * height))
    counts = height - np.count_nonzero(absent, axis=0)
    _check_columns(counts, max(enough, 2), name)
    if height >= width:
        _check_pairs(absent, counts, enough, name)
    else:
        _check_links(~absent, name)
    _check_mean_pair(absent, counts, name)


def check_variances(variances: HostArray, columns: HostArray, name: Callable[[int], str]) -> None:
    """Raise ValueError, naming the worst column, if the guesses for its holes have run away.

    `variances` are those of the completed columns, in units where their known cells have variance
    1. One that is NaN, or is `_MOST_GROWTH` or more, is refused. `columns` has each one's index in
    the input, and `name` gives a column's name from that index.
    """
    if not (variances < _MOST_GROWTH).all():
        raise ValueError(
            f"The guesses for the holes in {name(int(columns[variances.argmax()]))} lie far from "
            "its known cells, which say too little about them. Drop that column."
        )


def _check_columns(counts: HostArray, enough: int, name: Callable[[int], str]) -> None:
    """Raise ValueError, naming the columns, if any has fewer than `enough` known cells.

    `counts` has each column's number of known cells, and `name` gives a column's name from its
    index.
    """
    if not counts.all():
        raise ValueError(
            f"Every cell of X is missing in {_listed(counts == 0, name)}, so there is nothing to "
            "impute them from. Drop each such column."
        )
    if counts.min() < enough:
        raise ValueError(
            f"X has fewer than {enough} known cells in {_listed(counts < enough, name)}, which is "
            "too few to impute the others from. Drop each such column."
        )


def _check_pairs(
    absent: HostArray, counts: HostArray, enough: int, name: Callable[[int], str]
) -> None:
    """Raise ValueError, naming a pair, if two columns are both known in fewer than `enough` rows.

    `absent` is true at each hole, `counts` has each column's number of known cells, and `name`
    gives a column's name from its index.
    """
    # Two columns overlap by at least what their counts have over the number of rows.
    (doubtful,) = np.nonzero(counts + counts.min() - len(absent) < enough)
    if len(doubtful) < 2:
        return
    known = (~absent[:, doubtful]).astype(np.float32)
    together = known.T @ known
    is_rare = together < enough
    if not is_rare.any():
        return
    worst = int(is_rare.sum(axis=1).argmax())
    partner = int(together[worst].argmin())
    raise ValueError(
        f"X has both {name(doubtful[worst])} and {name(doubtful[partner])} in only "
        f"{together[worst, partner]:.0f} row(s), but their covariance needs {enough}. "
        f"{np.count_nonzero(is_rare) // 2:,} pair(s) of columns fall short. Drop the columns that "
        "lack the most cells, starting with the first of these two, or add rows that have both."
    )


def _check_links(known: HostArray, name: Callable[[int], str]) -> None:
    """Raise ValueError unless every column is linked to the one that has the most known cells.

    Two columns are linked if some row has both, or through a chain of such links. `known` is true
    at each known cell, and `name` gives a column's name from its index.
    """
    start = int(known.sum(axis=0).argmax())
    linked = np.arange(known.shape[1]) == start
    while not linked.all():
        reached = known[known[:, linked].any(axis=1)].any(axis=0)
        if np.array_equal(reached, linked):
            raise ValueError(
                f"No row of X links {name(start)} to {_listed(~linked, name)}, even through other "
                "columns, so their covariances are unknown. Fit each group of columns on its own."
            )
        linked = reached


def _check_mean_pair(absent: HostArray, counts: HostArray, name: Callable[[int], str]) -> None:
    """Raise ValueError if two columns are, on average over the pairs, both known in too few rows.

    Enough is `min(100 * p, n / 40)` rows, for n rows of p columns. A single column always passes.
    `absent` is true at each hole, `counts` has each column's number of known cells, and `name`
    gives a column's name from its index.
    """
    height, width = absent.shape
    if width == 1:
        return
    cells = width - np.count_nonzero(absent, axis=1)
    together = np.sum(cells * (cells - 1.0)) / (width * (width - 1))
    enough = min(_AMPLE_ROWS_PER_COLUMN * width, _AMPLE_SHARE * height)
    if together < enough:
        raise ValueError(
            f"X lacks {absent.mean():.0%} of its cells, so two columns are known together in only "
            f"{together:,.1f} rows on average, but their covariances need {enough:,.1f}. Drop the "
            f"rows or the columns that lack the most, starting with {name(int(counts.argmin()))}."
        )


def _listed(chosen: HostArray, name: Callable[[int], str]) -> str:
    """Join the names of the first five columns in the mask `chosen`, and count any others.

    An example is "a, b, c, d, e and 3 more". `name` gives a column's name from its index.
    """
    columns = np.flatnonzero(chosen).tolist()
    names = ", ".join(map(name, columns[:_MOST_NAMED]))
    return (
        names if len(columns) <= _MOST_NAMED else f"{names} and {len(columns) - _MOST_NAMED:,} more"
    )
