"""The covariance that missing="impute" completes, against plain EM and against the whole table."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracle import exact
from sklearn.datasets import load_breast_cancer, load_diabetes, load_digits, load_wine

from arraypca import PCA, AccuracyWarning
from arraypca._pca.imputation import full_covariance, refusals
from arraypca._pca.imputation.table import standardized

REAL = {
    "wine": load_wine().data,
    "diabetes": load_diabetes(scaled=False).data,
    "cancer": load_breast_cancer().data,
}


def fit(X, k=3, weights=None, **options):
    return PCA(k, missing="impute", **options).fit(X, sample_weight=weights)


def factor_table(n, p, noise=0.5):
    rng = np.random.default_rng(0)
    signal = rng.standard_normal((n, 3)) * [1, 0.8, 0.6] @ rng.standard_normal((3, p))
    return signal + noise * rng.standard_normal((n, p))


def holed(X, pattern):
    """Take cells out of X. A number is the share of them to take at random."""
    n, p = X.shape
    rng = np.random.default_rng(1)
    absent = np.zeros((n, p), bool)
    if pattern == "blocks":
        absent[::3, : p // 4] = True
        absent[1::4, -p // 4 :] = True
    elif pattern == "drop-out":
        absent = np.arange(p) >= rng.integers(p // 2, 2 * p, n)[:, None]
    elif pattern == "by group":
        absent[X[:, 0] > np.quantile(X[:, 0], 0.7), 3::3] = True
    else:
        absent = rng.random((n, p)) < pattern
    return np.where(absent, np.nan, X)


def plain_em(X, weights):
    """Give the mean and the covariance (ddof 0) of the most likely Gaussian."""
    origin = np.nanmean(X, axis=0)
    scale = np.nanstd(X, axis=0)
    Z = (X - origin) / scale
    patterns, pattern_of_row = np.unique(np.isnan(Z), axis=0, return_inverse=True)
    mean = np.zeros(Z.shape[1])
    covariance = np.eye(Z.shape[1])
    for _ in range(2000):
        filled = Z.copy()
        of_holes = np.zeros_like(covariance)
        for index, absent in enumerate(patterns):
            rows = pattern_of_row == index
            slopes = np.linalg.solve(
                covariance[~absent][:, ~absent], covariance[~absent][:, absent]
            )
            filled[np.ix_(rows, absent)] = mean[absent] + (Z[rows] - mean)[:, ~absent] @ slopes
            left = covariance[absent][:, absent] - covariance[absent][:, ~absent] @ slopes
            of_holes[np.ix_(absent, absent)] += left * weights[rows].sum() / weights.sum()
        mean = np.average(filled, axis=0, weights=weights)
        earlier = covariance
        covariance = np.cov(filled.T, aweights=weights, ddof=0) + of_holes
        if np.abs(covariance - earlier).max() < 1e-5:
            return origin + mean * scale, covariance * scale * scale[:, None]
    raise AssertionError("The oracle did not converge.")


def descending(covariance):
    return np.linalg.eigvalsh(covariance)[::-1]


@pytest.mark.parametrize("pattern", [0.05, "blocks", "drop-out", "by group"])
@pytest.mark.parametrize("name", REAL)
def test_real_tables_agree_with_plain_em(name, pattern):
    X = holed(REAL[name], pattern)
    mean, covariance = plain_em(X, np.ones(len(X)))
    deviations = np.sqrt(covariance.diagonal())
    for options, matrix in [
        ({}, covariance),
        ({"standardize": True}, covariance / deviations / deviations[:, None]),
        ({"center": False}, covariance + np.outer(mean, mean)),
    ]:
        of_em = descending(matrix)[:3] * len(X) / (len(X) - 1)
        of_whole = exact(REAL[name], **options)[0][:3]
        found = fit(X, **options).explained_variance_
        is_nearer_the_whole = np.abs(found - of_whole) < np.abs(of_em - of_whole)
        assert (np.isclose(found, of_em, rtol=0.03, atol=0) | is_nearer_the_whole).all()
        assert_allclose(found, of_em, rtol=0.06)
    assert_allclose((fit(X).mean_ - mean) / deviations, 0, atol=0.03)


@pytest.mark.parametrize("total", [1, 1e7])
def test_shares_and_a_surveys_weights_agree_with_plain_em(total):
    X = holed(REAL["diabetes"], 0.1)
    weights = np.random.default_rng(0).lognormal(0, 0.7, len(X))
    weights *= total / weights.sum()
    dof = total - min(1, weights @ weights / total)
    expected = descending(plain_em(X, weights)[1])[:3] * total / dof
    assert_allclose(fit(X, weights=weights).explained_variance_, expected, rtol=0.01)


def test_heavy_weights_on_few_rows_converge():
    X = holed(factor_table(50, 20), 0.3)
    weights = np.random.default_rng(0).lognormal(0, 0.5, 50)
    heavy = fit(X, weights=1e6 * weights).explained_variance_ratio_
    assert_allclose(heavy, fit(X, weights=weights).explained_variance_ratio_, rtol=0.05)


def test_a_wide_table_with_one_heavy_row_holds_no_matrix_of_its_width_squared():
    X = factor_table(40, 2000)
    weights = np.r_[120, np.ones(39)]
    tracemalloc.start()
    try:
        model = fit(holed(X, 0.1), 1, weights)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * 2000**2
    whole = fit(X, 1, weights)
    assert_allclose(model.explained_variance_, whole.explained_variance_, rtol=0.25)


def test_a_single_column_with_holes():
    X = holed(factor_table(200, 1), 0.2)
    assert_allclose(fit(X, 1).explained_variance_, np.nanvar(X), rtol=0.02)


@pytest.mark.parametrize("shape", [(300, 12), (30, 25), (25, 600)])
def test_the_completed_table_is_the_same_in_any_units(shape):
    X = holed(factor_table(*shape), 0.1)
    units = 10 ** np.random.default_rng(2).uniform(-2, 2, shape[1])
    usual = fit(X, standardize=True)
    scaled = fit(X * units + 5, standardize=True)
    assert_allclose(scaled.scale_ / units, usual.scale_, rtol=1e-6)
    assert_allclose(scaled.explained_variance_, usual.explained_variance_, rtol=1e-6)
    if shape[0] > shape[1]:
        covariance = fit(X * units, None).get_covariance() / units / units[:, None]
        assert_allclose(covariance, fit(X, None).get_covariance(), atol=1e-6)


@pytest.mark.parametrize("shape", [(300, 40), (40, 30), (30, 600)])
def test_the_first_variances_and_shares_do_not_depend_on_k(shape):
    X = holed(factor_table(*shape) * np.geomspace(1, 30, shape[1]), 0.1)
    three = fit(X)
    for k in (1, 10, None, 0.9):
        model = fit(X, k)
        assert_allclose(model.explained_variance_[0], three.explained_variance_[0], rtol=1e-5)
        assert_allclose(
            model.explained_variance_ratio_[0], three.explained_variance_ratio_[0], 1e-5
        )
        assert model.n_components_ <= min(shape)


@pytest.mark.parametrize(("width", "weight"), [(200, 1), (600, 1), (600, 10)])
def test_a_fraction_that_a_wide_table_cannot_reach_warns(width, weight):
    X = holed(factor_table(30, width, noise=3), 0.2)
    weights = np.full(30, weight)
    with pytest.warns(AccuracyWarning, match="n_components=0.99 is out of reach"):
        assert fit(X, 0.99, weights).explained_variance_ratio_.sum() < 0.99
    assert fit(X, 0.5, weights).explained_variance_ratio_.sum() > 0.5


def test_a_tall_table_reaches_any_fraction():
    assert fit(holed(factor_table(300, 12), 0.2), 1 - 1e-15).n_components_ == 12


@pytest.mark.parametrize("unit", [1e4, 1e9])
@pytest.mark.parametrize("shape", [(1000, 30), (100, 80), (80, 700)])
def test_one_hole_in_a_column_of_large_units(shape, unit):
    whole = factor_table(*shape)
    whole[:, 0] = unit * np.random.default_rng(3).normal(3, 1, len(whole))
    X = whole.copy()
    X[3, 0] = np.nan
    model = fit(X, 4)
    variances = exact(whole)[0]
    assert_allclose(model.explained_variance_, variances[:4], rtol=0.03)
    assert_allclose(model.noise_variance_, variances[4:].sum() / (shape[1] - 4), rtol=0.03)


@pytest.mark.parametrize("width", [8, 250])
def test_holes_in_large_columns_that_nearly_repeat_each_other(width):
    rng = np.random.default_rng(0)
    whole = rng.standard_normal((1500, width)) @ rng.standard_normal((width, width))
    whole[:, 0] = rng.normal(5e4, 2e4, 1500)
    whole[:, 1] = 0.3 * whole[:, 0] + rng.normal(0, 100, 1500)
    assert_allclose(fit(holed(whole, 0.01)).explained_variance_, exact(whole)[0][:3], rtol=0.03)


@pytest.mark.parametrize(("n", "p", "share"), [(30, 100, 0), (200, 150, 0.05), (60, 900, 0.05)])
@pytest.mark.parametrize("n_parts", [1, 2, 4])
def test_a_large_total_and_its_parts_under_a_factor_model(n, p, share, n_parts):
    X = np.random.default_rng(0).standard_normal((n, p))
    X[:, :n_parts] *= 1e4
    X[:, -1] = X[:, :n_parts].sum(axis=1) + 100 * X[:, -1]
    incomplete = holed(X, share)
    incomplete[3, 0] = np.nan
    found = fit(incomplete, n_parts + 1).explained_variance_
    assert_allclose(found, exact(X)[0][: n_parts + 1], rtol=0.2 if share else 0.1)


@pytest.mark.parametrize(("n", "p", "share"), [(100, 300, 0.7), (200, 600, 0.8)])
def test_a_wide_table_of_many_holes_gains_no_component(n, p, share):
    X = factor_table(n, p, noise=1)
    ratios = fit(holed(X, share), 5).explained_variance_ / exact(X)[0][:5]
    assert_allclose(ratios[:3], 1, atol=0.1)
    assert ratios[3:].max() < 3


def test_columns_that_are_nearly_always_zero():
    digits = load_digits().data
    incomplete = np.where(np.random.default_rng(2).random(digits.shape) < 0.3, np.nan, digits)
    assert_allclose(fit(incomplete).explained_variance_, exact(digits)[0][:3], rtol=0.03)


@pytest.mark.parametrize("seed", range(8))
def test_dummy_columns_that_are_missing_together_converge(seed):
    rng = np.random.default_rng(seed)
    blocks = [np.eye(4)[rng.integers(4, size=400)] for _ in range(2)]
    X = np.hstack([*blocks, rng.standard_normal((400, 3)) * [9, 5, 3]])
    incomplete = X.copy()
    incomplete[rng.random(400) < 0.1, :4] = incomplete[rng.random(400) < 0.1, 4:8] = np.nan
    assert_allclose(fit(incomplete).explained_variance_, exact(X)[0][:3], rtol=0.01)


def test_a_total_of_large_columns_stays_a_total():
    whole = factor_table(500, 8) * [1e4, 1e4, 1, 1, 1, 1, 1, 1]
    whole[:, 2] = whole[:, 0] + whole[:, 1]
    variances = fit(holed(whole, 0.05), None).explained_variance_
    assert_allclose(variances[:7], exact(whole)[0][:7], rtol=0.1)
    assert variances[7] < 1e-11 * variances[0]


@pytest.mark.parametrize("pattern", [0.05, "blocks", "drop-out", "by group"])
def test_a_wide_table_in_mixed_units(pattern):
    whole = factor_table(60, 800) * 10 ** np.random.default_rng(2).uniform(-1, 1, 800)
    assert_allclose(fit(holed(whole, pattern)).explained_variance_, exact(whole)[0][:3], rtol=0.05)


def test_a_real_wide_table():
    whole = load_digits().data.T[:, :600]
    assert_allclose(fit(holed(whole, 0.05)).explained_variance_, exact(whole)[0][:3], rtol=0.02)


@pytest.mark.parametrize(("n", "p", "known"), [(5000, 10, 25), (500, 300, 20)])
def test_a_thin_column_is_iterated_to_the_end(n, p, known):
    """Its known cells are those of the rows near the mean, so they show too little variance."""
    whole = factor_table(n, p, noise=0.02)
    whole[:, 0] = 100 * whole[:, 1]
    X = holed(whole, 0.02)
    X[:, 0] = np.nan
    rows = np.flatnonzero(np.abs(whole[:, 1]) < whole[:, 1].std())[:known]
    X[rows, 0] = whole[rows, 0]
    assert_allclose(fit(X, 1).explained_variance_, exact(whole)[0][0], rtol=0.1)


def named(X):
    return pd.DataFrame(X).add_prefix("x")


@pytest.mark.parametrize("shape", [(400, 6), (100, 300)])
@pytest.mark.parametrize("known", [1, 9])
def test_a_column_of_few_cells_is_refused(shape, known):
    X = factor_table(*shape)
    X[known:, 4] = np.nan
    with pytest.raises(ValueError, match=r"fewer than 10 known cells in column 4 \('x4'\)"):
        fit(named(X))


def test_columns_that_are_seldom_seen_together_are_refused():
    X = factor_table(400, 6)
    X[:200, 1] = np.nan
    X[203:, 5] = np.nan
    with pytest.raises(ValueError, match=r"\('x1'\) and column 5 \('x5'\) in only 3 row"):
        fit(named(X))


def test_batches_of_a_wide_table_that_share_no_column_are_refused():
    X = factor_table(40, 100)
    X[:20, 70:] = np.nan
    X[20:, :70] = np.nan
    with pytest.raises(ValueError, match=r"links column 0 \('x0'\) to column 70 \('x70'\)"):
        fit(named(X))


@pytest.mark.parametrize("shape", [(1000, 20), (20_000, 10), (600, 700)])
def test_a_table_of_mostly_holes_is_refused(shape):
    with pytest.raises(ValueError, match=r"column \d+ \('x\d+'\)"):
        fit(named(holed(factor_table(*shape), 0.95)))


def test_a_table_of_no_cells_is_refused():
    with pytest.raises(ValueError, match="Only 0 of the 5 rows"):
        fit(np.full((5, 3), np.nan))


@pytest.mark.usefixtures("two_threads")
@pytest.mark.parametrize("shape", [(3000, 40), (100, 500)])
def test_threads_share_the_holes(shape):
    whole = factor_table(*shape)
    assert_allclose(fit(holed(whole, 0.2)).explained_variance_, exact(whole)[0][:3], rtol=0.02)


def test_guesses_that_run_away_are_refused(monkeypatch):
    X = factor_table(400, 1, noise=1) * [1, 1]
    X[np.abs(X[:, 0]) > 1, 1] = np.nan
    monkeypatch.setattr(refusals, "_MOST_GROWTH", 2)
    with pytest.raises(ValueError, match="holes in column 1 lie far from its known cells"):
        fit(X, 1)


def test_rows_of_only_holes_do_not_merge_the_tiers():
    # A row that knows only a constant column has only holes in the table that EM fits.
    X = np.vstack([factor_table(200, 6), np.full((800, 6), np.nan)])
    X[20:, -1] = np.nan
    table, _ = standardized(X, np.isnan(X), np.ones(len(X)), len(X))
    widths = [tier.width for tier in full_covariance._tiers(table, np.arange(6))]
    assert widths[-2:] == [5, 6]
