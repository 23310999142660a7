"""The compiled encoder of residuals: `Trellis.encode` and `BitPacker.pack`, on 16 rows at a time.

Each of the 16 rows has one lane of a SIMD vector. These are not the 64 lanes of an index's tile.
`trellis.py` explains fields, levels, branch bits and bins, and `code_header.py` explains pieces.
"""

from typing import Any

import numpy as np

from ..._backend.cpu.compiler import compiled, compiled_helper
from ..._backend.cpu.vectors import cast, full, load, store, take, where_less
from ..._backend.space import HostArray
from . import code_header
from .trellis import (
    BINS,
    FIELDS_A_REBASE,
    GAIN_OF_ONE,
    GAINS_AN_OCTAVE,
    LARGEST_GAIN,
    REACH,
    Tables,
)

_LANES = 16  # the float32 values in the widest SIMD vector, of 512 bits
_CENTROID_PIECE = code_header.first_piece(code_header.CENTROID)
_GAIN_PIECE = code_header.first_piece(code_header.GAIN)


@compiled
def encode(
    tables: Tables,
    coordinates: HostArray,
    rest_lengths: HostArray,
    pieces: HostArray,
    codes: HostArray,
) -> None:
    """Quantise each row's residual from its centroid, and write its whole packed code to `codes`.

    `coordinates` has the shape (rows, components), and `codes` is uint8 of shape (rows, bytes).
    `rest_lengths` has the length of each row's coordinates after the first. `pieces` has the shape
    (pieces, rows), and holds the rows' headers, with each value cut in two where it spans two
    bytes. The centroids are read from there. The gain's piece is ignored, because the gain is
    chosen here.
    """
    count = len(tables.columns)
    n_header = len(pieces)
    residuals = np.empty(count, np.float32)
    bins = np.zeros((_LANES, count), np.uint32)
    bins_by_field = np.empty((count, _LANES), np.uint32)
    choices = np.empty((count, _LANES), np.uint32)
    integers = np.zeros((n_header + count, _LANES), np.uint32)
    by_byte = np.empty((codes.shape[1], _LANES), np.uint8)
    for first in range(0, len(codes), _LANES):
        height = min(_LANES, len(codes) - first)
        for lane in range(height):
            row = first + lane
            for piece in range(n_header):
                integers[piece, lane] = pieces[piece, row]
            centroid = tables.centroids[pieces[_CENTROID_PIECE, row]]
            gain = _find_bins(
                tables, coordinates[row], rest_lengths[row], centroid, residuals, bins[lane]
            )
            integers[_GAIN_PIECE, lane] = gain
        _transpose(bins, bins_by_field)
        _trace_back(
            tables,
            bins_by_field,
            choices,
            _go_forward(tables, bins_by_field, choices),
            integers[n_header:],
        )
        _pack(integers, tables.widths, by_byte)
        for lane in range(height):
            for byte in range(codes.shape[1]):
                codes[first + lane, byte] = by_byte[byte, lane]


@compiled_helper
def _transpose(matrix: Any, transposed: Any) -> None:
    """Copy a `matrix` of shape (16, n) into `transposed`, of shape (n, 16)."""
    for column in range(matrix.shape[1]):
        for row in range(_LANES):
            transposed[column, row] = matrix[row, column]


@compiled_helper
def _find_bins(
    tables: Tables, row: Any, rest_length: Any, centroid: Any, residuals: Any, bins: Any
) -> Any:
    """Find one row's residual and its gain, and round the residual's values to the trellis's grid.

    `row` has all the coordinates, and `rest_length` is the length of those after the first.
    `centroid` has only the coded coordinates, and `residuals` is a buffer of that size to work in.

    Each value is divided by its spread and by the gain, and its row in `tables.errors` is written
    to `bins`. The result is the gain as a header stores it, a whole number from 0 to 63.
    """
    inverse_length = np.float32(1) / rest_length if rest_length > 0 else np.float32(1)
    squares = np.float32(0)
    for field in range(len(bins)):
        residuals[field] = row[tables.columns[field]]
    peak = np.int32(0)  # the bits of a positive float, whose maximum LLVM can take in vectors
    for field in range(len(bins)):
        residuals[field] = value = (
            residuals[field] * inverse_length - centroid[field]
        ) / tables.spread[field]
        squares += value * value
        peak = max(peak, np.float32(abs(value) * tables.gain_per_value[field]).view(np.int32))
    size = max(np.sqrt(squares / max(len(bins), 1)), np.int32(peak).view(np.float32))
    gain = min(max(np.rint(GAINS_AN_OCTAVE * np.log2(size + 1e-9) + GAIN_OF_ONE), 0), LARGEST_GAIN)
    to_bins = np.float32(BINS / 2 / REACH / 2 ** ((gain - GAIN_OF_ONE) / GAINS_AN_OCTAVE))
    for field in range(len(bins)):
        position = residuals[field] * to_bins + np.float32(BINS / 2)
        position = position if position > 0 else np.float32(0)  # and so also for a NaN
        bins[field] = np.int32(min(position, np.float32(BINS - 1))) + tables.first_bins[field]
    return gain


@compiled_helper
def _go_forward(tables: Tables, bins: Any, choices: Any) -> Any:
    """Run the forward pass of Viterbi's algorithm on 16 rows, and give each one's best last state.

    `bins` has the row in `tables.errors` of each value to quantise. It and `choices` have the shape
    (fields, 16). `choices` is written here: bit s of an entry says which of its two predecessors
    state s is cheapest to reach from, by that predecessor's oldest branch bit. The result is a SIMD
    vector of states from 0 to 7.
    """
    far = full(_LANES, np.float32(1e30))  # the cost of a state that is not yet reached
    # s0 to s7 are the costs of the eight states, n0 to n7 their costs after the next field, and e0
    # to e3 that field's weighted errors in the four subsets.
    s0, s1, s2, s3, s4, s5, s6, s7 = full(_LANES, np.float32(0)), far, far, far, far, far, far, far
    for field in range(len(bins)):
        errors = take(tables.errors, load(bins, field * _LANES, _LANES) << 2, 4)
        weight = tables.importance[field]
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
        if (field + 1) % FIELDS_A_REBASE == 0:
            least = _least((s0, s1, s2, s3, s4, s5, s6, s7))[0]
            s0, s1, s2, s3 = s0 - least, s1 - least, s2 - least, s3 - least
            s4, s5, s6, s7 = s4 - least, s5 - least, s6 - least, s7 - least
    return _least((s0, s1, s2, s3, s4, s5, s6, s7))[1]


@compiled_helper
def _butterfly(zero: Any, one: Any, straight: Any, crossed: Any, chosen: Any, state: int) -> Any:
    """Take one step of Viterbi's algorithm into the even `state` and into `state + 1`.

    Both are reached from the same two states, whose oldest bits are 0 and 1 and whose costs are
    `zero` and `one`. `straight` is the error that is added from `zero` to `state`, and from `one`
    to `state + 1`. `crossed` is the error on the other two ways. All but `state` are SIMD vectors,
    with an entry for each of 16 rows.

    Give the cost of `state`, the cost of `state + 1`, and the bit mask `chosen`, in which the bit
    of either state has been set if it is cheaper to reach from `one`.
    """
    by_zero, by_one = zero + straight, one + crossed
    even = where_less(by_one, by_zero, by_one, by_zero)
    chosen = where_less(by_one, by_zero, chosen | 1 << state, chosen)
    by_zero, by_one = zero + crossed, one + straight
    odd = where_less(by_one, by_zero, by_one, by_zero)
    return even, odd, where_less(by_one, by_zero, chosen | 2 << state, chosen)


@compiled_helper
def _least(costs: Any) -> Any:
    """Give the least of eight states' costs, and the first state that has it, for each of 16 rows.

    `costs` is a tuple of a SIMD vector for each state. Both results are SIMD vectors too.
    """
    least = costs[0]
    state = full(_LANES, np.uint32(0))
    for other in range(1, 8):
        state = where_less(costs[other], least, full(_LANES, np.uint32(other)), state)
        least = where_less(costs[other], least, costs[other], least)
    return least, state


@compiled_helper
def _trace_back(tables: Tables, bins: Any, choices: Any, state: Any, fields: Any) -> None:
    """Follow the best paths of 16 rows back through the trellis, and write their `fields`.

    `state` has each row's last state, and `choices` each state's best predecessor, from
    `_go_forward`. `bins` has the row in `tables.errors` of each value. It, `choices` and `fields`
    have the shape (fields, 16). A field is the branch bit, plus twice j: the position of the
    nearest level within the subset that the branch bits select.
    """
    for field in range(len(bins) - 1, -1, -1):
        path = state | (load(choices, field * _LANES, _LANES) >> state & 1) << 3
        subsets = ((path ^ path >> 1 ^ path >> 3) & 1) << 1 | path >> 2 & 1
        (twice_j,) = take(tables.twice_j, load(bins, field * _LANES, _LANES) << 2 | subsets, 1)
        store(fields, field * _LANES, cast(twice_j, np.uint32) | path & 1)
        state = path >> 1


@compiled_helper
def _pack(integers: Any, widths: Any, by_byte: Any) -> None:
    """Pack the unsigned integers of 16 rows into bytes, from the highest bit down.

    `integers` has a column for each row, and `integers[i]` takes `widths[i]` bits, which is at most
    8. The bytes are written to `by_byte`, of shape (bytes, 16). Zeros pad the last one.
    """
    pending = full(_LANES, np.uint32(0))
    count = 0  # how many of the lowest bits of `pending` have yet to be written
    byte = 0
    for index in range(len(integers)):
        pending = pending << widths[index] | load(integers, index * _LANES, _LANES)
        count += widths[index]
        if count >= 8:
            store(by_byte, byte * _LANES, cast(pending >> count - 8, np.uint8))
            count = count - 8
            byte = byte + 1
    if count:
        store(by_byte, byte * _LANES, cast(pending << 8 - count, np.uint8))
