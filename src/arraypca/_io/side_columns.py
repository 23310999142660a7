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

    @property
    def is_text(self) -> bool:
        """Whether the values are strings."""
        return self.values.dtype.kind == "O"

    def as_labels(self, noun: str, name_row: RowNamer) -> HostArray:
        """Give the values as integers or strings, for a use in which every row must have one.

        `noun` is what an error calls one of them, such as "id" or "tag".
        """
        if self.is_blank.any():
            where = name_row(int(self.is_blank.argmax()))
            raise ValueError(f"{where} has no {noun} in {self.name!r}. Give it one, or drop it")
        if self.values.dtype.kind != "f":
            return self.values
        is_whole = (self.values == np.rint(self.values)) & (np.abs(self.values) <= EXACT_IN_DOUBLE)
        if not is_whole.all():
            row = int(is_whole.argmin())
            raise ValueError(
                f"{name_row(row)} has {self.values[row]} in {self.name!r}, but {noun}s must be "
                "integers or text. Save that column as text"
            )
        return self.values.astype(np.int64)


def typed(name: str, stored: HostArray, name_row: RowNamer) -> SideColumn:
    """Make a `SideColumn` of one type from the cells `stored`, in which None and NaN are blanks.

    Whatever is not a number becomes text: a date or a truth value as Python writes it, and bytes
    in hexadecimal.
    """
    if stored.ndim == 2 and stored.shape[1] == 1:
        stored = stored[:, 0]
    if stored.ndim == 1 and stored.dtype.kind in "iu":
        integers = stored.astype(np.uint64 if stored.dtype == np.uint64 else np.int64)
        return SideColumn(name, integers, np.zeros(len(stored), bool))
    if stored.ndim == 1 and stored.dtype.kind == "f":
        return SideColumn(name, stored.astype(np.float64), np.isnan(stored))
    objects = stored.tolist()
    if stored.dtype.kind in "mM":  # dates and durations, which are integers here if in nanoseconds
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
    """Join the same column of several files, and refuse a mixture of text and numbers.

    A part that is all blank takes the type of the others.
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


def meanings(name: str, texts: set[str], reads_decimals: bool) -> dict[str, Any]:
    """Map each distinct cell of a column without types, as in CSV, to a number, text or None.

    The cells are integers if all are written as plain ones. Otherwise they are floats if all are
    numbers and `reads_decimals`. A word such as NA is a blank only among numbers.
    """
    filled = [text for text in texts if not cells.is_missing(text)]
    parse: Callable[[str], int | float]
    if filled and all(map(re.compile(PLAIN_INTEGER).fullmatch, filled)):
        parse = int
    elif reads_decimals and _are_numbers(name, filled) and not _are_codes(filled):
        parse = cells.as_float
    else:
        return {text: text or None for text in texts}
    return dict.fromkeys(texts) | {text: parse(text) for text in filled}


def _are_numbers(name: str, texts: list[str]) -> bool:
    """Tell whether these cells could be a column of the matrix, which codes like "007" cannot."""
    column = cells.described(name, texts, cells.has_decimal_commas([texts]))
    return column.kind == "number" and column.entry.problem is None


def _are_codes(texts: list[str]) -> bool:
    """Tell whether distinct numbers are really names: the well 1E5, or version 1.10 beside 1.1."""
    decimals = [text for text in texts if "." in text]
    are_merged = len(set(map(cells.as_float, decimals))) < len(decimals)
    return are_merged or any(re.fullmatch("[0-9]+[eE][0-9]+", text) for text in texts)


def _of_one_type(objects: HostArray) -> HostArray:
    """Turn Python's objects into integers if all are, or else into floats, or else into text."""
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
    """Make a `SideColumn` whose rows that are not blank have the values `filled`, in order."""
    blank = {"O": "", "f": np.nan}.get(filled.dtype.kind, 0)
    values = np.full(len(is_blank), blank, filled.dtype)
    values[~is_blank] = filled
    return SideColumn(name, values, is_blank)
