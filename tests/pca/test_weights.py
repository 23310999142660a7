"""Weights: counts give the fit of the repeated rows, and the scale of shares does not matter."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose
from oracle import SOLVERS, assert_promise, cloud, host
from safetensors import safe_open
from safetensors.numpy import load_file
from scipy import sparse
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from test_random_problems import problem
from test_sparse import matrix

from arraypca import PCA, IncrementalPCA, load, open_matrix, report, save


def counts(n, seed=0):
    return np.random.default_rng(seed).integers(0, 4, n)


def assert_as_repeated(model, X, weights, backend=np.asarray):
    assert model.n_samples_ == weights.sum()
    assert_promise(model, backend(np.repeat(X, weights, axis=0)))


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("shape", [(300, 20), (30, 90)])
def test_every_solver_and_backend(backend, solver, shape):
    X, weights = (cloud(*shape, np.geomspace(1, 0.05, 20)) + 300).astype("f4"), counts(shape[0])
    model = PCA(4, svd_solver=solver, standardize=True).fit(backend(X), None, backend(weights))
    assert_as_repeated(model, X, weights, backend)


@pytest.mark.parametrize("kind", [PCA, IncrementalPCA])
@pytest.mark.parametrize("seed", range(500, 560))
def test_random_problems(kind, seed):
    X, options = problem(seed)
    weights = counts(len(X), seed) + (len(X) < 400)
    assert_as_repeated(kind(**options).fit(X, sample_weight=weights), X, weights)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("shape", [(600, 80), (80, 600)])
@pytest.mark.parametrize("device", [None, "cuda"])
@pytest.mark.usefixtures("gpu")
def test_sparse_rows(solver, shape, device):
    X, weights = matrix(*shape), counts(shape[0])
    model = PCA(4, svd_solver=solver, standardize=True, device=device)
    assert_as_repeated(model.fit(sparse.csr_array(X), sample_weight=weights), X, weights)


@pytest.mark.usefixtures("two_threads")
@pytest.mark.parametrize("solver", ["auto", "full", "randomized"])
def test_files_dask_and_threads(tmp_path, solver):
    da = pytest.importorskip("dask.array")
    X, weights = cloud(60_000, 40) + 1e6, counts(60_000)
    weights[20_000:45_000] = 0
    for index, part in enumerate(np.array_split(X, 7)):
        np.save(tmp_path / f"{index}.npy", part)
    for rows in (
        X,
        open_matrix(tmp_path),
        da.from_array(X, ((9000, 0, 16_000, 15_000, 20_000), 25)),
    ):
        assert_as_repeated(PCA(3, svd_solver=solver).fit(rows, None, weights), X, weights)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("wrap", [np.asarray, sparse.csr_array])
def test_a_row_of_no_weight_has_no_effect_however_large(solver, wrap):
    X, weights = (cloud(200) + 1e3).astype("f4"), counts(200)
    X[:, 3] = 0.1
    X[weights == 0] = 1e30
    model = PCA(3, svd_solver=solver, standardize=True).fit(wrap(X), sample_weight=weights)
    assert model.scale_[3] == 1
    assert_as_repeated(model, X, weights)


@pytest.mark.parametrize("size", [0.01, 1, 1e9])
def test_fractional_weights_are_numpys(size):
    X, weights = cloud(), np.random.default_rng(0).lognormal(0, 2, 500) * size
    model, mean = PCA().fit(X, sample_weight=weights), np.average(X, axis=0, weights=weights)
    assert_allclose(model.mean_, mean)
    dof = weights.sum() - min(1, weights @ weights / weights.sum())
    assert_allclose(model.get_covariance(), (X - mean).T * weights @ (X - mean) / dof)


def shares(n, total=1.0):
    weights = np.random.default_rng(0).uniform(0.2, 1, n)
    return weights * (total / weights.sum())


@pytest.mark.parametrize("total", [1e-12, 0.3, 1, 1.0001, 2, 10])
@pytest.mark.parametrize("shape", [(200, 6), (30, 300)])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_shares_give_numpys_variances_whatever_their_sum(total, shape, dtype):
    X = (cloud(*shape, np.geomspace(3, 1, 6)) + 9).astype(dtype)
    weights = shares(len(X), total)
    expected = np.linalg.eigvalsh(np.cov(X.T, aweights=weights))[::-1]
    models = [PCA(3, svd_solver=solver) for solver in SOLVERS] + [PCA(), IncrementalPCA()]
    for model in models:
        model.fit(X, sample_weight=weights)
        assert_allclose(model.explained_variance_[:3], expected[:3], rtol=1e-4)
        assert model.n_components_ == (model.n_components or min(shape))


@pytest.mark.parametrize("total", [0.01, 1, 1.0001])
def test_equal_shares_give_the_rank_and_the_limits_of_no_weights(total):
    X = cloud(200, 8, [9, 6, 4, 1, 1, 1, 1, 1])
    plain = PCA("mle").fit(X)
    weighted = PCA("mle").fit(X, sample_weight=total / 200)
    assert weighted.n_components_ == plain.n_components_ == 3
    for rows in (X, X[:50]):
        limits = report.outliers(plain, rows).attrs
        assert report.outliers(weighted, rows).attrs == pytest.approx(limits, rel=1e-2)
    for model in (plain, weighted):  # edits that make it another model
        model.components_ = model.components_ + 1e-9
        model.mean_ = model.mean_ + 1e-9
    assert report.outliers(weighted, X).attrs == pytest.approx(report.outliers(plain, X).attrs)


def test_a_sum_of_shares_is_not_taken_for_a_rebuilt_models_rows():
    X = cloud()
    fitted = PCA(2).fit(X, sample_weight=shares(500, 1.0001))
    rebuilt = PCA()
    for name in ("components_", "mean_", "explained_variance_", "noise_variance_", "n_samples_"):
        setattr(rebuilt, name, getattr(fitted, name))
    limits = report.outliers(fitted, X).attrs
    assert report.outliers(rebuilt, X).attrs == pytest.approx(limits, rel=0.1)


def format_version(path):
    with safe_open(path, "numpy") as file:
        return int(file.metadata()["arraypca"])


@pytest.mark.parametrize("first", [shares(300), np.full(300, 1.1)], ids=["shares", "counts"])
def test_shares_go_through_pickles_files_and_merges(tmp_path, first):
    X = cloud(900)
    weights = np.concatenate([first, shares(600, 100)])
    model = IncrementalPCA().partial_fit(X[:300], sample_weight=first)
    save(model, tmp_path / "model")
    model = load(tmp_path / "model").partial_fit(X[300:310], sample_weight=weights[300:310])
    model = pickle.loads(pickle.dumps(model))
    model = model.merge(IncrementalPCA().fit(X[310:], sample_weight=weights[310:]))
    assert_allclose(model.get_covariance(), np.cov(X.T, aweights=weights))


@pytest.mark.parametrize("kind", [PCA, IncrementalPCA])
@pytest.mark.parametrize(("weights", "version"), [(None, 1), (counts(500), 1), (shares(500), 3)])
def test_only_shares_take_format_3(tmp_path, kind, weights, version):
    X = cloud()
    model = kind(2).fit(X, sample_weight=weights)
    save(model, tmp_path / "model")
    assert format_version(tmp_path / "model") == version
    limits = report.outliers(model, X).attrs
    assert report.outliers(load(tmp_path / "model"), X).attrs == pytest.approx(limits)


@pytest.mark.parametrize("name", ["pca-shares", "incremental-shares"])
def test_format_3_opens(name):
    folder = Path(__file__).parents[1] / "storage" / "format_3"
    stored = load_file(folder / "results.safetensors")
    model = load(folder / f"{name}.safetensors")
    covariance = np.cov(stored["X"].T, aweights=stored["weights"])
    assert_allclose(model.explained_variance_, np.linalg.eigvalsh(covariance)[::-1][:2])
    assert_allclose(report.outliers(model, stored["X"]).attrs["t2_limit"], stored["t2_limit"])


@pytest.mark.parametrize("n_components", [None, 0.9, "mle", 12])
def test_the_rank_and_even_the_null_components_are_those_of_the_repeated_rows(n_components):
    X, weights = cloud(10, 14), counts(10) + 2
    weighted, repeated = PCA(n_components), PCA(n_components).fit(np.repeat(X, weights, axis=0))
    assert_allclose(weighted.fit_transform(X, None, weights), repeated.transform(X), atol=1e-9)
    assert_allclose(weighted.components_, repeated.components_, atol=1e-9)


@pytest.mark.parametrize("height", [7, 400])
def test_batches_merges_and_files(tmp_path, height):
    X, weights = (cloud(1200) + 1e4).astype("f4"), counts(1200)
    weights[:height], weights[800:] = 0, 1
    model = IncrementalPCA(3)
    for start in range(0, 800, height):
        rows = slice(start, min(start + height, 800))
        model.partial_fit(X[rows], sample_weight=weights[rows])
    save(model, tmp_path / "model")
    assert_as_repeated(load(tmp_path / "model").merge(IncrementalPCA().fit(X[800:])), X, weights)


def test_light_batches_add_up():
    X, model = cloud(300), IncrementalPCA(3)
    with pytest.raises(ValueError, match="has seen 1 row"):
        model.partial_fit(X[:1], sample_weight=0.01).transform(X)
    model.partial_fit(X[1:], sample_weight=0.01)
    assert_allclose(model.explained_variance_, PCA(3).fit(X, None, 0.01).explained_variance_)


def test_through_a_pipeline():
    X, weights = cloud(), pd.Series(counts(500))
    pipeline = make_pipeline(PCA(3), LinearRegression())
    assert_as_repeated(pipeline.fit(X, X[:, 0], pca__sample_weight=weights)[0], X, weights)
    with sklearn.config_context(enable_metadata_routing=True):
        steps = (step.set_fit_request(sample_weight=True) for step in (PCA(3), LinearRegression()))
        pipeline = make_pipeline(*steps).fit(X, X[:, 0], sample_weight=weights)
    assert_as_repeated(pipeline[0], X, weights)


@pytest.mark.parametrize("kind", [PCA, IncrementalPCA])
@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, 1, -1, 1], r"-1\.0 at row 2"),
        ([1, np.nan, 1, 1], "nan at row 1"),
        ([np.inf, 1, 1, 1], "inf at row 0"),
        (np.ma.masked_equal([1, 2, 1, 1], 2), "nan at row 1"),
        ([1, 1, 1], r"shape \(3,\), but X has 4 rows"),
        (np.ones((4, 1)), r"shape \(4, 1\)"),
        (list("1234"), "real numbers"),
        ([0, 0, 0, 0], "adds up to zero"),
        ([0, 0.7, 0, 0], "no degree of freedom"),
        ([0, 1, 0, 0], "no degree of freedom"),
        ([1e-200] * 4, "the least is"),
        ([1e30] * 4, "the most is"),
    ],
)
def test_bad_weights(kind, weights, message):
    model = kind(1).fit(X := cloud(4, 2))
    before = host(model.components_)
    with pytest.raises(ValueError, match=message):
        model.fit(X, sample_weight=weights)
    assert_allclose(model.components_, before)


def test_a_nan_is_an_error_even_with_no_weight():
    X = cloud()
    X[7, 2] = np.nan
    with pytest.raises(ValueError, match="NaN at row 7, column 2"):
        PCA(2).fit(X, sample_weight=np.arange(500) != 7)


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_row_of_no_weight_may_overflow(solver):
    X, weights = cloud(100) / 100, np.arange(100) > 0
    X[0] = np.finfo(float).max
    assert_promise(PCA(3, svd_solver=solver, standardize=True).fit(X, None, weights), X[1:])
