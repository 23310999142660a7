"""Read a dataset of an HDF5 file. MATLAB's files and AnnData's are among those."""

import math
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from ..._backend.space import HostArray
from .. import encoded
from ..readings import Entry, Key
from ..shard import array_entry, array_problem
from .packing import Packing
from .tree import Tree, shape_of

# A dataset's own fill value marks a missing cell only if it is at least this far from zero. A
# judgement: 99 and -99 are the smallest of the usual markers (999, -9999...), while a smaller fill
# value, such as 0 or -1, is likely to be a real value too.
_SMALLEST_MARKER = 99


class Hdf5(Tree):
    """An HDF5 file, of which one dataset or one of AnnData's sparse matrices is read."""

    @property
    def _h5py(self) -> Any:
        return self._library("h5py", "hdf5")

    def _root(self) -> AbstractContextManager[Any]:
        return self._h5py.File(self.path, "r")

    def _paths(self, root: Any, key: Key) -> list[str]:
        names = _names(root, self._h5py)
        is_other = (
            isinstance(key, str) and key not in names and root.get(key, getlink=True) is not None
        )
        return [*names, str(key)] if is_other else names

    def _entry(self, root: Any, name: str) -> Entry:
        return _entry(root, name, self._h5py)

    def _packing_of(self, array: Any) -> Packing:
        stored = array.dtype.base
        fill_status = array.id.get_create_plist().fill_value_defined()
        marks_missing = (
            fill_status == self._h5py.h5d.FILL_VALUE_USER_DEFINED
            and stored.itemsize > 1  # data in bytes, such as pixels, often uses all 256 values
            # As integers, abs(-32768) would overflow int16 and stay negative.
            and np.all(np.abs(np.asarray(array.fillvalue, np.float64)) >= _SMALLEST_MARKER)
        )
        return Packing.of(
            array.attrs, stored, array.name, np.ravel(array.fillvalue) if marks_missing else None
        )

    def _cells(self, array: Any) -> HostArray:
        return (array.asstr("utf-8") if self._h5py.check_string_dtype(array.dtype) else array)[...]


def _names(file: Any, h5py: Any) -> list[str]:
    """List each dataset's path once, and that of each link that leads out or nowhere."""
    links = list[str]()
    file.visit_links(links.append)
    names = list[str]()
    file.visititems(lambda name, item: names.append(name) if hasattr(item, "shape") else None)
    return names + [name for name in links if _link_problem(file, name, h5py)]


def _link_problem(file: Any, name: str, h5py: Any) -> str | None:
    """Say why `name` cannot be read if it is an external or a broken link, or else return None."""
    link = file.get(name, getlink=True)
    if isinstance(link, h5py.ExternalLink):
        return f"is a link to {link.path!r} in another file, {link.filename!r}. Open that file"
    if isinstance(link, h5py.SoftLink) and file.get(name) is None:
        return f"is a link to {link.path!r}, which does not exist"
    return None


def _entry(file: Any, name: str, h5py: Any) -> Entry:
    """Describe the dataset, group or link `name` as an `Entry`, with any reason not to read it."""
    if problem := _link_problem(file, name, h5py):
        return Entry(name, "vectors", problem=problem)
    dataset = file[name]
    if isinstance(dataset, h5py.Group):
        kind = "a sparse matrix. Load it with SciPy" if "indptr" in dataset else "a group"
        return Entry(name, "label", problem=f"is {kind}")
    shape = shape_of(dataset)
    dtype = dataset.dtype.base
    if h5py.check_string_dtype(dtype) and len(shape) == 1:
        cells = [_as_text(cell) for cell in dataset[:16].tolist()]
        return encoded.entry(name, "text", cells, rows=shape[0])
    if h5py.check_string_dtype(dtype) or "char" in str(dataset.attrs.get("MATLAB_class")):
        return Entry(name, "label", problem="holds text, not real numbers")
    if h5py.check_vlen_dtype(dtype):
        return Entry(name, "vectors", problem="holds arrays of varying length. Save a 2D dataset")
    problem = array_problem(shape, dtype) or _storage_problem(dataset, h5py)
    if dtype.kind == "V" and dtype.name != "bfloat16":  # a record or a blob may hold many numbers
        return Entry(name, "other", math.prod(shape) * dtype.itemsize // 4, problem=problem)
    return array_entry(name, shape, dtype.kind in "iu", problem)


def _as_text(cell: bytes) -> str | bytes:
    """Decode a cell if it is UTF-8, and otherwise keep its bytes. HDF5 has one type for both."""
    text = cell.decode(errors="replace")
    return cell if "\ufffd" in text else text


def _storage_problem(dataset: Any, h5py: Any) -> str | None:
    """Say why a dataset's values cannot all be read from this file, or return None if they can.

    HDF5 reads whatever is absent as the fill value, so all of a dataset must be in the file.
    """
    if dataset.is_virtual:
        sources = sorted({source.file_name for source in dataset.virtual_sources()})
        return f"is a virtual dataset. Open the files that it maps, such as {sources[:3]}"
    if dataset.external:
        return f"is stored in an external file, {dataset.external[0][0]!r}. Copy it into this one"
    settings = dataset.id.get_create_plist()
    for code, _, _, name in map(settings.get_filter, range(settings.get_nfilters())):
        if not h5py.h5z.filter_avail(code):
            return (
                f"is compressed by the HDF5 filter {code} ({name.decode(errors='replace')!r}), "
                "which is not installed. Run `pip install hdf5plugin`, and import it first"
            )
    if dataset.chunks:
        counts = (math.ceil(a / b) for a, b in zip(dataset.shape, dataset.chunks, strict=True))
        whole = dataset.id.get_num_chunks() >= math.prod(counts)
    else:
        whole = dataset.id.get_storage_size() >= dataset.nbytes
    return None if whole else f"claims shape {dataset.shape}, but not all of it is in the file"
