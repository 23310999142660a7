"""Dense cuSOLVER, for real types, by LAPACK. Arguments are in the order of CuPy's bindings."""

from functools import partial

import cupy_backends.cuda.libs.cublas as cublas
import cupy_backends.cuda.libs.cusolver as api
import numpy as np
from scipy.linalg import lapack

from . import counts, hooks, memory
from .memory import matrix, vector
from .options import settings

_WORKSPACE = 8  # a token: the real sizes are not known here
_LOWER = cublas.CUBLAS_FILL_MODE_LOWER


def install():
    functions = {
        "create": hooks.new_handle,
        "createParams": hooks.new_handle,
        "destroy": hooks.nothing,
        "destroyParams": hooks.nothing,
        "setStream": hooks.nothing,
        "_getVersion": lambda: (12, 0, 4),
        "xsyevd": _xsyevd,
        "xsyevd_bufferSize": lambda *_: (_WORKSPACE, _WORKSPACE),
    }
    for prefix, dtype in memory.PREFIXES.items():
        for routine in (_potrf, _potrs, _getrf, _getrs, _geqrf, _orgqr, _gesvd):
            name = prefix + routine.__name__[1:]
            functions[name] = partial(_run, name, routine, dtype)
            if hasattr(api, f"{name}_bufferSize"):
                functions[f"{name}_bufferSize"] = lambda *_: _WORKSPACE
    hooks.replace_library(api, functions)

    import cupyx.cusolver  # its compiled routines would go straight to the real library

    for module in (cupyx._cusolver, cupyx.cusolver):
        hooks.replace(module, {}, keep=("check_availability",))


def _run(name, routine, dtype, handle, *arguments):
    """A routine returns LAPACK's status, the arrays that it read, and those that it wrote."""
    status, read, written = routine(getattr(lapack, name), dtype, *arguments[:-1])
    _finish(name, arguments[-1], status, read, written)


def _finish(name, info, status, read, written):
    if settings.failing and name.endswith(settings.failing):
        status = int(settings.flags_failure)
        for array in written:
            array[...] = np.roll(array, 1)
    vector(info, 1, np.int32)[0] = status
    sizes = (sum(array.nbytes for array in arrays) for arrays in (read, written))
    counts.launched(name, read[0].shape, *sizes)


def _potrf(routine, dtype, fill, n, a, lda, work, work_size):
    a = matrix(a, n, n, lda, dtype)
    a[...], status = routine(a, lower=fill == _LOWER, clean=False)
    return status, [a], [a]


def _potrs(routine, dtype, fill, n, count, a, lda, b, ldb):
    a, b = matrix(a, n, n, lda, dtype), matrix(b, n, count, ldb, dtype)
    b[...], status = routine(a, b, lower=fill == _LOWER)
    return status, [a, b], [b]


def _getrf(routine, dtype, m, n, a, lda, work, pivots):
    a, pivots = matrix(a, m, n, lda, dtype), vector(pivots, min(m, n), np.int32)
    a[...], from_zero, status = routine(a)
    pivots[:] = from_zero + 1
    return status, [a], [a, pivots]


def _getrs(routine, dtype, flip, n, count, a, lda, pivots, b, ldb):
    a, b = matrix(a, n, n, lda, dtype), matrix(b, n, count, ldb, dtype)
    b[...], status = routine(a, vector(pivots, n, np.int32) - 1, b, trans=flip)
    return status, [a, b], [b]


def _geqrf(routine, dtype, m, n, a, lda, tau, work, work_size):
    a, tau = matrix(a, m, n, lda, dtype), vector(tau, min(m, n), dtype)
    a[...], tau[:], _, status = routine(a, lwork=64 * n)
    return status, [a], [a, tau]


def _orgqr(routine, dtype, m, n, k, a, lda, tau, work, work_size):
    a, tau = matrix(a, m, n, lda, dtype), vector(tau, k, dtype)
    a[...], _, status = routine(a, tau, lwork=64 * n)
    return status, [a, tau], [a]


def _gesvd(routine, dtype, job_u, job_v, m, n, a, lda, s, u, ldu, vt, ldvt, work, size, real_work):
    jobs = chr(job_u) + chr(job_v)
    if m < n or jobs == "OO" or set(jobs) - set("ASON"):
        raise api.CUSOLVERError(3)  # CUSOLVER_STATUS_INVALID_VALUE
    a, s = matrix(a, m, n, lda, dtype), vector(s, n, dtype)
    left, s[:], right, status = routine(a, compute_uv=jobs != "NN", full_matrices=jobs[0] == "A")
    a[...], written = np.nan, [s]  # the real one destroys A
    for job, factor, address, leading in ((jobs[0], left, u, ldu), (jobs[1], right, vt, ldvt)):
        if job != "N":
            out = a[: len(factor)] if job == "O" else matrix(address, *factor.shape, leading, dtype)
            out[...] = factor
            written.append(out)
    return status, [a], written


def _xsyevd(handle, parameters, job, fill, n, a_type, a, lda, w_type, w, compute, *work_and_info):
    a, w = matrix(a, n, n, lda, memory.dtype_of(a_type)), vector(w, n, memory.dtype_of(w_type))
    wanted = job == api.CUSOLVER_EIG_MODE_VECTOR
    routine = lapack.get_lapack_funcs("syevd", (a,))
    w[:], vectors, status = routine(a, compute_v=wanted, lower=fill == _LOWER)
    a[...] = vectors if wanted else np.nan
    _finish("xsyevd", work_and_info[-1], status, [a], [w, a] if wanted else [w])
