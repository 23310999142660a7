"""Fill and empty the host's buffers for a GPU on several threads, as one is slower than PCIe.

The helping threads start with the first large copy, and then stay alive. They are daemons, so they
do not hold up the exit, and a forked child starts its own. No caller waits for a part that has not
been started: it does that part itself.
"""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextvars import copy_context
from functools import cache, partial
from itertools import pairwise
from queue import SimpleQueue
from typing import Any, TypeAlias

import numpy as np

from .. import forks
from ..devices import HostArray

# This counts the caller's thread. Beside an H100, four staged 46 GB/s, of the link's 55 GB/s.
_MOST_THREADS = 4
# At a quarter of 46 GB/s, one thread copies this much in 0.2 ms. The value is a judgement: on much
# less, waking a thread would cost more than it saves, and much more leaves medium copies to one.
_BYTES_WORTH_A_THREAD = 2**21

_Parts: TypeAlias = SimpleQueue[tuple[Future[None], Callable[[], object]]]
"""The helping threads' queue. Each item is a future for the outcome, and the function to call."""


def copy(target: HostArray, source: HostArray) -> None:
    """Copy `source` to a `target` of the same shape, on several threads if it is large.

    Values are cast as an assignment would cast them. The copy is complete on return.
    """

    def copy_rows(rows: slice) -> None:
        np.copyto(target[rows], source[rows], casting="unsafe")

    in_parts(copy_rows, len(target), target.nbytes)


def in_parts(task: Callable[[slice], Any], n_rows: int, n_bytes: int) -> None:
    """Cut `range(n_rows)` into a few even slices, and call `task` on each, in parallel.

    `n_bytes` is the size of all the rows. There is a slice for each 2 MiB, but at least one, and no
    more than four, nor than there are cores or rows. The caller's thread takes the first, and any
    that no helping thread has started. What `task` returns is dropped, and its error is raised
    here. When this returns or raises, no thread is still working on a slice.
    """
    count = min(n_bytes // _BYTES_WORTH_A_THREAD, n_rows, _count_threads())
    if count < 2 or (queue := _helpers()) is None:
        task(slice(0, n_rows))
        return
    bounds = pairwise(n_rows * index // count for index in range(count + 1))
    first, *others = (partial(task, slice(start, stop)) for start, stop in bounds)
    offered = {Future[None](): part for part in others}
    try:
        for outcome, part in offered.items():
            queue.put((outcome, partial(copy_context().run, part)))
        first()
        for outcome, part in offered.items():
            if outcome.cancel():  # the helpers are busy with another call
                part()
            else:
                outcome.result()
    finally:
        wait([outcome for outcome in offered if not outcome.cancel()])


@cache
def _count_threads() -> int:
    """Count the threads that may share a copy, the caller's included: one a core, up to four."""
    return min(os.cpu_count() or 1, _MOST_THREADS)


@cache
def _helpers() -> _Parts | None:
    """Start the threads that help with copies, once in a process, and give their queue of work.

    Each `(future, function)` pair that is put in the queue is run by one of them. Give None if they
    cannot be started.
    """
    queue = _Parts()
    try:
        for _ in range(_count_threads() - 1):
            threading.Thread(
                target=_serve, args=(queue,), name="arraypca-staging", daemon=True
            ).start()
    except RuntimeError:  # Python is exiting, or the process may have no more threads
        return None
    return queue


def _serve(queue: _Parts) -> None:
    """Run each `(future, function)` pair that arrives in the queue, until the process ends."""
    while True:
        _run_part(*queue.get())  # in a frame of its own, so an idle thread holds no array


def _run_part(outcome: Future[None], part: Callable[[], object]) -> None:
    """Call `part`, unless the future `outcome` was cancelled, and record there how it ended.

    The future gets None on success, or else the error, which is not raised here.
    """
    if not outcome.set_running_or_notify_cancel():
        return
    try:
        part()
    except BaseException as error:
        outcome.set_exception(error)
    else:
        outcome.set_result(None)


forks.call_in_child(_helpers.cache_clear)
