"""Under a limit of 16 threads, no large product or factorisation is left to one of them."""

import pytest

from arraypca import PCA, Compressor
from arraypca._backend.cpu import blas, threads, triangles
from arraypca._reference import planted
from asv_benchmarks.benchmarks.serial import tallied

CALLS = {
    "compressor": lambda: Compressor(n_bytes=16).fit(planted(3000, 64, "f4")),
    "covariance": lambda: PCA(8, svd_solver="covariance_eigh").fit(planted(4000, 160)),
    "full": lambda: PCA(svd_solver="full").fit(planted(8000, 48)),
    "randomized": lambda: PCA(4, svd_solver="randomized").fit(planted(4000, 300)),
}


@pytest.fixture(autouse=True)
def small_work_is_shared(monkeypatch, two_threads):
    if blas.worker_limit() < 2:
        pytest.skip("this BLAS keeps its own threads")
    monkeypatch.setattr(threads, "_FLOPS_WORTH_A_THREAD", 1e5)
    monkeypatch.setattr(threads, "_FLOPS_TO_START_A_THREAD", 1e4)


def operations(call, limit):
    with tallied(limit) as tally:
        call()
    return tally.operations


@pytest.mark.parametrize("call", CALLS.values(), ids=list(CALLS))
def test_more_threads_leave_less_to_the_caller(call):
    one, two, sixteen = (operations(call, limit) for limit in (1, 2, 16))
    assert two < 0.6 * one
    assert sixteen < 0.2 * one


def test_nearly_square_data_is_factored_once_on_the_threads_of_the_blas(monkeypatch):
    for module in ("lapack", "triangles"):
        monkeypatch.setattr(f"arraypca._backend.cpu.{module}.WORTH_THREADS", 1e6)
    monkeypatch.setattr(triangles, "merged", None)
    X = planted(400, 200, "f4")
    assert operations(lambda: PCA(svd_solver="full").fit(X), 16) < 200**3 / 10
