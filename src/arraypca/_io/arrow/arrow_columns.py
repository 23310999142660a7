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


def numpy_type(arrow_type: Any) -> np.dtype[Any] | None:
    """Give the NumPy type for an Arrow type of single real numbers, or None for any other type.

    Booleans count as numbers, and decimals give float64.
    """
    name = str(arrow_type)
    if re.fullmatch(r"u?int\d+|bool", name):
        return np.dtype(name)
    name = "double" if name.startswith("decimal") else name
    return np.dtype(_FLOATS[name]) if name in _FLOATS else None


def element_type(arrow_type: Any) -> np.dtype[Any] | None:
    """Give the NumPy type of the numbers in an Arrow type of vectors, or None for other types.

    A vector is a list of numbers, nested or not, an extension type that is stored as one, or the
    struct in which Spark stores a vector.
    """
    arrow_type = getattr(arrow_type, "storage_type", arrow_type)
    if _is_spark(arrow_type):
        arrow_type = arrow_type.field("values").type
    if not _is_list(arrow_type):
        return None
    return numpy_type(arrow_type.value_type) or element_type(arrow_type.value_type)


def entry(name: str, arrow_type: Any, sample: Any) -> Entry:
    """Describe an Arrow column as an `Entry`, with its role and any reason that it cannot be read.

    `sample` is an Arrow array of its first cells, and may be None for a column of single numbers.
    Such a column has the role "column", and one of lists of numbers has "vectors". Any other is
    unreadable, and is a "label" unless its text, bytes or structs seem to hide numbers.
    """
    if (dtype := numpy_type(arrow_type)) is not None:
        first_values = None if sample is None else numbers(sample.drop_null(), name, 0)
        return Entry(name, "column", integers=dtype.kind != "f", sample=first_values)
    sample = sample.drop_null()
    if (dtype := element_type(arrow_type)) is not None:
        shape = cell_shape(sample)
        problem = None
        if _is_spark(arrow_type) and 0 in sample.field("type").to_pylist():
            problem = "holds Spark's sparse vectors. Save them dense, with vector_to_array"
        elif len(sample) and 0 in shape:
            problem = "has an empty vector in its first row. Drop such rows"
        elif as_rows((2, *shape)) is None:
            problem = f"holds a tensor of shape {shape} in each row. Save one vector a row"
        return Entry(
            name, "vectors", size=math.prod(shape), integers=dtype.kind != "f", problem=problem
        )
    if not len(sample) and str(arrow_type) in _TYPES_OF_BLANKS:
        return Entry(name, "label", problem=IS_EMPTY)
    may_hide_numbers = arrow_type.num_fields or re.search("string|binary|json", str(arrow_type))
    return encoded.entry(name, str(arrow_type), sample.to_pylist() if may_hide_numbers else [])


def cell_shape(column: Any) -> tuple[int, ...]:
    """Give the shape of the first cell of an Arrow array of vectors: (1, 3) for [[1, 2, 3]]."""
    if hasattr(column.type, "shape"):  # a tensor, which is stored flat
        return tuple(column.type.shape)
    return _nesting(_lists(column[:1], "", 0, strict=False))


def vectors(column: Any, name: str, first_row: int, width: int, holes: bool = False) -> HostArray:
    """Convert an Arrow array of vectors to a NumPy matrix, with a row of `width` for each cell.

    A vector of another length is an error, and so is a null, though a null within a vector is NaN
    if `holes` is true. Errors quote the column's `name`, and number the rows from `first_row`.
    """
    values = _lists(column, name, first_row)
    # Each turn removes one depth of lists. For cells such as [[1, 2, 3]], `usual` is 1 and then 3,
    # and `per_row` ends as 3. Cells such as [[1, 2], [3, 4]] are refused, as 2 is not the width.
    per_row = 1  # how many items of `values` belong to each row, at this depth of the lists
    while _is_list(values.type):
        lengths = numbers(values.value_lengths(), name, first_row, per_row)
        # The innermost lists must make up the width, and outer ones must match this batch's first.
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
    """Convert an Arrow array of single numbers to a flat NumPy array of the same type.

    A null raises `MissingCell`, unless `holes` is true: then it is NaN, and the result is float64.
    The error quotes the column's `name` and the null's row. The array starts at row `first_row`,
    and has `per_row` numbers for each row.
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
    """Convert an Arrow array of any type to a flat NumPy array, with None for each null.

    The result holds Python objects, unless the column is of integers, floats or booleans and has no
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
    """Give the Arrow array of lists within a column that has an extension type or Spark's struct.

    Any other column is returned as it is. If `strict`, one of Spark's sparse vectors is an error,
    which quotes the column's `name` and numbers the rows from `first_row`.
    """
    column = getattr(column, "storage", column)
    if not _is_spark(column.type):
        return column
    kinds, *_, values = column.flatten()  # Spark's kind is 0 for sparse, and 1 for dense
    if strict and not (dense := numbers(kinds, name, first_row) == 1).all():
        raise ValueError(
            f"row {first_row + dense.argmin()} has a sparse Spark vector in {name!r}. Save them "
            "dense, with vector_to_array"
        )
    return values


def _nesting(lists: Any) -> tuple[int, ...]:
    """Give the length of the first list at each depth of an Arrow array of nested lists.

    The outermost comes first, so a first cell of [[1, 2, 3]] gives (1, 3). No lists give ().
    """
    if not _is_list(lists.type):
        return ()
    inner = lists[:1].flatten()
    return len(inner), *_nesting(inner)


def _is_list(arrow_type: Any) -> bool:
    """Tell whether an Arrow type is a list of any sort: plain, large, of fixed size or a view."""
    return "list" in str(arrow_type).partition("<")[0]


def _is_spark(arrow_type: Any) -> bool:
    """Tell whether an Arrow type is the struct in which Spark stores a vector."""
    return (
        str(arrow_type).startswith("struct")
        and [field.name for field in arrow_type] == _SPARK_FIELDS
    )
