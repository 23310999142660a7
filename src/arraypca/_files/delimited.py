"""CSV and its kin. DuckDB finds the separator and the cells, and `grid` says what they are."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .._backend.space import HostArray
from . import arrow, grid
from .grid import Column, Row
from .readings import Choice, Key
from .text import Text, batches_of, file_arguments, height_for, in_plain_words, literal

_SAMPLED_CELLS, _SAMPLED_ROWS = 2**16, (40, 1000)
_UNREADABLE = -1.2345678987654321e-300  # stands for a cell that is neither a number nor missing
_OPTIONS = "header = false, comment = '', quote = '\"', escape = '\"', null_padding = true"
_FEWEST_WITH_TOTALS = 5  # rows


class Delimited(Text):
    def _parse(self, database: Any, key: Key, precedent: Choice | None) -> None:
        self._parse_cells(Cells.of(database, self.path, None), key, precedent)

    def _parse_cells(self, cells: "Cells", key: Key, precedent: Choice | None) -> None:
        if not cells.sample:
            raise ValueError("it is empty")
        above, names = grid.header_of(cells.sample)
        places = {name: place for place, name in enumerate(names) if name is not None}
        samples = {
            name: [row[place] for row in cells.sample[above:]] for name, place in places.items()
        }
        if cells.may_go_on:
            empty = [
                name
                for name, sample in samples.items()
                if all(c.lower() in grid.MISSING for c in sample)
            ]
            later = cells.first_filled([places[name] for name in empty], above)
            samples |= dict(zip(empty, later, strict=True))
        if above == len(cells.sample):
            if precedent is None:
                raise ValueError("it has a header, but no rows")
            self.choice, self.shape, self.dtype = precedent, (0, 0), np.dtype(np.float64)
            self._keep([], ids_are_text=False)
            return
        columns = grid.described(samples)
        self.choice = self._choose(
            list(places), lambda some: [columns[n].entry for n in some], key, precedent
        )
        chosen = [(places[name], columns[name]) for name in self.choice.chosen]
        self.shape, self.dtype = (
            (0, sum(column.entry.size for _, column in chosen)),
            np.dtype(np.float64),
        )
        ids = places.get(self.id_column)  # type: ignore[arg-type]
        try:
            self._keep(self._pieces(cells, chosen, ids, above), ids_are_text=False)
        except ValueError as error:
            if "quoted new lines" not in str(error):
                raise
            cells.in_parallel = False  # as DuckDB asks
            self._keep(self._pieces(cells, chosen, ids, above), ids_are_text=False)

    def _pieces(
        self, cells: "Cells", chosen: list[tuple[int, Column]], ids: int | None, above: int
    ) -> Iterator[tuple[HostArray, Any]]:
        terms = [_converted(f"c{place}", column) for place, column in chosen]
        terms += [] if ids is None else [f"nullif(trim(c{ids}), '')"]
        first, totals, last = 0, np.zeros(self.shape[1]), np.zeros(self.shape[1])
        for batch in cells.select(terms, above, height_for(self.shape[1])):
            if (column := chosen[0][1]).kind == "vector":
                rows = arrow.vectors(batch[0], column.entry.name, first, self.shape[1], holes=True)
            else:
                rows = np.array(
                    [part.to_numpy(zero_copy_only=False) for part in batch.columns[: len(chosen)]]
                ).T
            if (unreadable := rows == _UNREADABLE).any():
                row, index = np.argwhere(unreadable)[0].tolist()
                place, column = chosen[min(index, len(chosen) - 1)]
                cell = cells.cell(above + first + row, place)
                raise ValueError(
                    f"row {first + row} of {column.entry.name!r} {grid.not_a_number(cell)}"
                )
            yield rows, None if ids is None else batch.columns[-1]
            with np.errstate(all="ignore"):
                first, totals, last = first + len(rows), totals + np.nansum(rows, axis=0), rows[-1]
        if first >= _FEWEST_WITH_TOTALS and _are_totals(last, totals):
            raise ValueError("its last row holds the totals of the others. Delete that row")


def _converted(cell: str, column: Column) -> str:
    """The SQL for a column's values."""
    if column.kind == "vector":
        otherwise = f"list_resize([{_UNREADABLE}], {column.entry.size}, {_UNREADABLE})"
        return f"coalesce(try_cast({cell} AS DOUBLE[]), {otherwise})"
    value = f"translate({cell}, ',.', '.!')" if column.has_commas else cell
    value = (
        f"try_cast(trim({cell}) AS BOOLEAN)::DOUBLE"
        if column.kind == "truth"
        else f"try_cast({value} AS DOUBLE)"
    )
    missing = ", ".join(map(literal, grid.MISSING))
    otherwise = (
        f"if(lower(trim(coalesce({cell}, ''))) IN ({missing}), 'nan'::DOUBLE, {_UNREADABLE})"
    )
    return f"coalesce({value}, {otherwise})"


def _are_totals(last: HostArray, with_last: HostArray) -> bool:
    telling = np.isfinite(last) & (last != 0)
    close = np.isclose(2 * last[telling], with_last[telling], rtol=1e-4, atol=0)
    return bool(2 * close.sum() > max(telling.sum(), 2))


class Cells:
    """A file's cells as text, in the columns c0, c1 and so on, without its empty rows."""

    def __init__(self, database: Any, path: Path, separator: str | None) -> None:
        self._database, given = database, f", delim = {literal(separator)}" if separator else ""
        file, self.in_parallel = file_arguments(path), False
        options = f"{file}, {_OPTIONS}{given}, all_varchar = true, sample_size = 2048"
        with in_plain_words():
            query = f"SELECT Delimiter, len(Columns) FROM sniff_csv({options}, parallel = false)"
            self.separator, self._width = database.execute(query).fetchall()[0]
        columns = ", ".join(f"c{place}: 'VARCHAR'" for place in range(self._width))
        self._arguments = f"{file}, {_OPTIONS}, delim = {literal(self.separator)}"
        self._arguments += f", auto_detect = false, columns = {{{columns}}}"
        height = int(np.clip(_SAMPLED_CELLS // self._width, *_SAMPLED_ROWS))
        batches = self.select(["*"], 0, height, f"LIMIT {height}")
        self.sample: list[Row] = [
            [(cell or "").strip() for cell in row]
            for batch in batches
            for row in zip(*(column.to_pylist() for column in batch.columns), strict=True)
        ]
        self.may_go_on, self.in_parallel = len(self.sample) == height, True

    @staticmethod
    def of(database: Any, path: Path, separator: str | None) -> "Cells":
        """With another separator than DuckDB's guess, if that cut decimal commas or found none."""
        cells = Cells(database, path, separator)
        if separator or cells.separator != "," or not cells.sample:
            return cells
        line = ",".join(cells.sample[-1]).rstrip(",")
        for other in ";\t| ":
            parts = line.split(other)
            numbers = [part for part in parts if "," in part or (other == " " and part)]
            if len(parts) > 1 and numbers and all(map(grid.is_number, numbers)):
                return Cells(database, path, other)
        return cells

    def select(
        self, terms: list[str], skipped: int, height: int, ending: str = ""
    ) -> Iterator[Any]:
        """Batches of these expressions, after so many rows."""
        others = "".join(f"c{place}, " for place in range(1, self._width))
        source = f"read_csv({self._arguments}, parallel = {self.in_parallel})"
        filled = f"coalesce({others}nullif(trim(c0), '')) IS NOT NULL"
        query = f"SELECT {', '.join(terms)} FROM {source} WHERE {filled} {ending}"
        for batch in batches_of(self._database, query, height):
            if len(batch) > skipped:
                yield batch[skipped:]
            skipped = max(skipped - len(batch), 0)

    def first_filled(self, places: list[int], skipped: int) -> list[list[str]]:
        """Some cells of each of these columns that are not missing, wherever they are."""
        found: list[list[str]] = [[] for _ in places]
        self.in_parallel, terms = False, [f"c{place}" for place in places]
        for batch in self.select(terms, skipped, height_for(len(places))) if places else ():
            for cells, column in zip(found, batch.columns, strict=True):
                texts = () if cells else (cell.strip() for cell in column.drop_null().to_pylist())
                cells += [text for text in texts if text.lower() not in grid.MISSING][:256]
            if all(found):
                break
        self.in_parallel = True
        return found

    def cell(self, row: int, place: int) -> str:
        self.in_parallel = False
        return str(next(self.select([f"c{place}"], row, 2**15))[0][0].as_py())
