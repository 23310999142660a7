"""Replace or remove a file that is open or mapped, as POSIX allows, on Windows too."""

import os
import sys
from io import BufferedReader
from pathlib import Path

from . import windows


def open_replaceable(path: Path) -> BufferedReader:
    """Open a file to read its bytes, in a way that lets even Windows replace or remove it."""
    if sys.platform == "win32":
        return open(path, "rb", opener=windows.open_to_read)
    return path.open("rb")


def refuse_held(target: Path) -> None:
    """Raise a PermissionError if Windows cannot replace `target` because it is open somewhere.

    On any other system this does nothing.
    """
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
    """Delete a file if it exists, even if it is mapped or `open_replaceable` has it open."""
    # Unlinking what is absent fails in other ways too: under a file, or on a read-only disk.
    if not os.path.lexists(path):
        return
    if sys.platform == "win32":
        windows.remove(path)
    else:
        path.unlink(missing_ok=True)
