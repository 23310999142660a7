"""`arraypca fit` fits a PCA to some files, and writes its scores, the model and a report."""

from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from .._backend import memory
from .._backend.space import HostArray
from .._engine.datasets.containers import Named
from .._extras import extra
from .._io.matrix import FileMatrix
from .._io.readings import listed
from .._io.refusal import MissingCell
from .._io.writing.drafts import atomically
from .._pca.pca import PCA, fit_logged
from .._pca.table_labels import numbered
from .._storage.saving import save
from .common import check_outputs, describe_input, printable, refuse_other_than_model, show
from .labels import Labels, as_colour, columns_to_keep
from .outlier_columns import judge
from .remembering import remember_reading
from .results import check_columns_to_add, check_format, check_result, result_file, write_loadings
from .source import Source

_USUAL_COMPONENTS = 50  # the default of `--components`, as it is scanpy's
# The printed summary lists at most so many components and empty rows, to fit on a screen.
_SHOWN_COMPONENTS = 10
_SHOWN_EMPTY_ROWS = 20
# Imputing is refused unless so many float64 copies of the table would fit. With a tenth of the
# cells missing and 5 components, tracemalloc's peak with the table itself was 6.4 copies for
# 4,000 x 100, and 7.2 for 100 x 4,000.
_COPIES_TO_IMPUTE = 7


def run(
    *,
    inputs: list[str],
    source: Source,
    log: bool,
    components: int | float | None,
    standardize: bool,
    whiten: bool,
    missing: Literal["error", "impute"],
    device: str | None,
    keep: list[str],
    color: str | None,
    samples: Path | None,
    outliers: bool,
    output: Path | None,
    loadings: Path | None,
    model: Path | None,
    report: Path | None,
    command_line: str,
    force: bool,
    json: bool,
) -> None:
    """Fit a PCA to the files `inputs`, write the outputs that were asked for, and print a summary.

    `source` has the options for reading the files. `log` fits log(1 + x). `components` is a count,
    a share of the variance, or None for up to 50. `standardize`, `whiten`, `missing` and `device`
    are passed to `PCA`.

    The outputs are the scores (`output`), the `loadings`, the saved `model` and a page of HTML
    (`report`), each None if it is not wanted. They are checked before the fit, and none is put in
    place until all have been written. `force` lets existing ones be replaced.

    `keep` names columns to copy to the scores, and `color` the one that colours the report's
    points. They come from the table `samples`, matched by id, or else from the inputs. `outliers`
    adds each row's T², Q and verdict to the scores. The report quotes `command_line`. `json` prints
    the summary as JSON.
    """
    outputs = _Outputs(output, loadings, model, report)
    _check_options(outputs, keep, color, samples, outliers)
    labels = Labels(keep if color is None else [*keep, color], source, samples)
    rows = labels.source.open(inputs).with_own_ids()
    outputs.check(rows, samples, force)
    columns = labels.read(rows)

    wanted = _n_components(components, rows)
    pca = PCA(wanted, standardize=standardize, whiten=whiten, missing=missing, device=device)
    holes_by_column, empty_rows = _fit(pca, rows, log)
    remember_reading(pca, rows, source)
    facts, lines = _summary(pca, rows, holes_by_column, empty_rows, labels.sheet_lines())
    measures = dict[str, HostArray]()
    if outliers:
        measures, more_facts, line = judge(pca, rows)
        facts |= more_facts
        lines.append(line)

    with atomically(*outputs.paths) as drafts:
        draft = dict(zip(outputs.paths, drafts, strict=True))
        if output:
            copied = columns_to_keep(columns, keep, rows)
            with result_file(output, draft[output], rows, pca, copied, measures) as npy_path:
                pca.transform(rows, out=npy_path)
        if loadings:
            write_loadings(loadings, draft[loadings], pca)
        if model:
            save(pca, draft[model])
        if report:
            from .page import page

            colour = None if color is None else as_colour(columns[color])
            html = page(pca, rows, holes_by_column, colour, command_line)
            # The page names the files, and a file's name may have bytes that are not UTF-8.
            draft[report].write_text(html, encoding="utf-8", errors="replace")
    show(facts, [*lines, *(f"Wrote      {printable(path)}" for path in outputs.paths)], json)


class _Outputs(NamedTuple):
    """The paths of the files to write. Each is None if that file was not asked for."""

    scores: Path | None
    loadings: Path | None
    model: Path | None
    report: Path | None

    @property
    def paths(self) -> list[Path]:
        """The paths of the files that were asked for."""
        return [path for path in self if path]

    def check(self, rows: FileMatrix, samples: Path | None, force: bool) -> None:
        """Raise an error for any output that could not be written or must not be, before the fit.

        No output may be one of the inputs, which are the files of `rows` and the sample sheet
        `samples`, if there is one. An existing file is replaced only with `force`, and never by a
        file of another kind.
        """
        check_outputs(self.paths, [*rows.paths, *([samples] if samples else [])], force)
        if self.scores:
            # A .npy file may drop the ids, as `--id-column` also serves the report and the model.
            check_result(self.scores, rows, needs_ids=False)
        if self.loadings:
            check_format(self.loadings, rows.shape[1])
        if self.model:
            refuse_other_than_model(self.model)
        page = self.report
        if page and page.exists() and page.resolve().suffix.lower() not in (".html", ".htm"):
            raise ValueError(f"{str(page)!r} exists and is not a page, so it is not replaced.")


def _check_options(
    outputs: _Outputs, keep: list[str], color: str | None, samples: Path | None, outliers: bool
) -> None:
    """Raise ValueError for an option of `fit` that would have no effect without another one.

    `--keep` and `--outliers` need the scores to be written as a table, `--color` needs a report,
    and `--samples` needs `--color` or `--keep`. Raises ImportError if a library for the report or
    the outliers is missing.
    """
    check_columns_to_add(outputs.scores, keep, outliers)
    if color is not None and not outputs.report:
        raise ValueError("--color is for the plots of the report. Pass --report too.")
    if samples and color is None and not keep:
        raise ValueError("--samples has the columns for --color and --keep. Pass one of those too.")
    if outputs.report:
        for library in ("jinja2", "matplotlib", "pandas"):
            extra(library, "plot", "A report")


def _n_components(components: int | float | None, rows: FileMatrix) -> int | float:
    """Turn `--components` into PCA's `n_components`, for a fit of `rows`.

    A count or a share of the variance is returned as it is. None gives 50, or the matrix's shorter
    side if that is less. Raises ValueError for a count above that side, unless the matrix has under
    two rows or columns. That is left to `PCA`, which can say that there are too few rows.
    """
    if isinstance(components, int) and components > min(rows.shape) > 1:
        raise ValueError(
            f"--components is {components}, but {rows.shape[0]:,} rows of {rows.shape[1]:,} "
            f"columns have only {min(rows.shape):,}."
        )
    return components or min(*rows.shape, _USUAL_COMPONENTS)


def _fit(pca: PCA, rows: FileMatrix, log: bool) -> tuple[HostArray, HostArray]:
    """Fit `pca` in place to the rows, or with `log` to log(1 + x), and count their missing cells.

    Returns `(holes_by_column, empty_rows)`. The first has each column's number of imputed cells.
    The second has the numbers, from 0, of the rows in which every cell is missing, which are not
    fitted or counted in the first. Unless `pca.missing` is "impute", a missing cell is a
    ValueError. Imputing reads the whole table, which must be dense and fit in memory.
    """
    fit = partial(fit_logged, pca) if log else pca.fit
    if pca.missing == "error":
        try:
            fit(rows)
        except MissingCell as error:
            raise ValueError(error.worded("pass --missing impute")) from None
        return np.zeros(rows.shape[1], int), np.zeros(0, int)
    if rows.n_stored is not None:
        raise ValueError("--missing impute needs a dense table, but this is a sparse matrix.")
    if not memory.fits(needed := _COPIES_TO_IMPUTE * 8 * rows.shape[0] * rows.shape[1]):
        raise MemoryError(
            f"--missing impute holds the table in memory, and needs about {needed / 1e9:,.1f} GB, "
            "which is not free. Fit some of the rows, and pass the rest to `arraypca apply`."
        )
    values = rows.with_holes()[:]
    fit(Named(values, rows.names))
    absent = np.isnan(values)
    is_empty = absent.all(axis=1)
    return absent[~is_empty].sum(axis=0), np.flatnonzero(is_empty)


def _summary(
    pca: PCA,
    rows: FileMatrix,
    holes_by_column: HostArray,
    empty_rows: HostArray,
    sheet_lines: list[str],
) -> tuple[dict[str, Any], list[str]]:
    """Summarize the fit of `pca` to `rows`, as `(dict for --json, lines to print otherwise)`.

    Both say what was read and fitted, and give the components' variances and their shares of the
    total: all in the dict, and the first ten in the lines. `holes_by_column` has each column's
    number of imputed cells. `empty_rows` has the numbers, from 0, of the rows in which every cell
    is missing. `sheet_lines` are ready-made lines about the sample sheet, which go after the first
    line.
    """
    facts, read = describe_input(rows)
    shares = pca.explained_variance_ratio_.astype(float)
    has_ids = len(empty_rows) and rows.ids is not None
    empty_ids = (np.asarray(rows.ids)[empty_rows] if has_ids else empty_rows).tolist()
    facts |= {
        "rows": len(rows),
        "empty_rows": empty_ids,
        "columns": rows.shape[1],
        "missing_cells": int(holes_by_column.sum()),
        "components": len(shares),
        "solver": pca.svd_solver_,
        "variances": pca.explained_variance_.tolist(),
        "shares": shares.tolist(),
    }
    facts["log"] = getattr(pca, "log_", False)
    how = " as log(1 + x)" if facts["log"] else ""
    if holes_by_column.any():
        how += f", with {holes_by_column.sum():,} missing cells imputed"
    facts["labels"] = rows.unfitted_side_columns
    lines = [
        read,
        *sheet_lines,
        *(
            [f"Labels     {listed(rows.unfitted_side_columns)}, not fitted"]
            if rows.unfitted_side_columns
            else []
        ),
        f"Fitted     {len(rows) - len(empty_rows):,} rows of {rows.shape[1]:,} column(s){how}",
        *_skipped(empty_ids),
        f"Kept       {len(shares):,} component(s), with {shares.sum():.1%} of the variance",
        f"{'':<11}{'variance':>10}{'share':>9}{'cumulative':>12}",
    ]
    names = numbered(min(len(shares), _SHOWN_COMPONENTS))
    table = zip(names, pca.explained_variance_, shares, np.cumsum(shares), strict=False)
    lines += [
        f"{name:<11}{size:>10.4g}{share:>9.1%}{total:>12.1%}" for name, size, share, total in table
    ]
    return facts, lines


def _skipped(ids: list[Any]) -> list[str]:
    """Give a list of one line to print, which says that some rows were not fitted and score zero.

    `ids` has the ids or the row numbers of the rows in which every cell is missing. The line counts
    them, and shows the first 20. If there are none, the list is empty.
    """
    if not ids:
        return []
    shown = ", ".join(map(repr, ids[:_SHOWN_EMPTY_ROWS]))
    if len(ids) > _SHOWN_EMPTY_ROWS:
        shown += " and more, which --json lists"
    return [f"Skipped    {len(ids):,} row(s) with no cell, whose scores are zero: {shown}"]
