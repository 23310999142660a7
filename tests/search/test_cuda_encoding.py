"""CuPy's fit and encoder give the packed codes that the portable ones do, on the GPU."""

import gc
import pickle
from functools import cache
from itertools import pairwise

import numpy as np
import pytest
from scipy.sparse import csr_array
from test_cuda_kernels import every_layout

from arraypca import Compressor
from arraypca._backend.cpu import blas
from arraypca._backend.space import Memo, Space
from arraypca._reference import planted
from arraypca._search.codes import cuda_encoder, layered

ROWS = planted(1101, 150) * np.random.default_rng(0).lognormal(0, 0.2, (1101, 1)).astype("f4")
FITTED, X = np.split(ROWS, [1000])
every_metric = pytest.mark.parametrize("metric", ["cosine", "ip", "l2"])


@cache
def fitted(metric, width, n_bytes):
    return Compressor(n_bytes=n_bytes, metric=metric).fit(FITTED[:, :width])


@pytest.fixture(autouse=True, scope="module")
def _release_the_tables():
    """Tables that stayed on the GPU would leave gaps in its pool, for a later test of memory."""
    yield
    fitted.cache_clear()
    gc.collect()


def squared_error(compressor, codes, rows):
    rows = rows.astype("f8")
    if compressor.metric == "cosine":
        rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    return np.sum((compressor.decode(codes) - rows) ** 2)


def share_of_equal_rows(found, expected):
    return (found == expected).all(axis=1).mean()


@every_metric
@pytest.mark.parametrize(("width", "n_bytes"), [(1, 6), (3, 6), (21, 7), (21, 13), (150, 135)])
def test_float32_gives_the_portable_codes(gpu, metric, width, n_bytes):
    compressor = fitted(metric, width, n_bytes)
    rows = X[:, :width].copy()
    rows[3] = 0
    rows[4] *= 1e7
    rows[5] *= 1e-7
    found = compressor.encode(gpu.asarray(rows)).get()
    assert share_of_equal_rows(found, compressor.encode(rows)) > 0.95
    assert compressor.encode(gpu.asarray(rows[:0])).shape == (0, compressor.code_size_)


@every_metric
@pytest.mark.parametrize("size", [1e-7, 1, 1e7])
def test_float16_loses_no_more_at_any_length(gpu, metric, size):
    compressor = fitted(metric, 150, 37)
    rows = X * np.float32(size)
    found = compressor.encode(gpu.asarray(rows)).get()
    expected = compressor.encode(rows)
    assert (found == expected).mean() > 0.9
    least = squared_error(compressor, expected, rows)
    assert squared_error(compressor, found, rows) == pytest.approx(least, rel=0.01)


@every_metric
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_layers_reach_the_precision_of_float32(gpu, metric, dtype):
    compressor = fitted(metric, 21, 100)
    assert len(compressor._codec.code.layers) == 3
    rows = X[:, :21].astype(dtype)
    found = compressor.encode(gpu.asarray(rows)).get()
    least = squared_error(compressor, compressor.encode(rows), rows)
    assert squared_error(compressor, found, rows) < 2 * least


@every_layout
def test_the_layout_does_not_change_a_code(gpu, layout):
    rows = layout(X[:, :24])
    compressor = fitted("l2", rows.shape[1], 13)
    found = compressor.encode(layout(gpu.asarray(X[:, :24])))
    np.testing.assert_array_equal(found.get(), compressor.encode(gpu.asarray(rows.copy())).get())


def test_parts_and_host_rows_and_a_pickle_give_the_same_codes(gpu, monkeypatch):
    compressor = fitted("l2", 21, 13)
    rows = X[:, :21]
    expected = compressor.encode(gpu.asarray(rows)).get()
    monkeypatch.setattr(cuda_encoder, "_MOST_ROWS", 27)
    streaming = pickle.loads(pickle.dumps(compressor)).set_params(device="cuda")
    assert share_of_equal_rows(streaming.encode(rows), expected) > 0.95
    assert share_of_equal_rows(streaming.encode(csr_array(rows)), expected) > 0.95


@pytest.mark.parametrize("recipe", [{"n_bytes": 13}, {"n_components": 9, "dtype": "int8"}])
def test_a_table_is_written_before_it_is_cached(gpu, monkeypatch, recipe):
    compressor = Compressor(**recipe).fit(FITTED[:300, :21])
    codec = compressor._codec
    memos = [
        memo
        for owner in (codec, codec.geometry, codec.code)
        for memo in vars(owner).values()
        if isinstance(memo, Memo)
    ]
    rows = gpu.asarray(X[:, :21])
    device = type(Space.of(rows).device)
    events = []

    def record(owner, name):
        method = getattr(owner, name)

        def recording(*arguments):
            events.append(name)
            return method(*arguments)

        monkeypatch.setattr(owner, name, recording)

    def cache_table(memo, space, table):
        if any(memo is own for own in memos) and space.is_gpu:
            events.append("cache")
        dict.__setitem__(memo, space, table)

    record(device, "from_numpy")
    record(device, "wait")
    monkeypatch.setattr(Memo, "__setitem__", cache_table)
    compressor.decode(compressor.encode(rows))
    compressor.encode_queries(rows)
    before_caching = [first for first, second in pairwise(events) if second == "cache"]
    assert before_caching == ["wait"] * (4 if "n_bytes" in recipe else 2)


def test_long_integers_are_shifted_before_they_are_rounded(gpu):
    integers = np.round(1000 * ROWS[:, :21]).astype("i8") + 2**51
    compressor = Compressor(n_bytes=13, metric="l2").fit(integers[:1000])
    found = compressor.encode(gpu.asarray(integers[1000:])).get()
    assert share_of_equal_rows(found, compressor.encode(integers[1000:])) > 0.95


def test_bad_rows_are_refused_and_leave_no_trace(gpu):
    compressor = fitted("ip", 21, 13)
    rows = gpu.asarray(X[:, :21])
    expected = compressor.encode(rows).get()
    for value, message in [(np.nan, "NaN at row 77, column 4"), (1e30, "over 1e18 times as long")]:
        spoilt = rows.copy()
        spoilt[77, 4] = value
        with pytest.raises(ValueError, match=message):
            compressor.encode(spoilt)
    np.testing.assert_array_equal(compressor.encode(rows).get(), expected)


def test_a_cosine_row_may_be_too_long_to_square(gpu):
    compressor = fitted("cosine", 21, 13)
    found = compressor.encode(gpu.asarray(X[:, :21] * np.float32(2.0**100))).get()
    assert share_of_equal_rows(found, compressor.encode(X[:, :21])) > 0.95


@pytest.mark.parametrize(
    ("width", "n_bytes", "product", "most_launches"),
    [(150, 37, "float16", 5), (150, 135, "float32", 5), (21, 100, "float32", 9)],
)
def test_only_a_coarse_code_takes_float16(gpu, emulator, width, n_bytes, product, most_launches):
    compressor = fitted("ip", width, n_bytes)
    rows = gpu.asarray(X[:, :width])
    compressor.encode(rows)  # which uploads the tables
    with emulator.meter(traffic=False) as used:
        compressor.encode(rows)
    assert list(used.flops) == [product]
    assert used.launches <= most_launches
    assert used.downloaded <= 8


@pytest.mark.parametrize(
    ("metric", "height", "recipe"),
    [
        ("cosine", 300, {"n_bytes": 12}),
        ("cosine", 16, {"n_bytes": 12}),  # which has fewer rows than columns
        ("l2", 300, {"n_bytes": 30}),  # which weighs layers against one
        ("l2", 300, {"n_components": 9, "dtype": "int8"}),
    ],
)
def test_a_fit_multiplies_only_on_the_gpu(gpu, monkeypatch, metric, height, recipe):
    rows = FITTED[:height, :21]
    expected = Compressor(**recipe, metric=metric).fit(rows)
    with monkeypatch.context() as patch:
        patch.setattr(blas, "matmul", None)
        found = Compressor(**recipe, metric=metric).fit(gpu.asarray(rows))
    assert found.reconstruction_error_ == pytest.approx(expected.reconstruction_error_, rel=0.5)
    least = squared_error(expected, expected.encode(X[:, :21]), X[:, :21])
    assert squared_error(found, found.encode(X[:, :21]), X[:, :21]) < 1.2 * least


def test_a_fit_leaves_nothing_on_the_gpu_and_locates_a_nan(gpu):
    rows = gpu.asarray(FITTED[:300, :21])
    gc.collect()
    before = gpu.get_default_memory_pool().used_bytes()
    compressor = Compressor(n_bytes=12).fit(rows)
    gc.collect()
    assert gpu.get_default_memory_pool().used_bytes() == before
    rows[77, 4] = np.nan
    with pytest.raises(ValueError, match="NaN at row 77, column 4"):
        compressor.fit(rows)


def test_a_sample_that_the_gpu_has_no_room_for_stays_on_the_host(gpu, monkeypatch):
    rows = FITTED[:300, :21]
    fit_layers = layered.fit

    def with_no_room(metric, n_bytes, fitted, fresh):
        if isinstance(fresh[0], gpu.ndarray):
            raise gpu.cuda.memory.OutOfMemoryError(1, 1)
        return fit_layers(metric, n_bytes, fitted, fresh)

    monkeypatch.setattr(layered, "fit", with_no_room)
    found = Compressor(n_bytes=12, device="cuda").fit(rows).reconstruction_error_
    assert found == pytest.approx(Compressor(n_bytes=12).fit(rows).reconstruction_error_, rel=0.2)
