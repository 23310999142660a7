"""Plots of what a fit found. They need matplotlib and pandas, from the `plot` extra.

Each takes a fitted PCA or IncrementalPCA, or a Pipeline that ends in one. It draws on `ax`, or on a
new figure, and returns the Axes. Components count from 1, as PC1 does.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from . import report
from ._backend.space import HostArray
from ._drawing import arrows, colours, features, heat_map, lettering, point_names, points, shares
from ._drawing.shares import titles_of
from ._engine.datasets.containers import row_labels
from ._extras import extra
from ._pca import arguments
from ._pca.fitted import Fitted

__all__ = ["biplot", "loadings", "scores", "scree"]

# The most points that get a name written beside them. More would hide the points.
_MOST_NAMED = 60
# By default a scree plot has a log scale if it has more bars than the first of these, and the
# tallest is more than the second times the median. Then most bars would be too low to compare. A
# few bars are easier to read on a plain scale, however they differ.
_MANY_BARS = 12
_STEEP_FALL = 12
_USUAL_COMPONENTS = 6  # in a heat map: about as many as have room for their whole titles
# The label of the heat map's colour bar, for each kind of loading.
_LOADING_NAMES = {"weights": "Weight", "correlations": "Correlation"}


def scree(
    model: Any, *, threshold: float | None = 0.95, log: bool | None = None, ax: Any = None
) -> Any:
    """Plot each component's share of the variance, their running total, and a threshold for it.

    Parameters
    ----------
    model : fitted PCA, IncrementalPCA or Pipeline
    threshold : float or None, default=0.95
        A share of the variance to mark, with the number of components that it takes.
    log : bool, optional
        Whether the shares have a log scale. By default they do if there are over 12, and most
        would be too small to see. The running total gets an axis of its own with a log scale, or
        if the tallest bar would be under half the plot's height.
    ax : Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from arraypca import PCA, plot
    >>> ax = plot.scree(PCA().fit(load_digits().data))
    >>> ax.get_legend().get_texts()[-1].get_text()
    '95% takes 29 components'
    """
    fitted = Fitted.of(model)
    component_shares = fitted.shares()
    if threshold is not None and not 0 < threshold <= 1:
        raise ValueError(f"threshold={threshold!r} must be a share between 0 and 1, such as 0.95.")
    if not component_shares.size:
        raise ValueError("This model has no components to draw. Fit at least one.")
    if log is None:
        is_steep = np.median(component_shares) < component_shares.max() / _STEEP_FALL
        log = bool(len(component_shares) > _MANY_BARS and is_steep)
    ax = _axes(ax)
    shares.draw(
        ax, component_shares, fitted.current().signal, threshold, arguments.flag("log", log)
    )
    lettering.mark_components(
        ax, np.arange(1, len(component_shares) + 1), titles_of(fitted), or_numbers=True
    )
    return ax


def scores(
    model: Any,
    X: Any,
    labels: Any = None,
    *,
    names: Any = None,
    components: Sequence[int] = (1, 2),
    ax: Any = None,
) -> Any:
    """Plot the rows of `X` as points on two components.

    Parameters
    ----------
    model : fitted PCA, IncrementalPCA or Pipeline
    X : anything that `transform` takes
        Of more than 20,000 rows a sample is drawn, which leaves out no class and no extreme.
    labels : one value for each row, optional
        Up to 20 classes get a colour each, or else the most common 19. More numbers get a scale.
        Blanks are grey. The name of a Series is the legend's title. If it has the index of `X` in
        another order, it is matched by that.
    names : one value for each row, or True, optional
        Written beside the points: up to 60 of them, from the outside in, where there is room.
        True takes the index or the ids of `X`. A row whose name is None or "" gets none.
    components : two integers, default=(1, 2)
        The components on the x and y axes, counted from 1.
    ax : Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from arraypca import PCA, plot
    >>> X, y = load_iris(return_X_y=True)
    >>> plot.scores(PCA(2).fit(X), X, y).get_xlabel()
    'PC1 (92.5%)'
    """
    ax, positions, note = _scatter(Fitted.of(model), X, labels, components, ax)
    lettering.note(ax, note)
    _name_points(ax, positions, X, names)
    return ax


def biplot(
    model: Any,
    X: Any,
    labels: Any = None,
    *,
    names: Any = None,
    components: Sequence[int] = (1, 2),
    top: int = 10,
    ax: Any = None,
) -> Any:
    """Plot the rows of `X` on two components, with an arrow along the weights of some features.

    Parameters
    ----------
    model : fitted PCA, IncrementalPCA or Pipeline
    X : anything that `transform` takes
    labels : one value for each row, optional
        The classes or numbers by which the points are coloured. `scores` has the details.
    names : one value for each row, or True, optional
        Written beside up to 60 of the outermost points. True takes the index or the ids of `X`.
    components : two integers, default=(1, 2)
        The components on the x and y axes, counted from 1.
    top : int, default=10
        How many features get an arrow. The two components take turns to pick their weight of the
        largest magnitude. The arrows share one scale, chosen to fill the plot.
    ax : Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from arraypca import PCA, plot
    >>> X = load_wine(as_frame=True).data
    >>> ax = plot.biplot(PCA(2, standardize=True).fit(X), X, top=2)
    >>> [text.get_text() for text in ax.texts]
    ['flavanoids', 'color_intensity']
    """
    fitted = Fitted.of(model)
    all_loadings = report.loadings(model).iloc[:, _chosen(fitted, components, count=2)]
    picked, _ = features.heaviest(all_loadings.to_numpy(), arguments.count("top", top, least=1))
    weights = all_loadings.iloc[np.sort(picked)]
    ax, positions, note = _scatter(fitted, X, labels, components, ax)
    lettering.note(ax, note, features.how_many(len(weights), len(all_loadings)))
    arrows.draw(ax, weights.to_numpy(), weights.index)
    _name_points(ax, positions, X, names)
    return ax


def loadings(
    model: Any,
    *,
    components: Sequence[int] | None = None,
    kind: Any = "weights",
    top: int | None = None,
    ax: Any = None,
) -> Any:
    """Draw a heat map of how each feature takes part in each component: `report.loadings`.

    Parameters
    ----------
    model : fitted PCA, IncrementalPCA or Pipeline
    components : integers, optional
        The components to draw, counted from 1. By default, the first 6.
    kind : {"weights", "correlations"}
        The entries of `components_`, or the correlation of each feature with each score.
    top : int, optional
        How many features to draw. The components take turns to pick their loading of the largest
        magnitude. By default it is 25, but a series of up to 400 is drawn whole: features whose
        names differ only in numbers that rise or fall throughout, such as years.
    ax : Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from arraypca import PCA, plot
    >>> ax = plot.loadings(PCA(2).fit(load_iris(as_frame=True).data))
    >>> ax.get_yticklabels()[0].get_text()
    'sepal length (cm)'
    """
    fitted = Fitted.of(model)
    all_loadings = report.loadings(model, kind)
    if components is None:
        components = range(1, min(all_loadings.shape[1], _USUAL_COMPONENTS) + 1)
    chosen = _chosen(fitted, components)
    if top is not None:
        top = arguments.count("top", top, least=1)
    table = all_loadings.iloc[:, chosen]
    limit = 1 if kind == "correlations" else np.abs(table.to_numpy()).max() or 1
    titles = titles_of(fitted)
    ax = _axes(ax)
    heat_map.draw(ax, table, [titles[index] for index in chosen], _LOADING_NAMES[kind], limit, top)
    return ax


def _scatter(
    fitted: Fitted, X: Any, labels: Any, components: Sequence[int], ax: Any
) -> tuple[Any, HostArray, str | None]:
    """Plot the scores of the rows of `X` on two `components`, which count from 1.

    `labels` has a value for each row, by which it is coloured, or is None. `ax` is the matplotlib
    axes, or None for a new figure. Returns the axes, the (n_rows, 2) scores of all the rows, and a
    note such as "20,100 of 50,000 rows", which is None if all are drawn.
    """
    chosen = _chosen(fitted, components, count=2)
    positions = fitted.scores_on(X, chosen)
    colouring: colours.Colouring = colours.plain(len(positions))
    if labels is not None:
        series = points.one_for_each(_aligned(labels, X), len(positions), "labels")
        colouring = colours.of_labels(series)
    titles = titles_of(fitted)
    ax = _axes(ax)
    ax.set(xlabel=titles[chosen[0]], ylabel=titles[chosen[1]])
    shown = points.sample(positions, colouring)
    points.scatter(ax, positions, colouring, shown)
    if labels is not None:
        colouring.add_legend(ax, _title_of(labels))
    return ax, positions, points.how_many(len(shown), len(positions))


def _title_of(labels: Any) -> str:
    """Give a title for the legend of `labels`: the name of a named Series, or else "Label"."""
    name = getattr(labels, "name", None)
    return name if isinstance(name, str) and name and hasattr(labels, "to_numpy") else "Label"


def _aligned(values: Any, X: Any) -> Any:
    """Reorder a pandas Series of `values` to match the rows of the DataFrame `X`, by their index.

    That is done only if they are as long, and the Series' index has no repeats and has every entry
    of the index of `X`. In every other case, as for lists and arrays, `values` is returned as it
    is.
    """
    if not (hasattr(values, "reindex") and hasattr(values, "iloc") and hasattr(X, "iloc")):
        return values
    ours = values.index
    theirs = X.index
    is_shuffled = len(ours) == len(theirs) and ours.is_unique and theirs.isin(ours).all()
    return values.reindex(theirs) if is_shuffled else values


def _name_points(ax: Any, positions: HostArray, X: Any, names: Any) -> None:
    """Write names on `ax` beside up to 60 rows' points, from the outside in, where there is room.

    `positions` has the (x, y) at which each row of `X` was drawn. `names` has a name for each row,
    where None or "" means none. It may instead be True, for the index, the ids or else the row
    numbers of `X`, or None or False, to write nothing.
    """
    if names is None or names is False:
        return
    if names is True and (names := row_labels(X)) is None:
        names = np.arange(len(positions))
    names = points.one_for_each(_aligned(names, X), len(positions), "names")
    named = np.flatnonzero(names.notna() & (names.astype(object) != ""))
    named = named[points.outermost(positions[named], _MOST_NAMED)]
    point_names.write(ax, positions[named], names.iloc[named].tolist())


def _axes(ax: Any) -> Any:
    """Give `ax`, or the axes of a new figure if it is None."""
    if ax is not None:
        return ax
    return extra("matplotlib.pyplot", "plot", "A plot").subplots(layout="constrained")[1]


def _chosen(fitted: Fitted, components: Sequence[int], count: int | None = None) -> list[int]:
    """Turn the numbers of some `components`, which count from 1, into a list of indices from 0.

    Raises ValueError if there are none, if the fitted PCA lacks one of them, or if `count` is given
    and there are not exactly that many.
    """
    n_components = len(fitted.shares())
    components = np.ravel(components).tolist()
    valid = all(
        arguments.is_integer(number) and 1 <= number <= n_components for number in components
    )
    if not valid or not len(components) or len(components) != (count or len(components)):
        raise ValueError(
            f"components={tuple(components)} must be {count or 'some'} numbers from 1 to the "
            f"model's {n_components}. Choose others, or fit more components."
        )
    return [number - 1 for number in components]
