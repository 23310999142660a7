"""Loops that a BLAS cannot express, compiled by numba. Import this only for work that repays it."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from .._backend.lines import CACHE_LINE, aligned_zeros, in_whole_lines
from .._backend.space import HostArray
from .compiler import compiled

_WORDS = CACHE_LINE // 4
ROWS_AT_ONCE = 4 * _WORDS
"""The rows of a block that is rounded to int8 must be a multiple of this many."""


def sparse_product(X: Any, dense: HostArray, transposed: bool) -> HostArray:
    """`X @ dense` or `X.T @ dense` in the type of `dense`, for a CSR matrix of any type."""
    width, dense = dense.shape[1], in_whole_lines(dense)
    product = aligned_zeros(X.shape[transposed], dense.shape[1], dense.dtype)
    loop = _scatter_rows if transposed else _gather_rows
    loop(X.indptr, X.indices, X.data, dense.reshape(-1), product.reshape(-1), dense.shape[1])
    return product[:, :width]


def stored_moments(X: Any, shift: HostArray) -> HostArray:
    """For each column of a CSR matrix, the count, sum and sum of squares of its shifted entries."""
    moments = np.zeros((X.shape[1], 3))
    _add_moments(X.indices, X.data, shift.astype(np.float64), moments)
    return moments.T


@intrinsic  # type: ignore[untyped-decorator]
def _add_lines(_: Any, target: Any, at: Any, source: Any, starts: Any, factors: Any) -> Any:
    """To a cache line of `target`, add lines of `source` times `factors`.

    LLVM does not vectorise such short loops by itself. Its vector types suit any processor.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        lanes = 8 * CACHE_LINE // target.dtype.bitwidth
        vector = ir.VectorType(context.get_value_type(target.dtype), lanes)
        blank = ir.Constant(vector, ir.Undefined)
        first_lane = ir.Constant(ir.VectorType(ir.IntType(32), lanes), None)

        def line(argument: int, start: Any) -> Any:
            array = context.make_array(signature.args[argument])(context, builder, values[argument])
            return builder.bitcast(builder.gep(array.data, [start]), vector.as_pointer())

        total = None
        for term in range(len(starts)):
            factor = builder.extract_value(values[4], term)
            factor = context.cast(builder, factor, factors[term], target.dtype)
            factor = builder.insert_element(blank, factor, ir.Constant(ir.IntType(32), 0))
            factor = builder.shuffle_vector(factor, blank, first_lane)
            operand = builder.load(line(2, builder.extract_value(values[3], term)), align=1)
            product = builder.fmul(operand, factor, flags=["contract"])
            total = product if total is None else builder.fadd(total, product, flags=["contract"])
        place = line(0, values[1])
        total = builder.fadd(builder.load(place, align=1), total, flags=["contract"])
        builder.store(total, place, align=1)

    return numba.void(target, at, source, starts, factors), generate


@compiled
def _gather_rows(
    pointers: Any, columns: Any, values: Any, dense: Any, product: Any, width: int
) -> None:
    lanes = CACHE_LINE // dense.itemsize
    for row in range(len(pointers) - 1):
        start, stop = pointers[row], pointers[row + 1]
        j, x = columns[start:stop], values[start:stop]
        for lane in range(0, width, lanes):
            at = row * width + lane
            # Four at a time, so that the additions do not all wait on each other.
            for quartet in range(len(x) // 4):
                e = 4 * quartet
                starts = (
                    j[e] * width + lane,
                    j[e + 1] * width + lane,
                    j[e + 2] * width + lane,
                    j[e + 3] * width + lane,
                )
                _add_lines(product, at, dense, starts, (x[e], x[e + 1], x[e + 2], x[e + 3]))
            for e in range(len(x) // 4 * 4, len(x)):
                _add_lines(product, at, dense, (j[e] * width + lane,), (x[e],))


@compiled
def _scatter_rows(
    pointers: Any, columns: Any, values: Any, dense: Any, product: Any, width: int
) -> None:
    lanes = CACHE_LINE // dense.itemsize
    for row in range(len(pointers) - 1):
        start, stop = pointers[row], pointers[row + 1]
        j, x = columns[start:stop], values[start:stop]
        for lane in range(0, width, lanes):
            for e in range(len(x)):
                _add_lines(product, j[e] * width + lane, dense, (row * width + lane,), (x[e],))


@compiled
def _add_moments(columns: Any, values: Any, shift: Any, moments: Any) -> None:
    for entry in range(len(values)):
        column = np.uint64(columns[entry])  # unsigned, so that numba skips a check for negatives
        value = values[entry] - shift[column]
        moments[column, 0] += 1
        moments[column, 1] += value
        moments[column, 2] += value * value


@compiled
def steps_for_int8(rows: Any, shift: Any, moments: Any) -> Any:
    """The distance between 255 levels that span each shifted column. It adds to their `moments`."""
    peaks, sums, squares = np.zeros_like(shift), np.zeros_like(shift), np.zeros_like(shift)
    for start in range(0, len(rows), ROWS_AT_ONCE):
        sums[:], squares[:] = 0, 0
        for i in range(start, start + ROWS_AT_ONCE):
            row = rows[i]
            for j in range(len(row)):
                value = row[j] - shift[j]
                peaks[j] = max(peaks[j], abs(value))
                sums[j] += value
                squares[j] += value * value
        for j in range(len(shift)):
            moments[0, j] += sums[j]
            moments[1, j] += squares[j]
    return np.maximum(peaks.astype(np.float64), 1e-30) / 126.5


@compiled
def round_to_int8(rows: Any, shift: Any, gain: Any, dither: Any, starts: Any) -> Any:
    """The transpose of `floor((rows - shift) * gain + noise)`. A row's noise is from its start."""
    height, width = rows.shape
    # Four rows go into one word, so that the transposition moves a quarter as many things.
    words, strip = np.empty((width, height // 4), np.int32), np.empty((_WORDS, width), np.int32)
    for first in range(0, height // 4, _WORDS):
        strip[:] = 0
        for i in range(4 * first, 4 * (first + _WORDS)):
            row, noise, packed = rows[i], dither[starts[i] :], strip[i // 4 - first]
            bits = np.int32(8 * (i % 4))
            for j in range(width):
                level = np.int32(np.floor((row[j] - shift[j]) * gain[j] + noise[j]))
                packed[j] |= np.int32((level & 255) << bits)
        for j in range(width):
            target = words[j, first:]
            for word in range(_WORDS):
                target[word] = strip[word, j]
    return words.view(np.int8)


@compiled
def add_scaled_upper(products: Any, steps: Any, total: Any) -> None:
    """Add `products * outer(steps, steps)` to the upper triangle of `total`."""
    for i in range(len(steps)):
        source, target, others = products[i, i:], total[i, i:], steps[i:]
        for j in range(len(others)):
            target[j] += others[0] * others[j] * source[j]
