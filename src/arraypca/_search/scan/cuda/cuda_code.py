"""Compile this folder's CUDA source, and make its kernels' arguments, such as a layer's tables."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from ...._backend.cuda import cuda_kernels
from ...._backend.space import Array, HostArray
from ...codes import code_header
from .. import scan_tables, tiles

# Each file may use what those before it define.
_SOURCES = (
    "cuda_unpack.cu",
    "cuda_tiles.cu",
    "cuda_select.cu",
    "cuda_queries.cu",
    "cuda_scan.cu",
    "cuda_layers.cu",
    "cuda_best.cu",
)
_MACROS = {
    "LANES": tiles.LANES,
    **code_header.CUDA_MACROS,
    "WIDTH_STEP": scan_tables.WIDTH_STEP,
    "SCALE_UNIT": scan_tables.SCALE_UNIT,
    "MOST_SCALE": scan_tables.MOST_SCALE,
    "LEAST_SQUARES": f"{scan_tables.LEAST_SQUARES}f",
    "ROUNDING_OF_A_BOUND": f"{scan_tables.ROUNDING_OF_A_BOUND}f",
}


@cache
def kernel(name: str) -> Any:
    """Give the CuPy kernel that this folder's .cu files call `arraypca_<name>`.

    The files are joined into one program, which CuPy compiles once for all the kernels.
    """
    import cupy

    lines = ["#include <cupy/carray.cuh>", "#include <cupy/float16.cuh>"]
    lines += [f"#define {macro} {value}" for macro, value in _MACROS.items()]
    lines += [Path(__file__).with_name(file).read_text("utf-8") for file in _SOURCES]
    return cupy.RawKernel("\n".join(lines), f"arraypca_{name}")


def address(array: Array | None) -> int:
    """Give the pointer to a CuPy array's first cell, or 0 for None or an empty array."""
    return 0 if array is None or not array.size else int(array.data.ptr)


def structure(*fields: int | float) -> HostArray:
    """Pack the fields, in order, as a C structure that a kernel takes by value.

    A Python float becomes a `double`, and an integer a `long long` or a pointer. Returns a NumPy
    array of one record. The caller must keep alive any array whose address is a field.
    """
    types = ",".join("f8" if isinstance(field, float) else "i8" for field in fields)
    return np.array([fields], types)


def matrix_structure(matrix: Array) -> HostArray:
    """Describe a float32 or float64 CuPy matrix, of any strides, as a kernel's argument.

    The result is the C structure `Matrix` of cuda_queries.cu. It has the matrix's address, type,
    strides and number of columns, and does not keep the matrix alive.
    """
    is_double = matrix.itemsize == 8
    return structure(address(matrix), is_double, *cuda_kernels.steps(matrix), matrix.shape[1])


def empty(dtype: str, *shape: int) -> Array:
    """Make an uninitialised, C-ordered array on the current GPU."""
    import cupy

    return cupy.ndarray(shape, dtype)


def uploaded(array: HostArray, dtype: str) -> Array:
    """Give a C-ordered copy of a host array on the current GPU, converted to `dtype`.

    It waits for the copy to end, so that any CUDA stream may then read it.
    """
    import cupy

    copy = empty(dtype, *array.shape)
    if array.size:
        copy.set(np.ascontiguousarray(array, dtype))
        cupy.cuda.get_current_stream().synchronize()
    return copy


class CudaLayer:
    """The tables that decode one layer of a packed code, on the GPU that is current."""

    def __init__(
        self, tables: scan_tables.LayerTables, order: HostArray, first_byte: int, row_bytes: int
    ) -> None:
        """Upload the `tables` of a layer that starts at `first_byte` of a row of `row_bytes`.

        `order` has the component of each coordinate of the rest, in the order of the layer's
        fields, and then zeros for the padding.
        """
        self.row_bytes = row_bytes
        """The bytes of a row, with all its layers."""
        self.order = uploaded(order, "int32")
        self.n_lists = len(tables.centroids)
        self.padded_width = tables.centroids.shape[1]
        """The coordinates after the first, rounded up to a multiple of `WIDTH_STEP`."""
        self.centroids = uploaded(tables.centroids, "float32")
        self._arrays = [
            uploaded(tables.directions, "float32"),  # cosines_and_sines
            uploaded(tables.gains, "float32"),
            uploaded(tables.lengths, "float32"),
            self.centroids,
            uploaded(tables.spread, "float32"),
            uploaded(tables.levels, "float32"),
            uploaded(tables.planes, "int32"),
            self.order,
        ]
        self.argument = structure(
            first_byte,
            row_bytes,
            tables.width,  # n_bytes
            len(tables.bits),  # n_fields
            len(tables.planes),  # n_planes
            self.n_lists,
            self.padded_width,
            float(tables.share_of_squares),  # share_of_squares
            *map(address, self._arrays),
        )
        """This layer as a kernel's argument: the structure `Layer` of cuda_unpack.cu."""
