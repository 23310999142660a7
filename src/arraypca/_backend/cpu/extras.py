"""Which libraries of the `fast` extra there are. Asking does not import numba, which is slow to."""

import os
from functools import cache
from importlib.util import find_spec

import numpy as np

from .. import forks
from ..space import Array, Space

_WITH_VNNI = ("icelake", "alder", "sierra")  # as NumKong names the instruction sets
_QUICK_WITHOUT_VNNI = ("znver3",)  # as LLVM names the processors. Zen 2 multiplies half as fast


@cache
def has_numba() -> bool:
    return find_spec("numba") is not None


def can_compile(values: Array) -> bool:
    """Whether compiled loops can take this array."""
    return isinstance(values, np.ndarray) and values.dtype != np.longdouble and has_numba()


def can_compile_for(space: Space) -> bool:
    """Whether compiled loops can take the arrays of this space."""
    return space.is_numpy and has_numba()


def has_quick_int16(space: Space) -> bool:
    """Whether numba is there, for a processor whose int16 products are known to beat `ssyrk`."""
    return can_compile_for(space) and _multiplies_pairs_quickly()


@cache
def _multiplies_pairs_quickly() -> bool:
    if any(name in os.environ for name in ("NUMBA_CPU_NAME", "NUMBA_CPU_FEATURES")):
        return False  # numba then compiles for another processor than this one
    with forks.postponed():
        from llvmlite import binding

    features = binding.get_host_cpu_features()
    is_known = binding.get_host_cpu_name() in _QUICK_WITHOUT_VNNI
    return bool(features.get("avx512vnni") or (is_known and features.get("avx2")))


@cache
def has_quick_int8() -> bool:
    """Whether NumKong is there, on a processor whose int8 products are known to beat `ssyrk`."""
    if find_spec("numkong") is None:
        return False
    import numkong

    found = numkong.get_capabilities()
    return any(found.get(name) for name in _WITH_VNNI)
