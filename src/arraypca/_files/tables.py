"""Write a matrix as a table, beside the ids of its rows."""

import codecs
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .._backend.space import HostArray
from .._extras import extra
from .matrix import FileMatrix
from .parquet import MODEL_HASH

_CELLS_IN_A_GROUP = 2**22
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(r?uary|ch|il|e|y|ust|t|t?ember|ober)?"
_PIECE_OF_A_NUMBER = rf"([\d\s.,:/%$€£¥()+-]|{_MONTH})"
_CHANGED_BY_A_SPREADSHEET = (  # a formula, a truth value, or a number, a date or a time
    rf"(?i)^[\s=+@'#-]|^(true|false)$|^{_PIECE_OF_A_NUMBER}*\d({_PIECE_OF_A_NUMBER}|[et][+-]?\d|[ap]m)*$"
)
_SAFE_INTEGER = r"^(0|-?[1-9]\d{0,10})$"  # longer ones are shown, and saved again, as 1.23E+11


def write_parquet(
    path: Path,
    values: FileMatrix,
    names: str | list[str],
    source: FileMatrix,
    model: str | None = None,
) -> None:
    """With the ids of `source`, and the hash of the `model` whose codes the values are.

    `names` has one for each column, or is that of a single column of vectors.
    """
    tables = _tables(values, names, source)
    first = next(tables).replace_schema_metadata(model and {MODEL_HASH: model})
    with _arrow("parquet").ParquetWriter(
        path, first.schema, write_page_checksum=True, use_dictionary=False
    ) as writer:
        writer.write_table(first)
        for later in tables:
            writer.write_table(later)


def write_csv(path: Path, values: FileMatrix, names: list[str], source: FileMatrix) -> None:
    """In UTF-8. Excel needs a byte-order mark to see that, so it has one if it is not ASCII."""
    texts = (piece for piece in source.id_pieces() if piece.dtype == object)
    is_ascii = str(source.id_column).isascii() and all("".join(ids).isascii() for ids in texts)
    with path.open("wb") as file:
        file.write(b"" if is_ascii else codecs.BOM_UTF8)
        for number, table in enumerate(_tables(values, names, source)):
            if source.id_column is not None:
                (name,) = _as_text(_arrow().array([source.id_column])).to_pylist()
                table = table.set_column(0, name, _as_text(table[0].cast("string")))
            options = _arrow("csv").WriteOptions(include_header=number == 0)
            _arrow("csv").write_csv(table, file, options)


WRITERS: dict[str, Callable[[Path, FileMatrix, list[str], FileMatrix], None]] = {
    ".parquet": write_parquet,
    ".pq": write_parquet,
    ".csv": write_csv,
}


def _as_text(cells: Any) -> Any:
    """With an apostrophe before each that a spreadsheet would otherwise run or rewrite."""
    compute = _arrow("compute")
    changed = compute.and_not(
        compute.match_substring_regex(cells, _CHANGED_BY_A_SPREADSHEET),
        compute.match_substring_regex(cells, _SAFE_INTEGER),
    )
    return compute.if_else(changed, compute.binary_join_element_wise("'", cells, ""), cells)


def _tables(values: FileMatrix, names: str | list[str], source: FileMatrix) -> Iterator[Any]:
    """Arrow tables of some rows each, with the ids first. There is at least one."""
    arrow = _arrow()
    for ids, rows in _pieces(values, source):
        if isinstance(names, str):
            columns = {names: arrow.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])}
        else:
            columns = dict(zip(names, np.ascontiguousarray(rows.T), strict=True))
        if source.id_column in columns:
            raise ValueError(f"The output has a column {source.id_column!r} too. Rename the ids.")
        if ids is not None:
            kind = arrow.string() if ids.dtype == object else None
            columns = {str(source.id_column): arrow.array(ids, kind)} | columns
        yield arrow.table(columns)


def _pieces(values: FileMatrix, source: FileMatrix) -> Iterator[tuple[HostArray | None, HostArray]]:
    """The ids and the values, some rows at a time. There is at least one piece."""
    height = max(_CELLS_IN_A_GROUP // max(values.shape[1], 32), 1)
    pending, ids = source.id_pieces(), None
    for start in range(0, max(len(values), 1), height):
        rows = values[start : start + height]
        while source.id_column is not None and (ids is None or len(ids) < len(rows)):
            ids = next(pending) if ids is None else np.concatenate([ids, next(pending)])
        yield None if ids is None else ids[: len(rows)], rows
        ids = None if ids is None else ids[len(rows) :]


def _arrow(part: str = "") -> Any:
    return extra(f"pyarrow.{part}".rstrip("."), "parquet", "Writing a table")
