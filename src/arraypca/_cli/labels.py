"""The columns that `--color` and `--keep` name, from the rows' own files or from a sample sheet."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from .._io.matrix import FileMatrix
from .._io.readings import listed, parts_of
from .._io.sheet import Sheet, read_sheet
from .._io.side_columns import SideColumn
from .._io.transposed import SAMPLE
from .source import Source


class Labels:
    """Finds the columns that label the rows: in the sheet `samples`, or else in the rows' files."""

    def __init__(self, names: Sequence[str], source: Source, samples: Path | None = None) -> None:
        names = list(dict.fromkeys(names))
        self._sheet: Sheet | None = None
        if samples is not None:
            id_name = SAMPLE if source.transpose else source.id_column
            self._sheet = read_sheet(samples, id_name, names)
        of_sheet = [] if self._sheet is None else list(self._sheet.columns)
        self._own = [name for name in names if name not in of_sheet]
        """The names of the columns that the rows' own files must have."""
        if self._own and source.transpose:
            cure = "Only `fit` can label its samples, from a sheet that is passed as --samples"
            if self._sheet is not None:
                cure = f"The sheet has {listed(self._sheet.all_names)}"
            raise ValueError(f"A transposed table has no label {self._own[0]!r}. {cure}.")
        # A label is no data, also if the rows' own files repeat a column of the sheet.
        repeated = [name for name in of_sheet if name not in parts_of(source.key)]
        unfitted = [*source.exclude_if_present, *([] if source.transpose else repeated)]
        self.source = replace(source, labels=self._own, exclude_if_present=unfitted)
        """The source with which to open the rows, so that the labels are not taken for data."""

    def read(self, rows: FileMatrix) -> dict[str, SideColumn]:
        """Read each label column, under its name, for `rows` that `self.source` has opened."""
        columns = {name: rows.side_column(name) for name in self._own}
        if self._sheet is None:
            return columns
        if rows.ids is None:
            raise ValueError(
                "--samples is matched with the rows by id, but they have no ids. Pass --id-column."
            )
        return columns | self._sheet.matched(rows.ids)

    def sheet_lines(self) -> list[str]:
        """Write the line that says how the sheet was matched, if there is a sheet."""
        if (sheet := self._sheet) is None:
            return []
        taken = f"{listed(list(sheet.columns))} from {sheet.path.name!r}"
        return [f"Samples    {taken}, matched by its column {sheet.id_column!r}"]


def kept(
    columns: dict[str, SideColumn], names: Sequence[str], rows: FileMatrix
) -> list[SideColumn]:
    """Select the `columns` that `--keep` names, but not the ids, which the scores have anyway."""
    return [columns[name] for name in dict.fromkeys(names) if name != rows.id_column]


def as_colour(column: SideColumn) -> SideColumn:
    """Give the column with the text "NA" marked as blank, since R writes a missing group so."""
    if not column.is_text:
        return column
    is_blank = column.is_blank | (column.values == "NA")
    return SideColumn(column.name, np.where(is_blank, "", column.values), is_blank)
