"""The `fast` extra's loops and int8 products give what the portable code does."""

import subprocess
import sys

import numpy as np
import pytest
from oracle import assert_promise
from scipy import sparse

from arraypca import PCA, IncrementalPCA
from arraypca._backend.cpu import extras
from arraypca._backend.space import HOST
from arraypca._engine.datasets import dataset
from arraypca._engine.datasets import sparse_dataset as sparse_data
from arraypca._engine.executors.executor import LOCAL
from arraypca._engine.kernels import reductions
from arraypca._engine.statistics.standardizer import Standardizer
from arraypca._pca.products import int8
from arraypca._pca.solvers import rungs
from arraypca._pca.solvers.plans import Covariance
from arraypca._pca.solvers.rungs import ExactBytes
from arraypca._reference import planted

loops = pytest.importorskip("arraypca._engine.kernels.sparse_loops")
pytest.importorskip("numkong")


@pytest.fixture
def exact_bytes_first(start_with):
    """Make each fit start with exact products of bytes, however few its rows."""
    start_with(lambda Z, request: Covariance(ExactBytes(Z.space.float64)))


def counts(n, p, dtype="f4", index="i4"):
    rng = np.random.default_rng(0)
    X = sparse.csr_array(rng.poisson(rng.lognormal(-2.5, 1, (8, p))[np.arange(n) % 8]), dtype=dtype)
    X.indices, X.indptr = X.indices.astype(index), X.indptr.astype(index)
    return X


@pytest.mark.parametrize("width", [1, 16, 21])
@pytest.mark.parametrize(
    ("stored", "index", "dtype"), [("f4", "i4", "f4"), ("f4", "i8", "f8"), ("?", "i4", "f8")]
)
def test_products_are_scipys(stored, index, dtype, width):
    X = counts(70, 50, stored, index)
    for transposed, matrix in enumerate([X, X.T]):
        thin = np.random.default_rng(0).random((matrix.shape[1], width), dtype)
        found = loops.sparse_product(X, thin, transposed)
        assert found.dtype == dtype
        np.testing.assert_allclose(found, matrix @ thin, rtol=16 * np.finfo(dtype).eps)


@pytest.mark.parametrize("shape", [(3000, 300), (300, 3000)])
@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"center": False}])
@pytest.mark.parametrize("weighted", [False, True])
def test_a_sparse_fit_is_the_same_without_numba(monkeypatch, shape, options, weighted):
    monkeypatch.setattr(sparse_data, "ENTRIES_WORTH_COMPILING", 0)
    X = counts(*shape, "f8").tolil()
    X[:, 3] = 2000 + np.arange(shape[0])[:, None] % 7
    weights = np.arange(shape[0]) % 3 if weighted else None
    model = PCA(5, svd_solver="randomized", **options)
    found = model.fit(X, sample_weight=weights).explained_variance_
    monkeypatch.setattr(extras, "has_numba", lambda: False)
    np.testing.assert_allclose(found, model.fit(X, sample_weight=weights).explained_variance_, 1e-9)
    exact = model.set_params(svd_solver="full").fit(X.toarray(), sample_weight=weights)
    np.testing.assert_allclose(found, exact.explained_variance_, 1e-8)


@pytest.mark.parametrize("dtype", ["u1", "i1", "?"])
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("in_integers", [True, False])
def test_8_bit_products_are_exact(dtype, order, in_integers):
    X = np.random.default_rng(0).integers(-128, 128, (4500, 70)).astype(dtype, order=order)
    X[:, 5], X[1:, 6], X[1:, 7] = X.min(), X.min(), X.max()  # whose sums are the largest
    data, origin = dataset(X), Standardizer(shift=np.arange(70) / 4)
    found = LOCAL.fold(data, int8.exact_scatter(origin, 70, dtype == "u1", in_integers), HOST)
    for ours, portable in zip(
        found, LOCAL.fold(data, reductions.scatter(origin, 70), HOST), strict=True
    ):
        np.testing.assert_array_equal(ours, portable)


@pytest.mark.parametrize("kind", [PCA, IncrementalPCA])
def test_8_bit_columns_that_hardly_vary(kind):
    X = np.full((50_000, 64), 255, "u1")
    X[:, :8] = np.random.default_rng(0).integers(256, size=(50_000, 8))
    X[np.arange(8, 40) * 7, np.arange(8, 40)] = 254
    assert isinstance(rungs.plain_rung(dataset(X), HOST), ExactBytes)
    assert_promise(kind(30).fit(X), X)


def test_small_calls_import_no_compiler():
    script = """
import sys, numpy as np, scipy.sparse, arraypca
X = np.random.default_rng(0).integers(256, size=(20_000, 128), dtype="u1")
for rows in (X, X.astype("f4"), scipy.sparse.csr_array(X[:2000])):
    arraypca.PCA(4).fit_transform(rows)
assert not {"numba", "ml_dtypes"} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.usefixtures("exact_bytes_first")
@pytest.mark.parametrize("in_integers", [True, False])
def test_a_true_of_any_byte_is_one(monkeypatch, in_integers):
    """Pillow's one-bit images hold it as 255."""
    monkeypatch.setattr(extras, "has_quick_int8", lambda: in_integers)
    mask = planted(3000, 64) > 0
    stored = np.concatenate([mask[:1500] * np.uint8(255), mask[1500:].view("u1")]).view(bool)
    assert_promise(PCA(4).fit(stored), mask)
