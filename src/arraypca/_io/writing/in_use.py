"""Replace or remove a file that is open or mapped, as POSIX allows, on Windows too."""

import sys
from io import BufferedReader
from pathlib import Path

from . import windows


def open_replaceable(path: Path) -> BufferedReader:
    """Open a file to read it or to map it, without standing in the way of `replace` or `remove`."""
    if sys.platform == "win32":
        return open(path, "rb", opener=windows.open_to_read)
    return path.open("rb")


def refuse_held(target: Path) -> None:
    """Refuse a file that something else keeps from being replaced. Only Windows allows that."""
    if sys.platform == "win32" and windows.is_held(target):
        raise PermissionError(
            f"The output {str(target)!r} is open in this program or another, so Windows cannot "
            "replace it. Close it, or name another file."
        )


def replace(draft: Path, target: Path) -> None:
    """Rename `draft` to `target`, even if the old target is open or mapped."""
    if sys.platform == "win32":
        windows.replace(draft, target)
    else:
        draft.replace(target)


def remove(path: Path) -> None:
    """Remove a file, if it exists."""
    if sys.platform == "win32":
        windows.remove(path)
    else:
        path.unlink(missing_ok=True)
