"""Multiply 16-bit CuPy rows by a float32 basis on tensor cores, with no cast of the rows.

The basis is split into 16-bit parts, whose products with the rows are exact. What is lost is in the
sums, which tensor cores truncate. That error grows with a sum's length and with its size, so the
promise holds only for scores up to `largest_score`.
"""

from pathlib import Path
from typing import NamedTuple

from .._backend import cuda_kernels
from .._backend.precision import type_name
from .._backend.space import Array, Space

_SPLIT_BASIS = Path(__file__).with_name("split_basis.cu")

# The share of a running sum that each further term may take off it. On an H100 a sum of like terms
# lost 5e-9 of itself for each term, and on average the running sum was half of the whole. Other
# cards were not measured, and are taken to lose half a unit in float32's last place.
_TRUNCATION_OF_AN_H100 = 1e-8
_TRUNCATION_OF_OTHERS = 2.0**-24
_OTHER_ROUNDING = 2.0**-20  # of the split and of the mean's scores: a few of float32's eps

_USUAL_LARGEST_SCORE = 6  # deviations, which two in a billion Gaussian scores exceed
_WORTH_A_SPLIT = 2**28  # multiplications, which take an H100 about as long in float32 as a launch


class Split(NamedTuple):
    """How a matrix is a sum of parts, of which part j counts `weight * ratio ** j`."""

    parts: int
    weight: float
    ratio: float


WHOLE = Split(parts=1, weight=1.0, ratio=1.0)

# float16 has 11 bits, and bfloat16 has 8. Scaled by 2 ** 12, a loading of up to 15 is in float16's
# range, and one of 1e-8 still has all its bits.
_SPLITS = {
    "float16": Split(parts=2, weight=2.0**-12, ratio=2.0**-11),
    "bfloat16": Split(parts=3, weight=1.0, ratio=1.0),
}


class Allowance(NamedTuple):
    """What decides whether scores from tensor cores keep the promise."""

    tolerance: float
    deviation: float
    """The standard deviation of the first component, to which the tolerance is relative."""
    mean_length: float
    """The length of the mean, which is within the sums until it is taken off the scores."""

    def largest_score(self, length: int, space: Space) -> float:
        """Give the size up to which a sum of `length` terms is within the tolerance."""
        is_h100 = space.device.capability() == (9, 0)
        truncation = _TRUNCATION_OF_AN_H100 if is_h100 else _TRUNCATION_OF_OTHERS
        error = truncation * length + _OTHER_ROUNDING
        return self.tolerance * self.deviation / error - self.mean_length


def split_for(rows: Array, basis: Array, allowance: Allowance, space: Space) -> Split | None:
    """Say how to split the basis for these rows, or give None if tensor cores do not suit them."""
    name = type_name(rows)
    if name not in _SPLITS or not space.has_tensor_cores or len(rows) * basis.size < _WORTH_A_SPLIT:
        return None
    if name == "bfloat16" and space.device.capability() < (8, 0):
        return None
    largest = allowance.largest_score(rows.shape[1], space)
    return _SPLITS[name] if largest > _USUAL_LARGEST_SCORE * allowance.deviation else None


def split_basis(basis: Array, split: Split, rows: Array, space: Space) -> Array:
    """Give the parts of `basis` one above the other, in the type of `rows`."""
    height, width = basis.shape
    parts = space.xp.empty((split.parts * height, width), dtype=rows.dtype)
    kernel = cuda_kernels.from_file(_SPLIT_BASIS, Half=cuda_kernels.c_type(rows.dtype))
    reading = basis, *cuda_kernels.steps(basis), height, width
    cuda_kernels.launch(kernel, basis.size, *reading, *split, parts)
    return parts
