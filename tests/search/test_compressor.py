"""The Compressor keeps neighbours, by any metric and with any input."""

import itertools
import pickle

import numpy as np
import pytest
from oracle import host
from scipy.sparse import csr_array

from arraypca import Compressor, Index, open_matrix
from arraypca._backend.space import HOST_SINGLE, Space, to_numpy
from arraypca._reference import planted
from arraypca._search.codes import bits, trellis
from arraypca._search.scan.best import SortedBest, ThresholdBest

METRICS = ["cosine", "ip", "l2"]
ROWS = planted(9200, 96) * np.random.default_rng(0).lognormal(0, 0.2, (9200, 1)).astype("f4")
Q, FITTED, X = np.split(ROWS, [200, 3200])
RECIPES = [{"n_bytes": 24}, {"n_components": 48}, {"n_components": 48, "dtype": "int8"}]


def scores_of(Q, X, metric):
    """In float64, higher when better."""
    Q, X = host(Q), host(X)
    if metric == "cosine":
        Q, X = (rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in (Q, X))
    return Q @ X.T if metric != "l2" else 2 * Q @ X.T - (X * X).sum(1) - (Q * Q).sum(1)[:, None]


def best(Q, X, metric):
    return np.argsort(-scores_of(Q, X, metric), axis=1)[:, :10]


def recall(found, true):
    return np.mean([len(set(a) & set(b)) / 10 for a, b in zip(host(found), true, strict=True)])


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(
    ("dtype", "least"), [("float32", 0.999), ("float16", 0.99), ("int8", 0.93)]
)
def test_plain_vectors_compare_directly(metric, dtype, least):
    compressor = Compressor(96, metric=metric, dtype=dtype).fit(FITTED)
    codes, queries = compressor.encode(X), compressor.encode_queries(Q)
    assert codes.dtype == queries.dtype == dtype
    assert recall(best(queries, codes, metric.replace("cosine", "ip")), best(Q, X, metric)) > least


def test_l2_vectors_carry_the_length_that_was_left_out():
    compressor = Compressor(20, metric="l2").fit(FITTED)
    codes = compressor.encode(X)
    left_out = np.linalg.norm(X - compressor.decode(codes), axis=1)
    np.testing.assert_allclose(codes[:, -1], left_out, rtol=1e-3)
    assert not compressor.encode_queries(Q)[:, -1].any()


@pytest.mark.parametrize("metric", METRICS)
def test_packed_codes_beat_plain_vectors_of_their_size(metric):
    def measured(**size):
        compressor = Compressor(**size, metric=metric).fit(FITTED)
        codes = compressor.encode(X)
        assert codes[0].nbytes == compressor.code_size_ <= size.get("n_bytes", 32)
        return recall(compressor.search(Q, codes, 10)[1], best(Q, X, metric))

    assert measured(n_bytes=32) > max(0.8, measured(n_components=32, dtype="int8") + 0.04)
    assert measured(n_bytes=1000) > 0.985


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("recipe", [RECIPES[0], {"n_components": 96, "dtype": "int8"}])
def test_search_scores_the_decoded_rows_and_rerank_the_originals(tmp_path, metric, recipe):
    compressor, sign = Compressor(**recipe, metric=metric).fit(FITTED), -1 if metric == "l2" else 1
    codes = compressor.encode(X, out=tmp_path / "codes.npy")
    scores, rows = compressor.search(Q, codes, 10)
    asked = Q / np.linalg.norm(Q, axis=1, keepdims=True) if metric == "cosine" else Q
    expected = scores_of(asked, compressor.decode(codes), metric.replace("cosine", "ip"))
    np.testing.assert_allclose(sign * scores, -np.sort(-expected)[:, :10], atol=1e-4)
    np.testing.assert_allclose(sign * scores, np.take_along_axis(expected, rows, 1), atol=1e-4)
    np.save(tmp_path / "X.npy", X)
    scores, rows = compressor.search(Q, codes, 10, rerank=open_matrix(tmp_path / "X.npy"))
    assert recall(rows, best(Q, X, metric)) > 0.995
    exact = np.take_along_axis(scores_of(Q, X, metric), rows, 1)
    np.testing.assert_allclose(sign * scores, exact, rtol=1e-6)


@pytest.mark.usefixtures("two_threads")
def test_ties_go_to_the_earlier_row_and_k_may_be_every_row():
    compressor = Compressor(n_bytes=24).fit(FITTED)
    codes = np.tile(compressor.encode(X[:1]), (20_000, 1))
    assert compressor.search(0 * Q[:1], codes, 5)[1].tolist() == [[0, 1, 2, 3, 4]]
    assert sorted(compressor.search(Q[:1], compressor.encode(X), len(X))[1][0]) == list(
        range(len(X))
    )
    assert compressor.search(Q[:0], codes, 5)[0].shape == (0, 5)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(
    "recipe", [RECIPES[0], *({"n_components": 96, "dtype": t} for t in ("int8", "float16"))]
)
def test_zero_rows_and_rows_out_of_range(metric, recipe):
    compressor = Compressor(**recipe, metric=metric).fit(np.vstack([FITTED, 0 * Q]))
    restored = compressor.decode(compressor.encode(np.vstack([X[:20] * 1e7, 0 * X[:1]])))
    assert np.diag(scores_of(restored[:20], X[:20], "cosine")).min() > 0.85
    assert np.linalg.norm(restored[20]) < (0.6 if metric == "l2" else 1e-9)
    assert compressor.encode(X[:0]).shape == (0, compressor.encode(X[:1]).shape[1])


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("size", [2.0**-90, 2.0**90])
def test_the_unit_of_the_rows_does_not_matter(metric, recipe, size):
    found = []
    for unit in (1, np.float32(size)):
        compressor = Compressor(**recipe, metric=metric).fit(FITTED * unit)
        found.append(compressor.search(Q * unit, compressor.encode(X * unit), 10)[1])
    assert recall(*found) > 0.99


def at_every_scale(rows, dtype):
    """Give the rows times 1, 0 and some extreme numbers in turn, and then times only 1 or 0."""
    exponents = [-100, -70, 70, 100] if dtype == "f4" else [-1000, -530, -140, 140, 1000]
    scales = np.resize([1, 0, *np.ldexp(1.0, exponents)], (len(rows), 1))
    return (rows * scales).astype(dtype), (rows * (scales > 0)).astype(dtype)


@pytest.mark.backends("numpy", "strict", "cupy")
@pytest.mark.parametrize("recipe", [{"n_bytes": 12}, {"n_components": 9}])
@pytest.mark.parametrize(("dtype", "unit"), [("f4", 2.0**80), ("f8", 1)])
def test_cosine_does_not_depend_on_the_scale_of_a_row(backend, recipe, dtype, unit):
    if dtype == "f8" and not backend.has_double:
        pytest.skip("This device has no float64.")
    compressor = Compressor(**recipe).fit(FITTED[:300, :21] * np.float32(unit))
    scaled, ordinary = at_every_scale(X[:14, :21], dtype)
    codes = compressor.encode(backend(ordinary))
    for some in (slice(None), slice(2, 3)):  # a short row alone has no long one to give it away
        found = compressor.decode(compressor.encode(backend(scaled[some])))
        np.testing.assert_allclose(host(found), host(compressor.decode(codes))[some], atol=1e-5)
    found = compressor.encode_queries(backend(scaled))
    np.testing.assert_allclose(host(found), compressor.encode_queries(ordinary), atol=1e-5)
    for rerank, expected_rerank in [(None, None), (backend(scaled), ordinary)]:
        found = compressor.search(backend(scaled), codes, 3, rerank=rerank)[0]
        expected = compressor.search(ordinary, to_numpy(codes), 3, rerank=expected_rerank)[0]
        np.testing.assert_allclose(host(found), expected, atol=1e-5)


@pytest.mark.backends("numpy", "cupy")
@pytest.mark.parametrize("n_bytes", [12, 100], ids=["packed", "layers"])
def test_a_cosine_index_takes_rows_and_queries_of_any_scale(backend, n_bytes):
    device = "cuda" if Space.of(backend(X[:1])).is_gpu else "cpu"
    compressor = Compressor(n_bytes=n_bytes).fit(FITTED[:300, :21])
    scaled, ordinary = at_every_scale(X[:14, :21], "f8")
    index = Index(compressor)
    index.device = device
    index.add(scaled)
    expected = compressor.search(ordinary, compressor.encode(ordinary), 3)[0]
    np.testing.assert_allclose(index.search(scaled, 3)[0], expected, atol=1e-5)
    reranked = index.search(scaled, 1, rerank=scaled)[0]
    np.testing.assert_allclose(reranked[:, 0], ordinary.any(axis=1), atol=1e-6)
    for value, message in [(np.nan, "NaN"), (np.inf, "infinity")]:
        scaled[1, 4] = value  # in a row that is otherwise zero
        with pytest.raises(ValueError, match=message):
            index.add(scaled)
        with pytest.raises(ValueError, match=message):
            index.search(scaled, 1)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("rows", [X[:2], X[:, :1], X[:50], np.ones((300, 5)), np.zeros((300, 5))])
def test_degenerate_fits_restore_their_own_rows(metric, rows):
    compressor = Compressor(n_bytes=200, metric=metric).fit(rows)
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    expected = rows / np.maximum(lengths, 1e-30) if metric == "cosine" else rows
    restored = compressor.decode(compressor.encode(rows))
    assert np.linalg.norm(restored - expected) <= 0.015 * np.linalg.norm(expected) + 1e-6
    # Spreads from so few rows are rough, so an odd coordinate is clipped.
    np.testing.assert_allclose(restored, expected, atol=0.1 * np.abs(expected).max() + 1e-6)


@pytest.mark.parametrize("recipe", RECIPES)
def test_every_backend(backend, recipe):
    compressor = Compressor(**recipe).fit(backend(FITTED))
    codes = compressor.encode(backend(X))
    scores, rows = compressor.search(backend(Q), codes, 10, rerank=backend(X))
    assert all(map(backend.holds, (codes, scores, rows, compressor.decode(codes))))
    assert recall(rows, best(Q, X, "cosine")) > 0.98
    np.testing.assert_array_equal(
        host(pickle.loads(pickle.dumps(compressor)).encode(backend(X))), host(codes)
    )


def test_sparse_rows_and_a_gpu(gpu):
    expected = Compressor(48).fit(FITTED).encode(X)
    found = Compressor(48, device="cuda").fit(csr_array(FITTED)).encode(csr_array(X))
    np.testing.assert_allclose(found @ found[0], expected @ expected[0], atol=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "exactly one"),
        ({"n_components": 3, "n_bytes": 9}, "exactly one"),
        ({"n_bytes": 3}, "at least 4"),
        ({"n_bytes": 9, "dtype": "int8"}, "when n_bytes is given"),
        ({"n_components": 97}, "at most 96"),
        ({"n_components": 3, "metric": "dot"}, "'cosine', 'ip', 'l2'"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        Compressor(**options).fit(FITTED)


@pytest.mark.parametrize("recipe", RECIPES)
def test_bad_input(recipe):
    compressor, spoilt = Compressor(**recipe).fit(FITTED), X.copy()
    codes, spoilt[77, 4] = compressor.encode(X), np.inf
    for method in (compressor.fit, compressor.encode, lambda Q: compressor.search(Q, codes, 1)):
        with pytest.raises(ValueError, match="infinity at row 77, column 4"):
            method(spoilt)
    with pytest.raises(ValueError, match="codes has 96 columns of float32"):
        compressor.search(Q, X, 1)
    with pytest.raises(ValueError, match="k=9 is more than the 5 rows"):
        compressor.search(Q, codes[:5], 9)
    with pytest.raises(ValueError, match="rerank has 200 rows"):
        compressor.search(Q, codes, 1, rerank=Q)


def test_fields_survive_packing(backend):
    rng = np.random.default_rng(0)
    widths = rng.integers(1, 9, 50)
    fields = rng.integers(0, 2 ** widths[:, None], (50, 7))
    there = backend(fields.astype("i2"))
    with (space := Space.of(there)).device.active():
        coder = bits.BitPacker(widths, space)
        packed, unpacked = to_numpy(coder.pack(there)), to_numpy(coder.unpack(coder.pack(there)))
    np.testing.assert_array_equal(unpacked, fields)
    written = "".join(
        f"{value:0{width}b}" for value, width in zip(fields[:, 0], widths, strict=True)
    )
    assert "".join(f"{byte:08b}" for byte in packed[0]).startswith(written)


def test_the_trellis_finds_the_best_of_all_paths(backend):
    widths, weights = np.array([3, 2, 2, 1, 1, 1]), np.geomspace(1, 0.1, 6, dtype="f4")
    coder = trellis.Trellis(trellis.gaussian_levels(), widths, weights, HOST_SINGLE)
    every = coder.decode(np.array(list(itertools.product(*map(range, 2**widths))), "i2").T)
    values = np.random.default_rng(0).standard_normal((6, 200))
    least = (weights @ (every[:, None] - values[..., None]).transpose(1, 0, 2) ** 2).min(axis=1)
    there = backend(values.astype("f4"))
    with (space := Space.of(there)).device.active():
        coder = trellis.Trellis(trellis.gaussian_levels(), widths, weights, space)
        found = weights @ (host(coder.decode(coder.encode(there))) - values) ** 2
    np.testing.assert_allclose(found, least, atol=2e-3)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(
    "recipe", [{"n_bytes": 96}, *({"n_components": 96, "dtype": t} for t in ("int8", "float32"))]
)
@pytest.mark.parametrize("size", [100, 1e7])
def test_one_long_row_in_the_fit_does_not_spoil_the_rest(metric, recipe, size):
    compressor = Compressor(**recipe, metric=metric).fit(np.vstack([FITTED, Q[:1] * size]))
    assert recall(compressor.search(Q, compressor.encode(X), 10)[1], best(Q, X, metric)) > 0.92


def test_values_beyond_float32_and_codes_of_another_type_are_refused():
    with pytest.raises(ValueError, match="between 1e-30 and 1e37"):
        Compressor(4, metric="ip").fit(FITTED.astype("f8") * 1e100)
    with pytest.raises(ValueError, match="4 columns of int8"):
        Compressor(4).fit(FITTED).decode(np.zeros((1, 4), np.int8))


def test_the_work_of_a_search_grows_as_the_queries_do(monkeypatch):
    compressor = Compressor(8).fit(FITTED)
    codes, sorted_keys, lexsort = compressor.encode(X[:300]), [], np.lexsort
    monkeypatch.setattr(
        np, "lexsort", lambda keys: sorted_keys.append(len(keys[0])) or lexsort(keys)
    )

    def work(copies):
        sorted_keys.clear()
        compressor.search(np.tile(Q, (copies, 1)), codes, 10)
        return sum(sorted_keys), max(sorted_keys)

    (few, longest), (many, still_longest) = work(40), work(400)
    assert many < 11 * few
    assert still_longest < 2 * longest


@pytest.mark.parametrize("metric", METRICS)
def test_float16_vectors_keep_the_recall_of_a_plain_cast(metric):
    rows = np.random.default_rng(0).standard_normal((4000, 128)) + 10
    rows[::2] *= -1 if metric == "l2" else 1  # so that centring does not remove what they share
    queries, rows = np.split((rows / np.linalg.norm(rows, axis=1)[:, None]).astype("f4"), [200])
    compressor, true = (
        Compressor(128, metric=metric, dtype="float16").fit(rows),
        best(queries, rows, metric),
    )
    cast = recall(best(queries, rows.astype("f2"), metric.replace("cosine", "ip")), true)
    assert recall(compressor.search(queries, compressor.encode(rows), 10)[1], true) > cast - 0.02


@pytest.mark.parametrize("k", [1, 7, 600])
def test_the_best_rows_by_sorting_are_those_by_thresholds(backend, k):
    scores = np.random.default_rng(0).integers(0, 300, (3001, 5)).astype("f4")  # with many ties
    with (space := Space.of(backend(scores))).device.active():
        portable, native = SortedBest(space, 5, k), ThresholdBest(HOST_SINGLE, 5, k)
        for start, stop in [(0, 3), (3, 2051), (2051, 3001)]:
            portable.offer(backend(scores[start:stop]), start)
            native.offer(scores[start:stop], start)
    for found, expected in zip(portable.result(), native.result(), strict=True):
        np.testing.assert_array_equal(to_numpy(found), expected)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(
    "recipe", [{"n_bytes": 12}, {"n_bytes": 6}, {"n_components": 9, "dtype": "int8"}]
)
@pytest.mark.backends("strict", "torch", "torch-view", "cupy", "torch-cuda", "jax-gpu")
def test_every_backend_gives_numpys_codes_and_scores(backend, metric, recipe):
    rows = np.vstack([X[:499, :20], np.zeros((1, 20), "f4")])
    compressor = Compressor(**recipe, metric=metric).fit(FITTED[:, :20])
    codes = compressor.encode(rows)
    assert (host(compressor.encode(backend(rows))) == codes).mean() > 0.99
    np.testing.assert_allclose(
        host(compressor.decode(backend(codes))), compressor.decode(codes), atol=1e-5
    )
    found, expected = (
        compressor.search(f(rows[:9]), f(codes), 4)[0] for f in (backend, np.asarray)
    )
    np.testing.assert_allclose(host(found), expected, atol=1e-4)
    rows[77, 4] = np.nan
    with pytest.raises(ValueError, match="NaN at row 77, column 4"):
        compressor.encode(backend(rows))
