"""`arraypca apply`."""

import sys
from contextlib import suppress
from pathlib import Path

from .._codes import codec
from .._estimators.compressor import Compressor
from .._estimators.storage import load
from .._files.matrix import FileMatrix, open_matrix
from .._files.output import atomically
from .common import check_array_output, check_outputs, origin, show, size

_MUCH_WORSE, _HARMLESS = 1.5, 1e-4


def run(
    *,
    model: Path,
    inputs: list[str],
    key: str | None,
    device: str | None,
    output: Path,
    force: bool,
    json: bool,
) -> None:
    fitted = load(model).set_params(device=device)
    rows = _open(inputs, key, list(getattr(fitted, "feature_names_in_", [])))
    check_outputs([output], [model, *rows.paths], force)
    check_array_output(output)
    with atomically(output) as (draft,):
        if isinstance(fitted, Compressor):
            result = fitted.encode(rows, out=draft)
        else:
            result = fitted.set_output(transform="default").transform(rows, out=draft)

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


def _open(inputs: list[str], key: str | None, columns: list[str]) -> FileMatrix:
    """The model's own columns settle which matrix is meant, in a file that has them."""
    if key is None and columns:
        with suppress(ValueError):
            return open_matrix(inputs, key=columns)
    return open_matrix(inputs, key=key)
