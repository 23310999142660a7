"""Judge whether cells that cannot be read (text, bytes, structs) could be encoded vectors."""

import re
from typing import Any

from . import column_names
from .readings import Entry

_NUMBER = re.compile(r"[-+]?\d+(?:\.\d*)?(?:e[-+]?\d+)?")
_DECIMAL = re.compile(r"[-+]?\d*\.\d+(e[-+]?\d+)?")
# Each pattern matches a way to write bytes as text, and maps to the bits in a character.
_BITS_A_CHARACTER = {
    re.compile(r"[01]{32,}"): 1,
    re.compile(r"(\\x|0x)?[0-9a-fA-F]{33,}"): 4,  # a UUID has 32 digits
    re.compile(r"(?=.*[a-z])(?=.*[A-Z])[A-Za-z0-9+/_-]{32,}=*"): 6,  # base64
    re.compile(r"b['\"](?=.*\\x).*"): 3,  # printed bytes: a random one takes about 3 characters
}
# Where one number of a list ends and the next begins, or a decimal after "(" or ":".
_STEP_OF_A_LIST = re.compile(r"\d\.?[\s,;|]+[-+\d]|[(:]\s*-?\d+\.\d")
# In a list of numbers, they are at least this share of the characters other than spaces. A
# judgement: it allows for keys and brackets around short numbers, and rules out most prose.
_LEAST_SHARE_OF_NUMBERS = 0.25
# Bytes are taken for float32, the usual type of an embedding.
_BYTES_OF_A_NUMBER = 4
# Text must list at least this many numbers to count as a vector. A date or a point has up to three.
_FEWEST_IN_A_VECTOR = 4
# A cell of up to this many numbers may well describe its row, as a box or a digest does.
_LONGEST_RECORD = 16


def entry(name: str, kind: str, cells: list[Any], rows: int = 1) -> Entry:
    """Describe a column of text, bytes or structs as an unreadable `Entry`, from its first `cells`.

    Its role is "label" if its `name` is like that of an id or a hash, if its cells are all equal,
    or if at least half of them hold no numbers. Otherwise it may be encoded vectors: the role is
    "vectors" if there are several cells and one holds over 16 numbers, or else "other". `kind`
    names the cells' type for the entry's problem, such as "text".

    Unless it is a label, its size is the numbers in one cell, times `rows`. For a table's column
    leave `rows` at 1, as sizes there are for one row. For an array that stands alone, as in HDF5,
    pass its length.
    """
    cells = [_bytes_in_place_of(cell) for cell in cells if cell not in ("", b"", None)]
    counts = [] if column_names.names_id_or_hash(name) else list(map(_numbers_in, cells))
    # Prose may hold a list of numbers here and there, and a constant is no data.
    most_have_numbers = 2 * sum(map(bool, counts)) > len(counts)
    if not most_have_numbers or _is_constant(cells):
        return Entry(name, "label", problem=f"holds {kind} values, not real numbers")
    size = max(counts)
    if isinstance(cells[0], bytes) and len({len(cell) for cell in cells}) == 1:
        size = max(len(cells[0]) // _BYTES_OF_A_NUMBER, 1)
    role: Any = "vectors" if size > _LONGEST_RECORD and len(cells) > 1 else "other"
    problem = f"holds {kind} values. Save its numbers as floats, or as lists of floats"
    return Entry(name, role, size * rows, problem=problem)


def _is_constant(cells: list[Any]) -> bool:
    """Tell whether there are several cells, and all are equal."""
    return len(cells) > 1 and cells[1:] == cells[:-1]


def _bytes_in_place_of(cell: Any) -> Any:
    """Replace text that encodes bytes, such as base64 or hex, by about as many bytes as it encodes.

    Any other cell is returned as it is. The bytes are the start of the text and are not decoded, as
    only their number and their sameness matter.
    """
    for pattern, bits in _BITS_A_CHARACTER.items() if isinstance(cell, str) else ():
        if pattern.fullmatch(cell):
            return cell.encode()[: len(cell) * bits // 8]
    return cell


def _numbers_in(cell: Any) -> int:
    """Estimate how many numbers a cell holds, adding up those in its lists and dicts at any depth.

    Text counts only if it is one decimal or a list of four or more numbers, so prose gives 0. Bytes
    count as four numbers, whatever their length.
    """
    if isinstance(cell, dict):
        return sum(map(_numbers_in, cell.values()))
    if isinstance(cell, list | tuple):
        return sum(map(_numbers_in, cell))
    if isinstance(cell, bytes):
        # Their length says little, as they may be a picture. So they count as the shortest vector:
        # enough to be a reading, but too few to rival a longer column of vectors.
        return _FEWEST_IN_A_VECTOR
    if not isinstance(cell, str):
        return int(isinstance(cell, int | float))
    if _DECIMAL.fullmatch(cell):
        return 1
    numbers = _NUMBER.findall(cell)
    is_list = len(_STEP_OF_A_LIST.findall(cell)) >= len(numbers) / 2
    has_enough_digits = sum(map(len, numbers)) >= _LEAST_SHARE_OF_NUMBERS * len(
        cell.replace(" ", "")
    )
    is_vector = is_list and has_enough_digits and len(numbers) >= _FEWEST_IN_A_VECTOR
    return len(numbers) if is_vector else 0
