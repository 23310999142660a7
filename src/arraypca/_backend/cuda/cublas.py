"""Call cuBLAS directly: in an arithmetic of our choice, and with no needless copy of an operand.

Every matrix here is a CuPy array on the current GPU. cuBLAS is given bare addresses, so nothing
checks the types and shapes that the docstrings ask for.
"""

from functools import cache
from typing import Any

import numpy as np

from .cuda_kernels import steps

_CUDA_TYPES = {"float32": "CUDA_R_32F", "float16": "CUDA_R_16F", "bfloat16": "CUDA_R_16BF"}
# cuBLAS takes its scalar factors by address, so they are kept in arrays.
_SINGLE_ONE, _SINGLE_ZERO = np.ones(1, np.float32), np.zeros(1, np.float32)
_DOUBLE_ONE, _DOUBLE_ZERO = np.ones(1), np.zeros(1)
_DOUBLE_ONE_ADDRESS, _DOUBLE_ZERO_ADDRESS = _DOUBLE_ONE.ctypes.data, _DOUBLE_ZERO.ctypes.data


def multiply_runs(a: Any, b: Any, runs: int, out: Any, add: bool = False) -> Any:
    """Cut the rows of `a` and `b` into `runs` equal runs, and write run i's `a.T @ b` to `out[i]`.

    `a` and `b` are CuPy matrices of one type: float32, float16 or bfloat16. They have one height,
    which must be a multiple of `runs`, as rows that are left over are ignored. `out` is C-ordered
    float32 of shape (at least `runs`, columns of `a`, columns of `b`), and is returned. Only its
    first `runs` matrices are written, and for one run it may be a plain matrix. With `add`, the
    products are added to what it holds.

    16-bit operands go to the tensor cores, and float32 ones are multiplied as they are. CuPy's own
    `matmul` would copy a transposed stack, and would round the result to 16 bits.
    """
    cublas, device, runtime = _libraries()
    cuda_type = getattr(runtime, _CUDA_TYPES[a.dtype.type.__name__])
    run_length = a.shape[0] // runs
    handle = device.get_cublas_handle()
    a, a_by_rows, a_leading = _laid_out(a)
    b, b_by_rows, b_leading = _laid_out(b)
    # cuBLAS is column-major, so it is asked for the transpose, `b.T @ a`.
    operations = (
        cublas.CUBLAS_OP_N if b_by_rows else cublas.CUBLAS_OP_T,
        cublas.CUBLAS_OP_T if a_by_rows else cublas.CUBLAS_OP_N,
    )
    out_height, out_width = a.shape[1], b.shape[1]
    # A stack is its address, type, leading dimension, and cells from one matrix to the next.
    b_stack = b.data.ptr, cuda_type, b_leading, run_length * (b_leading if b_by_rows else 1)
    a_stack = a.data.ptr, cuda_type, a_leading, run_length * (a_leading if a_by_rows else 1)
    out_stack = out.data.ptr, runtime.CUDA_R_32F, out_width, out_height * out_width
    arithmetic = cublas.CUBLAS_COMPUTE_32F, cublas.CUBLAS_GEMM_DEFAULT
    one, zero = _SINGLE_ONE.ctypes.data, _SINGLE_ZERO.ctypes.data
    cublas.gemmStridedBatchedEx(
        handle,
        *operations,
        out_width,
        out_height,
        run_length,
        one,
        *b_stack,
        *a_stack,
        one if add else zero,
        *out_stack,
        runs,
        *arithmetic,
    )
    return out


def multiply_doubles(a: Any, b: Any, out: Any) -> Any:
    """Write `a @ b` to `out`, and return `out`. All three are float64 CuPy matrices.

    `out` must be C-ordered, have the product's shape, and share no memory with the others. Those
    may have any strides. This calls cuBLAS directly, as CuPy's `matmul` takes longer to start.
    """
    cublas, device, _ = _libraries()
    a, a_by_rows, a_leading = _laid_out(a)
    b, b_by_rows, b_leading = _laid_out(b)
    height, length = a.shape
    width = b.shape[1]
    # cuBLAS is column-major, so it is asked for the transpose, `b.T @ a.T`.
    cublas.dgemm(
        device.get_cublas_handle(),
        cublas.CUBLAS_OP_N if b_by_rows else cublas.CUBLAS_OP_T,
        cublas.CUBLAS_OP_N if a_by_rows else cublas.CUBLAS_OP_T,
        *(width, height, length, _DOUBLE_ONE_ADDRESS),
        *(b.data.ptr, b_leading, a.data.ptr, a_leading),
        *(_DOUBLE_ZERO_ADDRESS, out.data.ptr, width),
    )
    return out


def add_upper_product(block: Any, total: Any) -> None:
    """Add the upper triangle of `block.T @ block`, with its diagonal, to `total` in place.

    Both are float64 CuPy matrices. `block` may have any strides. `total` must be C-ordered, square
    and as wide as `block`. Its cells below the diagonal are not touched.
    """
    cublas, device, _ = _libraries()
    block, by_rows, leading = _laid_out(block)
    height, width = block.shape
    cublas.dsyrk(
        device.get_cublas_handle(),
        cublas.CUBLAS_FILL_MODE_LOWER,  # our upper triangle, as cuBLAS is column-major
        cublas.CUBLAS_OP_N if by_rows else cublas.CUBLAS_OP_T,
        width,
        height,
        _DOUBLE_ONE_ADDRESS,
        block.data.ptr,
        leading,
        _DOUBLE_ONE_ADDRESS,
        total.data.ptr,
        width,
    )


def solve_lower(lower: Any, rows: Any) -> Any:
    """Give `inverse(lower) @ rows` for two float64 CuPy matrices, by a triangular solve.

    Only the lower triangle of the square matrix `lower` is read. Usually `rows` is overwritten with
    the result, and returned: if it is in C or Fortran order, or is a slice of such a matrix, as
    `big[:, :3]` is. If it skips cells both ways, runs backwards or is broadcast, cuBLAS cannot use
    it where it is. It is then left unchanged, and the result is a new matrix.
    """
    cublas, device, _ = _libraries()
    lower, lower_by_rows, lower_leading = _laid_out(lower)
    rows, by_rows, leading = _laid_out(rows)
    # cuBLAS is column-major, so it sees the transpose of a matrix whose rows are contiguous.
    cublas.dtrsm(
        device.get_cublas_handle(),
        cublas.CUBLAS_SIDE_RIGHT if by_rows else cublas.CUBLAS_SIDE_LEFT,
        cublas.CUBLAS_FILL_MODE_UPPER if lower_by_rows else cublas.CUBLAS_FILL_MODE_LOWER,
        cublas.CUBLAS_OP_N if lower_by_rows == by_rows else cublas.CUBLAS_OP_T,
        cublas.CUBLAS_DIAG_NON_UNIT,
        *(rows.shape[::-1] if by_rows else rows.shape),
        _DOUBLE_ONE_ADDRESS,
        lower.data.ptr,
        lower_leading,
        rows.data.ptr,
        leading,
    )
    return rows


def reads_without_copy(matrix: Any) -> bool:
    """Tell whether cuBLAS can read a CuPy matrix where it is, with no copy.

    It can read one in C or Fortran order, and a slice of one, such as `big[:, :3]`. It cannot read
    one that skips cells both ways, runs backwards or is broadcast.
    """
    return _layout(matrix) is not None


@cache
def _libraries() -> tuple[Any, Any, Any]:
    """Give CuPy's low-level modules `cublas`, `device` and `runtime`, in that order.

    They are cached, as even a repeated import takes as long as a launch.
    """
    from cupy.cuda import device, runtime
    from cupy_backends.cuda.libs import cublas

    return cublas, device, runtime


def _laid_out(matrix: Any) -> tuple[Any, bool, int]:
    """Give `(readable, is_row_major, leading_dimension)`, by which cuBLAS can read a CuPy matrix.

    `readable` is `matrix` itself if that is in C or Fortran order, or is a slice of such a matrix,
    as `big[:, :3]` is. If it skips cells both ways, runs backwards or is broadcast, `readable` is a
    C-ordered copy. It is row-major if the cells of each row are adjacent in memory. The leading
    dimension then counts the cells from the start of one row to that of the next, and otherwise
    from one column to the next.
    """
    layout = _layout(matrix)
    return (matrix.copy(), True, matrix.shape[1]) if layout is None else (matrix, *layout)


def _layout(matrix: Any) -> tuple[bool, int] | None:
    """Give a matrix's `(is_row_major, leading_dimension)`, or None if cuBLAS cannot read it.

    If the cells of each row are adjacent in memory, they are True and the number of cells from the
    start of one row to the next. Failing that, if those of each column are, they are False and that
    number for the columns. The first 3 columns of a C-ordered 5 x 8 matrix give (True, 8). A matrix
    that skips cells both ways, runs backwards or is broadcast gives None.
    """
    height, width = matrix.shape
    row_step, column_step = steps(matrix)
    if (column_step == 1 or width == 1) and (row_step >= width or height == 1):
        return True, max(row_step, width)
    if (row_step == 1 or height == 1) and (column_step >= height or width == 1):
        return False, max(column_step, height)
    return None
