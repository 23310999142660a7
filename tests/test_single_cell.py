"""`single_cell.pca`: scanpy's layout, and the numbers of a float64 SVD, from every container."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from backends import HAS_GPU
from oracle import exact
from scipy import sparse
from sklearn import config_context

import arraypca
from arraypca import single_cell
from arraypca._backend import copying_columns
from arraypca._io import chosen_columns

anndata = pytest.importorskip("anndata")

RNG = np.random.default_rng(0)
COUNTS = RNG.poisson(RNG.gamma(0.5, 1, (120, 4)) @ RNG.gamma(0.3, 1, (4, 70)))
LOGS = np.log1p(COUNTS).astype(np.float32)
VARIABLE = np.arange(70) % 7 < 4
EVERY = np.ones(70, bool)
FORMS = [np.array, np.asfortranarray, sparse.csr_matrix, sparse.csr_array, sparse.csc_array]
MASKS = pytest.mark.parametrize(
    ("mask_var", "genes"), [(None, VARIABLE), (False, EVERY)], ids=["masked", "whole"]
)


def cells(X=LOGS, **parts):
    adata = anndata.AnnData(X, **parts)
    adata.var_names = [f"gene{index}" for index in range(adata.n_vars)]
    adata.var["highly_variable"] = np.resize(VARIABLE, adata.n_vars)
    return adata


def assert_exact(adata, X, genes, keys=("X_pca", "PCs", "pca")):
    """Compare the stored results with an SVD of these genes of the dense matrix X."""
    scores, loadings, summary = adata.obsm[keys[0]], adata.varm[keys[1]], adata.uns[keys[2]]
    assert {type(scores), type(loadings), type(summary["variance"])} == {np.ndarray}
    assert scores.dtype == np.float32
    chosen = X[:, genes].astype(np.float64)
    variances, components = exact(chosen)
    k = scores.shape[1]
    np.testing.assert_allclose(summary["variance"], variances[:k], rtol=1e-4)
    np.testing.assert_allclose(summary["variance_ratio"], variances[:k] / variances.sum(), 2e-4)
    np.testing.assert_allclose(abs(components[:k] @ loadings[genes]), np.eye(k), atol=1e-3)
    np.testing.assert_allclose(scores, (chosen - chosen.mean(axis=0)) @ loadings[genes], atol=1e-4)
    assert not loadings[~genes].any()


@MASKS
@pytest.mark.parametrize("X", [LOGS, COUNTS.astype(np.uint16)], ids=["logs", "counts"])
@pytest.mark.parametrize("form", FORMS)
def test_a_matrix_in_memory(form, X, mask_var, genes):
    adata = cells(form(X))
    assert single_cell.pca(adata, 3, mask_var=mask_var) is None
    assert_exact(adata, X, genes)
    np.testing.assert_array_equal(sparse.csr_array(adata.X).toarray(), X)


@MASKS
def test_unsorted_and_repeated_entries_stay_as_they_are(mask_var, genes):
    halves = np.hstack([LOGS, LOGS])[:, ::-1] / 2
    indices = np.tile(np.arange(70)[::-1], 2 * 120)
    X = sparse.csr_matrix((halves.flatten(), indices.copy(), np.arange(121) * 140), LOGS.shape)
    adata = cells(X)
    single_cell.pca(adata, 3, mask_var=mask_var)
    assert_exact(adata, LOGS, genes)
    np.testing.assert_array_equal(adata.X.indices, indices)
    np.testing.assert_array_equal(adata.X.data, halves.ravel())


@pytest.mark.parametrize("form", [np.array, sparse.csr_matrix])
def test_threads_take_the_columns_that_indexing_does(form, monkeypatch, two_threads):
    monkeypatch.setattr(copying_columns, "_FLOPS_FOR_A_CELL", 1e9)
    taken = copying_columns.take_columns(form(LOGS), np.flatnonzero(VARIABLE))
    np.testing.assert_array_equal(sparse.csr_array(taken).toarray(), LOGS[:, VARIABLE])


@MASKS
@pytest.mark.parametrize(
    ("form", "compression"),
    [(np.array, "gzip"), (sparse.csr_matrix, None), (sparse.csc_matrix, None)],
)
def test_a_backed_matrix(form, compression, mask_var, genes, tmp_path, monkeypatch):
    monkeypatch.setattr(chosen_columns, "PIECE_BYTES", 3000)  # several uneven blocks
    cells(form(LOGS)).write_h5ad(tmp_path / "cells.h5ad", compression=compression)
    adata = anndata.read_h5ad(tmp_path / "cells.h5ad", backed="r")
    single_cell.pca(adata, 3, mask_var=mask_var)
    assert_exact(adata, LOGS, genes)
    assert adata.isbacked
    with pytest.raises(ValueError, match=r"view of a backed AnnData.*to_memory"):
        single_cell.pca(adata[:60])
    adata.file.close()


@pytest.mark.parametrize("form", [np.array, sparse.csr_matrix])
def test_a_masked_backed_matrix_is_not_loaded(form, tmp_path, monkeypatch):
    monkeypatch.setattr(chosen_columns, "PIECE_BYTES", 2**16)
    X = np.random.default_rng(0).random((1000, 1000), np.float32)
    anndata.AnnData(form(X)).write_h5ad(tmp_path / "cells.h5ad")
    adata = anndata.read_h5ad(tmp_path / "cells.h5ad", backed="r")
    single_cell.pca(adata, 2, mask_var=np.arange(1000) < 10)  # whose imports are not to count
    tracemalloc.start()
    try:
        single_cell.pca(adata, 2, mask_var=np.arange(1000) < 10)
        assert tracemalloc.get_traced_memory()[1] < X.nbytes / 4
    finally:
        tracemalloc.stop()
        adata.file.close()


@MASKS
@pytest.mark.parametrize("form", [np.array, sparse.csr_matrix])
def test_a_dask_array(form, mask_var, genes):
    array = pytest.importorskip("dask.array")
    X = array.from_array(LOGS, (50, 70)).map_blocks(form, meta=form(LOGS[:0, :0]))
    adata = cells(X)
    single_cell.pca(adata, 3, mask_var=mask_var)
    assert_exact(adata, LOGS, genes)


@MASKS
@pytest.mark.parametrize("form", [np.array, sparse.csr_matrix])
def test_host_data_through_a_gpu(form, mask_var, genes, gpu):
    adata = cells(form(LOGS))
    single_cell.pca(adata, 3, mask_var=mask_var, device="cuda")
    assert_exact(adata, LOGS, genes)


@MASKS
@pytest.mark.parametrize("form", ["dense", "csr_matrix"])
def test_a_matrix_on_a_gpu(form, mask_var, genes, gpu):
    from cupyx.scipy import sparse as gpu_sparse

    if form != "dense" and not genes.all() and not HAS_GPU:
        pytest.skip("the emulator takes 4 s to compile CuPy's sparse indexing")
    with gpu.cuda.Device(gpu.cuda.runtime.getDeviceCount() - 1):  # not the current one
        X = gpu.asarray(LOGS) if form == "dense" else gpu_sparse.csr_matrix(sparse.csr_matrix(LOGS))
    adata = cells()
    adata._X = X  # anndata knows CuPy's types only if it found CuPy when it was imported
    single_cell.pca(adata, 3, mask_var=mask_var)
    assert_exact(adata, LOGS, genes)


def test_a_subclass_of_csc_on_another_gpu(gpu):
    from cupyx.scipy.sparse import csc_matrix

    class View(csc_matrix):
        """A subclass from another module, as the matrix of an AnnData's view is."""

    adata = cells()
    with gpu.cuda.Device(gpu.cuda.runtime.getDeviceCount() - 1):
        adata._X = View(sparse.csc_matrix(LOGS))
    single_cell.pca(adata, 3, mask_var=False)
    assert_exact(adata, LOGS, EVERY)


@pytest.mark.parametrize(
    ("mask_var", "recorded", "genes"),
    [
        (None, "highly_variable", VARIABLE),
        ("highly_variable", "highly_variable", VARIABLE),
        ("others", "others", ~VARIABLE),
        (~VARIABLE, ~VARIABLE, ~VARIABLE),
        (VARIABLE.tolist(), VARIABLE, VARIABLE),
        (False, None, EVERY),
    ],
)
def test_the_mask_is_recorded_and_written(mask_var, recorded, genes, tmp_path):
    adata = cells()
    adata.var["others"] = ~VARIABLE
    single_cell.pca(adata, 3, mask_var=mask_var)
    adata.write_h5ad(tmp_path / "cells.h5ad")
    params = {
        "zero_center": True,
        "use_highly_variable": str(recorded) == "highly_variable",
        "mask_var": recorded,
    }
    for stored in (adata, anndata.read_h5ad(tmp_path / "cells.h5ad")):
        assert_exact(stored, LOGS, genes)
        np.testing.assert_equal(stored.uns["pca"]["params"], params)


def test_without_highly_variable_genes_all_are_used():
    adata = anndata.AnnData(LOGS)
    single_cell.pca(adata, 3)
    assert_exact(adata, LOGS, EVERY)
    assert adata.uns["pca"]["params"]["mask_var"] is None


def test_a_layer_under_another_key():
    adata = cells(None, shape=LOGS.shape, layers={"logs": sparse.csr_matrix(LOGS)})
    with config_context(transform_output="pandas"):  # which must not make the scores a table
        single_cell.pca(adata, 3, layer="logs", key_added="mine")
    assert_exact(adata, LOGS, VARIABLE, ["mine"] * 3)
    assert [*adata.obsm, *adata.varm, *adata.uns] == ["mine"] * 3
    assert adata.uns["mine"]["params"]["layer"] == "logs"
    with pytest.raises(ValueError, match="adata has no X"):
        single_cell.pca(adata)


@MASKS
@pytest.mark.parametrize("form", [np.array, sparse.csr_matrix])
def test_a_view_takes_the_results_and_its_parent_does_not(form, mask_var, genes):
    parent = cells(form(LOGS))
    view = parent[::2]
    with pytest.warns(anndata.ImplicitModificationWarning):
        single_cell.pca(view, 3, mask_var=mask_var)
    assert_exact(view, LOGS[::2], genes)
    assert not [*parent.obsm, *parent.varm, *parent.uns]


@pytest.mark.parametrize(
    ("shape", "n_comps", "expected"),
    [
        ((120, 51), 50, 50),
        ((120, 50), 50, 49),
        ((20, 70), 50, 19),
        ((20, 70), None, 19),
        ((20, 70), 20, 20),
        ((120, 1), 50, 1),
    ],
)
def test_the_default_count_shrinks_to_suit_the_data(shape, n_comps, expected):
    adata = anndata.AnnData(LOGS[: shape[0], : shape[1]])
    single_cell.pca(adata, n_comps)
    assert adata.obsm["X_pca"].shape == (shape[0], expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_comps": 41}, "120 cells and 40 chosen genes. Ask for at most 40"),
        ({"n_comps": 0}, "n_comps=0 is not valid"),
        ({"n_comps": 0.9}, "n_comps=0.9 is not valid"),
        ({"layer": "absent"}, "not in adata.layers, which has 'broken'"),
        ({"layer": "broken"}, "row 5.*gene8"),
        ({"mask_var": "absent"}, "not a column of adata.var, which has 'highly_variable'"),
        ({"mask_var": VARIABLE[1:]}, "each of the 70 genes"),
        ({"mask_var": VARIABLE.astype(int)}, "needs True or False"),
        ({"mask_var": ["gene1", "gene2"]}, "var_names.isin"),
        ({"mask_var": True}, "mask_var=False"),
        ({"mask_var": ~EVERY}, "chooses no gene"),
        ({"key_added": 3}, "key_added=3 is not valid"),
        ({"device": "tpu"}, "tpu"),
    ],
)
def test_a_failure_leaves_earlier_results(options, message):
    adata = cells(layers={"broken": LOGS.copy()})
    adata.layers["broken"][5, 8] = np.nan
    single_cell.pca(adata, 3)
    with pytest.raises(ValueError, match=message):
        single_cell.pca(adata, **options)
    assert adata.obsm["X_pca"].shape == (120, 3)
    assert_exact(adata, LOGS, VARIABLE)


def test_a_plain_matrix_is_refused():
    with pytest.raises(TypeError, match=r"must be an AnnData.*arraypca\.PCA"):
        single_cell.pca(LOGS)


def test_the_module_is_imported_on_first_use():
    code = "import arraypca, sys; assert 'arraypca.single_cell' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
    assert arraypca.__getattr__("single_cell") is single_cell


@pytest.mark.filterwarnings("ignore")  # scanpy's own, of what its dependencies have deprecated
def test_scanpy_stores_the_same():
    scanpy = pytest.importorskip("scanpy")
    for mask_var, options in [(None, {}), (False, {"mask_var": None})]:
        ours = cells(sparse.csr_matrix(LOGS))
        theirs = ours.copy()
        single_cell.pca(ours, 3, mask_var=mask_var)
        scanpy.pp.pca(theirs, 3, **options)
        assert ours.uns["pca"].pop("params") == theirs.uns["pca"].pop("params")
        found = {**ours.obsm, **ours.varm, **ours.uns["pca"]}
        expected = {**theirs.obsm, **theirs.varm, **theirs.uns["pca"]}
        assert list(found) == list(expected)
        for key, values in expected.items():
            np.testing.assert_allclose(found[key], values, atol=1e-4, strict=True)


def test_raw_is_refused_with_the_way_to_an_anndata():
    adata = anndata.AnnData(np.eye(4))
    adata.raw = adata
    with pytest.raises(TypeError, match="to_adata"):
        single_cell.pca(adata.raw)
