"""Find the BLAS libraries that NumPy and SciPy call, and load a private copy of a library."""

import ctypes
import os
import shutil
import sys
import tempfile
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from threadpoolctl import ThreadpoolController

from .. import forks

_CALLERS_OF_THE_BLAS = ("numpy._core._multiarray_umath", "scipy.linalg.cython_blas")
_NAME_OF_A_COPY = "arraypca-serial-blas"


@cache
def blas_libraries() -> list[Any]:
    """List threadpoolctl's controller of each BLAS that NumPy or SciPy calls, sorted by path.

    A BLAS that another package brings is left out: OpenCV's is old and slow, and SCS's has one
    thread. But Windows cannot tell which library a module calls, so there every loaded BLAS counts.
    """
    paths = [import_module(name).__file__ for name in _CALLERS_OF_THE_BLAS]
    with forks.postponed():  # threadpoolctl holds the dynamic linker's lock while it lists them
        loaded = ThreadpoolController().select(user_api="blas").lib_controllers
        # Windows cannot look for a symbol among a module's dependencies.
        if sys.platform != "win32":
            callers = [ctypes.CDLL(path) for path in paths]
            loaded = [library for library in loaded if _is_called(library, callers)]
    return sorted(loaded, key=lambda library: library.filepath)


def _is_called(library: Any, callers: list[ctypes.CDLL]) -> bool:
    """Tell whether any of the extension modules `callers` is linked to the BLAS `library`.

    `library` is threadpoolctl's controller. A module is linked to it if one of the BLAS's symbols
    has the same address in both.
    """
    return any(
        _symbol_address(caller, symbol) == address
        for symbol in library.check_symbols
        if (address := _symbol_address(library.dynlib, symbol))
        for caller in callers
    )


def _symbol_address(library: ctypes.CDLL, symbol: str) -> int | None:
    """Find the address of a symbol in a library or in those that it depends on, or give None."""
    if not hasattr(library, symbol):
        return None
    return ctypes.cast(library[symbol], ctypes.c_void_p).value


def load_copy(path: str) -> ctypes.CDLL:
    """Load the Linux shared library at `path` once more, with global state of its own.

    The dynamic linker gives one instance for each file, so this loads a copy of the file. Raise
    OSError on failure.
    """
    try:
        return _load_from_memory(path)
    except (AttributeError, OSError):  # an old C library, a sandbox, or no /proc
        return _load_from_temporary_file(path)


def _load_from_memory(path: str) -> ctypes.CDLL:
    """Copy the shared library at `path` to a nameless file in memory, and load that copy.

    This needs no directory in which files can be both written and run. Raise OSError on failure, or
    AttributeError if the C library lacks `memfd_create`.
    """
    # The Pythons of conda-forge and uv lack `os.memfd_create`, though the C library has it.
    close_on_exec = 1
    descriptor = ctypes.CDLL(None).memfd_create(_NAME_OF_A_COPY.encode(), close_on_exec)
    if descriptor < 0:
        raise OSError("The system refuses to make a file in memory.")
    try:
        with Path(path).open("rb") as source, open(descriptor, "wb", closefd=False) as target:
            shutil.copyfileobj(source, target)
        # The descriptor stays open. If a later file got its number, and so the same path, the
        # dynamic linker would take that file for this one.
        return _load_privately(f"/proc/self/fd/{descriptor}")
    except OSError:
        os.close(descriptor)
        raise


def _load_from_temporary_file(path: str) -> ctypes.CDLL:
    """Copy the shared library at `path` to a temporary file, load it, and delete the file."""
    with tempfile.NamedTemporaryFile(prefix=_NAME_OF_A_COPY) as copy:
        shutil.copyfile(path, copy.name)
        return _load_privately(copy.name)


def _load_privately(path: str) -> ctypes.CDLL:
    """Load the OpenBLAS at `path` so that it shares no symbols with the other loaded libraries.

    They cannot see its symbols, and it prefers its own to theirs. Where the C library cannot
    arrange the latter, raise OSError and load nothing if another OpenBLAS has global symbols.
    """
    prefers_its_own = getattr(os, "RTLD_DEEPBIND", 0)  # musl lacks this flag
    if not prefers_its_own and _symbol_address(ctypes.CDLL(None), "blas_cpu_number"):
        raise OSError("The copy would share its thread limit with an OpenBLAS that is global.")
    return ctypes.CDLL(path, os.RTLD_LOCAL | prefers_its_own)
