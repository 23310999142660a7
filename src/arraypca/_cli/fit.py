"""`arraypca fit`."""

from pathlib import Path
from typing import Any, Literal

import numpy as np

from .._backend import memory
from .._backend.space import HostArray
from .._data.containers import Named
from .._estimators.pca import PCA
from .._estimators.storage import save
from .._estimators.tables import numbered
from .._extras import extra
from .._files.arrow import IMPUTING
from .._files.matrix import FileMatrix
from .._files.output import atomically
from .common import check_outputs, origin, printable, refuse_other_than_model, remember_ids, show
from .results import check_result, result_file
from .source import Source

_USUAL_COMPONENTS, _SHOWN_COMPONENTS = 50, 10
_SHOWN_EMPTY_ROWS = 20
_COPIES_TO_IMPUTE = 7


def run(
    *,
    inputs: list[str],
    components: int | float | None,
    standardize: bool,
    whiten: bool,
    missing: Literal["error", "impute"],
    source: Source,
    device: str | None,
    output: Path | None,
    model: Path | None,
    report: Path | None,
    force: bool,
    json: bool,
) -> None:
    for library in ("jinja2", "matplotlib", "pandas") if report else ():
        extra(library, "plot", "A report")
    rows = source.open(inputs).with_own_ids()
    paths = [path for path in (output, model, report) if path]
    check_outputs(paths, rows.paths, force)
    if output:
        check_result(output, rows, needs_ids=False)
    if model:
        refuse_other_than_model(model)
    if report and report.exists() and report.resolve().suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"{str(report)!r} exists and is not a page, so it is not replaced.")
    if isinstance(components, int) and components > min(rows.shape) > 1:
        raise ValueError(
            f"--components is {components}, but {rows.shape[0]:,} rows of {rows.shape[1]:,} "
            f"columns have only {min(rows.shape):,}."
        )

    rank = components or min(*rows.shape, _USUAL_COMPONENTS)
    pca = PCA(rank, standardize=standardize, whiten=whiten, missing=missing, device=device)
    holes, empty_rows = _fit(pca, rows)
    remember_ids(pca, rows)
    with atomically(*paths) as drafts:
        draft = dict(zip(paths, drafts, strict=True))
        if output:
            with result_file(output, draft[output], rows, pca) as array:
                pca.transform(rows, out=array)
        if model:
            save(pca, draft[model])
        if report:
            from .page import page

            draft[report].write_text(page(pca, rows, holes), encoding="utf-8")
    facts, lines = _described(pca, rows, holes, empty_rows)
    show(facts, [*lines, *(f"Wrote      {printable(path)}" for path in paths)], json)


def _fit(pca: PCA, rows: FileMatrix) -> tuple[HostArray, HostArray]:
    """Fit the rows. Returns how many cells each column had imputed, and the rows with no cell."""
    if pca.missing == "error":
        try:
            pca.fit(rows)
        except ValueError as error:
            raise ValueError(str(error).replace(IMPUTING, "pass --missing impute")) from None
        return np.zeros(rows.shape[1], int), np.zeros(0, int)
    if rows.n_stored is not None:
        raise ValueError("--missing impute needs a dense table, but this is a sparse matrix.")
    if not memory.fits(needed := _COPIES_TO_IMPUTE * 8 * rows.shape[0] * rows.shape[1]):
        raise MemoryError(
            f"--missing impute holds the table in memory, and needs about {needed / 1e9:,.1f} GB, "
            "which is not free. Fit some of the rows, and pass the rest to `arraypca apply`."
        )
    values = rows.with_holes()[:]
    pca.fit(Named(values, rows.names))
    absent = np.isnan(values)
    is_empty = absent.all(axis=1)
    return absent[~is_empty].sum(axis=0), np.flatnonzero(is_empty)


def _described(
    pca: PCA, rows: FileMatrix, holes: HostArray, empty_rows: HostArray
) -> tuple[dict[str, Any], list[str]]:
    (facts, read), shares = origin(rows), pca.explained_variance_ratio_.astype(float)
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
    imputed = f", with {holes.sum():,} missing cells imputed" * bool(holes.any())
    lines = [
        read,
        f"Fitted     {len(rows) - len(empty_rows):,} rows of {rows.shape[1]:,} column(s){imputed}",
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
