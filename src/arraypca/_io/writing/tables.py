"""Write a matrix as a table in Parquet, CSV or Excel, with the ids and labels of its rows."""

import codecs
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from ..._backend.space import HostArray
from ..._extras import extra
from ..arrow.parquet import MODEL_HASH
from ..matrix import FileMatrix
from ..side_columns import SideColumn
from . import spreadsheet

FORMATS = {".parquet": "Parquet", ".pq": "Parquet", ".csv": "CSV", ".xlsx": "Excel"}
"""The format that each suffix of a table stands for."""

# About this many values are written at once, which in Parquet makes a row group. A judgement: that
# is 16 MiB of float32. More would take more memory, and far fewer would make many small groups.
_CELLS_IN_A_GROUP = 2**22
# A narrower table counts as this wide, since the ids and labels of its rows take memory too.
_LEAST_WIDTH = 32
# This many rows are turned into Python's objects at once, which are far larger than Arrow's cells.
_ROWS_OF_OBJECTS = 1024
_FORMULA = r"^\s*[=+@-]|^[\t\r]"  # what a spreadsheet would run, unless it is a plain number
_SIGNED_NUMBER = r"^[-+](\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"


@dataclass(frozen=True)
class Table:
    """A matrix to be written as a table, with ids and labels before it and measures after it."""

    values: FileMatrix | HostArray
    """The matrix, such as scores, loadings or codes, with a row for each row of the table."""
    names: str | list[str]
    """A name for each column of the values, or the name of a single column of vectors."""
    source: FileMatrix | None = None
    """The files whose ids the rows have, if those files have any."""
    labels: Sequence[SideColumn] = ()
    """The side columns to write before the values, each with a cell for every row."""
    measures: Mapping[str, HostArray] = field(default_factory=dict)
    """The columns to write after the values, by name, such as each row's outlier statistics."""

    @property
    def id_column(self) -> str | None:
        """The name of the column of ids, or None if the rows have no ids."""
        return None if self.source is None else self.source.id_column

    @property
    def column_names(self) -> list[str]:
        """The names of all the columns in order: the ids, labels, values and measures."""
        return [
            *([] if self.id_column is None else [self.id_column]),
            *(label.name for label in self.labels),
            *([self.names] if isinstance(self.names, str) else self.names),
            *self.measures,
        ]

    def in_arrow(self) -> Iterator[Any]:
        """Yield all the columns as Arrow tables of consecutive rows, about 4 million values each.

        There is always at least one, even with no rows. Two columns of the same name are a
        ValueError.
        """
        arrow = _arrow()
        if repeated := [name for name, count in Counter(self.column_names).items() if count > 1]:
            raise ValueError(f"The output has a column {repeated[0]!r} too. Rename the input's.")
        for span, ids in self._pieces():
            columns = [] if ids is None else [_arrow_column(ids)]
            columns += [_arrow_column(one.values[span], one.is_blank[span]) for one in self.labels]
            rows = self.values[span]
            if isinstance(self.names, str):
                columns.append(arrow.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1]))
            else:
                columns.extend(np.ascontiguousarray(rows.T))
            columns += [measure[span] for measure in self.measures.values()]
            yield arrow.table(columns, self.column_names)

    def is_ascii(self) -> bool:
        """Tell whether all the text in the table is ASCII: its columns' names, ids and labels."""
        id_pieces = () if self.source is None else self.source.id_pieces()
        texts = chain(id_pieces, (label.values for label in self.labels))
        return "".join(self.column_names).isascii() and all(
            "".join(cells).isascii() for cells in texts if cells.dtype == object
        )

    def _pieces(self) -> Iterator[tuple[slice, HostArray | None]]:
        """Cut the rows into consecutive slices of about 4 million values, to be written in turn.

        Yield each slice with the array of its rows' ids, or with None if the table has no ids. A
        table with no rows gives one empty slice.
        """
        n_rows, width = self.values.shape
        height = max(_CELLS_IN_A_GROUP // max(width, _LEAST_WIDTH), 1)
        spans = [slice(at, min(at + height, n_rows)) for at in range(0, max(n_rows, 1), height)]
        if self.source is None or self.id_column is None:
            yield from ((span, None) for span in spans)
            return
        pending = self.source.id_pieces()
        ids = next(pending)
        for span in spans:
            count = span.stop - span.start
            while len(ids) < count:
                ids = np.concatenate([ids, next(pending)])
            yield span, ids[:count]
            ids = ids[count:]


def write_parquet(draft: Path, table: Table, model_hash: str | None = None) -> None:
    """Write a table as Parquet, with checksums for its pages, straight into the file `draft`.

    The write is not atomic: the caller gets `draft` from `atomically`. If the values are a
    `Compressor`'s codes, `model_hash` identifies that model, and is saved in the schema's metadata.
    """
    pieces = table.in_arrow()
    first = next(pieces).replace_schema_metadata(model_hash and {MODEL_HASH: model_hash})
    with _arrow("parquet").ParquetWriter(
        draft, first.schema, write_page_checksum=True, use_dictionary=False
    ) as writer:
        writer.write_table(first)
        for later in pieces:
            writer.write_table(later)


def write_csv(draft: Path, table: Table) -> int:
    """Write a table as CSV in UTF-8 straight into `draft`, and count the cells that are escaped.

    A name or a cell of text that a spreadsheet would run as a formula is escaped by an apostrophe
    before it. Unless all the text is ASCII, the file starts with the byte-order mark that Excel
    needs. The write is not atomic: the caller gets `draft` from `atomically`.
    """
    names, n_escaped = _without_formulas(_arrow().array(table.column_names))
    with draft.open("wb") as file:
        file.write(b"" if table.is_ascii() else codecs.BOM_UTF8)
        for number, piece in enumerate(_with_ids_as_text(table)):
            columns = piece.columns
            for index, column in enumerate(columns):
                if column.type == "string":
                    columns[index], count = _without_formulas(column)
                    n_escaped += count
            options = _arrow("csv").WriteOptions(include_header=number == 0)
            _arrow("csv").write_csv(_arrow().table(columns, names.to_pylist()), file, options)
    return n_escaped


def write_excel(draft: Path, table: Table) -> None:
    """Write a table as an Excel workbook of one sheet, straight into the file `draft`.

    Every name, id and text label is a text cell, and a table too large for a sheet is a ValueError.
    The write is not atomic: the caller gets `draft` from `atomically`.
    """
    spreadsheet.refuse_too_large(table.values.shape[0], len(table.column_names))
    spreadsheet.write(draft, table.column_names, _rows_of(_with_ids_as_text(table)))


def _rows_of(pieces: Iterator[Any]) -> Iterator[tuple[Any, ...]]:
    """Yield each row of the Arrow tables `pieces` in turn, as a tuple of Python's values."""
    for piece in pieces:
        for batch in piece.to_batches(max_chunksize=_ROWS_OF_OBJECTS):
            yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)


def _with_ids_as_text(table: Table) -> Iterator[Any]:
    """Yield a table as Arrow tables of consecutive rows, with any ids converted to strings."""
    for piece in table.in_arrow():
        if table.id_column is None:
            yield piece
        else:
            yield piece.set_column(0, table.id_column, piece[0].cast("string"))


def _without_formulas(cells: Any) -> tuple[Any, int]:
    """Put an apostrophe before each string of an Arrow array that a spreadsheet would run.

    Those start with =, +, - or @, perhaps after spaces, or with a tab or a carriage return. A
    signed number such as "-1.5" is left alone. Return the new array, and how many strings were
    changed.
    """
    compute = _arrow("compute")
    is_formula = compute.and_not(
        compute.match_substring_regex(cells, _FORMULA),
        compute.match_substring_regex(cells, _SIGNED_NUMBER),
    )
    escaped = compute.if_else(is_formula, compute.binary_join_element_wise("'", cells, ""), cells)
    return escaped, compute.sum(is_formula, min_count=0).as_py()


def _arrow_column(cells: HostArray, is_blank: HostArray | None = None) -> Any:
    """Convert a NumPy array of numbers or Python's strings to an Arrow array.

    It has a null wherever the boolean array `is_blank` is true, if that is given.
    """
    arrow_type = _arrow().string() if cells.dtype == object else None
    return _arrow().array(cells, arrow_type, mask=is_blank)


def _arrow(part: str = "") -> Any:
    """Import pyarrow, or its submodule `part`."""
    return extra(f"pyarrow.{part}".rstrip("."), "parquet", "Writing a table")
