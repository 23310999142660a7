"""The routes for flat spectra, sparse matrices and streams save work, and are still exact."""

import pickle

import numpy as np
import pytest
from oracle import assert_promise
from scipy import sparse
from test_memory_use import peak_bytes

import arraypca
from arraypca import PCA, IncrementalPCA
from arraypca._backend.space import HOST
from arraypca._engine.datasets import dataset
from arraypca._engine.executors.executor import LOCAL
from arraypca._engine.kernels import reductions
from arraypca._pca.model import stream
from arraypca._pca.solvers.centred import CentredMatrix
from arraypca._pca.solvers.krylov import krylov
from arraypca._pca.solvers.lanczos import Lanczos
from arraypca._pca.solvers.operators import covariance_operator
from arraypca._pca.solvers.spectrum import Request
from arraypca._promise import SINGLE
from arraypca._reference import exact_variances, planted


def calls_of(monkeypatch, owner, name):
    made, function = [], getattr(owner, name)

    def counted(*arguments):
        made.append(name)
        return function(*arguments)

    counted.__name__ = name
    monkeypatch.setattr(owner, name, counted)
    return made


@pytest.mark.parametrize("flat", [True, False])
def test_a_flat_bulk_is_seen_in_the_first_passes(monkeypatch, flat):
    spreads = np.where(np.arange(1200) < 24, 5, 1) if flat else np.arange(1, 1201) ** -0.5
    X = np.random.default_rng(0).standard_normal((5000, 1200)) * spreads
    passes = calls_of(monkeypatch, Lanczos, "extend")
    Z = CentredMatrix(LOCAL, dataset(X), HOST, True, False)
    found = krylov(covariance_operator(Z, HOST), Request(50, SINGLE), 16, 2.5e-5, patience=16)
    assert found.stalled == flat
    assert len(passes) <= (5 if flat else 16)


@pytest.mark.parametrize("standardize", [False, True])
def test_a_sparse_fit_does_not_copy_the_matrix(standardize):
    rng = np.random.default_rng(0)
    rates = rng.lognormal(-2.5, 0.7, (4, 500))
    rates[:, 0] = 100  # a column that is centred entry by entry
    X = sparse.csr_array(rng.poisson(rates[np.arange(36_000) % 4]), dtype="f8")
    X.indices, X.indptr = X.indices.astype("i8"), X.indptr.astype("i8")
    model = PCA(3, svd_solver="randomized", standardize=standardize)
    assert peak_bytes(lambda: model.fit(X)) < X.data.nbytes


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("options", [{}, {"standardize": True, "whiten": True}, {"center": False}])
def test_reading_after_each_batch_starts_from_the_last_components(monkeypatch, dtype, options):
    X, model = planted(1500, 200, dtype), IncrementalPCA(8, **options)
    cold = calls_of(monkeypatch, stream, "full" if dtype == "f8" else "by_eigh")
    for stop in range(50, 1501, 50):
        model.partial_fit(X[stop - 50 : stop]).transform(X[:1])
    assert len(cold) <= 5
    assert_promise(model, X)
    exact = PCA(8, svd_solver="full", **options).fit(X)
    np.testing.assert_allclose(
        model.components_, exact.components_, atol=1e-5 if dtype == "f4" else 1e-8
    )


def test_a_new_direction_cannot_hide_from_the_last_components():
    X = planted(1000, 200, "f8")
    X[:, -1] = 0
    model = IncrementalPCA(4, center=False).fit(X)
    model.transform(X)
    model.partial_fit(X[:50]).transform(X)  # whose spare vectors are also blind to that column
    model.partial_fit(new := 1000 * np.eye(200)[-1:])
    assert_promise(model, np.concatenate([X, X[:50], new]))


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i2"])
def test_a_wide_stream_holds_its_rows_and_no_square(dtype):
    X, model = (100 * planted(120, 4000)).astype(dtype), IncrementalPCA(5)

    def feed():
        for batch in np.array_split(X, 40):
            model.partial_fit(batch)
        model.transform(X)

    assert peak_bytes(feed) < 4000**2 * 8 / 4
    assert_promise(model, X)
    np.testing.assert_allclose(model.var_, X.var(axis=0, dtype="f8"), rtol=1e-5)


@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"center": False}])
def test_a_wide_stream_is_stored_and_grows_tall(tmp_path, options):
    X, weights = planted(500, 300, "f8"), np.arange(500) % 3
    model = IncrementalPCA(5, **options).partial_fit(X[:100], sample_weight=weights[:100])
    arraypca.save(model, tmp_path / "model")
    loaded = arraypca.load(tmp_path / "model")
    np.testing.assert_allclose(model.var_, loaded.var_, 1e-12)
    exact = PCA(5, **options).fit(X, sample_weight=weights).explained_variance_
    for copy in (loaded, pickle.loads(pickle.dumps(model)), model):
        for rows in np.array_split(np.arange(100, 500), 4):
            copy.partial_fit(X[rows], sample_weight=weights[rows]).transform(X)
        np.testing.assert_allclose(copy.explained_variance_, exact, 1e-9)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_saved_wide_stream_is_small_and_holds_no_row(tmp_path, dtype):
    X = planted(30, 100_000, dtype)
    arraypca.save(IncrementalPCA(3).fit(X[:20]), path := tmp_path / "model")
    assert path.stat().st_size < 32 * 8 * 100_000
    assert X[7].tobytes()[:64] not in path.read_bytes()
    assert_promise(arraypca.load(path).partial_fit(X[20:]), X)


def test_heavy_weights_give_a_wide_stream_more_components_than_rows():
    X = planted(4, 300, "f8")
    model = IncrementalPCA(6).fit(X, sample_weight=np.full(4, 3))
    assert_promise(model, X.repeat(3, axis=0))


def test_the_noise_of_a_sparse_fit_takes_no_dense_pass(monkeypatch):
    rng = np.random.default_rng(0)
    words = sparse.random_array((3000, 2000), density=0.001, rng=rng)
    X = sparse.hstack([words, 10 * rng.standard_normal((3000, 5))], "csr", "f4")
    dense_passes = calls_of(monkeypatch, reductions, "residual_squares")
    found = PCA(5, svd_solver="randomized").fit(X).noise_variance_
    assert not dense_passes
    assert found == pytest.approx(exact_variances(X.toarray())[5:].mean(), rel=1e-4)
