"""The report of `arraypca fit`: one page of HTML, with its pictures inside it and no scripts."""

from importlib import metadata, resources
from typing import Any

import jinja2
import numpy as np

from .. import report
from .._backend.space import HostArray
from .._drawing import colours, features, points
from .._drawing.shares import percent, titles_of
from .._engine.datasets import dataset
from .._io.matrix import FileMatrix
from .._io.ranges import with_ranges
from .._io.side_columns import SideColumn
from .._pca.fitted import Fitted
from .._pca.model.model import Model
from .._pca.pca import PCA
from . import page_pictures as pictures
from .outlier_columns import model_for_outliers
from .page_groups import colour_column

# These limit what the page shows. More would tell more, but crowd a picture or lengthen a list
# until it could not be read on a phone.
_MOST_ROWS = 25  # in a table
_MOST_NAMES = 200  # in a list of columns
_COMPONENTS_IN_LOADINGS = 6
_COMPONENTS_IN_PAIRS = 4  # which make six pictures
_LISTED_FOR_A_COMPONENT = 5  # columns, in its table of the largest weights
_MOST_ARROWS = 10
_NAMED_OUTLIERS = 10
_FEWEST_NAMED = 3  # rows in the outliers' picture, even if fewer are outliers
_MOST_ROWS_TO_NAME_ALL = 60
# The page points out a column with more than this share of the variance, whose units are suspect.
_DOMINANT_SHARE = 0.9
# An outlier's oddest cell is found only among so many columns, as it takes a square matrix of them:
# 32 MB of float64 at this width.
_WIDEST_EXPLAINED = 2000


def page(
    pca: PCA,
    rows: FileMatrix,
    holes_by_column: HostArray,
    colour: SideColumn | None = None,
    command: str = "",
) -> str:
    """Give the HTML of `fit --report`, on a PCA that has just been fitted to `rows`.

    `holes_by_column` has each column's number of imputed cells. `colour` is the column of
    `--color`, with a value for each row, or None. `command` is the command line to quote at the
    foot of the page.
    """
    loadings = report.loadings(pca)
    outliers = _outliers_section(pca, rows, loadings.index)
    source = resources.files(__package__).joinpath("page.html.jinja").read_text("utf-8")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {"percent": percent, "count": "{:,}".format, "figure": _number_text}
    return environment.from_string(source).render(
        pca=pca,
        is_logged=Fitted.of(pca).is_logged,
        rows=rows,
        files=[path.name for path in rows.paths],
        command=command,
        columns=_columns_section(pca, rows, loadings.index, holes_by_column),
        summary=report.summary(pca),
        scree=pictures.scree(pca),
        scores=_scores_section(pca, rows, loadings, colour, outliers["worst"]),
        loadings=_loadings_section(pca, loadings),
        outliers=outliers,
        most_rows=_MOST_ROWS,
        most_names=_MOST_NAMES,
        most_groups=colours.MOST_GROUPS,
        blank_grey=colours.BLANK_GREY,
        version=metadata.version("arraypca"),
    )


def _columns_section(
    pca: PCA, rows: FileMatrix, names: Any, holes_by_column: HostArray
) -> dict[str, Any]:
    """Give the values for the HTML report's section on the columns, for a PCA fitted to `rows`.

    `names` is a pandas Index of the fitted columns' names, and `holes_by_column` has each one's
    number of imputed cells. In the result, "used", "left_out" and "constant" are lists of names.
    The first two shorten numbered names to ranges. "holes" has `(name, count)` for each column with
    imputed cells, most first. "dominant" has the "name" and "share" of a column with over 90% of
    the variance, or is None if there is none or there are under three columns.
    """
    variances = _model_of(pca).columns.variances
    dominant = None
    if len(variances) > 2 and variances.max() > _DOMINANT_SHARE * variances.sum() > 0:
        dominant = {"name": names[variances.argmax()], "share": variances.max() / variances.sum()}
    key = [rows.key] if rows.key else []
    most_holes_first = np.argsort(-holes_by_column, kind="stable")
    return {
        "used": with_ranges(rows.names) if rows.names else key,
        "left_out": with_ranges(rows.left_out),
        "constant": list(names[variances == 0]),
        "holes": [
            (names[at], holes_by_column[at]) for at in most_holes_first if holes_by_column[at]
        ],
        "dominant": dominant,
    }


def _scores_section(
    pca: PCA, rows: FileMatrix, loadings: Any, colour: SideColumn | None, worst: HostArray
) -> dict[str, Any]:
    """Give the values for the HTML report's plots of the scores, from one pass over the rows.

    `loadings` is a DataFrame of features by components, for the biplot's arrows. `colour` is the
    column of `--color`, or None. `worst` has the row numbers of the outliers, farthest first, of
    which the first ten are named. With at most 60 rows, all are named. Rows in which every cell is
    missing are left out.

    In the result, "biplot" has the pictures of the first two components, or is None if there is
    only one. "pairs" has a picture of each pair of up to four components, and "colour" says how the
    rows are coloured and how much that explains. Both are None without `colour`. "n_components",
    "n_rows", "n_drawn" (the rows that are drawn) and "n_arrows" are counts.
    """
    fitted = Fitted.of(pca)
    count = _n_shown(pca, _COMPONENTS_IN_PAIRS if colour else 2)
    in_fit = _fitted_rows(pca, rows)
    scores = fitted.scores_on(rows, list(range(count)))[in_fit]
    column = None
    if colour:
        colour = SideColumn(colour.name, colour.values[in_fit], colour.is_blank[in_fit])
        column = colour_column(colour, scores)
    colouring = column.colouring if column else colours.plain(len(scores))

    named_outliers = worst[np.isin(worst, in_fit)][:_NAMED_OUTLIERS]
    named = np.searchsorted(in_fit, named_outliers)  # their positions in `scores`
    if len(scores) <= _MOST_ROWS_TO_NAME_ALL:
        outermost = points.outermost(scores[:, :2], len(scores))
        named = np.concatenate([named, outermost[~np.isin(outermost, named)]])
    shown = points.sample(scores, colouring)
    cloud = pictures.Cloud(scores, titles_of(fitted)[:count], colouring, shown)

    weights = loadings.iloc[:, :2]
    picked, _ = features.heaviest(weights.to_numpy(), _MOST_ARROWS if rows.names else 0)
    names = in_fit[named] if rows.ids is None else rows.ids[in_fit[named]]
    return {
        "colour": column,
        "n_components": count,
        "n_rows": len(scores),
        "n_drawn": len(shown),
        "n_arrows": len(picked),
        "pairs": pictures.pairs(cloud) if column else None,
        "biplot": pictures.biplots(cloud, weights.iloc[picked], named, names)
        if count > 1
        else None,
    }


def _loadings_section(pca: PCA, loadings: Any) -> dict[str, Any]:
    """Give the values for the HTML report's section on the loadings of up to six components.

    `loadings` is a DataFrame of weights, features by components. In the result, "picture" is a heat
    map as a `data:` URL, and "is_whole" says whether that shows every feature. "weights" has those
    components' columns of `loadings`. "heaviest" has, by component, a Series of its five weights of
    the largest magnitude.
    """
    count = _n_shown(pca, _COMPONENTS_IN_LOADINGS)
    weights = loadings.iloc[:, :count]
    return {
        "picture": pictures.loadings(weights, titles_of(Fitted.of(pca))[:count]),
        "is_whole": features.are_drawn_whole(weights.index),
        "weights": weights,
        "heaviest": {name: _heaviest_of(column) for name, column in weights.items()},
    }


def _heaviest_of(weights: Any) -> Any:
    """Give the five entries of the largest magnitude in a Series of weights, largest first."""
    picked, _ = features.heaviest(weights.to_numpy()[:, None], _LISTED_FOR_A_COMPONENT)
    return weights.iloc[picked]


def _outliers_section(pca: PCA, rows: FileMatrix, names: Any) -> dict[str, Any]:
    """Find the outliers among `rows`, and give the values for the HTML report's section on them.

    `names` is a pandas Index of the columns' names. In the result, "count" is the number of
    outliers, by "n_components" leading components and the limits "t2_limit" and "q_limit". "worst"
    has the row numbers of up to 25 of them, farthest first. "listed" is a DataFrame of their
    distances, with the name of the column that fits each one worst, unless there are over 2,000
    columns. "picture" is a plot of the distances, as a `data:` URL.
    """
    leading = model_for_outliers(pca)
    table = report.outliers(leading, rows)
    farthest = _farthest_first(table)[:_MOST_ROWS]
    count = table["outlier"].sum()
    worst = farthest[:count]  # The outliers come before all other rows.
    named = farthest[: np.clip(count, _FEWEST_NAMED, _NAMED_OUTLIERS)]
    listed = table.iloc[worst]
    if count and len(names) <= _WIDEST_EXPLAINED:
        listed = listed.assign(column=names[_oddest_cells(leading, rows, worst)])
    return {
        "n_components": leading.n_components_,
        "t2_limit": table.attrs["t2_limit"],
        "q_limit": table.attrs["q_limit"],
        "count": count,
        "worst": worst,
        "listed": listed,
        "picture": pictures.outliers(table, named),
    }


def _farthest_first(table: Any) -> HostArray:
    """Order the rows of a DataFrame from `report.outliers`, and give their positions from 0.

    They are sorted by the larger of T² and Q, each as a multiple of its limit, largest first.
    """
    q_limit = table.attrs["q_limit"] or np.inf  # It is 0 if the components leave nothing to judge.
    multiples = table[["t2", "q"]].to_numpy() / np.array([table.attrs["t2_limit"], q_limit])
    return np.argsort(-multiples.max(axis=1), kind="stable")


def _model_of(pca: PCA) -> Model:
    """Give the internal `Model` of a PCA that has just been fitted, as the fit left it."""
    model = Fitted.of(pca).unedited
    assert model is not None  # the command has only just fitted it
    return model


def _n_shown(pca: PCA, most: int) -> int:
    """Count the components to draw: those with more variance than rounding, from 1 up to `most`."""
    return int(np.clip(_model_of(pca).signal.sum(), 1, most))


def _fitted_rows(pca: PCA, rows: FileMatrix) -> HostArray:
    """List the numbers, from 0, of the `rows` that took part in the fit of `pca` to them.

    Those are all but the rows in which every cell is missing.
    """
    if pca.n_samples_ == len(rows):
        return np.arange(len(rows))
    return np.flatnonzero(~np.isnan(rows.with_holes()[:]).all(axis=1))


def _number_text(value: float) -> str:
    """Format a number for the report: whole with commas from 1,000 to 1e9, or else to four digits.

    The digits are significant ones, so 0.012345 gives "0.01235". Infinity stands for a limit that
    could not be estimated, and gives "unknown, for too few rows".
    """
    if value == np.inf:
        return "unknown, for too few rows"
    return f"{value:,.0f}" if 1e3 <= value < 1e9 else f"{value:.4g}"


def _oddest_cells(pca: PCA, rows: FileMatrix, wanted: HostArray) -> HostArray:
    """Find, in each of some rows, the cell that is farthest from what its other cells predict.

    `wanted` has the numbers of those rows in `rows`. The prediction is that of the PCA's Gaussian
    model, and the distance is in its standard deviations. Returns a column's number for each wanted
    row, in their order. A missing cell counts as a distance of 0.
    """
    ascending, positions = np.unique(wanted, return_inverse=True)
    fitted = Fitted.of(pca)
    values = fitted.in_fitted_units(rows.with_holes().take(ascending)[positions])
    scores = fitted.results_of(fitted.projection.scores, dataset(values))
    restored = fitted.in_fitted_units(pca.inverse_transform(scores))
    known = ~np.isnan(values)
    centred = np.where(known, values, restored) - pca.mean_
    # For a Gaussian with the inverse covariance P, cell j differs from its conditional mean by
    # (x @ P)[j] / P[j, j], and its conditional variance is 1 / P[j, j].
    precision = pca.get_precision()
    return (known * np.abs(centred @ precision) / np.sqrt(precision.diagonal())).argmax(axis=1)
