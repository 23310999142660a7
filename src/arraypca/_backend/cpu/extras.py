"""Find which libraries of the `fast` extra can be used, without the slow import of numba.

That optional install brings numba, and NumKong, a library of quick int8 matrix products. Integer
products are quickest with VNNI, the x86 instructions that multiply and add small integers at once.
"""

import os
from functools import cache
from importlib.util import find_spec

import numpy as np

from .. import forks
from ..space import Array, Space

# NumKong's names for the instruction sets that include VNNI.
_WITH_VNNI = ("icelake", "alder", "sierra")
# LLVM's names for the processors whose int16 products are quick with AVX2 alone. Zen 2 is left out,
# as it multiplies half as fast as Zen 3.
_QUICK_WITHOUT_VNNI = ("znver3",)


@cache
def has_numba() -> bool:
    """Tell whether numba is installed, without importing it."""
    return find_spec("numba") is not None


def can_compile(values: Array) -> bool:
    """Tell whether numba is installed, and its loops can take this array."""
    return isinstance(values, np.ndarray) and values.dtype != np.longdouble and has_numba()


def can_compile_for(space: Space) -> bool:
    """Tell whether numba is installed, and its loops can take the arrays of this space."""
    return space.is_numpy and has_numba()


def has_quick_int16(space: Space) -> bool:
    """Tell whether our compiled int16 products are known to beat the BLAS's float32 `X.T @ X`.

    That needs a NumPy `space`, numba, and a processor with quick instructions for them.
    """
    return can_compile_for(space) and _multiplies_pairs_quickly()


@cache
def _multiplies_pairs_quickly() -> bool:
    """Tell whether this processor is known to be quick at `a0 * b0 + a1 * b1` on vectors of int16.

    It is if it has AVX-512's VNNI instructions, or is an AMD Zen 3. The answer is False if the
    environment tells numba which processor to compile for. numba must be installed.
    """
    if any(name in os.environ for name in ("NUMBA_CPU_NAME", "NUMBA_CPU_FEATURES")):
        return False  # numba then compiles for another processor than this one
    with forks.postponed():
        from llvmlite import binding

    features = binding.get_host_cpu_features()
    is_known = binding.get_host_cpu_name() in _QUICK_WITHOUT_VNNI
    return bool(features.get("avx512vnni") or (is_known and features.get("avx2")))


@cache
def has_quick_int8() -> bool:
    """Tell whether the NumKong library's int8 products are known to beat the BLAS's float32 ones.

    That needs NumKong to be installed, and a processor with VNNI, the x86 instructions for dot
    products of small integers.
    """
    if find_spec("numkong") is None:
        return False
    with forks.postponed():
        import numkong

    found = numkong.get_capabilities()
    return any(found.get(name) for name in _WITH_VNNI)
