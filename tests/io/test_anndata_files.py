"""AnnData files of each age, in HDF5 and in zarr, and the ids in their tables."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from arraypca import open_matrix

anndata, h5py, zarr = map(pytest.importorskip, ["anndata", "h5py", "zarr"])

X = np.random.default_rng(0).poisson(0.8, (6, 4)).astype("f4")
CELLS = [f"célula-{row}" for row in range(6)]
GENES = ["CD2", "CD4", "ACTB", "XIST"]
DONORS = ["ann", "bo", "ann", "cy", "bo", "ann"]
CODES = np.array([0, 1, 0, 2, 1, 0], "i1")
HOLED_CODES = np.array([0, 1, 0, -1, 1, 0], "i1")


def utf8(texts):
    return np.strings.encode(texts, "utf-8")


def records(**columns):
    fields = [(name, column.dtype, column.shape[1:]) for name, column in columns.items()]
    return np.rec.fromarrays(list(columns.values()), fields).view(np.ndarray)


def before_0_7():
    arrays = {
        "obs": records(index=utf8(CELLS), donor=CODES, holed=HOLED_CODES, plate=CODES + 10),
        "var": records(index=utf8(GENES)),
        "uns/donor_categories": utf8(["ann", "bo", "cy"]),
        "uns/holed_categories": utf8(["ann", "bo"]),
    }
    return arrays, {}


def of_0_7():
    arrays = {
        "obs/cell": utf8(CELLS),
        "obs/donor": CODES,
        "obs/holed": HOLED_CODES,
        "obs/plate": CODES,
        "obs/__categories/donor": utf8(["ann", "bo", "cy"]),
        "obs/__categories/holed": utf8(["ann", "bo"]),
        "obs/__categories/plate": np.array([10, 11, 12]),
        "var/_index": utf8(GENES),
    }
    return arrays, {"obs": {"_index": "cell"}, "var": {"_index": "_index"}}


def write(path, arrays, attributes):
    is_zarr = path.suffix == ".zarr"
    root = zarr.open_group(path, zarr_format=2) if is_zarr else h5py.File(path, "w")
    for name, values in arrays.items():
        root[name] = values
    for name, values in attributes.items():
        root[name].attrs.update(values)
    if not is_zarr:
        root.close()
    return path


@pytest.mark.parametrize("suffix", [".h5ad", ".zarr"])
@pytest.mark.parametrize(("layout", "kind"), [(before_0_7, "csr"), (of_0_7, "csc")])
def test_an_old_file(tmp_path, suffix, layout, kind):
    arrays, attributes = layout()
    matrix = sparse.csr_array(X).asformat(kind)
    arrays |= {f"X/{part}": getattr(matrix, part) for part in ("data", "indices", "indptr")}
    arrays["layers/twice"] = 2 * X
    attributes["X"] = {"h5sparse_format": kind, "h5sparse_shape": X.shape}
    path = write(tmp_path / f"old{suffix}", arrays, attributes)

    rows = open_matrix(path, id_column="obs_names")
    assert_array_equal(rows[:], X)
    assert (rows.names, rows.ids.tolist(), rows.left_out) == (GENES, CELLS, ["layers/twice"])
    rows = open_matrix(path, key="layers/twice", id_column="donor")
    assert_array_equal(rows[:], 2 * X)
    assert rows.ids.tolist() == DONORS
    assert open_matrix(path, id_column="plate").ids.tolist() == [10, 11, 10, 12, 11, 10]
    with pytest.raises(ValueError, match="row 3 has no id in 'holed'"):
        list(open_matrix(path, id_column="holed").ids)
    with pytest.raises(ValueError, match=r"no 'age' for ids. Its obs has 'obs_names', .*'donor'"):
        open_matrix(path, id_column="age")


def test_the_other_matrices_of_a_file_before_0_7(tmp_path):
    arrays = before_0_7()[0] | {
        "X": X,
        "obsm": records(X_pca=X[:, :3], X_umap=-X[:, :2]),
        "raw.X": X[:, :2],
        "raw.var": records(index=utf8(GENES[:2])),
    }
    path = write(tmp_path / "old.h5ad", arrays, {})
    assert open_matrix(path).left_out == ["raw.X", "obsm/X_pca", "obsm/X_umap"]
    embedding = pickle.loads(pickle.dumps(open_matrix(path, key="obsm/X_umap")))
    assert_array_equal(embedding[2:5], -X[2:5, :2])
    raw = open_matrix(path, key="raw/X")
    assert_array_equal(raw[:], X[:, :2])
    assert raw.names == GENES[:2]


def test_an_obsm_that_zarr_cannot_open_does_not_hide_x(tmp_path):
    path = write(tmp_path / "old.zarr", before_0_7()[0] | {"X": X, "obsm": CODES}, {})
    metadata = json.loads((file := path / "obsm" / ".zarray").read_text())
    file.write_text(json.dumps(metadata | {"dtype": [["X_pca", "<f4", [3]]], "fill_value": None}))
    rows = open_matrix(path)
    assert_array_equal(rows[:], X)
    assert len(rows.left_out) == 1


def test_categories_that_zarr_cannot_open_are_refused(tmp_path):
    path = write(tmp_path / "old.zarr", before_0_7()[0] | {"X": X}, {})
    metadata = json.loads((file := path / "uns" / "donor_categories" / ".zarray").read_text())
    file.write_text(json.dumps(metadata | {"dtype": "|O", "filters": [{"id": "json2"}]}))
    with pytest.raises(ValueError, match=r"categories of 'donor'.*Take 'obs_names'"):
        list(open_matrix(path, id_column="donor").ids)


def test_plain_arrays_named_obs_and_var_are_no_anndata(tmp_path):
    path = write(tmp_path / "a.h5", {"obs": X, "var": X.var(axis=0)}, {})
    assert_array_equal(open_matrix(path)[:], X)


@pytest.mark.filterwarnings("ignore:Writing zarr v2")
@pytest.mark.parametrize("suffix", [".h5ad", ".zarr"])
def test_ids_from_categorical_and_nullable_columns(tmp_path, suffix):
    whole = {
        "category": pd.Categorical(DONORS),
        "string": pd.array(CELLS, "string"),
        "integer": pd.array(2**60 + np.arange(6), "Int64"),
    }
    obs = pd.DataFrame(whole, index=CELLS)
    obs = obs.join(obs.drop(CELLS[3]).add_prefix("holed_"))
    cells = anndata.AnnData(X, obs)
    save = cells.write_zarr if suffix == ".zarr" else cells.write_h5ad
    with anndata.settings.override(allow_write_nullable_strings=True):
        save(path := tmp_path / f"a{suffix}")
    for name, values in whole.items():
        assert open_matrix(path, id_column=name).ids.tolist() == list(values)
        with pytest.raises(ValueError, match=f"row 3 has no id in 'holed_{name}'"):
            list(open_matrix(path, id_column=f"holed_{name}").ids)


@pytest.mark.parametrize("step", [1, -1])
def test_a_table_beside_an_anndata_must_have_its_genes_in_their_order(tmp_path, step):
    paths = [tmp_path / "a.h5ad", tmp_path / "b.csv"]
    anndata.AnnData(X, var=pd.DataFrame(index=GENES)).write_h5ad(paths[0])
    table = pd.DataFrame(X, columns=GENES)
    table.to_csv(paths[1], index=False)
    assert_array_equal(open_matrix(paths[::step])[:], np.vstack([X, X]))
    table[GENES[::-1]].to_csv(paths[1], index=False)
    with pytest.raises(ValueError, match=r"a\.h5ad' are not those .* first differ at 'XIST'"):
        open_matrix(paths[::step])


def half_written(file, name):
    values = file.pop(name)[:]
    file.create_dataset(name, values.shape, values.dtype, chunks=(2,))[:2] = values[:2]


def linked(file, name):
    del file[name]
    file[name] = h5py.ExternalLink("other.h5ad", name)


def made_complex(file, name):
    file[name] = file.pop(name)[:] * 1j


@pytest.mark.parametrize(
    ("spoil", "name", "message"),
    [
        (half_written, "X/data", "'data' claims shape .* not all of it is in the file"),
        (half_written, "X/indices", "'indices' claims shape"),
        (linked, "X/data", "'data' is a link .* 'other.h5ad'"),
        (linked, "X", "is a link .* 'other.h5ad'"),
        (made_complex, "X/data", "complex64 values"),
        (h5py.File.pop, "X/indptr", "lacks its 'indptr'"),
    ],
)
def test_a_sparse_matrix_is_checked_as_a_dense_one_is(tmp_path, spoil, name, message):
    cells = anndata.AnnData(sparse.csr_array(X), layers={"empty": sparse.csr_array(0 * X)})
    cells.write_h5ad(tmp_path / "other.h5ad")
    cells.write_h5ad(path := tmp_path / "cells.h5ad")
    with h5py.File(path, "r+") as file:
        spoil(file, name)
    with pytest.raises(ValueError, match=f"'X'.*{message}"):
        open_matrix(path)
    assert open_matrix(path, key="layers/empty").shape == X.shape


def test_ids_that_were_never_written_are_not_read_as_zeros(tmp_path):
    with h5py.File(path := tmp_path / "rows.h5", "w") as file:
        file.update(x=X, id=np.arange(1, 7))
        half_written(file, "id")
    with pytest.raises(ValueError, match="'id' claims shape"):
        list(open_matrix(path, key="x", id_column="id").ids)
