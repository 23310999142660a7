"""Which libraries of the `fast` extra there are. Asking does not import numba, which is slow to."""

from functools import cache
from importlib.util import find_spec

import numpy as np

from .space import Array, Space

_WITH_VNNI = ("icelake", "alder", "sierra")  # as NumKong names the instruction sets


@cache
def has_numba() -> bool:
    return find_spec("numba") is not None


def can_compile(values: Array) -> bool:
    """Whether compiled loops can take this array."""
    return isinstance(values, np.ndarray) and values.dtype != np.longdouble and has_numba()


def can_compile_for(space: Space) -> bool:
    """Whether compiled loops can take the arrays of this space."""
    return space.is_numpy and has_numba()


def has_quick_int8(space: Space) -> bool:
    """Whether NumKong is there, on a processor whose int8 products are known to beat `ssyrk`."""
    return space.is_numpy and _has_vnni()


@cache
def _has_vnni() -> bool:
    if find_spec("numkong") is None:
        return False
    import numkong

    found = numkong.get_capabilities()
    return any(found.get(name) for name in _WITH_VNNI)
