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
    """How a matrix is a sum of parts, of which part j counts `weight * ratio ** j`."""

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
    """The length of the mean, which is within the sums until it is taken off the scores."""

    def largest_sum(self, n_terms: int, space: Space) -> float:
        """Give the size that a running sum of `n_terms` may reach within the tolerance."""
        is_h100 = space.device.capability() == (9, 0)
        truncation = _TRUNCATION_OF_AN_H100 if is_h100 else _TRUNCATION_OF_OTHERS
        error = truncation * n_terms + _OTHER_ROUNDING
        return self.tolerance * self.deviation / error

    def admits_usual_scores(self, largest_score: float) -> bool:
        """Tell whether the scores are likely to stay below `largest_score` in size."""
        return largest_score > _USUAL_LARGEST_SCORE * self.deviation


def split_for(rows: Array, basis: Array, allowance: Allowance, space: Space) -> Split | None:
    """Choose how to split the basis for these rows. Give None if tensor cores do not suit them."""
    name = type_name(rows)
    if name not in _SPLITS or not space.has_tensor_cores or len(rows) * basis.size < _WORTH_A_SPLIT:
        return None
    if name == "bfloat16" and space.device.capability() < (8, 0):
        return None
    largest = allowance.largest_sum(rows.shape[1], space) - allowance.mean_length
    return _SPLITS[name] if allowance.admits_usual_scores(largest) else None


def largest_score(rows: Array, allowance: Allowance, space: Space) -> float:
    """Give the size up to which these rows' scores are accurate enough. This reads all the rows.

    With a unit vector, the sizes of a row's terms add up to at most the row's length. So in any
    order of the terms, their running sum stays within half of that length plus half of their total.
    """
    largest_sum = allowance.largest_sum(rows.shape[1], space)
    longest = _longest_row(rows, allowance.deviation, space)
    return 2 * largest_sum - longest - allowance.mean_length


def split_basis(basis: Array, split: Split, rows: Array, space: Space) -> Array:
    """Split a float32 `basis` into parts of the 16-bit type of `rows`, one above the other."""
    height, width = basis.shape
    parts = space.xp.empty((split.parts * height, width), dtype=rows.dtype)
    kernel = cuda_kernels.from_file(_SPLIT_BASIS, Half=cuda_kernels.c_type(rows.dtype))
    reading = basis, *cuda_kernels.steps(basis), height, width
    cuda_kernels.launch(kernel, basis.size, *reading, *split, parts)
    return parts


def _longest_row(rows: Array, unit: float, space: Space) -> float:
    """Give the greatest length of a row. Squares are summed in float32, in multiples of `unit`."""
    height, width = rows.shape
    row_step, column_step = cuda_kernels.steps(rows)
    threads_a_row = 1 if row_step < column_step else cuda_kernels.WARP
    blocks = min(-(-height * threads_a_row // cuda_kernels.THREADS_PER_BLOCK), _MOST_BLOCKS)
    threads = blocks * cuda_kernels.THREADS_PER_BLOCK
    greatest = space.xp.empty(threads // cuda_kernels.WARP, dtype="float32")
    half = cuda_kernels.c_type(rows.dtype)
    kernel = cuda_kernels.from_file(_LONGEST_ROW, Half=half, WARP=cuda_kernels.WARP)
    reading = rows, row_step, column_step, height, width
    cuda_kernels.launch(kernel, threads, *reading, 1 / unit, threads_a_row, greatest)
    return unit * math.sqrt(greatest.get().max())
