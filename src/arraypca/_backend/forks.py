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
    """Give a lock that belongs to `owner`, and that is made anew in a forked child.

    The lock is kept in this module, so that the owner can still be copied.
    """
    return _locks.setdefault(owner, threading.Lock())


def postponed() -> AbstractContextManager[Any]:
    """Give a lock that postpones any fork while it is held. Hold it while loading a library.

    Only one thread at a time can hold it, but that thread may take it again.
    """
    return _loading


def call_in_child(function: Callable[[], object]) -> None:
    """Call `function` in each child that is forked from now on. Windows has no forks."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=function)


def _wait_for_loading() -> None:
    """Before a fork, wait until no other thread is loading a library or compiling with numba.

    This takes the lock of `postponed`, and that of numba's compiler if numba is imported. Both stay
    held until `_release` runs after the fork.
    """
    _hold(_loading)
    compiler = sys.modules.get("numba.core.compiler_lock")
    if lock := getattr(compiler, "global_compiler_lock", None):
        _hold(lock)


def _hold(lock: Any) -> None:
    """Acquire a lock before a fork, and note it so that `_release` frees it afterwards."""
    lock.acquire()
    _held_for_fork.append(lock)


def _release() -> None:
    """After a fork, release the locks that were taken for it, in reverse order."""
    held = _held_for_fork.copy()
    _held_for_fork.clear()  # before another thread that forks can add to it
    for lock in reversed(held):
        lock.release()


call_in_child(_locks.clear)
# The newest hook runs first, so ours runs before the hook of `logging`. It must, because that hook
# takes a lock which an import of numba needs in order to finish.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_wait_for_loading, after_in_parent=_release, after_in_child=_release)
