"""Machine code on disk is used only if it is whole, and was made from today's source."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import pytest
from test_layers import MODULES, ROOT, imported

from arraypca._kernels import cache, sources

LOOP = """
from arraypca._kernels.compiler import compiled
from arraypca._backend.lines import CACHE_LINE

@compiled
def loop(x):
    return x + CACHE_LINE
"""


@pytest.fixture
def new_loop(tmp_path, monkeypatch):
    """A function that defines the loop anew, as a new process would."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    (path := tmp_path / "example.py").write_text(LOOP)

    def new_loop():
        spec = importlib.util.spec_from_file_location("example", path)
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, "example", module)
        spec.loader.exec_module(module)
        return module.loop

    return new_loop


def is_from_the_cache(loop, x=1):
    assert loop(x) == x + 64
    return not loop.stats.cache_misses


def files_of(loop):
    return sorted(Path(loop.stats.cache_path).iterdir())


def test_each_signature_is_kept(new_loop):
    assert not any(is_from_the_cache(new_loop(), x) for x in (1, 0.5))
    assert all(is_from_the_cache(new_loop(), x) for x in (1, 0.5))


def test_an_upgrade_of_a_constant_in_another_module(tmp_path):
    package = tmp_path / "arraypca"
    shutil.copytree(ROOT, package, ignore=shutil.ignore_patterns("__pycache__"))
    (package / "_kernels" / "example.py").write_text(LOOP)
    env = os.environ | {"PYTHONPATH": str(tmp_path), "NUMBA_CACHE_DIR": str(tmp_path / "cache")}

    def result():
        script = "from arraypca._kernels.example import loop; print(loop(0))"
        return int(subprocess.check_output([sys.executable, "-B", "-c", script], env=env))

    assert result() == 64
    constants = package / "_backend" / "lines.py"
    before = constants.stat()
    constants.write_bytes(constants.read_bytes().replace(b"LINE = 64", b"LINE = 32"))
    os.utime(constants, ns=(before.st_atime_ns, before.st_mtime_ns))  # as some builds do
    assert result() == 32
    assert len(list(tmp_path.glob("cache/*/*"))) == 1


def test_an_upgrade_of_numba_replaces_the_files(new_loop, monkeypatch):
    loop = new_loop()
    for name in ("scan.scan-43.py311.nbi", "scan.scan-43.py311.1.nbc", "scan.cpython-311.pyc"):
        Path(loop.stats.cache_path, name).touch()
    assert not is_from_the_cache(loop)
    monkeypatch.setattr(cache, "_VERSIONS", b"later")
    assert not is_from_the_cache(new_loop())
    assert [path.suffix for path in files_of(loop)] == [".loop", ".pyc"]


def test_a_process_that_was_upgraded_while_it_ran_keeps_nothing(new_loop, monkeypatch):
    monkeypatch.setitem(sources._AT_IMPORT, Path(cache.__file__), (0, 0))
    loop = new_loop()
    assert not is_from_the_cache(loop)
    assert not files_of(loop)


@pytest.mark.parametrize(
    "damage",
    [
        lambda whole: b"",
        lambda whole: whole[:-100],
        lambda whole: whole[:500] + bytes([whole[500] ^ 1]) + whole[501:],
    ],
    ids=["empty", "cut", "flipped"],
)
def test_a_damaged_file_is_made_again(new_loop, damage):
    loop = new_loop()
    assert not is_from_the_cache(loop)
    (path,) = files_of(loop)
    path.write_bytes(damage(path.read_bytes()))
    assert not is_from_the_cache(new_loop())
    assert is_from_the_cache(new_loop())


def test_a_file_that_can_be_neither_read_nor_written(new_loop):
    loop = new_loop()
    assert not is_from_the_cache(loop)
    (path,) = files_of(loop)
    path.unlink()
    path.mkdir()
    assert not is_from_the_cache(new_loop())


def test_no_folder_that_can_be_written(new_loop, monkeypatch):
    def refuse(self):
        raise PermissionError

    loop = new_loop()
    monkeypatch.setattr("numba.core.caching._CacheLocator.ensure_cache_path", refuse)
    assert not is_from_the_cache(loop)  # whose folder was lost after it was chosen
    assert not is_from_the_cache(new_loop())


def test_the_hashed_folders_hold_all_that_the_loops_draw_on():
    waiting = [name for name in MODULES if "arraypca._kernels.compiler" in imported(name)]
    reached = set(waiting)
    while waiting:
        more = (set(imported(waiting.pop())) & set(MODULES)) - reached
        reached |= more
        waiting += more
    assert "arraypca._backend.lines" in reached
    assert not {name for name in reached if MODULES[name] not in sources._AT_IMPORT}
