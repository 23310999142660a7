"""The types in which values are stored, and the precisions in which they are multiplied."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .devices import Array

DOUBLE_EPS = 2.0**-52
_NARROW_EPS = {"bfloat16": 2.0**-7, "float16": 2.0**-10, "float32": 2.0**-23}


@dataclass(frozen=True)
class Precision:
    """One way to multiply blocks. Whichever it is, their products are summed in float64."""

    stored: str
    """The type of a block after it is standardized, and of what it is multiplied by."""
    eps: float
    """The relative rounding of one addition within a block's product."""


FLOAT32 = Precision("float32", _NARROW_EPS["float32"])
FLOAT64 = Precision("float64", DOUBLE_EPS)


def type_name(array: Array) -> str:
    """The name of the element type, since the standard has no 16-bit types to compare with."""
    dtype: Any = array.dtype
    return dtype.type.__name__ if isinstance(dtype, np.dtype) else str(dtype).rpartition(".")[2]


def is_narrow(array: Array) -> bool:
    """Whether `array` holds floats of at most 32 bits, whose results are float32."""
    return type_name(array) in _NARROW_EPS


def stored_eps(array: Array) -> float:
    """How much storing may have rounded the values, relative to their size. Integers are exact."""
    name = type_name(array)
    return DOUBLE_EPS if name == "float64" else _NARROW_EPS.get(name, 0.0)


def is_long(array: Array) -> bool:
    """Whether the type has more digits than float64."""
    return type_name(array) in ("int64", "uint64", "longlong", "ulonglong", "longdouble")
