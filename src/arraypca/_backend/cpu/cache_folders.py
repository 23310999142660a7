"""The folders that may hold the machine code of compiled loops.

numba would choose one folder that it can write to, and read no other. But an image is often built
by one user and run by another, read-only or under another path. So every folder is read.

Loading a file runs its code. A folder outside the package is therefore passed over if someone could
have written to it who could not have edited the package.
"""

import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import numba
from numba.core.caching import _CacheLocator
from numba.misc.appdirs import user_cache_dir

_OWN_FOLDER = Path(__file__).parent
# This folder is always trusted, since Python runs bytecode from it in any case.
_IN_PACKAGE = _OWN_FOLDER / "__pycache__"
_SUBFOLDER = _CacheLocator.get_suitable_cache_subpath(__file__)
"""The name of this installation's own folder in a shared cache: `cpu_` and its path's hash."""

_SUPERUSER = 0


def preferred() -> Path:
    """Give the folder in `NUMBA_CACHE_DIR` if that is set, and otherwise the one in the package."""
    return Path(numba.config.CACHE_DIR, _SUBFOLDER) if numba.config.CACHE_DIR else _IN_PACKAGE


def to_write() -> Path | None:
    """Find the first of this installation's cache folders that takes new files, or give None."""
    for folder in _own():
        with suppress(OSError):
            prepare(folder)
            return folder
    return None


def to_read() -> Iterator[Path]:
    """Yield the cache folders to search: this installation's own, and then others beside them.

    The others may have been its own when it was installed under another path.
    """
    own = _own()
    yield from own
    for folder in own:
        if folder != _IN_PACKAGE:
            with suppress(OSError):
                yield from sorted(set(folder.parent.glob(f"{_OWN_FOLDER.name}_*")) - {folder})


def prepare(folder: Path) -> None:
    """Create a cache folder. Raise an OSError if it cannot be written to, or is not trusted."""
    folder.mkdir(0o755, parents=True, exist_ok=True)
    _refuse_untrusted(folder, folder.lstat())
    tempfile.TemporaryFile(dir=folder).close()


def read(folder: Path, name: str) -> bytes:
    """Read a file of a cache folder. Raise an OSError if it is missing, or is not trusted."""
    _refuse_untrusted(folder, folder.lstat())
    with (folder / name).open("rb") as file:
        _refuse_untrusted(folder, os.fstat(file.fileno()))  # in case the folder was just swapped
        return file.read()


def write(folder: Path, name: str, content: bytes) -> None:
    """Replace a file by one that only its owner can change, whatever the umask."""
    path = folder / name
    path.unlink(missing_ok=True)  # this works even if the file itself is read-only
    # One call creates the file and opens it, since another process may delete it at any moment.
    with open(path, "wb", opener=partial(os.open, mode=0o644)) as file:
        file.write(content)


def _own() -> list[Path]:
    """List this installation's folders, in the order in which they are tried."""
    folders = [preferred(), _IN_PACKAGE]
    of_the_user = Path(user_cache_dir("numba", appauthor=False), _SUBFOLDER)
    if of_the_user.is_absolute():  # it is relative for a user with no home
        folders.append(of_the_user)
    return list(dict.fromkeys(folders))


def _refuse_untrusted(folder: Path, status: os.stat_result) -> None:
    """Raise an OSError if the `status` of a folder, or of a file in it, lets strangers write."""
    if folder == _IN_PACKAGE or not hasattr(os, "geteuid"):  # Windows has no such permissions
        return
    package = _OWN_FOLDER.stat()
    writers = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    if status.st_gid == package.st_gid:
        writers &= ~package.st_mode
    if writers or status.st_uid not in (os.geteuid(), _SUPERUSER, package.st_uid):
        raise PermissionError("another user can write to it, so no code would be loaded from it")
