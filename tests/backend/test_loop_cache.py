"""Machine code on disk is used only if it is whole, and was made from today's source."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import pytest
from numba.core.codegen import JITCPUCodegen
from test_layers import MODULES, ROOT, imported

from arraypca._backend.cpu import cache_folders, compiler, loop_cache, loop_sources

WITH_LOOPS = [name for name, path in MODULES.items() if b"@compiled" in path.read_bytes()]
LOOP = """
from arraypca._backend.cpu.compiler import compiled
from arraypca._backend.cpu.cache_lines import CACHE_LINE

@compiled
def loop(x):
    return x + CACHE_LINE
"""


@pytest.fixture
def new_loop(tmp_path, monkeypatch):
    """A function that defines the loop anew, as a new process would."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(cache_folders, "_IN_PACKAGE", tmp_path / "package")
    monkeypatch.setattr(cache_folders, "user_cache_dir", lambda *_, **__: tmp_path / "home")
    monkeypatch.setattr(compiler, "LOOPS", [])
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


def files():
    return sorted(cache_folders.preferred().iterdir())


def refuse(*args, **options):
    raise PermissionError


def test_each_signature_is_kept(new_loop):
    assert not any(is_from_the_cache(new_loop(), x) for x in (1, 0.5))
    assert all(is_from_the_cache(new_loop(), x) for x in (1, 0.5))


def test_an_upgrade_of_a_constant_in_another_module(tmp_path):
    package = tmp_path / "arraypca"
    shutil.copytree(ROOT, package, ignore=shutil.ignore_patterns("__pycache__"))
    (package / "_search" / "example.py").write_text(LOOP)
    env = os.environ | {"PYTHONPATH": str(tmp_path), "NUMBA_CACHE_DIR": str(tmp_path / "cache")}

    def result():
        script = "from arraypca._search.example import loop; print(loop(0))"
        return int(subprocess.check_output([sys.executable, "-B", "-c", script], env=env))

    assert result() == 64
    constants = package / "_backend" / "cpu" / "cache_lines.py"
    before = constants.stat()
    constants.write_bytes(constants.read_bytes().replace(b"LINE = 64", b"LINE = 32"))
    os.utime(constants, ns=(before.st_atime_ns, before.st_mtime_ns))  # as some builds do
    assert result() == 32
    assert len(list(tmp_path.glob("cache/*/*"))) == 1


def test_an_upgrade_of_numba_replaces_the_files(new_loop, monkeypatch):
    cache_folders.prepare(cache_folders.preferred())
    for name in ("scan.scan-43.py311.nbi", "scan.scan-43.py311.1.nbc", "scan.cpython-311.pyc"):
        (cache_folders.preferred() / name).touch()
    assert not is_from_the_cache(new_loop())
    monkeypatch.setattr(loop_cache, "_VERSIONS", b"later")
    assert not is_from_the_cache(new_loop())
    assert [path.suffix for path in files()] == [".loop", ".pyc"]


def test_a_process_that_was_upgraded_while_it_ran_keeps_nothing(new_loop, monkeypatch):
    monkeypatch.setitem(loop_sources._AT_IMPORT, Path(loop_cache.__file__), (0, 0))
    assert not is_from_the_cache(new_loop())
    assert not files()


def test_source_that_cannot_be_read_only_costs_the_cache(new_loop, monkeypatch):
    monkeypatch.setattr(loop_sources, "_hash_of_files", loop_sources._hash_of_files.__wrapped__)
    monkeypatch.setattr(Path, "read_bytes", refuse)
    assert not is_from_the_cache(new_loop())
    assert not files()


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
    assert not is_from_the_cache(new_loop())
    (path,) = files()
    path.write_bytes(damage(path.read_bytes()))
    assert not is_from_the_cache(new_loop())
    assert is_from_the_cache(new_loop())


def test_a_file_that_can_be_neither_read_nor_written(new_loop):
    assert not is_from_the_cache(new_loop())
    (path,) = files()
    path.unlink()
    path.mkdir()
    assert not is_from_the_cache(new_loop())


def test_no_folder_that_can_be_written(new_loop, monkeypatch):
    assert not is_from_the_cache(new_loop())
    monkeypatch.setattr("tempfile.TemporaryFile", refuse)  # as a read-only file system would
    assert is_from_the_cache(new_loop())
    assert not is_from_the_cache(new_loop(), 0.5)
    assert len(files()) == 1


def test_the_package_is_read_if_another_folder_is_named_later(new_loop, monkeypatch):
    with monkeypatch.context() as during_the_build:
        during_the_build.setattr(numba.config, "CACHE_DIR", "")
        assert not is_from_the_cache(new_loop())
    assert is_from_the_cache(new_loop())


def test_the_home_is_the_last_resort(new_loop, tmp_path):
    (tmp_path / "cache").touch()
    (tmp_path / "package").touch()
    assert not is_from_the_cache(new_loop())
    assert is_from_the_cache(new_loop())
    assert len(list(tmp_path.glob("home/*/*.loop"))) == 1


def test_the_code_of_another_processor_is_passed_over_and_left(new_loop, monkeypatch):
    assert not is_from_the_cache(new_loop())
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr(JITCPUCodegen, "magic_tuple", lambda _: ("x86_64", "other", "+sse2"))
        assert not is_from_the_cache(new_loop())
    assert is_from_the_cache(new_loop())


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such permissions")
@pytest.mark.parametrize("opened", ["folder", "file"])
@pytest.mark.parametrize("to", ["everyone", "another owner"])
def test_code_that_a_stranger_could_have_written_is_not_loaded(new_loop, opened, to):
    assert not is_from_the_cache(new_loop())
    path = files()[0] if opened == "file" else cache_folders.preferred()
    if to == "everyone":
        path.chmod(0o777)
    elif os.geteuid() == 0:
        os.chown(path, 54321, -1)
    else:
        pytest.skip("only root can give a file away")
    assert not is_from_the_cache(new_loop())
    assert is_from_the_cache(new_loop())  # since it was saved again, in a safe place


def test_a_loose_umask_does_not_spoil_the_cache(new_loop):
    usual = os.umask(0)
    try:
        assert not is_from_the_cache(new_loop())
    finally:
        os.umask(usual)
    assert is_from_the_cache(new_loop())


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such permissions")
def test_a_file_that_a_rival_deletes_is_not_made_again_under_the_umask(tmp_path, monkeypatch):
    plain_open = os.open

    def open_and_lose(path, *arguments, **options):
        descriptor = plain_open(path, *arguments, **options)
        Path(path).unlink()  # as a process does that is about to write the same file
        return descriptor

    usual = os.umask(0)
    try:
        with monkeypatch.context() as racing:
            racing.setattr(os, "open", open_and_lose)
            cache_folders.write(tmp_path, "example.loop", b"code")
    finally:
        os.umask(usual)
    assert not any(path.stat().st_mode & 0o022 for path in tmp_path.iterdir())


def test_the_hashed_folders_hold_all_that_the_loops_draw_on():
    waiting = WITH_LOOPS.copy()
    reached = set(waiting)
    while waiting:
        more = (set(imported(waiting.pop())) & set(MODULES)) - reached
        reached |= more
        waiting += more
    assert "arraypca._backend.cpu.cache_lines" in reached
    assert not {name for name in reached if MODULES[name] not in loop_sources._AT_IMPORT}
