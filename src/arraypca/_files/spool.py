"""A temporary file for values that are costly to decode, so that each pass need not do it again."""

import mmap
import tempfile
import weakref
from typing import Any

import numpy as np

from .._backend.space import HostArray


class Spool:
    """A flat array on disk, which is appended to and then sliced by any number of threads.

    Its file has no name, so it is gone however the process ends.
    """

    def __init__(self, dtype: Any) -> None:
        self.dtype, self._length = np.dtype(dtype), 0
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def __len__(self) -> int:
        return self._length

    def __reduce__(self) -> Any:
        return _holding, (np.array(self[:]),)

    def append(self, values: HostArray) -> None:
        left = np.ascontiguousarray(values, self.dtype).reshape(-1).view(np.uint8)
        try:
            while len(left):
                left = left[self._file.write(left.data) :]
        except OSError as error:
            raise ValueError(
                f"its values do not fit in {tempfile.gettempdir()!r} ({error.strerror}). Set "
                "TMPDIR to a folder with more room"
            ) from None
        self._length += values.size

    def __getitem__(self, part: slice) -> HostArray:
        """It is mapped only for as long as it is used, so memory does not grow with a pass."""
        start, stop, _ = part.indices(self._length)
        if start >= stop:
            return np.empty(0, self.dtype)
        skipped = (first := start * self.dtype.itemsize) % mmap.ALLOCATIONGRANULARITY
        size = skipped + (stop - start) * self.dtype.itemsize
        window = mmap.mmap(
            self._file.fileno(), size, access=mmap.ACCESS_COPY, offset=first - skipped
        )
        return np.frombuffer(window, self.dtype, offset=skipped)

    def rows(self, width: int, start: int, stop: int) -> tuple[int, HostArray]:
        """A `Fetch`, once it is given the width of the matrix that it holds."""
        return start, self[start * width : stop * width].reshape(-1, width)


def _holding(values: HostArray) -> Spool:
    spool = Spool(values.dtype)
    spool.append(values)
    return spool
