"""Write an Excel workbook in which text stays text: never a formula, a date or a number."""

import math
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ..._extras import extra

_MOST_ROWS = 2**20 - 1  # Excel's limit for a sheet, less the header
_MOST_COLUMNS = 2**14  # Excel's limit for a sheet
_LONGEST_TEXT = 2**15 - 1  # Excel's limit for the characters in a cell
_EXACT_INTEGERS = 10**15  # Excel keeps 15 digits


def refuse_too_large(n_rows: int, n_columns: int) -> None:
    """Raise a ValueError if `n_rows` below a header, or `n_columns`, exceed an Excel sheet.

    If xlsxwriter is not installed, raise an ImportError first.
    """
    _library()
    if n_rows > _MOST_ROWS or n_columns > _MOST_COLUMNS:
        raise ValueError(
            f"An Excel sheet holds {_MOST_ROWS:,} rows of {_MOST_COLUMNS:,} columns, but the "
            f"output would have {n_rows:,} of {n_columns:,}. End its name in .csv or .parquet."
        )


def write(path: Path, names: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Write a workbook of one sheet straight to `path`: a frozen row of `names`, and then `rows`.

    Each cell is a string, a number, a boolean, or None for a blank. A string is always stored as
    text. So are NaN, the infinities and integers of over 15 digits, which Excel's numbers cannot
    hold.
    """
    xlsxwriter = _library()
    # The library keeps the rows in a file until the end. This folder is private, and is removed.
    with TemporaryDirectory() as folder:
        options = {"constant_memory": True, "tmpdir": folder, "use_zip64": True}
        try:
            with xlsxwriter.Workbook(path, options) as workbook:
                sheet = workbook.add_worksheet()
                sheet.freeze_panes(1, 0)
                as_text = workbook.add_format({"num_format": "@"})
                for row, cells in enumerate(chain([names], rows)):
                    for column, cell in enumerate(cells):
                        _write_cell(sheet, row, column, cell, as_text)
        except xlsxwriter.exceptions.FileCreateError as error:
            raise error.args[0] from None  # the OSError, such as that of a full disk


def _write_cell(sheet: Any, row: int, column: int, cell: Any, as_text: Any) -> None:
    """Write the Python value `cell` to an xlsxwriter `sheet`, at a `row` and `column` from 0.

    Booleans and numbers keep their types, and None leaves a blank. Anything else is written as text
    in the cell format `as_text`, as are NaN, the infinities and integers of over 15 digits.
    """
    if isinstance(cell, bool):
        sheet.write_boolean(row, column, cell)
    elif _suits_a_number_cell(cell):
        sheet.write_number(row, column, cell)
    elif cell is not None:
        _write_text(sheet, row, column, str(cell), as_text)


def _suits_a_number_cell(cell: Any) -> bool:
    """Tell whether a value is a finite float, or an integer of at most 15 digits.

    Excel keeps 15 digits. A float may lose its last ones, but a longer integer may be an id.
    """
    if isinstance(cell, float):
        return math.isfinite(cell)
    return isinstance(cell, int) and abs(cell) < _EXACT_INTEGERS


def _write_text(sheet: Any, row: int, column: int, text: str, as_text: Any) -> None:
    """Write `text` to a cell of an xlsxwriter `sheet`, never as a formula, a number or markup.

    `row` and `column` count from 0, and `as_text` is the workbook's cell format for text. A string
    of over 32,767 characters, Excel's limit, is a ValueError.
    """
    if len(text) > _LONGEST_TEXT:
        raise ValueError(
            f"An Excel cell holds {_LONGEST_TEXT:,} characters, but {text[:20]!r}... has "
            f"{len(text):,}. End the output's name in .csv or .parquet."
        )
    if text.startswith("<r>"):  # the library would write it as markup, unless it is in pieces
        sheet.write_rich_string(row, column, text[0], text[1], text[2:], as_text)
    else:
        sheet.write_string(row, column, text, as_text)


def _library() -> Any:
    """Import xlsxwriter, or raise an ImportError that says how to install it."""
    return extra("xlsxwriter", "tables", "Writing an Excel file")
