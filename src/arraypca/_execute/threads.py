"""Run one pass on several threads. Calls share no lock and no pool, so none waits for another."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextvars import copy_context
from itertools import takewhile
from typing import Any, TypeVar

from .._backend import blas

Result = TypeVar("Result")

_FLOPS_WORTH_A_THREAD = 1.5e8  # about a millisecond. For less, the BLAS's waiting threads do better


def useful_threads(flops: float, multiplies: bool = True) -> int:
    """How many threads a pass of this size can keep busy, within the caller's BLAS limit."""
    wanted = int(flops / _FLOPS_WORTH_A_THREAD)
    if wanted < 2:
        return 1
    return min(wanted, blas.worker_limit() if multiplies else blas.thread_limit())


def in_parallel(
    task: Callable[..., Result], shares: Sequence[Iterator[Any]], *arguments: Any
) -> list[Result]:
    """Run `task(share, *arguments)` for each share: the first here, and the others in new threads.

    An error or Ctrl-C stops each of them after the item that it is on.
    """
    results: list[Any] = [None] * len(shares)
    errors = list[BaseException]()

    def work(index: int) -> None:
        try:
            results[index] = task(takewhile(lambda _: not errors, shares[index]), *arguments)
        except BaseException as error:
            errors.append(error)

    helpers = [
        threading.Thread(target=copy_context().run, args=(work, index), name="arraypca")
        for index in range(1, len(shares))
    ]
    try:
        for helper in helpers:
            helper.start()
        work(0)
        for helper in helpers:
            helper.join()
    except BaseException as error:
        errors.append(error)
        for helper in filter(threading.Thread.is_alive, helpers):
            helper.join()  # or it could write to `out` after the call has ended
        raise
    if errors:
        raise errors[0]  # any later one only follows from its share being cut short
    return results
