"""What tables in text share. Their numbers go to a spool, so that they are parsed once."""

import codecs
import gzip
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from copy import copy
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from .._backend import blas
from .._backend.space import HostArray
from .._extras import extra
from . import arrow
from .readings import Choice, Key
from .shard import Fetch, Shard
from .spool import Spool

BLOCK_BYTES = 2**20

_ENOUGH = {0: 1000, 2**18: 40, 2**19: 16}  # lines to judge a file by, once they have so much text
_PLAIN_INTEGER = r"^(0|-?[1-9][0-9]{0,17})$"
_NOT_UTF_8 = "its text is not in UTF-8. Save it as that, which Excel calls CSV UTF-8"


class Text(Shard):
    """A format subclasses this with `_parse`, which ends by calling `_keep`."""

    choice: Choice
    has_holes = True

    def _read_header(self, key: Key, precedent: Choice | None) -> None:
        self._library("pyarrow", "tables")
        try:
            self._parse(key, precedent)
        except ValueError as error:
            if isinstance(error, UnicodeError) or "invalid UTF8" in str(error):
                raise ValueError(_NOT_UTF_8) from error
            raise

    @abstractmethod
    def _parse(self, key: Key, precedent: Choice | None) -> None:
        """Set `shape`, `dtype` and `choice`, and fill the spools."""

    @staticmethod
    def agree_on_ids(shards: Sequence[Shard]) -> None:
        """Ids are integers only if those of every file look like it."""
        texts = [shard for shard in shards if isinstance(shard, Text)]
        are_integers = all(shard._ids_are_integers for shard in texts)
        for shard in texts:
            shard._ids_are_integers = are_integers

    def _keep(self, pieces: Iterable[tuple[HostArray, Any]], ids_are_text: bool) -> None:
        """Spool these rows, each piece with an Arrow column of its ids as text, or None."""
        self._values, self._ids = Spool(self.dtype), Spool(np.uint8)
        self._id_ends, self._ids_are_integers, count = [0], not ids_are_text, 0
        for rows, ids in pieces:
            self._values.append(rows)
            if ids is not None and len(ids):
                self._keep_ids(ids)
            count += len(rows)
        self.shape = count, self.shape[1]
        self._spooled = self.choice.chosen

    def _keep_ids(self, ids: Any) -> None:
        compute, pyarrow = (
            self._library(name, "tables") for name in ("pyarrow.compute", "pyarrow")
        )
        self._ids_are_integers &= (
            compute.all(compute.match_substring_regex(ids, _PLAIN_INTEGER)).as_py() is not False
        )
        batch = pyarrow.record_batch([ids.cast(pyarrow.string())], ["id"])
        self._ids.append(np.frombuffer(batch.serialize(), np.uint8))
        self._id_ends.append(len(self._ids))

    def _id_pieces(self) -> Iterator[HostArray]:
        pyarrow = self._library("pyarrow", "tables")
        for start, stop in pairwise(self._id_ends):
            stored = pyarrow.py_buffer(self._ids[start:stop])
            ids = pyarrow.ipc.read_record_batch(stored, pyarrow.schema({"id": pyarrow.string()}))[0]
            yield arrow.cells(ids.cast("int64") if self._ids_are_integers else ids)

    def _opened(self) -> AbstractContextManager[Fetch]:
        fetch = partial(self._values.rows, len(self._values) // max(self.shape[0], 1))
        if self.choice.chosen == self._spooled:
            return nullcontext(fetch)
        places = {name: place for place, name in enumerate(self._spooled)}
        columns = [places[name] for name in self.choice.chosen]
        return nullcontext(lambda start, stop: (start, fetch(start, stop)[1][:, columns]))

    def with_columns(self, names: list[str]) -> "Shard":
        if not set(names) <= set(self._spooled):
            return super().with_columns(names)
        other = copy(self)
        other.choice, other.shape = self.choice._replace(key=names), (self.shape[0], len(names))
        return other


def first_lines(path: Path) -> tuple[list[str], bool]:
    """With their line ends, and whether they are all that there are."""
    lines, size, opener = list[str](), 0, gzip.open if _is_gzipped(path) else open
    with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
        for line in file:
            if "\0" in line:
                raise ValueError(_NOT_UTF_8)
            lines.append(line)
            size += len(line)
            if any(size > text and len(lines) >= count for text, count in _ENOUGH.items()):
                return lines, False
    return lines, True


@contextmanager
def binary_stream(path: Path, skipped: int = 0) -> Iterator[Any]:
    """Arrow's, from after any byte-order mark and so many more bytes."""
    opened = partial(
        extra("pyarrow", "tables", "Reading text").input_stream,
        str(path),
        "gzip" if _is_gzipped(path) else None,
    )
    with opened() as stream:
        skipped += len(codecs.BOM_UTF8) * (stream.read(3) == codecs.BOM_UTF8)
    with opened() as stream:
        stream.read(skipped)
        yield stream


def one_ahead(items: Iterator[Any]) -> Iterator[Any]:
    """If another thread is allowed, it makes each item while the caller works on the last."""
    if blas.thread_limit() == 1:
        yield from items
        return
    with ThreadPoolExecutor(1, "arraypca") as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item


def _is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"
