"""Rows are replaced at once, read back, added as codes, and watched for drift."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from pyarrow import parquet
from test_compressor import METRICS, Q, X
from test_index import NAMES, NUMBERS, fitted

from arraypca import Index, open_matrix, save
from arraypca._cli import main
from arraypca._search.codes.codec import Codec

NOISE = np.random.default_rng(0).standard_normal((100, 96)).astype("f4") * X.std()


def small_index(ids=NAMES, **options):
    index = Index(fitted(**options))
    index.add(X[:200], None if ids is None else ids[:200])
    return index


@pytest.mark.parametrize("ids", [None, NUMBERS, NAMES], ids=["counted", "integers", "strings"])
def test_replacing_some_rows_and_adding_others(ids):
    index, ids = small_index(ids), np.arange(201) if ids is None else ids
    with pytest.raises(ValueError, match="Pass replace=True"):
        index.add(Q[:2], ids[[200, 7]])
    with pytest.raises(ValueError, match="NaN"):
        index.add(Q[:2] * np.nan, ids[[200, 7]], replace=True)
    assert_array_equal(index.ids, ids[:200])
    index.add(Q[:2], ids[[200, 7]], replace=True)
    assert_array_equal(index.ids, ids[np.r_[:7, 8:201, 7]])
    assert_array_equal(index.search(Q[:2], 1)[1].ravel(), ids[[200, 7]])


def test_replacing_needs_ids():
    with pytest.raises(ValueError, match="needs ids"):
        small_index(None).add(Q[0], replace=True)


def test_no_search_sees_a_replaced_row_missing_or_twice():
    index, done = Index(fitted()), threading.Event()
    index.add(X[:60], NAMES[:60], tags={"version": 0})

    def search():
        while True:
            assert sorted(index.search(Q[0], 100)[1][0]) == sorted(NAMES[:60])
            assert index.search(Q[0], 100, where={"version": 1})[1].size in (0, 20)
            if done.is_set():
                return

    def replace(version):
        for _ in range(15):
            index.add(X[:20], NAMES[:20], tags={"version": version}, replace=True)

    with ThreadPoolExecutor(3) as pool:
        searching = pool.submit(search)
        try:
            list(pool.map(replace, [1, 2]))
        finally:
            done.set()
        searching.result()


def test_membership():
    strings, integers = small_index(), small_index(None)
    strings.remove(NAMES[3])
    assert NAMES[2] in strings
    assert not any(one in strings for one in (NAMES[3], "nobody", "", "\0", 2, None))
    assert all(one in integers for one in (0, np.uint8(199), np.array(5)))
    assert not any(one in integers for one in (200, -1, 2**32, 2**70, "5", True))
    assert 0 not in Index(fitted())
    with pytest.raises(TypeError, match="one id"):
        assert [0, 1] in integers


@pytest.mark.parametrize(("metric", "n_bytes"), [("cosine", 24), ("l2", 24), ("ip", 160)])
def test_get_decodes_in_the_order_asked(metric, n_bytes):
    index, compressor = small_index(metric=metric, n_bytes=n_bytes), fitted(metric, n_bytes)
    index.add(X[200], NAMES[200])
    rows = [200, 3, 199, 3]
    found = index.get(NAMES[rows].tolist())
    assert found.dtype == "float32"
    np.testing.assert_allclose(found, compressor.decode(compressor.encode(X[rows])), atol=1e-3)
    assert index.get(NAMES[3]).shape == (1, 96)
    assert index.get([]).shape == (0, 96)
    assert index.get(index.search(Q[:2], 3)[1]).shape == (2, 3, 96)
    with pytest.raises(ValueError, match="no row with the id 'nobody'"):
        index.get(["nobody"])


def test_codes_from_a_file_are_not_encoded_again(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"name": NAMES[:200], "v": list(X[:200])}).to_parquet("rows.parquet")
    save(fitted(), "model")
    assert main(["apply", "model", "rows.parquet", "--id-column", "name", "-o", "c.parquet"]) == 0
    wanted = small_index().search(Q, 5)
    monkeypatch.setattr(Codec, "encoder", None)
    for id_column in ("name", None):
        index = Index(fitted())
        index.add(open_matrix("c.parquet", id_column=id_column), tags={"batch": 1})
        assert index.id_column == "name"
        assert_array_equal(index.search(Q, 5, where={"batch": 1})[1], wanted[1])
    with pytest.raises(ValueError, match="codes of another model"):
        Index(fitted("ip")).add(open_matrix("c.parquet"))

    table = parquet.read_table("c.parquet")
    parquet.write_table(table.append_column("tenant", table["name"]), "wider.parquet")
    parquet.write_table(table.select(["code"]), "bare.parquet")
    for paths in ("wider.parquet", ["c.parquet", "bare.parquet"]):
        with pytest.raises(ValueError, match="Open them with an id_column"):
            Index(fitted()).add(open_matrix(paths))
    index = Index(fitted())
    index.add(open_matrix("wider.parquet", exclude="tenant"))
    assert_array_equal(index.ids, NAMES[:200])


@pytest.mark.parametrize("metric", METRICS)
def test_drift_is_noticed_in_a_batch_and_in_single_rows(metric):
    index = small_index(None, metric=metric)
    with pytest.raises(UserWarning, match="reconstruct much worse"):  # warnings are errors here
        index.add(NOISE)
    assert len(index) == 200
    index.add(np.vstack([X[:31], NOISE[0]]))  # one odd row is no drift
    for row in NOISE[:31]:
        index.add(row)
    with pytest.warns(UserWarning, match="the last 32 rows reconstruct much worse") as caught:
        index.add(NOISE[31])
    assert caught[0].filename == __file__
    assert len(index) == 264


def test_drift_is_noticed_in_a_sixth_of_a_batch():
    with pytest.warns(UserWarning, match="these rows reconstruct much worse"):
        small_index(None).add(np.vstack([X[:500], NOISE]))
