"""Open one or more files as one matrix of all their rows. This module has `open_matrix`."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from copy import copy
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import vstack

from .._backend.integers import common_type
from .._backend.space import HostArray, Memo, Space
from .._backend.sparse import as_dense
from .._cached import cached_property
from . import listing, side_columns
from .arrow.columnar import Columnar
from .formats import reader_of
from .ranges import Columns
from .readings import Choice, Key, expanded, first_repeat, listed, parts_of
from .shard import Cursor, Header, Shard
from .side_columns import SideColumn
from .spool import sharing_files
from .text.text_shard import Text
from .transposed import Transposed, transposed

PathLike = str | os.PathLike[str]

ShardOpener = Callable[[Path, Choice | None], Shard]
"""A function that opens a file as a shard, given the choice for another file, or None."""

# A file that is given a precedent need not have each excluded name. This one settles nothing else.
_EXCLUDED_MAY_BE_ABSENT = Choice([], [])


def open_matrix(
    paths_or_glob: PathLike | Iterable[PathLike],
    *,
    key: Key = None,
    id_column: str | None = None,
    exclude: Key = None,
    header: Header = "auto",
    transpose: bool = False,
) -> "FileMatrix":
    """Rows on disk, to pass wherever X is taken. They are read in blocks, in each pass.

    Text is parsed now, into a temporary file. Of most other formats, this reads only the headers.

    Parameters
    ----------
    paths_or_glob : path, or list of paths
        Files, folders or globs, of .npy, .npz, .safetensors, Parquet, Arrow, HDF5, .h5ad, zarr,
        .fvecs, .bvecs, .fbin, CSV, JSONL or .xlsx. A list keeps its order. A folder or a glob is
        read in natural order: part-9 comes before part-10.
    key : str, list of str or None, default=None
        The tensor, dataset, sheet or column of vectors, or a list of a table's plain columns, in
        which "first..last" stands for adjacent ones. None takes the matrix if the file has only one
        reasonable reading. Otherwise the error gives the key of each.
    id_column : str, optional
        The column, dataset or tensor that holds an id for each row. It is never part of the matrix.
        By default, the ids of a table in text are the row names that R or pandas wrote, if any.
    exclude : str or list of str, optional
        Columns, tensors or datasets to leave out, written as in `key`.
    header : "auto", int or None, default="auto"
        For text and Excel, the number of the row that has the columns' names, counted from 0 with
        the empty rows. None says that there is no such row.
    transpose : bool, default=False
        Whether the samples are the stored columns, as in a table of genes by samples. The other
        options describe the file as it is stored. Its columns' names become the `ids`, and its
        rows' ids become the `names`. The table is held in memory, and may have 2 billion cells.

    Returns
    -------
    FileMatrix
        With `shape`, `dtype`, `paths`, `key`, `names`, `left_out` and `ids`. A slice of its rows
        is a NumPy array.

    Examples
    --------
    >>> import numpy as np
    >>> from arraypca import PCA, open_matrix
    >>> for part in range(3):
    ...     np.save(f"part-{part}.npy", np.random.default_rng(part).random((100, 8)))
    >>> PCA(2).fit(open_matrix("part-*.npy")).n_samples_
    300
    """
    return open_with_side_columns(
        paths_or_glob,
        {},
        key=key,
        id_column=id_column,
        exclude=exclude,
        header=header,
        transpose=transpose,
    )


def open_with_side_columns(
    paths_or_glob: PathLike | Iterable[PathLike],
    beside: Mapping[str, str],
    *,
    key: Key = None,
    id_column: str | None = None,
    exclude: Key = None,
    header: Header = "auto",
    transpose: bool = False,
    exclude_if_present: Sequence[str] = (),
) -> "FileMatrix":
    """Open files as one `FileMatrix`, and set some columns aside for `FileMatrix.side_column`.

    `beside` maps the name of each such column to its use, such as "tags", which errors quote. The
    columns are named now so that text is parsed only once. A side column is not part of the matrix,
    unless `key` has it too and its use is not "tags". `exclude_if_present` has exact names, which
    are left out of the files that have them.

    The other arguments are those of `open_matrix`: the files, folders or globs, the name of the
    matrix in them, that of the ids, what to leave out, the number of the row of names, and whether
    the samples are the stored columns.
    """
    if header not in ("auto", None) and not (type(header) is int and header >= 0):
        raise ValueError(f"header={header!r} is not valid. Use 'auto', None, or a row from 0.")
    if not isinstance(transpose, bool | np.bool_):
        raise ValueError(f"transpose={transpose!r} is not valid. Use True or False.")
    if transpose and beside:
        raise ValueError(
            f"A transposed table has no column {next(iter(beside))!r} for its samples."
        )
    is_one_path = isinstance(paths_or_glob, str | os.PathLike)
    patterns: Any = [paths_or_glob] if is_one_path else paths_or_glob
    listings = [listing.expand(Path(pattern).expanduser()) for pattern in patterns]
    if not listings:
        raise ValueError("open_matrix was given no paths. Pass at least one file.")
    paths = [path.absolute() for part in listings for path in part.files]

    def open_shard(path: Path, precedent: Choice | None) -> Shard:
        return reader_of(path)(
            path,
            key,
            precedent,
            id_column,
            parts_of(exclude),
            header,
            beside,
            exclude_if_present,
            to_transpose=transpose,
        )

    with sharing_files():
        if transpose:
            shards = _transposed_shards(paths, open_shard, parts_of(exclude))
        else:
            shards = _shards(paths, open_shard)
    return FileMatrix(shards, [name for part in listings for name in part.left_out])


class FileMatrix:
    """The rows of some files, one after another. See `open_matrix`."""

    def __init__(self, shards: Sequence[Shard], other_files: Sequence[str] = ()) -> None:
        """Stack shards that have the same columns, and refuse any that has others.

        `other_files` names what was found with them in their folder and is not read.
        """
        self.paths = [shard.path for shard in shards]
        """The path of every file in order, even of one that has no rows."""
        self._other_files = other_files
        self.shards = [shard for shard in shards if shard.shape[0]] or [shards[0]]
        """The shards that have rows, or the first shard alone if none has."""
        self._empty = [shard for shard in shards if not shard.shape[0]]
        for shard in self.shards[1:]:
            _align_columns(shard, self.shards[0])
        if self.names is None:  # the files that do name their columns must still agree
            named = [shard for shard in self.shards if shard.names is not None]
            for shard in named[1:]:
                _align_columns(shard, named[0])
        self.starts = np.cumsum([0, *(shard.shape[0] for shard in self.shards)])
        """The index of each shard's first row, followed by the number of rows."""
        self.shape = int(self.starts[-1]), self.shards[0].shape[1]
        # The first rows are read only if 64-bit integers meet floats, which might round them.
        self.dtype = common_type(
            {shard.dtype for shard in self.shards}, map(_first_row, self.shards)
        )
        stored = [shard.n_stored for shard in self.shards]
        self.n_stored = None if None in stored else sum(filter(None, stored))
        """The number of stored cells if every shard is sparse, and `read` then gives CSR."""
        # The cursor of the last slice stays open here, if its format is slow to seek.
        self._paused = list[Cursor]()
        self.id_column = self.shards[0].id_column
        self.memo = Memo[Any, Any]()
        """A cache for what other modules work out from the ids."""

    @cached_property
    def ids(self) -> HostArray | None:
        """Each row's id from `id_column`, as integers or Python's strings. None without ids."""
        return None if self.id_column is None else np.concatenate(list(self.id_pieces()))

    def id_pieces(self) -> Iterator[HostArray]:
        """Yield the ids of all the rows in order, in arrays of integers or of Python strings.

        Nothing is yielded if there is no `id_column`. Files whose ids differ in type are refused.
        """
        first = None  # the type of the first ids, and the path of their file
        for shard in self.shards if self.id_column is not None else ():
            for piece in shard.id_pieces():
                first = first or (piece.dtype, shard.path)
                if piece.dtype != first[0]:
                    kinds = (
                        "text" if kind.kind == "O" else kind for kind in (piece.dtype, first[0])
                    )
                    raise ValueError(
                        f"The ids of {str(shard.path)!r} are {next(kinds)}, but those of "
                        f"{str(first[1])!r} are {next(kinds)}. Save them as one type."
                    )
                yield piece
        if first is None and self.id_column is not None:
            yield np.empty(0, np.int64)

    def side_column(self, name: str, *, reads_decimals: bool = True) -> SideColumn:
        """Read the side column `name` from all the files, with a value of one type for each row.

        The column must have been set aside by `open_with_side_columns`. In CSV or Excel, a column
        of cells such as 1.10 becomes floats if `reads_decimals`, and otherwise stays text.
        """
        stored = [shard.cells_of(name) for shard in self.shards]
        untyped = [index for index, shard in enumerate(self.shards) if not shard.has_typed_cells]
        texts = {text for index in untyped for text in stored[index] if text is not None}
        value_of = side_columns.parsed_values(texts, reads_decimals)
        for index in untyped:
            stored[index] = np.fromiter(map(value_of.get, stored[index]), object)

        def name_row(start: int, row: int) -> str:
            return self.place(start + row)

        parts = [
            side_columns.typed(name, cells, partial(name_row, start))
            for cells, start in zip(stored, self.starts[:-1], strict=True)
        ]
        return side_columns.joined(parts, self.place)

    def refuse_packed_codes(self) -> None:
        """Raise a ValueError if any file holds the compressed rows that `compress` writes."""
        for shard in self.shards:
            if shard.holds_packed_codes:
                raise ValueError(
                    f"{str(shard.path)!r} holds packed codes, which are not vectors. Pass the rows "
                    "that were compressed, or decode the codes with their model first."
                )

    @property
    def key(self) -> str | list[str] | None:
        """The name of the array or column of vectors that is read, or a list of plain columns.

        It is None for a format that holds only one matrix, such as .npy.
        """
        choice = self.shards[0].choice
        return choice and choice.key

    @property
    def names(self) -> list[str] | None:
        """The names of a table's plain columns or of an AnnData's genes. Otherwise None."""
        return self.shards[0].names

    @property
    def is_transposed(self) -> bool:
        """Whether the matrix's rows are the columns that the files store."""
        return isinstance(self.shards[0], Transposed)

    @property
    def stored_id_column(self) -> str | None:
        """The `id_column` to pass to `open_matrix` to open the files in the same way again.

        For a transposed table, this is the stored column that gave the `names`.
        """
        first = self.shards[0]
        return first.gene_column if isinstance(first, Transposed) else self.id_column

    @property
    def unfitted_side_columns(self) -> list[str]:
        """The names of the side columns that are neither in the matrix nor its ids."""
        in_use = {self.id_column, *(self.names or ())}
        return [name for name in self.shards[0].beside if name not in in_use]

    @property
    def excluded(self) -> list[str]:
        """The names of the entries that the caller excluded, with each range spelt out."""
        return list(dict.fromkeys(name for shard in self.shards for name in shard.excluded))

    @property
    def left_out(self) -> list[str]:
        """The names of all that is not read: entries, skipped lines, worksheets and other files.

        The column of a partition, such as "day" for a folder `day=1`, is among them. The side
        columns are read, and so are not.
        """
        choices = [shard.choice for shard in self.shards if shard.choice]
        set_aside = self.shards[0].set_aside
        entries = [name for choice in choices for name in choice.left_out if name not in set_aside]
        entries += [name for shard in self.shards for name in shard.other_parts]
        read = {*set_aside, *(name for choice in choices for name in choice.chosen)}
        return list(
            dict.fromkeys([*entries, *(name for name in self._other_files if name not in read)])
        )

    @property
    def origin(self) -> str:
        """A phrase that says what is read and what is left out, for the `repr` and the commands.

        An example is "'emb' in 2 file(s), with ids in 'id', leaving out 'text'".
        """
        chosen = [name for shard in self.shards if shard.choice for name in shard.choice.chosen]
        keys = f"{listed(list(dict.fromkeys(chosen)))} " if chosen else ""
        left_out = f", leaving out {listed(self.left_out, 8)}" if self.left_out else ""
        return f"{keys}in {len(self.paths):,} file(s){self.shards[0].repr_phrase}{left_out}"

    def with_columns(self, names: Sequence[str]) -> "FileMatrix":
        """Give a matrix of the same files that reads the plain columns `names`, in that order.

        A matrix whose columns have no names, or exactly these, is returned as it is. It is an error
        if a name is missing or repeated, or if a file's columns cannot be picked by name. The files
        may be opened anew, which undoes `with_holes`, so call that afterwards.
        """
        if self.names is None or self.names == list(names):
            return self
        if (repeated := first_repeat(names)) is not None:
            raise ValueError(
                f"Several of the columns that are needed are named {repeated!r}, so they cannot be "
                f"found by name in {str(self.paths[0])!r}. Pass a table that has exactly those of "
                "the fit in their order, or give each a name of its own and fit again."
            )
        for shard in self.shards + self._empty:
            shard.check_unchanged()
        with sharing_files():
            shards = [shard.with_columns(list(names)) for shard in self.shards]
        return self._with_shards(shards)

    def with_own_ids(self) -> "FileMatrix":
        """Give a matrix of the same files whose ids are the row names that the files have.

        Those are such as pandas's index or an AnnData's `obs_names`. This matrix is returned as it
        is if it has ids already, or if its files do not all have row names in the same column.
        """
        own = {shard.own_id_column for shard in self.shards}
        if self.id_column is not None or len(own) > 1 or None in own:
            return self
        return self._with_shards_changed((Shard,), id_column=own.pop())

    def with_holes(self) -> "FileMatrix":
        """Give a matrix of the same files that reads a table as floats, with NaN for empty cells.

        Otherwise an empty cell in Parquet or Feather is an error when it is read. An array, such as
        a .npy file, has no empty cells, and keeps its type.
        """
        floats = Space.of(np.empty(0, self.dtype)).host_dtype
        return self._with_shards_changed((Columnar, Text), has_holes=True, dtype=floats)

    def _with_shards_changed(self, kinds: tuple[type, ...], **changes: Any) -> "FileMatrix":
        """Give a new matrix of copies of the shards, some of which have new attributes.

        Each keyword is set as an attribute on the copies that are instances of any of `kinds`.
        """
        shards = list(map(copy, self.shards))
        for shard in shards:
            if isinstance(shard, kinds):
                vars(shard).update(changes)
        return self._with_shards(shards)

    def _with_shards(self, shards: list[Shard]) -> "FileMatrix":
        """Give a matrix of the same files, in which `shards` take the place of this one's."""
        other = FileMatrix(shards + self._empty, self._other_files)
        other.paths = self.paths  # in which the empty files have their places
        return other

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<{self.shape[0]:,} x {self.shape[1]:,} {self.dtype} {self.origin}>"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_paused": []}

    def __getitem__(self, rows: slice) -> HostArray:
        """Read a slice of the rows, as a dense NumPy array.

        A table is decoded in batches, so a bad cell just outside the slice may also be an error.
        """
        if not isinstance(rows, slice):
            raise TypeError(f"Rows on disk take a slice, such as X[:100], not {rows!r}.")
        wanted = np.arange(*rows.indices(len(self)))
        return self.take(wanted) if (rows.step or 1) > 0 else self.take(wanted[::-1])[::-1]

    def read(self, windows: Iterable[tuple[slice, slice]]) -> Iterator[HostArray]:
        """Yield a block of values for each window, which is a slice of rows and one of columns.

        A slice of rows must have its start and its stop, with at least one row between them, and
        may span several files. Consecutive windows in one file share one opening of it. A block is
        a dense array of the matrix's type, but if every shard is sparse it is CSR and has all the
        columns.
        """
        self._check_the_empty_shards()
        cursor = None
        try:
            for rows, columns in windows:
                parts = list[HostArray]()
                position = rows.start
                while position < rows.stop:
                    index = self._shard_of(position)
                    shard = self.shards[index]
                    start = int(self.starts[index])
                    cursor = _cursor_on(cursor, shard)
                    part = cursor.read(position - start, min(rows.stop - start, shard.shape[0]))
                    part = part if self.n_stored is not None else as_dense(part)[:, columns]
                    parts.append(part.astype(self.dtype, copy=False))
                    position += part.shape[0]
                join = np.concatenate if self.n_stored is None else partial(vstack, format="csr")
                yield parts[0] if len(parts) == 1 else join(parts)
        finally:
            if cursor:
                cursor.close()

    def take(self, rows: HostArray) -> HostArray:
        """Read the rows with the ascending indices `rows` into a new dense array.

        A file that is slow to seek, as Parquet is, stays open for the next call, unless the
        matrix's last row was read.
        """
        self._check_the_empty_shards()
        found = np.empty((len(rows), self.shape[1]), self.dtype)
        shard_of_row = np.searchsorted(self.starts, rows, side="right") - 1
        try:
            cursor = self._paused.pop()  # atomically, so that no two threads share one
        except IndexError:
            cursor = None
        try:
            # The rows of one shard are a group, which starts where the shard's index changes.
            group_starts = np.flatnonzero(np.diff(shard_of_row, prepend=-1))
            for first, stop in pairwise([*group_starts, len(rows)]):
                cursor = _cursor_on(cursor, self.shards[shard_of_row[first]])
                cursor.take(rows[first:stop] - self.starts[shard_of_row[first]], found[first:stop])
            if cursor and cursor.shard.slow_to_seek:
                reached_the_end = len(rows) > 0 and rows[-1] == len(self) - 1
                if not reached_the_end:  # the next slice may well go on from here
                    # One that another thread has paused meanwhile is closed when it is collected.
                    self._paused[:] = [cursor]
                    cursor = None
        finally:
            if cursor:
                cursor.close()
        return found

    def locate(self, start: int, stop: int) -> Iterator[tuple[Shard, range]]:
        """Yield each shard that holds some of the matrix's rows from `start` up to `stop`.

        With each comes the range of those rows, counted from the shard's own first row.
        """
        self._check_the_empty_shards()
        for index in range(self._shard_of(start), self._shard_of(stop - 1) + 1):
            shard = self.shards[index]
            top = int(self.starts[index])
            yield shard, range(max(start - top, 0), min(stop - top, shard.shape[0]))

    def place(self, row: int) -> str:
        """Name the matrix's row with this index for an error message, as "row 3 of 'b.npy'".

        The number in the phrase counts from the start of that file.
        """
        index = self._shard_of(row)
        return self.shards[index].place(int(row - self.starts[index]))

    def _shard_of(self, row: int) -> int:
        """Find the index in `shards` of the shard that holds a row."""
        return int(self.starts.searchsorted(row, side="right")) - 1

    def _check_the_empty_shards(self) -> None:
        """Refuse an empty file that has changed, since no read would reach it and notice."""
        for shard in self._empty:
            shard.check_unchanged()


def _cursor_on(cursor: Cursor | None, shard: Shard) -> Cursor:
    """Give an open cursor on `shard`: `cursor` if it is on that shard, or else a new one.

    A `cursor` on another shard is closed.
    """
    if cursor and cursor.shard is shard:
        return cursor
    if cursor:
        cursor.close()
    return Cursor(shard)


def _first_row(shard: Shard) -> HostArray:
    """Read a shard's first row, as a dense matrix of one row."""
    with closing(Cursor(shard)) as cursor:
        return as_dense(cursor.read(0, 1))


def _shards(paths: list[Path], open_shard: ShardOpener) -> list[Shard]:
    """Open a shard for each file with `open_shard`, and return them in the order of `paths`.

    The leader, the first file that is at least half the size of the largest, is opened first. Its
    choice is the precedent for the others, so that no file of a few rows decides what is read.
    Files of text are then made to agree on the column and the type of their ids.
    """
    for path in paths:
        reader_of(path)  # this refuses an unknown format before any file is parsed
    sizes = np.array([path.stat().st_size for path in paths])
    leader = int(np.flatnonzero(2 * sizes >= sizes.max())[0])
    leading = open_shard(paths[leader], None)
    shards = [
        leading if index == leader else open_shard(path, leading.choice)
        for index, path in enumerate(paths)
    ]
    Text.agree_on_ids(shards)
    return shards


def _transposed_shards(
    paths: list[Path], open_shard: ShardOpener, exclude: list[str]
) -> Sequence[Shard]:
    """Open each file with `open_shard`, and return a shard in memory of each one's transpose.

    Each file chooses its columns on its own, as they are samples that no other file has. `exclude`
    has the names and ranges that `open_shard` leaves out, each of which must be in some file. The
    files' row names become the columns' names, and an empty cell becomes NaN. A file of compressed
    rows is refused.
    """
    some_may_lack_names = bool(exclude) and len(paths) > 1
    precedent = _EXCLUDED_MAY_BE_ABSENT if some_may_lack_names else None
    tables = [FileMatrix([open_shard(path, precedent)]) for path in paths]
    columns = [
        Columns(table.shards[0].choice.entry_names) for table in tables if table.shards[0].choice
    ]
    for part in exclude if some_may_lack_names else ():
        if not any(expanded([part], own, must_exist=False) for own in columns):
            raise ValueError(f"None of the files has {part!r} to exclude. Check its spelling.")
    for table in tables:
        table.refuse_packed_codes()
    return transposed([table.with_own_ids().with_holes().shards[0] for table in tables])


def _align_columns(shard: Shard, first: Shard) -> None:
    """Make `shard` read its columns in the order of the earlier shard `first`, or refuse it.

    Two tables of plain columns must have the same names, and `shard.choice` is changed to the order
    of `first`. Other files must be equally wide, and an AnnData's genes must be in the same order.
    In files of one format, the chosen entries' names may differ only in their digits, as batch_0
    and batch_1 do. Any other difference is a ValueError. A transposed shard is left alone.
    """
    if isinstance(shard, Transposed):  # its genes were matched as it was transposed
        return
    choice, first_choice = shard.choice, first.choice
    if choice and first_choice:
        if isinstance(choice.key, list) and isinstance(first_choice.key, list):
            _refuse_missing_column(shard.path, choice.key, first.path, first_choice.key)
            _refuse_missing_column(first.path, first_choice.key, shard.path, choice.key)
            shard.choice = choice._replace(key=first_choice.key)
        elif type(shard) is type(first) and _key_stem(choice) != _key_stem(first_choice):
            raise ValueError(
                f"{str(shard.path)!r} has its rows in {listed(choice.chosen)}, but "
                f"{str(first.path)!r} in {listed(first_choice.chosen)}. Pass only the shards of "
                "one matrix."
            )
    if shard.names is not None and first.names is not None:
        shard.refuse_other_names(first.names)
        first.refuse_other_names(shard.names)
    if shard.shape[1] != first.shape[1]:
        raise ValueError(
            f"{str(shard.path)!r} has {shard.shape[1]} columns, but {str(first.path)!r} has "
            f"{first.shape[1]}. Pass only the shards of one matrix."
        )


def _refuse_missing_column(
    path: Path, names: list[str], other_path: Path, other_names: list[str]
) -> None:
    """Raise a ValueError if the columns `names` of one file lack any that another file has."""
    if missing := sorted(set(other_names) - set(names)):
        raise ValueError(
            f"{str(path)!r} lacks the column {missing[0]!r}, which {str(other_path)!r} has."
        )


def _key_stem(choice: Choice) -> str:
    """Give a choice's key as text without its digits, so that batch_0 and batch_1 are equal."""
    return re.sub(r"\d", "", str(choice.key))
