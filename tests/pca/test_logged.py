"""A model of log(1 + X) takes raw rows, and is the plain model of their logarithms."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array, save_npz

from arraypca import PCA, load, open_matrix, report, save
from arraypca._backend.inputs import on_host
from arraypca._engine.datasets.containers import Named
from arraypca._io.writing import archive
from arraypca._pca.fitted import Fitted
from arraypca._pca.pca import fit_logged

RATES = np.exp(np.random.default_rng(0).normal(size=(60, 3)) @ np.cos(np.arange(27)).reshape(3, 9))
COUNTS = np.random.default_rng(1).poisson(RATES).clip(0, 255)
LOGS = np.log1p(COUNTS)
PLAIN = PCA(3).fit(LOGS)
SCORES = PLAIN.transform(LOGS)
MODEL = fit_logged(PCA(3), COUNTS)


def stored(X, form, folder):
    """Open `X` from two files, dense or sparse."""
    for number, part in enumerate((X[:25], X[25:])):
        if form == "npy":
            np.save(folder / f"{number}.npy", part)
        else:
            save_npz(folder / f"{number}.npz", csr_array(part))
    return open_matrix(folder / f"*.{form}")


@pytest.mark.parametrize("form", ["npy", "npz"])
@pytest.mark.parametrize("dtype", ["uint8", "int64", "float32"])
@pytest.mark.parametrize("solver", ["auto", "full", "randomized"])
def test_files_are_fitted_as_their_logarithms(tmp_path, form, dtype, solver):
    rows = stored(COUNTS.astype(dtype), form, tmp_path)
    model = fit_logged(PCA(3, svd_solver=solver), rows)
    scores = model.transform(rows)
    assert scores.dtype == ("float32" if dtype == "float32" else "float64")
    assert_allclose(scores, SCORES, atol=1e-3 if dtype == "float32" else 1e-7)


@pytest.mark.parametrize(("form", "dtype"), [("npy", "uint8"), ("npy", "f8"), ("npz", "int32")])
def test_files_are_logged_on_a_gpu(tmp_path, gpu, form, dtype):
    rows = stored(COUNTS.astype(dtype), form, tmp_path)
    model = fit_logged(PCA(3, device="cuda"), rows)
    assert_allclose(model.transform(rows), SCORES, atol=1e-7)
    assert_allclose(model.transform(csr_array(COUNTS)), SCORES, atol=1e-7)


def test_a_wide_table_is_logged_in_blocks_of_columns():
    model = fit_logged(PCA(3, svd_solver="gram_eigh"), Named(COUNTS.T, None))
    assert_allclose(model.components_, PCA(3).fit(LOGS.T).components_, atol=1e-7)


@pytest.mark.backends("numpy", "strict", "torch", "cupy")
def test_any_array_is_taken_and_given_raw(backend):
    scores = MODEL.transform(backend(COUNTS.astype("float32")))
    restored = MODEL.inverse_transform(scores)
    assert backend.holds(restored)
    assert_allclose(on_host(scores), SCORES, atol=1e-4)
    assert_allclose(on_host(restored), np.expm1(PLAIN.inverse_transform(SCORES)), 1e-4, 1e-4)
    with pytest.raises(ValueError, match="-1 at row 0, column 1,"):
        MODEL.transform(backend(-np.eye(9, k=1, dtype="float32")))


def chunked(X):
    return da.from_array(X, chunks=(25, 5))


def sparse_chunks(X):
    return da.from_array(X, chunks=(25, -1)).map_blocks(csr_array)


@pytest.mark.parametrize("container", [np.ndarray.tolist, csr_array, chunked, sparse_chunks])
def test_any_container_is_taken_raw_and_a_cell_with_no_logarithm_is_named(container):
    assert_allclose(on_host(MODEL.transform(container(COUNTS))), SCORES, atol=1e-9)
    wrong = COUNTS.copy()
    wrong[31, 7] = -2
    with pytest.raises(ValueError, match=r"-2 at row 31, column 7, .* above -1"):
        on_host(MODEL.transform(container(wrong)))


@pytest.mark.parametrize("form", ["npy", "npz"])
def test_a_fit_names_the_file_of_a_cell_with_no_logarithm(tmp_path, form):
    wrong = COUNTS.copy()
    wrong[26, 4] = -1
    with pytest.raises(ValueError, match=rf"-1 at row 1 of '.*1\.{form}', column 4,"):
        fit_logged(PCA(3), stored(wrong, form, tmp_path))


def test_repeated_entries_are_added_up_before_the_logarithm():
    row = csr_array(([5.0, 1.0, -3.0], [4, 2, 4], [0, 3]), shape=(1, 9))
    assert_allclose(MODEL.transform(row), MODEL.transform(row.toarray()))


def test_distances_and_likelihoods_are_those_of_the_logarithms():
    for table in (report.outliers, report.reconstruction_error):
        assert_allclose(table(MODEL, COUNTS).astype(float), table(PLAIN, LOGS).astype(float))
    assert_allclose(MODEL.score_samples(COUNTS), PLAIN.score_samples(LOGS))


def test_a_table_with_holes_is_imputed_in_logarithms():
    table = pd.DataFrame(np.where(np.eye(60, 9), np.nan, COUNTS), columns=list("abcdefghi"))
    table.loc[20] = np.nan
    model = fit_logged(PCA(3, missing="impute"), Named(table.to_numpy(), list(table)))
    plain = PCA(3, missing="impute").fit(np.log1p(table))
    assert_allclose(model.transform(table), plain.transform(np.log1p(table)), atol=1e-9)
    table.loc[30, "c"] = -5
    with pytest.raises(ValueError, match=r"-5 at row 30, column 2 \('c'\)"):
        model.transform(table)
    with pytest.raises(ValueError, match=r"-5 at row 30, column 2 \('c'\)"):
        fit_logged(model, Named(table.to_numpy(), list(table)))


def test_the_scores_may_not_overwrite_the_rows():
    rows = COUNTS.astype(float)
    with pytest.raises(ValueError, match="out overlaps X"):
        MODEL.transform(rows, out=rows[:, :3])


def test_there_is_no_linear_form_until_a_plain_fit():
    model = fit_logged(PCA(3), COUNTS)
    with pytest.raises(ValueError, match="fitted with --log"):
        model.to_linear()
    model.fit(LOGS)
    assert not hasattr(model, "log_")
    assert_allclose(model.transform(LOGS), SCORES)


def test_rows_are_brought_into_the_units_of_the_fit():
    assert Fitted.of(PLAIN).in_fitted_units(COUNTS) is COUNTS
    assert_array_equal(Fitted.of(MODEL).in_fitted_units(COUNTS.astype("uint8")), LOGS)
    assert np.isfinite(Fitted.of(MODEL).in_fitted_units(np.float32([[-1]]))).all()


@pytest.mark.parametrize(
    ("name", "value", "version"),
    [("log_", True, 5), ("transposed_", True, 5), ("excluded_", ["year"], 1)],
)
def test_only_what_would_harm_an_earlier_release_takes_format_5(
    tmp_path, monkeypatch, run, name, value, version
):
    monkeypatch.chdir(tmp_path)
    model = PCA(3).fit(LOGS)
    setattr(model, name, value)
    save(model, "model")
    assert archive.read("model").version == version
    assert getattr(load("model"), name) == value
    assert run("inspect model")[name] == value
