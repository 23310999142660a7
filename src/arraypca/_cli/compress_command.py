"""`arraypca compress` compresses some files' rows, and measures the recall of their codes."""

from pathlib import Path
from typing import Any

from .._io.writing.drafts import atomically
from .._storage.saving import save
from .common import check_outputs, refuse_other_than_model, show, size
from .remembering import remember_reading
from .results import check_result, refuse_codes_for_people, result_file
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
    """Fit a compressor, write the codes and the model, and print their sizes and the recall.

    One of `n_bytes`, `components` and `recall` sets the size. `reading` has `Trial`'s arguments.
    """
    if n_bytes is not None and dtype is not None:
        raise ValueError("--dtype is for plain vectors. Leave it out, or use --components.")
    refuse_codes_for_people(output)
    trial = Trial(**reading)
    check_outputs([output, model], trial.paths, force)
    check_result(output, trial.rows, needs_ids=reading["source"].id_column is not None)
    refuse_other_than_model(model)
    if recall is not None:
        compressor = trial.smallest(recall, dtype)
    else:
        compressor = trial.fit(n_bytes=n_bytes, n_components=components, dtype=dtype or "float32")
    with atomically(output, model) as (codes_draft, model_draft):
        with result_file(output, codes_draft, trial.rows, compressor) as array:
            measured = trial.recall(compressor, compressor.encode(trial.rows, out=array))
        remember_reading(compressor, trial.rows, reading["source"])
        save(compressor, model_draft)

    facts, lines = trial.described(compressor, measured)
    facts |= {"output_bytes": output.stat().st_size, "model_bytes": model.stat().st_size}
    show(facts, [*lines, f"Model      {size(model.stat().st_size)}"], json)
