"""Loops that a BLAS cannot express, compiled by numba. Import this only for work that repays it."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from .._backend.lines import CACHE_LINE, aligned_zeros, in_whole_lines
from .._backend.space import HostArray


def _compiled(function: Callable[..., None]) -> Any:
    try:
        return numba.njit(function, nogil=True, cache=True)
    except RuntimeError:  # there is no folder that it may write its cache to
        return numba.njit(function, nogil=True)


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


@_compiled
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


@_compiled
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


@_compiled
def _add_moments(columns: Any, values: Any, shift: Any, moments: Any) -> None:
    for entry in range(len(values)):
        column = np.uint64(columns[entry])  # unsigned, so that numba skips a check for negatives
        value = values[entry] - shift[column]
        moments[column, 0] += 1
        moments[column, 1] += value
        moments[column, 2] += value * value
