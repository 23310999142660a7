"""Tell one version of the compiled loops' source from another.

Machine code holds each helper and each constant that a loop uses, from whatever module. All of
those are in `FOLDERS`, which a test checks.
"""

import hashlib
from functools import cache
from pathlib import Path

_PACKAGE = Path(__file__).parents[2]
FOLDERS = [_PACKAGE / name for name in ("_backend", "_engine/kernels", "_pca/products", "_search")]


def digest() -> str | None:
    """Give a hash, in 16 hexadecimal digits, of the source files that compiled loops depend on.

    Give None if the files cannot be read, as for a package in a zip file. Give None too if they
    have changed since the import, as after an upgrade: they are then not what this process runs.
    """
    if not _AT_IMPORT or _stamps() != _AT_IMPORT:
        return None
    try:
        return _hash_of_files()
    except OSError:  # an upgrade has just begun, or this user may not read the source
        return None


def _stamps() -> dict[Path, tuple[int, int]]:
    """Map each Python file under `FOLDERS` to its size in bytes and its modification time in ns.

    These show a change for less than reading the text would cost. The map is empty if no file is
    found, or if one vanishes meanwhile.
    """
    try:
        statuses = {path: path.stat() for folder in FOLDERS for path in folder.rglob("*.py")}
    except OSError:  # an upgrade is under way
        return {}
    return {path: (status.st_size, status.st_mtime_ns) for path, status in statuses.items()}


@cache
def _hash_of_files() -> str:
    """Hash the text of the source files that were there at import, to 16 hexadecimal digits."""
    hashes = (hashlib.sha256(path.read_bytes()).digest() for path in sorted(_AT_IMPORT))
    return hashlib.sha256(b"".join(hashes)).hexdigest()[:16]


_AT_IMPORT = _stamps()
