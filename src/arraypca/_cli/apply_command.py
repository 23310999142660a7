"""`arraypca apply` transforms or encodes more rows with a saved model."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from .._backend.space import HostArray
from .._io.matrix import FileMatrix
from .._io.writing.drafts import atomically
from .._pca.fitted import Fitted
from .._pca.model.outliers import Distances
from .._search import drift
from .._search.code_facts import CodeFacts
from .._search.compressor import Compressor
from .._search.index import Index
from .._storage.saving import load
from .common import check_outputs, origin, show, size, warn
from .labels import Labels, kept
from .outlier_columns import judge
from .remembering import as_remembered, open_as_fitted
from .results import (
    check_columns_to_add,
    check_result,
    holds_ids,
    refuse_codes_for_people,
    result_file,
)
from .source import Source

# These limit the sample on which the new rows' reconstruction error is measured.
_SAMPLED_ROWS = 2000
_SAMPLED_CELLS = 2**23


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
    """Transform the `inputs` with a saved PCA, compressor or index, and write the result.

    The arguments are the command's options. A warning is printed if the model fits these rows much
    worse than it did its own.
    """
    loaded = load(model)
    fitted = (loaded.compressor if isinstance(loaded, Index) else loaded).set_params(device=device)
    if isinstance(fitted, Compressor):
        refuse_codes_for_people(output)
        if outliers:
            raise ValueError(
                f"--outliers is for a PCA, but {str(model)!r} compresses. Leave it out."
            )
    check_columns_to_add(output, keep, outliers)
    remembered = loaded.id_column if isinstance(loaded, Index) else vars(loaded).get("id_column_")
    names = list(getattr(fitted, "feature_names_in_", []))
    labels = Labels(keep, as_remembered(source, fitted))
    rows = open_as_fitted(inputs, labels.source, fitted, remembered)
    if holds_ids(output) and not isinstance(fitted, Compressor):
        rows = rows.with_own_ids()
    check_outputs([output], [model, *rows.paths], force)
    check_result(output, rows, needs_ids=source.id_column is not None and not rows.is_transposed)
    copied = kept(labels.read(rows), keep, rows)
    facts, read = origin(rows)
    lines = [read]
    measures = dict[str, HostArray]()
    if outliers:
        measures, more_facts, line = judge(fitted, rows)
        facts |= more_facts
        lines.append(line)

    with (
        atomically(output) as (draft,),
        result_file(output, draft, rows, fitted, copied, measures) as array,
    ):
        result = fitted.set_output(transform="default").transform(rows, out=array)
        fit_facts = _reconstruction(fitted, rows.with_columns(names) if names else rows, result)
        wrote = f"{len(result):,} x {result.shape[1]:,} {result.dtype}, {size(result.nbytes)}"
        del result  # a file that is still mapped cannot be moved on Windows

    facts |= {"rows": len(rows), "output_bytes": output.stat().st_size} | fit_facts
    if facts.get("worse"):
        error, usual = facts["reconstruction_error"], facts["fit_reconstruction_error"]
        effect = "expect less recall" if isinstance(fitted, Compressor) else "the scores miss more"
        warn(drift.complaint(error, usual, effect))
    show(facts, [*lines, f"Wrote      {wrote}"], json)


def _reconstruction(fitted: Any, rows: FileMatrix, result: HostArray) -> dict[str, Any]:
    """Compare the model's reconstruction error on a sample of `rows` with that on its own rows.

    `result` is the model's output for `rows`. Returns both errors as facts for `--json`, with
    "worse" true if the new one deserves a warning. Returns no facts if they cannot be compared.
    """
    if not len(rows):
        return {}
    if isinstance(fitted, Compressor):
        error = CodeFacts(fitted).error_on(rows, _SAMPLED_ROWS)
        usual = fitted.reconstruction_error_
        limit = drift.MUCH_WORSE * usual
    else:
        shares = np.asarray(getattr(fitted, "explained_variance_ratio_", ()), float)
        pca = Fitted.of(fitted)
        model = pca.projection.current()
        if not shares.any() or model.columns.effective_rows <= len(shares) + 1:
            return {}  # the model does not say what its fit missed, or the fit could miss nothing
        count = min(len(rows), _SAMPLED_ROWS, max(_SAMPLED_CELLS // rows.shape[1], 20))
        sampled = np.sort(np.random.default_rng(0).choice(len(rows), count, replace=False))
        restored = pca.in_fitted_units(fitted.inverse_transform(result[sampled]))
        missed = pca.in_fitted_units(rows.with_holes().take(sampled)) - restored
        squares = np.square(missed / model.columns.units, dtype=float)
        error = float(np.nansum(squares) / count / model.columns.total)
        usual = max(1 - float(shares.sum()), 0)
        # Even rows like the fit's are missed by more, and the mean of a few varies by chance.
        growth = Distances(model, model.columns.effective_rows).growth_for_new_rows()
        limit = max(drift.MUCH_WORSE, 1 + 3 * math.sqrt(2 / count)) * growth * usual
    worse = bool(error > max(limit, drift.HARMLESS))
    return {"reconstruction_error": error, "fit_reconstruction_error": usual, "worse": worse}
