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
from .sparse_group import PARTS, SparseGroup, is_sparse_group


class Tree(Shard):
    """An HDF5 file or a zarr store, of which one array or one of AnnData's sparse matrices is read.

    A node is an array or a group in the file, and `root` is the top node of the open file.
    """

    _is_annotated = False
    """Whether the file is an AnnData."""
    _row_axis = 0
    """The axis of the stored array along which the matrix's rows lie."""
    _axes_reversed: bool
    """Whether the chosen dense array is MATLAB's, which stores its axes in reverse."""
    _packing: Packing
    """The chosen dense array's scale, offset and marks for missing values."""
    _sparse: SparseGroup | None = None
    """The reader of the chosen matrix if that is sparse, and otherwise None."""

    @abstractmethod
    def _root(self) -> AbstractContextManager[Any]:
        """Open the file for a `with` block, which gets its top group or its only array."""

    @abstractmethod
    def _paths(self, root: Any, key: Key) -> list[str]:
        """List the paths of the arrays under `root`. A format may add the path `key` too."""

    @abstractmethod
    def _entry(self, root: Any, name: str) -> Entry:
        """Describe the array at the path `name` in the group `root` as an `Entry`."""

    @abstractmethod
    def _packing_of(self, array: Any) -> Packing:
        """Read a stored array's scale, offset and marks for missing values."""

    @abstractmethod
    def _cells(self, array: Any) -> HostArray:
        """Read all of a stored array into NumPy, with any text decoded."""

    def _problem_in_storage(self, root: Any, name: str) -> str | None:
        """Say why the node at the path `name` in `root` is not all in this file, or give None.

        The reason is the end of a sentence about the node. By default there is none.
        """
        return None

    def _read_header(self, key: Key, precedent: Choice | None) -> None:
        """Choose the array or the sparse matrix to read, and set its shape and type.

        `key` is its path in the file. None means X in an AnnData that has one, and otherwise the
        only reading. `precedent` is the choice for another file of the matrix, or None. A store
        that is one bare array ignores both, and its `choice` stays None.
        """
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
            self._set_shape_and_type(self._chosen_node(root))

    def _choose_in_anndata(self, root: Any, key: Key, precedent: Choice | None) -> None:
        """Set `choice` to a matrix of the AnnData at `root`, and read the names of its columns.

        `key` is the matrix's path, or None for X if there is one. `precedent` is the choice for
        another file of the matrix, or None. The file's own ids become "obs_names", and a side
        column that is not in the table `obs` is an error.
        """
        self._is_annotated = True
        self.own_id_column = annotated.OBS_NAMES
        names = annotated.matrix_names(root)
        if key is None and "X" in names:
            key = "X"
        if key == "raw/X" and "raw.X" in names:  # its name before anndata 0.7
            key = "raw.X"
        # `_choose` wants each side column among the names, though these are no paths from `root`.
        for name, use in self.set_aside.items():
            annotated.check_obs_column(root, name, use)
            names.append(name)
        self.choice = self._choose(names, partial(self._entries, root), key, precedent)
        self._names = annotated.gene_names(root, self.choice.chosen[0])

    def _entries(self, root: Any, names: list[str]) -> list[Entry]:
        """Describe the arrays or matrices at the paths `names` in `root`, each as an `Entry`."""
        describe = self._anndata_entry if self._is_annotated else self._entry
        return [describe(root, name) for name in names]

    def _anndata_entry(self, root: Any, name: str) -> Entry:
        """Describe what is at the path `name` in the AnnData at `root`, as an `Entry`.

        A dense array is described by its shape and type. A sparse matrix is "vectors", perhaps with
        a problem. Any other group is a "label" that cannot be read.
        """
        node = annotated.matrix(root, name)
        if isinstance(node, annotated.Field):
            problem = array_problem(node.shape, node.dtype)
            return array_entry(name, node.shape, node.dtype.kind in "iu", problem)
        if hasattr(node, "shape"):
            return self._entry(root, name)
        if is_sparse_group(node):
            return Entry(name, "vectors", problem=self._sparse_problem(root, name))
        return Entry(name, "label", problem="is not a matrix")

    def _sparse_problem(self, root: Any, name: str) -> str | None:
        """Say why the sparse matrix at the path `name` in `root` cannot be read, or give None.

        Its three arrays must be whole and in this file, and its values real numbers. The reason is
        the end of a sentence about the matrix.
        """
        if problem := self._problem_in_storage(root, name):
            return problem
        for part in PARTS:
            if part not in root[name]:
                return f"is a sparse matrix that lacks its {part!r}"
            if problem := self._problem_in_storage(root, f"{name}/{part}"):
                return f"is a sparse matrix whose {part!r} {problem}"
        return array_problem((1, 1), root[name]["data"].dtype)  # only the type is judged

    def _chosen_node(self, root: Any) -> Any:
        """Find the chosen array, or the chosen sparse matrix's group, in the open file `root`.

        If the file is one bare array, that is `root` itself.
        """
        if self.choice is None:
            return root
        name = self.choice.chosen[0]
        return annotated.matrix(root, name) if self._is_annotated else root[name]

    def _set_shape_and_type(self, node: Any) -> None:
        """Set `shape` and `dtype` from the chosen array, or the group of a sparse matrix.

        For an array, also note which axis has the rows and how its numbers are scaled: `dtype` is
        the type after any scaling. For a group, set `n_stored` and make the `SparseGroup` that
        reads it.
        """
        if not hasattr(node, "shape"):
            self._sparse = SparseGroup(node)
            self.shape = self._sparse.shape
            self.dtype = self._sparse.dtype
            self.n_stored = self._sparse.n_stored
            return
        shape = shape_of(node)
        self.shape = as_rows(shape) or (0, 0)
        self._axes_reversed = "MATLAB_class" in node.attrs
        # `as_rows` drops only axes of length 1, so the first axis of this length has the rows.
        row_axis = shape.index(self.shape[0])
        self._row_axis = len(node.shape) - 1 - row_axis if self._axes_reversed else row_axis
        if isinstance(node, annotated.Field):
            self._packing = Packing.of({}, node.dtype, node.name)
        else:
            self._packing = self._packing_of(node)
        self.dtype = self._packing.unpack(np.empty((0, 0), node.dtype.base), 0).dtype

    @contextmanager
    def _opened(self) -> Iterator[Fetch]:
        """Open the file for a `with` block, and give the fetch of the chosen matrix's rows."""
        with self._root() as root:
            yield self._fetch_for(self._chosen_node(root))

    def _fetch_for(self, node: Any) -> Fetch:
        """Give the fetch that reads rows from `node`, the open array or sparse matrix's group."""
        return self._sparse.reader(node) if self._sparse else partial(self._fetch, node)

    def _fetch(self, array: Any, start: int, stop: int) -> tuple[int, HostArray]:
        """Read an open array's rows from `start` to `stop`, widened to whole chunks.

        Return the index of the first row that was read, and the rows as a matrix, with any scale
        and offset applied. A cell that the file marks as missing is a ValueError.
        """
        axis = self._row_axis
        start, stop = self._whole_chunks(array.chunks and array.chunks[axis], start, stop)
        stored = array[(slice(None),) * axis + (slice(start, stop),)]
        rows = (stored.T if self._axes_reversed else stored).reshape(-1, self.shape[1])
        return start, self._packing.unpack(rows, start)

    def _column_pieces(self, name: str) -> Iterator[HostArray]:
        """Yield the side column `name` whole, as one array, with any text decoded.

        In an AnnData it is a column of `obs`, and otherwise the array at that path. An array of
        netCDF's encoded times, with units such as "days since 1970", is refused, and so is one that
        is not all in the file.
        """
        with self._root() as root:
            if self._is_annotated:
                yield annotated.obs_column(root, name)
            elif problem := self._problem_in_storage(root, name):
                raise ValueError(f"{name!r} {problem}")
            elif " since " in str(root[name].attrs.get("units")):
                use = self.set_aside[name]
                raise ValueError(f"{name!r} holds encoded times. Save the {use} as text")
            else:
                yield self._cells(root[name])


def shape_of(array: Any) -> tuple[int, ...]:
    """Give the shape of an HDF5 or zarr array, including the axes of a cell that is an array.

    MATLAB stores its axes in reverse, so for its arrays they are put back in order.
    """
    shape = (array.shape or ()) + array.dtype.shape
    return shape[::-1] if "MATLAB_class" in array.attrs else shape
