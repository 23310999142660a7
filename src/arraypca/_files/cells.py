"""What the first cells of a column of text say that it holds, and its cells as numbers."""

import re
from typing import Any, Literal, NamedTuple

import numpy as np

from .._backend.space import HostArray
from .._extras import extra
from . import column_names, encoded
from .readings import Entry

MISSING = {
    "",
    "na",
    "n/a",
    "n.a.",
    "#n/a",
    "#na",
    "<na>",
    "nan",
    "null",
    "none",
    "?",
    "-",
    ".",
    "..",
}
"""How people write a missing number, in lower case."""

_NUMBER = re.compile(r"[-+]?((\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?|inf(inity)?)", re.I | re.ASCII)
_PLAIN = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf(inity)?|nan)$"
_ADORNED = re.compile(r"[^\w#@]{0,2}\s?\d[\d.,'\u2019\s]*(%|[^\W\d]{0,4}|[^\w\s])\)?")  # $3, 5 kg
_DATE = re.compile(r"\d{1,4}\.\s?\d{1,2}\.\s?\d{1,4}\.?|\d+(\.\d+){3}")  # or an address
_CODE = re.compile(r"0\d+|\d{17,}")  # a name, whose zeros or last digits a float would lose
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_VECTOR = re.compile(
    r"\[\s*([-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?(\s*,\s*|\s+|(?=\])))+\]", re.I | re.ASCII
)


class Column(NamedTuple):
    entry: Entry
    kind: Literal["number", "truth", "vector", "text"]


class Unreadable(Exception):
    """Its argument is the position of a cell that is neither a number nor missing."""


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def is_value(cell: str) -> bool:
    """Whether it is a number, a list of them, or a truth value."""
    return is_number(cell) or bool(_VECTOR.fullmatch(cell)) or cell.lower() in ("true", "false")


def is_missing(cell: str) -> bool:
    return cell.lower() in MISSING


def as_float(cell: str) -> float:
    return float(cell.replace(",", "."))


def described(samples: dict[str, list[str]]) -> tuple[dict[str, Column], bool]:
    """Each column from its first cells, and whether the table's numbers have decimal commas."""
    filled = {name: [c for c in cells if not is_missing(c)] for name, cells in samples.items()}
    with_commas = (cells for cells in filled.values() if "," in "".join(cells))
    commas = (c for cells in with_commas if all(map(is_number, cells)) for c in cells if "," in c)
    has_commas = not all(map(_GROUPED.fullmatch, commas))
    return {name: _column(name, cells, has_commas) for name, cells in filled.items()}, has_commas


def _column(name: str, cells: list[str], has_commas: bool) -> Column:
    if not cells:
        return Column(Entry(name, "label", problem="is empty"), "text")
    if {cell.lower() for cell in cells} <= {"true", "false"}:
        return Column(Entry(name, "column", integers=True), "truth")
    if all(map(_VECTOR.fullmatch, cells[:16])):
        integers, size = (
            "." not in "".join(cells[:16]),
            len(_NUMBER.findall(cells[0].replace(",", " "))),
        )
        return Column(Entry(name, "vectors", size, integers), "vector")
    odd = [cell for cell in cells if not is_number(cell)]
    if _is_text(name, cells, odd):
        return Column(encoded.entry(name, "text", cells[:16]), "text")
    if odd := odd or [cell for cell in cells if ",."[has_commas] in cell]:
        return Column(Entry(name, "column", problem=not_a_number(odd[0])), "number")
    sample = np.array(list(map(as_float, cells[:256])))
    integers = not re.search("[.,]", "".join(cells))
    return Column(Entry(name, "column", integers=integers, sample=sample), "number")


def _is_text(name: str, cells: list[str], odd: list[str]) -> bool:
    """Numbers with units, or with a few words among them, are not: they must not be left out."""
    if any(map(_CODE.fullmatch, cells)) and all(map(str.isalnum, cells)):
        return True
    if not odd:
        return False
    prose = {cell for cell in odd if not _ADORNED.fullmatch(cell) or _DATE.fullmatch(cell)}
    endings = {cell.lstrip("0123456789") for cell in odd}
    are_labels = (
        len(odd) == len(cells) and len(endings) > 1 and all(map(str.isalpha, endings))
    )  # 1A, 2nd
    return 2 * len(prose) > len(set(cells)) or are_labels or column_names.may_be_id(name)


def not_a_number(cell: str) -> str:
    """The end of a sentence that starts with a column's name."""
    if is_number(cell):
        mark = "comma" if "," in cell else "point"
        return (
            f"holds {cell!r}, whose {mark} could be a decimal one or stand between thousands. Save "
            "the numbers with decimal points and no other marks"
        )
    return (
        f"holds {cell!r:.60}, which is not a plain number like the others. Correct it, or leave "
        "the column out with key="
    )


def numbers(cells: Any, has_commas: bool) -> HostArray:
    """An Arrow array of text as float64, with NaN for each missing cell."""
    arrow, compute = (
        extra(name, "tables", "Reading text") for name in ("pyarrow", "pyarrow.compute")
    )
    if has_commas:  # where a point stands between thousands, if it is not a missing cell
        pointed = compute.match_substring_regex(cells, r"\d\.|\.\d")
        cells = compute.if_else(pointed, "points", compute.replace_substring(cells, ",", "."))
    try:
        return cells.cast("float64").to_numpy(zero_copy_only=False)
    except arrow.ArrowInvalid:  # they need tidying, which takes several times as long
        cells = compute.utf8_trim_whitespace(cells)
    absent = compute.is_in(compute.ascii_lower(cells), arrow.array(MISSING))
    cells = compute.if_else(absent, None, cells)
    if (place := compute.index(compute.match_substring_regex(cells, _PLAIN), False).as_py()) >= 0:
        raise Unreadable(place)
    return cells.cast("float64").to_numpy(zero_copy_only=False)
