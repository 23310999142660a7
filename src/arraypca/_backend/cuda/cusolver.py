"""Call cuSOLVER directly, where CuPy's own function is slower."""

from typing import Any


def cholesky(matrix: Any) -> Any:
    """Give a matrix whose lower triangle is L, where `L @ L.T` is the symmetric `matrix`.

    `matrix` is a float64 CuPy array in C or Fortran order, and is overwritten: the result shares
    its memory, and is not zero above the diagonal. Give None if `matrix` is not positive definite.
    The host waits for the GPU to learn that.

    CuPy's own function asks cuSOLVER for the other triangle, which takes twice as long on an H100.
    """
    import cupy
    from cupy_backends.cuda.libs import cublas, cusolver

    handle = cupy.cuda.device.get_cusolver_handle()
    size = len(matrix)
    operand = cublas.CUBLAS_FILL_MODE_LOWER, size, matrix.data.ptr, size
    workspace_size = cusolver.dpotrf_bufferSize(handle, *operand)
    workspace = cupy.empty(workspace_size, "f8")
    status = cupy.empty((), "i4")
    cusolver.dpotrf(handle, *operand, workspace.data.ptr, workspace_size, status.data.ptr)
    if status.get() != 0:
        return None
    return matrix if matrix.flags.f_contiguous else matrix.T  # cuSOLVER is column-major
