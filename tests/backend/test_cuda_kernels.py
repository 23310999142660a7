"""Each of our CuPy kernels gives what NumPy does, in any layout and for any type."""

import pickle

import ml_dtypes
import numpy as np
import pytest
from oracle import assert_promise, cloud, host
from scipy import sparse

from arraypca import PCA, load, save
from arraypca._backend import linalg
from arraypca._backend.cuda import cuda_totals
from arraypca._backend.space import HOST, Space
from arraypca._backend.sparse import dense_part
from arraypca._engine.datasets import dataset
from arraypca._engine.executors.executor import Executor
from arraypca._engine.kernels import reductions
from arraypca._engine.kernels.signs import signed_and_rounded
from arraypca._engine.statistics.standardizer import Standardizer
from arraypca._pca.products import sampling
from arraypca._reference import planted

LAYOUTS = {
    "by rows": lambda X: X,
    "by columns": lambda X: X.T.copy().T,
    "misaligned": lambda X: X[:, 1:-3],
    "odd width": lambda X: X[:, :-1].copy(),
    "strided": lambda X: X[::2, ::2],
    "backwards": lambda X: X[::-1, ::-1],
    "one column": lambda X: X[:, :1],
}
every_layout = pytest.mark.parametrize("layout", LAYOUTS.values(), ids=list(LAYOUTS))


def assert_scatter(gpu, X, layout, kernel, work, transposed, weighted):
    n, p = layout(X).shape
    rng, tolerance = np.random.default_rng(0), {"f8": 1e-14, "f4": 1e-5, "f2": 2e-3}[work]
    standardizer = Standardizer(2.0 ** rng.integers(-2, 3, p), *rng.integers(1, 9, (3, p)) / 4)
    weights = rng.integers(0, 4, n) * 1.0 if weighted else None
    size, data = n if transposed else p, dataset(layout(X).astype("f8")).weighted(weights)
    expected = Executor().fold(data, reductions.scatter(standardizer, size, True), HOST, transposed)

    data = dataset(layout(gpu.asarray(X))).weighted(weights)
    space = data.space.float64 if work == "f8" else data.space.float32
    found = Executor(2**15).fold(data, kernel(standardizer, size), space, transposed)
    largest = expected[0].max()
    np.testing.assert_allclose(host(found[0]), expected[0], atol=tolerance * largest)
    np.testing.assert_allclose(host(found[2]), expected[2], rtol=min(tolerance, 1e-6))
    if not transposed:
        np.testing.assert_allclose(host(found[1]), expected[1], atol=min(tolerance, 1e-6) * largest)


@every_layout
@pytest.mark.parametrize("work", ["f2", "f4", "f8"])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
def test_a_scatter_in_any_layout(gpu, layout, work, transposed, weighted):
    X = cloud(*((44, 1500) if transposed else (1501, 44)), np.ones(20)).astype("f4")
    kernel = reductions.half_scatter if work == "f2" else reductions.scatter
    assert_scatter(gpu, X, layout, kernel, work, transposed, weighted)


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "u4", "i8", "f2", ml_dtypes.bfloat16])
def test_a_scatter_of_any_type(gpu, dtype):
    X = np.random.default_rng(0).integers(0, 9, (300, 12)).astype(dtype)
    assert_scatter(gpu, X, lambda X: X, reductions.scatter, "f8", False, False)


@pytest.mark.parametrize("size", [1.0003, 3.3e-5, 1e-8])
def test_rounding_to_float16_has_no_bias_at_any_size(gpu, size):
    X = np.tile(np.float32([1, size, -size, 0]), (200_000, 1))
    data, kernel = dataset(gpu.asarray(X)), reductions.half_scatter(Standardizer(), 4)
    products, _, _, peaks = map(host, Executor().fold(data, kernel, data.space))
    np.testing.assert_allclose(products[0] / len(X), X[0], rtol=1e-5, atol=3e-10)
    np.testing.assert_array_equal(peaks, np.abs(X[0]))


def test_a_long_sum_of_runs_is_flushed_to_float64(gpu):
    block, total = gpu.full((3, 8), 0.1, "f4"), cuda_totals.RunsTotal(8, run_length=1)
    for _ in range(1000):
        total.add(block)
    np.testing.assert_allclose(host(total.value()), 3000 * float(np.float32(0.1)) ** 2, rtol=1e-6)


@every_layout
def test_a_sum_by_syrk(gpu, layout):
    X = cloud(50, 12)
    total = cuda_totals.SyrkTotal(layout(X).shape[1])
    for _ in range(2):
        total.add(layout(gpu.asarray(X)))
    np.testing.assert_allclose(host(total.value()), 2 * layout(X).T @ layout(X), atol=1e-12)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_total_can_be_read_twice_and_then_added_to(gpu, dtype):
    X = np.random.default_rng(0).integers(-9, 9, (50, 12)).astype(dtype)  # so the sums are exact
    total = cuda_totals.SyrkTotal(12) if dtype == "f8" else cuda_totals.RunsTotal(12, run_length=16)
    for count in (1, 2):
        total.add(gpu.asarray(X))
        for _ in range(2):
            np.testing.assert_array_equal(host(total.value()), count * X.T @ X)


@every_layout
def test_a_samples_centre_and_reach(gpu, layout):
    X = cloud(30, 12) + 5
    X[:, 0] = 0.1
    rows, space = layout(gpu.asarray(X)), Space.of(gpu.zeros(1))
    shift = sampling.near_mean(rows, None, space, robust=False).shift
    np.testing.assert_allclose(shift, layout(X).mean(axis=0))
    assert (shift == 0.1).sum() == (layout(X)[0] == 0.1).sum()
    expected = sampling.reach(layout(X), None, HOST)
    np.testing.assert_array_equal(sampling.reach(rows, None, space), expected)


@every_layout
@pytest.mark.parametrize("double", [False, True])
def test_signs(gpu, layout, double):
    X = cloud(6, 1200, np.ones(5))
    X[2, [1000, 8, 600]] = 9, -9 + 1e-5, 9
    X[4, [4, 1100]] = 8.99, -9
    found = signed_and_rounded(layout(gpu.asarray(X)), 1e-4, double)
    for ours, portable in zip(found, signed_and_rounded(layout(X), 1e-4, double), strict=True):
        assert ours is portable is None or np.array_equal(ours.get(), portable)


def test_the_small_kernels(gpu):
    a, b = cloud(9, 9), cloud(9, 9, seed=1)
    for function in (
        lambda a, b: linalg.weighted_sum((0.5, a), (-2, b.T), (3, a)),
        lambda a, b: linalg.diagonal_and_squares(a, b[:, ::2]),
        lambda a, b: linalg.diagonal_and_squares(a.T, b.T, lower=True),
        lambda a, b: linalg.host_diagonal(a[1:, 1:]),
        lambda a, b: linalg.host_row_squares(a[:4]),
        lambda a, b: linalg.matmul(a.T[:5], b[::-1, 2:]),
        lambda a, b: linalg.matmul(a[:1], b.T),
        lambda a, b: linalg.add_to_diagonal(a.T, 2.5),
        lambda a, b: linalg.downdate_and_scale(a, np.arange(9.0), np.arange(9.0) - 3),
        lambda a, b: linalg.downdate_and_scale(a, np.arange(9.0), np.asarray(0.3)),
    ):
        found = function(gpu.asarray(a), gpu.asarray(b))
        np.testing.assert_allclose(host(found), function(a.copy(), b.copy()), atol=1e-12)


def test_random_rows_are_even_and_unrelated(gpu):
    space = Space.of(gpu.zeros(1))
    rows = np.concatenate([host(space.random(8, 20_000, seed=seed)) for seed in (0, 1, 2**70 + 5)])
    assert np.abs(rows).max() <= 1
    np.testing.assert_allclose(3 * rows @ rows.T / 20_000, np.eye(24), atol=0.04)


def untidy(gpu, X):
    """A matrix on the GPU that stores each entry of X as two halves, in a random order."""
    from cupyx.scipy.sparse import csr_matrix

    once = sparse.coo_array(X)
    rows, columns = once.row.repeat(2), once.col.repeat(2)
    order = np.lexsort([np.random.default_rng(0).random(len(rows)), rows])
    pointers = np.searchsorted(rows, np.arange(len(X) + 1)).astype("i4")
    parts = once.data.repeat(2)[order] / 2, columns[order], pointers
    return csr_matrix(tuple(map(gpu.asarray, parts)), shape=X.shape)


def test_part_of_an_untidy_sparse_matrix(gpu):
    X = (
        cloud(40, 90, np.ones(9))
        * (cloud(40, 90, np.ones(40), 1) > 0)
        * (np.arange(40) != 7)[:, None]
    )
    stored, some = untidy(gpu, X), np.array([0, 7, 7, 39])
    np.testing.assert_array_equal(
        host(dense_part(stored, slice(5, 30), slice(8, 77))), X[5:30, 8:77]
    )
    np.testing.assert_array_equal(
        host(dense_part(stored, gpu.asarray(some), slice(0, 90))), X[some]
    )


@pytest.mark.parametrize("solver", ["covariance_eigh", "gram_eigh", "full", "arpack"])
def test_a_fit_of_an_untidy_sparse_matrix(gpu, solver):
    X = planted(500, 60) * (np.random.default_rng(0).random((500, 60)) < 0.2)
    stored = untidy(gpu, X)
    indices = stored.indices.get()
    model = PCA(5, svd_solver=solver).fit(stored)
    assert_promise(model, X)
    np.testing.assert_allclose(host(model.transform(stored)), model.transform(X), atol=1e-5)
    np.testing.assert_array_equal(stored.indices.get(), indices)


@pytest.mark.parametrize("device", [None, "cpu", "cuda:0"])
@pytest.mark.parametrize("solver", ["auto", "gram_eigh", "randomized"])
def test_a_sparse_matrix_on_another_gpu(gpu, device, solver):
    X = planted(500, 60) * (np.random.default_rng(0).random((500, 60)) < 0.2)
    with gpu.cuda.Device(gpu.cuda.runtime.getDeviceCount() - 1):
        stored = untidy(gpu, X)
    model = PCA(5, svd_solver=solver, device=device).fit(stored)
    assert_promise(model, X)
    np.testing.assert_allclose(host(model.transform(stored)), model.transform(X), atol=1e-5)


def test_a_sparse_fit_sorts_no_entries_and_takes_no_sparse_product(gpu, emulator):
    X = planted(20_000, 60) * (np.random.default_rng(0).random((20_000, 60)) < 0.2)
    stored = untidy(gpu, X)
    with emulator.meter() as used:
        PCA(5).fit(stored)
    assert not any("sort" in step.name and step.read > X.nbytes / 100 for step in used.log)
    assert not any(kind.startswith("sparse") for kind in used.flops)


@pytest.mark.parametrize("solver", ["auto", "full", "randomized", "arpack"])
def test_components_stay_on_the_gpu(gpu, emulator, solver):
    X = gpu.asarray(planted(100, 20_000))
    with emulator.meter(traffic=False) as used:
        model = PCA(60, svd_solver=solver, whiten=True).fit(X)
        model.inverse_transform(model.transform(X))
    assert used.downloaded < model.components_.nbytes / 4


def test_a_model_on_a_gpu_is_its_own_and_travels(gpu, tmp_path):
    X = cloud().astype("f4")
    model = PCA(3, whiten=True).fit(gpu.asarray(X))
    scores = model.transform(X)
    model.components_[0] *= -1  # which must not reach the fit's own copy
    save(model, tmp_path / "model")
    for copy in (model, load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(copy.transform(X), scores * [-1, 1, 1], atol=1e-5)
    assert b"cupy" not in pickle.dumps(model)
