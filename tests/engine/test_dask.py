"""Dask arrays, on threads and on a real cluster of two processes."""

import os
from functools import partial

import numpy as np
import pytest
from oracle import assert_promise, cloud, host
from scipy import sparse

from arraypca import PCA, Compressor, IncrementalPCA
from arraypca._backend.space import Space
from arraypca._engine.datasets import dataset
from arraypca._engine.executors.cluster import ClusterExecutor
from arraypca._engine.executors.executor import LOCAL
from arraypca._engine.kernels.kernel import THIN_PRODUCTS

da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")

X = (cloud(900) + 1e3).astype(np.float32)
X = X[np.argsort(X[:, 0])]
UNEVEN = (1, 0, 300, *[50] * 11, 49)
ARRAYS = {
    "uneven": lambda: da.from_array(X, (UNEVEN, 10)),
    "split": lambda: da.from_array(X, (UNEVEN, (3, 7))),
    "unknown": lambda: (rows := da.from_array(X, (200, 4)))[rows[:, 0] > 0],
    "sparse": lambda: da.from_array(X, (UNEVEN, (3, 7))).map_blocks(sparse.csr_array),
}


@pytest.mark.parametrize("name", ARRAYS)
@pytest.mark.parametrize("solver", ["auto", "full", "randomized"])
def test_chunkings(name, solver):
    rows = ARRAYS[name]()
    chunks = str(rows.chunks)
    model = PCA(0.9, svd_solver=solver, standardize=True, whiten=True).fit(rows)
    assert type(model.components_) is np.ndarray
    assert_promise(model, X)
    scores = model.transform(rows)
    np.testing.assert_allclose(scores.compute(), model.transform(X), atol=1e-5)
    restored = model.inverse_transform(scores).compute()
    np.testing.assert_allclose(restored, model.inverse_transform(model.transform(X)), rtol=1e-6)
    assert model.score(rows) == pytest.approx(model.score(X))
    assert str(rows.chunks) == chunks


def test_transform_is_lazy():
    def explode(chunk):
        raise RuntimeError("computed")

    rows = da.from_array(X, 300).map_blocks(explode, meta=X[:0, :0])
    scores = PCA(3).fit(X).transform(rows)
    assert (scores.shape, scores.dtype) == ((900, 3), np.float32)


def test_out_streams_and_other_estimators(tmp_path):
    rows = ARRAYS["unknown"]()
    model = IncrementalPCA(3).fit(rows)
    assert_promise(model, X)
    scores = model.transform(rows, out=tmp_path / "scores.npy")
    np.testing.assert_allclose(scores, model.transform(X), atol=1e-5)
    compressor = Compressor(n_bytes=8, metric="l2").fit(rows)
    expected = Compressor(n_bytes=8, metric="l2").fit(X).encode(X)
    assert (compressor.encode(rows).compute() == expected).mean() > 0.99


def test_wide_and_out_of_range():
    wide = cloud(30, 200, np.geomspace(1, 0.1, 30)) * 1e150
    assert_promise(PCA().fit(da.from_array(wide, (7, 90))), wide)


def test_a_nan_is_located():
    spoilt = X.copy()
    spoilt[777, 4] = np.nan
    with pytest.raises(ValueError, match="NaN at row 777, column 4"):
        PCA(3).fit(da.from_array(spoilt, (UNEVEN, (3, 7))))


def test_a_map_locates_a_bad_cell_in_the_whole_array():
    spoilt = X.copy()
    spoilt[777, 4] = np.inf
    rows = da.from_array(spoilt, (UNEVEN, (3, 7)))
    model = PCA(3).fit(X)
    for use in (
        model.transform,
        model.score_samples,
        partial(model.transform, out=np.empty((900, 3))),
        PCA(3, missing="impute").fit(X).transform,
        Compressor(2).fit(X).encode,
    ):
        with pytest.raises(ValueError, match="infinity at row 777, column 4"):
            np.asarray(use(rows))
    uncounted = da.from_array(spoilt, (200, 4))[da.ones(900, chunks=200) > 0]
    with pytest.raises(ValueError, match=r"(?s)row 177, column 4.*top of X.blocks\[3\]"):
        model.transform(uncounted).compute()


@pytest.mark.parametrize("solver", ["auto", "full", "randomized"])
@pytest.mark.parametrize("resident", [False, True])
def test_gpu_workers(gpu, solver, resident):
    import dask

    rows = da.from_array(X, (400, 10))
    rows = rows.map_blocks(gpu.asarray, meta=gpu.asarray(X[:0, :0])) if resident else rows
    with dask.config.set(scheduler="synchronous"):
        model = PCA(3, svd_solver=solver, device=None if resident else "cuda").fit(rows)
        last = model.transform(rows).to_delayed()[-1, 0].compute()
    assert_promise(model, X)
    assert isinstance(last, gpu.ndarray if resident else np.ndarray)
    np.testing.assert_allclose(host(last), model.transform(X[800:]), atol=1e-5)


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def cluster(client):
    with client.as_current():
        yield client


@pytest.mark.parametrize("solver", ["auto", "full", "randomized"])
def test_on_a_cluster(cluster, solver):
    rows = ARRAYS["split"]()
    model = PCA(3, svd_solver=solver).fit(rows)
    assert_promise(model, X)
    np.testing.assert_allclose(model.transform(rows).compute(), model.transform(X), atol=1e-5)
    imported = cluster.run(lambda: "sklearn" in __import__("sys").modules)
    assert not any(imported.values())


def test_a_worker_killed_in_mid_fit_changes_nothing(cluster, tmp_path):
    def load(chunk, block_id, marker=tmp_path / "killed"):
        if block_id[0] == 11 and not marker.exists():
            marker.touch()
            os._exit(1)
        return chunk

    rows = da.from_array(X, (50, 10)).map_blocks(load, meta=X[:0, :0])
    survived = PCA(3).fit(rows)
    cluster.wait_for_workers(2, timeout=60)  # closing in mid-restart can hang
    assert (tmp_path / "killed").exists()
    assert_promise(survived, X)
    np.testing.assert_array_equal(survived.components_, PCA(3).fit(rows).components_)


def test_a_lazy_result_ignores_later_edits():
    model = PCA(3).fit(X)
    lazy, expected = model.transform(ARRAYS["uneven"]()), model.transform(X)
    model.components_ *= -1
    np.testing.assert_allclose(lazy.compute(scheduler="synchronous"), expected, atol=1e-5)


@pytest.mark.parametrize(
    "declared", [(400, 300, 300), (0, 300, 300), (300, 300, 0), (200, 400, 300)]
)
def test_chunks_are_counted_and_not_trusted(tmp_path, declared):
    rows = da.from_array(X, (300, 10)).map_blocks(np.copy, chunks=(declared, (10,)), meta=X[:0])
    write = partial(PCA(2).fit(X).transform, out=tmp_path / "scores.npy")
    for use in (PCA(2).fit, IncrementalPCA(2).partial_fit, Compressor(2).fit, write):
        with pytest.raises(ValueError, match=r"shape \(300, 10\), .*compute_chunk_sizes"):
            use(rows)
    assert_promise(PCA(2).fit(rows.compute_chunk_sizes()), X)


@pytest.mark.parametrize("sparse_side", [0, 1])
def test_dense_and_sparse_columns_side_by_side(sparse_side):
    whole = cloud(900)
    sides = [da.from_array(part, (300, -1)) for part in np.hsplit(whole, [3])]
    sides[sparse_side] = sides[sparse_side].map_blocks(sparse.csr_array)
    rows = da.concatenate(sides, axis=1)
    model = PCA(3).fit(rows)
    np.testing.assert_allclose(model.explained_variance_, PCA(3).fit(whole).explained_variance_)
    np.testing.assert_allclose(model.transform(rows).compute(), model.transform(whole), atol=1e-9)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(70_000, 20), (5_000, 300), (1_024, 3_000)])
def test_the_clients_rounding_bound_covers_a_workers_sparse_sums(dtype, shape):
    chunk = sparse.csr_array(np.random.default_rng(0).random(shape) < 0.05).astype(dtype)
    rows = da.from_array(chunk, shape, asarray=False)
    space = Space.of(chunk.data)
    on_the_worker = LOCAL.blocking(dataset(chunk), THIN_PRODUCTS, space)
    on_the_client = ClusterExecutor().blocking(dataset(rows), THIN_PRODUCTS, space)
    assert on_the_client.drift >= on_the_worker.drift
