"""Inputs on which a widely used PCA is wrong with its defaults, and others of the same kinds."""

import numpy as np
import pytest
from oracle import SOLVERS, assert_promise, cloud, exact, host, planted

from arraypca import PCA, AccuracyWarning
from arraypca._backend.space import Space

every_solver = pytest.mark.parametrize("solver", SOLVERS)


@every_solver
@pytest.mark.parametrize(("offset", "dtype"), [(1e3, "f4"), (1e6, "f4"), (1e9, "f8"), (1e14, "f8")])
def test_large_offsets(backend, solver, offset, dtype):
    X = backend((cloud() + offset * np.linspace(-1, 2, 10)).astype(dtype))
    assert_promise(PCA(3, svd_solver=solver).fit(X), X)


@pytest.mark.usefixtures("two_threads")
def test_many_rows():
    X = np.random.default_rng(0).random((20_000_000, 4), dtype=np.float32)
    X *= np.float32([4, 3, 2, 1])
    X += np.float32(100)
    model = PCA(3).fit(X)
    np.testing.assert_allclose(model.mean_, X.mean(axis=0, dtype=np.float64), rtol=1e-7)
    true = np.linalg.eigvalsh(np.cov(X.T, dtype=np.float64))[:0:-1]
    np.testing.assert_allclose(model.explained_variance_, true, rtol=1e-4)


def test_ill_conditioned(backend):
    X = backend(cloud(spread=np.logspace(0, -3.9, 10)).astype(np.float32))
    assert_promise(PCA().fit(X), X)


@pytest.mark.parametrize("solver", ["auto", "full", "randomized", "arpack"])
@pytest.mark.parametrize(("decades", "dtype"), [(9.9, "f4"), (11.9, "f8")])
@pytest.mark.parametrize("shape", [(400, 150), (150, 400)])
def test_variances_down_to_the_floor(solver, decades, dtype, shape):
    X = planted(*shape, np.logspace(0, -decades * 1.5, 60)).astype(dtype)
    assert_promise(PCA(40, svd_solver=solver).fit(X), X)


@every_solver
def test_slow_decay(solver):
    X = cloud(1000, 600, np.arange(1, 601) ** -0.25)
    model = PCA(50, svd_solver=solver)
    scores = model.fit_transform(X)
    assert_promise(model, X)
    np.testing.assert_array_equal(scores, model.transform(X))


@every_solver
@pytest.mark.parametrize(("size", "dtype"), [(1e18, "f4"), (1e-17, "f4"), (1e150, "f8")])
def test_sums_of_squares_out_of_range(backend, solver, size, dtype):
    if dtype == "f8" and not backend.has_double:
        size = 1e15
    X = backend((cloud() * size).astype(dtype))
    assert_promise(PCA(3, svd_solver=solver).fit(X), X)


@every_solver
@pytest.mark.parametrize(
    ("power", "dtype"), [(122, "f4"), (-110, "f4"), (1018, "f8"), (-990, "f8")]
)
def test_variances_out_of_range_leave_the_rest_right(solver, power, dtype):
    X = (cloud() + 2).astype(dtype)
    options = {"n_components": 10, "whiten": True, "svd_solver": solver}
    plain, scaled = PCA(**options).fit(X), PCA(**options).fit(huge := np.ldexp(X, power))
    np.testing.assert_allclose(scaled.components_, plain.components_, atol=1e-4)
    np.testing.assert_allclose(
        scaled.explained_variance_ratio_, plain.explained_variance_ratio_, rtol=1e-4
    )
    scores = scaled.transform(huge)
    np.testing.assert_allclose(scores, plain.transform(X), atol=1e-4)
    np.testing.assert_allclose(np.ldexp(scaled.inverse_transform(scores), -power), X, atol=1e-4)
    assert scaled.score(huge) == pytest.approx(plain.score(X) - 10 * power * np.log(2), rel=1e-5)


@every_solver
@pytest.mark.parametrize("options", [{}, {"whiten": True}, {"standardize": True}])
def test_all_constant(backend, solver, options):
    X = backend(np.full((200, 10), 0.1, np.float32))
    model = PCA(3, svd_solver=solver, **options).fit(X)
    for zeros in (model.explained_variance_, model.explained_variance_ratio_, model.transform(X)):
        assert not host(zeros).any()
    components = host(model.components_)
    np.testing.assert_allclose(components @ components.T, np.eye(3), atol=1e-6)
    assert np.isfinite(model.score(X))


@every_solver
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("offset", [0, 3, 30])
def test_whitening_a_deficient_rank(solver, dtype, offset):
    X = (cloud(spread=[3, 2, 2, 1, 1]) + offset).astype(dtype)
    spread = PCA(whiten=True, svd_solver=solver).fit_transform(X).std(axis=0, ddof=1)
    np.testing.assert_allclose(spread, [1] * 5 + [0] * 5, rtol=1e-4, atol=0)


@pytest.mark.parametrize(
    ("smallest", "dtype"), [(1e-6, "f4"), (1e-12, "f4"), (1e-9, "f8"), (1e-20, "f8")]
)
def test_whitening_keeps_a_column_in_tiny_units(smallest, dtype):
    X = ((cloud(p=4) + 1) * [smallest, 1, smallest**0.5, 1]).astype(dtype)
    np.testing.assert_allclose(np.cov(PCA(whiten=True).fit_transform(X).T), np.eye(4), atol=1e-4)


def test_whitening_leaves_the_likelihood_alone():
    X = cloud() * 5
    plain, whitened = PCA(4).fit(X), PCA(4, whiten=True).fit(X)
    assert whitened.score(X) == pytest.approx(plain.score(X))
    np.testing.assert_allclose(whitened.get_covariance(), plain.get_covariance())


@every_solver
def test_wide_noise_keeps_the_total_variance(solver):
    X = np.random.default_rng(0).standard_normal((50, 400))
    trace = np.trace(PCA(5, svd_solver=solver).fit(X).get_covariance())
    assert trace == pytest.approx(X.var(axis=0, ddof=1).sum())


@every_solver
def test_mle_with_exact_ties(solver):
    axes = np.diag([4.0, 4, 1, 1, 1, 1])
    X = np.tile(np.vstack([axes, -axes]), (10, 1))
    assert PCA("mle", svd_solver=solver).fit(X).n_components_ == 2


@every_solver
def test_fraction_near_one(solver):
    for seed in range(20):
        X = cloud(100, seed=seed).astype(np.float32)
        assert PCA(0.99999999, svd_solver=solver).fit(X).n_components_ == 10


@pytest.mark.parametrize("order", ["sorted", "outlier first", "alternating"])
def test_rows_that_mislead_a_sample(backend, order):
    X = cloud(4096)
    if order == "sorted":
        X = X[np.argsort(X[:, 0])]
    else:
        X[:: 16 if order == "alternating" else len(X)] += 300
    X = backend(X.astype(np.float32))
    assert_promise(PCA(3).fit(X), X)


@pytest.mark.parametrize("kind", ["binary", "sparse", "lognormal", "repeated"])
def test_values_whose_rounding_errors_lean_one_way(backend, kind):
    rng = np.random.default_rng(0)
    X = cloud(30_000, 80, np.geomspace(3, 0.1, 80))
    X = {
        "binary": lambda: (X > 0) * 0.1,
        "sparse": lambda: X * (rng.random(X.shape) < 0.02),
        "lognormal": lambda: np.exp(X),
        "repeated": lambda: np.repeat(X[:100], 300, axis=0),
    }[kind]()
    X = backend(X.astype(np.float32))
    assert_promise(PCA(70).fit(X), X)


@pytest.mark.parametrize("seed", range(8))
def test_a_small_difference_of_large_columns_is_not_overlooked(seed):
    rng = np.random.default_rng(seed)
    large, small = rng.standard_normal(200_000) * 1e4, rng.standard_normal((200_000, 30)) / 4
    X = np.column_stack([large, large + rng.standard_normal(len(large)), small]).astype(np.float32)
    assert_promise(PCA(2).fit(X), X)


@pytest.mark.parametrize("shape", [(600, 300), (300, 600)])
def test_a_variance_repeated_more_often_than_a_block_is_wide(shape):
    variances = np.concatenate([np.full(45, 4.0), np.linspace(3.5, 0.1, 250)])
    model = PCA(48, svd_solver="randomized").fit(planted(*shape, variances))
    np.testing.assert_allclose(model.explained_variance_, variances[:48], rtol=1e-8)


@pytest.mark.parametrize("solver", ["covariance_eigh", "gram_eigh"])
def test_a_named_solver_that_falls_short_names_one_that_does_not(solver):
    X = cloud(100, spread=np.logspace(0, -5.5, 10))
    with pytest.warns(AccuracyWarning, match="svd_solver='full'") as caught:
        assert PCA(svd_solver=solver).fit(X).svd_solver_ == solver
    assert caught[0].filename == __file__
    np.testing.assert_allclose(PCA(svd_solver="full").fit(X).explained_variance_, exact(X)[0], 1e-8)


def test_only_a_device_without_float64_warns_below_its_floor(backend):
    X = backend(cloud(spread=np.logspace(0, -4.5, 10)).astype(np.float32))
    if backend.has_double or Space.of(X).device.shares_host_memory:
        assert_promise(PCA().fit(X), X)
    else:
        with pytest.warns(AccuracyWarning, match="without float64"):
            assert_promise(PCA().fit(X), X)


@pytest.mark.parametrize("solver", ["full", "covariance_eigh"])
def test_the_components_of_constant_columns_are_their_axes(solver):
    X = np.random.default_rng(0).standard_normal((1000, 10))
    X[:, [0, 4]] = 3
    found = PCA(svd_solver=solver).fit(X).components_
    np.testing.assert_allclose(found[8:], np.eye(10)[[0, 4]], atol=1e-12)
    np.testing.assert_allclose(found @ found.T, np.eye(10), atol=1e-12)
