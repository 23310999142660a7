"""After `arraypca compile`, a new process compiles nothing, wherever its image runs."""

import errno
import os
import shutil
import subprocess
import sys

import numba
import numpy as np
import pytest
from test_layers import ROOT
from test_loop_cache import WITH_LOOPS

from arraypca import Compressor, Index, save
from arraypca._backend.cpu import cache_folders, compiler
from arraypca._cli import warm_up
from arraypca._engine.kernels import sparse_loops

BUILD = """
import importlib, sys
from arraypca._cli import main, warm_up
from arraypca._backend.cpu.compiler import LOOPS

warm_up._SPARSE_INDEX_TYPES = ["int32"]  # every type would take half a minute with a cold cache
warm_up._SPARSE_VALUE_TYPES = ["float32"]
warm_up.extras.has_quick_int16 = lambda space: True
assert main(["compile"]) == 0

for module in sys.argv[1:]:
    importlib.import_module(module)
run = [loop for loop in LOOPS if loop.signatures]
# A loop's machine code includes that of the loops which it calls.
called = {name for loop in run for name in loop.py_func.__code__.co_names}
missed = [loop for loop in LOOPS if loop not in run and loop.__name__ not in called]
assert not missed, f"Add a call to _cli/warm_up.py that reaches {missed}."
"""

SERVE = """
import sys
import numpy as np
from arraypca import load
from arraypca._backend.cpu import compiler

rows = np.random.default_rng(1).standard_normal((5000, 24))
ids = [f"new-{row}" for row in range(len(rows))]
for path in sys.argv[1:]:
    index = load(path)
    index.search(rows[0], 3)
    index.add(rows, ids)
    index.add(np.asfortranarray(rows[:2], np.float32), ["a", "b"])
    index.remove([ids[0]])
    index.search(rows[:70], 10, probe=0.25)
    index.search(rows[:2], 3, allowed=[ids[1:], ["a"]])
print(compiler.counts().compiled, compiler.__file__)
"""


@pytest.fixture
def cache_dir(tmp_path, monkeypatch):
    """An empty working folder, and a `NUMBA_CACHE_DIR` beside it."""
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def python(script, arguments, env):
    command = [sys.executable, "-c", script, *arguments]
    return subprocess.check_output(command, env=env, text=True)


def saved_index(metric):
    rows = np.random.default_rng(0).standard_normal((200, 24))
    index = Index(Compressor(n_bytes=10, metric=metric).fit(rows))
    index.add(rows, [f"old-{row}" for row in range(len(rows))])
    save(index, f"{metric}.safetensors")
    return f"{metric}.safetensors"


def test_every_loop_is_reached_and_is_found_in_a_moved_image(cache_dir, tmp_path):
    indexes = [saved_index(metric) for metric in ("cosine", "ip", "l2")]
    env = os.environ | {"NUMBA_CACHE_DIR": str(cache_dir), "PYTHONPATH": str(ROOT.parent)}
    assert str(cache_dir) in python(BUILD, WITH_LOOPS, env | {"PYTHONHASHSEED": "1"})

    image = tmp_path / "image"
    shutil.copytree(ROOT, image / "arraypca", ignore=shutil.ignore_patterns("__pycache__"))
    cache_dir.rename(image / "cache")
    for path in image.rglob("*"):
        os.utime(path, (0, 0))
    env |= {
        "NUMBA_CACHE_DIR": str(image / "cache"),
        "PYTHONPATH": str(image),
        "PYTHONHASHSEED": "2",
        "HOME": str(tmp_path / "nowhere"),
        "NUMBA_NUM_THREADS": "7",
    }
    assert python(SERVE, indexes, env).startswith(f"0 {image}")


def test_every_type_of_sparse_matrix_is_listed():
    kinds = {np.dtype(code).name for code in "?fd" + np.typecodes["AllInteger"]}
    assert set(warm_up._SPARSE_VALUE_TYPES) == kinds


def test_without_numba(cache_dir, refused, monkeypatch):
    monkeypatch.setitem(sys.modules, "numba", None)
    assert "pip install numba" in refused("compile")


def test_with_numba_turned_off(cache_dir, refused, monkeypatch):
    monkeypatch.setattr(numba.config, "DISABLE_JIT", 1)
    assert "NUMBA_DISABLE_JIT" in refused("compile")


def test_a_relative_folder(cache_dir, refused, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", "cache")
    assert "absolute path" in refused("compile")


def test_a_folder_that_cannot_be_made(cache_dir, refused):
    cache_dir.touch()
    assert "set NUMBA_CACHE_DIR" in refused("compile")


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such permissions")
def test_a_folder_that_others_can_write_to(cache_dir, refused):
    cache_folders.preferred().mkdir(parents=True)
    cache_folders.preferred().chmod(0o777)
    assert "another user can write to it" in refused("compile")


def test_a_disk_that_fills_up(cache_dir, refused, monkeypatch):
    def fail(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    def count():
        sparse_loops._add_counts(np.zeros(1, np.int32), np.zeros(1, np.int32))

    monkeypatch.setattr(cache_folders, "write", fail)
    monkeypatch.setattr(compiler, "LOOPS", [sparse_loops._add_counts])
    monkeypatch.setattr(warm_up, "steps", lambda: {"counting": count})
    assert "No space left on device" in refused("compile")
