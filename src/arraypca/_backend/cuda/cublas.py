"""Call cuBLAS directly: in an arithmetic of our choice, and with no copy of an operand."""

from functools import cache
from typing import Any

import numpy as np

from .cuda_kernels import steps

_CUDA_TYPES = {"float32": "CUDA_R_32F", "float16": "CUDA_R_16F", "bfloat16": "CUDA_R_16BF"}
_ONE, _ZERO = np.ones(1, np.float32), np.zeros(1, np.float32)
_DOUBLE_ONE, _DOUBLE_ZERO = np.ones(1), np.zeros(1)
# cuBLAS takes its scalars by address.
_AT_ONE, _AT_ZERO = _DOUBLE_ONE.ctypes.data, _DOUBLE_ZERO.ctypes.data


def multiply_runs(a: Any, b: Any, runs: int, out: Any, add: bool = False) -> Any:
    """Cut the rows of `a` and `b` into `runs` equal runs, and write each `a.T @ b` to `out`.

    `out` is a C-ordered float32 stack of matrices, and is returned. With `add`, the products are
    added to what it holds. 16-bit operands go to the tensor cores, and float32 ones are multiplied
    as they are. CuPy's own `matmul` would copy a transposed stack, and would round the result to 16
    bits.
    """
    cublas, device, runtime = _libraries()
    cuda_type = getattr(runtime, _CUDA_TYPES[a.dtype.type.__name__])
    run_length = a.shape[0] // runs
    handle = device.get_cublas_handle()
    a, a_by_rows, a_leading = _laid_out(a)
    b, b_by_rows, b_leading = _laid_out(b)
    # cuBLAS counts by columns, so it is asked for the transpose, `b.T @ a`.
    operations = (
        cublas.CUBLAS_OP_N if b_by_rows else cublas.CUBLAS_OP_T,
        cublas.CUBLAS_OP_T if a_by_rows else cublas.CUBLAS_OP_N,
    )
    rows, columns = a.shape[1], b.shape[1]
    first = b.data.ptr, cuda_type, b_leading, run_length * (b_leading if b_by_rows else 1)
    second = a.data.ptr, cuda_type, a_leading, run_length * (a_leading if a_by_rows else 1)
    result = out.data.ptr, runtime.CUDA_R_32F, columns, rows * columns
    arithmetic = cublas.CUBLAS_COMPUTE_32F, cublas.CUBLAS_GEMM_DEFAULT
    one, zero = _ONE.ctypes.data, _ZERO.ctypes.data
    cublas.gemmStridedBatchedEx(
        handle,
        *operations,
        columns,
        rows,
        run_length,
        one,
        *first,
        *second,
        one if add else zero,
        *result,
        runs,
        *arithmetic,
    )
    return out


def multiply_doubles(a: Any, b: Any, out: Any) -> Any:
    """Write `a @ b` to C-ordered `out`, all in float64. CuPy's `matmul` takes longer to start."""
    cublas, device, _ = _libraries()
    a, a_by_rows, a_leading = _laid_out(a)
    b, b_by_rows, b_leading = _laid_out(b)
    height, length = a.shape
    width = b.shape[1]
    # cuBLAS counts by columns, so it is asked for the transpose, `b.T @ a.T`.
    cublas.dgemm(
        device.get_cublas_handle(),
        cublas.CUBLAS_OP_N if b_by_rows else cublas.CUBLAS_OP_T,
        cublas.CUBLAS_OP_N if a_by_rows else cublas.CUBLAS_OP_T,
        *(width, height, length, _AT_ONE),
        *(b.data.ptr, b_leading, a.data.ptr, a_leading),
        *(_AT_ZERO, out.data.ptr, width),
    )
    return out


def add_upper_product(block: Any, total: Any) -> None:
    """Add the upper triangle of `block.T @ block` to C-ordered `total`, both in float64."""
    cublas, device, _ = _libraries()
    block, by_rows, leading = _laid_out(block)
    height, width = block.shape
    cublas.dsyrk(
        device.get_cublas_handle(),
        cublas.CUBLAS_FILL_MODE_LOWER,  # as cuBLAS counts by columns
        cublas.CUBLAS_OP_N if by_rows else cublas.CUBLAS_OP_T,
        width,
        height,
        _AT_ONE,
        block.data.ptr,
        leading,
        _AT_ONE,
        total.data.ptr,
        width,
    )


def solve_lower(lower: Any, rows: Any) -> Any:
    """Overwrite float64 `rows` with `inverse(lower) @ rows`. Only the lower triangle is read."""
    cublas, device, _ = _libraries()
    lower, lower_by_rows, lower_leading = _laid_out(lower)
    rows, by_rows, leading = _laid_out(rows)
    # cuBLAS counts by columns, so it sees the transpose of a matrix whose rows are contiguous.
    cublas.dtrsm(
        device.get_cublas_handle(),
        cublas.CUBLAS_SIDE_RIGHT if by_rows else cublas.CUBLAS_SIDE_LEFT,
        cublas.CUBLAS_FILL_MODE_UPPER if lower_by_rows else cublas.CUBLAS_FILL_MODE_LOWER,
        cublas.CUBLAS_OP_N if lower_by_rows == by_rows else cublas.CUBLAS_OP_T,
        cublas.CUBLAS_DIAG_NON_UNIT,
        *(rows.shape[::-1] if by_rows else rows.shape),
        _AT_ONE,
        lower.data.ptr,
        lower_leading,
        rows.data.ptr,
        leading,
    )
    return rows


def takes_as_it_is(matrix: Any) -> bool:
    """Tell whether cuBLAS can read the matrix where it is, with no copy."""
    return _layout(matrix) is not None


@cache
def _libraries() -> tuple[Any, Any, Any]:
    """Give CuPy's modules `cublas`, `device` and `runtime`.

    They are cached, as even a repeated import takes as long as a launch.
    """
    from cupy.cuda import device, runtime
    from cupy_backends.cuda.libs import cublas

    return cublas, device, runtime


def _laid_out(matrix: Any) -> tuple[Any, bool, int]:
    """Give a form of `matrix` that cuBLAS can read, whether it is by rows, and its stride.

    The form is the matrix itself, or a C-ordered copy. The stride is cuBLAS's leading dimension:
    the cells from one row to the next, or from one column to the next if it is not by rows.
    """
    layout = _layout(matrix)
    return (matrix.copy(), True, matrix.shape[1]) if layout is None else (matrix, *layout)


def _layout(matrix: Any) -> tuple[bool, int] | None:
    """Give whether the rows are contiguous, rather than the columns, and the stride between them.

    The stride is in cells. Give None if neither the rows nor the columns are contiguous.
    """
    height, width = matrix.shape
    down, across = steps(matrix)
    if (across == 1 or width == 1) and (down >= width or height == 1):
        return True, max(down, width)
    if (down == 1 or height == 1) and (across >= height or width == 1):
        return False, max(across, height)
    return None
