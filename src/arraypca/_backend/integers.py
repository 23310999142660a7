"""Integers with more digits than a float holds, such as times in nanoseconds."""

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from .space import HostArray

_EXACT_IN_DOUBLE = 2**53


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
    integers = (sample for sample in samples if sample.dtype.kind in "iu" and sample.size)
    if not any(max(int(v.max()), -int(v.min())) > _EXACT_IN_DOUBLE for v in integers):
        return common
    if np.finfo(np.longdouble).nmant < 63:
        raise ValueError(
            "X mixes floats with integers above 2**53, and no type on this platform holds both. "
            "Subtract the first value from each such column."
        )
    return np.dtype(np.longdouble)
