"""Keep a forked child from waiting for a lock that one of its parent's other threads held.

A child has only the thread that forked, so nothing would ever release such a lock. Our own locks
are made anew in the child. The locks of Python's imports, of the C library's loader and of numba's
compiler guard work that a child could not finish, so a fork waits until they are free.
"""

import logging  # noqa: F401  (its hook must come before ours: see below)
import os
import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any
from weakref import WeakKeyDictionary

_locks = WeakKeyDictionary[Any, threading.Lock]()
_loading = threading.RLock()
_held_for_fork = list[Any]()


def lock_of(owner: Any) -> threading.Lock:
    """Return the lock of this object. It is kept here, so that the object can still be copied."""
    return _locks.setdefault(owner, threading.Lock())


def postponed() -> AbstractContextManager[Any]:
    """Make forks wait during a `with` block that loads a library. Such blocks take turns."""
    return _loading


def call_in_child(function: Callable[[], object]) -> None:
    """Call `function` in each child that is forked from now on. Windows has no forks."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=function)


def _wait_for_loading() -> None:
    _hold(_loading)
    compiler = sys.modules.get("numba.core.compiler_lock")
    if lock := getattr(compiler, "global_compiler_lock", None):
        _hold(lock)


def _hold(lock: Any) -> None:
    lock.acquire()
    _held_for_fork.append(lock)


def _release() -> None:
    held = _held_for_fork.copy()
    _held_for_fork.clear()  # before another thread that forks can add to it
    for lock in reversed(held):
        lock.release()


call_in_child(_locks.clear)
# The newest hook runs first. That of `logging` takes a lock which the import of numba needs.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_wait_for_loading, after_in_parent=_release, after_in_child=_release)
