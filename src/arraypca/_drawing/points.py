"""A scatter of any number of rows, coloured by their labels."""

from typing import Any

import numpy as np

from .._backend.inputs import on_host
from .._backend.space import HostArray
from .._extras import extra
from .text import AS_TYPED, short

_MOST_POINTS = 20_000  # more only paint over each other
_MOST_CLASSES = 20


def scatter(ax: Any, points: HostArray, labels: Any) -> str | None:
    """Returns a note of how many rows are shown, unless all are."""
    classes, names, values = _classes(labels, len(points))
    shown, title = _sample(points, classes), getattr(labels, "name", None)
    title = (
        short(title)
        if isinstance(title, str) and title and hasattr(labels, "to_numpy")
        else "Label"
    )
    crowd = max(len(shown), 1)
    style = {
        "s": np.clip(20_000 / crowd, 3, 25),
        "alpha": 0.8 if crowd < 3000 else 0.5,
        "linewidths": 0,
    }
    if values is not None:
        dots = ax.scatter(*points[shown].T, c=values[shown], plotnonfinite=True, **style)
        dots.set_cmap(dots.get_cmap().with_extremes(bad="0.7"))
        ax.figure.colorbar(dots, ax=ax).set_label(title, **AS_TYPED)
    elif names:
        palette = _palette(len(names))
        ax.scatter(*points[shown].T, c=palette[classes[shown]], **style)
        keys = [ax.scatter([], [], color=colour) for colour in palette[: len(names)]]
        legend = ax.legend(
            keys,
            ["-"] * len(names),
            title="-",
            loc="upper left",
            bbox_to_anchor=(1, 1),
            fontsize="small",
        )
        for text, name in zip(
            [legend.get_title(), *legend.get_texts()], [title, *names], strict=True
        ):
            text.set(text=short(name), **AS_TYPED)  # only now, or it would hide "_name"
    else:
        ax.scatter(*points[shown].T, **style)
    return f"{len(shown):,} of {len(points):,} rows" if len(shown) < len(points) else None


def one_for_each(values: Any, n: int, what: str) -> Any:
    """As a Series, in their order."""
    pandas = extra("pandas", "plot", "A plot")
    if isinstance(values, str):
        raise ValueError(f"The {what} are {values!r}. Pass one for each row, as table[{values!r}].")
    as_it_is = isinstance(values, list | tuple | pandas.Series | pandas.Categorical | pandas.Index)
    series = pandas.Series(values if as_it_is else on_host(values).reshape(-1))
    if len(series) != n:
        raise ValueError(f"There are {len(series)} {what} for {n} rows. Pass one for each row.")
    return series


def outermost(points: HostArray, count: int) -> HostArray:
    """The rows that are farthest from the middle of the plot's cloud, farthest first."""
    if not len(points):
        return np.zeros(0, int)
    spreads = points.std(axis=0)
    distances = np.square((points - points.mean(axis=0)) / np.where(spreads > 0, spreads, 1))
    return np.argsort(-distances.sum(axis=1), kind="stable")[:count]


def _classes(labels: Any, n: int) -> tuple[HostArray, list[str], HostArray | None]:
    """Each row's class and the classes' names, or else values for a colour scale."""
    if labels is None:
        return np.zeros(n, int), [], None
    pandas = extra("pandas", "plot", "A plot")
    series = one_for_each(labels, n, "labels")
    classes, names = pandas.factorize(series, sort=True, use_na_sentinel=False)
    if len(names) <= _MOST_CLASSES:
        return classes, list(map(str, names)), None
    if series.dtype.kind == "M":
        series = series.dt.year + (series.dt.dayofyear - 1) / 366
    if pandas.api.types.is_numeric_dtype(series):
        return np.zeros(n, int), [], series.to_numpy(float, na_value=np.nan)
    common = np.sort(np.argsort(-np.bincount(classes), kind="stable")[: _MOST_CLASSES - 1])
    renumbered = np.full(len(names), len(common))
    renumbered[common] = np.arange(len(common))
    return renumbered[classes], [*map(str, names[common]), "others"], None


def _sample(points: HostArray, classes: HostArray) -> HostArray:
    """Rows in random order, so that no class hides the rest by being drawn last."""
    order = np.random.default_rng(0).permutation(len(points))
    if len(points) <= _MOST_POINTS:
        return order
    rare = [order[classes[order] == kind][:100] for kind in range(classes.max() + 1)]
    extreme = np.argpartition(points, [100, -100], axis=0)[np.r_[:100, -100:0]]
    wanted = np.zeros(len(points), bool)
    wanted[np.concatenate([order[:_MOST_POINTS], *rare, extreme.ravel()])] = True
    return order[wanted[order]]


def _palette(count: int) -> HostArray:
    """Ten strong colours, then their pale twins, with grey last for "others"."""
    colours = np.array(extra("matplotlib", "plot", "A plot").colormaps["tab20"].colors)
    return colours[[*range(0, 20, 2), *range(1, 15, 2), 17, 19, 15]][:count]
