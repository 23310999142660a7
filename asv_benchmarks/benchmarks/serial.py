"""What one thread must do by itself when the limit is 16 threads, counted on any machine.

The calling thread takes a worker's share of each step that is shared out, and the whole of any
other step. So its operations on the one-threaded BLAS are a sixteenth of the total at best, and
they grow if a large product or factorisation stops using every core. They are not times, and they
leave out NumPy's loops over elements.
"""

import sys
import threading
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from unittest.mock import patch

import numpy as np
from threadpoolctl import threadpool_limits

import arraypca

from .common import require, unit
from .data import TINY, Planted

LIMIT = 16
BATCHES = 4
MEASURES = ("one_thread", "threads")

CASES = {
    "covariance": (Planted(20_000, 768), 128, "covariance_eigh"),
    "small": (Planted(20_000, 384), 32, "auto"),
    "gram": (Planted(1_000, 10_000), 100, "gram_eigh"),
    "randomized": (Planted(4_000, 3_000), 50, "randomized"),
    "full-square": (Planted(2_048, 1_024), None, "full"),
    "full-tall": (Planted(20_000, 200, "float64"), None, "full"),
    "transform": (Planted(20_000, 768), 128, "auto"),
    "incremental": (Planted(20_000, 768), 128, None),
    "compressor": (Planted(20_000, 768), 96, None),
}

# The usual count of each routine's operations, from its leading arguments.
OPERATIONS = {
    "syrk": lambda uplo, trans, n, k, *_: n * n * k,
    "tpqrt": lambda m, n, triangular, *_: 2 * n * n * (m - 2 * triangular / 3),
    "geqrt": lambda m, n, *_: 2 * n * n * (m - n / 3),
    "gemqrt": lambda side, trans, m, n, k, *_: 2 * n * k * (2 * m - k),
    "potrf": lambda uplo, n, *_: n**3 / 3,
    "sytrd": lambda uplo, n, *_: 4 * n**3 / 3,
    "stedc": lambda job, n, *_: 4 * n**3 / 3,
    "ormtr": lambda side, uplo, trans, m, n, *_: 2 * m * m * n,
    "syevd": lambda job, uplo, n, *_: 14 * n**3 / 3,
    "gesdd": lambda job, m, n, *_: 6 * m * n * n + 8 * n**3,
}


@dataclass
class Tally:
    """What the calling thread has done."""

    operations: float = 0
    threads_started: int = 0


@contextmanager
def tallied(limit=LIMIT):
    """Count what this thread does, while arraypca takes the BLAS's limit to be `limit`.

    The real limit is 1, since the BLAS's threads crawl if they outnumber the cores.
    """
    from arraypca._backend.cpu import blas  # only here, as a compared commit may lack it

    tally = Tally()
    caller = threading.current_thread()
    plain_matmul, plain_routine, plain_start = blas.matmul, blas.routine, threading.Thread.start

    def count(operations):
        if threading.current_thread() is caller:
            tally.operations += operations

    def matmul(a, b, out=None):
        count(2 * a.size * b.shape[1])
        return plain_matmul(a, b, out)

    def routine(name, threaded=False):
        def call(*arguments):
            count(0 if threaded else OPERATIONS[name[1:]](*arguments))
            plain_routine(name, threaded)(*arguments)

        return call

    def start(thread):
        tally.threads_started += 1
        plain_start(thread)

    with ExitStack() as stack:
        stack.enter_context(threadpool_limits(1))
        stack.enter_context(patch.object(blas, "thread_limit", lambda: limit))
        stack.enter_context(patch.object(blas, "matmul", matmul))
        stack.enter_context(patch.object(threading.Thread, "start", start))
        for name, module in list(sys.modules.items()):
            if name.startswith("arraypca.") and vars(module).get("routine") is plain_routine:
                stack.enter_context(patch.object(module, "routine", routine))
        require(blas.worker_limit() == limit, "this BLAS keeps its own threads")
        yield tally


def prepared(case):
    """Give the call that a case counts."""
    data, k, solver = CASES[case]
    X = data.rows()
    k = min(k, min(X.shape) // 2) if TINY and k else k
    if case == "compressor":
        return lambda: arraypca.Compressor(n_bytes=k).fit(X)
    if case == "incremental":
        return lambda: streamed(arraypca.IncrementalPCA(k), X)
    model = arraypca.PCA(k, svd_solver=solver)
    if case == "transform":
        model.fit(X)
        return lambda: model.transform(X)
    return lambda: model.fit(X)


def streamed(model, X):
    """Feed X to the model in batches, and use the model after each."""
    for batch in np.array_split(X, BATCHES):
        model.partial_fit(batch).transform(batch)


class SerialWork:
    """One call of each kind."""

    param_names = ("case",)
    params = (list(CASES),)

    def setup(self, case):
        call = prepared(case)
        with tallied() as self.tally:
            call()

    @unit("billions of operations")
    def track_one_thread(self, case):
        return max(self.tally.operations / 1e9, 1e-3)  # asv compares ratios

    @unit("threads")
    def track_threads(self, case):
        """Count the threads that the call runs on in turn, with the caller's own."""
        return self.tally.threads_started + 1
