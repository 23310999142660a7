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
from .common import check_outputs, origin, printable, refuse_other_than_model, show
from .labels import Labels, as_colour, kept
from .outlier_columns import judge
from .remembering import remember_reading
from .results import check_columns_to_add, check_format, check_result, result_file, write_loadings
from .source import Source

_USUAL_COMPONENTS = 50
_SHOWN_COMPONENTS = 10
_SHOWN_EMPTY_ROWS = 20
_COPIES_TO_IMPUTE = 7  # Imputing is refused unless so many float64 copies of the table would fit.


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
    """Fit a PCA to the `inputs`, write the outputs that were asked for, and print a summary.

    The arguments are the command's options. The outputs are checked before the fit, and none is put
    in place until all have been written.
    """
    outputs = _Outputs(output, loadings, model, report)
    _check_options(outputs, keep, color, samples, outliers)
    labels = Labels(keep if color is None else [*keep, color], source, samples)
    rows = labels.source.open(inputs).with_own_ids()
    outputs.check(rows, samples, force)
    columns = labels.read(rows)

    rank = _rank(components, rows)
    pca = PCA(rank, standardize=standardize, whiten=whiten, missing=missing, device=device)
    holes, empty_rows = _fit(pca, rows, log)
    remember_reading(pca, rows, source)
    facts, lines = _described(pca, rows, holes, empty_rows)
    lines[1:1] = labels.sheet_lines()
    measures = dict[str, HostArray]()
    if outliers:
        measures, more_facts, line = judge(pca, rows)
        facts |= more_facts
        lines.append(line)

    with atomically(*outputs.paths) as drafts:
        draft = dict(zip(outputs.paths, drafts, strict=True))
        if output:
            copied = kept(columns, keep, rows)
            with result_file(output, draft[output], rows, pca, copied, measures) as array:
                pca.transform(rows, out=array)
        if loadings:
            write_loadings(loadings, draft[loadings], pca)
        if model:
            save(pca, draft[model])
        if report:
            from .page import page

            colour = None if color is None else as_colour(columns[color])
            html = page(pca, rows, holes, colour, command_line)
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
        return [path for path in self if path]

    def check(self, rows: FileMatrix, samples: Path | None, force: bool) -> None:
        """Refuse, before any long work, an output that could not be written or must not be."""
        check_outputs(self.paths, [*rows.paths, *([samples] if samples else [])], force)
        if self.scores:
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
    """Refuse an option that would have no effect, or whose libraries are missing."""
    check_columns_to_add(outputs.scores, keep, outliers)
    if color is not None and not outputs.report:
        raise ValueError("--color is for the plots of the report. Pass --report too.")
    if samples and color is None and not keep:
        raise ValueError("--samples has the columns for --color and --keep. Pass one of those too.")
    if outputs.report:
        for library in ("jinja2", "matplotlib", "pandas"):
            extra(library, "plot", "A report")


def _rank(components: int | float | None, rows: FileMatrix) -> int | float:
    """Choose how many components to keep, or what share of the variance."""
    if isinstance(components, int) and components > min(rows.shape) > 1:
        raise ValueError(
            f"--components is {components}, but {rows.shape[0]:,} rows of {rows.shape[1]:,} "
            f"columns have only {min(rows.shape):,}."
        )
    return components or min(*rows.shape, _USUAL_COMPONENTS)


def _fit(pca: PCA, rows: FileMatrix, log: bool) -> tuple[HostArray, HostArray]:
    """Fit `pca` to the rows, or with `log` to log(1 + x), and report on their missing cells.

    Returns how many cells were imputed in each column, and the numbers of the rows with no cell.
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


def _described(
    pca: PCA, rows: FileMatrix, holes: HostArray, empty_rows: HostArray
) -> tuple[dict[str, Any], list[str]]:
    """Summarize a fit, as facts for `--json` and as lines of text.

    `holes` and `empty_rows` are the results of `_fit`.
    """
    facts, read = origin(rows)
    shares = pca.explained_variance_ratio_.astype(float)
    has_labels = len(empty_rows) and rows.ids is not None
    empty_labels = (np.asarray(rows.ids)[empty_rows] if has_labels else empty_rows).tolist()
    facts |= {
        "rows": len(rows),
        "empty_rows": empty_labels,
        "columns": rows.shape[1],
        "missing_cells": int(holes.sum()),
        "components": len(shares),
        "solver": pca.svd_solver_,
        "variances": pca.explained_variance_.tolist(),
        "shares": shares.tolist(),
    }
    facts["log"] = getattr(pca, "log_", False)
    how = " as log(1 + x)" if facts["log"] else ""
    if holes.any():
        how += f", with {holes.sum():,} missing cells imputed"
    facts["labels"] = rows.only_beside
    lines = [
        read,
        *([f"Labels     {listed(rows.only_beside)}, not fitted"] if rows.only_beside else []),
        f"Fitted     {len(rows) - len(empty_rows):,} rows of {rows.shape[1]:,} column(s){how}",
        *_skipped(empty_labels),
        f"Kept       {len(shares):,} component(s), with {shares.sum():.1%} of the variance",
        f"{'':<11}{'variance':>10}{'share':>9}{'cumulative':>12}",
    ]
    names = numbered(min(len(shares), _SHOWN_COMPONENTS))
    table = zip(names, pca.explained_variance_, shares, np.cumsum(shares), strict=False)
    lines += [
        f"{name:<11}{size:>10.4g}{share:>9.1%}{total:>12.1%}" for name, size, share, total in table
    ]
    return facts, lines


def _skipped(labels: list[Any]) -> list[str]:
    """Write the line about the rows that have no cell, given their ids or numbers, if any."""
    if not labels:
        return []
    shown = ", ".join(map(repr, labels[:_SHOWN_EMPTY_ROWS]))
    if len(labels) > _SHOWN_EMPTY_ROWS:
        shown += " and more, which --json lists"
    return [f"Skipped    {len(labels):,} row(s) with no cell, whose scores are zero: {shown}"]
