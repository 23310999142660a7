"""A temporary file for values that are costly to decode, so that each pass need not do it again."""

import mmap
import tempfile
import weakref
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import pairwise
from typing import Any

import numpy as np

from .._backend.space import HostArray
from .._extras import extra

# A map holds a file descriptor, so a part of fewer bytes than this is copied out of its map. A
# judgement: much less, and a block of many small parts could use up the descriptors. Much more,
# and the ordinary reads of a pass would be copied too.
_SMALLEST_MAP = 2**20


class _File:
    """A temporary file. It has no name, so it is gone however the process ends."""

    def __init__(self) -> None:
        self.size = 0
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def append(self, data: HostArray) -> None:
        """Write a flat array of uint8 at the end. A full disk is a ValueError that names TMPDIR."""
        unwritten = data
        try:
            self._file.seek(self.size)
            while len(unwritten):
                unwritten = unwritten[self._file.write(unwritten.data) :]
        except OSError as error:
            raise ValueError(
                f"its values do not fit in {tempfile.gettempdir()!r} ({error.strerror}). Set "
                "TMPDIR to a folder with more room"
            ) from None
        self.size = self._file.tell()

    def read(self, offset: int, size: int) -> HostArray:
        """Give the file's `size` bytes from byte `offset` on, as an array of uint8.

        A large array is a private map of the file, which lasts only as long as the array does, so
        memory does not grow with a pass. A small one is a copy.
        """
        skipped = offset % mmap.ALLOCATIONGRANULARITY
        window = mmap.mmap(
            self._file.fileno(), skipped + size, access=mmap.ACCESS_COPY, offset=offset - skipped
        )
        found = np.frombuffer(window, np.uint8, offset=skipped)
        return found.copy() if size < _SMALLEST_MAP else found


# Within `sharing_files`, this has the one file for the spools of each type.
_shared = ContextVar[dict[np.dtype[Any], _File] | None]("shared", default=None)


@contextmanager
def sharing_files() -> Iterator[None]:
    """Make the spools that are created in the `with` block share one file for each dtype.

    Thousands of shards then keep only a few files open.
    """
    token = _shared.set(defaultdict(_File))
    try:
        yield
    finally:
        _shared.reset(token)


class Spool:
    """A flat array on disk, which one thread appends to and then any number of threads slice."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = np.dtype(dtype)
        files = _shared.get()
        self._file = _File() if files is None else files[self.dtype]
        # Other spools may write between this one's appends, so its values are in several extents,
        # which are unbroken stretches of the file.
        self._starts = [0]
        """The index of each extent's first value, followed by the total number of values."""
        self._offsets = list[int]()
        """The offset in bytes at which each extent starts in the file."""
        self._end_in_file: int | None = None
        """The offset in bytes at which the last extent ends, or None before the first append."""

    def __len__(self) -> int:
        return self._starts[-1]

    def __reduce__(self) -> Any:
        return _holding, (np.array(self[:]),)

    def append(self, values: HostArray) -> None:
        """Write an array's values at the end, flattened and converted to the spool's type."""
        if not values.size:
            return
        if self._end_in_file != self._file.size:
            self._offsets.append(self._file.size)
            self._starts.append(len(self))
        self._file.append(np.ascontiguousarray(values, self.dtype).reshape(-1).view(np.uint8))
        self._starts[-1] += values.size
        self._end_in_file = self._file.size

    def __getitem__(self, part: slice) -> HostArray:
        start, stop, _ = part.indices(len(self))
        pieces = list[HostArray]()
        while start < stop:
            extent = bisect_right(self._starts, start) - 1
            count = min(stop, self._starts[extent + 1]) - start
            offset = self._offsets[extent] + (start - self._starts[extent]) * self.dtype.itemsize
            pieces.append(self._file.read(offset, count * self.dtype.itemsize).view(self.dtype))
            start += count
        return pieces[0] if len(pieces) == 1 else np.concatenate([np.empty(0, self.dtype), *pieces])

    def rows(self, width: int, start: int, stop: int) -> tuple[int, HostArray]:
        """Return `start`, and the rows from `start` up to `stop` of the matrix in the spool.

        The values are taken as rows of `width` columns, one row after another. With `width` bound,
        this method is a `Fetch`.
        """
        return start, self[start * width : stop * width].reshape(-1, width)


class ColumnSpool:
    """An Arrow column on disk. Pieces of one type are appended, and then read back in turn."""

    def __init__(self) -> None:
        self._bytes = Spool(np.uint8)
        self._ends = [0]
        """The offset at which each piece starts in `_bytes`, and then the end of the last."""
        self._schema: Any = None

    def append(self, piece: Any) -> None:
        """Write the Arrow array `piece` at the end. It must have the type of the earlier pieces."""
        batch = extra("pyarrow", "tables", "Reading text").record_batch([piece], ["column"])
        self._schema = batch.schema
        self._bytes.append(np.frombuffer(batch.serialize(), np.uint8))
        self._ends.append(len(self._bytes))

    def __iter__(self) -> Iterator[Any]:
        """Yield the Arrow arrays that were appended, in their order."""
        pyarrow = extra("pyarrow", "tables", "Reading text")
        for start, stop in pairwise(self._ends):
            stored = pyarrow.py_buffer(self._bytes[start:stop].copy())
            yield pyarrow.ipc.read_record_batch(stored, self._schema)[0]


def _holding(values: HostArray) -> Spool:
    """Make a new spool that holds these values, in their type. Unpickling a spool calls this."""
    spool = Spool(values.dtype)
    spool.append(values)
    return spool
