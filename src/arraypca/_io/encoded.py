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
    re.compile(r"b['\"](?=.*\\x).*"): 3,  # printed bytes
}
# Text must list at least this many numbers to count as a vector.
_FEWEST_IN_A_VECTOR = 4
# A cell of up to this many numbers may well describe its row, as a box or a digest does.
_LONGEST_RECORD = 16


def entry(name: str, kind: str, cells: list[Any], rows: int = 1) -> Entry:
    """Describe a column of text, bytes or structs as an unreadable `Entry`, from its first cells.

    The entry is a label unless most of the cells seem to hold numbers. `kind` names the cells' type
    for the error. The entry's size counts the numbers in `rows` cells.
    """
    cells = [_decoded(cell) for cell in cells if cell not in ("", b"", None)]
    counts = [] if column_names.is_digest(name) else list(map(_count, cells))
    # Prose may hold a list of numbers here and there, and a constant is no data.
    if 2 * sum(map(bool, counts)) <= len(counts) or cells[1:] == cells[:-1] != []:
        return Entry(name, "label", problem=f"holds {kind} values, not real numbers")
    size = max(counts)
    if isinstance(cells[0], bytes) and len({len(cell) for cell in cells}) == 1:
        size = max(len(cells[0]) // 4, 1)
    role: Any = "vectors" if size > _LONGEST_RECORD and len(cells) > 1 else "other"
    problem = f"holds {kind} values. Save its numbers as floats, or as lists of floats"
    return Entry(name, role, size * rows, problem=problem)


def _decoded(cell: Any) -> Any:
    """Replace text that encodes bytes, such as base64, by as many bytes. Keep any other cell.

    The bytes are not the decoded ones, as only their number and their sameness matter.
    """
    for pattern, bits in _BITS_A_CHARACTER.items() if isinstance(cell, str) else ():
        if pattern.fullmatch(cell):
            return cell.encode()[: len(cell) * bits // 8]
    return cell


def _count(cell: Any) -> int:
    """Estimate how many numbers a cell holds, at any depth. Prose counts as none."""
    if isinstance(cell, dict):
        return sum(map(_count, cell.values()))
    if isinstance(cell, list | tuple):
        return sum(map(_count, cell))
    if isinstance(cell, bytes):  # a picture or a compressed vector outweighs only short vectors
        return _FEWEST_IN_A_VECTOR
    if not isinstance(cell, str):
        return int(isinstance(cell, int | float))
    if _DECIMAL.fullmatch(cell):
        return 1
    numbers = _NUMBER.findall(cell)
    is_list = len(re.findall(r"\d\.?[\s,;|]+[-+\d]|[(:]\s*-?\d+\.\d", cell)) >= len(numbers) / 2
    is_mostly_numbers = 4 * sum(map(len, numbers)) >= len(cell.replace(" ", ""))
    return (
        len(numbers) if is_list and is_mostly_numbers and len(numbers) >= _FEWEST_IN_A_VECTOR else 0
    )
