"""The fitted attributes are the model: every edit takes effect, as in scikit-learn."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import cloud, host
from sklearn import decomposition

from arraypca import PCA, IncrementalPCA, load, plot, report, save

X = cloud(300, 8) + 2
NAMES = ["components_", "mean_", "explained_variance_", "noise_variance_", "n_components_"]


def keep(model, chosen):
    model.components_ = model.components_[chosen]
    model.explained_variance_ = model.explained_variance_[chosen]


def in_place(name, change):
    def edit(model):
        getattr(model, name)[...] = change(getattr(model, name))

    return edit


def assigned(name, change):
    return lambda model: setattr(model, name, change(getattr(model, name)))


CHANGES = [
    ("components_", lambda C: C * np.array([[1], [-1], [1], [1]])),
    ("components_", lambda C: C[::-1]),
    ("components_", lambda C: C * (np.abs(C) > 0.2) * 1.5),
    ("explained_variance_", lambda variances: variances + 0.5),
    ("explained_variance_", lambda variances: variances * 0.9),
    ("mean_", lambda mean: mean * 0),
]
EDITS = [
    lambda model: keep(model, slice(1, None)),
    lambda model: keep(model, [2, 0]),
    assigned("noise_variance_", lambda noise: 2 * noise),
    *(how(*change) for change in CHANGES for how in (in_place, assigned)),
]


def results(model, rows=X):
    scores = model.transform(rows)
    found = [scores, model.inverse_transform(scores)]
    if not model.whiten:  # scikit-learn's likelihood is wrong with it
        found += [model.score_samples(rows), model.get_covariance(), model.get_precision()]
    return found


def assert_same(ours, theirs, tolerance=1e-8):
    for found, expected in zip(ours, theirs, strict=True):
        assert_allclose(host(found), expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("kind", [PCA, IncrementalPCA])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_an_edit_has_the_effect_that_it_has_in_scikit_learn(tmp_path, edit, whiten, kind, dtype):
    rows = X.astype(dtype)
    ours, theirs = kind(4, whiten=whiten).fit(rows), decomposition.PCA(4, whiten=whiten).fit(X)
    results(ours, rows)  # so that whatever is kept between calls is there
    edit(ours), edit(theirs)
    with np.errstate(divide="ignore"):
        assert_same(results(ours, rows), results(theirs), 1e-8 if dtype == "f8" else 1e-4)
    weight, bias = ours.to_linear()
    assert_allclose(X @ weight.T + bias, theirs.transform(X), atol=1e-4)
    save(ours, tmp_path / "model")
    for other in (load(tmp_path / "model"), pickle.loads(pickle.dumps(ours)), copy.deepcopy(ours)):
        assert_same(results(other, rows), results(ours, rows), 1e-12 if dtype == "f8" else 1e-6)


@pytest.mark.parametrize("how", [in_place, assigned])
@pytest.mark.parametrize("standardize", [False, True])
def test_an_edit_to_the_scale(how, standardize):
    model = PCA(standardize=standardize).fit(X)
    before, shrunk = results(model, X), (X - model.mean_) / 2 + model.mean_
    expected = model.transform(shrunk)
    how("scale_", lambda scale: 2 * scale)(model)
    assert_allclose(model.transform(X), expected, atol=1e-12)
    assert_allclose(model.inverse_transform(expected), X)
    assert_allclose(model.get_covariance(), 4 * before[3])


@pytest.mark.backends("numpy", "torch", "torch-view", "torch-cuda", "cupy")
def test_edits_in_place_on_any_library(backend):
    model = PCA(3, whiten=True).fit(rows := backend(X))
    before = host(model.transform(rows))
    with model._home.device.active():
        model.explained_variance_ *= 4
        model.components_ *= -1
    assert_allclose(host(model.transform(rows)), -before / 2)


def test_what_float32_cannot_hold_stays_with_the_components_that_are_kept():
    rows = (cloud(spread=[1e3, 30, 1e-2]) + 100).astype("f4") * np.float32(2.0**100)
    model = PCA(5, whiten=True).fit(rows)
    before = model.transform(rows)
    assert np.isinf(model.explained_variance_).all()
    keep(model, [4, 2, 1])
    model.components_[1] *= -1
    assert_allclose(model.transform(rows), before[:, [4, 2, 1]] * [1, -1, 1], atol=1e-6)


def test_a_regularised_null_component_is_whitened():
    model = PCA(whiten=True).fit(cloud(spread=[3, 2, 1]))
    model.explained_variance_ += 0.25
    assert_allclose(model.transform(model.mean_ + model.components_[9:])[0, 9], 2)


@pytest.mark.parametrize("kind", [PCA, IncrementalPCA])
@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("form", [np.asarray, lambda value: np.asarray(value).tolist()])
def test_a_model_rebuilt_from_scikit_learns_attributes(tmp_path, kind, whiten, form):
    theirs, ours = decomposition.PCA(3, whiten=whiten).fit(X), kind(3, whiten=whiten)
    for name in NAMES:
        setattr(ours, name, form(getattr(theirs, name)))
    assert_same(results(ours), results(theirs))
    assert_allclose(report.summary(ours)["share"], theirs.explained_variance_ratio_)
    save(ours, tmp_path / "model")
    assert_same(results(load(tmp_path / "model")), results(theirs))


def test_a_rebuilt_model_needs_only_what_a_method_uses():
    fitted, model = PCA(3).fit(X), PCA()
    model.components_ = fitted.components_
    with pytest.raises(ValueError, match="no mean_"):
        model.transform(X)
    model.mean_ = fitted.mean_
    assert_allclose(model.transform(X), fitted.transform(X), atol=1e-12)
    with pytest.raises(ValueError, match="no explained_variance_"):
        model.set_params(whiten=True).transform(X)
    model.explained_variance_ = fitted.explained_variance_
    with pytest.raises(ValueError, match="needs noise_variance_"):
        model.score(X)


def test_a_rebuilt_stream_cannot_carry_on():
    model = IncrementalPCA()
    model.components_, model.mean_ = np.eye(8), np.zeros(8)
    with pytest.raises(ValueError, match="built from attributes"):
        model.partial_fit(X)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("components_", lambda C: C[1:], "3 rows, but explained_variance_ has 4 entries"),
        ("components_", lambda C: C[0], r"components_ has shape \(8,\)"),
        ("components_", lambda C: C[:, :5], "mean_ has 8 entries, but components_ has 5 columns"),
        ("explained_variance_", lambda v: v[1:], "4 rows, but explained_variance_ has 3 entries"),
        ("explained_variance_", lambda v: -v, "negative or non-finite"),
        ("mean_", lambda mean: mean[1:], "mean_ has 7 entries"),
        ("mean_", lambda mean: mean * np.nan, "mean_ holds a NaN"),
        ("scale_", lambda scale: scale[1:], "scale_ has 7 entries"),
        ("scale_", lambda scale: scale * 0, "not positive"),
        ("noise_variance_", lambda noise: -noise, "at least 0"),
    ],
)
def test_attributes_that_disagree(name, change, message):
    model = PCA(4, whiten=True).fit(X)
    assigned(name, change)(model)
    for method in (model.transform, model.score):
        with pytest.raises(ValueError, match=message):
            method(X)


def test_tables_and_plots_follow_the_edits():
    model = PCA(4, whiten=True).fit(X)
    table, scores = report.summary(model), model.transform(X)
    correlations = report.loadings(model, "correlations").to_numpy()
    keep(model, slice(1, None))
    assert_allclose(report.summary(model)[["variance", "share"]], table[["variance", "share"]][1:])
    assert_allclose(report.loadings(model, "correlations"), correlations[:, 1:])
    drawn = plot.scores(model, X).collections[0].get_offsets()
    assert_allclose(np.sort(drawn, axis=0), np.sort(scores[:, 1:3], axis=0))


def test_a_new_fit_forgets_the_edits():
    for model in (PCA(4).fit(X), IncrementalPCA(4).fit(X)):
        before = model.transform(X)
        keep(model, [1])
        assert_array_equal(model.fit(X).transform(X), before)


def rebuilt(source, model):
    for name in NAMES:
        setattr(model, name, getattr(source, name))
    return model


def test_a_rebuilt_float32_model_keeps_its_small_variances():
    rows = (cloud(300, 3) * [1e4, 1, 1e-3]).astype("f4")
    fitted = PCA(whiten=True).fit(rows)
    for model in (PCA(whiten=True), PCA(whiten=True).fit(rows * np.float32(1e9))):
        assert_allclose(rebuilt(fitted, model).transform(rows), fitted.transform(rows), atol=1e-3)
        assert model.score(rows) == pytest.approx(fitted.score(rows), rel=1e-4)
        with pytest.raises(ValueError, match="built from attributes"):
            report.loadings(model, "correlations")


def test_tables_follow_a_new_scale_and_a_new_order():
    model = PCA(3).fit(X)
    table, correlations = report.summary(model), report.loadings(model, "correlations").to_numpy()
    keep(model, [2, 1, 0])
    model.scale_ *= 10
    model.explained_variance_ /= 100
    assert_allclose(report.summary(model)["share"], table["share"][::-1])
    assert_allclose(report.loadings(model, "correlations"), correlations[:, ::-1])


def test_saving_hides_no_disagreement_and_makes_none(tmp_path):
    model = PCA(4).fit(X)
    model.components_ = model.components_[1:]
    save(model, tmp_path / "model")
    with pytest.raises(ValueError, match="3 rows, but explained_variance_ has 4"):
        load(tmp_path / "model").set_params(whiten=True).transform(X)
    model.components_, model.mean_ = model.components_[:, :5], model.mean_[:5]
    save(model, tmp_path / "model")
    assert_allclose(load(tmp_path / "model").transform(X[:, :5]), model.transform(X[:, :5]))


def test_a_nan_put_into_the_components():
    model = PCA(2).fit(X)
    model.transform(X)
    model.components_[0, 0] = np.nan
    with pytest.raises(ValueError, match="components_ holds a NaN"):
        model.transform(X)


def shift_the_mean_and_stretch_a_component(model):
    model.mean_ = model.mean_ + 1
    yield
    model.components_[0] *= 2


def reverse_the_variances_and_the_components(model):
    model.explained_variance_ = model.explained_variance_[::-1].copy()
    yield
    model.components_[...] = model.components_[::-1].copy()


@pytest.mark.parametrize(
    ("edits", "null"),
    [
        (shift_the_mean_and_stretch_a_component, slice(3, None)),
        (reverse_the_variances_and_the_components, slice(None, 2)),
    ],
)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_transform_between_two_edits_changes_no_score(tmp_path, edits, null, dtype):
    rows = cloud(spread=[3, 2, 1]).astype(dtype)
    used, unused = (PCA(5, whiten=True, svd_solver="full").fit(rows) for _ in range(2))
    for _ in edits(used):
        used.transform(rows)
    list(edits(unused))
    save(used, tmp_path / "model")
    for model in (used, unused, load(tmp_path / "model"), pickle.loads(pickle.dumps(used))):
        assert not model.transform(rows)[:, null].any()
        assert_allclose(model.transform(rows), used.transform(rows), atol=1e-4)
