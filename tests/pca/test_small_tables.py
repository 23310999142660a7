"""A small table takes one route to its components, whatever the units of its columns."""

import numpy as np
import pytest
from oracle import cloud, exact
from sklearn.datasets import load_breast_cancer, load_wine

from arraypca import PCA
from arraypca._pca.solvers.centred import CentredMatrix


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_tiny_table_forms_no_scatter(monkeypatch, dtype):
    monkeypatch.delattr(CentredMatrix, "covariance")
    X = load_wine().data.astype(dtype)
    np.testing.assert_allclose(PCA().fit(X).explained_variance_, exact(X)[0], rtol=1e-6)


def test_columns_in_different_units_need_only_their_covariance():
    X = load_breast_cancer().data
    model, by_full = PCA().fit(X), PCA(svd_solver="full").fit(X)
    assert model.svd_solver_ == "covariance_eigh"
    np.testing.assert_allclose(model.explained_variance_, exact(X)[0], rtol=1e-9)
    np.testing.assert_allclose(model.components_, by_full.components_, atol=1e-9)


@pytest.mark.parametrize("difference", [0, 1e-5])
def test_a_cholesky_factor_does_not_hide_columns_that_cancel(difference):
    X = cloud(2000, 6) * [1e4, 1e4, 1e2, 1, 1, 1]
    X[:, 1] = X[:, 0] + difference * X[:, 1]
    model = PCA().fit(X)
    assert model.svd_solver_ == "full"
    np.testing.assert_allclose(model.explained_variance_[:5], exact(X)[0][:5], rtol=1e-8)
