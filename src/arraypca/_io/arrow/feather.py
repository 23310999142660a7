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
    """An Arrow file or stream. A batch is read whole, so the writer chose the memory it takes."""

    slow_to_seek = True
    _columns: Sequence[str] = ()

    def _read_header(self, key: Key, precedent: Choice | None) -> None:
        pyarrow = self._library("pyarrow", "parquet")
        self._offsets = list[int]()  # the byte at which each batch of a stream starts
        with pyarrow.memory_map(str(self.path)) as file:  # a map counts rows without reading them
            if (magic := file.read_at(min(6, file.size()), 0)).startswith(b"FEA1"):
                raise ValueError("it is of Feather's first version. Save it again")
            self._is_stream = magic != b"ARROW1"
            schema = self._reader(file, None).schema
            heights = list[int]()
            self._columns = schema.names
            file.seek(0)
            reader = self._reader(file, schema.names[:1])
            while self._is_stream or len(heights) < reader.num_record_batches:
                self._offsets.append(file.tell())
                batch = next(reader, None) if self._is_stream else reader.get_batch(len(heights))
                if batch is None:
                    break
                heights.append(len(batch))
        self._starts = np.cumsum([0, *heights])
        self._settle(schema, sum(heights), self._batches, key, precedent)

    @contextmanager
    def _opened(self) -> Iterator[Fetch]:
        with self._numbered(self.choice.chosen) as numbered:

            def fetch(start: int, stop: int) -> tuple[int, HostArray]:
                index = int(self._starts.searchsorted(start, side="right")) - 1
                first = int(self._starts[index])
                return first, self._rows(numbered(index), first)

            yield fetch

    def _column_pieces(self, name: str) -> Iterator[HostArray]:
        for batch in self._batches([name], 0):
            yield arrow_columns.cells(batch[name])

    def _batches(self, names: list[str], height: int) -> Iterator[Any]:
        """Read the columns `names` in the file's own batches, whatever `height` is asked for."""
        with self._numbered(names) as numbered:
            yield from filter(len, map(numbered, range(len(self._starts) - 1)))

    @contextmanager
    def _numbered(self, names: list[str]) -> Iterator[Any]:
        """Open the file, and give a function from a batch's number to its columns `names`."""
        with self._library("pyarrow", "parquet").OSFile(str(self.path)) as file:
            reader = self._reader(file, names)
            is_new = True

            def from_stream(index: int) -> Any:
                nonlocal reader, is_new
                if index == 0 and not is_new:
                    file.seek(0)
                    reader = self._reader(file, names)
                elif index and is_new:
                    next(reader)  # for the dictionaries, which come before the first batch
                is_new = False
                file.seek(self._offsets[index])
                return next(reader)

            yield from_stream if self._is_stream else reader.get_batch

    def _reader(self, file: Any, names: list[str] | None) -> Any:
        """Make Arrow's reader of the columns `names` of an open file, or of all if that is None."""
        ipc = self._library("pyarrow.ipc", "parquet")
        wanted = set(names or ())
        fields = [index for index, name in enumerate(self._columns) if name in wanted]
        options = ipc.IpcReadOptions(included_fields=fields or None, use_threads=False)
        return (ipc.open_stream if self._is_stream else ipc.open_file)(file, options=options)
