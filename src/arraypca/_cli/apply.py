"""`arraypca apply`."""

import sys
from pathlib import Path

from .._codes import codec
from .._estimators.compressor import Compressor
from .._estimators.index import Index
from .._estimators.storage import load
from .._files.matrix import open_matrix
from .._files.output import atomically
from .common import check_outputs, open_like, origin, show, size
from .results import check_result, refuse_csv_codes, result_file

_MUCH_WORSE, _HARMLESS = 1.5, 1e-4


def run(
    *,
    model: Path,
    inputs: list[str],
    key: str | None,
    id_column: str | None,
    device: str | None,
    output: Path,
    force: bool,
    json: bool,
) -> None:
    fitted = load(model)
    fitted = (fitted.compressor if isinstance(fitted, Index) else fitted).set_params(device=device)
    if isinstance(fitted, Compressor):
        refuse_csv_codes(output)
    names = list(getattr(fitted, "feature_names_in_", []))
    rows = (
        open_matrix(inputs, key=key, id_column=id_column)
        if key
        else open_like(inputs, None, names, id_column)
    )
    check_outputs([output], [model, *rows.paths], force)
    check_result(output, rows)
    with atomically(output) as (draft,), result_file(output, draft, rows, fitted) as array:
        result = fitted.set_output(transform="default").transform(rows, out=array)

    facts, read = origin(rows)
    facts |= {"rows": len(result), "output_bytes": output.stat().st_size}
    if isinstance(fitted, Compressor) and len(rows):
        error = fitted._codec.error_of(codec.sample(fitted._rows(rows), 2000)[0])
        usual = fitted.reconstruction_error_
        worse = error > max(_MUCH_WORSE * usual, _HARMLESS)
        facts |= {"reconstruction_error": error, "fit_reconstruction_error": usual, "worse": worse}
        if worse:
            print(
                f"arraypca: these rows reconstruct much worse than those of the fit (error "
                f"{error:.3g} against {usual:.3g}), so expect less recall. Fit on rows like them.",
                file=sys.stderr,
            )
    wrote = (
        f"Wrote      {len(result):,} x {result.shape[1]:,} {result.dtype}, {size(result.nbytes)}"
    )
    show(facts, [read, wrote], json)
