"""Integers with more digits than a float holds, such as times in nanoseconds."""

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from .precision import is_long, type_name
from .space import Array, HostArray, Space

EXACT_IN_DOUBLE = 2**53
"""The size from which float64 skips some whole numbers."""

_LOW_BITS = 2**11 - 1  # without these, an integer fits in the float of its own size


def beyond_double(values: Array) -> bool:
    """Whether some of these are integers that float64 would round."""
    if not (isinstance(values, np.ndarray) and is_long(values) and values.size):
        return False
    return max(float(values.max()), -float(values.min())) >= EXACT_IN_DOUBLE


def common_type(types: Collection[np.dtype[Any]], samples: Iterable[HostArray]) -> np.dtype[Any]:
    """A type that holds values of all these types, of which `samples` are some.

    NumPy's answer for 64-bit integers and floats is float64, which would round them. Where the
    samples show that it would, this is the extended float, whose 64 bits hold both.
    """
    if len(types) == 1:
        return next(iter(types))
    plain = [np.dtype("f4") if kind.name == "bfloat16" else kind for kind in types]
    common = np.result_type(*plain)
    if common != np.float64 or not any(kind.kind in "iu" and kind.itemsize == 8 for kind in types):
        return common
    if not any(map(beyond_double, samples)):
        return common
    if np.finfo(np.longdouble).nmant < 63:
        raise ValueError(
            "X mixes floats with integers above 2**53, and no type on this platform holds both. "
            "Subtract the first value from each such column."
        )
    return np.dtype(np.longdouble)


def exactly(cells: Any, dtype: Any = None) -> HostArray:
    """`np.asarray` of nested lists or Python objects, without rounding the integers among them."""
    values = np.asarray(cells, dtype)
    if values.dtype == np.float64 and (np.abs(values) >= EXACT_IN_DOUBLE).any():
        large = np.asarray(cells, object)[np.abs(values) >= EXACT_IN_DOUBLE]
        if any(isinstance(cell, int | np.integer) for cell in large):
            return np.asarray(cells, np.longdouble)
    return values


def outgrows(values: Array, space: Space) -> bool:
    """Whether the type of `values` holds integers that the floats of `space` would round."""
    return is_long(values) or (not space.double and "int32" in type_name(values))


def split(block: Array, work: Space) -> tuple[Array, Array]:
    """A high and a low part, each exact in `work`, whose sum is `block`."""
    if type_name(block) == "longdouble":
        high = block.astype(work.host_dtype)
        return work.put(high), work.put(block - high)
    xp = Space.of(block).xp
    low = xp.bitwise_and(block, _LOW_BITS)
    return work.put(block - low), work.put(low)
