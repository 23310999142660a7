"""Compile CuPy kernels on their first use. The small ones that `linalg` uses are here too.

An iterative solver spends most of its time in launching small kernels, and a raw kernel takes half
as long to launch as one of CuPy's own operations.
"""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

# The size of the CUDA thread blocks in which `launch` runs a kernel. It must be a whole number of
# warps, and for row_summary.cu a power of two. Beyond that it is a judgement: a multiprocessor
# holds only 16 to 32 thread blocks, so much smaller ones cannot fill it, and much larger ones
# spread a small launch over few multiprocessors.
THREADS_PER_BLOCK = 128
WARP = 32  # the threads in a warp, which a GPU runs in step and which can exchange registers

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
    """Give the name by which CUDA source knows a NumPy type, such as "double" for float64."""
    return _C_TYPES[np.dtype(dtype).type.__name__]


def steps(matrix: Any) -> tuple[int, int]:
    """Give the distances, in cells, from one row to the next and from one column to the next."""
    return matrix.strides[0] // matrix.itemsize, matrix.strides[1] // matrix.itemsize


@cache
def from_file(path: Path, **macros: Any) -> Any:
    """Give the `cupy.RawKernel` in the .cu file at `path`, cached for each set of `macros`.

    Each keyword becomes a line `#define name value` above the source. If a value is "float16" or
    "bfloat16", CuPy's header for that type is included too. The kernel's name must be `arraypca_`
    followed by the file's stem. CuPy compiles it on its first launch.
    """
    import cupy

    half_types = [name for name in ("float16", "bfloat16") if name in macros.values()]
    lines = ["#include <cupy/carray.cuh>"]
    lines += [f"#include <cupy/{name}.cuh>" for name in half_types]
    lines += [f"#define {name} {value}" for name, value in macros.items()]
    return cupy.RawKernel("\n".join([*lines, path.read_text("utf-8")]), f"arraypca_{path.stem}")


def launch(kernel: Any, threads: int, *arguments: Any) -> None:
    """Start a `cupy.RawKernel` with these `arguments`, on at least `threads` threads in all.

    The grid has one dimension. The count is rounded up to whole CUDA thread blocks of 128, so the
    kernel must ignore the extra threads. A Python integer reaches it as `long long`, a float as
    `double`, and None as a null pointer. It goes to the current stream, and the host does not wait.
    """
    kernel((-(-threads // THREADS_PER_BLOCK),), (THREADS_PER_BLOCK,), arguments)


@cache
def elementwise(name: str, inputs: str, outputs: str, operation: str) -> Any:
    """Give a cached `cupy.ElementwiseKernel` that runs the C code `operation` for each cell.

    The kernel is called `arraypca_` followed by `name`. `inputs` and `outputs` declare its
    parameters in CuPy's syntax, such as "T x, raw T table". The code indexes a `raw` array itself,
    perhaps by row and column. So if `inputs` has that word, CuPy is told not to merge the arrays'
    axes into fewer, as it otherwise does for speed. A `raw` output alone does not stop that, so it
    must be indexed by a flat position, which merging does not change.
    """
    import cupy

    return cupy.ElementwiseKernel(
        inputs, outputs, operation, f"arraypca_{name}", reduce_dims="raw" not in inputs
    )


def weighted_sum(terms: tuple[tuple[float, Any], ...]) -> Any:
    """Give the sum of `weight * array` over two or three `(weight, array)` pairs, in one launch.

    The arrays must be float64 CuPy arrays of one shape. The result is a new, C-ordered one.
    """
    import cupy

    operands: list[Any] = [0.0, None] * 3  # a null third array is left out of the sum
    for index, (weight, array) in enumerate(terms):
        operands[2 * index] = float(weight)
        operands[2 * index + 1] = array if array.flags.c_contiguous else array.copy()
    total = cupy.ndarray(terms[0][1].shape)
    threads = cells = total.size
    launch(from_file(_WEIGHTED_SUM), threads, cells, total, *operands)
    return total


def diagonal_and_squares(square: Any, rows: Any, lower: bool) -> Any:
    """Give the diagonal of the matrix `square`, and the sum of squares of each row of `rows`.

    Both must be float64 CuPy matrices, which nothing checks. If `rows` has n rows, `square` must be
    at least n x n. The result is a float64 CuPy array of shape (2, n): first the diagonal, then the
    sums. If `lower`, row i is summed only up to and including column i, and `rows` must have at
    least n columns.
    """
    import cupy

    height, width = rows.shape
    summary = cupy.ndarray((2, height))
    diagonal_step = sum(steps(square))  # one row down and one column across
    arguments = square, diagonal_step, rows, *steps(rows), width, int(lower), summary
    kernel = from_file(_ROW_SUMMARY, THREADS=THREADS_PER_BLOCK)
    kernel((height,), (THREADS_PER_BLOCK,), arguments)
    return summary


def downdate_and_scale(matrix: Any, offset: Any, gain: Any) -> Any:
    """Overwrite `matrix` with `(matrix - outer(offset, offset)) * outer(gain, gain)`. Return it.

    `matrix` is square, and both vectors have an entry for each of its columns. All three are CuPy
    arrays of one type.
    """
    kernel = elementwise(
        "downdate_and_scale",
        "T row_offset, T column_offset, T row_gain, T column_gain",
        "T entry",
        "entry = (entry - row_offset * column_offset) * row_gain * column_gain",
    )
    return kernel(offset[:, None], offset, gain[:, None], gain, matrix)


def fill_at_random(matrix: Any, seed: int) -> Any:
    """Fill a CuPy matrix of floats with uniform random values between -1 and 1, and return it.

    Each value is a hash (SplitMix64) of the seed and the cell's index, so one seed and shape always
    give the same values.
    """
    # The seed's multiplier is not part of SplitMix64. It keeps seed s + 1 from giving the values of
    # seed s, shifted by one cell. The last line divides a signed 64-bit hash by 2^63.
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
