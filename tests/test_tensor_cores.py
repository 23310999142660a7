"""Tensor cores are a rung of `auto`'s ladder, whose rounding each fit checks for itself."""

import ml_dtypes
import numpy as np
import pytest
from oracle import assert_promise, host

from arraypca import PCA
from arraypca._backend import devices
from arraypca._backend.precision import TENSOR_CORES
from arraypca._backend.space import Space, space_on
from arraypca._data import dataset
from arraypca._execute.executor import Executor
from arraypca._kernels import reductions, summing
from arraypca._reference import planted
from arraypca._solvers import choice
from arraypca._stats.standardizer import Standardizer

X = planted(60_000, 64) + np.float32(1000)


@pytest.fixture(autouse=True)
def however_little_they_save(monkeypatch):
    monkeypatch.setattr(choice, "_TRIFLING_SHARE", -np.inf)


def rows_multiplied(used):
    """The types in which a product with all of the rows was taken."""
    return {kind for kind, flops in used.flops.items() if flops >= len(X) * 64**2}


@pytest.mark.parametrize("options", [{}, {"standardize": True}])
@pytest.mark.parametrize("order", ["C", "F"])
def test_one_pass_serves_a_tall_fit(gpu, emulator, options, order):
    rows = gpu.asarray(X * np.geomspace(1, 1e-9 if options else 1, 64, dtype="f4"), order=order)
    with emulator.meter() as used:
        model = PCA(8, **options).fit(rows)
    assert rows_multiplied(used) == {"float16"}
    assert used.syncs <= 6
    assert used.read + used.written < 2.5 * X.nbytes
    assert_promise(model, rows)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_16_bit_rows_need_no_float32_copy(gpu, emulator, dtype):
    rows = gpu.asarray((X - 1000).astype(dtype))
    with emulator.meter() as used:
        model = PCA(8).fit(rows)
    assert rows_multiplied(used) == {"float16"}
    assert used.written < 1.5 * rows.nbytes
    assert_promise(model, rows)


@pytest.mark.parametrize("bias", [-1e-7, -1e-6, 1e-5])
def test_a_fit_moves_up_the_ladder_if_the_cores_are_worse(gpu, emulator, bias):
    with emulator.configure(tensor_bias=bias), emulator.meter(traffic=False) as used:
        model = PCA(8).fit(rows := gpu.asarray(X))
    assert rows_multiplied(used) > {"float16"}
    assert_promise(model, rows)


@pytest.mark.parametrize("kind", ["repeated", "binary", "outlier", "rare", "constant", "all"])
def test_rows_that_float16_rounds_badly(gpu, kind):
    rows = X - np.float32(1000)
    if kind == "repeated":
        rows = np.tile(rows[:100], (600, 1))
    if kind == "binary":
        rows = (rows > 0) * np.float32(0.3)
    rows[777, 5] += 1e7 * (kind == "outlier")
    rows[:, 9] *= {"rare": np.arange(len(rows)) == 5, "constant": 0}.get(kind, 1)
    assert_promise(PCA(None if kind == "all" else 8).fit(gpu.asarray(rows)), rows)


def test_weights(gpu):
    weights = np.random.default_rng(0).integers(0, 3, len(X))
    assert_promise(PCA(8).fit(gpu.asarray(X), None, weights), X.repeat(weights, axis=0))


@pytest.mark.backends("torch", "jax", "jax-x64", "torch-cuda", "jax-gpu", "cupy")
@pytest.mark.parametrize("weighted", [False, True])
def test_each_librarys_scatter_is_that_of_the_rounded_rows(backend, weighted):
    rows, weights = X[:2500], np.arange(2500.0) % 5 if weighted else None
    Z = (rows - 1000.0).astype("f8") * (1 if weights is None else np.sqrt(weights)[:, None])
    data = dataset(backend(rows)).weighted(weights)
    kernel = reductions.scatter(Standardizer(shift=np.full(64, 1000.0)), 64)
    with data.device.active():
        products, _, squares = Executor().fold(data, kernel, space_on(data.device, TENSOR_CORES))
    np.testing.assert_allclose(host(squares), np.sum(Z**2, axis=0), rtol=1e-6)
    assert 1e-7 < np.abs(host(products) - Z.T @ Z).max() / host(squares).max() < 1e-4


@pytest.mark.backends("torch", "jax")
def test_a_whole_fit_on_the_portable_form(backend, monkeypatch):
    rows = backend(X)
    monkeypatch.setattr(type(Space.of(rows).device), "has_tensor_cores", lambda self: True)
    monkeypatch.setattr(
        choice,
        "plans",
        lambda *args, plans=choice.plans: sorted(plans(*args), key=lambda plan: plan.grade),
    )
    assert_promise(PCA(8).fit(rows), rows)


def test_torch_takes_the_call_that_is_made_on_a_gpu():
    torch = pytest.importorskip("torch")
    half = torch.empty((2048, 64), dtype=torch.float16, device="meta")
    device = devices.Torch(Space.of(torch.ones(1)).xp, half.device)
    found = device.multiply_runs(half, half, 2)
    assert (found.shape, found.dtype) == ((2, 64, 64), torch.float32)


@pytest.mark.parametrize("fusable", [True, False])
def test_rounding_that_cancels_on_the_diagonal_alone(gpu, monkeypatch, fusable):
    monkeypatch.setattr(summing, "is_fusable", lambda *_: fusable)
    levels = np.float32([-1.58, -0.51, 0.51, 1.58])
    kinds = levels[np.array([[0, 1, 2, 3]] * 32 + [[1, 0, 3, 2]] * 32).T]
    rows = gpu.asarray(kinds[np.random.default_rng(0).permutation(np.arange(32_768) % 4)])
    assert_promise(PCA(1, svd_solver="covariance_eigh").fit(rows), rows)
