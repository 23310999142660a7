"""Write files so that they appear whole or not at all."""

import os
import threading
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from .._backend.space import HostArray
from .matrix import PathLike


def refuse_inputs(path: PathLike, inputs: Iterable[PathLike]) -> None:
    if Path(path).exists() and any(
        Path(one).exists() and Path(path).samefile(one) for one in inputs
    ):
        raise ValueError(f"The output {os.fspath(path)!r} is also an input. Name another file.")


@contextmanager
def atomically(path: PathLike) -> Iterator[Path]:
    """A new file beside `path`, which takes its place unless an exception is raised."""
    target = Path(path).expanduser().resolve()
    if target.exists() and not target.is_file():
        raise ValueError(f"The output {os.fspath(path)!r} is not a regular file. Name one.")
    draft = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        draft.touch(exist_ok=False)
        if target.exists():
            draft.chmod(target.stat().st_mode)
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        if error.errno and error.filename in (None, str(draft)):
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise
    finally:
        draft.unlink(missing_ok=True)


class NpyRows:
    """A .npy file that threads assign rows to. A memory map would crash on a full disk."""

    def __init__(self, file: BinaryIO, shape: tuple[int, int], dtype: Any) -> None:
        self._file, self._lock, self.shape, self.dtype = (
            file,
            threading.Lock(),
            shape,
            np.dtype(dtype),
        )
        header = {"descr": self.dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        self._start = file.tell()

    def __setitem__(self, window: tuple[slice, slice], values: HostArray) -> None:
        rows = np.ascontiguousarray(values, self.dtype)
        with self._lock:
            self._file.seek(self._start + window[0].start * self.shape[1] * self.dtype.itemsize)
            self._file.write(rows.tobytes())
