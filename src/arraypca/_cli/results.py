"""Write a model's rows in the format that the output's suffix names."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .._codes.plain import Plain
from .._codes.schema import hash_of
from .._estimators.compressor import Compressor
from .._estimators.tables import numbered
from .._extras import extra
from .._files import tables
from .._files.matrix import FileMatrix
from .._files.output import refuse_other_formats, scratch_beside
from .._files.parquet import PACKED_CODES
from .._files.raw import Npy
from .common import warn


def holds_ids(path: Path) -> bool:
    """Whether an output of this name is a table, which has a column for the ids."""
    return path.suffix.lower() in tables.FORMATS


def check_result(path: Path, rows: FileMatrix, needs_ids: bool) -> None:
    """Before any long work. `--force` replaces only a file that is of its format, or named so."""
    if holds_ids(path):
        extra("pyarrow", "parquet", "Writing a table")
        linked = tables.FORMATS.get(path.resolve().suffix.lower())
        if path.exists() and linked != tables.FORMATS[path.suffix.lower()]:
            raise ValueError(f"The output {str(path)!r} is a link to another kind of file.")
        for _ in rows.id_pieces():  # so that a missing id is found now
            pass
        return
    if needs_ids:
        raise ValueError(
            f"A .npy file cannot hold the ids in {rows.id_column!r}. End the output in .parquet, "
            "or leave out --id-column."
        )
    if path.resolve().suffix.lower() != ".npy":
        refuse_other_formats(path)


def refuse_csv_codes(path: Path) -> None:
    if path.suffix.lower() == ".csv":
        raise ValueError("CSV is for a PCA's scores. End the output in .npy or .parquet.")


@contextmanager
def result_file(path: Path, draft: Path, rows: FileMatrix, model: Any) -> Iterator[Path]:
    """Where to write a model's result for `rows` as .npy, so that it becomes `path`'s draft."""
    if not holds_ids(path):
        yield draft
        return
    with scratch_beside(draft) as array:
        yield array
        values = FileMatrix([Npy(array, None)])
        if isinstance(model, Compressor):
            name = "vector" if isinstance(model._codec.code, Plain) else PACKED_CODES
            tables.write_parquet(draft, values, name, rows, hash_of(model._codec))
        elif path.suffix.lower() != ".csv":
            tables.write_parquet(draft, values, numbered(values.shape[1]), rows)
        elif n_escaped := tables.write_csv(draft, values, numbered(values.shape[1]), rows):
            warn(
                f"a spreadsheet would run {n_escaped:,} of the ids as formulas, so each is written "
                "after an apostrophe. A .parquet output keeps every id as it is."
            )
