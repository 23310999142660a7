"""Record in a saved model how its rows were read, so that `apply` can read other files alike."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from .._io.matrix import FileMatrix
from .._io.readings import listed
from .._io.refusal import Option, Refusal
from .source import Source


def remember_reading(estimator: Any, rows: FileMatrix, source: Source) -> None:
    """Record how `rows` were read, in attributes of an `estimator` that is about to be saved.

    `source` has the options with which they were opened. `arraypca apply` uses the attributes to
    read other files alike. Each is set only if it applies:

    - `id_column_` names the column of ids.
    - `excluded_` lists the columns that were excluded.
    - `key_` names the matrix within the files, if `--key` chose one by a single name.
    - `transposed_` is True if the table was transposed.
    - `outside_key_` lists the stored columns of a transposed table that `--key` left out.
    """
    if rows.stored_id_column is not None:
        estimator.id_column_ = rows.stored_id_column
    if rows.excluded:
        estimator.excluded_ = list(rows.excluded)
    if source.key is not None and isinstance(rows.key, str):
        estimator.key_ = rows.key
    if rows.is_transposed:
        estimator.transposed_ = True
    if rows.is_transposed and source.key is not None:
        estimator.outside_key_ = [name for shard in rows.shards for name in shard.unused_columns]


def as_remembered(source: Source, estimator: Any) -> Source:
    """Give a copy of the options `source` that reads files as a loaded `estimator`'s fit did.

    The copy transposes if the fit did. It also excludes the columns that the fit excluded, where
    the files have them, unless `source` has a `key`, by which the user has named the columns to
    read.
    """
    remembered = vars(estimator)
    return replace(
        source,
        transpose=remembered.get("transposed_", False),
        exclude_if_present=remembered.get("excluded_", ()) if source.key is None else (),
    )


def open_as_fitted(
    inputs: list[str], source: Source, estimator: Any, id_column: str | None
) -> FileMatrix:
    """Open the files `inputs` for a loaded `estimator`, with the matrix or columns of its fit.

    `source` has the user's options. `id_column` is the fit's column of ids, or None. It gives the
    ids if `source` names no such column and the files have it. The first of these that opens is
    taken:

    1. What `source.key` names. If there is such a key, nothing else is tried.
    2. The matrix that the fit's `--key` named.
    3. The columns that have the model's feature names, unless the table is transposed.
    4. Whatever the files hold, as `open_matrix` would choose it.

    If none opens, the error is that of the last try, which is made without the fit's `id_column`.
    ValueError is also raised where the choice is in doubt: if a model of logarithms would get
    another matrix than the one that it was fitted on, or if a transposed table would give as
    samples columns that the fit left out.
    """
    remembered = vars(estimator)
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
    """Open the files `inputs` as one matrix, with ids from the column `id_column` if possible.

    That column is not used if it is None, if the options in `source` name one of their own, or if
    the files cannot be opened with it. That error is dropped, and any that is raised comes from
    opening them with `source` alone. A bad id is found only later, when the ids are read.

    `names` are the columns that a model was fitted on, which are preferred as the matrix. The list
    may be empty.
    """
    if id_column is not None and source.id_column is None:
        with suppress(ValueError):
            return replace(source, id_column=id_column).open(inputs, names)
    return source.open(inputs, names)


def _refuse_samples_in_doubt(rows: FileMatrix, outside_key: list[str]) -> None:
    """Raise ValueError if any id of `rows` is among the names `outside_key`.

    In a transposed table each stored column becomes a row, whose id is the column's name.
    `outside_key` has the columns that `--key` left out of the model's fit. Those might not be
    samples, but such things as the genes' lengths, so the error asks the user to name the samples
    or exclude these.
    """
    samples = set() if rows.ids is None or not outside_key else set(rows.ids)
    if doubtful := [name for name in outside_key if name in samples]:
        raise Refusal(
            f"The fit's key left out {listed(doubtful)}, which may be no samples. Name the samples "
            "with --key, or pass ",
            Option("exclude", doubtful),
        )
