"""Read an array of a .npz archive, or the sparse matrix that SciPy saved as one."""

import math
import struct
import zipfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse

from ..._backend import sparse
from ..._backend.space import HostArray
from ..readings import Choice, Entry, Key
from ..shard import PIECE_BYTES, Fetch, array_entry, array_problem, as_rows
from ..spool import Spool
from .raw import Npy, npy_header

# SciPy saves these members for a sparse matrix of any format.
_SPARSE_MEMBERS = {"format", "shape", "data"}
# Such an archive also has one of these, which say where the values are in SciPy's several formats.
_SPARSE_POSITIONS = {"indptr", "row", "coords", "offsets"}


class Npz(Npy):
    """A .npz archive. A compressed array is spooled once, and a sparse matrix held in memory."""

    _matrix: Any = None
    """The whole matrix as CSR if the archive is SciPy's sparse one, and otherwise None."""
    _spool: Spool | None = None
    """The array's values in their stored order if it is compressed, and otherwise None."""

    def _read_header(self, key: Key, precedent: Choice | None) -> None:
        """Choose an array of the archive, set its shape and type, and find where its values start.

        `key` names the array to read, or is None to take the only reading. `precedent` is the
        choice for another file of the matrix, or None. The array is read through once to verify its
        checksum, and is spooled if it is compressed. An archive that holds SciPy's sparse matrix is
        loaded whole instead, whatever the key.
        """
        with zipfile.ZipFile(self.path) as archive:
            members = {
                member.filename.removesuffix(".npy"): member for member in archive.infolist()
            }
            if set(members) >= _SPARSE_MEMBERS and set(members) & _SPARSE_POSITIONS:
                self._read_sparse()
                return

            def describe(names: list[str]) -> list[Entry]:
                return [_entry(name, archive, members[name]) for name in names]

            self.choice = self._choose(list(members), describe, key, precedent)
            with archive.open(member := members[self.choice.chosen[0]]) as file:
                shape, self._by_columns, self.dtype = npy_header(file)
                self.shape = as_rows(shape) or (0, 0)
                self._offset = file.tell()
                if member.file_size - self._offset != math.prod(shape) * self.dtype.itemsize:
                    raise ValueError(f"{member.filename!r} is not of the size that it claims")
                self._spool = Spool(self.dtype) if member.compress_type else None
                while piece := file.read(PIECE_BYTES):  # this also checks the archive's checksum
                    if self._spool is not None:
                        self._spool.append(np.frombuffer(piece, self.dtype))
        # A member's values follow its local header of 30 bytes, its name and an extra field. The
        # lengths of those two are at byte 26 of that header.
        with self.path.open("rb") as file:
            file.seek(member.header_offset + 26)
            self._offset += member.header_offset + 30 + sum(struct.unpack("<HH", file.read(4)))

    def _read_sparse(self) -> None:
        """Load the archive, which SciPy's `save_npz` wrote, into `_matrix` as canonical CSR.

        This also sets `shape`, `dtype` and `n_stored`. A matrix that is not of real numbers is
        refused.
        """
        matrix = scipy.sparse.load_npz(self.path)
        if matrix.format in ("csr", "csc"):
            matrix.check_format()
        if problem := array_problem(matrix.shape, matrix.dtype):
            raise ValueError(f"it {problem}")
        self._matrix = sparse.canonical(matrix)
        self.shape = matrix.shape
        self.dtype = matrix.dtype
        self.n_stored = matrix.nnz

    def _opened(self) -> AbstractContextManager[Fetch]:  # type: ignore[override]
        """Give a context manager for the fetch that reads the matrix's rows.

        The fetch slices a sparse matrix in memory, reads a compressed array from its spool, or
        reads an uncompressed one straight from the archive.
        """
        if self._matrix is not None:
            return nullcontext(
                lambda start, stop: (start, sparse.row_range(self._matrix, slice(start, stop)))
            )
        if self._spool is None:
            return super()._opened()
        return nullcontext(
            self._spooled_columns if self._by_columns else partial(self._spool.rows, self.shape[1])
        )

    def _spooled_columns(self, start: int, stop: int) -> tuple[int, HostArray]:
        """Return `start`, and a copy of the rows from there on, from a spool in Fortran order.

        The rows reach `stop` or number `piece_height`, whichever is more, unless the matrix ends
        first.
        """
        assert self._spool is not None
        stop = max(stop, start + self.piece_height)
        return start, self._spool[:].reshape(self.shape[::-1])[:, start:stop].copy().T

    def _column_pieces(self, name: str) -> Iterator[HostArray]:
        """Yield the archive's array `name` whole, as a side column, with bytes decoded to text."""
        with np.load(self.path) as archive:
            stored = archive[name]
        yield np.strings.decode(stored) if stored.dtype.kind == "S" else stored


def _entry(name: str, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Entry:
    """Describe the archive's `member` as an `Entry` called `name`, from its .npy header alone.

    An array of text or times is a "label". Its `problem` says why it is no matrix of numbers, or is
    None.
    """
    with archive.open(member) as file:
        shape, _, dtype = npy_header(file)
    problem = array_problem(shape, dtype)
    if dtype.kind in "SUMm":
        return Entry(name, "label", problem=problem)
    return array_entry(name, shape, dtype.kind in "iu", problem)
