"""An Index finds what a search of the codes would, under the ids that it was given."""

import copy
import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import host
from sklearn.exceptions import NotFittedError
from test_compressor import FITTED, METRICS, Q, X, best, recall, scores_of

from arraypca import Compressor, Index, load, open_matrix, save
from arraypca._search.scan import tiles
from arraypca._search.store import store

NAMES = np.array([f"doc-{row * 7919 % 6007}é" for row in range(len(X))], object)
NUMBERS = np.random.default_rng(0).permutation(len(X)) * 2**40 - 5


@cache
def fitted(metric="cosine", n_bytes=24):
    return Compressor(n_bytes=n_bytes, metric=metric).fit(FITTED)


def index_of(ids=None, **options):
    index = Index(fitted(**options))
    index.add(X, ids)
    return index


def expected(rows, k=10, **options):
    """The scores and the rows that a search of the codes of these rows gives."""
    compressor = fitted(**options)
    scores, found = compressor.search(Q, compressor.encode(X[rows]), min(k, len(X[rows])))
    return scores, np.arange(len(X))[rows][found]


def assert_found(found, wanted, ids=None):
    assert_allclose(host(found[0]), wanted[0], rtol=1e-3, atol=1e-4)
    assert np.mean(found[1] == (wanted[1] if ids is None else ids[wanted[1]])) > 0.99


@pytest.mark.usefixtures("route", "two_threads")
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("n_bytes", [7, 24, 100, 160])
def test_it_finds_what_the_compressor_does(metric, n_bytes):
    found = index_of(metric=metric, n_bytes=n_bytes).search(Q, 10)
    assert (found[0].dtype, found[1].dtype) == ("float32", "int64")
    assert_found(found, expected(slice(None), metric=metric, n_bytes=n_bytes))


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("ids", [None, NUMBERS, NAMES, NUMBERS.astype("u8")], ids=repr)
def test_any_series_of_changes(ids, tmp_path):
    rng, index, alive, added = np.random.default_rng(0), Index(fitted()), np.zeros(len(X), bool), 0
    named = np.arange(len(X)) if ids is None else ids
    for step, count in enumerate([1, 1, 3000, 2, 1, 70, 1, 400, 1, 1, 900]):
        index.add(X[added : added + count], None if ids is None else ids[added : added + count])
        alive[added : (added := added + count)] = True
        gone = rng.permutation(np.flatnonzero(alive))[: [0, 1, alive.sum() // 3][step % 3]]
        index.remove(named[gone])
        alive[gone] = False
        if step == 6:
            save(index, tmp_path / "index")
            index = load(tmp_path / "index")
        assert len(index) == alive.sum()
        assert_array_equal(index.ids, named[alive])
        assert_found(index.search(Q, 10), expected(alive), named)


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("count", [1, 7, 64, 3000])
def test_a_filter(count):
    index, rows = index_of(NAMES), np.random.default_rng(0).permutation(len(X))[:count]
    found = index.search(Q, 10, allowed=set(NAMES[rows]))
    assert found[1].shape == (len(Q), min(count, 10))
    assert_found(found, expected(np.sort(rows)), NAMES)
    assert index.search(Q, 10, allowed=[*NAMES[rows], *NAMES[rows]])[1].shape == found[1].shape


def test_shapes_at_the_edges():
    index = Index(fitted())
    assert index.search(Q, 3)[1].shape == (len(Q), 0)
    index.add(X[:0], [])
    index.add(X[0], "one")
    index.add(X[1].tolist(), ["two"])
    assert index.search(X[1], 5)[1].tolist() == [["two", "one"]]
    assert index.search(Q[:0], 5)[0].shape == (0, 2)
    assert index.search(Q, 5, allowed=[])[0].shape == (len(Q), 0)
    index.remove("two")
    index.add(X[2], "two")
    index.remove(["one", "two"])
    assert (len(index), index.search(Q, 1)[1].shape) == (0, (len(Q), 0))


@pytest.mark.usefixtures("route", "two_threads")
def test_ties_go_to_the_earlier_row():
    index = Index(fitted())
    for count in (20_000, 300, 5):
        index.add(np.tile(X[:1], (count, 1)))
    index.remove([1])
    assert index.search(np.vstack([X[:1], 0 * X[:1]]), 4)[1].tolist() == [[0, 2, 3, 4]] * 2


@pytest.mark.usefixtures("route")
def test_probing_fewer_lists():
    index, true = index_of(), expected(slice(None))[1]
    shares = [
        recall(np.vstack([index.search(query, 10, probe=probe)[1] for query in Q[:40]]), true[:40])
        for probe in (0.01, 0.1, 0.5)
    ]
    assert 0.1 < shares[0] < shares[1] < shares[2] > 0.95
    found = index.search(Q[:3], 2000, probe=1e-9)[1]  # more than any list holds
    assert [len(set(row)) for row in found] == [2000] * 3


@pytest.mark.parametrize("metric", METRICS)
def test_reranking(tmp_path, metric):
    index, kept = index_of(NAMES, metric=metric), np.arange(len(X)) % 3 > 0
    index.remove(NAMES[~kept])
    np.save(tmp_path / "all.npy", X)
    pd.DataFrame({"name": NAMES, "v": list(X)})[::-1].to_parquet(tmp_path / "by-id.parquet")
    by_id = open_matrix(tmp_path / "by-id.parquet", id_column="name")
    true = best(Q, X[kept], metric)
    exact = np.abs(np.take_along_axis(scores_of(Q, X[kept], metric), true, 1))
    for originals in (X, X[kept], open_matrix(tmp_path / "all.npy"), by_id):
        scores, ids = index.search(Q, 10, rerank=originals)
        same = ids == NAMES[kept][true]
        assert same.mean() > 0.99
        assert_allclose(scores[same], exact[same], rtol=1e-6)


def test_reranking_from_other_rows_is_refused():
    order = np.random.default_rng(0).permutation(len(X))
    index = Index(fitted())
    index.add(X[order], order)
    with pytest.raises(ValueError, match="not those that were added"):
        index.search(Q, 10, rerank=X)
    with pytest.raises(ValueError, match="rerank has 200 rows"):
        index.search(Q, 10, rerank=Q)


@pytest.mark.parametrize(
    ("rows", "ids", "message"),
    [
        (X[:2], [-1, 3], "already has the id 3"),
        (X[:3], [-1, -2, -1], "repeat -1"),
        (X[:2], [-1], "1 ids for 2 rows"),
        (X[:2], ["a", "b"], "are integers"),
        (X[:2], [-1, "b"], "holds 'b'"),
        (X[:2], [-1.5, 2.0], "holds -1.5"),
        (X[:2], pd.Series([-1, None]), "holds nan"),
        (X[:2], [True, False], "holds True"),
        (X[:1], [2**70], "Use strings"),
        (X[:1], None, "already has the id 50. Pass ids"),
        (X[:2, :5], [-1, -2], "expecting 96"),
        (X[:2] * [[1], [np.nan]], [-1, -2], "NaN at row 1"),
    ],
)
def test_a_failed_add_changes_nothing(rows, ids, message):
    index = Index(fitted())
    index.add(X[:50], range(1, 51))
    with pytest.raises(ValueError, match=message):
        index.add(rows, ids)
    assert_array_equal(index.ids, range(1, 51))


def test_other_errors():
    index = index_of(NAMES)
    for call, message in [
        (lambda: index.remove([NAMES[0], "nobody"]), "no row with the id 'nobody'"),
        (lambda: index.remove([NAMES[0]] * 2), "repeat .* Pass each id once"),
        (lambda: index.remove(3), "are strings"),
        (lambda: index.add(X[:1]), "Pass ids"),
        (lambda: index.search(Q, 1, allowed=["nobody"]), "no row with the id"),
        (lambda: index.search(Q, 1, allowed=np.ones(len(X), bool)), "holds True"),
        (lambda: index.search(Q, 0), "k=0"),
        (lambda: index.search(Q, 1, probe=8), "probe=8"),
        (lambda: index.search(Q * np.inf, 1), "infinity at row 0"),
        (lambda: Index(Compressor(4).fit(FITTED)), "n_bytes instead"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert len(index) == len(X)
    with pytest.raises(NotFittedError):
        Index(Compressor(n_bytes=8))


def test_it_keeps_its_own_model_and_ids():
    compressor, ids = Compressor(n_bytes=24).fit(FITTED), NUMBERS.copy()
    index = Index(compressor)
    index.add(X, ids)
    codes = compressor.encode(Q)
    compressor.fit(X[::-1] ** 2)
    ids[:] = 0
    for twin in (index, pickle.loads(pickle.dumps(index)), copy.copy(index)):
        assert_found(twin.search(Q, 10), expected(slice(None)), NUMBERS)
    twin.remove(NUMBERS[0])
    assert len(index) == len(X)
    assert_array_equal(index.compressor.encode(Q), codes)


@pytest.mark.parametrize("ids", [NAMES, NUMBERS], ids=["strings", "integers"])
def test_no_copy_keeps_a_removed_id_or_code(ids, tmp_path):
    index = Index(fitted())
    for rows in (slice(3000), slice(3000, 3100)):  # two segments
        index.add(X[rows], ids[rows])
    index.search(Q, 1, allowed=ids[:3100], rerank=X[:3100])  # which fills what the index caches
    gone = [7, 3007]
    index.remove(ids[gone])
    kept = np.delete(np.arange(3100), gone)

    def stored_form(row):
        return ids[row].encode() if ids is NAMES else ids[row].tobytes()

    save(index, tmp_path / "index")
    for stored in (pickle.dumps(index), (tmp_path / "index").read_bytes()):
        assert stored_form(8) in stored
        assert not any(stored_form(row) in stored for row in gone)
    twins = copy.copy(index), copy.deepcopy(index), pickle.loads(pickle.dumps(index))
    for twin in (*twins, load(tmp_path / "index")):
        (segment,) = twin._store.segments
        every_slot = tiles.rows_of(segment.tiles, np.arange(len(segment.scales)))
        assert every_slot.any(axis=1).sum() == len(segment.ids) == len(kept)
        assert_found(twin.search(Q, 10), expected(kept), ids)


def test_columns_are_checked_by_name():
    table = pd.DataFrame(FITTED).add_prefix("x")
    index = Index(Compressor(n_bytes=24).fit(table))
    index.add(table)
    assert index.search(table.iloc[5], 1)[1] == 5
    with pytest.raises(ValueError, match="same order"):
        index.search(table[table.columns[::-1]], 1)


def test_searches_beside_changes():
    index, done = Index(fitted()), threading.Event()
    index.add(X[:1000])

    def search():
        count = 0
        while not done.is_set() or not count:
            assert index.search(X[:8], 1, rerank=X)[1].ravel().tolist() == list(range(8))
            count += 1

    def add(rows):
        for row in rows:
            index.add(X[row], row)
            if row % 2:
                index.remove(row)

    with ThreadPoolExecutor(3) as pool:
        searches = [pool.submit(search) for _ in range(2)]
        try:
            add(range(1000, 1100))
        finally:
            done.set()
        for finished in searches:
            finished.result()
        list(pool.map(add, np.split(np.arange(1100, 1400), 3)))
    assert sorted(index.ids) == [*range(1000), *range(1000, 1400, 2)]


def test_single_rows_are_merged_a_few_times_each(monkeypatch):
    index, moved, merged = index_of(), [], store.merged
    monkeypatch.setattr(
        store, "merged", lambda parts: moved.append(sum(map(len, parts))) or merged(parts)
    )
    for row in X[:400]:
        index.add(row)
    assert sum(moved) < 20 * 400
    assert len(index._store.segments) <= 5


def test_every_backend(backend):
    index = Index(fitted())
    index.add(backend(X[:2000]), backend(np.arange(2000, dtype="i4")))
    index.remove([3])
    scores, ids = index.search(backend(Q), 10)
    assert backend.holds(scores)
    assert_found((scores, host(ids)), expected(np.r_[:3, 4:2000]))


def test_an_index_stays_on_the_gpu(emulator, gpu):
    index = Index(copy.copy(fitted()).set_params(device="cuda"))
    index.add(X[:4000])
    index.search(Q[:2], 10)
    with emulator.meter(traffic=False) as counts:
        found = index.search(Q[:2], 10)
    assert counts.uploaded < 4000 * 24 / 4
    assert_found(found, [part[:2] for part in expected(slice(4000))])


@pytest.mark.parametrize(("ids", "id_bytes"), [(None, 0), (NUMBERS, 8), (NAMES, 10)], ids=repr)
def test_a_file_holds_little_more_than_the_codes_and_ids(tmp_path, ids, id_bytes):
    save(fitted(), tmp_path / "model")
    save(index_of(ids), tmp_path / "index")
    extra = (tmp_path / "index").stat().st_size - (tmp_path / "model").stat().st_size
    assert extra <= len(X) * (24 + id_bytes + 8)


def test_damage_anywhere_in_a_file_is_found(tmp_path):
    save(index_of(NAMES), path := tmp_path / "index")
    whole = path.read_bytes()
    for place in np.linspace(0, len(whole) - 1, 40).astype(int):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :])
        with pytest.raises(ValueError, match="damaged"):
            load(path)
    path.write_bytes(whole[:-100])
    with pytest.raises(ValueError, match="damaged"):
        load(path)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows does not let it be cut")
def test_a_loaded_index_whose_file_is_cut_short(tmp_path):
    save(index_of(), path := tmp_path / "index")
    index = load(path)
    path.write_bytes(b"cut short")
    with pytest.raises(ValueError, match="written to after it was loaded"):
        index.search(Q, 10)


def test_a_loaded_index_outlives_its_file_but_not_a_write_to_it(tmp_path):
    save(index_of(), path := tmp_path / "index")
    first = load(path)
    first.remove([0])
    save(first, path)
    second = load(path)
    assert_found(first.search(Q, 10), expected(slice(1, None)))
    with path.open("ab") as file:  # since Windows lets nobody cut a mapped file short
        file.write(b"more")
    with pytest.raises(ValueError, match="written to after it was loaded"):
        second.search(Q, 10)


def test_a_search_in_a_new_process_does_not_import_scikit_learn(tmp_path):
    save(index_of(NAMES), tmp_path / "index")
    np.save(tmp_path / "query.npy", X[4])
    script = (
        "import sys; from arraypca._cli import main; main(['search', 'index', 'query.npy', '-k1']);"
        "assert 'sklearn' not in sys.modules"
    )
    printed = subprocess.check_output([sys.executable, "-X", "utf8", "-c", script], cwd=tmp_path)
    assert printed.decode().split()[-1] == NAMES[4]


def test_reranking_notices_a_row_that_was_replaced_in_place():
    index, rows = index_of(np.arange(len(X))), X.copy()
    rows[-300] = Q[0]
    index.remove(len(X) - 300)
    index.add(Q[0], len(X) - 300)
    with pytest.raises(ValueError, match="a replaced row last"):
        index.search(Q[1], 10, rerank=rows)
    coarse = rows[index.ids].astype("f2")
    assert index.search(Q, 1, rerank=coarse)[1][0, 0] == len(X) - 300


def test_reranking_rows_on_a_line():
    line = np.outer(np.arange(1.0, 500), X[0])
    index = Index(Compressor(n_bytes=16, metric="l2").fit(line))
    index.add(line)
    assert index.search(line[7], 1, rerank=line)[1].tolist() == [[7]]


def test_ids_to_add_need_an_order_and_those_to_remove_do_not():
    index = index_of(NAMES)
    with pytest.raises(ValueError, match="is a set"):
        index.add(Q[:2], {"a", "b"})
    with pytest.raises(ValueError, match="holds <NA>"):
        index.add(Q[:2], pd.array(["a", None], "string"))
    index.remove(index.search(Q[0], 3)[1])
    assert len(index) == len(X) - 3


def test_a_file_that_was_only_touched_is_still_read(tmp_path):
    save(index_of(NAMES), tmp_path / "i")
    expected = (index := load(tmp_path / "i")).search(Q, 3)[1]
    os.utime(tmp_path / "i", (1, 1))
    assert_array_equal(index.search(Q, 3)[1], expected)


@pytest.mark.filterwarnings("ignore:Drift")  # so few rows understate the error
def test_a_fit_on_fewer_rows_than_columns_serves_later_rows():
    index = Index(Compressor(n_bytes=X.shape[1]).fit(FITTED[: X.shape[1] // 2]))
    index.add(X)
    assert recall(index.search(Q, 10)[1], best(Q, X, "cosine")) > 0.9
