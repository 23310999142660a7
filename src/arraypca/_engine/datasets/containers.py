"""Find the matrix inside other libraries' containers, without importing those libraries."""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csc_array

from ..._backend.inputs import as_matrix, column_names, is_array, library_of, on_host
from ..._backend.space import HostArray
from ..._io.arrow import arrow_columns
from ..._io.binary.opened import Opened
from ..._io.matrix import FileMatrix


class Named(NamedTuple):
    """Rows that were loaded from a file, with the names that their columns had there."""

    values: HostArray
    names: list[str] | None


def unwrapped(X: Any) -> tuple[Any, list[Any] | None]:
    """Give the matrix inside a container such as an AnnData, and its columns' names or None.

    The matrix is a `FileMatrix` if it is on disk, and otherwise something that `as_matrix` takes. A
    column of vectors is stacked into rows. An ordinary array or table comes back as it is. A
    container that holds several matrices, or a lazy query, raises a TypeError.
    """
    library = library_of(X)
    if isinstance(X, Named):
        return X
    if is_anndata(X):
        return _of_anndata(X), list(X.var_names)
    if library == "anndata" and hasattr(X, "group"):  # the sparse matrix of a backed one
        return FileMatrix([Opened(X.group)]), None
    on_disk = library in ("h5py", "zarr") or (library == "xarray" and getattr(X, "chunks", None))
    if on_disk and len(getattr(X, "shape", ())) == 2:
        return FileMatrix([Opened(X)]), None
    if (
        library in ("h5py", "zarr", "datasets")
        and not hasattr(X, "dtype")
        and not hasattr(X, "column_name")
    ):
        raise TypeError(
            f"X is a {type(X).__name__} of {library}, which can hold several things. Pass one of "
            "them, as X['name'], or open_matrix of the path that it is saved at."
        )
    if library in ("dask", "dask_expr") and hasattr(X, "to_dask_array"):
        return _of_dask_table(X if X.ndim == 2 else X.to_frame())
    if is_query(X):
        raise TypeError(f"X is a lazy {type(X).__name__}. Pass X.collect().")
    if (names := column_names(X)) is None:
        vectors = _vectors(X, "X")
        return (X if vectors is None else vectors), None
    if len(names) == 1 and (vectors := _vectors(X[names[0]], f"Column {names[0]!r}")) is not None:
        return vectors, None
    if library == "pandas" and any(getattr(kind, "fill_value", None) == 0 for kind in X.dtypes):
        return _of_sparse_table(X), names
    return X, names


def is_query(X: Any) -> bool:
    """Tell whether X is a lazy query that has yet to be collected, such as polars's LazyFrame."""
    return hasattr(type(X), "columns") and hasattr(type(X), "explain")


def is_anndata(X: Any) -> bool:
    """Tell whether X is an AnnData, by the attributes of its class."""
    return hasattr(type(X), "var_names") and hasattr(type(X), "obs_names")


def row_labels(X: Any) -> Any:
    """Give the labels of X's rows: a pandas index, AnnData's names or a file's ids. Else None."""
    if is_anndata(X):
        return X.obs_names
    if isinstance(X, FileMatrix):
        return X.ids
    return X.index if library_of(X) == "pandas" and hasattr(X, "iloc") else None


def _of_anndata(annotated: Any) -> Any:
    """Give the matrix that an AnnData holds as its X, or raise a ValueError if it has none.

    A matrix in memory comes back as it is, and one that is backed by a file as a `FileMatrix`.
    """
    if (X := annotated.X) is None:
        raise ValueError("This AnnData has no X. Pass one of its layers, or a matrix of its obsm.")
    return unwrapped(X)[0]


def _of_dask_table(table: Any) -> tuple[Any, list[Any]]:
    """Convert a Dask DataFrame to a Dask array of one type, and give it with the columns' names.

    The partitions are computed once, to count their rows. A column that does not hold numbers or
    booleans raises a ValueError.
    """
    for name, kind in table.dtypes.items():
        if getattr(kind, "kind", "O") not in "biuf":
            raise ValueError(
                f"Column {name!r} of X holds {kind} values, but a Dask table must have only "
                "numbers. Drop it. For a column of vectors, pass open_matrix of its files."
            )
    dtype = as_matrix(table._meta_nonempty).dtype
    return table.astype(dtype).to_dask_array(lengths=True), list(table.columns)


def _of_sparse_table(table: Any) -> Any:
    """Convert a pandas table that has sparse columns to a SciPy CSC matrix.

    Columns that are not sparse, or whose fill value is not zero, are stored in full.
    """
    rows, values = list[HostArray](), list[HostArray]()
    for index, kind in enumerate(table.dtypes):
        if getattr(kind, "fill_value", None) == 0 and kind.subtype.kind in "biuf":
            cells = table.iloc[:, index].array
            rows.append(cells.sp_index.to_int_index().indices)
            values.append(cells.sp_values)
        else:
            rows.append(np.arange(len(table), dtype=np.int32))
            values.append(as_matrix(table.iloc[:, [index]])[:, 0])
    starts = np.cumsum([0, *map(len, rows)])
    return csc_array((np.concatenate(values), np.concatenate(rows), starts), shape=table.shape)


def _vectors(column: Any, subject: str) -> HostArray | None:
    """Stack a column that has a vector in each cell into a NumPy matrix, with a row for each.

    The column may be of polars, Arrow, pandas or NumPy, or a list of another library's tensors.
    Anything else gives None, as does a plain list of lists or of NumPy arrays. `subject` is what an
    error message calls the column, such as "X".
    """
    kind = getattr(column, "dtype", None)
    if hasattr(column, "to_arrow") and hasattr(kind, "inner"):  # polars's, with no need of pyarrow
        return _of_polars(column, subject)
    if hasattr(kind, "pyarrow_dtype"):
        column = column.array.__arrow_array__()
    if hasattr(column, "null_count") and hasattr(column, "type"):
        return _of_arrow(column, subject)
    holds_objects = isinstance(kind, np.dtype) and kind.kind == "O" and column.ndim == 1
    if not (holds_objects or isinstance(column, list | tuple)) or not len(column):
        return None
    cells = list(column)
    first = next((cell for cell in cells if cell is not None and not isinstance(cell, float)), None)
    is_tensor = is_array(first) and library_of(first) != "numpy"
    if is_tensor or (holds_objects and (is_array(first) or isinstance(first, list | tuple))):
        return _stacked([on_host(cell) for cell in cells], subject)
    return None


def _stacked(cells: list[HostArray], subject: str) -> HostArray:
    """Stack the vectors `cells` as the rows of a matrix. Each has the shape (p,) or (1, p).

    Any other shape, or another length than the first, raises a ValueError. `subject` is what an
    error message calls the column, such as "X".
    """
    for row, cell in enumerate(cells):
        if not cell.ndim or cell.shape[:-1] not in ((), (1,)):
            what = f"an array of shape {cell.shape}" if cell.ndim else repr(cell.item())
            raise ValueError(
                f"{subject} has {what} at row {row}, but each row must be one vector. Drop missing "
                "rows, and join batches with concatenate or torch.cat."
            )
        if cell.size != cells[0].size:
            raise _ragged(subject, row, cell.size, cells[0].size)
    return np.concatenate(cells, axis=None).reshape(len(cells), -1)


def _of_polars(column: Any, subject: str) -> HostArray:
    """Convert a polars column of lists or arrays to a NumPy matrix, with a row for each cell.

    A null cell, or rows of unequal lengths, raise a ValueError. `subject` is what an error message
    calls the column, such as "X".
    """
    if column.null_count():
        raise ValueError(
            f"{subject} has a null at row {column.is_null().arg_max()}. Drop such rows."
        )
    if hasattr(column.dtype, "size") or not len(column):
        return column.to_numpy()
    lengths = column.list.len().to_numpy()
    is_ragged = lengths != lengths[0]
    if is_ragged.any():
        row = int(is_ragged.argmax())
        raise _ragged(subject, row, lengths[row], lengths[0])
    return column.list.to_array(int(lengths[0])).to_numpy()


def _of_arrow(column: Any, subject: str) -> HostArray | None:
    """Convert an Arrow column of vectors to a NumPy matrix, with a row for each cell.

    Give None if it is empty or its cells are not vectors. A null cell, or rows of unequal lengths,
    raise a ValueError. A null within a vector becomes NaN, and the result is then float64.
    `subject` is what an error message calls the column, such as "X".
    """
    if arrow_columns.element_type(column.type) is None or not len(column):
        return None
    chunks = [chunk for chunk in getattr(column, "chunks", [column]) if len(chunk)]
    width = int(np.prod(arrow_columns.cell_shape(chunks[0].drop_null())))
    parts = list[HostArray]()
    first_row = 0
    try:
        for chunk in chunks:
            parts.append(arrow_columns.vectors(chunk, subject, first_row, width, holes=True))
            first_row += len(chunk)
    except ValueError as error:
        raise ValueError(f"X is not a matrix: {error}.") from None
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _ragged(subject: str, row: int, size: int, usual: int) -> ValueError:
    """Make the error for row number `row`, which has `size` values where the first has `usual`.

    `subject` is what an error message calls the column, such as "X".
    """
    return ValueError(
        f"{subject} must have rows of one length, but row {row} has {size} values and the first "
        f"has {usual}. Pad or drop the others."
    )
