"""The base class of the readers. A shard is the matrix in one file.

A shard reads the file's header, and holds no file open: a `Cursor` reads the rows.

No reader keeps a user's file mapped into memory. A map of a file that another program cuts short
would kill the process, where a read merely fails.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from itertools import pairwise, zip_longest
from pathlib import Path
from typing import Any, ClassVar, Literal, TypeAlias

import numpy as np

from .._backend.space import HostArray
from .._backend.sparse import as_dense
from .._extras import extra
from . import column_names, side_columns
from .ranges import Columns
from .readings import Choice, Entry, Key, choose, expanded, listed, parts_of, row_name_column
from .refusal import MissingCell, Option, Refusal, escaped

Fetch: TypeAlias = Callable[[int, int], tuple[int, HostArray]]
"""A function of `start` and `stop` that reads some adjacent rows, among which is row `start`.

It returns the index of the first row that it read, and then the rows as a matrix. A dense shard's
may begin before `start`, and end before or after `stop`, as suits the format's chunks. A sparse
shard's are exactly the rows from `start` to `stop`, as CSR.
"""

Header: TypeAlias = int | Literal["auto"] | None
"""The number of the row that has a table's names, None if it has none, or "auto" to find it."""

# About how many bytes of rows are read at once. A judgement: with far fewer, the cost of each call
# would show, and with far more, each thread would hold much memory and a short slice decode much.
PIECE_BYTES = 2**22
# Up to this many bytes between two wanted rows are read rather than skipped. A judgement, which
# trades a few pages that are read in vain for one more call of the reader.
_CHEAPER_THAN_A_SEEK = 2**15
# A stored chunk is read whole if it is at most this many pieces, or 128 MiB in all.
# A judgement: each cursor holds that much, but a taller chunk is decoded more than once.
_MOST_PIECES_IN_A_CHUNK = 32
# A column that is set aside for one of these uses cannot also be in the matrix.
NEVER_IN_THE_MATRIX = ("ids", "tags")
# The names that SciPy, torch and MATLAB give to the array of a sparse matrix's pointers.
_SPARSE_INDEX = re.compile(r"(.*[/._])?(indptr|c(row|col)_indices|jc)")


class Shard(ABC):
    """The matrix in one file. A format subclasses this with `_read_header` and `_opened`.

    A subclass that is made from other shards has no header to read, and skips `__init__`. It must
    set `path`, `id_column`, `shape`, `dtype` and `_stamp` itself.
    """

    shape: tuple[int, int]
    dtype: np.dtype[Any]
    choice: Choice | None = None
    """The entry or the columns that are read, or None if the format holds only one matrix.

    `FileMatrix` may reorder a table's columns here after the header is read, so `_opened` must
    look at this afresh.
    """
    model_hash: str | None = None
    """The hash of the model that made the file's codes, if the file records one."""
    holds_packed_codes = False
    """Whether each row is the bytes of a code that `compress` wrote, and so is no vector."""
    n_stored: int | None = None
    """The number of stored cells of a sparse matrix, whose rows are canonical CSR. Else None."""
    has_holes = False
    """Whether a cell that a table leaves empty is read as NaN, and not refused."""
    other_parts: Sequence[str] = ()
    """The parts of the file that are left out but are not in `choice`, such as skipped lines."""
    own_id_column: str | None = None
    """The name of the column in which the file names its own rows, as pandas's index does."""
    beside: Mapping[str, str] = {}
    """The name of each side column other than the ids, mapped to its use, such as "tags"."""
    excluded: Sequence[str] = ()
    """The names in the file that the caller excluded, with each range spelt out."""
    _names: list[str] | None = None
    """The names of the matrix's columns where those are not entries, as for an AnnData's genes."""
    slow_to_seek: ClassVar[bool] = False
    """Whether reaching a row means decoding earlier ones, so a cursor is kept between slices."""
    takes_header: ClassVar[bool] = False
    """Whether the format may have a row of names, so that the option `header` applies."""
    has_typed_cells: ClassVar[bool] = True
    """Whether the format tells the number 7 from the text "7"."""

    def __init__(
        self,
        path: Path,
        key: Key,
        precedent: Choice | None = None,
        id_column: str | None = None,
        exclude: Sequence[str] = (),
        header: Header = "auto",
        beside: Mapping[str, str] | None = None,
        exclude_if_present: Sequence[str] = (),
        to_transpose: bool = False,
    ) -> None:
        """Read the file's header, and choose its matrix.

        `key`, `id_column`, `exclude` and `header` are the options of `open_matrix`. `beside` maps
        the name of each other side column to its use. The names in `exclude_if_present` are left
        out too, but need not exist. `precedent` is the choice that was made for another file of the
        same matrix, or None for the file that is opened first. A table that is opened
        `to_transpose` looks for a column that names its rows.
        """
        self.path = path
        self.id_column = id_column
        self.exclude = exclude
        self.exclude_if_present = exclude_if_present
        self._to_transpose = to_transpose
        self.header = header
        self.beside = beside or {}
        self._stamp = self._current_stamp()
        with self.naming_the_file():
            if header != "auto" and not self.takes_header:
                raise Refusal(
                    "its format has no row of names. Leave out ", Option("header", header)
                )
            if not path.is_dir():
                refuse_lfs_pointer(path)
            self._read_header(key, precedent)
            if self.set_aside and self.choice is None:
                name, use = next(iter(self.set_aside.items()))
                raise ValueError(f"it holds only a matrix, and so has no {name!r} for {use}")
            if exclude and self.choice is None:
                raise ValueError(f"it holds only a matrix, and so has no {exclude[0]!r} to exclude")

    @abstractmethod
    def _read_header(self, key: Key, precedent: Choice | None) -> None:
        """Read enough of the file to set `shape`, `dtype` and `choice`.

        `key` is the caller's name for the matrix, or None to find it. `precedent` is the choice for
        another file of the same matrix, or None. A format passes both on to `_choose`.
        """

    @abstractmethod
    def _opened(self) -> AbstractContextManager[Fetch]:
        """Open the file, as a context manager that gives the function which fetches its rows."""

    @property
    def set_aside(self) -> dict[str, str]:
        """The name of every side column, the ids' too, mapped to its use, such as "ids"."""
        ids = {} if self.id_column is None else {self.id_column: "ids"}
        return {**self.beside, **ids}

    def _column_pieces(self, name: str) -> Iterator[HostArray]:
        """Yield the side column `name` as arrays of consecutive cells, with None or NaN for blanks.

        Every format that sets `choice` must implement this method.
        """
        raise NotImplementedError

    def _id_pieces(self) -> Iterator[HostArray]:
        """Yield the cells of `id_column` as they are stored, in arrays of consecutive rows."""
        return self._column_pieces(str(self.id_column))

    def id_pieces(self) -> Iterator[HostArray]:
        """Yield the rows' ids in order, some at a time, as arrays of integers or Python strings.

        The shard must have an `id_column`. A blank id is an error, and so is a column that is not
        as long as the matrix.
        """
        name = str(self.id_column)
        count = 0

        def name_row(row: int) -> str:
            return f"row {count + row}"

        with self.naming_the_file():
            for piece in self._id_pieces():
                yield side_columns.typed(name, piece, name_row).as_labels("id", name_row)
                count += len(piece)
            self._check_length(name, count)

    def cells_of(self, name: str) -> HostArray:
        """Read the side column `name` as an array with one cell for each row, as it is stored.

        A blank is None or NaN. A column that is not as long as the matrix is an error.
        """
        with self.naming_the_file():
            pieces = [np.atleast_1d(piece) for piece in self._column_pieces(name)]
            self._check_length(name, sum(map(len, pieces)))
        return np.concatenate(pieces) if pieces else np.empty(0, object)

    def _check_length(self, name: str, count: int) -> None:
        """Refuse the side column `name` unless its `count` of cells is the number of rows."""
        if count != self.shape[0]:
            raise ValueError(
                f"it has {count:,} {self.set_aside[name]} in {name!r} for {self.shape[0]:,} rows"
            )

    def _choose(
        self,
        names: list[str],
        describe: Callable[[list[str]], list[Entry]],
        key: Key,
        precedent: Choice | None,
    ) -> Choice:
        """Return the `Choice` of the file's entries that are its matrix, and set `excluded`.

        `names` are the names of all the entries, and `describe` gives the `Entry` for each of some
        names. `key` is the caller's name for the matrix, or None to take the only reading.
        `precedent` is the choice for another file of the matrix, or None.

        The id column and what is excluded are never chosen, and another side column only if the key
        includes it. A side column that the file lacks is an error.
        """
        for name, use in self.set_aside.items():
            if name not in names:
                raise ValueError(f"it has no {name!r} for {use}. Its keys are {listed(names)}")
            if name in parts_of(key) and use in NEVER_IN_THE_MATRIX:
                raise ValueError(f"{name!r} cannot be both the {use} and a part of the key")
        others = [name for name in names if name != self.id_column]
        present = [name for name in self.exclude_if_present if name in others]
        exclude = [name for name in (*self.exclude, *present) if name != self.id_column]
        shared = self._side_columns_in(key, others, describe)
        beside = [name for name in self.beside if name not in (self.id_column, *shared)]
        choice = choose(others, describe, key, [*exclude, *beside], precedent)
        self.excluded = list(dict.fromkeys(expanded(exclude, Columns(others), must_exist=False)))
        return choice

    def _side_columns_in(
        self, key: Key, names: list[str], describe: Callable[[list[str]], list[Entry]]
    ) -> list[str]:
        """List the side columns that `key` also puts in the matrix, so that they serve as both.

        They are those that the key names outright, and the plain numeric ones within its ranges.
        Ids and tags are never among them. `names` are the names of the file's entries, and
        `describe` gives the `Entry` for each of some names.
        """
        allowed = [name for name, use in self.beside.items() if use not in NEVER_IN_THE_MATRIX]
        if not allowed:
            return []
        parts = parts_of(key)
        spanned = set(expanded(parts, Columns(names), must_exist=False))
        entries = describe([name for name in allowed if name in spanned])
        return [entry.name for entry in entries if entry.name in parts or entry.role == "column"]

    def _find_ids(
        self, describe: Callable[[list[str]], list[Entry]], own_ids_are_numbers: bool
    ) -> None:
        """Set `id_column` to the column that names the rows of a table that will be transposed.

        It does nothing unless the table will be transposed, its matrix is chosen and it has no
        `id_column` yet. The file's own row names (`own_id_column`) are taken at once, unless
        `own_ids_are_numbers`: whole numbers may only count the rows, so they are then just one
        candidate.

        The other candidates are the text columns that are neither in the matrix nor excluded or, if
        there are none, such numeric columns as may be ids. Annotation from PLINK or featureCounts,
        such as "Chr", is never one. A sole candidate is taken, several are a `Refusal`, and none
        leaves None. `describe` gives the `Entry` for each of some names.
        """
        if not self._to_transpose or self.id_column is not None or self.choice is None:
            return
        if self.own_id_column is not None and not own_ids_are_numbers:
            self.id_column = self.own_id_column
            return
        annotation = column_names.annotation(self.choice.entry_names)
        candidates = [name for name in self.unused_columns if name not in annotation]
        self.id_column = row_name_column(describe(candidates), self.own_id_column)

    @property
    def repr_phrase(self) -> str:
        """The phrase ", with ids in 'name'" for a matrix's `repr`, or "" if there are no ids."""
        return "" if self.id_column is None else f", with ids in {self.id_column!r}"

    def place(self, row: int) -> str:
        """Name the shard's row with this index for an error message, as "row 3 of 'a.npy'"."""
        return f"row {row} of {str(self.path)!r}"

    @property
    def names(self) -> list[str] | None:
        """The names of the matrix's columns, or None if they have no names."""
        return self.choice.key if self.choice and isinstance(self.choice.key, list) else self._names

    @property
    def unused_columns(self) -> list[str]:
        """The names of the file's entries that are not in the matrix, and were not excluded."""
        left_out = self.choice.left_out if self.choice else []
        excluded = set(self.excluded)
        return [name for name in left_out if name not in excluded]

    def with_columns(self, names: list[str]) -> "Shard":
        """Open the file again as a new shard that reads the plain columns `names`, in that order.

        A file whose columns cannot be picked by name, such as AnnData or an array, is refused.
        Attributes that were changed after opening, such as `has_holes`, are not carried over.
        """
        self.refuse_other_names(names)
        if self.names is None or self.choice is None:
            raise ValueError(
                f"The columns of {str(self.path)!r} have no names, so they cannot be picked as "
                "those of the other files are. Save all the files with the columns that are "
                "needed, in their order."
            )
        # Of several files, only the leader had to have all that is excluded.
        entries = Columns(self.choice.entry_names)
        exclude = [part for part in self.exclude if entries.named_by(part)]
        return type(self)(
            self.path,
            names,
            None,
            self.id_column,
            exclude,
            self.header,
            self.beside,
            self.exclude_if_present,
        )

    def refuse_other_names(self, names: list[str]) -> None:
        """Raise a ValueError if this is an AnnData whose genes are not `names`, in that order.

        Its columns cannot be picked or reordered, as a table's can. The genes of a transposed table
        are checked in the same way. Any other file passes.
        """
        if self._names is not None and self._names != names:
            differing = next(a or b for a, b in zip_longest(names, self._names) if a != b)
            raise ValueError(
                f"The columns of {str(self.path)!r} are not those that are needed, in their order: "
                f"they first differ at {differing!r}. Save it with the same ones, as "
                "adata[:, names]."
            )

    def _whole_chunks(self, height: int | None, start: int, stop: int) -> tuple[int, int]:
        """Widen the rows from `start` to `stop` to whole stored chunks of `height` rows.

        Return the new start and stop, of which the stop may be past the last row. Each chunk is
        then decoded only once. If a chunk is over 128 MiB, the rows are widened only to multiples
        of that size. A `height` of None means that the array has no chunks, and changes nothing.
        """
        height = min(height or 1, _MOST_PIECES_IN_A_CHUNK * self.piece_height)
        return start // height * height, -(-stop // height) * height

    @property
    def row_bytes(self) -> int:
        """The size of one dense row in bytes, which is at least 1."""
        return max(self.shape[1] * self.dtype.itemsize, 1)

    @property
    def piece_height(self) -> int:
        """The number of rows that are worth reading at once: about `PIECE_BYTES` of them."""
        return max(PIECE_BYTES // self.row_bytes, 1)

    def check_unchanged(self) -> None:
        """Raise a ValueError if the file's size or time of writing is not what it was at first."""
        if (stamp := self._current_stamp()) != self._stamp:
            old_size, new_size = self._stamp[0], stamp[0]
            if new_size == old_size:
                how = "was rewritten"
            elif new_size > old_size:
                how = "grew"
            else:
                how = "shrank"
            raise ValueError(
                f"{str(self.path)!r} has changed since it was opened: it {how}. Call open_matrix "
                "again once nothing is writing to it."
            ) from None

    @contextmanager
    def naming_the_file(self) -> Iterator[None]:
        """Turn an error in the `with` block into a ValueError that names this file.

        Also refuse the file if it has changed since it was opened. Errors for a missing file, a
        missing library, memory or permission pass through as they are.
        """
        try:
            yield
        except (FileNotFoundError, ImportError, MemoryError, PermissionError):
            raise
        except Refusal as error:
            self.check_unchanged()
            raise Refusal(f"Cannot read {str(self.path)!r}: ", *error.args) from None
        except Exception as error:  # each library has errors of its own, which may quote the file
            self.check_unchanged()
            raise cannot_read(self.path, error) from error
        self.check_unchanged()

    def _current_stamp(self) -> tuple[int, int]:
        """Give the file's present size in bytes and time of writing in nanoseconds.

        A change to the file is noticed by comparing this with what it was at first.
        """
        status = self.path.stat()
        return status.st_size, status.st_mtime_ns

    def _library(self, module: str, name: str) -> Any:
        """Import and return the optional `module`, or raise an error that says to install it.

        `name` is the extra of arraypca that brings the module, such as "parquet".
        """
        return extra(module, name, f"Reading {str(self.path)!r}")


class Cursor:
    """An open shard from which one thread reads rows. It keeps the last piece that it fetched."""

    def __init__(self, shard: Shard) -> None:
        """Open the shard's file, unless it has changed since its header was read."""
        self.shard = shard
        self._stack = ExitStack()
        self._first = 0
        """The index in the shard of the first row of `_piece`, the rows that were fetched last."""
        self._piece = np.empty((0, shard.shape[1]), shard.dtype)
        shard.check_unchanged()
        # If the file changes just as it is opened, this raises, and the collector closes it.
        with shard.naming_the_file():
            self._fetch = self._stack.enter_context(shard._opened())

    def close(self) -> None:
        """Close the shard's file."""
        self._stack.close()

    def read(self, start: int, stop: int) -> HostArray:
        """Return the shard's rows from `start` up to `stop` as a matrix, or only the first few.

        A dense shard gives at least one row, and the caller asks again for the rest. A sparse one
        gives them all, as CSR. Any error names the file.
        """
        with self.shard.naming_the_file():
            return self._read(start, stop)

    def take(self, rows: HostArray, out: HostArray) -> None:
        """Write the shard's rows with the ascending indices `rows` to the dense array `out`.

        `out[i]` becomes row `rows[i]`. Rows that are close together are fetched in one read.
        """
        # The rows are cut into groups at each wide gap, and so that none spans more than a piece.
        gaps = np.diff(rows) > 1 + _CHEAPER_THAN_A_SEEK // self.shard.row_bytes
        breaks = gaps | (np.diff(rows // self.shard.piece_height) > 0)
        with self.shard.naming_the_file():
            for done, end in pairwise([0, *(np.flatnonzero(breaks) + 1).tolist(), len(rows)]):
                # The group's rows[done:end] are still to come. One read may give only some of them.
                while done < end:
                    start = int(rows[done])
                    piece = as_dense(self._read(start, int(rows[end - 1]) + 1))
                    if end - done == 1:  # a lone row needs no search and no array of indices
                        out[done] = piece[0]
                        done = end
                        continue
                    wanted = rows[done : rows.searchsorted(start + len(piece))] - start
                    out[done : done + len(wanted)] = piece[wanted]
                    done += len(wanted)

    def _read(self, start: int, stop: int) -> HostArray:
        """Return the rows from `start` up to `stop`. A dense shard may give only the first few.

        Dense rows come from the piece that was fetched last if it holds row `start`, and otherwise
        from a new one, which is kept. Unlike `read`, this does not put the file's name in errors.
        """
        if self.shard.n_stored is not None:
            return self._fetch(start, stop)[1]
        if not 0 <= start - self._first < len(self._piece):
            self._first, self._piece = self._fetch(start, stop)
        return self._piece[start - self._first : stop - self._first]


def cannot_read(path: Path, error: Exception) -> ValueError:
    """Make a one-line ValueError, "Cannot read 'path': reason.", from any library's error.

    The error is returned, not raised. A `MissingCell` keeps its type.
    """
    if isinstance(error, MissingCell):  # it keeps its type, so that a command can word its remedy
        return MissingCell(f"Cannot read {str(path)!r}: {escaped(error.args[0])}")
    reason = escaped(" ".join(str(error).split())).rstrip(".")
    return ValueError(f"Cannot read {str(path)!r}: {reason}.")


def refuse_lfs_pointer(path: Path) -> None:
    """Raise a ValueError if a file is only the stub that Git LFS leaves in place of a large one."""
    with path.open("rb") as file:
        if file.read(23) == b"version https://git-lfs":
            raise ValueError("it is a Git LFS pointer, not the file itself. Run `git lfs pull`")


def as_rows(shape: tuple[int, ...]) -> tuple[int, int] | None:
    """Give the (rows, columns) of an array of this shape, or None if it is no matrix.

    Surplus axes of length 1 are dropped, so (5, 1, 3) and (1, 5, 3) both give (5, 3). The first
    axis is kept if it can be, so (1, 5, 1) gives (1, 5). Both (5,) and (2, 5, 3) give None.
    """
    if len(shape) < 2:
        return None
    longer = [length for length in shape[1:] if length != 1]
    if len(longer) <= 1:
        return shape[0], longer[0] if longer else 1
    return (longer[0], longer[1]) if shape[0] == 1 and len(longer) == 2 else None


def array_problem(shape: tuple[int, ...], dtype: np.dtype[Any]) -> str | None:
    """Say why an array is not a matrix of real numbers, or return None if it is one.

    The reason is the end of a sentence about the array, such as "holds text values, ...".
    """
    if dtype.names:
        return (
            f"holds a structured array, with the fields {', '.join(map(repr, dtype.names[:8]))}. "
            "Save its numbers as a plain array"
        )
    if dtype.kind == "O":
        return "holds Python objects, which are never unpickled. Save them as an array of numbers"
    if dtype.kind not in "biuf" and dtype.name != "bfloat16":
        return f"holds {'text' if dtype.kind in 'SUT' else dtype} values, not real numbers"
    return shape_problem(shape)


def shape_problem(shape: tuple[int, ...]) -> str | None:
    """Say why an array of this shape is not a matrix, or return None if it is one.

    The reason is the end of a sentence about the array, which starts with "has shape".
    """
    if as_rows(shape):
        return None
    return f"has shape {shape}, but a matrix of rows is needed. Save it with one row a sample"


def array_entry(name: str, shape: tuple[int, ...], integers: bool, problem: str | None) -> Entry:
    """Describe an array of numbers as an `Entry`, for a format that holds named arrays.

    `integers` says whether its type is an integer one, and `problem` why it cannot be read, or None
    if it can. Its size is its number of cells. Its role is "vectors" if it has several axes, and
    otherwise "other". But a flat array with a name such as `indptr` is part of a sparse matrix, and
    so counts as vectors that cannot be read.
    """
    if _SPARSE_INDEX.fullmatch(name) and len(shape) == 1:
        return Entry(name, "vectors", problem="belongs to a sparse matrix. Load that with SciPy")
    role: Any = "vectors" if len(shape) > 1 else "other"
    return Entry(name, role, int(np.prod(shape, dtype=float)), integers, problem)
