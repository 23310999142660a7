"""Files that change, are damaged or are very many, and slices that do not start again each time."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from oracle import assert_promise
from test_files import WRITERS, X, hdf5, lists, pa, parquet, pq

from arraypca import PCA, Compressor, open_matrix
from arraypca._files import shard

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
