"""A scatter of any number of rows, coloured by their labels."""

from typing import Any

import numpy as np

from .._backend.inputs import on_host
from .._backend.space import HostArray
from .._extras import extra
from .colours import Colouring

_MOST_POINTS = 20_000  # more only paint over each other

# The ranks from each end of an axis that a sample keeps: the first few, and then ever fewer. A
# sudden stop would leave a dense band beyond the sampled rows, which would look like a group.
_EXTREME_RANKS = np.unique(np.geomspace(1, 1000, 50).astype(int)) - 1


def scatter(ax: Any, points: HostArray, colouring: Colouring, shown: HostArray) -> None:
    """Draw the `shown` rows in that order, with smaller dots the more there are."""
    crowd = max(len(shown), 1)
    ax.scatter(
        *points[shown].T,
        s=np.clip(6000 / crowd, 3, 25),
        alpha=0.8 if crowd < 3000 else 0.5,
        linewidths=0,
        **colouring.paint(shown),
    )


def sample(points: HostArray, colouring: Colouring) -> HostArray:
    """Choose the rows to draw: all, or else some that leave out no colour and no extreme.

    The grey ones come first. The rest are shuffled, so that no group hides another.
    """
    order = np.random.default_rng(0).permutation(len(points))
    if len(points) > _MOST_POINTS:
        keys = colouring.keys[order]
        rare = [order[keys == key][:100] for key in range(keys.max() + 1)]
        ranks = np.concatenate([_EXTREME_RANKS, -1 - _EXTREME_RANKS])
        extreme = np.argpartition(points, ranks, axis=0)[ranks]
        wanted = np.zeros(len(points), bool)
        wanted[np.concatenate([order[:_MOST_POINTS], *rare, extreme.ravel()])] = True
        order = order[wanted[order]]
    return order[np.argsort(~colouring.is_grey[order], kind="stable")]


def how_many(shown: int, total: int) -> str | None:
    """Say how many rows are drawn, unless all are."""
    return f"{shown:,} of {total:,} rows" if shown < total else None


def one_for_each(values: Any, n: int, what: str) -> Any:
    """Give `values` as a Series, and refuse them unless there is one for each of `n` rows.

    `what` names them in the error, as "labels" does.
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
    """Give the indices of the `count` points farthest from their mean, farthest first.

    Distances are measured in each axis's standard deviations.
    """
    if not len(points):
        return np.zeros(0, int)
    spreads = points.std(axis=0)
    distances = np.square((points - points.mean(axis=0)) / np.where(spreads > 0, spreads, 1))
    return np.argsort(-distances.sum(axis=1), kind="stable")[:count]
