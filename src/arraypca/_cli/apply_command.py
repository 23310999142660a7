"""`arraypca apply` transforms or encodes more rows with a saved model."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from .._backend.space import HostArray
from .._io.matrix import FileMatrix
from .._io.writing.drafts import atomically
from .._pca.fitted import Fitted
from .._pca.model.model import Model
from .._pca.model.outliers import Distances
from .._search import drift
from .._search.code_facts import CodeFacts
from .._search.compressor import Compressor
from .._search.index import Index
from .._storage.saving import load
from .common import check_outputs, describe_input, show, size_text, warn
from .labels import Labels, columns_to_keep
from .outlier_columns import judge
from .remembering import as_remembered, open_as_fitted
from .results import (
    check_columns_to_add,
    check_result,
    is_table,
    refuse_csv_or_excel,
    result_file,
)
from .source import Source

# These size the sample on which the new rows' reconstruction error is measured. A larger one is
# steadier, but is read and decoded in memory. With 2,000 Gaussian rows the mean error varies by at
# most sqrt(2 / 2000), or 3%, which is far below the excess that is worth a warning.
_SAMPLED_ROWS = 2000
_SAMPLED_CELLS = 2**23  # 64 MiB of float64
# However wide the rows are, so many are sampled. A smaller sample needs a larger allowance for
# chance, which for 20 rows is 1 + 3 * sqrt(2 / 20), or 1.95 times the usual error.
_FEWEST_SAMPLED_ROWS = 20
# An error must be so many standard deviations above the usual one, to be more than chance.
_DEVIATIONS = 3


def run(
    *,
    model: Path,
    inputs: list[str],
    source: Source,
    device: str | None,
    keep: list[str],
    outliers: bool,
    output: Path,
    force: bool,
    json: bool,
) -> None:
    """Transform the files `inputs` with the model in the file `model`, and write `output`.

    A PCA gives scores, and a compressor or an index gives codes. `source` has the options for
    reading the files, and `device` names a GPU or is None. `keep` names columns to copy from the
    input to a table, and `outliers` adds each row's T², Q and verdict to a PCA's table. `force`
    lets an existing output be replaced.

    Prints what was read and written, as JSON if `json`. Warns if the model reconstructs these rows
    much worse than it did those of its fit.
    """
    saved = load(model)
    estimator = saved.compressor if isinstance(saved, Index) else saved
    estimator.set_params(device=device)
    if isinstance(estimator, Compressor):
        refuse_csv_or_excel(output)
        if outliers:
            raise ValueError(
                f"--outliers is for a PCA, but {str(model)!r} compresses. Leave it out."
            )
    check_columns_to_add(output, keep, outliers)
    fit_id_column = saved.id_column if isinstance(saved, Index) else vars(saved).get("id_column_")
    fit_columns = list(getattr(estimator, "feature_names_in_", []))
    labels = Labels(keep, as_remembered(source, estimator))
    rows = open_as_fitted(inputs, labels.source, estimator, fit_id_column)
    if is_table(output) and not isinstance(estimator, Compressor):
        rows = rows.with_own_ids()  # With no id column, row names such as a pandas index serve.
    check_outputs([output], [model, *rows.paths], force)
    # In a transposed table `--id-column` names the genes, and so does not ask for the rows' ids.
    needs_ids = source.id_column is not None and not rows.is_transposed
    check_result(output, rows, needs_ids)
    copied = columns_to_keep(labels.read(rows), keep, rows)
    facts, read = describe_input(rows)
    lines = [read]
    measures = dict[str, HostArray]()
    if outliers:
        measures, more_facts, line = judge(estimator, rows)
        facts |= more_facts
        lines.append(line)

    # If the output is a table, it is written from the .npy file when `result_file` is left.
    with (
        atomically(output) as (draft,),
        result_file(output, draft, rows, estimator, copied, measures) as npy_path,
    ):
        result = estimator.set_output(transform="default").transform(rows, out=npy_path)
        # `transform` finds the fit's columns by name, but the error is taken cell by cell.
        in_fit_order = rows.with_columns(fit_columns) if fit_columns else rows
        error_facts = _reconstruction(estimator, in_fit_order, result)
        wrote = f"{len(result):,} x {result.shape[1]:,} {result.dtype}, {size_text(result.nbytes)}"
        del result  # a file that is still mapped cannot be moved on Windows

    facts |= {"rows": len(rows), "output_bytes": output.stat().st_size} | error_facts
    if facts.get("worse"):
        error, usual = facts["reconstruction_error"], facts["fit_reconstruction_error"]
        effect = (
            "expect less recall" if isinstance(estimator, Compressor) else "the scores miss more"
        )
        warn(drift.complaint(error, usual, effect))
    show(facts, [*lines, f"Wrote      {wrote}"], json)


def _reconstruction(estimator: Any, rows: FileMatrix, result: HostArray) -> dict[str, Any]:
    """Compare a PCA's or compressor's reconstruction error on new `rows` with that of its fit.

    `rows` must have the fit's columns, in their order. `result` is the estimator's scores or codes
    for all the `rows`, of which a sample is measured. Returns entries for `--json`:
    "reconstruction_error" and "fit_reconstruction_error", which are relative squared errors, and
    "worse", which is true if the first deserves a warning. Returns {} if there are no rows or known
    cells, or no error of the fit to compare with.
    """
    if not len(rows):
        return {}
    if isinstance(estimator, Compressor):
        error = CodeFacts(estimator).error_on(rows, _SAMPLED_ROWS)
        usual = estimator.reconstruction_error_
        limit = drift.MUCH_WORSE * usual
    elif errors := _errors_of_pca(estimator, rows, result):
        error, usual, limit = errors
    else:
        return {}
    worse = bool(error > max(limit, drift.HARMLESS))
    return {"reconstruction_error": error, "fit_reconstruction_error": usual, "worse": worse}


def _errors_of_pca(
    pca: Any, rows: FileMatrix, scores: HostArray
) -> tuple[float, float, float] | None:
    """Measure how much a PCA's components miss of a sample of new `rows`, given all their `scores`.

    Returns `(error, usual, limit)`: the mean squared error of the sample's rows, that of the fit's
    own rows, and the error above which the new rows are unlike those. Each is a share of the fit's
    total variance. With missing cells, the error of the known ones is scaled up to whole rows.

    Returns None if the model does not say what its fit missed, if the fit had so few rows that it
    could miss nothing, or if the sample has no known cell to judge by.
    """
    shares = np.asarray(getattr(pca, "explained_variance_ratio_", ()), float)
    fitted = Fitted.of(pca)
    model = fitted.projection.current()
    if not shares.any() or model.columns.effective_rows <= len(shares) + 1:
        return None
    affordable = max(_SAMPLED_CELLS // rows.shape[1], _FEWEST_SAMPLED_ROWS)
    count = min(len(rows), _SAMPLED_ROWS, affordable)
    sampled = np.sort(np.random.default_rng(0).choice(len(rows), count, replace=False))
    restored = fitted.in_fitted_units(pca.inverse_transform(scores[sampled]))
    missed = fitted.in_fitted_units(rows.with_holes().take(sampled)) - restored
    squares = np.square(missed / model.columns.units, dtype=float)
    whole_rows = _as_whole_rows(model, np.isnan(squares))
    if not whole_rows:
        return None
    error = float(np.nansum(squares) / whole_rows / model.columns.total)
    usual = max(1 - float(shares.sum()), 0)
    # Even rows like the fit's are missed by more, as the components were not fitted to them.
    growth = Distances(model, model.columns.effective_rows).growth_for_new_rows()
    # A Gaussian row's squared error varies most if it lies along one direction. It is then
    # chi-squared with one degree of freedom, whose variance is twice the square of its mean.
    by_chance = 1 + _DEVIATIONS * math.sqrt(2 / whole_rows)
    return error, usual, max(drift.MUCH_WORSE, by_chance) * growth * usual


def _as_whole_rows(model: Model, is_hole: HostArray) -> float:
    """Count how many whole rows the known cells of a sample are worth, for a mean error.

    `is_hole` is (n_rows, n_columns), and True for each missing cell. With none, this gives n_rows.
    A cell counts in proportion to the variance that the components of `model` leave of its column,
    since a few columns may have nearly all of a row's error.
    """
    if not is_hole.any():
        return len(is_hole)
    explained = model.variances @ np.square(model.exact_components)
    left = np.maximum(model.columns.variances - explained, 0)
    return float(np.average((~is_hole).sum(axis=0), weights=left if left.any() else None))
