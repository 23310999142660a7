"""The subspace iteration finds the leading eigenpairs, or gives up. It never misses one."""

import numpy as np
import pytest
from oracle import assert_promise, centred_matrix, cloud, host, planted

from arraypca import PCA, report
from arraypca._backend import factorisations
from arraypca._backend.space import Space
from arraypca._pca.solvers import choice, eigh, leading
from arraypca._pca.solvers.leading import Goal, Symmetric
from arraypca._pca.solvers.plans import Covariance, Gram, Randomized
from arraypca._pca.solvers.rungs import Floats
from arraypca._pca.solvers.spectrum import Request
from arraypca._promise import DOUBLE, SINGLE
from arraypca._reference import exact_variances

SIZE = 300
AXES = np.linalg.qr(cloud(SIZE, SIZE))[0]
RANKS = np.arange(1.0, SIZE + 1)
GOAL = Goal(count=20, width=40, tolerance=2.5e-5, patience=200, round_cost=2)
SPECTRA = {
    "1 / j": 1 / RANKS,
    "slow": RANKS**-0.3,
    "steep": RANKS**-4,
    "one giant": np.where(RANKS == 1, 1e6, 1 / RANKS),
    "repeated across the last": np.where((RANKS > 10) & (RANKS < 30), 0.1, 1 / RANKS),
    "repeated first": np.where(RANKS < 16, 1, 1 / RANKS),
    "a few far above a slow fall": np.where(RANKS < 8, 1e4, RANKS**-0.1),
    "rank 25": (RANKS <= 25) / RANKS,
    "large": 1e100 / RANKS,
    "small": 1e-100 / RANKS,
}
with_float64 = pytest.mark.backends("numpy", "strict", "torch", "cupy", "torch-cuda")


def search(backend, values, goal=GOAL, start=None, seed=0):
    matrix = backend(AXES * values @ AXES.T)
    with Space.of(matrix).device.active(), np.errstate(all="ignore"):
        if start is None:
            return leading.from_random_start(Symmetric.of(matrix, values.sum()), goal, seed)
        return leading.from_earlier_answer(matrix, values.sum(), backend(start), goal)


def assert_leading(found, values, goal=GOAL):
    exact, vectors = np.sort(values)[::-1][: goal.count], host(found.vectors)[: goal.count]
    assert (np.abs(found.values[: goal.count] - exact) <= found.errors + 4e-15 * exact[0]).all()
    np.testing.assert_allclose(vectors @ vectors.T, np.eye(goal.count), atol=1e-10)
    residuals = vectors @ AXES * values @ AXES.T - exact[:, None] * vectors
    assert np.abs(residuals).max() <= max(goal.tolerance * exact[-1], 1e-14 * exact[0])


@with_float64
@pytest.mark.parametrize("values", SPECTRA.values(), ids=list(SPECTRA))
@pytest.mark.parametrize("tolerance", [2.5e-5, 2.5e-9])
def test_from_a_random_start(backend, values, tolerance):
    goal = Goal(20, 40, tolerance, 200, 2)
    assert_leading(search(backend, values, goal), values, goal)


@pytest.mark.parametrize("bump", [1e-5, 3e-4, 1e-2, 1])
@pytest.mark.parametrize("above", [0, 19])
def test_a_value_just_above_a_flat_bulk_cannot_hide(bump, above):
    values = np.ones(SIZE)
    values[:above], values[-1] = 10, 1 + bump
    for seed in range(10):
        if found := search(np.asarray, values, seed=seed):
            exact = np.sort(values)[::-1][:20]
            assert (np.abs(found.values[:20] - exact) <= found.errors + 1e-13).all()


def test_uncorrelated_columns_far_below_the_others_are_all_searched():
    goal = Goal(70, 128, 2.5e-5, 100, 5)
    for seed in range(40):
        rng = np.random.default_rng(seed)
        values = np.where(RANKS < 70, 10 ** rng.uniform(7, 9), RANKS ** -rng.uniform(1, 2))
        matrix = Symmetric.of(np.diag(values[::-1]), values.sum())
        if found := leading.from_random_start(matrix, goal, seed):
            assert abs(found.values[69] - values[69]) <= found.errors[69] + 4e-15 * values[0]


def test_a_flat_spectrum_is_given_up_at_the_first_look():
    calls = []

    def apply(rows):
        calls.append(rows)
        return rows * (2 - RANKS / SIZE / 10)

    matrix = Symmetric(apply, SIZE, 2 * SIZE, Space.of(AXES), 2.0**-52)
    assert leading.from_random_start(matrix, Goal(20, 40, 2.5e-5, 50, 2), 0) is None
    assert len(calls) == 3


def test_values_far_above_the_others_do_not_shorten_the_filters(monkeypatch):
    rounds, orthonormal = [], factorisations.roughly_orthonormal_rows
    monkeypatch.setattr(
        factorisations,
        "roughly_orthonormal_rows",
        lambda *arguments: rounds.append(1) or orthonormal(*arguments),
    )
    assert search(np.asarray, SPECTRA["a few far above a slow fall"])
    assert len(rounds) <= 5


@with_float64
@pytest.mark.parametrize("rows", [20, 40, 60])
def test_from_an_earlier_answer(backend, rows):
    start = AXES.T[:rows] + 1e-3 * np.random.default_rng(0).standard_normal((rows, SIZE))
    assert_leading(search(backend, 1 / RANKS, start=start), 1 / RANKS)


@with_float64
@pytest.mark.parametrize("hidden", [5, 1.001 / 20])
def test_a_direction_that_an_earlier_answer_is_blind_to(backend, hidden):
    values = np.append(1 / RANKS[:-1], hidden)
    assert search(backend, values, start=AXES.T[:40]) is None


def plans_for(Z, goal):
    work = Z.space.float64
    return {
        "covariance": Covariance(Floats(work), goal),
        "gram": Gram(Floats(work), goal),
        "rows": Randomized(work, goal=goal),
        "float32 rows": Randomized(Z.space, goal=goal),
    }


@pytest.fixture(params=["covariance", "gram", "rows", "float32 rows"])
def by_products(request, start_with):
    """Make each fit start with a plan that iterates, on any device."""

    def iterating(Z, asked):
        goal = Goal(asked.rank, asked.rank + 30, asked.promise.tolerance / 4, 300, 2)
        return plans_for(Z, goal)[request.param]

    start_with(iterating)


@pytest.mark.usefixtures("by_products")
@pytest.mark.backends("numpy", "strict", "cupy", "torch-cuda")
@pytest.mark.parametrize("shape", [(500, 200), (200, 500)])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    "variances",
    [1 / RANKS[:150], np.ones(150), np.ones(7), np.logspace(0, -60, 150), [1] * 12 + [1e-9] * 100],
    ids=["1 / j", "flat", "low rank", "steep", "faint noise"],
)
def test_a_whole_fit_keeps_the_promise(backend, shape, dtype, variances):
    X = backend((planted(*shape, variances) + 0.01).astype(dtype))
    assert_promise(PCA(12, whiten=True).fit(X), X)


@pytest.mark.usefixtures("by_products")
def test_wide_rows_are_whitened_where_a_column_has_more_rounding_than_a_kept_variance():
    X = planted(100, 300, 1 / RANKS[:90])
    X[:, 0] = 1e7 + np.random.default_rng(0).standard_normal(100)
    X = X.astype("f4")
    model = PCA(5, whiten=True).fit(X)
    np.testing.assert_allclose(model.explained_variance_, exact_variances(X)[:5], rtol=1e-4)


def test_a_gram_matrix_reuses_earlier_vectors_to_whiten_all_components():
    X = np.random.default_rng(0).standard_normal((40, 200), "f4")
    asked = Request(40, SINGLE, whiten=True)
    with centred_matrix(X) as Z:
        earlier = Gram(Floats(Z.space)).run(Z, asked)
        found = eigh.by_earlier_vectors(Z.gram(Floats(Z.space.float64)), asked, earlier.basis)
    np.testing.assert_allclose(found.variances[:39], exact_variances(X)[:39], rtol=1e-4)


@pytest.mark.usefixtures("eigh_on_the_gpu")
@pytest.mark.parametrize("promise", [SINGLE, DOUBLE])
@pytest.mark.parametrize("route", ["covariance", "gram", "rows"])
def test_the_iteration_is_what_answers(gpu, emulator, route, promise):
    X, goal = planted(600, 400, 1 / np.arange(1, 400)), Goal(10, 32, promise.tolerance / 4, 99, 2)
    with centred_matrix(gpu.asarray(X)) as Z, emulator.meter(traffic=False) as used:
        found = plans_for(Z, goal)[route].run(Z, Request(10, promise))
    assert [launch.shape for launch in used.log if launch.name == "xsyevd"] == [(32, 32)]
    assert found.is_final(Request(10, promise))
    np.testing.assert_allclose(found.variances, exact_variances(X)[:10], rtol=promise.tolerance)


@pytest.mark.parametrize("shape", [(3000, 400), (500, 400), (300, 1500)])
@pytest.mark.parametrize("decay", [0.5, 1, 2, "flat", "plateau"])
def test_the_limits_for_outliers_are_near_those_of_the_whole_spectrum(shape, decay):
    ranks = np.arange(1.0, shape[1] + 1)
    steps = {"flat": 1, "plateau": np.where(ranks <= 80, 1, 0.03)}
    spread = np.where(ranks <= 10, 5, steps[decay]) if decay in steps else ranks ** (-decay / 2)
    X = cloud(shape[0] + 5, shape[1], spread)
    exact = PCA(10, svd_solver="full").fit(X[5:])
    goal = Goal(10, 40, 2.5e-9, 300, 2)
    for route in ("covariance" if shape[0] > shape[1] else "gram", "rows"):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(
                choice, "plans", lambda Z, _, every, route=route: [plans_for(Z, goal)[route]]
            )
            model = PCA(10).fit(X[5:])
        assert model.noise_variance_ == pytest.approx(exact.noise_variance_, rel=1e-7)
        for rows in (X[:5], X[5:]):
            limits = [report.outliers(each, rows).attrs["q_limit"] for each in (model, exact)]
            assert limits[0] == pytest.approx(limits[1], rel=0.03)
