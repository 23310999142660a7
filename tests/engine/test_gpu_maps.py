"""Other libraries' GPU arrays as CuPy's, and CuPy's shortcuts for `transform` and its inverse."""

import pickle
import sys

import ml_dtypes
import numpy as np
import pytest
import stand_in
from oracle import assert_promise, cloud, host

from arraypca import PCA, Compressor, IncrementalPCA, Index
from arraypca._backend import devices
from arraypca._backend.cpu import extras
from arraypca._backend.cuda import gpus
from arraypca._backend.devices import as_view, device_of
from arraypca._backend.precision import FLOAT32
from arraypca._backend.space import Space, space_on
from arraypca._engine.datasets import dataset
from arraypca._engine.executors import jobs, mapping
from arraypca._engine.executors.executor import LOCAL
from arraypca._engine.kernels import at_once, halves

ROWS = (cloud(2000, 32) + 1).astype(np.float32)


@pytest.fixture(params=["like torch", "like JAX"])
def library(request, gpu):
    return stand_in.library(gpu, like_jax=request.param == "like JAX")


@pytest.fixture
def untried_cupy():
    devices._working_cupy.cache_clear()
    yield
    devices._working_cupy.cache_clear()


def test_a_pca_of_a_view_gives_results_in_its_library(library):
    X = library.asarray(ROWS)
    model = PCA(4).fit(X)
    scores = model.transform(X)
    restored = model.inverse_transform(scores)
    results = [model.components_, model.mean_, scores, restored, model.score_samples(X)]
    assert all(result.library is library and result.device == X.device for result in results)
    assert_promise(model, X)
    on_host = pickle.loads(pickle.dumps(model))
    np.testing.assert_allclose(host(restored), on_host.inverse_transform(host(scores)), atol=1e-5)


def test_a_stream_of_views_gives_results_in_their_library(library):
    X = library.asarray(ROWS)
    model = IncrementalPCA(4).partial_fit(X[:1000]).partial_fit(X[1000:])
    assert model.components_.library is library
    assert_promise(model, X)


def test_codes_and_hits_of_a_view_are_in_its_library(library, monkeypatch):
    monkeypatch.setattr(extras, "has_numba", lambda: False)  # which is slow to load
    X = library.asarray(ROWS[:300])
    compressor = Compressor(n_bytes=12).fit(ROWS[:300])
    codes = compressor.encode(X)
    scores, rows = compressor.search(X[:3], codes, 2, rerank=X)
    index = Index(compressor)
    index.add(X)
    index_scores, ids = index.search(X[:3], 2, rerank=X)
    results = [codes, compressor.decode(codes), scores, index_scores]
    assert all(result.library is library for result in results)
    assert host(rows)[:, 0].tolist() == host(ids)[:, 0].tolist() == [0, 1, 2]


def test_a_view_goes_to_the_host_no_more_than_cupys_array_does(library, emulator):
    def traffic(X):
        with emulator.meter(traffic=False) as used:
            model = PCA(4).fit(X)
            model.inverse_transform(model.transform(X))
        return used.downloaded, used.uploaded

    X = library.asarray(ROWS)
    assert as_view(X, device_of(X))[0].data.ptr == X.cells.data.ptr
    assert traffic(X) == traffic(X.cells)


def test_a_result_changes_hands_only_after_a_wait(library, emulator, monkeypatch):
    X = library.asarray(ROWS)
    model = PCA(4).fit(X)
    launches_at_waits = []
    monkeypatch.setattr(devices.CuPy, "wait", lambda _: launches_at_waits.append(used.launches))
    with emulator.meter(traffic=False) as used:
        model.transform(X)
    assert launches_at_waits[-1] == used.launches > 0


def test_out_and_edits_of_a_viewed_library(gpu):
    library = stand_in.library(gpu, like_jax=False)
    X = library.asarray(ROWS)
    model = PCA(4).fit(X)
    expected = -host(model.transform(X))
    model.components_[...] = library.asarray(-host(model.components_))
    out = library.asarray(np.zeros((2000, 4), np.float32))
    assert model.transform(X, out=out) is out
    np.testing.assert_allclose(host(out), expected, atol=1e-5)
    with pytest.raises(ValueError, match="out overlaps X"):
        model.transform(X, out=X[:, 4:8])


def test_a_librarys_pool_is_released_only_if_cupy_lacks_room(gpu, emulator, monkeypatch):
    X = stand_in.library(gpu, like_jax=False).asarray(ROWS)
    releases = []
    monkeypatch.setattr(devices.Device, "release_pool", lambda device: releases.append(device))
    PCA(4).fit(X)
    assert not releases
    with emulator.configure(memory=2**28):
        PCA(4).fit(X)
    assert releases == [device_of(X)]


@pytest.mark.usefixtures("untried_cupy")
@pytest.mark.parametrize("fault", ["absent", "old", "broken", "sharded"])
def test_an_array_that_cupy_cannot_take_stays_as_it_is(gpu, monkeypatch, fault):
    def refuse(*arguments, **options):
        raise BufferError

    X = stand_in.library(gpu, like_jax=True).asarray(ROWS)
    if fault == "absent":
        monkeypatch.setitem(sys.modules, "cupy", None)
    elif fault == "old":
        monkeypatch.setattr(gpu, "__version__", "13.6.0")
    elif fault == "broken":
        monkeypatch.setattr(devices.cusolver, "cholesky", refuse)
    else:
        monkeypatch.setattr(stand_in.Tensor, "__dlpack_device__", refuse)
    assert as_view(X, device_of(X))[0] is X


@pytest.mark.usefixtures("untried_cupy")
def test_a_pool_that_fills_the_card_does_not_rule_cupy_out(gpu, monkeypatch):
    X = stand_in.library(gpu, like_jax=False).asarray(ROWS)
    pool = gpu.cuda.MemoryPool()
    with X.cells.device:
        pool.set_limit(1)
    usual = gpu.cuda.get_allocator()
    monkeypatch.setattr(devices.Device, "release_pool", lambda _: gpu.cuda.set_allocator(usual))
    gpu.cuda.set_allocator(pool.malloc)
    try:
        assert isinstance(as_view(X, device_of(X))[0], gpu.ndarray)
    finally:
        gpu.cuda.set_allocator(usual)


def test_a_library_is_handed_only_aligned_memory(library, monkeypatch):
    X = library.asarray(ROWS)
    monkeypatch.setattr(device_of(X), "_import", lambda array: array)
    handed = Space.of(X).put(X.cells[1, 1:])
    assert handed.data.ptr % 256 == 0
    np.testing.assert_array_equal(host(handed), ROWS[1, 1:])


@pytest.mark.backends("torch", "jax")
def test_a_library_copies_what_it_is_handed(backend):
    device = device_of(backend(ROWS))
    lent = devices.Jax.host_buffer(device, ROWS.shape, ROWS.dtype)  # aligned, so it can be shared
    lent[:] = ROWS
    copy = device._import(lent)
    lent[:] = 0
    assert backend.holds(copy)
    np.testing.assert_array_equal(host(copy), ROWS)


@pytest.fixture
def shortcuts(monkeypatch):
    """List whether each map took its shortcut. Products are short, so that there are several."""
    taken = []
    fill_at_once = mapping._fill_at_once

    def noted(*arguments):
        taken.append(fill_at_once(*arguments))
        return taken[-1]

    monkeypatch.setattr(mapping, "_fill_at_once", noted)
    monkeypatch.setattr(at_once, "_MOST_CELLS", 2**14)
    monkeypatch.setattr(at_once, "_MOST_COPIED_BYTES", 2**15)
    return taken


def assert_close(found, expected, eps):
    assert found.dtype == expected.dtype
    np.testing.assert_allclose(host(found), expected, atol=eps * np.abs(expected).max())


@pytest.mark.parametrize(
    "options", [{}, {"whiten": True}, {"standardize": True}, {"center": False}], ids=str
)
@pytest.mark.parametrize(
    ("offset", "fitted", "given"),
    [(0, "f4", "f4"), (1000, "f4", "f4"), (0, "f8", "f8"), (1000, "f4", "f8")],
)
def test_the_shortcuts_give_what_numpy_gives(gpu, shortcuts, options, offset, fitted, given):
    model = PCA(5, **options).fit((ROWS + offset).astype(fitted))
    rows = (ROWS + offset).astype(given)[:531]
    scores = model.transform(rows)
    eps = 30 * np.finfo(given).eps
    assert_close(model.transform(gpu.asarray(rows)), scores, eps)
    assert_close(model.transform(gpu.asarray(rows[:1])), scores[:1], 3 * eps)
    assert_close(model.inverse_transform(gpu.asarray(scores)), model.inverse_transform(scores), eps)
    assert shortcuts == [True, True, True]


@pytest.mark.parametrize("count", [1, 4, 32])
@pytest.mark.parametrize(
    "layout",
    [lambda X: X.T.copy().T, lambda X: X[::-3], lambda X: X.repeat(2, axis=1)[:, 1::2]],
    ids=["by columns", "backwards", "strided"],
)
def test_the_shortcuts_take_any_layout(gpu, shortcuts, layout, count):
    model = PCA(count).fit(ROWS)
    rows = ROWS[:531]
    scores = model.transform(rows)
    restored = model.inverse_transform(layout(scores))
    assert_close(model.transform(layout(gpu.asarray(rows))), model.transform(layout(rows)), 4e-6)
    assert_close(model.inverse_transform(layout(gpu.asarray(scores))), restored, 4e-6)
    assert shortcuts == [True, True]


def test_a_nan_is_left_to_the_portable_kernels(gpu):
    rows = ROWS.copy()
    rows[1999, 3] = np.nan
    model = PCA(4).fit(ROWS)
    with pytest.raises(ValueError, match="NaN at row 1999, column 3"):
        model.transform(gpu.asarray(rows))
    with pytest.raises(ValueError, match="NaN at row 1999, column 3"):
        model.inverse_transform(gpu.asarray(rows[:, :4]))
    model.missing = "impute"
    assert_close(model.transform(gpu.asarray(rows)), model.transform(rows), 4e-6)


def test_scores_that_could_overflow_are_left_to_the_portable_kernels(gpu):
    rows = np.array([[8, 8], [-8, -8], [4, -4], [-4, 4]], np.float32)
    model = PCA(2, standardize=True).fit(rows)
    scores = np.full((1, 2), 1e38, np.float32)  # whose terms overflow, and in one column cancel
    restored = host(model.inverse_transform(gpu.asarray(scores)))
    assert np.isfinite(restored).tolist() == [[False, True]]


@pytest.mark.parametrize("device", ["cpu", "cuda:0"])
def test_the_holes_of_rows_on_one_gpu_are_filled_on_another_device(gpu, device):
    rows = ROWS[:50].copy()
    model = PCA(4, missing="impute").fit(rows)
    rows[7, 3] = np.nan
    expected = model.transform(rows)
    with gpu.cuda.Device(gpu.cuda.runtime.getDeviceCount() - 1):
        far = gpu.asarray(rows)
    assert_close(model.set_params(device=device).transform(far), expected, 4e-6)


def test_a_copy_that_does_not_fit_leaves_the_work_to_blocks(gpu, emulator):
    rows = np.tile(ROWS, (16, 1))
    model = PCA(2, whiten=True).fit(ROWS)
    X = gpu.asarray(rows)
    with (
        gpu.cuda.using_allocator((pool := gpu.cuda.MemoryPool()).malloc),
        emulator.meter(traffic=False) as used,
    ):
        pool.set_limit(rows.nbytes // 3)
        scores = model.transform(X)
    assert used.calls["arraypca_standardize"] > 1
    assert_close(scores, model.transform(rows), 4e-6)


def test_arrays_come_to_the_host_together_with_no_launch(gpu, emulator):
    X = gpu.asarray(ROWS)
    with emulator.meter(traffic=False) as used:
        devices.to_numpy_together(X[0], X[5:7])
    assert (used.launches, used.syncs) == (0, 1)
    parts = [np.s_[:3, 1], np.s_[:0], np.s_[::-7], np.s_[4, 4]]
    found = devices.to_numpy_together(*(X[part] for part in parts))
    for array, part in zip(found, parts, strict=True):
        np.testing.assert_array_equal(array, ROWS[part], strict=True)


@pytest.mark.parametrize("height", [1, 2000])
def test_a_transform_takes_a_few_launches(gpu, emulator, height):
    X = gpu.asarray(ROWS)
    model = PCA(4).fit(X)
    with emulator.meter(traffic=False) as forward:
        scores = model.transform(X[:height])
    with emulator.meter(traffic=False) as backward:
        model.inverse_transform(scores)
    assert (forward.launches, backward.launches) == (4, 5)
    assert forward.syncs == backward.syncs == 2


def checked_arithmetic(model, rows, emulator):
    """Check the scores of `rows` on a GPU. Give the types in which the rows were multiplied."""
    import cupy

    with emulator.meter(traffic=False) as used:
        scores = model.transform(cupy.asarray(rows))
    tolerance = (model.tol or 1e-4) * model.explained_variance_[0] ** 0.5
    exact = model.transform(rows.astype(np.float64))
    np.testing.assert_allclose(host(scores), exact, rtol=1e-6, atol=tolerance)
    return {kind for kind, flops in used.flops.items() if flops > rows.size}


@pytest.fixture
def any_size_is_split(monkeypatch, shortcuts):
    monkeypatch.setattr(halves, "_WORTH_A_SPLIT", 0)


@pytest.mark.usefixtures("any_size_is_split")
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("order", ["C", "F"])
def test_16_bit_rows_go_to_the_tensor_cores_as_they_are(emulator, dtype, order):
    rows = ROWS[:531, :31].astype(dtype, order=order)
    model = PCA(5, tol=3e-5).fit(rows)
    has_cores = dtype is np.float16 or emulator.settings.capability >= 80
    expected = rows.dtype.name if has_cores else "float32"
    assert checked_arithmetic(model, rows, emulator) == {expected}


@pytest.mark.usefixtures("any_size_is_split")
def test_the_longest_sums_on_tensor_cores_keep_the_promise(emulator):
    rng = np.random.default_rng(0)
    common = np.linspace(-1.7, 1.7, 100)[:, None] + 2.5  # so that all the terms lean one way
    rows = (common + rng.standard_normal((100, 1024)) / 10).astype(np.float16)
    is_h100 = emulator.settings.capability == 90
    found = checked_arithmetic(PCA(2).fit(rows), rows, emulator)
    assert found == {"float16" if is_h100 else "float32"}


@pytest.mark.usefixtures("any_size_is_split")
@pytest.mark.parametrize("doubt", ["mean", "tol", "whiten", "standardize", "outlier", "edit"])
def test_tensor_cores_give_way_where_the_promise_is_in_doubt(emulator, doubt):
    rows = (ROWS + (100 if doubt == "mean" else 0)).astype(np.float16)
    options = {"tol": 5e-6, "whiten": True, "standardize": True}
    model = PCA(5, **{name: options[name] for name in options if name == doubt}).fit(rows)
    if doubt == "outlier":  # which is short enough to be tried, but whose score is too large
        allowance = halves.Allowance(1e-4, model.explained_variance_[0] ** 0.5, mean_length=0)
        largest_sum = allowance.largest_sum(32, space_on(gpus.gpu(), FLOAT32))
        rows[7] = 1.2 * largest_sum * model.components_[0]
    if doubt == "edit":
        model.components_[0, 0] = 20  # which is beyond the range of the parts
    was_tried = doubt in ("outlier", "edit")
    expected = {"float16", "float32"} if was_tried else {"float32"}
    assert checked_arithmetic(model, rows, emulator) == expected


@pytest.mark.usefixtures("any_size_is_split")
@pytest.mark.parametrize("order", ["C", "F"])
def test_a_long_row_with_small_scores_keeps_the_promise(emulator, order):
    """Its sum with the component grows for half of the columns, and then falls back to zero."""
    rows = np.outer(np.linspace(-1, 1, 101), np.ones(256)).astype(np.float16, order=order)
    model = PCA(1).fit(rows)
    rows[100] = np.repeat([128, -128], 128)
    assert checked_arithmetic(model, rows, emulator) == {"float32"}


@pytest.mark.parametrize("layout", [np.s_[:, :], np.s_[-1:, :1], np.s_[1::2, 3:], "F"])
def test_the_longest_row_is_the_one_that_numpy_finds(gpu, monkeypatch, layout):
    def laid_out(rows):
        return rows.copy(order="F") if layout == "F" else rows[layout]

    monkeypatch.setattr(halves, "_MOST_BLOCKS", 2)
    rows = 1e-30 * cloud(300, 45)
    rows[-1] *= 10
    rows = rows.astype(ml_dtypes.bfloat16)
    expected = np.linalg.norm(laid_out(rows).astype(np.float64), axis=1).max()
    on_gpu = laid_out(gpu.asarray(rows))
    found = halves._longest_row(on_gpu, 1e-30, Space.of(on_gpu))
    assert found == pytest.approx(expected, rel=1e-5, abs=0)


def test_host_rows_reach_another_librarys_gpu_without_cupys_uploader(gpu, monkeypatch):
    space = Space.of(stand_in.library(gpu, like_jax=False).asarray(ROWS))
    monkeypatch.setattr(gpus, "Uploader", None)
    taken = jobs.run_job(lambda executor, data: data.X, LOCAL, dataset(ROWS), space)
    assert taken is ROWS
