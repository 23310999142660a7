"""Read Arrow's own formats: Feather files, and the streams that Hugging Face's `datasets` saves."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..._backend.space import HostArray
from ..readings import Choice, Key
from ..shard import Fetch
from . import arrow_columns
from .columnar import Columnar


class Feather(Columnar):
    """A Feather file or an Arrow stream.

    A stored batch of rows is read whole, so whoever wrote the file chose how much memory that
    takes.
    """

    slow_to_seek = True
    _columns: Sequence[str] = ()
    """The names of all the file's columns, in their order."""

    def _read_header(self, key: Key, precedent: Choice | None) -> None:
        """Find where each stored batch starts, choose the matrix, and set its shape and type.

        `key` names the columns to read, or is None to take the only reading. `precedent` is the
        choice for another file of the matrix, or None. A file of Feather's first version is
        refused.
        """
        pyarrow = self._library("pyarrow", name="parquet")
        self._offsets = list[int]()  # the byte at which each batch of a stream starts
        with pyarrow.memory_map(str(self.path)) as file:  # a map counts rows without reading them
            if (magic := file.read_at(min(6, file.size()), 0)).startswith(b"FEA1"):
                raise ValueError("it is of Feather's first version. Save it again")
            self._is_stream = magic != b"ARROW1"
            schema = self._arrow_reader(file, None).schema  # None needs no `_columns` yet
            heights = list[int]()
            self._columns = schema.names
            file.seek(0)
            reader = self._arrow_reader(file, schema.names[:1])
            # A stream does not record its number of batches, so it is read until it ends.
            while self._is_stream or len(heights) < reader.num_record_batches:
                self._offsets.append(file.tell())
                batch = next(reader, None) if self._is_stream else reader.get_batch(len(heights))
                if batch is None:
                    break
                heights.append(len(batch))
        self._starts = np.cumsum([0, *heights])  # each batch's first row, and then the total
        self._settle(schema, sum(heights), self._batches, key, precedent)

    @contextmanager
    def _opened(self) -> Iterator[Fetch]:
        """Open the file for a `with` block, and give its fetch.

        The fetch ignores `stop`. It returns the index of the first row of the stored batch that
        holds row `start`, and all of that batch as a NumPy matrix.
        """
        with self._batch_getter(self.choice.chosen) as get_batch:

            def fetch(start: int, stop: int) -> tuple[int, HostArray]:
                index = int(self._starts.searchsorted(start, side="right")) - 1
                first = int(self._starts[index])
                return first, self._rows(get_batch(index), first)

            yield fetch

    def _column_pieces(self, name: str) -> Iterator[HostArray]:
        """Yield the side column `name` as one NumPy array a stored batch, with None for nulls."""
        for batch in self._batches([name], 0):
            yield arrow_columns.cells(batch[name])

    def _batches(self, names: list[str], height: int) -> Iterator[Any]:
        """Yield the columns `names` of each stored Arrow batch with rows. `height` is unused."""
        with self._batch_getter(names) as get_batch:
            yield from filter(len, map(get_batch, range(len(self._starts) - 1)))

    @contextmanager
    def _batch_getter(self, names: list[str]) -> Iterator[Any]:
        """Open the file for a `with` block, and give a function that reads one stored batch.

        The function takes a batch's index, in any order, and returns an Arrow batch of the columns
        `names`.
        """
        with self._library("pyarrow", name="parquet").OSFile(str(self.path)) as file:
            reader = self._arrow_reader(file, names)
            is_new = True  # whether `reader` has yet to give a batch

            def from_stream(index: int) -> Any:
                nonlocal reader, is_new
                if index == 0 and not is_new:
                    file.seek(0)
                    reader = self._arrow_reader(file, names)
                elif index and is_new:
                    next(reader)  # for the dictionaries, which come before the first batch
                is_new = False
                file.seek(self._offsets[index])
                return next(reader)

            yield from_stream if self._is_stream else reader.get_batch

    def _arrow_reader(self, file: Any, names: list[str] | None) -> Any:
        """Make pyarrow's reader of the batches in the open `file`, for only the columns `names`.

        It reads every column if `names` is None, or names none of them.
        """
        ipc = self._library("pyarrow.ipc", name="parquet")
        wanted = set(names or ())
        fields = [index for index, name in enumerate(self._columns) if name in wanted]
        options = ipc.IpcReadOptions(included_fields=fields or None, use_threads=False)
        return (ipc.open_stream if self._is_stream else ipc.open_file)(file, options=options)
