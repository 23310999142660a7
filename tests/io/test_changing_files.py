"""Files that change, are damaged or are very many, and slices that do not start again each time."""

import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from oracle import assert_promise
from scipy import sparse
from test_open_matrix import WRITERS, X, hdf5, lists, pa, parquet, pq

from arraypca import PCA, Compressor, open_matrix
from arraypca._io import shard
from arraypca._io.binary.snapshot import Snapshot

FORMATS = ["c.npy", "fortran.npy", "a.safetensors", "list.parquet", "plain.h5", "a.fvecs"]


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize(("count", "how"), [(900, "grew"), (10, "shrank")])
def test_a_shard_that_changed_since_it_was_opened(tmp_path, name, count, how):
    for part in "01":
        WRITERS[name](tmp_path / f"{part}-{name}", X[:300])
    rows, model = open_matrix(tmp_path), PCA(2).fit(X)
    WRITERS[name](tmp_path / f"0-{name}", X[:count])
    for use in (model.transform, PCA(2).fit, Compressor(2).fit, lambda rows: rows[:5]):
        with pytest.raises(
            ValueError, match=f"0-{name}' has changed since it was opened: it {how}"
        ):
            use(rows)


def test_an_empty_shard_that_grew(tmp_path):
    np.save(tmp_path / "0.npy", X), np.save(tmp_path / "1.npy", X[:0])
    rows = open_matrix(tmp_path)
    np.save(tmp_path / "1.npy", X)
    with pytest.raises(ValueError, match=r"1\.npy' has changed"):
        PCA(2).fit(rows)


@pytest.mark.parametrize("name", FORMATS)
def test_a_shard_that_is_cut_short_in_mid_pass(tmp_path, monkeypatch, name):
    monkeypatch.setattr(shard, "PIECE_BYTES", 400)
    WRITERS[name](path := tmp_path / name, X)
    blocks = open_matrix(path).read((slice(i, i + 500), slice(None)) for i in (0, 500, 1000))
    first = next(blocks)
    path.write_bytes(b"")
    np.testing.assert_array_equal(first, X[:500])  # a memory map would kill the process here
    with pytest.raises(ValueError, match=f"{name}' has changed"):
        list(blocks)


def backdate(store):
    """Make a store's files look old, since a clock may not tick between two quick writes."""
    for path in [store, *store.rglob("*")]:
        os.utime(path, (1e9, 1e9))


ZARR_EDITS = {
    "a chunk is rewritten": lambda array: array.set_basic_selection((25, 3), 7),
    "an absent chunk is written": lambda array: array.set_basic_selection((45, 0), 7),
    "a chunk is deleted": lambda array: array.set_basic_selection(slice(20, 40), 0),
    "rows are appended": lambda array: array.append(X[:5, :4]),
    "a scale is set": lambda array: array.attrs.update(scale_factor=2),
}


@pytest.mark.parametrize("edit", ZARR_EDITS)
@pytest.mark.parametrize(
    "layout", [{"zarr_format": 2, "name": "deep/x"}, {"shards": (20, 4)}, {"name": "x"}]
)
def test_a_zarr_store_that_changed(tmp_path, layout, edit):
    zarr = pytest.importorskip("zarr")
    path = tmp_path / "a.zarr"
    array = zarr.create_array(path, shape=(60, 4), chunks=(20, 2), dtype="f4", **layout)
    array[:40] = X[:40, :4]
    backdate(path)
    rows = open_matrix(path)
    np.testing.assert_array_equal(rows[:], array[:])
    ZARR_EDITS[edit](array)
    for use in (lambda rows: rows[25:46], PCA(2).fit):
        with pytest.raises(ValueError, match=r"a\.zarr' has changed since it was opened"):
            use(rows)


@pytest.mark.filterwarnings("ignore:Writing zarr v2")
@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csc_matrix])
def test_sparse_values_or_ids_that_changed_in_zarr(tmp_path, kind):
    anndata, zarr = map(pytest.importorskip, ["anndata", "zarr"])
    anndata.AnnData(kind(X[:50])).write_zarr(path := tmp_path / "a.zarr")
    for name, value, use in (("X/data", 7, PCA(2).fit), ("obs/_index", "z", lambda rows: rows.ids)):
        backdate(path)
        rows = open_matrix(path, id_column="obs_names")
        zarr.open(path / name)[-1:] = np.array([value])
        with pytest.raises(ValueError, match="has changed since it was opened"):
            use(rows)


def test_a_slice_of_a_zarr_store_does_not_check_every_chunk(tmp_path, monkeypatch):
    zarr = pytest.importorskip("zarr")
    checked = []
    real = Snapshot._stamp_of
    zarr.create_array(tmp_path / "a.zarr", data=X[:100], chunks=(2, X.shape[1]))
    rows = open_matrix(tmp_path / "a.zarr")
    monkeypatch.setattr(Snapshot, "_stamp_of", lambda *a: checked.append(a[1]) or real(*a))
    np.testing.assert_array_equal(rows[11:14], X[11:14])
    assert [name for name in checked if name.startswith("c/")] == ["c/5/0", "c/6/0"]


@pytest.mark.parametrize("name", ["a.parquet", "a.h5"])
def test_a_checksum_in_the_file_is_verified(tmp_path, name):
    if (path := tmp_path / name).suffix == ".h5":
        hdf5(path, X, fletcher32=True)
    else:
        options = {"write_page_checksum": True, "use_dictionary": False, "compression": "none"}
        pq.write_table(pa.table({"v": lists(X)}), path, row_group_size=500, **options)
    damaged = bytearray(path.read_bytes())
    damaged[damaged.index(X[700, :2].tobytes())] ^= 1
    path.write_bytes(damaged)
    with pytest.raises(ValueError, match=f"{name}'.*(checksum|filter returned failure)"):
        PCA(1).fit(open_matrix(path))


@pytest.mark.parametrize("name", ["c.npy", "list.parquet"])
def test_many_shards_need_few_open_files(tmp_path, name):
    resource = pytest.importorskip("resource")
    for index, row in enumerate(X[:400]):
        WRITERS[name](tmp_path / f"{index}-{name}", row[None])
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (200, limits[1]))
    try:
        assert_promise(PCA(2).fit(open_matrix(tmp_path)), X[:400])
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_slices_in_order_decode_a_row_group_once(tmp_path, monkeypatch):
    monkeypatch.setattr(shard, "PIECE_BYTES", 4000)
    pq.write_table(pa.table({"v": lists(X)}), tmp_path / "a.parquet")
    rows, starts, real = open_matrix(tmp_path), [], pq.ParquetFile.iter_batches
    monkeypatch.setattr(
        pq.ParquetFile, "iter_batches", lambda *a, **k: starts.append(1) or real(*a, **k)
    )
    np.testing.assert_array_equal(np.vstack([rows[i : i + 30] for i in range(0, 1500, 30)]), X)
    assert len(starts) == 1


def test_slices_in_any_order_from_threads_and_after_pickling(tmp_path, monkeypatch):
    monkeypatch.setattr(shard, "PIECE_BYTES", 1000)
    (
        parquet(tmp_path / "0.parquet", v=lists(X[:700])),
        parquet(tmp_path / "1.parquet", v=lists(X[700:])),
    )
    rows = open_matrix(tmp_path)
    starts = np.random.default_rng(0).integers(0, 1400, 200)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda start: rows[start : start + 50], starts))
    np.testing.assert_array_equal(found, [X[start : start + 50] for start in starts])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(rows))[:], X)
