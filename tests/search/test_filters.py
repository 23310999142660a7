"""With a filter for each query, each finds what it would have found alone, and nothing else."""

import copy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import host
from scipy import sparse
from test_compressor import Q, X
from test_index import NAMES, NUMBERS, fitted, index_of

from arraypca import Index
from arraypca._search.scan.scanner import Scanner

pl = pytest.importorskip("polars")

ROWS = [np.arange(0, 900, 3), np.arange(0), np.arange(50, 53), np.arange(0, 900, 3), np.r_[5, 5]]


def assert_as_if_alone(index, queries, filters, found, **options):
    scores, ids = host(found[0]), found[1]
    for row, allowed in enumerate(filters):
        own_scores, own_ids = index.search(queries[row], 10, allowed=allowed, **options)
        count = own_ids.shape[1]
        assert_array_equal(ids[row, :count], own_ids[0])
        assert_allclose(scores[row, :count], own_scores[0], rtol=1e-3, atol=1e-4)
        assert (scores[row, count:] == (np.inf if index.metric == "l2" else -np.inf)).all()
        assert not set(ids[row, count:].tolist()) & set(index.ids.tolist())


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("options", [{}, {"rerank": X}], ids=["codes", "rerank"])
@pytest.mark.parametrize(
    ("ids", "metric", "padding"),
    [(NAMES, "cosine", None), (NUMBERS, "l2", -(2**63)), (NUMBERS.astype("u8"), "ip", 2**64 - 1)],
    ids=["strings", "int64", "uint64"],
)
def test_filters_of_any_size(ids, metric, padding, options):
    index = Index(fitted(metric))
    for rows in (slice(800), slice(800, 900)):  # two segments
        index.add(X[rows], ids[rows])
    index.remove(ids[1])
    filters = [ids[rows] for rows in ROWS]
    found = index.search(Q[:5], 10, allowed=filters, **options)
    assert found[1][1].tolist() == [padding] * 10
    assert_as_if_alone(index, Q, filters, found, **options)


@pytest.mark.usefixtures("route")
def test_probing_stays_within_each_filter():
    index, filters = index_of(), [range(2000), range(2000, 2012), range(3000, 3003)]
    found = index.search(Q[:3], 10, allowed=filters, probe=0.02)
    assert_as_if_alone(index, Q, filters, found, probe=0.02)


@pytest.mark.parametrize("ids", [np.arange(9), NAMES[:9]], ids=["integers", "strings"])
def test_any_container_of_filters(ids):
    index = Index(fitted())
    index.add(X[:9], ids)
    lists = ids.reshape(3, 3).tolist()
    for allowed in [
        lists,
        tuple(map(tuple, lists)),
        list(map(set, lists)),
        [pd.Series(lists[0]), dict.fromkeys(lists[1]).keys(), iter(lists[2])],
        (one for one in lists),
        dict(enumerate(lists)).values(),
        np.array(lists),
        pd.DataFrame(lists),
        pd.Series(lists, index=[2, 1, 0]),
        pl.Series(lists),
    ]:
        found = index.search(Q[:3], 10, allowed=allowed)[1]
        assert list(map(set, found.tolist())) == list(map(set, lists))
    for flat in (ids[:2], list(ids[:2]), iter(ids[:2])):
        found = index.search(Q[:2], 10, allowed=flat)[1]
        assert list(map(set, found.tolist())) == [set(ids[:2])] * 2


def test_the_padding_is_never_the_id_of_a_row():
    index = Index(fitted())
    index.add(X[:3], [-1, -(2**63), 0])
    assert index.search(Q[:2], 1, allowed=[[0], []])[1].tolist() == [[0], [1 - 2**63]]


@pytest.mark.parametrize("rerank", [None, X])
def test_nothing_to_find(rerank):
    index = index_of()
    assert index.search(Q[:2], 5, allowed=[[], set()], rerank=rerank)[1].shape == (2, 0)
    assert index.search(Q[:0], 5, allowed=np.empty((0, 3), int), rerank=rerank)[1].shape == (0, 0)
    assert index.search(Q[:0], 5, rerank=rerank)[1].shape == (0, 5)
    assert Index(fitted()).search(Q[:2], 5, allowed=[[], []], rerank=rerank)[1].shape == (2, 0)


@pytest.mark.parametrize(
    ("allowed", "message"),
    [
        ([[1, 2]], r"1 filter\(s\), but Q has 2"),
        (np.ones((3, 2), int), r"3 filter\(s\), but Q has 2"),
        (np.ones((0, 2), int), r"0 filter\(s\), but Q has 2"),
        ([[1], None], r"allowed\[1\] is None"),
        ([[1], 2], r"allowed\[1\] is 2"),
        ([1, [2]], r"holds \[2\]"),
        ([None, [2]], "holds None"),
        ([[1], ["a"]], r"allowed\[1\] holds 'a'"),
        ([[1], [-7]], "no row with the id -7"),
        (np.ones((2, len(X)), bool), "holds True"),
        ({(1,), (2,)}, "no order"),
    ],
)
def test_filters_that_are_refused(allowed, message):
    with pytest.raises(ValueError, match=message):
        index_of().search(Q[:2], 3, allowed=allowed)


@pytest.mark.parametrize("ids", [NUMBERS, NAMES], ids=["integers", "strings"])
def test_queries_with_the_same_ids_share_a_scan(monkeypatch, ids):
    index, batches, search = index_of(ids), [], Scanner.search

    def spy(self, queries, *arguments):
        batches.append(len(queries))
        return search(self, queries, *arguments)

    monkeypatch.setattr(Scanner, "search", spy)
    first, second = ids[:50], ids[50:99]
    index.search(Q[:5], 3, allowed=[first, second, first, set(first), list(second[::-1])])
    assert batches == [3, 2]


@pytest.mark.parametrize("options", [{}, {"rerank": X}], ids=["codes", "rerank"])
def test_queries_of_every_backend(backend, options):
    index = Index(fitted())
    index.add(X[:900])
    filters = [backend(rows.astype("i4")) for rows in ROWS]
    scores, ids = index.search(backend(Q[:5]), 10, allowed=filters, **options)
    assert backend.holds(scores)
    assert_as_if_alone(index, Q, ROWS, (scores, host(ids)), **options)


def test_an_index_on_the_gpu(gpu):
    index = Index(copy.copy(fitted()).set_params(device="cuda"))
    index.add(X[:200])
    filters = np.arange(200).reshape(2, 100)
    found = index.search(Q[:2], 10, allowed=gpu.asarray(filters), probe=0.5)
    assert_as_if_alone(index, Q, filters, found, probe=0.5)


@pytest.mark.parametrize("allowed", [{0: [50], 1: [60]}, sparse.csr_array(np.eye(2, 900))])
def test_what_would_be_misread_as_a_few_small_ids(allowed):
    index = Index(fitted("cosine"))
    index.add(X[:900])
    with pytest.raises(TypeError, match="ids for each query"):
        index.search(Q[:2], 3, allowed=allowed)


def test_the_keys_of_a_dict_are_not_taken_for_ids():
    index = Index(fitted())
    index.add(X[:9])
    for call in (
        lambda: index.search(Q[0], 3, allowed={7: False}),
        lambda: index.search(Q[0], 3, allowed=[{7: False}]),
        lambda: index.add(X[0], {9: 17}),
        lambda: index.remove({7: False}),
        lambda: index.get({0: 7}),
    ):
        with pytest.raises(
            TypeError, match=r"is a dict\. Pass a list of its keys or of its values"
        ):
            call()
    with pytest.raises(ValueError, match=r"holds \{4: False\}"):
        index.remove([{4: False}])
    assert 4 in index
    assert index.search(Q[0], 3, allowed={7: False}.keys())[1].tolist() == [[7]]
