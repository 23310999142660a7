"""Find an AnnData file's matrices and names, in HDF5 or zarr.

Its tables, `obs` and `var`, have had three layouts:

- Before anndata 0.7, a table is an array of records whose first field is the index. The categories
  of a column are in `uns`. `obsm` is such an array too, with a matrix in each field.
- In 0.7, a table is a group of plain arrays, with their categories in `__categories`.
- Since 0.8, each column of that group names its own encoding.

anndata reads a single column only in the last layout. Its readers of the first two load every
matrix but X into memory, so those layouts are read here.

A node is an array or a group of h5py or zarr, and `root` is the top group of the open file.
"""

from typing import Any

import numpy as np

from ..._backend.space import HostArray
from ..._extras import extra
from ..readings import listed

OBS_NAMES = "obs_names"
"""The `id_column` that stands for the names of an AnnData's rows."""

# The first part of a matrix's path decides which table names its columns.
_GENE_TABLES = {"X": "var", "layers": "var", "raw": "raw/var", "raw.X": "raw.var"}


class Field:
    """One field of an HDF5 or zarr array of records, which holds a matrix and acts as an array."""

    def __init__(self, records: Any, name: str) -> None:
        """Wrap the field `name` of the stored array `records`, which has a record for each row."""
        self.records = records
        self.name = name
        self.dtype = records.dtype[name].base
        self.shape = records.shape + records.dtype[name].shape
        self.chunks = records.chunks
        self.attrs = dict[str, Any]()

    def __getitem__(self, index: tuple[slice, ...]) -> HostArray:
        return self.records[index][self.name]


def is_annotated(root: Any) -> bool:
    """Tell whether a file's top node is an AnnData: a group with the tables `obs` and `var`."""
    if hasattr(root, "shape"):
        return False
    return all(name in root and _is_table(root[name]) for name in ("obs", "var"))


def matrix_names(root: Any) -> list[str]:
    """List the paths of an AnnData's matrices that have a row for each observation.

    X and the raw X come first, if they exist. Then come the members of `layers` and `obsm`, sorted,
    such as "layers/counts" and "obsm/X_pca". `root` is the file's top group.
    """
    outer = [name for name in ("X", "raw/X", "raw.X") if name in root]
    return outer + sorted(_paths_within(root, "layers") + _paths_within(root, "obsm"))


def matrix(root: Any, name: str) -> Any:
    """Find an AnnData's matrix by its path, such as "obsm/X_pca", without reading its values.

    The result is a stored array, the group of a sparse matrix, or a `Field` if the matrix is part
    of an array of records. `root` is the file's top group.
    """
    parent, _, field = name.partition("/")
    if field and _is_records(root[parent]):
        return Field(root[parent], field)
    return root[name]


def gene_names(root: Any, matrix_name: str) -> list[str] | None:
    """Read the names of the columns of the AnnData matrix whose path is `matrix_name`.

    They are the index of `var`, or of the raw `var` for the raw X. A matrix of `obsm` gives None.
    """
    table = _GENE_TABLES.get(matrix_name.partition("/")[0])
    if table is None:
        return None
    return list(map(str, _column(root, table, _index_name(root[table]))))


def check_obs_column(root: Any, name: str, use: str) -> None:
    """Raise a ValueError unless `name` is "obs_names" or a column of an AnnData's table `obs`.

    The error lists the columns, and quotes the `use` for which this one was wanted, such as "ids".
    """
    known = [OBS_NAMES, *(column for column in _members(root["obs"]) if column != "__categories")]
    if name not in known:
        raise ValueError(f"it has no {name!r} for {use}. Its obs has {listed(known)}")


def obs_column(root: Any, name: str) -> HostArray:
    """Read a column of an AnnData's table `obs` as a flat array, with None for missing values.

    The name "obs_names" stands for the table's index. `root` is the file's top group.
    """
    return _column(root, "obs", _index_name(root["obs"]) if name == OBS_NAMES else name)


def _is_records(node: Any) -> bool:
    """Tell whether an HDF5 or zarr node is an array of records, which has named fields."""
    return hasattr(node, "dtype") and node.dtype.names is not None


def _is_table(node: Any) -> bool:
    """Tell whether a node is an AnnData table: an array of records, or a group with an index."""
    return _is_records(node) or "_index" in node.attrs


def _members(node: Any) -> list[str]:
    """List the names of the fields of an array of records, or of the contents of a group."""
    return list(node.dtype.names if _is_records(node) else node)


def _paths_within(root: Any, parent: str) -> list[str]:
    """List the paths of the members of the node `parent` in `root`, such as "layers/counts".

    The list is empty if there is no such node. If zarr cannot open it, the list is just `[parent]`.
    """
    try:
        node = root[parent]
    except KeyError:
        return []
    except ValueError:  # zarr 3 cannot open records that hold matrices, but X can still be read
        return [parent]
    return [f"{parent}/{name}" for name in _members(node)]


def _index_name(table: Any) -> str:
    """Give the name of the column that holds the index, or row names, of an AnnData's table."""
    return table.dtype.names[0] if _is_records(table) else table.attrs["_index"]


def _column(root: Any, table_name: str, name: str) -> HostArray:
    """Read the column `name` of the AnnData table at the path `table_name`, as a flat array.

    The table may be of any version of anndata. A categorical column gives its categories' values,
    and a missing value is None.
    """
    table = root[table_name]
    if _is_records(table):
        return _old_column(table[...][name], _categories_in_uns(root, name))
    if "encoding-type" not in table[name].attrs:
        return _old_column(table[name][...], table.get(f"__categories/{name}"))
    column = extra("anndata.io", "anndata", "Reading an AnnData file").read_elem(table[name])
    if hasattr(column, "isna") and column.isna().any():
        return np.where(column.isna(), np.array(None), column.astype(object))
    return np.asarray(column)


def _categories_in_uns(root: Any, name: str) -> Any:
    """Find the stored array of categories for the column `name`, or None if there is none.

    Before anndata 0.7 they are at "uns/<name>_categories" in the file's top group, `root`. An array
    that zarr cannot open is a ValueError.
    """
    try:
        return root.get(f"uns/{name}_categories")
    except ValueError as error:
        raise ValueError(
            f"zarr 3 cannot open the categories of {name!r} ({error}). Take {OBS_NAMES!r} as the "
            "ids, or load the store with zarr 2 and save it again"
        ) from error


def _old_column(stored: HostArray, categories: Any) -> HostArray:
    """Turn the `stored` cells of a column from before anndata 0.8 into its values.

    `categories` is the file's array of the column's categories, or None. With one, stored integers
    are indices into it, where -1 gives None and any other outside it is an error. Bytes become
    `str`.
    """
    if categories is None or stored.dtype.kind not in "iu":
        return _with_text_decoded(stored)
    labels = _with_text_decoded(np.ravel(categories[...]))
    if ((stored < -1) | (stored >= len(labels))).any():
        raise ValueError(f"a column refers to a category that is not in {categories.name!r}")
    if (stored < 0).any():
        return np.append(labels.astype(object), np.array([None]))[stored]  # -1 marks a missing one
    return labels[stored]


def _with_text_decoded(values: HostArray) -> HostArray:
    """Decode each `bytes` in a flat array as UTF-8, and give an array of Python objects.

    An array that is neither of bytes nor of objects is returned as it is.
    """
    if values.dtype.kind not in "SO":
        return values
    cells = values.tolist()
    return np.array([cell.decode() if isinstance(cell, bytes) else cell for cell in cells], object)
