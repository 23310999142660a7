"""Run one step on several threads. Calls share no lock and no pool, so none waits for another."""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar, copy_context
from itertools import pairwise, takewhile
from typing import Any, TypeVar

from . import blas

Result = TypeVar("Result")

# This is about a millisecond of work. For much less, starting a thread takes back what it gains.
_FLOPS_WORTH_A_THREAD = 1.5e8
# On a Zen 3, starting each of 15 threads took 0.14 ms of the caller's CPU time. At the rate above,
# that is this many operations.
_FLOPS_TO_START_A_THREAD = 2e7

# True within the tasks of an `in_parallel` that has more than one.
_has_company = ContextVar("has_company", default=False)


def is_alone() -> bool:
    """Tell whether this thread may use every core, because it is not one of several workers."""
    return not _has_company.get()


def useful_threads(flops: float, multiplies: bool = True) -> int:
    """Count the threads, at least 1, that are worth using for `flops` floating-point operations.

    The count includes this thread, and is at most the BLAS's thread limit. It is 1 if this thread
    is already one of several workers. `multiplies` says that the work calls the BLAS: the count is
    then also 1 if there is no single-threaded copy of the BLAS for the threads to use.
    """
    # Threads start in turn, so n of them take `flops / n + n * start`, which is least at this n.
    quickest = math.sqrt(flops / _FLOPS_TO_START_A_THREAD)
    wanted = int(min(flops / _FLOPS_WORTH_A_THREAD, quickest))
    if wanted < 2 or not is_alone():
        return 1
    return min(wanted, blas.worker_limit() if multiplies else blas.thread_limit())


def even_slices(length: int, count: int) -> list[slice]:
    """Cut `range(length)` into `count` consecutive slices, whose lengths differ by one at most."""
    bounds = (length * index // count for index in range(count + 1))
    return [slice(start, stop) for start, stop in pairwise(bounds)]


def for_each(function: Callable[[Any], Result], items: Sequence[Any]) -> list[Result]:
    """Call `function` on all the items at once, a thread for each, and list the results in order.

    There must be at least one item. The first is done in this thread. An error in any call is
    raised here, once every thread has ended.
    """

    def of_one(portion: Iterator[Any]) -> list[Result]:
        return [function(item) for item in portion]

    return [result for (result,) in in_parallel(of_one, [iter([item]) for item in items])]


def on_slices(function: Callable[[slice], Result], length: int, flops: float) -> list[Result]:
    """Cut `range(length)` into even slices, and call `function` on each in a thread of its own.

    Return the results in the slices' order. `flops` counts the floating-point operations of all the
    calls together, and decides how many slices there are: small work gets one, in this thread.
    """
    return for_each(function, even_slices(length, max(min(useful_threads(flops), length), 1)))


def in_parallel(
    task: Callable[..., Result], portions: Sequence[Iterator[Any]], *arguments: Any
) -> list[Result]:
    """Run `task(portion, *arguments)` for each portion at once, and list the results in order.

    A portion is an iterator over one thread's items of work, and there must be at least one.
    The first runs in this thread, and the others in new ones. If there are several, `is_alone` is
    False in every task. An error or Ctrl-C stops each task after the item that it is on, and is
    then raised here. If there are several errors, only the first is raised.
    """
    if len(portions) == 1:
        return [task(portions[0], *arguments)]
    results: list[Any] = [None] * len(portions)
    errors = list[BaseException]()
    stoppable = [takewhile(lambda _: not errors, portion) for portion in portions]

    def help_with(index: int) -> None:
        try:
            results[index] = task(stoppable[index], *arguments)
        except BaseException as error:
            errors.append(error)

    before = _has_company.set(True)  # each helper sees it too, in its copy of this context
    helpers = [
        threading.Thread(target=copy_context().run, args=(help_with, index), name="arraypca")
        for index in range(1, len(portions))
    ]
    try:
        for helper in helpers:
            helper.start()
        results[0] = task(stoppable[0], *arguments)
        for helper in helpers:
            helper.join()
    except BaseException as error:
        errors.append(error)
        for helper in filter(threading.Thread.is_alive, helpers):
            helper.join()  # or it could write to the caller's arrays after the call has ended
    finally:
        _has_company.reset(before)
    if errors:
        raise errors[0]  # a later one may only follow from its portion being cut short
    return results
