"""Record in a saved model how its rows were read, so that `apply` can read other files alike."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from .._io.matrix import FileMatrix
from .._io.readings import listed
from .._io.refusal import Option, Refusal
from .source import Source


def remember_reading(model: Any, rows: FileMatrix, source: Source) -> None:
    """Set the attributes that say how these rows were read, on a model that is to be saved."""
    if rows.stored_id_column is not None:
        model.id_column_ = rows.stored_id_column
    if rows.excluded:
        model.excluded_ = list(rows.excluded)
    if source.key is not None and isinstance(rows.key, str):
        model.key_ = rows.key
    if rows.is_transposed:
        model.transposed_ = True
    if rows.is_transposed and source.key is not None:
        model.outside_key_ = [name for shard in rows.shards for name in shard.unused_columns]


def as_remembered(source: Source, model: Any) -> Source:
    """Give a copy of `source` that reads files as the model's fit read its own.

    The copy transposes if the fit did. Unless `source` has a key, the copy also excludes the
    columns that the fit excluded, where the files have them.
    """
    remembered = vars(model)
    return replace(
        source,
        transpose=remembered.get("transposed_", False),
        exclude_if_present=remembered.get("excluded_", ()) if source.key is None else (),
    )


def open_as_fitted(
    inputs: list[str], source: Source, model: Any, id_column: str | None
) -> FileMatrix:
    """Open the `inputs` for a model, choosing the same matrix or columns as its fit did.

    A key in `source` overrides that choice. The fit's `id_column` gives the ids if the source names
    no such column and the files have it.
    """
    remembered = vars(model)
    names = list(remembered.get("feature_names_in_", []))
    key = remembered.get("key_") if source.key is None else None
    if key is not None:
        with suppress(ValueError):
            return _with_ids_if_present(inputs, replace(source, key=key), names, id_column)
    rows = _with_ids_if_present(inputs, source, names, id_column)
    if key is not None and isinstance(rows.key, str) and remembered.get("log_"):
        raise Refusal(
            f"The model takes the logs of {key!r}, which these files lack. If {rows.key!r} holds "
            "raw values too, pass ",
            Option("key", rows.key),
        )
    if source.key is None and source.exclude is None:
        _refuse_samples_in_doubt(rows, remembered.get("outside_key_", []))
    return rows


def _with_ids_if_present(
    inputs: list[str], source: Source, names: list[str], id_column: str | None
) -> FileMatrix:
    """Open the `inputs`, with ids from `id_column` if they have it and `source` names no other."""
    if id_column is not None and source.id_column is None:
        with suppress(ValueError):
            return replace(source, id_column=id_column).open(inputs, names)
    return source.open(inputs, names)


def _refuse_samples_in_doubt(rows: FileMatrix, outside_key: list[str]) -> None:
    """Raise an error if a sample in `rows` is a column that a transposed fit's key left out.

    `outside_key` has the names of those columns, which may be no samples at all.
    """
    samples = set() if rows.ids is None or not outside_key else set(rows.ids)
    if doubtful := [name for name in outside_key if name in samples]:
        raise Refusal(
            f"The fit's key left out {listed(doubtful)}, which may be no samples. Name the samples "
            "with --key, or pass ",
            Option("exclude", doubtful),
        )
