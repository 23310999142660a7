"""Find which libraries of the `fast` extra can be used, without the slow import of numba."""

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
    """Tell whether numba is installed, and its loops can take this array."""
    return isinstance(values, np.ndarray) and values.dtype != np.longdouble and has_numba()


def can_compile_for(space: Space) -> bool:
    """Tell whether numba is installed, and its loops can take the arrays of this space."""
    return space.is_numpy and has_numba()


def has_quick_int16(space: Space) -> bool:
    """Tell whether compiled int16 products can run in this space, and are known to beat `ssyrk`."""
    return can_compile_for(space) and _multiplies_pairs_quickly()


@cache
def _multiplies_pairs_quickly() -> bool:
    """Tell whether numba compiles for a processor with quick dot products of int16 pairs."""
    if any(name in os.environ for name in ("NUMBA_CPU_NAME", "NUMBA_CPU_FEATURES")):
        return False  # numba then compiles for another processor than this one
    with forks.postponed():
        from llvmlite import binding

    features = binding.get_host_cpu_features()
    is_known = binding.get_host_cpu_name() in _QUICK_WITHOUT_VNNI
    return bool(features.get("avx512vnni") or (is_known and features.get("avx2")))


@cache
def has_quick_int8() -> bool:
    """Tell whether NumKong is installed, and its int8 products are known to beat `ssyrk` here."""
    if find_spec("numkong") is None:
        return False
    with forks.postponed():
        import numkong

    found = numkong.get_capabilities()
    return any(found.get(name) for name in _WITH_VNNI)
