"""The base class of tables in text. Their numbers go to a spool, so that they are parsed once.

These readers use the following attributes of `Shard`:

- `choice` names the columns that make the matrix.
- `id_column` is the name of the column that has the rows' ids, if there is one. The user names it,
  unless the table will be transposed. Otherwise a column that is merely called "id" is only left
  out of the matrix.
- `own_id_column` is the name of a first column of row names, as R and pandas write it. It is never
  in the matrix unless it is asked for, and `agree_on_ids` may make it the `id_column`.
- `beside` names the side columns, such as tags, which are read as well as the matrix.
- `set_aside` is those and `id_column` together.
- `exclude` is what the user asked to leave out, with any ranges, and `exclude_if_present` has more
  names that the file need not have. `excluded` is the columns that the two matched.
- `header` is the user's option for the row of names. It applies if the format `takes_header`.
- `other_parts` lists the skipped lines and sheets, which `FileMatrix.left_out` shows to the user.
- `_to_transpose` says that the table will be transposed, and so held in memory.
- `has_typed_cells` is false if the format cannot tell the number 7 from the text "7".
"""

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

ParsedBatch = tuple[HostArray, dict[str, Any]]
"""Some parsed rows, and a dict from the name of each id or side column to its Arrow array."""


class Text(Shard):
    """One file's table in text, which is parsed whole into temporary files when it is opened.

    A format implements `_parse`.
    """

    choice: Choice
    has_holes = True

    def _read_header(self, key: Key, precedent: Choice | None) -> None:
        """Parse the whole file, since only that gives its number of rows. It must be UTF-8.

        `key` is the user's choice of columns, or None to find them. `precedent` is the choice that
        was made for another file of the same matrix, or None. Afterwards `shape`, `dtype` and
        `choice` are set, and the rows are in a temporary file.
        """
        self._library("pyarrow", "tables")
        with expecting_utf_8():
            self._parse(key, precedent)

    @abstractmethod
    def _parse(self, key: Key, precedent: Choice | None) -> None:
        """Choose the matrix's columns, and parse the whole file.

        An implementation sets `choice`, `dtype` and the width in `shape`, and then hands its rows
        to `_spool_rows`.
        """

    @staticmethod
    def agree_on_ids(shards: Sequence[Shard]) -> None:
        """Make the text files among the `shards` of one matrix agree on their ids, in place.

        Ids are integers only if those of every file look like integers. If the user chose no
        `id_column`, and every file is text with the same column of row names (`own_id_column`),
        that column becomes the `id_column`, provided that no name is blank or repeated. After a
        blank, `own_id_column` is cleared. Files with no rows need not have that column.
        """
        texts = [shard for shard in shards if isinstance(shard, Text)]
        are_integers = all(shard._ids_are_integers for shard in texts)
        for shard in texts:
            shard._ids_are_integers = are_integers
        filled = [shard for shard in texts if shard.shape[0]]
        own = {shard.own_id_column for shard in filled}
        if len(texts) < len(shards) or len(own) != 1 or None in own or filled[0].id_column:
            return
        pieces = [ids for shard in filled for ids in shard._typed_ids()]
        row_names = filled[0]._library("pyarrow", "tables").chunked_array(pieces)
        are_distinct = len(row_names.unique()) == len(row_names)
        for shard in filled:
            if row_names.null_count:
                shard.own_id_column = None
            elif are_distinct:
                shard.id_column = shard.own_id_column

    def _spool_rows(self, pieces: Iterable[ParsedBatch], ids_are_text: bool) -> None:
        """Write the parsed rows, their ids and their side columns to temporary files.

        Each piece is an array of rows, and a dict of Arrow arrays for the other columns by name.
        `choice`, `dtype` and `shape[1]` must be set already, and this sets `shape[0]`.
        `ids_are_text` keeps the ids as text, even if they all look like integers.
        """
        self._values = Spool(self.dtype)
        self._ids = ColumnSpool()
        self._side_spools = {name: ColumnSpool() for name in self.beside}
        self._ids_are_integers = not ids_are_text
        id_column = self.id_column or self.own_id_column
        count = 0
        for rows, columns in pieces:
            self._values.append(rows)
            if id_column in columns:
                self._spool_ids(columns[id_column].cast("string"))
            for name, spool in self._side_spools.items():
                spool.append(columns[name])
            count += len(rows)
        self.shape = count, self.shape[1]
        self._spooled_names = self.choice.chosen

    def _spool_ids(self, ids: Any) -> None:
        """Append an Arrow array of ids, as text, to their temporary file.

        `_ids_are_integers` stays true only while every id looks like an integer.
        """
        compute = self._library("pyarrow.compute", "tables")
        self._ids_are_integers &= (
            compute.all(compute.match_substring_regex(ids, PLAIN_INTEGER)).as_py() is not False
        )
        self._ids.append(ids)

    def _column_pieces(self, name: str) -> Iterator[HostArray]:
        """Read the side column `name` back from its spool, as a NumPy array for each batch."""
        return map(arrow_columns.cells, self._side_spools[name])

    def _id_pieces(self) -> Iterator[HostArray]:
        """Read the ids back from their spool, as a NumPy array for each batch."""
        return map(arrow_columns.cells, self._typed_ids())

    def _typed_ids(self) -> Iterator[Any]:
        """Read the ids back, as an Arrow array of integers or of text for each batch."""
        for ids in self._ids:
            yield ids.cast("int64") if self._ids_are_integers else ids

    def _opened(self) -> AbstractContextManager[Fetch]:
        """Give a context manager for the function `fetch(start, stop)`, which reads parsed rows.

        That function returns `start` and those rows, with only the chosen columns. It reads the
        temporary file of parsed numbers, so the text is not opened again.
        """
        # After `with_columns`, the spool's rows may be wider than `shape[1]`.
        spooled_width = len(self._values) // max(self.shape[0], 1)
        fetch = partial(self._values.rows, spooled_width)
        if self.choice.chosen == self._spooled_names:
            return nullcontext(fetch)
        positions = {name: position for position, name in enumerate(self._spooled_names)}
        columns = [positions[name] for name in self.choice.chosen]
        return nullcontext(lambda start, stop: (start, fetch(start, stop)[1][:, columns]))

    def with_columns(self, names: list[str]) -> "Shard":
        """Give a new shard of the same file, whose matrix is the columns `names` in that order.

        It shares this shard's parsed numbers. The text is parsed again only if they lack a column.
        """
        if not set(names) <= set(self._spooled_names):
            return super().with_columns(names)
        other = copy(self)
        other.choice, other.shape = self.choice._replace(key=names), (self.shape[0], len(names))
        return other


def one_ahead(items: Iterator[Any]) -> Iterator[Any]:
    """Yield the items, while another thread makes the next one. No item may be None.

    If the process is limited to one thread, each item is made in this thread when it is needed.
    """
    if blas.thread_limit() == 1:
        yield from items
        return
    with ThreadPoolExecutor(1, "arraypca") as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item
