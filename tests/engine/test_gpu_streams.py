"""Rows that reach a GPU in parts: as batches, from the host, from files, and as Dask's chunks."""

import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from oracle import assert_promise, cloud, host

from arraypca import PCA, IncrementalPCA, load, open_matrix, save
from arraypca._backend import accumulators, rates
from arraypca._backend.cuda import staging
from arraypca._backend.space import Space
from arraypca._engine.datasets import dataset
from arraypca._engine.executors import cluster, jobs
from arraypca._engine.executors.executor import LOCAL
from arraypca._engine.kernels import reductions
from arraypca._reference import planted

X = (cloud(1200, 100) + 100).astype(np.float32)
STATE_BYTES = 8 * 100**2


def fed(batches, n_components=4, **options):
    model = IncrementalPCA(n_components, **options)
    for batch in batches:
        model.partial_fit(batch)
    return model


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("layout", [np.s_[:, :], np.s_[::-2, 1::3], np.s_[:1, :1], "F"])
def test_the_fused_extremes_are_the_portable_ones(gpu, layout, weighted):
    def laid_out(rows):
        return rows.copy(order="F") if layout == "F" else rows[layout]

    rows = cloud(9000, 8).astype(np.float32)
    rows[[1, 2, 8999], [1, 4, 7]] = np.nan, np.inf, -np.inf
    weights = 1.0 * (np.arange(len(laid_out(rows))) % 3 == 0) if weighted else None
    found = []
    for values in (rows, gpu.asarray(rows)):
        data = dataset(laid_out(values)).weighted(weights)
        with np.errstate(all="ignore"):
            extremes = LOCAL.fold(data, reductions.extremes(weighted), data.space)
        found.append(np.stack(list(map(host, extremes))))
    np.testing.assert_array_equal(*found)


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e5m2])
def test_host_floats_that_are_not_numpys_own_are_uploaded(gpu, dtype):
    rows = cloud(300, 12).astype(dtype)
    expected = PCA(4).fit(rows)
    for model in PCA(4, device="cuda").fit(rows), fed([rows[:150], rows[150:]], device="cuda"):
        np.testing.assert_allclose(model.explained_variance_, expected.explained_variance_, 1e-4)
        np.testing.assert_allclose(model.transform(rows), expected.transform(rows), atol=1e-3)


def test_the_fused_join_of_scatters_is_the_portable_one(gpu):
    parts = cloud(10), cloud(10, seed=1), cloud(1)[0]
    found = accumulators.joined_scatters(*map(gpu.asarray, parts))
    np.testing.assert_allclose(host(found), accumulators.joined_scatters(*parts), atol=1e-14)


@pytest.mark.parametrize("weight", [None, 1])
@pytest.mark.parametrize("device", [None, "cuda"])
def test_a_batch_takes_15_launches_and_moves_only_vectors(gpu, emulator, device, weight):
    first, second = np.split(X if device else gpu.asarray(X), 2)
    model = fed([first], device=device)
    with emulator.meter(traffic=False) as used:
        model.partial_fit(second, sample_weight=weight)
    assert used.launches <= 15
    assert used.downloaded < STATE_BYTES / 10
    assert_promise(model, X)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_state_stays_on_the_gpu_when_it_is_read_and_merged(gpu, emulator, dtype):
    rows = gpu.asarray(X.astype(dtype))
    with emulator.meter(traffic=False) as used:
        first = fed([rows[:3], rows[3:400]], standardize=True)
        assert first.components_.shape == (4, 100)
        model = first.merge(fed([rows[400:]]))
        assert model.components_.shape == (4, 100)
    assert used.downloaded < STATE_BYTES
    assert_promise(model, rows)


def test_wide_rows_wait_on_the_gpu(gpu, emulator):
    rows = cloud(320, 300).astype(np.float32)
    buffer = gpu.empty((80, 300), "f4")
    model = IncrementalPCA(2)
    for stop in range(80, 321, 80):
        buffer.set(rows[stop - 80 : stop])
        with emulator.meter(traffic=False) as used:
            model.partial_fit(buffer)
        assert used.downloaded < buffer.nbytes / 2
        if stop in (160, 320):
            assert_promise(model, rows[:stop])


@pytest.mark.parametrize("rows", [X, np.tile(X[:50], 3)], ids=["tall", "wide"])
def test_a_bad_batch_changes_nothing_on_a_gpu(gpu, rows):
    model = fed([gpu.asarray(rows)])
    before = pickle.dumps(model)
    bad = gpu.asarray(rows)
    bad[4, 2] = np.nan
    with pytest.raises(ValueError, match="NaN at row 4, column 2"):
        model.partial_fit(bad, sample_weight=np.arange(len(rows)) != 4)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize("rows", [X, np.tile(X[:50], 3)], ids=["tall", "wide"])
def test_a_pickle_and_a_file_hold_nothing_of_the_gpu(gpu, tmp_path, rows):
    first, second, third = np.array_split(rows, 3)
    model = fed([gpu.asarray(first)])
    assert model.n_components_ == 4  # which leaves a start for the next decomposition
    model.partial_fit(gpu.asarray(second))
    save(model, tmp_path / "model")
    assert b"cupy" not in pickle.dumps(model)
    assert model.n_components_ == 4
    assert b"cupy" not in pickle.dumps(model)
    for copy in (pickle.loads(pickle.dumps(model)), load(tmp_path / "model")):
        assert_promise(copy.partial_fit(gpu.asarray(third)), rows)


@pytest.mark.parametrize("rows", [X, np.tile(X[:50], 3)], ids=["tall", "wide"])
def test_batches_from_the_host_and_from_two_gpus(gpu, rows):
    parts = np.array_split(rows, 5)
    with gpu.cuda.Device(gpu.cuda.runtime.getDeviceCount() - 1):
        far = gpu.asarray(parts[0])
    batches = far, parts[1], gpu.asarray(parts[2]), parts[3], gpu.asarray(parts[4])
    model = fed(batches)
    assert Space.of(model.components_) is Space.of(batches[-1])
    assert_promise(model, rows)


@pytest.mark.parametrize("kind", [PCA, IncrementalPCA])
def test_weighted_rows_of_one_gpu_are_fitted_on_another(gpu, kind):
    last = gpu.cuda.runtime.getDeviceCount() - 1
    counts = np.arange(len(X)) % 3
    model = kind(4, device=f"cuda:{last}").fit(gpu.asarray(X), sample_weight=counts)
    assert_promise(model, np.repeat(X, counts, axis=0))


def test_weights_and_growing_units_on_a_gpu(gpu):
    rows = np.ldexp(X * np.repeat([0, 1e-3, 1], 400)[:, None], 40).astype(np.float32)
    counts = np.arange(len(rows)) % 3
    model = IncrementalPCA(4)
    for batch, weights in zip(np.split(rows, 3), np.split(counts, 3), strict=True):
        model.partial_fit(gpu.asarray(batch), sample_weight=weights)
    assert_promise(model, np.repeat(rows, counts, axis=0))


def test_the_cpu_takes_the_state_over_when_asked(gpu, emulator):
    model = fed([gpu.asarray(X[:600])]).set_params(device="cpu")
    with emulator.meter(traffic=False) as used:
        model.partial_fit(X[600:])
        assert_promise(model, X)
    assert used.launches == used.uploaded == 0


def test_a_full_gpu_leaves_the_state_to_the_host(gpu, emulator):
    model, other = fed([gpu.asarray(X[:600])]), fed([gpu.asarray(X[600:])])
    with (
        emulator.configure(memory=2**12),
        gpu.cuda.using_allocator(gpu.cuda.MemoryPool().malloc),  # with nothing left in it
    ):
        merged = model.merge(other)
    assert not merged._stream.summary.space.is_gpu
    assert_promise(merged, X)


@pytest.fixture
def staged(monkeypatch):
    """Cut small data into several blocks and parts. Give the sizes of the host's copies."""
    sizes, copy = [], staging.copy

    def counted(target, source):
        sizes.append(target.nbytes)
        copy(target, source)

    monkeypatch.setattr(jobs, "_GPU_BLOCK_BYTES", (2**17,))
    monkeypatch.setattr(staging, "_BYTES_WORTH_A_THREAD", 1)
    monkeypatch.setattr(staging, "_count_threads", lambda: 4)
    monkeypatch.setattr(staging, "copy", counted)
    return sizes


@pytest.mark.parametrize("source", ["array", "pinned", "files"])
def test_rows_are_copied_only_where_they_must_be(gpu, emulator, staged, tmp_path, source):
    rows = X
    if source == "pinned":
        rows = pytest.importorskip("cupyx").empty_like_pinned(X)
        rows[...] = X
    if source == "files":
        for index, part in enumerate(np.split(X, [1, 1, 500])):
            np.save(tmp_path / f"{index}.npy", part)
        rows = open_matrix(tmp_path)
    with emulator.meter(traffic=False) as used:
        model = PCA(4, device="cuda").fit(rows)
    assert sum(staged) == (X.nbytes if source == "array" else 0)
    assert sum(launch.written for launch in used.log if launch.name == "memcpy") < X.nbytes / 10
    np.testing.assert_array_equal(model.transform(rows), model.transform(X))
    assert_promise(model, X)


@pytest.mark.usefixtures("gpu", "staged")
def test_a_file_that_changed_is_refused_on_its_way_to_a_gpu(tmp_path):
    np.save(tmp_path / "X.npy", X)
    rows, model = open_matrix(tmp_path), PCA(4, device="cuda").fit(X)
    np.save(tmp_path / "X.npy", X[:900])
    with pytest.raises(ValueError, match="has changed since it was opened: it shrank"):
        model.transform(rows)


@pytest.mark.usefixtures("staged")
def test_staging_threads_last_and_serve_several_callers():
    def copied(_):
        staging.copy(target := np.zeros_like(X), X)
        return np.array_equal(target, X)

    assert copied(0)
    helpers = set(threading.enumerate())
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(copied, range(40)))
    assert any(thread.name == "arraypca-staging" for thread in helpers)
    assert set(threading.enumerate()) <= helpers


@pytest.mark.usefixtures("staged")
def test_a_staging_threads_error_reaches_the_caller():
    helping = threading.Event()

    def task(rows):
        if rows.start == 0:
            assert helping.wait(60)
            return
        helping.set()
        raise OSError("unreadable")

    with pytest.raises(OSError, match="unreadable"):
        staging.in_parts(task, n_rows=2, n_bytes=2)


STAGING_AFTER_A_FORK_AND_AT_EXIT = """
import atexit, os, threading
from arraypca._backend.cuda import staging
staging._count_threads = lambda: 2

def with_a_helper():
    both = threading.Barrier(2, timeout=60)
    staging.in_parts(lambda rows: both.wait(), n_rows=2, n_bytes=2**30)
    print("done", flush=True)

with_a_helper()
if child := os.fork():
    os.waitpid(child, 0)
    atexit.register(with_a_helper)
else:
    with_a_helper()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can fork beside threads")
def test_staging_after_a_fork_and_at_exit():
    command = [sys.executable, "-c", STAGING_AFTER_A_FORK_AND_AT_EXIT]
    assert subprocess.check_output(command, text=True, timeout=200).split() == ["done"] * 3


TALL = planted(30_000, 32) + np.float32(1000)


@pytest.fixture
def dask_array():
    """Dask's arrays, computed in this thread."""
    with pytest.importorskip("dask").config.set(scheduler="synchronous"):
        yield pytest.importorskip("dask.array")


@pytest.fixture
def cores_pay(monkeypatch):
    """Make plain products seem so slow that tensor cores are worth it for a few rows."""
    monkeypatch.setattr(rates, "CPU", rates.CPU._replace(product=1e10))
    monkeypatch.setattr(cluster, "rates", lambda space: rates.CPU)


def types_multiplied(used):
    return {kind for kind, flops in used.flops.items() if flops >= TALL.size * 32 / 2}


@pytest.mark.usefixtures("cores_pay")
@pytest.mark.parametrize("chunks", ["cupy", "streamed", "mixed"])
def test_dask_starts_on_tensor_cores(gpu, emulator, dask_array, chunks):
    def moved(chunk):
        stays = chunks == "streamed" or (chunks == "mixed" and len(chunk) < 13_000)
        return chunk if stays else gpu.asarray(chunk)

    meta = TALL[:0, :0] if chunks == "streamed" else gpu.asarray(TALL[:0, :0])
    rows = dask_array.from_array(TALL, (13_000, 32)).map_blocks(moved, meta=meta)
    with emulator.meter(traffic=False) as used:
        model = PCA(3, device="cuda" if chunks == "streamed" else None).fit(rows)
    assert types_multiplied(used) == {"float16"}
    assert_promise(model, TALL)


@pytest.mark.usefixtures("cores_pay")
def test_dask_moves_up_the_ladder_if_the_cores_are_worse(gpu, emulator, dask_array):
    rows = dask_array.from_array(gpu.asarray(TALL), (13_000, 32), asarray=False)
    with emulator.configure(tensor_bias=-1e-5), emulator.meter(traffic=False) as used:
        model = PCA(3).fit(rows)
    assert types_multiplied(used) > {"float16"}
    assert_promise(model, TALL)


def test_a_small_dask_array_takes_the_products_of_one_array(gpu, emulator, dask_array):
    whole, taken = gpu.asarray(TALL), []
    for rows in (whole, dask_array.from_array(whole, (13_000, 32), asarray=False)):
        with emulator.meter(traffic=False) as used:
            PCA(3).fit(rows)
        taken.append(types_multiplied(used))
    assert taken[0] == taken[1]
