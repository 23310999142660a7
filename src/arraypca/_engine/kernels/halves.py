"""Multiply 16-bit CuPy rows by a float32 basis on tensor cores, with no cast of the rows.

The basis is split into 16-bit parts, whose products with the rows are exact. What is lost is in the
sums, which tensor cores truncate. That error grows with the number of terms and with the size that
the sum reaches on its way, which for a long row can be far more than the score in which it ends.
"""

import math
from pathlib import Path
from typing import NamedTuple

from ..._backend.cuda import cuda_kernels
from ..._backend.precision import type_name
from ..._backend.space import Array, Space

_SPLIT_BASIS = Path(__file__).with_name("split_basis.cu")
_LONGEST_ROW = Path(__file__).with_name("longest_row.cu")
_MOST_BLOCKS = 2048  # an H100's 132 multiprocessors hold about this many thread blocks at once

# The share of a running sum that each further term may take off it. On an H100 a sum of like terms
# lost 5e-9 of itself for each term, and on average the running sum was half of the whole. Other
# cards were not measured, and are taken to lose half a unit in float32's last place.
_TRUNCATION_OF_AN_H100 = 1e-8
_TRUNCATION_OF_OTHERS = 2.0**-24
# The split of the basis and the mean's scores are rounded too, by a few of float32's eps.
_OTHER_ROUNDING = 2.0**-20

_USUAL_LARGEST_SCORE = 6  # deviations, which two in a billion Gaussian scores exceed
_WORTH_A_SPLIT = 2**28  # multiplications, which take an H100 about as long in float32 as a launch


class Split(NamedTuple):
    """How a matrix is a sum of `parts` matrices, of which number j counts `weight * ratio ** j`."""

    parts: int
    weight: float
    ratio: float


WHOLE = Split(parts=1, weight=1.0, ratio=1.0)
"""The split of a matrix that is in one piece."""

# float16 has 11 bits, and bfloat16 has 8. Scaled by 2 ** 12, a loading of up to 15 is in float16's
# range, and one of 1e-8 still has all its bits.
_SPLITS = {
    "float16": Split(parts=2, weight=2.0**-12, ratio=2.0**-11),
    "bfloat16": Split(parts=3, weight=1.0, ratio=1.0),
}


class Allowance(NamedTuple):
    """The numbers that decide whether scores from tensor cores are as accurate as was promised."""

    tolerance: float
    """The largest error that a score may have, as a share of `deviation`."""
    deviation: float
    """The standard deviation of the first component, to which the tolerance is relative."""
    mean_length: float
    """The Euclidean length of the mean, and so the most that it can add to a row's score."""

    def largest_sum(self, n_terms: int, space: Space) -> float:
        """Give the largest size that a running sum on tensor cores may reach and be accurate.

        The sum has `n_terms` terms, one for each column, and is taken on the card of `space`. Its
        error grows with its size, and at this size it is `tolerance * deviation`. The size is in
        the rows' units.
        """
        is_h100 = space.device.capability() == (9, 0)
        truncation = _TRUNCATION_OF_AN_H100 if is_h100 else _TRUNCATION_OF_OTHERS
        error = truncation * n_terms + _OTHER_ROUNDING
        return self.tolerance * self.deviation / error

    def admits_usual_scores(self, limit: float) -> bool:
        """Tell whether scores are likely to stay below `limit` in size: it exceeds 6 deviations."""
        return limit > _USUAL_LARGEST_SCORE * self.deviation


def split_for(rows: Array, basis: Array, allowance: Allowance, space: Space) -> Split | None:
    """Choose how to split the float32 `basis` into 16-bit parts, to multiply `rows` by it.

    Give None if tensor cores should not be used: if the rows are not float16 or bfloat16, the card
    has no cores for their type, the product is too small to repay a split, or ordinary scores would
    be less accurate than the `allowance` asks. It reads no values.
    """
    name = type_name(rows)
    if name not in _SPLITS or not space.has_tensor_cores or len(rows) * basis.size < _WORTH_A_SPLIT:
        return None
    if name == "bfloat16" and space.device.capability() < (8, 0):
        return None
    largest = allowance.largest_sum(rows.shape[1], space) - allowance.mean_length
    return _SPLITS[name] if allowance.admits_usual_scores(largest) else None


def score_limit(rows: Array, allowance: Allowance, space: Space) -> float:
    """Give the size up to which a score of these 16-bit rows on tensor cores is accurate enough.

    The limit is on the centred score, after the mean's is subtracted. It is zero or negative if no
    score can be trusted. This reads all the rows, to find the greatest Euclidean length.

    In a row's product with a unit vector, the terms' absolute values add up to at most the row's
    length. So in any order of the terms,

        |running sum| <= (row's length + |centred score| + mean's length) / 2

    and the limit is the score at which that reaches `allowance.largest_sum`.
    """
    largest_sum = allowance.largest_sum(rows.shape[1], space)
    longest = _longest_row(rows, allowance.deviation, space)
    return 2 * largest_sum - longest - allowance.mean_length


def split_basis(basis: Array, split: Split, rows: Array, space: Space) -> Array:
    """Split a float32 `basis` into 16-bit matrices, and give them stacked one above the other.

    There are `split.parts` of them, each of the shape of `basis`, and with the split's weights they
    add up to it. `rows` is not read, and only gives the type: float16 or bfloat16.
    """
    height, width = basis.shape
    parts = space.xp.empty((split.parts * height, width), dtype=rows.dtype)
    kernel = cuda_kernels.from_file(_SPLIT_BASIS, Half=cuda_kernels.c_type(rows.dtype))
    reading = basis, *cuda_kernels.steps(basis), height, width
    cuda_kernels.launch(kernel, basis.size, *reading, *split, parts)
    return parts


def _longest_row(rows: Array, unit: float, space: Space) -> float:
    """Give the greatest Euclidean length of any of the 16-bit CuPy `rows`, in their own units.

    `unit` is a typical size, by which values are divided to keep their float32 squares in range. A
    row with a NaN is passed over.
    """
    height, width = rows.shape
    row_step, column_step = cuda_kernels.steps(rows)
    threads_a_row = 1 if row_step < column_step else cuda_kernels.WARP
    thread_blocks = min(-(-height * threads_a_row // cuda_kernels.THREADS_PER_BLOCK), _MOST_BLOCKS)
    threads = thread_blocks * cuda_kernels.THREADS_PER_BLOCK
    greatest = space.xp.empty(threads // cuda_kernels.WARP, dtype="float32")
    half = cuda_kernels.c_type(rows.dtype)
    kernel = cuda_kernels.from_file(_LONGEST_ROW, Half=half, WARP=cuda_kernels.WARP)
    reading = rows, row_step, column_step, height, width
    cuda_kernels.launch(kernel, threads, *reading, 1 / unit, threads_a_row, greatest)
    return unit * math.sqrt(greatest.get().max())
