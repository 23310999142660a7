"""`arraypca compress` compresses some files' rows, and measures the recall of their codes."""

from pathlib import Path
from typing import Any

from .._io.writing.drafts import atomically
from .._storage.saving import save
from .common import check_outputs, refuse_other_than_model, show, size_text
from .remembering import remember_reading
from .results import check_result, refuse_csv_or_excel, result_file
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
    **trial_options: Any,
) -> None:
    """Fit a compressor, write the rows' codes to `output`, and save the compressor as `model`.

    Prints the sizes and the measured recall@10, as JSON if `json`. `force` lets existing outputs be
    replaced. `trial_options` are the arguments of `Trial`: the input files and how to read them,
    any file of queries, the metric and the device. Exactly one argument sets the size of a code:

    - `n_bytes` gives packed codes of so many bytes a row.
    - `components` gives plain vectors of so many columns, in `dtype`, or float32 if that is None.
    - `recall` gives the smallest codes that reach this recall@10, from 0 to 1. They are plain
      vectors if there is a `dtype`, and otherwise packed.
    """
    if n_bytes is not None and dtype is not None:
        raise ValueError("--dtype is for plain vectors. Leave it out, or use --components.")
    refuse_csv_or_excel(output)
    trial = Trial(**trial_options)
    check_outputs([output, model], trial.paths, force)
    check_result(output, trial.rows, needs_ids=trial_options["source"].id_column is not None)
    refuse_other_than_model(model)
    if recall is not None:
        compressor = trial.smallest(recall, dtype)
    else:
        compressor = trial.fit(n_bytes=n_bytes, n_components=components, dtype=dtype or "float32")
    with atomically(output, model) as (codes_draft, model_draft):
        with result_file(output, codes_draft, trial.rows, compressor) as npy_path:
            measured = trial.recall(compressor, compressor.encode(trial.rows, out=npy_path))
        remember_reading(compressor, trial.rows, trial_options["source"])
        save(compressor, model_draft)

    facts, lines = trial.summary(compressor, measured)
    facts |= {"output_bytes": output.stat().st_size, "model_bytes": model.stat().st_size}
    show(facts, [*lines, f"Model      {size_text(model.stat().st_size)}"], json)
