"""What tables in text share. Their numbers go to a spool, so that they are parsed once."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from copy import copy
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from .._backend import blas
from .._backend.space import HostArray
from . import arrow
from .lines import NOT_UTF_8
from .readings import Choice, Key
from .shard import Fetch, Shard
from .spool import Spool

_PLAIN_INTEGER = r"^(0|-?[1-9][0-9]{0,17})$"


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
                raise ValueError(NOT_UTF_8) from error
            raise

    @abstractmethod
    def _parse(self, key: Key, precedent: Choice | None) -> None:
        """Set `shape`, `dtype` and `choice`, and fill the spools."""

    @staticmethod
    def agree_on_ids(shards: Sequence[Shard]) -> None:
        """Settle the ids of some files: their type, and whether their row names can serve.

        Ids are integers only if those of every file look like it. Row names serve, where no ids
        were asked for, if every row has one of its own.
        """
        texts = [shard for shard in shards if isinstance(shard, Text)]
        are_integers = all(shard._ids_are_integers for shard in texts)
        for shard in texts:
            shard._ids_are_integers = are_integers
        filled = [shard for shard in texts if shard.shape[0]]
        own = {shard.own_ids for shard in filled}
        if len(texts) < len(shards) or len(own) != 1 or None in own or filled[0].id_column:
            return
        pieces = [ids for shard in filled for ids in shard._spooled_ids()]
        row_names = filled[0]._library("pyarrow", "tables").chunked_array(pieces)
        are_distinct = len(row_names.unique()) == len(row_names)
        for shard in filled:
            if row_names.null_count:
                shard.own_ids = None
            elif are_distinct:
                shard.id_column = shard.own_ids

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
        return map(arrow.cells, self._spooled_ids())

    def _spooled_ids(self) -> Iterator[Any]:
        """Read the ids back, as an Arrow array for each batch."""
        pyarrow = self._library("pyarrow", "tables")
        for start, stop in pairwise(self._id_ends):
            stored = pyarrow.py_buffer(self._ids[start:stop].copy())
            ids = pyarrow.ipc.read_record_batch(stored, pyarrow.schema({"id": pyarrow.string()}))[0]
            yield ids.cast("int64") if self._ids_are_integers else ids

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
