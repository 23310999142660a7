"""A scatter of any number of rows, coloured by their labels."""

from typing import Any

import numpy as np

from .._backend.inputs import on_host
from .._backend.space import HostArray
from .._extras import extra
from .colours import Colouring

_MOST_POINTS = 20_000  # more only paint over each other
# A sample keeps so many rows of each colour, so that a small group still shows its shape.
_LEAST_OF_A_COLOUR = 100

# The dots share this area, in square typographic points, so that a crowd does not become a blot.
# Each stays large enough to see, and small enough to tell from its neighbours.
_AREA_OF_ALL_DOTS = 6000
_SMALLEST_DOT = 3
_LARGEST_DOT = 25
_CROWD = 3000  # So many dots or more are fainter, so that overlaps show where they are dense.

# The ranks from each end of an axis that a sample keeps: the first few, and then ever fewer. A
# sudden stop would leave a dense band beyond the sampled rows, which would look like a group.
_EXTREME_RANKS = np.unique(np.geomspace(1, 1000, 50).astype(int)) - 1


def scatter(ax: Any, points: HostArray, colouring: Colouring, shown: HostArray) -> None:
    """Draw some rows as dots on `ax`, which are smaller and fainter the more there are.

    `points` has the (x, y) of every row, and `colouring` every row's colour. `shown` has the
    numbers of the rows to draw, in order, so that the last is on top.
    """
    count = max(len(shown), 1)
    ax.scatter(
        *points[shown].T,
        s=np.clip(_AREA_OF_ALL_DOTS / count, _SMALLEST_DOT, _LARGEST_DOT),
        alpha=0.8 if count < _CROWD else 0.5,
        linewidths=0,
        **colouring.paint(shown),
    )


def sample(points: HostArray, colouring: Colouring) -> HostArray:
    """Give the numbers of the rows to draw in a scatter plot, in the order in which to draw them.

    `points` has every row's coordinates, and `colouring` every row's colour. Up to 20,000 rows are
    all drawn. Of more, it is a random 20,000, with some of every colour and the extremes of every
    axis added. Grey rows come first, to lie underneath. The order is otherwise random, so that no
    group hides another, but is the same on every call.
    """
    order = np.random.default_rng(0).permutation(len(points))
    if len(points) > _MOST_POINTS:
        colours = colouring.colour_indices[order]
        rare = [order[colours == one][:_LEAST_OF_A_COLOUR] for one in range(colours.max() + 1)]
        ranks = np.concatenate([_EXTREME_RANKS, -1 - _EXTREME_RANKS])
        extreme = np.argpartition(points, ranks, axis=0)[ranks]
        wanted = np.zeros(len(points), bool)
        wanted[np.concatenate([order[:_MOST_POINTS], *rare, extreme.ravel()])] = True
        order = order[wanted[order]]
    return order[np.argsort(~colouring.is_grey[order], kind="stable")]


def how_many(shown: int, total: int) -> str | None:
    """Give a plot's note such as "20,100 of 50,000 rows", or None if all the rows are `shown`."""
    return f"{shown:,} of {total:,} rows" if shown < total else None


def one_for_each(values: Any, n: int, what: str) -> Any:
    """Give `values` as a pandas Series, or raise ValueError unless there are exactly `n` of them.

    `values` is a list, a Series or an array of any library, with a value for each row of a plot.
    `what` is the plural noun for them in the error, such as "labels" or "names".
    """
    pandas = extra("pandas", "plot", "A plot")
    if isinstance(values, str):
        raise ValueError(f"The {what} are {values!r}. Pass one for each row, as table[{values!r}].")
    as_it_is = isinstance(values, list | tuple | pandas.Series | pandas.Categorical | pandas.Index)
    series = pandas.Series(values if as_it_is else on_host(values).reshape(-1))
    if len(series) != n:
        raise ValueError(f"There are {len(series)} {what} for {n} rows. Pass one for each row.")
    return series


def outermost(points: HostArray, count: int) -> HostArray:
    """Give the row numbers of the `count` points farthest from their mean, farthest first.

    `points` is (n_points, n_axes), and distances are measured in each axis's standard deviations.
    If there are fewer than `count`, all are given.
    """
    if not len(points):
        return np.zeros(0, int)
    spreads = points.std(axis=0)
    distances = np.square((points - points.mean(axis=0)) / np.where(spreads > 0, spreads, 1))
    return np.argsort(-distances.sum(axis=1), kind="stable")[:count]
