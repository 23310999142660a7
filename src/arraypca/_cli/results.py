"""Write a model's rows in the format that the output's suffix names."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .._codes.plain import Plain
from .._codes.schema import hash_of
from .._estimators.compressor import Compressor
from .._extras import extra
from .._files import tables
from .._files.matrix import FileMatrix
from .._files.output import refuse_other_formats, scratch_beside
from .._files.raw import Npy


def check_result(path: Path, rows: FileMatrix) -> None:
    """Before any long work. `--force` replaces only a file that is of its format, or named so."""
    if path.suffix.lower() in tables.SUFFIXES:
        extra("pyarrow", "parquet", "Writing Parquet")
        if path.exists() and path.resolve().suffix.lower() not in tables.SUFFIXES:
            raise ValueError(f"The output {str(path)!r} is a link to another kind of file.")
        for _ in rows.id_pieces():  # so that a missing id is found now
            pass
        return
    if rows.id_column is not None:
        raise ValueError(
            f"A .npy file cannot hold the ids in {rows.id_column!r}. End the output in .parquet, "
            "or leave out --id-column."
        )
    if path.resolve().suffix.lower() != ".npy":
        refuse_other_formats(path)


@contextmanager
def result_file(path: Path, draft: Path, rows: FileMatrix, model: Any) -> Iterator[Path]:
    """Where to write a model's result for `rows` as .npy, so that it becomes `path`'s draft."""
    if path.suffix.lower() not in tables.SUFFIXES:
        yield draft
        return
    with scratch_beside(draft) as array:
        yield array
        values = FileMatrix([Npy(array, None)])
        if isinstance(model, Compressor):
            name = "vector" if isinstance(model._codec.code, Plain) else "code"
            tables.write_parquet(draft, values, name, rows, hash_of(model._codec))
        else:
            names = [f"PC{number + 1}" for number in range(values.shape[1])]
            tables.write_parquet(draft, values, names, rows, None)
