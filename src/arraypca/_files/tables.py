"""Write a matrix as a table, beside the ids of its rows."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .._backend.space import HostArray
from .._extras import extra
from .matrix import FileMatrix
from .parquet import MODEL_HASH

SUFFIXES = (".parquet", ".pq")

_CELLS_IN_A_GROUP = 2**22


def write_parquet(
    path: Path, values: FileMatrix, names: str | list[str], source: FileMatrix, model: str | None
) -> None:
    """With the ids of `source`, and the hash of the `model` whose codes the values are.

    `names` has one for each column, or is that of a single column of vectors.
    """
    arrow, parquet = (
        extra(name, "parquet", "Writing Parquet") for name in ("pyarrow", "pyarrow.parquet")
    )

    def table(ids: HostArray | None, rows: HostArray) -> Any:
        if isinstance(names, str):
            columns = {names: arrow.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])}
        else:
            columns = dict(zip(names, np.ascontiguousarray(rows.T), strict=True))
        if source.id_column in columns:
            raise ValueError(f"The output has a column {source.id_column!r} too. Rename the ids.")
        if ids is not None:
            kind = arrow.string() if ids.dtype == object else None
            columns = {str(source.id_column): arrow.array(ids, kind)} | columns
        return arrow.table(columns, metadata=model and {MODEL_HASH: model})

    tables = (table(*piece) for piece in _pieces(values, source))
    first = next(tables)
    with parquet.ParquetWriter(
        path, first.schema, write_page_checksum=True, use_dictionary=False
    ) as writer:
        writer.write_table(first)
        for later in tables:
            writer.write_table(later)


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
