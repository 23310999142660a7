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

# These files describe an array or a group: the first in version 3, and the others in version 2.
_METADATA = ("zarr.json", ".zarray", ".zattrs")


class Zarr(Tree):
    """A store of version 2 or 3, which holds one array or a group."""

    def _root(self) -> AbstractContextManager[Any]:
        """Open the store to read it, and give its top group or only array for a `with` block."""
        return nullcontext(self._library("zarr", "zarr").open(self.path, mode="r"))

    def _paths(self, root: Any, key: Key) -> list[str]:
        """List the sorted paths of the arrays at any depth under `root`. `key` is ignored."""
        return sorted(name for name, node in root.members(max_depth=None) if hasattr(node, "shape"))

    def _entry(self, root: Any, name: str) -> Entry:
        """Describe the array at the path `name` in the group `root` as an `Entry`.

        One of text, times or objects is a "label". Its `problem` says why it is no matrix of
        numbers, or is None.
        """
        array = root[name]
        problem = array_problem(array.shape, array.dtype)
        if array.dtype.kind in "OSUTMm":
            return Entry(name, "label", problem=problem)
        return array_entry(name, array.shape, array.dtype.kind in "iu", problem)

    def _packing_of(self, array: Any) -> Packing:
        """Read a zarr array's scale, offset and marks for missing values from its attributes.

        Its own fill value marks a missing value only if xarray wrote the array. In any other store,
        the fill value is the real value of a chunk that is absent.
        """
        attributes = dict(array.attrs)
        # xarray gives this attribute to each array in a store of version 2.
        if "_ARRAY_DIMENSIONS" in attributes and array.metadata.fill_value is not None:
            attributes.setdefault("_FillValue", array.metadata.fill_value)
        # In a store of version 3, xarray writes a float's marker as the base64 of its 8 bytes.
        if isinstance(marker := attributes.get("_FillValue"), str):
            attributes["_FillValue"] = np.frombuffer(base64.b64decode(marker), "<f8")
        return Packing.of(attributes, array.dtype, array.name)

    def _cells(self, array: Any) -> HostArray:
        """Read all of a zarr array into NumPy. zarr itself decodes any text."""
        return array[...]

    @cached_property
    def _snapshot(self) -> Snapshot:
        """The sizes and times of the store's files when it was opened."""
        return Snapshot(self.path)

    def _current_stamp(self) -> tuple[int, int]:
        """Give (0, 0) if no change to the store has been found, or else the size of the change.

        That is the difference in a changed file's bytes and time of writing. The stamp at opening
        is thus (0, 0), and any other shows a change. This call checks only the folder and the
        metadata of the root and the chosen array, but a change found earlier still counts.
        """
        folders = ["", *(self.choice.chosen if self.choice else [])]
        metadata = (posixpath.join(folder, name) for folder in folders for name in _METADATA)
        self._snapshot.compare([".", *metadata])
        return self._snapshot.change

    def _fetch_for(self, node: Any) -> Fetch:
        """Give the fetch of rows from `node`, the open array or sparse matrix's group.

        After each read, the fetch checks whether the files of those rows' chunks have changed. It
        raises nothing itself, but notes the change for `_current_stamp` to report.
        """
        fetch = super()._fetch_for(node)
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
        """Yield the paths in the store of the files that hold `array`'s rows `start` to `stop`.

        The files need not exist. `array` may also be one of a sparse matrix's three flat arrays.
        Then the rows are scaled to its length: the first tenth of the rows gives the files of its
        first tenth. That is enough, as such a matrix is read from its spool, and a whole pass still
        checks every file.
        """
        file_shape = array.shards or array.chunks  # a shard of zarr's is a file of several chunks
        grid = [
            range(math.ceil(length / step))
            for length, step in zip(array.shape, file_shape, strict=True)
        ]
        axis = self._row_axis
        first, end = (row * array.shape[axis] // self.shape[0] for row in (start, stop))
        grid[axis] = range(first // file_shape[axis], math.ceil(end / file_shape[axis]))
        for position in itertools.product(*grid):
            yield posixpath.join(array.path, array.metadata.encode_chunk_key(position))

    def _column_pieces(self, name: str) -> Iterator[HostArray]:
        """Yield the side column `name` whole, and then check all the store's files for changes."""
        try:
            yield from super()._column_pieces(name)
        finally:
            self._snapshot.compare_all()
