"""One file's matrix. A shard reads the header, and holds no file open: a `Cursor` reads the rows.

No reader keeps a user's file mapped into memory. A map of a file that another program cuts short
would kill the process, where a read merely fails.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from itertools import pairwise, zip_longest
from pathlib import Path
from typing import Any, ClassVar, Literal, TypeAlias

import numpy as np

from .._backend.space import HostArray
from .._backend.sparse import as_dense
from .._extras import extra
from .readings import Choice, Entry, Key, choose, listed, parts_of
from .refusal import Option, Refusal, escaped

Fetch: TypeAlias = Callable[[int, int], tuple[int, HostArray]]
"""Given `start` and `stop`, some rows that include row `start`, after the index of their first."""

Header: TypeAlias = int | Literal["auto"] | None
"""The number of the row that has a table's names, None if it has none, or "auto" to find it."""

PIECE_BYTES = 2**22
_CHEAPER_THAN_A_SEEK = 2**15  # bytes between two wanted rows, which are read rather than skipped
_SPARSE_INDEX = re.compile(r"(.*[/._])?(indptr|c(row|col)_indices|jc)")


class Shard(ABC):
    """A format subclasses this with `_read_header` and `_opened`."""

    shape: tuple[int, int]
    dtype: np.dtype[Any]
    choice: Choice | None = None
    """What is read, in a format that can hold several things."""
    model_hash: str | None = None
    """That of the model whose codes it holds, if it says."""
    holds_packed_codes = False
    n_stored: int | None = None
    """How many cells it stores, if it is sparse. Its rows are then fetched as canonical CSR."""
    has_holes = False
    """Whether a cell that a table leaves empty is read as NaN, and not refused."""
    other_parts: Sequence[str] = ()
    """What else it leaves out, beside that which `choice` does."""
    own_ids: str | None = None
    """The `id_column` in which the file itself names its rows, if it does."""
    _names: list[str] | None = None
    slow_to_seek: ClassVar[bool] = False
    takes_header: ClassVar[bool] = False

    def __init__(
        self,
        path: Path,
        key: Key,
        precedent: Choice | None = None,
        id_column: str | None = None,
        exclude: Sequence[str] = (),
        header: Header = "auto",
    ) -> None:
        self.path = path
        self.id_column = id_column
        self.exclude = exclude
        self.header = header
        self._stamp = self._current_stamp()
        with self.naming_the_file():
            if header != "auto" and not self.takes_header:
                raise Refusal(
                    "its format has no row of names. Leave out ", Option("header", header)
                )
            if not path.is_dir():
                refuse_lfs_pointer(path)
            self._read_header(key, precedent)
            if id_column is not None and self.choice is None:
                raise ValueError(f"it holds only a matrix, and so has no {id_column!r} for ids")
            if exclude and self.choice is None:
                raise ValueError(f"it holds only a matrix, and so has no {exclude[0]!r} to exclude")

    @abstractmethod
    def _read_header(self, key: Key, precedent: Choice | None) -> None:
        """Set `shape`, `dtype` and `choice`."""

    @abstractmethod
    def _opened(self) -> AbstractContextManager[Fetch]:
        """Open the file, for as long as its rows are being fetched."""

    def _id_pieces(self) -> Iterator[HostArray]:
        """The values of `id_column` in turn. Every format that sets `choice` has this."""
        raise NotImplementedError

    def id_pieces(self) -> Iterator[HostArray]:
        """Its ids, some at a time: as integers, or as Python's strings."""
        count = 0
        with self.naming_the_file():
            for piece in self._id_pieces():
                yield as_ids(piece, str(self.id_column), count)
                count += len(piece)
            if count != self.shape[0]:
                raise ValueError(
                    f"it has {count:,} ids in {self.id_column!r} for {self.shape[0]:,} rows"
                )

    def _choose(
        self,
        names: list[str],
        describe: Callable[[list[str]], list[Entry]],
        key: Key,
        precedent: Choice | None,
    ) -> Choice:
        """`readings.choose`, among all but the ids."""
        if self.id_column is not None and self.id_column not in names:
            raise ValueError(f"it has no {self.id_column!r} for ids. Its keys are {listed(names)}")
        if self.id_column is not None and self.id_column in parts_of(key):
            raise ValueError(f"{self.id_column!r} cannot be both the ids and a part of the key")
        others = [name for name in names if name != self.id_column]
        exclude = [name for name in self.exclude if name != self.id_column]
        return choose(others, describe, key, exclude, precedent)

    @property
    def names(self) -> list[str] | None:
        """Those of its columns, if they have any."""
        return self.choice.key if self.choice and isinstance(self.choice.key, list) else self._names

    def with_columns(self, names: list[str]) -> "Shard":
        """The same file with these of its plain columns, in this order."""
        if self._names is not None:
            odd = next(a or b for a, b in zip_longest(names, self._names) if a != b)
            raise ValueError(
                f"The columns of {str(self.path)!r} are not those that are needed, in their order: "
                f"they first differ at {odd!r}. Save it with the same ones, as adata[:, names]."
            )
        return type(self)(self.path, names, None, self.id_column, self.exclude, self.header)

    def _whole_chunks(self, height: int | None, start: int, stop: int) -> tuple[int, int]:
        """So that each chunk is decoded only once, unless they are too tall to hold."""
        height = min(height or 1, 32 * self.piece_height)
        return start // height * height, -(-stop // height) * height

    @property
    def row_bytes(self) -> int:
        return max(self.shape[1] * self.dtype.itemsize, 1)

    @property
    def piece_height(self) -> int:
        """How many rows are worth reading at once."""
        return max(PIECE_BYTES // self.row_bytes, 1)

    def check_unchanged(self) -> None:
        """Refuse a file that was written to since its header was read."""
        if (stamp := self._current_stamp()) != self._stamp:
            old, new = self._stamp[0], stamp[0]
            how = "was rewritten" if new == old else "grew" if new > old else "shrank"
            raise ValueError(
                f"{str(self.path)!r} has changed since it was opened: it {how}. Call open_matrix "
                "again once nothing is writing to it."
            ) from None

    @contextmanager
    def naming_the_file(self) -> Iterator[None]:
        """Make any library's error name this file, and check that what was read is current."""
        try:
            yield
        except (FileNotFoundError, ImportError, MemoryError, PermissionError):
            raise
        except Refusal as error:
            self.check_unchanged()
            raise Refusal(f"Cannot read {str(self.path)!r}: ", *error.args) from None
        except Exception as error:  # each library has errors of its own, which may quote the file
            self.check_unchanged()
            reason = escaped(" ".join(str(error).split())).rstrip(".")
            raise ValueError(f"Cannot read {str(self.path)!r}: {reason}.") from error
        self.check_unchanged()

    def _current_stamp(self) -> tuple[int, int]:
        status = self.path.stat()
        return status.st_size, status.st_mtime_ns

    def _library(self, module: str, name: str) -> Any:
        return extra(module, name, f"Reading {str(self.path)!r}")


class Cursor:
    """An open shard, and the last piece that was fetched from it. It is for one thread."""

    def __init__(self, shard: Shard) -> None:
        self.shard, self._stack = shard, ExitStack()
        self._first, self._piece = 0, np.empty((0, shard.shape[1]), shard.dtype)
        shard.check_unchanged()
        with shard.naming_the_file():
            self._fetch = self._stack.enter_context(shard._opened())

    def close(self) -> None:
        self._stack.close()

    def read(self, start: int, stop: int) -> HostArray:
        """Rows from `start` on: at least one, and none from `stop`."""
        with self.shard.naming_the_file():
            return self._read(start, stop)

    def take(self, rows: HostArray, out: HostArray) -> None:
        """Write these rows, which ascend, to `out`."""
        gaps = np.diff(rows) > 1 + _CHEAPER_THAN_A_SEEK // self.shard.row_bytes
        breaks = gaps | (np.diff(rows // self.shard.piece_height) > 0)
        with self.shard.naming_the_file():
            for done, end in pairwise([0, *(np.flatnonzero(breaks) + 1).tolist(), len(rows)]):
                while done < end:
                    start = int(rows[done])
                    piece = as_dense(self._read(start, int(rows[end - 1]) + 1))
                    if end - done == 1:
                        out[done], done = piece[0], end
                        continue
                    wanted = rows[done : rows.searchsorted(start + len(piece))] - start
                    out[done : (done := done + len(wanted))] = piece[wanted]

    def _read(self, start: int, stop: int) -> HostArray:
        if self.shard.n_stored is not None:
            return self._fetch(start, stop)[1]
        if not 0 <= start - self._first < len(self._piece):
            self._first, self._piece = self._fetch(start, stop)
        return self._piece[start - self._first : stop - self._first]


def as_ids(values: HostArray, name: str, first_row: int) -> HostArray:
    """Integers if they are whole numbers, and otherwise text. An error locates a missing one."""
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.dtype.kind in "iu" and values.ndim == 1:
        return values.astype(np.uint64 if values.dtype == np.uint64 else np.int64)
    cells = values.tolist()
    if set(map(type, cells)) <= {str}:
        return np.array(cells, object)
    for row, cell in enumerate(cells, first_row):
        if cell is None or cell != cell:
            raise ValueError(f"row {row} has no id in {name!r}. Give it one, or drop it")
        if isinstance(cell, list | dict) or (
            isinstance(cell, float) and not (cell.is_integer() and abs(cell) <= 2**53)
        ):
            raise ValueError(
                f"row {row} has {cell!r:.40} in {name!r}, but an id must be an integer or text"
            )
    if values.dtype.kind == "f":
        return values.astype(np.int64)
    return np.array(
        [cell.hex() if isinstance(cell, bytes) else str(cell) for cell in cells], object
    )


def refuse_lfs_pointer(path: Path) -> None:
    """A clone without Git LFS has a few lines of text in the place of each large file."""
    with path.open("rb") as file:
        if file.read(23) == b"version https://git-lfs":
            raise ValueError("it is a Git LFS pointer, not the file itself. Run `git lfs pull`")


def as_rows(shape: tuple[int, ...]) -> tuple[int, int] | None:
    """The shape without its batch axes of length 1, if that leaves a matrix."""
    if len(shape) < 2:
        return None
    longer = [length for length in shape[1:] if length != 1]
    if len(longer) <= 1:
        return shape[0], longer[0] if longer else 1
    return (longer[0], longer[1]) if shape[0] == 1 and len(longer) == 2 else None


def array_problem(shape: tuple[int, ...], dtype: np.dtype[Any]) -> str | None:
    """Why an array is not a matrix of real numbers, if it is not."""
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
    if as_rows(shape):
        return None
    return f"has shape {shape}, but a matrix of rows is needed. Save it with one row a sample"


def array_entry(name: str, shape: tuple[int, ...], integers: bool, problem: str | None) -> Entry:
    """The entry for an array of numbers, in a format that holds named arrays."""
    if _SPARSE_INDEX.fullmatch(name) and len(shape) == 1:
        return Entry(name, "vectors", problem="belongs to a sparse matrix. Load that with SciPy")
    role: Any = "vectors" if len(shape) > 1 else "other"
    return Entry(name, role, int(np.prod(shape, dtype=float)), integers, problem)
