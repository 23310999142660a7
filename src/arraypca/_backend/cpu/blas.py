"""A BLAS that stays in the calling thread, so that workers can split a matrix by rows.

Splitting the rows beats a threaded BLAS, most of all on narrow data. But OpenBLAS has one thread
limit for the whole process. Lowering it during a fit would slow the program's other threads, change
the last bits of their results, and race with `threadpool_limits`. So the limit is never touched.
Instead the OpenBLAS of NumPy or SciPy is loaded once more, privately, with one thread.

Where that cannot be done (MKL, Accelerate, or not Linux), there is one worker, and the BLAS keeps
its threads.
"""

import ctypes
import sys
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import numpy as np
from scipy.linalg import cython_blas, cython_lapack

from .. import forks
from ..devices import HostArray
from . import loader

ALWAYS_SERIAL = 2**18
"""OpenBLAS starts no threads for a product of fewer multiplications than this."""

WORTH_THREADS = 5e8
"""The fewest floating-point operations for which a BLAS or LAPACK call gets the BLAS's threads.

OpenBLAS's threads spin for some 100 ms after a call, in the workers' way. The value is a judgement:
a much lower one slows the next pass for little gain, and a much higher one leaves cores idle.
"""

# CBLAS's codes for the order of a matrix in memory, and for whether to transpose it.
_ROW_MAJOR = 101
_AS_IS = 111
_TRANSPOSED = 112


def thread_limit() -> int:
    """Give the number of threads that the BLAS is now allowed, or 1 if that cannot be read."""
    return min((library.num_threads for library in loader.blas_libraries()), default=1)


def worker_limit() -> int:
    """Count the workers that may multiply at once.

    That is the BLAS's thread limit, or 1 if there is no single-threaded copy of the BLAS for them.
    """
    limit = thread_limit()
    return limit if limit == 1 or _serial() else 1


def explain_worker_limit() -> str:
    """Say in words what sets the number from `worker_limit`, for `arraypca info`.

    The text is made to follow that number and a colon, as in "1 for a large fit: the BLAS keeps its
    8 threads, because workers need Linux".
    """
    if not loader.blas_libraries():
        return "NumPy's BLAS has no thread limit to read, so it keeps its own threads"
    if thread_limit() > 1 and not _serial():
        return f"the BLAS keeps its {thread_limit()} threads, because {_load()}"
    return "the thread limit of NumPy's BLAS, which OMP_NUM_THREADS or threadpoolctl can change"


class _SerialOpenBlas:
    """A private, single-threaded copy of the OpenBLAS library whose file is at `path`.

    `products` maps each of the dtypes float32 and float64 to a pair of functions, `(gemm, gemv)`.
    `integer` is the ctypes type of the library's sizes, which has 32 or 64 bits. Raise OSError if
    no copy can be loaded, and AttributeError if it lacks CBLAS or LAPACK.
    """

    def __init__(self, path: str) -> None:
        self._library = loader.load_copy(path)
        # The wheels of NumPy and SciPy prefix each symbol, and a build with 64-bit integers adds a
        # suffix. The symbol to try is one of LAPACK's, since a build without LAPACK is of no use.
        spellings = ("scipy_{}64_", "scipy_{}", "{}64_", "{}")
        found = [name for name in spellings if hasattr(self._library, name.format("dsytrd_"))]
        if not found:
            raise AttributeError(f"{path} has no LAPACK.")
        self._spelling = found[0]
        self.integer = ctypes.c_int64 if self._spelling.endswith("64_") else ctypes.c_int
        self.function("openblas_set_num_threads")(1)
        # Stop the threads that the copy started when it was loaded, if it has a way to.
        if hasattr(self._library, "blas_thread_shutdown_"):
            self._library.blas_thread_shutdown_()
        self.products = {
            np.dtype(real): (self._gemm(letter, real), self._gemv(letter, real))
            for letter, real in (("s", ctypes.c_float), ("d", ctypes.c_double))
        }

    def function(self, name: str, *argument_types: Any) -> Any:
        """Give the library's function `name`, such as "cblas_sgemm", as a ctypes function.

        The prefix and suffix of this build of OpenBLAS are added to the name. `argument_types` are
        the ctypes types of its parameters, and with none the arguments are unchecked. The function
        returns None. Raise AttributeError if the library lacks it.
        """
        function: Any = self._library[self._spelling.format(name)]
        function.restype, function.argtypes = None, argument_types or None
        return function

    def _gemm(self, letter: str, real: Any) -> Any:
        """Give the copy's `cblas_sgemm` or `cblas_dgemm`, the matrix product, as a ctypes function.

        `letter` and `real` are "s" and `c_float`, or "d" and `c_double`. The function takes CBLAS's
        usual arguments, with each matrix as an address.
        """
        flags = [ctypes.c_int] * 3
        sizes = [self.integer] * 3
        a = b = c = [ctypes.c_void_p, self.integer]  # an address and a leading dimension
        alpha = beta = real
        return self.function(f"cblas_{letter}gemm", *flags, *sizes, alpha, *a, *b, beta, *c)

    def _gemv(self, letter: str, real: Any) -> Any:
        """Give the copy's `cblas_sgemv` or `cblas_dgemv`, matrix times vector, for ctypes.

        `letter` and `real` are "s" and `c_float`, or "d" and `c_double`. The function takes CBLAS's
        usual arguments, with each array as an address.
        """
        flags = [ctypes.c_int] * 2
        sizes = [self.integer] * 2
        a = [ctypes.c_void_p, self.integer]  # an address and a leading dimension
        x = y = [ctypes.c_void_p, self.integer]  # an address and an increment
        alpha = beta = real
        return self.function(f"cblas_{letter}gemv", *flags, *sizes, alpha, *a, *x, beta, *y)


@cache
def _serial() -> _SerialOpenBlas | None:
    """Give the private single-threaded copy of OpenBLAS, or None if none can be loaded.

    The first call loads it, and later calls give the same answer.
    """
    with forks.postponed():  # which is a lock, so several first calls do not load a copy each
        loaded = _load()
    return loaded if isinstance(loaded, _SerialOpenBlas) else None


@cache
def _load() -> _SerialOpenBlas | str:
    """Load a private single-threaded copy of NumPy's or SciPy's OpenBLAS, and return it.

    If none can be loaded, return the reason, as a clause that can follow "because". Either answer
    is cached.
    """
    if sys.platform != "linux":
        return "workers need Linux"
    reason = "workers need an OpenBLAS that is built on pthreads, as in NumPy's wheels"
    for library in loader.blas_libraries():
        # Only OpenBLAS itself will do, and not a thin wrapper around it.
        is_openblas = library.prefix in ("libscipy_openblas", "libopenblas")
        if is_openblas and library.threading_layer == "pthreads":
            try:
                return _SerialOpenBlas(library.filepath)
            except OSError as error:
                reason = f"the workers' copy of it cannot be loaded: {error}"
            except AttributeError:
                reason = "workers need an OpenBLAS that is built with CBLAS and LAPACK"
    return reason


def matmul(a: HostArray, b: HostArray, out: HostArray | None = None) -> HostArray:
    """Return `a @ b` for two float32 or two float64 matrices, computed in this thread alone.

    If their dtypes differ, or there is no private copy of OpenBLAS, this is NumPy's own product,
    which may use the BLAS's threads. Other dtypes are not supported.

    The product is written to `out`, or to a new matrix if that is None. `out` must have the
    product's shape and dtype, and be C-ordered. It may also be a slice of the columns of a
    C-ordered matrix, unless the product is a single column. It must not overlap `a` or `b`. Neither
    that nor its strides are checked. A small product goes to NumPy, which allows both, so such a
    mistake shows only from 2**18 multiplications on, as a wrong result.
    """
    m, k = a.shape
    n = b.shape[1]
    if m * k * n < ALWAYS_SERIAL or a.dtype != b.dtype or not (library := _serial()):
        return np.matmul(a, b, out)
    if b.shape[0] != k or (out is not None and (out.shape, out.dtype) != ((m, n), a.dtype)):
        raise ValueError(f"Matrices of shapes {a.shape} and {b.shape} do not match their result.")
    gemm, gemv = library.products[a.dtype]
    out = np.empty((m, n), a.dtype) if out is None else out
    if m == 1 or n == 1:
        matrix, vector = (b.T, np.ascontiguousarray(a)) if m == 1 else (a, np.ascontiguousarray(b))
        flag, stored, stride = _as_cblas_operand(matrix)
        operands = stored.ctypes.data, stride, vector.ctypes.data, 1
        # gemv(order, trans, m, n, alpha, A, lda, x, incx, beta, y, incy)
        gemv(_ROW_MAJOR, flag, *stored.shape, 1, *operands, 0, out.ctypes.data, 1)
    else:
        flag_a, a, stride_a = _as_cblas_operand(a)
        flag_b, b, stride_b = _as_cblas_operand(b)
        operands = a.ctypes.data, stride_a, b.ctypes.data, stride_b
        result = out.ctypes.data, out.strides[0] // out.itemsize
        # gemm(order, transa, transb, m, n, k, alpha, A, lda, B, ldb, beta, C, ldc)
        gemm(_ROW_MAJOR, flag_a, flag_b, m, n, k, 1, *operands, 0, *result)
    return out


def _as_cblas_operand(matrix: HostArray) -> tuple[int, HostArray, int]:
    """Describe `matrix` as row-major CBLAS takes it, by a tuple `(flag, stored, stride)`.

    `stored` is an array with contiguous rows: the matrix, its transpose, or a copy if neither will
    do. `flag` is `_TRANSPOSED` if it is the transpose, and otherwise `_AS_IS`. `stride` counts the
    elements from the start of one of its rows to the next.
    """
    for flag, form in ((_AS_IS, matrix), (_TRANSPOSED, matrix.T)):
        row_bytes, cell_bytes = form.strides
        if (
            cell_bytes == form.itemsize
            and row_bytes >= form.shape[1] * cell_bytes
            and form.flags.aligned
        ):
            return flag, form, row_bytes // cell_bytes
    return _AS_IS, np.array(matrix, order="C"), matrix.shape[1]


# SciPy exports each routine in a capsule, which holds its address and is named by its C signature.
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _pointer_to(array: HostArray) -> Any:
    """Give a ctypes pointer to an array's first element. The caller must keep the array alive.

    The buffer protocol, where the array allows it, takes a third of the time of `array.ctypes`.
    """
    if array.flags.carray and array.size:
        return ctypes.byref(ctypes.c_char.from_buffer(array))  # type: ignore[arg-type]
    return ctypes.c_void_p(array.ctypes.data)


@cache
def routine(name: str, threaded: bool = False) -> Callable[..., None]:
    """Give a function that calls the BLAS's or LAPACK's Fortran routine `name`, such as "dsyrk".

    The function takes the routine's arguments in the manual's order, and returns None. Pass a flag
    as bytes, such as b"L", and an integer as an int. Pass all else as NumPy arrays, even a single
    float or an output such as `info`. Arrays go as bare addresses: the caller answers for their
    dtype, order and size.

    The routine stays in the calling thread, by the private copy of OpenBLAS. If `threaded`, or if
    there is no such copy, it is SciPy's routine, which may use the BLAS's threads. Either way it
    releases the GIL, which SciPy's own Python wrappers would hold.
    """
    if not threaded and (library := _serial()):
        function = library.function(f"{name}_")
        integer = library.integer
    else:
        capsule = (cython_blas.__pyx_capi__ | cython_lapack.__pyx_capi__)[name]
        signature = _capsule_name(capsule)
        function = ctypes.CFUNCTYPE(None)(_capsule_pointer(capsule, signature))
        integer = ctypes.c_int if b" int *" in signature else ctypes.c_int64

    @lru_cache(256)  # flags and sizes recur from call to call, so their ctypes forms are kept
    def constant(value: bytes | int) -> Any:
        return value if isinstance(value, bytes) else ctypes.byref(integer(value))

    def reference(value: Any) -> Any:
        return _pointer_to(value) if isinstance(value, np.ndarray) else constant(value)

    # Fortran takes the length of each one-letter flag after the other arguments. No routine that
    # is called here has more than three flags, and a spare length is ignored.
    lengths = [ctypes.c_size_t(1)] * 3
    return lambda *arguments: function(*map(reference, arguments), *lengths)
