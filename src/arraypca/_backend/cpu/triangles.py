"""The triangle R of a QR factorisation of NumPy blocks, by LAPACK. Q is never formed."""

from collections.abc import Iterable, Iterator

import numpy as np

from ..space import HostArray
from . import threads
from .blas import WORTH_THREADS
from .lapack import _call

GATHERED_WIDTHS = 4
"""One call on the BLAS's threads factors this many times as many rows as there are columns. The
SVD that follows takes as much memory."""


def is_worth_threads(width: int) -> bool:
    """Tell whether factoring a square matrix of this width would repay the BLAS's threads."""
    return 2 * width**3 >= WORTH_THREADS


def of_blocks(blocks: Iterable[HostArray], width: int) -> HostArray:
    """Give the float64 QR triangle R of the stacked blocks, which have `width` columns."""
    is_threaded = _is_threaded(width)
    R = None
    for rows in _gathered(blocks, width) if is_threaded else map(_by_columns, blocks):
        if is_threaded and len(rows) >= width:
            part = _of_tall_rows(rows)
            R = part if R is None else _take_in(R, part, is_triangle=True)
        else:
            R = _take_in(_empty(width) if R is None else R, rows, is_triangle=False)
    return _empty(width) if R is None else R


def merged(first: HostArray, second: HostArray) -> HostArray:
    """Give the QR triangle of two stacked triangles, in a third of the work for general rows."""
    return _take_in(_by_columns(first), _by_columns(second), is_triangle=True)


def is_triangle(matrix: HostArray) -> bool:
    """Tell whether a matrix is square, with only zeros below its diagonal."""
    return matrix.shape[0] == matrix.shape[1] and not np.tril(matrix, -1).any()


def with_rows(triangle: HostArray, blocks: Iterable[HostArray]) -> HostArray:
    """Give the QR triangle of `triangle` with the blocks under it, without factoring it again."""
    R = _by_columns(triangle)
    others = list[HostArray]()
    for block in blocks:
        if is_triangle(block):
            R = _take_in(R, _by_columns(block), is_triangle=True)
        else:
            others.append(block)
    # The other blocks are taken in at once, as even one row takes a pass over the whole of R.
    return _take_in(R, _by_columns(np.concatenate(others)), is_triangle=False) if others else R


def _is_threaded(width: int) -> bool:
    """Tell whether to use the BLAS's threads: the width repays them, and no other worker runs."""
    return is_worth_threads(width) and threads.is_alone()


def _empty(width: int) -> HostArray:
    """Give the triangle of no rows."""
    return np.zeros((width, width), order="F")


def _by_columns(rows: HostArray) -> HostArray:
    """Make a float64 copy in Fortran order, which LAPACK may overwrite."""
    return np.array(rows, np.float64, order="F")


def _gathered(blocks: Iterable[HostArray], width: int) -> Iterator[HostArray]:
    """Copy the blocks' rows into a tall buffer, by columns. Yield it when full, and at the end."""
    buffer = np.empty((GATHERED_WIDTHS * width, width), order="F")
    filled = 0
    for block in blocks:
        while len(block):
            count = min(len(block), len(buffer) - filled)
            buffer[filled : filled + count] = block[:count]
            block = block[count:]
            filled += count
            if filled == len(buffer):
                yield buffer
                filled = 0
    if filled:
        yield buffer[:filled]


def _of_tall_rows(rows: HostArray) -> HostArray:
    """Give the QR triangle of a tall matrix in Fortran order, which is overwritten.

    This uses `geqrt`, whose recursive panels keep many threads busy.
    """
    height, width = rows.shape
    panel = min(width, 128)  # of 32, 64 and 128, the quickest on 1,024 columns
    reflectors, scratch = np.empty((2, panel * width))
    matrix = rows, _stride(rows)
    flops = 2 * height * width**2
    _call("dgeqrt", flops, height, width, panel, *matrix, reflectors, panel, scratch)
    return np.tril(rows[:width].T).T


def _take_in(R: HostArray, rows: HostArray, is_triangle: bool) -> HostArray:
    """Overwrite R with the QR triangle of R stacked on `rows`, by `tpqrt`, and return it.

    `rows` is overwritten too. `is_triangle` says that it is upper triangular, which saves work.
    """
    height, width = rows.shape
    if width < 128:
        panel = min(width, 8)
    elif width < 1024:
        panel = 32
    else:
        panel = 64
    reflectors, scratch = np.empty((2, panel * width))
    sizes = height, width, height if is_triangle else 0, panel
    matrices = R, width, rows, _stride(rows)
    operations = 2 * height * width**2 / (3 if is_triangle else 1)
    flops = operations if _is_threaded(width) else 0
    _call("dtpqrt", flops, *sizes, *matrices, reflectors, panel, scratch)
    return R


def _stride(rows: HostArray) -> int:
    """Count the values from one column's start to the next one's."""
    return max(rows.strides[1] // rows.itemsize, len(rows), 1)
