"""One file's matrix, in each format. A shard holds no file open, and reads its header only."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import ml_dtypes  # noqa: F401  (teaches NumPy the name bfloat16)
import numpy as np
from safetensors import safe_open

from .._backend.space import HostArray
from .._extras import extra

Key: TypeAlias = str | Sequence[str] | None

_PIECE_BYTES = 2**22
_IDENTIFIER = re.compile(
    r"(?i:(.*[_ ./-])?(ids?|idx|index|[gu]uid)|(row|doc|user|item|p|q)id)"
    r"|.*[a-z](Id|ID)s?|__index_level_\d+__|Unnamed: \d+|"
)


def is_identifier(name: str) -> bool:
    return _IDENTIFIER.fullmatch(name) is not None


class Shard(ABC):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    key: Key = None

    def __init__(self, path: Path, key: Key) -> None:
        self.path = path
        with self._naming_the_file():
            self._read_header(key)
            if len(self.shape) != 2:
                raise ValueError(f"it has shape {self.shape}, but a matrix of rows is needed")
            if self.dtype.kind not in "biuf" and self.dtype.name != "bfloat16":
                raise ValueError(f"it holds {self.dtype} values, but real numbers are needed")

    def pieces(self, start: int) -> Iterator[HostArray]:
        """The rows from `start` to the end, some at a time."""
        with self._naming_the_file():
            for piece in self._pieces(start):
                start += len(piece)
                yield piece
            if start != self.shape[0]:
                raise ValueError(f"it ends at row {start}, but should have {self.shape[0]} rows")

    def take(self, rows: HostArray) -> HostArray:
        """These rows, which ascend."""
        parts, start = [], int(rows[0])
        for piece in self.pieces(start):
            first, last = np.searchsorted(rows, [start, start + len(piece)])
            parts.append(piece[rows[first:last] - start])
            if (start := start + len(piece)) > rows[-1]:
                break
        return np.concatenate(parts)

    @abstractmethod
    def _read_header(self, key: Key) -> None: ...

    @abstractmethod
    def _pieces(self, start: int) -> Iterator[HostArray]: ...

    @property
    def _height(self) -> int:
        return max(_PIECE_BYTES // max(self.shape[1] * self.dtype.itemsize, 1), 1)

    def _runs(self, start: int, height: int) -> Iterator[slice]:
        """Slices that end on multiples of `height`."""
        ends = range(start - start % height + height, self.shape[0] + height, height)
        return (slice(max(end - height, start), min(end, self.shape[0])) for end in ends)

    @contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except (FileNotFoundError, ImportError, MemoryError, PermissionError):
            raise
        except Exception as error:  # each library has errors of its own
            reason = " ".join(str(error).split()).rstrip(".")
            raise ValueError(f"Cannot read {str(self.path)!r}: {reason}.") from error

    def _library(self, module: str, name: str) -> Any:
        return extra(module, name, f"Reading {str(self.path)!r}")

    def _choose(self, key: Key, names: Sequence[str], matrices: Sequence[str]) -> str:
        """The entry called `key`, or else the only matrix."""
        if key is not None:
            if key not in names:
                raise ValueError(f"it has no {key!r}. Its keys are {_listed(names)}")
            return str(key)
        matrices = [name for name in matrices if not is_identifier(name)] or matrices
        if not matrices:
            raise ValueError(f"it holds no matrix of numbers, only {_listed(names)}")
        if len(matrices) > 1:
            raise ValueError(f"it holds several matrices. Name one as the key: {_listed(matrices)}")
        return matrices[0]


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - 20} more" if len(names) > 20 else ""
    return (", ".join(map(repr, names[:20])) or "nothing") + more


class Npy(Shard):
    def _read_header(self, key: Key) -> None:
        rows = self._mapped()
        self.shape, self.dtype = rows.shape, rows.dtype

    def _pieces(self, start: int) -> Iterator[HostArray]:
        yield self._mapped()[start:]

    def _mapped(self) -> HostArray:
        try:
            return np.asarray(np.lib.format.open_memmap(self.path, mode="r"))  # never unpickles
        except (OverflowError, ValueError) as error:
            if "mmap" in str(error) or isinstance(error, OverflowError):
                raise ValueError("it is truncated: its header claims more than it holds") from None
            raise


class Fvecs(Shard):
    """Each row is its length as an int32, then that many float32 values."""

    def _read_header(self, key: Key) -> None:
        size = self.path.stat().st_size
        width = int(np.fromfile(self.path, "<i4", 1)[0]) if size >= 4 else 0
        if width < 1:
            raise ValueError("it does not start with a row's length")
        count, spare = divmod(size, 4 * (width + 1))
        self.shape, self.dtype = (count, width), np.dtype("<f4")
        if spare:
            for _ in self._pieces(0) if count else ():  # a row of another length also leaves some
                pass
            raise ValueError(f"it is truncated in row {count}, or that row is not {width} long")

    def _pieces(self, start: int) -> Iterator[HostArray]:
        count, width = self.shape
        words = np.asarray(np.memmap(self.path, "<i4", "r", shape=(count, width + 1)))
        for run in self._runs(start, self._height):
            (odd,) = np.nonzero(words[run, 0] != width)
            if odd.size:
                row = run.start + odd[0]
                raise ValueError(f"row {row} has {words[row, 0]} values, but the first has {width}")
            yield words[run, 1:].view(self.dtype)


class Safetensors(Shard):
    def _read_header(self, key: Key) -> None:
        with safe_open(self.path, "np") as file:
            shapes = {name: tuple(file.get_slice(name).get_shape()) for name in file.keys()}  # noqa: SIM118
            matrices = [name for name, shape in shapes.items() if len(shape) == 2]
            self.key = name = self._choose(key, list(shapes), matrices)
            self.shape = shapes[name]
            some = file.get_slice(name)[:1] if math.prod(self.shape) > 1 else file.get_tensor(name)
            self.dtype = some.dtype

    def _pieces(self, start: int) -> Iterator[HostArray]:
        with safe_open(self.path, "np") as file:
            tensor = file.get_slice(self.key)
            yield from (tensor[run] for run in self._runs(start, self._height))


class Hdf5(Shard):
    def _read_header(self, key: Key) -> None:
        h5py, names = self._library("h5py", "hdf5"), list[str]()
        with h5py.File(self.path, "r") as file:
            file.visit(names.append)
            names = [name for name in names if isinstance(file[name], h5py.Dataset)]
            matrices = [n for n in names if file[n].ndim == 2 and file[n].dtype.kind in "biuf"]
            self.key = self._choose(
                key.lstrip("/") if isinstance(key, str) else key, names, matrices
            )
            dataset = file[self.key]
            self.shape, self.dtype = dataset.shape, dataset.dtype
            if dataset.chunks:
                counts = (math.ceil(a / b) for a, b in zip(self.shape, dataset.chunks, strict=True))
                whole = dataset.id.get_num_chunks() >= math.prod(counts)
            else:
                whole = dataset.id.get_storage_size() >= dataset.nbytes and not dataset.external
            if not whole:  # HDF5 would fill the gaps with zeros
                raise ValueError(
                    f"{self.key!r} claims shape {self.shape}, but not all of it is in the file"
                )

    def _pieces(self, start: int) -> Iterator[HostArray]:
        with self._library("h5py", "hdf5").File(self.path, "r") as file:
            dataset = file[self.key]
            chunk = dataset.chunks[0] if dataset.chunks else 1  # whole chunks are decoded only once
            height = min(math.ceil(self._height / chunk) * chunk, 32 * self._height)
            yield from (dataset[run] for run in self._runs(start, height))
