"""A sheet of an Excel workbook. It is written out as CSV, and then read as any other."""

import csv
import re
import warnings
import zipfile
from contextlib import closing
from functools import partial
from itertools import chain, islice, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from .cells import is_number
from .delimited import Delimited
from .readings import Choice, Key, listed
from .shard import PIECE_BYTES, Shard


class Excel(Delimited):
    """A key may start with the name of a sheet."""

    def _parse(self, key: Key, precedent: Choice | None) -> None:
        load = self._library("openpyxl", "tables").load_workbook
        with (
            warnings.catch_warnings(action="ignore"),  # of styles and the like that it drops
            self.path.open("rb") as source,
            closing(load(source, read_only=True, data_only=True)) as book,
            TemporaryDirectory() as folder,
        ):
            sheets = {sheet.title: sheet for sheet in book.worksheets}
            parts = [key] if isinstance(key, str) else list(key or ())
            if parts and parts[0] in sheets and (len(sheets) > 1 or len(parts) == 1):
                self._sheet, key = parts[0], parts[1:] or None
            else:
                self._sheet = _only_sheet(sheets)
            _refuse_uncomputed_formulas(self.path, list(sheets).index(self._sheet))
            self._parse_table(_as_csv(sheets[self._sheet], Path(folder)), ",", key, precedent)
        self._has_others = len(sheets) > 1
        others = [f"sheet {name}" for name in sheets if name != self._sheet]
        self.other_parts = [*self.other_parts, *others]

    def with_columns(self, names: list[str]) -> Shard:
        return super().with_columns(
            [self._sheet, *names]
            if self._has_others and not {*names} <= {*self._spooled}
            else names
        )


def _as_csv(sheet: Any, folder: Path) -> Path:
    """With rows of one length, which is known only once they have all been read."""
    sheet.reset_dimensions()  # which some programs get wrong
    ragged, even, width = folder / "ragged.csv", folder / "sheet.csv", 0
    with (
        ragged.open("w+", encoding="utf-8", newline="") as first,
        even.open("w", encoding="utf-8", newline="") as second,
    ):
        write = csv.writer(first).writerow
        for row in sheet.iter_rows(values_only=True):
            write(row)
            width = max(width, len(row))
        first.seek(0)
        csv.writer(second).writerows(row + [""] * (width - len(row)) for row in csv.reader(first))
    return even


def _refuse_uncomputed_formulas(path: Path, sheet: int) -> None:
    """A library that writes a formula stores zero or nothing, and asks Excel to compute it."""
    with zipfile.ZipFile(path) as archive:
        book, cells = "xl/workbook.xml", f"xl/worksheets/sheet{sheet + 1}.xml"
        is_laid_out_so = {book, cells} <= set(archive.namelist())
        if not (is_laid_out_so and b'fullCalcOnLoad="1"' in archive.read(book)):
            return
        with archive.open(cells) as file:
            pieces = chain([b""], iter(partial(file.read, PIECE_BYTES), b""))
            if any(re.search(rb"<f[ >]", last[-2:] + piece) for last, piece in pairwise(pieces)):
                raise ValueError(
                    "it has formulas whose values were never computed. Open it in Excel and save "
                    "it, or write the values themselves"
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
