"""Describe Arrow columns, and convert their values to NumPy arrays."""

import math
import re
from typing import Any

import numpy as np

from ..._backend.integers import beyond_double
from ..._backend.space import HostArray
from .. import encoded
from ..readings import IS_EMPTY, Entry
from ..refusal import MissingCell
from ..shard import as_rows

_FLOATS = {"halffloat": "float16", "float": "float32", "double": "float64"}
# pandas or polars gives one of these types to a column that is all blank.
_TYPES_OF_BLANKS = ("null", "string", "large_string", "string_view")
_SPARK_FIELDS = ["type", "size", "indices", "values"]


def numpy_type(kind: Any) -> np.dtype[Any] | None:
    """Give the NumPy type for an Arrow type of real numbers, or None for any other type."""
    name = str(kind)
    if re.fullmatch(r"u?int\d+|bool", name):
        return np.dtype(name)
    name = "double" if name.startswith("decimal") else name
    return np.dtype(_FLOATS[name]) if name in _FLOATS else None


def element_type(kind: Any) -> np.dtype[Any] | None:
    """Give the NumPy type of the numbers in an Arrow type of vectors, or None for other types.

    Vectors are lists, nested or not, or Spark's structs.
    """
    kind = getattr(kind, "storage_type", kind)
    if _is_spark(kind):
        kind = kind.field("values").type
    if not _is_list(kind):
        return None
    return numpy_type(kind.value_type) or element_type(kind.value_type)


def entry(name: str, kind: Any, sample: Any) -> Entry:
    """Describe a column as an `Entry`, from its Arrow type `kind` and its first values.

    For a column of plain numbers, `sample` may be None.
    """
    if (dtype := numpy_type(kind)) is not None:
        known = None if sample is None else numbers(sample.drop_null(), name, 0)
        return Entry(name, "column", integers=dtype.kind != "f", sample=known)
    sample = sample.drop_null()
    if (dtype := element_type(kind)) is not None:
        shape = cell_shape(sample)
        problem = None
        if _is_spark(kind) and 0 in sample.field("type").to_pylist():
            problem = "holds Spark's sparse vectors. Save them dense, with vector_to_array"
        elif len(sample) and 0 in shape:
            problem = "has an empty vector in its first row. Drop such rows"
        elif as_rows((2, *shape)) is None:
            problem = f"holds a tensor of shape {shape} in each row. Save one vector a row"
        return Entry(name, "vectors", math.prod(shape), dtype.kind != "f", problem)
    if not len(sample) and str(kind) in _TYPES_OF_BLANKS:
        return Entry(name, "label", problem=IS_EMPTY)
    may_hide_numbers = kind.num_fields or re.search("string|binary|json", str(kind))
    return encoded.entry(name, str(kind), sample.to_pylist() if may_hide_numbers else [])


def cell_shape(column: Any) -> tuple[int, ...]:
    """Give the shape of the first cell of a column of vectors."""
    if hasattr(column.type, "shape"):  # a tensor, which is stored flat
        return tuple(column.type.shape)
    return _nesting(_lists(column[:1], "", 0, strict=False))


def vectors(column: Any, name: str, first_row: int, width: int, holes: bool = False) -> HostArray:
    """Convert an Arrow column of vectors to a NumPy matrix with `width` columns.

    A row of another length is an error, and so is a null, though a null within a vector is NaN if
    `holes`. `name` and `first_row` serve to locate the error.
    """
    values = _lists(column, name, first_row)
    per_row = 1
    while _is_list(values.type):
        lengths = numbers(values.value_lengths(), name, first_row, per_row)
        usual = width // per_row if numpy_type(values.type.value_type) else int(lengths[0])
        if usual * per_row not in (1, width):  # only one depth may have lists longer than 1
            raise ValueError(
                f"row {first_row} has {usual} lists in {name!r}, but should be one vector of "
                f"{width} values"
            )
        if (odd := np.flatnonzero(lengths != usual)).size:
            place = int(odd[0])
            raise ValueError(
                f"row {first_row + place // per_row} has {lengths[place]} values in {name!r}, but "
                f"the first has {usual}"
            )
        values = values.flatten()
        per_row = per_row * usual
    return numbers(values, name, first_row, width, holes).reshape(len(column), width)


def numbers(
    column: Any, name: str, first_row: int, per_row: int = 1, holes: bool = False
) -> HostArray:
    """Convert an Arrow array of plain numbers to NumPy. A null is NaN if `holes`, or an error.

    `name`, `first_row` and the count of numbers `per_row` serve to locate that error.
    """
    if column.null_count and holes:
        return column.cast("float64", safe=False).to_numpy(zero_copy_only=False)
    if column.null_count:
        place = int(column.is_null().to_numpy(zero_copy_only=False).argmax())
        raise MissingCell(f"row {first_row + place // per_row} has a null in {name!r}.")
    return np.asarray(column.to_numpy(zero_copy_only=False), numpy_type(column.type))


def has_long_integers(column: Any) -> bool:
    """Tell whether an Arrow array of numbers or of vectors has an integer of 2**53 or more in size.

    float64 may round such an integer. Nulls are passed over.
    """
    values = _lists(column, "", 0, strict=False)
    while _is_list(values.type):
        values = values.flatten()
    return "int64" in str(values.type) and beyond_double(values.drop_null().to_numpy())


def cells(column: Any) -> HostArray:
    """Convert an Arrow column of any type to a NumPy array, with None for each null.

    The array holds Python objects, unless the column is of integers, floats or booleans and has no
    null.
    """
    if hasattr(column, "dictionary_decode"):
        column = column.dictionary_decode()
    if (
        numpy_type(column.type) is not None
        and not column.null_count
        and "decimal" not in str(column.type)
    ):
        return column.to_numpy(zero_copy_only=False)
    return np.fromiter(column.to_pylist(), object, len(column))


def _lists(column: Any, name: str, first_row: int, strict: bool = True) -> Any:
    """Unwrap a column of vectors to plain lists, without Spark's struct or an extension type.

    If `strict`, refuse Spark's sparse vectors.
    """
    column = getattr(column, "storage", column)
    if not _is_spark(column.type):
        return column
    is_dense, *_, values = column.flatten()
    if strict and not (dense := numbers(is_dense, name, first_row) == 1).all():
        raise ValueError(
            f"row {first_row + dense.argmin()} has a sparse Spark vector in {name!r}. Save them "
            "dense, with vector_to_array"
        )
    return values


def _nesting(lists: Any) -> tuple[int, ...]:
    """Give the length of the first list at each depth of an Arrow array of nested lists."""
    if not _is_list(lists.type):
        return ()
    inner = lists[:1].flatten()
    return len(inner), *_nesting(inner)


def _is_list(kind: Any) -> bool:
    return "list" in str(kind).partition("<")[0]


def _is_spark(kind: Any) -> bool:
    """Tell whether an Arrow type is the struct in which Spark stores a vector."""
    return str(kind).startswith("struct") and [field.name for field in kind] == _SPARK_FIELDS
