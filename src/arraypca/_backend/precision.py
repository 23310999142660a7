"""The types in which values are stored, and the precisions in which they are multiplied."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .devices import Array

DOUBLE_EPS = 2.0**-52
_NARROW_EPS = {"bfloat16": 2.0**-7, "float16": 2.0**-10, "float32": 2.0**-23}


@dataclass(frozen=True)
class Precision:
    """The floating-point type in which blocks are multiplied. Long sums still end in float64."""

    stored: str
    """The name of the type of a standardized block and of its operands, whatever the input's is."""
    eps: float
    """The relative rounding of one addition within a block's product."""


FLOAT32 = Precision("float32", _NARROW_EPS["float32"])
FLOAT64 = Precision("float64", DOUBLE_EPS)


def type_name(array: Array) -> str:
    """Give the name of an array's type, such as "float32" or "bfloat16", for any library.

    Types are compared by name, since the array API has no 16-bit types to compare with.
    """
    dtype: Any = array.dtype
    return dtype.type.__name__ if isinstance(dtype, np.dtype) else str(dtype).rpartition(".")[2]


def is_narrow(array: Array) -> bool:
    """Tell whether `array` is float16, bfloat16 or float32: the types that give float32 results."""
    return type_name(array) in _NARROW_EPS


def stored_eps(array: Array) -> float:
    """Give the machine epsilon of the array's type: how much storing may have rounded a value.

    It is 0 for any type but float16, bfloat16, float32 and float64, such as an integer or a long
    double.
    """
    name = type_name(array)
    return DOUBLE_EPS if name == "float64" else _NARROW_EPS.get(name, 0.0)


def is_long(array: Array) -> bool:
    """Tell whether the type has more digits than float64: 64-bit integers or long doubles."""
    return type_name(array) in ("int64", "uint64", "longlong", "ulonglong", "longdouble")
