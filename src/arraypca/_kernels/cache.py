"""Keep the machine code of compiled loops on disk, in the folder that numba chooses.

numba's own files would not do. They are keyed to the file of the loop alone, so they outlive a fix
to a helper. They have no checksum, so damage can crash the process. And their index is written
before their code, so a full disk can leave a new index that points to old code.
"""

import hashlib
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import caching, serialize

from . import sources

_SUFFIX = ".loop"
_SUFFIXES_OF_NUMBA = (".nbi", ".nbc")  # which earlier releases left in the same folder
_CHECKSUM_BYTES = 32
_VERSIONS = f"{numba.__version__} {llvmlite.__version__} {np.__version__}".encode()


class LoopCache(caching.FunctionCache):
    """numba's cache of one function, with other files. Trouble with those only costs time."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _Files(Path(self.cache_path), function)

    def load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(OSError):
            return super().load_overload(signature, context)
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, result)


class _Files:
    """A function's machine code: one file for each of numba's keys, with a checksum first.

    A key has the types of the arguments and the processor. A file that is half written fails its
    checksum, so processes need no lock to share the folder.
    """

    def __init__(self, folder: Path, function: Callable[..., Any]) -> None:
        self._folder = folder
        self._name = f"{function.__module__}.{function.__qualname__}"

    def load(self, key: Any) -> Any:
        """Return what was saved under this key, or None if that is damaged or out of date."""
        if (source := sources.digest()) is None:
            return None
        path = self._path(source, key)
        stored = path.read_bytes()
        checksum, code = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        return pickle.loads(code) if checksum == _checksum(path, code) else None

    def save(self, key: Any, compiled: Any) -> None:
        if (source := sources.digest()) is None:
            return
        self._remove_other_than(source)
        path = self._path(source, key)
        code = serialize.dumps(compiled)
        path.unlink(missing_ok=True)  # which works also where the file itself is read-only
        path.write_bytes(_checksum(path, code) + code)

    def _path(self, source: str, key: Any) -> Path:
        identity = repr((self._name, key, sys.implementation.cache_tag))
        name = hashlib.sha256(identity.encode()).hexdigest()[:16]
        return self._folder / f"{source}-{name}{_SUFFIX}"

    def _remove_other_than(self, source: str) -> None:
        """Remove the code of every other version of the source. Only our loops use the folder."""
        for path in self._folder.iterdir():
            if path.suffix in (_SUFFIX, *_SUFFIXES_OF_NUMBA) and not path.name.startswith(source):
                with suppress(OSError):
                    path.unlink()


def _checksum(path: Path, code: bytes) -> bytes:
    """Hash the code with the libraries' versions, so that an upgrade of one overwrites the file."""
    return hashlib.sha256(_VERSIONS + path.name.encode() + code).digest()
