"""The estimator's interface, on every backend and beside scikit-learn."""

import pickle

import numpy as np
import pytest
from backends import BACKENDS, missing
from oracle import SOLVERS, assert_promise, cloud, exact, host, planted
from scipy.stats import multivariate_normal
from sklearn import decomposition
from sklearn.base import clone
from sklearn.datasets import load_digits, load_wine
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from arraypca import PCA, IncrementalPCA
from arraypca._backend.space import Space

ARRAYS = [
    "components_",
    "explained_variance_",
    "explained_variance_ratio_",
    "singular_values_",
    "mean_",
]


@parametrize_with_checks(
    [PCA(svd_solver=solver) for solver in SOLVERS] + [PCA(whiten=True, standardize=True)]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("solver", [*SOLVERS, "arpack"])
@pytest.mark.parametrize("whiten", [False, True])
def test_agrees_with_scikit_learn_where_that_is_right(backend, solver, whiten):
    X = backend(cloud(60, 20) + 1)
    stored, close = host(X), {"rtol": 1e-7 if backend.has_double else 1e-3}
    close["atol"] = close["rtol"]
    theirs = decomposition.PCA(5, whiten=whiten, svd_solver="full").fit(stored)
    plain = decomposition.PCA(5, svd_solver="full").fit(stored)
    ours = PCA(5, whiten=whiten, svd_solver=solver).fit(X)
    scores = ours.transform(X)
    pairs = [(getattr(ours, name), getattr(theirs, name)) for name in ARRAYS] + [
        (ours.scale_, np.ones(20)),
        (scores, theirs.transform(stored)),
        (ours.inverse_transform(scores), theirs.inverse_transform(theirs.transform(stored))),
        (ours.score_samples(X), plain.score_samples(stored)),
        (ours.get_covariance(), plain.get_covariance()),
        (ours.get_precision(), plain.get_precision()),
    ]
    for found, expected in pairs:
        assert Space.of(found) == Space.of(X)
        np.testing.assert_allclose(host(found), expected, **close)
    assert ours.noise_variance_ == pytest.approx(theirs.noise_variance_, rel=1e-4)
    assert (ours.n_components_, ours.n_samples_, ours.n_features_in_) == (5, 60, 20)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("shape", [(700, 100), (100, 700)])
def test_every_solver_on_every_shape(backend, solver, shape):
    X = backend((cloud(*shape, np.geomspace(1, 1e-3, 100)) + 5).astype(np.float32))
    assert_promise(PCA(4, svd_solver=solver, standardize=True).fit(X), X)


@pytest.mark.parametrize("dtype", ["?", "u1", "i4", "f4"])
def test_result_types(backend, dtype):
    X = backend((np.abs(cloud()) * 3).astype(int).astype(dtype))
    model = PCA(3).fit(X)
    assert_promise(model, X)
    double = dtype != "f4" and backend.has_double
    assert Space.of(model.components_).double == Space.of(model.transform(X)).double == double


@pytest.mark.parametrize(
    "other", [name for name in BACKENDS if "x64" not in name and not missing(name)]
)
def test_a_model_transforms_arrays_of_any_other_backend(backend, other):
    X, there = (cloud() + 1e4).astype(np.float32), BACKENDS[other]()
    model, expected = PCA(3).fit(backend(X)), PCA(3).fit_transform(X)
    scores = model.transform(there(X))
    assert there.holds(scores)
    assert there.holds(model.inverse_transform(scores))
    np.testing.assert_allclose(host(scores), expected, atol=1e-4)


def test_a_float64_model_keeps_its_mean_on_a_float32_device(backend):
    X = (cloud() + 1e5).astype(np.float32)
    model = PCA(3).fit(X.astype(np.float64))
    np.testing.assert_allclose(host(model.transform(backend(X))), model.transform(X), atol=1e-4)


def test_pickles_hold_numpy_arrays(backend):
    X = backend(cloud() + 1e3)
    model = PCA(3, whiten=True).fit(X)
    loaded = pickle.loads(pickle.dumps(model))
    assert backend.holds(model.components_)
    assert all(type(getattr(loaded, name)) is np.ndarray for name in ARRAYS)
    np.testing.assert_array_equal(host(loaded.transform(X)), host(model.transform(X)))


@pytest.mark.parametrize("solver", SOLVERS)
def test_the_same_input_gives_the_same_bits(backend, solver):
    X = backend(cloud(700, 100).astype(np.float32))
    first, second = (PCA(3, svd_solver=solver).fit(X) for _ in range(2))
    np.testing.assert_array_equal(host(first.components_), host(second.components_))


def test_device_cpu_computes_on_the_host_and_returns_to_the_caller(backend):
    X = backend(cloud())
    model = PCA(3, device="cpu").fit(X)
    assert_promise(model, X)
    assert backend.holds(model.components_)
    assert backend.holds(model.transform(X))


@pytest.mark.parametrize("options", [{"svd_solver": name} for name in SOLVERS])
@pytest.mark.parametrize("fraction", [0.1, 0.6, 0.97])
def test_fraction(options, fraction):
    X = cloud(300, 120, np.arange(1, 121) ** -0.5).astype(np.float32)
    variances = exact(X)[0]
    model = PCA(fraction, **options).fit(X)
    assert model.n_components_ == 1 + np.sum(np.cumsum(variances) / variances.sum() <= fraction)
    assert_promise(model, X)


@pytest.mark.parametrize("seed", range(10))
def test_mle_agrees_with_scikit_learn(seed):
    X = cloud(300, 15, [5] * (1 + seed // 2) + [2] + [1] * (13 - seed // 2), seed)
    assert PCA("mle").fit(X).n_components_ == decomposition.PCA("mle").fit(X).n_components_


def test_mle_finds_an_exact_rank():
    assert PCA("mle").fit(cloud(spread=[3, 2, 1]).astype(np.float32)).n_components_ == 3


def test_no_components_leaves_an_isotropic_model():
    X = cloud()
    model = PCA(0).fit(X)
    assert model.transform(X).shape == (500, 0)
    np.testing.assert_allclose(model.get_covariance(), np.eye(10) * X.var(axis=0, ddof=1).mean())
    np.testing.assert_allclose(model.inverse_transform(model.transform(X[:1]))[0], X.mean(axis=0))


@pytest.mark.parametrize("estimator", [PCA, IncrementalPCA])
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_no_components_give_no_scores_for_rows_near_the_origin(estimator, dtype):
    X = np.random.default_rng(0).standard_normal((300, 8)).astype(dtype)
    assert estimator(0).fit(X).transform(X).shape == (300, 0)


def test_no_rows_give_no_scores(backend):
    model = PCA(3).fit(backend(cloud()))
    assert model.transform(backend(np.zeros((0, 10)))).shape == (0, 3)


def test_standardize_matches_a_scaler_and_stays_in_the_inputs_units():
    X = load_wine().data
    model, scaler = PCA(standardize=True).fit(X), StandardScaler().fit(X)
    np.testing.assert_allclose(model.scale_, scaler.scale_)
    scores = model.transform(X)
    np.testing.assert_allclose(scores, PCA().fit_transform(scaler.transform(X)), atol=1e-9)
    np.testing.assert_allclose(model.inverse_transform(scores), X)
    np.testing.assert_allclose(model.get_covariance(), np.cov(X.T))
    few = PCA(3, standardize=True, whiten=True).fit(X)
    np.testing.assert_allclose(few.get_precision() @ few.get_covariance(), np.eye(13), atol=1e-8)
    gaussian = multivariate_normal(few.mean_, few.get_covariance())
    np.testing.assert_allclose(few.score_samples(X), gaussian.logpdf(X))


def test_a_column_that_only_wobbles_in_its_last_bit_is_constant():
    X = cloud(p=3).astype(np.float32)
    X[:, 1] = np.where(X[:, 1] > 0, np.float32(0.1), np.nextafter(np.float32(0.1), np.float32(1)))
    model = PCA(standardize=True, whiten=True).fit(X)
    assert model.scale_[1] == 1
    assert not model.transform(X)[:, 2].any()


def test_without_centring():
    X = cloud() + 2
    model = PCA(center=False, standardize=True).fit(X)
    assert not model.mean_.any()
    np.testing.assert_allclose(model.scale_, np.sqrt(np.mean(X**2, axis=0)))
    assert_promise(model, X)


def test_signs_agree_across_solvers_and_row_orders_when_loadings_tie():
    X = (cloud(p=2) * [1, -40]).astype(np.float32)
    for solver in SOLVERS:
        for rows in (X, X[::-1]):
            assert (PCA(standardize=True, svd_solver=solver).fit(rows).components_[:, 0] > 0).all()


def test_a_singular_model_has_a_finite_likelihood():
    X = cloud(8, 30)
    model = PCA().fit(X)
    assert np.isfinite(model.get_precision()).all()
    assert model.score(X) > model.score(X + 1) > -np.inf


def test_the_classical_range_finder_is_the_textbook_one():
    X = cloud(300, 100, np.arange(1, 101) ** -0.5)
    Z, sketch = X - X.mean(axis=0), np.random.default_rng(3).standard_normal((12, 100)).T
    for power in range(3):
        Q = np.linalg.qr(Z @ np.linalg.matrix_power(Z.T @ Z, power) @ sketch)[0]
        options = {"iterated_power": power, "n_oversamples": 4, "random_state": 3}
        model = PCA(8, svd_solver="randomized", **options).fit(X)
        np.testing.assert_allclose(model.singular_values_, np.linalg.svd(Q.T @ Z)[1][:8], rtol=1e-9)


def test_the_classical_range_finder_on_a_low_rank(backend):
    variances = np.logspace(0, -2, 40)
    X = backend(planted(200, 90, variances).astype(np.float32))
    model = PCA(0.99, svd_solver="randomized", iterated_power=2).fit(X)
    count = 1 + np.sum(np.cumsum(variances) <= 0.99 * variances.sum())
    np.testing.assert_allclose(host(model.explained_variance_), variances[:count], rtol=1e-3)


def test_tol_replaces_the_promise():
    X = cloud(100, spread=np.logspace(0, -4.5, 10))
    assert PCA().fit(X).svd_solver_ == "full"
    loose = PCA(tol=1e-3).fit(X)
    assert loose.svd_solver_ == "covariance_eigh"
    np.testing.assert_allclose(loose.explained_variance_, exact(X)[0], rtol=1e-3)


def test_auto_leaves_krylov_when_the_spectrum_is_flat():
    X = np.random.default_rng(0).standard_normal((2000, 2000), dtype=np.float32)
    assert_promise(PCA(3).fit(X), X)
    assert PCA(3).fit(X * np.arange(1, 2001, dtype=np.float32) ** -1).svd_solver_ == "randomized"


@pytest.mark.parametrize("state", [np.random.RandomState(0), np.random.default_rng(0), 7])
def test_random_states(state):
    X = cloud(200, 80)
    assert_promise(PCA(3, svd_solver="randomized", random_state=state).fit(X), X)


def test_edited_attributes_are_honoured():
    X = cloud().astype(np.float32)
    model = PCA(3, whiten=True).fit(X)
    scores = model.transform(X)
    model.components_[0] *= -1
    model.components_ = model.components_[:2]
    model.mean_ += 1
    np.testing.assert_allclose(model.transform(X + 1), scores[:, :2] * [-1, 1], atol=1e-5)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_data_frames(library):
    frames = pytest.importorskip(library)
    X = cloud(p=3)
    table = frames.DataFrame({"a": X[:, 0], "b": X[:, 1] > 0, "c": X[:, 2].astype(int)})
    model = PCA(2).set_output(transform=library).fit(table)
    assert list(model.feature_names_in_) == ["a", "b", "c"]
    scores = model.transform(table)
    assert list(scores.columns) == list(model.get_feature_names_out()) == ["pca0", "pca1"]
    np.testing.assert_allclose(
        scores.to_numpy(), PCA(2).fit_transform(table.to_numpy().astype(float))
    )
    with pytest.raises(ValueError, match="same order"):
        model.transform(table[["b", "a", "c"]])
    assert not hasattr(model.fit(X), "feature_names_in_")


def test_grid_search_over_a_pipeline():
    pipeline = clone(make_pipeline(PCA(standardize=True), RidgeClassifier()))
    search = GridSearchCV(pipeline, {"pca__n_components": [2, 0.9]}, cv=3)
    assert search.fit(*load_digits(return_X_y=True)).best_params_ == {"pca__n_components": 0.9}
