"""Compile CuPy kernels on their first use. The small ones that `linalg` uses are here too.

An iterative solver spends most of its time in launching small kernels, and a raw kernel takes half
as long to launch as one of CuPy's own operations.
"""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

THREADS_PER_BLOCK = 128  # the size of the CUDA blocks in which `launch` runs a kernel
WARP = 32  # the threads in a warp

_ROW_SUMMARY = Path(__file__).with_name("row_summary.cu")
_WEIGHTED_SUM = Path(__file__).with_name("weighted_sum.cu")

_C_TYPES = {
    "bool": "bool",
    "int8": "signed char",
    "int16": "short",
    "int32": "int",
    "int64": "long long",
    "longlong": "long long",
    "uint8": "unsigned char",
    "uint16": "unsigned short",
    "uint32": "unsigned",
    "uint64": "unsigned long long",
    "ulonglong": "unsigned long long",
    "bfloat16": "bfloat16",
    "float16": "float16",
    "float32": "float",
    "float64": "double",
}


def is_cupy(array: Any) -> bool:
    """Tell whether `array` is a dense CuPy array, without importing CuPy."""
    return type(array).__module__ == "cupy"


def c_type(dtype: Any) -> str:
    """Give the name by which CUDA source knows a NumPy type."""
    return _C_TYPES[np.dtype(dtype).type.__name__]


def steps(matrix: Any) -> tuple[int, int]:
    """Give the distances, in cells, from one row to the next and from one column to the next."""
    return matrix.strides[0] // matrix.itemsize, matrix.strides[1] // matrix.itemsize


@cache
def from_file(path: Path, **macros: Any) -> Any:
    """Compile the kernel in a .cu file, with these macros defined, once for each set of them.

    The kernel's name must be `arraypca_` followed by the file's stem.
    """
    import cupy

    half_types = [name for name in ("float16", "bfloat16") if name in macros.values()]
    lines = ["#include <cupy/carray.cuh>"]
    lines += [f"#include <cupy/{name}.cuh>" for name in half_types]
    lines += [f"#define {name} {value}" for name, value in macros.items()]
    return cupy.RawKernel("\n".join([*lines, path.read_text("utf-8")]), f"arraypca_{path.stem}")


def launch(kernel: Any, threads: int, *arguments: Any) -> None:
    """Run a kernel on at least `threads` threads. A Python integer reaches it as `long long`."""
    kernel((-(-threads // THREADS_PER_BLOCK),), (THREADS_PER_BLOCK,), arguments)


@cache
def elementwise(name: str, inputs: str, outputs: str, operation: str) -> Any:
    """Compile a CuPy kernel that runs the C code `operation` for each cell, and cache it.

    `inputs` and `outputs` declare its parameters. If an input is `raw`, the arrays keep their
    shapes.
    """
    import cupy

    return cupy.ElementwiseKernel(
        inputs, outputs, operation, f"arraypca_{name}", reduce_dims="raw" not in inputs
    )


def weighted_sum(terms: tuple[tuple[float, Any], ...]) -> Any:
    """Add up `weight * array` over two or three terms, whose arrays are float64."""
    import cupy

    operands: list[Any] = [0.0, None] * 3
    for index, (weight, array) in enumerate(terms):
        operands[2 * index] = float(weight)
        operands[2 * index + 1] = array if array.flags.c_contiguous else array.copy()
    total = cupy.ndarray(array.shape)
    launch(from_file(_WEIGHTED_SUM), total.size, total.size, total, *operands)
    return total


def diagonal_and_squares(square: Any, rows: Any, lower: bool) -> Any:
    """Give two float64 rows on the GPU: the diagonal of `square`, and each row's sum of squares.

    The squares are those of the matrix `rows`, or of its lower triangle if `lower`.
    """
    import cupy

    height, width = rows.shape
    summary = cupy.ndarray((2, height))
    arguments = square, sum(steps(square)), rows, *steps(rows), width, int(lower), summary
    kernel = from_file(_ROW_SUMMARY, THREADS=THREADS_PER_BLOCK)
    kernel((height,), (THREADS_PER_BLOCK,), arguments)
    return summary


def downdate_and_scale(matrix: Any, offset: Any, gain: Any) -> Any:
    """Overwrite `matrix` with `(matrix - outer(offset, offset)) * outer(gain, gain)`."""
    kernel = elementwise(
        "downdate_and_scale",
        "T row_offset, T column_offset, T row_gain, T column_gain",
        "T entry",
        "entry = (entry - row_offset * column_offset) * row_gain * column_gain",
    )
    return kernel(offset[:, None], offset, gain[:, None], gain, matrix)


def fill_at_random(matrix: Any, seed: int) -> Any:
    """Fill `matrix` with uniform random values between -1 and 1, and return it.

    Each value is a hash (SplitMix64) of the seed and the cell's index.
    """
    kernel = elementwise(
        "random",
        "uint64 seed",
        "T cell",
        """
        unsigned long long z = (seed * 0xD1342543DE82EF95ULL + i + 1) * 0x9E3779B97F4A7C15ULL;
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9ULL;
        z = (z ^ z >> 27) * 0x94D049BB133111EBULL;
        cell = (long long)(z ^ z >> 31) / 9223372036854775808.0;
        """,
    )
    return kernel(np.uint64(seed % 2**64), matrix)
