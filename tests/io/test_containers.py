"""The binary files and the objects in which people hold their rows."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import cloud, exact
from scipy import sparse
from test_memory_use import peak_bytes

from arraypca import PCA, Compressor, IncrementalPCA, open_matrix

pl = pytest.importorskip("polars")

pa = pytest.importorskip("pyarrow")

X = cloud(300, 8)
COUNTS = np.random.default_rng(0).poisson(np.linspace(0.05, 0.6, 40), (300, 40)).astype(float)
GENES, CELLS = [f"gene{j}" for j in range(40)], [f"cell-{i}" for i in range(300)]
VECTORS = pa.table({"id": np.arange(300), "text": ["a"] * 300, "v": list(X)})


def assert_fits_as(given, rows):
    model = PCA(3).fit(given)
    assert_allclose(model.explained_variance_, exact(rows)[0][:3], rtol=1e-6)
    expected = (rows - model.mean_) @ model.components_.T
    assert_allclose(np.asarray(model.transform(given)), expected, atol=1e-4)
    return model


def test_a_partitioned_folder(tmp_path):
    table = VECTORS.append_column("day", [np.arange(300) // 25])
    pytest.importorskip("pyarrow.parquet").write_to_dataset(table, tmp_path, ["day"])
    rows = open_matrix(tmp_path, id_column="id")
    assert (rows.ids.tolist(), rows.left_out) == (list(range(300)), ["text", "day"])
    assert_fits_as(rows, X)


@pytest.mark.parametrize("kind", ["new_file", "new_stream"])
@pytest.mark.parametrize("compression", [None, "lz4"])
def test_arrow_files(tmp_path, kind, compression):
    table = VECTORS.set_column(1, "text", VECTORS["text"].dictionary_encode())
    options = pa.ipc.IpcWriteOptions(compression=compression)
    with getattr(pa.ipc, kind)(tmp_path / "a.arrow", table.schema, options=options) as writer:
        writer.write_table(table, 64)
    rows = open_matrix(tmp_path / "a.arrow", id_column="text")
    assert_array_equal(np.vstack([rows[200:], rows[10:20]]), X[np.r_[200:300, 10:20]])
    assert rows.ids.tolist() == ["a"] * 300
    assert_fits_as(rows, X)


def test_a_folder_that_hugging_face_saved(tmp_path):
    (train := tmp_path / "train").mkdir()
    for name in ("data-00000-of-00001.arrow", "cache-1f.arrow"):
        with pa.ipc.new_stream(train / name, VECTORS.schema) as writer:
            writer.write_table(VECTORS)
    (train / "state.json").write_text(
        '{"_data_files": [{"filename": "data-00000-of-00001.arrow"}]}'
    )
    (train / "dataset_info.json").write_text("{}")
    (tmp_path / "dataset_dict.json").write_text(json.dumps({"splits": ["train"]}))
    assert_array_equal(open_matrix(tmp_path)[:], X)
    (tmp_path / "dataset_dict.json").write_text(json.dumps({"splits": ["train", "test"]}))
    with pytest.raises(ValueError, match="splits 'train', 'test'"):
        open_matrix(tmp_path)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", "CF")
def test_npz(tmp_path, save, order):
    save(path := tmp_path / "a.npz", x=np.asarray(X, order=order), names=CELLS, y=np.arange(300))
    rows = open_matrix(path, id_column="names")
    assert (rows.ids.tolist(), rows.left_out) == (CELLS, ["y"])
    assert_fits_as(rows, X)
    save(path, train=X, test=X)
    with pytest.raises(ValueError, match="key='train' or key='test'"):
        open_matrix(path)


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
def test_scipys_npz(tmp_path, kind):
    for part in range(2):
        sparse.save_npz(tmp_path / f"{part}.npz", kind(COUNTS[150 * part : 150 * part + 150]))
    assert_fits_as(open_matrix(tmp_path), COUNTS)


@pytest.mark.parametrize("version", [2, 3])
def test_zarr(tmp_path, version):
    zarr = pytest.importorskip("zarr")
    array = zarr.create_array(tmp_path / "a.zarr", data=X, chunks=(64, 3), zarr_format=version)
    assert_fits_as(open_matrix(tmp_path / "a.zarr"), X)
    assert_fits_as(array, X)
    group = zarr.open_group(tmp_path / "store", zarr_format=version)
    group["deep/x"], group["id"] = X, np.arange(300)
    assert open_matrix(tmp_path / "store", id_column="id").key == "deep/x"


def test_vector_files(tmp_path):
    rows = np.random.default_rng(0).integers(256, size=(300, 8), dtype="u1")
    (tmp_path / "a.fbin").write_bytes(
        np.array(X.shape, "<u4").tobytes() + X.astype("<f4").tobytes()
    )
    np.hstack([np.full((300, 1), 8, "<i4").view("u1"), rows]).tofile(tmp_path / "a.bvecs")
    assert_array_equal(open_matrix(tmp_path / "a.fbin")[:], X.astype("f4"))
    assert_array_equal(open_matrix(tmp_path / "a.bvecs")[:], rows)
    (tmp_path / "a.fbin").write_bytes((tmp_path / "a.fbin").read_bytes()[:-4])
    with pytest.raises(ValueError, match=r"a\.fbin"):
        open_matrix(tmp_path / "a.fbin")


def test_a_pickle_is_refused_with_the_line_that_converts_it(tmp_path):
    (tmp_path / "a.pt").write_bytes(b"PK")
    with pytest.raises(ValueError, match=r"pickle.*np\.save\('rows.npy', torch\.load\(.*a\.pt"):
        open_matrix(tmp_path / "a.pt")


@pytest.fixture(params=[np.asarray, sparse.csr_matrix, sparse.csc_matrix])
def annotated(request):
    obs = pd.DataFrame({"batch": pd.Categorical(["a", "b"] * 150)}, index=CELLS)
    return pytest.importorskip("anndata").AnnData(
        request.param(COUNTS), obs, pd.DataFrame(index=GENES), obsm={"X_pca": X}
    )


def test_anndata_in_memory(annotated):
    model = assert_fits_as(annotated, COUNTS)
    assert list(model.feature_names_in_) == GENES
    assert list(model.set_output(transform="pandas").transform(annotated[5:9]).index) == CELLS[5:9]
    with pytest.raises(ValueError, match="var_names"):
        model.transform(annotated[:, ::-1])


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_anndata_on_disk(annotated, tmp_path, compression):
    annotated.write_h5ad(path := tmp_path / "a.h5ad", compression=compression)
    rows = open_matrix(path, id_column="obs_names")
    assert (rows.names, rows.ids.tolist(), rows.left_out) == (GENES, CELLS, ["obsm/X_pca"])
    assert_array_equal(open_matrix(path, key="obsm/X_pca")[:], X)
    backed = pytest.importorskip("anndata").read_h5ad(path, backed="r")
    for given in (rows, backed):
        assert list(assert_fits_as(given, COUNTS).feature_names_in_) == GENES
    assert_fits_as(backed.X, COUNTS)
    assert_fits_as(backed[::2], COUNTS[::2])
    backed.file.close()


@pytest.mark.filterwarnings("ignore")  # anndata's, of zarr's formats
def test_anndata_in_zarr(annotated, tmp_path):
    pytest.importorskip("zarr")
    annotated.write_zarr(tmp_path / "a.zarr")
    assert list(assert_fits_as(open_matrix(tmp_path / "a.zarr"), COUNTS).feature_names_in_) == GENES


@pytest.mark.parametrize(
    "model",
    [
        PCA(3, svd_solver="randomized"),
        PCA(3, svd_solver="full"),
        PCA(3, standardize=True, whiten=True),
        IncrementalPCA(3),
        Compressor(3),
    ],
)
def test_sparse_rows_on_disk_give_the_results_of_dense_ones(tmp_path, model):
    sparse.save_npz(tmp_path / "a.npz", sparse.csr_array(COUNTS))
    rows = open_matrix(tmp_path / "a.npz")
    assert_allclose(model.fit_transform(rows), model.fit_transform(COUNTS), atol=1e-3)


def test_sparse_rows_on_disk_through_a_gpu(tmp_path, gpu):
    sparse.save_npz(tmp_path / "a.npz", sparse.csr_array(COUNTS))
    scores = PCA(3, device="cuda").fit_transform(open_matrix(tmp_path / "a.npz"))
    assert_allclose(scores, PCA(3).fit_transform(COUNTS), atol=1e-8)


def test_an_h5ad_file_is_read_in_blocks(tmp_path):
    anndata, peaks = pytest.importorskip("anndata"), []
    rows = sparse.random_array((40_000, 200), density=0.25, format="csr", dtype="f4", rng=0)
    for copies in (1, 4):
        anndata.AnnData(sparse.vstack([rows] * copies)).write_h5ad(path := tmp_path / "a.h5ad")
        PCA(3).fit(open_matrix(path))
        peaks.append(peak_bytes(lambda: PCA(3).fit(open_matrix(path))))
    assert peaks[1] - peaks[0] < rows.data.nbytes


COLUMNS = {
    "series": lambda: pd.Series(list(X), index=np.arange(300)[::-1]),
    "series of lists": lambda: pd.Series(X.tolist()),
    "table of one": lambda: pd.DataFrame({"v": list(X)}),
    "arrow in pandas": lambda: VECTORS.to_pandas(types_mapper=pd.ArrowDtype).v,
    "arrow": lambda: pa.chunked_array([list(X[:100]), list(X[100:])])[:],
    "arrow table": lambda: VECTORS.select(["v"]),
    "polars list": lambda: pl.Series(X.tolist()),
    "polars array": lambda: pl.Series(X),
    "tensors": lambda: list(pytest.importorskip("torch").tensor(X, requires_grad=True)),
    "batches of one": lambda: list(pytest.importorskip("torch").tensor(X[:, None])),
    "dask table": lambda: pytest.importorskip("dask.dataframe").from_pandas(pd.DataFrame(X), 3),
    "xarray": lambda: pytest.importorskip("xarray").DataArray(X),
    "lazy xarray": lambda: pytest.importorskip("xarray").DataArray(X).chunk(64),
}


@pytest.mark.parametrize("name", COLUMNS)
def test_an_object(name):
    assert_fits_as(COLUMNS[name](), X)


@pytest.mark.parametrize("kind", [pd.Series, pl.Series, pa.array])
@pytest.mark.parametrize("odd", [None, [1.0]])
def test_a_missing_or_short_vector_is_located(kind, odd):
    with pytest.raises(ValueError, match="row 2"):
        PCA().fit(kind([[1.0, 2.0], [3.0, 5.0], odd]))


def test_a_sparse_table_stays_sparse():
    labels = np.random.default_rng(0).integers(0, 500, 20_000).astype(str)
    table = pd.get_dummies(labels, sparse=True, dtype="f4")
    assert peak_bytes(lambda: PCA(3).fit(table)) < table.size
    mixed = pd.DataFrame(COUNTS, columns=GENES).astype(pd.SparseDtype(float, 0)).assign(age=X[:, 0])
    model = assert_fits_as(mixed, np.column_stack([COUNTS, X[:, 0]]))
    assert list(model.feature_names_in_) == [*GENES, "age"]


def test_an_open_dataset_is_read_in_blocks(tmp_path):
    with pytest.importorskip("h5py").File(tmp_path / "a.h5", "w") as file:
        file["small"], file["x"] = X, np.random.default_rng(0).random((100_000, 128), dtype="f4")
        assert_fits_as(file["small"], X)
        assert peak_bytes(lambda: PCA(3).fit(file["x"])) < file["x"].nbytes / 2
