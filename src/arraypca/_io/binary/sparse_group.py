"""Read a sparse matrix as AnnData stores it: a group of three flat arrays, in HDF5 or zarr."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array, hstack

from ..._backend import sparse
from ..._backend.space import HostArray
from ..spool import Spool

PARTS = ("indptr", "indices", "data")
"""The names of the arrays in such a group."""

# About this many stored cells are spooled at once, or more of a large matrix by columns.
_ENTRIES_AT_ONCE = 2**22


def is_sparse_group(node: Any) -> bool:
    return _format(node) in ("csr", "csc")


def _format(node: Any) -> str:
    """Give the sparse format that a group's attributes name, such as "csr", or else ""."""
    name = node.attrs.get("encoding-type", node.attrs.get("h5sparse_format", ""))
    return str(name.decode() if isinstance(name, bytes) else name).removesuffix("_matrix")


class SparseGroup:
    """A reader that gives the rows of a stored CSR or CSC matrix as canonical CSR.

    A matrix that is compressed, or is stored by columns, would be slow to read in every pass. It is
    spooled once, as one or more matrices by rows that stand side by side.
    """

    def __init__(self, group: Any) -> None:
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
        self._is_clean = np.zeros(len(pointers) - 1, bool)
        self._index_type = np.int32 if max(self.shape) < 2**31 else np.int64
        # Only h5py has the attribute `compression`, so a zarr array counts as compressed.
        is_plain = not getattr(group["data"], "compression", True)
        self._spooled = None if self._by_rows and is_plain else self._spool(group)

    def reader(self, group: Any) -> Any:
        """Give the `Fetch` function that reads CSR rows from the open `group` or the spools."""
        arrays = group["indices"], group["data"]

        def fetch(start: int, stop: int) -> tuple[int, Any]:
            if self._spooled is None:
                return start, self._lines(*arrays, start, stop)
            parts = [
                rows_between(pointers[start : stop + 1], indices, values, width)
                for pointers, indices, values, width in self._spooled
            ]
            return start, parts[0] if len(parts) == 1 else hstack(parts, format="csr")

        return fetch

    def _lines(self, indices: Any, values: Any, start: int, stop: int) -> Any:
        """Read the rows from `start` to `stop` as canonical CSR, and refuse an index out of range.

        If the matrix is stored by columns, read those columns as the rows.
        """
        width = self.shape[1] if self._by_rows else self.shape[0]
        lines = rows_between(self._pointers[start : stop + 1], indices, values, width)
        if not self._is_clean[start:stop].all():
            if lines.nnz and not 0 <= lines.indices.min() <= lines.indices.max() < width:
                raise ValueError("its sparse matrix is damaged: an index is out of range")
            unchecked = csr_array((lines.data, lines.indices, lines.indptr), lines.shape)
            self._is_clean[start:stop] = unchecked.has_canonical_format
            return sparse.canonical(unchecked)
        return lines

    def _spool(self, group: Any) -> list[tuple[Spool, Spool, Spool, int]]:
        """Copy the matrix to spools, as one or more CSR matrices that stand side by side.

        Return the spools of each one's row pointers, column indices and values, and its width.
        """
        pointers = self._pointers
        arrays = (group["indices"], group["data"])
        spooled = list[Any]()
        step = max(_ENTRIES_AT_ONCE, 0 if self._by_rows else self.n_stored // 32)  # few open files
        cuts = np.unique(
            np.r_[0, pointers.searchsorted(np.arange(step, self.n_stored, step)), len(pointers) - 1]
        )
        for start, stop in zip(cuts[:-1].tolist(), cuts[1:].tolist(), strict=True):
            rows = self._lines(*arrays, start, stop)
            rows = rows if self._by_rows else rows.T.tocsr()
            if not (self._by_rows and spooled):
                spooled.append(
                    (Spool(np.int64), Spool(self._index_type), Spool(self.dtype), rows.shape[1])
                )
                spooled[-1][0].append(np.zeros(1))
            starts, indices, values, _ = spooled[-1]
            starts.append(rows.indptr[1:].astype(np.int64) + len(values))
            indices.append(rows.indices)
            values.append(rows.data)
        return spooled


def rows_between(pointers: HostArray, indices: Any, values: Any, width: int) -> Any:
    """Build a CSR matrix with `width` columns from a run of row `pointers` into flat arrays.

    `indices` and `values` are the arrays of the whole matrix, which is taken to be canonical.
    """
    entries = slice(int(pointers[0]), int(pointers[-1]))
    columns = indices[entries]
    stored = values[entries]
    index_type = np.int32 if columns.dtype == np.int32 and len(columns) < 2**31 else np.int64
    stored = stored.astype(stored.dtype.newbyteorder("="), copy=False)
    return sparse.by_rows(
        stored,
        columns.astype(index_type, copy=False),
        (pointers - pointers[0]).astype(index_type),
        width,
    )
