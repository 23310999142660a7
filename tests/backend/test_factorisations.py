"""Cholesky QR and the SVD by `eigh` are as accurate as LAPACK, on easy and on hard matrices."""

import numpy as np
import pytest
from oracle import assert_promise, cloud, host, planted

from arraypca import PCA
from arraypca._backend import factorisations
from arraypca._backend.space import Space

pytestmark = pytest.mark.backends("strict", "torch", "jax-x64", "cupy", "torch-cuda")
EPS = np.finfo(float).eps


def kahan(size, cosine):
    """A triangle whose pivots are all large, though it is nearly singular."""
    sines = (1 - cosine**2) ** (np.arange(size) / 2)
    return sines[:, None] * (np.eye(size) - cosine * np.triu(np.ones((size, size)), 1))


AXES = np.linalg.qr(cloud(700, 90))[0]
MATRICES = {
    "plain": cloud(700, 90),
    "steep": cloud(700, 90, np.logspace(0, -7, 90)),
    "past eps": cloud(700, 90, np.logspace(0, -18, 90)),
    "graded": cloud(700, 90) * np.logspace(-30, 30, 90),
    "low rank": cloud(700, 90, [3, 2, 1]),
    "repeated columns": np.tile(cloud(700, 45), 2),
    "a zero column": cloud(700, 90) * (np.arange(90) != 7),
    "kahan": AXES @ kahan(90, 0.25),
    "huge": cloud(700, 90) * 1e155,
    "tiny": cloud(700, 90) * 1e-155,
}
every_matrix = pytest.mark.parametrize("X", MATRICES.values(), ids=list(MATRICES))


@pytest.fixture
def on_device(backend):
    with Space.of(backend(np.zeros(1))).device.active(), np.errstate(all="ignore"):
        yield backend


@every_matrix
def test_a_triangle_has_the_singular_values_of_the_scaled_columns(on_device, X):
    blocks = [on_device(part) for part in np.split(X, [30, 400])]
    R = host(factorisations.triangle(blocks, 90, Space.of(blocks[0])))
    assert not np.tril(R, -1).any()
    scale = np.maximum(np.abs(X).max(axis=0), 1e-300)
    found, exact = (np.linalg.svd(matrix / scale, compute_uv=False) for matrix in (R, X))
    np.testing.assert_allclose(found, exact, rtol=1e-13, atol=4 * EPS * exact[0])


@every_matrix
def test_orthonormal_rows_span_the_rows_in_order(on_device, X):
    Q = host(factorisations.orthonormal_rows(on_device(X.T)))
    np.testing.assert_allclose(Q @ Q.T, np.eye(90), atol=1e-14)
    rows = X.T / np.maximum(np.abs(X).max(axis=0), 1e-300)[:, None]
    np.testing.assert_allclose(np.tril(rows @ Q.T) @ Q, rows, atol=1e-13)


@every_matrix
@pytest.mark.parametrize("wide", [False, True])
def test_singular_values_and_vectors(on_device, X, wide):
    X = X / np.abs(X).max()
    matrix = X.T if wide else np.linalg.qr(X, mode="r")
    singular, vectors = factorisations.right_svd(on_device(matrix))
    exact, vectors = np.linalg.svd(matrix, compute_uv=False), host(vectors)
    lengths = np.linalg.norm(vectors @ matrix.T, axis=1)
    np.testing.assert_allclose([singular, lengths], [exact] * 2, 1e-12, 16 * EPS * exact[0])
    np.testing.assert_allclose(vectors @ vectors.T, np.eye(90), atol=1e-13)


@pytest.mark.parametrize(("least", "expected"), [(1e-9, True), (-1e-9, False)])
def test_positive_definiteness(on_device, least, expected):
    matrix = AXES[:90].T @ AXES[:90]
    matrix += (least - np.linalg.eigvalsh(matrix)[0]) * np.eye(90)
    assert factorisations.is_positive_definite(on_device(matrix)) == expected


@pytest.mark.parametrize("shape", [(900, 150), (150, 900)])
def test_full_keeps_the_promise_down_to_its_floor(backend, shape):
    X = backend(planted(*shape, np.logspace(0, -15, 140)) + 1)
    assert_promise(PCA(svd_solver="full").fit(X), X)


def test_full_takes_neither_householders_qr_nor_gesvd_on_ordinary_rows(gpu, emulator):
    with emulator.meter(traffic=False) as used:
        PCA(svd_solver="full").fit(gpu.asarray(cloud(3000, 100)))
    assert not {"dgeqrf", "dgesvd"} & set(used.calls)


def test_an_svd_by_eigh_that_is_not_accurate_is_not_used(gpu, emulator, monkeypatch):
    def coarse(matrix, wanted, eigenpairs=factorisations.eigenpairs):
        values, vectors = eigenpairs(matrix, wanted)
        return values + 1e-13 * values[0], vectors

    monkeypatch.setattr(factorisations, "eigenpairs", coarse)
    X = gpu.asarray(MATRICES["steep"])
    assert_promise(PCA(svd_solver="full").fit(X), X)
    with (
        emulator.configure(failing="gesvd", flags_failure=False),
        pytest.raises(np.linalg.LinAlgError, match="SVD"),
    ):
        PCA(svd_solver="full").fit(X)


def test_eigenvalues_that_a_library_leaves_out_of_order(on_device, monkeypatch):
    matrix = on_device(np.diag(np.arange(100.0)))
    device = type(Space.of(matrix).device)
    swapped = np.r_[:98, 99, 98]
    found = on_device(swapped * 1.0), on_device(np.eye(100)[:, swapped])
    monkeypatch.setattr(device, "eigh", lambda *_: found)
    values, vectors = factorisations.eigenpairs(matrix, lambda _: 2)
    assert values[:2].tolist() == host(vectors).argmax(axis=1).tolist() == [99, 98]
