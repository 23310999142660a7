"""Judge what a column of text holds by its first cells, and parse its cells as numbers.

A "value" is a cell that can be data: a number, a list of numbers, or true or false.
"""

import re
from typing import Any, Literal, NamedTuple

import numpy as np

from ..._backend.integers import EXACT_IN_DOUBLE
from ..._backend.space import HostArray
from ..._extras import extra
from .. import column_names, encoded
from ..readings import IS_EMPTY, Entry

MISSING = {"", *"na n/a n.a. #n/a #na <na> nan null none ? - . ..".split()}  # noqa: SIM905
"""How people write a missing number, in lower case."""

_MINUS = "\N{MINUS SIGN}"
_TRUTHS = {"true": "1", "false": "0"}
# A number with a decimal point or comma. Its repeats are possessive, so that it never backtracks.
# No group captures: within a possessive repeat, one that does can make `re` raise a SystemError.
_NUMBER = re.compile(
    rf"[-+{_MINUS}]?+(?:(?:\d++(?:\.\d*+|,\d++)?+|[.,]\d++)(?:e[-+{_MINUS}]?+\d++)?+"
    r"|inf(?:inity)?+)",
    re.IGNORECASE | re.ASCII,
)
_NUMBERS = re.compile(rf"(?:{_NUMBER.pattern}\0)*+", _NUMBER.flags)  # a whole column in one match
# What Arrow can cast to a float. Arrow's matcher never backtracks, so this needs no `++` or `?+`.
_PLAIN_NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf(inity)?)$"
# A number with a currency, a unit or an error: $3, 9%, 5 mg/kg, 0.3 ± 0.1.
_NUMBER_WITH_MARKS = re.compile(
    r"[^\w#@]{0,3}+\d[\d.,'\u2019±\s]*+(?:[^\W\d]{1,4}+(?:/[^\W\d]{1,4}+)?+)?+[^\w\s]{0,2}+"
)
# A date such as 31.12.2020, or an IP address. Both are digits and points, but not numbers.
_DATE = re.compile(r"\d{1,4}\.\s?\d{1,2}\.\s?\d{1,4}\.?|\d{1,3}(\.\d{1,3}){3}")
_CODE = re.compile(r"0\d++|\d{17,}+")  # a name, whose zeros or last digits a float would lose
# A number such as "1,234", whose comma may be a decimal one or stand between thousands.
_THOUSANDS = re.compile(rf"[-+{_MINUS}]?[1-9]\d{{0,2}},\d{{3}}")
# Ranges such as "<5kg" count as categories only if a column has at most this many of them, and has
# this many cells for each. Measurements with units seldom repeat so much.
_MOST_CATEGORIES = 10
_CELLS_FOR_EACH_CATEGORY = 4
# This many cells show whether a column holds vectors. They are few, since each may be very long.
_JUDGED_VECTORS = 16
# This many numbers are kept to judge whether a column is an id, as for the tables that Arrow types.
_SAMPLED_NUMBERS = 256


class Column(NamedTuple):
    """What one column of a table in text holds, and so how to parse its cells."""

    entry: Entry
    """The description from which `readings.choose` decides whether the column is in the matrix."""
    kind: Literal["number", "truth", "vector", "text"]
    """What each cell holds. A "truth" is true or false, and a "vector" is a list of numbers."""


class Unreadable(Exception):
    """The error for a cell that is neither a number nor missing. Its argument is its index."""


def is_number(cell: str) -> bool:
    """Tell whether a cell is one number, such as "-1.5", "1,5", "2e-3" or "inf", but not "nan"."""
    return bool(_NUMBER.fullmatch(cell))


def is_value(cell: str) -> bool:
    """Tell whether a cell is a number, a list of numbers, or a truth value."""
    return is_number(cell) or bool(_items(cell)) or cell.lower() in _TRUTHS


def is_missing(cell: str) -> bool:
    """Tell whether a cell is empty, or is a word for a missing number such as "NA" or "?"."""
    return cell.lower() in MISSING


def is_word(cell: str) -> bool:
    """Tell whether a cell could be a name: not a value, a bound such as <0.1, or missing.

    A value is a number, a list of numbers, or true or false. "Na" is a word, since it is sodium.
    """
    is_bound = cell.startswith(("<", ">")) and is_number(cell[1:].lstrip("= "))
    return cell == "Na" or not (is_value(cell) or is_missing(cell) or is_bound)


def as_float(cell: str) -> float:
    """Parse a number, which may have a decimal comma or Unicode's minus."""
    return float(_as_python_writes(cell))


def loses_digits(cell: str) -> bool:
    """Tell whether a cell is a whole number that float64 would round."""
    digits = cell.strip().lstrip(f"-+{_MINUS}")
    return digits.isdecimal() and f"{float(digits):.0f}" != digits.lstrip("0").zfill(1)


def has_decimal_commas(columns: list[list[str]]) -> bool:
    """Tell whether a table writes its numbers with decimal commas.

    `columns` has some cells of each column, none of them missing. It does if a column that is all
    numbers has a comma that could not stand between thousands: "1,5" counts, but not "1,234".
    """
    return any(
        "," in cell and not _THOUSANDS.fullmatch(cell)
        for cells in columns
        if "," in "".join(cells) and all(map(is_number, cells))
        for cell in cells
    )


def has_decimal_points(columns: list[list[str]]) -> bool:
    """Tell whether a column that is all numbers has a point that could not stand between thousands.

    `columns` has some cells of each column, none of them missing. "1.5" counts, but not "1.234".
    """
    swap_marks = str.maketrans(".,", ",.")
    return has_decimal_commas([[cell.translate(swap_marks) for cell in cells] for cells in columns])


def described(name: str, cells: list[str], has_commas: bool) -> Column:
    """Judge whether the column `name` holds numbers, true and false, vectors or text.

    `cells` are the first of its cells that are not missing, and `has_commas` says whether the
    table's decimal mark is a comma. The result has that `kind`, and an `Entry` for choosing the
    matrix. No cells at all, and codes such as "007", count as text. Numbers with a bad cell among
    them, such as "5%", are still numbers, and the entry's `problem` quotes that cell.
    """
    distinct = list(dict.fromkeys(cells))
    if not cells:
        return Column(Entry(name, "label", problem=IS_EMPTY), "text")
    if all(cell.lower() in _TRUTHS for cell in distinct):
        return Column(Entry(name, "column", integers=True), "truth")
    if all(map(_items, distinct[:_JUDGED_VECTORS])):
        integers = _lacks(".eE", "".join(distinct[:_JUDGED_VECTORS]))
        return Column(Entry(name, "vectors", len(_items(cells[0])), integers), "vector")
    joined = "\0".join(cells) + "\0"
    non_numbers = (
        [] if _NUMBERS.fullmatch(joined) else [cell for cell in distinct if not is_number(cell)]
    )
    is_code = all(map(str.isalnum, distinct)) and any(map(_CODE.fullmatch, distinct))
    if is_code or (non_numbers and _is_text(name, cells, non_numbers)):
        return Column(encoded.entry(name, "text", cells[:_JUDGED_VECTORS]), "text")
    other_mark = "." if has_commas else ","
    if non_numbers or other_mark in joined:
        first = (
            non_numbers[0] if non_numbers else next(cell for cell in cells if other_mark in cell)
        )
        return Column(Entry(name, "column", problem=not_a_number(first)), "number")
    integers = _lacks(".,eE", joined)
    sample = np.array(_as_python_writes(joined).split("\0")[:-1][:_SAMPLED_NUMBERS], float)
    return Column(Entry(name, "column", integers=integers, sample=sample), "number")


def not_a_number(cell: str) -> str:
    """Say why a cell cannot be read, in words that follow its column's name in an error.

    An example is "holds '5%', which is not a plain number". The other reasons are a whole number
    that float64 would round, and a comma or point that may stand between thousands.
    """
    if loses_digits(cell):
        return f"holds {cell!r:.60}, a whole number whose last digits float64 would lose"
    if is_number(cell):
        mark = "comma" if "," in cell else "point"
        return (
            f"holds {cell!r:.60}, whose {mark} could be a decimal one or stand between thousands, "
            "where the table needs one decimal mark throughout, and no other mark"
        )
    return f"holds {cell!r:.60}, which is not a plain number"


def numbers(cells: Any, has_commas: bool) -> HostArray:
    """Parse an Arrow array of text as a NumPy array of float64, with NaN for each missing cell.

    `has_commas` says whether the decimal mark is a comma. A number with the other mark is refused,
    as is a cell that is no number, or a whole number that float64 would round. The error is an
    `Unreadable` with that cell's index.
    """
    arrow = extra("pyarrow", "tables", "Reading text")
    compute = extra("pyarrow.compute", "tables", "Reading text")
    if has_commas:
        # A point beside a digit then stands between thousands. Such a cell is replaced by a word,
        # so that it is refused below as any other word is.
        pointed = compute.match_substring_regex(cells, r"\d\.|\.\d")
        cells = compute.if_else(pointed, "unreadable", compute.replace_substring(cells, ",", "."))
    try:
        parsed = cells.cast("float64")
    except arrow.ArrowInvalid:  # the cells need tidying, which takes several times as long
        cells = compute.replace_substring(compute.utf8_trim_whitespace(cells), _MINUS, "-")
        is_absent = compute.is_in(compute.ascii_lower(cells), arrow.array(MISSING))
        cells = compute.if_else(is_absent, None, cells)
        position = compute.index(compute.match_substring_regex(cells, _PLAIN_NUMBER), False).as_py()
        if position >= 0:
            raise Unreadable(position) from None
        parsed = cells.cast("float64")
    values = parsed.to_numpy(zero_copy_only=False)
    large = np.flatnonzero(np.abs(values) >= EXACT_IN_DOUBLE)
    for position, cell in zip(large, cells.take(large).to_pylist(), strict=True):
        if loses_digits(cell):
            raise Unreadable(int(position))
    return values


def truths_as_digits(cells: Any) -> Any:
    """Replace the cells "true" and "false" of an Arrow array of text with "1" and "0".

    Case and surrounding spaces are ignored. Any other cell is kept as it is.
    """
    compute = extra("pyarrow.compute", "tables", "Reading text")
    words = compute.ascii_lower(compute.utf8_trim_whitespace(cells))
    for word, digit in _TRUTHS.items():
        cells = compute.if_else(compute.equal(words, word), digit, cells)
    return cells


def _lacks(characters: str, text: str) -> bool:
    """Tell whether none of the `characters` is in the text."""
    return not any(character in text for character in characters)


def _as_python_writes(numbers: str) -> str:
    """Replace decimal commas with points, and Unicode's minus with a hyphen."""
    return numbers.replace(",", ".").replace(_MINUS, "-")


def _items(cell: str) -> list[str]:
    """Split a list of numbers such as "[0.1, 0.2]" or "[0.1 nan]" into the text of each number.

    Any other cell gives an empty list, and so does a list with an item that is no number or "nan".
    """
    if not (cell.startswith("[") and cell.endswith("]")):
        return []
    items = cell[1:-1].replace(",", " ").split()
    return items if all(is_number(item) or item.lower() == "nan" for item in items) else []


def _is_text(name: str, cells: list[str], non_numbers: list[str]) -> bool:
    """Tell whether the column `name` is text, and not numbers with some bad cells among them.

    `cells` are its first cells, and `non_numbers` the distinct ones that are not numbers. It is
    text if most distinct cells are words or dates, or if it is named like an id. If no cell is a
    number, it is also text if it repeats a few categories, of which one is a word or a range
    ("<5kg", "5-9kg"), or if it has digits followed by differing letters ("1A", "2nd"). Numbers with
    one unit, such as "5%", are not text, so they are refused rather than left out of the matrix.
    """
    n_distinct = len(set(cells))
    words = [
        cell
        for cell in non_numbers
        if not _NUMBER_WITH_MARKS.fullmatch(cell) or _DATE.fullmatch(cell)
    ]
    if 2 * len(words) > n_distinct or column_names.may_be_id(name):
        return True
    if len(non_numbers) < n_distinct:
        return False
    has_bounds = any(cell.startswith(("<", ">")) for cell in non_numbers)
    has_words_or_ranges = bool(words) or has_bounds  # "5-9kg" is among the words
    endings = {cell.lstrip("0123456789") for cell in non_numbers}  # 1A, 2nd
    are_categories = has_words_or_ranges and n_distinct <= min(
        _MOST_CATEGORIES, len(cells) / _CELLS_FOR_EACH_CATEGORY
    )
    return are_categories or (len(endings) > 1 and all(map(str.isalpha, endings)))
