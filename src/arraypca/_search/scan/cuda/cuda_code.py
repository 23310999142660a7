"""A packed code's tables on a GPU, and the program of the CuPy kernels that read its tiles."""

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
    """Give the CuPy kernel `arraypca_<name>`. CuPy compiles the source once for all the kernels."""
    import cupy

    lines = ["#include <cupy/carray.cuh>", "#include <cupy/float16.cuh>"]
    lines += [f"#define {macro} {value}" for macro, value in _MACROS.items()]
    lines += [Path(__file__).with_name(file).read_text("utf-8") for file in _SOURCES]
    return cupy.RawKernel("\n".join(lines), f"arraypca_{name}")


def address(array: Array | None) -> int:
    """Give the pointer to a CuPy array's first cell, or a null one if it has none."""
    return 0 if array is None or not array.size else int(array.data.ptr)


def structure(*fields: int | float) -> HostArray:
    """Pack a C structure for a kernel's argument. Each field takes eight bytes.

    The caller must keep alive any array whose address is a field.
    """
    types = ",".join("f8" if isinstance(field, float) else "i8" for field in fields)
    return np.array([fields], types)


def matrix_structure(matrix: Array) -> HostArray:
    """Describe a float32 or float64 CuPy matrix as a `Matrix` of cuda_queries.cu."""
    is_double = matrix.itemsize == 8
    return structure(address(matrix), is_double, *cuda_kernels.steps(matrix), matrix.shape[1])


def empty(dtype: str, *shape: int) -> Array:
    """Make an uninitialised, C-ordered array on the current GPU."""
    import cupy

    return cupy.ndarray(shape, dtype)


def resident(array: HostArray, dtype: str) -> Array:
    """Copy an array to the current GPU, and wait, so that any stream may then read it."""
    import cupy

    copy = empty(dtype, *array.shape)
    if array.size:
        copy.set(np.ascontiguousarray(array, dtype))
        cupy.cuda.get_current_stream().synchronize()
    return copy


class CudaCode:
    """The tables of one layer of a code, on the GPU that is current.

    `order` lists the coordinates in the order of the fields, with zeros for padding. The layer
    starts at `first_byte` of a row that has `row_bytes` in all.
    """

    def __init__(
        self, code: scan_tables.Code, order: HostArray, first_byte: int, row_bytes: int
    ) -> None:
        self.row_bytes = row_bytes
        self.order = resident(order, "int32")
        self.n_lists, self.width = code.centroids.shape
        self.centroids = resident(code.centroids, "float32")
        self._tables = [
            resident(code.directions, "float32"),
            resident(code.gains, "float32"),
            resident(code.lengths, "float32"),
            self.centroids,
            resident(code.spread, "float32"),
            resident(code.levels, "float32"),
            resident(code.planes, "int32"),
            self.order,
        ]
        sizes = code.width, len(code.bits), len(code.planes), self.n_lists, self.width
        self.argument = structure(
            first_byte, row_bytes, *sizes, float(code.halved), *map(address, self._tables)
        )
        """The `Code` of cuda_unpack.cu."""
