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

# In bytes. For a smaller product, the loop for wide rows took up to 40% longer on a Zen 3.
_SECOND_CACHE = 2**20
_PAIR = 2 * SWEPT_AT_ONCE  # one column's cells in `pairs`: the vectors', and then their products'
_ENTRIES_AHEAD = 32  # fetching this far ahead took a fifth off a sweep of text on a Zen 3


def sparse_product(X: Any, dense: HostArray, transposed: bool) -> HostArray:
    """Give `X @ dense` or `X.T @ dense` in the type of `dense`, for a CSR matrix of any type."""
    padded = in_whole_lines(dense)
    product = aligned_zeros(X.shape[transposed], padded.shape[1], padded.dtype)
    is_wide = product.nbytes > _SECOND_CACHE and product.strides[0] > CACHE_LINE
    scatter = _scatter_wide_rows if is_wide else _scatter_rows
    loop = scatter if transposed else _gather_rows
    loop(*_arrays_of(X), padded, product)
    return product[:, : dense.shape[1]]


def sweep(X: Any, weights: HostArray | None, pairs: HostArray) -> None:
    """Add `X.T @ diag(weights) @ X @ pairs[:, 0]` to `pairs[:, 1]`, for a CSR matrix of any type.

    `pairs` is float64, C-ordered, and of shape (columns, 2, `SWEPT_AT_ONCE`).
    """
    weights = np.ones(X.shape[0]) if weights is None else np.array(weights, np.float64)
    _sweep_rows(*_arrays_of(X), weights, pairs)


def stored_moments(X: Any, shift: HostArray) -> HostArray:
    """Give three rows: the count, sum and sum of squares of each column's entries, less `shift`.

    Only the entries that the CSR matrix X stores are included.
    """
    moments = np.zeros((X.shape[1], 3))
    _add_moments(read_only(X.indices), read_only(X.data), shift.astype(np.float64), moments)
    return moments.T


def stored_counts(X: Any) -> HostArray:
    """Count each column's entries. `bincount` would first copy the indices, and hold the GIL."""
    counts = np.zeros(X.shape[1], X.indptr.dtype)
    _add_counts(read_only(X.indices), counts)
    return counts


def _arrays_of(X: Any) -> tuple[HostArray, HostArray, HostArray]:
    """Give a CSR matrix's pointers, columns and values, as read-only views."""
    return read_only(X.indptr), read_only(X.indices), read_only(X.data)


def _line(matrix: Any, at: int) -> Any:
    """Load the cache line that starts at this position. Only compiled loops can call this."""
    raise NotImplementedError


@overload(_line, strict=False)  # type: ignore[untyped-decorator]
def _line_of_any_type(matrix: Any, at: Any) -> Any:
    """Compile `_line` for a matrix's type, since `load` takes its number of lanes as a constant."""
    lanes = 8 * CACHE_LINE // matrix.dtype.bitwidth
    return lambda matrix, at: load(matrix, at, lanes)


@inlined
def _gathered(total: Any, columns: Any, values: Any, dense: Any, lane: int) -> Any:
    """Give `total` plus the sum of `values[i] * dense[columns[i]]`, for one cache line of cells.

    `columns` and `values` are the entries of one sparse row. The line starts at column `lane`.
    """
    width = dense.shape[1]
    real = dense.dtype.type  # since a vector cannot be multiplied by a bool
    # Four at a time, so that the additions do not all wait on each other.
    for quartet in range(len(values) // 4):
        entry = 4 * quartet
        part = _line(dense, columns[entry] * width + lane) * real(values[entry])
        part = part + _line(dense, columns[entry + 1] * width + lane) * real(values[entry + 1])
        part = part + _line(dense, columns[entry + 2] * width + lane) * real(values[entry + 2])
        part = part + _line(dense, columns[entry + 3] * width + lane) * real(values[entry + 3])
        total = total + part
    for entry in range(len(values) // 4 * 4, len(values)):
        total = total + _line(dense, columns[entry] * width + lane) * real(values[entry])
    return total


@inlined
def _scatter(line: Any, columns: Any, values: Any, product: Any, lane: int) -> None:
    """Add `values[i] * line` to row `columns[i]` of `product` for each i, from column `lane` on."""
    width = product.shape[1]
    real = product.dtype.type
    for entry in range(len(values)):
        at = columns[entry] * width + lane
        store(product, at, _line(product, at) + line * real(values[entry]))


@compiled
def _gather_rows(pointers: Any, columns: Any, values: Any, dense: Any, product: Any) -> None:
    """Add `X @ dense` to `product`, for the CSR matrix X of these three arrays."""
    width = dense.shape[1]
    for row in range(len(pointers) - 1):
        entries = slice(pointers[row], pointers[row + 1])
        for lane in range(0, width, CACHE_LINE // dense.itemsize):
            at = row * width + lane
            total = _gathered(_line(product, at), columns[entries], values[entries], dense, lane)
            store(product, at, total)


@compiled
def _scatter_rows(pointers: Any, columns: Any, values: Any, dense: Any, product: Any) -> None:
    """Add `X.T @ dense` to `product`, for the CSR matrix X of these three arrays."""
    width = dense.shape[1]
    for row in range(len(pointers) - 1):
        entries = slice(pointers[row], pointers[row + 1])
        for lane in range(0, width, CACHE_LINE // dense.itemsize):
            line = _line(dense, row * width + lane)
            _scatter(line, columns[entries], values[entries], product, lane)


@inlined
def _column_ahead(columns: Any, entry: Any) -> Any:
    """Give the column of the entry `_ENTRIES_AHEAD` further on, so that its data can be fetched.

    A processor cannot foresee that by itself, past the end of a short row.
    """
    return columns[min(np.uint64(entry) + np.uint64(_ENTRIES_AHEAD), np.uint64(len(columns) - 1))]


@compiled
def _scatter_wide_rows(pointers: Any, columns: Any, values: Any, dense: Any, product: Any) -> None:
    """Add `X.T @ dense` to a wide `product` that outgrows the cache.

    Unlike `_scatter_rows`, it changes all of an entry's cache lines together, and prefetches them.
    """
    width = dense.shape[1]
    for row in range(len(pointers) - 1):
        for entry in range(np.uint64(pointers[row]), np.uint64(pointers[row + 1])):
            value = dense.dtype.type(values[entry])
            start = columns[entry] * width
            ahead = _column_ahead(columns, entry) * width
            for lane in range(0, width, CACHE_LINE // dense.itemsize):
                prefetch(product, ahead + lane)
                term = _line(dense, row * width + lane) * value
                store(product, start + lane, _line(product, start + lane) + term)


@compiled
def _sweep_rows(pointers: Any, columns: Any, values: Any, weights: Any, pairs: Any) -> None:
    """Add `X.T @ diag(weights) @ X @ pairs[:, 0]` to `pairs[:, 1]`, one row of X at a time.

    Both of a row's products are taken together, while its columns' pairs are still in cache.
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
    """Add each entry's count, shifted value and square to its column's row of `moments`."""
    for entry in range(len(values)):
        column = np.uint64(columns[entry])  # unsigned, so that numba skips a check for negatives
        value = values[entry] - shift[column]
        moments[column, 0] += 1
        moments[column, 1] += value
        moments[column, 2] += value * value
