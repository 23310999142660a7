"""Read a sheet of an Excel workbook, by writing it out as CSV and reading that as a table."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from ..._backend.integers import EXACT_IN_DOUBLE
from ..._extras import extra
from ..readings import Choice, Key, listed, parts_of
from ..refusal import Option, Refusal, either
from ..shard import Shard
from .cells import loses_digits
from .delimited import Delimited
from .layout import MOST_SKIPPED_LINES
from .workbook import Workbook

# This many rows of a sheet are searched for numbers: as many as a table's layout is judged from.
_ROWS_TO_JUDGE = 1000
# A sheet of more columns than this loses its empty ones, which each cost a cell in every row of the
# CSV. A narrower one keeps them, so that names such as x3 follow the sheet's own positions.
_WIDEST_WITH_GAPS = 256
# fastexcel describes a cell such as #DIV/0! with "Error(Div0)".
_ERROR = re.compile(r"Error\((\w+)\)")
# fastexcel puts this date before a time of day.
_DAY_OF_A_TIME = "1899-12-31 "


class Excel(Delimited):
    """One sheet of an .xlsx workbook. A key may start with the name of the sheet."""

    def _parse(self, key: Key, precedent: Choice | None) -> None:
        """Choose a sheet, write it out as a temporary CSV file, and parse all of that as a table.

        `key` is a sheet's name, column names, or the one followed by the others. In a workbook of
        one sheet, several names are all columns'. If it names no sheet, the only sheet with numbers
        is taken. `precedent` is the choice of columns that was made for another file of the same
        matrix, or None. The sheets that are not read are listed in `other_parts`.
        """
        workbook = Workbook(self.path)
        reader = self._library("fastexcel", "tables").read_excel(self.path.read_bytes())
        parts = parts_of(key)
        self._has_other_sheets = len(workbook.sheets) > 1
        may_name_sheet = self._has_other_sheets or not parts[1:]
        names_sheet = parts and parts[0] in workbook.sheets and may_name_sheet
        self._sheet = parts[0] if names_sheet else _only_sheet(workbook, reader)
        workbook.check(self._sheet)
        column_key = (parts[1:] or None) if names_sheet else key
        with as_csv(reader, self._sheet) as copy:
            try:
                self._parse_table(copy, ",", column_key, precedent)
            except Refusal as error:
                raise Refusal(*map(self._in_its_sheet, error.args)) from None
        others = [f"sheet {name}" for name in workbook.sheets if name != self._sheet]
        self.other_parts = [*self.other_parts, *others]

    def with_columns(self, names: list[str]) -> Shard:
        """Give a new shard of the same sheet, whose matrix is the columns `names` in that order."""
        if self._has_other_sheets and not set(names) <= set(self._spooled_names):
            names = [self._sheet, *names]
        return super().with_columns(names)

    def _in_its_sheet(self, part: str | Option) -> str | Option:
        """Put the sheet's name in front of the `key=` that an error suggests, so that it works.

        `part` is one argument of a `Refusal`: some text, or an option to suggest. It is returned as
        it is unless it is a key and the workbook has several sheets.
        """
        if isinstance(part, Option) and part.name == "key" and self._has_other_sheets:
            return Option("key", [self._sheet, *parts_of(part.value)])
        return part


@contextmanager
def as_csv(reader: Any, name: str) -> Iterator[Path]:
    """Write a sheet to a temporary CSV file, and give its path as a context manager.

    `reader` is the workbook as fastexcel opened it, and `name` is the sheet's name. Numbers keep
    every digit, and no header is added. The file is deleted at the end of the `with` block.
    """
    csv = extra("pyarrow.csv", "tables", "Reading a sheet")
    with TemporaryDirectory() as folder:
        copy = Path(folder, "sheet.csv")
        csv.write_csv(_as_text(reader, name), str(copy), csv.WriteOptions(include_header=False))
        yield copy


def mentions(workbook: Workbook, reader: Any, name: str, words: Collection[str]) -> bool:
    """Tell whether one of the `words` is a whole cell in the first rows of the sheet `name`.

    Those are the 101 rows in which a header may be, so this finds the sheet that describes samples
    by its columns' names. Spaces around a cell are ignored. `reader` is the file as fastexcel
    opened it. `workbook` is the same file, and first refuses a sheet too spread out to load.
    """
    workbook.check_extent(name)
    top = reader.load_sheet(name, header_row=None, n_rows=MOST_SKIPPED_LINES + 1, dtypes="string")
    cells = (cell for column in top.to_arrow() for cell in column.drop_null().to_pylist())
    return any(cell.strip() in words for cell in cells)


def _only_sheet(workbook: Workbook, reader: Any) -> str:
    """Name the sheet that holds the matrix, where the user has named none.

    A workbook's sole sheet is taken whatever it holds. Among several, exactly one must have numbers
    in at least two of its first 1,000 rows, or an error is raised. `workbook` lists and checks the
    sheets, and `reader` is the same file as fastexcel opened it, which reads their cells.
    """

    def has_numbers(name: str) -> bool:
        workbook.check_extent(name)
        sheet = reader.load_sheet(name, header_row=None, n_rows=_ROWS_TO_JUDGE, dtypes="float")
        filled = [column.is_valid().to_numpy(zero_copy_only=False) for column in sheet.to_arrow()]
        return int(np.count_nonzero(np.any(filled, axis=0))) > 1

    sheets = list(workbook.sheets)
    tables = sheets if len(sheets) == 1 else list(filter(has_numbers, sheets))
    if not tables:
        raise ValueError(f"it holds no matrix of numbers, only the sheets {listed(sheets)}")
    if len(tables) > 1:
        keys = either([Option("key", name) for name in tables])
        raise Refusal("it holds several sheets that could be the matrix. Choose with ", *keys)
    return tables[0]


def _as_text(reader: Any, name: str) -> Any:
    """Read the sheet `name` of a fastexcel `reader` as an Arrow table of text.

    No row is taken as a header: the columns are called "0", "1" and so on. Numbers keep every
    digit, and an error cell becomes a word such as "#DIV0". A sheet of over 256 columns loses its
    empty ones.
    """
    arrow = extra("pyarrow", "tables", "Reading a sheet")

    def load(kind: str) -> Any:
        return reader.load_sheet(name, header_row=None, skip_rows=0, dtypes=kind)

    texts, errors = load("string").to_arrow_with_errors()
    columns = list(map(_with_every_digit, texts.columns, load("float").to_arrow().columns))
    # The library gives an error such as #DIV/0! as an empty cell, which would be imputed.
    with_errors = dict[int, list[str | None]]()
    for error in errors.errors if errors else ():
        row, position = error.offset_position
        if position not in with_errors:
            with_errors[position] = columns[position].to_pylist()
        kind = _ERROR.search(error.detail)
        with_errors[position][row] = f"#{kind[1].upper() if kind else 'ERROR'}"
    for position, cells in with_errors.items():
        columns[position] = arrow.array(cells, arrow.string())
    if len(columns) > _WIDEST_WITH_GAPS:
        columns = [column for column in columns if column.null_count < len(column)]
    return arrow.table(columns, list(map(str, range(len(columns)))))


def _with_every_digit(texts: Any, floats: Any) -> Any:
    """Restore all the digits of a column's numbers, whose text fastexcel rounds to nine decimals.

    `texts` and `floats` are Arrow arrays of the same column, read both ways. The result is an Arrow
    array of text. Text that has the same value as its float stays, as the id 007 must. The dummy
    date that fastexcel puts before a time of day is removed.
    """
    if texts.null_count == len(texts):
        return texts
    compute = extra("pyarrow.compute", "tables", "Reading a sheet")
    is_number = compute.match_substring_regex(texts, r"^-?\d+(\.\d+)?$")
    rounded = compute.if_else(is_number, texts, None).cast("float64")
    differs = compute.not_equal(rounded, floats).fill_null(False)
    is_large = compute.greater_equal(compute.abs(rounded), float(EXACT_IN_DOUBLE)).fill_null(False)
    # A large float is written out in full, as a long id is. Only ids have digits beyond a float's.
    if not any(map(loses_digits, texts.filter(is_large).to_pylist())):
        differs = compute.or_(differs, is_large)
    texts = compute.replace_substring(texts, _DAY_OF_A_TIME, "")
    return compute.if_else(differs, floats.cast("string"), texts)
