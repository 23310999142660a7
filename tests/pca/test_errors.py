"""Bad input gets an error that names its cause, and loses nothing."""

import numpy as np
import pandas as pd
import pytest
from oracle import SOLVERS, cloud
from sklearn.exceptions import NotFittedError

from arraypca import PCA
from arraypca._backend import memory


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
@pytest.mark.parametrize("row", [0, 77])
def test_a_value_that_is_not_finite_is_located(backend, solver, value, word, row):
    X = cloud(100)
    X[row, 4] = value
    with pytest.raises(ValueError, match=f"{word} at row {row}, column 4"):
        PCA(3, svd_solver=solver).fit(backend(X))


@pytest.mark.parametrize("method", ["transform", "score_samples", "inverse_transform"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_later_input_must_be_finite_too(backend, method, value):
    X = cloud(100)
    X[:, 4] = 0  # so that the bad value is multiplied by zeros
    model = PCA(whiten=True).fit(backend(X))
    X[77, 4] = value
    with pytest.raises(ValueError, match="at row 77, column 4"):
        getattr(model, method)(backend(X))


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.ma.masked_equal([[1, 2], [3, -9999], [5, 7]], -9999), "mask hides 1 cell"),
        ([np.ma.masked_equal([1, 2], 2), np.ma.array([3, 4])], "mask hides 1 cell"),
        (cloud() * 1j, "Complex data"),
        (np.array([[1, 2j], [3, 4]], dtype=object), "Complex data"),
        ([["1", "2"], ["3", "5"]], "text"),
        (pd.DataFrame({"x": [1, 2], "city": ["Oslo", "Rome"]}), "Column 'city' .* 'Oslo'"),
        (pd.DataFrame({"x": pd.array([1, None, 3]), "y": [1, 2, 4]}), "NaN at row 1, column 0"),
        (np.zeros((3, 2), "datetime64[s]"), "datetime64"),
        ([[1, 2], [3]], "rows of one length"),
        (cloud()[:1], "1 sample"),
        (np.zeros((5, 0)), "0 feature"),
        (np.arange(5.0), r"shape \(5,\).*reshape\(-1, 1\)"),
        (np.zeros((5, 4, 3)), r"shape \(5, 4, 3\).*reshape\(len\(X\), -1\)"),
    ],
)
def test_bad_data_leaves_an_earlier_fit_as_it_was(X, message):
    model = PCA().fit(pd.DataFrame(cloud(p=3), columns=list("abc")))
    before = dict(vars(model))
    with pytest.raises(ValueError, match=message):
        model.fit(X)
    assert vars(model).keys() == before.keys()
    assert all(value is before[name] for name, value in vars(model).items())


def test_complex_values_on_every_backend(backend):
    with pytest.raises(ValueError, match="Complex data"):
        PCA().fit(backend.asarray(cloud().astype(np.complex64)))


def test_a_mask_that_hides_nothing_is_accepted():
    assert PCA(2).fit(np.ma.masked_invalid(cloud())).n_components_ == 2


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("n_components", value) for value in (11, -1, 1.0, 2.5, 0.0, np.nan, True, "all", [2])),
        ("svd_solver", "eigh"),
        ("whiten", "no"),
        ("tol", -1),
        ("tol", True),
        ("iterated_power", 1.5),
        ("n_oversamples", -1),
        ("random_state", "seed"),
        ("power_iteration_normalizer", "qr"),
        ("device", "gpu"),
    ],
)
def test_bad_arguments(name, value):
    with pytest.raises(ValueError, match="it must be") as caught:
        PCA(**{name: value}).fit(cloud())
    assert str(caught.value).startswith(f"{name}={value!r}")


def test_mle_needs_more_rows_than_columns():
    with pytest.raises(ValueError, match="5 samples and 10 features"):
        PCA("mle").fit(cloud(5))


def test_the_wrong_number_of_columns():
    model = PCA(3).fit(cloud())
    with pytest.raises(ValueError, match="X has 4 features, but PCA is expecting 10"):
        model.transform(cloud(p=4))
    with pytest.raises(ValueError, match=r"X has 10 columns.* 3 components"):
        model.inverse_transform(cloud())


@pytest.mark.parametrize("method", ["transform", "inverse_transform", "score", "get_precision"])
def test_an_unfitted_model(method):
    with pytest.raises(NotFittedError, match="Call 'fit'"):
        getattr(PCA(), method)(*([] if method.startswith("get") else [cloud()]))


@pytest.mark.parametrize(
    ("solver", "shape", "other"),
    [("covariance_eigh", (20, 10**6), "gram_eigh"), ("gram_eigh", (10**6, 20), "covariance_eigh")],
)
def test_a_solver_that_cannot_fit_in_memory_names_one_that_can(solver, shape, other):
    X = np.broadcast_to(np.nan, shape)  # reading it would give another error
    with pytest.raises(MemoryError, match=f"GB.*Use svd_solver='{other}'"):
        PCA(2, svd_solver=solver).fit(X)


def test_auto_takes_a_solver_that_fits(monkeypatch):
    X = cloud(3000, 1800, np.geomspace(1, 1e-3, 100))
    monkeypatch.setattr(memory, "free_bytes", lambda space: 7e7)
    assert PCA(100).fit(X).svd_solver_ == "randomized"
