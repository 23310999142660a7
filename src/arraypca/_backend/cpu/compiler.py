"""Decorators that compile loops with numba. Import this only for work that repays loading numba."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numba
from numba.core.registry import cpu_target

from .loop_cache import LoopCache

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
    """Compile a loop that Python calls. It releases the GIL, and its code is kept on disk."""
    loop = numba.njit(function, **_OPTIONS)
    loop._cache = LoopCache(function)  # where `cache=True` would put numba's own
    LOOPS.append(loop)
    return loop


def part(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a helper that only compiled code calls. It cannot allocate, and may reorder sums.

    It counts no references to its arrays, since threads that share them would wait on each count.
    """
    options |= {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "fastmath": {"reassoc"}}
    return numba.njit(function, _nrt=False, **options, **_OPTIONS)


def inlined(function: Callable[..., Any]) -> Any:
    """Compile a helper as `part` does, but always inlined, so its vectors stay in registers."""
    return part(function, forceinline=True)


def counts() -> Counts:
    """Count the loops that have been compiled so far, and those loaded from the cache."""
    return Counts(
        compiled=sum(len(loop.stats.cache_misses) for loop in LOOPS),
        loaded=sum(len(loop.stats.cache_hits) for loop in LOOPS),
    )


def keep_all(folder: Path) -> None:
    """Store every loop that this process has run in `folder`, or raise an OSError."""
    for loop in LOOPS:
        for signature, result in loop.overloads.items():
            loop._cache.keep(signature, result, folder)


def processor() -> str:
    """Give LLVM's name for the processor that the loops are compiled for."""
    return str(cpu_target.target_context.codegen().magic_tuple()[1])
