"""Read the formats that store a matrix's plain bytes: .npy, .safetensors, .fvecs and .fbin."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from io import BufferedReader
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from safetensors import safe_open

from ..._backend.space import HostArray
from ..readings import Choice, Entry, Key
from ..shard import Fetch, Shard, array_entry, array_problem, as_rows, shape_problem
from ..writing.in_use import open_replaceable

_TENSOR_TYPES: dict[str, Any] = {
    "BOOL": "?",
    "BF16": "bfloat16",
    **{f"F{8 * size}": f"<f{size}" for size in (2, 4, 8)},
    **{f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "IU" for size in (1, 2, 4, 8)},
}
"""NumPy's name for each safetensors type that can be read, such as "<f4" for "F32"."""

# In a file by columns each column takes a read of its own, so a fetch takes this many rows even if
# that is more than a piece. A judgement: it makes each read of float32 a page of 4 KiB.
_LEAST_ROWS_BY_COLUMNS = 1024
# But it does not grow past this many pieces, 64 MiB, as each cursor keeps what it has fetched.
_MOST_PIECES_BY_COLUMNS = 16


class Raw(Shard):
    """A file of a matrix's raw bytes. Its rows lie one after another, unless a subclass differs."""

    _offset = 0
    """The position in the file, in bytes, of the matrix's first value."""

    def read_into(self, first_row: int, out: HostArray) -> None:
        """Fill the C-ordered matrix `out` with the shard's rows from `first_row` on.

        The bytes are copied as they are, so `out` must have the shard's type and width, and the
        file must hold nothing between its rows. A file that has changed or ends early is a
        ValueError. Several threads may call at once.
        """
        self.check_unchanged()
        with self.naming_the_file(), open_replaceable(self.path) as file:
            self._fill_rows(out, file, first_row)

    @contextmanager
    def _opened(self) -> Iterator[Fetch]:
        """Open the file for a `with` block, and give the fetch that reads rows from it."""
        with open_replaceable(self.path) as file:
            yield partial(self._fetch, file)

    def _fetch(self, file: BufferedReader, start: int, stop: int) -> tuple[int, HostArray]:
        """Return `start`, and a new matrix of the open file's rows from `start` up to `stop`."""
        rows = np.empty((stop - start, self.shape[1]), self.dtype)
        self._fill_rows(rows, file, start)
        return start, rows

    def _fill_rows(self, rows: HostArray, file: BufferedReader, first_row: int) -> None:
        """Fill the C-ordered matrix `rows` with the open file's rows from `first_row` on."""
        _fill(rows, file, self._offset + first_row * self.row_bytes)


class Npy(Raw):
    """A .npy file, which is stored by rows or by columns."""

    @property
    def is_by_columns(self) -> bool:
        """Whether the file stores one column after another."""
        return self._by_columns

    def _read_header(self, key: Key, precedent: Choice | None) -> None:
        """Read the .npy header, and set the shape, the type and where the values start.

        An array that is no matrix of real numbers is refused, as is a file that is shorter or
        longer than its header says. The file holds only one matrix, so `key` and `precedent` are
        ignored.
        """
        with self.path.open("rb") as file:
            shape, self._by_columns, self.dtype = npy_header(file)
            self._offset = file.tell()
        if self.dtype.kind == "V" and not self.dtype.names:
            raise ValueError(
                f"it holds raw values of {self.dtype.itemsize} byte(s), which is how np.save "
                "stores bfloat16 and 8-bit floats. Save them as float32, or as safetensors"
            )
        if problem := array_problem(shape, self.dtype):
            raise ValueError(f"it {problem}")
        self.shape = as_rows(shape) or (0, 0)
        surplus = self.path.stat().st_size - self._offset - math.prod(shape) * self.dtype.itemsize
        if surplus < 0:
            raise ValueError("it is truncated: its header claims more than it holds")
        if surplus > 0:
            raise ValueError(
                f"it has {surplus:,} more bytes after its first array, as when np.save is called "
                "several times on one file. Save each array to a file of its own"
            )

    def _fetch(self, file: BufferedReader, start: int, stop: int) -> tuple[int, HostArray]:
        """Return `start`, and a new matrix of the open file's rows from `start` on.

        A file in C order gives exactly the rows up to `stop`. One in Fortran order may give more,
        since each column takes a read of its own and short reads are slow.
        """
        if not self._by_columns:
            return super()._fetch(file, start, stop)
        worthwhile = min(_LEAST_ROWS_BY_COLUMNS, _MOST_PIECES_BY_COLUMNS * self.piece_height)
        height = max(stop - start, self.piece_height, worthwhile)
        columns = np.empty((self.shape[1], min(height, self.shape[0] - start)), self.dtype)
        for index, column in enumerate(columns):
            _fill(column, file, self._offset + (index * self.shape[0] + start) * column.itemsize)
        return start, columns.T


class Safetensors(Raw):
    """One tensor of a .safetensors file, which is read directly from its offset in the file."""

    def _read_header(self, key: Key, precedent: Choice | None) -> None:
        """Choose a tensor, and set its shape, its type and the byte at which its values start.

        `key` names the tensor to read, or is None to take the only reading. `precedent` is the
        choice for another file of the matrix, or None.
        """
        with safe_open(self.path, "np") as file:
            slices = {name: file.get_slice(name) for name in file.offset_keys()}
            # This has each tensor's shape and the name of its type, in the file's order.
            tensors = {n: (tuple(s.get_shape()), s.get_dtype()) for n, s in slices.items()}

        def describe(names: list[str]) -> list[Entry]:
            return [_tensor_entry(name, *tensors[name]) for name in names]

        self.choice = self._choose(sorted(tensors), describe, key, precedent)
        (name,) = self.choice.chosen
        self.shape = as_rows(tensors[name][0]) or (0, 0)
        if tensors[name][1] == "BF16":
            import ml_dtypes  # noqa: F401  (it teaches NumPy that name, and is slow to import)
        self.dtype = np.dtype(_TENSOR_TYPES[tensors[name][1]])
        # The library has checked that the tensors fill the end of the file, with no gaps.
        from_here_on = list(tensors.values())[list(tensors).index(name) :]
        bits = sum(math.prod(shape) * _bits(type_name) for shape, type_name in from_here_on)
        self._offset = self.path.stat().st_size - bits // 8

    def _column_pieces(self, name: str) -> Iterator[HostArray]:
        """Yield the tensor `name` whole, as one NumPy array, for use as a side column."""
        with safe_open(self.path, "np") as file:
            yield file.get_tensor(name)


class Vecs(Raw):
    """A .fvecs or .bvecs file. Each row is its length as an int32, and then that many values."""

    TYPES: ClassVar = {".fvecs": "<f4", ".bvecs": "u1"}

    def _read_header(self, key: Key, precedent: Choice | None) -> None:
        """Set the type by the suffix, the width by the first row, and the height by the size.

        A file that does not divide into whole rows is refused, with the first row that is of
        another length or is cut short. The file holds only one matrix, so `key` and `precedent` are
        ignored.
        """
        size = self.path.stat().st_size
        self.dtype = np.dtype(self.TYPES[self.path.suffix.lower()])
        width = int(np.fromfile(self.path, "<i4", 1)[0]) if size >= 4 else 0
        if width < 1:
            raise ValueError("it does not start with a row's length")
        count, spare_bytes = divmod(size, 4 + width * self.dtype.itemsize)
        self.shape = count, width
        if spare_bytes:
            with self._opened() as fetch:  # first look for a row of another length
                for start in range(0, count, self.piece_height):
                    fetch(start, min(start + self.piece_height, count))
            raise ValueError(f"it is truncated in row {count}, or that row is not {width} long")

    def _fetch(self, file: BufferedReader, start: int, stop: int) -> tuple[int, HostArray]:
        """Return `start`, and the open file's rows from `start` up to `stop` as a matrix.

        The length that precedes each row is dropped, and is a ValueError if it is not the first
        row's.
        """
        width = self.shape[1]
        rows = np.empty((stop - start, 4 + self.row_bytes), np.uint8)
        _fill(rows, file, start * rows.shape[1])
        lengths = rows[:, :4].view("<i4")[:, 0]
        if (lengths != width).any():
            odd = np.argmax(lengths != width)
            raise ValueError(
                f"row {start + odd} has {lengths[odd]} values, but the first has {width}"
            )
        return start, rows[:, 4:].view(self.dtype)


class Bin(Raw):
    """A file in Big ANN's format: the numbers of rows and columns as uint32, then the values."""

    TYPES: ClassVar = {".fbin": "<f4", ".u8bin": "u1", ".i8bin": "i1"}
    _offset = 8

    def _read_header(self, key: Key, precedent: Choice | None) -> None:
        """Set the type by the file's suffix, and the shape by its first eight bytes.

        A file whose size does not match that shape, or that has no columns, is refused. The file
        holds only one matrix, so `key` and `precedent` are ignored.
        """
        size = self.path.stat().st_size
        self.dtype = np.dtype(self.TYPES[self.path.suffix.lower()])
        count, width = np.fromfile(self.path, "<u4", 2).tolist() if size >= 8 else (0, 0)
        self.shape = count, width
        if size != 8 + count * width * self.dtype.itemsize or not width:
            raise ValueError(
                f"its header claims {count:,} rows of {width:,}, but it has {size:,} bytes. If it "
                "was cut short on purpose, write the new number of rows into its first four bytes"
            )


def npy_header(file: Any) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Read the .npy header at the start of an open binary `file`, and stop at the first value.

    Return the array's shape, whether it is stored by columns (in Fortran order), and its type.
    """
    if np.lib.format.read_magic(file) == (1, 0):
        return np.lib.format.read_array_header_1_0(file)
    return np.lib.format.read_array_header_2_0(file)


def map_npy(path: Path) -> HostArray:
    """Give a .npy file's array as a read-only memory map.

    Unlike that of `np.load`, this map does not keep Windows from replacing or deleting the file.
    """
    with open_replaceable(path) as file:
        shape, by_columns, dtype = npy_header(file)
        return np.memmap(file, dtype, "r", file.tell(), shape, "F" if by_columns else "C")


def _fill(array: HostArray, file: BufferedReader, position: int) -> None:
    """Fill a C-ordered array with the file's bytes from byte `position` on.

    A file that ends before the array is full is a ValueError.
    """
    file.seek(position)
    if file.readinto(array.view(np.uint8).data) < array.nbytes:
        raise ValueError("it ends before its last row")


def _tensor_entry(name: str, shape: tuple[int, ...], type_name: str) -> Entry:
    """Describe a tensor as an `Entry`. `type_name` is its safetensors type, such as "F32".

    The entry has a problem if the shape is no matrix's, or the type is complex or floats of under
    16 bits.
    """
    problem = shape_problem(shape)
    if type_name not in _TENSOR_TYPES:
        what = "complex numbers" if type_name[0] == "C" else f"{_bits(type_name)}-bit floats"
        problem = f"holds {what} ({type_name}), which are not read. Save them as float16 or float32"
    return array_entry(name, shape, type_name[0] in "IU", problem)


def _bits(type_name: str) -> int:
    """Give the bits in one value of a safetensors type: 32 for "F32", 8 for "F8_E4M3" or "BOOL"."""
    found = re.search("[0-9]+", type_name)
    return int(found[0]) if found else 8
