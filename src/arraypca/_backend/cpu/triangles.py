"""The factor R of a QR factorisation of NumPy blocks, by LAPACK. Q is never formed.

The QR triangle of some rows X is the square, upper triangular R with `R.T @ R == X.T @ X`.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from ..space import HostArray
from . import lapack, threads
from .blas import WORTH_THREADS

GATHERED_WIDTHS = 4
"""The height of the buffer that one threaded QR call factors, as a multiple of its width.

With 1,000 columns, rows are gathered 4,000 at a time. A taller buffer would need fewer calls, but
more memory than the SVD of R that follows.
"""

# The columns that `geqrt` factors at a time. Of 32, 64 and 128, the quickest on 1,024 columns.
# `lapack.py` gives it a narrower panel for a few long rows, and `_stacking_panel` serves `tpqrt`.
_THREADED_PANEL = 128


def is_worth_threads(width: int) -> bool:
    """Tell whether the QR of a square matrix of `width` columns would repay the BLAS's threads."""
    return 2 * width**3 >= WORTH_THREADS


def of_blocks(blocks: Iterable[HostArray], width: int) -> HostArray:
    """Give the factor R of the QR factorisation of the dense blocks, stacked one under another.

    Each block has `width` columns, and is left unchanged. R is float64, upper triangular and of
    shape (width, width), even if there are fewer rows than that.
    """
    is_threaded = _gets_threads_here(width)
    R = None
    for rows in _gathered(blocks, width) if is_threaded else map(_fortran_copy, blocks):
        if is_threaded and len(rows) >= width:
            part = _of_tall_rows(rows)
            R = part if R is None else _absorb_rows(R, part, is_triangular=True)
        else:
            R = _absorb_rows(_empty(width) if R is None else R, rows, is_triangular=False)
    return _empty(width) if R is None else R


def merged(first: HostArray, second: HostArray) -> HostArray:
    """Give the factor R of the QR factorisation of `first` stacked on `second`, as a new matrix.

    Both are square, upper triangular and of one size. That takes a third of the work of general
    rows.
    """
    return _absorb_rows(_fortran_copy(first), _fortran_copy(second), is_triangular=True)


def is_triangle(matrix: HostArray) -> bool:
    """Tell whether a matrix is square, with only zeros below its diagonal."""
    return matrix.shape[0] == matrix.shape[1] and not np.tril(matrix, -1).any()


def with_rows(triangle: HostArray, blocks: Iterable[HostArray]) -> HostArray:
    """Give the factor R of the QR factorisation of `triangle` with the dense blocks under it.

    `triangle` is square and upper triangular, so it is not factored again. The blocks have its
    width. R is a new float64 matrix of its shape, and no argument is changed.
    """
    R = _fortran_copy(triangle)
    others = list[HostArray]()
    for block in blocks:
        if is_triangle(block):
            R = _absorb_rows(R, _fortran_copy(block), is_triangular=True)
        else:
            others.append(block)
    # The other blocks are taken in at once, as even one row takes a pass over the whole of R.
    return (
        _absorb_rows(R, _fortran_copy(np.concatenate(others)), is_triangular=False) if others else R
    )


def _gets_threads_here(width: int) -> bool:
    """Tell whether a QR of `width` columns should use the BLAS's threads.

    It should if it is wide enough to repay them, and this thread is not one of several workers.
    """
    return is_worth_threads(width) and threads.is_alone()


def _empty(width: int) -> HostArray:
    """Give the factor R of no rows: a square of float64 zeros, in Fortran order."""
    return np.zeros((width, width), order="F")


def _fortran_copy(rows: HostArray) -> HostArray:
    """Make a float64 copy in Fortran order, which LAPACK may overwrite."""
    return np.array(rows, np.float64, order="F")


def _gathered(blocks: Iterable[HostArray], width: int) -> Iterator[HostArray]:
    """Yield all the rows of the blocks again, regrouped into float64 matrices in Fortran order.

    Each has `width` columns and `GATHERED_WIDTHS * width` rows, or fewer rows if it is the last.
    All share one buffer, so each must be used before the next is asked for. It may be overwritten.
    """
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
    """Give the square, upper triangular factor R of the QR factorisation of `rows`.

    `rows` is overwritten. It must be float64, with contiguous columns and at least as many rows as
    columns, which is not checked. R is a new matrix in Fortran order. This uses `geqrt`, whose
    recursion keeps many threads busy.
    """
    height, width = rows.shape
    panel = min(width, _THREADED_PANEL)
    reflectors, scratch = np.empty((2, panel * width))
    matrix = rows, _stride(rows)
    flops = 2 * height * width**2
    # m, n, nb, (A, lda), T, ldt, work
    lapack.call("dgeqrt", flops, height, width, panel, *matrix, reflectors, panel, scratch)
    return np.tril(rows[:width].T).T


def _absorb_rows(R: HostArray, rows: HostArray, is_triangular: bool) -> HostArray:
    """Overwrite R with the factor R of the QR factorisation of R stacked on `rows`, and return it.

    R is square and upper triangular. `rows` has its width, and is overwritten too. Both must be
    float64 and in Fortran order, which is not checked. `is_triangular` says that `rows` is square
    and upper triangular too, which saves work. This is LAPACK's `tpqrt`.
    """
    height, width = rows.shape
    panel = _stacking_panel(width)
    reflectors, scratch = np.empty((2, panel * width))
    sizes = height, width, height if is_triangular else 0, panel
    matrices = R, width, rows, _stride(rows)
    operations = 2 * height * width**2 / (3 if is_triangular else 1)
    flops = operations if _gets_threads_here(width) else 0
    # (m, n, l, nb), (A, lda, B, ldb), T, ldt, work
    lapack.call("dtpqrt", flops, *sizes, *matrices, reflectors, panel, scratch)
    return R


def _stacking_panel(width: int) -> int:
    """Choose how many of a matrix's `width` columns `tpqrt` factors at a time, which is a panel.

    The sizes are judgements. A panel is factored by slow matrix-vector products, so it should be a
    small part of the width. But a thin panel slows the matrix products that update the rest.
    """
    if width < 128:
        return min(width, 8)
    return 32 if width < 1024 else 64


def _stride(rows: HostArray) -> int:
    """Give a Fortran-ordered matrix's column stride in elements: LAPACK's leading dimension."""
    return max(rows.strides[1] // rows.itemsize, len(rows), 1)
