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


class Raw(Shard):
    """A file whose rows lie one after another, from byte `_offset` on."""

    _offset = 0

    def read_into(self, first_row: int, out: HostArray) -> None:
        """Fill C-ordered `out` with the file's bytes, from where `first_row` starts.

        The file must hold nothing between its rows. Several threads may call at once.
        """
        self.check_unchanged()
        with self.naming_the_file(), open_replaceable(self.path) as file:
            self._fill_rows(out, file, first_row)

    @contextmanager
    def _opened(self) -> Iterator[Fetch]:
        with open_replaceable(self.path) as file:
            yield partial(self._fetch, file)

    def _fetch(self, file: BufferedReader, start: int, stop: int) -> tuple[int, HostArray]:
        rows = np.empty((stop - start, self.shape[1]), self.dtype)
        self._fill_rows(rows, file, start)
        return start, rows

    def _fill_rows(self, rows: HostArray, file: BufferedReader, first_row: int) -> None:
        _fill(rows, file, self._offset + first_row * self.row_bytes)


class Npy(Raw):
    """A .npy file, which is stored by rows or by columns."""

    @property
    def is_by_columns(self) -> bool:
        """Whether the file stores one column after another."""
        return self._by_columns

    def _read_header(self, key: Key, precedent: Choice | None) -> None:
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
        if not self._by_columns:
            return super()._fetch(file, start, stop)
        # Each column takes a read of its own, so make those long.
        height = max(stop - start, self.piece_height, min(1024, 16 * self.piece_height))
        columns = np.empty((self.shape[1], min(height, self.shape[0] - start)), self.dtype)
        for index, column in enumerate(columns):
            _fill(column, file, self._offset + (index * self.shape[0] + start) * column.itemsize)
        return start, columns.T


class Safetensors(Raw):
    """One tensor of a .safetensors file, which is read directly from its offset in the file."""

    def _read_header(self, key: Key, precedent: Choice | None) -> None:
        with safe_open(self.path, "np") as file:
            slices = {name: file.get_slice(name) for name in file.offset_keys()}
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
        rest = list(tensors.values())[list(tensors).index(name) :]
        bits = sum(math.prod(shape) * _bits(kind) for shape, kind in rest)
        self._offset = self.path.stat().st_size - bits // 8

    def _column_pieces(self, name: str) -> Iterator[HostArray]:
        with safe_open(self.path, "np") as file:
            yield file.get_tensor(name)


class Vecs(Raw):
    """A .fvecs or .bvecs file. Each row is its length as an int32, and then that many values."""

    TYPES: ClassVar = {".fvecs": "<f4", ".bvecs": "u1"}

    def _read_header(self, key: Key, precedent: Choice | None) -> None:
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
    """Read a .npy header, and return the shape, whether it is stored by columns, and the type."""
    if np.lib.format.read_magic(file) == (1, 0):
        return np.lib.format.read_array_header_1_0(file)
    return np.lib.format.read_array_header_2_0(file)


def map_npy(path: Path) -> HostArray:
    """Map a .npy file as `np.load(path, mmap_mode="r")` does, but let it be replaced meanwhile."""
    with open_replaceable(path) as file:
        shape, by_columns, dtype = npy_header(file)
        return np.memmap(file, dtype, "r", file.tell(), shape, "F" if by_columns else "C")


def _fill(array: HostArray, file: BufferedReader, position: int) -> None:
    """Fill an array with the file's bytes from `position` on, and refuse a file that ends early."""
    file.seek(position)
    if file.readinto(array.view(np.uint8).data) < array.nbytes:
        raise ValueError("it ends before its last row")


def _tensor_entry(name: str, shape: tuple[int, ...], kind: str) -> Entry:
    """Describe a tensor as an `Entry`. `kind` is its safetensors type, such as "F32"."""
    problem = shape_problem(shape)
    if kind not in _TENSOR_TYPES:
        what = "complex numbers" if kind[0] == "C" else f"{_bits(kind)}-bit floats"
        problem = f"holds {what} ({kind}), which are not read. Save them as float16 or float32"
    return array_entry(name, shape, kind[0] in "IU", problem)


def _bits(kind: str) -> int:
    """Give the size in bits of a safetensors type, such as F32 or F8_E4M3."""
    found = re.search("[0-9]+", kind)
    return int(found[0]) if found else 8
