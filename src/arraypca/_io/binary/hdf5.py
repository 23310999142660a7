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
# This many cells of text are read to tell whether they hide numbers. Each may be long.
_SAMPLED_CELLS = 16


class Hdf5(Tree):
    """An HDF5 file, of which one dataset or one of AnnData's sparse matrices is read."""

    @property
    def _h5py(self) -> Any:
        """The module h5py, which is imported when it is first needed."""
        return self._library("h5py", "hdf5")

    def _root(self) -> AbstractContextManager[Any]:
        """Open the file to read it, as an `h5py.File` for a `with` block."""
        return self._h5py.File(self.path, "r")

    def _paths(self, root: Any, key: Key) -> list[str]:
        """List the paths of the datasets, and of the external or broken links, in the file `root`.

        If `key` is the path of anything else in the file, such as a group or a second link to a
        dataset, it is added at the end, so that it can be read or its error explained.
        """
        names = _names(root, self._h5py)
        is_unlisted = (
            isinstance(key, str) and key not in names and root.get(key, getlink=True) is not None
        )
        return [*names, str(key)] if is_unlisted else names

    def _entry(self, root: Any, name: str) -> Entry:
        """Describe the dataset, group or link at the path `name` in `root` as an `Entry`."""
        return _entry(root, name, self._h5py)

    def _problem_in_storage(self, root: Any, name: str) -> str | None:
        """Say why the node at the path `name` in `root` is not all in this file, or give None.

        It may be an external or broken link, or a dataset that is stored elsewhere, needs a missing
        filter or was not written in full. The reason is the end of a sentence about the node.
        """
        if problem := _link_problem(root, name, self._h5py):
            return problem
        node = root[name]
        return _storage_problem(node, self._h5py) if hasattr(node, "shape") else None

    def _packing_of(self, array: Any) -> Packing:
        """Read the scale, the offset and the marks of missing values of an h5py dataset.

        They come from its netCDF attributes. HDF5's own fill value, which is left in cells that
        were never written, also marks a missing value if the writer set it, it is 99 or more in
        size, and the type has more than one byte.
        """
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
        """Read all of an h5py dataset into a NumPy array, with any text decoded as UTF-8."""
        return (array.asstr("utf-8") if self._h5py.check_string_dtype(array.dtype) else array)[...]


def _names(file: Any, h5py: Any) -> list[str]:
    """List the path of each dataset in an open HDF5 `file`, then of each external or broken link.

    A dataset that has several paths is listed under only one. `h5py` is that module.
    """
    links = list[str]()
    file.visit_links(links.append)
    names = list[str]()
    file.visititems(lambda name, item: names.append(name) if hasattr(item, "shape") else None)
    return names + [name for name in links if _link_problem(file, name, h5py)]


def _link_problem(file: Any, name: str, h5py: Any) -> str | None:
    """Say why the path `name` in an HDF5 file is unreadable, if it is an external or broken link.

    The reason is the end of a sentence about it, such as "is a link to ...". Anything else gives
    None.
    """
    link = file.get(name, getlink=True)
    if isinstance(link, h5py.ExternalLink):
        return f"is a link to {link.path!r} in another file, {link.filename!r}. Open that file"
    if isinstance(link, h5py.SoftLink) and file.get(name) is None:
        return f"is a link to {link.path!r}, which does not exist"
    return None


def _entry(file: Any, name: str, h5py: Any) -> Entry:
    """Describe the dataset, group or link at the path `name` in an HDF5 `file` as an `Entry`.

    Its `problem` says why it cannot be read as a matrix, or is None. A group, or text that hides no
    numbers, is a "label", which is never taken for the data. An external or broken link and a
    ragged dataset are unreadable "vectors", which may be the data. `h5py` is that module.
    """
    if problem := _link_problem(file, name, h5py):
        # It may lead to the real data, so it is a reading and no other array is taken in silence.
        return Entry(name, "vectors", problem=problem)
    dataset = file[name]
    if isinstance(dataset, h5py.Group):
        what = "a sparse matrix. Load it with SciPy" if "indptr" in dataset else "a group"
        return Entry(name, "label", problem=f"is {what}")
    shape = shape_of(dataset)
    dtype = dataset.dtype.base
    if h5py.check_string_dtype(dtype) and len(shape) == 1:
        cells = [_as_text(cell) for cell in dataset[:_SAMPLED_CELLS].tolist()]
        return encoded.entry(name, "text", cells, rows=shape[0])
    if h5py.check_string_dtype(dtype) or "char" in str(dataset.attrs.get("MATLAB_class")):
        return Entry(name, "label", problem="holds text, not real numbers")
    if h5py.check_vlen_dtype(dtype):
        return Entry(name, "vectors", problem="holds arrays of varying length. Save a 2D dataset")
    problem = array_problem(shape, dtype) or _storage_problem(dataset, h5py)
    if dtype.kind == "V" and dtype.name != "bfloat16":  # a record or a blob may hold many numbers
        size = math.prod(shape) * dtype.itemsize // 4  # as many as if they were float32
        return Entry(name, "other", size, problem=problem)
    return array_entry(name, shape, dtype.kind in "iu", problem)


def _as_text(cell: bytes) -> str | bytes:
    """Decode a cell if it is UTF-8, and otherwise keep its bytes. HDF5 has one type for both."""
    text = cell.decode(errors="replace")
    return cell if "\ufffd" in text else text


def _storage_problem(dataset: Any, h5py: Any) -> str | None:
    """Say why an h5py dataset cannot all be read from its own file, or return None if it can.

    It cannot if it is virtual or external, needs a filter that is not installed, or was not written
    in full, as HDF5 would read what is absent as the fill value. The reason is the end of a
    sentence about the dataset, such as "is a virtual dataset...".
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
        counts = (
            math.ceil(length / step)
            for length, step in zip(dataset.shape, dataset.chunks, strict=True)
        )
        is_whole = dataset.id.get_num_chunks() >= math.prod(counts)
    else:
        is_whole = dataset.id.get_storage_size() >= dataset.nbytes
    return None if is_whole else f"claims shape {dataset.shape}, but not all of it is in the file"
