"""An array of a zarr store."""

import base64
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from .._backend.space import HostArray
from .packing import Packing
from .readings import Entry, Key
from .shard import array_entry, array_problem
from .tree import Tree


class Zarr(Tree):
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
        """A chunk that is absent holds the fill value. Only for xarray does that mean missing."""
        attributes = dict(array.attrs)
        if "_ARRAY_DIMENSIONS" in attributes and array.metadata.fill_value is not None:
            attributes.setdefault("_FillValue", array.metadata.fill_value)
        if isinstance(marker := attributes.get("_FillValue"), str):
            attributes["_FillValue"] = np.frombuffer(base64.b64decode(marker), "<f8")
        return Packing.of(attributes, array.dtype, array.name)

    def _cells(self, array: Any) -> HostArray:
        return array[...]
