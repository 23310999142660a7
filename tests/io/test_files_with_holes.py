"""Empty cells, which a table can have and an array cannot, and which are read as NaN to impute."""

import numpy as np
import pandas as pd
import pytest
from oracle import cloud
from safetensors.numpy import save_file

from arraypca import PCA, open_matrix

X = np.rint(np.abs(10 * cloud(60)))

WRITERS = {
    "rows.npy": np.save,
    "columns.npy": lambda path, rows: np.save(path, np.asfortranarray(rows)),
    "plain.npz": np.savez,
    "compressed.npz": np.savez_compressed,
    "a.safetensors": lambda path, rows: save_file({"rows": rows}, path),
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("dtype", ["f2", "u1", "i4", "i8", ">f4"])
def test_a_model_that_imputes_reads_an_array_in_its_stored_type(tmp_path, name, dtype):
    rows = X.astype(dtype)
    WRITERS[name](tmp_path / name, rows)
    model = PCA(2, missing="impute").fit(rows)
    scores = model.transform(open_matrix(tmp_path / name))
    np.testing.assert_allclose(scores, model.transform(rows), atol=1e-4)


def test_a_table_beside_an_array_keeps_its_holes(tmp_path):
    pa = pytest.importorskip("pyarrow")
    parquet = pytest.importorskip("pyarrow.parquet")
    np.save(tmp_path / "0.npy", np.array([[1, 2]], "i4"))
    parquet.write_table(pa.table({"x": [3, None], "y": [5, 7]}), tmp_path / "1.parquet")
    rows = open_matrix([tmp_path / "0.npy", tmp_path / "1.parquet"]).with_holes()
    np.testing.assert_array_equal(rows[:], [[1, 2], [3, 5], [np.nan, 7]])


def save_batch(path, batch):
    """Save a table whose blank column has the type that pandas or polars would give it."""
    if path.suffix == ".xlsx":
        pytest.importorskip("openpyxl")
        pytest.importorskip("fastexcel")
        batch.to_excel(path, index=False)
    elif path.suffix == ".csv":
        batch.to_csv(path, index=False, na_rep="NA" if path.stem == "na" else "")
    elif path.suffix == ".jsonl":
        batch.to_json(path, orient="records", lines=True)
    elif path.suffix == ".arrow":
        batch.to_feather(path)
    else:
        blanks = batch.columns[batch.isna().all()] if path.stem == "text" else []
        batch.astype(dict.fromkeys(blanks, "string")).to_parquet(path)


@pytest.mark.parametrize("n_rows", [1, 4])
@pytest.mark.parametrize("blank", ["a", "c"])
@pytest.mark.parametrize(
    "name", ["a.csv", "na.csv", "a.xlsx", "a.jsonl", "a.arrow", "null.parquet", "text.parquet"]
)
def test_a_named_column_that_is_all_blank_is_all_holes(tmp_path, name, blank, n_rows):
    table = pd.DataFrame(X[:, :3] + 0.5, columns=["a", "b", "c"])
    batch = table[:n_rows].assign(**{blank: None})
    save_batch(tmp_path / name, batch)
    rows = open_matrix(tmp_path / name, key=list(table))
    np.testing.assert_array_equal(rows.with_holes()[:], batch.astype(float))
    with pytest.raises(ValueError, match=f"'{blank}'.*impute"):
        PCA(2).fit(table).transform(rows)


def test_a_blank_column_of_a_later_file_is_all_holes(tmp_path):
    table = pd.DataFrame(X[:, :3] + 0.5, columns=["a", "b", "c"])
    table.to_parquet(tmp_path / "0.parquet")
    table[:2].assign(b=None).to_parquet(tmp_path / "1.parquet")
    holes = np.isnan(open_matrix(tmp_path).with_holes()[:])
    assert np.argwhere(holes).tolist() == [[60, 1], [61, 1]]


def test_a_file_may_have_nulls_and_its_columns_in_another_order(tmp_path):
    table = pd.DataFrame({"a": [1, 2, None, 4, 6], "b": [2, 4, 7, None, 9], "c": [0, 1, 1, 3, 2]})
    model = PCA(1, missing="impute").fit(table)
    table[["c", "b", "a"]].to_parquet(tmp_path / "rows.parquet")
    scores = model.transform(open_matrix(tmp_path / "rows.parquet"))
    np.testing.assert_allclose(scores, model.transform(table))


@pytest.mark.parametrize("last", [2, None])
@pytest.mark.parametrize("as_vectors", [False, True])
def test_long_integers_are_not_rounded_to_make_room_for_holes(tmp_path, as_vectors, last):
    pa = pytest.importorskip("pyarrow")
    parquet = pytest.importorskip("pyarrow.parquet")
    times = [2**60 + 1, last]
    columns = {"t": [times, times]} if as_vectors else {"t": times, "x": [1, 5]}
    parquet.write_table(pa.table(columns), tmp_path / "a.parquet")
    with pytest.raises(ValueError, match=r"'t' has whole numbers above 2\*\*53"):
        open_matrix(tmp_path / "a.parquet").with_holes()[:]
