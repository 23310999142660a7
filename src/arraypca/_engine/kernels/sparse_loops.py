"""Compiled loops over a CSR matrix. Import this only for work that repays loading numba.

A product reads or changes one row of a thin matrix for each stored entry. LLVM does not vectorise
so short a loop by itself, so those rows are padded to whole cache lines, and a line is one vector.
"""

from typing import Any

import numpy as np
from numba.extending import overload

from ..._backend.cpu.cache_lines import CACHE_LINE, aligned_zeros, in_whole_lines, read_only
from ..._backend.cpu.compiler import compiled, inlined
from ..._backend.cpu.vectors import full, load, prefetch, store
from ..._backend.space import HostArray

SWEPT_AT_ONCE = CACHE_LINE // 8
"""A sweep multiplies this many float64 vectors, whose entries for one column fill a cache line."""

# For a smaller product, the loop for wide rows took up to 40% longer on a Zen 3.
_L2_CACHE_BYTES = 2**20
_PAIR = 2 * SWEPT_AT_ONCE  # one column's cells in `pairs`: the vectors', and then their products'
_ENTRIES_AHEAD = 32  # fetching this far ahead took a fifth off a sweep of text on a Zen 3


def sparse_product(X: Any, dense: HostArray, transposed: bool) -> HostArray:
    """Give `X @ dense`, or `X.T @ dense` if `transposed`, for a CSR matrix X of any type.

    The result has the type of `dense`. It is a view of a padded array, so may not be contiguous.
    """
    padded = in_whole_lines(dense)
    height = X.shape[1] if transposed else X.shape[0]
    product = aligned_zeros(height, padded.shape[1], padded.dtype)
    is_wide = product.nbytes > _L2_CACHE_BYTES and product.strides[0] > CACHE_LINE
    transposed_loop = _add_wide_transposed_product if is_wide else _add_transposed_product
    loop = transposed_loop if transposed else _add_product
    loop(*_arrays_of(X), padded, product)
    return product[:, : dense.shape[1]]


def sweep(X: Any, weights: HostArray | None, pairs: HostArray) -> None:
    """Add `X.T @ diag(weights) @ X @ pairs[:, 0]` to `pairs[:, 1]`, for a CSR matrix of any type.

    `weights` has one for each row, or is None for ones. `pairs` is float64, C-ordered, and of shape
    (columns, 2, `SWEPT_AT_ONCE`).
    """
    weights = np.ones(X.shape[0]) if weights is None else np.array(weights, np.float64)
    _sweep_rows(*_arrays_of(X), weights, pairs)


def stored_moments(X: Any, shift: HostArray) -> HostArray:
    """Give three float64 rows: the count, sum and sum of squares of each column's entries.

    Only the entries that the CSR matrix X stores are included, each less its column's `shift`.
    """
    moments = np.zeros((X.shape[1], 3))
    _add_moments(read_only(X.indices), read_only(X.data), shift.astype(np.float64), moments)
    return moments.T


def stored_counts(X: Any) -> HostArray:
    """Count the entries that the CSR matrix X stores in each column.

    `bincount` would first copy the indices, and hold the GIL.
    """
    counts = np.zeros(X.shape[1], X.indptr.dtype)
    _add_counts(read_only(X.indices), counts)
    return counts


def _arrays_of(X: Any) -> tuple[HostArray, HostArray, HostArray]:
    """Give a CSR matrix's pointers, columns and values, as read-only views."""
    return read_only(X.indptr), read_only(X.indices), read_only(X.data)


def _line(matrix: Any, at: int) -> Any:
    """Load a cache line of a C-ordered matrix as a SIMD vector, from cell `at` of its flat form.

    Only compiled loops can call this.
    """
    raise NotImplementedError


@overload(_line, strict=False)  # type: ignore[untyped-decorator]
def _line_of_any_type(matrix: Any, at: Any) -> Any:
    """Compile `_line` for a matrix's type, since `load` takes its number of cells as a constant."""
    n_cells = 8 * CACHE_LINE // matrix.dtype.bitwidth
    return lambda matrix, at: load(matrix, at, n_cells)


@inlined
def _plus_rows(total: Any, columns: Any, values: Any, dense: Any, offset: int) -> Any:
    """Give `total` plus the sum of `values[i] * dense[columns[i]]`, for one cache line of cells.

    `columns` and `values` are the entries of one sparse row. `total` is a SIMD vector as long as a
    cache line, and only that many columns of `dense` are read, from column `offset` on.
    """
    width = dense.shape[1]
    real = dense.dtype.type  # since a vector cannot be multiplied by a bool
    # Four at a time, so that the additions do not all wait on each other.
    for quartet in range(len(values) // 4):
        entry = 4 * quartet
        part = _line(dense, columns[entry] * width + offset) * real(values[entry])
        part = part + _line(dense, columns[entry + 1] * width + offset) * real(values[entry + 1])
        part = part + _line(dense, columns[entry + 2] * width + offset) * real(values[entry + 2])
        part = part + _line(dense, columns[entry + 3] * width + offset) * real(values[entry + 3])
        total = total + part
    for entry in range(len(values) // 4 * 4, len(values)):
        total = total + _line(dense, columns[entry] * width + offset) * real(values[entry])
    return total


@inlined
def _add_to_rows(line: Any, columns: Any, values: Any, product: Any, offset: int) -> None:
    """Add `values[i] * line` to row `columns[i]` of `product` for each i, from column `offset` on.

    `columns` and `values` are the entries of one sparse row, and `line` is a SIMD vector as long as
    a cache line.
    """
    width = product.shape[1]
    real = product.dtype.type
    for entry in range(len(values)):
        at = columns[entry] * width + offset
        store(product, at, _line(product, at) + line * real(values[entry]))


@compiled
def _add_product(pointers: Any, columns: Any, values: Any, dense: Any, product: Any) -> None:
    """Add `X @ dense` to `product`, where X is the CSR matrix of the first three arrays.

    The rows of `dense` and `product` must be padded to whole cache lines.
    """
    width = dense.shape[1]
    for row in range(len(pointers) - 1):
        entries = slice(pointers[row], pointers[row + 1])
        for offset in range(0, width, CACHE_LINE // dense.itemsize):
            at = row * width + offset
            total = _plus_rows(_line(product, at), columns[entries], values[entries], dense, offset)
            store(product, at, total)


@compiled
def _add_transposed_product(
    pointers: Any, columns: Any, values: Any, dense: Any, product: Any
) -> None:
    """Add `X.T @ dense` to `product`, where X is the CSR matrix of the first three arrays.

    The rows of `dense` and `product` must be padded to whole cache lines.
    """
    width = dense.shape[1]
    for row in range(len(pointers) - 1):
        entries = slice(pointers[row], pointers[row + 1])
        for offset in range(0, width, CACHE_LINE // dense.itemsize):
            line = _line(dense, row * width + offset)
            _add_to_rows(line, columns[entries], values[entries], product, offset)


@inlined
def _column_ahead(columns: Any, entry: Any) -> Any:
    """Give the column of the entry `_ENTRIES_AHEAD` further on, so that its data can be fetched.

    A processor cannot foresee that by itself, past the end of a short row.
    """
    return columns[min(np.uint64(entry) + np.uint64(_ENTRIES_AHEAD), np.uint64(len(columns) - 1))]


@compiled
def _add_wide_transposed_product(
    pointers: Any, columns: Any, values: Any, dense: Any, product: Any
) -> None:
    """Add `X.T @ dense` to `product`, where X is the CSR matrix of the first three arrays.

    The rows of `dense` and `product` must be padded to whole cache lines. This loop is for a
    `product` that outgrows the cache, with several lines in a row. It changes all the lines of one
    row together, and prefetches them.
    """
    width = dense.shape[1]
    for row in range(len(pointers) - 1):
        for entry in range(np.uint64(pointers[row]), np.uint64(pointers[row + 1])):
            value = dense.dtype.type(values[entry])
            start = columns[entry] * width
            ahead = _column_ahead(columns, entry) * width
            for offset in range(0, width, CACHE_LINE // dense.itemsize):
                prefetch(product, ahead + offset)
                term = _line(dense, row * width + offset) * value
                store(product, start + offset, _line(product, start + offset) + term)


@compiled
def _sweep_rows(pointers: Any, columns: Any, values: Any, weights: Any, pairs: Any) -> None:
    """Add `X.T @ diag(weights) @ X @ pairs[:, 0]` to `pairs[:, 1]`, one row of X at a time.

    X is the CSR matrix of the first three arrays, and `pairs` has shape (columns, 2,
    `SWEPT_AT_ONCE`). Both of a row's products are taken together, while its columns' pairs are
    still in cache.
    """
    for row in range(len(weights)):
        # Positions are unsigned, so that numba skips a check for negatives.
        start, stop = np.uint64(pointers[row]), np.uint64(pointers[row + 1])
        scores = full(SWEPT_AT_ONCE, np.float64(0))
        for entry in range(start, stop):
            prefetch(pairs, _column_ahead(columns, entry) * _PAIR)
            scores = scores + _line(pairs, columns[entry] * _PAIR) * np.float64(values[entry])
        scores = scores * weights[row]
        for entry in range(start, stop):
            prefetch(pairs, _column_ahead(columns, entry) * _PAIR + SWEPT_AT_ONCE)
            at = columns[entry] * _PAIR + SWEPT_AT_ONCE
            store(pairs, at, _line(pairs, at) + scores * np.float64(values[entry]))


@compiled
def _add_counts(columns: Any, counts: Any) -> None:
    """Count each entry in its column."""
    for column in columns:
        counts[np.uint64(column)] += 1


@compiled
def _add_moments(columns: Any, values: Any, shift: Any, moments: Any) -> None:
    """Add 1, d and d**2 to row c of `moments` for each sparse entry, where c is its column.

    d is the entry's value less `shift[c]`. `columns` and `values` are a CSR matrix's arrays.
    """
    for entry in range(len(values)):
        column = np.uint64(columns[entry])  # unsigned, so that numba skips a check for negatives
        value = values[entry] - shift[column]
        moments[column, 0] += 1
        moments[column, 1] += value
        moments[column, 2] += value * value
