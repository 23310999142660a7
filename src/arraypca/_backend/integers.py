"""Keep integers exact that have more digits than a float holds, such as times in nanoseconds."""

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from .precision import is_long, type_name
from .space import Array, HostArray, Space

EXACT_IN_DOUBLE = 2**53
"""The size from which float64 skips some whole numbers."""

# Without its 11 lowest bits, a 64-bit integer fits float64's 53 bits, and a 32-bit one float32's.
_LOW_BITS = 2**11 - 1


def beyond_double(values: Array) -> bool:
    """Tell whether a NumPy array of 64-bit integers or long doubles reaches 2**53 in size.

    From there on, float64 would round some integers. Any other array gives False.
    """
    if not (isinstance(values, np.ndarray) and is_long(values) and values.size):
        return False
    return max(float(values.max()), -float(values.min())) >= EXACT_IN_DOUBLE


def common_type(types: Collection[np.dtype[Any]], samples: Iterable[HostArray]) -> np.dtype[Any]:
    """Choose one NumPy type into which arrays of all these `types` can be joined.

    It is NumPy's own choice, with bfloat16 taken as float32 if the types differ. But for 64-bit
    integers with floats that choice is float64, which can round the integers. So `samples`, which
    are some or all of those arrays, are then read. If one has an integer that reaches 2**53 in
    size, choose the long double. Raise ValueError if this platform's is no longer than float64.
    """
    if len(types) == 1:
        return next(iter(types))
    plain = [np.dtype("f4") if kind.name == "bfloat16" else kind for kind in types]
    common = np.result_type(*plain)
    if common != np.float64 or not any(kind.kind in "iu" and kind.itemsize == 8 for kind in types):
        return common
    if not any(map(beyond_double, samples)):
        return common
    return _long_double()


def with_exact_integers(values: HostArray, cells: Any) -> HostArray:
    """Give `values`, which NumPy converted from `cells`, or a new array if that may have rounded.

    `cells` is nested lists or an array of Python objects. They are converted again if `values` is
    float64 and an integer among them reaches 2**53 in size. The result then has long doubles, which
    hold any 64-bit integer. Where those are no longer than float64, it has 64-bit integers if one
    such type holds all the cells, and otherwise a ValueError is raised.
    """
    if values.dtype != np.float64 or not (is_large := np.abs(values) >= EXACT_IN_DOUBLE).any():
        return values
    objects = np.asarray(cells, object)
    if not any(isinstance(cell, int | np.integer) for cell in objects[is_large]):
        return values
    if not _has_long_double() and (inferred := np.asarray(objects.tolist())).dtype.kind in "iu":
        return inferred
    return np.asarray(cells, _long_double())


def _has_long_double() -> bool:
    """Tell whether this platform's long double holds any 64-bit integer. On some it is float64."""
    return np.finfo(np.longdouble).nmant >= 63


def _long_double() -> np.dtype[Any]:
    """Give the long double's dtype, or raise ValueError if it would round 64-bit integers."""
    if not _has_long_double():
        raise ValueError(
            "X mixes floats with integers above 2**53, and no type on this platform holds both. "
            "Subtract the first value from each such column."
        )
    return np.dtype(np.longdouble)


def outgrows(values: Array, space: Space) -> bool:
    """Tell whether the type of `values` can hold integers that the floats of `space` round."""
    return is_long(values) or (not space.double and "int32" in type_name(values))


def split(block: Array, work: Space) -> tuple[Array, Array]:
    """Split 32- or 64-bit integers or long doubles into a high and a low part, in that order.

    Both parts are floats of the space `work`, have the shape of `block`, and add up to it. An
    integer's low part is its 11 lowest bits. A long double's is what rounding it to `work` takes
    off. The sum is exact if `work` is float64, or if the integers have 32 bits. In float32, a part
    of a longer value may be rounded.
    """
    if type_name(block) == "longdouble":
        high = block.astype(work.host_dtype)
        return work.put(high), work.put(block - high)
    xp = Space.of(block).xp
    low = xp.bitwise_and(block, _LOW_BITS)
    return work.put(block - low), work.put(low)
