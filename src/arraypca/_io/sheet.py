"""A sample sheet: a table that describes samples, and is matched to a matrix's rows by id."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .._backend.space import HostArray
from .._extras import extra
from . import column_names, side_columns
from .arrow import arrow_columns
from .arrow.feather import Feather
from .arrow.parquet import Parquet
from .column_names import holds_row_names
from .formats import reader_of
from .readings import listed
from .shard import cannot_read, refuse_lfs_pointer
from .side_columns import SideColumn
from .text import excel
from .text.body import Body
from .text.delimited import Delimited, singly_separated
from .text.header import counts_from_zero
from .text.layout import layout_of, names_row_of, separator_of_words
from .text.lines import expecting_utf_8
from .text.workbook import Workbook

# An error quotes this many of a sheet's ids.
_SHOWN_IDS = 3


@dataclass(frozen=True)
class Sheet:
    """Some columns of a sample sheet, and the id of each of its rows."""

    path: Path
    id_column: str
    ids: HostArray
    """Each row's id as it is written, as a Python string. A blank is ""."""
    columns: dict[str, SideColumn]
    """The columns that were asked for, as far as the sheet has them."""
    all_names: list[str]
    """The names of all the sheet's columns, whether they were asked for or not."""
    remarks: Sequence[str] = ()
    """The lines below the header that were not taken for rows."""

    def matched(self, ids: Iterable[Any]) -> dict[str, SideColumn]:
        """Give each of `columns` by name, with its rows rearranged to be one for each of `ids`.

        Ids are compared as text. It is an error if the sheet has no row for one of `ids`, or
        several.
        """
        wanted = list(map(str, ids))
        counts = Counter(filter(None, self.ids))
        missing = [name for name in wanted if name not in counts]
        if missing:
            some = ", ".join(f"{name!r:.60}" for name in list(counts)[:_SHOWN_IDS])
            raise ValueError(
                f"{str(self.path)!r} has no row for {missing[0]!r} in its column "
                f"{self.id_column!r}, which starts with {some or 'nothing'}. It lacks "
                f"{len(missing):,} of the {len(wanted):,} ids. Give it a row for each, with the "
                f"id in that column.{self._remark_about(missing[0])}"
            )
        repeated = [name for name in wanted if counts[name] > 1]
        if repeated:
            raise ValueError(
                f"{str(self.path)!r} has {counts[repeated[0]]:,} rows for {repeated[0]!r} in its "
                f"column {self.id_column!r}. Keep one row for each id."
            )
        row_of = {name: row for row, name in enumerate(self.ids)}
        rows = np.array([row_of[name] for name in wanted], np.intp)
        return {
            name: SideColumn(name, column.values[rows], column.is_blank[rows])
            for name, column in self.columns.items()
        }

    def _remark_about(self, missing: str) -> str:
        """Give a sentence for an error, which quotes a skipped line that contains the id `missing`.

        Such a line was skipped as a comment, or because it is not as wide as a row. The sentence
        starts with a space. Return "" if there is no such line.
        """
        for line in self.remarks:
            if missing in line:
                return (
                    f" The line {line!r:.60} was skipped, as a comment or for its number of cells."
                )
        return ""


class _Table(NamedTuple):
    """All the cells of a sample sheet."""

    columns: dict[str, Any]
    """An Arrow array for each name. Row names come first."""
    has_typed_cells: bool
    """Whether the format tells numbers from text. If not, every column is of strings."""
    remarks: Sequence[str] = ()
    """The lines below the header that were not taken for rows."""


def read_sheet(path: str | Path, id_name: str | None, names: Sequence[str]) -> Sheet:
    """Read a sample sheet, a table with a row that describes each sample, from the file `path`.

    The `Sheet` has the rows' ids, and those of the columns `names` that the file has. The ids are
    in the column `id_name` if the file has it. Otherwise they are in the first column, or the
    second if the first only counts the rows.
    """
    path = Path(path).expanduser()
    path.stat()  # so that a missing file is an error of the usual kind
    try:
        table = _table(path, names, id_name)
        id_column = id_name if id_name in table.columns else _default_id_column(table, names)
        ids = _as_written(arrow_columns.cells(table.columns[id_column]))
        columns = {name: _side_column(table, name) for name in names if name in table.columns}
    except (ImportError, MemoryError, PermissionError):
        raise
    except Exception as error:  # each library has errors of its own
        raise cannot_read(path, error) from error
    return Sheet(path, id_column, ids, columns, list(table.columns), table.remarks)


def _default_id_column(table: _Table, names: Sequence[str]) -> str:
    """Give the name of the column that has a sample sheet's ids, where none was found by name.

    That is the first column. It is the second if the first is only R's or pandas's count of the
    rows, unless the second is among `names`, the columns that are wanted for their values.
    """
    first, *others = table.columns
    if holds_row_names(first) and others and others[0] not in names:
        cells = _as_written(arrow_columns.cells(table.columns[first])).tolist()
        if counts_from_zero(cells) or counts_from_zero(["0", *cells]):
            return others[0]
    return first


def _table(path: Path, names: Sequence[str], id_name: str | None) -> _Table:
    """Read every column of the sample sheet at `path`, which is text, Excel, Parquet or Arrow.

    `names` are the columns that are wanted, and `id_name` is that of the ids or None. They only
    help to find the header and the worksheet.
    """
    reader = reader_of(path)
    if reader not in (Delimited, excel.Excel, Parquet, Feather):
        raise ValueError("a sample sheet must be CSV, TSV, Excel, Parquet or Arrow")
    refuse_lfs_pointer(path)
    if reader is Parquet:
        return _of_arrow(extra("pyarrow.parquet", "parquet", "Reading a sheet").read_table(path))
    if reader is Feather:
        return _of_arrow(extra("pyarrow.feather", "parquet", "Reading a sheet").read_table(path))
    header_words = {*names, id_name or ""} - {""}
    if reader is excel.Excel:
        return _of_workbook(path, names, header_words)
    with expecting_utf_8():
        separator = separator_of_words(path)
        with singly_separated(path, separator) as text:
            return _of_text(text, separator, header_words)


def _of_arrow(table: Any) -> _Table:
    """Turn an Arrow table into a `_Table`, which has one Arrow array for each column's name.

    The columns of pandas's index, which are stored last, are put first.
    """
    index = (table.schema.pandas_metadata or {}).get("index_columns", [])
    row_names = [name for name in index if name in table.column_names]
    order = dict.fromkeys([*row_names, *table.column_names])
    return _Table({name: table[name].combine_chunks() for name in order}, has_typed_cells=True)


def _of_workbook(path: Path, names: Sequence[str], header_words: Collection[str]) -> _Table:
    """Read a sample sheet from an Excel workbook, as columns of strings.

    `names` are the columns that are wanted. The worksheet is the one that has any of them near its
    top, or the first if none has, and it is an error if several have. `header_words` has those
    names and that of the ids, by which the header's row is found.
    """
    workbook = Workbook(path)
    reader = extra("fastexcel", "tables", "Reading a sheet").read_excel(path.read_bytes())
    worksheets = list(workbook.sheets)
    if len(worksheets) > 1:
        likely = [one for one in worksheets if excel.mentions(workbook, reader, one, names)]
        if len(likely) > 1:
            raise ValueError(
                f"its sheets {listed(likely)} could each describe the samples. Save the one that "
                "does as a file of its own"
            )
        worksheets = likely or worksheets
    workbook.check(worksheets[0])
    with excel.as_csv(reader, worksheets[0]) as text:
        return _of_text(text, ",", header_words)


def _of_text(path: Path, separator: str, header_words: Collection[str]) -> _Table:
    """Read a sample sheet in delimited text as columns of strings, without surrounding spaces.

    `header_words` has names of columns, by which the header's row is found. An empty column of
    row names is dropped. A sheet with no rows is an error.
    """
    pyarrow = extra("pyarrow", "tables", "Reading a sheet")
    compute = extra("pyarrow.compute", "tables", "Reading a sheet")
    layout = layout_of(path, separator, names_row_of(path, separator, header_words), header_words)
    body = Body(path, layout)
    batches = list(body.batches()) if layout.sample else []
    if not batches:
        raise ValueError("it has no rows below its header")
    columns = dict[str, Any]()
    for position, name in enumerate(layout.names):
        column = pyarrow.concat_arrays([batch[position] for batch in batches])
        if column.null_count < len(column) or not column_names.holds_row_names(name):
            columns[name] = compute.utf8_trim_whitespace(column)
    return _Table(columns, has_typed_cells=False, remarks=body.remarks)


def _side_column(table: _Table, name: str) -> SideColumn:
    """Give the column `name` of a sample sheet as a `SideColumn`.

    In a format without types, such as CSV, its cells are parsed if all are numbers.
    """
    stored = arrow_columns.cells(table.columns[name])
    if not table.has_typed_cells:
        value_of = side_columns.parsed_values(set(stored) - {None}, reads_decimals=True)
        stored = np.fromiter(map(value_of.get, stored), object)
    return side_columns.typed(name, stored, "row {}".format)


def _as_written(stored: HostArray) -> HostArray:
    """Turn an array of ids of any type into an array of Python strings.

    None and NaN become "", and bytes hexadecimal. A whole float loses its ".0", since pandas turns
    integers into floats if any is missing.
    """

    def text(cell: Any) -> str:
        if cell is None or cell != cell:
            return ""
        if isinstance(cell, bytes):
            return cell.hex()
        return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)

    return np.array(list(map(text, stored.tolist())), object)
