"""Decorators that compile loops with numba. Import this only for work that repays loading numba."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numba
from numba.core.registry import cpu_target

from .loop_cache import LoopCache

# With NumPy's error model a division by zero raises nothing, so loops need no test for it.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy"}

LOOPS: list[Any] = []
"""The `compiled` loops of the modules that have been imported."""


class Counts(NamedTuple):
    """How many loops this process compiled, and how many it loaded from the cache on disk.

    A loop counts once for each of its signatures.
    """

    compiled: int
    loaded: int


def compiled(function: Callable[..., Any]) -> Any:
    """Decorate a function that Python calls, so that numba compiles it when it is first called.

    The result releases the GIL, keeps its machine code on disk for later processes, and is added to
    `LOOPS`.
    """
    loop = numba.njit(function, **_OPTIONS)
    loop._cache = LoopCache(function)  # where `cache=True` would put numba's own
    LOOPS.append(loop)
    return loop


def compiled_helper(function: Callable[..., Any], **options: Any) -> Any:
    """Decorate a helper that only other compiled functions call, so that numba compiles it.

    `options` go to `numba.njit`. The compiler may reorder the helper's floating-point sums and
    products. The helper cannot allocate arrays: it counts no references to them, since threads that
    share an array would wait on each count.
    """
    options |= {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "fastmath": {"reassoc"}}
    return numba.njit(function, _nrt=False, **options, **_OPTIONS)


def inlined(function: Callable[..., Any]) -> Any:
    """Compile a `compiled_helper` that is always inlined, so its vectors stay in registers."""
    return compiled_helper(function, forceinline=True)


def counts() -> Counts:
    """Count the loops that have been compiled so far, and those loaded from the cache."""
    return Counts(
        compiled=sum(len(loop.stats.cache_misses) for loop in LOOPS),
        loaded=sum(len(loop.stats.cache_hits) for loop in LOOPS),
    )


def keep_all(folder: Path) -> None:
    """Store in `folder` the machine code of every loop that this process has compiled or loaded.

    The folder must exist. Raise an OSError if any loop cannot be stored.
    """
    for loop in LOOPS:
        for signature, result in loop.overloads.items():
            loop._cache.keep(signature, result, folder)


def processor() -> str:
    """Give LLVM's name for the processor that the loops are compiled for."""
    return str(cpu_target.target_context.codegen().magic_tuple()[1])
