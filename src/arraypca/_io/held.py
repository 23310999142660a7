"""The limits on a table that is held in memory to be transposed."""

from pathlib import Path

from .._backend import memory
from .text import lines
from .text.layout import MOST_SKIPPED_LINES

MOST_CELLS = 2 * 10**9
"""The limit on what is transposed: 16 GB of float64, or 60,000 genes by 33,000 samples."""

_CURE = "Save it with one row for each sample, which is read in blocks."
_BYTES_OF_A_FLOAT = 8
# A cell takes at least two bytes: a digit and a separator.
_CELLS_IN_A_BYTE = 0.5
# This allows for text that shrank a hundredfold, as a table of mostly zeros can.
_CELLS_IN_A_GZIPPED_BYTE = 50


def refuse_too_large(n_cells: int, n_bytes: int) -> None:
    """Raise an error if a table is too large to transpose in memory.

    That is a ValueError if its `n_cells` are over `MOST_CELLS`, and a MemoryError if the `n_bytes`
    that it needs are not free.
    """
    if n_cells > MOST_CELLS:
        raise ValueError(
            f"The table has about {n_cells:,} cells, but the limit for transposing is "
            f"{MOST_CELLS:,}, as it is held in memory. {_CURE}"
        )
    if not memory.fits(n_bytes):
        raise MemoryError(
            f"Transposing holds the table in memory, and needs {n_bytes / 1e9:,.1f} GB, which is "
            f"not free. {_CURE}"
        )


def refuse_too_much_text(path: Path, width: int) -> None:
    """Raise an error if a table in text is too large to transpose, before it is slowly parsed.

    `width` is its number of columns. The error is a ValueError for over `MOST_CELLS` cells, or a
    MemoryError if they would not fit as float64. The lines are counted only if the file's size
    leaves doubt.
    """
    density = _CELLS_IN_A_GZIPPED_BYTE if lines.is_gzipped(path) else _CELLS_IN_A_BYTE
    most_cells = density * path.stat().st_size
    if most_cells <= MOST_CELLS and memory.fits(_BYTES_OF_A_FLOAT * most_cells):
        return
    n_lines = 0
    for block in lines.blocks(path, lines.BLOCK_BYTES):
        n_lines += sum(map(bool, block.splitlines()))
    # The header is no row, nor are the lines that may be skipped: so many above the table, and as
    # many again within and below it.
    fewest_rows = max(n_lines - 2 * MOST_SKIPPED_LINES - 1, 0)
    n_cells = fewest_rows * width
    refuse_too_large(n_cells, _BYTES_OF_A_FLOAT * n_cells)
