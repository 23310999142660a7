"""`arraypca compress`."""

from pathlib import Path
from typing import Any

from tqdm import tqdm

from .._codes.packed import fewest_bytes
from .._codes.recall import NEIGHBOURS
from .._estimators.arguments import feature_names
from .._estimators.compressor import Compressor
from .._estimators.storage import save
from .._files.output import atomically
from .common import check_array_output, check_outputs, origin, show, size
from .trial import Trial


def run(
    *,
    n_bytes: int | None,
    components: int | None,
    recall: float | None,
    dtype: str | None,
    output: Path,
    model: Path,
    force: bool,
    json: bool,
    **reading: Any,
) -> None:
    if n_bytes is not None and dtype is not None:
        raise ValueError("--dtype is for plain vectors. Leave it out, or use --components.")
    if recall is not None and not 0 < recall <= 1:
        raise ValueError(f"--recall must be above 0 and at most 1, not {recall}.")
    trial = Trial(**reading)
    check_outputs([output, model], trial.paths, force)
    check_array_output(output)
    if recall is not None:
        compressor = _smallest(trial, recall, reading["metric"], dtype)
    else:
        compressor = trial.fit(n_bytes=n_bytes, n_components=components, dtype=dtype or "float32")
    with atomically(output, model) as (codes_draft, model_draft):
        measured = trial.recall(compressor, compressor.encode(trial.rows, out=codes_draft))
        compressor.__dict__.update(feature_names(trial.rows))  # which its sample did not have
        save(compressor, model_draft)

    (n, p), each = trial.rows.shape, compressor.code_size_
    before = p * trial.rows.dtype.itemsize
    facts, read = origin(trial.rows)
    facts |= {
        "rows": n,
        "columns": p,
        "metric": compressor.metric,
        "input_bytes": n * before,
        "output_bytes": output.stat().st_size,
        "model_bytes": model.stat().st_size,
        "bytes_per_row": each,
        "ratio": before / each,
        "recall": measured,
        "queries": trial.n_queries,
    }
    lines = [
        read,
        f"Rows       {n:,} x {p:,} {trial.rows.dtype.name}, {size(n * before)}",
        f"Codes      {each:,} bytes a row, {size(n * each)}: {before / each:.1f}x smaller",
        f"Model      {size(model.stat().st_size)}",
        f"Recall@{NEIGHBOURS}  {measured:.3f} ({compressor.metric}; {trial.n_queries:,} queries "
        "left out of the fit, against all rows)",
    ]
    show(facts, lines, json)


def _smallest(trial: Trial, goal: float, metric: str, dtype: str | None) -> Compressor:
    """By bisection: over bytes, or over components if a `dtype` is given."""
    n, p = trial.rows.shape
    low, high = (
        (1, min(p, n - n // 10)) if dtype else (fewest_bytes(metric), fewest_bytes(metric) + p)
    )

    def fit(amount: int) -> Compressor:
        bar.update()
        return trial.fit(n_components=amount, dtype=dtype) if dtype else trial.fit(n_bytes=amount)

    with tqdm(total=high.bit_length() + 1, unit=" sizes", leave=False, disable=None) as bar:
        best = fit(high)
        if (most := trial.recall(best)) < goal:
            raise ValueError(
                f"No size reaches a recall of {goal}: the largest, {best.code_size_} bytes a row, "
                f"gives {most:.4f}. Ask for less, or keep the rows and search with rerank."
            )
        while low < high:
            candidate = fit(middle := (low + high) // 2)
            if trial.recall(candidate) >= goal:
                best, high = candidate, middle
            else:
                low = middle + 1
    return best
