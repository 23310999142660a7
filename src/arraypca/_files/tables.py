"""Write a matrix as a table, beside the ids of its rows."""

import codecs
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .._backend.space import HostArray
from .._extras import extra
from .matrix import FileMatrix
from .parquet import MODEL_HASH

FORMATS = {".parquet": "Parquet", ".pq": "Parquet", ".csv": "CSV"}
"""The format that each suffix of a table stands for."""

_CELLS_IN_A_GROUP = 2**22
_FORMULA = r"^\s*[=+@-]|^[\t\r]"  # what a spreadsheet would run, unless it is a plain number
_SIGNED_NUMBER = r"^[-+](\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"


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


def write_csv(path: Path, values: FileMatrix, names: list[str], source: FileMatrix) -> int:
    """Write UTF-8, with the byte-order mark that Excel needs if the ids go beyond ASCII.

    Returns how many cells were escaped, since a spreadsheet would have run them as formulas.
    """
    texts = (piece for piece in source.id_pieces() if piece.dtype == object)
    is_ascii = str(source.id_column).isascii() and all("".join(ids).isascii() for ids in texts)
    (id_name,), n_escaped = _without_formulas(_arrow().array([source.id_column or ""]))
    with path.open("wb") as file:
        file.write(b"" if is_ascii else codecs.BOM_UTF8)
        for number, table in enumerate(_tables(values, names, source)):
            if source.id_column is not None:
                ids, count = _without_formulas(table[0].cast("string"))
                table = table.set_column(0, id_name.as_py(), ids)
                n_escaped += count
            options = _arrow("csv").WriteOptions(include_header=number == 0)
            _arrow("csv").write_csv(table, file, options)
    return n_escaped


def _without_formulas(cells: Any) -> tuple[Any, int]:
    """Put an apostrophe before each cell that a spreadsheet would run, and count those cells."""
    compute = _arrow("compute")
    is_formula = compute.and_not(
        compute.match_substring_regex(cells, _FORMULA),
        compute.match_substring_regex(cells, _SIGNED_NUMBER),
    )
    escaped = compute.if_else(is_formula, compute.binary_join_element_wise("'", cells, ""), cells)
    return escaped, compute.sum(is_formula, min_count=0).as_py()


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
