"""`PCA.impute` gives back what it was given, with the holes filled."""

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

from arraypca import PCA, open_matrix
from arraypca._backend.inputs import on_host
from arraypca._pca.pca import fit_logged

NAMES = list("abcde")
WHOLE = np.random.default_rng(0).normal(size=(40, 5)) @ np.tri(5) * [1, 2, 3, 4, 0.1] + 50
ABSENT = np.random.default_rng(1).random(WHOLE.shape) < 0.2
ABSENT[3] = True
HOLED = np.where(ABSENT, np.nan, WHOLE)
MODEL = PCA(2).fit(WHOLE)
NAMED = PCA(2).fit(pd.DataFrame(WHOLE, columns=NAMES))
FILLED = MODEL.impute(HOLED)

CELLS = {
    "a": [50.1, None, 49.3],
    "b": [51, 48, 47],
    "c": [None, 52, 55],
    "d": [None, None, None],
    "e": [50.25, 49.75, None],
}
FILLED_CELLS = MODEL.impute(np.array(list(CELLS.values()), float).T)


def test_with_every_component_a_hole_gets_its_conditional_mean():
    filled, covariance, mean = PCA().fit(WHOLE).impute(HOLED), np.cov(WHOLE.T), WHOLE.mean(axis=0)
    for row, absent in zip(filled, ABSENT, strict=True):
        known = ~absent
        weights = np.linalg.solve(covariance[known][:, known], (row - mean)[known])
        assert_allclose(row[absent], (mean + covariance[:, known] @ weights)[absent])


@pytest.mark.parametrize(
    "options", [{}, {"whiten": True}, {"standardize": True}, {"center": False}]
)
def test_the_guesses_are_those_of_transform(options):
    model = PCA(2, missing="impute", **options).fit(HOLED)
    filled = model.impute(HOLED)
    assert_array_equal(filled[~ABSENT], WHOLE[~ABSENT])
    assert_allclose(filled[3], model.mean_)
    assert_allclose(model.transform(filled), model.transform(HOLED), atol=1e-10)


@pytest.mark.backends("numpy", "strict", "torch", "torch-view", "cupy")
def test_an_array_stays_in_its_library_and_is_not_written_to(backend):
    single = HOLED.astype("float32")
    given = backend(single.copy())
    filled = MODEL.impute(given)
    assert backend.holds(filled)
    assert filled.dtype == given.dtype
    assert_array_equal(on_host(given), single)
    assert_array_equal(on_host(filled)[~ABSENT], single[~ABSENT])
    assert_allclose(on_host(filled), FILLED, rtol=1e-6)


@pytest.mark.parametrize("dtype", ["float16", "longdouble", "int64"])
def test_an_array_keeps_its_type_and_is_copied(dtype):
    given = WHOLE.astype(dtype) + 2**60 if dtype == "int64" else HOLED.astype(dtype) / 3
    filled = MODEL.impute(given)
    assert filled.dtype == dtype
    assert np.isfinite(filled).all()
    assert not np.shares_memory(filled, given)
    assert_array_equal(filled[~ABSENT], given[~ABSENT])


def test_lists_dask_and_masked_arrays():
    assert_array_equal(MODEL.impute(np.where(ABSENT, None, WHOLE).tolist()), FILLED)
    assert_allclose(MODEL.impute(da.from_array(HOLED, (15, 3))).compute(), FILLED)
    counts = np.ma.array(WHOLE.astype(int), mask=ABSENT)
    filled = MODEL.impute(counts)
    assert not filled.mask.any()
    assert_array_equal(counts.mask, ABSENT)
    assert_array_equal(filled, MODEL.impute(np.trunc(HOLED)))
    assert MODEL.impute(counts.astype("float16")).dtype == "float16"


def test_pandas_keeps_its_labels_and_types():
    table = pd.DataFrame(CELLS, index=pd.Index(["x", "y", "x"], name="id"))
    table = table.astype({"b": "int16", "c": "Int64", "e": "float32"}).rename_axis(columns="gene")
    table.attrs["unit"] = "m"
    before = table.copy()
    filled = NAMED.impute(table)
    types = {"b": "int16", "c": "Float64", "e": "float32"}
    expected = pd.DataFrame(FILLED_CELLS, table.index, table.columns).astype(types)
    pd.testing.assert_frame_equal(filled, expected, check_exact=True)
    assert filled.attrs == table.attrs
    filled.iloc[0, 1] = 0
    pd.testing.assert_frame_equal(table, before)


def test_a_table_of_one_type_is_completed_as_any_other():
    class Extended(pd.DataFrame):
        pass

    table = Extended(HOLED, columns=NAMES).assign(e=50.0)[::-1]
    by_columns = NAMED.impute(table.astype({"e": int})).astype(float)
    pd.testing.assert_frame_equal(NAMED.impute(Extended(table)), by_columns, check_exact=True)


@pytest.mark.parametrize("blank", [pl.Null, pl.String])
def test_polars_keeps_its_types(blank):
    table = pl.DataFrame(CELLS, schema_overrides={"d": blank, "e": pl.Float32})
    filled = NAMED.impute(table)
    assert filled.columns == NAMES
    assert filled.dtypes == [pl.Float64, pl.Int64, pl.Float64, pl.Float64, pl.Float32]
    assert_allclose(filled.to_numpy(), FILLED_CELLS, rtol=1e-7)


def test_arrow_keeps_its_types():
    table = pa.Table.from_pandas(pd.DataFrame(CELLS).astype({"c": "Int64", "e": "float32"}))
    filled = NAMED.impute(table)
    assert filled.column_names == NAMES
    assert list(map(str, filled.schema.types)) == ["double", "int64", "double", "double", "float"]
    assert_allclose(filled.to_pandas(), FILLED_CELLS, rtol=1e-7)


def test_a_file_gives_what_set_output_says(tmp_path):
    table = pd.DataFrame(HOLED, columns=NAMES).rename(index="row {}".format).rename_axis("id")
    table[NAMES[::-1]].to_parquet(tmp_path / "rows.parquet")
    rows = open_matrix(tmp_path / "rows.parquet", id_column="id")
    model = PCA(2).fit(pd.DataFrame(WHOLE, columns=NAMES))
    assert_allclose(model.impute(rows), FILLED)
    filled = model.set_output(transform="pandas").impute(rows)
    pd.testing.assert_frame_equal(filled, model.impute(table), check_names=False)


def test_a_logged_model_takes_and_gives_raw_cells():
    filled = fit_logged(PCA(2), WHOLE).impute(HOLED)
    assert_array_equal(filled[~ABSENT], WHOLE[~ABSENT])
    assert_allclose(filled, np.expm1(PCA(2).fit(np.log1p(WHOLE)).impute(np.log1p(HOLED))))


def test_what_cannot_be_completed_is_refused():
    with pytest.raises(TypeError, match=r"sparse matrix.*no holes"):
        MODEL.impute(csr_array(WHOLE))
    with pytest.raises(TypeError, match="a column for each feature"):
        MODEL.impute(pd.DataFrame({"vector": list(HOLED)}))
    with pytest.raises(ValueError, match="infinity at row 0, column 2"):
        MODEL.impute([[np.nan, 1, np.inf, 1, 1]])
    with pytest.raises(ValueError, match=r"column 2 \('c'\).*would round"):
        NAMED.impute(pl.DataFrame(CELLS | {"c": [None, 2**53 + 1, 0]}))


def test_a_transposed_table_with_holes_is_fitted_with_its_names(tmp_path):
    pd.DataFrame(HOLED.T, NAMES).add_prefix("sample ").to_csv(tmp_path / "genes.csv")
    model = PCA(2, missing="impute").fit(open_matrix(tmp_path / "genes.csv", transpose=True))
    assert list(model.feature_names_in_) == NAMES
    assert_allclose(model.components_, PCA(2, missing="impute").fit(HOLED).components_, atol=1e-6)


def test_the_labels_of_pandas_survive_arrow_and_are_not_shared():
    table = pd.DataFrame({"a": pd.array([1, None, 3, 4], "Int64"), "b": [1.0, 2, 3, 5]})
    table.index = range(100, 104)
    model = PCA(1).fit(table.dropna())
    completed = model.impute(table)
    through_arrow = model.impute(pa.table(table)).to_pandas()
    pd.testing.assert_frame_equal(through_arrow, completed.astype(float))
    completed.index.name = completed.columns.name = "renamed"
    assert table.index.name is table.columns.name is None
