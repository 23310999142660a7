"""Keep a new file from anyone who could not read the file that it stands in for."""

import os
import stat
import sys
from contextlib import suppress
from pathlib import Path

from . import windows

_OWNER_ONLY = 0o600
_ACL = "system.posix_acl_access"  # where Linux keeps the rights of further users and groups


def create(draft: Path, target: Path) -> None:
    """Create the empty file `draft`, which will replace `target`, and keep it as private.

    If the target exists, only the draft's owner may use it, or on Windows whoever may use the
    target. Otherwise it has the usual permissions. A later change of mode would not do: whoever has
    opened a file by then can go on reading it.
    """
    if not target.exists():
        draft.touch(exist_ok=False)
    elif sys.platform == "win32":
        windows.create_like(draft, target)
    else:
        draft.touch(_OWNER_ONLY, exist_ok=False)


def share_like(draft: Path, target: Path) -> None:
    """Give a finished draft the group, the mode and the access control list of its target.

    If this user cannot give it that group, its rights are cut so that nobody gains one. This does
    nothing if the target does not exist, or on Windows, where the draft was created with those
    rights.
    """
    if sys.platform == "win32" or not target.exists():
        return
    status = target.stat()
    with suppress(OSError):  # only a member of the group may do so
        os.chown(draft, -1, status.st_gid)
    mode = stat.S_IMODE(status.st_mode)
    acl = _acl_of(target)
    if draft.stat().st_gid != status.st_gid:
        mode = mode & stat.S_IRWXU if acl else _for_any_group(mode)
        acl = None
    _set_acl(draft, acl)
    draft.chmod(mode)


def _for_any_group(mode: int) -> int:
    """Cut a POSIX `mode` so that its group and its others keep only the rights that both have.

    Nobody then gains a right if the file's group changes. For example, 0o664 gives 0o644, and 0o640
    gives 0o600.
    """
    common = (mode >> 3) & mode & stat.S_IRWXO
    return (mode & stat.S_IRWXU) | (common << 3) | common


def _acl_of(path: Path) -> bytes | None:
    """Read a file's access control list as raw bytes. Give None if it has none, or off Linux."""
    if sys.platform == "linux":
        with suppress(OSError):  # it has none
            return os.getxattr(path, _ACL)
    return None


def _set_acl(path: Path, acl: bytes | None) -> None:
    """Set a file's access control list to the raw bytes `acl`, or with None remove any it has.

    A new file may have inherited one from its folder. This does nothing except on Linux.
    """
    if sys.platform == "linux":
        if acl:
            os.setxattr(path, _ACL, acl)
        elif _acl_of(path):
            os.removexattr(path, _ACL)
