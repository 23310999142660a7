"""`arraypca index` builds and saves an index of some files' rows, with their ids and tags."""

from pathlib import Path
from typing import Any

from .._search.index import Index
from .._search.store.store import Store
from .._storage.saving import save
from . import tag_options
from .common import check_outputs, refuse_other_than_model, show, size
from .trial import Trial


def run(
    *,
    n_bytes: int | None,
    recall: float | None,
    output: Path,
    force: bool,
    json: bool,
    **reading: Any,
) -> None:
    """Fit a compressor, save an index of all the rows, and print its size and its recall.

    Either `n_bytes` or `recall` sets the size of a code. `reading` has `Trial`'s arguments.
    """
    trial = Trial(**reading)
    check_outputs([output], trial.paths, force)
    refuse_other_than_model(output)
    Store().new_ids(trial.rows.ids, len(trial.rows))  # so that a repeated id is found now
    tag_values = tag_options.read_columns(trial.rows, reading["source"].tags)
    compressor = trial.fit(n_bytes=n_bytes) if recall is None else trial.smallest(recall)
    index = Index(compressor)
    index.add(trial.rows, tags=tag_values)
    measured = trial.truth.recalls(trial.search_index(index, trial.truth.queries, False))[0]
    save(index, output)

    facts, lines = trial.described(compressor, measured)
    facts["tags"] = tag_options.type_names(index)
    facts["output_bytes"] = output.stat().st_size
    contents = "the model and the ids"
    if facts["tags"]:
        named = (f"{name!r} ({kind})" for name, kind in facts["tags"].items())
        lines.append(f"Tags       {', '.join(named)}")
        contents = "the model, the ids and the tags"
    lines.append(f"Index      {size(facts['output_bytes'])}, with {contents}")
    show(facts, lines, json)
