"""The workers' BLAS is a copy of NumPy's or SciPy's, on any Linux Python."""

import ctypes
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from arraypca._backend.cpu import blas, loader
from arraypca._cli import main

pytestmark = pytest.mark.usefixtures("two_threads")


@pytest.fixture
def openblas():
    """The path of the OpenBLAS that workers copy."""
    libraries = loader.blas_libraries()
    layers = {getattr(library, "threading_layer", None) for library in libraries}
    if sys.platform != "linux" or layers != {"pthreads"}:
        pytest.skip("this BLAS keeps its own threads")
    return libraries[0].filepath


def refuse(path):
    raise OSError("not here")


@pytest.mark.parametrize("lacking", ["memfd_create", "RTLD_DEEPBIND", "a file in memory"])
def test_the_copy_loads_and_leaves_the_limit(openblas, monkeypatch, lacking):
    if lacking == "a file in memory":
        monkeypatch.setattr(loader, "_load_from_memory", refuse)
    else:
        monkeypatch.delattr(os, lacking, raising=False)
    if lacking == "RTLD_DEEPBIND" and hasattr(ctypes.CDLL(None), "blas_cpu_number"):
        pytest.skip("some package has made its OpenBLAS global")
    copy = blas._load.__wrapped__()
    monkeypatch.setattr(blas, "_serial", lambda: copy)
    assert (blas.matmul(np.ones((99, 99)), np.ones((99, 99))) == 99).all()
    assert blas.thread_limit() == 2


def test_a_copy_that_would_share_its_limit_is_never_loaded(openblas):
    script = """
import ctypes, os, pathlib, sys, threadpoolctl
from arraypca._backend.cpu import blas, loader
vars(os).pop("RTLD_DEEPBIND", None)  # as on musl
if not hasattr(ctypes.CDLL(sys.argv[1], os.RTLD_GLOBAL), "blas_cpu_number"):
    sys.exit()  # this build hides its limit, and so cannot share it
threadpoolctl.threadpool_limits(2)
assert "an OpenBLAS that is global" in blas.explain_worker_limit()
assert loader._NAME_OF_A_COPY not in pathlib.Path("/proc/self/maps").read_text()
"""
    subprocess.run([sys.executable, "-c", script, openblas], check=True)


def test_another_packages_blas_does_not_count(openblas, tmp_path):
    foreign = shutil.copy(openblas, tmp_path / "libopenblas-foreign.so")
    script = """
import ctypes, sys, numpy, scipy.linalg, threadpoolctl
ctypes.CDLL(sys.argv[1])
from arraypca._backend.cpu import blas, loader
threadpoolctl.threadpool_limits(2)
threadpoolctl.ThreadpoolController().select(filepath=sys.argv[1]).limit(limits=1)
assert 1 in [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
assert sys.argv[1] not in [library.filepath for library in loader.blas_libraries()]
assert blas.worker_limit() == 2
"""
    subprocess.run([sys.executable, "-c", script, foreign.resolve()], check=True)


@pytest.mark.parametrize("limit", [1, 2])
def test_info_gives_the_number_of_workers(openblas, capsys, monkeypatch, limit):
    monkeypatch.setattr("arraypca._cli.info_command.describe", dict)
    with threadpool_limits(limit):
        assert main(["info"]) == 0
    assert f"{limit} for a large fit: the thread limit" in capsys.readouterr().out


def test_the_reason_for_one_worker_is_given(openblas, monkeypatch):
    monkeypatch.setattr(loader, "load_copy", refuse)
    monkeypatch.setattr(blas, "_load", blas._load.__wrapped__)
    monkeypatch.setattr(blas, "_serial", blas._serial.__wrapped__)
    assert blas.worker_limit() == 1
    assert blas.explain_worker_limit().endswith("cannot be loaded: not here")
