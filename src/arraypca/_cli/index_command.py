"""`arraypca index` builds and saves an index of some files' rows, with their ids and tags."""

from pathlib import Path
from typing import Any

from .._search.index import Index
from .._search.store.store import Store
from .._storage.saving import save
from . import tag_options
from .common import check_outputs, refuse_other_than_model, show, size_text
from .trial import Trial


def run(
    *,
    n_bytes: int | None,
    recall: float | None,
    output: Path,
    force: bool,
    json: bool,
    **trial_options: Any,
) -> None:
    """Fit a compressor, and save an index of all the input's rows, ids and tags as `output`.

    Either a code has `n_bytes` bytes, or it has the fewest that reach a recall@10 of `recall`, from
    0 to 1. Prints the sizes and the measured recall, as JSON if `json`. `force` lets an existing
    index be replaced. `trial_options` are the arguments of `Trial`: the input files and how to read
    them, any file of queries, the metric and the device.
    """
    trial = Trial(**trial_options)
    check_outputs([output], trial.paths, force)
    refuse_other_than_model(output)
    Store().new_ids(trial.rows.ids, len(trial.rows))  # so that a repeated id is found now
    tag_values = tag_options.read_columns(trial.rows, trial_options["source"].tags)
    compressor = trial.fit(n_bytes=n_bytes) if recall is None else trial.smallest(recall)
    index = Index(compressor)
    index.add(trial.rows, tags=tag_values)
    found = trial.search_index(index, trial.truth.queries, for_reranking=False)
    measured, _ = trial.truth.recalls(found)
    save(index, output)  # An index's format has the id column, but not `--key` or `--exclude`.

    facts, lines = trial.summary(compressor, measured)
    facts["tags"] = tag_options.type_names(index)
    facts["output_bytes"] = output.stat().st_size
    contents = "the model and the ids"
    if facts["tags"]:
        named = (f"{name!r} ({kind})" for name, kind in facts["tags"].items())
        lines.append(f"Tags       {', '.join(named)}")
        contents = "the model, the ids and the tags"
    lines.append(f"Index      {size_text(facts['output_bytes'])}, with {contents}")
    show(facts, lines, json)
