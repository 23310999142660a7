"""CuPy's kernels search codes in layers, and codes in no index, as decoding every row does."""

import gc
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import host
from test_cuda_search import (
    METRICS,
    Q,
    X,
    assert_as_on_the_host,
    assert_same,
    on_gpu,
    portable_twin,  # noqa: F401
    refusing_more_than,
)

from arraypca import Compressor, Index
from arraypca._backend import memory
from arraypca._backend.space import HOST, Space
from arraypca._search.scan.best import ThresholdBest, best_for
from arraypca._search.scan.cuda import cuda_select

WIDTH = 9
QUERIES = Q[:5, :WIDTH]
ROWS = X[:700, :WIDTH]
BYTES_FOR_LAYERS = {1: 9, 2: 22, 3: 40}
every_metric = pytest.mark.parametrize("metric", METRICS)


@cache
def fitted(metric, n_layers):
    compressor = Compressor(n_bytes=BYTES_FOR_LAYERS[n_layers], metric=metric).fit(ROWS[:300])
    assert len(compressor._codec.code.layers) == n_layers
    return compressor


@cache
def index_in_layers(metric):
    index = Index(fitted(metric, 3))
    for some in np.split(ROWS, [630]):
        index.add(some)
    index.remove(np.arange(0, len(ROWS), 9))
    assert len(index._store.segments) == 2
    return index


@pytest.fixture(autouse=True, scope="module")
def _release_the_tables():
    """Tables that stayed on the GPU would leave gaps in its pool, for a later test of memory."""
    yield
    fitted.cache_clear()
    index_in_layers.cache_clear()
    gc.collect()


@every_metric
@pytest.mark.parametrize("n_layers", [1, 3])
def test_codes_in_no_index(gpu, metric, n_layers):
    compressor = fitted(metric, n_layers)
    codes = compressor.encode(np.vstack([ROWS, np.zeros(WIDTH)]))
    strided = gpu.asarray(np.asfortranarray(codes[::-1]))[::-1]
    for queries in (QUERIES[:1], QUERIES):
        found = compressor.search(gpu.asarray(queries), strided, 7)
        assert all(isinstance(part, gpu.ndarray) for part in found)
        assert_same(found, compressor.search(queries, codes, 7))


@pytest.mark.parametrize("n_layers", [1, 2])
@pytest.mark.parametrize("free_bytes", [2**30, 20_000], ids=["whole", "in parts"])
def test_the_first_of_tied_rows_wins(gpu, monkeypatch, n_layers, free_bytes):
    compressor = fitted("cosine", n_layers)
    codes = compressor.encode(ROWS)
    codes[5::60] = codes[5]
    streaming = Compressor._of(compressor._codec, "cuda", None)
    monkeypatch.setattr(memory, "free_bytes", lambda space=None: free_bytes)
    rows = streaming.search([ROWS[5], np.zeros(WIDTH), ROWS[5]], codes, 9)[1]
    assert_array_equal(rows, [5 + 60 * np.arange(9), np.arange(9), 5 + 60 * np.arange(9)])


@pytest.mark.usefixtures("gpu")
@every_metric
def test_an_index_in_layers_with_removed_rows_and_filters(metric):
    index = index_in_layers(metric)
    assert_as_on_the_host(index, QUERIES, 10)
    assert_as_on_the_host(index, QUERIES[:3], 10, allowed=[index.ids[::2], index.ids[-3:], []])
    assert_as_on_the_host(index, QUERIES[:1], 10, probe=0.1)
    assert_array_equal(on_gpu(index).search(np.zeros(WIDTH), 1)[1], index.search(0 * ROWS[0], 1)[1])


def test_layers_tell_apart_rows_that_float32_could_not_score(gpu):
    compressor = fitted("l2", 3)
    rows = 5 * ROWS[0] + 3e-4 * ROWS[:200]
    codes = compressor.encode(rows)
    distances, found = compressor.search(rows[:4], gpu.asarray(codes), 2)
    assert_array_equal(host(found)[:, 0], np.arange(4))
    assert_allclose(distances[:, 1], compressor.search(rows[:4], codes, 2)[0][:, 1], rtol=0.05)


def test_layers_go_in_parts_when_the_memory_runs_out(gpu, monkeypatch):
    index = index_in_layers("l2")
    monkeypatch.setattr(memory, "free_bytes", lambda space=None: 2**19)
    with refusing_more_than(gpu, 40_000):  # too few for all the decoded rows
        assert_as_on_the_host(index, QUERIES, 3)


def test_selection_prefers_the_lower_numbers_among_equal_keys(gpu):
    rng = np.random.default_rng(0)
    keys = rng.integers(0, 3, 9000)
    numbers = rng.permutation(9000) << 28
    best = cuda_select.best(gpu.asarray(np.stack([keys, numbers], axis=1)[None], "u8"), 7).get()
    assert_array_equal(np.sort(best[0, :, 1]), np.sort(numbers[keys == 2])[:7])


@every_metric
def test_few_launches_and_no_sort(emulator, gpu, metric):
    queries = gpu.asarray(QUERIES)
    index = index_in_layers(metric)
    own = [index.ids[query::2] for query in range(len(queries))]
    with emulator.meter(traffic=False) as used:
        index.search(queries, 10, allowed=own, probe=0.5)
    meters = [used]
    for n_layers in (1, 3):
        compressor = fitted(metric, n_layers)
        codes = gpu.asarray(compressor.encode(ROWS))
        with emulator.meter(traffic=False) as used:
            compressor.search(queries, codes, 10)
        meters.append(used)
    for used in meters:
        assert used.launches <= 20
        assert not any("sort" in name for name in used.calls)


def test_codes_on_another_gpu(gpu):
    if gpu.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("There is only one GPU.")
    compressor = fitted("ip", 1)
    codes = compressor.encode(ROWS)
    elsewhere = Compressor._of(compressor._codec, "cuda:1", None)
    found = elsewhere.search(QUERIES, gpu.asarray(codes), 3)
    assert_same(found, compressor.search(QUERIES, codes, 3))


@pytest.mark.parametrize(
    ("k", "dtype", "order"), [(1, "f4", "C"), (7, "f8", "F"), (600, "f4", "C")]
)
def test_the_best_rows_of_a_matrix_of_scores(emulator, gpu, k, dtype, order):
    scores = np.random.default_rng(0).integers(-150, 150, (3001, 3)).astype(dtype)  # with ties
    space = Space.of(gpu.asarray(scores))
    found = best_for(space)(space, 3, k)
    expected = ThresholdBest(HOST, 3, k)
    with emulator.meter(traffic=False) as used:
        for start, stop in [(0, 3), (3, 2051), (2051, 3001)]:
            found.offer(gpu.asarray(np.array(scores[start:stop], order=order)), start)
            expected.offer(scores[start:stop], start)
        for part, expected_part in zip(found.result(), expected.result(), strict=True):
            assert_array_equal(host(part), expected_part)
    assert not any("sort" in name for name in used.calls)
