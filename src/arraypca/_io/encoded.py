"""Whether cells that cannot be read (text, bytes, structs) could be vectors in another form."""

import re
from typing import Any

from . import column_names
from .readings import Entry

_NUMBER = re.compile(r"[-+]?\d+(?:\.\d*)?(?:e[-+]?\d+)?")
_DECIMAL = re.compile(r"[-+]?\d*\.\d+(e[-+]?\d+)?")
_BITS_A_CHARACTER = {
    re.compile(r"[01]{32,}"): 1,
    re.compile(r"(\\x|0x)?[0-9a-fA-F]{33,}"): 4,  # a UUID has 32 digits
    re.compile(r"(?=.*[a-z])(?=.*[A-Z])[A-Za-z0-9+/_-]{32,}=*"): 6,  # base64
    re.compile(r"b['\"](?=.*\\x).*"): 3,  # printed bytes
}
_FEWEST_IN_A_VECTOR = 4
_LONGEST_RECORD = 16  # numbers. No more may well describe a row, as a box or a digest does


def entry(name: str, kind: str, cells: list[Any], rows: int = 1) -> Entry:
    """Describe a column from its first cells. Its size counts the numbers in `rows` of them."""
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
    """For text that encodes bytes, as many bytes. Only their number and sameness matter."""
    for pattern, bits in _BITS_A_CHARACTER.items() if isinstance(cell, str) else ():
        if pattern.fullmatch(cell):
            return cell.encode()[: len(cell) * bits // 8]
    return cell


def _count(cell: Any) -> int:
    """About how many numbers a cell holds, at any depth."""
    if isinstance(cell, dict):
        return sum(map(_count, cell.values()))
    if isinstance(cell, list | tuple):
        return sum(map(_count, cell))
    if isinstance(cell, bytes):  # a picture, or a compressed vector: it outweighs only short ones
        return _FEWEST_IN_A_VECTOR
    if not isinstance(cell, str):
        return int(isinstance(cell, int | float))
    if _DECIMAL.fullmatch(cell):
        return 1
    numbers = _NUMBER.findall(cell)
    is_list = len(re.findall(r"\d\.?[\s,;|]+[-+\d]|[(:]\s*-?\d+\.\d", cell)) >= len(numbers) / 2
    mostly = 4 * sum(map(len, numbers)) >= len(cell.replace(" ", ""))
    return len(numbers) if is_list and mostly and len(numbers) >= _FEWEST_IN_A_VECTOR else 0
