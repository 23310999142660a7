"""Write an Excel workbook in which text stays text: never a formula, a date or a number."""

import math
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ..._extras import extra

_MOST_ROWS = 2**20 - 1  # Excel's limit for a sheet, less the header
_MOST_COLUMNS = 2**14
_LONGEST_TEXT = 2**15 - 1
_EXACT_INTEGERS = 10**15  # Excel keeps 15 digits


def refuse_too_large(n_rows: int, n_columns: int) -> None:
    """Refuse a table that does not fit on a sheet, or the lack of a library to write it."""
    _library()
    if n_rows > _MOST_ROWS or n_columns > _MOST_COLUMNS:
        raise ValueError(
            f"An Excel sheet holds {_MOST_ROWS:,} rows of {_MOST_COLUMNS:,} columns, but the "
            f"output would have {n_rows:,} of {n_columns:,}. End its name in .csv or .parquet."
        )


def write(path: Path, names: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Write one sheet: the names, then rows of strings, numbers, truth values and None."""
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
    """Write a value. A number that Excel would change is written as text."""
    if isinstance(cell, bool):
        sheet.write_boolean(row, column, cell)
    elif _is_exact_in_excel(cell):
        sheet.write_number(row, column, cell)
    elif cell is not None:
        _write_text(sheet, row, column, str(cell), as_text)


def _is_exact_in_excel(cell: Any) -> bool:
    """Tell whether a cell is a number that Excel stores without changing it."""
    if isinstance(cell, float):
        return math.isfinite(cell)
    return isinstance(cell, int) and abs(cell) < _EXACT_INTEGERS


def _write_text(sheet: Any, row: int, column: int, text: str, as_text: Any) -> None:
    """Write a string as a text cell, in the format `as_text`. Refuse one that is too long."""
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
    return extra("xlsxwriter", "tables", "Writing an Excel file")
