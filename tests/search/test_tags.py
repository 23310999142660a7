"""A search by tags finds what a search of just those rows would."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from oracle import host
from safetensors import safe_open
from test_compressor import Q, X
from test_index import NAMES, fitted

from arraypca import Index, load, save

COUNT = 900
TABLE = pd.DataFrame(
    {
        "tenant": np.random.default_rng(0).choice(["acme", "", "é", "Acme"], COUNT),
        "page": np.random.default_rng(1).integers(-150, 150, COUNT) * 2**40,
    }
)
WHERES = [
    {},
    {"tenant": "acme"},
    {"tenant": ["", "é", "nobody", "\0"]},
    {"page": TABLE.page[5]},
    {"page": np.arange(-150, 100) * 2**40, "tenant": {"Acme"}},
    {"page": [2**70, 1]},
    {"tenant": []},
]


def tagged(compressor=None, count=COUNT):
    index = Index(compressor or fitted())
    for rows in np.split(np.arange(count), [count - 60]):  # two segments
        index.add(X[rows], NAMES[rows], tags=TABLE.iloc[rows])
    return index


def passing(where, table=TABLE):
    holds = np.ones(len(table), bool)
    for name, values in where.items():
        wanted = [values] if np.isscalar(values) else list(values)
        holds &= [value in wanted for value in table[name]]
    return NAMES[table.index[holds]]


def assert_filtered(index, where, table=TABLE):
    every = index.search(Q[0], COUNT, where=where)[1]
    assert sorted(every[0]) == sorted(passing(where, table))
    wanted = index.search(Q[:3], 5, allowed=passing(where, table))
    for found, true in zip(index.search(Q[:3], 5, where=where), wanted, strict=True):
        assert_array_equal(found, true)


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("where", WHERES, ids=range(len(WHERES)))
def test_where(where):
    assert_filtered(tagged(), where)


def test_tags_follow_their_rows_through_any_changes(tmp_path):
    rng, index, table = np.random.default_rng(0), tagged(), TABLE.copy()
    for step, count in enumerate([1, 300, 2, 40]):
        rows = rng.choice(table.index, count, replace=False)
        table.loc[rows, "tenant"] = ["acme", "é"][step % 2]
        index.add(X[rows], NAMES[rows], tags=table.loc[rows, ["page", "tenant"]], replace=True)
        gone = rng.choice(table.index, [3, 250][step == 2], replace=False)
        index.remove(NAMES[gone])
        table = table.drop(gone)
        if step % 2:
            save(index, tmp_path / str(step))
            index = load(tmp_path / str(step))
        for where in WHERES[1:5]:
            assert_filtered(index, where, table)
    assert index.tag_types == {"tenant": str, "page": int}


def test_where_holds_beside_each_allowed_and_rerank(backend):
    index, acme = tagged(count=200), set(passing({"tenant": "acme"}))
    filters = [NAMES[:40], NAMES[130:170], []]
    ids = index.search(backend(Q[:3]), 40, allowed=filters, where={"tenant": "acme"}, rerank=X)[1]
    assert [set(row) - {None} for row in ids] == [acme & set(own) for own in filters]


def test_where_on_the_gpu(gpu):
    index = tagged(copy.copy(fitted()).set_params(device="cuda"), count=200)
    for queries in (Q[:1], Q[:4]):  # which are scored directly, and through bounds
        scores, ids = index.search(gpu.asarray(queries), 5, where={"tenant": "é"})
        index.device = "cpu"
        assert_array_equal(ids, index.search(queries, 5, where={"tenant": "é"})[1])
        assert np.isfinite(host(scores)).all()
        index.device = "cuda"


def test_one_value_serves_every_row_and_older_rows_have_none(tmp_path):
    index = Index(fitted())
    assert index.search(Q[0], 3, where={"tenant": "acme"})[1].shape == (1, 0)
    index.add(X[:100])
    for start in (100, 103):  # the second is merged with the first rows
        index.add(X[start : 2 * start - 97], tags={"tenant": "", "year": start})
        save(index, tmp_path / "index")
        for twin in (index, load(tmp_path / "index")):
            found = twin.search(Q[0], 500, where={"tenant": "", "year": [0, 100, 103]})[1]
            assert sorted(found[0]) == list(range(100, len(index)))
    index.remove(range(100, len(index)))
    save(index, tmp_path / "index")
    assert load(tmp_path / "index").search(Q[0], 3, where={"tenant": ""})[1].size == 0


def test_no_copy_keeps_the_tag_of_a_removed_row(tmp_path):
    index = Index(fitted())
    index.add(X[:100], tags={"owner": ["gone-owner", "old-owner", *["kept-owner"] * 98]})
    index.search(Q[0], 1, where={"owner": "gone-owner"})
    index.remove(0)
    index.add(X[1], 1, tags={"owner": "kept-owner"}, replace=True)
    save(index, tmp_path / "index")
    for stored in (pickle.dumps(index), (tmp_path / "index").read_bytes()):
        assert stored.count(b"-owner") == stored.count(b"kept-owner") == 1


def test_only_an_index_with_tags_takes_format_4(tmp_path):
    for tags, version in ((None, "2"), ({}, "2"), ({"year": 1}, "4")):
        index = Index(fitted())
        index.add(X[:5], tags=tags)
        save(index, tmp_path / "index")
        with safe_open(tmp_path / "index", "np") as file:
            assert file.metadata()["arraypca"] == version


@pytest.mark.parametrize(
    ("tags", "message"),
    [
        (None, "has the tag 'tenant', which these rows lack"),
        ({"tenat": "a", "page": 1}, "has the tag 'tenant'"),
        ({"tenant": ["a"], "page": 1}, "1 values for 2 rows"),
        ({"tenant": ["a", None], "page": 1}, "holds None"),
        ({"tenant": {"a", "b"}, "page": 1}, "no order"),
        ({"tenant": {0: "a", 1: "b"}, "page": 1}, "is a dict"),
        ({"tenant": 1, "page": 1}, "tag 'tenant' are strings"),
        ({"tenant": "a", "page": [0.5, 1]}, "holds 0.5"),
        ({"tenant": "a", "page": 1, 7: 1}, "name must be text"),
        ([{"tenant": "a", "page": 1}] * 2, "tags is a list"),
    ],
)
def test_bad_tags_change_nothing(tags, message):
    index = tagged(count=70)
    with pytest.raises((ValueError, TypeError), match=message):
        index.add(Q[:2], NAMES[:2], tags=tags, replace=True)
    assert_array_equal(index.ids, NAMES[:70])


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"tenat": "acme"}, "no such tag. Its tags are 'tenant', 'page'"),
        ({"tenant": None}, "holds None"),
        ({"tenant": {"$ne": "acme"}}, "is a dict"),
        ({"page": "7"}, "tag 'page' are integers"),
        ({"page": True}, "holds True"),
        ("tenant = 'acme'", "where is a str"),
    ],
)
def test_a_bad_where_is_never_taken_for_no_filter(where, message):
    with pytest.raises((ValueError, TypeError), match=message):
        tagged(count=70).search(Q[0], 1, where=where)
