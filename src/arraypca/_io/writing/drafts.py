"""Write files so that they appear whole or not at all, and refuse to replace the wrong ones."""

import errno
import os
import signal
import threading
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ..._backend import forks
from ..._backend.space import HostArray
from ..._signals import instead_of_dying
from ..matrix import PathLike
from . import in_use, privacy

# Only a write gives these errors: a full disk, a full quota, and a file that is too large.
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

# This holds the drafts of every thread, since only the main thread hears a signal.
_drafts = set[Path]()
forks.call_in_child(_drafts.clear)  # or a child that is killed would remove those of its parent


def refuse_inputs(path: PathLike, inputs: Iterable[PathLike]) -> None:
    """Raise a ValueError if the output `path` is one of the files `inputs`, even by a link."""
    target = Path(path).expanduser()
    files = (one for one in map(os.path.expanduser, inputs) if os.path.isfile(one))  # noqa: PTH113
    if target.exists() and any(map(target.samefile, files)):
        raise ValueError(f"The output {os.fspath(path)!r} is also an input. Name another file.")


def refuse_unless_npy(path: PathLike) -> None:
    """Raise a ValueError if the output `path` is an existing file that is neither .npy nor empty.

    It is judged by its first bytes, and not by its suffix.
    """
    target = Path(path).expanduser()
    magic = np.lib.format.MAGIC_PREFIX
    if target.is_file():
        with target.open("rb") as file:
            if file.read(len(magic)) not in (magic, b""):
                raise ValueError(
                    f"The output {os.fspath(path)!r} exists and is not a .npy file, so it is not "
                    "replaced. Name another file, or delete that one."
                )


def refuse_possible_input(path: PathLike, width: int, result_shape: tuple[int, int]) -> None:
    """Raise a ValueError if the output `path` is an existing .npy file that may be the input.

    This is for input whose files cannot be found out, such as a Dask array. The file may be the
    input if it has the input's `width` columns, unless it has `result_shape`, the shape that is
    about to be written, and so looks like an earlier result.
    """
    target = Path(path).expanduser()
    if target.is_file() and target.stat().st_size:
        shape = np.load(target, mmap_mode="r").shape
        if shape[1:] == (width,) and shape != result_shape:
            raise ValueError(
                f"The output {os.fspath(path)!r} has {width} columns, as X does, so it may be an "
                "input. Name another file, or delete that one."
            )


def refuse_protected(target: Path) -> None:
    """Raise an error if the output `target` exists, and is read-only or is no regular file.

    The check is needed as a rename would replace either without complaint.
    """
    if target.exists() and not target.is_file():
        raise ValueError(f"The output {str(target)!r} is not a regular file. Name one.")
    if target.exists() and not (target.stat().st_mode & 0o222 and os.access(target, os.W_OK)):
        raise PermissionError(
            f"The output {str(target)!r} is read-only. Name another file, or make it writable."
        )


@contextmanager
def atomically(*paths: PathLike) -> Iterator[list[Path]]:
    """Give a `with` block an empty draft beside each path, and then rename each to its path.

    If the block raises an error, or the process is told to end during it, the drafts are removed
    and the old files are kept. (SIGTERM and SIGHUP are heard only while the main thread has a
    draft.) A path that is read-only is refused before the block starts. A symbolic link stays, and
    the file that it leads to is replaced. A new file takes the permissions of the old one.

    An OSError about a draft names its path instead. If the block runs out of room and the error
    names no file, it gets all the paths, as any of them may be the one.

    Each file is replaced whole, but one after another. A KeyboardInterrupt waits for the rest. If a
    rename fails or the process is killed, the earlier ones stand.
    """
    targets = [Path(path).expanduser().resolve() for path in paths]
    drafts = [_new_name_beside(target) for target in targets]
    pairs = list(zip(drafts, targets, strict=True))
    suspects = drafts  # those that an error which names no file may be about
    block_has_ended = False
    try:
        with _removed_if_killed(drafts):
            for draft, target in pairs:
                refuse_protected(target)
                in_use.refuse_held(target)
                privacy.create(draft, target)
            yield drafts
            block_has_ended = True
            for draft, target in pairs:
                suspects = [draft]
                with draft.open("rb+") as file:
                    privacy.share_like(draft, target)
                    os.fsync(file.fileno())
                in_use.refuse_held(target)  # again, since the work may have been long
            try:
                _put_in_place(pairs)
            except KeyboardInterrupt:  # too late to keep the old files, so do not mix old and new
                _put_in_place(pairs)
                raise
    except OSError as error:
        names = {str(draft): os.fspath(path) for draft, path in zip(drafts, paths, strict=True)}
        # A read or a write fails without naming its file, and the block may read inputs too.
        is_from_writing = error.filename is None and (block_has_ended or error.errno in _NO_ROOM)
        if error.errno and error.filename in names:
            raise OSError(error.errno, error.strerror, names[error.filename]) from None
        if error.errno and is_from_writing:
            blamed = [names[str(draft)] for draft in suspects]
            if len(blamed) == 1:
                raise OSError(error.errno, error.strerror, blamed[0]) from None
            either = " or ".join(map(repr, blamed))
            raise OSError(error.errno, f"{error.strerror}: {either}") from None
        raise
    finally:
        for draft in drafts:
            in_use.remove(draft)


@contextmanager
def scratch_beside(path: Path) -> Iterator[Path]:
    """Give a `with` block a new, empty file in the folder of `path`, and remove it afterwards.

    If `path` exists, the new file is hidden from anyone who cannot read that. An OSError about the
    new file names `path` instead.
    """
    scratch = _new_name_beside(path)
    try:
        with _removed_if_killed([scratch]):
            privacy.create(scratch, path)
            yield scratch
    except OSError as error:
        if error.errno and error.filename == str(scratch):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
    finally:
        in_use.remove(scratch)


def _new_name_beside(path: Path) -> Path:
    """Make up a unique hidden name that ends in .partial, in the folder of `path`."""
    return path.with_name(f".{uuid.uuid4().hex}.partial")


@contextmanager
def _removed_if_killed(drafts: list[Path]) -> Iterator[None]:
    """Remove these drafts if SIGTERM or SIGHUP ends the process during the `with` block.

    Those signals end Python without running `finally`, so a handler tidies up first. It removes the
    drafts of every thread, but can only be set from the main one.
    """

    def tidy_and_die(number: int, frame: Any) -> None:
        for draft in list(_drafts):
            in_use.remove(draft)
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    _drafts.update(drafts)
    try:
        with instead_of_dying(tidy_and_die):
            yield
    finally:
        _drafts.difference_update(drafts)


def _put_in_place(pairs: list[tuple[Path, Path]]) -> None:
    """Rename the draft of each (draft, target) pair to its target, in order.

    A draft that is already renamed is skipped, so this can be called again after Ctrl-C.
    """
    for draft, target in pairs:
        if draft.exists():
            in_use.replace(draft, target)


class NpyRows:
    """A .npy file that threads assign rows to. A memory map would crash on a full disk."""

    def __init__(self, file: BinaryIO, shape: tuple[int, int], dtype: Any) -> None:
        """Write the .npy header for a matrix of this shape and type to the open, empty `file`."""
        self._file = file
        self._lock = threading.Lock()
        self.shape = shape
        self.dtype = np.dtype(dtype)
        header = {"descr": self.dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        self._start = file.tell()

    def __setitem__(self, window: tuple[slice, slice], values: HostArray) -> None:
        """Write whole rows, from the first row of `window` on. Its slice of columns is ignored."""
        rows = np.ascontiguousarray(values, self.dtype)
        with self._lock:
            self._file.seek(self._start + window[0].start * self.shape[1] * self.dtype.itemsize)
            self._file.write(rows.tobytes())
