"""The report of `arraypca fit`: one page of HTML, with its pictures inside it and no scripts."""

import base64
import io
import warnings
from collections.abc import Callable
from importlib import metadata, resources
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure

from .. import plot, report
from .._backend.space import HostArray
from .._data import dataset
from .._drawing import points, text
from .._drawing.shares import percent
from .._estimators.pca import PCA
from .._files.matrix import FileMatrix
from .._files.ranges import with_ranges
from .._files.side_columns import SideColumn
from .outliers import model_for_outliers

_MOST_ROWS, _MOST_NAMES, _MOST_COMPONENTS, _NAMED_OUTLIERS = 25, 200, 6, 10
_RULING_SHARE = 0.9
_WIDEST_EXPLAINED = 2000  # columns, as finding a row's oddest cell takes a square matrix of them


def page(
    pca: PCA,
    rows: FileMatrix,
    holes: HostArray,
    colour: SideColumn | None = None,
    command: str = "",
) -> str:
    """Write the report of a model and the rows that it was fitted on.

    `holes` counts the missing cells of each column. `colour` has a value for each row, and
    `command` is the line that made the page, quoted for a shell.
    """
    summary, loadings = report.summary(pca), report.loadings(pca)
    features = loadings.index
    leading = model_for_outliers(pca)
    outliers = report.outliers(leading, rows)
    limits = np.array([outliers.attrs["t2_limit"], outliers.attrs["q_limit"] or np.inf])
    excess = (outliers[["t2", "q"]].to_numpy() / limits).max(axis=1)
    farthest = np.argsort(-excess, kind="stable")[:_MOST_ROWS]
    worst = farthest[: outliers["outlier"].sum()]
    listed = outliers.iloc[worst]
    if len(worst) and len(features) <= _WIDEST_EXPLAINED:
        listed = listed.assign(column=features[_oddest_cells(leading, rows, worst)])
    shown = loadings.iloc[:, :_MOST_COMPONENTS]
    heaviest = np.sort(np.argsort(-np.square(shown.to_numpy()).sum(axis=1))[:_MOST_ROWS])
    variances = pca._model.columns.variances
    is_ruled = len(variances) > 2 and variances.max() > _RULING_SHARE * variances.sum() > 0

    named = farthest[: np.clip(len(worst), 3, _NAMED_OUTLIERS)]
    pictures = {
        "scree": _picture(lambda ax: plot.scree(pca, ax=ax)),
        "loadings": _picture(lambda ax: plot.loadings(pca, ax=ax)),
        "outliers": _picture(lambda ax: _draw_outliers(ax, outliers, named)),
    }
    if len(summary) > 1:
        draw = plot.biplot if rows.names else plot.scores
        names = _some_names(outliers.index, worst)
        labels = colour and colour.values
        pictures["scores"] = _picture(lambda ax: draw(pca, rows, labels, names=names, ax=ax), 9)

    source = resources.files(__package__).joinpath("page.html.jinja").read_text("utf-8")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {"percent": percent, "count": "{:,}".format, "figure": _figure}
    return environment.from_string(source).render(
        pca=pca,
        rows=rows,
        files=[path.name for path in rows.paths],
        used=with_ranges(rows.names) if rows.names else [rows.key] * bool(rows.key),
        left_out=with_ranges(rows.left_out),
        constant=list(features[variances == 0]),
        holes=[(features[at], holes[at]) for at in np.argsort(-holes, kind="stable") if holes[at]],
        ruler=is_ruled and (features[variances.argmax()], variances.max() / variances.sum()),
        summary=summary,
        loadings=shown.iloc[heaviest],
        outliers=outliers,
        outlier_components=leading.n_components_,
        worst=listed,
        pictures=pictures,
        command=command,
        most_rows=_MOST_ROWS,
        most_names=_MOST_NAMES,
        version=metadata.version("arraypca"),
    )


def _figure(value: float) -> str:
    if value == np.inf:
        return "unknown, for too few rows"
    return f"{value:,.0f}" if 1e3 <= value < 1e9 else f"{value:.4g}"


def _oddest_cells(pca: PCA, rows: FileMatrix, wanted: HostArray) -> HostArray:
    """For each of these rows, the column that is farthest from what its others predict."""
    ascending, places = np.unique(wanted, return_inverse=True)
    values, projection = rows.with_holes().take(ascending)[places], pca._projection()
    scores = pca._map(projection.scores, projection, dataset(values))
    known, precision = ~np.isnan(values), pca.get_precision()
    centred = np.where(known, values, pca.inverse_transform(scores)) - pca.mean_
    return (known * np.abs(centred @ precision) / np.sqrt(precision.diagonal())).argmax(axis=1)


def _some_names(index: Any, worst: HostArray) -> HostArray:
    """Those of all the rows if they are few, and otherwise those of the worst outliers."""
    names = np.full(len(index), None)
    named = np.arange(len(index)) if len(index) <= 60 else worst[:_NAMED_OUTLIERS]
    names[named] = index[named]
    return names


def _draw_outliers(ax: Any, table: Any, named: HostArray) -> None:
    has_residuals = table.attrs["q_limit"] > 0
    places = table[["t2", "q"]].to_numpy()
    if not has_residuals:
        places = np.column_stack([np.arange(len(table)), table["t2"]])
    note = points.scatter(
        ax, places, table["outlier"].map({False: "no", True: "yes"}).rename("Outlier")
    )
    ax.set_title(note, loc="right", fontsize="small")
    limits = [(ax.axvline if has_residuals else ax.axhline, "t2_limit"), (ax.axhline, "q_limit")]
    for line, name in limits:
        if 0 < table.attrs[name] < np.inf:
            line(table.attrs[name], color="0.4", linestyle="--")
    along, across = "T², along the components", "Q, away from the components"
    ax.set(xlabel=along if has_residuals else "Row", ylabel=across if has_residuals else along)
    text.name_points(ax, places[named], table.index[named])


def _picture(draw: Callable[[Any], Any], width: float = 7) -> str:
    """As the address of an image."""
    figure, file = Figure((width, 4.8), dpi=144, layout="constrained"), io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the tables have every name in full
        draw(figure.subplots())
        figure.savefig(file, format="png", metadata={"Software": None})
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
