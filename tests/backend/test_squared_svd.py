"""For float32 results, the SVD by squares cannot be told from LAPACK's."""

import numpy as np
import pytest
from oracle import assert_promise, cloud

from arraypca import PCA
from arraypca._backend import factorisations
from arraypca._backend.cpu.squared_svd import squared_svd

MATRICES = {
    "plain": cloud(200, 90),
    "steep": cloud(200, 90, np.logspace(0, -7, 90)),
    "past eps": cloud(200, 90, np.logspace(0, -18, 90)),
    "one dominant": cloud(200, 90, [1] + [1e-5] * 89),
    "tied at the cut": cloud(200, 90, [1] + [2.0**-10] * 89),
    "low rank": cloud(200, 90, [3, 2, 1]),
    "repeated columns": np.tile(cloud(200, 45), 2),
    "axes and zeros": np.eye(200, 90) * (np.arange(90) < 40),
}
every_matrix = pytest.mark.parametrize("X", MATRICES.values(), ids=list(MATRICES))
both_ways = pytest.mark.parametrize("wide", [False, True])


@every_matrix
@both_ways
@pytest.mark.parametrize("count", [2, 90])
def test_values_and_vectors(X, wide, count):
    X = X.T if wide else X
    values, errors, vectors = squared_svd(X, lambda _: count)
    exact = np.linalg.svd(X, compute_uv=False) ** 2
    assert (
        np.abs(values - exact) <= errors + 16 * np.finfo(float).eps * np.sqrt(exact * exact[0])
    ).all()
    close = {"rtol": 6e-8, "atol": 1e-19 * exact[0]}
    np.testing.assert_allclose(values[:count], exact[:count], **close)
    np.testing.assert_allclose(values[count:].sum(), exact[count:].sum(), **close)
    np.testing.assert_allclose(np.sum((vectors @ X.T) ** 2, axis=1), exact[:count], **close)
    np.testing.assert_allclose(vectors @ vectors.T, np.eye(count), atol=1e-8)


@every_matrix
@both_ways
@pytest.mark.parametrize("k", [None, 5, 0.9])
def test_full_keeps_the_promise_in_float32_with_no_svd(monkeypatch, X, wide, k):
    monkeypatch.setattr(factorisations, "right_svd", None)
    X = (X.T if wide else X).astype("f4")
    assert_promise(PCA(k, svd_solver="full").fit(X), X)


def test_a_finer_tolerance_gets_the_svd(monkeypatch):
    calls, right_svd = [], factorisations.right_svd
    monkeypatch.setattr(factorisations, "right_svd", lambda R: calls.append(R) or right_svd(R))
    PCA(svd_solver="full", tol=1e-9).fit(MATRICES["steep"].astype("f4"))
    assert len(calls) == 1


@pytest.mark.parametrize("units", [1, np.logspace(0, -12, 90)], ids=["alike", "graded"])
def test_nearly_square_rows_are_their_own_factor(monkeypatch, units):
    monkeypatch.setattr("arraypca._backend.cpu.triangles.WORTH_THREADS", 0)
    monkeypatch.setattr("arraypca._pca.solvers.centred.measure_factor", None)
    X = (MATRICES["plain"] * units).astype("f4")
    assert_promise(PCA(svd_solver="full").fit(X), X)
