"""Sparse matrices give what their dense forms give, and are never made dense whole."""

import numpy as np
import pytest
from oracle import SOLVERS, assert_promise, centred_matrix, host
from scipy import sparse
from test_memory_use import peak_bytes

from arraypca import PCA, IncrementalPCA
from arraypca._backend.space import HOST
from arraypca._backend.sparse import product_in_runs
from arraypca._engine.datasets import dataset
from arraypca._engine.datasets import sparse_dataset as sparse_data
from arraypca._engine.executors.executor import LOCAL
from arraypca._engine.kernels import reductions
from arraypca._engine.statistics.standardizer import Standardizer
from arraypca._pca.products import sweep
from arraypca._pca.solvers.operators import covariance_operator, gram_operator


def matrix(n=600, p=80, dtype="f4"):
    """With an empty column, a constant one, a year, and one that is dense in some rows only."""
    rng = np.random.default_rng(0)
    X = rng.exponential(np.geomspace(3, 1, p), (n, p)) * (rng.random((n, p)) < 0.1)
    X[:, 1], X[:, 2], X[:, 3], X[: n // 3, 4] = 0, 7, rng.integers(200_000, 200_004, n), 5
    return X.astype(dtype)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("shape", [(600, 80), (80, 600)])
@pytest.mark.parametrize("dtype", ["f4", "f8", "i4", "?"])
@pytest.mark.parametrize("options", [{}, {"standardize": True, "whiten": True}])
def test_the_promise(solver, shape, dtype, options):
    X = matrix(*shape, dtype)
    model = PCA(0.5, svd_solver=solver, **options).fit(stored := sparse.csr_array(X))
    assert_promise(model, X)
    np.testing.assert_allclose(model.transform(stored), model.transform(X), atol=1e-4)
    np.testing.assert_allclose(model.score_samples(stored), model.score_samples(X), rtol=1e-5)
    np.testing.assert_array_equal(stored.toarray(), X)


@pytest.mark.parametrize("kind", ["csr", "csc", "coo", "lil"])
@pytest.mark.parametrize("style", ["array", "matrix"])
def test_formats(kind, style):
    stored = getattr(sparse, f"{kind}_{style}")(matrix())
    assert_promise(PCA(4, svd_solver="randomized").fit(stored), matrix())
    assert_promise(IncrementalPCA(4, batch_size=50).fit(stored), matrix())


def test_repeated_entries_add_up_and_stay_as_they_were():
    once = sparse.csr_array(matrix())
    twice = sparse.csr_array((once.data.repeat(2), once.indices.repeat(2), once.indptr * 2))
    assert_promise(PCA(4, svd_solver="randomized").fit(twice), 2 * matrix())
    assert twice.nnz == 2 * once.nnz


@pytest.mark.parametrize("solver", SOLVERS)
def test_nothing_stored(solver):
    X = sparse.csr_array((50, 8))
    assert not PCA(2, svd_solver=solver).fit_transform(X).any()


def test_values_out_of_range():
    X = matrix(dtype="f8")
    found = PCA(4, svd_solver="randomized").fit(sparse.csr_array(X * 2.0**600)).components_
    np.testing.assert_allclose(found, PCA(4).fit(X).components_, atol=1e-7)


@pytest.mark.parametrize("solver", ["covariance_eigh", "randomized"])
def test_a_nan_is_located(solver):
    X = matrix()
    model, X[77, 9] = PCA(3, svd_solver=solver).fit(X), np.nan
    for method in (model.fit, model.transform):
        with pytest.raises(ValueError, match="NaN at row 77, column 9"):
            method(sparse.csr_array(X))


@pytest.mark.usefixtures("two_threads")
@pytest.mark.parametrize("shape", [(60_000, 20_000), (20_000, 60_000)])
def test_a_large_matrix_stays_sparse(shape):
    X = sparse.random_array(shape, density=3e-4, format="csr", rng=0)
    X = X @ sparse.diags_array(1 / np.arange(1.0, shape[1] + 1))
    assert peak_bytes(lambda: PCA(3).fit_transform(X)) < 2e8  # of the 1e10 that it would take


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("shape", [(600, 80), (80, 600)])
@pytest.mark.parametrize("resident", [False, True])
def test_on_a_gpu(gpu, solver, shape, resident):
    from cupyx.scipy.sparse import csr_matrix

    X = matrix(*shape)
    stored = csr_matrix(sparse.csr_array(X)) if resident else sparse.csr_array(X)
    model = PCA(4, svd_solver=solver, standardize=True, device="cuda").fit(stored)
    scores = model.transform(stored)
    assert isinstance(scores, gpu.ndarray if resident else np.ndarray)
    assert_promise(model, X)
    np.testing.assert_allclose(host(scores), model.transform(X), atol=1e-4)


def words(n):
    """One word in each row, from a vocabulary of `n`: a flat spectrum."""
    chosen = np.random.default_rng(0).integers(0, n, n)
    return sparse.csr_array((np.ones(n), chosen, np.arange(n + 1)), (n, n))


@pytest.mark.parametrize("n", [12_000, 100_000])
@pytest.mark.parametrize("strong", [5, 40])
def test_a_fraction_that_few_components_reach(n, strong):
    topics = 10 * np.random.default_rng(0).standard_normal((n, strong))
    X = sparse.hstack([words(n), sparse.csr_array(topics)]).tocsr()
    model = PCA(0.99).fit(X)
    assert (model.n_components_, model.svd_solver_) == (strong, "randomized")


def test_a_fraction_that_is_out_of_reach_is_refused_early():
    with pytest.raises(MemoryError, match=r"n_components=0.9 takes over [\d,]+ components"):
        PCA(0.9).fit(words(100_000))


@pytest.fixture
def sweeps(monkeypatch):
    """Compile whatever the size, and list the shapes of the vectors that sweeps multiply."""
    pytest.importorskip("numba")
    monkeypatch.setattr(sparse_data, "ENTRIES_WORTH_COMPILING", 0)
    shapes = []
    swept_product = sweep.swept_product

    def spy(vectors):
        shapes.append(vectors.shape)
        return swept_product(vectors)

    monkeypatch.setattr(sweep, "swept_product", spy)
    return shapes


def documents(n, p):
    """Counts of words by Zipf's law, of which the commonest are in most rows."""
    chosen = (p ** np.random.default_rng(0).random(20 * n)).astype("i4") - 1
    rows = np.arange(n, dtype="i4").repeat(20)
    return sparse.csr_array((np.ones(20 * n, "f4"), (rows, chosen)), (n, p))


def test_a_compiled_product_that_outgrows_the_cache_is_scipys():
    loops = pytest.importorskip("arraypca._engine.kernels.sparse_loops")
    X = documents(50, 8000)
    thin = np.random.default_rng(0).random((50, 21))
    np.testing.assert_allclose(loops.sparse_product(X, thin, transposed=True), X.T @ thin, 1e-14)


@pytest.mark.parametrize("count", [1, 8, 11])
def test_a_sweep_gives_scipys_product_over_several_runs(sweeps, monkeypatch, count):
    monkeypatch.setattr(sweep, "LONGEST_RUN", 100)
    X = documents(300, 50)
    weights = np.arange(300.0) % 3
    vectors = np.random.default_rng(0).random((count, 50))
    blocks = dataset(X).weighted(weights).blocks(0, 300, 40, transposed=False)
    (found,) = sweep.swept_product(vectors).reduce(blocks, HOST)
    np.testing.assert_allclose(found, (vectors @ X.T * weights) @ X, rtol=1e-13)


@pytest.mark.parametrize("shape", [(400, 150), (150, 400)])
@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"center": False}])
@pytest.mark.parametrize("weighted", [False, True])
def test_text_is_swept_along_its_longer_side(sweeps, shape, options, weighted):
    X = documents(*shape)
    weights = np.arange(shape[0]) % 3 if weighted else None
    model = PCA(5, svd_solver="randomized", **options).fit(X, sample_weight=weights)
    exact = PCA(5, svd_solver="full", **options).fit(X.astype("f8"), sample_weight=weights)
    assert set(sweeps) == {(8, 150)}
    np.testing.assert_allclose(model.explained_variance_, exact.explained_variance_, rtol=1e-6)
    np.testing.assert_allclose(model.components_, exact.components_, atol=1e-3)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("make_operator", [gram_operator, covariance_operator])
def test_the_drift_covers_the_sums_along_wide_rows(request, compiled, make_operator):
    if compiled:
        request.getfixturevalue("sweeps")
    n, p = 4, 200_000
    X = np.zeros((n, p))
    X[0, :p] = 0.1
    with centred_matrix(sparse.csr_array(X), center=False) as Z:
        operator = make_operator(Z, HOST)
        vector = X[:1, :] if operator.size > n else np.eye(1, n)
        exact = p * 0.1**2 / operator.columns.dof * vector[0, 0]
        assert abs(operator.apply(vector)[0, 0] / exact - 1) <= operator.drift


def test_a_column_with_a_large_mean_is_not_swept(sweeps):
    X = documents(400, 150).toarray()
    X[:, 7] += 1e6
    assert_promise(PCA(5, svd_solver="randomized").fit(sparse.csr_array(X)), X)
    assert not sweeps


@pytest.mark.parametrize("rows", [slice(0, 0), slice(3, 4), slice(0, 20), slice(None)])
@pytest.mark.parametrize("center", [True, False])
def test_scores_of_few_or_many_documents(rows, center):
    X = documents(100, 4000)
    model = PCA(3, center=center).fit(X)
    exact = (X[rows].toarray().astype("f8") - model.mean_) @ model.components_.T
    np.testing.assert_allclose(model.transform(X[rows]), exact, atol=1e-5)


def test_a_wide_float32_matrix_whose_drift_must_be_measured():
    falling = sparse.diags_array(1 / np.arange(1, 1001))
    X = (falling @ sparse.random_array((1000, 5000), density=0.3, rng=0)).astype("f4")
    assert_promise(PCA(500).fit(X), X.toarray())


@pytest.mark.parametrize("shape", [(80, 600), (80, 80)])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_a_pass_along_the_columns_sums_the_rows(shape, is_weighted):
    X = matrix(*shape, "f8")
    mean = X.mean(axis=0)
    weights = np.linspace(1, 2, len(X)) if is_weighted else np.ones(len(X))
    data = dataset(sparse.csr_array(X))
    data = data.weighted(weights) if is_weighted else data
    kernel = reductions.squares(Standardizer(shift=mean), by_columns=True)
    _, squares = LOCAL.fold(data, kernel, HOST, transposed=True)
    np.testing.assert_allclose(squares, weights * ((X - mean) ** 2).sum(axis=1))


def test_a_long_float32_row_is_added_up_in_runs():
    lengths = np.array([0, 200_000, 3, 0, 1024, 1025, 0])
    X = sparse.csr_array(np.arange(200_000) < lengths[:, None], dtype="f4")
    found = product_in_runs(X, np.full((200_000, 2), 0.1, "f4"))
    assert found.dtype == "f4"
    np.testing.assert_allclose(found[:, 1], 0.1 * lengths, rtol=2e-5)  # one run is 2e-3 out


@pytest.mark.parametrize(("height", "is_compiled"), [(1000, False), (6000, True)])
def test_text_repays_numba_with_fewer_entries(height, is_compiled):
    pytest.importorskip("numba")
    entries = np.arange(600_000)
    X = sparse.csr_array((np.ones(600_000), (entries % height, entries // 3)))
    assert dataset(X).for_many_passes().compiled == is_compiled


@pytest.mark.parametrize("whiten", [False, True])
def test_unsorted_and_repeated_entries_are_transformed_as_they_stand(whiten):
    X = documents(100, 300)
    model = PCA(3, whiten=whiten).fit(X)
    halves = sparse.hstack([X, X], format="csr") / 2
    halves = sparse.csr_array((halves.data, halves.indices % 300, halves.indptr), X.shape)
    indices = halves.indices.copy()
    np.testing.assert_allclose(model.transform(halves), model.transform(X.toarray()), atol=1e-5)
    np.testing.assert_array_equal(halves.indices, indices)


@pytest.mark.parametrize("center", [True, False])
def test_one_long_row_of_like_terms_keeps_its_score(center):
    rng = np.random.default_rng(0)
    cells = np.arange(50_000), rng.integers(20_000, size=50_000)
    short = sparse.csr_array((np.ones(50_000, "f4"), cells), shape=(50_000, 20_000))
    X = sparse.vstack([short, np.float32(3) * (np.arange(20_000) < 2000)[None, :]], "csr", "f4")
    model = PCA(1, center=center).fit(X)
    component = model.components_[0].astype("f8")
    exact = X.astype("f8") @ component - model.mean_.astype("f8") @ component
    assert np.abs(model.transform(X)[:, 0] - exact).max() <= 1e-4 * model.explained_variance_**0.5


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_a_mean_that_is_small_in_each_of_many_columns_keeps_the_scores(convert):
    rng = np.random.default_rng(0)
    X = np.float32(7.2) + rng.standard_normal((2000, 3000), "f4")
    X += np.float32(0.04) * rng.standard_normal((2000, 1), "f4")
    model = PCA(1).fit(X)
    exact = (X - X.mean(axis=0, dtype="f8")) @ model.components_.T.astype("f8")
    errors = np.abs(model.transform(convert(X[:100])) - exact[:100])
    assert errors.max() <= 2e-5 * model.explained_variance_**0.5
