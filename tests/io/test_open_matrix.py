"""`open_matrix`, and `out=`."""

import io
import sys

import ml_dtypes
import numpy as np
import pandas as pd
import pytest
from oracle import assert_promise, cloud, host
from safetensors.numpy import save_file
from test_memory_use import peak_bytes

from arraypca import PCA, IncrementalPCA, open_matrix
from arraypca._engine.executors import executor
from arraypca._io import shard

h5py = pytest.importorskip("h5py")
pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")


def parquet(path, **columns):
    n = len(next(iter(columns.values())))
    labels = {"id": np.arange(n), "text": pa.array(["a"] * n, pa.string())}
    pq.write_table(pa.table(labels | columns), path, row_group_size=170)


def hdf5(path, X, **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("group/vectors", data=X, **options)
        file["ids"] = np.zeros((len(X), 1), int)


def fvecs(path, X):
    np.column_stack([np.full(len(X), X.shape[1], "i4"), X.view("i4")]).tofile(path)


def lists(X, kind=pa.list_):
    return pa.array(list(X), kind(pa.float32()))


WRITERS = {
    "c.npy": np.save,
    "fortran.npy": lambda path, X: np.save(path, np.asfortranarray(X)),
    "big-endian.npy": lambda path, X: np.save(path, X.astype(">f4")),
    "a.safetensors": lambda path, X: save_file({"w": X, "ids": np.arange(len(X))}, path),
    "list.parquet": lambda path, X: parquet(path, v=lists(X)),
    "large.parquet": lambda path, X: parquet(path, v=lists(X, pa.large_list)),
    "fixed.parquet": lambda path, X: parquet(path, v=lists(X, lambda kind: pa.list_(kind, 10))),
    "tensor.parquet": lambda path, X: parquet(
        path, v=pa.FixedShapeTensorArray.from_numpy_ndarray(X)
    ),
    "columns.parquet": lambda path, X: parquet(path, **{f"x{i}": X[:, i] for i in range(10)}),
    "pandas.parquet": lambda path, X: (
        pd.DataFrame(X, index=pd.Index(np.arange(len(X)) ** 2, name="row"))
        .add_prefix("x")
        .to_parquet(path)
    ),
    "plain.h5": hdf5,
    "gzip.hdf5": lambda path, X: hdf5(path, X, compression="gzip", chunks=(1, 4)),
    "a.fvecs": fvecs,
}
nameless_rows = pytest.mark.filterwarnings("ignore:X does not have valid feature names")
X = (cloud(1500) + 100).astype(np.float32)


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(shard, "PIECE_BYTES", 4000)


@pytest.mark.parametrize("name", WRITERS)
@nameless_rows
def test_a_folder_of_shards_in_each_format(tmp_path, name):
    for part, rows in zip([1, 2, 9, 10], np.split(X, [1, 700, 710]), strict=True):
        WRITERS[name](tmp_path / f"part-{part}-{name}", rows)
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / f"._{name}").touch()
    rows = open_matrix(tmp_path)
    assert rows.shape == X.shape
    for window in (slice(None), slice(650, 1300, 7), slice(None, None, -3), slice(5, 5)):
        np.testing.assert_array_equal(rows[window], X[window])
    for solver in ("auto", "full", "randomized"):
        model = PCA(0.9, svd_solver=solver, standardize=True, whiten=True).fit(rows)
        assert_promise(model, X)
    np.testing.assert_allclose(model.transform(rows), model.transform(X), atol=1e-5)
    assert_promise(IncrementalPCA(3).partial_fit(rows), X)


@pytest.mark.usefixtures("two_threads")
@pytest.mark.parametrize("name", ["c.npy", "list.parquet", "a.safetensors"])
def test_threads_that_start_in_the_middle_of_a_file(tmp_path, name):
    many = np.tile(X, (150, 1)) + np.arange(225_000, dtype="f4")[:, None] / 1e5
    WRITERS[name](tmp_path / name, many)
    model = PCA().fit(open_matrix(tmp_path / name))
    np.testing.assert_allclose(
        model.transform(open_matrix(tmp_path / name)), PCA().fit_transform(many), atol=1e-4
    )


def test_globs_lists_empty_shards_and_mixed_types(tmp_path):
    parts = X[:500].astype(ml_dtypes.bfloat16), X[500:].astype("f2")
    save_file({"w": parts[0]}, tmp_path / "[a]9.safetensors")
    np.save(tmp_path / "[a]10.npy", parts[1])
    parquet(tmp_path / "[a]11.parquet", v=lists(X[:0]))
    joined = np.concatenate([part.astype("f4") for part in parts])
    assert_promise(PCA(3).fit(open_matrix(tmp_path / "*")), joined)
    listed = open_matrix([tmp_path / "[a]10.npy", str(tmp_path / "[a]9.safetensors")])
    np.testing.assert_array_equal(listed[:], np.roll(joined, -500, axis=0))


def test_named_columns_are_matched_across_shards(tmp_path):
    parquet(tmp_path / "1.parquet", a=[1.0], b=[2], user_id=[7])
    parquet(tmp_path / "2.parquet", b=[4], a=[3.0])
    assert open_matrix(tmp_path)[:].tolist() == [[1, 2], [3, 4]]
    assert open_matrix(tmp_path, key=["b", "id"])[:].tolist() == [[2, 0], [4, 0]]
    parquet(tmp_path / "3.parquet", a=[1.0], c=[2])
    with pytest.raises(ValueError, match=r"3\.parquet' lacks the column 'b'"):
        open_matrix(tmp_path)


def test_several_matrices_are_listed(tmp_path):
    save_file({"one": X, "two": X[:9]}, tmp_path / "a.safetensors")
    parquet(tmp_path / "a.parquet", one=lists(X[9:18]), two=lists(X[:9]))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["one"], file["two"] = X, X[:9]
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match=f"{path.name}.*several.*'one', 'two'"):
            open_matrix(path)
        with pytest.raises(ValueError, match=r"no 'three'.*'one', 'two'"):
            open_matrix(path, key="three")
        np.testing.assert_array_equal(open_matrix(path, key="two")[:], X[:9])


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("kept", [0, 0.6])
def test_a_truncated_file(tmp_path, name, kept):
    WRITERS[name](path := tmp_path / name, X)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size * 1.001)])
    with pytest.raises(ValueError, match=name):
        open_matrix(path)


def claim_too_much(path):
    with path.open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (10**12, 768)}
        np.lib.format.write_array_header_1_0(file, header)


def unwritten(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("v", (10**9, 768), "f4", chunks=True)[0] = 1


def ragged_fvecs(path):
    path.write_bytes(np.int32([2, 0, 0, 2, 0, 0, 1, 0, 3, 0, 0, 0]).tobytes())


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("a.npy", claim_too_much, "claims more than it holds"),
        ("a.h5", unwritten, "not all of it is in the file"),
        ("a.npy", lambda path: np.save(path, np.array([[{}]])), "Python objects"),
        ("a.npy", lambda path: np.save(path, X[0]), r"shape \(10,\)"),
        ("a.npy", lambda path: np.save(path, X * 1j), "complex"),
        ("a.doc", lambda path: path.write_text("1,2"), "known format"),
        ("a.fvecs", ragged_fvecs, "row 2 has 1 values"),
        ("a.parquet", lambda path: parquet(path, v=[[1.0, 2]] * 300 + [[1.0]]), "row 300 has 1 "),
        (
            "a.parquet",
            lambda path: parquet(path, v=[[1.0, 2]] * 300 + [None]),
            "row 300 has a null",
        ),
        ("a.parquet", lambda path: parquet(path, v=[[1.0, 2], [3, None]]), "row 1 has a null"),
        ("a.parquet", lambda path: parquet(path, x=[1.0, 2, None]), "row 2 has a null in 'x'"),
        ("a.parquet", lambda path: parquet(path, title=["a", "b"]), "no matrix of numbers"),
    ],
)
def test_a_bad_file_is_named(tmp_path, name, write, message):
    write(tmp_path / name)
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        PCA(1).fit(open_matrix(tmp_path / name))


def test_faults_across_shards(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"No file matches .*\*\.npy"):
        open_matrix(tmp_path / "*.npy")
    np.save(tmp_path / "1.npy", X)
    np.save(tmp_path / "2.npy", np.where(np.arange(1500)[:, None] == 900, np.nan, X))
    with pytest.raises(ValueError, match=r"NaN at row 900 of '.*2\.npy', column 0"):
        PCA(1).fit(open_matrix(tmp_path))
    with pytest.raises(ValueError, match="'gram_eigh' needs blocks of columns"):
        PCA(1, svd_solver="gram_eigh").fit(open_matrix(tmp_path))
    np.save(tmp_path / "2.npy", X[:, :4])
    with pytest.raises(ValueError, match=r"2\.npy' has 4 columns, but .*1\.npy' has 10"):
        open_matrix(tmp_path)
    fvecs(tmp_path / "1.fvecs", X)
    with pytest.raises(ValueError, match=r"mixes \.fvecs and \.npy"):
        open_matrix(tmp_path)


def test_a_missing_extra(tmp_path, monkeypatch):
    hdf5(tmp_path / "a.h5", X)
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(ImportError, match=r"a\.h5.*pip install h5py"):
        open_matrix(tmp_path / "a.h5")


def test_wide_files(tmp_path):
    np.save(tmp_path / "a.npy", wide := cloud(40, 900, np.geomspace(1, 0.1, 40)))
    for k in (3, None):
        assert_promise(PCA(k).fit(open_matrix(tmp_path)), wide)


@nameless_rows
def test_files_through_a_gpu(gpu, tmp_path):
    WRITERS["columns.parquet"](tmp_path / "a.parquet", X)
    model = PCA(3, device="cuda", svd_solver="randomized").fit(rows := open_matrix(tmp_path))
    assert_promise(model, X)
    np.testing.assert_allclose(model.transform(rows, out=tmp_path / "out.npy"), model.transform(X))


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_only_on_a_terminal(tmp_path, monkeypatch, terminal):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(executor, "_QUIET_SECONDS", 0)
    np.save(tmp_path / "a.npy", X)
    PCA(1).fit(open_matrix(tmp_path))
    assert ("rows" in stream.getvalue()) == terminal


def test_out_as_a_file_takes_no_memory_for_the_scores(tmp_path):
    np.save(tmp_path / "a.npy", np.tile(X, (700, 1)))
    rows, model = open_matrix(tmp_path), PCA().fit(X)
    assert peak_bytes(lambda: model.transform(rows, out=tmp_path / "out.npy")) < rows[:].nbytes / 4
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), model.transform(rows))


@pytest.mark.backends("numpy", "torch", "torch-view", "torch-cuda", "cupy")
def test_out_as_an_array(backend):
    model, out = PCA(3).fit(X), backend(np.zeros((1500, 3), "f4"))
    assert model.transform(backend(X), out=out) is out
    np.testing.assert_allclose(host(out), model.transform(X), atol=1e-5)


@pytest.mark.usefixtures("symlinks")
def test_a_bad_out_loses_nothing(tmp_path):
    model, path = PCA().fit(X), tmp_path / "a.npy"
    np.save(path, X)
    (tmp_path / "link.npy").symlink_to(path)
    for rows in (open_matrix(path), np.load(path, mmap_mode="r")[:9]):
        with pytest.raises(ValueError, match="also an input"):
            model.transform(rows, out=tmp_path / "link.npy")
    with pytest.raises(ValueError, match="NaN"):
        model.transform(X * np.nan, out=path)
    for out in (np.zeros((1500, 3)), np.zeros(X.shape, int), X, [1]):
        with pytest.raises(ValueError, match=r"out (has shape|overlaps)"):
            model.transform(X, out=out)
    np.testing.assert_array_equal(np.load(path), X)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["a.npy", "link.npy"]


def test_other_ways_to_write_over_the_input(tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):  # Windows reads the second
        monkeypatch.setenv(name, str(tmp_path))
    np.save(path := tmp_path / "a.npy", X)
    for out in ("~/a.npy", np.load(path, mmap_mode="r+")):
        with pytest.raises(ValueError, match="also an input"):
            PCA().fit(X).transform(open_matrix("~/a.npy"), out=out)
    np.testing.assert_array_equal(np.load(path), X)


@pytest.mark.backends("numpy", "torch", "torch-view", "torch-cuda", "cupy")
def test_out_may_not_be_the_input(backend):
    rows = backend(X.copy())
    with pytest.raises(ValueError, match="overlaps X"):
        PCA().fit(X).transform(rows, out=rows[:, :])


def test_a_model_reads_plain_columns_by_name(tmp_path):
    table = pd.DataFrame(X).add_prefix("x")
    table.assign(token_ids=[[1, 2]] * len(X), rowid=1).to_parquet(tmp_path / "a.parquet")
    table[table.columns[::-1]].to_parquet(tmp_path / "b.parquet")
    table.drop(columns="x3").assign(other=1.0).to_parquet(tmp_path / "c.parquet")
    model = PCA(2).fit(open_matrix(tmp_path / "a.parquet"))
    scores = model.transform(open_matrix(tmp_path / "b.parquet"))
    np.testing.assert_allclose(scores, model.transform(table), atol=1e-5)
    with pytest.raises(ValueError, match=r"c\.parquet': it has no 'x3'"):
        model.transform(open_matrix(tmp_path / "c.parquet"))


def test_parquet_files_that_could_mean_two_things(tmp_path):
    parquet(tmp_path / "1.parquet", title=lists(X))
    parquet(tmp_path / "2.parquet", image=lists(X))
    with pytest.raises(ValueError, match=r"rows in 'image', but .* in 'title'"):
        open_matrix(tmp_path)
    parquet(tmp_path / "1.parquet", tags=[[1, 2]], a=[1.0], b=[2.0])
    with pytest.raises(ValueError, match="lists of integers in 'tags', 2 columns of floats"):
        open_matrix(tmp_path / "1.parquet")
