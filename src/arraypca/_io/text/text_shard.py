"""The base class of tables in text. Their numbers go to a spool, so that they are parsed once."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from copy import copy
from functools import partial
from typing import Any

from ..._backend.cpu import blas
from ..._backend.space import HostArray
from ..arrow import arrow_columns
from ..readings import Choice, Key
from ..shard import Fetch, Shard
from ..side_columns import PLAIN_INTEGER
from ..spool import ColumnSpool, Spool
from .lines import expecting_utf_8

Piece = tuple[HostArray, dict[str, Any]]
"""Some parsed rows, and by name an Arrow array of their cells in each column that is set aside."""


class Text(Shard):
    """A table that is parsed once. A format implements `_parse`, which ends by calling `_keep`."""

    choice: Choice
    has_holes = True

    def _read_header(self, key: Key, precedent: Choice | None) -> None:
        self._library("pyarrow", "tables")
        with expecting_utf_8():
            self._parse(key, precedent)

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
        pieces = [ids for shard in filled for ids in shard._typed_ids()]
        row_names = filled[0]._library("pyarrow", "tables").chunked_array(pieces)
        are_distinct = len(row_names.unique()) == len(row_names)
        for shard in filled:
            if row_names.null_count:
                shard.own_ids = None
            elif are_distinct:
                shard.id_column = shard.own_ids

    def _keep(self, pieces: Iterable[Piece], ids_are_text: bool) -> None:
        """Write the parsed rows and their side columns to spools, and set the number of rows.

        `ids_are_text` keeps the ids as text, even if they all look like integers.
        """
        self._values = Spool(self.dtype)
        self._ids = ColumnSpool()
        self._side_spools = {name: ColumnSpool() for name in self.beside}
        self._ids_are_integers = not ids_are_text
        id_column = self.id_column or self.own_ids
        count = 0
        for rows, columns in pieces:
            self._values.append(rows)
            if id_column in columns:
                self._keep_ids(columns[id_column].cast("string"))
            for name, spool in self._side_spools.items():
                spool.append(columns[name])
            count += len(rows)
        self.shape = count, self.shape[1]
        self._spooled = self.choice.chosen

    def _keep_ids(self, ids: Any) -> None:
        """Spool an Arrow array of ids as text, and note whether all so far look like integers."""
        compute = self._library("pyarrow.compute", "tables")
        self._ids_are_integers &= (
            compute.all(compute.match_substring_regex(ids, PLAIN_INTEGER)).as_py() is not False
        )
        self._ids.append(ids)

    def _column_pieces(self, name: str) -> Iterator[HostArray]:
        return map(arrow_columns.cells, self._side_spools[name])

    def _id_pieces(self) -> Iterator[HostArray]:
        return map(arrow_columns.cells, self._typed_ids())

    def _typed_ids(self) -> Iterator[Any]:
        """Read the ids back, as an Arrow array of integers or of text for each batch."""
        for ids in self._ids:
            yield ids.cast("int64") if self._ids_are_integers else ids

    def _opened(self) -> AbstractContextManager[Fetch]:
        fetch = partial(self._values.rows, len(self._values) // max(self.shape[0], 1))
        if self.choice.chosen == self._spooled:
            return nullcontext(fetch)
        places = {name: place for place, name in enumerate(self._spooled)}
        columns = [places[name] for name in self.choice.chosen]
        return nullcontext(lambda start, stop: (start, fetch(start, stop)[1][:, columns]))

    def with_columns(self, names: list[str]) -> "Shard":
        """Give a shard of the columns `names`. Text is parsed again only if one is not spooled."""
        if not set(names) <= set(self._spooled):
            return super().with_columns(names)
        other = copy(self)
        other.choice, other.shape = self.choice._replace(key=names), (self.shape[0], len(names))
        return other


def one_ahead(items: Iterator[Any]) -> Iterator[Any]:
    """Yield the items, while another thread makes the next one if the thread limit allows that."""
    if blas.thread_limit() == 1:
        yield from items
        return
    with ThreadPoolExecutor(1, "arraypca") as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item
