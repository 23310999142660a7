"""missing="impute", against the fit of the complete table and against dense Gaussian algebra."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import cloud, exact, host
from scipy import sparse, stats
from sklearn.datasets import load_wine
from sklearn.utils.estimator_checks import check_estimator

from arraypca import PCA, AccuracyWarning, load, open_matrix, report, save
from arraypca._pca.imputation import acceleration

pl = pytest.importorskip("polars")


def with_holes(X, share=0.2, seed=1):
    return np.where(np.random.default_rng(seed).random(X.shape) < share, np.nan, X)


def noisy(n, p, spread, noise):
    return cloud(n, p, spread) + noise * np.random.default_rng(2).standard_normal((n, p)) + 5


def fit(X, k=3, **options):
    return PCA(k, missing="impute", **options).fit(X)


X = noisy(400, 8, [5, 3, 2], 0.4)
HOLED = with_holes(X)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize(
    ("n", "p", "spread", "noise", "k"),
    [
        (2000, 30, [5, 4, 3, 2], 0.5, 4),
        (2000, 30, [5, 4, 3, 2], 0.5, 2),
        (5000, 12, [3, 2, 1.5], 1.0, 3),
        (500, 20, [5, 4, 3, 2], 0.0, 4),
        (18, 500, [50, 40, 30, 25, 20], 0.1, 5),
        (100, 600, [30, 20, 10], 0.5, 3),
        (4000, 40, 1 / np.arange(1, 41), 0.0, 6),
    ],
)
def test_variances_are_within_3_percent(n, p, spread, noise, k, standardize):
    whole = noisy(n, p, spread, noise)
    model = fit(with_holes(whole), k, standardize=standardize)
    variances, components = exact(whole, standardize=standardize)
    assert_allclose(model.explained_variance_, variances[:k], rtol=0.03)
    assert_allclose(model.explained_variance_ratio_, variances[:k] / variances.sum(), rtol=0.03)
    assert np.linalg.svd(model.components_ @ components[:k].T).S.min() > 0.99
    assert model.svd_solver_ == "impute"


def test_small_variances_are_not_shrunk():
    whole = cloud(20_000, 6)
    assert_allclose(fit(with_holes(whole), None).explained_variance_, exact(whole)[0], rtol=0.03)


def test_cells_that_are_missing_for_a_reason_that_the_others_show():
    whole = noisy(4000, 4, [5, 1], 0.3)
    holed = whole.copy()
    holed[whole[:, 0] > 5, 1] = np.nan
    assert_allclose(fit(holed).mean_, whole.mean(axis=0), atol=0.03)


@pytest.mark.parametrize("k", [2, None, 0.9, "mle"])
@pytest.mark.parametrize("standardize", [False, True])
def test_a_real_table_in_mixed_units(k, standardize):
    wine = load_wine().data
    model = fit(with_holes(wine, 0.1), k, standardize=standardize)
    assert_allclose(model.explained_variance_[0], exact(wine, standardize=standardize)[0][0], 0.05)
    assert model.explained_variance_ratio_.sum() <= 1 + 1e-9


@pytest.mark.parametrize("options", [{"k": 1}, {"standardize": True, "whiten": True}, {"k": None}])
@pytest.mark.parametrize("unit", [1, 1e7])
def test_a_rows_likelihood_is_that_of_the_cells_that_it_has(options, unit):
    holed = HOLED * np.r_[unit, np.ones(7)]
    model = fit(holed, **options)
    covariance = model.get_covariance()
    deviations = np.sqrt(covariance.diagonal())
    correlations = covariance / deviations / deviations[:, None]
    for row in (*holed[:15], np.r_[np.nan, X[0, 1], np.full(6, np.nan)]):
        seen = np.isfinite(row)
        gaussian = stats.multivariate_normal(cov=correlations[np.ix_(seen, seen)])
        density = gaussian.logpdf(((row - model.mean_) / deviations)[seen])
        assert_allclose(model.score_samples([row]), density - np.log(deviations[seen]).sum(), 1e-6)
    assert_allclose(model.transform(np.full((1, 8), np.nan)), 0, atol=1e-8)


def test_a_model_of_every_component_gives_each_hole_its_conditional_mean():
    model = fit(HOLED, None)
    covariance = model.get_covariance()
    for row in HOLED[:15]:
        seen = np.isfinite(row)
        slopes = np.linalg.solve(covariance[np.ix_(seen, seen)], covariance[seen])
        filled = model.mean_ + (row - model.mean_)[seen] @ slopes
        assert_allclose(model.transform([row]), model.transform([filled]), atol=1e-8)


@pytest.mark.parametrize("k", [1, 2, 3])
def test_scores_in_mixed_units_beat_filling_with_means(k):
    wine = load_wine().data
    holed = with_holes(wine, 0.1)
    model = fit(holed, k, whiten=True)
    with_means = np.where(np.isnan(holed), model.mean_, holed)
    error = np.linalg.norm(model.transform(holed) - model.transform(wine))
    assert error < 0.8 * np.linalg.norm(model.transform(with_means) - model.transform(wine))
    flagged = report.outliers(model, holed).outlier & ~report.outliers(model, wine).outlier
    assert flagged.sum() <= 2


def test_a_complete_table_gets_the_ordinary_fit():
    assert_array_equal(fit(X).fit_transform(X), PCA(3).fit_transform(X))


@pytest.mark.parametrize("rows", [X, HOLED], ids=["complete", "holed"])
@pytest.mark.parametrize("weights", [None, 2])
def test_rows_with_no_cell_take_no_part(rows, weights):
    padded = np.insert(rows, [0, 7, 7, 400], np.nan, axis=0)
    model = PCA(3, missing="impute").fit(padded, sample_weight=weights)
    plain = PCA(3, missing="impute").fit(rows, sample_weight=weights)
    for name in ("n_samples_", "explained_variance_", "singular_values_", "svd_solver_"):
        assert_array_equal(getattr(model, name), getattr(plain, name))
    assert report.outliers(model, padded).attrs == report.outliers(plain, rows).attrs


def test_weights_are_frequencies():
    weights = np.arange(len(X)) % 3
    weighted = PCA(3, missing="impute").fit(HOLED, sample_weight=weights)
    repeated = fit(HOLED.repeat(weights, axis=0))
    assert_allclose(weighted.explained_variance_, repeated.explained_variance_, rtol=1e-6)


@pytest.mark.parametrize(("scale", "offset"), [(1, 1e9), (1e100, 0), (1e-100, 0)])
@pytest.mark.parametrize("standardize", [False, True])
def test_offsets_and_units(scale, offset, standardize):
    usual = fit(HOLED, standardize=standardize)
    moved = fit(HOLED * scale + offset, standardize=standardize)
    unit = 1 if standardize else scale
    assert_allclose(moved.explained_variance_ / unit**2, usual.explained_variance_, rtol=1e-4)
    assert_allclose(
        moved.transform(HOLED * scale + offset) / unit, usual.transform(HOLED), atol=1e-3
    )


def test_without_centring():
    assert_allclose(
        fit(HOLED, center=False).explained_variance_, exact(X, center=False)[0][:3], 0.03
    )


def test_constant_columns():
    holed = np.column_stack([HOLED, with_holes(np.full(400, 0.1)), np.repeat([7, np.nan], 200)])
    model = fit(holed, standardize=True)
    assert_allclose(model.explained_variance_, exact(X, standardize=True)[0][:3], rtol=0.03)
    assert_allclose(model.components_[:, 8:], 0, atol=1e-9)
    assert_array_equal(model.mean_[8:], [0.1, 7])
    assert not fit(with_holes(np.ones((20, 3)))).explained_variance_.any()


@pytest.mark.parametrize("seed", range(20))
def test_any_small_table_gives_finite_results(seed):
    rng = np.random.default_rng(seed)
    n, p = rng.integers(3, 25, 2)
    holed = with_holes(rng.standard_normal((n, p)) * 10.0 ** rng.integers(-3, 4, p), seed=seed)
    holed[0] = 1
    model = fit(holed, None, standardize=bool(seed % 2), whiten=True)
    assert np.isfinite(model.transform(holed)).all()
    assert_allclose(model.components_ @ model.components_.T, np.eye(min(n, p)), atol=1e-9)


def test_every_backend(backend):
    padded = np.insert(HOLED, 5, np.nan, axis=0)
    holed = backend(padded.astype("f4"))
    model = fit(holed)
    scores = model.transform(holed)
    assert type(scores) is type(holed)
    assert_allclose(host(scores), fit(HOLED).transform(padded), atol=1e-3)


@pytest.mark.parametrize(
    "kind",
    [
        lambda X: pd.DataFrame(X).astype("Float64"),
        lambda X: pl.DataFrame(X, orient="row").fill_nan(None),
        lambda X: np.ma.array(np.nan_to_num(X), mask=np.isnan(X)),
        lambda X: np.where(np.isnan(X), None, X).tolist(),
    ],
)
def test_each_way_to_say_missing(kind):
    assert_allclose(fit(kind(HOLED)).transform(kind(HOLED)), fit(HOLED).transform(HOLED), atol=1e-9)


def test_larger_containers_are_refused_by_name_but_can_be_transformed(tmp_path):
    pd.DataFrame(HOLED, columns=list("abcdefgh")).to_parquet(tmp_path / "a.parquet")
    lazy = pytest.importorskip("dask.array").from_array(HOLED, (150, 8))
    model = fit(HOLED)
    for given, name in [(open_matrix(tmp_path / "a.parquet"), "on disk"), (lazy, "Dask")]:
        with pytest.raises(ValueError, match=f"missing='impute'.*{name}"):
            fit(given)
        assert_allclose(np.asarray(model.transform(given)), model.transform(HOLED), atol=1e-9)
    with pytest.raises(ValueError, match=r"missing='impute'.*sparse"):
        fit(sparse.csr_array(X))


def test_errors(monkeypatch):
    table = pd.DataFrame(X, columns=list("abcdefgh"))
    with pytest.raises(ValueError, match=r"NaN at row 3, column 2 \('c'\).*missing='impute'"):
        PCA().fit(table.assign(c=table.c.mask(table.index == 3)))
    with pytest.raises(ValueError, match=r"Every cell .* \('c'\)"):
        fit(table.assign(c=np.nan))
    infinite = np.where(np.arange(400)[:, None] == 9, np.inf, HOLED)
    infinite[2] = np.nan
    for call in (fit, fit(HOLED).transform):
        with pytest.raises(ValueError, match="infinity at row 9, column 0"):
            call(infinite)
    with pytest.raises(ValueError, match="missing='drop' is not valid"):
        PCA(missing="drop").fit(X)
    monkeypatch.setattr(acceleration, "_MOST_ROUNDS", 0)
    with pytest.warns(AccuracyWarning, match="had not converged"):
        fit(HOLED)


def test_a_saved_model_still_imputes(tmp_path):
    before = HOLED.copy()
    save(model := fit(HOLED), tmp_path / "m")
    assert_array_equal(load(tmp_path / "m").transform(HOLED), model.transform(HOLED))
    assert report.outliers(model, HOLED).notna().all(axis=None)
    assert_array_equal(HOLED, before)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learns_checks():
    reason = "scikit-learn 1.6 runs it even on an estimator that takes no sparse data"
    excused = {"check_sample_weight_equivalence_on_sparse_data": reason}
    results = check_estimator(PCA(missing="impute"), expected_failed_checks=excused, on_fail=None)
    assert [result["check_name"] for result in results if result["status"] == "failed"] == []


def test_a_model_of_no_components_takes_holes_and_refuses_infinity():
    rows = np.random.default_rng(0).normal(size=(60, 4))
    rows[3, 1] = np.nan
    model = PCA(0, missing="impute").fit(rows)
    assert model.transform(rows).shape == (60, 0)
    rows[5, 2] = np.inf
    with pytest.raises(ValueError, match="infinity at row 5, column 2"):
        model.transform(rows)
