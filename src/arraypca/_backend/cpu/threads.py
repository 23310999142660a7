"""Run one step on several threads. Calls share no lock and no pool, so none waits for another."""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar, copy_context
from itertools import pairwise, takewhile
from typing import Any, TypeVar

from . import blas

Result = TypeVar("Result")

_FLOPS_WORTH_A_THREAD = 1.5e8  # about a millisecond. For less, the BLAS's waiting threads do better
_FLOPS_TO_START_A_THREAD = 2e7  # 0.14 ms of the caller's CPU time on a Zen 3, for each of 15

_has_company = ContextVar("has_company", default=False)


def is_alone() -> bool:
    """Whether this thread may use every core, because it is not one of several workers."""
    return not _has_company.get()


def useful_threads(flops: float, multiplies: bool = True) -> int:
    """How many threads a step of this size can keep busy, within the caller's BLAS limit."""
    # Threads start in turn, so n of them take `flops / n + n * start`, which is least at this n.
    quickest = math.sqrt(flops / _FLOPS_TO_START_A_THREAD)
    wanted = int(min(flops / _FLOPS_WORTH_A_THREAD, quickest))
    if wanted < 2 or not is_alone():
        return 1
    return min(wanted, blas.worker_limit() if multiplies else blas.thread_limit())


def even_runs(length: int, count: int) -> list[slice]:
    """Cut `length` items into `count` runs, whose lengths differ by one at most."""
    bounds = (length * index // count for index in range(count + 1))
    return [slice(start, stop) for start, stop in pairwise(bounds)]


def for_each(function: Callable[[Any], Result], items: Sequence[Any]) -> list[Result]:
    """Give `function` of each item, and use a thread for each."""

    def of_one(share: Iterator[Any]) -> list[Result]:
        return [function(item) for item in share]

    return [result for (result,) in in_parallel(of_one, [iter([item]) for item in items])]


def on_runs(function: Callable[[slice], Result], length: int, flops: float) -> list[Result]:
    """Cut `length` items into a run for each useful thread, and give `function` of each run."""
    return for_each(function, even_runs(length, max(min(useful_threads(flops), length), 1)))


def in_parallel(
    task: Callable[..., Result], shares: Sequence[Iterator[Any]], *arguments: Any
) -> list[Result]:
    """Run `task(share, *arguments)` for each share: the first here, and the others in new threads.

    An error or Ctrl-C stops each of them after the item that it is on.
    """
    results: list[Any] = [None] * len(shares)
    errors = list[BaseException]()

    def work(index: int) -> None:
        if len(shares) > 1:
            _has_company.set(True)  # in a context that ends with this call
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
        copy_context().run(work, 0)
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
