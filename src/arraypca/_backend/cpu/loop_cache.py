"""Keep the machine code of compiled loops on disk, in one of the `cache_folders`.

numba's own files would not do. They are keyed to the file of the loop alone, so they outlive a fix
to a helper. They have no checksum, so damage can crash the process. And their index is written
before their code, so a full disk can leave a new index that points to old code.
"""

import hashlib
import pickle
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import caching, serialize
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys

from . import cache_folders, loop_sources

_SUFFIX = ".loop"
_SUFFIXES_OF_NUMBA = (".nbi", ".nbc")  # earlier releases left such files in the same folder
_CHECKSUM_BYTES = 32  # the length of a SHA-256 hash
_VERSIONS = f"{numba.__version__} {llvmlite.__version__} {np.__version__}".encode()


class LoopCache(caching.NullCache):
    """The cache on disk of one numba function's machine code, which replaces numba's own cache.

    There is a file for each signature and processor, which starts with a checksum. A file that is
    half written fails its checksum, so processes need no lock to share a folder. numba calls
    `load_overload` and `save_overload`. Trouble with the files only costs them time.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function_name = f"{function.__module__}.{function.__qualname__}"

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Load the function's machine code from disk, as a numba `CompileResult`.

        `signature` has the numba types of the arguments, and `context` is numba's target context.
        Give None if no valid file is found, so that numba compiles the function.
        """
        name = self._file_name(signature, context)
        if name is None or (code := _read(name, cache_folders.to_read())) is None:
            return None
        # numba's own cache calls `context.refresh` here, which imports all that a compiler needs.
        # Finished code needs only the runtime, which allocates its arrays.
        rtsys.initialize(context)
        return CompileResult._rebuild(context, *pickle.loads(code))

    def save_overload(self, signature: Any, result: Any) -> None:
        """Store `result`, numba's new `CompileResult` for the argument types `signature`, on disk.

        It goes to the first cache folder that can be written to. A failure to store it is silent.
        """
        if folder := cache_folders.to_write():
            with suppress(OSError):
                self.keep(signature, result, folder)

    def keep(self, signature: Any, result: Any, folder: Path) -> None:
        """Store the machine code for the argument types `signature` in the existing `folder`.

        `result` is numba's `CompileResult`, whether compiled or loaded. Nothing is done if the
        folder already has a valid copy. Otherwise its files for other versions of the source are
        deleted too. Raise an OSError if the code cannot be stored.
        """
        name = self._file_name(signature, result.target_context)
        if name is None:
            raise OSError("arraypca's source is in a zip file, or has changed since its import")
        if result.library.has_dynamic_globals:
            raise OSError(f"{self._function_name} holds an address that only this process has")
        if _read(name, [folder]) is not None:
            return
        # numba cannot serialize code that it has loaded, so that is copied from its file.
        code = _read(name, cache_folders.to_read()) or serialize.dumps(result._reduce())
        _remove_other_versions(folder, name)
        cache_folders.write(folder, name, _checksum(name, code) + code)

    def _file_name(self, signature: Any, context: Any) -> str | None:
        """Name the cache file for the argument types `signature`, as "<source>-<identity>.loop".

        The first part is a hash of arraypca's source. The second is a hash of the function's name,
        the signature, Python's version, and the processor of numba's target `context`. Give None if
        the source cannot be read, or has changed since its import.
        """
        if (source := loop_sources.digest()) is None:
            return None
        processor = context.codegen().magic_tuple()
        identity = repr((self._function_name, signature, processor, sys.implementation.cache_tag))
        return f"{source}-{hashlib.sha256(identity.encode()).hexdigest()[:16]}{_SUFFIX}"


def _read(name: str, folders: Iterable[Path]) -> bytes | None:
    """Give the pickled machine code from the first valid file called `name` in these folders.

    A file is passed over if it is unreadable or untrusted, or fails its checksum, as it does after
    an upgrade of numba, llvmlite or NumPy. The checksum is not returned. Give None if no file is
    valid.
    """
    for folder in folders:
        with suppress(OSError):
            stored = cache_folders.read(folder, name)
            checksum, code = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
            if checksum == _checksum(name, code):
                return code
    return None


def _remove_other_versions(folder: Path, name: str) -> None:
    """Delete the compiled loops in `folder` that were made from another version of the source.

    `name` is that of a current cache file, which starts with the source's hash. Files that start
    with the same hash stay. numba's own cache files go too, which is safe because only our loops
    use the folder. A file that cannot be deleted is left.
    """
    source = name.partition("-")[0]
    for path in folder.iterdir():
        if path.suffix in (_SUFFIX, *_SUFFIXES_OF_NUMBA) and not path.name.startswith(source):
            with suppress(OSError):
                path.unlink()


def _checksum(name: str, code: bytes) -> bytes:
    """Give the 32-byte SHA-256 of a cache file's `name`, its `code` and the libraries' versions.

    After an upgrade of numba, llvmlite or NumPy the old file then fails its check, and is replaced.
    """
    return hashlib.sha256(_VERSIONS + name.encode() + code).digest()
