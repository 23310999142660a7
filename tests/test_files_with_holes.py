"""Files of arrays, which have no empty cells, where those of a table would be read as NaN."""

import numpy as np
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
