"""Read a sparse matrix as AnnData stores it: a group of three flat arrays, in HDF5 or zarr."""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, hstack

from ..._backend import sparse
from ..._backend.space import HostArray
from ..shard import Fetch
from ..spool import Spool

PARTS = ("indptr", "indices", "data")
"""The names of the arrays in such a group."""

# About this many stored cells are spooled at once. A judgement: they take tens of MiB, and far
# fewer would cut a matrix by columns into needlessly many strips.
_CELLS_AT_ONCE = 2**22
# A larger matrix by columns is cut into about this many strips. A judgement: more would keep more
# files open and be joined in every read, and with fewer each takes more memory to transpose.
_MOST_STRIPS = 32


class _Strip(NamedTuple):
    """All the rows of some adjacent columns of a sparse matrix, as CSR's arrays in spools."""

    pointers: Spool
    """Where each row's cells start in `indices` and `values`, and then their total number."""
    indices: Spool
    """The column of each stored cell, counted from the strip's first."""
    values: Spool
    width: int


def is_sparse_group(node: Any) -> bool:
    """Tell whether the attributes of an HDF5 or zarr group say that it is a CSR or CSC matrix."""
    return _format(node) in ("csr", "csc")


def _format(node: Any) -> str:
    """Give the encoding that an HDF5 or zarr node's attributes name, such as "csr", or else ""."""
    name = node.attrs.get("encoding-type", node.attrs.get("h5sparse_format", ""))
    return str(name.decode() if isinstance(name, bytes) else name).removesuffix("_matrix")


class SparseGroup:
    """A reader that gives the rows of a stored CSR or CSC matrix as canonical CSR.

    Canonical means that each row's indices are sorted and distinct. A matrix that is compressed, or
    is stored by columns, would be slow to read in every pass. It is spooled once, as one or more
    strips: CSR matrices that stand side by side.
    """

    def __init__(self, group: Any) -> None:
        """Read and check the shape and pointers of an HDF5 or zarr `group`. Spool it if need be."""
        rows, columns = map(int, group.attrs.get("shape", group.attrs.get("h5sparse_shape")))
        self.shape = (rows, columns)
        self.dtype = np.dtype(group["data"].dtype).newbyteorder("=")
        self._by_rows = _format(group) == "csr"
        self._pointers = np.asarray(group["indptr"][:], np.int64)
        pointers = self._pointers
        lengths = {group[name].shape[0] for name in ("indices", "data")}
        n_lines = rows if self._by_rows else columns
        rising = len(pointers) == n_lines + 1 and (np.diff(pointers) >= 0).all()
        if not (rising and pointers[0] == 0 and lengths == {pointers[-1]}):
            raise ValueError("its sparse matrix is damaged: indptr does not match the entries")
        self.n_stored = int(pointers[-1])
        # This marks each stored row, or column, that has been checked and found canonical.
        self._is_canonical = np.zeros(len(pointers) - 1, bool)
        self._index_type = np.int32 if max(self.shape) < 2**31 else np.int64
        # Only h5py has the attribute `compression`, so a zarr array counts as compressed.
        is_compressed = bool(getattr(group["data"], "compression", True))
        # This is None if the rows are read straight from the file.
        self._strips = self._spool(group) if is_compressed or not self._by_rows else None

    def reader(self, group: Any) -> Fetch:
        """Give a fetch, which returns `start` and exactly the rows up to `stop`, as CSR.

        `group` is the matrix's HDF5 or zarr group, and must stay open while the fetch is used. The
        rows come from there, or from the spools if the matrix was spooled.
        """
        arrays = group["indices"], group["data"]

        def fetch(start: int, stop: int) -> tuple[int, Any]:
            if self._strips is None:
                return start, self._lines(*arrays, start, stop)
            parts = [
                rows_between(pointers[start : stop + 1], indices, values, width)
                for pointers, indices, values, width in self._strips
            ]
            return start, parts[0] if len(parts) == 1 else hstack(parts, format="csr")

        return fetch

    def _lines(self, indices: Any, values: Any, start: int, stop: int) -> Any:
        """Read the rows from `start` up to `stop` as CSR, with sorted and distinct indices.

        If the matrix is stored by columns, read those columns, and give each as a row. `indices`
        and `values` are the group's stored arrays `indices` and `data`. An index that is out of
        range is a ValueError.
        """
        width = self.shape[1] if self._by_rows else self.shape[0]
        lines = rows_between(self._pointers[start : stop + 1], indices, values, width)
        if not self._is_canonical[start:stop].all():
            if lines.nnz and not 0 <= lines.indices.min() <= lines.indices.max() < width:
                raise ValueError("its sparse matrix is damaged: an index is out of range")
            # A new matrix lacks the mark of being canonical, so SciPy really checks it. Lines that
            # pass are never checked again, and the others are repaired at each read.
            unchecked = csr_array((lines.data, lines.indices, lines.indptr), lines.shape)
            self._is_canonical[start:stop] = unchecked.has_canonical_format
            return sparse.canonical(unchecked)
        return lines

    def _spool(self, group: Any) -> list[_Strip]:
        """Copy the matrix in an HDF5 or zarr `group` to temporary files, in CSR form.

        Return its strips from left to right, each of which has all the rows of some adjacent
        columns. A CSR matrix becomes one strip. A CSC matrix is transposed some columns at a time,
        and each such part is a strip.
        """
        pointers = self._pointers
        arrays = (group["indices"], group["data"])
        strips = list[_Strip]()
        step = max(_CELLS_AT_ONCE, 0 if self._by_rows else self.n_stored // _MOST_STRIPS)
        # Cut between the stored rows, or columns, after about every `step` cells.
        cuts = np.unique(
            np.r_[0, pointers.searchsorted(np.arange(step, self.n_stored, step)), len(pointers) - 1]
        )
        for start, stop in zip(cuts[:-1].tolist(), cuts[1:].tolist(), strict=True):
            rows = self._lines(*arrays, start, stop)
            rows = rows if self._by_rows else rows.T.tocsr()
            # More columns start a new strip, while more rows lengthen the only one.
            if not strips or not self._by_rows:
                strips.append(self._empty_strip(rows.shape[1]))
            strip = strips[-1]
            strip.pointers.append(rows.indptr[1:].astype(np.int64) + len(strip.values))
            strip.indices.append(rows.indices)
            strip.values.append(rows.data)
        return strips

    def _empty_strip(self, width: int) -> _Strip:
        """Make the three spools of a CSR matrix that has `width` columns and no rows yet."""
        strip = _Strip(Spool(np.int64), Spool(self._index_type), Spool(self.dtype), width)
        strip.pointers.append(np.zeros(1))
        return strip


def rows_between(pointers: HostArray, indices: Any, values: Any, width: int) -> Any:
    """Read some consecutive rows of a stored CSR matrix of `width` columns, as SciPy's CSR.

    `pointers` is the part of its `indptr` for those rows, and so is one longer than their number.
    `indices` and `values` are the whole matrix's flat arrays, on disk or in memory. The result is
    marked, with no check, as having sorted and distinct indices in each row.
    """
    cells = slice(int(pointers[0]), int(pointers[-1]))
    columns = indices[cells]
    stored = values[cells]
    index_type = np.int32 if columns.dtype == np.int32 and len(columns) < 2**31 else np.int64
    stored = stored.astype(stored.dtype.newbyteorder("="), copy=False)
    return sparse.csr_from_arrays(
        stored,
        columns.astype(index_type, copy=False),
        (pointers - pointers[0]).astype(index_type),
        width,
    )
