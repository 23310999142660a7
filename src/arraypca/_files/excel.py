"""A sheet of an Excel workbook. It is written out as CSV, and then read as any other."""

import csv
import warnings
from contextlib import closing
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from .delimited import Cells, Delimited
from .grid import is_number
from .readings import Choice, Key, listed
from .shard import Shard


class Excel(Delimited):
    """A key may start with the name of a sheet."""

    def _parse(self, database: Any, key: Key, precedent: Choice | None) -> None:
        load = self._library("openpyxl", "tables").load_workbook
        with (
            warnings.catch_warnings(action="ignore"),  # of styles and the like that it drops
            self.path.open("rb") as source,
            closing(load(source, read_only=True, data_only=True)) as book,
            TemporaryDirectory() as folder,
        ):
            sheets = {sheet.title: sheet for sheet in book.worksheets}
            parts = [key] if isinstance(key, str) else list(key or ())
            if parts and parts[0] in sheets:
                self._sheet, key = parts[0], parts[1:] or None
            else:
                self._sheet = _only_sheet(sheets)
            sheets[self._sheet].reset_dimensions()  # which some programs get wrong
            with (path := Path(folder, "sheet.csv")).open(
                "w", encoding="utf-8", newline=""
            ) as file:
                csv.writer(file).writerows(sheets[self._sheet].iter_rows(values_only=True))
            self._parse_cells(Cells(database, path, ","), key, precedent)
        self.other_parts = [f"sheet {name}" for name in sheets if name != self._sheet]

    def with_columns(self, names: list[str]) -> Shard:
        return super().with_columns(
            names if set(names) <= set(self._spooled) else [self._sheet, *names]
        )


def _only_sheet(sheets: dict[str, Any]) -> str:
    """That in which two rows have numbers."""

    def has_numbers(sheet: Any) -> bool:
        sheet.reset_dimensions()
        rows = islice(sheet.iter_rows(values_only=True), 1000)
        return sum(any(is_number(str(cell)) for cell in row) for row in rows) > 1

    tables = [name for name in sheets if len(sheets) == 1 or has_numbers(sheets[name])]
    if not tables:
        raise ValueError(f"it holds no matrix of numbers, only the sheets {listed(list(sheets))}")
    if len(tables) > 1:
        keys = " or ".join(f"key={name!r}" for name in tables)
        raise ValueError(f"it holds several sheets that could be the matrix. Choose with {keys}")
    return tables[0]
