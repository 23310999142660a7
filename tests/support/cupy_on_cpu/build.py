"""Calls g++, and keeps what it makes in the cache folder."""

import ctypes
import hashlib
import importlib.metadata
import importlib.util
import os
import subprocess
import tempfile
from functools import cache
from pathlib import Path

NATIVE = Path(__file__).with_name("native")
_FLAGS = ("-std=c++17", "-fPIC", "-fno-strict-aliasing", "-U_FORTIFY_SOURCE")


class BuildError(RuntimeError):
    """What g++ said."""


@cache
def folder():
    """One for each combination of compiler, wheels and native sources."""
    user = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    root = Path(os.environ.get("CUPY_ON_CPU_CACHE") or user / "cupy_on_cpu").absolute()
    wheels = map(importlib.metadata.version, ("cupy-cuda13x", "nvidia-cuda-runtime"))
    sources = (path.read_text() for path in sorted(NATIVE.iterdir()))
    path = root / digest(_gxx("--version"), *wheels, *sources)
    path.mkdir(parents=True, exist_ok=True)
    return path


@cache
def includes():
    """The -I options for the headers in the CuPy and CUDA wheels."""
    from cuda.pathfinder import find_nvidia_header_directory

    toolkit = find_nvidia_header_directory("cudart")
    if toolkit is None:
        raise RuntimeError("No CUDA headers were found. Install the dependency group gpu-emulator.")
    bundled = Path(importlib.util.find_spec("cupy").origin).parent / "_core" / "include"
    parts = (bundled / "cupy" / "_cccl" / name for name in ("libcudacxx", "thrust", "cub"))
    return tuple(f"-I{path}" for path in (*parts, bundled, toolkit))


@cache
def native():
    """The memory table and thread scheduler. Calls keep the GIL, which is their only lock."""
    source = "".join((NATIVE / name).read_text() for name in ("memory.cpp", "threads.cpp"))
    return ctypes.PyDLL(str(library(source, ("-O2", "-Wl,-soname,libcupy_on_cpu.so"))))


def library(source, flags=()):
    """The path of a shared library made from C++ text."""
    path = folder() / f"{digest(source, *flags)}.so"
    _make(path, "-shared", "-x", "c++", "-", "-x", "none", *flags, source=source)
    return path


def kernel_library(source, prelude, flags, key=""):
    """The same for a kernel, after a precompiled prelude. `key` stands for other inputs."""
    path = folder() / f"{digest(source, prelude, *flags, key)}.so"
    if not path.exists():
        flags = (*flags, f"-I{NATIVE}", *includes())
        header = folder() / f"{digest(prelude, *flags)}.h"
        if not header.exists():
            _publish(header, lambda draft: draft.write_text(prelude))
        _make(header.with_suffix(".h.gch"), *flags, "-x", "c++-header", header)
        # The default libraries would bring in the sanitizers' own handlers, in place of ours.
        links = (native()._name, "-nodefaultlibs", "-lm", "-lc", "-lgcc", "-Wl,-z,defs")
        inputs = ("-include", header, "-x", "c++", "-", "-x", "none")
        _make(path, "-shared", *flags, *inputs, *links, source=source)
    return path


def _make(path, *arguments, source=""):
    if not path.exists():
        _publish(path, lambda draft: _gxx(*_FLAGS, *arguments, "-o", draft, source=source))


def _publish(path, write):
    """No other process may see half a file."""
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        write(draft := Path(scratch, path.name))
        draft.replace(path)


def _gxx(*arguments, source=""):
    done = subprocess.run(["g++", *arguments], input=source, text=True, capture_output=True)
    if done.returncode:
        raise BuildError(done.stderr)
    return done.stdout


def digest(*texts):
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:24]
