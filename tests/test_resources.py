"""Memory does not grow with the rows, and the caller's threads are respected."""

import itertools
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from arraypca import PCA
from arraypca._backend import linalg, threads
from arraypca._reference import planted

pytestmark = pytest.mark.usefixtures("two_threads")


def peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def limits():
    return [pool["num_threads"] for pool in threadpool_info()]


@pytest.mark.parametrize("solver", ["auto", "full", "randomized"])
@pytest.mark.parametrize(("dtype", "order"), [("f4", "C"), ("f2", "C"), ("f8", "F"), ("i2", "C")])
def test_a_read_only_memory_map_is_never_copied(tmp_path, solver, dtype, order):
    np.save(tmp_path / "X.npy", (planted(400_000, 32) * 50).astype(dtype, order=order))
    X = np.load(tmp_path / "X.npy", mmap_mode="r")
    model = PCA(2, svd_solver=solver, standardize=True, whiten=True)
    assert peak_bytes(lambda: model.fit(X)) < 6e6
    assert peak_bytes(lambda: model.transform(X)) < 6e6 + 400_000 * 2 * 8


def test_concurrent_fits_give_the_same_bits_and_restore_the_limit():
    X, before = planted(30_000, 64), limits()
    alone = PCA(4).fit(X).components_
    # A BLAS built on OpenMP, such as faiss's, has a limit for each thread.
    with ThreadPoolExecutor(4, initializer=threadpool_limits, initargs=(2, "openmp")) as pool:
        together = list(pool.map(lambda _: PCA(4).fit(X).components_, range(12)))
    assert all(np.array_equal(alone, other) for other in together)
    assert limits() == before


def test_workers_never_share_cores_with_a_threaded_blas():
    def threads_in_use():
        with threads.turn(1e12):
            return threads.useful_threads(1e12) * threads.blas().lib_controllers[0].num_threads

    with threadpool_limits(2), ThreadPoolExecutor(1) as pool:
        assert pool.submit(threads_in_use).result() <= 2


@pytest.mark.parametrize("limit", [1, 2])
def test_the_callers_limit_is_the_number_of_workers(monkeypatch, limit):
    workers, scatter = set(), linalg.scatter
    together = threading.Barrier(limit, timeout=60)

    def spy(*args):
        workers.add(threading.get_ident())
        together.wait()
        return scatter(*args)

    monkeypatch.setattr(linalg, "scatter", spy)
    with threadpool_limits(limit):
        before = limits()
        PCA(4).fit(planted(30_000, 64))
        assert limits() == before
    assert len(workers) == limit


def test_a_failed_fit_restores_the_limit():
    X, before = planted(30_000, 64), limits()
    X[-1, -1] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        PCA(4).fit(X)
    assert limits() == before


def test_an_error_in_one_worker_stops_the_others():
    def task(items):
        return [1 / item for item in items]

    with threads.turn(1e9), pytest.raises(ZeroDivisionError):
        threads.in_parallel(task, [itertools.count(1), iter([0])])
