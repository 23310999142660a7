"""The compiled encoder of residuals: `Trellis.encode` and `Fields.pack`, on 16 rows at a time.

Each of the 16 rows has one *lane* of a SIMD vector. `trellis.py` explains fields and cells.
"""

from typing import Any

import numpy as np

from ..._backend.cpu.compiler import compiled, part
from ..._backend.cpu.vectors import cast, full, load, store, take, where_less
from ..._backend.space import HostArray
from . import code_header
from .trellis import (
    CELLS,
    GAIN_OF_ONE,
    GAINS_AN_OCTAVE,
    LARGEST_GAIN,
    REACH,
    STEPS_A_REBASE,
    Tables,
)

_LANES = 16
_CENTROID_PIECE = code_header.first_piece(code_header.CENTROID)
_GAIN_PIECE = code_header.first_piece(code_header.GAIN)


@compiled
def encode(
    code: Tables, coordinates: HostArray, sines: HostArray, pieces: HostArray, codes: HostArray
) -> None:
    """Quantise each row's residual from its centroid, and write its whole packed code to `codes`.

    `sines` has the length of each row's `coordinates` after the first. `pieces` has the headers, in
    the shape (pieces, rows). The gain's piece is ignored, because the gain is chosen here.
    """
    count = len(code.coded)
    n_header = len(pieces)
    residuals = np.empty(count, np.float32)
    cells = np.zeros((_LANES, count), np.uint32)
    by_field = np.empty((count, _LANES), np.uint32)
    choices = np.empty((count, _LANES), np.uint32)
    fields = np.zeros((n_header + count, _LANES), np.uint32)
    by_byte = np.empty((codes.shape[1], _LANES), np.uint8)
    for first in range(0, len(codes), _LANES):
        height = min(_LANES, len(codes) - first)
        for lane in range(height):
            row = first + lane
            for field in range(n_header):
                fields[field, lane] = pieces[field, row]
            centroid = code.centroids[pieces[_CENTROID_PIECE, row]]
            gain = _find_cells(code, coordinates[row], sines[row], centroid, residuals, cells[lane])
            fields[_GAIN_PIECE, lane] = gain
        _transpose(cells, by_field)
        _trace_back(
            code, by_field, choices, _go_forward(code, by_field, choices), fields[n_header:]
        )
        _pack(fields, code.widths, by_byte)
        for lane in range(height):
            for byte in range(codes.shape[1]):
                codes[first + lane, byte] = by_byte[byte, lane]


@part
def _transpose(matrix: Any, transposed: Any) -> None:
    """Copy a matrix that has a row for each lane into `transposed`, which has a column for each."""
    for column in range(matrix.shape[1]):
        for row in range(_LANES):
            transposed[column, row] = matrix[row, column]


@part
def _find_cells(
    code: Tables, row: Any, sine: Any, centroid: Any, residuals: Any, cells: Any
) -> Any:
    """Choose one row's gain, write the table cell of each residual to `cells`, and give the gain.

    The gain is given as its stored step. `sine` is the length of the row's coordinates after the
    first, and `residuals` is a buffer to work in.
    """
    scale = np.float32(1) / sine if sine > 0 else np.float32(1)
    squares = np.float32(0)
    for field in range(len(cells)):
        residuals[field] = row[code.coded[field]]
    peak = np.int32(0)  # the bits of a positive float, whose maximum LLVM can take in vectors
    for field in range(len(cells)):
        residuals[field] = value = (residuals[field] * scale - centroid[field]) / code.spread[field]
        squares += value * value
        peak = max(peak, np.float32(abs(value) * code.outlying[field]).view(np.int32))
    size = max(np.sqrt(squares / max(len(cells), 1)), np.int32(peak).view(np.float32))
    gain = min(max(np.rint(GAINS_AN_OCTAVE * np.log2(size + 1e-9) + GAIN_OF_ONE), 0), LARGEST_GAIN)
    scale = np.float32(CELLS / 2 / REACH / 2 ** ((gain - GAIN_OF_ONE) / GAINS_AN_OCTAVE))
    for field in range(len(cells)):
        cell = residuals[field] * scale + np.float32(CELLS / 2)
        cell = cell if cell > 0 else np.float32(0)  # and so also for a NaN
        cells[field] = np.int32(min(cell, np.float32(CELLS - 1))) + code.first_cells[field]
    return gain


@part
def _go_forward(code: Tables, cells: Any, choices: Any) -> Any:
    """Run the forward pass of Viterbi's algorithm, and give the best final state of each lane.

    `cells` and `choices` have the shape (fields, lanes). Each entry of `choices` is set to one bit
    for each state: the oldest branch bit on the cheapest way into that state.
    """
    far = full(_LANES, np.float32(1e30))
    # s0 to s7 are the costs of the eight states, n0 to n7 their costs after the next field, and e0
    # to e3 that field's weighted errors in the four subsets.
    s0, s1, s2, s3, s4, s5, s6, s7 = full(_LANES, np.float32(0)), far, far, far, far, far, far, far
    for field in range(len(cells)):
        errors = take(code.errors, load(cells, field * _LANES, _LANES) << 2, 4)
        weight = code.importance[field]
        chosen = full(_LANES, np.uint32(0))
        e0, e1, e2, e3 = (
            errors[0] * weight,
            errors[1] * weight,
            errors[2] * weight,
            errors[3] * weight,
        )
        n0, n1, chosen = _butterfly(s0, s4, e0, e2, chosen, 0)
        n2, n3, chosen = _butterfly(s1, s5, e2, e0, chosen, 2)
        n4, n5, chosen = _butterfly(s2, s6, e1, e3, chosen, 4)
        n6, n7, chosen = _butterfly(s3, s7, e3, e1, chosen, 6)
        store(choices, field * _LANES, chosen)
        s0, s1, s2, s3, s4, s5, s6, s7 = n0, n1, n2, n3, n4, n5, n6, n7
        if (field + 1) % STEPS_A_REBASE == 0:
            least = _least((s0, s1, s2, s3, s4, s5, s6, s7))[0]
            s0, s1, s2, s3 = s0 - least, s1 - least, s2 - least, s3 - least
            s4, s5, s6, s7 = s4 - least, s5 - least, s6 - least, s7 - least
    return _least((s0, s1, s2, s3, s4, s5, s6, s7))[1]


@part
def _butterfly(zero: Any, one: Any, straight: Any, crossed: Any, chosen: Any, state: int) -> Any:
    """Advance two states by one field. Give the costs of `state` and `state + 1`, and `chosen`.

    Both are reached from the same two states, whose oldest bits are 0 and 1 and whose costs are
    `zero` and `one`. `straight` and `crossed` are the errors on the branches. A new state's bit is
    set in `chosen` if it is cheaper to reach from `one`.
    """
    by_zero, by_one = zero + straight, one + crossed
    even = where_less(by_one, by_zero, by_one, by_zero)
    chosen = where_less(by_one, by_zero, chosen | 1 << state, chosen)
    by_zero, by_one = zero + crossed, one + straight
    odd = where_less(by_one, by_zero, by_one, by_zero)
    return even, odd, where_less(by_one, by_zero, chosen | 2 << state, chosen)


@part
def _least(costs: Any) -> Any:
    """Give the least of the eight states' costs in each lane, and the first state that has it."""
    least = costs[0]
    state = full(_LANES, np.uint32(0))
    for other in range(1, 8):
        state = where_less(costs[other], least, full(_LANES, np.uint32(other)), state)
        least = where_less(costs[other], least, costs[other], least)
    return least, state


@part
def _trace_back(code: Tables, cells: Any, choices: Any, state: Any, fields: Any) -> None:
    """Follow the `choices` back from the final `state`, and write each `2j + u` to `fields`."""
    for field in range(len(cells) - 1, -1, -1):
        path = state | (load(choices, field * _LANES, _LANES) >> state & 1) << 3
        subsets = ((path ^ path >> 1 ^ path >> 3) & 1) << 1 | path >> 2 & 1
        (indices,) = take(code.indices, load(cells, field * _LANES, _LANES) << 2 | subsets, 1)
        store(fields, field * _LANES, cast(indices, np.uint32) | path & 1)
        state = path >> 1


@part
def _pack(fields: Any, widths: Any, by_byte: Any) -> None:
    """Pack each lane's fields, of these `widths` in bits, into its column of bytes in `by_byte`."""
    pending = full(_LANES, np.uint32(0))
    count = 0
    byte = 0
    for field in range(len(fields)):
        pending = pending << widths[field] | load(fields, field * _LANES, _LANES)
        count += widths[field]
        if count >= 8:
            store(by_byte, byte * _LANES, cast(pending >> count - 8, np.uint8))
            count = count - 8
            byte = byte + 1
    if count:
        store(by_byte, byte * _LANES, cast(pending << 8 - count, np.uint8))
