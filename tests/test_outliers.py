"""report.outliers: its two distances, and how often its limits give a false alarm."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracle import cloud, exact, prepared
from sklearn.datasets import load_wine

from arraypca import PCA, IncrementalPCA, load, report, save

WINE = load_wine(as_frame=True).data


@pytest.mark.parametrize("kind", [PCA, IncrementalPCA])
@pytest.mark.parametrize("options", [{}, {"standardize": True, "whiten": True}])
def test_the_distances(kind, options):
    table, standardize = report.outliers(kind(3, **options).fit(WINE), WINE), bool(options)
    variances, components = exact(WINE.to_numpy(), standardize=standardize)
    scores = prepared(WINE.to_numpy(), standardize=standardize) @ components.T
    assert_allclose(table.t2, (scores**2 / variances)[:, :3].sum(axis=1), rtol=1e-6)
    assert_allclose(table.q, (scores**2)[:, 3:].sum(axis=1), rtol=1e-6)
    past = (table.t2 > table.attrs["t2_limit"]) | (table.q > table.attrs["q_limit"])
    assert (list(table), table.outlier.tolist()) == (["t2", "q", "outlier"], past.tolist())


@pytest.mark.parametrize("column", ["hue", "nonflavanoid_phenols", "proline"])
def test_ten_sigma_in_any_column_is_the_worst_row(column):
    X = WINE.rename(index="w{}".format)
    X.loc["w50", column] += 10 * X[column].std()
    table = report.outliers(PCA(2, standardize=True).fit(X), X)
    assert (table.q.idxmax(), table.outlier["w50"]) == ("w50", True)


@pytest.mark.parametrize("level", [0.9, 0.99])
@pytest.mark.parametrize(
    ("n", "spread", "k", "solver"),
    [
        (2000, [9, 6, 4, *[1] * 27], 3, "auto"),
        (2000, [9, 6, 4, *[1] * 27], 3, "randomized"),
        (2000, 1 / np.arange(1, 41), 4, "full"),
        (2000, 1 / np.arange(1, 41), 4, "randomized"),
        (2000, [9, 6, 3, *[0.5] * 27], 2, "auto"),
        (80, [9, 6, 4, *[1] * 7], 3, "auto"),
        (1000, [9, 6, 4, *[1] * 47], 45, "auto"),
        (50, [5, 4, 3, 2, 1], 5, "auto"),
    ],
)
def test_new_rows_raise_false_alarms_at_the_stated_rate(n, spread, k, solver, level):
    rates = []
    for seed in range(12):
        X = cloud(n + 2000, len(spread), spread, seed)
        model = PCA(k, svd_solver=solver).fit(X[:n])
        rates.append(report.outliers(model, X[n:], level).outlier.mean())
    assert 0.6 < np.mean(rates) / (1 - level) < 1.5


@pytest.mark.parametrize(("n", "p", "k"), [(30, 13, 13), (60, 13, 5), (100, 60, 50), (80, 300, 3)])
def test_false_alarms_when_the_fit_had_few_rows(n, p, k):
    rates = []
    for seed in range(40):
        X = cloud(n + 300, p, [9, 6, 4, *[1] * (p - 3)], seed)
        model = PCA(k).fit(X[:n])
        rates.append([report.outliers(model, rows).outlier.mean() for rows in (X[:n], X[n:])])
    own, new = np.mean(rates, axis=0)
    assert 0.004 < own < 0.02
    assert 0 < new < 0.025


def test_one_of_a_few_rows_of_the_fit_can_stand_out():
    X = WINE[::6].copy()
    X.loc[48, "hue"] *= 1000
    assert report.outliers(PCA(standardize=True).fit(X), X).outlier[48]


def test_one_new_row_is_judged_as_it_would_be_among_many():
    X = cloud(600, 200, [9, 6, 4, *[1] * 197])
    model, odd = PCA(3, svd_solver="randomized").fit(X), X[:1] + 1
    assert report.outliers(model, odd).outlier[0]
    model.components_ = model.components_ + 1e-9  # which makes it another model
    with pytest.warns(UserWarning, match="too high for only 1"):
        report.outliers(model, odd)
    assert report.outliers(model, np.vstack([odd, X])).outlier[0]


def test_a_direction_with_no_variance_counts_toward_q():
    X = cloud(200, 5, [3, 2, 1]).astype("f4")
    model = PCA().fit(X)
    table = report.outliers(model, np.vstack([X, X[0] + 0.01 * model.components_[4]]))
    assert np.flatnonzero(table.q > table.attrs["q_limit"]).tolist() == [200]


def test_the_limits_belong_to_the_model(tmp_path):
    save(model := PCA(3, standardize=True).fit(WINE), tmp_path / "m")
    limits = report.outliers(model, WINE[:99]).attrs
    assert report.outliers(load(tmp_path / "m"), WINE[:1] * 9).attrs == limits


def test_a_model_that_was_cut_is_like_one_that_was_fitted_so():
    X = cloud(2000, 12)
    cut, whole = PCA(6).fit(X), report.outliers(PCA(2).fit(X), X)
    cut.components_ = cut.components_[:2]
    cut.explained_variance_ = cut.explained_variance_[:2]
    pd.testing.assert_frame_equal(
        (table := report.outliers(cut, X))[["t2", "q"]], whole[["t2", "q"]]
    )
    assert table.attrs == pytest.approx(whole.attrs, rel=0.1)


def test_every_backend(backend):
    X = cloud().astype("f4")
    table = report.outliers(PCA(3, svd_solver="randomized").fit(backend(X)), backend(X))
    assert_allclose(table.q, report.outliers(PCA(3).fit(X), X).q, rtol=0.02)


@pytest.mark.parametrize("level", [0, 1, 99, "high"])
def test_a_bad_level(level):
    with pytest.raises(ValueError, match="between 0 and 1"):
        report.outliers(PCA(2).fit(WINE), WINE, level)
