"""The compiled encoder and scan agree with their portable twins, and layers restore recall."""

import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import host
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from test_compressor import FITTED, METRICS, Q, X, best, recall, scores_of

from arraypca import Compressor, Index, load, save
from arraypca._backend.cpu import blas, extras
from arraypca._backend.space import HOST_SINGLE
from arraypca._search import compressor as compressor_module
from arraypca._search.codes import bits, code_header
from arraypca._search.scan import host_search, stages, tiles
from arraypca._search.scan.found import Part
from arraypca._search.scan.scanner import Scanner

needs_numba = pytest.mark.skipif(not extras.has_numba(), reason="numba is not installed")


def rows_of(kind, n=6000, p=48):
    rng = np.random.default_rng(0)
    noise = rng.standard_normal((n, p))
    rows = {
        "clusters": lambda: noise + 1000 * rng.standard_normal((20, p))[rng.integers(20, size=n)],
        "offset": lambda: noise + 3000,
        "spikes": lambda: noise * (rng.random((n, p)) < 0.04) + 0.01 * noise[::-1],
        "heavy tails": lambda: rng.standard_t(2, (n, p)) * np.geomspace(10, 0.1, p),
        "narrow": lambda: noise[:, :3],
        "one column": lambda: noise[:, :1],
        "noise": lambda: noise,
    }[kind]()
    return np.split(rows.astype("f4"), [100])


@needs_numba
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("n_bytes", [6, 13, 48, 100])
def test_the_compiled_routes_give_the_portable_results(monkeypatch, metric, n_bytes):
    compressor = Compressor(n_bytes=n_bytes, metric=metric).fit(FITTED)
    rows = np.vstack([X[:2001], 0 * X[:1], 1e6 * X[:1], np.eye(96, dtype="f4")[:5]])
    codes, found = compressor.encode(rows), compressor.search(Q, compressor.encode(rows), 10)
    monkeypatch.setattr(compressor_module, "_CELLS_WORTH_COMPILING", 0)
    monkeypatch.setattr("arraypca._search.scan.scanner._ROWS_AT_ONCE", 700)
    assert (compressor.encode(rows) == codes).all(axis=1).mean() > 0.99
    scores, indices = compressor.search(Q, codes, 10)
    assert_allclose(scores, found[0], rtol=1e-3, atol=1e-4)
    assert np.mean(indices == found[1]) > 0.99


@needs_numba
@pytest.mark.parametrize("metric", ["cosine", "l2"])
@pytest.mark.parametrize("n_bytes", [6, 21, 100])
def test_tiles_hold_any_bytes_whole(monkeypatch, metric, n_bytes):
    scanner = Scanner(Compressor(n_bytes=n_bytes, metric=metric).fit(FITTED)._codec)
    codes = np.random.default_rng(0).integers(0, 256, (2100, scanner.width), np.uint8)
    codes[:, 2] &= 0xDF  # gains that leave some scales in range
    segment, order = scanner.segment(codes, 0)
    assert_array_equal(scanner.codes_at(segment, np.arange(len(codes))), codes[order])
    monkeypatch.setattr(extras, "has_numba", lambda: False)
    assert_allclose(scanner.segment(codes, 0)[0].scales, segment.scales.astype(int), atol=1)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", ["spikes", "heavy tails", "narrow", "one column", "noise"])
@pytest.mark.parametrize("n_bytes", [10, 50])
def test_the_bounds_hold_for_rows_that_are_not_gaussian(metric, kind, n_bytes):
    queries, rows = rows_of(kind)
    compressor = Compressor(n_bytes=min(n_bytes, rows.shape[1] + 5), metric=metric).fit(rows)
    (index := Index(compressor)).add(rows)
    asked = queries / np.linalg.norm(queries, axis=1)[:, None] if metric == "cosine" else queries
    exact = scores_of(
        asked, compressor.decode(compressor.encode(rows)), metric.replace("cosine", "ip")
    )
    found = np.take_along_axis(exact, index.search(queries, 10)[1], 1)
    tenth = np.sort(exact)[:, -10:-9]
    assert np.mean(found >= tenth - 1e-6 * np.abs(exact).max(axis=1, keepdims=True)) > 0.998


@pytest.mark.parametrize("is_compiled", [pytest.param(True, marks=needs_numba), False])
def test_a_search_that_is_short_of_rows_stops_once_it_has_scanned_every_list(
    monkeypatch, is_compiled
):
    monkeypatch.setattr(extras, "has_numba", lambda: is_compiled)
    compressor = Compressor(n_bytes=13).fit(FITTED)
    scanner = Scanner(compressor._codec)
    segment, _ = scanner.segment(compressor.encode(X[:5]), 0)
    parts = [Part(segment, segment.removed)]
    assert not scanner.search(Q[:2], parts, 5, 0.01, HOST_SINGLE).vacant.any()
    with pytest.raises(RuntimeError, match="every list found too few rows for k=6"):
        scanner.search(Q[:2], parts, 6, 0.01, HOST_SINGLE)


def test_the_header_has_its_stored_layout():
    values = {
        code_header.CENTROID: 0xAB,
        code_header.ANGLE: 0x337,
        code_header.GAIN: 0x2F,
        code_header.LENGTH: 0x123,
    }
    pieces = np.stack(code_header.pieces_of({f: np.array([v], "i2") for f, v in values.items()}))
    packed = bits.BitPacker(np.array(code_header.piece_widths("l2")), HOST_SINGLE).pack(pieces)
    assert packed.tobytes().hex() == "abcdef1230"
    assert {field: code_header.value_of(field, pieces)[0] for field in values} == values


@pytest.fixture(scope="module")
def wide():
    """Give a scanner whose code has all three stages, a segment, queries and their exact scores."""
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((300, 160))[rng.integers(300, size=6040)]
    rows = (rows + rng.standard_normal(rows.shape)) * np.geomspace(3, 1, 160)
    queries, rows = np.split(rows.astype("f4"), [40])
    compressor = Compressor(n_bytes=60, metric="ip").fit(rows[:1500])
    scanner, codes = Scanner(compressor._codec), compressor.encode(rows)
    assert len(scanner._tables.stages[stages.MIDDLE].pair_bytes)
    segment, order = scanner.segment(codes, 0)
    return scanner, segment, queries, queries @ compressor.decode(codes[order]).T


@needs_numba
@pytest.mark.parametrize(("n_queries", "n_threads"), [(40, 1), (40, 3), (3, 3)])
@pytest.mark.parametrize("passing", [1.0, 0.2, 0.004, "some lists"])
def test_any_filter_and_any_threads_give_the_best_rows(
    monkeypatch, wide, passing, n_queries, n_threads
):
    scanner, segment, queries, exact = wide
    monkeypatch.setattr(host_search, "_SECONDS_TO_START_A_THREAD", 1e-12)
    monkeypatch.setattr(blas, "thread_limit", lambda: n_threads)
    slots = np.arange(len(segment))
    if passing == "some lists":
        allowed = segment.centroids_at(slots) % 8 == 0
    else:
        allowed = np.random.default_rng(0).random(len(slots)) < passing
    parts = [Part(segment, ~tiles.as_bits(allowed))]
    found = scanner.search(queries[:n_queries], parts, 10, 1.0, HOST_SINGLE)
    assert_array_equal(
        found.places, np.argsort(-np.where(allowed, exact, -np.inf))[:n_queries, :10]
    )


@needs_numba
@pytest.mark.parametrize("features", ["", "+avx2,+avx,+ssse3"])
def test_the_byte_shuffle_on_other_processors(features):
    from llvmlite.binding import get_host_cpu_features

    if features and not get_host_cpu_features().get("avx2"):
        pytest.skip("this processor has no AVX2")
    script = """
import numba, numpy as np
from arraypca._backend.cpu.vectors import load, look_up, store
table, nibbles = np.random.default_rng(0).integers(0, 16, (2, 64), np.uint8)
found = np.empty(64, np.uint8)
numba.njit(lambda t, n, f: store(f, 0, look_up(t, 16, load(n, 0, 64))))(table, nibbles, found)
assert (found == table[16 + nibbles]).all()
"""
    settings = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features}
    assert subprocess.call([sys.executable, "-c", script], env=os.environ | settings) == 0


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", ["clusters", "offset"])
def test_more_bytes_bring_recall_toward_one(tmp_path, metric, kind):
    (queries, rows), recalls = rows_of(kind), []
    for n_bytes in (24, 53, 10**6):
        save(Compressor(n_bytes=n_bytes, metric=metric).fit(rows), tmp_path / "model")
        compressor = load(tmp_path / "model")
        assert compressor.code_size_ <= min(n_bytes, 3 * 53)
        found = compressor.search(queries, compressor.encode(rows), 10)[1]
        recalls.append(recall(found, best(queries, rows, metric)))
    assert (np.array(recalls) > [0.55, 0.95, 0.99]).all()


@pytest.mark.parametrize("size", [10, 50, 1000])
def test_an_outlying_coordinate_is_not_clipped(size):
    rows = np.random.default_rng(0).standard_normal((8000, 400)) * np.geomspace(2, 1, 400)
    compressor = Compressor(n_bytes=404, metric="l2").fit(rows)
    odd = rows[:20] + size * compressor._codec.geometry.components[100:120]
    errors = np.linalg.norm(compressor.decode(compressor.encode(odd)) - odd, axis=1)
    assert (errors < 0.05 * np.linalg.norm(odd, axis=1)).all()


@pytest.mark.backends("strict", "torch", "cupy")
def test_layers_on_every_backend(backend):
    queries, rows = rows_of("offset", n=700, p=12)
    compressor = Compressor(n_bytes=30).fit(rows)
    found = compressor.search(backend(queries), compressor.encode(backend(rows)), 10)[1]
    assert recall(host(found), best(queries, rows, "cosine")) > 0.97


def test_a_compressor_ends_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), Compressor(8)).set_output(transform="pandas")
    vectors = pipeline.fit_transform(FITTED)
    assert list(vectors.columns[:2]) == ["compressor0", "compressor1"]
    assert_array_equal(vectors, pipeline[-1].encode(pipeline[0].transform(FITTED)))
