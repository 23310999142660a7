"""The caller's thread limit is obeyed and never changed, and no call depends on another."""

import itertools
import multiprocessing
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import reduce

import numpy as np
import pytest
from oracle import assert_promise
from threadpoolctl import threadpool_info, threadpool_limits

from arraypca import PCA, Compressor
from arraypca._backend import linalg
from arraypca._backend.cpu import blas, threads, triangles
from arraypca._backend.space import HOST
from arraypca._engine.executors.merging import merged
from arraypca._engine.kernels.kernel import Reduction, add, add_with_maximum_last
from arraypca._reference import planted

pytestmark = pytest.mark.usefixtures("two_threads")

X, WIDE = planted(30_000, 64), planted(3000, 700)


def limits():
    return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]


@contextmanager
def a_fit_in_mid_pass():
    """Another thread's fit, whose workers stand still until the block ends."""
    arrived, released, scatter = threading.Event(), threading.Event(), linalg.scatter_total

    def paused(*args):
        if not released.is_set() and args[1] == 63:
            arrived.set()
            assert released.wait(60)
        return scatter(*args)

    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(1) as pool:
        patch.setattr(linalg, "scatter_total", paused)
        fit = pool.submit(PCA(4).fit, X[:, :63])
        try:
            assert arrived.wait(60)
            yield
        finally:
            released.set()
        assert_promise(fit.result(), X[:, :63])


def test_no_call_waits_for_another_or_changes_its_bits():
    model, compressor = PCA(128).fit(WIDE), Compressor(n_bytes=16).fit(X[:2000])
    codes = compressor.encode(X[:5000])

    def results():
        scores = [model.transform(WIDE[:n]) for n in (1, 16, 3000)]
        return [*scores, PCA(9).fit(WIDE).components_, compressor.search(X[:9], codes, 3)[0]]

    alone = results()
    with a_fit_in_mid_pass():
        for found, expected in zip(results(), alone, strict=True):
            np.testing.assert_array_equal(found, expected)


def test_concurrent_fits_give_the_same_bits_and_leave_the_limit():
    before, alone = limits(), PCA(4).fit(X).components_
    # A BLAS built on OpenMP, such as faiss's, has a limit for each thread.
    with ThreadPoolExecutor(4, initializer=threadpool_limits, initargs=(2, "openmp")) as pool:
        together = list(pool.map(lambda _: PCA(4).fit(X).components_, range(12)))
    assert all(np.array_equal(alone, other) for other in together)
    assert limits() == before


@pytest.mark.skipif(not limits(), reason="this BLAS has no limit to set, as with Accelerate")
def test_the_limit_is_the_callers_during_a_fit_and_after_an_overlapping_change():
    before = limits()
    with a_fit_in_mid_pass():
        assert limits() == before
        change = threadpool_limits(1)
    assert set(limits()) == {1}
    change.restore_original_limits()
    assert limits() == before


def fit_in_a_child(before):
    assert limits() == before
    assert_promise(PCA(4).fit(X), X)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can fork beside threads")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forked_in_mid_fit_can_fit():
    child = multiprocessing.get_context("fork").Process(target=fit_in_a_child, args=(limits(),))
    with a_fit_in_mid_pass():
        child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


@pytest.mark.parametrize("limit", [1, 2])
def test_the_callers_limit_is_the_number_of_workers(monkeypatch, limit):
    if blas.worker_limit() < limit:
        pytest.skip("this BLAS keeps its own threads")
    workers, scatter = set(), linalg.scatter_total
    together = threading.Barrier(limit, timeout=60)

    def spy(*args):
        workers.add(threading.get_ident())
        together.wait()
        return scatter(*args)

    monkeypatch.setattr(linalg, "scatter_total", spy)
    with threadpool_limits(limit):
        PCA(4, svd_solver="covariance_eigh").fit(WIDE)
    assert len(workers) == limit


def test_a_small_call_starts_no_thread(monkeypatch):
    model = PCA(128).fit(WIDE)
    monkeypatch.setattr(threading, "Thread", None)
    assert model.inverse_transform(model.transform(WIDE[:32])).shape == (32, 700)
    assert_promise(PCA(3).fit(X[:1000]), X[:1000])


@pytest.mark.parametrize("solver", ["auto", "full", "randomized"])
def test_without_a_serial_blas_there_is_one_worker(monkeypatch, solver):
    monkeypatch.setattr(blas, "_serial", lambda: None)
    monkeypatch.setattr(blas, "routine", blas.routine.__wrapped__)
    monkeypatch.setattr("arraypca._backend.cpu.lapack.routine", blas.routine)
    assert threads.useful_threads(1e12) == 1
    assert_promise(PCA(4, svd_solver=solver).fit(X), X)


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
@pytest.mark.parametrize("failing", [0, 1])
def test_an_error_or_an_interrupt_in_one_worker_stops_the_others(error, failing):
    def task(items):
        for item in items:
            if item == 0:
                raise error

    shares = [itertools.count(1), itertools.count(1)]
    shares[failing] = iter([0])
    with pytest.raises(error):
        threads.in_parallel(task, shares)
    assert not any(thread.name == "arraypca" for thread in threading.enumerate())


@pytest.fixture
def many_threads(monkeypatch):
    """Workers for a limit of 7, even on small work, while the BLAS itself has one thread."""
    if blas.worker_limit() < 2:
        pytest.skip("this BLAS keeps its own threads")
    monkeypatch.setattr(blas, "thread_limit", lambda: 7)
    monkeypatch.setattr(threads, "_FLOPS_WORTH_A_THREAD", 1e4)
    monkeypatch.setattr(threads, "_FLOPS_TO_START_A_THREAD", 1e3)
    with threadpool_limits(1):
        yield


@pytest.fixture
def started(monkeypatch):
    """The threads that are started."""
    found, start = [], threading.Thread.start
    monkeypatch.setattr(threading.Thread, "start", lambda new: found.append(new) or start(new))
    return found


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("shape", [(500, 90, 70), (70, 90, 500), (1, 4000, 500), (500, 4000, 1)])
def test_a_large_product_uses_every_thread(many_threads, started, shape, order):
    rng = np.random.default_rng(0)
    a = rng.random(shape[:2]).astype("f4", order=order)
    b = rng.random(shape[1:]).astype("f4", order=order)
    out = np.empty(shape[::2], "f4")
    assert linalg.matmul(a, b, out) is out
    np.testing.assert_allclose(out, a @ b, rtol=1e-5)
    assert len(started) == 6


def test_a_workers_product_stays_in_its_thread(many_threads, started):
    threads.for_each(lambda rows: linalg.matmul(rows, rows.T), [X[:500], X[500:1000]])
    assert len(started) == 1
    assert threads.is_alone()


@pytest.mark.parametrize("merge", [add, add_with_maximum_last, lambda *both: add(*both)])
def test_totals_are_merged_on_several_threads_as_they_would_be_in_turn(
    many_threads, started, merge
):
    rng = np.random.default_rng(0)
    parts = [(rng.integers(9, size=(60, 60)) * 1.0, rng.integers(9, size=3)) for _ in range(7)]
    found = merged(parts, Reduction(tuple, merge, numbers_held=2**20), HOST)
    expected = reduce(lambda first, second: merge(first, second, HOST), parts)
    np.testing.assert_equal(found, expected)
    assert started


@pytest.mark.parametrize("n_rows", [250, 900, 2000])
def test_full_on_many_threads(many_threads, monkeypatch, n_rows):
    monkeypatch.setattr(triangles, "WORTH_THREADS", 0)
    rows = planted(n_rows, 190)
    assert_promise(PCA(svd_solver="full").fit(rows), rows)
