"""Products that choose their own arithmetic, whatever CuPy's global settings are."""

from typing import Any

import numpy as np

_ONE, _ZERO = np.ones(1, np.float32), np.zeros(1, np.float32)


def multiply_runs(a: Any, b: Any, runs: int, out: Any) -> Any:
    """Write `a.T @ b` for each of so many equal runs of their rows to C-ordered float32 `out`.

    float16 operands go to the tensor cores. float32 ones are multiplied as they are. CuPy's own
    `matmul` would copy a transposed stack, and would round the result to float16.
    """
    from cupy.cuda import device, runtime
    from cupy_backends.cuda.libs import cublas

    kind = runtime.CUDA_R_16F if a.dtype == np.float16 else runtime.CUDA_R_32F
    length, handle = a.shape[0] // runs, device.get_cublas_handle()
    (a, a_by_rows, a_leading), (b, b_by_rows, b_leading) = _laid_out(a), _laid_out(b)
    # cuBLAS counts by columns, so it is asked for the transpose, `b.T @ a`.
    operations = (
        cublas.CUBLAS_OP_N if b_by_rows else cublas.CUBLAS_OP_T,
        cublas.CUBLAS_OP_T if a_by_rows else cublas.CUBLAS_OP_N,
    )
    rows, columns = a.shape[1], b.shape[1]
    first = b.data.ptr, kind, b_leading, length * (b_leading if b_by_rows else 1)
    second = a.data.ptr, kind, a_leading, length * (a_leading if a_by_rows else 1)
    result = out.data.ptr, runtime.CUDA_R_32F, columns, rows * columns
    arithmetic = cublas.CUBLAS_COMPUTE_32F, cublas.CUBLAS_GEMM_DEFAULT
    one, zero = _ONE.ctypes.data, _ZERO.ctypes.data
    cublas.gemmStridedBatchedEx(
        handle,
        *operations,
        columns,
        rows,
        length,
        one,
        *first,
        *second,
        zero,
        *result,
        runs,
        *arithmetic,
    )
    return out


def _laid_out(matrix: Any) -> tuple[Any, bool, int]:
    """The matrix or a copy, whether its rows or else its columns are whole, and their stride."""
    (height, width), (down, across) = matrix.shape, (s // matrix.itemsize for s in matrix.strides)
    if (across == 1 or width == 1) and (down >= width or height == 1):
        return matrix, True, max(down, width)
    if (down == 1 or height == 1) and (across >= height or width == 1):
        return matrix, False, max(across, height)
    return matrix.copy(), True, width
