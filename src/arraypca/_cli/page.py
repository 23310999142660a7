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

_MOST_ROWS = 25  # that a table on the page lists
_MOST_NAMES = 200
_COMPONENTS_IN_LOADINGS = 6
_COMPONENTS_IN_PAIRS = 4
_LISTED_FOR_A_COMPONENT = 5
_MOST_ARROWS = 10
_NAMED_OUTLIERS = 10
_MOST_ROWS_TO_NAME_ALL = 60
_RULING_SHARE = 0.9  # The page points out a column that has more than this share of the variance.
# An outlier's oddest cell is found only among so many columns, as it takes a square matrix of them.
_WIDEST_EXPLAINED = 2000


def page(
    pca: PCA,
    rows: FileMatrix,
    holes: HostArray,
    colour: SideColumn | None = None,
    command: str = "",
) -> str:
    """Give the HTML of the report on a model and the rows that it was fitted on.

    `holes` counts the missing cells of each column. `colour` has a value for each row, and
    `command` is the line that made the page, quoted for a shell.
    """
    loadings = report.loadings(pca)
    outliers = _outliers_section(pca, rows, loadings.index)
    source = resources.files(__package__).joinpath("page.html.jinja").read_text("utf-8")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {"percent": percent, "count": "{:,}".format, "figure": _figure}
    return environment.from_string(source).render(
        pca=pca,
        is_logged=Fitted.of(pca).is_logged,
        rows=rows,
        files=[path.name for path in rows.paths],
        command=command,
        columns=_columns_section(pca, rows, loadings.index, holes),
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


def _columns_section(pca: PCA, rows: FileMatrix, names: Any, holes: HostArray) -> dict[str, Any]:
    """Gather the template's values on which columns were used, left out, constant or imputed.

    "ruler" has the name and the share of a column with nearly all the variance, if there is one.
    """
    variances = _model_of(pca).columns.variances
    is_ruled = len(variances) > 2 and variances.max() > _RULING_SHARE * variances.sum() > 0
    key = [rows.key] if rows.key else []
    return {
        "used": with_ranges(rows.names) if rows.names else key,
        "left_out": with_ranges(rows.left_out),
        "constant": list(names[variances == 0]),
        "holes": [(names[at], holes[at]) for at in np.argsort(-holes, kind="stable") if holes[at]],
        "ruler": is_ruled and (names[variances.argmax()], variances.max() / variances.sum()),
    }


def _scores_section(
    pca: PCA, rows: FileMatrix, loadings: Any, colour: SideColumn | None, worst: HostArray
) -> dict[str, Any]:
    """Draw the biplot, and with a colour the pairs of components, from one pass over the rows.

    `worst` has the numbers of the farthest outliers. Rows that had no cell are left out.
    """
    fitted = Fitted.of(pca)
    count = _n_shown(pca, _COMPONENTS_IN_PAIRS if colour else 2)
    kept = _fitted_rows(pca, rows)
    scores = fitted.scores_on(rows, list(range(count)))[kept]
    column = None
    if colour:
        colour = SideColumn(colour.name, colour.values[kept], colour.is_blank[kept])
        column = colour_column(colour, scores)
    colouring = column.colouring if column else colours.plain(len(scores))

    named = np.searchsorted(kept, worst[np.isin(worst, kept)][:_NAMED_OUTLIERS])
    if len(scores) <= _MOST_ROWS_TO_NAME_ALL:
        outermost = points.outermost(scores[:, :2], len(scores))
        named = np.concatenate([named, outermost[~np.isin(outermost, named)]])
    shown = points.sample(scores, colouring)
    cloud = pictures.Cloud(scores, titles_of(fitted)[:count], colouring, shown)

    weights = loadings.iloc[:, :2]
    picked, _ = features.heaviest(weights.to_numpy(), _MOST_ARROWS if rows.names else 0)
    names = kept[named] if rows.ids is None else rows.ids[kept[named]]
    return {
        "colour": column,
        "n_components": count,
        "n_rows": len(scores),
        "n_drawn": len(shown),
        "n_arrows": len(picked),
        "pairs": column and pictures.pairs(cloud),
        "biplot": count > 1 and pictures.biplots(cloud, weights.iloc[picked], named, names),
    }


def _loadings_section(pca: PCA, loadings: Any) -> dict[str, Any]:
    """Gather the template's values on the loadings: a heat map, the weights and the heaviest."""
    count = _n_shown(pca, _COMPONENTS_IN_LOADINGS)
    weights = loadings.iloc[:, :count]
    return {
        "picture": pictures.loadings(weights, titles_of(Fitted.of(pca))[:count]),
        "is_whole": features.are_drawn_whole(weights.index),
        "weights": weights,
        "heaviest": {name: _heaviest_of(column) for name, column in weights.items()},
    }


def _heaviest_of(weights: Any) -> Any:
    """Take the heaviest few from the Series of one component's weights, heaviest first."""
    picked, _ = features.heaviest(weights.to_numpy()[:, None], _LISTED_FOR_A_COMPONENT)
    return weights.iloc[picked]


def _outliers_section(pca: PCA, rows: FileMatrix, names: Any) -> dict[str, Any]:
    """Judge every row, and gather the template's values on the outliers.

    Those are the limits, the count, a picture, and a table of the farthest outliers, with the name
    of each one's oddest column. "worst" has the row numbers of that table. `names` has the columns'
    names.
    """
    leading = model_for_outliers(pca)
    table = report.outliers(leading, rows)
    limits = np.array([table.attrs["t2_limit"], table.attrs["q_limit"] or np.inf])
    excess = (table[["t2", "q"]].to_numpy() / limits).max(axis=1)
    farthest = np.argsort(-excess, kind="stable")[:_MOST_ROWS]
    count = table["outlier"].sum()
    worst = farthest[:count]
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
        "picture": pictures.outliers(table, farthest[: np.clip(count, 3, _NAMED_OUTLIERS)]),
    }


def _model_of(pca: PCA) -> Model:
    """Give the model of the fit that the page reports on."""
    model = Fitted.of(pca).unedited
    assert model is not None  # the command has only just fitted it
    return model


def _n_shown(pca: PCA, most: int) -> int:
    """Count the components to draw: up to `most`, but no later one that is only rounding."""
    return int(np.clip(_model_of(pca).signal.sum(), 1, most))


def _fitted_rows(pca: PCA, rows: FileMatrix) -> HostArray:
    """List the numbers of the rows that took part in the fit: all but those with no cell."""
    if pca.n_samples_ == len(rows):
        return np.arange(len(rows))
    return np.flatnonzero(~np.isnan(rows.with_holes()[:]).all(axis=1))


def _figure(value: float) -> str:
    """Format a number for the page. Infinity stands for a limit that is unknown."""
    if value == np.inf:
        return "unknown, for too few rows"
    return f"{value:,.0f}" if 1e3 <= value < 1e9 else f"{value:.4g}"


def _oddest_cells(pca: PCA, rows: FileMatrix, wanted: HostArray) -> HostArray:
    """Find, in each `wanted` row, the column that is farthest from what its other cells predict.

    Returns a column's number for each row. A missing cell counts as a distance of 0.
    """
    ascending, places = np.unique(wanted, return_inverse=True)
    fitted = Fitted.of(pca)
    values = fitted.in_fitted_units(rows.with_holes().take(ascending)[places])
    scores = fitted.results_of(fitted.projection.scores, dataset(values))
    restored = fitted.in_fitted_units(pca.inverse_transform(scores))
    known = ~np.isnan(values)
    centred = np.where(known, values, restored) - pca.mean_
    precision = pca.get_precision()
    return (known * np.abs(centred @ precision) / np.sqrt(precision.diagonal())).argmax(axis=1)
