"""`out=` and `save` never destroy a file that is not theirs to replace, and leave no draft."""

import errno
import os
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from oracle import cloud

from arraypca import PCA, Compressor, open_matrix, save
from arraypca._io.writing.drafts import atomically, scratch_beside

da = pytest.importorskip("dask.array")
dask, h5py = pytest.importorskip("dask"), pytest.importorskip("h5py")

X = cloud(100, 4)
MODEL = PCA(2).fit(X)


@pytest.mark.parametrize("name", ["notes.txt", "notes.npy"])
@pytest.mark.parametrize("write", [MODEL.transform, Compressor(2).fit(X).encode])
def test_a_file_of_another_format_is_kept(tmp_path, name, write):
    (path := tmp_path / name).write_text("keep me")
    with pytest.raises(ValueError, match=r"is not a \.npy file"):
        write(X, out=path)
    assert path.read_text() == "keep me"


def test_an_empty_file_or_an_earlier_result_is_replaced(tmp_path):
    (path := tmp_path / "scores").touch()
    for rows in (X, X[:9]):
        np.testing.assert_array_equal(MODEL.transform(rows, out=path), MODEL.transform(rows))


def test_a_read_only_file_is_kept(tmp_path):
    np.save(path := tmp_path / "a.npy", X)
    path.chmod(0o444)
    for write in (lambda: MODEL.transform(X, out=path), lambda: save(MODEL, path)):
        with pytest.raises(PermissionError, match="read-only"):
            write()
    np.testing.assert_array_equal(np.load(path), X)


def mapped(path):
    return np.load(path, mmap_mode="r")


@pytest.mark.parametrize(
    "reader",
    [
        lambda path: pd.DataFrame(mapped(path), copy=False),
        lambda path: da.map_blocks(mapped(path).copy, chunks=X.shape, meta=X[:0]),
        lambda path: da.from_delayed(dask.delayed(np.load)(str(path)), X.shape, X.dtype) + 1,
        lambda path: da.from_delayed(dask.delayed(lambda: mapped(path))(), X.shape, X.dtype),
        lambda path: da.from_array(mapped(path)),
        lambda path: da.from_npy_stack(path.parent),
    ],
)
def test_the_file_that_the_rows_come_from_is_kept(tmp_path, reader):
    da.to_npy_stack(tmp_path, da.from_array(X))
    with pytest.raises(ValueError, match=r"(also|may be) an input"):
        MODEL.transform(reader(tmp_path / "0.npy"), out=tmp_path / "0.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "0.npy"), X)


@pytest.mark.parametrize("wrap", [lambda rows: rows, da.from_array])
def test_an_open_hdf5_file_is_kept(tmp_path, wrap):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file["x"] = X
    with h5py.File(path) as file, pytest.raises(ValueError, match="The output"):
        MODEL.transform(wrap(file["x"]), out=path)
    assert h5py.is_hdf5(path)


@pytest.mark.parametrize(("code", "is_named"), [(errno.EIO, False), (errno.ENOSPC, True)])
def test_the_output_is_blamed_only_for_an_error_of_writing(tmp_path, code, is_named):
    def fail():
        raise OSError(code, "It failed")

    rows = da.from_delayed(dask.delayed(fail)(), X.shape, X.dtype)
    with pytest.raises(OSError, match="It failed") as caught:
        MODEL.transform(rows, out=tmp_path / "out.npy")
    assert ("out.npy" in str(caught.value)) == is_named
    assert not list(tmp_path.iterdir())


def test_a_result_that_is_still_mapped_is_replaced(tmp_path):
    path = tmp_path / "résumé 数.npy"
    results = [MODEL.transform(X[:count], out=path) for count in (100, 50, 0)]
    for result in results:
        np.testing.assert_allclose(result, MODEL.transform(X)[: len(result)])
    assert [len(result) for result in results] == [100, 50, 0]
    assert isinstance(result, np.memmap)
    assert path.samefile(result.filename)
    del results, result
    assert list(tmp_path.iterdir()) == [path]


def test_a_file_that_was_partly_read_is_replaced(tmp_path):
    np.save(path := tmp_path / "a.npy", X)
    rows = open_matrix(path)
    np.testing.assert_array_equal(rows[:5], X[:5])
    assert MODEL.transform(X, out=path).shape == (100, 2)


@pytest.mark.skipif(sys.platform != "win32", reason="only Windows lets a reader hold a file")
def test_a_file_that_another_reader_holds_is_kept(tmp_path):
    np.save(path := tmp_path / "a.npy", X)
    with path.open("rb"), pytest.raises(PermissionError, match=r"is open.*Close it"):
        MODEL.transform(X, out=path)
    assert list(tmp_path.iterdir()) == [path]
    np.testing.assert_array_equal(np.load(path), X)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGHUP")
@pytest.mark.parametrize(("action", "left"), [("SIG_DFL", []), ("SIG_IGN", ["out.npy"])])
def test_a_closed_terminal_leaves_no_draft(tmp_path, action, left):
    script = f"""
import os, signal, numpy as np, arraypca
signal.signal(signal.SIGHUP, signal.{action})
os.fsync = lambda file: signal.raise_signal(signal.SIGHUP)
arraypca.PCA().fit(np.eye(3)).transform(np.eye(3), out="out.npy")
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path)
    assert done.returncode == (0 if left else -signal.SIGHUP)
    assert [path.name for path in tmp_path.iterdir()] == left


def test_an_output_under_a_file_is_named_in_the_error(tmp_path):
    (tmp_path / "file").touch()
    path = tmp_path / "file" / "out.npy"
    for write in (lambda: MODEL.transform(X, out=path), lambda: save(MODEL, path)):
        with pytest.raises(OSError, match=r"out\.npy"):
            write()


def test_a_full_disk_is_blamed_on_the_right_one_of_several_outputs(tmp_path, monkeypatch):
    def no_room(*_):
        raise OSError(errno.ENOSPC, "No room")

    def write(fill):
        with atomically(tmp_path / "first", tmp_path / "second") as drafts:
            fill(drafts[1])

    def through_scratch(draft):
        with scratch_beside(draft) as scratch, atomically(scratch):
            no_room()

    with pytest.raises(OSError, match=r"No room: '[^']*first' or '[^']*second'$"):
        write(no_room)
    with pytest.raises(OSError, match=r"No room: '[^']*second'$"):
        write(through_scratch)
    monkeypatch.setattr(os, "fsync", lambda file: os.fstat(file).st_size and no_room())
    with pytest.raises(OSError, match=r"No room: '[^']*second'$"):
        write(lambda draft: draft.write_text("rows"))
    assert not list(tmp_path.iterdir())
