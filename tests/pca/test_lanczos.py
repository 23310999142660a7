"""The host's quick steps of block Lanczos keep the basis as orthogonal as it is said to be."""

import numpy as np
import pytest
from scipy import sparse

from arraypca import PCA
from arraypca._backend import memory
from arraypca._backend.space import HOST
from arraypca._pca.solvers import long_rows
from arraypca._pca.solvers.lanczos import Lanczos
from arraypca._pca.solvers.operators import Operator

SIZE = 500
SPECTRA = {
    "slow": 1 / np.arange(1.0, SIZE + 1) ** 0.5,
    "steep": 0.7 ** np.arange(SIZE),
    "one huge": np.append(1e9, np.linspace(2, 1, SIZE - 1)),
    "low rank": np.arange(SIZE) < 11,
    "tiny": np.linspace(2, 1, SIZE) * 1e-170,
}


def basis_for(values):
    """An empty basis for the diagonal matrix of these values, with the drift of float32."""
    operator = Operator(None, lambda rows: rows * values, values, 1e-5, HOST)
    return Lanczos(operator, np.zeros((0, SIZE)), 8, np.random.default_rng(0))


@pytest.mark.parametrize("name", SPECTRA)
def test_the_basis_is_orthonormal_and_knows_its_residuals(name):
    values = SPECTRA[name] / 1
    basis = basis_for(values)
    for step in range(16):
        if step == 10:
            basis.restart(basis.ritz(), 30)
        basis.extend()
    ritz = basis.ritz()
    rows = np.concatenate([basis.rows, basis.block])
    assert np.abs(rows @ rows.T - np.eye(len(rows))).max() <= basis.skew
    vectors = basis.vectors(ritz, 20)
    residuals = np.linalg.norm((values - ritz.values[:20, None]) / values[0] * vectors, axis=1)
    np.testing.assert_allclose(ritz.residuals[:20] / values[0], residuals, atol=basis.skew)


def test_a_slow_spectrum_takes_no_qr(monkeypatch):
    basis = basis_for(SPECTRA["slow"])
    monkeypatch.delattr(Lanczos, "_orthonormal")
    for _ in range(10):
        basis.extend()
    np.testing.assert_allclose(basis.ritz().values[:4], SPECTRA["slow"][:4], rtol=1e-9)


def test_the_search_for_repeated_variances_stays_within_the_free_memory(monkeypatch):
    size = 2000
    variances = np.maximum(np.arange(1.0, size + 1), 30) ** -0.3
    half = sparse.diags_array(np.sqrt(variances * (size - 0.5)))
    free = 32e6  # enough for narrow blocks, but not for 24 blocks of 50 vectors
    monkeypatch.setattr(memory, "fits", lambda n_bytes, space=None: n_bytes <= free)
    held = []
    extend = Lanczos.extend
    monkeypatch.setattr(Lanczos, "extend", lambda basis: extend(basis) or held.append(len(basis)))
    model = PCA(50, svd_solver="randomized").fit(sparse.vstack([half, -half], format="csr"))
    np.testing.assert_allclose(model.explained_variance_, variances[:50], rtol=1e-8)
    assert 24 * size * max(held) <= free


@pytest.mark.usefixtures("two_threads")
def test_shared_columns_give_the_plain_products():
    rng = np.random.default_rng(0)
    block = rng.random((8, 50_001))
    basis = rng.random((48, 50_001))
    overlap = long_rows.overlaps(block, basis)
    np.testing.assert_allclose(overlap, block @ basis.T, rtol=1e-12)
    rest = long_rows.less_combinations(block, overlap, basis)
    np.testing.assert_allclose(rest, block - overlap @ basis, rtol=1e-12)


@pytest.mark.parametrize("last", ["apart", "zero", "repeated"])
def test_long_rows_are_made_orthonormal_in_their_order(last):
    rows = np.random.default_rng(0).standard_normal((6, 30_000)) * np.logspace(0, -9, 6)[:, None]
    rows[5] = {"apart": rows[5], "zero": 0, "repeated": rows[0]}[last]
    found = long_rows.orthonormal(rows)
    np.testing.assert_allclose(found @ found.T, np.eye(6), atol=1e-14)
    exact = np.linalg.qr(rows.T)[0].T
    np.testing.assert_allclose(np.abs(found[:5]), np.abs(exact[:5]), atol=1e-14)
