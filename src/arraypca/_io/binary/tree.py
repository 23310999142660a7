"""The base class of HDF5 and zarr: named arrays in groups, which may be an AnnData."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

import numpy as np

from ..._backend.space import HostArray
from ..readings import Choice, Entry, Key
from ..shard import Fetch, Shard, array_entry, array_problem, as_rows
from . import annotated
from .packing import Packing
from .sparse_group import SparseGroup, is_sparse_group


class Tree(Shard):
    """A file of named arrays. One of them is read, or one of AnnData's sparse matrices."""

    _is_annotated = False
    _row_axis = 0
    _sparse: SparseGroup | None = None

    @abstractmethod
    def _root(self) -> AbstractContextManager[Any]:
        """Open the file, and give its top group or its only array."""

    @abstractmethod
    def _paths(self, root: Any, key: Key) -> list[str]:
        """List the paths of the file's arrays, and `key` if that names anything else in it."""

    @abstractmethod
    def _entry(self, root: Any, name: str) -> Entry:
        """Describe the array of this name."""

    @abstractmethod
    def _packing_of(self, array: Any) -> Packing:
        """Read an array's scale, offset and marks for missing values."""

    @abstractmethod
    def _cells(self, array: Any) -> HostArray:
        """Read all of an array, with any text decoded."""

    def _read_header(self, key: Key, precedent: Choice | None) -> None:
        key = key.lstrip("/") if isinstance(key, str) else key
        with self._root() as root:
            if hasattr(root, "shape"):  # a lone array has no name to choose it by, as in .npy
                if problem := array_problem(root.shape, root.dtype):
                    raise ValueError(f"it {problem}")
            elif annotated.is_annotated(root):
                self._choose_in_anndata(root, key, precedent)
            else:
                describe = partial(self._entries, root)
                self.choice = self._choose(self._paths(root, key), describe, key, precedent)
            self._measure(self._node(root))

    def _choose_in_anndata(self, root: Any, key: Key, precedent: Choice | None) -> None:
        """Choose a matrix, which is X by default, and read the names of its columns."""
        self._is_annotated = True
        self.own_ids = annotated.OBS_NAMES
        names = annotated.matrix_names(root)
        if key is None and "X" in names:
            key = "X"
        if key == "raw/X" and "raw.X" in names:  # its name before anndata 0.7
            key = "raw.X"
        for name, use in self.set_aside.items():
            annotated.check_obs_column(root, name, use)
            names.append(name)
        self.choice = self._choose(names, partial(self._entries, root), key, precedent)
        self._names = annotated.gene_names(root, self.choice.chosen[0])

    def _entries(self, root: Any, names: list[str]) -> list[Entry]:
        """Describe the arrays with these names, each as an `Entry`."""
        describe = self._anndata_entry if self._is_annotated else self._entry
        return [describe(root, name) for name in names]

    def _anndata_entry(self, root: Any, name: str) -> Entry:
        """Describe one of an AnnData's dense or sparse matrices as an `Entry`."""
        node = annotated.matrix(root, name)
        if isinstance(node, annotated.Field):
            problem = array_problem(node.shape, node.dtype)
            return array_entry(name, node.shape, node.dtype.kind in "iu", problem)
        if hasattr(node, "shape"):
            return self._entry(root, name)
        if is_sparse_group(node):
            return Entry(name, "vectors")
        return Entry(name, "label", problem="is not a matrix")

    def _node(self, root: Any) -> Any:
        """Find the chosen array, or the group of the chosen sparse matrix."""
        if self.choice is None:
            return root
        name = self.choice.chosen[0]
        return annotated.matrix(root, name) if self._is_annotated else root[name]

    def _measure(self, node: Any) -> None:
        """Set the shape and the type of the rows, and note how they are stored."""
        if not hasattr(node, "shape"):
            self._sparse = SparseGroup(node)
            self.shape = self._sparse.shape
            self.dtype = self._sparse.dtype
            self.n_stored = self._sparse.n_stored
            return
        shape = shape_of(node)
        self.shape = as_rows(shape) or (0, 0)
        self._reversed = "MATLAB_class" in node.attrs
        row_axis = shape.index(self.shape[0])
        self._row_axis = len(node.shape) - 1 - row_axis if self._reversed else row_axis
        if isinstance(node, annotated.Field):
            self._packing = Packing.of({}, node.dtype, node.name)
        else:
            self._packing = self._packing_of(node)
        self.dtype = self._packing.unpack(np.empty((0, 0), node.dtype.base), 0).dtype

    @contextmanager
    def _opened(self) -> Iterator[Fetch]:
        with self._root() as root:
            yield self._reader(self._node(root))

    def _reader(self, node: Any) -> Fetch:
        """Give the `Fetch` function for the chosen array or sparse group, which is open."""
        return self._sparse.reader(node) if self._sparse else partial(self._fetch, node)

    def _fetch(self, array: Any, start: int, stop: int) -> tuple[int, HostArray]:
        """Read and unpack the whole chunks that hold some rows of an array. This is a `Fetch`."""
        axis = self._row_axis
        start, stop = self._whole_chunks(array.chunks and array.chunks[axis], start, stop)
        stored = array[(slice(None),) * axis + (slice(start, stop),)]
        rows = (stored.T if self._reversed else stored).reshape(-1, self.shape[1])
        return start, self._packing.unpack(rows, start)

    def _column_pieces(self, name: str) -> Iterator[HostArray]:
        with self._root() as root:
            if self._is_annotated:
                yield annotated.obs_column(root, name)
            elif " since " in str(root[name].attrs.get("units")):
                use = self.set_aside[name]
                raise ValueError(f"{name!r} holds encoded times. Save the {use} as text")
            else:
                yield self._cells(root[name])


def shape_of(array: Any) -> tuple[int, ...]:
    """Give the shape of an array's numbers, with MATLAB's axes put back in order."""
    shape = (array.shape or ()) + array.dtype.shape
    return shape[::-1] if "MATLAB_class" in array.attrs else shape
