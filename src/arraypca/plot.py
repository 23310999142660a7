"""Plots of what a fit found. They need matplotlib and pandas, from the `plot` extra.

Each draws on `ax`, or on a new figure, and returns the Axes. Components count from 1, as PC1 does.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.optimize import isotonic_regression

from . import report
from ._backend.inputs import on_host
from ._backend.space import HostArray
from ._estimators import arguments
from ._estimators.base import BasePCA
from ._execute.mapping import map_rows
from ._extras import extra

__all__ = ["biplot", "loadings", "scores", "scree"]

_MOST_POINTS = 20_000  # more only paint over each other
_MOST_CLASSES = 20
_LONGEST_NAME = 32
_AS_TYPED = {"parse_math": False, "usetex": False}


def scree(model: BasePCA, *, threshold: float | None = 0.95, ax: Any = None) -> Any:
    """Each component's share of the variance, their running total, and where that passes a mark.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from arraypca import PCA, plot
    >>> ax = plot.scree(PCA().fit(load_digits().data))
    >>> ax.get_legend().get_texts()[-1].get_text()
    '95% takes 29 components'
    """
    table = report.summary(model)
    if threshold is not None and not 0 < threshold <= 1:
        raise ValueError(f"threshold={threshold!r} must be a share between 0 and 1, such as 0.95.")
    ax, ticker = _axes(ax), extra("matplotlib.ticker", "plot", "A plot")
    numbers, few = np.arange(1, len(table) + 1), len(table) <= 100
    if few:
        ax.bar(numbers, table["share"], label="Each")
    else:
        ax.stairs(table["share"], np.arange(len(table) + 1) + 0.5, fill=True, label="Each")
    (curve,) = ax.plot(
        numbers, table["cumulative"], "C1", marker="." if few else "", label="Cumulative"
    )
    handles = [ax.containers[-1] if few else ax.patches[-1], curve]
    if threshold is not None:
        needed = int((table["cumulative"] < threshold - 1e-7).sum()) + 1
        outcome = f"takes {needed} component{'s' * (needed > 1)}"
        if needed > len(table):
            outcome = f"is not reached by these {len(table)}"
        else:
            ax.axvline(needed, color="0.4", linestyle=":")
        handles.append(
            ax.axhline(
                threshold, color="0.4", linestyle="--", label=f"{100 * threshold:g}% {outcome}"
            )
        )
    if len(table) <= 8:
        ax.set_xticks(numbers, [label.replace(" ", "\n") for label in _labels(model)])
    else:
        ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    ax.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    ax.set(
        xlabel="Component",
        ylabel="Share of the variance",
        ylim=(0, 1.03),
        xlim=(0.3, len(table) + 0.7),
    )
    ax.legend(handles=handles, loc="center right")
    return ax


def scores(
    model: BasePCA,
    X: Any,
    labels: Any = None,
    *,
    components: Sequence[int] = (1, 2),
    ax: Any = None,
) -> Any:
    """The rows of `X` on two components.

    Parameters
    ----------
    model : fitted PCA or IncrementalPCA
    X : anything that `transform` takes
        Of more than 20,000 rows a sample is drawn, which leaves out no class and no extreme.
    labels : one value for each row, optional
        Up to 20 classes get a colour each, or else the most common 19. More numbers get a scale.
    components : two integers, default=(1, 2)
    ax : Axes, optional

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from arraypca import PCA, plot
    >>> X, y = load_iris(return_X_y=True)
    >>> plot.scores(PCA(2).fit(X), X, y).get_xlabel()
    'PC1 (92.5%)'
    """
    chosen = _chosen(model, components, count=2)
    projection = model._projection().only(chosen)
    points = on_host(map_rows(projection.scores, model._rows(X, projection), model.device))
    classes, names, values = _classes(labels, len(points))
    shown, ax = _sample(points, classes), _axes(ax)
    crowd = max(len(shown), 1)
    style = {
        "s": np.clip(20_000 / crowd, 3, 25),
        "alpha": 0.8 if crowd < 3000 else 0.5,
        "linewidths": 0,
    }
    if values is not None:
        ax.figure.colorbar(ax.scatter(*points[shown].T, c=values[shown], **style), ax=ax)
    elif names:
        palette = _palette(len(names))
        ax.scatter(*points[shown].T, c=palette[classes[shown]], **style)
        keys = [ax.scatter([], [], color=colour) for colour in palette[: len(names)]]
        legend = ax.legend(
            keys, ["-"] * len(names), loc="upper left", bbox_to_anchor=(1, 1), fontsize="small"
        )
        for text, name in zip(legend.get_texts(), names, strict=True):  # it would hide "_name"
            text.set(text=_short(name), **_AS_TYPED)
    else:
        ax.scatter(*points[shown].T, **style)
    if len(shown) < len(points):
        ax.set_title(f"{len(shown):,} of {len(points):,} rows", loc="right", fontsize="small")
    titles = _labels(model)
    ax.set(xlabel=titles[chosen[0]], ylabel=titles[chosen[1]])
    return ax


def biplot(
    model: BasePCA,
    X: Any,
    labels: Any = None,
    *,
    components: Sequence[int] = (1, 2),
    top: int = 10,
    ax: Any = None,
) -> Any:
    """`scores`, with an arrow along the weights of each of the `top` features that weigh most.

    The arrows share one scale, chosen to fill the plot.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from arraypca import PCA, plot
    >>> X = load_wine(as_frame=True).data
    >>> ax = plot.biplot(PCA(2, standardize=True).fit(X), X, top=1)
    >>> [text.get_text() for text in ax.texts]
    ['color_intensity']
    """
    weights = _heaviest(report.loadings(model).iloc[:, _chosen(model, components, count=2)], top)
    ax = scores(model, X, labels, components=components, ax=ax)
    tips, box = weights.to_numpy(), ax.dataLim
    room = np.array([box.width, box.height]) / 2
    tips = tips * 0.75 / (np.max(np.abs(tips) / np.where(room > 0, room, 1)) or 1)
    arrows = {"angles": "xy", "scale_units": "xy", "scale": 1, "width": 0.004, "color": "0.15"}
    ax.quiver(*(0 * tips.T), *tips.T, **arrows)
    ax.update_datalim(tips)
    ax.margins(x=0.25)
    ax.autoscale_view()

    # Names stand along each edge, as near to their tips' heights as leaves them apart.
    bottom, ceiling = ax.get_ylim()
    leader = {"arrowstyle": "-", "color": "0.4", "linewidth": 0.7, "linestyle": ":"}
    backing = {"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 1}
    for right in (False, True):
        (side,) = np.nonzero((tips[:, 0] >= 0) == right)
        side = side[np.argsort(tips[side, 1])]
        for index, height in zip(
            side, _apart((tips[side, 1] - bottom) / (ceiling - bottom)), strict=True
        ):
            ax.annotate(
                _short(weights.index[index]),
                tips[index],
                (0.99 if right else 0.01, height),
                textcoords="axes fraction",
                ha="right" if right else "left",
                va="center",
                fontsize="small",
                bbox=backing,
                arrowprops=leader | {"relpos": (float(not right), 0.5)},
                **_AS_TYPED,
            )
    return ax


def loadings(
    model: BasePCA,
    *,
    components: Sequence[int] | None = None,
    kind: Any = "weights",
    top: int = 25,
    ax: Any = None,
) -> Any:
    """A heat map of `report.loadings`: the `top` features, on the first 6 components or on these.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from arraypca import PCA, plot
    >>> ax = plot.loadings(PCA(2).fit(load_iris(as_frame=True).data))
    >>> ax.get_yticklabels()[0].get_text()
    'sepal length (cm)'
    """
    every = report.loadings(model, kind)
    chosen = _chosen(
        model, range(1, min(every.shape[1], 6) + 1) if components is None else components
    )
    table, ax, titles = _heaviest(every.iloc[:, chosen], top), _axes(ax), _labels(model)
    limit = 1 if kind == "correlations" else np.abs(table.to_numpy()).max() or 1
    image = ax.imshow(table, cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto")
    ax.figure.colorbar(image, ax=ax, label=kind.capitalize()[:-1])
    ax.set_xticks(
        range(len(chosen)), [titles[i].replace(" ", "\n") for i in chosen], fontsize="small"
    )
    ax.set_yticks(range(len(table)), map(_short, table.index), fontsize="small", **_AS_TYPED)
    if len(table) < len(every):
        ax.set_title(
            f"The heaviest {len(table)} of {len(every):,} features", loc="right", fontsize="small"
        )
    return ax


def _apart(heights: HostArray) -> HostArray:
    """The nearest ascending heights between 0 and 1 that leave a line of text between them."""
    steps = min(0.055, 0.9 / max(len(heights), 1)) * np.arange(len(heights))
    levels = isotonic_regression(heights - steps).x if len(heights) else heights
    return np.clip(levels, 0.03, 0.97 - steps.max(initial=0)) + steps


def _axes(ax: Any) -> Any:
    if ax is not None:
        return ax
    return extra("matplotlib.pyplot", "plot", "A plot").subplots(layout="constrained")[1]


def _labels(model: BasePCA) -> list[str]:
    return [f"{name} ({share:.1%})" for name, share in report.summary(model)["share"].items()]


def _chosen(model: BasePCA, components: Sequence[int], count: int | None = None) -> list[int]:
    kept, components = len(report.summary(model)), np.ravel(components).tolist()
    valid = all(arguments.is_integer(number) and 1 <= number <= kept for number in components)
    if not valid or not len(components) or len(components) != (count or len(components)):
        raise ValueError(
            f"components={tuple(components)} must be {count or 'some'} numbers from 1 to the "
            f"model's {kept}. Choose others, or fit more components."
        )
    return [number - 1 for number in components]


def _heaviest(table: Any, top: int) -> Any:
    """In their own order."""
    weights = np.square(table.to_numpy()).sum(axis=1)
    return table.iloc[np.sort(np.argsort(-weights)[: arguments.count("top", top, least=1)])]


def _classes(labels: Any, n: int) -> tuple[HostArray, list[str], HostArray | None]:
    """Each row's class and the classes' names, or else values for a colour scale."""
    if labels is None:
        return np.zeros(n, int), [], None
    pandas = extra("pandas", "plot", "A plot")
    series = pandas.Series(
        labels
        if isinstance(labels, list | tuple | pandas.Series | pandas.Categorical)
        else on_host(labels).reshape(-1)
    )
    if len(series) != n:
        raise ValueError(f"There are {len(series)} labels for {n} rows. Pass one for each row.")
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


def _short(name: Any) -> str:
    text = "".join(char if char.isprintable() else " " for char in str(name))
    return text if len(text) <= _LONGEST_NAME else f"{text[: _LONGEST_NAME - 11]}…{text[-10:]}"
