"""Read an array of a zarr store.

A store is a folder with a file for each chunk, and may have too many to check at every read. So a
read checks the metadata and its own chunks, as a read of other formats checks only its own shard.
"""

import base64
import itertools
import math
import posixpath
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from ..._backend.space import HostArray
from ..._cached import cached_property
from ..readings import Entry, Key
from ..shard import Fetch, array_entry, array_problem
from . import annotated
from .packing import Packing
from .snapshot import Snapshot
from .sparse_group import PARTS
from .tree import Tree

_METADATA = ("zarr.json", ".zarray", ".zattrs")


class Zarr(Tree):
    """A store of version 2 or 3, which holds one array or a group."""

    def _root(self) -> AbstractContextManager[Any]:
        return nullcontext(self._library("zarr", "zarr").open(self.path, mode="r"))

    def _paths(self, root: Any, key: Key) -> list[str]:
        return sorted(name for name, node in root.members(max_depth=None) if hasattr(node, "shape"))

    def _entry(self, root: Any, name: str) -> Entry:
        array = root[name]
        problem = array_problem(array.shape, array.dtype)
        if array.dtype.kind in "OSUTMm":
            return Entry(name, "label", problem=problem)
        return array_entry(name, array.shape, array.dtype.kind in "iu", problem)

    def _packing_of(self, array: Any) -> Packing:
        """Read an array's packing. Its fill value marks a missing value only if xarray wrote it.

        In any other store, the fill value is the real value of a chunk that is absent.
        """
        attributes = dict(array.attrs)
        if "_ARRAY_DIMENSIONS" in attributes and array.metadata.fill_value is not None:
            attributes.setdefault("_FillValue", array.metadata.fill_value)
        if isinstance(marker := attributes.get("_FillValue"), str):
            attributes["_FillValue"] = np.frombuffer(base64.b64decode(marker), "<f8")
        return Packing.of(attributes, array.dtype, array.name)

    def _cells(self, array: Any) -> HostArray:
        return array[...]

    @cached_property
    def _snapshot(self) -> Snapshot:
        """The sizes and times of the store's files when it was opened."""
        return Snapshot(self.path)

    def _current_stamp(self) -> tuple[int, int]:
        """Check the metadata, and give any change that this or an earlier check has found."""
        folders = ["", *(self.choice.chosen if self.choice else [])]
        metadata = (posixpath.join(folder, name) for folder in folders for name in _METADATA)
        self._snapshot.compare([".", *metadata])
        return self._snapshot.change

    def _reader(self, node: Any) -> Fetch:
        """Give a `Fetch` that checks the chunks of the rows that it has read."""
        fetch = super()._reader(node)
        if self._sparse:
            arrays = [node[part] for part in PARTS]
        else:
            arrays = [node.records if isinstance(node, annotated.Field) else node]

        def fetch_and_check(start: int, stop: int) -> tuple[int, HostArray]:
            first, rows = fetch(start, stop)
            for array in arrays:
                self._snapshot.compare(self._chunk_files(array, first, first + rows.shape[0]))
            return first, rows

        return fetch_and_check

    def _chunk_files(self, array: Any, start: int, stop: int) -> Iterator[str]:
        """Name the files of an array that hold these rows, whether or not they exist.

        A sparse matrix is read from its spool, so its files need only be checked once in a pass.
        The rows stand for a share of each flat array, as large as their share of the matrix.
        """
        file_shape = array.shards or array.chunks
        grid = [range(math.ceil(a / b)) for a, b in zip(array.shape, file_shape, strict=True)]
        axis = self._row_axis
        first, end = (row * array.shape[axis] // self.shape[0] for row in (start, stop))
        grid[axis] = range(first // file_shape[axis], math.ceil(end / file_shape[axis]))
        for position in itertools.product(*grid):
            yield posixpath.join(array.path, array.metadata.encode_chunk_key(position))

    def _column_pieces(self, name: str) -> Iterator[HostArray]:
        """Read a column, which comes all at once, and then check the whole store."""
        try:
            yield from super()._column_pieces(name)
        finally:
            self._snapshot.compare_all()
