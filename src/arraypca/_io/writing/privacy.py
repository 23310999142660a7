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
    """Create an empty draft, which is private from the start if its target exists.

    A later change of mode would not do: whoever has opened a file by then can go on reading it.
    """
    if not target.exists():
        draft.touch(exist_ok=False)
    elif sys.platform == "win32":
        windows.create_like(draft, target)
    else:
        draft.touch(_OWNER_ONLY, exist_ok=False)


def share_like(draft: Path, target: Path) -> None:
    """Give a finished draft the group and permissions of its target, as far as this user can."""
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
    """Leave the group and the others only the rights that both have, so that nobody gains one."""
    common = (mode >> 3) & mode & stat.S_IRWXO
    return (mode & stat.S_IRWXU) | (common << 3) | common


def _acl_of(path: Path) -> bytes | None:
    """Read a file's access control list on Linux, or return None if it has none."""
    if sys.platform == "linux":
        with suppress(OSError):  # it has none
            return os.getxattr(path, _ACL)
    return None


def _set_acl(path: Path, acl: bytes | None) -> None:
    """Replace any access control list that the file took from its folder."""
    if sys.platform == "linux":
        if acl:
            os.setxattr(path, _ACL, acl)
        elif _acl_of(path):
            os.removexattr(path, _ACL)
