"""Any batches give the answer of one exact fit."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from oracle import assert_promise, cloud, host
from scipy.sparse import csr_array
from sklearn import decomposition
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import parametrize_with_checks
from test_random_problems import problem

from arraypca import PCA, IncrementalPCA
from arraypca._backend import factorisations


def streamed(X, cuts, **options):
    model = IncrementalPCA(**options)
    for start, stop in zip([0, *cuts], [*cuts, X.shape[0]], strict=True):
        model.partial_fit(X[start:stop, :])
    return model


@parametrize_with_checks([IncrementalPCA(), IncrementalPCA(whiten=True, standardize=True)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "cuts", [range(1, 1000), [2], [998], [0, 0, 400, 400], range(300, 1000, 300)]
)
@pytest.mark.parametrize(("dtype", "offset"), [("f4", 1e5), ("f8", 1e13)])
def test_sorted_rows_at_a_large_offset(cuts, dtype, offset):
    X = (cloud(1000) + offset).astype(dtype)
    X = X[np.argsort(X[:, 0])]
    assert_promise(streamed(X, cuts, n_components=5), X)


@pytest.mark.parametrize("seed", range(120))
def test_random_problems_in_random_batches(seed):
    X, options = problem(seed)
    rng = np.random.default_rng(seed)
    assert_promise(streamed(X, np.sort(rng.integers(0, len(X), 6)), **options), X)


@pytest.mark.parametrize(("dtype", "decades"), [("f4", 4.95), ("f8", 5.95)])
def test_variances_down_to_the_floor(dtype, decades):
    X = cloud(20_000, spread=np.logspace(0, -decades, 10)).astype(dtype)
    assert_promise(streamed(X, range(100, len(X), 100)), X)


@pytest.mark.parametrize(
    ("power", "dtype"), [(100, "f4"), (-100, "f4"), (1000, "f8"), (-990, "f8")]
)
def test_sizes_that_grow_from_batch_to_batch(power, dtype):
    X = np.ldexp(cloud(900) * np.repeat([0, 1e-3, 1], 300)[:, None], power).astype(dtype)
    model, whole = streamed(X, [300, 600], whiten=True), PCA(whiten=True).fit(X)
    np.testing.assert_allclose(model.transform(X), whole.transform(X), atol=1e-3)


def test_every_backend(backend):
    X = backend((cloud(700) + 100).astype(np.float32))
    model = streamed(X, [3, 400], n_components=0.9)
    assert backend.holds(model.components_)
    assert_promise(model, X)
    loaded = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(loaded.components_, host(model.components_))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_through_a_gpu(gpu, dtype):
    X = (cloud(700) + 100).astype(dtype)
    assert_promise(streamed(X, [3, 400], device="cuda", standardize=True), X)


def test_attributes_are_scikit_learns():
    X = cloud()
    ours, theirs = IncrementalPCA().fit(csr_array(X)), decomposition.IncrementalPCA().fit(X)
    for name in (name for name in vars(theirs) if name.endswith("_")):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-9)


def test_it_decomposes_once_and_only_when_asked(monkeypatch):
    calls, svd = [], factorisations.right_svd
    monkeypatch.setattr(factorisations, "right_svd", lambda matrix: calls.append(1) or svd(matrix))
    model = streamed(cloud(1000), [300, 600])
    assert not calls
    model.inverse_transform(model.transform(cloud()))
    assert len(calls) == 1


def test_too_few_rows_so_far():
    model = IncrementalPCA(5).partial_fit(cloud(3))
    with pytest.raises(NotFittedError, match=r"seen 3 row.*at least 5"):
        model.transform(cloud())
    assert model.partial_fit(cloud(3, seed=1)).n_components_ == 5


@pytest.mark.parametrize(
    ("first", "second"), [("f8", "f8"), ("f4", "f4"), ("f4", "f8"), ("f8", "f2")]
)
def test_merge(first, second):
    A, B = (cloud(700) + 9).astype(first), (cloud(300, seed=1) + 12).astype(second)
    a, b = IncrementalPCA(4).partial_fit(A), streamed(B, [290], n_components=2)
    before = pickle.dumps((a, b))
    merged = a.merge(b).merge(IncrementalPCA())
    assert pickle.dumps((a, b)) == before
    assert merged.n_samples_seen_ == 1000
    assert_promise(merged, np.concatenate([A, B]))


def test_only_like_models_merge():
    model = IncrementalPCA().fit(pd.DataFrame(cloud(p=2), columns=["a", "b"]))
    with pytest.raises(ValueError, match="different columns"):
        model.merge(IncrementalPCA().fit(pd.DataFrame(cloud(p=2), columns=["b", "a"])))
    with pytest.raises(ValueError, match="center=False"):
        IncrementalPCA().fit(cloud()).merge(IncrementalPCA(center=False).fit(cloud()))


def test_a_pickle_carries_on():
    X = cloud(1000)
    model = pickle.loads(pickle.dumps(streamed(X[:310], [300])))
    assert_promise(model.partial_fit(X[310:]), X)


@pytest.mark.parametrize("rows", [5, 500])
def test_a_bad_batch_changes_nothing(rows):
    model, bad = IncrementalPCA(3).partial_fit(cloud()), cloud(rows)
    before, bad[4, 2] = pickle.dumps(model), np.nan
    with pytest.raises(ValueError, match="NaN at row 4, column 2"):
        model.partial_fit(bad)
    with pytest.raises(ValueError, match="X has 3 features"):
        model.partial_fit(cloud(rows, 3))
    assert pickle.dumps(model) == before


def test_a_reused_buffer_is_not_kept():
    X, buffer, model = cloud(100), np.empty((10, 10)), IncrementalPCA()
    for buffer[...] in np.split(X, 10):
        model.partial_fit(buffer)
    assert_promise(model, X)


@pytest.mark.parametrize("height", [10**5, 10**6])
def test_a_state_that_cannot_fit_in_memory(height):
    with pytest.raises(MemoryError, match="open_matrix"):
        IncrementalPCA(2).partial_fit(np.broadcast_to(0.0, (height, 10**6)))


@pytest.mark.parametrize("height", [7, 300])
def test_batches_from_several_threads_are_all_counted(height):
    X, model = cloud(60 * height), IncrementalPCA(3)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(model.partial_fit, np.split(X, 60)))
    assert model.n_samples_seen_ == len(X)
    assert_promise(model, X)
