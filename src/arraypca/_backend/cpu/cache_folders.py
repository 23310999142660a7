"""The folders that may hold the machine code of compiled loops.

numba would choose one folder that it can write to, and read no other. But an image is often built
by one user and run by another, read-only or under another path. So every folder is read.

Loading a file runs its code. A folder outside the package is therefore passed over if someone could
have written to it who could not have edited the package. Any other folder is called trusted.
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
    """Give the first choice of folder for compiled loops. It may not exist yet.

    It is this installation's subfolder of `NUMBA_CACHE_DIR` if that is set, and otherwise the
    `__pycache__` beside this module.
    """
    return Path(numba.config.CACHE_DIR, _SUBFOLDER) if numba.config.CACHE_DIR else _IN_PACKAGE


def to_write() -> Path | None:
    """Give the folder in which to store newly compiled loops, creating it if need be.

    It is the first of this installation's cache folders that can be written to, and that no
    untrusted user can write to. Give None if there is no such folder.
    """
    for folder in _own():
        with suppress(OSError):
            prepare(folder)
            return folder
    return None


def to_read() -> Iterator[Path]:
    """Yield the folders in which to look for a compiled loop, in the order in which to try them.

    First come this installation's own. Then come the folders of other installations in the same
    shared caches, as one of those may have been this package under another path. A folder may be
    missing or untrusted, which `read` checks.
    """
    own = _own()
    yield from own
    for folder in own:
        if folder != _IN_PACKAGE:
            with suppress(OSError):
                yield from sorted(set(folder.parent.glob(f"{_OWN_FOLDER.name}_*")) - {folder})


def prepare(folder: Path) -> None:
    """Create a cache folder if it is missing, and check that compiled loops can be kept in it.

    Raise an OSError if it takes no new files, or if it is untrusted: someone could write to it who
    could not edit the package.
    """
    folder.mkdir(0o755, parents=True, exist_ok=True)
    _refuse_untrusted(folder, folder.lstat())
    tempfile.TemporaryFile(dir=folder).close()


def read(folder: Path, name: str) -> bytes:
    """Give the bytes of the file `name` in a cache folder.

    Raise an OSError if it cannot be read, or if the file or the folder is untrusted: someone could
    write to it who could not edit the package.
    """
    _refuse_untrusted(folder, folder.lstat())
    with (folder / name).open("rb") as file:
        _refuse_untrusted(folder, os.fstat(file.fileno()))  # in case the folder was just swapped
        return file.read()


def write(folder: Path, name: str, content: bytes) -> None:
    """Write `content` to a new file `name` in `folder`, first deleting any old file of that name.

    Only its owner can change the file, whatever the umask. This is not atomic: another process may
    find no file or part of one, so the content must carry a checksum.
    """
    path = folder / name
    path.unlink(missing_ok=True)  # this works even if the file itself is read-only
    # One call creates the file and opens it, since another process may delete it at any moment.
    with open(path, "wb", opener=partial(os.open, mode=0o644)) as file:
        file.write(content)


def _own() -> list[Path]:
    """List this installation's cache folders, in the order in which they are tried.

    They are its subfolder of `NUMBA_CACHE_DIR` if that is set, the `__pycache__` beside this
    module, and its subfolder of the user's numba cache if the user has a home. They may not exist.
    """
    folders = [preferred(), _IN_PACKAGE]
    of_the_user = Path(user_cache_dir("numba", appauthor=False), _SUBFOLDER)
    if of_the_user.is_absolute():  # it is relative for a user with no home
        folders.append(of_the_user)
    return list(dict.fromkeys(folders))


def _refuse_untrusted(folder: Path, status: os.stat_result) -> None:
    """Raise PermissionError if someone could write to a file or folder but not edit the package.

    `status` is the `stat` of the cache `folder`, or of a file in it. Its owner must be this user,
    root or the package's owner. Its group or others may write to it only if it has the package's
    group and they may write to the package too. On Linux the `lstat` of a symbolic link lets
    everyone write, so a link is refused.

    Nothing is checked on Windows, or if `folder` is the package's own `__pycache__`.
    """
    if folder == _IN_PACKAGE or not hasattr(os, "geteuid"):  # Windows has no such permissions
        return
    package = _OWN_FOLDER.stat()
    writers = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    if status.st_gid == package.st_gid:
        writers &= ~package.st_mode  # whoever may edit the package itself gains nothing here
    if writers or status.st_uid not in (os.geteuid(), _SUPERUSER, package.st_uid):
        raise PermissionError("another user can write to it, so no code would be loaded from it")
