"""What the first cells of a text table say: where its header is, and what each column holds."""

import re
from collections import Counter
from itertools import pairwise
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from . import column_names, encoded
from .readings import Entry

Row: TypeAlias = list[str]
"""Cells without the spaces around them. An empty one is ""."""

MISSING = ("", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "null", "none", "?", "-", ".")
"""How people write a missing number, in lower case."""

_NUMBER = re.compile(r"[-+]?((\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?|inf(inity)?)", re.I | re.ASCII)
_ADORNED = re.compile(r"[^\w#@]{0,2}\s?\d[\d.,'\u2019\s]*(%|[^\W\d]{0,4}|[^\w\s])\)?")  # $3, 5 kg
_DATE = re.compile(r"\d{1,4}\.\s?\d{1,2}\.\s?\d{1,4}\.?|\d+(\.\d+){3}")  # or an address
_CODE = re.compile(r"0\d+")  # whose zeros make it a name, such as a postcode
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_VECTOR = re.compile(rf"\[\s*{_NUMBER.pattern}(\s*,\s*{_NUMBER.pattern})*\s*\]", re.I | re.ASCII)


class Column(NamedTuple):
    entry: Entry
    kind: Literal["number", "truth", "vector", "text"]
    has_commas: bool = False
    """Whether its numbers have decimal commas."""


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def header_of(rows: list[Row]) -> tuple[int, list[str | None]]:
    """How many rows stand above the data, and the columns' names. An unused column has none."""
    width, later = len(rows[0]), rows[len(rows) // 2 :]
    numeric = [index for index in range(width) if _mostly_numbers([row[index] for row in later])]
    used = [any(row[index] for row in later) for index in range(width)]
    top = next(
        n for n, row in enumerate(rows) if n == len(rows) - 1 or not _is_title(row, used, numeric)
    )
    if not _is_header(rows[top], rows[top + 1 :], numeric):
        return top, [
            f"x{index}" if any(row[index] for row in rows) else None for index in range(width)
        ]
    header, body = rows[top], rows[top + 1 :]
    used = [any(row[index] for row in body) for index in range(width)]
    if used[-1] and not header[-1]:
        firsts = [row[0] for row in body]
        if not (
            header[0] and (0 not in numeric or firsts == [str(n + 1) for n in range(len(body))])
        ):
            row = next(row for row in body if row[-1])
            raise ValueError(
                f"the row that starts {row[:3]} has more cells than the header has names. Name "
                "every column, and put quotes around a cell that holds the separator"
            )
        header = ["", *header[:-1]]  # R writes no cell above the rows' names
    names, seen = list[str | None](), Counter[str]()
    for index, cell in enumerate(header):
        name = (cell.removeprefix("# ") if index == 0 else cell) or f"Unnamed: {index}"
        names.append(
            (f"{name}.{seen[name]}" if seen[name] else name) if cell or used[index] else None
        )
        seen[name] += 1
    return top + 1, names


def _mostly_numbers(cells: list[str]) -> bool:
    filled = [cell for cell in cells[:100] if cell.lower() not in MISSING]
    return 2 * sum(is_number(cell) or bool(_VECTOR.fullmatch(cell)) for cell in filled) > len(
        filled
    )


def _is_title(row: Row, used: list[bool], numeric: list[int]) -> bool:
    """Whether a row above all the others is a note, which leaves most of the columns empty."""
    filled = [index for index, cell in enumerate(row) if cell]
    words = any(not is_number(row[index]) for index in filled if index in numeric)
    if (
        len(filled) == 1
    ):  # unless it is a row whose numbers are all missing, which would follow none
        return sum(used) > 1 and not is_number(row[filled[0]])
    return 2 * len(filled) <= sum(used) and words


def _is_header(row: Row, below: list[Row], numeric: list[int]) -> bool:
    cells = [row[index] for index in numeric if row[index].lower() not in MISSING]
    words = sum(not (is_number(cell) or _VECTOR.fullmatch(cell)) for cell in cells)
    others = [cell for index, cell in enumerate(row) if index not in numeric and cell]
    if not numeric or 2 * words >= len(cells) > 0 or any(map(column_names.may_be_id, others)):
        return True
    # Columns may be named by numbers: years, wavelengths, or pandas's count.
    values = _rising([row[index] for index in numeric])
    steps = {round(b - a, 9) for a, b in pairwise(values)}
    regular = (len(steps) == 1 and (len(values) > 2 or values[0] == 0)) or len(values) > 6
    if not regular:
        return False
    rest = [_rising([other[index] for index in numeric[-len(values) :]]) for other in below[:20]]
    alike = [
        len(other) == len(values) and (len(steps) > 1 or len(set(np.diff(other).round(9))) == 1)
        for other in rest
    ]
    return 2 * sum(alike) < len(alike) or (
        len(values) == 2 and row[numeric[-1]] == "1" and "." in below[0][numeric[-1]]
    )


def _rising(cells: list[str]) -> list[float]:
    """The numbers among these cells, if each is larger than the last."""
    values = [float(cell.replace(",", ".")) for cell in cells if is_number(cell)]
    return values if all(a < b for a, b in pairwise(values)) else []


def described(columns: dict[str, list[str]]) -> dict[str, Column]:
    """Each column, from its first cells."""
    filled = {
        name: [c for c in cells if c.lower() not in MISSING] for name, cells in columns.items()
    }
    commas = (
        cell for cells in filled.values() for cell in cells if "," in cell and is_number(cell)
    )
    are_decimal = not all(map(_GROUPED.fullmatch, commas))
    return {name: _column(name, cells, are_decimal) for name, cells in filled.items()}


def _column(name: str, cells: list[str], commas_are_decimal: bool) -> Column:
    if not cells:
        return Column(Entry(name, "label", problem="is empty"), "text")
    if {cell.lower() for cell in cells} <= {"true", "false"}:
        return Column(Entry(name, "column", integers=True), "truth")
    if all(map(_VECTOR.fullmatch, cells[:16])):
        integers = not any("." in cell for cell in cells[:16])
        return Column(Entry(name, "vectors", cells[0].count(",") + 1, integers), "vector")
    odd = [cell for cell in cells if not is_number(cell)]
    prose = sum(not _ADORNED.fullmatch(cell) or bool(_DATE.fullmatch(cell)) for cell in odd)
    is_code = any(map(_CODE.fullmatch, cells)) and all(map(str.isalnum, cells))
    if 2 * prose > len(cells) or is_code or (odd and column_names.may_be_id(name)):
        return Column(encoded.entry(name, "text", cells[:16]), "text")
    commas = [cell for cell in cells if "," in cell]
    points = [cell for cell in cells if "." in cell]
    problem = None
    if odd:
        problem = not_a_number(odd[0])
    elif commas and (points or not commas_are_decimal):
        problem = (
            f"holds {commas[0]!r}, whose comma could be a decimal one or stand between thousands. "
            "Save the numbers with decimal points and no other marks"
        )
    if problem:
        return Column(Entry(name, "column", problem=problem), "number")
    sample = np.array([cell.replace(",", ".") for cell in cells[:256]], np.float64)
    entry = Entry(name, "column", integers=not (commas or points), sample=sample)
    return Column(entry, "number", bool(commas) or (commas_are_decimal and not points))


def not_a_number(cell: str) -> str:
    """The end of a sentence that starts with a column's name."""
    return (
        f"holds {cell!r:.60}, which is not a plain number like the others. Correct it, or leave "
        "the column out with key="
    )
