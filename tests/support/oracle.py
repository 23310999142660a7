"""The exact PCA of stored values by a float64 SVD, planted spectra, and the promise as a check."""

from contextlib import contextmanager

import numpy as np

from arraypca._backend.space import Space, to_numpy
from arraypca._engine.datasets import dataset
from arraypca._engine.executors.executor import Executor
from arraypca._pca.solvers.centred import CentredMatrix

SOLVERS = ["auto", "full", "covariance_eigh", "gram_eigh", "randomized"]


def host(array):
    return to_numpy(array).astype(np.float64)


def cloud(n=500, p=10, spread=None, seed=0):
    """A rotated Gaussian whose axes have about the deviations `spread`."""
    rng = np.random.default_rng(seed)
    spread = np.geomspace(3, 0.5, p) if spread is None else np.asarray(spread)
    axes = np.linalg.qr(rng.standard_normal((p, len(spread))))[0]
    return (rng.standard_normal((n, len(spread))) * spread) @ axes.T


def planted(n, p, variances, seed=0):
    """Centred rows whose variances are exactly these, and then zero."""
    rng = np.random.default_rng(seed)
    scores = rng.standard_normal((n, len(variances)))
    scores = np.linalg.qr(scores - scores.mean(axis=0))[0]
    axes = np.linalg.qr(rng.standard_normal((p, len(variances))))[0]
    return scores * np.sqrt((n - 1) * np.asarray(variances)) @ axes.T


@contextmanager
def centred_matrix(X, weights=None, center=True, standardize=False):
    """What a plan runs on, with the settings of its device in force."""
    data = dataset(X).weighted(weights)
    with data.device.active(), np.errstate(all="ignore"):
        yield CentredMatrix(Executor(), data, data.space, center, standardize)


def prepared(X, center=True, standardize=False):
    """The rows that PCA decomposes, in float64."""
    stored = to_numpy(X)
    Z = stored.astype(np.float64)
    mean = Z.mean(axis=0) * center
    if center:
        Z -= Z[0].copy()
        Z -= Z.mean(axis=0)
    if standardize:
        peak = np.maximum(np.abs(Z).max(axis=0), 1e-300)
        deviation = peak * np.sqrt(np.mean((Z / peak) ** 2, axis=0))
        Z /= np.where(varies(stored, mean, deviation) if center else deviation > 0, deviation, 1)
    return Z


def varies(stored, mean, deviation):
    """Whether each column varies by more than its type's rounding could make it."""
    if stored.dtype.kind in "biu":
        return deviation > 0
    if stored.itemsize > 2:
        return deviation > np.finfo(stored.dtype).eps * np.abs(mean)
    low, high = stored.min(axis=0), stored.max(axis=0)
    return np.nextafter(low, high) != high


def exact(X, **options):
    """Variances and components."""
    _, singular, components = np.linalg.svd(prepared(X, **options), full_matrices=False)
    return singular**2 / (X.shape[0] - 1), components


def limits(X):
    """The promise's tolerance and floor."""
    space = Space.of(X)
    return (1e-8, 1e-12) if space.double else (1e-4, 1e-10 if space.has_double else 1e-8)


def assert_promise(model, X):
    """Check every clause of the accuracy promise for `model`, which was fitted on `X`."""
    tolerance, floor = limits(X)
    Z = prepared(X, model.center, model.standardize)
    (n, p), k = Z.shape, model.n_components_
    true = np.linalg.svd(Z, compute_uv=False) ** 2 / (n - 1)
    variances, components = host(model.explained_variance_), host(model.components_)
    covered = true[:k] > floor * true[0]

    np.testing.assert_allclose(variances[covered], true[:k][covered], rtol=tolerance)
    assert (variances[~covered] <= 2 * floor * true[0]).all()
    assert (variances >= 0).all()
    assert (np.diff(variances) <= 0).all()
    ratios = host(model.explained_variance_ratio_)[covered]
    np.testing.assert_allclose(ratios, true[:k][covered] / true.sum(), rtol=2 * tolerance)
    singular = host(model.singular_values_)
    np.testing.assert_allclose(singular**2 / (n - 1), variances, rtol=1e-6, atol=1e-36 * true[0])
    noise = true[k:].sum() / max(p - k, 1)
    assert abs(model.noise_variance_ - noise) <= 10 * tolerance * max(noise, floor * true[0])

    np.testing.assert_allclose(components @ components.T, np.eye(k), atol=tolerance / 10)
    scores = Z @ components.T
    along = np.sum(scores**2, axis=0) / (n - 1)
    rounding = 0 if Space.of(X).double else 4e-15 * true[0]  # of the float32 components
    np.testing.assert_allclose(along[covered], variances[covered], rtol=tolerance, atol=rounding)

    found = host(model.transform(X))
    if model.whiten:
        spread = np.sum(found**2, axis=0) / (n - 1)
        assert (np.isclose(spread, 1, rtol=max(2 * tolerance, 2e-3)) | (spread == 0)).all()
        np.testing.assert_allclose(spread[covered & (spread > 0)], 1, rtol=2 * tolerance)
        found, scores = (found * np.sqrt(variances))[:, spread > 0], scores[:, spread > 0]
    np.testing.assert_allclose(
        found, scores, rtol=1e-6 * tolerance / 1e-4, atol=tolerance * true[0] ** 0.5
    )
