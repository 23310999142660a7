"""Share the caller's BLAS threads among workers that each run a single-threaded BLAS.

Splitting the rows beats a threaded BLAS, most of all on narrow data. The BLAS limit belongs to the
process, so large jobs take turns: one that ran beside another would read the other's limit as the
caller's, restore the wrong one, and add up its rows in another order.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar, copy_context
from functools import cache
from itertools import takewhile
from typing import Any, TypeVar

import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS before `blas` looks for it)
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

_FLOPS_WORTH_A_TURN = 1e6  # less is over sooner than the limit could be set
_FLOPS_WORTH_A_THREAD = 5e7  # about a millisecond

_turn = threading.Lock()
_threads = ContextVar("threads", default=1)
_helpers = ContextVar[ThreadPoolExecutor]("helpers")


@cache
def blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


def _callers_limit() -> int:
    return min((pool.num_threads for pool in blas().lib_controllers), default=1)


@contextmanager
def turn(flops: float) -> Iterator[None]:
    """Take over as many threads as the caller allows the BLAS."""
    with ExitStack() as stack:
        if flops >= _FLOPS_WORTH_A_TURN and _threads.get() == 1:
            stack.enter_context(_turn)
            if (limit := _callers_limit()) > 1:
                stack.enter_context(blas().limit(limits=1))
            if _callers_limit() < limit:  # threadpoolctl declines while another thread holds one
                stack.callback(_threads.reset, _threads.set(limit))
                helpers = stack.enter_context(ThreadPoolExecutor(limit - 1, "arraypca"))
                stack.callback(_helpers.reset, _helpers.set(helpers))
            else:
                stack.close()  # nothing was changed, so nobody need wait
        yield


def useful_threads(flops: float) -> int:
    """How many of the job's threads an operation of this size can keep busy."""
    return max(1, min(_threads.get(), int(flops / _FLOPS_WORTH_A_THREAD)))


def threaded_blas(flops: float) -> AbstractContextManager[Any]:
    """Hand the job's threads back to the BLAS, for an operation that is not split by rows."""
    # Its threads spin for some 100 ms afterwards, in the workers' way, so small ones stay serial.
    threads = useful_threads(flops / 10)
    return blas().limit(limits=threads) if threads > 1 else nullcontext()


def in_parallel(
    task: Callable[[Iterator[Item]], Result], shares: Sequence[Iterator[Item]]
) -> list[Result]:
    """Run `task` on each share in a thread of its own. An error or Ctrl-C stops them all."""
    if len(shares) == 1:
        return [task(shares[0])]
    stop = threading.Event()

    def work(share: Iterator[Item]) -> Result:
        try:
            with blas().limit(limits=1):  # MKL and OpenMP builds keep a limit for each thread
                return task(takewhile(lambda _: not stop.is_set(), share))
        except BaseException:
            stop.set()
            raise

    others = [_helpers.get().submit(copy_context().run, work, share) for share in shares[1:]]
    try:
        return [work(shares[0]), *(other.result() for other in others)]
    finally:
        stop.set()
        wait(others)


def _renew_turn() -> None:
    """A forked child inherits the lock, but not the thread that would release it."""
    global _turn
    _turn = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_turn)
