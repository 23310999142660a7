"""`open_matrix`: the rows of one or more files, as one matrix."""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._backend.space import HostArray, Reader, Window
from .parquet import Parquet
from .shards import Fvecs, Hdf5, Key, Npy, Safetensors, Shard

_FORMATS: dict[str, type[Shard]] = {
    ".npy": Npy,
    ".safetensors": Safetensors,
    ".parquet": Parquet,
    ".pq": Parquet,
    ".h5": Hdf5,
    ".hdf5": Hdf5,
    ".fvecs": Fvecs,
}

PathLike = str | os.PathLike[str]


def open_matrix(paths_or_glob: PathLike | Iterable[PathLike], *, key: Key = None) -> "FileMatrix":
    """Rows on disk, to pass wherever X is taken. Only the headers are read here.

    Parameters
    ----------
    paths_or_glob : path, or list of paths
        Files, folders or globs, of .npy, .safetensors, Parquet, HDF5 or .fvecs. A list keeps its
        order. A folder or a glob is read in natural order: part-9 comes before part-10.
    key : str, list of str or None, default=None
        The tensor, dataset or column of vectors, or for Parquet a list of plain columns. None
        takes the only matrix, and ignores ids and text.

    Returns
    -------
    FileMatrix
        With `shape`, `dtype`, `paths` and `names`. A slice of its rows is a NumPy array.

    Examples
    --------
    >>> import numpy as np
    >>> from arraypca import PCA, open_matrix
    >>> for part in range(3):
    ...     np.save(f"part-{part}.npy", np.random.default_rng(part).random((100, 8)))
    >>> PCA(2).fit(open_matrix("part-*.npy")).n_samples_
    300
    """
    single = isinstance(paths_or_glob, str | os.PathLike)
    given: Any = [paths_or_glob] if single else paths_or_glob
    paths = [path for pattern in given for path in _expand(Path(pattern).expanduser())]
    if not paths:
        raise ValueError("open_matrix was given no paths. Pass at least one file.")
    return FileMatrix([_shard(path, key) for path in paths])


class FileMatrix(Reader):
    """The rows of some files, one after another. See `open_matrix`."""

    def __init__(self, shards: Sequence[Shard]) -> None:
        self.paths = [shard.path for shard in shards]
        self.shards = [shard for shard in shards if shard.shape[0]] or [shards[0]]
        for shard in self.shards[1:]:
            _match(shard, self.shards[0])
        self.starts = np.cumsum([0, *(shard.shape[0] for shard in self.shards)])
        self.shape = int(self.starts[-1]), self.shards[0].shape[1]
        types = {shard.dtype for shard in self.shards}
        narrow = all(kind.kind in "fV" and kind.itemsize <= 4 for kind in types)
        self.dtype = types.pop() if len(types) == 1 else np.dtype("f4" if narrow else "f8")

    @property
    def names(self) -> list[str] | None:
        """Those of the columns, if they are a Parquet file's plain ones."""
        key = self.shards[0].key
        return key if isinstance(key, list) else None

    def with_columns(self, names: Sequence[str]) -> "FileMatrix":
        """The plain columns of these names, in this order."""
        if self.names is None or self.names == list(names):
            return self
        return FileMatrix([Parquet(shard.path, list(names)) for shard in self.shards])

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<{self.shape[0]:,} x {self.shape[1]:,} {self.dtype} in {len(self.paths)} file(s)>"

    def __getitem__(self, rows: slice) -> HostArray:
        if not isinstance(rows, slice):
            raise TypeError(f"Rows on disk take a slice, such as X[:100], not {rows!r}.")
        wanted = np.arange(*rows.indices(len(self)))
        return self.take(wanted) if (rows.step or 1) > 0 else self.take(wanted[::-1])[::-1]

    def read(self, windows: Iterable[Window]) -> Iterator[HostArray]:
        """Windows that follow on from each other share one sequential read."""
        position, pieces, piece = 0, self._pieces(0), self[:0]
        for rows, columns in windows:
            if rows.start != position:
                pieces, piece = self._pieces(rows.start), self[:0]
            parts, position = [], rows.start
            while position < rows.stop:
                piece = piece if len(piece) else next(pieces)
                part, piece = piece[: rows.stop - position], piece[rows.stop - position :]
                parts.append(part[:, columns])
                position += len(part)
            yield parts[0] if len(parts) == 1 else self._joined(parts)

    def take(self, rows: HostArray) -> HostArray:
        """These rows, which ascend."""
        shares = np.split(rows, np.searchsorted(rows, self.starts[1:-1]))
        found = zip(self.shards, self.starts, shares, strict=False)
        return self._joined(
            [shard.take(share - start) for shard, start, share in found if share.size]
        )

    def place(self, row: int) -> str:
        index = self._shard_of(row)
        return f"row {row - self.starts[index]} of {str(self.shards[index].path)!r}"

    def _shard_of(self, row: int) -> int:
        return int(np.searchsorted(self.starts, row, side="right")) - 1

    def _pieces(self, row: int) -> Iterator[HostArray]:
        for index in range(self._shard_of(row), len(self.shards)):
            yield from self.shards[index].pieces(max(row - int(self.starts[index]), 0))

    def _joined(self, parts: Sequence[HostArray]) -> HostArray:
        if not parts:
            return np.empty((0, self.shape[1]), self.dtype)
        return np.concatenate([part.astype(self.dtype, copy=False) for part in parts])


def _expand(pattern: Path) -> list[Path]:
    if pattern.is_file():
        return [pattern]
    if not pattern.is_dir():
        found = [Path(name) for name in glob.glob(str(pattern), recursive=True)]  # noqa: PTH207
        if not (found := [path for path in found if path.is_file()]):
            raise FileNotFoundError(f"No file matches {str(pattern)!r}. Check the path.")
        return sorted(found, key=_natural)
    visible = (path for path in pattern.iterdir() if path.is_file() and path.name[0] != ".")
    found = [path for path in visible if path.suffix.lower() in _FORMATS]
    if not found:
        raise FileNotFoundError(f"The folder {str(pattern)!r} has no file of {_known()}.")
    if len({_FORMATS[path.suffix.lower()] for path in found}) > 1:
        suffixes = " and ".join(sorted({path.suffix for path in found}))
        raise ValueError(
            f"The folder {str(pattern)!r} mixes {suffixes} files, which may not be one matrix. "
            f"Pass a glob, such as {str(pattern / f'*{found[0].suffix}')!r}."
        )
    return sorted(found, key=_natural)


def _natural(path: Path) -> tuple[list[str | int], str]:
    parts = re.split(r"([0-9]+)", str(path))
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], str(path)


def _known() -> str:
    return f"a known format ({', '.join(_FORMATS)})"


def _shard(path: Path, key: Key) -> Shard:
    if path.suffix.lower() not in _FORMATS:
        raise ValueError(f"Cannot read {str(path)!r}: its suffix is not of {_known()}.")
    return _FORMATS[path.suffix.lower()](path.absolute(), key)


def _match(shard: Shard, first: Shard) -> None:
    """Check that `shard` has the columns of `first`, and read named ones in the same order."""
    names = f"{str(shard.path)!r}", f"{str(first.path)!r}"
    if shard.shape[1] != first.shape[1]:
        raise ValueError(
            f"{names[0]} has {shard.shape[1]} columns, but {names[1]} has {first.shape[1]}. "
            "Pass only the shards of one matrix."
        )
    if (
        type(shard) is type(first) is Parquet
        and shard.key != first.key
        and str in map(type, (shard.key, first.key))
    ):
        raise ValueError(
            f"{names[0]} has its rows in {shard.key!r}, but {names[1]} in {first.key!r}. Pass only "
            "the shards of one matrix."
        )
    if isinstance(shard.key, list) and isinstance(first.key, list):
        if missing := [name for name in first.key if name not in shard.key]:
            raise ValueError(f"{names[0]} lacks the column {missing[0]!r}, which {names[1]} has.")
        shard.key = first.key
