"""What HDF5 and zarr share: named arrays in groups, which may be laid out as AnnData's."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

import numpy as np

from .._backend.space import HostArray
from .packing import Packing
from .readings import Choice, Entry, Key
from .shard import Fetch, Shard, as_rows
from .sparse_group import SparseGroup, is_sparse_group

OBS_NAMES = "obs_names"
"""The `id_column` that stands for the names of an AnnData's rows."""


class Tree(Shard):
    choice: Choice
    _sparse: SparseGroup | None = None

    @abstractmethod
    def _root(self) -> AbstractContextManager[Any]:
        """The file, open."""

    @abstractmethod
    def _paths(self, root: Any, key: Key) -> list[str]:
        """Those of its arrays, and `key` if that names anything else in it."""

    @abstractmethod
    def _entry(self, root: Any, name: str) -> Entry:
        """The description of an array."""

    @abstractmethod
    def _packing_of(self, array: Any) -> Packing:
        """What the format says of an array's values."""

    @abstractmethod
    def _cells(self, array: Any) -> HostArray:
        """All of an array, with any text decoded."""

    def _read_header(self, key: Key, precedent: Choice | None) -> None:
        with self._root() as root:
            key = key.lstrip("/") if isinstance(key, str) else key
            self._is_annotated = not hasattr(root, "shape") and all(
                name in root for name in ("obs", "var")
            )
            if self._is_annotated:
                names, key = _annotated_paths(root), "X" if key is None and "X" in root else key
                self.own_ids = OBS_NAMES
                names += [OBS_NAMES] * (self.id_column == OBS_NAMES)
                names += [str(self.id_column)] * (f"obs/{self.id_column}" in root)
            else:
                names = self._paths(root, key)

            def describe(some: list[str]) -> list[Entry]:
                return [self._matrix_entry(root, name) for name in some]

            self.choice = self._choose(names, describe, key, precedent)
            self._settle(self._node(root))
            genes = {"X": "var", "layers": "var", "raw": "raw/var"}.get(
                self.choice.chosen[0].split("/")[0]
            )
            if self._is_annotated and genes:
                self._names = list(map(str, self._annotation(root[genes], None)))

    def _matrix_entry(self, root: Any, name: str) -> Entry:
        if self._is_annotated and not hasattr(root[name], "shape"):
            if is_sparse_group(root[name]):
                return Entry(name, "vectors")
            return Entry(name, "label", problem="is not a matrix")
        return self._entry(root, name)

    def _node(self, root: Any) -> Any:
        return root if hasattr(root, "shape") else root[self.choice.key]

    def _settle(self, node: Any) -> None:
        if not hasattr(node, "shape"):
            self._sparse = SparseGroup(node)
            self.shape, self.dtype, self.n_stored = (
                self._sparse.shape,
                self._sparse.dtype,
                self._sparse.n_stored,
            )
            return
        self._reversed, shape = "MATLAB_class" in node.attrs, shape_of(node)
        self.shape = as_rows(shape) or (0, 0)
        self._axis, self._packing = shape.index(self.shape[0]), self._packing_of(node)
        self.dtype = self._packing.unpack(np.empty((0, 0), node.dtype.base), 0).dtype

    @contextmanager
    def _opened(self) -> Iterator[Fetch]:
        with self._root() as root:
            node = self._node(root)
            yield self._sparse.reader(node) if self._sparse else partial(self._fetch, node)

    def _fetch(self, array: Any, start: int, stop: int) -> tuple[int, HostArray]:
        axis = array.ndim - 1 - self._axis if self._reversed else self._axis
        start, stop = self._whole_chunks(array.chunks and array.chunks[axis], start, stop)
        stored = array[(slice(None),) * axis + (slice(start, stop),)]
        rows = (stored.T if self._reversed else stored).reshape(-1, self.shape[1])
        return start, self._packing.unpack(rows, start)

    def _id_pieces(self) -> Iterator[HostArray]:
        with self._root() as root:
            if self._is_annotated:
                yield self._annotation(
                    root["obs"], None if self.id_column == OBS_NAMES else self.id_column
                )
            elif " since " in str(root[self.id_column].attrs.get("units")):
                raise ValueError(f"{self.id_column!r} holds encoded times. Save the ids as text")
            else:
                yield self._cells(root[self.id_column])

    def _annotation(self, table: Any, column: str | None) -> HostArray:
        """A column of `obs` or `var`, or else its index."""
        read = self._library("anndata.io", "anndata").read_elem
        return np.asarray(read(table[column or table.attrs["_index"]]))


def shape_of(array: Any) -> tuple[int, ...]:
    shape = (array.shape or ()) + array.dtype.shape
    return shape[::-1] if "MATLAB_class" in array.attrs else shape


def _annotated_paths(root: Any) -> list[str]:
    """Those of the matrices that have a row for each observation."""
    inner = (
        f"{group}/{name}" for group in ("layers", "obsm") if group in root for name in root[group]
    )
    return [name for name in ("X", "raw/X") if name in root] + sorted(inner)
