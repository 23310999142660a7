"""Tensor cores are a rung of the ladder, whose rounding each fit measures and bounds."""

import ml_dtypes
import numpy as np
import pytest
from hard_rows import hard_rows
from oracle import assert_promise, centred_matrix, host, prepared
from oracle import planted as with_variances

from arraypca import PCA
from arraypca._backend import devices
from arraypca._backend.space import Space
from arraypca._engine.datasets import dataset
from arraypca._engine.executors.executor import Executor
from arraypca._engine.kernels import summing
from arraypca._engine.statistics.standardizer import Standardizer
from arraypca._pca.solvers import choice
from arraypca._pca.solvers.leading import Goal
from arraypca._pca.solvers.plans import Confirmation, Covariance, Gram
from arraypca._pca.solvers.rungs import Floats, Pass, TensorCores
from arraypca._pca.solvers.spectrum import Request
from arraypca._promise import SINGLE, Promise
from arraypca._reference import exact_variances, planted

pytestmark = pytest.mark.usefixtures("eigh_on_the_gpu")
X = planted(60_000, 64) + np.float32(1000)


def rungs_of(Z):
    return TensorCores(Z.space), Floats(Z.space.float64)


def fit(rows, k, kind=Covariance, goal=None, **options):
    """Climb from tensor cores to float64. Give the kind of the last rung, and its answer.

    For a confirmation, which has no rung, that is the kind of the plan.
    """
    with centred_matrix(rows, **options) as Z:
        plans = [kind(rung, goal) for rung in rungs_of(Z)]
        plan, spectrum = choice.climb(plans, Z, Request(k, SINGLE))
    return type(getattr(plan, "rung", plan)), spectrum


@pytest.fixture
def cores_first(start_with):
    """Make `auto` start on tensor cores, however little they save."""
    start_with(lambda Z, request: Covariance(TensorCores(Z.space)))


def rows_multiplied(used):
    """The types in which a product with all of the rows was taken."""
    return {kind for kind, flops in used.flops.items() if flops >= len(X) * 64**2}


@pytest.mark.usefixtures("cores_first")
@pytest.mark.parametrize("options", [{}, {"standardize": True}])
@pytest.mark.parametrize("order", ["C", "F"])
def test_one_pass_serves_a_tall_fit(gpu, emulator, options, order):
    rows = gpu.asarray(X * np.geomspace(1, 1e-9 if options else 1, 64, dtype="f4"), order=order)
    with emulator.meter() as used:
        model = PCA(8, **options).fit(rows)
    assert rows_multiplied(used) == {"float16"}
    assert used.launches <= 30
    assert used.read + used.written < 2.5 * X.nbytes
    assert_promise(model, rows)


@pytest.mark.usefixtures("cores_first")
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_16_bit_rows_need_no_float32_copy(gpu, emulator, dtype):
    rows = gpu.asarray((X - 1000).astype(dtype))
    with emulator.meter() as used:
        model = PCA(8).fit(rows)
    assert rows_multiplied(used) == {"float16"}
    assert used.written < 1.5 * rows.nbytes
    assert_promise(model, rows)


@pytest.mark.usefixtures("cores_first")
@pytest.mark.parametrize("bias", [-1e-7, -1e-6, 1e-5])
def test_a_fit_moves_up_the_ladder_if_the_cores_are_worse(gpu, emulator, bias):
    with emulator.configure(tensor_bias=bias), emulator.meter(traffic=False) as used:
        model = PCA(8).fit(rows := gpu.asarray(X))
    assert rows_multiplied(used) > {"float16"}
    assert used.calls["xsyevd"] == 1
    assert_promise(model, rows)


@pytest.mark.backends("cupy", "torch", "torch-cuda", "jax-gpu")
@pytest.mark.parametrize("kind", hard_rows(None, 10, 10))
@pytest.mark.parametrize("plan", [Covariance, Gram])
def test_the_bound_covers_the_error(backend, kind, plan):
    rows = hard_rows(kind) if plan is Covariance else hard_rows(kind).T
    with centred_matrix(backend(rows)) as Z:
        found = plan(TensorCores(Z.space)).run(Z, Request(12, SINGLE))
    exact = exact_variances(rows)
    assert (np.abs(found.variances - exact[:12]) <= found.errors).all()
    assert abs(found.discarded - exact[12:].sum()) <= found.discarded_error


@pytest.mark.parametrize("kind", ["one outlying row", "twenty outlying rows", "whitened"])
def test_jitter_that_the_diagonal_does_not_show(gpu, kind):
    for seed in range(6):
        with centred_matrix(gpu.asarray(rows := hard_rows(kind, 20_000, 256, seed))) as Z:
            found = Covariance(TensorCores(Z.space)).run(Z, Request(1, SINGLE))
        assert abs(found.variances[0] - exact_variances(rows)[0]) <= 0.8 * found.errors[0]


@pytest.mark.parametrize("kind", ["plain", "repeated", "binary", "counts", "constant and rare"])
def test_ordinary_rows_keep_the_cores_answer(gpu, kind):
    assert fit(gpu.asarray(hard_rows(kind, 100_000)), 8)[0] is TensorCores


@pytest.mark.usefixtures("cores_first")
@pytest.mark.parametrize("kind", hard_rows(None, 10, 10))
@pytest.mark.parametrize("k", [8, None])
def test_a_whole_fit_keeps_the_promise(gpu, kind, k):
    assert_promise(PCA(k).fit(gpu.asarray(rows := hard_rows(kind))), rows)


def test_nearly_equal_columns_are_judged_before_the_eigenproblem(gpu, emulator):
    rows = hard_rows("columns equal to 0.1")
    with emulator.meter(traffic=False) as used:
        rung, found = fit(gpu.asarray(rows), 8)
    assert (rung, used.calls["xsyevd"]) == (Floats, 1)
    np.testing.assert_allclose(found.variances, exact_variances(rows)[:8], rtol=1e-9)


@pytest.mark.parametrize("k", [90, 0.99])
def test_eigenvectors_that_the_bound_doubts_are_checked_and_kept(gpu, emulator, k):
    rows = hard_rows("plain", 10_000)
    with emulator.meter(traffic=False) as used:
        rung, found = fit(gpu.asarray(rows), k)
    assert (rung, used.calls["xsyevd"]) == (Floats, 1)
    exact = exact_variances(rows)[: len(found.variances)]
    assert (np.abs(found.variances - exact) <= found.errors).all()
    scores = prepared(rows) @ host(found.components).T
    np.testing.assert_allclose(np.corrcoef(scores.T), np.eye(len(exact)), atol=1e-4)


@pytest.mark.parametrize("kind", [Covariance, Gram])
@pytest.mark.parametrize("goal", [None, Goal(20, 64, 2.5e-5, 100, 1)])
def test_an_answer_that_the_bound_narrowly_doubts_is_confirmed(gpu, emulator, kind, goal):
    rows = hard_rows("heavy rows", 6000, 400)
    rows = rows if kind is Covariance else rows.T
    with emulator.meter(traffic=False) as used:
        rung, found = fit(gpu.asarray(rows), 20, kind, goal)
    assert rung is Confirmation
    assert used.flops["float64"] < used.flops["float16"] * 0.6
    assert (np.abs(found.variances - exact_variances(rows)[:20]) <= found.errors).all()


@pytest.mark.parametrize("kind", hard_rows(None, 10, 10))
def test_a_confirmations_errors_cover_its_own(gpu, kind):
    rows, request = hard_rows(kind, 5000, 200), Request(12, Promise(1e-9, 1e-10))
    with centred_matrix(gpu.asarray(rows)) as Z:
        coarse = (plan := Covariance(TensorCores(Z.space))).run(Z, request)
        found = (plan.successors([], coarse) or [plan])[0].run(Z, request, coarse)
    exact = exact_variances(rows)
    assert (np.abs(found.variances - exact[:12]) <= found.errors + 2e-15 * exact[0]).all()


def test_an_iteration_whose_answer_is_far_off_goes_on_from_it(gpu, emulator):
    rows, goal = hard_rows("plain", 6000, 400), Goal(40, 64, 2.5e-5, 100, 1)
    rows[:, :200] += 30 * np.random.default_rng(0).standard_normal((6000, 1), "f4")
    with emulator.meter(traffic=False) as used:
        rung, found = fit(gpu.asarray(rows), 40, goal=goal)
    assert rung is Floats
    assert (400, 400) in [step.shape for step in used.log if step.name == "dpotrf"]  # the proof
    assert {step.shape for step in used.log if step.name == "xsyevd"} == {(64, 64)}
    np.testing.assert_allclose(found.variances, exact_variances(rows)[:40], rtol=1e-8)


def test_an_iteration_stops_when_it_sees_only_rounding(gpu, emulator):
    rows = gpu.asarray(with_variances(6000, 400, np.ones(7)), "f4")
    with centred_matrix(rows) as Z, emulator.meter(traffic=False) as used:
        plans = [Covariance(rung, Goal(16, 48, 2.5e-5, 99, 1)) for rung in rungs_of(Z)]
        assert not plans[0].run(Z, Request(16, SINGLE), None, plans[1:]).keeps(SINGLE)
    assert not used.calls["xsyevd"]
    assert used.flops["float64"] < 7 * (2 * 48 * 400**2)  # the products of the start alone


@pytest.mark.parametrize("goal", [None, Goal(60, 96, 2.5e-5, 100, 1)])
def test_loadings_that_a_symmetry_ties_get_the_exact_signs(gpu, monkeypatch, goal):
    half = planted(25_000, 256)
    rows = np.concatenate([half, half[:, ::-1]])
    exact = PCA(60, svd_solver="full").fit(rows).components_
    monkeypatch.setattr(
        choice, "suitable_plans", lambda Z, *_: [Covariance(rung, goal) for rung in rungs_of(Z)]
    )
    np.testing.assert_allclose(host(PCA(60).fit(gpu.asarray(rows)).components_), exact, atol=1e-4)


def test_loadings_that_only_nearly_tie_cost_no_second_pass(gpu):
    assert fit(gpu.asarray(planted(200_000, 256)), 60)[0] is TensorCores  # its axes are cosines


def test_a_scale_that_a_sample_misjudged_is_mended(gpu):
    rows = planted(100_000, 64)
    rows[:, 3] *= np.where(np.arange(len(rows)) % (len(rows) // 256), 1, 1e-6)
    rung, found = fit(gpu.asarray(rows), 8)
    assert rung is TensorCores
    np.testing.assert_allclose(found.variances, exact_variances(rows)[:8], rtol=2e-5)


@pytest.mark.parametrize("kind", [Covariance, Gram])
@pytest.mark.parametrize("size", [1e-9, 1, 1e9])
def test_weights_of_any_size(gpu, kind, size):
    rows = X if kind is Covariance else X.T - 1000
    weights = np.random.default_rng(0).integers(0, 3, len(rows)) * size + (np.arange(len(rows)) < 9)
    Z = (rows - np.average(rows, axis=0, weights=weights)) * np.sqrt(weights)[:, None]
    exact = np.linalg.svd(Z, compute_uv=False)[:4] ** 2 / (weights.sum() - 1)
    rung, found = fit(gpu.asarray(rows), 4, kind, weights=weights)
    assert rung is TensorCores or size < 1
    np.testing.assert_allclose(found.variances, exact, rtol=1e-4)


@pytest.mark.backends("torch", "jax", "jax-x64", "torch-cuda", "jax-gpu", "cupy")
@pytest.mark.parametrize("weighted", [False, True])
def test_each_librarys_scatter_is_that_of_the_rounded_rows(backend, weighted):
    rows, weights = X[:2500], np.arange(2500.0) % 5 if weighted else None
    Z = (rows - 1000.0).astype("f8") * (1 if weights is None else np.sqrt(weights)[:, None])
    data = dataset(backend(rows)).weighted(weights)
    with data.device.active():
        origin = Standardizer(shift=np.full(64, 1000.0))
        found = TensorCores(data.space).multiply(Pass(Executor(), data, origin))
    products = host(found.matrix) * np.outer(found.correction, found.correction)
    np.testing.assert_allclose(found.squares, np.sum(Z**2, axis=0), rtol=1e-6)
    assert 1e-7 < np.abs(products - Z.T @ Z).max() / found.squares.max() < 1e-4


@pytest.mark.usefixtures("cores_first")
@pytest.mark.backends("torch", "jax", "torch-cuda", "jax-gpu")
def test_a_whole_fit_on_the_portable_form(backend):
    assert_promise(PCA(8).fit(rows := backend(X)), rows)


def test_torch_takes_the_call_that_is_made_on_a_gpu():
    torch = pytest.importorskip("torch")
    half = torch.empty((2048, 64), dtype=torch.float16, device="meta")
    device = devices.Torch(Space.of(torch.ones(1)).xp, half.device)
    found = device.multiply_runs(half, half, 2)
    assert (found.shape, found.dtype) == ((2, 64, 64), torch.float32)


@pytest.mark.usefixtures("cores_first")
@pytest.mark.parametrize("fusable", [True, False])
def test_rounding_that_cancels_on_the_diagonal_alone(gpu, monkeypatch, fusable):
    monkeypatch.setattr(summing, "is_fusable", lambda *_: fusable)
    levels = np.float32([-1.58, -0.51, 0.51, 1.58])
    kinds = levels[np.array([[0, 1, 2, 3]] * 32 + [[1, 0, 3, 2]] * 32).T]
    rows = gpu.asarray(kinds[np.random.default_rng(0).permutation(np.arange(32_768) % 4)])
    assert_promise(PCA(1, svd_solver="covariance_eigh").fit(rows), rows)
