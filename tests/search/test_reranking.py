"""An index and loose codes rerank alike, from a function too, and notice the wrong rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import host
from test_compressor import Q, X
from test_index import NAMES, fitted

from arraypca import Compressor, Index, open_matrix
from arraypca._search import reranking

ROWS = X[:1500]


@pytest.fixture(params=["index", "codes"])
def search(request):
    """A search of `ROWS`, whose ids are their numbers."""
    if request.param == "codes":
        codes = fitted().encode(ROWS)
        return lambda queries, k, **options: fitted().search(queries, codes, k, **options)
    index = Index(fitted())
    index.add(ROWS)
    return index.search


def test_a_function_is_asked_once_for_the_short_list(search):
    calls = []
    found = search(Q[0], 5, rerank=lambda ids: calls.append(ids) or ROWS[ids], shortlist=30)
    assert [sorted(ids) for ids in calls] == [sorted(search(Q[0], 30)[1][0])]
    assert_array_equal(found, search(Q[0], 5, rerank=ROWS, shortlist=30))


def test_a_large_batch_asks_for_its_rows_in_turns(search, monkeypatch):
    monkeypatch.setattr(reranking, "_CELLS_AT_ONCE", 3 * 200 * ROWS.shape[1])
    calls = []
    found = search(Q[:8], 5, rerank=lambda ids: calls.append(ids) or list(ROWS[ids]))
    assert_array_equal(found, search(Q[:8], 5, rerank=ROWS))
    assert [len(set(ids)) == len(ids) <= 600 for ids in calls] == [True] * 3


def test_a_function_may_return_rows_of_any_backend(backend):
    index = Index(fitted())
    index.add(ROWS[:100])
    scores, ids = index.search(backend(Q[:2]), 3, rerank=lambda ids: backend(ROWS[ids]))
    wanted = index.search(Q[:2], 3, rerank=ROWS)
    assert_allclose(host(scores), wanted[0], rtol=1e-5)
    assert_array_equal(host(ids), wanted[1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rerank": lambda ids: ROWS[ids[1:]]}, "returned 199 rows for 200 ids"),
        ({"rerank": lambda ids: ROWS[ids[::-1]]}, r"id \d+ does not match.*order of the ids"),
        ({"rerank": lambda ids: ROWS[np.sort(ids)]}, "in the order of the ids"),
        ({"rerank": lambda ids: ROWS[ids, 1:]}, "expecting 96"),
        ({"rerank": lambda ids: ROWS[ids] * np.where(ids == 7, np.nan, 1)[:, None]}, "id 7,"),
        ({"rerank": ROWS[::-1]}, r"id \d+ does not match.*in which they were added"),
        ({"rerank": ROWS, "shortlist": 4}, "at least 5, which is k"),
        ({"rerank": lambda ids: None}, "rerank must return an array"),
        ({"rerank": True}, "rerank=True"),
        ({"shortlist": 50}, "there is no rerank"),
    ],
)
def test_what_is_refused(search, options, message):
    with pytest.raises(ValueError, match=message):
        search(ROWS[7], 5, **options)


def test_a_few_stale_rows_fail_no_search_by_id(tmp_path):
    index = Index(fitted())
    index.add(ROWS, NAMES[:1500])
    index.add(X[1500:1530], NAMES[:1500:50], replace=True)
    pd.DataFrame({"name": NAMES[:1500], "v": list(ROWS)}).to_parquet(tmp_path / "old.parquet")
    row_of = dict(zip(NAMES, ROWS, strict=False))
    for originals in (
        open_matrix(tmp_path / "old.parquet", id_column="name"),
        lambda ids: [row_of[name] for name in ids],
    ):
        for row in range(1, 20):
            assert index.search(ROWS[row], 1, rerank=originals, shortlist=40)[1] == NAMES[row]
        assert index.search(ROWS[50], 1, rerank=originals, allowed=NAMES[:101:50])[1] == NAMES[50]
        with pytest.raises(ValueError, match=f"id '{NAMES[0]}' does not match"):
            index.search(Q[0], 1, rerank=originals, allowed=NAMES[:1500:50])
    with pytest.raises(ValueError, match="does not match"):  # two rows that have changed places
        index.search(Q[0], 1, rerank=lambda ids: [row_of[n] for n in ids[::-1]], allowed=NAMES[1:3])


@pytest.mark.filterwarnings("ignore:Drift")
@pytest.mark.parametrize("n_bytes", [4, 24, 160])
def test_true_rows_pass_the_check_however_badly_they_are_coded(n_bytes):
    index = Index(fitted(n_bytes=n_bytes))
    odd = np.random.default_rng(0).standard_cauchy((8, 96)).astype("f4")
    index.add(odd)
    for originals in (odd, odd.astype("f2")):
        assert index.search(odd[3], 1, rerank=originals)[1] == 3


def test_a_float16_copy_of_rows_far_from_zero_passes_the_check():
    rows = ROWS / ROWS.std() + 1000
    index = Index(Compressor(n_bytes=64, metric="l2").fit(rows))
    index.add(rows)
    assert index.search(rows[3], 1, rerank=rows.astype("f2"), shortlist=8)[1] == 3


@pytest.mark.parametrize("n_removed", [0, 30])
def test_an_original_that_was_edited_in_place_is_noticed_after_later_rows(n_removed):
    index = Index(fitted())
    index.add(X[:1000])
    index.remove(range(0, 10 * n_removed, 10))
    index.add(X[1500], [998], replace=True)
    index.add(X[1000:1010], range(1000, 1010))
    rows = X[:1010].copy()
    rows[998] = X[1500]
    index.search(Q[0], 5, rerank=rows[index.ids])
    with pytest.raises(ValueError, match=r"id 999 does not match.*replaced row last"):
        index.search(Q[0], 5, rerank=rows[np.sort(index.ids)], allowed=index.ids[:900])


def test_later_originals_do_not_pass_for_the_removed_ones():
    index = Index(fitted())
    index.add(X[:1000])
    index.remove(990)
    index.search(Q[0], 5, rerank=X[:1001])
    with pytest.raises(ValueError, match="id 999 does not match"):
        index.search(Q[0], 5, rerank=np.delete(X[:1001], 990, axis=0), allowed=range(900))
