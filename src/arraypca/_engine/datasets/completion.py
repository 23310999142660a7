"""Copy a caller's table or array as the same kind of object, with guesses in its holes.

Floats keep their type. Any other column or array becomes float64, but only if it has a hole.
"""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np

from ..._backend.inputs import as_matrix, is_array, library_of, with_nan_replaced
from ..._backend.space import Array, HostArray
from ..._backend.sparse import is_sparse
from .dataset import Dataset

_LONGEST_EXACT_INTEGER = 2**53 - 1  # in float64, where 2**53 may be a rounded 2**53 + 1


def check_completable(X: Any, data: Dataset) -> None:
    """Raise a TypeError unless `impute` can give back a filled copy of this kind of `X`.

    It can for dense arrays, lists, files, and tables of pandas, polars or Arrow with a column for
    each feature. `data` is the dataset of `X`.
    """
    if data.density is not None or is_sparse(data.X):
        raise TypeError(
            "X is a sparse matrix, whose absent cells are zeros, so it has no holes to impute. "
            "Pass X.toarray(), with NaN in the cells that are missing."
        )
    is_table = _table_library(X) is not None and data.names is not None
    is_matrix = isinstance(X, list | tuple) or is_array(X) or library_of(X) == "xarray"
    is_stored = data.on_disk and library_of(X) != "anndata"
    if not (is_table or is_matrix or is_stored):
        raise TypeError(
            f"impute cannot give back this {type(X).__name__} of {library_of(X)}. Pass its numbers "
            "as an array, or as a table of pandas, polars or Arrow with a column for each feature."
        )


def completed(X: Any, data: Dataset, guesses: Array) -> Any:
    """Copy the caller's `X` as the same kind of object, with its holes filled from `guesses`.

    `data` is the dataset of `X`, with NaN in each hole. `guesses` has the same shape, and its other
    cells are ignored. Files and lists give a NumPy array. Floats keep their type. Any other column
    or array becomes float64 if it has a hole.
    """
    if library := _table_library(X):
        has_holes = np.isnan(data.X).any(axis=0)
        return _TABLES[library](X, _GuessedTable(data, guesses, has_holes))
    if data.on_disk:
        cells = data.take_as_stored(np.arange(data.shape[0]))
    else:
        cells = as_matrix(X) if is_array(X) and not np.ma.isMaskedArray(X) else data.X
    filled = with_nan_replaced(cells, guesses)
    if np.ma.isMaskedArray(X):
        return _masked(X, data, filled)
    return X.copy(data=filled) if library_of(X) == "xarray" else filled


@dataclass(frozen=True)
class _GuessedTable:
    """A whole table's numbers, with a guess for every cell, from which to fill its holes."""

    data: Dataset
    """The table's numbers as one matrix, with NaN in each hole."""
    guesses: HostArray
    """A matrix of the same shape, whose values are used only in the holes."""
    has_holes: HostArray
    """For each column, whether it has a hole."""

    def filled(self, index: int, is_float: bool) -> HostArray:
        """Give column number `index` as a NumPy vector, with guesses in its holes.

        `is_float` says whether the table stores that column as floats. If not, the result is
        float64, and an integer that float64 would round raises an error.
        """
        cells = self.data.X[:, index]
        if not is_float:
            _refuse_long_integers(cells, f"X has holes in {self.data.column(index)}")
        filled = with_nan_replaced(cells, self.guesses[:, index])
        return filled if is_float else filled.astype(np.float64)


def _pandas(table: Any, guessed: _GuessedTable) -> Any:
    """Copy a pandas DataFrame with its holes filled, keeping its index, names and `attrs`.

    `guessed` holds all of that table's numbers, a guess for every cell, and which columns have
    holes. A column with a hole becomes float64, or Float64 if it is nullable, unless it holds
    floats already. If that would round one of its integers, a ValueError is raised.
    """
    pandas = import_module("pandas")
    if set(table.dtypes) == {guessed.data.X.dtype}:  # a loop over 20,000 columns takes seconds
        filled = with_nan_replaced(guessed.data.X, guessed.guesses)
        result = pandas.DataFrame(filled, index=table.index.copy(), copy=False)
    else:
        result = pandas.DataFrame(
            _pandas_columns(table, guessed), index=table.index.copy(), copy=True
        )
    result.columns = table.columns.copy()
    return result.__finalize__(table)  # which copies `attrs`


def _pandas_columns(table: Any, guessed: _GuessedTable) -> dict[int, Any]:
    """Give a dict from the position of each column of a DataFrame to its values, holes filled.

    `guessed` holds all of that table's numbers, a guess for every cell, and which columns have
    holes. The values are pandas arrays. A column with no holes is not copied. Floats keep their
    type, and any other column with a hole becomes float64, or Float64 if it is nullable.
    """
    pandas = import_module("pandas")
    columns = dict[int, Any]()  # by position, as a name may stand for several
    for index, (_, column) in enumerate(table.items()):
        if not guessed.has_holes[index]:
            columns[index] = column.array
            continue
        is_float = column.dtype.kind == "f"
        is_nullable = getattr(column.dtype, "na_value", None) is pandas.NA
        floats = "Float64" if is_nullable else "float64"
        dtype = column.dtype if is_float else floats
        columns[index] = pandas.Series(guessed.filled(index, is_float)).astype(dtype).array
    return columns


def _polars(table: Any, guessed: _GuessedTable) -> Any:
    """Copy a polars DataFrame with its holes filled.

    `guessed` holds all of that table's numbers, a guess for every cell, and which columns have
    holes. A column with a hole becomes float64, unless it holds floats already. If that would round
    one of its integers, a ValueError is raised.
    """
    polars = import_module("polars")
    changed = []
    for index, (name, dtype) in enumerate(table.schema.items()):
        if guessed.has_holes[index]:
            column = polars.Series(name, guessed.filled(index, dtype.is_float()))
            changed.append(column.cast(dtype) if dtype.is_float() else column)
    return table.with_columns(changed)


def _arrow(table: Any, guessed: _GuessedTable) -> Any:
    """Copy an Arrow table or record batch with its holes filled, keeping its metadata.

    `guessed` holds all of that table's numbers, a guess for every cell, and which columns have
    holes. A column with a hole becomes float64, unless it holds floats already. If that would round
    one of its integers, a ValueError is raised.
    """
    pyarrow = import_module("pyarrow")
    columns = table.columns
    fields = list(table.schema)
    metadata = dict(table.schema.metadata or {})
    for index in np.flatnonzero(guessed.has_holes).tolist():
        is_float = pyarrow.types.is_floating(fields[index].type)
        if not is_float:
            fields[index] = fields[index].with_type(pyarrow.float64())
            _forget_pandas_type(metadata, fields[index].name)
        columns[index] = pyarrow.array(guessed.filled(index, is_float)).cast(fields[index].type)
    return type(table).from_arrays(columns, schema=pyarrow.schema(fields, metadata or None))


def _forget_pandas_type(metadata: dict[bytes, bytes], name: str) -> None:
    """Mark the column `name` as float64 in the note that pandas left in an Arrow schema, if any.

    Otherwise `to_pandas` would restore its old type. The schema's `metadata` is edited in place,
    and the note is not dropped, since it also describes the index.
    """
    if b"pandas" in metadata:
        described = json.loads(metadata[b"pandas"])
        for column in described["columns"]:
            if column["field_name"] == name:
                column.update(pandas_type="float64", numpy_type="float64", metadata=None)
        metadata[b"pandas"] = json.dumps(described).encode()


_TABLES: dict[str, Callable[[Any, _GuessedTable], Any]] = {
    "pandas": _pandas,
    "polars": _polars,
    "pyarrow": _arrow,
}


def _table_library(X: Any) -> str | None:
    """Give "pandas", "polars" or "pyarrow" if `X` is an object of that library, and else None.

    A subclass of pandas's DataFrame, such as that of GeoPandas, counts as pandas.
    """
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(X, pandas.DataFrame):
        return "pandas"
    return library_of(X) if library_of(X) in _TABLES else None


def _masked(X: Any, data: Dataset, filled: HostArray) -> Any:
    """Wrap `filled`, the values of the masked array `X` with holes filled, with no cell masked.

    Floats keep the type of `X`. For integers with holes, it raises an error if float64 would round
    any of them, which it looks for in `data`, the dataset of `X`.
    """
    if X.dtype.kind == "f":
        return np.ma.array(filled, X.dtype, mask=False)
    if np.ma.is_masked(X):
        _refuse_long_integers(data.X, "X has holes")
    return np.ma.array(filled, mask=False)


def _refuse_long_integers(cells: HostArray, subject: str) -> None:
    """Raise a ValueError if any of `cells` is 2**53 or more in size, which float64 may round.

    `subject` is the clause that opens the message, such as "X has holes".
    """
    if (np.abs(cells) > _LONGEST_EXACT_INTEGER).any():
        raise ValueError(
            f"{subject}, whose guesses need floats, but also integers of 2**53 or more, which "
            "floats would round. Convert them to floats first, or subtract an offset."
        )
