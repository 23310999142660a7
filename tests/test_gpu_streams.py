"""Rows that reach a GPU in parts: as batches, from the host, from files, and as Dask's chunks."""

import pickle

import numpy as np
import pytest
from oracle import assert_promise, cloud, host

from arraypca import IncrementalPCA, load, save
from arraypca._backend import accumulators
from arraypca._backend.space import Space
from arraypca._data import dataset
from arraypca._execute.executor import LOCAL
from arraypca._kernels import reductions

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
