"""A stream that is read after every batch gives the fit of all its rows so far."""

import pickle

import numpy as np
import pytest
from oracle import cloud

from arraypca import PCA, IncrementalPCA

WIDTH, BATCH = 260, 70


def falling_rows(n_rows, dtype):
    return (cloud(n_rows, WIDTH) / np.arange(1, WIDTH + 1) + 100).astype(dtype)


def assert_fits(model, X, weights=None):
    whole = PCA(3, svd_solver="full", center=model.center).fit(X, sample_weight=weights)
    tolerance = 1e-8 if X.dtype == np.float64 else 1e-4
    np.testing.assert_allclose(model.explained_variance_, whole.explained_variance_, rtol=tolerance)
    np.testing.assert_allclose(model.components_, whole.components_, atol=tolerance)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_each_read_adds_the_newest_rows_to_the_last_scatter(dtype):
    X, weights = falling_rows(7 * BATCH, dtype), np.arange(7 * BATCH) % 3
    model, carried = IncrementalPCA(3), 0
    for start in range(0, len(X), BATCH):
        stop = start + BATCH
        model.partial_fit(X[start:stop], sample_weight=weights[start:stop])
        carried += model._stream.subtotal is not None
        assert_fits(model, X[:stop], weights[:stop])
    assert carried >= 3


def test_a_scatter_from_an_earlier_read_survives_merges_and_stays_out_of_pickles():
    X = falling_rows(400, "float64")
    first, second = IncrementalPCA(3), IncrementalPCA(3).fit(X[360:])
    for batch in X[:300], X[300:330], X[330:360]:
        first.partial_fit(batch).transform(batch)
    assert first._stream.subtotal is not None
    assert_fits(first.merge(second), X)
    assert_fits(second.merge(first), X)
    assert len(pickle.dumps(first)) < 1.5 * 8 * WIDTH**2
    assert_fits(pickle.loads(pickle.dumps(first)).partial_fit(X[360:]), X)
