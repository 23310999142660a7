"""Call Windows directly, to replace or delete files in ways that Python does not offer.

Windows deletes or renames an open file only if each of its users has allowed that, and Python's
`open` never does. Even then, nothing can be renamed over the file. It must be moved aside first.
"""

import ctypes
import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

if sys.platform == "win32":
    import msvcrt
    from ctypes.wintypes import BOOL, DWORD, HANDLE, LPCWSTR, LPDWORD, LPVOID

    _GENERIC_READ = 0x80000000
    _DELETE = 0x10000
    _SHARE_READ_WRITE_DELETE = 7
    _CREATE_NEW = 1
    _OPEN_EXISTING = 3
    _DELETE_ON_CLOSE = 0x4000000
    _DACL = 4  # the part of a security descriptor that says who may do what
    _LARGEST_DESCRIPTOR = 2**17  # in bytes
    _INVALID_HANDLE = HANDLE(-1).value
    _SHARING_VIOLATION = 32
    # These are the waits between tries, in seconds. A virus scanner holds a file for a moment.
    _PAUSES = (0.01, 0.03, 0.1, 0.3, 0.6)

    class _SecurityAttributes(ctypes.Structure):
        _fields_ = (("length", DWORD), ("descriptor", LPVOID), ("inherit_handle", BOOL))

    _create_file = ctypes.WinDLL("kernel32", use_last_error=True).CreateFileW
    _create_file.argtypes = LPCWSTR, DWORD, DWORD, LPVOID, DWORD, DWORD, HANDLE
    _create_file.restype = HANDLE
    _get_file_security = ctypes.WinDLL("advapi32").GetFileSecurityW
    _get_file_security.argtypes = LPCWSTR, DWORD, LPVOID, DWORD, LPDWORD

    def open_to_read(path: str, flags: int) -> int:
        """Open a file so that it can still be moved or deleted. This is an `opener` for `open`."""
        return _open(path, _GENERIC_READ)

    def create_like(draft: Path, target: Path) -> None:
        """Create an empty file with the access control list of `target`, if its disk has those."""
        descriptor = ctypes.create_string_buffer(_LARGEST_DESCRIPTOR)
        if not _get_file_security(str(target), _DACL, descriptor, len(descriptor), DWORD()):
            draft.touch(exist_ok=False)
            return
        size = ctypes.sizeof(_SecurityAttributes)
        security = _SecurityAttributes(size, ctypes.addressof(descriptor), False)
        os.close(_open(draft, _GENERIC_READ, _CREATE_NEW, security=ctypes.byref(security)))

    def is_held(path: Path) -> bool:
        """Tell whether a program has the file open and forbids moving it, even after a wait."""
        for pause in _PAUSES:
            try:
                os.close(_open(path, _DELETE))
            except OSError as error:
                if error.winerror == _SHARING_VIOLATION:
                    time.sleep(pause)
                    continue
            return False
        return True

    def remove(path: Path) -> None:
        """Delete a file if it exists: now, or when the last memory map of it is closed."""
        with suppress(FileNotFoundError):
            os.close(_open(path, _DELETE, flags=_DELETE_ON_CLOSE))

    def replace(draft: Path, target: Path) -> None:
        """Rename `draft` to `target`. Whoever has the old file open goes on reading that.

        If the old file is open, it is moved aside first, so for a moment there is no `target`. It
        is put back if the draft cannot then be renamed.
        """
        try:
            draft.replace(target)
        except PermissionError:
            old = target.rename(draft.with_suffix(".replaced"))
            try:
                draft.rename(target)
            except OSError:
                old.rename(target)
                raise
            remove(old)

    def _open(
        path: str | Path,
        access: int,
        disposition: int = _OPEN_EXISTING,
        flags: int = 0,
        security: Any = None,
    ) -> int:
        """Open or create a file by `CreateFileW`, and return a file descriptor for Python.

        Others may still read, write and delete the file. `access`, `disposition`, `flags` and
        `security` are that call's rights, creation disposition, flags and security attributes.
        """
        name = os.fspath(path)
        sharing = _SHARE_READ_WRITE_DELETE
        handle = _create_file(name, access, sharing, security, disposition, flags, None)
        if handle == _INVALID_HANDLE:
            code = ctypes.get_last_error()
            raise OSError(None, ctypes.FormatError(code), name, code)
        return msvcrt.open_osfhandle(handle, os.O_RDONLY | os.O_NOINHERIT)
