"""Columns that are read beside a matrix and are no part of it, such as its ids and its tags."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._backend.integers import EXACT_IN_DOUBLE
from .._backend.space import HostArray
from .text import cells

PLAIN_INTEGER = r"^(0|-?[1-9][0-9]{0,17})$"
"""A pattern for text that can become an int64 and lose nothing, as "007" and "+7" cannot."""

RowNamer = Callable[[int], str]
"""A function that gives the words by which an error names the row with a given number."""


@dataclass(frozen=True)
class SideColumn:
    """A column beside a matrix, whose values are all text, all integers or all floats, or blank."""

    name: str
    values: HostArray
    """Each row's value: a Python string, int64, uint64 or float64. A blank is "", 0 or NaN."""
    is_blank: HostArray
    """For each row, whether its cell is blank."""

    @property
    def is_text(self) -> bool:
        """Whether the values are strings."""
        return self.values.dtype.kind == "O"

    def as_labels(self, noun: str, name_row: RowNamer) -> HostArray:
        """Give the values as an array of integers or of strings, to serve as ids or tags.

        Whole floats below 2**53 in size become int64. A larger one may have been rounded, so it is
        a ValueError, as is a fraction or a blank. In the error `noun`, such as "id" or "tag", is
        the word for a value, and `name_row` names the row from its index.
        """
        if self.is_blank.any():
            where = name_row(int(self.is_blank.argmax()))
            raise ValueError(f"{where} has no {noun} in {self.name!r}. Give it one, or drop it")
        if self.values.dtype.kind != "f":
            return self.values
        is_whole = (self.values == np.rint(self.values)) & (np.abs(self.values) < EXACT_IN_DOUBLE)
        if not is_whole.all():
            row = int(is_whole.argmin())
            raise ValueError(
                f"{name_row(row)} has {self.values[row]} in {self.name!r}, but {noun}s must be "
                "integers or text, and a float from 2**53 up may have been rounded. Save that "
                "column as text"
            )
        return self.values.astype(np.int64)


def typed(name: str, stored: HostArray, name_row: RowNamer) -> SideColumn:
    """Make the `SideColumn` called `name` from the array of cells `stored`, one for each row.

    None and NaN are blanks. The other cells become integers if all are, or else floats if all are
    numbers, or else text: a date or a truth value as Python writes it, and bytes in hexadecimal.
    Text is never parsed. NumPy's times in nanoseconds become the digits of that count. A list or a
    dict in a cell is an error, in which `name_row` names the row from its index.
    """
    if stored.ndim == 2 and stored.shape[1] == 1:
        stored = stored[:, 0]
    if stored.ndim == 1 and stored.dtype.kind in "iu":
        integers = stored.astype(np.uint64 if stored.dtype == np.uint64 else np.int64)
        return SideColumn(name, integers, np.zeros(len(stored), bool))
    if stored.ndim == 1 and stored.dtype.kind == "f":
        return SideColumn(name, stored.astype(np.float64), np.isnan(stored))
    objects = stored.tolist()
    if stored.dtype.kind in "mM":
        # Times are always text, though `tolist` gives integers for those in nanoseconds.
        objects = [cell if cell is None else str(cell) for cell in objects]
    types = set(map(type, objects))
    if types <= {str}:
        return SideColumn(name, np.array(objects, object), np.zeros(len(stored), bool))
    if types & {list, dict}:
        row = next(row for row, cell in enumerate(objects) if isinstance(cell, list | dict))
        raise ValueError(
            f"{name_row(row)} has {objects[row]!r:.40} in {name!r}, but that column must have one "
            "number or one text for each row"
        )
    is_blank = np.array([cell is None or cell != cell for cell in objects])
    return _with_blanks(name, _of_one_type(np.fromiter(objects, object)[~is_blank]), is_blank)


def joined(parts: Sequence[SideColumn], name_row: RowNamer) -> SideColumn:
    """Concatenate the `parts` of one side column, one from each file, as a column of one type.

    Integers beside floats become floats, and a part that is all blank takes the type of the others.
    Text beside numbers is an error, in which `name_row` names a row from its index in the whole.
    """
    name = parts[0].name
    is_blank = np.concatenate([part.is_blank for part in parts])
    is_text = np.repeat([part.is_text for part in parts], [len(part.values) for part in parts])
    text_rows = np.flatnonzero(is_text & ~is_blank)
    number_rows = np.flatnonzero(~is_text & ~is_blank)
    if len(text_rows) and len(number_rows):
        raise ValueError(
            f"{name_row(text_rows[0])} has text in {name!r}, but {name_row(number_rows[0])} has a "
            "number. Save them as one type"
        )
    filled = [part.values[~part.is_blank] for part in parts if not part.is_blank.all()]
    if len({values.dtype for values in filled}) == 1:
        return _with_blanks(name, np.concatenate(filled), is_blank)
    objects = np.concatenate([np.empty(0, object), *filled])
    return _with_blanks(name, _of_one_type(objects), is_blank)


def parsed_values(texts: set[str], reads_decimals: bool) -> dict[str, Any]:
    """Map each distinct cell of a side column in CSV or Excel to its number, its text or None.

    `texts` are the column's distinct cells. They become integers if all are written as plain ones.
    Otherwise they become floats if `reads_decimals`, and all are numbers, none of which is really a
    name such as "007" or "1E5". Otherwise they stay text. None stands for a blank: an empty cell,
    or among numbers a word such as NA.
    """
    filled = [text for text in texts if not cells.is_missing(text)]
    parse: Callable[[str], int | float]
    if filled and all(map(re.compile(PLAIN_INTEGER).fullmatch, filled)):
        parse = int
    elif reads_decimals and _are_numbers(filled) and not _only_look_numeric(filled):
        parse = cells.as_float
    else:
        return {text: text or None for text in texts}
    return dict.fromkeys(texts) | {text: parse(text) for text in filled}


def _are_numbers(texts: list[str]) -> bool:
    """Tell whether the cells `texts` would all be read as numbers, were they part of a matrix.

    They would not if there are none, or if any is a word, has a unit as "5%" does, or only looks
    like a number, as "007" does. The cells must not be blank.
    """
    # A name would only decide why the cells are refused, and not whether they are.
    column = cells.described("", texts, cells.has_decimal_commas([texts]))
    return column.kind == "number" and column.entry.problem is None


def _only_look_numeric(texts: list[str]) -> bool:
    """Tell whether distinct cells that parse as numbers are really names, and must stay text.

    They are if any is digits around an E, as the label "1E5" of a plate's well is, or if two
    decimals have one value, as the versions 1.10 and 1.1 do.
    """
    decimals = [text for text in texts if "." in text]
    are_merged = len(set(map(cells.as_float, decimals))) < len(decimals)
    return are_merged or any(re.fullmatch("[0-9]+[eE][0-9]+", text) for text in texts)


def _of_one_type(objects: HostArray) -> HostArray:
    """Convert an array of Python objects, none of them blank, to an array of one type.

    That is int64 or uint64 if all are integers that fit, or else float64 if all are numbers, or
    else strings, with bytes in hexadecimal.
    """
    types = set(map(type, objects))
    if types == {int}:
        for dtype in (np.int64, np.uint64):
            with suppress(OverflowError):
                return objects.astype(dtype)
    if types <= {int, float}:
        return objects.astype(np.float64)
    texts = [cell.hex() if isinstance(cell, bytes) else str(cell) for cell in objects]
    return np.array(texts, object)


def _with_blanks(name: str, filled: HostArray, is_blank: HostArray) -> SideColumn:
    """Make the `SideColumn` called `name`, with a row for each element of the mask `is_blank`.

    The rows that are not blank have the values `filled`, in order. The others have "", NaN or 0, as
    suits the type.
    """
    blank = {"O": "", "f": np.nan}.get(filled.dtype.kind, 0)
    values = np.full(len(is_blank), blank, filled.dtype)
    values[~is_blank] = filled
    return SideColumn(name, values, is_blank)
