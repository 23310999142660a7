"""The columns that `--color` and `--keep` name, from the rows' own files or from a sample sheet."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

import numpy as np

from .._io.matrix import FileMatrix
from .._io.readings import listed, parts_of
from .._io.sheet import Sheet, read_sheet
from .._io.side_columns import SideColumn
from .._io.transposed import SAMPLE
from .source import Source


class Labels:
    """Finds the label columns, which `--color` and `--keep` name, and which are not fitted.

    Each comes from the sample sheet, a separate table that is matched with the rows by id, or else
    from the input files themselves.
    """

    def __init__(self, names: Sequence[str], source: Source, samples: Path | None = None) -> None:
        """Read the sample sheet `samples`, if any, and settle where each of `names` comes from."""
        names = list(dict.fromkeys(names))
        self._sheet: Sheet | None = None
        if samples is not None:
            id_name = SAMPLE if source.transpose else source.id_column
            self._sheet = read_sheet(samples, id_name, names)
        of_sheet = [] if self._sheet is None else list(self._sheet.columns)
        self._own = [name for name in names if name not in of_sheet]
        """The names of the columns that the rows' own files must have."""
        if self._own and source.transpose:
            self._refuse_transposed()
        # If the sheet and the input both have a column "age", the input's must not be fitted,
        # unless `--key` asks for it. The stored columns of a transposed table are samples instead.
        not_to_fit = list(source.exclude_if_present)
        if not source.transpose:
            not_to_fit += [name for name in of_sheet if name not in parts_of(source.key)]
        self.source = replace(source, labels=self._own, exclude_if_present=not_to_fit)
        """The source with which to open the rows, so that the labels are not taken for data."""

    def _refuse_transposed(self) -> NoReturn:
        """Raise the ValueError for a label column that was sought in a transposed input.

        Such an input has none, so the message points to the sample sheet or lists its columns.
        """
        cure = "Only `fit` can label its samples, from a sheet that is passed as --samples"
        if self._sheet is not None:
            cure = f"The sheet has {listed(self._sheet.all_names)}"
        raise ValueError(f"A transposed table has no label {self._own[0]!r}. {cure}.")

    def read(self, rows: FileMatrix) -> dict[str, SideColumn]:
        """Read the columns that `--color` and `--keep` name, and give them by name.

        Each has a value for each of `rows`, in their order. `rows` must have been opened with
        `self.source`. The columns of a sample sheet (`--samples`) are matched with the rows by id,
        so that raises ValueError if the rows have no ids.
        """
        columns = {name: rows.side_column(name) for name in self._own}
        if self._sheet is None:
            return columns
        if rows.ids is None:
            raise ValueError(
                "--samples is matched with the rows by id, but they have no ids. Pass --id-column."
            )
        return columns | self._sheet.matched(rows.ids)

    def sheet_lines(self) -> list[str]:
        """Give a list of one line to print, about the sample sheet (`--samples`), or [] if none.

        The line names the columns that were taken from the sheet, its file, and its column of ids.
        """
        if (sheet := self._sheet) is None:
            return []
        taken = f"{listed(list(sheet.columns))} from {sheet.path.name!r}"
        return [f"Samples    {taken}, matched by its column {sheet.id_column!r}"]


def columns_to_keep(
    columns: dict[str, SideColumn], names: Sequence[str], rows: FileMatrix
) -> list[SideColumn]:
    """List the `columns` whose `names` were given to `--keep`, once each and in that order.

    The column of the ids of `rows` is left out, as a table of scores has it anyway.
    """
    return [columns[name] for name in dict.fromkeys(names) if name != rows.id_column]


def as_colour(column: SideColumn) -> SideColumn:
    """Prepare a column for `--color`: give a copy in which each text "NA" is a missing value.

    R writes a missing value so. In the copy such a cell is "", and is True in `is_blank`. A column
    of numbers is returned as it is.
    """
    if not column.is_text:
        return column
    is_blank = column.is_blank | (column.values == "NA")
    return SideColumn(column.name, np.where(is_blank, "", column.values), is_blank)
