"""Seeded random problems, checked against a float64 SVD."""

import warnings

import numpy as np
import pytest
from oracle import SOLVERS, assert_promise, cloud

from arraypca import PCA, AccuracyWarning


def problem(seed):
    """A matrix of random shape, rank, decay, units, offsets, row order, type and layout."""
    rng = np.random.default_rng(seed)
    n, p = (int(np.exp(rng.uniform(np.log(least), np.log(300)))) for least in (2, 1))
    n *= rng.choice([1, 1, 20])
    rank = rng.choice([p, rng.integers(1, p + 1)])
    X = cloud(n, p, np.logspace(0, -rng.choice([0, 1, 3, 7]), rank), seed)
    dtype = rng.choice(["f2", "f4", "f4", "f4", "f8", "f8", "f8", ">f4", "i2", "i8", "?"])
    reach = 1 if dtype in ("f2", "i2", "?") else 6
    X += rng.standard_normal(p) * rng.choice([0, 1, 10 ** rng.uniform(0, reach)])
    X *= 10 ** (rng.uniform(-1, 1, p) * rng.choice([0, reach / 2]))
    X[:, rng.random(p) < rng.choice([0, 0.2])] = 0.7
    X = X[np.argsort(X[:, 0])] if rng.random() < 0.3 else X
    X = (X > 0 if dtype == "?" else X * 20 if dtype[0] == "i" else X).astype(dtype)
    layouts = [np.asarray, np.asfortranarray, lambda X: X[::-1], lambda X: X.repeat(2, 1)[:, ::2]]
    options = {
        "n_components": [None, int(rng.integers(1, min(n, p) + 1)), 0.9][rng.integers(3)],
        "whiten": rng.random() < 0.3,
        "standardize": rng.random() < 0.3,
        "center": rng.random() < 0.8,
    }
    X = layouts[rng.integers(4)](X)
    X.flags.writeable = False
    return X, options


@pytest.mark.parametrize("seed", range(300))
def test_auto_keeps_the_promise_without_a_warning(seed):
    X, options = problem(seed)
    assert_promise(PCA(**options).fit(X), X)


@pytest.mark.parametrize("solver", SOLVERS[1:])
@pytest.mark.parametrize("seed", range(300, 360))
def test_a_named_solver_keeps_the_promise_or_warns(solver, seed):
    X, options = problem(seed)
    X = X[:400]
    with warnings.catch_warnings(record=True, action="always") as caught:
        model = PCA(svd_solver=solver, **options).fit(X)
    assert model.svd_solver_ == solver
    if caught:
        assert solver != "full"
        assert [warning.category for warning in caught] == [AccuracyWarning]
    else:
        assert_promise(model, X)


@pytest.mark.parametrize("seed", range(400, 412))
def test_every_backend_keeps_the_promise(backend, seed):
    X, options = problem(seed)
    X = backend(X.astype("f8" if X.itemsize == 8 else "f4"))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*a device without float64")
        assert_promise(PCA(**options).fit(X), X)
