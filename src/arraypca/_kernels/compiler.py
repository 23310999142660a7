"""How numba is asked to compile. Import this only for work that repays loading it."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba

from .cache import LoopCache

_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy"}


def compiled(function: Callable[..., Any]) -> Any:
    """A loop that Python calls. It releases the GIL, and its machine code is kept on disk."""
    loop = numba.njit(function, **_OPTIONS)
    with suppress(RuntimeError, OSError):  # there is no folder that it may write its cache to
        loop._cache = LoopCache(function)  # where `cache=True` would put numba's own
    return loop


def part(function: Callable[..., Any], **options: Any) -> Any:
    """A part of a compiled loop, which allocates nothing and may reorder its sums.

    It counts no references to its arrays, since threads that share them would wait on each count.
    """
    options |= {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "fastmath": {"reassoc"}}
    return numba.njit(function, _nrt=False, **options, **_OPTIONS)


def inlined(function: Callable[..., Any]) -> Any:
    """A `part` that is never called, so that its vectors stay in registers."""
    return part(function, forceinline=True)
