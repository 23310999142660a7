"""CuPy's kernels search an index as decoding every row does, in few launches and little memory."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import host

from arraypca import Compressor, Index
from arraypca._backend import memory
from arraypca._backend.cpu import extras
from arraypca._search.codes.packed import Packed
from arraypca._search.scan.cuda import cuda_search, cuda_select
from arraypca._search.scan.cuda.cuda_scan import CudaScan
from arraypca._search.scan.scanner import Scanner
from arraypca._search.store import filters

METRICS = ["cosine", "ip", "l2"]
RNG = np.random.default_rng(0)
ROWS = RNG.standard_normal((4020, 43)) * np.geomspace(4, 0.05, 43) + 0.5
Q, X = np.split((ROWS * RNG.uniform(0.5, 2, (4020, 1))).astype("f4"), [20])


@pytest.fixture(autouse=True)
def portable_twin(monkeypatch):
    """Make the host decode every row, which needs no compiled loop."""
    monkeypatch.setattr(extras, "has_numba", lambda: False)


@cache
def fitted(metric="cosine", n_bytes=19, width=43):
    return Compressor(n_bytes=n_bytes, metric=metric).fit(X[:600, :width])


def index_of(rows=X, **options):
    """Make an index of three segments, none of which fills its last tile."""
    index = Index(fitted(**options))
    for some in np.split(rows, [len(rows) * 9 // 10 + 1, len(rows) - 7]):
        index.add(some)
    return index


@cache
def with_removed_rows(metric="cosine"):
    index = index_of(metric=metric)
    index.remove(np.arange(0, len(X), 9))
    assert len(index._store.segments) == 3
    return index


def on_gpu(index):
    moved = Index.__new__(Index)
    vars(moved).update(vars(index), device="cuda")
    return moved


def refusing_more_than(gpu, most_bytes):
    """Make CuPy run out of memory for any array of over so many bytes."""

    def allocate(n_bytes):
        if n_bytes > most_bytes:
            raise gpu.cuda.memory.OutOfMemoryError(n_bytes, 0)
        return gpu.get_default_memory_pool().malloc(n_bytes)

    return gpu.cuda.using_allocator(allocate)


def assert_same(found, expected):
    finite = np.isfinite(expected[0])
    largest = np.abs(expected[0][finite]).max(initial=0)
    assert_allclose(host(found[0]), expected[0], rtol=1e-5, atol=2e-5 * largest)
    assert_array_equal(host(found[1]), expected[1])


def assert_as_on_the_host(index, queries, k, **options):
    assert_same(on_gpu(index).search(queries, k, **options), index.search(queries, k, **options))


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("n_queries", [1, 11])
def test_every_metric_with_removed_rows_and_filters(metric, n_queries):
    index = with_removed_rows(metric)
    queries = Q[:n_queries]
    assert_as_on_the_host(index, queries, 10)
    assert_as_on_the_host(index, queries, 10, allowed=index.ids[::70])
    own = [index.ids[query :: 1 + query**3] for query in range(n_queries - 1)] + [[]]
    assert_as_on_the_host(index, queries, 10, allowed=own)


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize(("n_bytes", "width"), [(6, 43), (46, 43), (9, 33), (7, 2), (6, 1)])
def test_codes_of_any_size(n_bytes, width):
    index = index_of(X[:400, :width], metric="ip", n_bytes=n_bytes, width=width)
    assert isinstance(index._scanner.codec.code, Packed)
    assert_as_on_the_host(index, Q[:3, :width], 4)


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize("k", [1, 200, 5000])
def test_any_k(k):
    index = index_of(X[:900])
    found, expected = on_gpu(index).search(Q[:3], k), index.search(Q[:3], k)
    assert_allclose(found[0], expected[0], atol=1e-5)
    assert_array_equal(np.sort(found[1]), np.sort(expected[1]))


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize("allowed", [None, "shared", "own"])
def test_each_query_probes_its_own_lists(allowed):
    index = with_removed_rows()
    each = {
        None: [None] * 4,
        "shared": [index.ids[::200]] * 4,  # so few that more lists are needed
        "own": [index.ids, index.ids[::200], index.ids[:3], index.ids[::2]],
    }[allowed]
    found = on_gpu(index).search(Q[:4], 10, allowed=allowed and each, probe=0.03)
    for query, ids in enumerate(each):
        expected = index.search(Q[query], 10, allowed=ids, probe=0.03)
        assert_same([part[query, None, : expected[0].shape[1]] for part in found], expected)


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("n_queries", [1, 3])
def test_the_first_row_to_be_added_wins_a_tie(metric, n_queries):
    rows = X[:1500].copy()
    rows[5::7] = 3 * X[0]  # more copies than a short list holds, in every segment
    found = on_gpu(index_of(rows, metric=metric)).search(rows[[5] * n_queries], 6)[1]
    assert_array_equal(found[:, -5:] - found[:, -6:-1] > 0, True)
    assert {5, 12, 19, 26, 33} <= set(found[-1])


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize("n_queries", [1, 3])
def test_a_zero_query_ties_rows_of_every_list(n_queries):
    scores, ids = on_gpu(with_removed_rows()).search(np.zeros((n_queries, 43)), 9)
    assert_array_equal(scores, 0)
    assert_array_equal(ids, [[1, 2, 3, 4, 5, 6, 7, 8, 10]] * n_queries)


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize("metric", METRICS)
def test_rows_that_float16_cannot_tell_apart(monkeypatch, metric):
    rows = X[0] + 0.03 * X[:1500]
    rows[:3] *= np.float32([[0], [1e-9], [1e9]])
    index = on_gpu(index_of(rows, metric=metric, n_bytes=40))
    monkeypatch.setattr(cuda_search, "_first_list_length", lambda k: k)
    from_short_lists = index.search(rows[10:18], 5)[0]
    monkeypatch.setattr(cuda_search, "_MOST_SCORED_DIRECTLY", 8)
    float32_error = 1e-6 * (1 if metric == "cosine" else X[0] @ X[0])
    assert_allclose(from_short_lists, index.search(rows[10:18], 5)[0], 1e-6, float32_error)


@pytest.mark.parametrize("metric", METRICS)
def test_tight_clusters_have_sound_bounds_and_take_one_pass(emulator, monkeypatch, metric):
    rng = np.random.default_rng(1)
    centres = rng.standard_normal((3, 43))
    rows = (centres[np.arange(2400) % 3] + 0.05 * rng.standard_normal((2400, 43))).astype("f4")
    index = Index(Compressor(n_bytes=19, metric=metric).fit(rows[:600]))
    index.add(rows)
    rescored = CudaScan.rescored

    def checking_the_bounds(scan, listed):
        exact = rescored(scan, listed)
        assert (exact.get()[:, :, 0] <= listed.get()[:, :, 0]).all()
        return exact

    monkeypatch.setattr(CudaScan, "rescored", checking_the_bounds)
    with emulator.meter(traffic=False) as used:
        on_gpu(index).search(rows[:4], 10)
    assert used.calls["arraypca_decode_rows"] == 1
    on_gpu(index).search(np.vstack([rows[:2], -rows[:1], Q[:1]]), 1100)  # which lists most rows


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_queries_on_the_gpu_in_any_layout(gpu, dtype):
    index = with_removed_rows("l2")
    queries = gpu.asarray(np.asfortranarray(Q.astype(dtype)))[::-5]
    found = index.search(queries, 3)
    assert all(isinstance(part, gpu.ndarray) for part in found)
    assert_same(found, index.search(Q[::-5], 3))


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN"), (1e30, "1e18 times")])
def test_a_query_out_of_range(value, message):
    queries = Q[:3].copy()
    queries[1, 2] = value
    with pytest.raises(ValueError, match=message):
        on_gpu(with_removed_rows("ip")).search(queries, 3)


@pytest.mark.parametrize("count", [5, 300, 20_000])
def test_selection_keeps_the_highest_keys(gpu, count):
    keys = np.stack([RNG.permutation(count), RNG.permutation(count) << 40]).astype(np.uint64)
    keys[:, ::3] = 0
    best = cuda_select.best(gpu.asarray(np.stack([keys, keys // 2], axis=2)), 7).get()
    assert_array_equal(np.sort(best[:, :, 0]), np.sort(np.pad(keys, ((0, 0), (7, 0))))[:, -7:])
    assert_array_equal(best[:, :, 1], best[:, :, 0] // 2)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("n_queries", [1, 20])
def test_few_launches_and_no_sort(emulator, gpu, metric, n_queries):
    index = with_removed_rows(metric)
    queries = gpu.asarray(Q[:n_queries])
    own = [index.ids[query::2] for query in range(n_queries)]
    index.search(queries[:1], 1)
    for options in ({}, {"allowed": own, "probe": 0.5}):
        with emulator.meter(traffic=False) as used:
            index.search(queries, 10, **options)
        assert used.launches <= 20
        assert not any("sort" in name for name in used.calls)
        assert used.downloaded < 200 * n_queries


def test_the_gpu_keeps_only_codes_and_tables(gpu):
    index = on_gpu(index_of())
    pool = gpu.get_default_memory_pool()
    before = pool.used_bytes()
    index.search(Q, 10)
    assert pool.used_bytes() - before < len(X) * (19 + 4) + 50_000


@pytest.mark.parametrize("n_queries", [2, 20])
@pytest.mark.parametrize("is_known", [True, False], ids=["known", "overstated"])
def test_queries_and_rows_go_in_parts(gpu, monkeypatch, n_queries, is_known):
    index = on_gpu(with_removed_rows())
    own = [index.ids[query::2] for query in range(n_queries)]
    expected = index.search(Q[:n_queries], 3, allowed=own)
    most_bytes = 20_000 * n_queries  # too few for the scores of every row
    monkeypatch.setattr(filters, "_FILTER_BYTES_AT_ONCE", 8000)
    monkeypatch.setattr(cuda_search, "_LEAST_ROOM", np.inf if is_known else 1000)
    if is_known:  # and then the first try must succeed
        monkeypatch.setattr(memory, "free_bytes", lambda space: 2 * most_bytes)
    with refusing_more_than(gpu, most_bytes):
        assert_same(index.search(Q[:n_queries], 3, allowed=own), expected)


@pytest.mark.parametrize("most_bytes", [1000, 50_000], ids=["tables", "codes"])
def test_a_gpu_with_no_room_for_the_index(gpu, most_bytes):
    index = on_gpu(index_of())
    with refusing_more_than(gpu, most_bytes), pytest.raises(MemoryError, match="device to 'cpu'"):
        index.search(Q, 3)


@pytest.mark.parametrize(("metric", "n_bytes"), [("cosine", 19), ("ip", 6), ("ip", 46)])
def test_tiles_that_are_filled_on_the_gpu(gpu, metric, n_bytes):
    scanner = Scanner(fitted(metric=metric, n_bytes=n_bytes)._codec)
    codes = np.random.default_rng(0).integers(0, 256, (150, scanner.width), np.uint8)
    found, order = scanner.segment(gpu.asarray(codes), 5)
    expected, expected_order = scanner.segment(codes, 5)
    assert_array_equal(order, expected_order)
    assert_array_equal(found.tiles, expected.tiles)
    assert_allclose(found.scales, expected.scales.astype(int), atol=1)


def test_adding_rows_of_a_gpu_downloads_only_their_codes_and_a_sample(emulator, gpu):
    index = Index(fitted())
    rows = gpu.asarray(X[:640])
    with emulator.meter(traffic=False) as used:
        index.add(rows)
    judged_for_drift = 32 * (X[0].nbytes + 19)
    assert used.downloaded < 640 * (19 + 4) + judged_for_drift  # a centroid and a scale take three
    assert used.calls["arraypca_fill_tiles"] == 1
    assert_array_equal(index.search(X[:20], 1)[1][:, 0], np.arange(20))
